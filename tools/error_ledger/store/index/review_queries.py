"""SQL for the review queue. It reads only rollups, so its cost does not depend on the number of errors."""

from error_ledger.core.problems import Fix
from error_ledger.store.index.fix_queries import find_fix
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import RANK_HINT, RANK_LEARNED
from error_ledger.store.index.state_sql import build_span_state_sql

_UNCONFIRMED_SQL = f"fix_rank IN ({RANK_HINT}, {RANK_LEARNED})"


def list_problems_with_suggestions(reader: IndexReader, limit: int) -> list[int]:
    """Return problems that have a step that needs review, then those with only hints and learned fixes."""
    review_sql = f"""problem IN (
        SELECT problem FROM fixes INDEXED BY fixes_to_review WHERE review_count AND {_UNCONFIRMED_SQL})"""
    fixes_sql = "SELECT 1 FROM fixes WHERE fixes.problem = problem_spans.problem"
    unconfirmed_sql = f"""EXISTS ({fixes_sql} AND {_UNCONFIRMED_SQL})
        AND NOT EXISTS ({fixes_sql} AND fix_rank > {RANK_LEARNED})"""
    keys = [key for condition in (review_sql, unconfirmed_sql) for key in _list_unmuted_keys(reader, condition, limit)]
    return list(dict.fromkeys(keys))[:limit]


def list_open_problems(reader: IndexReader, limit: int) -> list[int]:
    return _list_unmuted_keys(reader, "has_fix = 0", limit)


def list_frequent_and_recent_problems(reader: IndexReader, limit: int) -> list[int]:
    keys = [*_list_unmuted_keys(reader, "1", limit), *_list_unmuted_keys(reader, "1", limit, "last_at DESC, problem")]
    return list(dict.fromkeys(keys))


def _list_unmuted_keys(
    reader: IndexReader, condition: str, limit: int, order: str = "count DESC, last_at DESC, problem"
) -> list[int]:
    sql = f"SELECT problem FROM problem_spans WHERE {condition} AND {build_span_state_sql()} != 'muted'"
    return reader.fetch_column(f"{sql} ORDER BY {order} LIMIT ?", limit)


def load_unreviewed_fix(reader: IndexReader, key: int) -> Fix | None:
    """Return the problem's best hint or learned fix that has a step that needs review."""
    fix_id = reader.fetch_value(
        f"""SELECT fix FROM fixes INDEXED BY fixes_to_review WHERE problem = ? AND review_count AND {_UNCONFIRMED_SQL}
        ORDER BY fix_rank DESC, last_at DESC, fix LIMIT 1""",
        key,
    )
    return load_fix(reader, key, fix_id) if fix_id else None


def load_fix(reader: IndexReader, key: int, fix_id: str) -> Fix | None:
    """Return a fix of the problem `key`, even if the reader's audience may not see it."""
    match = find_fix(reader, fix_id, key)
    return match[1] if match else None


def is_learned_fix(reader: IndexReader, key: int, fix_id: str) -> bool:
    return bool(
        reader.fetch_value(f"SELECT fix_rank = {RANK_LEARNED} FROM fixes WHERE problem = ? AND fix = ?", key, fix_id)
    )


def is_listed(reader: IndexReader, key: int) -> bool:
    """Return whether the problem has an error that is not a hidden provisional one."""
    return bool(reader.fetch_value("SELECT 1 FROM problem_spans WHERE problem = ?", key))
