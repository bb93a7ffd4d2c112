"""`scan`, on temporary home directories that contain the clients' recorded history."""

import json
import os
import sqlite3
import tempfile
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from benchmarks.transcripts import SESSION_COUNT, write_history
from error_ledger import Ledger
from error_ledger.capture.analysis.transcript import analyze_transcript
from error_ledger.capture.history import opencode_db
from error_ledger.capture.scan import scan
from error_ledger.clients.paths import find_opencode_databases
from error_ledger.exceptions import InvalidInput
from tests.recordings.replay import (
    CLIENTS,
    OLD_TIMESTAMP,
    encode_rows,
    get_recorded_stdout,
    load_recordings,
    restore_history,
)
from tests.support.commands import run_cli, run_cli_json, run_git
from tests.support.scanning import read_ledger_lines, scan_entries
from tests.support.sessions import fail_shell, write_session


@pytest.fixture
def home(monkeypatch):
    """The isolated home directory, which also contains the temporary directory."""
    home = Path.home()
    (home / "tmp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(home / "tmp"))
    return home


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger/errors.jsonl")


def write_lines(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_rows(rows))
    return path


def test_default_directories_are_scanned_and_second_scan_skips_them(home, ledger):
    for client in CLIENTS:
        restore_history(home, client, "login")
        restore_history(home, client, "sub_agent_dies")
    first = scan(ledger)
    assert sorted(entry["client"] for entry in ledger.errors()) == sorted(CLIENTS * 2)
    ledger_bytes = ledger.path.read_bytes()
    second = scan(ledger)
    assert first.added == 10
    assert second.added == 0
    assert second.read == 0
    assert second.unchanged == first.read
    ledger.path.with_name("errors.jsonl.scanned").write_text("not a cache")
    assert scan(ledger).found == 10
    assert ledger.path.read_bytes() == ledger_bytes


def test_deleting_ledger_invalidates_scan_cache(home, ledger):
    restore_history(home, "claude", "login")
    scan(ledger)
    ledger.path.unlink()
    assert scan(ledger).added == 1


def test_purged_error_is_not_added_again(home, ledger):
    restore_history(home, "claude", "login")
    scan(ledger)
    ledger.purge(next(ledger.errors())["error_id"])
    assert scan(ledger).added == 0
    assert list(ledger.errors()) == []


def test_entry_has_event_timestamp_and_line_number(home):
    (path,) = restore_history(home, "claude", "login")
    (entry,) = scan_entries(path)
    file, line = entry["evidence"][0].rsplit(":", 1)
    row = read_ledger_lines(path)[int(line) - 1]
    assert file == str(path)
    assert row["isApiErrorMessage"] is True
    assert entry["source"] == "scan"
    assert entry["ts"][:23] == row["timestamp"][:23]


@pytest.mark.parametrize("scenario", ["stall", "killed_in_tool"])
def test_stall_and_dangling_call_are_reported_only_after_session_ends(home, ledger, scenario, monkeypatch):
    (path,) = restore_history(home, "claude", scenario)
    path.touch()
    assert scan(ledger).added == 0
    assert scan(ledger).unchanged == 1
    monkeypatch.setattr("error_ledger.capture.history.source.IDLE_SECONDS", 0)
    assert scan(ledger).added == 1


def test_session_listed_by_claude_code_is_treated_as_running(home, ledger):
    (path,) = restore_history(home, "claude", "killed_in_tool")
    write_lines(home / ".claude/sessions/1.json", {"pid": os.getpid(), "sessionId": path.stem})
    assert scan(ledger).added == 0


def test_rescan_of_appended_transcript_adds_hint_to_entry(home, ledger):
    (path,) = restore_history(home, "claude", "tool_fixed")
    full_content = path.read_bytes()
    path.write_bytes(full_content[: full_content.index(b"touch reportlib")])
    assert scan(ledger).problems == []
    path.write_bytes(full_content)
    scan(ledger)
    (entry,) = ledger.errors()
    assert entry["hint"] == ["touch reportlib.py", "python3 -c '…'", "# changed: run `touch reportlib.py` first"]
    assert ledger.recall(entry["what"])[0].fix is None
    ledger.confirm_hint(entry["error_id"])
    assert "touch reportlib.py" in ledger.recall(entry["what"])[0].fix


@pytest.mark.parametrize("client", CLIENTS)
def test_workspace_ledger_includes_only_workspace_and_worktree_sessions(home, tmp_path, client):
    project, worktree = tmp_path / "app", tmp_path / "app-branch"
    project.mkdir()
    run_git("init", cwd=project)
    run_git("commit", "--allow-empty", "-m", "Start", cwd=project)
    run_git("worktree", "add", worktree, cwd=project)
    ledger = Ledger.init(project)
    restore_history(home, client, "tool_loop", project=tmp_path / "app2")
    report = scan(ledger)
    assert report.added == 0
    assert report.elsewhere == 1
    assert scan(ledger, all_workspaces=True).added == 1
    restore_history(home, client, "login", project=worktree / "src")
    assert scan(ledger).added == 1


def test_failures_excluded_by_since_are_added_by_later_scan(home, ledger):
    (path,) = restore_history(home, "claude", "login")
    path.write_text(path.read_text().replace('"timestamp":"20', '"timestamp":"19'))
    assert scan(ledger, since="2001-01-01").added == 0
    assert scan(ledger).added == 1


def test_dry_run_writes_nothing(home, ledger):
    restore_history(home, "claude", "login")
    assert scan(ledger, dry_run=True).added == 1
    assert not ledger.path.parent.exists()
    scan(ledger)
    restore_history(home, "codex", "login")
    assert scan(ledger, dry_run=True).added == scan(ledger).added == 1


def test_corrupt_file_is_reported_and_scan_continues(home, ledger):
    (path,) = restore_history(home, "claude", "login")
    path.write_bytes(b'{"type":"new-kind"}\n{"half\n\xff\xfe\n[1]\n' + path.read_bytes())
    path.with_name("noise.jsonl").write_bytes(b"\x00\x01\n")
    restore_history(home, "opencode", "login")[0].write_bytes(b"SQLite format 3\0" + b"x" * 5000)
    restore_history(home, "codex", "login")
    report = scan(ledger)
    assert report.added == 2
    assert len(report.problems) == 3
    assert f"{path}:2: not valid JSON" in report.problems


def test_oversized_row_is_skipped_without_dangling_call_finding(home, ledger):
    (path,) = restore_history(home, "claude", "healthy")
    path.write_bytes(path.read_bytes().replace(b'"content":"ok"', b'"content":"' + b"x" * 17_000_000 + b'"'))
    os.utime(path, (OLD_TIMESTAMP, OLD_TIMESTAMP))
    report = scan(ledger)
    assert ledger.query().total == 0
    assert len(report.problems) == 1


def test_format_is_detected_despite_extension_bom_and_crlf(home, tmp_path):
    (path,) = restore_history(home, "codex", "tool_fixed")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/notes.txt").write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert [entry["error_id"] for entry in scan_entries(tmp_path / "logs")] == [scan_entries(path)[0]["error_id"]]


@pytest.mark.parametrize("client", ["claude", "codex", "opencode", "gemini"])
def test_saved_output_and_transcript_produce_the_same_error(home, tmp_path, ledger, client):
    restore_history(home, client, "login")
    (tmp_path / "run.log").write_bytes(get_recorded_stdout(client, "login"))
    assert scan(ledger, [tmp_path / "run.log"]).added == 1
    assert scan(ledger).added == 0


def test_opencode_export_and_database_produce_the_same_error(home, tmp_path):
    (database,) = restore_history(home, "opencode", "login")
    tables = load_recordings("opencode")["login"]["database"]
    messages = [
        {
            "info": json.loads(message["data"]) | {"id": message["id"]},
            "parts": [json.loads(part["data"]) for part in tables["part"] if part["message_id"] == message["id"]],
        }
        for message in tables["message"]
    ]
    export = tmp_path / "export.json"
    export.write_text(json.dumps({"info": tables["session"][0], "messages": messages}, indent=2))
    (entry,) = scan_entries(export)
    assert entry["error_id"] == scan_entries(database)[0]["error_id"]
    assert messages[-1]["info"]["id"] in export.read_text().split("\n")[int(entry["evidence"][0].split(":")[-1]) - 1]


def test_opencode_database_is_not_modified_and_credential_table_is_denied(home, ledger):
    (path,) = restore_history(home, "opencode", "login")
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE credential (value)")
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert scan(ledger).added == 1
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    with opencode_db._open_database(str(path)) as database, pytest.raises(sqlite3.DatabaseError, match="prohibited"):
        database.execute("SELECT value FROM credential")


def test_open_database_is_read_including_its_wal(home, ledger):
    (path,) = restore_history(home, "opencode", "healthy")
    scan(ledger)
    with closing(sqlite3.connect(path)) as opencode:
        opencode.execute("SELECT * FROM session").fetchall()
        restore_history(home, "opencode", "login")
        report = scan(ledger)
    assert report.added == 1
    assert report.read == 1
    assert report.unchanged == 1


def test_failed_receipts_with_no_entry_are_added_once(home, tmp_path, ledger):
    quota = {"exit_code": 1, "error": "429 Too Many Requests", "provider": "kimi", "ts": "2026-05-01T10:00:00Z"}
    ignored_receipts = [
        {"id": "TR-002", "exit_code": 0, "error": None},
        {"id": "TR-003", "exit_code": 130, "error": "interrupted"},
        {"id": "TR-004", "exit_code": 1, "error": "FAILED tests/a.py::t - assert 0"},
    ]
    for run in ("r1", "r2", "r3"):
        write_lines(tmp_path / f"runs/{run}/receipts.jsonl", {"id": "TR-001"} | quota, *ignored_receipts)
    ledger.record("429 Too Many Requests", receipt_id="TR-001", run_id="r2")
    assert scan(ledger, [tmp_path / "runs"]).added == 2
    assert scan(ledger, [tmp_path / "runs"]).added == 0
    first, second, _ = ledger.errors()
    assert sorted(first["evidence"] + second["evidence"]) == [
        f"{tmp_path}/runs/{run}/receipts.jsonl:1" for run in ("r1", "r3")
    ]
    assert first["category"] == "provider_quota"
    assert first["provider"] == "kimi"
    assert first["receipt_id"] == "TR-001"
    assert first["ts"].startswith("2026-05-01T10:00")


def test_time_limit_analyzes_end_of_long_transcript(home):
    (path,) = restore_history(home, "claude", "login")
    first_line, remaining_lines = path.read_bytes().split(b"\n", 1)
    path.write_bytes(
        first_line + b"\n" + encode_rows([{"type": "filler", "text": "x" * 1000}]) * 2000 + remaining_lines
    )
    partial_entries, full_entries = (
        analyze_transcript(path, timeout=limit).result.build_entries("hook") for limit in (0, None)
    )
    assert partial_entries == full_entries != []


def test_missing_path_raises_and_unsupported_file_is_reported(home, tmp_path, ledger):
    with pytest.raises(InvalidInput, match="does not exist"):
        scan(ledger, ["absent"])
    (problem,) = scan(ledger, [write_lines(tmp_path / "other.jsonl", {"a": 1})]).problems
    assert "not a transcript" in problem


def test_scan_command_prints_summary_by_provider(home, ledger):
    restore_history(home, "claude", "other_model")
    restore_history(home, "kimi", "tool_fixed")
    preview = run_cli_json("scan", "--ledger", ledger.path, "--dry-run")
    assert [row["provider"] for row in preview["providers"]] == ["claude-zai", "kimi"]
    assert [row["count"] for row in preview["providers"]] == [1, 1]
    assert [row["silent"] for row in preview["providers"]] == [1, 0]
    result = run_cli("scan", "--ledger", ledger.path)
    assert result.stderr == ""
    assert "Added 2 error(s)" in result.stdout
    assert "claude-zai" in result.stdout


def test_codex_fork_does_not_duplicate_parent_failures(home):
    (parent,) = restore_history(home, "codex", "login")
    header, *rows = read_ledger_lines(parent)
    fork_id = "f" + header["payload"]["id"][1:]
    fork = header | {"payload": header["payload"] | {"id": fork_id, "session_id": fork_id}}
    write_lines(parent.with_name("fork.jsonl"), fork, header, *rows)
    assert len(scan_entries(parent.parent)) == 1


def test_failed_receipt_with_unclassified_or_missing_error_is_recorded(home, tmp_path):
    rows = [{"id": "a", "exit_code": 1, "error": "the flange is out of true"}, {"id": "b", "exit_code": 1}]
    entries = scan_entries(write_lines(tmp_path / "receipts.jsonl", *rows))
    assert [entry["category"] for entry in entries] == ["orchestration"] * 2
    assert [entry["classified_by"] for entry in entries] == ["fallback"] * 2


def test_interrupt_after_long_inactivity_is_stall(home):
    (path,) = restore_history(home, "codex", "ctrl_c")
    *rows, aborted = read_ledger_lines(path)
    write_lines(path, *rows, aborted | {"timestamp": "2999-01-01T00:00:00Z"})
    assert [entry["detector"] for entry in scan_entries(path)] == ["stall"]


def test_gemini_error_report_of_other_session_is_ignored(home):
    restore_history(home, "gemini", "login")
    (report,) = (home / "tmp").glob("gemini-client-error-*")
    report.write_text(report.read_text().replace("Bluebird", "Redwing"))
    assert scan_entries(home / ".gemini") == []


@pytest.mark.parametrize(("delay", "categories"), [(0.001, ["provider_auth"]), (1, ["provider_auth"]), (60, [])])
def test_gemini_error_report_matches_only_shortly_after_last_row(home, delay, categories):
    restore_history(home, "gemini", "login")
    (chat,) = home.glob(".gemini/tmp/*/chats/*.jsonl")
    (report,) = (home / "tmp").glob("gemini-client-error-*")
    report_time = datetime.fromisoformat(read_ledger_lines(chat)[-1]["$set"]["lastUpdated"]) + timedelta(seconds=delay)
    timestamp = report_time.strftime("%Y-%m-%dT%H-%M-%S-%f")[:-3]
    report.rename(report.with_name(f"gemini-client-error-Turn.run-sendMessageStream-{timestamp}Z.json"))
    assert [entry["category"] for entry in scan_entries(home / ".gemini")] == categories


def test_receipt_error_ids_determine_entry_id_and_whether_it_is_recorded(home, tmp_path):
    missing_entry_receipt = {
        "receipt_id": "a",
        "exit_code": 1,
        "error": "429 Too Many Requests",
        "error_ids": ["ERR-K-LOST"],
    }
    ignored_receipt = {"receipt_id": "b", "exit_code": 1, "program": "make", "error_ids": []}
    entries = scan_entries(write_lines(tmp_path / "receipts.jsonl", missing_entry_receipt, ignored_receipt))
    assert [entry["error_id"] for entry in entries] == ["ERR-K-LOST"]


def test_parallel_and_serial_scans_produce_the_same_entries(home, monkeypatch):
    for client in CLIENTS:
        restore_history(home, client, "sub_agent_dies")
        restore_history(home, client, "tool_fixed")
    (home / "list.jsonl").write_text("[1, 2]\n")
    write_lines(home / "receipts.jsonl", {"id": "TR-1", "exit_code": 1, "error": "429 Too Many Requests"})
    serial_entries = scan_entries(home)
    monkeypatch.setattr("error_ledger.capture.scan._MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr("error_ledger.capture.scan._JOB_BYTES", 1)
    assert [line | {"line_id": ""} for line in scan_entries(home)] == [
        line | {"line_id": ""} for line in serial_entries
    ]
    assert len(serial_entries) == 2 * len(CLIENTS) + 1


def test_benchmark_history_has_one_failure_per_session(home):
    write_history(home / "history", megabytes=1)
    for client in CLIENTS:
        entries = [entry for entry in scan_entries(home / f"history/{client}-1MB") if not entry.get("provisional")]
        assert [entry["client"] for entry in entries] == [client] * SESSION_COUNT
        assert [entry["category"] for entry in entries] == ["environment"] * SESSION_COUNT


@pytest.mark.parametrize("client", ["claude", "codex"])
@pytest.mark.parametrize("copy_count", [1, 2])
def test_subagent_failure_is_one_masked_error_with_or_without_its_transcript(home, ledger, client, copy_count):
    paths = restore_history(home / "original", client, "sub_agent_dies")
    (home / "copies").mkdir()
    transcripts = sorted(
        (path for path in paths if path.suffix == ".jsonl"), key=lambda path: ("agent-" in path.name, path.name)
    )
    for path, name in list(zip(transcripts, ["parent.log", "child.log"], strict=True))[:copy_count]:
        path.rename(home / "copies" / name)
    scan(ledger, [home / "copies"])
    (error,) = ledger.errors()
    assert error["detector"] == "masked_error"
    assert error["category"] == "provider_auth"


def test_reset_time_without_zone_uses_provider_time_zone(home):
    (path,) = restore_history(home, "claude", "login")
    limit = "API Error: 429 Quota exceeded. It resets at 2027-01-03 04:00:00"
    rows = read_ledger_lines(path)
    for row in rows:
        if row.get("isApiErrorMessage"):
            row["message"]["content"][0]["text"], row["apiErrorStatus"] = limit, 429
    result = analyze_transcript(write_lines(path, *rows)).result
    environs = [{}, {"ANTHROPIC_BASE_URL": "https://api.z.ai/api/anthropic"}]
    resets = [result.build_entries("hook", environ=environ)[0]["retry_at"][:16] for environ in environs]
    assert resets == ["2027-01-03T04:00", "2027-01-02T20:00"]
    receipt = {"id": "TR-1", "exit_code": 1, "error": limit, "provider": "zai", "ts": "2027-01-02T17:00:00Z"}
    assert scan_entries(write_lines(home / "receipts.jsonl", receipt))[0]["retry_at"][:16] == resets[1]


def test_opencode_db_variable_sets_database_path(home, monkeypatch):
    database_path = home / "moved[1].db"
    database_path.touch()
    monkeypatch.setenv("OPENCODE_DB", str(database_path))
    assert find_opencode_databases() == [str(database_path)]


@pytest.mark.parametrize(("start", "line_end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_truncated_ignorable_row_is_reported_without_stall_finding(home, start, line_end):
    path = restore_history(home, "kimi", "healthy")[0]
    rows = path.read_bytes().splitlines()
    truncated_index = max(index for index, row in enumerate(rows) if b'"step.begin"' in row)
    path.write_bytes(start + line_end.join([*rows[:truncated_index], rows[truncated_index][:90] + rows[-2], b""]))
    transcript = analyze_transcript(path)
    assert [finding.provisional for finding in transcript.result.findings] == [True]
    assert transcript.read_errors == [f"{path}:{truncated_index + 1}: not valid JSON"]


@pytest.mark.parametrize("indent", [None, 2])
def test_claude_verbose_json_and_stream_json_produce_the_same_entry(home, indent):
    rows = load_recordings("claude")["tool_fixed"]["stdout"]
    (home / "run.json").write_text(json.dumps(rows, indent=indent))
    (array_entry,), (jsonl_entry,) = scan_entries(home / "run.json"), scan_entries(write_lines(home / "run.log", *rows))
    assert array_entry["error_id"] == jsonl_entry["error_id"]
    assert array_entry["hint"] == jsonl_entry["hint"]


def test_utf_16_file_is_reported_with_its_encoding(home, ledger):
    (home / "run.jsonl").write_text(get_recorded_stdout("claude", "login").decode(), encoding="utf-16")
    (problem,) = scan(ledger, [home]).problems
    assert "run.jsonl:1: UTF-16" in problem


@pytest.mark.parametrize(("minutes", "detectors"), [(1, []), (11, ["stall"])])
def test_opencode_reply_aborted_after_long_inactivity_is_stall(home, minutes, detectors):
    (path,) = restore_history(home, "opencode", "stall")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "UPDATE message SET data = json_set(data, '$.error', json(?), '$.time.completed', time_created + ?)"
            " WHERE data LIKE '%assistant%'",
            ['{"name": "MessageAbortedError", "data": {"message": "Aborted"}}', minutes * 60_000],
        )
    assert [entry["detector"] for entry in scan_entries(path)] == detectors


def test_entry_has_the_answering_model_if_the_transcript_has_no_requested_model(tmp_path):
    path = write_session(tmp_path, 1, [fail_shell("just build", "bash: just: command not found", 127)])
    path.write_text(path.read_text().replace('"role": "assistant"', '"role": "assistant", "model": "glm-5"'))

    [entry] = scan_entries(path)

    assert entry["model"] == "glm-5"


@pytest.mark.parametrize(("filler", "invalid_line_number"), [(b"\n", 5_000_001), (b" \r\n", 5_000_001), (b"x\n", 1)])
def test_millions_of_lines_that_are_not_rows_keep_line_numbers(home, ledger, filler, invalid_line_number):
    (path,) = restore_history(home, "claude", "login")
    expected_line_number = int(scan_entries(path)[0]["evidence"][0].rpartition(":")[2]) + 5_000_001
    path.write_bytes(filler * 5_000_000 + b"invalid\n" + path.read_bytes())
    os.utime(path, (OLD_TIMESTAMP, OLD_TIMESTAMP))
    assert scan(ledger).problems == [f"{path}:{invalid_line_number}: not valid JSON"]
    [entry] = ledger.errors()
    assert entry["evidence"][0].endswith(f":{expected_line_number}")


def test_scan_summary_names_the_client_if_the_provider_is_unknown(home, ledger, tmp_path):
    path = write_session(tmp_path, 1, [fail_shell("shopctl up", "bash: shopctl: command not found", 127)])
    assert scan(ledger, [path]).clients == ["claude"]
