"""Validation, identity and encoding of synced lines. The same rules apply to pushes and pulls."""

from typing import NamedTuple

from error_ledger.core.entries import JsonObject
from error_ledger.core.jsonl import ParseFailure, get_line_identity, normalize_line, parse_object, serialize_canonical
from error_ledger.schema import FORMAT_VERSION
from error_ledger.store.purge_match import get_purge_key, get_receipt_purge_key, get_sync_id, remove_raw_output
from error_ledger.store.receipts import get_receipt_id
from error_ledger.store.sanitization import SanitizedLine

ERRORS, RECEIPTS = STREAMS = ("errors", "receipts")


class SyncRecord(NamedTuple):
    id: str
    line: JsonObject
    # A purge of this key removes the line. None for a purge line.
    purge_key: str | None
    # Set only on a purge line: the key that it purges.
    purge_target: str | None = None
    # The original bytes of a line in a newer format.
    verbatim: bytes | None = None

    def build_identified_line(self) -> JsonObject:
        """Return the line with its `line_id`, so that redaction cannot change its identity."""
        return self.line if self.line.get("line_id") == self.id else {**self.line, "line_id": self.id}

    def sanitize_line(self) -> SanitizedLine:
        if self.verbatim:
            sanitized = SanitizedLine(self.line, verbatim=self.verbatim)
            if get_line_identity(sanitized.line) == self.id:
                return sanitized
        line = self.build_identified_line()
        return SanitizedLine(line, verbatim=serialize_canonical(line) if self.verbatim else None)


class OutgoingLine(NamedTuple):
    """A sanitized line without its parsed form, which uses several times the memory."""

    stream: str
    id: str
    data: bytes
    is_purge: bool


def parse_sync_record(
    stream: str, raw_line: bytes, *, validated_id: str | None = None
) -> SyncRecord | ParseFailure | None:
    """Parse one line of `stream`. Return None for a blank line.

    `validated_id` is the id that an earlier call returned for the line. Validation takes longer than parsing, so it is
    not repeated for an error line that still has this id.
    """
    line = parse_object(raw_line)
    if not isinstance(line, dict):
        return line
    if stream == RECEIPTS:
        if not get_receipt_id(line):
            return ParseFailure("the receipt has no id")
        line = remove_raw_output(line)
        return SyncRecord(get_sync_id(line), line, get_receipt_purge_key(line))
    sync_id, kind = get_sync_id(line), line.get("kind", "error")
    if sync_id == validated_id and kind == "error" and line.get("v", FORMAT_VERSION) == FORMAT_VERSION:
        return SyncRecord(sync_id, line, get_purge_key(line))
    normalized = normalize_line(line)
    if not isinstance(normalized, ParseFailure):
        return SyncRecord(sync_id, line, get_purge_key(line), normalized["error_id"] if kind == "purge" else None)
    if normalized.is_newer_format:
        return SyncRecord(sync_id, line, get_purge_key(line), verbatim=raw_line)
    return normalized
