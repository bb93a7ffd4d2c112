"""The files of one ledger: the log, the receipts, the configuration and the index."""

from collections.abc import Callable
from contextlib import suppress

from error_ledger.config import load_config
from error_ledger.core.audience import PERSON, Audience
from error_ledger.exceptions import StorageError
from error_ledger.store.append_log import AppendOnlyLog
from error_ledger.store.index.database import IndexDatabase
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.location import Location
from error_ledger.utils.progress import ProgressCallback

RECEIPTS_FILE_NAME = "receipts.jsonl"
# A write skips its optional lookups when more than this many bytes are unindexed.
MAX_UNINDEXED_BYTES_ON_WRITE = 1024 * 1024


class Store:
    def __init__(
        self,
        location: Location,
        *,
        lock_timeout: float,
        max_backlog: int | None,
        notify: Callable[[str], None],
        progress: ProgressCallback | None,
    ) -> None:
        self.location = location
        self.config = load_config(location.directory, notify)
        self.file = AppendOnlyLog(location, lock_timeout=lock_timeout, notify=notify)
        self.receipts = AppendOnlyLog(
            location.get_sibling(RECEIPTS_FILE_NAME), lock_timeout=lock_timeout, notify=notify, ledger=location
        )
        self.index = IndexDatabase(self.file, self.config, progress)
        self.notify = notify
        self.progress = progress
        self.audience = PERSON
        self._max_backlog = max_backlog
        self._reported_counts = (0, 0)

    def for_audience(self, audience: Audience) -> Store:
        """Return a store with the same files, whose reads apply the guards of `audience`."""
        store = object.__new__(Store)
        vars(store).update(vars(self), audience=audience)
        return store

    def read_index[Result](
        self, callback: Callable[[IndexReader], Result], *, max_backlog: int | None = None, defer_captures: bool = False
    ) -> Result:
        """Return the result of `callback` on the up-to-date index. See `IndexDatabase.read_current`.

        `defer_captures` applies only to a store that never waits for the index, such as a hook's.
        """

        def report_and_read(reader: IndexReader) -> Result:
            self._report_skipped_lines(
                reader.checkpoint.corrupt_line_count + reader.checkpoint.has_partial_line,
                reader.checkpoint.newer_line_count,
            )
            reader.audience = self.audience
            return callback(reader)

        return self.index.read_current(
            report_and_read,
            max_backlog=self._max_backlog or max_backlog,
            defer_captures=defer_captures and self._max_backlog is not None,
        )

    def update_index(self) -> None:
        """Index every line now. Call it after a bulk write or a rewrite: a hook does not wait for an index build."""
        # The write has succeeded, and the next read repeats a failed update.
        with suppress(StorageError):
            self.index.read_current(lambda _: None, max_backlog=self._max_backlog)

    def _report_skipped_lines(self, corrupt_count: int, newer_count: int) -> None:
        if corrupt_count > self._reported_counts[0]:
            self.notify(
                f"Skipped {corrupt_count:,} damaged line(s) in {self.file.path}. `error-ledger check` lists them."
            )
        if newer_count > self._reported_counts[1]:
            self.notify(
                f"Skipped {newer_count:,} line(s) from a newer format version. Upgrade error-ledger to read them."
            )
        self._reported_counts = (corrupt_count, newer_count)
