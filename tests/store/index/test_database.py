"""The index is a cache: after any change to it or to the ledger, results equal a replay of the ledger."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from error_ledger import Ledger
from error_ledger.exceptions import IndexNotReady
from error_ledger.store.index import database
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


@pytest.fixture
def index_path(ledger):
    """The index file of a ledger that is longer than one hash block."""
    ledger.path.write_bytes(
        encode_jsonl(
            create_error_line("E0", "aaaa"), *[create_error_line(f"E{n}", "filler " * 150) for n in range(1, 600)]
        )
    )
    assert ledger.query().total == 600
    return Path(ledger.store.index.path)


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("then_record", [True, False])
def test_replacement_with_the_same_size_and_mtime_is_detected(ledger, index_path, in_place, then_record):
    before = ledger.path.stat()
    target = ledger.path if in_place else ledger.path.with_name("swap")
    target.write_bytes(ledger.path.read_bytes().replace(b"aaaa", b"bbbb").replace(b'"E0"', b'"F0"'))
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    target.replace(ledger.path)
    if then_record:
        ledger.record("new", **QUOTA_FIELDS)
    assert ledger.show("F0").entry["what"] == "bbbb"


def test_touch_or_external_append_needs_no_rebuild(ledger, index_path):
    ledger.path.touch()
    append_bytes(ledger.path, encode_jsonl(create_error_line("pulled")))
    ledger.record("ours", **QUOTA_FIELDS)
    assert Ledger(wait_for_index=False).query().total == 602


def test_truncated_or_deleted_ledger_is_detected(ledger, index_path):
    ledger.path.write_bytes(encode_jsonl(create_error_line("E0", "aaaa")))
    assert get_error_texts(ledger) == ["aaaa"]
    ledger.path.unlink()
    assert get_error_texts(ledger) == []


def test_append_to_an_unterminated_line_makes_it_corrupt(ledger):
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1")).rstrip())
    assert ledger.query().total == 1
    append_bytes(ledger.path, encode_jsonl(create_error_line("E2")))
    assert ledger.query().total == 0
    assert ledger.check().errors == 0


def _overwrite_counts(index_path):
    with closing(sqlite3.connect(index_path)) as db, db:
        db.execute("UPDATE facet_counts SET count = 1")


@pytest.mark.parametrize(
    "corrupt_index",
    [
        Path.unlink,
        lambda index_path: index_path.write_bytes(b"garbage" * 1000),
        lambda index_path: os.truncate(index_path, index_path.stat().st_size // 2),
        lambda index_path: (index_path.unlink(), index_path.mkdir()),
        _overwrite_counts,
    ],
    ids=["deleted", "garbage", "truncated", "directory", "wrong count"],
)
def test_corrupt_index_does_not_change_results(ledger, index_path, corrupt_index):
    corrupt_index(index_path)
    assert ledger.query().total == 600
    run_cli("record", "--what", "new", *QUOTA_FLAGS)
    assert ledger.query().total == 601


def test_locked_index_does_not_fail_writes_or_queries(ledger, index_path):
    with closing(sqlite3.connect(index_path, isolation_level=None)) as db:
        db.execute("BEGIN EXCLUSIVE")
        run_cli("record", "--what", "new", *QUOTA_FLAGS, "--key", "k")
        assert run_cli_json("query")["total"] == 601
        with pytest.raises(IndexNotReady):
            Ledger(wait_for_index=False).query()


def test_stale_read_only_index_does_not_change_results(ledger, index_path):
    index_path.chmod(0o400)
    run_cli("record", "--what", "new", *QUOTA_FLAGS, prefix=UNPRIVILEGED_PREFIX)
    assert run_cli_json("query", prefix=UNPRIVILEGED_PREFIX)["total"] == 601


def test_symlink_at_the_index_path_is_not_followed(ledger, tmp_path):
    link_target = tmp_path / "victim"
    link_target.touch()
    Path(ledger.store.index.path).symlink_to(link_target)
    ledger.record("x", **QUOTA_FIELDS)
    assert ledger.query().total == 1
    assert link_target.read_bytes() == b""


def test_a_new_fingerprint_version_rebuilds_the_index(ledger, index_path, monkeypatch):
    assert Ledger(wait_for_index=False).query().total == 600
    monkeypatch.setattr(database, "FINGERPRINT_VERSION", -1)
    with pytest.raises(IndexNotReady):
        Ledger(wait_for_index=False).query()
    assert Ledger().query().total == 600


def test_large_build_reports_progress_and_does_not_block_writers(ledger):
    ledger.path.write_bytes(
        encode_jsonl(*[create_error_line(f"E{number}", padding="x" * 10_000) for number in range(1000)])
    )
    reports = []

    def report_progress(description, completed, total):
        if not reports:
            run_cli("record", "--what", "meanwhile", *QUOTA_FLAGS)
        reports.append(completed / total)

    assert Ledger(progress=report_progress).query().total == 1000
    assert sorted(reports) == reports
    assert reports[-1] == 1
    assert ledger.query().total == 1001


@pytest.mark.parametrize("report_count", [1, 4])
def test_index_is_rebuilt_after_a_killed_build(ledger, index_path, report_count):
    append_bytes(
        ledger.path, encode_jsonl(*[create_error_line(f"N{number}", padding="x" * 10_000) for number in range(1000)])
    )
    program = f"""
import os
from error_ledger import Ledger
seen = []
Ledger(progress=lambda *report: seen.append(report) or len(seen) < {report_count} or os.kill(os.getpid(), 9)).query()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert ledger.query().total == 1600


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_a_500_mb_ledger_with_a_15_mb_line_is_indexed_in_bounded_memory(ledger):
    line = encode_jsonl(create_error_line("E@", padding="x" * 10_000))
    with ledger.path.open("wb") as file:
        file.write(encode_jsonl(create_error_line("huge", "y" * 15 * 2**20)))
        file.writelines(line.replace(b"@", b"%d" % number) for number in range(50_000))
    program = """
from error_ledger import Ledger
print(Ledger().query(keyword="quota").total, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    ledger.path.unlink()
    total, peak_kb = map(int, result.stdout.split())
    assert total == 50_000
    assert peak_kb < 150_000
    assert "Skipped 1 damaged" in result.stderr
