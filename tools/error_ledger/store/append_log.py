"""An append-only file of JSON lines: the ledger, or the receipts beside it."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO

from error_ledger.core.ids import generate_token
from error_ledger.core.jsonl import parse_object, split_lines
from error_ledger.exceptions import LedgerBusy, StorageError, translate_os_errors
from error_ledger.store.backup import LedgerBackup, is_purged_line
from error_ledger.store.file_format import validate_ledger_format
from error_ledger.store.location import Location, create_ledger_directory
from error_ledger.store.lock import FileLock
from error_ledger.utils.files import (
    fsync_directory,
    fsync_file,
    get_file_signature,
    get_file_size,
    is_same_file,
    open_data_file,
    write_atomically,
)
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.parallel import split_batches

if TYPE_CHECKING:
    from error_ledger.store.sanitization import SanitizedLine

_CHANGE_TOKEN_LOCK_TIMEOUT = 0.2
_RETRY_DELAY = 0.005
_COPY_BYTES = 4 * 1024 * 1024


class Snapshot(NamedTuple):
    """The file at one point in time. Its first `size` bytes stay readable after an append or a replacement."""

    stream: BinaryIO
    size: int
    signature: str
    # Two snapshots of one epoch differ only by appended bytes. None if no change token could be written.
    epoch: str | None

    def read(self, offset: int, length: int) -> bytes:
        self.stream.seek(offset)
        return self.stream.read(length)

    def iter_lines(self, start: int = 0) -> Iterator[tuple[int, int, bytes]]:
        return split_lines(self.stream, start, self.size)


class AppendOnlyLog:
    def __init__(
        self, location: Location, *, lock_timeout: float, notify: Callable[[str], None], ledger: Location | None = None
    ) -> None:
        """`ledger` is the ledger that a receipts file belongs to. It defaults to `location`."""
        self.location = location
        self._ledger = ledger or location
        self.path = location.path
        self.notify = notify
        self._lock = FileLock(self.path)
        self._lock_timeout = lock_timeout
        self._backup = LedgerBackup(location) if location.backup_directory else None

    def append(self, lines: Sequence[SanitizedLine]) -> None:
        """Append `lines` in one write under the lock, and fsync them."""
        data = b"".join([line.data for line in lines])
        with translate_os_errors(f"write {self.path}", "Nothing was recorded."):
            # `git clean` can delete the directory at any time. A retry is safe: readers ignore duplicate lines.
            deadline = time.monotonic() + self._lock_timeout
            while time.monotonic() < deadline:
                with suppress(FileNotFoundError, FileExistsError):
                    return self._append_with_lock(data)
                time.sleep(_RETRY_DELAY)
            return self._append_with_lock(data)

    def _append_with_lock(self, data: bytes) -> None:
        with self._acquire_write_lock():
            written, epoch = self._append_bytes(data)
            if self._backup:
                self._backup.append_data(written, epoch)
                # The lines are on disk, so the write has succeeded. The next command repeats a failed restore.
                with suppress(OSError):
                    self._restore_from_backup(self._backup)

    def rewrite_lines(self, edit_line: Callable[[bytes], bytes], appended_lines: Sequence[SanitizedLine] = ()) -> None:
        """Replace the file and its backup atomically, applying `edit_line` to each line. Only a purge calls it."""
        with translate_os_errors(f"rewrite {self.path}", "Run the purge again."), self._acquire_write_lock():
            size = self._replace_lines(edit_line, appended_lines)
            if self._backup:
                self._write_change_token()
                self._backup.copy_original(minimum_size=size)

    def _replace_lines(self, edit_line: Callable[[bytes], bytes], appended_lines: Sequence[SanitizedLine] = ()) -> int:
        """Return the new size. Raise FileNotFoundError if the file was deleted and only the backup has its lines."""
        with (
            write_atomically(self.path, temporary_path=self.path + ".new") as new_file,
            open(self.path, "rb", opener=open_data_file if self.exists() else _open_or_create) as old_file,
        ):
            new_file.writelines(_iter_edited_lines(old_file, edit_line))
            new_file.writelines(line.data for line in appended_lines)
            return new_file.tell()

    def validate_format(self) -> None:
        """Raise InvalidInput if the ledger's path names another kind of file. Call it before creating any file."""
        validate_ledger_format(self._ledger)

    def exists(self) -> bool:
        return os.path.lexists(self.path) or bool(self._backup and os.path.exists(self._backup.path))

    @contextmanager
    def open_snapshot(self) -> Iterator[Snapshot]:
        """Yield a snapshot. This creates no file if the log does not exist, and works in a read-only directory."""
        with translate_os_errors(f"read {self.path}"):
            self.validate_format()
            snapshot = self._create_snapshot()
            if self.exists() and (snapshot.epoch is None or (self._backup and not self._backup.is_current())):
                snapshot.stream.close()
                snapshot = self._restore_and_create_snapshot()
        with snapshot.stream:
            yield snapshot

    def _create_snapshot(self) -> Snapshot:
        self._require_regular_file()
        try:
            stream = open(self.path, "rb", opener=open_data_file)  # noqa: SIM115
        except FileNotFoundError:
            return Snapshot(BytesIO(), 0, "missing", None)
        status = os.fstat(stream.fileno())
        return Snapshot(stream, status.st_size, get_file_signature(status), self._lock.read_epoch(status))

    def _restore_and_create_snapshot(self) -> Snapshot:
        """Wait for a write in progress, restore missing lines, write the change token and return a snapshot."""
        has_missing_lines = self._backup and self._backup.is_larger_than_original()
        with (
            suppress(OSError, LedgerBusy),
            self._acquire_write_lock(None if has_missing_lines else _CHANGE_TOKEN_LOCK_TIMEOUT),
        ):
            status = os.stat(self.path)
            self._lock.write_change_token(status, self._lock.read_epoch(status))
            return self._create_snapshot()
        return self._create_snapshot()

    @contextmanager
    def _acquire_write_lock(self, timeout: float | None = None) -> Iterator[None]:
        self._require_regular_file()
        self.validate_format()
        create_ledger_directory(self.location)
        timeout = timeout or self._lock_timeout
        with self._lock.acquire(timeout), self._backup.hold_lock(timeout) if self._backup else nullcontext():
            if self._backup:
                self._restore_from_backup(self._backup)
            yield

    def _write_change_token(self) -> str:
        """Write the file's change token, creating the file if necessary, and return its epoch."""
        with open(self.path, "rb", opener=_open_or_create) as file:
            status = os.fstat(file.fileno())
        epoch = self._lock.read_epoch(status) or generate_token()
        self._lock.write_change_token(status, epoch)
        return epoch

    def _restore_from_backup(self, backup: LedgerBackup) -> None:
        """Append the lines that only the backup holds, then update the backup."""
        if backup.is_current():
            return
        # If another program changes the file from here on, the epoch ends and the backup is not replaced.
        epoch = self._write_change_token()
        if not backup.is_prefix_of_original():
            if get_file_size(self.path) and (purged_ids := backup.find_reverted_purges()):
                self._replace_lines(lambda raw: b"" if is_purged_line(parse_object(raw), purged_ids) else raw)
                epoch = self._write_change_token()
            if get_file_size(self.path) and (masked_lines := backup.find_reverted_redactions()):
                self._replace_lines(lambda raw: masked_lines.get(raw, raw))
                epoch = self._write_change_token()
                self.notify(
                    f"Restored the redaction of {len(masked_lines):,} line(s) in {self.path} from {backup.path}."
                    " To change masked text, use `error-ledger amend`."
                )
            restored_count = 0
            for batch in split_batches(backup.iter_missing_lines(), len, _COPY_BYTES):
                self._append_bytes(b"".join(batch))
                restored_count += len(batch)
            if restored_count:
                self.notify(
                    f"Restored {restored_count:,} line(s) missing from {self.path}. To remove an error, use"
                    f" `error-ledger purge`. To reset the ledger, delete the backup too: {backup.path}"
                )
        # A sandbox may keep .git read-only, and that must not stop a write.
        with suppress(OSError):
            backup.copy_original(epoch=epoch)

    def _append_bytes(self, data: bytes) -> tuple[bytes, str | None]:
        """Append `data`, and return the bytes written and the file's epoch before the write."""
        # Reopened for each write: a descriptor from before `git checkout` would write to a deleted file.
        with open(self.path, "a+b", buffering=0, opener=open_data_file) as file:
            status_before = os.fstat(file.fileno())
            epoch = self._lock.read_epoch(status_before)
            file.seek(max(status_before.st_size - 1, 0))
            has_partial_line = file.read(1) not in (b"", b"\n")
            written = b"\n" + data if has_partial_line else data
            unwritten = memoryview(written)
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                fsync_file(file.fileno())
                if not status_before.st_size:
                    fsync_directory(self.location.directory)
            except OSError:
                # Remove the partial write, because the caller reports that nothing was recorded.
                with suppress(OSError):
                    file.truncate(status_before.st_size)
                raise
            if is_same_file(self.path, file.fileno()):
                status_after = os.fstat(file.fileno())
                # Another size means that a program without the lock truncated or extended the file meanwhile.
                epoch = epoch if status_after.st_size == status_before.st_size + len(written) else None
                self._lock.write_change_token(status_after, epoch)
                return written, epoch
        return self._append_bytes(data)

    def _require_regular_file(self) -> None:
        if os.path.islink(self.path) or (self.location.discovered and os.path.realpath(self.path) != self.path):
            raise StorageError(
                f"{self.path} is, or is under, a symbolic link, which a cloned repository could point anywhere."
                " Remove the link, or pass its target as the ledger path."
            )
        # One system call: with two, a deletion between them would look like a special file.
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(os.stat(self.path).st_mode):
                raise StorageError(f"{self.path} is not a regular file. Remove it, or pass another ledger path.")


def _open_or_create(path: str, flags: int) -> int:
    return open_data_file(path, flags | os.O_CREAT)


def _iter_edited_lines(stream: BinaryIO, edit_line: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """Yield the edited lines. `edit_line` gets only the start of an oversized line; the remainder is copied."""
    for offset, length, raw in split_lines(stream, 0, os.fstat(stream.fileno()).st_size):
        chunk = edit_line(raw)
        yield chunk
        if chunk and length > len(raw):
            for position in range(offset + len(raw), offset + length, _COPY_BYTES):
                stream.seek(position)
                yield (chunk := stream.read(min(_COPY_BYTES, offset + length - position)))
        if chunk and not chunk.endswith(b"\n"):
            yield b"\n"
