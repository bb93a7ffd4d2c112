"""Materialized counts, so that a query's cost depends on the number of problems, not of entries.

Each rollup is one GROUP BY, added for inserted rows and subtracted for deleted rows, so the initial build and an
incremental update run the same SQL. A row whose count is 0 is not deleted, so readers filter on `count > 0`.
"""

import sqlite3
from collections.abc import Collection, Iterator

from error_ledger.core.fold import ORIGIN_AUTHOR, ORIGIN_HINT, ORIGIN_RECOVERY, ORIGIN_REJECTION, ORIGIN_RETIREMENT
from error_ledger.utils.named_tuple import NamedTuple


class Rollup(NamedTuple):
    table: str
    # Column name -> expression over `source`, whose main table has the alias `rows`.
    keys: dict[str, str]
    sums: dict[str, str]
    source: str = "errors AS rows"
    # Columns that `rank_fixes` or `rank_project_problems` computes.
    computed_columns: tuple[str, ...] = ()

    @property
    def source_table(self) -> str:
        return self.source.split()[0]


ALL_ROWS_SQL = "TRUE"
_COUNT = {"count": "1"}
_FACET_GROUPS = "facet_groups"
_GROUP_COUNT = {"count": "error_count"}
_TEXT_KEYS = (
    "provider",
    "fallback_client",
    "fingerprint",
    "recurrence",
    "fix",
    "category",
    "project",
    "project_session",
)
_MAX_MICROS = 2**62
DAY_MICROS = 86_400_000_000
# Moves time 0 to Monday, 1 January of year 1, so that integer division gives an error's day or week.
EPOCH_OFFSET_MICROS = 719_162 * DAY_MICROS
_DAY_SQL = f"(ts + {EPOCH_OFFSET_MICROS}) / {DAY_MICROS}"
# Temporary tables of the selected errors' counts by two keys. Sorting by integers first, and once, is faster.
_GROUP_TABLE_KEYS = {_FACET_GROUPS: "+problem, +facet", "day_groups": f"{_DAY_SQL}, +facet"}
# The time to fix, rounded down to two significant digits.
_TIME_TO_FIX_BAND_SQL = (
    f"CAST(substr(fixed_at - ts, 1, 2) || substr('{'0' * 18}', 1, length(fixed_at - ts) - 2) AS INT)"
)
_PROJECT_ERRORS_SQL = "(SELECT * FROM errors NOT INDEXED WHERE project IS NOT NULL) AS rows"
_ORIGIN_KEYS = {"provider": "provider", "fallback_client": "fallback_client"}
ROLLUPS = (
    Rollup("facet_counts", {"facet": "facet"}, _GROUP_COUNT, source=_FACET_GROUPS),
    Rollup(
        "problem_providers",
        {"problem": "problem", "provider": "(SELECT provider FROM facets WHERE facets.id = facet)"},
        {**_GROUP_COUNT, "listed_count": "error_count * (facet > 0)"},
        source=_FACET_GROUPS,
    ),
    Rollup(
        "problem_categories",
        {"problem": "problem", "category": "(SELECT category FROM facets WHERE facets.id = facet)"},
        _GROUP_COUNT,
        source=_FACET_GROUPS,
    ),
    Rollup("problem_facets", {"problem": "problem", "facet": "facet"}, _GROUP_COUNT, source=_FACET_GROUPS),
    Rollup(
        "problem_days",
        {"problem": "problem", "day": _DAY_SQL},
        {"count": "facet > 0"},
    ),
    Rollup(
        "provider_days",
        {"day": "day", **_ORIGIN_KEYS},
        {
            **_GROUP_COUNT,
            "silent": "error_count * (signal_source = 'silent')",
            "unresolved": "error_count * (status = 'unresolved')",
        },
        source="day_groups CROSS JOIN facets ON facets.id = facet AND +facet > 0",
    ),
    Rollup(
        "fix_times",
        {**_ORIGIN_KEYS, "band": _TIME_TO_FIX_BAND_SQL},
        _COUNT,
        source="errors AS rows CROSS JOIN facets ON facets.id = facet AND +facet > 0 AND fixed_at > ts",
    ),
    # The errors that happened after the problem had a fix. `refresh_fix_starts` recounts them if `fixed_since` changes.
    Rollup(
        "fix_starts",
        {"problem": "problem"},
        _COUNT,
        source="""(SELECT * FROM errors
            WHERE ts > (SELECT fixed_since FROM fix_starts WHERE problem = errors.problem)) AS rows""",
        computed_columns=("fixed_since",),
    ),
    # The distinct messages of each problem. `recurrence` is the errors' own value, before aliases, or ''.
    Rollup(
        "variants",
        {"fingerprint": "fingerprint", "recurrence": "coalesce(recurrence, '')", "problem": "problem"},
        _COUNT,
        source="errors AS rows NOT INDEXED",
    ),
    Rollup(
        "fixes",
        {"problem": "problem", "fix": "fix"},
        {
            "count": f"origin != {ORIGIN_RETIREMENT}",
            "retirement_count": f"origin = {ORIGIN_RETIREMENT}",
            "worked": "worked",
            "authored_count": f"worked AND origin = {ORIGIN_AUTHOR}",
            "recovery_count": f"worked AND origin = {ORIGIN_RECOVERY}",
            "hint_count": f"origin = {ORIGIN_HINT}",
            "review_count": f"origin = {ORIGIN_HINT} AND requires_review",
            "rejection_count": f"origin = {ORIGIN_REJECTION}",
        },
        source="fix_attempts AS rows",
        computed_columns=("fix_rank", "last_at"),
    ),
    Rollup(
        "project_problems",
        {"problem": "problem", "project": "project"},
        _COUNT,
        source=_PROJECT_ERRORS_SQL,
        computed_columns=("session_count", "score"),
    ),
    # An error with no session counts as its run, or as a session of its own.
    Rollup(
        "project_sessions",
        {"problem": "problem", "project": "project", "project_session": "coalesce(session, run_id, error_id)"},
        _COUNT,
        source=_PROJECT_ERRORS_SQL,
    ),
)
# Assigning errors to problems and the full-text indexer read only these.
GROUPING_ROLLUPS = tuple(rollup for rollup in ROLLUPS if rollup.table in ("variants", "fixes"))
ROLLUP_INDEXES = (
    "CREATE INDEX spans_by_start ON problem_spans (first_at, count, last_at)",
    "CREATE INDEX spans_by_count ON problem_spans (count DESC, last_at DESC, problem)",
    "CREATE INDEX spans_by_fix ON problem_spans (has_fix, count DESC, last_at DESC, problem)",
    "CREATE INDEX spans_by_end ON problem_spans (last_at)",
    """CREATE INDEX spans_by_previous_fix_status
        ON problem_spans (previous_fix_status, count DESC, last_at DESC, problem)""",
    "CREATE INDEX variants_by_problem ON variants (problem, count)",
    "CREATE INDEX unnamed_variants ON variants (problem) WHERE recurrence = '' AND count",
    "CREATE INDEX fixes_by_rank ON fixes (problem, fix_rank, last_at, fix)",
    "CREATE INDEX fixes_to_review ON fixes (problem, fix_rank) WHERE review_count",
    "CREATE INDEX project_problems_by_score ON project_problems (project, score, problem)",
)
# The values of `fixes.fix_rank`. Higher sorts first. A fix without attempts has NULL, and so has a rejected hint.
RANK_HINT, RANK_DEAD_END, RANK_LEARNED, RANK_AUTOMATIC, RANK_AUTHORED = range(-1, 4)
# A learned fix does not make its problem fixed while all of its hints need review.
USABLE_FIX_SQL = f"fix_rank > {RANK_DEAD_END} AND (fix_rank > {RANK_LEARNED} OR hint_count > review_count)"


def create_rollup_tables(db: sqlite3.Connection) -> None:
    for rollup in ROLLUPS:
        # SQLite would not use an untyped key in a comparison with a typed column.
        names = [*rollup.keys, *rollup.sums, *rollup.computed_columns]
        columns = ", ".join(f"{name} {'TEXT' if name in _TEXT_KEYS else 'INT'}" for name in names)
        db.execute(f"CREATE TABLE {rollup.table} ({columns}, PRIMARY KEY ({', '.join(rollup.keys)})) WITHOUT ROWID")


def build_rollup_statements(condition: str, sign: int, rollups: Collection[Rollup]) -> Iterator[str]:
    """Yield the statements that add (`sign` 1) or subtract (-1) the errors whose `rows.id` meets `condition`."""
    prefix = _get_key_prefix(condition)
    for table in _GROUP_TABLE_KEYS.keys() & {rollup.source_table for rollup in rollups}:
        keys = _GROUP_TABLE_KEYS[table]
        yield f"DELETE FROM {table}"
        yield f"INSERT INTO {table} SELECT {keys}, count(*) FROM errors AS rows WHERE {condition} GROUP BY {keys}"
    for rollup in rollups:
        source_condition = ALL_ROWS_SQL if rollup.source_table in _GROUP_TABLE_KEYS else condition
        keys = ", ".join(f"{prefix}({key})" for key in rollup.keys.values())
        yield (
            f"INSERT INTO {rollup.table} ({', '.join([*rollup.keys, *rollup.sums])})"
            f" SELECT {keys}, {', '.join(f'{sign} * sum({term})' for term in rollup.sums.values())}"
            f" FROM {rollup.source} WHERE {source_condition} GROUP BY {keys}"
            f" ON CONFLICT DO UPDATE SET {', '.join(f'{name} = {name} + excluded.{name}' for name in rollup.sums)}"
        )


def _get_key_prefix(condition: str) -> str:
    """Unary `+` stops SQLite from scanning a whole index for its order when `condition` selects only a few rows."""
    return "" if condition == ALL_ROWS_SQL else "+"


def update_rollups(db: sqlite3.Connection, condition: str, sign: int, rollups: Collection[Rollup] = ROLLUPS) -> None:
    """Run `build_rollup_statements`, and mark the problems and fixes of the selected errors as dirty."""
    for statement in build_rollup_statements(condition, sign, rollups):
        db.execute(statement)
    prefix = _get_key_prefix(condition)
    db.execute(
        f"INSERT OR IGNORE INTO dirty_problems SELECT DISTINCT {prefix}problem, {prefix}fingerprint"
        f" FROM errors AS rows WHERE {condition}"
    )
    db.execute(
        f"INSERT OR IGNORE INTO dirty_fixes SELECT DISTINCT {prefix}problem, {prefix}fix"
        f" FROM fix_attempts AS rows WHERE {condition}"
    )


def rank_fixes(db: sqlite3.Connection) -> None:
    """Rank the dirty fixes. A fix has RANK_DEAD_END if it never worked or its last two attempts failed.

    Hints with one fix id agree on the change. They are a learned fix once they come from two sessions.
    """
    attempts_sql = "FROM fix_attempts WHERE problem = fixes.problem AND fix = fixes.fix"
    sessions_sql = f"{attempts_sql} AND session IS NOT NULL"
    db.execute(
        f"""UPDATE fixes SET
            fix_rank = CASE
                WHEN count = 0 OR (rejection_count AND NOT authored_count + recovery_count) THEN NULL
                WHEN retirement_count AND {ORIGIN_RETIREMENT} = (SELECT origin {attempts_sql}
                    AND (origin = {ORIGIN_RETIREMENT} OR (origin = {ORIGIN_AUTHOR} AND worked))
                    ORDER BY ts DESC, origin LIMIT 1) THEN NULL
                WHEN worked = 0 THEN {RANK_DEAD_END}
                WHEN count - worked >= 2 AND NOT
                    (SELECT max(worked) FROM (SELECT worked {attempts_sql} ORDER BY ts DESC, worked DESC LIMIT 2))
                    THEN {RANK_DEAD_END}
                WHEN authored_count THEN {RANK_AUTHORED}
                WHEN recovery_count THEN {RANK_AUTOMATIC}
                WHEN (SELECT min(session) {sessions_sql}) != (SELECT max(session) {sessions_sql}) THEN {RANK_LEARNED}
                WHEN hint_count THEN {RANK_HINT} END,
            last_at = (SELECT ts {attempts_sql} AND (fix_attempts.worked OR NOT fixes.worked) ORDER BY ts DESC LIMIT 1)
        WHERE (problem, fix) IN (SELECT problem, fix FROM dirty_fixes)"""
    )


def refresh_fix_starts(db: sqlite3.Connection) -> None:
    """Set `fixed_since` for the dirty problems: the first time that one of their usable fixes was known.

    Call it after `rank_fixes`. A learned fix is known from the first hint of its second session.
    """
    attempts_sql = "FROM fix_attempts INDEXED BY {} WHERE problem = fixes.problem AND fix = fixes.fix"
    hints_sql = f"{attempts_sql.format('fix_attempts_by_fix')} AND session IS NOT NULL"
    start_times = [
        f"SELECT reported_at {attempts_sql.format('written_attempts')} AND worked = 1"
        f" AND origin >= {ORIGIN_RECOVERY} AND origin = {origin} ORDER BY ts LIMIT 1"
        for origin in (ORIGIN_RECOVERY, ORIGIN_AUTHOR)
    ]
    start_times.append(
        f"""SELECT CASE WHEN hint_count > max(review_count, 1) THEN (SELECT reported_at {hints_sql}
            AND session != (SELECT session {hints_sql} ORDER BY ts LIMIT 1) ORDER BY ts LIMIT 1) END"""
    )
    earliest_sql = ", ".join(f"coalesce(({sql}), {_MAX_MICROS})" for sql in start_times)
    db.execute(
        f"""WITH starts AS MATERIALIZED (
            SELECT problem, (SELECT nullif(min(min({earliest_sql})), {_MAX_MICROS})
                FROM fixes WHERE problem = dirty.problem AND {USABLE_FIX_SQL}) AS fixed_since
            FROM (SELECT DISTINCT problem FROM dirty_problems) AS dirty)
        INSERT OR REPLACE INTO fix_starts (problem, count, fixed_since)
        SELECT problem, (SELECT count(*) FROM errors WHERE problem = starts.problem AND ts > fixed_since), fixed_since
        FROM starts WHERE fixed_since IS NOT (SELECT fixed_since FROM fix_starts WHERE problem = starts.problem)"""
    )


def refresh_spans(db: sqlite3.Connection) -> None:
    """Recompute `problem_spans` for the dirty problems. Call it after `rank_fixes`, on which `has_fix` depends."""
    db.execute("DELETE FROM problem_spans WHERE problem IN (SELECT problem FROM dirty_problems)")
    counts_sql = """SELECT problem, sum(listed_count) AS count,
            (SELECT max(ts) FROM errors WHERE errors.problem = counts.problem AND +facet > 0) AS last_at
        FROM problem_providers AS counts WHERE problem IN (SELECT problem FROM dirty_problems) AND listed_count
        GROUP BY problem"""
    db.execute(f"INSERT INTO problem_spans {build_spans_sql(counts_sql, build_mute_expiry_sql('counts.problem'))}")


def build_mute_expiry_sql(problem: str) -> str:
    """Return an expression for the end of the last mute on `problem`, an SQL expression. It is 0 or NULL if none.

    An authored fix that worked after the mute ends it.
    """
    return f"""(SELECT iif(EXISTS (
            SELECT 1 FROM fixes WHERE problem = {problem} AND fix_rank = {RANK_AUTHORED} AND last_at >= decided_at),
            0, muted_until)
        FROM errors INDEXED BY mute_decisions WHERE problem = {problem} AND decided_at IS NOT NULL
        ORDER BY decided_at DESC, muted_until DESC LIMIT 1)"""


def build_spans_sql(counts_sql: str, extra_columns: str) -> str:
    """Return a query for the columns of `problem_spans` up to `previous_fix_status`, and then `extra_columns`.

    `counts_sql` selects `problem`, `count` and `last_at`, and has the alias `counts`.
    """
    return f"""SELECT problem, count,
        (SELECT min(ts) FROM errors WHERE problem = counts.problem AND +facet > 0) AS first_at, last_at,
        EXISTS (SELECT 1 FROM fixes WHERE problem = counts.problem AND {USABLE_FIX_SQL}) AS has_fix,
        (SELECT status FROM fix_attempts INDEXED BY written_attempts
            WHERE problem = counts.problem AND reported_at < counts.last_at AND worked = 1
            AND origin >= {ORIGIN_RECOVERY} AND origin IN ({ORIGIN_RECOVERY}, {ORIGIN_AUTHOR}) AND fix IN (
                SELECT fix FROM fixes WHERE problem = counts.problem AND fix_rank >= {RANK_DEAD_END} AND worked)
            ORDER BY ts DESC LIMIT 1) AS previous_fix_status, {extra_columns}
        FROM ({counts_sql}) AS counts"""
