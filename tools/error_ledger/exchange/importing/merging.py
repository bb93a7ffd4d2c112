"""Builds updates from edited rows. An update changes only empty fields and fields that an import last set."""

from typing import cast

from error_ledger.core.entries import JsonObject, LedgerLine
from error_ledger.core.fold import IMPORT_UPDATE_PREFIX, UPDATE_METADATA_FIELDS, ErrorState, fold_lines, is_update
from error_ledger.core.ids import DERIVED_PREFIX, compute_digest, compute_text_digest
from error_ledger.core.jsonl import get_line_identity, serialize_canonical
from error_ledger.exchange.importing.staging import StagedRow
from error_ledger.exchange.tables.phrases import is_non_fix
from error_ledger.operations.normalization import create_update_line
from error_ledger.schema import FIX_STATUSES, FORMAT_VERSION
from error_ledger.store.sanitization import SanitizedLine, redact_entry

_FIX_FIELDS = ("resolution", "resolution_status")
_SKIPPED_FIELDS = {*UPDATE_METADATA_FIELDS, *_FIX_FIELDS, "source", "classified_by", "undated"}


def build_import_marker(line: LedgerLine) -> LedgerLine:
    """Return an empty update that records that `line` came from an export. The line itself must stay unchanged."""
    return {
        "v": FORMAT_VERSION,
        "kind": "update",
        "line_id": _get_marker_id(line),
        "error_id": line["error_id"],
        "ts": line["ts"],
        "seq": 1,
        "of": get_line_identity(line),
    }


def find_exported_error(line: LedgerLine, stored_lines: list[LedgerLine]) -> ErrorState | None:
    """Return the stored error that the exported `line` is a snapshot of."""
    errors = fold_lines(stored_lines)
    by_line_id = (error for error in errors if get_line_identity(line) in map(get_line_identity, error.history))
    by_content = (error for error in errors if error.entry["ts"] == line["ts"] and error.entry["what"] == line["what"])
    return next(by_line_id, None) or next(by_content, None)


def build_update(staged_row: StagedRow, error: ErrorState) -> LedgerLine | None:
    """Return the update line that applies `staged_row` to `error`, or None if it would change nothing."""
    line = SanitizedLine(staged_row.line).line
    # Redaction rules change between versions, so both sides are compared under the current ones.
    error = error._replace(entry=redact_entry(error.entry), history=list(map(redact_entry, error.history)))
    skipped_fields = set(_SKIPPED_FIELDS)
    skipped_fields |= {"category", "action"} if staged_row.needs_category else set()
    skipped_fields |= {"signal_source"} if staged_row.needs_signal_source else set()
    changes = {
        name: value
        for name, value in line.items()
        if name not in skipped_fields and _should_set_field(error, name, value)
    }
    if "category" in changes:
        changes["classified_by"] = line.get("classified_by", "user")
    changes |= _get_fix_changes(line, error, is_table_row=staged_row.origin is not None)
    if not changes:
        return None
    # The id is deterministic, so that two machines that import the same table write one update.
    line_id = IMPORT_UPDATE_PREFIX + compute_digest(
        serialize_canonical(changes | {"of": get_line_identity(error.history[0]), "seq": error.next_seq})
    )
    header = create_update_line(error, get_line_identity(error.history[0]))
    return cast("LedgerLine", {**header, "line_id": line_id, **changes})


def _get_fix_changes(line: LedgerLine, error: ErrorState, *, is_table_row: bool) -> JsonObject:
    resolution, status = line.get("resolution"), line["resolution_status"]
    current_value = error.entry.get("resolution")
    has_fix = error.entry["resolution_status"] in FIX_STATUSES and not is_non_fix(current_value or "")
    has_non_fix = error.entry["resolution_status"] in FIX_STATUSES and not has_fix
    if has_non_fix and not resolution and all(_is_writable(error, name) for name in _FIX_FIELDS):
        return {"resolution": None, "resolution_status": "unresolved", "correction": True}
    # A row without a fix may be older than the row that added the fix.
    if not resolution or (has_fix and status not in FIX_STATUSES):
        return {}
    if resolution == current_value:
        return {"resolution_status": status} if _should_set_field(error, "resolution_status", status) else {}
    if not _should_set_field(error, "resolution", resolution) or (
        current_value and not _is_writable(error, "resolution_status")
    ):
        return {}
    # An edited cell replaces its text, unless someone has reported the outcome of that text.
    is_replaced = is_table_row and not any(other.get("outcome") for other in error.history)
    correction = {"correction": True} if current_value and (is_replaced or is_non_fix(current_value)) else {}
    return {"resolution": resolution, "resolution_status": status} | correction


def _should_set_field(error: ErrorState, name: str, value: object) -> bool:
    current_value = error.entry.get(name)
    # A value that the field had before comes from a stale table.
    if value is None or value == current_value or any(line.get(name) == value for line in error.history):
        return False
    if isinstance(value, list) and isinstance(current_value, list) and all(item in current_value for item in value):
        return False
    if name == "resolution_status" and value == "unresolved":
        return False
    return current_value is None or _is_writable(error, name)


def _is_writable(error: ErrorState, name: str) -> bool:
    """Return whether an import wrote the last line that set the field `name`."""
    line = next((line for line in reversed(error.history) if name in line), error.history[0])
    if name == "recurrence" and line.get("linked_by"):
        return True
    if is_update(line):
        return get_line_identity(line).startswith(IMPORT_UPDATE_PREFIX)
    is_table_row = line.get("source") == "import" or line["error_id"] == DERIVED_PREFIX + get_line_identity(line)
    return is_table_row or _get_marker_id(line) in map(get_line_identity, error.history)


def _get_marker_id(line: LedgerLine) -> str:
    return IMPORT_UPDATE_PREFIX + compute_text_digest(get_line_identity(line))
