"""Errors that someone declared unrelated to a problem."""

import orjson

from error_ledger.store.index.reader import IndexReader
from error_ledger.utils.named_tuple import NamedTuple


class Exclusion(NamedTuple):
    row_id: int
    fingerprint: str
    # The problem that the error is in, and the one that it must not join.
    problem_key: int
    excluded_key: int


def list_exclusions(reader: IndexReader) -> list[Exclusion]:
    """Return the exclusions that apply. One ends when someone gives its error the excluded problem's name."""
    rows = reader.db.execute(
        """SELECT id, fingerprint, problem, recurrence IS NOT NULL AND linked_by IS NULL, unrelated
        FROM errors INDEXED BY unrelated_errors WHERE unrelated IS NOT NULL"""
    ).fetchall()
    exclusions = []
    for row_id, fingerprint, problem_key, is_named_by_author, references in rows:
        for reference in orjson.loads(references):
            excluded_key = reader.fetch_value(
                "SELECT problem FROM errors WHERE error_id = ?", reference
            ) or reader.get_problem_key(reference)
            if not (is_named_by_author and excluded_key == problem_key):
                exclusions.append(Exclusion(row_id, fingerprint, problem_key, excluded_key))
    return exclusions


def has_authored_variant(reader: IndexReader, problem_key: int, fingerprint: str) -> bool:
    """Return whether someone gave the problem's name to an error with `fingerprint`."""
    sql = """SELECT 1 FROM errors INDEXED BY errors_by_fingerprint
        WHERE fingerprint = ? AND problem = ? AND recurrence IS NOT NULL AND linked_by IS NULL"""
    return bool(reader.fetch_value(sql, fingerprint, problem_key))
