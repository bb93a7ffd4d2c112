"""The location and lock of a ledger's sync cache, which a purge must clear too."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from glob import escape, glob

from error_ledger.core.ids import compute_digest
from error_ledger.exceptions import LedgerBusy, translate_os_errors
from error_ledger.store.lock import FileLock
from error_ledger.store.store import Store
from error_ledger.utils.files import get_user_data_directory

# A subdirectory of each remote's cache directory, and the only one that contains ledger lines.
GIT_CACHE_DIRECTORY = "git"
_SYNC_LOCK_TIMEOUT = 600.0


def get_sync_directory(store: Store) -> str:
    """Return the sync directory. It is in the user's data directory, where a cloned repository cannot write."""
    return os.path.join(get_user_data_directory(), "sync", compute_digest(os.fsencode(store.file.path)))


@contextmanager
def acquire_sync_lock(path: str, notify: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path).acquire(2))
        except LedgerBusy:
            notify("Waiting for a sync of this ledger to finish.")
            stack.enter_context(FileLock(path).acquire(_SYNC_LOCK_TIMEOUT))
        yield


def discard_git_caches(store: Store) -> None:
    """Delete the git caches after a purge. Wait for a running sync first, because it may fetch the purged lines."""
    if os.path.isdir(sync_directory := get_sync_directory(store)):
        sync_lock = acquire_sync_lock(os.path.join(sync_directory, "sync"), store.notify)
        with translate_os_errors(f"clear {sync_directory}", "Run the purge again."), sync_lock:
            remove_git_caches(sync_directory)


def remove_git_caches(sync_directory: str) -> None:
    """Delete the git cache of each remote. The caller holds the sync lock."""
    for cache_directory in glob(os.path.join(escape(sync_directory), "*", GIT_CACHE_DIRECTORY)):
        remove_cache_directory(cache_directory)


def remove_cache_directory(path: str) -> None:
    """Delete `path` recursively. Git creates read-only objects and packs, which Windows refuses to delete."""
    for directory, _, names in os.walk(path):
        for name in names:
            if not os.path.islink(file_path := os.path.join(directory, name)):
                os.chmod(file_path, stat.S_IREAD | stat.S_IWRITE)
    shutil.rmtree(path)
