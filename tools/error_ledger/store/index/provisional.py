"""Hide a provisional error from listings until its problem has errors from two sessions, or an authored fix.

A hidden error has the negated id of its facet. Counts by facet then exclude it at no cost per query.
"""

import sqlite3
from collections.abc import Collection

from error_ledger.store.index import rollups
from error_ledger.store.index.regrouping import CHANGED_ROWS_SQL

_SESSIONS_SQL = "FROM errors INDEXED BY errors_by_session WHERE problem = dirty.problem AND session IS NOT NULL"


def update_visibility(db: sqlite3.Connection, filled_rollups: Collection[rollups.Rollup]) -> None:
    """Hide or list the provisional errors of the dirty problems."""
    db.execute("DELETE FROM changed_rows")
    changed_count = db.execute(
        f"""INSERT INTO changed_rows WITH decisions AS MATERIALIZED (
                SELECT problem,
                    coalesce((SELECT min(session) {_SESSIONS_SQL}) < (SELECT max(session) {_SESSIONS_SQL}), 0)
                    OR EXISTS (SELECT 1 FROM fixes WHERE problem = dirty.problem AND authored_count) AS is_listed
                FROM (SELECT DISTINCT problem FROM dirty_problems) AS dirty
                WHERE EXISTS (
                    SELECT 1 FROM errors INDEXED BY provisional_errors WHERE problem = dirty.problem AND provisional))
            SELECT id, NULL FROM decisions CROSS JOIN errors INDEXED BY provisional_errors USING (problem)
            WHERE provisional AND facet BETWEEN iif(is_listed, {-(2**63) + 1}, 0) AND iif(is_listed, 0, {2**63 - 1})"""
    ).rowcount
    if not changed_count:
        return
    db.execute(
        "INSERT OR IGNORE INTO facets SELECT -id, provider, category, signal_source, status, fallback_client"
        " FROM facets"
        f" WHERE id IN (SELECT facet FROM errors AS rows WHERE {CHANGED_ROWS_SQL})"
    )
    rollups.update_rollups(db, CHANGED_ROWS_SQL, -1, filled_rollups)
    db.execute(f"UPDATE errors AS rows SET facet = -facet WHERE {CHANGED_ROWS_SQL}")
    rollups.update_rollups(db, CHANGED_ROWS_SQL, 1, filled_rollups)
