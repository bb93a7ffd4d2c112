"""Redact a value in an error's later lines if an earlier writer, which had it in its environment, redacted it.

No value or hash is stored. The value is recovered by comparing the new text with the stored, redacted one.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from error_ledger.core.entries import LedgerLine
from error_ledger.core.jsonl import serialize_canonical
from error_ledger.diagnosis.redaction import REDACTED
from error_ledger.diagnosis.redaction.environment import is_random_token, is_secret_value
from error_ledger.store.sanitization import SanitizedLine

_CONTEXT_LENGTH = 24
# Bounds the number of patterns compiled for one text.
_MAX_MARKER_COUNT = 50


def apply_stored_redactions(sanitized: SanitizedLine, stored_lines: list[LedgerLine]) -> SanitizedLine:
    """Return `sanitized` without the values that are redacted in `stored_lines`, the lines of the same error."""
    line, values = sanitized.line, set()
    for stored_line in stored_lines:
        if REDACTED not in (serialized := serialize_canonical(stored_line).decode()):
            continue
        for name, stored_value in stored_line.items():
            stored_text, new_text = _join_text(stored_value), _join_text(line.get(name))
            if REDACTED not in stored_text or not new_text or new_text == stored_text:
                continue
            values |= set(_find_replaced_values(stored_text, new_text))
            # A client may format one failure differently for its hook and its transcript, so that no context matches.
            tokens = re.findall(r"[A-Za-z\d][A-Za-z\d_-]{15,}", new_text) if name == "what" else []
            values |= {token for token in tokens if is_random_token(token) and token not in serialized}
    return SanitizedLine(line, secret_values=frozenset(values)) if values else sanitized


def _join_text(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    return "\n".join(item for item in items if isinstance(item, str))


def _find_replaced_values(stored_text: str, new_text: str) -> Iterator[str]:
    """Yield the substrings of `new_text` that have the same context as a marker in `stored_text`."""
    parts = stored_text.split(REDACTED, _MAX_MARKER_COUNT)
    position = 0
    for before, after in pairwise(parts):
        prefix, suffix = (
            _build_context_pattern(before[-_CONTEXT_LENGTH:]),
            _build_context_pattern(after[:_CONTEXT_LENGTH]),
        )
        pattern = re.compile(f"{prefix}(.{{1,4096}}?)(?={suffix or '$'})", re.MULTILINE | re.DOTALL)
        if match := (pattern.search if before else pattern.match)(new_text, position):
            position = match.end()
            if is_secret_value(match[1]):
                yield match[1]


def _build_context_pattern(context: str) -> str:
    """Match `context` with any digits, since times and counts differ between repeats of one error."""
    return re.sub(r"\d", r"\\d", re.escape(context))
