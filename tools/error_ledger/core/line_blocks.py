"""Read and parse the ledger in blocks of lines, for work on the whole file."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import accumulate, compress
from typing import Any, BinaryIO

import orjson

from error_ledger.core.entries import LedgerLine
from error_ledger.core.jsonl import REQUIRED_FIELDS_BY_KIND, ParseFailure, parse_line, split_lines
from error_ledger.core.line_columns import LineColumns
from error_ledger.schema import FORMAT_VERSION, LINE_SCHEMAS, MAX_LINE_BYTES
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import is_valid_timestamp

_VALUE_TYPES = {"text": str, "time": str, "list": list, "flag": bool, "count": int}
_TYPE_BY_FIELD = {
    name: _VALUE_TYPES[field.type] for schema in LINE_SCHEMAS.values() for name, field in schema.fields.items()
}


class LineBlock(NamedTuple):
    """Consecutive whole lines. `data` is shorter than `end - offset` if its last line is oversized."""

    offset: int
    end: int
    data: bytes


class ParsedBlock(NamedTuple):
    """The offset, bytes and content of each valid line, and the failure of each invalid one."""

    offsets: list[int]
    raw_lines: list[bytes]
    columns: LineColumns[LedgerLine]
    failures: list[ParseFailure]


def split_blocks(stream: BinaryIO, start: int, end: int, block_bytes: int) -> Iterator[LineBlock]:
    """Yield blocks of about `block_bytes`. This takes no Python step per line, so it can supply several workers."""
    while start < end:
        stream.seek(start)
        head = stream.read(min(block_bytes, end - start) - 1)
        head_length = head.rfind(b"\n") + 1
        if not (last_line := next(split_lines(stream, start + head_length, end), None)):
            return
        offset, length, raw = last_line
        yield LineBlock(start, offset + length, b"".join([memoryview(head)[:head_length], raw]))
        start = offset + length


def parse_block(block: LineBlock) -> ParsedBlock:
    """Return the results of `parse_line` for the lines of `block`."""
    raw_lines = BytesIO(block.data).readlines()
    offsets = list(accumulate(map(len, raw_lines), initial=block.offset))[:-1]
    with suppress(orjson.JSONDecodeError):
        values = list(map(orjson.loads, raw_lines)) if len(block.data) <= MAX_LINE_BYTES else []
        if set(map(type, values)) == {dict} and _is_normalized(columns := LineColumns(values)):
            return ParsedBlock(offsets, raw_lines, columns, [])
    results = list(map(parse_line, raw_lines))
    valid_flags = [isinstance(result, dict) for result in results]
    return ParsedBlock(
        list(compress(offsets, valid_flags)),
        list(compress(raw_lines, valid_flags)),
        LineColumns([result for result in results if isinstance(result, dict)]),
        [result for result in results if isinstance(result, ParseFailure)],
    )


def _is_normalized(columns: LineColumns[Any]) -> bool:
    """Return True only if `parse_line` would return every line unchanged, as it does for a line of this release."""
    if not all(_has_normalized_values(columns, name) for name in columns.names & _TYPE_BY_FIELD.keys()):
        return False
    if other_names := columns.names - _TYPE_BY_FIELD.keys():
        # A nested value has a depth limit.
        values = [value for line in columns.lines for name, value in line.items() if name in other_names]
        if not {list, dict}.isdisjoint(map(type, values)):
            return False
    kinds = set(columns["kind"])
    if set(columns["v"]) != {FORMAT_VERSION} or not kinds <= REQUIRED_FIELDS_BY_KIND.keys():
        return False
    for kind in kinds:
        kind_flags = list(map(kind.__eq__, columns["kind"]))
        names = [*REQUIRED_FIELDS_BY_KIND[kind], *["resolution_status"] * (kind == "error")]
        if not all(all(compress(columns[name], kind_flags)) for name in names):
            return False
    return all(map(is_valid_timestamp, columns["ts"]))


def _has_normalized_values(columns: LineColumns[Any], name: str) -> bool:
    value_type = _TYPE_BY_FIELD[name]
    if not columns.get_types(name) <= {value_type}:
        return False
    if value_type is list:
        items = columns.list_items(name)
        return [] not in columns[name] and set(map(type, items)) <= {str} and all(items)
    return value_type is not str or all(columns[name]) or "" not in columns[name]
