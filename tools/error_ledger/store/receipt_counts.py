"""Count receipts by outcome. A large receipts file has a disposable SQLite index, so it is parsed only once."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from error_ledger.core.entries import JsonObject
from error_ledger.core.jsonl import parse_object, serialize_canonical
from error_ledger.diagnosis.redaction import redact
from error_ledger.exceptions import translate_os_errors
from error_ledger.store.append_log import Snapshot
from error_ledger.store.index.rollups import DAY_MICROS, EPOCH_OFFSET_MICROS
from error_ledger.store.index.tables import compute_row_key
from error_ledger.store.receipts import (
    RECEIPT_INDEX_SUFFIX,
    ReceiptRecord,
    create_receipt_record,
    get_receipt_time,
    get_receipt_unit,
    has_failed,
    read_receipts,
)
from error_ledger.store.store import Store
from error_ledger.utils.files import open_data_file, remove_file
from error_ledger.utils.text import replace_surrogates
from error_ledger.utils.timestamps import is_valid_timestamp, parse_micros

RECEIPT_COLUMNS = ("provider", "model", "client", "chain_step", "domain", "run_id", "task_id", "project")
_INDEX_VERSION = 1
# A smaller file is parsed faster than an index file is opened.
_MIN_INDEXED_BYTES = 128 * 1024
_LOCK_TIMEOUT = 30
_TABLE_COLUMNS = f"identity INTEGER PRIMARY KEY, path, ts, unit, failed, {', '.join(RECEIPT_COLUMNS)}"
_CREATE_STATEMENTS = (
    "CREATE TABLE IF NOT EXISTS checkpoint (cache_key, offset, skipped_count)",
    f"CREATE TABLE IF NOT EXISTS receipts ({_TABLE_COLUMNS})",
    "CREATE INDEX IF NOT EXISTS receipts_by_provider ON receipts (unit, failed, provider, ts)",
    "CREATE INDEX IF NOT EXISTS receipts_by_run_id ON receipts (run_id)",
    f"CREATE TEMP TABLE other_receipts ({_TABLE_COLUMNS})",
)


class ReceiptSelection(NamedTuple):
    """`columns` are names in RECEIPT_COLUMNS, or `day`, counted from the year 1. Times are microseconds."""

    columns: Sequence[str]
    since: int | None = None
    until: int | None = None
    run_id: str | None = None


class ReceiptGroup(NamedTuple):
    values: JsonObject
    unit: str
    failed: bool
    receipt_count: int


def count_receipts(
    store: Store, paths: Sequence[str], selection: ReceiptSelection
) -> tuple[list[ReceiptGroup], Counter[str]]:
    """Return the groups of the receipts in `paths`, and each file's count of lines that are not receipts."""
    index_path = store.receipts.path + RECEIPT_INDEX_SUFFIX
    with store.receipts.open_snapshot() as snapshot:
        if snapshot.epoch and snapshot.size >= _MIN_INDEXED_BYTES:
            try:
                os.close(open_data_file(index_path, os.O_RDWR | os.O_CREAT))
                return _count_in_database(index_path, store, snapshot, paths, selection)
            except OSError, sqlite3.OperationalError:
                pass  # read-only, locked or on a full disk
            except sqlite3.DatabaseError:
                with suppress(OSError):
                    remove_file(index_path)
        return _count_in_database(":memory:", store, snapshot, paths, selection)


def _count_in_database(
    target: str, store: Store, snapshot: Snapshot, paths: Sequence[str], selection: ReceiptSelection
) -> tuple[list[ReceiptGroup], Counter[str]]:
    ledger_receipts_path = os.path.realpath(store.receipts.path)
    with closing(sqlite3.connect(target, timeout=_LOCK_TIMEOUT, isolation_level=None)) as db:
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute("PRAGMA cache_size = -65536")
        db.execute("BEGIN IMMEDIATE")
        for statement in _CREATE_STATEMENTS:
            db.execute(statement)
        skipped_counts = Counter({ledger_receipts_path: _update_index(db, snapshot, ledger_receipts_path)})
        for path in dict.fromkeys(map(os.path.realpath, paths)):
            if path != ledger_receipts_path:
                skipped_counts |= _load_other_receipts(db, path)
        groups = [*_select_groups(db, "receipts", selection), *_select_groups(db, "other_receipts", selection)]
        db.execute("COMMIT")
    return groups, +skipped_counts


def _update_index(db: sqlite3.Connection, snapshot: Snapshot, path: str) -> int:
    """Index the appended lines, or every line after an edit. Return the count of lines that are not receipts."""
    cache_key = f"{_INDEX_VERSION} {snapshot.epoch} {path!a}"
    checkpoint = db.execute("SELECT offset, skipped_count FROM checkpoint WHERE cache_key = ?", [cache_key]).fetchone()
    offset, skipped_count = checkpoint or (0, 0)
    if offset >= snapshot.size and checkpoint:
        return int(skipped_count)
    if not checkpoint:
        db.execute("DELETE FROM receipts")

    def iter_receipts() -> Iterator[ReceiptRecord]:
        nonlocal skipped_count
        for _, _, raw in snapshot.iter_lines(offset):
            fields = parse_object(raw)
            if receipt := create_receipt_record(fields, path, 0):
                yield receipt
            elif fields is not None:
                skipped_count += 1

    _insert_receipts(db, "receipts", iter_receipts())
    db.execute(
        "REPLACE INTO checkpoint (rowid, cache_key, offset, skipped_count) VALUES (1, ?, ?, ?)",
        [cache_key, snapshot.size, skipped_count],
    )
    return int(skipped_count)


def _load_other_receipts(db: sqlite3.Connection, path: str) -> Counter[str]:
    # A directory may also contain JSON Lines files without receipts, which are not reported.
    receipt_counts = Counter({} if os.path.isdir(path) else {path: 0})

    def iter_receipts() -> Iterator[ReceiptRecord]:
        for receipt in read_receipts(path):
            receipt_counts[receipt.path] += 1
            yield receipt

    _insert_receipts(db, "other_receipts", iter_receipts())
    db.execute("DELETE FROM other_receipts WHERE identity IN (SELECT identity FROM receipts)")
    skipped_counts: Counter[str] = Counter()
    for file_path, receipt_count in receipt_counts.items():
        with translate_os_errors(f"read {file_path}"), open(file_path, "rb") as lines:
            skipped_counts[file_path] = sum(not line.isspace() for line in lines) - receipt_count
    return skipped_counts


def _insert_receipts(db: sqlite3.Connection, table: str, receipts: Iterable[ReceiptRecord]) -> None:
    """Insert each receipt once. A resumed session's later receipt replaces its earlier one."""
    names = ("path", "ts", "unit", "failed", *RECEIPT_COLUMNS)
    db.executemany(
        f"INSERT INTO {table} VALUES (?{', ?' * len(names)}) ON CONFLICT DO UPDATE"
        f" SET {', '.join(f'{name} = excluded.{name}' for name in names)}"
        " WHERE unit = 'session' AND coalesce(excluded.ts >= ts, 1)",
        map(_build_row, receipts),
    )


def _build_row(receipt: ReceiptRecord) -> tuple[object, ...]:
    fields, unit, timestamp = receipt.fields, get_receipt_unit(receipt.fields), get_receipt_time(receipt.fields)
    if unit == "session":
        identity = ("session", receipt.id)
    elif line_id := fields.get("line_id"):
        identity = ("line", str(line_id))
    else:
        # Another tool's ids may restart in each run, so the identity includes the run or the file.
        identity = (receipt.run_id or receipt.path, serialize_canonical(fields).decode())
    return (
        compute_row_key(ascii(identity)),
        # Only a receipt without a run_id is assigned to a run by its path.
        None if receipt.run_id else replace_surrogates(receipt.path).replace(os.sep, "/"),
        parse_micros(timestamp) if is_valid_timestamp(timestamp) else None,
        unit,
        has_failed(fields),
        *[redact(str(value)) if (value := fields.get(name)) else None for name in RECEIPT_COLUMNS],
    )


def _select_groups(db: sqlite3.Connection, table: str, selection: ReceiptSelection) -> Iterator[ReceiptGroup]:
    expressions = {name: name for name in RECEIPT_COLUMNS} | {"day": f"(ts + {EPOCH_OFFSET_MICROS}) / {DAY_MICROS}"}
    conditions = ["failed IS NOT NULL"]
    conditions += [] if selection.since is None else ["ts >= :since"]
    conditions += [] if selection.until is None else ["ts <= :until"]
    if selection.run_id:
        conditions.append("(run_id = :run_id OR run_id IS NULL AND instr(path, '/' || :run_id || '/'))")
        expressions["run_id"] = ":run_id"
    keys = ", ".join(["unit", "failed", *(expressions[name] for name in selection.columns)])
    rows = db.execute(
        f"SELECT count(*), {keys} FROM {table} WHERE {' AND '.join(conditions)} GROUP BY {keys}",
        {"since": selection.since, "until": selection.until, "run_id": selection.run_id},
    )
    for receipt_count, unit, failed, *values in rows:
        yield ReceiptGroup(dict(zip(selection.columns, values, strict=True)), unit, bool(failed), receipt_count)
