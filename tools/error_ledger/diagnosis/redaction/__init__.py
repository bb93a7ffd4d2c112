"""Replace secrets in text, and preserve all other characters.

The detectors operate on UTF-8 bytes, where lowercasing preserves offsets and a word ends at Chinese text.
"""

from bisect import bisect
from functools import lru_cache

from error_ledger.diagnosis.redaction import (
    base64_text,
    escapes,
    heuristics,
    key_names,
    key_values,
    kubernetes,
    positional,
    private_keys,
    token_formats,
)
from error_ledger.diagnosis.redaction.patterns import REDACTION_MARKER, Span, compile_pattern, replace_with_markers

REDACTED = REDACTION_MARKER.decode()
_MIN_TEXT_LENGTH = len("pw=x")
_MAX_ROUNDS = 4
_IDENTIFIER_BYTES = heuristics.ALPHANUMERIC + b"_-"
_TIMESTAMP_BYTES = b"0123456789-:.+TZ"
_UTF8_CONTINUATION_BYTES = range(0x80, 0xC0)
_MAX_CACHED_LENGTH = 120
# The context scanned beyond a retained part. It covers every bounded pattern, of which a key block is the longest.
REDACTION_MARGIN = 64 * 1024
# An unbounded pattern can start or end in unscanned text. These worst-case substitutes represent that text.
_SECRET_OPENER = "-----BEGIN PRIVATE" + " KEY-----password=" + "A1" * 8
_PRIVATE_KEY_TERMINATOR = "A1" * 8 + "\n-----END PRIVATE" + " KEY-----"


def redact(text: str) -> str:
    """Return `text` with each secret replaced by `[REDACTED]`."""
    if len(text) < _MIN_TEXT_LENGTH:
        return text
    return _redact_cached(text) if len(text) <= _MAX_CACHED_LENGTH else _redact_uncached(text)


def _redact_uncached(text: str) -> str:
    data = original = text.encode(errors="surrogatepass")
    for round_number in range(_MAX_ROUNDS):
        spans = _find_round_spans(data, round_number)
        if not spans:
            break
        data = _replace_spans(data, spans)
    return text if data is original else data.decode(errors="surrogatepass")


def redact_head_and_tail(text: str, length: int) -> tuple[str, str]:
    """Return the first and last `length` characters of `text`, redacted. No pattern is run on the middle."""
    scan_length = length + REDACTION_MARGIN
    after = text[length:scan_length] + (_PRIVATE_KEY_TERMINATOR if "PRIVATE" in text else "")
    before = _extract_quote_contexts(text, len(text) - scan_length) + _SECRET_OPENER + text[-scan_length:-length]
    return _redact_with_context("", text[:length], after), _redact_with_context(before, text[-length:], "")


def _extract_quote_contexts(text: str, end: int) -> str:
    """Return the context of the last quote of each kind before `end`, since that quote can open a secret value."""
    pieces, position = [], 0
    for quote_index in sorted(text.rfind(quote, 0, end) for quote in "\"'`"):
        if quote_index >= 0:
            start, position = (
                max(position, quote_index - heuristics.SAMPLE_LENGTH),
                min(quote_index + heuristics.SAMPLE_LENGTH, end),
            )
            pieces.append(text[start:position])
    return "".join(pieces)


def _redact_with_context(before: str, text: str, after: str) -> str:
    parts = [part.encode(errors="surrogatepass") for part in (before, text, after)]
    for round_number in range(_MAX_ROUNDS):
        spans = _find_round_spans(b"".join(parts), round_number)
        if not spans:
            break
        offset = 0
        for part_index, part in enumerate(parts):
            clipped = ((max(start - offset, 0), min(end - offset, len(part))) for start, end in spans)
            parts[part_index] = _replace_spans(part, [(start, end) for start, end in clipped if start < end])
            offset += len(part)
    return parts[1].decode(errors="surrogatepass")


# Field names, categories and providers recur in every entry of a scan or an import.
_redact_cached = lru_cache(maxsize=2048)(_redact_uncached)


@lru_cache(maxsize=256)
def is_secret_name(name: str) -> bool:
    """Return whether a field named `name` is secret regardless of its value: `apiKey`, but not `max_tokens`."""
    return (
        key_names.classify_name(name[-key_names.MAX_NAME_LENGTH :].encode(errors="replace"))
        in key_names.ALWAYS_SECRET_KINDS
    )


def _find_round_spans(data: bytes, round_number: int) -> list[Span]:
    """Find the secrets of one round. The last round extends each span to its whole word.

    Several rounds are needed because a marker creates a word boundary, which can expose an adjacent secret.
    """
    spans = _find_spans(data, escapes.MAX_LAYER_COUNT)
    if spans and round_number == _MAX_ROUNDS - 1:
        words = [word.span() for word in compile_pattern(rb"\S+").finditer(data)]
        spans += [words[max(bisect(words, (start, len(data))) - 1, 0)] for start, _ in spans]
    return spans


def _find_spans(data: bytes, layer_count: int) -> list[Span]:
    if not data.translate(None, _TIMESTAMP_BYTES):
        return []
    spans = [*token_formats.find_tokens(data)]
    if layer_count:
        spans += [span for span, decoded in base64_text.decode_runs(data) if _find_spans(decoded, layer_count - 1)]
    if not data.translate(None, _IDENTIFIER_BYTES):
        return spans  # A single identifier cannot contain both a name and a value.
    lowered = data.lower()
    spans += [
        *private_keys.find_private_keys(data),
        *key_values.find_named_values(data, lowered),
        *positional.find_positional_secrets(data, lowered),
        *kubernetes.find_secrets(data),
    ]
    if layer_count and (unescaped := escapes.decode_escapes(data)) != data:
        spans += escapes.map_spans_to_source(_find_spans(unescaped, layer_count - 1), data)
    return spans


def _replace_spans(data: bytes, spans: list[Span]) -> bytes:
    return replace_with_markers(data, [_align_to_characters(data, span) for span in spans])


def _align_to_characters(data: bytes, span: Span) -> Span:
    """Extend `span` to UTF-8 character boundaries, since a pattern's length limit counts bytes."""
    start, end = span
    while start < len(data) and data[start] in _UTF8_CONTINUATION_BYTES:
        start -= 1
    while end < len(data) and data[end] in _UTF8_CONTINUATION_BYTES:
        end += 1
    return start, end
