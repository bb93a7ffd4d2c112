"""Sanitize every write (valid Unicode, no secrets, bounded size) and redact every read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, cast

import orjson

from error_ledger.core.entries import JsonObject, LedgerLine
from error_ledger.core.jsonl import get_line_identity
from error_ledger.core.line_columns import LineColumns
from error_ledger.diagnosis.redaction import REDACTED, REDACTION_MARGIN, is_secret_name, redact, redact_head_and_tail
from error_ledger.diagnosis.redaction.environment import get_environment_secrets, redact_values
from error_ledger.exceptions import InvalidInput
from error_ledger.schema import MAX_LINE_BYTES, SCHEMA_FIELD_NAMES
from error_ledger.utils.text import (
    MAX_TEXT_BYTES,
    format_truncation_marker,
    replace_surrogates,
    truncate_middle,
    validate_input_size,
)

_MAX_DEPTH = 32
# orjson's limit for serialization. `parse_object` rejects a deeper line.
_MAX_STORED_DEPTH = 255
# A text of this length fits even if every character is replaced by a redaction marker.
_MAX_UNCHECKED_LENGTH = MAX_TEXT_BYTES // len(REDACTED)
_HEAD_AND_TAIL_BYTES = (MAX_TEXT_BYTES - 40) // 2
# Below this, screening saves less time than its import and its scans take.
_MIN_SCREENED_LINE_COUNT = 64
# These identify a line, so neither an environment secret nor redaction on read may change them.
_IDENTIFIER_FIELDS = ("line_id", "error_id", "of", "ts", "kind")
# Valid in JSON strings, but many readers split lines at them.
_LINE_SEPARATORS = {b"\xe2\x80\xa8": rb"\u2028", b"\xe2\x80\xa9": rb"\u2029", b"\xc2\x85": rb"\u0085"}


class SanitizedLine:
    """A line that is safe to store or send. `AppendOnlyLog.append` accepts only this type."""

    __slots__ = ("data", "line")

    def __init__(
        self, line: Mapping[str, Any], *, verbatim: bytes | None = None, secret_values: frozenset[str] = frozenset()
    ) -> None:
        """Redact, truncate and serialize `line`.

        `verbatim` is the stored form of a line from a newer format. It is never truncated, and is used unchanged
        unless it contains a secret. `secret_values` are redacted in addition to the environment's secrets.
        """
        original = line
        if values := secret_values | get_environment_secrets():
            line = _sanitize_value(line, _MAX_DEPTH, lambda text: redact_values(text, values)) | _get_identifiers(line)
        self.line: LedgerLine = _sanitize_value(line, _MAX_DEPTH, redact if verbatim else redact_and_truncate)
        data = _serialize_line(self.line)
        if verbatim and self.line == original and redact(text := verbatim.decode("utf-8-sig").strip()) == text:
            data = _escape_line_separators(text.encode()) + b"\n"
        if len(data) > MAX_LINE_BYTES:
            raise InvalidInput(f"The entry is {len(data):,} bytes long, and the limit for a ledger line is 1 MB.")
        self.data = data

    @classmethod
    def from_clean_lines(cls, lines: Sequence[JsonObject]) -> list[SanitizedLine | None]:
        """Return `SanitizedLine(line)` for each of `lines`, or None if sanitizing may change or reject the line.

        This is several times faster for a batch of a few hundred lines or more. Results share the objects in `lines`.
        """
        results: list[SanitizedLine | None] = [None] * len(lines)
        for index, is_clean in enumerate(screen_lines(LineColumns(lines), get_environment_secrets())):
            # A line within the limit for one text has nothing to truncate. orjson rejects surrogates.
            with suppress(InvalidInput):
                if is_clean and len(data := _serialize_line(lines[index])) <= MAX_TEXT_BYTES:
                    results[index] = sanitized = cls.__new__(cls)
                    sanitized.line, sanitized.data = cast(LedgerLine, lines[index]), data
        return results


def _serialize_line(line: Mapping[str, Any]) -> bytes:
    try:
        return _escape_line_separators(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
    except orjson.JSONEncodeError as error:
        raise InvalidInput(f"The entry cannot be stored as JSON: {error}.") from None


def _escape_line_separators(data: bytes) -> bytes:
    if not data.isascii():
        for separator, escape in _LINE_SEPARATORS.items():
            data = data.replace(separator, escape)
    return data


def screen_lines(
    columns: LineColumns[Any], secret_values: frozenset[str] = frozenset(), ignored_fields: Collection[str] = ()
) -> list[bool]:
    """Return, for each line, True if redaction cannot change it, and False if it must be redacted to know."""
    lines = columns.lines
    if len(lines) < _MIN_SCREENED_LINE_COUNT:
        return [False] * len(lines)
    from error_ledger.diagnosis.redaction.screening import find_suspect_texts  # noqa: PLC0415 (hook start-up)

    names = columns.names.difference(ignored_fields)
    texts_by_name = {
        name: texts for name in names & SCHEMA_FIELD_NAMES if (texts := _collect_texts(columns, name)) is not None
    }
    other_names = names - texts_by_name.keys()
    other_texts = [_list_field_texts(line, other_names) for line in lines] if other_names else [[]] * len(lines)
    suspects = find_suspect_texts(set().union(*texts_by_name.values(), *filter(None, other_texts)), secret_values)
    results = [texts is not None and (not texts or suspects.isdisjoint(texts)) for texts in other_texts]
    for name, texts in texts_by_name.items():
        if not suspects.isdisjoint(texts):
            results = [
                is_clean and suspects.isdisjoint(value if type(value) is list else [value])
                for is_clean, value in zip(results, columns[name], strict=True)
            ]
    return results


def _collect_texts(columns: LineColumns[Any], name: str) -> set[str] | None:
    """Return the texts of the field `name`, or None unless all its values are texts, lists of texts, or integers."""
    values, types = columns[name], columns.get_types(name)
    if types <= {int, bool}:
        return set()
    if types == {list}:
        values = columns.list_items(name)
        types = set(map(type, values))
    return set(filter(None, values)) if types <= {str} else None


def _list_field_texts(line: Mapping[str, Any], names: set[str]) -> list[str] | None:
    """Return the texts that redaction reads in the fields `names`, or None if a name, type or depth changes one."""
    fields = {name: value for name, value in line.items() if name in names}
    texts: list[str] = []

    def collect_text(text: str) -> str:
        texts.append(text)
        return text

    try:
        return texts if _sanitize_fields(fields, _MAX_DEPTH - 1, collect_text) == fields else None
    except InvalidInput:
        return None


def redact_entry[Fields: Mapping[str, Any]](stored: Fields, redact_text: Callable[[str], str] = redact) -> Fields:
    """Redact every field by pattern. A line that another program wrote, or git merged, may contain secrets."""
    return cast(Fields, _sanitize_fields(stored, _MAX_STORED_DEPTH, redact_text))


def redact_stored_line(line: LedgerLine, redact_text: Callable[[str], str] = redact) -> LedgerLine:
    """Return `line` itself if it contains no secret, and otherwise a redacted copy."""
    content = {name: value for name, value in line.items() if name not in _IDENTIFIER_FIELDS}
    redacted = redact_entry(content, redact_text)
    if redacted == content:
        return line
    return cast(LedgerLine, _get_identifiers(line) | redacted | {"line_id": get_line_identity(line)})


def redact_stored_lines(columns: LineColumns[LedgerLine]) -> dict[int, LedgerLine]:
    """Return the result of `redact_stored_line` for each line that it changes, by the line's index."""
    # Repeats of an error have the same text. A cache that lasts for one batch is bounded by the batch's size.
    redact_text = cache(redact)
    return {
        index: redacted
        for index, is_clean in enumerate(screen_lines(columns, ignored_fields=_IDENTIFIER_FIELDS))
        if not is_clean and (redacted := redact_stored_line(line := columns.lines[index], redact_text)) is not line
    }


def _get_identifiers(line: Mapping[str, Any]) -> JsonObject:
    return {name: line[name] for name in _IDENTIFIER_FIELDS if name in line}


def sanitize_text(text: str) -> str:
    """Return `text` as it would be stored."""
    return redact_and_truncate(redact_values(validate_input_size(text), get_environment_secrets()))


def redact_and_truncate(text: str) -> str:
    """Redact by pattern only, so the result can feed an id. Truncating first could leave half a secret unmatched."""
    if len(text) <= _MAX_UNCHECKED_LENGTH and text.isascii():
        return redact(text)
    text = replace_surrogates(validate_input_size(text))
    if len(text) <= MAX_TEXT_BYTES + 2 * REDACTION_MARGIN:
        return truncate_middle(redact(text))
    head, tail = (end.encode() for end in redact_head_and_tail(text, _HEAD_AND_TAIL_BYTES))
    head, tail = head[:_HEAD_AND_TAIL_BYTES], tail[-_HEAD_AND_TAIL_BYTES:]
    marker = format_truncation_marker(text.encode()[len(head) : -len(tail)])
    return head.decode(errors="ignore") + marker + tail.decode(errors="ignore")


def _sanitize_value(value: Any, remaining_depth: int, sanitize: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return sanitize(value)
    if value is None or isinstance(value, int | float):
        return value
    if remaining_depth < 0:
        raise InvalidInput(f"A field is nested more than {_MAX_DEPTH} levels deep.")
    if isinstance(value, list | tuple):
        return [_sanitize_value(item, remaining_depth - 1, sanitize) for item in value]
    if isinstance(value, dict):
        return _sanitize_fields(value, remaining_depth - 1, sanitize)
    return sanitize(str(value))


def _sanitize_fields(fields: Mapping[Any, Any], remaining_depth: int, sanitize: Callable[[str], str]) -> JsonObject:
    sanitized: JsonObject = {}
    for name, value in fields.items():
        if name in SCHEMA_FIELD_NAMES:
            sanitized[name] = (
                sanitize(value) if type(value) is str else _sanitize_value(value, remaining_depth, sanitize)
            )
        else:
            is_secret = value and not isinstance(value, bool) and is_secret_name(str(name))
            sanitized[sanitize(str(name))] = (
                REDACTED if is_secret else _sanitize_value(value, remaining_depth, sanitize)
            )
    return sanitized
