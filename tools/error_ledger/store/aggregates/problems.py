"""Rank a scope's problems, and read their statistics."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import orjson

from error_ledger.core.entries import ErrorEntry
from error_ledger.core.problems import GENERIC_PREFIX, PROBLEM_STATES, FixOrigin, ProblemState
from error_ledger.schema import ResolutionStatus
from error_ledger.store.aggregates.scope import Scope
from error_ledger.store.index.error_queries import get_problem_name
from error_ledger.store.index.fix_queries import WRITTEN_ORIGINS
from error_ledger.store.index.fix_sql import build_best_fixes_sql
from error_ledger.store.index.problem_queries import get_majority_category
from error_ledger.store.index.reader import JSON_LIST_SQL, encode_json_list, parse_indexed_line
from error_ledger.store.index.rollups import DAY_MICROS, build_spans_sql
from error_ledger.store.index.state_sql import build_span_state_sql

_MIN_RECURRING_ERROR_COUNT = 3


class RankedKeys(NamedTuple):
    """The keys of the most frequent problems, and the number of problems before the limit."""

    total: int
    problem_keys: list[int]


class StateCounts(NamedTuple):
    problem_count: int
    error_count: int


class RepeatCounts(NamedTuple):
    """The errors other than their problem's first, and those of them that happened when it had a fix."""

    total: int
    with_fix: int


class FixHistory(NamedTuple):
    """A problem's errors in the whole ledger, up to and after the time that it first had a fix."""

    fixed_since_micros: int
    count_before: int
    count_after: int


class ProblemStatistics(NamedTuple):
    key: int
    recurrence: str | None
    fingerprint: str
    category: str
    error_count: int
    first_seen_micros: int
    last_seen_micros: int
    latest_entry: ErrorEntry
    fix: str | None
    fix_status: ResolutionStatus | None
    fix_origin: FixOrigin | None
    fix_history: FixHistory | None
    state: ProblemState
    # The status of the last fix that worked before the latest error.
    previous_fix_status: ResolutionStatus | None
    is_new: bool
    is_generic: bool
    # It has a fix, and at least `_MIN_RECURRING_ERROR_COUNT` errors in two or more runs.
    is_recurring_with_fix: bool


class ProblemAggregator:
    """Queries on the problems of `scope`. A problem is new if its first error is at or after `new_since_micros`."""

    def __init__(self, scope: Scope, new_since_micros: int) -> None:
        self._scope, self._reader = scope, scope.reader
        self._spans_table = "problem_spans" if scope.is_unfiltered else _create_filtered_spans_table(scope)
        self._state_sql = build_span_state_sql()
        self._is_new_sql = f"first_at >= {new_since_micros}"
        # Errors that share only a text such as "Exit code 1" may have different causes, so they never count as new
        # or as recurring after a fix.
        self._generic_keys = set(
            self._reader.fetch_column(
                "SELECT problem FROM variants JOIN problems ON id = problem WHERE fingerprint >= ? AND name IS NULL",
                GENERIC_PREFIX,
            )
        )

    def rank_all_problems(self, limit: int) -> RankedKeys:
        return self._rank_problems(limit, "")

    def rank_new_problems(self, limit: int) -> RankedKeys:
        # Unary `+` disables the index on `count`, which would visit every problem although few are new.
        return self._rank_non_generic_problems(limit, self._is_new_sql, order_sql="+count")

    def rank_problems_recurring_after(self, fix_status: Literal["resolved", "workaround"], limit: int) -> RankedKeys:
        return self._rank_non_generic_problems(limit, f"previous_fix_status = '{fix_status}'")

    def rank_problems_without_fix(self, limit: int) -> RankedKeys:
        return self._rank_problems(limit, "has_fix = 0")

    def rank_problems_in_state(self, state: Literal["open", "fixed"], limit: int) -> RankedKeys:
        condition = f"has_fix = {+(state == 'fixed')} AND problem NOT IN {JSON_LIST_SQL}"
        return self._rank_problems(limit, condition, encode_json_list(self._muted_keys))

    @cached_property
    def _muted_keys(self) -> list[int]:
        return self._reader.fetch_column(
            f"""SELECT problem FROM problem_spans WHERE {self._state_sql} = 'muted'
            AND problem IN (SELECT problem FROM errors INDEXED BY mute_decisions WHERE decided_at IS NOT NULL)"""
        )

    def count_by_state(self, problem_count: int) -> dict[ProblemState, StateCounts]:
        """Return the counts for each state. The open ones are derived from `problem_count`, which avoids a scan."""
        sql = f"SELECT count(*), coalesce(sum(count), 0) FROM {self._spans_table} WHERE"
        fixed, muted = (
            StateCounts(
                *self._reader.db.execute(
                    f"{sql} {condition} {JSON_LIST_SQL}", [encode_json_list(self._muted_keys)]
                ).fetchone()
            )
            for condition in ("has_fix = 1 AND problem NOT IN", "problem IN")
        )
        open_counts = StateCounts(
            problem_count - fixed.problem_count - muted.problem_count,
            self._scope.total - fixed.error_count - muted.error_count,
        )
        return dict(zip(PROBLEM_STATES, (open_counts, fixed, muted), strict=True))

    def count_repeats(self) -> RepeatCounts:
        """Count the scope's repeats. Generic problems have none, since their errors may have different causes."""
        if self._scope.is_unfiltered:
            repeats_sql = "SELECT problem, count - 1 AS repeat_count FROM problem_spans WHERE count > 1"
            with_fix_sql = """SELECT problem, min(fix_starts.count, span.count - 1) AS repeat_count
                FROM fix_starts CROSS JOIN problem_spans AS span USING (problem) WHERE fix_starts.count"""
        else:
            repeats_sql = f"SELECT problem, repeat_count FROM {self._spans_table}"
            with_fix_sql = (
                f"SELECT problem, min(repeat_count, after_fix_count) AS repeat_count FROM {self._spans_table}"
            )
        return RepeatCounts(
            *(
                self._reader.fetch_value(
                    f"SELECT coalesce(sum(repeat_count), 0) FROM ({sql}) WHERE problem NOT IN {JSON_LIST_SQL}",
                    encode_json_list(self._generic_keys),
                )
                for sql in (repeats_sql, with_fix_sql)
            )
        )

    def get_recurrence(self, problem_key: int) -> str | None:
        return get_problem_name(self._reader, problem_key)

    def read_statistics(self, problem_keys: list[int]) -> Iterator[ProblemStatistics]:
        """Yield the statistics of each problem, in no particular order."""
        scope = self._scope
        problem_errors_sql = "FROM errors INDEXED BY errors_by_problem WHERE problem = span.problem"
        # Unary `+` stops SQLite from iterating over a filter's id list for each problem.
        filter_sql, parameters = ("+facet > 0", []) if scope.is_unfiltered else (f"+({scope.where})", scope.parameters)
        # Errors without a run_id count as one run per day.
        two_runs_sql = f"""SELECT DISTINCT coalesce(run_id, ts / {DAY_MICROS}) {problem_errors_sql}
            AND ts BETWEEN {scope.span[0] if scope.span else 0} AND span.last_at AND {filter_sql} LIMIT 2"""
        # The fix that `query` returns first, without the cost of building its full result.
        best_fix_sql = build_best_fixes_sql(
            "json_array(latest.status, text, latest.origin)", "span.problem", 1, audience=self._reader.audience
        )
        # One statement covers all keys, because SQLite parses a filter's id list once per statement.
        rows = self._reader.db.execute(
            f"""SELECT span.problem, name, count, first_at, last_at, previous_fix_status, {self._is_new_sql},
                    latest.fingerprint, latest.id, length, entry, CASE WHEN has_fix THEN ({best_fix_sql}) END,
                    CASE WHEN has_fix AND count >= {_MIN_RECURRING_ERROR_COUNT}
                        THEN (SELECT count(*) > 1 FROM ({two_runs_sql})) END,
                    state, (
                        SELECT json_array(fixed_since, total.count - fix_starts.count, fix_starts.count)
                        FROM fix_starts CROSS JOIN problem_spans AS total USING (problem)
                        WHERE problem = span.problem AND fixed_since IS NOT NULL)
                FROM (SELECT *, {self._state_sql} AS state FROM {self._spans_table}) AS span
                LEFT JOIN problems ON problems.id = span.problem
                CROSS JOIN errors AS latest ON latest.id = (
                    SELECT id {problem_errors_sql} AND ts = span.last_at AND {filter_sql} ORDER BY id DESC LIMIT 1)
                LEFT JOIN states ON states.id = latest.id
                WHERE span.problem IN {JSON_LIST_SQL}""",
            [*parameters, *parameters, encode_json_list(problem_keys)],
        )
        for row in rows:
            key, recurrence, error_count, first_at, last_at, previous_fix_status, is_new = row[:7]
            fingerprint, offset, length, folded_entry, best_fix_json, is_recurring_with_fix = row[7:13]
            state, fix_history_json = row[13:]
            fix_status, fix, origin = orjson.loads(best_fix_json) if best_fix_json else (None, None, 0)
            is_generic = key in self._generic_keys
            fix_history = FixHistory(*orjson.loads(fix_history_json)) if fix_history_json else None
            yield ProblemStatistics(
                key=key,
                recurrence=recurrence,
                fingerprint=fingerprint,
                category=get_majority_category(self._reader, key),
                error_count=error_count,
                first_seen_micros=first_at,
                last_seen_micros=last_at,
                latest_entry=parse_indexed_line(folded_entry or self._reader.snapshot.read(offset, length)),
                fix=fix,
                fix_status=fix_status,
                fix_origin=WRITTEN_ORIGINS.get(origin, "learned") if fix else None,
                fix_history=None if is_generic else fix_history,
                state=state,
                previous_fix_status=None if is_generic else previous_fix_status,
                is_new=bool(is_new) and not is_generic,
                is_generic=is_generic,
                is_recurring_with_fix=bool(is_recurring_with_fix) and not is_generic,
            )

    def _rank_non_generic_problems(self, limit: int, condition: str, *, order_sql: str = "count") -> RankedKeys:
        condition = f"{condition} AND problem NOT IN {JSON_LIST_SQL}"
        return self._rank_problems(limit, condition, encode_json_list(self._generic_keys), order_sql=order_sql)

    def _rank_problems(self, limit: int, condition: str, *parameters: str, order_sql: str = "count") -> RankedKeys:
        from_sql = f"FROM {self._spans_table} {condition and f'WHERE {condition}'}"
        keys = self._reader.fetch_column(
            f"SELECT problem {from_sql} ORDER BY {order_sql} DESC, last_at DESC, problem LIMIT ?", *parameters, limit
        )
        if len(keys) < limit:
            return RankedKeys(len(keys), keys)
        return RankedKeys(self._reader.fetch_value(f"SELECT count(*) {from_sql}", *parameters), keys)


def count_fallback_errors(scope: Scope, limit: int) -> tuple[int, list[tuple[int, ErrorEntry]]]:
    """Return the number of errors classified by fallback, and (count, latest entry) for the top fingerprints."""
    rows = scope.select_matching_rows(
        "fallbacks", "classified_by = 'fallback'", "count(*), max(id)", "GROUP BY fingerprint"
    ).fetchall()
    top_entries: list[tuple[int, ErrorEntry]] = [
        (count, scope.reader.read_entry(row_id)) for count, row_id in sorted(rows, reverse=True)[:limit]
    ]
    return sum(count for count, _ in rows), top_entries


def _create_filtered_spans_table(scope: Scope) -> str:
    """Create a temporary equivalent of `problem_spans` for the scope's errors, and return its name."""
    table = "temp.filtered_spans"
    source, where, parameters = scope.row_source, scope.where, scope.parameters
    if scope.time_condition:
        # This index covers the query, and is already ordered by problem.
        source, where, parameters = "errors INDEXED BY errors_by_problem", scope.time_condition, []
    counts_sql = f"""SELECT problem, count(*) AS count, min(ts) AS scope_first_at, max(ts) AS last_at,
            count(*) FILTER (WHERE ts > (SELECT fixed_since FROM fix_starts WHERE problem = errors.problem))
                AS after_fix_count
        FROM {source} WHERE {where} GROUP BY 1"""
    extra_columns = """after_fix_count,
        count - (scope_first_at = (SELECT first_at FROM problem_spans WHERE problem = counts.problem)) AS repeat_count,
        (SELECT muted_until FROM problem_spans WHERE problem = counts.problem) AS muted_until"""
    db = scope.reader.db
    db.execute(f"DROP TABLE IF EXISTS {table}")
    db.execute(f"CREATE TABLE {table} AS {build_spans_sql(counts_sql, extra_columns)}", parameters)
    db.execute("CREATE INDEX temp.filtered_spans_by_problem ON filtered_spans (problem)")
    return table
