"""Disposable JSON cache files. A missing or corrupt cache changes no result."""

import contextlib
import os
from typing import Any

import orjson

from error_ledger.utils.files import open_data_file, write_atomically

# The exceptions that reading a missing or malformed cache can raise.
CORRUPT_CACHE_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError)


def load_cache(path: str) -> Any:
    """Return the JSON value at `path`. Raise one of `CORRUPT_CACHE_ERRORS` if it is missing or invalid."""
    if not os.path.isfile(path):
        raise FileNotFoundError(path)  # Opening a named pipe would block.
    with open(path, "rb", opener=open_data_file) as file:
        return orjson.loads(file.read())


def save_cache(path: str, value: object) -> None:
    with contextlib.suppress(OSError), write_atomically(path) as file:
        file.write(orjson.dumps(value))
