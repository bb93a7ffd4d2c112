"""List problems by state, and complete their ids and names."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from error_ledger.core.entries import JsonObject
from error_ledger.core.filters import Filters, convert_filter_to_text
from error_ledger.core.ids import format_problem_id
from error_ledger.core.problems import PROBLEM_STATES, Problem
from error_ledger.operations.recall import validate_limit
from error_ledger.schema import parse_choice
from error_ledger.store.index.identity_queries import find_names_by_prefix, list_problem_keys
from error_ledger.store.index.listing_queries import count_daily_errors, select_problems
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.store import Store
from error_ledger.utils.text import replace_surrogates
from error_ledger.utils.timestamps import convert_to_micros, get_current_micros, parse_time_argument

TREND_DAY_COUNT = 28
_MAX_COMPLETION_COUNT = 50


@dataclass(frozen=True)
class ProblemList:
    # The number of problems in the requested state, before the limit.
    total: int
    # Each `count` includes only the errors that match the filters.
    problems: list[Problem]
    # The number of problems in each state that match the filters.
    states: dict[str, int]
    # By `problem_id`: the problem's errors on each of the last `TREND_DAY_COUNT` days, oldest first.
    trends: dict[str, list[int]]

    def as_json(self) -> JsonObject:
        problems = [problem.as_json() | {"trend": self.trends[problem.problem_id]} for problem in self.problems]
        return {"total": self.total, "problems": problems}


class Completion(NamedTuple):
    value: str
    title: str


def list_problems(store: Store, filters: Filters, *, state: str, sort: str, limit: int) -> ProblemList:
    state = parse_choice("state", state, (*PROBLEM_STATES, "all"))
    sort, limit = parse_choice("sort", sort, ("count", "recent")), validate_limit(limit)
    end_micros = get_current_micros()
    if filters.until:
        until = parse_time_argument(convert_filter_to_text("until", filters.until), end_of_day=True)
        end_micros = min(end_micros, convert_to_micros(until))

    def read_list(reader: IndexReader) -> ProblemList:
        state_counts, rows = select_problems(reader, filters, None if state == "all" else state, sort, limit)
        return ProblemList(
            total=sum(state_counts.values()) if state == "all" else state_counts.get(state, 0),
            problems=[load_problem(reader, key)._replace(count=count) for key, count in rows],
            states={name: state_counts.get(name, 0) for name in PROBLEM_STATES},
            trends={
                format_problem_id(key): count_daily_errors(reader, key, end_micros, TREND_DAY_COUNT) for key, _ in rows
            },
        )

    return store.read_index(read_list)


def complete_problem(store: Store, prefix: str) -> list[Completion]:
    """Return the names and ids that start with `prefix`, for the most frequent problems."""
    prefix = replace_surrogates(prefix)

    def read_completions(reader: IndexReader) -> list[Completion]:
        ids = ((key, format_problem_id(key)) for key in list_problem_keys(reader))
        matches = [
            *find_names_by_prefix(reader, prefix, _MAX_COMPLETION_COUNT),
            *islice((pair for pair in ids if pair[1].startswith(prefix)), _MAX_COMPLETION_COUNT),
        ]
        return [Completion(value, load_problem(reader, key).title) for key, value in matches]

    return store.read_index(read_completions)
