"""Contract tests of `sync`, run against both git and PostgreSQL."""

import json
import shutil
import sys
from itertools import chain, pairwise

import pytest

from error_ledger.capture.scan import scan
from error_ledger.core.jsonl import get_line_identity
from error_ledger.exchange.sync import batches, sync, transfer
from error_ledger.exchange.sync.remotes.git import GitRemote
from tests.recordings.replay import restore_history
from tests.support.commands import (
    append_bytes,
    create_error_line,
    encode_jsonl,
    read_stored_receipts,
    run_cli,
    run_cli_json,
)
from tests.support.remotes import (
    TOKEN,
    find_uncompressed_files_containing,
    get_folded_errors,
    get_line_texts,
    read_stored_lines,
    record_errors,
    start_worker,
)


def assert_line_counts(result, *, pulled, pushed):
    assert result.pulled == pulled
    assert result.pushed == pushed


def assert_up_to_date(*ledgers):
    for ledger in ledgers:
        assert_line_counts(sync(ledger), pulled=0, pushed=0)


def test_sync_appends_errors_updates_and_aliases(remote, first_ledger, second_ledger):
    [error_id] = record_errors(first_ledger, "额度已用完 \u2028 \0 '); DROP TABLE lines; --", recurrence="old")
    record_errors(second_ledger, "second", recurrence="new")
    original_content, inode = second_ledger.path.read_bytes(), second_ledger.path.stat().st_ino
    assert_line_counts(sync(first_ledger, remote.url), pulled=0, pushed=1)
    assert_line_counts(sync(second_ledger, remote.url), pulled=1, pushed=1)
    second_ledger.resolve(error_id, "pay")
    second_ledger.merge_recurrence("old", "new")
    assert_line_counts(sync(second_ledger), pulled=0, pushed=2)
    assert_line_counts(sync(first_ledger), pulled=3, pushed=0)
    assert_up_to_date(first_ledger, second_ledger)
    assert (
        sorted(read_stored_lines(first_ledger))
        == sorted(read_stored_lines(second_ledger))
        == sorted(remote.read_lines())
    )
    assert get_folded_errors(first_ledger) == get_folded_errors(second_ledger)
    assert second_ledger.path.read_bytes().startswith(original_content)
    assert second_ledger.path.stat().st_ino == inode


def test_pull_builds_the_index(remote, first_ledger, second_ledger):
    record_errors(first_ledger, "one")
    sync(first_ledger, remote.url)
    sync(second_ledger, remote.url)
    assert [path.name for path in second_ledger.path.parent.glob("*.sqlite")] == ["errors.jsonl.index.sqlite"]


def test_incremental_sync_parses_only_new_lines(remote, first_ledger, second_ledger, monkeypatch):
    record_errors(first_ledger, "old")
    sync(first_ledger, remote.url)
    sync(second_ledger, remote.url)
    record_errors(first_ledger, "new")
    parsed_lines, parse_record = [], batches.parse_sync_record

    def collect_and_parse(stream, raw_line, **options):
        parsed_lines.append(raw_line)
        return parse_record(stream, raw_line, **options)

    monkeypatch.setattr(batches, "parse_sync_record", collect_and_parse)
    assert_line_counts(sync(first_ledger), pulled=0, pushed=1)
    assert_line_counts(sync(second_ledger), pulled=1, pushed=0)
    assert_up_to_date(first_ledger, second_ledger)
    assert set(get_line_texts(parsed_lines)) == {"new"}


def test_concurrently_syncing_ledgers_converge(remote, create_ledger):
    ledgers = [create_ledger(f"m{number}") for number in range(8)]
    workers = [start_worker("record_and_sync", ledger.path, remote.url, ledger.path.parent.name) for ledger in ledgers]
    assert [process.wait() for process in workers] == [0] * 8
    for ledger in ledgers:
        sync(ledger)
        assert sorted(read_stored_lines(ledger)) == sorted(remote.read_lines())
        assert get_folded_errors(ledger) == get_folded_errors(ledgers[0])
    assert len(get_folded_errors(ledgers[0])) == 24
    assert len(set(remote.read_lines())) == 48
    assert len(remote.read_lines()) == 48


def test_concurrent_syncs_of_one_ledger_by_different_users_add_no_duplicates(
    remote, first_ledger, second_ledger, tmp_path, monkeypatch
):
    append_bytes(first_ledger.path, encode_jsonl(*(create_error_line(f"A{number}") for number in range(500))))
    append_bytes(second_ledger.path, encode_jsonl(*(create_error_line(f"B{number}") for number in range(500))))
    sync(second_ledger, remote.url)
    workers = []
    for user in ("one", "one", "two"):
        monkeypatch.setenv("HOME", str(tmp_path / user))
        workers.append(start_worker("sync_ledger", first_ledger.path, remote.url))
    assert [process.wait() for process in workers] == [0] * 3
    assert len(read_stored_lines(first_ledger)) == len(remote.read_lines()) == 1000


def test_receipts_are_synced_without_raw_output(remote, first_ledger, second_ledger):
    failing_script = "import sys; sys.exit('bash: frobnicate: command not found')"
    run_cli(
        "run",
        "--ledger",
        first_ledger.path,
        "--provider",
        "glm",
        "--",
        sys.executable,
        "-c",
        failing_script,
        expected_status=None,
    )
    [receipt] = read_stored_receipts(first_ledger)
    assert "frobnicate" in receipt.pop("error")
    assert sync(first_ledger, remote.url).pushed_receipts == 1
    assert sync(second_ledger, remote.url).pulled_receipts == 1
    assert read_stored_receipts(second_ledger) == [receipt]
    assert receipt in map(json.loads, remote.read_lines())
    assert sync(second_ledger).pushed_receipts == 0
    assert sync(first_ledger).pulled_receipts == 0


def test_errors_of_transcript_scanned_by_two_ledgers_are_counted_once(remote, first_ledger, second_ledger, tmp_path):
    for ledger in (first_ledger, second_ledger):
        scan(ledger, restore_history(ledger.path.parent / "copy", "claude", "login"))
    error_count = len(get_folded_errors(first_ledger))
    for ledger in (first_ledger, second_ledger, first_ledger):
        sync(ledger, remote.url)
    assert len(read_stored_lines(first_ledger)) == 2 * error_count > 0
    assert len(get_folded_errors(first_ledger)) == error_count
    assert get_folded_errors(first_ledger) == get_folded_errors(second_ledger)


def test_pushed_lines_are_redacted_and_keep_their_identity(remote, first_ledger, second_ledger):
    line_without_id = create_error_line("E1", f"bad key {TOKEN}")
    line_with_id = create_error_line("E2", f"bad key {TOKEN}", line_id="L2")
    append_bytes(
        first_ledger.path,
        encode_jsonl(
            line_without_id,
            line_with_id,
            *(create_error_line(f"E{suffix}", line_id=TOKEN[:-1] + suffix) for suffix in "34"),
        ),
    )
    sync(first_ledger, remote.url)
    sync(second_ledger, remote.url)
    assert TOKEN[:-1] not in "".join(remote.read_lines())
    line_ids = [json.loads(line)["line_id"] for line in read_stored_lines(second_ledger)]
    assert line_ids[:2] == [get_line_identity(line_without_id), "L2"]
    assert len(set(line_ids)) == 4
    assert_up_to_date(first_ledger, second_ledger)


def test_pulled_lines_are_validated_and_redacted(remote, first_ledger, second_ledger, notices):
    record_errors(first_ledger, "valid")
    sync(first_ledger, remote.url)
    secret_line, incomplete_line = encode_jsonl(
        create_error_line("E1", f"bad key {TOKEN}"), {"error_id": "E2"}
    ).splitlines()
    remote.insert_raw_lines(b"{torn", b"[1]", incomplete_line, secret_line, secret_line)
    result = sync(second_ledger, remote.url)
    assert_line_counts(result, pulled=2, pushed=0)
    assert result.skipped == 3
    assert get_line_texts(read_stored_lines(second_ledger)) == ["bad key [REDACTED]", "valid"]
    assert "Skipped 3 corrupt line(s) of the remote" in notices[0]


def test_lines_in_newer_format_are_unchanged_except_for_redaction(remote, first_ledger, second_ledger):
    newer_format_lines = [
        '{"v": 2, "kind": "error", "count": 123456789012345678901234567890, "what": "' + "long " * 9000 + '"}',
        '{"v":1,"kind":"vote","line_id":"V1","error_id":"E1"}',
        '{"v":3,"kind":"purge","line_id":"P1","error_id":"E1"}',
    ]
    append_bytes(
        first_ledger.path,
        "\n".join(newer_format_lines).encode() + b"\n" + encode_jsonl({"v": 2, "note": f"key {TOKEN}"}),
    )
    sync(first_ledger, remote.url)
    sync(second_ledger, remote.url)
    assert read_stored_lines(second_ledger)[:3] == newer_format_lines
    assert json.loads(read_stored_lines(second_ledger)[3])["note"] == "key [REDACTED]"
    assert_up_to_date(first_ledger, second_ledger)


def test_sync_skips_corrupt_lines_and_defers_incomplete_last_line(remote, first_ledger, notices):
    first_line, second_line, third_line = (
        encode_jsonl(create_error_line(name, name)) for name in ("one", "two", "three")
    )
    append_bytes(
        first_ledger.path,
        b"\xef\xbb\xbf"
        + first_line.replace(b"\n", b"\r\n")
        + b"<<<<<<< HEAD\n\n"
        + first_line
        + second_line
        + third_line[:30],
    )
    assert sync(first_ledger, remote.url).skipped == 1
    append_bytes(first_ledger.path, third_line[30:])
    assert sync(first_ledger).skipped == 0
    assert get_line_texts(remote.read_lines()) == ["one", "three", "two"]


def test_dry_run_pull_only_and_push_only_restrict_the_transfer(remote, first_ledger, second_ledger):
    record_errors(first_ledger, "a1")
    record_errors(second_ledger, "b1", "b2")
    assert_line_counts(sync(first_ledger, remote.url, dry_run=True), pulled=0, pushed=1)
    assert remote.read_lines() == []
    sync(first_ledger, remote.url)
    original_lines = read_stored_lines(second_ledger)
    assert_line_counts(sync(second_ledger, remote.url, dry_run=True), pulled=1, pushed=2)
    assert_line_counts(sync(second_ledger, remote.url, pull=False), pulled=0, pushed=2)
    assert read_stored_lines(second_ledger) == original_lines
    record_errors(second_ledger, "b3")
    assert_line_counts(sync(second_ledger, push=False), pulled=1, pushed=0)
    assert get_line_texts(remote.read_lines()) == ["a1", "b1", "b2"]
    assert_line_counts(sync(second_ledger), pulled=0, pushed=1)


def test_command_prints_line_counts(remote, first_ledger):
    record_errors(first_ledger, "one")
    result = run_cli("sync", remote.url, "--dry-run", "--ledger", first_ledger.path)
    assert result.stdout == f"{first_ledger.path} with {remote.url}: would pull 0 line(s), would push 1 line(s).\n"
    assert "No remote is saved" in run_cli("sync", "--ledger", first_ledger.path, expected_status=2).stderr
    output = run_cli_json("sync", remote.url, "--ledger", first_ledger.path)
    assert output["pushed"] == 1
    assert output["remote"] == remote.url


@pytest.mark.parametrize("earlier_texts", [[], ["earlier"]])
def test_push_in_worker_processes_redacts_secrets_and_skips_corrupt_lines(
    remote, first_ledger, second_ledger, monkeypatch, earlier_texts
):
    record_errors(second_ledger, *earlier_texts)
    sync(second_ledger, remote.url)
    environment_secret = "correct-Horse-7-battery"
    monkeypatch.setenv("SERVICE_PASSWORD", environment_secret)
    monkeypatch.setattr(transfer, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(transfer, "_MIN_PARALLEL_LINE_COUNT", 0)
    monkeypatch.setattr(transfer, "PARSE_BATCH_BYTES", 2000)
    texts = [f"rejected {TOKEN}", f"rejected {environment_secret}", *(f"disk {number} is full" for number in range(98))]
    lines = [create_error_line(f"E{number}", text) for number, text in enumerate(texts)]
    append_bytes(first_ledger.path, b'{"error_id": "torn\n' + encode_jsonl(*lines) + b'{"error_id": "partial')
    result = sync(first_ledger, remote.url, pull=False)
    assert result.pushed == 100
    assert result.skipped == 1
    assert sorted(get_line_texts(remote.read_lines())) == sorted(
        ["rejected [REDACTED]"] * 2 + texts[2:] + earlier_texts
    )
    assert sync(first_ledger, pull=False).pushed == 0


@pytest.fixture
def large_ledger(first_ledger, monkeypatch):
    """A ledger of 30 errors, each stored twice, that is pushed in several batches while it is scanned."""
    monkeypatch.setattr(transfer, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(GitRemote, "batch_bytes", 4000)
    append_bytes(first_ledger.path, encode_jsonl(*(create_error_line(f"E{number}") for number in range(30))) * 2)
    return first_ledger


def test_push_during_scan_sends_each_line_once(remote, large_ledger):
    assert_line_counts(sync(large_ledger, remote.url), pulled=0, pushed=30)
    assert len(remote.read_lines()) == 30
    assert_up_to_date(large_ledger)


def test_push_during_scan_parses_each_line_once(git_remote, large_ledger, monkeypatch):
    monkeypatch.setattr(transfer, "map_batches", lambda function, jobs, parallel: map_ahead(function, jobs))
    parsed_lines, parse_record = [], batches.parse_sync_record

    def map_ahead(function, jobs):
        """Read one job ahead, as the process pool does."""
        return (function(job) for job, _ in pairwise(chain(jobs, [None])))

    monkeypatch.setattr(
        batches, "parse_sync_record", lambda stream, raw: parsed_lines.append(raw) or parse_record(stream, raw)
    )
    sync(large_ledger, git_remote.url)
    assert b"".join(parsed_lines) == large_ledger.path.read_bytes()


def test_push_during_scan_never_sends_a_purged_line(git_remote, large_ledger, notices):
    append_bytes(large_ledger.path, encode_jsonl({"kind": "purge", "error_id": "E0", "ts": "2027-01-02T00:00:00Z"}))
    sync(large_ledger, git_remote.url, pull=False)
    assert [json.loads(line)["kind"] for line in git_remote.read_lines() if '"E0"' in line] == ["purge"]
    assert notices == []


def test_push_during_scan_merges_a_concurrent_push(git_remote, large_ledger, second_ledger):
    def push_once(description, completed, total):
        if not second_ledger.path.exists():
            record_errors(second_ledger, "concurrent")
            sync(second_ledger, git_remote.url)

    large_ledger.store.progress = push_once
    assert_line_counts(sync(large_ledger, git_remote.url), pulled=1, pushed=30)
    assert len(git_remote.read_lines()) == 31


def test_pull_in_worker_processes_redacts_secrets_and_skips_corrupt_lines(
    remote, first_ledger, second_ledger, monkeypatch
):
    monkeypatch.setattr(transfer, "_MIN_PARALLEL_BYTES", 0)
    record_errors(first_ledger, "harmless")
    sync(first_ledger, remote.url)
    leaked_line = encode_jsonl(create_error_line("E1", f"rejected {TOKEN}")).strip()
    remote.insert_raw_lines(b'{"error_id": "torn', leaked_line, leaked_line)
    result = sync(second_ledger, remote.url)
    assert_line_counts(result, pulled=2, pushed=0)
    assert result.skipped == 1
    assert get_line_texts(read_stored_lines(second_ledger)) == ["harmless", "rejected [REDACTED]"]
    assert_up_to_date(second_ledger)


def test_long_transfers_report_progress(remote, first_ledger, second_ledger):
    append_bytes(
        first_ledger.path, encode_jsonl(*(create_error_line(f"E{number}", "full " * 250) for number in range(4000)))
    )
    reports = []
    for ledger in (first_ledger, second_ledger):
        ledger.store.progress = lambda *report: reports.append(report)
        sync(ledger, remote.url)
    assert {description for description, completed, total in reports if 0 < completed < total} >= {
        "Pushing errors",
        "Pulling",
    }
    assert len(read_stored_lines(second_ledger)) == 4000


@pytest.mark.parametrize("loss", ["deleted", "garbage"])
def test_lost_state_causes_no_duplicates(remote, first_ledger, second_ledger, home_directory, loss):
    record_errors(first_ledger, "a1")
    record_errors(second_ledger, "b1")
    sync(second_ledger, remote.url)
    sync(first_ledger, remote.url)
    for path in [path for path in home_directory.rglob("*") if path.is_file()]:
        if loss == "deleted":
            path.unlink()
        else:
            path.write_bytes(b"garbage" * 1000)
    record_errors(first_ledger, "a2")
    assert_line_counts(sync(first_ledger, remote.url), pulled=0, pushed=1)
    assert get_line_texts(read_stored_lines(first_ledger)) == get_line_texts(remote.read_lines()) == ["a1", "a2", "b1"]


@pytest.mark.parametrize("change", ["deleted", "restored", "swapped for one of the same size"])
def test_replaced_local_file_pulls_its_missing_lines(remote, first_ledger, change):
    first_line, second_line, other_line = (
        encode_jsonl(create_error_line(name, name)) for name in ("one", "two", "six")
    )
    append_bytes(first_ledger.path, first_line + second_line)
    sync(first_ledger, remote.url)
    if change == "deleted":
        shutil.rmtree(first_ledger.path.parent)
    else:
        first_ledger.path.write_bytes(first_line if change == "restored" else first_line + other_line)
    sync(first_ledger)
    assert (
        get_line_texts(read_stored_lines(first_ledger))
        == get_line_texts(remote.read_lines())
        == sorted(["one", "two", *["six"] * ("swapped" in change)])
    )


@pytest.mark.parametrize("pull", [True, False])
@pytest.mark.parametrize("change", ["re-created", "restored"])
def test_lines_lost_by_remote_are_pushed_again(remote, first_ledger, second_ledger, change, pull):
    record_errors(first_ledger, "a1")
    sync(first_ledger, remote.url)
    reset_remote = remote.create_restore_function() if change == "restored" else remote.delete_all_lines
    record_errors(first_ledger, "a2")
    sync(first_ledger)
    reset_remote()
    record_errors(second_ledger, "b1", "b2", "b3")
    sync(second_ledger, remote.url)
    sync(first_ledger, pull=pull)
    assert get_line_texts(remote.read_lines()) == ["a1", "a2", "b1", "b2", "b3"]
    sync(first_ledger)
    assert get_line_texts(read_stored_lines(first_ledger)) == get_line_texts(remote.read_lines())


def test_purge_propagates_to_every_ledger_and_lines_never_return(remote, create_ledger):
    first_ledger, second_ledger, offline_ledger, new_ledger = map(create_ledger, ("first", "second", "offline", "new"))
    leaked_id, _ = record_errors(first_ledger, "the vault opens with swordfish", "harmless")
    for ledger in (first_ledger, second_ledger, offline_ledger):
        sync(ledger, remote.url)
    backup_content = second_ledger.path.read_bytes()
    get_folded_errors(second_ledger)
    offline_ledger.resolve(leaked_id, "stop saying swordfish")
    first_ledger.purge(leaked_id)
    sync(first_ledger)
    assert sync(second_ledger, dry_run=True).purged == 1
    assert second_ledger.path.read_bytes() == backup_content
    assert sync(second_ledger).purged == 1
    sync(offline_ledger, pull=False)
    assert "stop saying" not in "".join(remote.read_lines())
    second_ledger.path.write_bytes(backup_content)
    assert sync(new_ledger, remote.url).purged == 0
    for ledger in (offline_ledger, second_ledger, first_ledger, new_ledger):
        sync(ledger)
        assert not find_uncompressed_files_containing("swordfish", ledger.path.parent)
        assert sorted(json.loads(line)["kind"] for line in read_stored_lines(ledger)) == ["error", "purge"]
    assert_up_to_date(offline_ledger, second_ledger, first_ledger, new_ledger)


def test_pulled_purge_reports_local_copies_of_the_fix(remote, first_ledger, second_ledger, notices):
    [leaked_id] = record_errors(first_ledger, "the vault is shut", resolution="say swordfish", recurrence="vault")
    sync(first_ledger, remote.url)
    sync(second_ledger, remote.url)
    [copy_id] = record_errors(second_ledger, "the vault is shut", recurrence="vault")
    second_ledger.report(copy_id, "worked")
    assert first_ledger.purge(leaked_id).fix_copied_to == []
    sync(first_ledger)
    sync(second_ledger)
    assert sum(notice.endswith(f"purge each of them too: {copy_id}") for notice in notices) == 1
    second_ledger.purge(copy_id)
    for ledger in (second_ledger, first_ledger):
        sync(ledger)
        assert not find_uncompressed_files_containing("swordfish", ledger.path.parent)


def test_purge_of_unknown_error_does_not_rewrite_the_ledger(remote, first_ledger, second_ledger):
    first_ledger.purge(*record_errors(first_ledger, "swordfish"))
    record_errors(second_ledger, "mine")
    inode = second_ledger.path.stat().st_ino
    sync(first_ledger, remote.url)
    assert sync(second_ledger, remote.url).purged == 0
    assert second_ledger.path.stat().st_ino == inode
    assert len(read_stored_lines(second_ledger)) == 2
