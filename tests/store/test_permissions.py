"""Owners and modes of data files, atomic output, and the index of a read-only ledger."""

import json
import os
import resource
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from error_ledger import Ledger
from error_ledger.store.index.paths import get_cached_index_path, is_index_writable
from tests.support.commands import (
    QUOTA_FIELDS,
    QUOTA_FLAGS,
    UNPRIVILEGED_PREFIX,
    create_error_line,
    encode_jsonl,
    run_cli,
    run_cli_json,
    run_git,
)
from tests.support.waiting import wait_until

OWNER_ID, GROUP_ID = 60001, 60000
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing a file's owner requires root")


def create_data_files():
    """Create the ledger, receipts, locks, index, backup and caches of the current repository. Return their paths."""
    existing_paths = set(Path().rglob("*"))
    ledger = Ledger.init()
    error_id = ledger.record("first", **QUOTA_FIELDS).error_id
    run_cli("run", "--", "true")
    run_cli("purge", error_id)
    run_cli("status")
    ledger.query()
    paths = set(Path().rglob("*")) - existing_paths
    assert {"errors.jsonl", "receipts.jsonl", "errors.jsonl.index.sqlite"} <= {path.name for path in paths}
    return paths


def test_data_files_are_private_by_default(repository):
    for path in create_data_files():
        if ".jsonl" in path.name:
            assert stat.S_IMODE(path.stat().st_mode) == 0o600, path


@requires_root
def test_files_created_by_root_belong_to_the_directory_owner(repository):
    for path in (repository, repository / ".git"):
        os.chown(path, OWNER_ID, GROUP_ID)
    for path in create_data_files():
        assert path.stat().st_uid == OWNER_ID, path


@requires_root
def test_sync_state_created_by_root_belongs_to_the_home_owner(ledger, tmp_path):
    home = tmp_path / "home"
    os.chown(home, OWNER_ID, GROUP_ID)
    run_git("init", "--bare", "remote.git")
    ledger.record("first", **QUOTA_FIELDS)
    run_cli("sync", str(tmp_path / "remote.git"))
    assert list(home.rglob("remote.json"))
    for path in home.rglob("*"):
        assert path.stat().st_uid == OWNER_ID, path


def test_files_in_a_setgid_group_writable_directory_are_group_writable(repository):
    for path in (repository, repository / ".git"):
        path.chmod(0o2775)
    for path in create_data_files():
        assert path.stat().st_mode & 0o060 == 0o060, path


@requires_root
def test_group_member_does_not_update_an_index_owned_by_another_user():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o2777)
        (index_path := Path(directory, "index")).touch()
        index_path.chmod(0o666)
        os.seteuid(OWNER_ID)
        try:
            assert not is_index_writable(str(index_path))
        finally:
            os.seteuid(0)


@pytest.mark.parametrize("command", ["retro", "export"])
def test_failed_output_write_preserves_the_previous_file(ledger, tmp_path, command):
    ledger.record("first", **QUOTA_FIELDS)
    (output_directory := tmp_path / "output").mkdir()
    output_path = output_directory / "report.csv"
    run_cli(command, "--output", str(output_path))
    expected = output_path.read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) - 1, len(expected) - 1))

    result = run_cli(command, "--output", str(output_path), expected_status=4, preexec_fn=limit_file_size)
    assert "report.csv" in result.stderr
    assert output_path.read_bytes() == expected
    assert os.listdir(output_directory) == ["report.csv"]


def test_retro_writes_to_a_device(ledger):
    ledger.record("first", **QUOTA_FIELDS)
    assert "provider_quota" in run_cli("retro", "--format", "json", "--output", "/dev/stdout").stdout


@pytest.mark.parametrize("has_stale_index", [False, True])
def test_hook_builds_a_cached_index_for_a_read_only_ledger(ledger, has_stale_index):
    message = "connect ECONNREFUSED 127.0.0.1:5432"
    if has_stale_index:
        ledger.record("first", **QUOTA_FIELDS)
        ledger.query()
    with ledger.path.open("ab") as file:
        file.write(
            encode_jsonl(*(create_error_line(f"E{index}", message, resolution="start the db") for index in range(1000)))
        )
    ledger.path.chmod(0o400)
    ledger.path.parent.chmod(0o500)
    event = {"hook_event_name": "PostToolUseFailure", "tool_name": "Bash", "error": f"Exit code 1\n{message}"}
    command = [*UNPRIVILEGED_PREFIX, str(Path(sys.executable).with_name("error-ledger-hook")), "claude"]
    wait_until(lambda: "start the db" in subprocess.check_output(command, input=json.dumps(event), text=True))


@pytest.mark.parametrize("is_read_only", [False, True])
def test_cached_index_drops_purged_text_on_next_use(ledger, tmp_path, is_read_only):
    error_id = ledger.record("zebrafish leaked", **QUOTA_FIELDS).error_id
    run_cli("record", "--what", "second", *QUOTA_FLAGS)
    ledger.store.index.delete_files()
    ledger.path.parent.chmod(0o500)
    run_cli("query", prefix=UNPRIVILEGED_PREFIX)
    cached_index = Path(get_cached_index_path(str(ledger.path)))
    assert b"zebrafish" in cached_index.read_bytes()

    ledger.path.parent.chmod(0o700)
    run_cli("purge", error_id, env=os.environ | {"HOME": str(tmp_path / "other_home")})
    ledger.path.parent.chmod(0o500 if is_read_only else 0o700)

    assert run_cli_json("query", prefix=UNPRIVILEGED_PREFIX)["total"] == 1
    assert not cached_index.exists() or b"zebrafish" not in cached_index.read_bytes()
