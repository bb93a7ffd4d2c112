"""An unsupported SQLite library fails queries with an error that states the requirement."""

import sqlite3

import pytest

from error_ledger import StorageError
from error_ledger.store.index.sqlite_support import require_sqlite_features
from tests.support.commands import QUOTA_FIELDS


@pytest.fixture(autouse=True)
def cleared_feature_cache():
    require_sqlite_features.cache_clear()


def test_old_sqlite_fails_a_query_and_still_allows_recording(ledger, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    error_id = ledger.record("disk full", **QUOTA_FIELDS).error_id
    assert error_id in ledger.path.read_text()
    with pytest.raises(StorageError, match=r"requires SQLite 3\.35\.0 or later .* has SQLite 3\.34\.1\."):
        ledger.query()


def test_sqlite_without_fts5_fails_a_query(ledger, monkeypatch):
    connect = sqlite3.connect

    class ConnectionWithoutFts5(sqlite3.Connection):
        def execute(self, sql, *parameters):
            return super().execute(sql.replace("USING fts5", "USING missing_module"), *parameters)

    monkeypatch.setattr(
        sqlite3, "connect", lambda *args, **kwargs: connect(*args, **kwargs, factory=ConnectionWithoutFts5)
    )
    with pytest.raises(StorageError, match="without FTS5"):
        ledger.query()
