"""Sync with killed processes, stopped servers and unresponsive remotes."""

import os
import signal
import socket

import pytest

from error_ledger.exceptions import StorageError
from error_ledger.exchange.sync import sync
from tests.support.commands import append_bytes, create_error_line, encode_jsonl, run_cli
from tests.support.postgres_server import PASSWORD, find_free_port
from tests.support.remotes import find_uncompressed_files_containing, read_stored_lines, record_errors, start_worker

# Set SYNC_KILL_STRIDE to 1 to test a kill at every step.
KILL_STRIDE = int(os.environ.get("SYNC_KILL_STRIDE", 11))
URL_TEMPLATES = ["postgresql://ci:{password}@127.0.0.1:{port}/x", "http://ci:{password}@127.0.0.1:{port}/x.git"]


def test_sync_killed_at_any_step_is_completed_by_next_sync(remote, create_ledger):
    def kill_and_resume(step):
        local_ledger, peer_ledger = create_ledger(f"local{step}"), create_ledger(f"peer{step}")
        append_bytes(
            local_ledger.path,
            encode_jsonl(
                create_error_line("LEAK", "swordfish", receipt_id="R1"),
                *(create_error_line(f"A{index}", line_id=f"A{index}") for index in range(20)),
            ),
        )
        append_bytes(
            local_ledger.store.receipts.path, encode_jsonl({"line_id": "L", "receipt_id": "R1", "error": "swordfish"})
        )
        local_ledger.query("swordfish")  # Adds the secret to the index.
        purge_line = {"kind": "purge", "error_id": "LEAK", "ts": "2027-01-02T00:00:00Z"}
        append_bytes(
            peer_ledger.path, encode_jsonl(purge_line, *(create_error_line(f"B{index}") for index in range(20)))
        )
        sync(peer_ledger, remote.url)
        process = start_worker("sync_and_kill_at_step", local_ledger.path, remote.url, step)
        step_count = process.communicate()[0]
        assert process.returncode == (-signal.SIGKILL if step else 0)
        sync(local_ledger, remote.url)
        assert len(read_stored_lines(local_ledger)) == len(set(read_stored_lines(local_ledger))) == 41
        assert len(remote.read_lines()) == len(set(remote.read_lines())) == 42
        assert not find_uncompressed_files_containing("swordfish", local_ledger.path.parent)
        remote.delete_all_lines()
        return step_count

    for step in range(1, int(kill_and_resume(0)), KILL_STRIDE):
        kill_and_resume(step)


def test_truncated_line_is_pulled_again(remote, first_ledger, second_ledger):
    record_errors(first_ledger, "one", "two")
    sync(first_ledger, remote.url)
    append_bytes(second_ledger.path, first_ledger.path.read_bytes()[:-20])
    assert sync(second_ledger, remote.url).pulled == 1
    assert [line for line in read_stored_lines(second_ledger) if line.endswith("}")] == read_stored_lines(first_ledger)


# Each fraction is past the first batch.
@pytest.mark.parametrize(("phase", "fraction"), [("Pushing errors", 0.75), ("Pulling", 0.5)])
def test_server_crash_during_sync_causes_no_loss_or_duplicates(database, first_ledger, second_ledger, phase, fraction):
    append_bytes(
        first_ledger.path, encode_jsonl(*(create_error_line(f"E{number}", "full " * 100) for number in range(4500)))
    )

    def stop_server(description, completed, total):
        if description == phase and total * fraction < completed < total:
            database.server.stop()

    error_messages = []
    for ledger in (first_ledger, second_ledger):
        ledger.store.progress = stop_server
        try:
            sync(ledger, database.url)
        except StorageError as error:
            error_messages.append(str(error))
            database.server.start()
            assert 0 < len(database.read_lines() if ledger is first_ledger else read_stored_lines(second_ledger)) < 4500
        ledger.store.progress = None
        sync(ledger)
    assert len(error_messages) == 1
    assert "Nothing is lost" in error_messages[0]
    assert (
        len(set(read_stored_lines(second_ledger)))
        == len(read_stored_lines(second_ledger))
        == len(database.read_lines())
        == 4500
    )


def test_blocked_query_times_out(database, first_ledger):
    sync(first_ledger, database.url)
    with database.open_connection() as blocker:
        blocker.execute("LOCK error_ledger.lines")
        with pytest.raises(StorageError, match=r"no response for 0\.4s"):
            sync(first_ledger, timeout=0.05)


@pytest.mark.parametrize("url", URL_TEMPLATES)
def test_closed_port_exits_4_without_printing_password(url, first_ledger, tmp_path):
    record_errors(first_ledger, "one")
    port = find_free_port()
    result = run_cli("sync", url.format(password=PASSWORD, port=port), "--ledger", first_ledger.path, expected_status=4)
    assert "Could not reach" in result.stderr
    assert f"127.0.0.1:{port}" in result.stderr
    assert PASSWORD not in result.stdout + result.stderr
    assert not find_uncompressed_files_containing(PASSWORD, tmp_path)
    assert "No remote is saved" in run_cli("sync", "--ledger", first_ledger.path, expected_status=2).stderr


@pytest.mark.parametrize("url", [*URL_TEMPLATES, "git://127.0.0.1:{port}/x.git"])
def test_unresponsive_server_times_out(url, first_ledger):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(StorageError, match=r"Could not reach .*(no response for|timeout expired)"):
            sync(first_ledger, url.format(password=PASSWORD, port=listener.getsockname()[1]), timeout=2)
        # End of file shows that no git helper process still has the connection open.
        listener.settimeout(30)
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            while connection.recv(4096):
                pass


def test_missing_repository_exits_4(first_ledger):
    assert (
        "does not appear to be a git repository"
        in run_cli("sync", "nowhere", "--ledger", first_ledger.path, expected_status=4).stderr
    )
