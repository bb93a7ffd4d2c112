"""The `project` of the host program."""

import os
from functools import lru_cache

from error_ledger.clients.project import get_project

# A lookup reads files and may run git, which is too slow for each of many failing calls.
_get_cached_project = lru_cache(maxsize=16)(get_project)


def get_current_project() -> str:
    """Return the project of the working directory, or "" if that directory was deleted."""
    try:
        return _get_cached_project(os.getcwd())
    except OSError:
        return ""
