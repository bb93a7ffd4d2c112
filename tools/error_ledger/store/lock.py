"""The writers' lock, and the change token that is stored in the lock file.

The operating system releases the lock when its process exits. The lock is a separate file, because git replaces the
ledger's inode. filelock is not used, because importing it takes as long as all of `record`.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from error_ledger.core.ids import generate_token
from error_ledger.exceptions import LedgerBusy
from error_ledger.utils.files import get_file_signature, is_same_file, open_data_file

_CHANGE_TOKEN_BYTES = 128

if sys.platform == "win32":
    import msvcrt

    def _lock_descriptor(descriptor: int) -> None:
        # A Windows lock also blocks readers, so the locked byte is after the change token.
        os.lseek(descriptor, _CHANGE_TOKEN_BYTES, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock_descriptor(descriptor: int) -> None:
        os.lseek(descriptor, _CHANGE_TOKEN_BYTES, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock_descriptor(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock_descriptor(descriptor: int) -> None:
        # Closing is not enough: a child that another thread forked meanwhile shares the descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class FileLock:
    """A data file's lock. The change token is an epoch and the file's signature; in one epoch, the file only grows."""

    def __init__(self, data_path: str) -> None:
        self.path = data_path + ".lock"

    @contextmanager
    def acquire(self, timeout: float) -> Iterator[None]:
        deadline = time.monotonic() + timeout
        retry_delay = 0.001
        while True:
            descriptor = open_data_file(self.path, os.O_RDWR | os.O_CREAT)
            try:
                if self._try_acquire(descriptor):
                    try:
                        yield
                    finally:
                        _unlock_descriptor(descriptor)
                    return
            finally:
                os.close(descriptor)
            if time.monotonic() >= deadline:
                raise LedgerBusy(f"{self.path} stayed locked for {timeout:g}s. Nothing was written; try again.")
            time.sleep(retry_delay)
            retry_delay = min(retry_delay * 1.5, 0.02)

    def _try_acquire(self, descriptor: int) -> bool:
        try:
            _lock_descriptor(descriptor)
        except BlockingIOError, PermissionError:
            return False
        # `git clean` may have deleted the lock file since it was opened.
        return is_same_file(self.path, descriptor)

    def read_epoch(self, status: os.stat_result) -> str | None:
        """Return the change token's epoch, or None if the token does not match the data file's `status`."""
        with suppress(OSError, ValueError), open(self.path, "rb", buffering=0, opener=open_data_file) as file:
            epoch, signature = file.read(_CHANGE_TOKEN_BYTES).decode().split()
            if signature == get_file_signature(status):
                return epoch
        return None

    def write_change_token(self, status: os.stat_result, epoch: str | None) -> None:
        """Write the change token. The caller holds the lock. After a failure, the next reader hashes the file."""
        with suppress(OSError), open(self.path, "r+b", buffering=0, opener=open_data_file) as file:
            file.write(f"{epoch or generate_token()} {get_file_signature(status)}".ljust(_CHANGE_TOKEN_BYTES).encode())
