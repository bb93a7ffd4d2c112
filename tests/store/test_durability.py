"""Every acknowledged write survives concurrency, crashes and I/O errors."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

from error_ledger import Ledger, StorageError
from tests.support.commands import (
    QUOTA_FIELDS,
    QUOTA_FLAGS,
    UNPRIVILEGED_PREFIX,
    append_bytes,
    create_error_line,
    encode_jsonl,
    get_error_texts,
    run_cli,
    run_cli_json,
)

WRITER_SCRIPT = """
import sys
from error_ledger import Ledger
ledger = Ledger(lock_timeout=120)
for number in range(int(sys.argv[1])):
    evidence = [f"{index} {'x' * 15_000}" for index in range(number % 7)]
    recorded = ledger.record("entry", category="environment", signal_source="silent", evidence=evidence)
    print(recorded.error_id, flush=True)
    if number % 4 == 0:
        assert ledger.query(limit=0).total > number
"""
LOCK_HOLDER_SCRIPT = """
import sys, time
from error_ledger.store.lock import FileLock
with FileLock(sys.argv[1]).acquire(5):
    print("held", flush=True)
    time.sleep(120)
"""


def start_python(program, *arguments):
    return subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def test_32_processes_append_large_records_and_query_concurrently(ledger):
    writers = [start_python(WRITER_SCRIPT, 7) for _ in range(32)]
    acknowledged = [error_id for writer in writers for error_id in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [0] * 32
    stored = [json.loads(line)["error_id"] for line in ledger.path.read_bytes().splitlines()]
    assert sorted(stored) == sorted(acknowledged)
    assert len(set(stored)) == 32 * 7
    assert ledger.query().total == 32 * 7


def test_acknowledged_writes_survive_killed_writers(ledger):
    acknowledged = set()
    for round_number in range(8):
        writers = [start_python(WRITER_SCRIPT, 10**6) for _ in range(2)]
        acknowledged |= {writer.stdout.readline().strip() for writer in writers}
        time.sleep(round_number * 0.013)
        for writer in writers:
            writer.kill()
            acknowledged |= set(writer.stdout.read().split())
            writer.wait()
        assert acknowledged <= {entry["error_id"] for entry in ledger.errors()}
        assert ledger.query().total == ledger.check().errors


def test_line_truncated_at_any_byte_does_not_affect_other_lines(ledger):
    earlier, last = (
        encode_jsonl(create_error_line("E1", "earlier")),
        json.dumps(create_error_line("E2", "额度"), ensure_ascii=False).encode(),
    )
    for length in range(1, len(last)):
        ledger.path.write_bytes(earlier + last[:length])
        assert get_error_texts(ledger) == ["earlier"]
        ledger.record("later", **QUOTA_FIELDS)
        assert get_error_texts(ledger) == ["earlier", "later"]
        assert [finding.line for finding in ledger.check().findings if finding.kind == "damaged"] == [2]
        assert ledger.path.read_bytes().startswith(earlier + last[:length] + b"\n")


def test_partial_line_is_read_once_it_is_complete(ledger, notices):
    line = encode_jsonl(create_error_line("E1", "slow"))
    for chunk, expected in ((line[:20], []), (line[20:-1], ["slow"]), (b"\n", ["slow"])):
        append_bytes(ledger.path, chunk)
        assert get_error_texts(ledger) == expected
    assert len(notices) == 1


def test_write_commands_only_append(ledger):
    error_id = ledger.record("x", **QUOTA_FIELDS, recurrence="a").error_id
    commands = [
        ("record", "--what", "y", *QUOTA_FLAGS),
        ("resolve", error_id, "--resolution", "z"),
        ("resolve", error_id, "--failed"),
        ("amend", error_id, "--model", "m"),
        ("amend", "--merge-recurrence", "a", "b"),
    ]
    for number, command in enumerate(commands):
        append_bytes(ledger.path, encode_jsonl(create_error_line(f"pulled-{number}")))
        before = ledger.path.read_bytes()
        run_cli(*command)
        assert ledger.path.read_bytes().startswith(before + b"{")
    assert ledger.query().total == 7


def test_lock_timeout_writes_nothing_and_killed_process_releases_the_lock(ledger, monkeypatch):
    ledger.record("before", **QUOTA_FIELDS)
    monkeypatch.setenv("ERROR_LEDGER_LOCK_TIMEOUT", "0.2")
    with start_python(LOCK_HOLDER_SCRIPT, ledger.path) as holder:
        holder.stdout.readline()
        result = run_cli("record", "--what", "during", *QUOTA_FLAGS, expected_status=4)
        assert get_error_texts(ledger) == ["before"]
        holder.kill()
    assert "stayed locked" in result.stderr
    run_cli("record", "--what", "after", *QUOTA_FLAGS)
    assert get_error_texts(ledger) == ["after", "before"]


def test_write_that_exceeds_the_file_size_limit_is_rolled_back(ledger):
    ledger.record("before", **QUOTA_FIELDS)
    before = ledger.path.read_bytes()

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50,) * 2)

    result = run_cli("record", "--what", "x", *QUOTA_FLAGS, expected_status=4, preexec_fn=limit_file_size)
    assert "Nothing was recorded" in result.stderr
    assert ledger.path.read_bytes() == before
    assert run_cli_json("query", preexec_fn=limit_file_size)["total"] == 1


def test_write_exits_4_and_query_succeeds_on_a_full_disk(ledger):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace for a small file system")
    script = f"""mount -t tmpfs -o size=64k none data
        "$@" record --what kept {" ".join(QUOTA_FLAGS)}
        cat /dev/zero > data/filler
        "$@" record --what "$(printf '%9000s' lost)" {" ".join(QUOTA_FLAGS)}; echo "exit $?"
        "$@" query && "$@" check"""
    result = run_cli(prefix=("unshare", "-rm", "sh", "-c", script, "sh"))
    assert "No space left on device" in result.stderr
    for expected in ("exit 4", "symptom: kept", "1 error(s) in 1 line(s); damage: 0"):
        assert expected in result.stdout


def test_write_fails_and_query_succeeds_in_a_read_only_directory(ledger):
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1")))
    ledger.path.chmod(0o400)
    ledger.path.parent.chmod(0o500)
    assert (
        "Permission denied"
        in run_cli("record", "--what", "x", *QUOTA_FLAGS, expected_status=4, prefix=UNPRIVILEGED_PREFIX).stderr
    )
    assert run_cli_json("query", prefix=UNPRIVILEGED_PREFIX)["total"] == 1
    assert os.listdir(ledger.path.parent) == ["errors.jsonl"]


@pytest.mark.parametrize("call", ["open", "fsync", "replace", "unlink", "utime", "fchmod"])
def test_acknowledged_writes_survive_each_failing_system_call(repository, monkeypatch, call):
    original_function, ledger = getattr(os, call), Ledger.init(notify=lambda message: None)
    acknowledged = set()
    for failing_index in range(100):
        purged_id, calls = ledger.record("victim", **QUOTA_FIELDS).error_id, []

        def fail_once(*arguments, failing_index=failing_index, calls=calls, **options):
            calls.append(arguments)
            if len(calls) == failing_index + 1:
                raise OSError(5, "Input/output error")
            return original_function(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, fail_once)
            try:
                acknowledged.add(ledger.record("kept", **QUOTA_FIELDS).error_id)
                ledger.purge(purged_id)
                ledger.query()
            except StorageError as error:
                failure = str(error)
                assert "Input/output error" in failure
        assert {entry["error_id"] for entry in ledger.errors() if entry["what"] == "kept"} == acknowledged
        result = ledger.check()
        assert result.passes()
        assert result.errors == ledger.query().total
        if len(calls) <= failing_index:
            break
    assert 0 < failing_index < 99


def test_two_offline_ledgers_merge_without_an_id_collision(tmp_path):
    merged = tmp_path / "merged.jsonl"
    program = """
import os, sys
os.fsync = lambda descriptor: None
from error_ledger import Ledger
ledger = Ledger(sys.argv[1])
for _ in range(10_000):
    ledger.record("same text", category="environment", signal_source="silent")
"""
    for process, name in [(start_python(program, tmp_path / name), name) for name in ("a.jsonl", "b.jsonl")]:
        process.communicate()
        append_bytes(merged, (tmp_path / name).read_bytes())
    assert Ledger(merged).query().total == 20_000
    assert Ledger(merged).check().passes()
