"""Reading the ledger in blocks gives the same result as reading it line by line."""

import json
import random
from io import BytesIO

import pytest

from error_ledger.core.jsonl import ParseFailure, parse_line, split_lines
from error_ledger.core.line_blocks import parse_block, split_blocks
from error_ledger.schema import LINE_SCHEMAS, MAX_LINE_BYTES, SCHEMA_FIELD_NAMES
from tests.support.commands import create_error_line, encode_jsonl

HEADER = {"v": 1, "ts": "2027-01-02T09:00:00Z"}
NORMALIZED_LINES = [
    create_error_line("E1", "disk full") | HEADER | {"kind": "error", "resolution_status": "unresolved"},
    HEADER | {"kind": "update", "error_id": "E1", "seq": 1, "evidence": ["a.log:1"], "retracted": False},
    HEADER | {"kind": "alias", "old": "disk", "new": "disk_full"},
    HEADER | {"kind": "purge", "error_id": "E2"},
]
VALUES = [None, "", "text", 0, 1, 2, 1.0, 1.5, True, False, [], [""], ["a"], [1], [["a"]], {}, {"a": 1}, *LINE_SCHEMAS]
DEEP_VALUE = json.loads("[" * 252 + "]" * 252)


def assert_blocks_equal_lines(data, block_bytes):
    lines = [(offset, parse_line(raw)) for offset, _, raw in split_lines(BytesIO(data), 0, len(data))]
    blocks = list(map(parse_block, split_blocks(BytesIO(data), 0, len(data), block_bytes)))
    parsed = [line for block in blocks for line in zip(block.offsets, block.columns.lines, strict=True)]
    # repr distinguishes 1, 1.0 and True.
    assert repr(parsed) == repr([line for line in lines if isinstance(line[1], dict)])
    failures = [failure for block in blocks for failure in block.failures]
    assert failures == [result for _, result in lines if isinstance(result, ParseFailure)]


@pytest.mark.parametrize("line", NORMALIZED_LINES, ids=lambda line: line["kind"])
def test_each_value_of_each_field_is_validated_as_in_a_single_line(line):
    for name in [*SCHEMA_FIELD_NAMES, "custom"]:
        variants = [line | {name: value} for value in [*VALUES, DEEP_VALUE]]
        for variant in [*variants, {key: value for key, value in line.items() if key != name}]:
            assert_blocks_equal_lines(encode_jsonl(*NORMALIZED_LINES, variant), 100_000)


@pytest.mark.parametrize("seed", range(20))
def test_block_boundaries_neither_split_nor_lose_a_line(seed):
    generator = random.Random(seed)
    pieces = [*map(encode_jsonl, NORMALIZED_LINES), b"\n", b"\r\n", b"\xef\xbb\xbf", b'{"what": "torn', b"[]\n"]
    data = b"".join(generator.choices(pieces, [5, 5, 5, 5, 1, 1, 1, 1, 1], k=40))
    assert_blocks_equal_lines(data[: -1 if seed % 2 else None], generator.choice([1, 50, 300, 100_000]))


@pytest.mark.parametrize("length", [MAX_LINE_BYTES - 1000, MAX_LINE_BYTES, 3 * MAX_LINE_BYTES])
def test_lines_after_an_oversized_line_keep_their_offsets(length):
    long_line = NORMALIZED_LINES[0] | {"what": "x" * length}
    assert_blocks_equal_lines(encode_jsonl(*NORMALIZED_LINES, long_line, *NORMALIZED_LINES), 100_000)
