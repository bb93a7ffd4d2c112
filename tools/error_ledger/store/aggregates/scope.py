"""The set of errors that a retro covers, and the cheapest access path for reading them."""

import sqlite3
from functools import cached_property

from error_ledger.core.filters import Filters
from error_ledger.store.index.filter_sql import FilterClause
from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list

# Filters that the `errors_by_facet` index can evaluate without reading table rows.
_FACET_INDEX_FILTERS = {"provider", "category", "signal_source", "status", "since", "until"}
# Fetching one row through an index costs about as much as scanning this many rows.
_FETCH_COST = 12
# Unlike a test of `facet`, every index covers this.
_NOT_HIDDEN_SQL = "id NOT IN (SELECT id FROM errors INDEXED BY provisional_errors WHERE provisional AND facet < 0)"


class Scope:
    def __init__(self, reader: IndexReader, filters: Filters, keyword_rows: list[int] | None = None) -> None:
        """Select the errors that match `filters`. Pass `keyword_rows` to reuse another scope's keyword search."""
        self.reader = reader
        self.filters = filters
        self.active_filters = {name for name, value in filters._asdict().items() if value is not None}
        if filters.keyword and keyword_rows is None:
            keyword_clause = FilterClause(reader, Filters(keyword=filters.keyword))
            keyword_rows = reader.fetch_column(
                f"SELECT id FROM {keyword_clause.source} WHERE {keyword_clause.where}", *keyword_clause.parameters
            )
        self._keyword_rows = keyword_rows
        clause = FilterClause(reader, filters if keyword_rows is None else filters._replace(keyword=None))
        self.source, self.where, self.parameters = clause.source, clause.where, clause.parameters
        if keyword_rows is not None:
            self.source = "errors NOT INDEXED"
            self.where, self.parameters = (
                f"id IN {JSON_LIST_SQL} AND {self.where}",
                [encode_json_list(keyword_rows), *self.parameters],
            )

    def replace_filters(self, filters: Filters) -> Scope:
        """Return a scope with `filters` that reuses this scope's keyword search."""
        return Scope(self.reader, filters, self._keyword_rows)

    @property
    def is_unfiltered(self) -> bool:
        """Whether rollups can be used. They describe only the whole ledger."""
        return not self.active_filters

    @property
    def is_in_facet_index(self) -> bool:
        return self.active_filters <= _FACET_INDEX_FILTERS

    @cached_property
    def facet_counts(self) -> dict[int, int]:
        if self.is_unfiltered:
            return dict(self.reader.db.execute("SELECT facet, count FROM facet_counts WHERE facet > 0 AND count"))
        return dict(self.select_rows("facet, count(*)", "GROUP BY facet", is_covered=True))

    @cached_property
    def total(self) -> int:
        return sum(self.facet_counts.values())

    @cached_property
    def span(self) -> tuple[int, int] | None:
        """The times of the first and the last error, in microseconds."""
        if self.is_unfiltered:
            first, last = self.reader.db.execute(
                "SELECT (SELECT min(first_at) FROM problem_spans), (SELECT max(last_at) FROM problem_spans)"
            ).fetchone()
            return None if first is None else (first, last)
        boundary_rows = [
            self.select_rows("ts", f"ORDER BY ts {direction} LIMIT 1", is_covered=True).fetchone()
            for direction in ("ASC", "DESC")
        ]
        return (boundary_rows[0][0], boundary_rows[1][0]) if boundary_rows[0] else None

    @cached_property
    def row_source(self) -> str:
        """The FROM clause for reading columns that no index covers."""
        return "errors NOT INDEXED" if self.should_scan(self.total) else self.source

    def should_scan(self, row_count: int) -> bool:
        """Return whether a full table scan is cheaper than fetching `row_count` rows through an index."""
        return row_count * _FETCH_COST > (self.reader.fetch_value("SELECT sum(count) FROM facet_counts") or 0)

    @cached_property
    def ledger_span(self) -> tuple[int, int]:
        """The times of the ledger's first and last error, ignoring the filters."""
        return (self.span if self.is_unfiltered else Scope(self.reader, Filters()).span) or (0, 0)

    @property
    def time_condition(self) -> str | None:
        """A cheaper equivalent of `where` that skips the facet test, or None if there are non-time filters."""
        return (
            "ts BETWEEN {} AND {} AND {}".format(*self.span, _NOT_HIDDEN_SQL)
            if self.active_filters <= {"since", "until"} and self.span
            else None
        )

    def select_rows(self, columns: str, suffix_sql: str = "", *, is_covered: bool = False) -> sqlite3.Cursor:
        """Select `columns` for the scope's errors. Set `is_covered` if they use only `facet` and `ts`."""
        source = self.source if is_covered else self.row_source
        if source != self.source and self.time_condition:
            return self.reader.db.execute(f"SELECT {columns} FROM {source} WHERE {self.time_condition} {suffix_sql}")
        return self.reader.db.execute(
            f"SELECT {columns} FROM {source} WHERE {self.where} {suffix_sql}", self.parameters
        )

    def select_matching_rows(
        self, index: str | None, condition: str, columns: str, suffix_sql: str = ""
    ) -> sqlite3.Cursor:
        """Select `columns` for the scope's errors that satisfy `condition`, using `index` if the filters allow it."""
        source = f"errors INDEXED BY {index}" if index and self.is_in_facet_index else self.row_source
        where, parameters = ("+facet > 0", []) if self.is_unfiltered else (self.where, self.parameters)
        return self.reader.db.execute(
            f"SELECT {columns} FROM {source} WHERE {condition} AND {where} {suffix_sql}", parameters
        )


def enable_parallel_sort(reader: IndexReader) -> None:
    """Let SQLite sort with worker threads. Sorting takes most of the time of a large retro."""
    reader.db.execute("PRAGMA threads = 2")


def find_latest_run_id(reader: IndexReader, *, excluded_run_id: str) -> str | None:
    """Return the run_id of the latest error that has one other than `excluded_run_id`."""
    clause = FilterClause(reader, Filters())
    run_id: str | None = reader.fetch_value(
        f"SELECT run_id FROM {clause.source} WHERE {clause.where} AND run_id != ? ORDER BY ts DESC LIMIT 1",
        *clause.parameters,
        excluded_run_id,
    )
    return run_id
