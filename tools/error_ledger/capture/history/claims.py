"""Assign each saved failure to one `run` process, when parallel runs in one directory fail with the same text."""

import os
import time
from contextlib import suppress

from error_ledger.utils.files import create_directory, get_user_cache_directory, open_data_file, remove_file

_RETENTION_SECONDS = 7 * 24 * 3600


def claim_error_id(error_id: str) -> bool:
    """Return True for the first process that claims `error_id`. Raise OSError if the cache is not writable."""
    directory = os.path.join(get_user_cache_directory(), "claims")
    create_directory(get_user_cache_directory())
    create_directory(directory)
    try:
        os.close(open_data_file(os.path.join(directory, error_id), os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    _remove_expired_claims(directory)
    return True


def _remove_expired_claims(directory: str) -> None:
    cutoff = time.time() - _RETENTION_SECONDS
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.stat().st_mtime < cutoff:
                remove_file(entry.path)
