"""`purge --text` followed by a sync removes aliases and receipts that contain the text from every copy."""

from pathlib import Path

import pytest

from error_ledger.exchange.importing import import_files
from error_ledger.exchange.sync import sync
from error_ledger.operations.receipts import add_receipts
from tests.support.commands import append_bytes, encode_jsonl, read_stored_receipts
from tests.support.remotes import (
    REF,
    find_uncompressed_files_containing,
    read_stored_lines,
    record_errors,
)

SECRET = "swordfish99"
ALIAS = {"kind": "alias", "ts": "2027-01-02T00:00:00Z", "old": f"login_{SECRET}", "new": "login"}


@pytest.fixture(autouse=True)
def leaked_lines(first_ledger):
    """Store the secret in two aliases and two receipts. One of each has no `line_id`."""
    record_errors(first_ledger, "harmless")
    append_bytes(first_ledger.path, encode_jsonl(ALIAS, ALIAS | {"line_id": "A1"}, ALIAS | {"old": "sign_in"}))
    add_receipts(first_ledger.store, [{"outcome": "ok", "run_id": run_id} for run_id in (f"job-{SECRET}", "job-2")])
    append_bytes(Path(first_ledger.store.receipts.path), encode_jsonl({"id": "TR-1", "task": SECRET, "stdout": "done"}))


def get_run_ids(ledger):
    return sorted(receipt["run_id"] for receipt in read_stored_receipts(ledger) if "run_id" in receipt)


@pytest.mark.parametrize("pull", [True, False])
def test_text_is_removed_from_the_remote_and_other_ledgers(remote, first_ledger, create_ledger, tmp_path, pull):
    second_ledger, new_ledger = create_ledger("second"), create_ledger("new")
    sync(first_ledger, remote.url)
    sync(second_ledger, remote.url)
    first_ledger.purge_text(SECRET)
    sync(first_ledger, pull=pull)
    assert SECRET not in str(remote.read_lines())
    assert sync(second_ledger).purged == 4
    for ledger in (new_ledger, first_ledger, second_ledger):
        assert sync(ledger, remote.url).purged == 0
        assert get_run_ids(ledger) == ["job-2", "job-[PURGED]"]
        assert len(read_stored_receipts(ledger)) == 3
        assert sum("sign_in" in line for line in read_stored_lines(ledger)) == 1
        assert ledger.query().total == 1
    assert SECRET not in str(remote.read_lines())
    assert find_uncompressed_files_containing(SECRET, tmp_path) == []


def test_text_is_removed_from_git_history(git_remote, first_ledger):
    sync(first_ledger, git_remote.url)
    first_ledger.purge_text(SECRET)
    sync(first_ledger)
    assert SECRET not in git_remote.run_git("log", "-p", "--text", REF)


def test_remote_rejects_purged_lines_from_a_ledger_that_only_pushes(remote, first_ledger, second_ledger):
    second_ledger.path.write_bytes(first_ledger.path.read_bytes())
    Path(second_ledger.store.receipts.path).write_bytes(Path(first_ledger.store.receipts.path).read_bytes())
    first_ledger.purge_text(SECRET)
    sync(first_ledger, remote.url)
    sync(second_ledger, remote.url, pull=False)
    assert SECRET not in str(remote.read_lines())


def test_two_ledgers_that_purge_the_same_text_keep_one_copy_of_each_receipt(remote, first_ledger, second_ledger):
    for ledger in (first_ledger, second_ledger):
        sync(ledger, remote.url)
    for ledger in (first_ledger, second_ledger):
        ledger.purge_text(SECRET)
    for ledger in (first_ledger, second_ledger, first_ledger):
        sync(ledger)
        assert get_run_ids(ledger) == ["job-2", "job-[PURGED]"]
        assert len(read_stored_receipts(ledger)) == 3


def test_rows_without_a_purge_key_are_deleted_by_the_owner(database, create_sync_role, first_ledger, notices):
    sync(first_ledger, database.url)
    # Release 0.1.0 inserted aliases and receipts without `error_id`.
    database.execute_sql("UPDATE error_ledger.lines SET error_id = NULL WHERE kind IN ('alias', 'receipt')")
    first_ledger.purge_text(SECRET)
    sync(first_ledger, create_sync_role())
    assert notices[-1].startswith("The remote still contains 4 purged line(s).")
    sync(first_ledger, database.url)
    assert SECRET not in str(database.execute_sql("SELECT * FROM error_ledger.lines"))


def test_import_does_not_restore_a_purged_alias(first_ledger, tmp_path):
    (copy := tmp_path / "copy.jsonl").write_bytes(first_ledger.path.read_bytes())
    first_ledger.purge_text(SECRET)
    assert import_files(first_ledger, [copy]).added == 0
    assert SECRET not in first_ledger.path.read_text()
