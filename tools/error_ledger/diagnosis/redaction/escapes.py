"""Decode one layer of escapes: JSON and repr, percent-encoding, HTML entities and ANSI color codes."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from error_ledger.diagnosis.redaction.patterns import Span, compile_pattern

if TYPE_CHECKING:
    from error_ledger.diagnosis.redaction.text_batch import TextBatch

MAX_LAYER_COUNT = 4
_FIRST_BYTES = b"\\%\x1b&"
_ESCAPE = rb"""\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2}|[nrt"'/\\])|%[\da-fA-F]{2}|\x1b\[[\d;]{0,32}[mK]|&(?:quot|amp|#39);"""
_NAMED_ESCAPES = {b"\\n": b"\n", b"\\r": b"\r", b"\\t": b"\t", b"&quot;": b'"', b"&amp;": b"&", b"&#39;": b"'"}


@lru_cache(maxsize=1024)
def _decode_escape(escape: bytes) -> bytes:
    if escape.startswith(b"\x1b"):
        return b""
    if escape.startswith(b"\\u"):
        return chr(int(escape[2:], 16)).encode(errors="surrogatepass")
    return _NAMED_ESCAPES.get(escape) or (escape[1:] if len(escape) == 2 else bytes([int(escape[-2:], 16)]))


def select_candidates(batch: TextBatch) -> set[int]:
    return batch.find_texts(bytes([byte]) for byte in _FIRST_BYTES)


def decode_escapes(data: bytes) -> bytes:
    if len(data.translate(None, _FIRST_BYTES)) == len(data):
        return data
    return compile_pattern(_ESCAPE).sub(lambda match: _decode_escape(match[0]), data)


def map_spans_to_source(spans: list[Span], data: bytes) -> list[Span]:
    """Convert spans of `decode_escapes(data)` to spans of `data`, excluding adjacent color codes."""
    if not spans:
        return []
    decoded_offsets = sorted({offset for start, end in spans for offset in (start, end - 1)})
    source_spans = dict(zip(decoded_offsets, _iter_source_spans(decoded_offsets, data), strict=True))
    return [(source_spans[start][0], source_spans[end - 1][1]) for start, end in spans]


def _iter_source_spans(offsets: list[int], data: bytes) -> Iterator[Span]:
    """Yield the span in `data` of the decoded byte at each of the sorted `offsets`."""
    escapes = compile_pattern(_ESCAPE).finditer(data)
    escape = next(escapes, None)
    shift = 0
    for offset in offsets:
        while escape and escape.start() + (length := len(_decode_escape(escape[0]))) <= offset + shift:
            shift += len(escape[0]) - length
            escape = next(escapes, None)
        start = offset + shift
        yield escape.span() if escape and escape.start() <= start else (start, start + 1)
