"""SQL for looking up errors, ids and providers. A `problem_key` is a value of `errors.problem`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list

if TYPE_CHECKING:
    from error_ledger.store.index.filter_sql import FilterClause

_MAX_ID_COUNT = 5
# Bounds the cost of a lookup by fingerprint, whatever the ledger's size.
_MAX_VARIANT_COUNT = 200


def iter_entry_bytes(reader: IndexReader, clause: FilterClause) -> Iterator[bytes]:
    """Yield the folded and redacted JSON of each error that `clause` selects, oldest first."""
    rows = reader.db.execute(
        f"SELECT id, length, id IN (SELECT id FROM states) FROM {clause.source} WHERE {clause.where} ORDER BY ts, id",
        clause.parameters,
    )
    return (
        reader.read_entry_bytes(row_id) if has_state else reader.snapshot.read(row_id, length)
        for row_id, length, has_state in rows
    )


def find_ids_by_prefix(reader: IndexReader, prefix: str) -> list[str]:
    """Return the first few error ids that start with `prefix`, in sorted order."""
    where = "WHERE error_id >= ?1 AND error_id < ?1 || char(0x10FFFF)"
    return reader.fetch_column(
        f"SELECT error_id FROM errors {where} UNION SELECT error_id FROM lines {where}"
        f" ORDER BY 1 LIMIT {_MAX_ID_COUNT}",
        prefix,
    )


def get_row_problem_key(reader: IndexReader, row_id: int) -> int | None:
    """Return the problem key of the error at `row_id`, or None if the error is retracted."""
    problem_key: int | None = reader.fetch_value("SELECT problem FROM errors WHERE id = ?", row_id)
    return problem_key


def get_row_error_id(reader: IndexReader, row_id: int) -> str:
    return str(reader.fetch_value("SELECT error_id FROM errors WHERE id = ?", row_id))


def get_problem_name(reader: IndexReader, problem_key: int) -> str | None:
    """Return the problem's recurrence name, or None if it is unnamed."""
    name: str | None = reader.fetch_value("SELECT name FROM problems WHERE id = ?", problem_key)
    return name


def has_errors(reader: IndexReader, problem_key: int) -> bool:
    return bool(reader.fetch_value("SELECT 1 FROM errors WHERE problem = ?", problem_key))


def count_problem_errors(reader: IndexReader, problem_key: int) -> int:
    return reader.fetch_value("SELECT sum(count) FROM problem_providers WHERE problem = ?", problem_key) or 0


def is_detector_problem(reader: IndexReader, problem_key: int) -> bool:
    """Return whether a detector reported the problem's newest error."""
    sql = "SELECT detector FROM errors WHERE problem = ? ORDER BY ts DESC, id DESC LIMIT 1"
    return bool(reader.fetch_value(sql, problem_key))


def list_providers(reader: IndexReader) -> list[str]:
    """Return the providers that have at least one error. A name can occur more than once."""
    sql = "SELECT provider FROM facets WHERE provider > '' AND EXISTS (SELECT 1 FROM errors WHERE facet = facets.id)"
    return reader.fetch_column(sql)


def list_projects(reader: IndexReader) -> list[str]:
    """Return the projects that have at least one error, with one index seek for each."""
    return reader.fetch_column(
        """WITH RECURSIVE projects (name) AS (
                SELECT '' UNION ALL
                SELECT (SELECT min(project) FROM errors INDEXED BY errors_by_project WHERE project > name)
                FROM projects WHERE name NOT NULL)
            SELECT name FROM projects WHERE name > ''"""
    )


def list_problem_providers(reader: IndexReader, problem_key: int) -> list[str]:
    """Return the providers of the problem's errors, most frequent first."""
    sql = "SELECT provider FROM problem_providers WHERE problem = ? AND count AND provider > '' ORDER BY count DESC, 1"
    return reader.fetch_column(sql, problem_key)


def find_problems_by_fingerprint(reader: IndexReader, fingerprint: str, provider: str | None, limit: int) -> list[int]:
    """Return the keys of the problems with `fingerprint`, ordered by having a fix, `provider`, count and recency."""
    # A masked error's fingerprint ends with `@` and its provider, and `A` is the character after `@`.
    return reader.fetch_column(
        f"""SELECT problem FROM (
                SELECT problem, count FROM variants WHERE fingerprint >= ?1 AND fingerprint < ?1 || 'A' AND count
                LIMIT {_MAX_VARIANT_COUNT}) AS seen
            JOIN fulltext_documents USING (problem) GROUP BY problem
            ORDER BY has_fix DESC,
                EXISTS (SELECT 1 FROM problem_providers WHERE problem = seen.problem AND provider = ?2 AND count) DESC,
                sum(count) DESC, (SELECT max(ts) FROM errors WHERE problem = seen.problem) DESC, problem
            LIMIT ?3""",
        fingerprint,
        provider,
        limit,
    )


def list_error_problem_keys(reader: IndexReader, error_ids: Iterable[str]) -> list[int]:
    """Return the distinct problem keys of the errors with `error_ids`."""
    sql = f"SELECT DISTINCT problem FROM errors INDEXED BY errors_by_id WHERE error_id IN {JSON_LIST_SQL}"
    return reader.fetch_column(sql, encode_json_list(error_ids))
