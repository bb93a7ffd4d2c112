"""CLI processes that are killed at random, run out of disk space, or have their ledger replaced."""

import json
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from error_ledger import Ledger
from error_ledger.exchange.sync import sync
from tests.agents.mcp.test_server import connect_client
from tests.support.agent_environment import AgentEnvironment
from tests.support.commands import QUOTA_FIELDS, QUOTA_FLAGS, append_bytes, create_error_line, encode_jsonl, run_cli
from tests.support.faults import get_verified_error_texts
from tests.support.remotes import Repository

ROW_COUNT = 9000


def write_csv(path, row_count):
    path.write_text(
        "error,category,signal\n" + "".join(f"row {number},environment,silent\n" for number in range(row_count))
    )


def test_import_killed_at_random_completes_on_retry(workspace, tmp_path):
    write_csv(tmp_path / "t.csv", ROW_COUNT)
    rng, arguments = random.Random(1), ["import", "t.csv", "--ledger", workspace.path]
    for number in range(3):
        workspace.record(f"mine {number}", **QUOTA_FIELDS)
        size = workspace.path.stat().st_size
        with subprocess.Popen([sys.executable, "-m", "error_ledger", *arguments], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and workspace.path.stat().st_size == size:
                time.sleep(0.001)
            time.sleep(rng.random() * 0.03)
            process.kill()
        assert get_verified_error_texts(workspace)[: number + 1] == [f"mine {earlier}" for earlier in range(number + 1)]
    run_cli(*arguments)
    assert get_verified_error_texts(workspace)[3:] == sorted(f"row {number}" for number in range(ROW_COUNT))


def run_on_small_disk(directory, steps):
    """Run the shell `steps` with a 6 MB tmpfs at `directory`. `fill N` leaves N KB free, and "$@" is the CLI."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace for a small file system")
    script = f"""mkdir -p {directory}; mount -t tmpfs -o size=6m none {directory}
        fill() {{ cat /dev/zero > {directory}/filler 2>/dev/null; truncate -s "-$1K" {directory}/filler; }}
        "$@" record --what kept {" ".join(QUOTA_FLAGS)}
        {steps}
        cp data/errors.jsonl result.jsonl"""
    environment = os.environ | {"ERROR_LEDGER_PATH": "data/errors.jsonl"}
    result = run_cli(prefix=("unshare", "-rm", "sh", "-c", script, "sh"), env=environment)
    assert "Traceback" not in result.stderr
    return result


def test_import_reports_a_full_disk_and_completes_on_retry(tmp_path):
    write_csv(tmp_path / "t.csv", 4000)
    result = run_on_small_disk(
        "data", 'fill 900; "$@" import t.csv; echo "exit $?"; "$@" check; rm data/filler; "$@" import t.csv'
    )
    assert "No space left on device. Some rows may have been written" in result.stderr
    assert "exit 4" in result.stdout
    assert "2,000 already there" in result.stdout
    assert len(get_verified_error_texts(Ledger("result.jsonl"))) == 4001
    assert len((tmp_path / "result.jsonl").read_text().splitlines()) == 4001


@pytest.mark.parametrize(
    ("directory", "free_kb"), [("data", 100), ("home", 0), ("home", 100), ("home", 400), ("TMPDIR", 40)]
)
def test_sync_reports_a_full_disk_and_completes_on_retry(tmp_path, directory, free_kb):
    remote, other_ledger = Repository(tmp_path / "remote.git"), Ledger(tmp_path / "other.jsonl")
    rng = random.Random(1)
    append_bytes(
        other_ledger.path,
        encode_jsonl(*(create_error_line(f"E{number}", rng.randbytes(400).hex()) for number in range(1000))),
    )
    sync(other_ledger, remote.url)
    result = run_on_small_disk(
        directory, f'fill {free_kb}; "$@" sync remote.git; echo "exit $?"; rm {directory}/filler; "$@" sync remote.git'
    )
    assert "exit 4" in result.stdout
    assert "space" in result.stderr or "full" in result.stderr
    assert len(get_verified_error_texts(Ledger("result.jsonl"))) == 1001
    assert len(remote.read_lines()) == 1001
    assert len((tmp_path / "result.jsonl").read_text().splitlines()) == 1001


def test_mcp_server_reads_a_ledger_that_is_replaced_while_it_runs(tmp_path, monkeypatch):
    ledger = AgentEnvironment(tmp_path.resolve(), monkeypatch).ledger
    ledger.record("gateway refused red", **QUOTA_FIELDS)

    def replace_by_rename(data):
        (tmp_path / "new").write_bytes(data)
        os.replace(tmp_path / "new", ledger.path)

    def overwrite_preserving_size_and_mtime(data):
        before = ledger.path.stat()
        ledger.path.write_bytes(data)
        os.utime(ledger.path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def recreate_directory(data):
        shutil.rmtree(ledger.path.parent)
        ledger.path.parent.mkdir()
        ledger.path.write_bytes(data)

    replacements = {"tan": replace_by_rename, "ash": overwrite_preserving_size_and_mtime, "sky": recreate_directory}
    with connect_client() as session:
        old_word = "red"
        for new_word, replace_ledger in replacements.items():
            assert f"refused {old_word}" in session.call("query", category="provider_quota")
            replace_ledger(
                ledger.path.read_bytes().replace(f"refused {old_word}".encode(), f"refused {new_word}".encode())
            )
            response = session.call("query", category="provider_quota")
            assert f"refused {new_word}" in response
            assert f"refused {old_word}" not in response
            session.call("record", what=f"after {new_word}", category="environment")
            assert json.loads(ledger.path.read_text().splitlines()[-1])["what"] == f"after {new_word}"
            old_word = new_word
    assert get_verified_error_texts(ledger) == ["after ash", "after sky", "after tan", "gateway refused sky"]
