"""Load a problem's fixes and hints. Every function applies the guards of the reader's audience, except `find_fix`."""

from error_ledger.core.audience import PERSON, Audience
from error_ledger.core.fold import ORIGIN_AUTHOR, ORIGIN_HINT, ORIGIN_RECOVERY
from error_ledger.core.problems import Fix, FixOrigin, Hint
from error_ledger.store.index.fix_sql import build_best_fixes_sql
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import RANK_HINT, RANK_LEARNED
from error_ledger.utils.timestamps import format_micros

_MAX_FIXES = 5
# Only this many of the newest hints are compared, so that the cost is bounded.
_MAX_HINT_COUNT = 30
WRITTEN_ORIGINS: dict[int, FixOrigin] = {ORIGIN_AUTHOR: "authored", ORIGIN_RECOVERY: "recovery"}


def load_fixes(reader: IndexReader, key: int, condition: str) -> list[Fix]:
    """Return the best fixes of the problem `key` that meet `condition`, an SQL expression."""
    return _select_fixes(reader, reader.audience, key, condition)


def load_best_hint(reader: IndexReader, key: int) -> Hint | None:
    """Return the hint with the most successes less failures, then one that needs no review, then the newest."""
    columns = "2 * fixes.worked - count, latest.requires_review, fixes.fix, latest.id"
    newest_sql = f"""fix_rank = {RANK_HINT} AND latest.origin = {ORIGIN_HINT} AND fixes.last_at >= coalesce((
        SELECT last_at FROM fixes WHERE problem = ?1 AND fix_rank = {RANK_HINT}
        ORDER BY last_at DESC LIMIT 1 OFFSET {_MAX_HINT_COUNT}), {-(2**62)})"""
    rows = reader.db.execute(build_best_fixes_sql(columns, "?1", _MAX_HINT_COUNT, newest_sql, reader.audience), [key])
    if not (row := max(rows, key=lambda row: (row[0], not row[1]), default=None)):
        return None
    entry = reader.read_entry(row[3])
    return Hint(row[2], entry["hint"], entry["error_id"], entry.get("project"), bool(row[1]))


def has_unreviewed_steps(reader: IndexReader, key: int) -> bool:
    """Return whether a hint or a learned fix of the problem needs review."""
    sql = f"""SELECT 1 FROM fixes INDEXED BY fixes_to_review
        WHERE problem = ? AND review_count AND fix_rank IN ({RANK_HINT}, {RANK_LEARNED})"""
    return bool(reader.fetch_value(sql, key))


def has_successful_attempt(reader: IndexReader, key: int) -> bool:
    """Return whether any fix or hint has ever worked for the problem, including a withheld or rejected one."""
    return bool(reader.fetch_value("SELECT 1 FROM fixes WHERE problem = ? AND worked", key))


def has_written_fixes(reader: IndexReader) -> bool:
    """Return whether any problem has a fix that a person, an agent or `run --recover` wrote."""
    sql = f"SELECT 1 FROM fix_attempts INDEXED BY written_attempts WHERE origin >= {ORIGIN_RECOVERY} LIMIT 1"
    return bool(reader.fetch_value(sql))


def list_oldest_attempt_error_ids(reader: IndexReader, key: int, fix_id: str, limit: int) -> list[str]:
    """Return the error ids of the first `limit` attempts of a fix for the problem `key`, oldest first."""
    sql = """SELECT error_id FROM (
            SELECT id, ts AS attempted_at FROM fix_attempts WHERE problem = ? AND fix = ? ORDER BY ts LIMIT ?)
        CROSS JOIN errors USING (id) ORDER BY attempted_at, error_id"""
    return reader.fetch_column(sql, key, fix_id, limit)


def find_fix(reader: IndexReader, fix_id: str, preferred_key: int | None) -> tuple[int, Fix] | None:
    """Return (problem key, fix) for `fix_id`: in `preferred_key` if it has the fix, else where it last worked."""
    key = reader.fetch_value("SELECT problem FROM fixes WHERE problem = ? AND fix = ? AND count", preferred_key, fix_id)
    key = key or reader.fetch_value(
        "SELECT problem FROM fixes WHERE fix = ? AND count ORDER BY worked > 0 DESC, last_at DESC", fix_id
    )
    if not key:
        return None
    # Prefer the text that the audience was shown.
    fixes = (
        fix
        for audience in (reader.audience, PERSON)
        for fix in _select_fixes(reader, audience, key, "fixes.fix = ?", fix_id)
    )
    return next(((key, fix) for fix in fixes), None)


def _select_fixes(reader: IndexReader, audience: Audience, key: int, condition: str, *parameters: str) -> list[Fix]:
    columns = """fixes.fix, text, iif(fixes.worked, status, NULL), fixes.worked, count - fixes.worked, reported_at,
        latest.origin, latest.requires_review, (SELECT error_id FROM errors WHERE id = latest.id),
        (SELECT project FROM errors WHERE id = latest.id)"""
    sql = build_best_fixes_sql(columns, "?", _MAX_FIXES, condition, audience)
    fixes = []
    for row in reader.db.execute(sql, [key, *parameters]):
        fix_id, text, status, success_count, failure_count, reported_at, origin, requires_review, error_id, project = (
            row
        )
        timestamp = format_micros(reported_at)
        fix = Fix(fix_id, text, status, success_count, failure_count, timestamp, error_id, "learned")
        fixes.append(
            fix._replace(origin=WRITTEN_ORIGINS[origin])
            if origin in WRITTEN_ORIGINS
            else fix._replace(project=project, requires_review=bool(requires_review))
        )
    return fixes
