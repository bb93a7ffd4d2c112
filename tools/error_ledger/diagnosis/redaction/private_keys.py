"""Find complete and truncated private key blocks. A BEGIN or END marker without key data is not redacted."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from error_ledger.diagnosis.redaction.heuristics import ALPHANUMERIC, is_random
from error_ledger.diagnosis.redaction.patterns import Span, compile_pattern

if TYPE_CHECKING:
    from error_ledger.diagnosis.redaction.text_batch import TextBatch

_REQUIRED_LITERAL = b"PRIVATE KEY"
_MARKER = rb"----[- ]?(?:(BEGIN)|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_HEADER = rb"(?:Proc-Type|DEK-Info|Version|Comment): (?:(?!----)[^\n\\]){0,200}"
_KEY_LINES = rb"(?:\s*+(?:%b|[A-Za-z0-9+/=]{16,}))++(?:\s*\n *[A-Za-z0-9+/=]++(?![^\r\n\"'.]))?" % _HEADER
_BASE64_AND_SPACE = ALPHANUMERIC + b"+/= \t\r\n"
_MAX_BLOCK_LENGTH = 16 * 1024
_MIN_LINE_LENGTH = 16


def select_candidates(batch: TextBatch) -> set[int]:
    return batch.find_texts([_REQUIRED_LITERAL])


def find_private_keys(data: bytes) -> Iterator[Span]:
    if data.find(_REQUIRED_LITERAL) < 0:
        return
    begin_marker = None
    previous_end = 0
    for marker in compile_pattern(_MARKER).finditer(data):
        if marker[1]:
            begin_marker = marker
            if lines := compile_pattern(_KEY_LINES).match(data, marker.end()):
                yield marker.start(), lines.end()
        else:
            body = data[previous_end : marker.start()]
            if begin_marker and len(body) <= _MAX_BLOCK_LENGTH and (b"\n" in body or is_random(body)):
                yield begin_marker.start(), marker.end()
            elif length := _measure_trailing_base64(body):
                yield marker.start() - length, marker.end()
            begin_marker = None
        previous_end = marker.end()


def _measure_trailing_base64(data: bytes) -> int:
    """Return the length of the base64 lines at the end of `data`. Only the last line of a block may be short."""
    start = len(data)
    for index, line in enumerate(reversed(data[len(data.rstrip(_BASE64_AND_SPACE)) :].split())):
        if index and len(line) < _MIN_LINE_LENGTH:
            break
        start = data.rindex(line, 0, start)
    return len(data) - start if len(data) - start >= _MIN_LINE_LENGTH else 0
