"""The full-text index, which has one row of terms for each problem, and its queries."""

import os
import sqlite3
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import orjson
from xxhash import xxh3_64

from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list

if TYPE_CHECKING:
    from error_ledger.matching.features import MessageFeatures

_RULES_DIRECTORY = os.path.join(os.path.dirname(__file__), "..", "..", "diagnosis", "rules")
# Increment it with any change to the terms or to MessageFeatures.
_FORMAT_VERSION = 6

# Problems with a fix have their own table, so that many captured errors cannot push one out of the results.
TABLES = {True: "terms_with_fix", False: "terms_without_fix"}
# No real term is empty, so this term's count is the number of problems.
ALL_PROBLEMS_TERM = ""


@cache
def compute_fulltext_version(rules_directory: str = _RULES_DIRECTORY) -> int:
    """Return a hash of the format version and the rule files, since the index stores diagnoses."""
    digest = xxh3_64(seed=_FORMAT_VERSION)
    for path in sorted(entry.path for entry in os.scandir(rules_directory) if entry.is_file()):
        with open(path, "rb", buffering=0) as file:
            digest.update(file.readall())
    return digest.intdigest()


def create_fulltext_tables(db: sqlite3.Connection) -> None:
    """Create the full-text tables in an empty index."""
    db.execute("CREATE TABLE fulltext_documents (problem INTEGER PRIMARY KEY, has_fix INT, terms TEXT, samples BLOB)")
    db.execute("CREATE TABLE term_counts (term TEXT PRIMARY KEY, count INT) WITHOUT ROWID")
    for table in TABLES.values():
        db.execute(
            f"CREATE VIRTUAL TABLE {table} USING fts5"
            """(terms, content='', detail=none, columnsize=0, tokenize="ascii tokenchars '=:~^+_'")"""
        )


def get_term_counts(reader: IndexReader, terms: Iterable[str]) -> dict[str, int]:
    """Return the number of problems that have each term. Terms that no problem has are omitted."""
    return dict(
        reader.db.execute(
            f"SELECT term, count FROM term_counts WHERE term IN {JSON_LIST_SQL} AND count", [encode_json_list(terms)]
        )
    )


def get_problem_count(reader: IndexReader) -> int:
    return get_term_counts(reader, [ALL_PROBLEMS_TERM]).get(ALL_PROBLEMS_TERM, 0)


def find_by_weighted_terms(reader: IndexReader, weights: dict[str, int], *, has_fix: bool, limit: int) -> list[int]:
    """Return the problems with the highest sum of `weights`. The cost is linear in the terms' problem counts."""
    table = TABLES[has_fix]
    return reader.fetch_column(
        f"""SELECT {table}.rowid FROM json_each(?) AS weights CROSS JOIN {table} ON {table} MATCH weights.key
            GROUP BY 1 ORDER BY sum(weights.value) DESC, 1 LIMIT ?""",
        orjson.dumps({_quote_term(term): weight for term, weight in weights.items()}).decode(),
        limit,
    )


def find_by_all_terms(reader: IndexReader, terms: list[str], *, has_fix: bool, limit: int) -> list[int]:
    """Return up to `limit` problems that have all `terms`. It stops at `limit`, so it suits very common terms."""
    table = TABLES[has_fix]
    sql = f"SELECT rowid FROM {table} WHERE {table} MATCH ? ORDER BY rowid LIMIT ?"
    return reader.fetch_column(sql, " ".join(map(_quote_term, terms)), limit)


def _quote_term(term: str) -> str:
    # A term contains only the tokenizer's characters, so it is one token and needs no escaping.
    return f'"{term}"'


def load_candidates(
    reader: IndexReader, problems: Iterable[int]
) -> dict[int, tuple[list[MessageFeatures], set[str], bool]]:
    """Return each problem's sampled message features, its terms, and whether it has a fix."""
    # Deferred: a command that matches no text does not load the matcher.
    from error_ledger.matching.features import MessageFeatures  # noqa: PLC0415

    rows = reader.db.execute(
        f"SELECT * FROM fulltext_documents WHERE problem IN {JSON_LIST_SQL}", [encode_json_list(problems)]
    )
    return {
        problem: (
            [MessageFeatures(*sample) for sample in orjson.loads(samples).values()],
            set(terms.split()),
            bool(has_fix),
        )
        for problem, has_fix, terms, samples in rows
    }
