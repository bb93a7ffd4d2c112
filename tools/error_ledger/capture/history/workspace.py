"""Selection of the sessions that belong to a workspace."""

import hashlib
import os
from functools import lru_cache
from pathlib import PurePath

from error_ledger.clients.project import HASHED_DIRECTORY_PREFIX
from error_ledger.store.location import get_workspace_location


@lru_cache(maxsize=1024)
def is_in_workspace(workspace: str | None, cwd: str) -> bool:
    """Return whether `cwd` is in `workspace` or one of its git worktrees. Return True if `workspace` is None."""
    if workspace is None:
        return True
    if not PurePath(cwd).is_absolute():
        # Gemini CLI may store only the hash of the directory.
        return cwd == HASHED_DIRECTORY_PREFIX + hashlib.sha256(os.fsencode(workspace)).hexdigest()
    try:
        directories = (os.path.realpath(cwd), get_workspace_location(cwd).workspace or cwd)
    except OSError, ValueError:
        return False
    return any(PurePath(directory).is_relative_to(workspace) for directory in directories)
