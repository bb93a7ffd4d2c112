"""Import, export, purge and sync recover from an I/O error or a kill at each write, fsync and rename."""

import os

import pytest

from error_ledger import Ledger
from error_ledger.exchange.exporting import export_to_file
from error_ledger.exchange.importing import import_files
from error_ledger.exchange.sync import sync
from tests.support.commands import QUOTA_FIELDS, append_bytes, create_error_line, encode_jsonl
from tests.support.faults import (
    find_files_containing,
    get_verified_error_texts,
    interrupt_each_step,
    run_with_failure,
    run_with_kill,
)
from tests.support.remotes import Repository, get_line_texts

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
parametrize_interruption = pytest.mark.parametrize("interrupt", [run_with_failure, run_with_kill])
# Set SYNC_KILL_STRIDE=1 to interrupt a sync at every step.
STRIDE = int(os.environ.get("SYNC_KILL_STRIDE", 5))


def store_secret(ledger):
    """Store a secret that redaction does not detect in an error, an update, a receipt and the index."""
    error_id = ledger.record("log in with swordfish", **QUOTA_FIELDS, receipt_id="R1").error_id
    ledger.resolve(error_id, "type swordfish again")
    append_bytes(ledger.store.receipts.path, encode_jsonl({"line_id": "L", "receipt_id": "R1", "error": "swordfish"}))
    assert ledger.query("log in with swordfish").total == 1
    return error_id


@parametrize_interruption
def test_interrupted_import_completes_on_retry(workspace, tmp_path, interrupt):
    workspace.record("mine", **QUOTA_FIELDS)
    purged_id = workspace.record("purged text", **QUOTA_FIELDS).error_id
    purge = {"kind": "purge", "error_id": purged_id, "ts": "2027-01-02T00:00:00Z"}
    (tmp_path / "other.jsonl").write_bytes(
        encode_jsonl(create_error_line("A", "a"), purge, create_error_line("B", "b"))
    )

    def run_import():
        import_files(workspace, ["other.jsonl"], apply_purges=True)

    for succeeded in interrupt_each_step(interrupt, run_import, tmp_path):
        assert "mine" in get_verified_error_texts(workspace)
        if not succeeded:
            run_import()
        assert get_verified_error_texts(workspace) == ["a", "b", "mine"]
        assert len(workspace.path.read_bytes().splitlines()) == 4
        assert not find_files_containing("purged text", tmp_path)


@parametrize_interruption
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_interrupted_export_leaves_the_old_file_or_the_complete_new_file(workspace, tmp_path, interrupt, name):
    for what in "abc":
        workspace.record(what, **QUOTA_FIELDS)
    export_to_file(workspace, name)
    expected = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(b"old")
    for succeeded in interrupt_each_step(interrupt, lambda: export_to_file(workspace, name), tmp_path):
        assert (tmp_path / name).read_bytes() in ((expected,) if succeeded else (expected, b"old"))
        assert get_verified_error_texts(workspace) == ["a", "b", "c"]
        assert interrupt is run_with_kill or not list(tmp_path.glob(".out*"))


@parametrize_interruption
def test_interrupted_purge_preserves_other_errors_and_completes_on_retry(workspace, tmp_path, interrupt):
    workspace.record("kept", **QUOTA_FIELDS)
    error_id = store_secret(workspace)
    for succeeded in interrupt_each_step(interrupt, lambda: workspace.purge(error_id), tmp_path):
        assert get_verified_error_texts(workspace) in (["kept"], ["kept", "log in with swordfish"])
        if not succeeded:
            workspace.purge(error_id)
        assert not find_files_containing("swordfish", tmp_path)
        workspace.path.unlink()  # The ledger must be restored from the backup.
        assert get_verified_error_texts(workspace) == ["kept"]


def test_sync_with_a_failed_write_completes_on_retry(workspace, tmp_path):
    remote, other_ledger = Repository(tmp_path / "remote.git"), Ledger(tmp_path / "other.jsonl")
    other_ledger.record("theirs", **QUOTA_FIELDS)
    sync(other_ledger, remote.url)
    workspace.record("mine", **QUOTA_FIELDS)
    for succeeded in interrupt_each_step(run_with_failure, lambda: sync(workspace, remote.url), tmp_path, STRIDE):
        assert "mine" in get_verified_error_texts(workspace)
        if not succeeded:
            sync(workspace, remote.url)
        assert get_verified_error_texts(workspace) == ["mine", "theirs"]
        assert get_line_texts(remote.read_lines()) == ["mine", "theirs"]
        assert get_line_texts(workspace.path.read_text().splitlines()) == ["mine", "theirs"]


def test_purge_removes_the_secret_from_local_files_on_both_machines(workspace, tmp_path):
    notices = []
    remote, other_ledger = Repository(tmp_path / "remote.git"), Ledger(tmp_path / "other/", notify=notices.append)
    second_remote = Repository(tmp_path / "second.git")
    error_id = store_secret(workspace)
    for ledger in (workspace, other_ledger):
        sync(ledger, second_remote.url)
        sync(ledger, remote.url)
    assert len(find_files_containing("swordfish", tmp_path / "home")) == 4

    workspace.purge(error_id)
    assert not find_files_containing("swordfish", tmp_path / "project")
    assert len(find_files_containing("swordfish", tmp_path / "home")) == 2
    for round_number in range(2):
        other_ledger.record(f"later {round_number}", **QUOTA_FIELDS)
        for ledger in (workspace, other_ledger, workspace):
            sync(ledger)
        assert sorted(find_files_containing("swordfish", tmp_path)) == [remote.path, second_remote.path]
    assert get_verified_error_texts(workspace) == ["later 0", "later 1"]
    assert "swordfish" not in remote.run_git("log", "-p", "--all")
    assert not any("still contains" in notice for notice in notices)
    assert find_files_containing("later 1", tmp_path / "home")


def test_push_only_sync_removes_a_purged_line_from_its_cache(workspace, tmp_path):
    remote, push_only_ledger = (
        Repository(tmp_path / "remote.git"),
        Ledger(tmp_path / "runner/", notify=lambda message: None),
    )
    error_id = store_secret(workspace)
    sync(workspace, remote.url)
    sync(push_only_ledger, remote.url, pull=False)
    workspace.purge(error_id)
    sync(workspace)
    sync(push_only_ledger, pull=False)
    assert find_files_containing("swordfish", tmp_path) == [remote.path]
