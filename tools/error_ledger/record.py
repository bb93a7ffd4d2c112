"""The write side: validate, classify and store a new error. As a script, this is `error-ledger record`."""

if __name__ == "__main__":
    __import__("_script").run_command("record")

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from error_ledger.config import Config
from error_ledger.core.entries import ErrorEntry, JsonObject, LedgerLine
from error_ledger.core.fold import MERGED_LIST_FIELDS, adds_information, fold_lines, is_purged, is_retry, is_update
from error_ledger.core.ids import derive_error_id, generate_error_id
from error_ledger.exceptions import IndexNotReady, InvalidInput, Parameter, StorageError
from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.operations.ingestion import build_error_line, read_stored_lines
from error_ledger.operations.normalization import (
    create_update_line,
    normalize_fields,
    read_ci_context,
    read_environment_context,
    reject_assigned_fields,
)
from error_ledger.schema import CATEGORIES, ERROR_FIELDS, find_missing_fields
from error_ledger.store.clock_skew import get_fix_order_fields, get_receipt_order_fields
from error_ledger.store.known_secrets import apply_stored_redactions
from error_ledger.store.sanitization import SanitizedLine, redact_and_truncate, sanitize_text
from error_ledger.store.store import MAX_UNINDEXED_BYTES_ON_WRITE, Store
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import get_current_timestamp


class RecordResult(NamedTuple):
    error_id: str
    entry: ErrorEntry
    warnings: list[str]
    # False if `key` identified a stored error and the call added nothing to it.
    written: bool = True
    # True if the category comes from a diagnosis with low confidence.
    category_guessed: bool = False


def describe_missing_fields(missing_fields: Iterable[str]) -> str:
    return f"The entry lacks {', '.join(missing_fields)}, so it is hard to reuse in another run."


def describe_guessed_category(category: str) -> str:
    return f"The category {category} is a guess."


def record_error(
    store: Store, fields: Mapping[str, Any], *, key: str | None = None, strict: bool = False
) -> RecordResult:
    """Validate, classify and append one error. A repeated `key` appends only what the stored error does not have."""
    reject_assigned_fields(fields)
    entry = normalize_fields(read_environment_context(), store.config) | normalize_fields(fields, store.config)
    entry |= read_ci_context(entry)
    if "what" not in entry:
        raise InvalidInput(t"{Parameter('what')} is required. Pass the error's text, verbatim.")
    raw_text, entry["what"] = entry["what"], sanitize_text(entry["what"])
    ts = get_current_timestamp()
    error_id = generate_error_id(ts) if key is None else derive_error_id("key", _validate_key(key))
    classified_entry, category_guessed = _classify_entry(entry, store.config)
    line = build_error_line(classified_entry | {"error_id": error_id, "ts": ts}, store.config)

    line = {**line, **get_receipt_order_fields(store, line)}
    if ("resolution" in line or "ruled_out" in line) and store.file.exists():
        with suppress(IndexNotReady, StorageError):
            order_fields = store.read_index(
                lambda reader: get_fix_order_fields(reader, line), max_backlog=MAX_UNINDEXED_BYTES_ON_WRITE
            )
            line = {**line, **order_fields}
    stored_lines: list[LedgerLine] = []
    if key is not None:
        error_id, stored_lines = _find_keyed_error(store, str(key), SanitizedLine(line), raw_text)
        line = apply_stored_redactions(SanitizedLine(line | {"error_id": error_id}), stored_lines).line

    warnings = [f"{name} is not a known field. It was kept." for name in entry if name not in ERROR_FIELDS]
    if missing_fields := find_missing_fields(line):
        summary = describe_missing_fields(missing_fields)
        if strict:
            parameters = [part for name in missing_fields for part in (Parameter(name), ", ")]
            raise InvalidInput([f"{summary} Pass ", *parameters, "or omit ", Parameter("strict"), "."])
        warnings.append(summary)
    if category_guessed:
        warnings.append(describe_guessed_category(line["category"]))

    sanitized = SanitizedLine(line)
    new_lines = [sanitized] if key is None else [*map(SanitizedLine, _build_keyed_lines(sanitized.line, stored_lines))]
    if new_lines:
        store.file.append(new_lines)
        if sanitized.line.get("recurrence"):
            from error_ledger.operations.linking import link_to_recorded_error  # noqa: PLC0415

            link_to_recorded_error(store, sanitized.line)
    return RecordResult(error_id, sanitized.line, warnings, bool(new_lines), category_guessed)


def _find_keyed_error(store: Store, key: str, sanitized: SanitizedLine, raw_text: str) -> tuple[str, list[LedgerLine]]:
    """Return the id for `sanitized`, and the stored lines of the error that it is a retry of.

    The first error with a key gets the key's id. Any other also derives its id from its text, provider and run.
    """
    line = sanitized.line
    key_id = line["error_id"]
    # Redaction by pattern only, so that the id does not depend on the environment.
    details = (compute_fingerprint(redact_and_truncate(raw_text)).id, line.get("provider", ""), line.get("run_id", ""))
    variant_id = derive_error_id("key", key, *details)
    lines_by_id = read_stored_lines(store, {key_id, variant_id}, MAX_UNINDEXED_BYTES_ON_WRITE, scan_if_stale=True)
    for error_id in (variant_id, key_id):
        if is_purged(lines_by_id[error_id]):
            raise InvalidInput(t"The error with this key, {error_id}, was purged. Pass another {Parameter('key')}.")
        for error in fold_lines(lines_by_id[error_id]):
            if is_retry(apply_stored_redactions(sanitized, error.history).line, error.history):
                return error_id, error.history
    return variant_id if fold_lines(lines_by_id[key_id]) else key_id, []


def _build_keyed_lines(line: LedgerLine, stored_lines: list[LedgerLine]) -> list[LedgerLine]:
    """Return the lines to append for a keyed record.

    Updates take precedence over error lines, so once an error has an update, new values must be an update too.
    """
    error = next(iter(fold_lines(stored_lines)), None)
    if error is None or not any(map(is_update, stored_lines)):
        return [line] if adds_information(line, stored_lines) else []
    changes: LedgerLine = {}
    if line.get("resolution") not in {None, *(stored_line.get("resolution") for stored_line in stored_lines)}:
        changes = {"resolution": line["resolution"], "resolution_status": line["resolution_status"]}
    for name in MERGED_LIST_FIELDS:
        stored_items = set(error.entry.get(name) or ())
        if new_items := [item for item in line.get(name, ()) if item not in stored_items]:
            changes[name] = new_items
            changes["extends"] = True
    if changes and "after_ts" in line:
        changes["after_ts"] = line["after_ts"]
    return [create_update_line(error) | changes] if changes else []


def _validate_key(key: str) -> str:
    if not str(key).strip():
        raise InvalidInput(t"{Parameter('key')} is empty. Pass a value that identifies this error.")
    return str(key)


def _classify_entry(entry: JsonObject, config: Config) -> tuple[JsonObject, bool]:
    """Return `entry` with its missing classification fields diagnosed, and whether its category is a guess."""
    needs_reset_time = entry.get("category") == "provider_quota" and "retry_at" not in entry
    if "category" in entry and "signal_source" in entry and not needs_reset_time:
        return {"classified_by": "user"} | entry, False
    from error_ledger.diagnosis.engine import diagnose  # noqa: PLC0415

    diagnosis = diagnose(entry["what"], provider=entry.get("provider"), rules=config.rules)
    if "category" in entry:
        defaults: JsonObject = {"classified_by": "user"}
    elif diagnosis.category:
        defaults = {
            "classified_by": "rule",
            "category": diagnosis.category,
            "action": diagnosis.action,
            "stage": diagnosis.stage,
        }
    else:
        reason = "No rule matches this text"
        if diagnosis.cancelled or diagnosis.code_bug:
            reason = (
                f"This looks like a {'cancellation' if diagnosis.cancelled else 'code bug'}, not a run-time failure"
            )
        choices = "".join(f"\n  {name}: {category.description}" for name, category in CATEGORIES.items())
        raise InvalidInput(t"{reason}. To record it, choose a {Parameter('category')}:{choices}")
    defaults |= {"signal_source": diagnosis.signal_source, "retry_at": diagnosis.retry_at}
    return defaults | entry, "category" not in entry and diagnosis.confidence == "low"
