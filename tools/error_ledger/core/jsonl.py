"""Split and parse JSON Lines. A corrupt line yields a `ParseFailure`, and does not affect other lines."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, cast

import orjson

from error_ledger.core.entries import JsonObject, LedgerLine
from error_ledger.core.ids import compute_digest
from error_ledger.schema import FORMAT_VERSION, LINE_SCHEMAS, MAX_LINE_BYTES, Field, get_default_status
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import is_valid_timestamp

_BOM = b"\xef\xbb\xbf"
# Windows PowerShell's > writes UTF-16.
UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_CONFLICT_MARKERS = (b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")
REQUIRED_FIELDS_BY_KIND = {
    "error": ("error_id", "ts", "category", "signal_source", "what"),
    "update": ("error_id", "ts"),
    "alias": ("ts", "old", "new"),
    "purge": ("error_id", "ts"),
}
_NON_TEXT_FIELDS = {
    name
    for line_schema in LINE_SCHEMAS.values()
    for name, field in line_schema.fields.items()
    if field.type in ("list", "count")
}


class ParseFailure(NamedTuple):
    reason: str
    # The line is valid, but a later release wrote it.
    is_newer_format: bool = False


def split_lines(stream: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int, bytes]]:
    """Yield (offset, length, bytes) for each line. The bytes of an oversized line are truncated, to bound memory."""
    stream.seek(start)
    offset = start
    # Only LF ends a line. str.splitlines() also splits at U+2028, which JSON strings may contain.
    while offset < end and (raw := stream.readline(min(MAX_LINE_BYTES + 3, end - offset))):
        length, chunk = len(raw), raw
        while length > MAX_LINE_BYTES and chunk and not chunk.endswith(b"\n"):
            chunk = stream.readline(min(MAX_LINE_BYTES, end - offset - length))
            length += len(chunk)
        yield offset, length, raw
        offset += length


def parse_object(raw: bytes) -> JsonObject | ParseFailure | None:
    """Return the JSON object on a line, exactly as stored, or None for a blank line."""
    if len(raw) > MAX_LINE_BYTES and len(raw.rstrip(b"\r\n")) > MAX_LINE_BYTES:
        return ParseFailure("longer than the limit of 1 MB")
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if raw.startswith(_BOM):
            return parse_object(raw.lstrip(_BOM))
        if raw.startswith(UTF16_BOMS):
            return ParseFailure("UTF-16. Save the file as UTF-8")
        if raw.startswith(_CONFLICT_MARKERS):
            return ParseFailure("a git conflict marker")
        return ParseFailure(f"torn or not JSON ({error.msg})") if raw.strip() else None
    if not isinstance(value, dict):
        return ParseFailure("not a JSON object")
    try:
        # orjson parses deeper nesting than it serializes, and JSON output wraps the line in a few more levels.
        orjson.dumps([[[[[value]]]]])
    except orjson.JSONEncodeError:
        return ParseFailure("nested too deeply")
    return value


def parse_line(raw: bytes) -> LedgerLine | ParseFailure | None:
    line = parse_object(raw)
    return normalize_line(line) if isinstance(line, dict) else line


def normalize_line(line: Mapping[str, Any]) -> LedgerLine | ParseFailure:
    """Validate a stored object for the fold. Coerce wrong types, because other programs also write ledgers."""
    version, kind = line.get("v", FORMAT_VERSION), line.get("kind", "error")
    if not _is_whole_number(version) or version < 1 or type(kind) is not str:
        return ParseFailure("v or kind is not valid")
    if version > FORMAT_VERSION or kind not in REQUIRED_FIELDS_BY_KIND:
        return ParseFailure(f"from a newer format (version {version}, kind {kind[:40]})", is_newer_format=True)
    fields = LINE_SCHEMAS[kind].fields
    for name, value in line.items():
        if (type(value) is str and value and name not in _NON_TEXT_FIELDS) or name == "v" or name not in fields:
            continue
        if (coerced := _coerce_value(fields[name], value)) != value or type(coerced) is not type(value):
            return normalize_line({**line, "line_id": get_line_identity(line), name: coerced})
    for name in REQUIRED_FIELDS_BY_KIND[kind]:
        if not line.get(name):
            return ParseFailure(f"{name} is missing")
    if not is_valid_timestamp(line["ts"]):
        return ParseFailure("ts is not an ISO 8601 time")
    if kind == "error" and not line.get("resolution_status"):
        status = get_default_status(line.get("resolution"))
        line = {**line, "line_id": get_line_identity(line), "resolution_status": status}
    return cast("LedgerLine", line)


def _is_whole_number(value: Any) -> bool:
    """Accept 1.0 as well as 1: data frame libraries write an integer column with gaps as floats."""
    return type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53)


def _coerce_value(field: Field, value: Any) -> Any:
    if value is None or field.type == "flag":
        return value
    if field.type == "count":
        return int(value) if _is_whole_number(value) else None
    if field.type == "list":
        return [_convert_to_text(item) for item in (value if type(value) is list else [value]) if item] or None
    return _convert_to_text(value) or None


def _convert_to_text(value: Any) -> str:
    return value if type(value) is str else orjson.dumps(value).decode()


def get_line_identity(line: Mapping[str, Any]) -> str:
    """Return the key that deduplicates a line: its `line_id`, else a hash that ignores whitespace and key order."""
    line_id = line.get("line_id")
    return line_id if line_id and type(line_id) is str else compute_digest(serialize_canonical(line), 20)


def serialize_canonical(line: Mapping[str, Any]) -> bytes:
    return orjson.dumps(line, option=orjson.OPT_SORT_KEYS)
