"""SQL for the problem list. It reads rollups, unless a filter needs the errors themselves."""

from error_ledger.core.filters import Filters
from error_ledger.store.index.filter_sql import FilterClause
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import DAY_MICROS, EPOCH_OFFSET_MICROS
from error_ledger.store.index.state_sql import build_span_state_sql

_ORDER_SQL = {"count": "error_count DESC, last_at DESC, problem", "recent": "last_at DESC, error_count DESC, problem"}


def select_problems(
    reader: IndexReader, filters: Filters, state: str | None, sort: str, limit: int
) -> tuple[dict[str, int], list[tuple[int, int]]]:
    """Return the number of matching problems in each state, and (key, matching errors) for the first in `state`."""
    source = "(SELECT *, count AS error_count FROM problem_spans)"
    parameters: list[object] = []
    if filters != Filters():
        clause = FilterClause(reader, filters)
        source = f"({clause.build_problem_counts_sql()}) CROSS JOIN problem_spans USING (problem)"
        parameters = clause.parameters
    state_sql = build_span_state_sql()
    state_counts = dict(reader.db.execute(f"SELECT {state_sql}, count(*) FROM {source} GROUP BY 1", parameters))
    rows = reader.db.execute(
        f"SELECT problem, error_count FROM {source} WHERE coalesce(? = {state_sql}, 1)"
        f" ORDER BY {_ORDER_SQL[sort]} LIMIT ?",
        [*parameters, state, limit],
    )
    return state_counts, rows.fetchall()


def count_daily_errors(reader: IndexReader, problem_key: int, end_micros: int, day_count: int) -> list[int]:
    """Return the problem's error count on each of the `day_count` UTC days up to `end_micros`, oldest first."""
    last_day = (end_micros + EPOCH_OFFSET_MICROS) // DAY_MICROS
    days = range(last_day - day_count + 1, last_day + 1)
    sql = "SELECT day, count FROM problem_days WHERE problem = ? AND day BETWEEN ? AND ?"
    counts = dict(reader.db.execute(sql, [problem_key, days[0], days[-1]]))
    return [counts.get(day, 0) for day in days]
