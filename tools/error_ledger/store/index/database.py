"""Open, validate, update and rebuild the index, with a private database as the fallback."""

import os
import sqlite3
from _thread import RLock
from collections.abc import Callable
from contextlib import closing, suppress

from error_ledger import __version__
from error_ledger.config import Config
from error_ledger.exceptions import IndexNotReady, StorageError, translate_os_errors
from error_ledger.fingerprint.digest import FINGERPRINT_VERSION
from error_ledger.schema import CAPTURE_SOURCES
from error_ledger.store.append_log import AppendOnlyLog, Snapshot
from error_ledger.store.index import fulltext
from error_ledger.store.index.checkpoint import Checkpoint
from error_ledger.store.index.paths import get_cached_index_path, is_index_writable
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.sqlite_support import require_sqlite_features
from error_ledger.store.index.tables import INDEX_VERSION, compute_row_key
from error_ledger.utils.files import create_directory, get_file_size, open_data_file, remove_file
from error_ledger.utils.progress import ProgressCallback

# Each commit ends by setting this modification time, in the year 2000. A crash or another program's write leaves a
# different one, so the index needs no journal on disk, and corruption that SQLite would miss is detected.
_COMMITTED_MTIME = 946_684_800
# Seconds for a few other processes to index one line each.
_SHORT_UPDATE_TIMEOUT = 0.25
# Seconds for another process to set `_COMMITTED_MTIME` after its commit.
_COMMIT_TIMEOUT = 0.005
_MIN_BUILD_BYTES_PER_SECOND = 2_000_000
# About 15 captured errors. Most of a small update's cost is independent of its line count.
_MAX_DEFERRED_BYTES = 8 * 1024
# Larger pages speed up the scans of a first build, but each of the 70 tables and indexes occupies at least one.
_LARGE_PAGE_BYTES, _MIN_BYTES_FOR_LARGE_PAGES = 16 * 1024, 32 * 1024 * 1024
# "" is a temporary file. It is listed twice, because the database from the previous read may be invalid.
_PRIVATE_DATABASES = ("", "", ":memory:")


class _InvalidIndex(Exception):
    """The index describes another file, or was built by another version or configuration."""


class IndexDatabase:
    def __init__(self, file: AppendOnlyLog, config: Config, progress: ProgressCallback | None = None) -> None:
        self.path = file.path + ".index.sqlite"
        self._cached_path = get_cached_index_path(file.path)
        self._file = file
        self._config = config
        self._progress = progress
        versions = (__version__, INDEX_VERSION, FINGERPRINT_VERSION, fulltext.compute_fulltext_version())
        self._cache_key = str(compute_row_key(repr((versions, config.provider_aliases, config.rules))))
        self._private_db: sqlite3.Connection | None = None
        self._private_lock = RLock()

    def read_current[Result](
        self, callback: Callable[[IndexReader], Result], *, max_backlog: int | None = None, defer_captures: bool = False
    ) -> Result:
        """Return the result of `callback` on the up-to-date index. It can be called again, so it must not write.

        With `max_backlog`, raise IndexNotReady instead of indexing more bytes than that or waiting for another process.
        With `defer_captures`, a few new lines stay unindexed if all of them are captured errors that supply no fix.
        """
        for path in self._select_paths():
            for _ in range(4):
                inode = None
                try:
                    inode = self._create_file(path)
                    with closing(self._open_connection(path, max_backlog)) as db:
                        return self._update_and_read(db, callback, max_backlog, path, defer_captures)
                except (_InvalidIndex, sqlite3.DatabaseError) as error:
                    if _is_busy(error) and max_backlog is not None:
                        raise IndexNotReady("Another process is updating the index.") from None
                    if not _requires_rebuild(error) or not self._discard_file(path, inode):
                        break
                except OSError:
                    break
        return self._read_private_index(callback, max_backlog)

    def require_writable_path(self) -> None:
        """Raise OSError if an index can be stored neither beside the ledger nor in the user's cache."""
        if not is_index_writable(self.path):
            self._create_file(self._cached_path)

    def _select_paths(self) -> list[str]:
        """Return the index files to try, in order. Delete a cached index that is unused: it may hold purged text."""
        self._file.validate_format()
        ledger_exists = self._file.exists()
        if ledger_exists and not is_index_writable(self.path):
            # Another user's index is usable while it is current. A cached one is validated on every read.
            return [self._cached_path] if os.path.exists(self._cached_path) else [self.path, self._cached_path]
        with suppress(OSError):
            os.unlink(self._cached_path)
        # Without a ledger there is nothing to cache, and a query must create no files.
        return [self.path] if ledger_exists else []

    def read_stale[Result](self, callback: Callable[[IndexReader], Result]) -> Result | None:
        """Return the result of `callback` without updating the index, or None unless the ledger has only grown."""
        for path in self._select_paths()[:1]:
            with suppress(_InvalidIndex, sqlite3.DatabaseError, OSError):
                self._create_file(path)
                with closing(self._open_connection(path, 0)) as db, self._file.open_snapshot() as snapshot:
                    db.execute("BEGIN")
                    checkpoint = self._load_checkpoint(db, path)
                    if checkpoint and checkpoint.is_prefix_of(snapshot):
                        return callback(IndexReader(db, snapshot, self._config, checkpoint))
        return None

    def delete_files(self) -> None:
        for path in filter(os.path.lexists, (self.path, self._cached_path)):
            with translate_os_errors(f"delete {path}", "Delete it yourself."):
                remove_file(path)
        with self._private_lock:
            self._close_private_db()

    def _create_file(self, path: str) -> int:
        if path == self._cached_path:
            create_directory(os.path.dirname(path))
        # Created here, not by SQLite, to set the owner and mode and to avoid following a link.
        if os.path.islink(path):
            remove_file(path)
        with suppress(FileExistsError):
            os.close(open_data_file(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        return os.stat(path).st_ino

    def _discard_file(self, path: str, inode: int | None) -> bool:
        try:
            # Another process may have created a new index already.
            if os.stat(path).st_ino == inode:
                os.unlink(path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def _open_connection(self, target: str, max_backlog: int | None) -> sqlite3.Connection:
        size = get_file_size(self._file.path)
        if max_backlog is None:
            # Waiting for another process's build is never slower than building a private index.
            timeout = 2 + size / _MIN_BUILD_BYTES_PER_SECOND
        elif target not in _PRIVATE_DATABASES and size > max_backlog and os.stat(target).st_mtime != _COMMITTED_MTIME:
            timeout = _COMMIT_TIMEOUT
        else:
            timeout = _SHORT_UPDATE_TIMEOUT
        return sqlite3.connect(target, timeout=timeout, isolation_level=None, check_same_thread=False)

    def _read_private_index[Result](self, callback: Callable[[IndexReader], Result], max_backlog: int | None) -> Result:
        """Run `callback` on an index in a temporary file, or else in memory. It is retained for later reads."""
        last_error: Exception | None = None
        with self._private_lock:
            for target in _PRIVATE_DATABASES:
                try:
                    if self._private_db is None:
                        self._private_db = self._open_connection(target, max_backlog)
                        self._private_db.execute(f"PRAGMA temp_store = {'MEMORY' if target else 'DEFAULT'}")
                    return self._update_and_read(self._private_db, callback, max_backlog, None)
                except (_InvalidIndex, sqlite3.OperationalError, OSError) as error:
                    last_error = error
                    self._close_private_db()
        raise StorageError(f"Could not read {self._file.path}: {last_error}.") from last_error

    def _close_private_db(self) -> None:
        if self._private_db:
            self._private_db.close()
        self._private_db = None

    def _update_and_read[Result](
        self,
        db: sqlite3.Connection,
        callback: Callable[[IndexReader], Result],
        max_backlog: int | None,
        path: str | None,
        defer_captures: bool = False,
    ) -> Result:
        """Update `db` if necessary and run `callback`. `path` is the database's file, or None if it is private."""
        try:
            db.execute("BEGIN")
            checkpoint = self._load_checkpoint(db, path)
            with self._file.open_snapshot() as snapshot:
                if checkpoint:
                    reader = IndexReader(db, snapshot, self._config, checkpoint)
                    if checkpoint.is_current(snapshot) or (defer_captures and _can_defer_update(reader)):
                        return callback(reader)
            db.rollback()
            if path and not is_index_writable(path):
                raise PermissionError(f"{path} is out of date and not writable.")
            if not checkpoint and snapshot.size > _MIN_BYTES_FOR_LARGE_PAGES:
                db.execute(f"PRAGMA page_size = {_LARGE_PAGE_BYTES}")
            db.execute("PRAGMA journal_mode = MEMORY")
            db.execute("BEGIN EXCLUSIVE")
            # Hold the lock after the commit, so that no process reads the index before its mtime is set.
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            with self._file.open_snapshot() as snapshot:
                checkpoint = self._update_index(db, snapshot, self._load_checkpoint(db, path), max_backlog)
                db.commit()
                if path:
                    os.utime(path, (_COMMITTED_MTIME, _COMMITTED_MTIME))
                return callback(IndexReader(db, snapshot, self._config, checkpoint))
        finally:
            db.rollback()

    def _load_checkpoint(self, db: sqlite3.Connection, path: str | None) -> Checkpoint | None:
        db.execute("PRAGMA schema_version")
        if path and (status := os.stat(path)).st_size and status.st_mtime != _COMMITTED_MTIME:
            raise _InvalidIndex
        checkpoint = Checkpoint.load(db)
        if checkpoint and checkpoint.cache_key != self._cache_key:
            raise _InvalidIndex
        return checkpoint

    def _update_index(
        self, db: sqlite3.Connection, snapshot: Snapshot, checkpoint: Checkpoint | None, max_backlog: int | None
    ) -> Checkpoint:
        if checkpoint and checkpoint.is_current(snapshot):
            return checkpoint
        if checkpoint and not checkpoint.is_prefix_of(snapshot):
            raise _InvalidIndex
        if max_backlog is not None and snapshot.size - (checkpoint.offset if checkpoint else 0) > max_backlog:
            raise IndexNotReady("The index is out of date. Run any `error-ledger query` to update it.")
        require_sqlite_features()
        # Deferred: reading a current index does not load the indexer.
        from error_ledger.store.index.indexer import update_index  # noqa: PLC0415

        reader = IndexReader(db, snapshot, self._config, checkpoint or Checkpoint(self._cache_key))
        return update_index(reader, self._progress, is_initial_build=checkpoint is None)


def _can_defer_update(reader: IndexReader) -> bool:
    return reader.checkpoint.is_followed_by_appends(reader.snapshot, _MAX_DEFERRED_BYTES) and all(
        line.get("kind") == "error"
        and line.get("source") in CAPTURE_SOURCES
        and not (line.get("resolution") or line.get("hint"))
        # A recurrence that the caller chose can give the text a fix that recall would not find.
        and (line.get("linked_by") or not line.get("recurrence"))
        for line in reader.read_unindexed_lines()
    )


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def _requires_rebuild(error: Exception) -> bool:
    error_names = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_READONLY_DBMOVED")
    return isinstance(error, _InvalidIndex) or getattr(error, "sqlite_errorname", "").startswith(error_names)
