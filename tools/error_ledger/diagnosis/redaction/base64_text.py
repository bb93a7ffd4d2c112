"""Decode base64 runs that contain text, so that the text can be searched for secrets."""

from binascii import a2b_base64
from collections.abc import Iterator
from typing import TYPE_CHECKING

from error_ledger.diagnosis.redaction.heuristics import ALPHANUMERIC
from error_ledger.diagnosis.redaction.patterns import Span, build_run_table, find_runs

if TYPE_CHECKING:
    from error_ledger.diagnosis.redaction.text_batch import TextBatch

_RUN_TABLE = build_run_table(ALPHANUMERIC + b"+/")
_MIN_ENCODED_LENGTH = 20
_RUN_MASK = b"a" * _MIN_ENCODED_LENGTH
_PRINTABLE = bytes(range(32, 127)) + b"\t\r\n"


def select_candidates(batch: TextBatch) -> set[int]:
    mask = batch.translate_bytes(_RUN_TABLE)
    # A SIMD search is fastest for a needle whose bytes differ, so it includes the byte before the run.
    needle, starts, start = b" " + _RUN_MASK, [0] * mask.data.startswith(_RUN_MASK), 0
    while start := mask.find(needle, start) + 1:
        starts.append(start)
    return {batch.get_text_index(start) for start in starts if _starts_with_text(batch.data, start)}


def _starts_with_text(data: bytes, start: int) -> bool:
    head = a2b_base64(data[start : start + _MIN_ENCODED_LENGTH])
    return head.isascii() and not head.translate(None, _PRINTABLE)


def decode_runs(data: bytes) -> Iterator[tuple[Span, bytes]]:
    """Yield the span and decoded bytes of each base64 run that starts with printable ASCII."""
    for start, end in find_runs(data, _RUN_TABLE, _MIN_ENCODED_LENGTH):
        if _starts_with_text(data, start):
            # A single trailing character encodes no byte, and the decoder rejects it.
            encoded = data[start : end - ((end - start) % 4 == 1)]
            padding = b"=" * (-len(encoded) % 4)
            yield (start, end + len(padding) * data.startswith(padding, end)), a2b_base64(encoded + padding)
