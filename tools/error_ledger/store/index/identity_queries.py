"""SQL for finding a problem by its id or name, and for selecting its errors."""

from error_ledger.core.problems import GENERIC_PREFIX
from error_ledger.store.index.error_queries import count_problem_errors, has_errors
from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list
from error_ledger.store.index.tables import compute_named_problem_key, compute_unnamed_problem_key


def find_keys_in_range(reader: IndexReader, key_range: range) -> list[int]:
    """Return the problems whose key is in `key_range`, else the problem that such a key was merged into."""
    sql = "SELECT DISTINCT problem FROM problem_providers WHERE problem BETWEEN ? AND ? AND count"
    if keys := reader.fetch_column(sql, key_range[0], key_range[-1]):
        return keys
    if name := find_former_name(reader, key_range):
        return [key for key in [reader.get_problem_key(name)] if has_errors(reader, key)]
    sql = f"SELECT problem FROM errors WHERE id IN {JSON_LIST_SQL} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1"
    return reader.fetch_column(sql, encode_json_list(list_former_rows(reader, key_range)))


def find_former_name(reader: IndexReader, key_range: range) -> str | None:
    """Return the merged recurrence name whose problem had a key in `key_range`."""
    names = reader.fetch_column("SELECT old FROM aliases")
    return next((name for name in names if compute_named_problem_key(name) in key_range), None)


def list_former_rows(reader: IndexReader, key_range: range) -> list[int]:
    """Return the errors that were in an unnamed problem with a key in `key_range`."""
    for fingerprint in reader.fetch_column("SELECT DISTINCT fingerprint FROM variants WHERE count"):
        if compute_unnamed_problem_key(fingerprint) in key_range:
            return reader.fetch_column("SELECT id FROM errors WHERE fingerprint = ?", fingerprint)
    # A generic error with a fix is a problem of its own.
    rows = reader.db.execute(
        "SELECT id, fingerprint || ' ' || error_id FROM errors WHERE fingerprint >= ? AND recurrence IS NOT NULL",
        [GENERIC_PREFIX],
    )
    return [row_id for row_id, text in rows if compute_unnamed_problem_key(text) in key_range]


def list_merged_names(reader: IndexReader, name: str) -> list[str]:
    return reader.fetch_column("SELECT old FROM aliases WHERE new = ? ORDER BY 1", name)


def list_unnamed_rows(reader: IndexReader, problem_key: int) -> list[int]:
    """Return the problem's errors that have no recurrence of their own."""
    return reader.fetch_column("SELECT id FROM errors WHERE problem = ? AND recurrence IS NULL", problem_key)


def list_linked_rows(reader: IndexReader, problem_key: int, fingerprint: str) -> list[int]:
    sql = """SELECT id FROM errors INDEXED BY errors_by_fingerprint
        WHERE fingerprint = ? AND problem = ? AND linked_by IS NOT NULL"""
    return reader.fetch_column(sql, fingerprint, problem_key)


def list_fingerprints(reader: IndexReader, problem_key: int, recurrence: str) -> list[str]:
    """Return the fingerprints of the problem's errors whose own recurrence is `recurrence`."""
    sql = "SELECT fingerprint FROM variants WHERE problem = ? AND recurrence = ? AND count"
    return reader.fetch_column(sql, problem_key, recurrence)


def count_unnamed_errors(reader: IndexReader, fingerprint: str) -> tuple[int, int]:
    """Return the key of the unnamed problem with `fingerprint`, and its number of errors."""
    key = compute_unnamed_problem_key(fingerprint)
    return key, count_problem_errors(reader, key)


def find_anchor_row(reader: IndexReader, problem_key: int) -> int:
    """Return the error for a line about the whole problem to cite: the oldest that no match put there, if any."""
    sql = "SELECT id FROM errors WHERE problem = ? {} ORDER BY ts, id LIMIT 1"
    row_id = reader.fetch_value(sql.format("AND linked_by IS NULL"), problem_key)
    return int(reader.fetch_value(sql.format(""), problem_key) if row_id is None else row_id)


def find_error_row(reader: IndexReader, problem_key: int, error_id: str) -> int:
    return int(reader.fetch_value("SELECT id FROM errors WHERE error_id = ? AND +problem = ?", error_id, problem_key))


def find_newest_row(reader: IndexReader, problem_key: int, statuses: tuple[str, ...]) -> int | None:
    """Return the problem's newest error that has one of `statuses`."""
    row_id: int | None = reader.fetch_value(
        f"""SELECT errors.id FROM errors INDEXED BY errors_by_problem CROSS JOIN facets ON facets.id = facet
        WHERE problem = ? AND status IN {JSON_LIST_SQL} ORDER BY ts DESC, errors.id DESC LIMIT 1""",
        problem_key,
        encode_json_list(statuses),
    )
    return row_id


def get_last_decision_time(reader: IndexReader, problem_key: int) -> int:
    """Return the time in microseconds of the problem's last mute, unmute or fix attempt, or 0."""
    return int(
        reader.fetch_value(
            """SELECT max(
                coalesce((SELECT max(decided_at) FROM errors WHERE problem = ?1 AND decided_at IS NOT NULL), 0),
                coalesce((SELECT max(last_at) FROM fixes WHERE problem = ?1), 0))""",
            problem_key,
        )
    )


def find_names_by_prefix(reader: IndexReader, prefix: str, limit: int) -> list[tuple[int, str]]:
    """Return the key and name of the most frequent problems whose name starts with `prefix`."""
    return reader.db.execute(
        """SELECT id, name FROM problems CROSS JOIN problem_spans ON problem = id
        WHERE normalized_name IS NOT NULL AND substr(name, 1, length(?1)) = ?1 ORDER BY count DESC, name LIMIT ?2""",
        [prefix, limit],
    ).fetchall()


def list_problem_keys(reader: IndexReader) -> list[int]:
    """Return the key of every listed problem, most frequent first."""
    return reader.fetch_column("SELECT problem FROM problem_spans ORDER BY count DESC, last_at DESC, problem")


def list_problems_with_fix(reader: IndexReader, fix_id: str) -> list[int]:
    """Return the problems that offer `fix_id`, or list it as a dead end."""
    return reader.fetch_column("SELECT problem FROM fixes WHERE fix = ? AND fix_rank IS NOT NULL ORDER BY 1", fix_id)
