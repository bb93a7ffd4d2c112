"""The location of the index when this user cannot update the one beside the ledger."""

import os
import sys

from error_ledger.core.ids import compute_digest
from error_ledger.utils.files import get_user_cache_directory


def get_cached_index_path(ledger_path: str) -> str:
    """Return the path of the index for `ledger_path` in the user's cache directory."""
    return os.path.join(get_user_cache_directory(), f"{compute_digest(os.fsencode(ledger_path))}.index.sqlite")


def is_index_writable(path: str) -> bool:
    """Return whether this user can create, update and delete the index at `path`."""
    directory = os.path.dirname(path)
    # A deleted directory is created again when the ledger is restored.
    if not os.access(directory, os.W_OK) and os.path.exists(directory):
        return False
    try:
        owner = os.lstat(path).st_uid
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    # Each commit sets the modification time, which only the file's owner and root may do.
    is_owner = sys.platform == "win32" or os.geteuid() in (0, owner)
    return is_owner and (os.access(path, os.R_OK | os.W_OK) or not os.path.exists(path))
