"""Append updates to stored errors: new fixes, changes of status, and corrections."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from error_ledger.core.entries import ErrorEntry, JsonObject, LedgerLine, UpdateLine
from error_ledger.core.fold import CLEARABLE_FIELDS, UPDATE_METADATA_FIELDS, fold_lines, has_fix_text
from error_ledger.core.ids import format_problem_id
from error_ledger.core.mutes import MUTING_STATUSES
from error_ledger.core.problems import GENERIC_PREFIX
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.operations.linking import link_to_name
from error_ledger.operations.lookup import (
    ErrorLookup,
    find_error,
    find_referenced_problem,
    get_row_reference,
)
from error_ledger.operations.merging import merge_problems
from error_ledger.operations.normalization import (
    create_update_line,
    normalize_fields,
    reject_assigned_fields,
    reject_placeholder,
    validate_resolution_status,
)
from error_ledger.schema import FIX_STATUSES, LINE_SCHEMAS
from error_ledger.store.clock_skew import get_fix_order_fields
from error_ledger.store.index.entry_fingerprint import compute_entry_fingerprint
from error_ledger.store.index.identity_queries import (
    count_unnamed_errors,
    find_anchor_row,
    find_error_row,
    find_newest_row,
)
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import Store

# An error, and the fields of the update to append to it.
type PendingUpdate = tuple[ErrorLookup, LedgerLine]


@dataclass(frozen=True)
class UpdateResult:
    error_id: str
    # The error's state after the update, and the line that was written.
    entry: ErrorEntry
    update: UpdateLine


def resolve_error(store: Store, error_id: str, fields: Mapping[str, Any], *, automatic: bool = False) -> UpdateResult:
    """Add a fix, or change the status. `fields` can also set other fields, such as `root_cause`."""
    changes = normalize_changes(store, fields)
    if (key := store.read_index(lambda reader: find_referenced_problem(reader, error_id))) is not None:
        return _resolve_problem(store, error_id, key, changes, automatic=automatic)
    if "resolution" not in changes and "resolution_status" not in changes:
        raise InvalidInput(t"Pass the fix as {Parameter('resolution')}, or report that a known fix worked or failed.")
    lookup = store.read_index(lambda reader: find_active_error(reader, error_id))
    status, entry = changes.setdefault("resolution_status", "resolved"), lookup.error.entry
    if status in FIX_STATUSES and "resolution" not in changes and entry.get("resolution") and not has_fix_text(entry):
        raise InvalidInput(
            t"{entry['error_id']} is {entry['resolution_status']}, so its resolution is not a fix."
            t" Pass the fix as {Parameter('resolution')}."
        )
    changes = mark_lists_extended(changes)
    if automatic:
        changes["automatic"] = True
    return append_updates(store, [(lookup, changes)])


def _resolve_problem(store: Store, reference: str, key: int, changes: LedgerLine, *, automatic: bool) -> UpdateResult:
    """Apply `changes` to one error of the problem, except that a recurrence names all of its errors."""
    name = changes.pop("recurrence", None)
    if name and not changes:
        problem, _, lines = merge_problems(store, [reference], name)
        return UpdateResult(problem.latest["error_id"], problem.latest, lines[-1] if lines else {})

    def select_error(reader: IndexReader) -> str:
        problem, status = load_problem(reader, key), changes.get("resolution_status", "resolved")
        if problem.generic and problem.count > 1 and status in FIX_STATUSES and not name:
            raise InvalidInput(
                t"The errors of {problem.problem_id} share only an unspecific text, so one fix may not apply to all."
                t" Pass an error's id, or declare them one problem with {Parameter('recurrence')}."
            )
        # A new resolution must not replace another error's. A change of status needs an error that has a resolution.
        statuses = ("unresolved",) if "resolution" in changes else (*FIX_STATUSES, *MUTING_STATUSES)
        row_id = find_newest_row(reader, key, statuses)
        return get_row_reference(reader, find_anchor_row(reader, key) if row_id is None else row_id)

    result = resolve_error(store, store.read_index(select_error), changes, automatic=automatic)
    if not name:
        return result
    return name_updated_problem(store, reference, name, result)


def name_updated_problem(store: Store, reference: str, name: str, result: UpdateResult) -> UpdateResult:
    """Name the problem `reference`, and return `result` with its error's new state."""
    cited_id = "@".join(filter(None, (result.error_id, result.update.get("of"))))
    # A fix moves a generic error to a problem of its own, which may leave `reference` with no error.
    has_other_errors = store.read_index(lambda reader: find_referenced_problem(reader, reference)) is not None
    merge_problems(store, [cited_id, reference] if has_other_errors else [cited_id], name)
    entry = store.read_index(lambda reader: find_error(reader, cited_id)).error.entry
    return UpdateResult(result.error_id, store.audience.filter_line(entry), result.update)


def amend_error(
    store: Store, error_id: str, fields: Mapping[str, Any], *, clear: Iterable[str], retracted: bool | None
) -> UpdateResult:
    """Replace or clear fields. An empty value also clears its field."""
    changes = normalize_changes(store, fields)
    lookup = store.read_index(lambda reader: find_error(reader, error_id))
    entry = lookup.error.entry
    emptied_names = [name for name, value in fields.items() if value is not None and name not in changes]
    for name in [*(name if name in entry else name.replace("-", "_") for name in clear), *emptied_names]:
        if name not in CLEARABLE_FIELDS and (name in LINE_SCHEMAS["update"].fields or name not in entry):
            raise InvalidInput(t"{name:.80} cannot be cleared. These can: {', '.join(sorted(CLEARABLE_FIELDS))}.")
        cast("JsonObject", changes)[name] = None
    if "resolution" in changes or "resolution_status" in changes:
        resolution = changes.get("resolution", entry.get("resolution"))
        keeps_resolution = bool(resolution and entry.get("resolution"))
        status = changes.get("resolution_status") or (entry["resolution_status"] if keeps_resolution else None)
        changes["resolution_status"] = validate_resolution_status(resolution, status)
        if "resolution" in changes and entry.get("resolution"):
            changes["correction"] = True
    if "category" in changes:
        changes.setdefault("classified_by", "user")
    if retracted is not None:
        changes["retracted"] = retracted
    if not changes:
        raise InvalidInput(t"Nothing to change. Pass a new value or {Parameter('clear')}, or retract the error.")
    return append_updates(store, [(lookup, changes)])


def normalize_changes(store: Store, fields: Mapping[str, Any]) -> LedgerLine:
    reject_assigned_fields(fields, UPDATE_METADATA_FIELDS)
    for name, value in fields.items():
        reject_placeholder(name, value)
    return cast("LedgerLine", normalize_fields(fields, store.config))


def find_active_error(reader: IndexReader, error_id: str) -> ErrorLookup:
    """Return the error for `error_id`. Raise InvalidInput if it is retracted.

    For a problem's id or name, return the error that has its best fix or hint, else its oldest.
    """
    if (key := find_referenced_problem(reader, error_id)) is not None:
        problem = load_problem(reader, key)
        offered = problem.fixes[0] if problem.fixes else problem.hint
        row_id = find_error_row(reader, key, offered.error_id) if offered else find_anchor_row(reader, key)
        error_id = get_row_reference(reader, row_id)
    lookup = find_error(reader, error_id)
    if lookup.error.retracted:
        raise InvalidInput(f"{error_id} was retracted. Restore it with amend before you update it.")
    return lookup


def mark_lists_extended(changes: LedgerLine) -> LedgerLine:
    """Set `extends` if `changes` has a list, so that concurrent updates keep all items. Only `amend` replaces lists."""
    return changes | {"extends": True} if any(isinstance(value, list) for value in changes.values()) else changes


def append_updates(store: Store, updates: list[PendingUpdate]) -> UpdateResult:
    """Append a line for each update, and return the result of the first."""

    def build_line(reader: IndexReader, lookup: ErrorLookup, changes: LedgerLine) -> SanitizedLine:
        updated_entry: LedgerLine = {**lookup.error.entry, **changes}
        order_fields = get_fix_order_fields(reader, updated_entry)
        line: LedgerLine = {**create_update_line(lookup.error, lookup.of), **changes, **order_fields}
        return SanitizedLine(line)

    lines = store.read_index(lambda reader: [build_line(reader, *update) for update in updates])
    update_line = lines[0].line
    entry = fold_lines([*updates[0][0].error.history, update_line])[0].entry
    if "resolution_status" in update_line:
        validate_resolution_status(entry.get("resolution"), entry["resolution_status"])
    store.file.append(lines)
    if update_line.get("recurrence"):
        link_to_name(store, update_line["recurrence"])
        _report_unnamed_errors(store, entry)
    return UpdateResult(
        update_line["error_id"], store.audience.filter_line(entry), store.audience.filter_line(update_line)
    )


def _report_unnamed_errors(store: Store, entry: ErrorEntry) -> None:
    """Notify the caller if the other errors with the entry's message did not take its new recurrence."""
    fingerprint = compute_entry_fingerprint(entry, entry.get("provider") or "")
    key, error_count = store.read_index(lambda reader: count_unnamed_errors(reader, fingerprint))
    if error_count:
        reason = "is too unspecific" if fingerprint.startswith(GENERIC_PREFIX) else "is in more than one problem"
        store.notify(
            f"{error_count:,} other error(s) with this message have no name, because the message {reason}."
            f" To name them all, run `error-ledger resolve {format_problem_id(key)} --recurrence NAME`."
        )
