"""Rank each project's recurring problems, for the note at the start of a session."""

import math
import sqlite3

from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import DAY_MICROS

# Twice the sessions rank as high as being this much more recent. The order then does not depend on the current time.
_HALF_LIFE_MICROS = 7 * DAY_MICROS
# Counting stops here, so that an update's cost is bounded.
MAX_SESSION_COUNT = 50


def rank_project_problems(db: sqlite3.Connection) -> None:
    """Recompute `project_problems` for the dirty problems. Call it after `refresh_spans`."""
    same_key_sql = "problem = project_problems.problem AND project = project_problems.project"
    dirty_sql = "problem IN (SELECT problem FROM dirty_problems)"
    db.create_function("binary_log", 1, math.log2, deterministic=True)
    db.execute(
        f"""UPDATE project_problems SET session_count = (SELECT count(*) FROM (
                SELECT 1 FROM project_sessions WHERE {same_key_sql} AND count LIMIT {MAX_SESSION_COUNT}))
            WHERE {dirty_sql}"""
    )
    db.execute(
        f"""UPDATE project_problems SET score = CASE
                WHEN session_count > 1 OR (session_count AND EXISTS (
                    SELECT 1 FROM problem_spans WHERE problem = project_problems.problem AND has_fix AND count > 1))
                THEN CAST(binary_log(session_count) * {_HALF_LIFE_MICROS} AS INT)
                    + (SELECT max(ts) FROM errors INDEXED BY errors_by_problem_and_project WHERE {same_key_sql}) END
            WHERE {dirty_sql}"""
    )


def list_recurring_problems(reader: IndexReader, project: str, limit: int) -> list[tuple[int, int, int]]:
    """Return the key, session count and newest row id of the project's recurring problems, highest score first."""
    return reader.db.execute(
        """SELECT problem, session_count, (
                SELECT id FROM errors INDEXED BY errors_by_problem_and_project
                WHERE problem = ranked.problem AND project = ranked.project ORDER BY ts DESC, error_id DESC LIMIT 1)
            FROM project_problems AS ranked WHERE project = ? AND score NOT NULL
            ORDER BY score DESC, problem DESC LIMIT ?""",
        [project, limit],
    ).fetchall()
