"""Record a decision about an existing fix or hint: its outcome, confirmation, rejection or retirement."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from error_ledger.core.audience import requires_review
from error_ledger.core.entries import ErrorEntry, LedgerLine
from error_ledger.core.fold import format_hint_text, has_fix_text
from error_ledger.core.ids import derive_fix_id, format_problem_id
from error_ledger.core.problems import Fix
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.operations.lookup import (
    ErrorLookup,
    find_error,
    find_problem_key,
    find_referenced_problem,
    get_row_reference,
)
from error_ledger.operations.updates import (
    PendingUpdate,
    UpdateResult,
    append_updates,
    find_active_error,
    mark_lists_extended,
    name_updated_problem,
    normalize_changes,
    resolve_error,
)
from error_ledger.schema import OUTCOMES, FixOutcome, parse_choice
from error_ledger.store.index.error_queries import get_problem_name
from error_ledger.store.index.fix_queries import find_fix
from error_ledger.store.index.identity_queries import (
    find_error_row,
    list_problems_with_fix,
)
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.review_queries import load_unreviewed_fix
from error_ledger.store.sanitization import sanitize_text
from error_ledger.store.store import Store

_MAX_LISTED_PROBLEMS = 5


class _SelectedHint(NamedTuple):
    text: str
    requires_review: bool


def report_fix_outcome(
    store: Store, error_id: str, outcome: str, fix_id: str | None, fields: Mapping[str, Any]
) -> UpdateResult:
    """Record the outcome of a fix: `fix_id`, else the `resolution` in `fields`, else the error's or its problem's."""
    fix_outcome = parse_choice("outcome", outcome, OUTCOMES)
    changes = normalize_changes(store, fields)
    if "recurrence" in changes and store.read_index(lambda reader: find_referenced_problem(reader, error_id)):
        name = changes.pop("recurrence")
        return name_updated_problem(
            store, error_id, name, report_fix_outcome(store, error_id, outcome, fix_id, changes)
        )
    if fix_id and "resolution" in changes:
        raise InvalidInput(t"Pass either a fix id or {Parameter('resolution')}, not both.")
    updates = store.read_index(
        lambda reader: _build_outcome_updates(
            reader, find_active_error(reader, error_id), fix_outcome, fix_id, changes.copy()
        )
    )
    return append_updates(store, updates)


def retire_fix(store: Store, reference: str | None, fix_id: str | None) -> UpdateResult:
    """Withdraw `fix_id`, or the best fix of `reference`. Without `reference`, only one problem may have the fix."""

    def build_update(reader: IndexReader) -> PendingUpdate:
        if reference is not None:
            key = find_problem_key(reader, reference)
            fix = _select_reported_fix(reader, find_active_error(reader, reference), fix_id)[1]
            requested_id, keys = fix.id, [key] if key in list_problems_with_fix(reader, fix.id) else []
        elif fix_id:
            requested_id = sanitize_text(fix_id).strip().upper()
            keys = list_problems_with_fix(reader, requested_id)
        else:
            raise InvalidInput("Pass the id of the fix to retire, or its problem.")
        if len(keys) > 1:
            problem_ids = ", ".join(map(format_problem_id, keys[:_MAX_LISTED_PROBLEMS]))
            raise InvalidInput(f"{len(keys):,} problems have the fix {requested_id}. Pass one, such as {problem_ids}.")
        if not keys or not (match := find_fix(reader, requested_id, keys[0])):
            raise InvalidInput(t"{reference or 'The ledger'} has no current fix {requested_id:.80}.")
        fix = match[1]
        lookup = find_error(reader, get_row_reference(reader, find_error_row(reader, keys[0], fix.error_id)))
        changes: LedgerLine = {"retired": True, "fix_id": fix.id, "fix": fix.text}
        # `learned` makes the guards apply to the text in this line.
        return lookup, changes | {"learned": True} if fix.origin == "learned" else changes

    return append_updates(store, [store.read_index(build_update)])


def confirm_hint(store: Store, error_id: str, fix_id: str | None, fields: Mapping[str, Any]) -> UpdateResult:
    """Store a hint or a learned fix as the error's resolution. See `_select_hint` for which one."""
    hint = store.read_index(lambda reader: _select_hint(reader, find_active_error(reader, error_id), fix_id))
    if hint.requires_review and not store.audience.sees_unreviewed:
        raise InvalidInput(
            t"This step needs review, so a person must confirm it on a terminal or with {Parameter('unreviewed')}."
            t" `error-ledger problems review` shows it."
        )
    return resolve_error(store, error_id, {**fields, "resolution": hint.text})


def reject_hint(store: Store, error_id: str, fix_id: str | None) -> UpdateResult:
    """Stop offering a hint or a learned fix for the error's problem, even if more sessions agree on it."""

    def build_update(reader: IndexReader) -> PendingUpdate:
        lookup = find_active_error(reader, error_id)
        fields = _build_outcome_fields("failed", _select_hint(reader, lookup, fix_id).text)
        return lookup, fields | {"learned": True, "rejected": True}

    return append_updates(store, [store.read_index(build_update)])


def _select_hint(reader: IndexReader, lookup: ErrorLookup, fix_id: str | None) -> _SelectedHint:
    """Return `fix_id`, else the error's own hint, else its problem's learned fix or best hint."""
    entry, problem = lookup.error.entry, lookup.problem
    assert problem
    if fix_id:
        fix = _select_reported_fix(reader, lookup, fix_id)[1]
        if fix.origin != "learned":
            raise InvalidInput(f"{fix.id} is not a hint or a learned fix: it was recorded as a resolution.")
        return _SelectedHint(fix.text, fix.requires_review)
    if steps := entry.get("hint") or (problem.hint and problem.hint.steps):
        return _SelectedHint(format_hint_text(steps), requires_review(steps))
    if learned_fix := next((fix for fix in problem.fixes if fix.origin == "learned"), None):
        return _SelectedHint(learned_fix.text, learned_fix.requires_review)
    if problem.requires_review and (withheld_fix := load_unreviewed_fix(reader, problem.key)):
        return _SelectedHint(withheld_fix.text, withheld_fix.requires_review)
    raise InvalidInput(t"{entry['error_id']} has no hint. Pass the fix as {Parameter('resolution')}.")


def _build_outcome_updates(
    reader: IndexReader, lookup: ErrorLookup, outcome: FixOutcome, fix_id: str | None, changes: LedgerLine
) -> list[PendingUpdate]:
    problem = lookup.problem
    if fix_text := changes.pop("resolution", None):
        fix_text = sanitize_text(fix_text)
        if outcome == "failed":
            changes.pop("resolution_status", None)
        else:
            match = find_fix(reader, derive_fix_id(fix_text), problem.key if problem else None)
            changes = _build_fix_fields(fix_text, match[1] if match else None) | changes
        return [(lookup, mark_lists_extended(changes) | _build_outcome_fields(outcome, fix_text))]
    fix_problem_key, fix = _select_reported_fix(reader, lookup, fix_id)
    outcome_fields = _build_outcome_fields(outcome, fix.text)
    if fix.origin == "learned":
        outcome_fields["learned"] = True
    update = mark_lists_extended(changes) | outcome_fields
    if outcome == "worked" and fix.origin != "learned" and _get_entry_fix_id(lookup.error.entry) != fix.id:
        update.update(_build_fix_fields(fix.text, fix) | changes)
    if problem and fix_problem_key != problem.key:
        # The fix belongs to a problem that matched by text. Success confirms the match, so the error is linked to
        # that problem. If it cannot be linked, the outcome is also recorded on the error that has the fix.
        recurrence = get_problem_name(reader, fix_problem_key)
        if outcome != "worked" or not recurrence or problem.recurrence or "recurrence" in changes:
            return [(lookup, update), (find_error(reader, fix.error_id), outcome_fields)]
        update["recurrence"] = recurrence
    return [(lookup, update)]


def _build_fix_fields(fix_text: str, stored_fix: Fix | None) -> LedgerLine:
    return {"resolution": fix_text, "resolution_status": (stored_fix.status if stored_fix else None) or "resolved"}


def _build_outcome_fields(outcome: FixOutcome, fix_text: str) -> LedgerLine:
    return {"outcome": outcome, "fix_id": derive_fix_id(fix_text), "fix": fix_text}


def _get_entry_fix_id(entry: ErrorEntry) -> str | None:
    return derive_fix_id(entry["resolution"]) if has_fix_text(entry) else None


def _select_reported_fix(reader: IndexReader, lookup: ErrorLookup, fix_id: str | None) -> tuple[int, Fix]:
    """Return the problem key and the fix for `fix_id`, else the error's own fix, else its problem's best fix."""
    problem = lookup.problem
    assert problem
    if fix_id := fix_id or _get_entry_fix_id(lookup.error.entry):
        if match := find_fix(reader, sanitize_text(fix_id).strip().upper(), problem.key):
            return match
        raise InvalidInput(t"The ledger has no fix {fix_id:.80}. `error-ledger query` shows each fix's id.")
    if problem.fixes:
        return problem.key, problem.fixes[0]
    raise InvalidInput(
        t"{lookup.error.entry['error_id']} has no known fix to report on."
        t" Pass a fix id, or the fix's text as {Parameter('resolution')}."
    )
