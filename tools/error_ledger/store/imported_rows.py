"""Find the errors that were imported from table rows by the fields that an edit of the row must keep.

A large ledger has a disposable SQLite index of them, so that an import parses only the lines appended since the last.
"""

import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from itertools import takewhile

from error_ledger.core.entries import LedgerLine
from error_ledger.core.ids import DERIVED_PREFIX
from error_ledger.core.jsonl import parse_line
from error_ledger.store.index.checkpoint import Checkpoint
from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list
from error_ledger.store.index.tables import compute_row_key
from error_ledger.utils.files import open_data_file, remove_file

IMPORT_INDEX_SUFFIX = ".imports.index.sqlite"

# Rows that differ in their time or in one of these are different errors.
_KEY_FIELDS = ("what", "run_id", "task_id", "receipt_id")
# Unlike `schema.CAPTURE_SOURCES`, this omits "python", which a table's own `source` column may contain.
_CAPTURED_SOURCES = ("run", "scan", "hook")
# Change it with the tables or the keys.
_INDEX_VERSION = "1"
# A smaller ledger is parsed in a few milliseconds.
_MIN_INDEXED_BYTES = 256 * 1024
_CREATE_STATEMENTS = (
    "CREATE TABLE IF NOT EXISTS checkpoint (state BLOB)",
    "CREATE TABLE IF NOT EXISTS rows (key INT, offset INT, error_id TEXT, PRIMARY KEY (key, offset)) WITHOUT ROWID",
)


def compute_match_key(line: LedgerLine, timestamp: str | None) -> int:
    """Return the key of `line` at `timestamp`, which is None for a row without a date."""
    return compute_row_key(ascii((timestamp, *map(line.get, _KEY_FIELDS))))


def find_imported_errors(reader: IndexReader, ledger_path: str, keys: Collection[int]) -> dict[int, list[str]]:
    """Map each of `keys` that an imported error has to the ids of those errors, in file order."""
    index_path = ledger_path + IMPORT_INDEX_SUFFIX
    if reader.snapshot.size >= _MIN_INDEXED_BYTES:
        try:
            os.close(open_data_file(index_path, os.O_RDWR | os.O_CREAT))
            return _find_in_database(index_path, reader, keys)
        except OSError, sqlite3.OperationalError:
            pass  # read-only, locked or on a full disk
        except sqlite3.DatabaseError:
            with suppress(OSError):
                remove_file(index_path)
    return _find_in_database(":memory:", reader, keys)


def _find_in_database(target: str, reader: IndexReader, keys: Collection[int]) -> dict[int, list[str]]:
    ids_by_key: dict[int, list[str]] = {}
    with closing(sqlite3.connect(target, isolation_level=None)) as db:
        db.execute("PRAGMA cache_size = -65536")
        db.execute("BEGIN IMMEDIATE")
        _update_index(db, reader)
        sql = f"SELECT key, error_id FROM rows WHERE key IN {JSON_LIST_SQL} ORDER BY key, offset"
        for key, error_id in db.execute(sql, [encode_json_list(keys)]):
            ids_by_key.setdefault(key, []).append(error_id)
        db.execute("COMMIT")
    return ids_by_key


def _update_index(db: sqlite3.Connection, reader: IndexReader) -> None:
    """Index the appended lines, or every line after an edit."""
    checkpoint = Checkpoint.load(db)
    for statement in _CREATE_STATEMENTS:
        db.execute(statement)
    if not (checkpoint and checkpoint.cache_key == _INDEX_VERSION and checkpoint.is_prefix_of(reader.snapshot)):
        db.execute("DELETE FROM rows")
        checkpoint = Checkpoint(_INDEX_VERSION)
    if checkpoint.offset <= reader.checkpoint.offset:
        db.executemany("INSERT INTO rows VALUES (?, ?, ?)", _iter_index_rows(reader, checkpoint.offset))
        checkpoint.advance_to(reader.snapshot, reader.checkpoint.offset).save(db)


def _iter_index_rows(reader: IndexReader, start: int) -> Iterator[tuple[int, int, str]]:
    id_prefix, end = DERIVED_PREFIX.encode(), reader.checkpoint.offset
    for offset, _, raw in takewhile(lambda line: line[0] < end, reader.snapshot.iter_lines(start)):
        if id_prefix in raw and isinstance(line := parse_line(raw), dict) and _is_table_row(line):
            yield compute_match_key(line, line["ts"]), offset, line["error_id"]
            # 0.1.0 did not mark undated rows. It gave them the import's time, which has microseconds.
            if line.get("undated") or not line["ts"].endswith("000Z"):
                yield compute_match_key(line, None), offset, line["error_id"]


def _is_table_row(line: LedgerLine) -> bool:
    return (
        line.get("kind") == "error"
        and line["error_id"] == f"{DERIVED_PREFIX}{line.get('line_id')}"
        and line.get("source") not in _CAPTURED_SOURCES
    )
