"""The order of a problem's fixes and the two guards, shared by queries, retros and the full-text index."""

from error_ledger.core.audience import PERSON, Audience
from error_ledger.core.fold import ORIGIN_HINT, ORIGIN_RECOVERY
from error_ledger.store.index.rollups import RANK_DEAD_END
from error_ledger.store.index.tables import compute_row_key

WORKING_FIX_SQL = f"fix_rank > {RANK_DEAD_END}"


def build_best_fixes_sql(
    columns: str, problem: str, limit: int, condition: str = WORKING_FIX_SQL, audience: Audience = PERSON
) -> str:
    """Return a query for the fixes of `problem`, an SQL expression, that meet `condition`, best first.

    `columns` may use the tables `fixes` and `fix_texts`, and `latest`: the row of `fix_attempts` that supplies the
    text. Hints that agree have different texts, so it is the newest written attempt, else the newest unconfirmed one
    that `audience` may see. A fix that has neither is omitted.
    """
    guard_sql, order_sql = f"origin < {ORIGIN_RECOVERY}", "requires_review, origin DESC"
    index = "unconfirmed_attempts"
    if audience.project is not None:
        guard_sql = f"origin = {ORIGIN_HINT} AND attempt.project = {compute_row_key(audience.project)}"
        index, order_sql = "hints_by_project", "requires_review"
    if not audience.sees_unreviewed:
        guard_sql += " AND requires_review = 0"
    written_sql = f"origin >= {ORIGIN_RECOVERY} AND attempt.worked = (fixes.worked > 0)"
    return f"""SELECT {columns} FROM fixes
        CROSS JOIN fix_attempts AS latest ON (latest.id, latest.ordinal) = (
            {_build_newest_attempt_sql("written_attempts", written_sql, "origin DESC")}
            UNION ALL {_build_newest_attempt_sql(index, guard_sql, order_sql)} LIMIT 1)
        CROSS JOIN fix_texts ON fix_texts.id = latest.fix_text
        WHERE fixes.problem = {problem} AND {condition}
        ORDER BY fix_rank DESC, fixes.last_at DESC, fixes.fix DESC LIMIT {limit}"""


def _build_newest_attempt_sql(index: str, condition: str, order_sql: str) -> str:
    return f"""SELECT * FROM (
        SELECT attempt.id, ordinal FROM fix_attempts AS attempt INDEXED BY {index} CROSS JOIN errors USING (id)
        WHERE attempt.problem = fixes.problem AND attempt.fix = fixes.fix AND {condition}
        ORDER BY {order_sql}, attempt.ts DESC, error_id DESC LIMIT 1)"""
