"""The review queue: hints and learned fixes, then likely duplicates, then open problems."""

from typing import Literal, NamedTuple

from error_ledger.core.audience import PERSON
from error_ledger.core.entries import JsonObject
from error_ledger.core.ids import derive_fix_id
from error_ledger.core.problems import Fix, Problem
from error_ledger.exceptions import InvalidInput
from error_ledger.operations.duplicates import find_duplicates, list_rejected_pairs
from error_ledger.operations.fix_outcomes import reject_hint
from error_ledger.operations.lookup import find_referenced_problem, get_row_reference
from error_ledger.operations.recall import validate_limit
from error_ledger.operations.updates import UpdateResult, resolve_error
from error_ledger.store.index import review_queries
from error_ledger.store.index.identity_queries import find_error_row
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.store import Store

type ReviewKind = Literal["hint", "learned_fix", "duplicate", "open"]


class Suggestion(NamedTuple):
    """A hint or a learned fix. `reject_hint` takes its `error_id` and `fix_id`."""

    fix_id: str
    error_id: str
    # None if a guard withholds it.
    text: str | None
    project: str | None
    worked: int
    failed: int
    requires_review: bool

    def as_json(self) -> JsonObject:
        return {
            "fix_id": self.fix_id,
            "error_id": self.error_id,
            "text": self.text,
            "project": self.project,
            "worked": self.worked,
            "failed": self.failed,
            "requires_review": self.requires_review,
        }


class ReviewItem(NamedTuple):
    kind: ReviewKind
    problem: Problem
    suggestion: Suggestion | None = None
    # The other problem of a likely duplicate, and the evidence.
    duplicate: Problem | None = None
    reason: str | None = None

    @property
    def error_count(self) -> int:
        return self.problem.count + (self.duplicate.count if self.duplicate else 0)

    def as_json(self) -> JsonObject:
        return {
            "kind": self.kind,
            "error_count": self.error_count,
            "problem": self.problem.as_json(),
            "suggestion": self.suggestion and self.suggestion.as_json(),
            "duplicate": self.duplicate and self.duplicate.as_json(),
            "reason": self.reason,
        }


def build_review_queue(store: Store, limit: int) -> list[ReviewItem]:
    """Return at most `limit` suggestions, `limit` duplicates and `limit` open problems, each by errors affected."""
    limit = validate_limit(limit)

    def read_queue(reader: IndexReader) -> list[ReviewItem]:
        suggested_keys = review_queries.list_problems_with_suggestions(reader, limit)
        open_keys = [key for key in review_queries.list_open_problems(reader, 2 * limit) if key not in suggested_keys]
        items = [item for key in [*suggested_keys, *open_keys[:limit]] if (item := _build_problem_item(reader, key))]
        # A new wording of an old problem has few errors, so recent problems are searched too.
        searched_keys = review_queries.list_frequent_and_recent_problems(reader, limit)
        duplicates = [
            ReviewItem("duplicate", problem, duplicate=other, reason=reason)
            for problem, other, reason in find_duplicates(reader, searched_keys)
        ]
        return sorted([*items, *sorted(duplicates, key=_get_sort_key)[:limit]], key=_get_sort_key)

    return store.read_index(read_queue)


def refresh_review_item(store: Store, item: ReviewItem) -> ReviewItem | None:
    """Return the decision that the item's problem or pair needs now, or None if it needs none."""

    def read_item(reader: IndexReader) -> ReviewItem | None:
        if (key := find_referenced_problem(reader, item.problem.problem_id)) is None:
            return None
        if not item.duplicate:
            return _build_problem_item(reader, key)
        other_key = find_referenced_problem(reader, item.duplicate.problem_id)
        if other_key is None or other_key == key or frozenset((key, other_key)) in list_rejected_pairs(reader):
            return None
        return item._replace(problem=load_problem(reader, key), duplicate=load_problem(reader, other_key))

    return store.read_index(read_item)


def confirm_suggestion(store: Store, suggestion: Suggestion, edited_text: str | None) -> UpdateResult:
    """Store the text that the user saw, or `edited_text`. A newer hint with the same id may have another text."""
    if edited_text is None and suggestion.text is None:
        raise InvalidInput(f"The text of {suggestion.fix_id} is withheld, so it cannot be confirmed.")
    text = suggestion.text if edited_text is None else edited_text
    result = resolve_error(store, suggestion.error_id, {"resolution": text})
    if derive_fix_id(result.update["resolution"]) != suggestion.fix_id:
        reject_hint(store, suggestion.error_id, suggestion.fix_id)
    return result


def _get_sort_key(item: ReviewItem) -> tuple[int, bool, int]:
    section = 0 if item.suggestion else 1 if item.duplicate else 2
    return section, not (item.suggestion and item.suggestion.requires_review), -item.error_count


def _build_problem_item(reader: IndexReader, key: int) -> ReviewItem | None:
    problem = load_problem(reader, key)
    if problem.muted:
        return None
    if not (fix := _select_unconfirmed_fix(reader, key)):
        return ReviewItem("open", problem) if problem.state == "open" else None
    audience = reader.audience
    is_visible = audience.is_in_project(fix.project) and (audience.sees_unreviewed or not fix.requires_review)
    suggestion = Suggestion(
        fix_id=fix.id,
        error_id=get_row_reference(reader, find_error_row(reader, key, fix.error_id)),
        text=fix.text if is_visible else None,
        project=fix.project,
        worked=fix.worked,
        failed=fix.failed,
        requires_review=fix.requires_review,
    )
    return ReviewItem(
        "learned_fix" if review_queries.is_learned_fix(reader, key, fix.id) else "hint", problem, suggestion
    )


def _select_unconfirmed_fix(reader: IndexReader, key: int) -> Fix | None:
    """Return one that needs review, else the best unless a fix was written. No guard applies: the queue is the same."""
    audience, reader.audience = reader.audience, PERSON
    try:
        if fix := review_queries.load_unreviewed_fix(reader, key):
            return fix
        problem = load_problem(reader, key)
        if problem.hint:
            return review_queries.load_fix(reader, key, problem.hint.id)
        return problem.fixes[0] if problem.fix_origin == "learned" else None
    finally:
        reader.audience = audience
