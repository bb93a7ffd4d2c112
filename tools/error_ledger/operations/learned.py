"""Summarize what a scan learned."""

from collections.abc import Iterable

from error_ledger.core.problems import Problem
from error_ledger.store.index.error_queries import list_error_problem_keys
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.store import Store


def list_learned_problems(store: Store, error_ids: Iterable[str]) -> list[Problem]:
    """Return the problems of `error_ids` that have a learned fix or a hint: fixes first, then by error count."""
    unique_ids = set(error_ids)

    def load_problems(reader: IndexReader) -> list[Problem]:
        return [load_problem(reader, key) for key in list_error_problem_keys(reader, unique_ids)]

    problems = [
        problem
        for problem in (store.read_index(load_problems) if unique_ids else [])
        if problem.fix_origin == "learned" or problem.hint or problem.requires_review
    ]
    return sorted(problems, key=lambda problem: (not problem.fixes, -problem.count, problem.key))
