"""Batch the writes of a host program's threads, so that no call waits for another call's fsync."""

import os
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from error_ledger.clients.project import parse_project_argument
from error_ledger.core.entries import JsonObject
from error_ledger.exceptions import LedgerBusy
from error_ledger.integrations.buffer_registry import buffers_by_path
from error_ledger.integrations.project import get_current_project
from error_ledger.operations.ingestion import add_entries
from error_ledger.operations.receipts import add_receipts
from error_ledger.store.store import MAX_UNINDEXED_BYTES_ON_WRITE, Store
from error_ledger.utils.files import get_file_signature

_FLUSH_DELAY = 0.1
# How long a failing call waits for the file lock. After that, the background flush writes its entry.
_CALLER_LOCK_TIMEOUT = 0.25
# Bounds memory while the ledger cannot be written.
_MAX_PENDING_COUNT = 100_000
_MAX_CACHED_LOOKUP_COUNT = 256


class WriteBuffer:
    """The pending entries and receipts of one ledger in this process. No method raises."""

    def __init__(self, store: Store) -> None:
        self._background_store = store
        # This store waits neither for a busy lock nor for an index build.
        self.store = Store(
            store.location,
            lock_timeout=_CALLER_LOCK_TIMEOUT,
            max_backlog=MAX_UNINDEXED_BYTES_ON_WRITE,
            notify=store.notify,
            progress=None,
        )
        self._entries: deque[JsonObject] = deque(maxlen=_MAX_PENDING_COUNT)
        self._receipts: deque[JsonObject] = deque(maxlen=_MAX_PENDING_COUNT)
        self._write_lock = threading.RLock()
        self._lookup_lock = threading.Lock()
        self._timer_lock = threading.Lock()
        self._is_flush_scheduled = False
        self._is_unavailable = False
        self._is_writing_entries = False
        self._warned_operations: set[str] = set()
        self._lookups: dict[object, str | None] = {}
        self._ledger_signature = ""

    def add_receipt(self, receipt: JsonObject) -> None:
        self._receipts.append(receipt)
        if len(self._receipts) >= _MAX_PENDING_COUNT // 2 and not self._is_unavailable:
            # Calls outpace the background thread, and a full queue would drop its oldest receipts.
            self.flush()
        else:
            self._schedule_flush()

    def write_entry(self, entry: JsonObject, *, wait: bool = True) -> bool:
        """Write `entry` with those of other waiting threads. Return False if it remains buffered."""
        self._entries.append(entry)
        is_written = wait and not self._is_unavailable and self._write_unless_taken(entry)
        if not is_written:
            self._schedule_flush()
        return is_written

    def flush(self) -> None:
        if self._entries or self._receipts:
            self._write_pending(self.store, include_receipts=True)
        # Wait for a batch that another thread has taken.
        with self._write_lock:
            return

    def get_cached_lookup(self, key: object, look_up: Callable[[], str | None]) -> str | None:
        """Return the result of `look_up`, which is reused until another writer changes the ledger."""
        with self._lookup_lock:
            if not self._is_writing_entries:
                self._discard_stale_lookups()
            lookups = self._lookups
            if key not in lookups:
                lookups[key] = look_up()
            return lookups[key]

    def warn_once(self, operation: str, error: BaseException) -> None:
        if operation not in self._warned_operations:
            self._warned_operations.add(operation)
            self.store.notify(f"error-ledger could not {operation}: {error}")

    def _write_unless_taken(self, entry: JsonObject) -> bool:
        with self._write_lock:
            # If the previous batch had this entry, later entries are left to accumulate for their own threads.
            if not self._is_unavailable and any(pending is entry for pending in tuple(self._entries)):
                return self._write_pending(self.store, include_receipts=False)
            return not self._is_unavailable

    def _schedule_flush(self) -> None:
        with self._timer_lock:
            if self._is_flush_scheduled:
                return
            self._is_flush_scheduled = True
        # Python joins a non-daemon thread before it exits, so buffered lines are written then too.
        timer = threading.Timer(_FLUSH_DELAY, self._flush_in_background)
        timer.daemon = False
        try:
            # A thread that starts during shutdown, as in an atexit handler, is not joined.
            if threading.main_thread().is_alive():
                timer.start()
                return
        except RuntimeError:
            pass  # the thread limit is reached
        self._flush_in_background()

    def _flush_in_background(self) -> None:
        self._is_flush_scheduled = False
        self._write_pending(self.store, include_receipts=True)

    def _write_pending(self, store: Store, *, include_receipts: bool) -> bool:
        with self._write_lock:
            try:
                self._write_batches(store, include_receipts)
            except LedgerBusy as error:
                self._is_unavailable = True
                if store is self._background_store:
                    self.warn_once("use the ledger", error)
                elif include_receipts:
                    return self._write_pending(self._background_store, include_receipts=True)
            except Exception as error:
                self._is_unavailable = True
                self.warn_once("use the ledger", error)
            else:
                self._is_unavailable = False
            return not self._is_unavailable

    def _write_batches(self, store: Store, include_receipts: bool) -> None:
        if self._entries:
            self._discard_stale_lookups()
            self._is_writing_entries = True
            try:
                _drain_queue(self._entries, partial(_add_linked_entries, store))
                self._ledger_signature = self._read_ledger_signature()
            finally:
                self._is_writing_entries = False
        if include_receipts and self._receipts:
            _drain_queue(self._receipts, partial(_add_project_receipts, store))

    def _discard_stale_lookups(self) -> None:
        signature = self._read_ledger_signature()
        if signature != self._ledger_signature or len(self._lookups) >= _MAX_CACHED_LOOKUP_COUNT:
            self._lookups = {}
            self._ledger_signature = signature

    def _read_ledger_signature(self) -> str:
        try:
            return get_file_signature(os.stat(self.store.location.path))
        except OSError:
            return ""


def _add_linked_entries(store: Store, entries: list[JsonObject]) -> None:
    """Write `entries`, and add to each the link that was stored with it."""
    linked_names = add_entries(store, entries).linked_names
    for entry in entries:
        if name := linked_names.get(entry["error_id"]):
            entry |= {"recurrence": name, "linked_by": "recall"}


def _add_project_receipts(store: Store, receipts: list[JsonObject]) -> None:
    """Set each receipt's `project` at the time of the write, because a successful call does no I/O."""
    default_project = get_current_project()
    for receipt in receipts:
        project = receipt.get("project")
        receipt["project"] = parse_project_argument(str(project)) if project else default_project
    add_receipts(store, receipts)


def _drain_queue(queue: deque[JsonObject], write: Callable[[list[JsonObject]], object]) -> None:
    """Write the items of `queue`, and put them back if that fails."""
    batch = [queue.popleft() for _ in range(len(queue))]
    try:
        write(batch)
    except BaseException:
        queue.extendleft(reversed(batch))
        raise


def get_write_buffer(store: Store) -> WriteBuffer:
    """Return the buffer of `store`'s file, which all `Ledger` objects of this process share."""
    path = store.location.path
    return buffers_by_path.get(path) or buffers_by_path.setdefault(path, WriteBuffer(store))
