"""SQL for linking captured and imported errors to named problems."""

from collections.abc import Iterable

from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list
from error_ledger.store.index.tables import LINKABLE_SQL
from error_ledger.utils.named_tuple import NamedTuple

_MAX_SAMPLE_COUNT = 12


class Variant(NamedTuple):
    """The errors of one problem that have one fingerprint and no recurrence of their own."""

    fingerprint: str
    problem_key: int


def has_named_problem(reader: IndexReader) -> bool:
    return bool(reader.fetch_value("SELECT 1 FROM problems WHERE normalized_name IS NOT NULL"))


def count_named_variant(reader: IndexReader, fingerprint: str, recurrence: str) -> int:
    sql = "SELECT sum(count) FROM variants WHERE fingerprint = ? AND recurrence = ?"
    return reader.fetch_value(sql, fingerprint, recurrence) or 0


def list_named_keys(reader: IndexReader, min_offset: int = 0) -> list[int]:
    """Return the problems that someone named in an error or an update at or after `min_offset`."""
    return reader.fetch_column(
        """SELECT problem FROM errors NOT INDEXED WHERE id >= ?1 AND recurrence IS NOT NULL AND linked_by IS NULL
        UNION SELECT problem FROM lines CROSS JOIN errors USING (error_id)
            WHERE offset >= ?1 AND recurrence IS NOT NULL AND linked_by IS NULL""",
        min_offset,
    )


def list_new_variants(reader: IndexReader, min_offset: int) -> list[Variant]:
    """Return the variants of the linkable errors at or after `min_offset`."""
    sql = f"SELECT DISTINCT fingerprint, problem FROM errors NOT INDEXED WHERE id >= ? AND {LINKABLE_SQL}"
    return [*map(Variant._make, reader.db.execute(sql, [min_offset]))]


def list_first_variants(reader: IndexReader, limit: int) -> list[Variant]:
    sql = """SELECT fingerprint, problem FROM variants INDEXED BY unnamed_variants
        WHERE recurrence = '' AND count LIMIT ?"""
    return [*map(Variant._make, reader.db.execute(sql, [limit]))]


def list_problem_variants(reader: IndexReader, problem_keys: Iterable[int]) -> list[Variant]:
    sql = f"""SELECT fingerprint, problem FROM variants INDEXED BY unnamed_variants
        WHERE problem IN {JSON_LIST_SQL} AND recurrence = '' AND count"""
    return [*map(Variant._make, reader.db.execute(sql, [encode_json_list(problem_keys)]))]


def list_linkable_rows(reader: IndexReader, variant: Variant) -> list[tuple[int, int]]:
    """Return the row id and facet of each of the variant's captured and imported errors."""
    sql = f"""SELECT id, facet FROM errors INDEXED BY linkable_errors
        WHERE fingerprint = ? AND problem = ? AND {LINKABLE_SQL}"""
    return reader.db.execute(sql, variant).fetchall()


def list_sample_rows(reader: IndexReader, problem_key: int) -> list[int]:
    """Return the row id of one error for each of the problem's most frequent messages."""
    return reader.fetch_column(
        f"""SELECT (SELECT max(id) FROM errors INDEXED BY errors_by_fingerprint
                WHERE fingerprint = variants.fingerprint AND problem = ?1)
            FROM variants INDEXED BY variants_by_problem WHERE problem = ?1 AND count > 0 AND recurrence > ''
            ORDER BY count DESC LIMIT {_MAX_SAMPLE_COUNT}""",
        problem_key,
    )
