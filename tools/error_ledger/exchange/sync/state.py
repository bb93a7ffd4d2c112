"""A cache of which lines one ledger and one remote contain. If it is lost, the next sync rereads both.

Only completed operations are recorded, so every commit is consistent and a killed process needs no recovery.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from typing import Any, Final

import orjson

from error_ledger.exchange.sync.batches import LocalRecord, RecordKeys
from error_ledger.store.index.checkpoint import Checkpoint
from error_ledger.store.index.reader import JSON_LIST_SQL, encode_json_list

STATE_FILE_NAME = "state-2.sqlite"

# Keys of the metadata table. Each stream's name is also the key of its checkpoint.
# The remote's lines were compared up to this position.
COMPARED_POSITION: Final = "compared_position"
# The remote's lines were appended to the local files up to this position.
PULLED_POSITION: Final = "pulled_position"
# The state is valid while the remote contains this position.
LAST_VERIFIED_POSITION: Final = "last_verified_position"
REMOTE_HAS_PURGED_LINES: Final = "remote_has_purged_lines"
_HAS_UNCHECKED_PURGE: Final = "has_unchecked_purge"

_SCHEMA = """
PRAGMA cache_size = -65536;
PRAGMA synchronous = NORMAL;
-- `offset` is null for a line that is missing from the local file.
-- Ids are random, so rows are stored in insertion order: a push then reads and updates adjacent pages.
CREATE TABLE IF NOT EXISTS lines (
    stream TEXT, id TEXT, purge_key TEXT, offset INTEGER, length INTEGER, remote INTEGER NOT NULL,
    UNIQUE (id, stream)
);
CREATE INDEX IF NOT EXISTS unsent ON lines (stream, offset) WHERE NOT remote;
CREATE TABLE IF NOT EXISTS purged (purge_key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS metadata (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
"""
_FROM_UNSENT = "FROM lines INDEXED BY unsent WHERE stream = ? AND NOT remote"
_SAVE_INTERVAL = 10.0


class SyncState:
    """The state database. Subscripting accesses its metadata, in which an unset key reads as ""."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.executescript(_SCHEMA)
        self._purged_keys = {key for (key,) in connection.execute("SELECT purge_key FROM purged")}
        self._last_save_time = time.monotonic()

    def __getitem__(self, name: str) -> Any:
        row = self._connection.execute("SELECT value FROM metadata WHERE name = ?", [name]).fetchone()
        return orjson.loads(row[0]) if row else ""

    def __setitem__(self, name: str, value: Any) -> None:
        if value != self[name]:
            self._connection.execute("REPLACE INTO metadata VALUES (?, ?)", [name, orjson.dumps(value)])

    def get_checkpoint(self, stream: str) -> Checkpoint:
        return Checkpoint(*(self[stream] or [""]))

    def commit_changes(self, *, if_due: bool = False) -> None:
        # Ids are random, so each commit rewrites pages throughout the file. A long transfer therefore commits rarely.
        if not if_due or time.monotonic() - self._last_save_time > _SAVE_INTERVAL:
            self._connection.commit()
            self._last_save_time = time.monotonic()

    def clear_tables(self) -> None:
        for table in ("lines", "purged", "metadata"):
            self._connection.execute(f"DELETE FROM {table}")
        self._purged_keys.clear()

    def get_purged_keys(self) -> frozenset[str]:
        return frozenset(self._purged_keys)

    def add_local_records(self, stream: str, records: Iterable[LocalRecord]) -> None:
        purged_count = len(self._purged_keys)

        def iter_rows() -> Iterator[tuple[object, ...]]:
            for line_id, purge_key, purge_target, offset, length in records:
                if purge_target or purge_key in self._purged_keys:
                    self._record_purge(purge_target)
                yield stream, line_id, purge_key, offset, length

        self._connection.executemany(
            """INSERT INTO lines VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT (stream, id)
            DO UPDATE SET (purge_key, offset, length) = (excluded.purge_key, excluded.offset, excluded.length)
            WHERE offset IS NULL""",
            iter_rows(),
        )
        if len(self._purged_keys) > purged_count:
            self._detect_remote_purged_lines()

    def add_remote_records(self, stream: str, records: list[RecordKeys]) -> list[RecordKeys]:
        """Mark `records` as remote. Return the distinct ones that are neither in the local file nor purged."""
        purge_targets = [purge_target for _, _, purge_target in records if purge_target]
        for purge_target in purge_targets:
            self._record_purge(purge_target)
        self._connection.executemany(
            """INSERT INTO lines VALUES (?, ?, ?, NULL, NULL, 1) ON CONFLICT (stream, id)
            DO UPDATE SET remote = 1 WHERE NOT remote""",
            [(stream, line_id, purge_key) for line_id, purge_key, _ in records],
        )
        retained_records = [record for record in records if record[1] not in self._purged_keys]
        if purge_targets or len(retained_records) < len(records):
            self._detect_remote_purged_lines()
        missing_records = {record[0]: record for record in retained_records}
        local_ids = self._connection.execute(
            f"SELECT id FROM lines WHERE stream = ? AND id IN {JSON_LIST_SQL} AND offset IS NOT NULL",
            [stream, encode_json_list(missing_records)],
        )
        for (line_id,) in local_ids:
            del missing_records[line_id]
        return list(missing_records.values())

    def mark_lines_sent(self, stream: str, line_ids: Iterable[str]) -> None:
        self._connection.execute(
            f"UPDATE lines SET remote = 1 WHERE stream = ? AND id IN {JSON_LIST_SQL}",
            [stream, encode_json_list(line_ids)],
        )

    def iter_unsent_lines(self, stream: str, after_offset: int) -> Iterator[tuple[str, int, int]]:
        """Yield the id, offset and length of each line after `after_offset` that is neither remote nor purged."""
        cursor = self._connection.execute(
            f"SELECT id, offset, length, purge_key {_FROM_UNSENT} AND offset > ? ORDER BY offset",
            [stream, after_offset],
        )
        return (
            (line_id, offset, length)
            for line_id, offset, length, purge_key in cursor
            if purge_key not in self._purged_keys
        )

    def count_unsent_lines(self, stream: str) -> int:
        purge_condition = " AND (purge_key IS NULL OR purge_key NOT IN purged)" if self._purged_keys else ""
        return int(self._connection.execute(f"SELECT count(*) {_FROM_UNSENT}{purge_condition}", [stream]).fetchone()[0])

    def find_pending_purges(self) -> set[str]:
        """Return the purged keys that still have lines in the local file. The table is scanned only after a purge."""
        if not self[_HAS_UNCHECKED_PURGE]:
            return set()
        cursor = self._connection.execute(
            "SELECT purge_key FROM lines WHERE offset IS NOT NULL AND purge_key IN purged"
        )
        purge_keys = {key for (key,) in cursor}
        self[_HAS_UNCHECKED_PURGE] = bool(purge_keys)
        return purge_keys

    def _detect_remote_purged_lines(self) -> None:
        if not self[REMOTE_HAS_PURGED_LINES]:
            row = self._connection.execute(
                "SELECT 1 FROM lines WHERE remote AND purge_key IN purged LIMIT 1"
            ).fetchone()
            self[REMOTE_HAS_PURGED_LINES] = bool(row)

    def _record_purge(self, purge_target: str | None) -> None:
        self[_HAS_UNCHECKED_PURGE] = True
        if purge_target:
            self._purged_keys.add(purge_target)
            self._connection.execute("INSERT OR IGNORE INTO purged VALUES (?)", [purge_target])
