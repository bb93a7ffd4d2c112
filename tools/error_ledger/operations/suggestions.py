"""The known problem or the similar recurrence names to show after an error is recorded."""

from contextlib import suppress
from typing import NamedTuple

from error_ledger.core.entries import ErrorEntry
from error_ledger.core.error_context import ErrorContext
from error_ledger.core.problems import Problem
from error_ledger.exceptions import StorageError
from error_ledger.operations.recall import find_known_fix
from error_ledger.store.index.error_queries import count_problem_errors
from error_ledger.store.index.problem_queries import find_similar_names, load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.store import MAX_UNINDEXED_BYTES_ON_WRITE, Store


class RecordSuggestions(NamedTuple):
    # Stored recurrence names that are similar to the new one.
    near_names: tuple[str, ...] = ()
    # The earlier problem that the error belongs to, by recurrence name or by text.
    known_problem: Problem | None = None


def get_suggestions(store: Store, entry: ErrorEntry) -> RecordSuggestions:
    """Return the suggestions for `entry`. It is already stored, so an unavailable index gives an empty result."""

    def is_named_or_fixed_earlier(problem: Problem) -> bool:
        return bool(problem.recurrence) or any(fix.error_id != entry["error_id"] for fix in problem.fixes)

    with suppress(StorageError):
        if recurrence := entry.get("recurrence"):
            return store.read_index(
                lambda reader: _suggest_by_recurrence(reader, recurrence), max_backlog=MAX_UNINDEXED_BYTES_ON_WRITE
            )
        problem = find_known_fix(
            store,
            entry["what"],
            context=ErrorContext.from_entry(entry),
            is_usable=is_named_or_fixed_earlier,
            max_backlog=MAX_UNINDEXED_BYTES_ON_WRITE,
        )
        return RecordSuggestions(known_problem=problem)
    return RecordSuggestions()


def _suggest_by_recurrence(reader: IndexReader, recurrence: str) -> RecordSuggestions:
    problem_key = reader.get_problem_key(recurrence)
    if count_problem_errors(reader, problem_key) > 1:
        return RecordSuggestions(known_problem=load_problem(reader, problem_key))
    return RecordSuggestions(near_names=tuple(find_similar_names(reader, recurrence)))
