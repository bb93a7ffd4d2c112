"""Check that Python's SQLite library has the features that the index uses."""

import sqlite3
from contextlib import closing
from functools import cache

from error_ledger.exceptions import StorageError

# The first release that accepts ON CONFLICT DO UPDATE without a conflict target.
MIN_SQLITE_VERSION = (3, 35, 0)
_EXTENSION_PROBES = {"FTS5": "CREATE VIRTUAL TABLE probe USING fts5(text)", "JSON": "SELECT * FROM json_each('[]')"}


@cache
def require_sqlite_features() -> None:
    """Raise StorageError if SQLite is older than `MIN_SQLITE_VERSION`, or lacks the FTS5 or JSON extension."""
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        raise _create_error(_format_version(sqlite3.sqlite_version_info))
    with closing(sqlite3.connect(":memory:")) as db:
        for extension, statement in _EXTENSION_PROBES.items():
            try:
                db.execute(statement)
            except sqlite3.OperationalError:
                raise _create_error(f"{sqlite3.sqlite_version} without {extension}") from None


def _format_version(version: tuple[int, int, int]) -> str:
    return ".".join(map(str, version))


def _create_error(actual: str) -> StorageError:
    return StorageError(
        f"error-ledger requires SQLite {_format_version(MIN_SQLITE_VERSION)} or later with the FTS5 and JSON"
        f" extensions, and this Python has SQLite {actual}. Upgrade SQLite, or use another build of Python."
    )
