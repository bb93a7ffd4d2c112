"""PostgreSQL-specific behaviour: commit order, roles, passwords and views."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from error_ledger.exceptions import StorageError
from error_ledger.exchange.sync import sync
from tests.support.commands import append_bytes, create_error_line, create_update_line, encode_jsonl, run_cli
from tests.support.postgres_server import PASSWORD
from tests.support.remotes import (
    find_uncompressed_files_containing,
    get_folded_errors,
    get_line_texts,
    read_stored_lines,
    record_errors,
)
from tests.support.waiting import wait_until

INSERT_LINE = "INSERT INTO error_ledger.lines (stream, line_id, line, kind, error_id) VALUES ('errors', %s, %s, %s, %s)"


def insert_line(connection, line):
    connection.execute(INSERT_LINE, [line["line_id"], json.dumps(line), line.get("kind", "error"), line["error_id"]])


def wait_until_done_or_blocked(database, push):
    wait_until(lambda: push.done() or database.execute_sql("SELECT 1 FROM pg_locks WHERE NOT granted"))


@pytest.mark.parametrize("transaction_end", ["commit", "rollback"])
def test_row_of_overlapping_transaction_is_not_missed(database, first_ledger, second_ledger, transaction_end):
    sync(second_ledger, database.url)
    record_errors(first_ledger, "quick")
    with ThreadPoolExecutor() as pool, database.open_connection() as slow_connection:
        insert_line(slow_connection, create_error_line("E1", "slow", line_id="L1"))
        push = pool.submit(sync, first_ledger, database.url)
        wait_until_done_or_blocked(database, push)
        # If ids could commit out of order, this sync would permanently skip the uncommitted row.
        sync(second_ledger)
        getattr(slow_connection, transaction_end)()
        push.result()
    for ledger in (first_ledger, second_ledger):
        sync(ledger)
        assert get_line_texts(read_stored_lines(ledger)) == (
            ["quick", "slow"] if transaction_end == "commit" else ["quick"]
        )


def test_line_pushed_concurrently_with_its_purge_is_discarded(database, first_ledger):
    sync(first_ledger, database.url)
    database.execute_sql(
        f"ALTER DATABASE {database.url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
    )
    [leaked_id] = record_errors(first_ledger, "swordfish")
    with ThreadPoolExecutor() as pool, database.open_connection() as slow_connection:
        insert_line(
            slow_connection, {"kind": "purge", "line_id": "P1", "error_id": leaked_id, "ts": "2027-01-02T00:00:00Z"}
        )
        push = pool.submit(sync, first_ledger)
        wait_until_done_or_blocked(database, push)
        slow_connection.commit()
        assert push.result().pushed == 0
    assert get_line_texts(database.read_lines()) == []
    assert sync(first_ledger).purged == 1


def test_role_with_only_insert_and_select_can_sync_and_purge(database, create_sync_role, first_ledger, second_ledger):
    psycopg = pytest.importorskip("psycopg")
    sync(first_ledger, database.url)
    url = create_sync_role()
    leaked_id, _ = record_errors(second_ledger, "swordfish", "harmless")
    sync(second_ledger, url)
    second_ledger.purge(leaked_id)
    sync(second_ledger, url)
    assert "swordfish" not in str(database.execute_sql("SELECT * FROM error_ledger.lines"))
    with psycopg.connect(url, autocommit=True) as connection:
        assert connection.execute("SELECT errors FROM error_ledger.errors_by_provider_day").fetchall() == [(1,)]
        for statement in ("DELETE FROM error_ledger.lines", "UPDATE error_ledger.lines SET line = ''"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


def test_saved_remote_reads_password_from_environment(
    database, create_sync_role, first_ledger, second_ledger, tmp_path, monkeypatch
):
    sync(first_ledger, database.url)
    url = create_sync_role()
    for url_variant in (url, url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"):
        result = run_cli("sync", url_variant, "--ledger", second_ledger.path, "--json")
        assert PASSWORD not in result.stdout + result.stderr
    assert not find_uncompressed_files_containing(PASSWORD, tmp_path)
    with pytest.raises(StorageError, match="PGPASSWORD"):
        sync(second_ledger)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    record_errors(second_ledger, "one")
    assert sync(second_ledger).pushed == 1


def test_role_without_create_privilege_gets_advice(database, first_ledger):
    database.execute_sql(f"CREATE ROLE early LOGIN PASSWORD '{PASSWORD}'")
    with pytest.raises(StorageError, match="owner must sync once"):
        sync(first_ledger, database.url.replace("owner", f"early:{PASSWORD}"))


def test_read_only_sync_creates_no_schema_and_newer_schema_is_rejected(database, first_ledger):
    sync(first_ledger, database.url, dry_run=True)
    sync(first_ledger, database.url, push=False)
    assert not database.execute_sql("SELECT 1 FROM pg_namespace WHERE nspname = 'error_ledger'")
    sync(first_ledger)
    database.execute_sql("INSERT INTO error_ledger.versions VALUES (2, now())")
    with pytest.raises(StorageError, match=r"version 2\. Upgrade"):
        sync(first_ledger)


def test_views_match_folded_errors(database, first_ledger):
    late_timestamp = "2027-01-03T23:30:00-02:00"
    read_lines = [
        create_error_line("MOVED", provider="glm"),
        create_update_line("MOVED", 2, provider="kimi", resolution="wait", resolution_status="workaround"),
        create_update_line("MOVED", 1, ts=late_timestamp, provider="ollama"),
        create_error_line("CLEARED", provider="glm", ts=late_timestamp, signal_source="silent"),
        create_update_line("CLEARED", 1, provider=None),
        create_error_line("WITHDRAWN", provider="glm"),
        create_update_line("WITHDRAWN", 1, retracted=True),
        create_error_line("RESTORED", provider="glm"),
        create_update_line("RESTORED", 1, retracted=True),
        create_update_line("RESTORED", 2, retracted=False),
        create_error_line("ERR-K-SEEN", line_id="S1"),
        create_error_line("ERR-K-SEEN", ts=late_timestamp, provider="glm", resolution="pay", line_id="S2"),
        create_error_line("TWICE", provider="glm", line_id="T1"),
        create_error_line("TWICE", provider="glm", line_id="T2"),
        create_update_line("TWICE", 1, of="T2", provider="kimi"),
        create_update_line("NOT-ARRIVED", 1, provider="kimi"),
    ]
    append_bytes(first_ledger.path, encode_jsonl(*read_lines))
    sync(first_ledger, database.url)
    columns = ("error_id", "provider", "category", "signal_source", "resolution_status")
    rows = database.execute_sql(f"SELECT {', '.join(columns)} FROM error_ledger.errors")
    assert Counter(rows) == Counter(tuple(map(entry.get, columns)) for entry in get_folded_errors(first_ledger))
    select_clause = "SELECT (day AT TIME ZONE 'UTC')::date::text, provider, errors, silent, unresolved"
    assert database.execute_sql(f"{select_clause} FROM error_ledger.errors_by_provider_day ORDER BY 1, 2") == [
        ("2027-01-01", "glm", 3, 0, 2),
        ("2027-01-01", "kimi", 2, 0, 1),
        ("2027-01-04", None, 1, 1, 1),
    ]


def test_failure_rates_use_receipts_and_exclude_cancellations(database, first_ledger):
    outcomes = ["ok", "ok", "ok", "failed", "cancelled"]
    receipts = [
        {"receipt_id": f"R{index}", "ts": "2027-01-02T09:00:00Z", "provider": "glm", "outcome": outcome}
        for index, outcome in enumerate(outcomes)
    ]
    receipts += [receipts[0] | {"receipt_id": unit, "unit": unit} for unit in ("session", "call")]
    append_bytes(first_ledger.store.receipts.path, encode_jsonl(*receipts, {"id": "TR-1", "ts": 5}))
    sync(first_ledger, database.url)
    rates = database.execute_sql("SELECT provider, runs, failed, failure_rate FROM error_ledger.runs_by_provider_day")
    assert rates == [("glm", 4, 1, 0.25)]


def test_values_that_postgresql_rejects_do_not_block_sync(database, first_ledger, second_ledger):
    unusual_lines = [
        create_error_line("NUL\0", provider="a\0b", line_id="x\0y"),
        create_error_line(
            "".join(f"{number} " for number in range(3000)), line_id="".join(f"{index} " for index in range(3000))
        ),
        create_error_line("WEEK", ts="2027-W01-1"),
        create_update_line("WEEK", 2**63 + 1, provider=["x"]),
        create_update_line("WEEK", True),
    ]
    append_bytes(first_ledger.path, encode_jsonl(*unusual_lines))
    assert sync(first_ledger, database.url).pushed == 5
    assert sync(second_ledger, database.url).pulled == 5
    assert sync(first_ledger).pulled == 0
    assert len(database.execute_sql("SELECT * FROM error_ledger.errors")) == 3


def test_sync_does_not_change_session_isolation_level(database, first_ledger, monkeypatch):
    from error_ledger.exchange.sync.remotes.postgres import PostgresRemote  # noqa: PLC0415 (psycopg is optional)

    database.execute_sql(
        f"ALTER DATABASE {database.url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
    )
    close, levels = PostgresRemote.close, []

    def read_level_then_close(remote):
        levels.extend(remote._connection.execute("SHOW default_transaction_isolation").fetchone())
        close(remote)

    monkeypatch.setattr(PostgresRemote, "close", read_level_then_close)
    record_errors(first_ledger, "one")
    assert sync(first_ledger, database.url).pushed == 1
    assert levels == ["serializable"]
