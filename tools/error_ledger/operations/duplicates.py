"""Find pairs of problems that probably have one cause, and record that a pair does not."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

from error_ledger.core.error_context import ErrorContext
from error_ledger.core.ids import format_problem_id
from error_ledger.core.problems import Problem
from error_ledger.exceptions import InvalidInput
from error_ledger.matching.conflicts import find_conflict
from error_ledger.matching.features import MessageFeatures, extract_features
from error_ledger.matching.ranking import InverseDocumentFrequency
from error_ledger.matching.similarity import WeightedFeatures, compare_messages
from error_ledger.operations.lookup import find_problem_key, get_row_reference
from error_ledger.operations.recall import rank_problems
from error_ledger.operations.triage import mark_unrelated
from error_ledger.store.index.exclusions import list_exclusions
from error_ledger.store.index.identity_queries import find_anchor_row
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.review_queries import is_listed
from error_ledger.store.store import Store

_MATCH_LIMIT = 6


class Duplicate(NamedTuple):
    # The problem with more errors is first.
    problem: Problem
    other: Problem
    reason: str


def find_duplicates(reader: IndexReader, keys: Iterable[int]) -> list[Duplicate]:
    """Return likely duplicates of the problems `keys`. A group of n problems gives n - 1 pairs."""
    get_problem, rejected_pairs = cache(partial(load_problem, reader)), list_rejected_pairs(reader)
    get_features = cache(extract_features)
    groups: dict[int, set[int]] = {}
    duplicates = []
    for problem in filter(_is_mergeable, map(get_problem, keys)):
        context = ErrorContext.from_entry(problem.latest)
        for match in rank_problems(reader, problem.latest["what"], context=context, limit=_MATCH_LIMIT):
            other_key = match.problem_key
            group = groups.setdefault(problem.key, {problem.key})
            if other_key in group or frozenset((problem.key, other_key)) in rejected_pairs:
                continue
            if not is_listed(reader, other_key) or not _is_mergeable(other := get_problem(other_key)):
                continue
            if match.verdict == "same" or _is_compatible(problem, other, get_features):
                group |= groups.get(other_key, {other_key})
                groups |= dict.fromkeys(group, group)
                first, second = sorted((problem, other), key=lambda member: (-member.count, member.key))
                duplicates.append(Duplicate(first, second, match.reason))
    return duplicates


def list_rejected_pairs(reader: IndexReader) -> set[frozenset[int]]:
    return {frozenset((exclusion.problem_key, exclusion.excluded_key)) for exclusion in list_exclusions(reader)}


def reject_duplicate(store: Store, reference: str, other_reference: str) -> None:
    """Declare two problems unrelated in both directions, so that naming either does not link the other's errors."""

    def select_exclusions(reader: IndexReader) -> list[tuple[str, str]]:
        keys = find_problem_key(reader, reference), find_problem_key(reader, other_reference)
        if keys[0] == keys[1]:
            raise InvalidInput(f"{reference} and {other_reference} are one problem. Undo that with `problems unmerge`.")
        return [
            (get_row_reference(reader, find_anchor_row(reader, key)), format_problem_id(other_key))
            for key, other_key in (keys, keys[::-1])
        ]

    for error_id, problem_id in store.read_index(select_exclusions):
        mark_unrelated(store, error_id, problem_id)


def _is_mergeable(problem: Problem) -> bool:
    return not problem.muted and not problem.generic


def _is_compatible(
    problem: Problem, other: Problem, get_features: Callable[[str, ErrorContext], MessageFeatures]
) -> bool:
    """Return whether the problems have one category and similar messages, with no conflict that affects the fix."""
    if problem.category != other.category:
        return False
    features, other_features = (
        get_features(entry["what"], ErrorContext.from_entry(entry)) for entry in (problem.latest, other.latest)
    )
    if find_conflict(features, other_features, is_contained=False):
        return False
    # Recall also matches a text as a question, for which a few shared words suffice.
    uniform_weights = InverseDocumentFrequency({}, 0)
    weighted = (WeightedFeatures(each, uniform_weights) for each in (features, other_features))
    return compare_messages(*weighted).verdict is not None
