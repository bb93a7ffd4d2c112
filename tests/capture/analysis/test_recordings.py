"""Replays of recorded client output and history: the expected findings, with the same ids in `run` and `scan`."""

import json
import tempfile
import time
from pathlib import Path

import pytest

from error_ledger.capture.analysis.stream import StreamAnalyzer
from error_ledger.capture.findings.finding import derive_finding_id
from error_ledger.capture.findings.policy import classify_tool_failure
from error_ledger.capture.history.session_lookup import match_findings_to_history
from tests.recordings.replay import CLIENTS, encode_rows, get_recorded_stdout, load_recordings, restore_history
from tests.support.scanning import scan_entries

# The detector name, or the category of an explicitly reported error.
EXPECTED = {
    "healthy": ["provisional"],
    "tool_fixed": ["environment"],
    "tool_loop": ["tool_loop"],
    "login": ["provider_auth"],
    "login_in_text_mode": ["provider_auth"],
    "rate_limit": ["provider_quota"],
    "empty_reply": ["empty_output"],
    "max_tokens": ["output_truncated"],
    "other_model": ["wrong_model"],
    "sub_agent_dies": ["masked_error"],
    "stall": ["stall"],
    "ctrl_c": [],
    "killed_in_tool": ["dangling_tool_call"],
    "prompt_blocked": ["zero_turns"],
}
# The scenarios that the client table in docs/detectors.md marks as undetectable.
NOT_IN_OUTPUT = {
    "codex": {"sub_agent_dies"},
    "opencode": {"other_model", "killed_in_tool"},
    "gemini": {"max_tokens"},
    "kimi": {"max_tokens", "other_model", "killed_in_tool"},
}
NOT_IN_HISTORY = {
    "codex": {"other_model", "stall"},
    "opencode": {"other_model", "stall"},
    "gemini": {"max_tokens", "other_model", "empty_reply", "stall", "prompt_blocked"},
    "kimi": {"other_model", "stall"},
}
CASES = [(client, scenario) for client in CLIENTS for scenario in load_recordings(client)]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The isolated home directory, which is also the working directory and contains the temporary directory."""
    home = Path.home()
    (home / "tmp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(home / "tmp"))
    monkeypatch.chdir(home)
    return home


def create_analyzer():
    return StreamAnalyzer(match_to_history=match_findings_to_history)


def replay_recording(client, scenario, home=None, chunk_size=1 << 20):
    recording, analyzer, output = (
        load_recordings(client)[scenario],
        create_analyzer(),
        get_recorded_stdout(client, scenario),
    )
    for start in range(0, len(output), chunk_size):
        analyzer.feed_stdout(output[start : start + chunk_size])
    analyzer.feed_stderr(recording["stderr"].encode())
    if home:
        restore_history(home, client, scenario, project=home, timestamp=time.time())
    stalled_for = 4 if scenario == "stall" else None
    return analyzer, analyzer.finish_analysis(
        recording["exit_status"], command=[client], stalled_for=stalled_for, interrupted=scenario == "ctrl_c"
    )


def get_labels(entries):
    return [
        entry.get("detector") or ("provisional" if entry.get("provisional") else entry["category"]) for entry in entries
    ]


@pytest.mark.parametrize(("client", "scenario"), CASES)
def test_live_output_produces_expected_findings(client, scenario):
    _, result = replay_recording(client, scenario)
    expected = [] if scenario in NOT_IN_OUTPUT.get(client, ()) else EXPECTED[scenario]
    killed = ["orchestration"] if scenario == "killed_in_tool" else []
    assert result.client == client
    assert get_labels(result.build_entries("run")) == killed + expected
    assert bool(result.failures) == bool(killed or (expected and scenario not in ("tool_fixed", "healthy")))


@pytest.mark.parametrize(("client", "scenario"), CASES)
def test_history_produces_expected_findings_without_prompt_text(client, scenario, home):
    restore_history(home, client, scenario)
    entries = scan_entries(home)
    expected = [] if scenario in NOT_IN_HISTORY.get(client, ()) else EXPECTED[scenario]
    assert get_labels(entries) == expected
    assert "Bluebird" not in str(entries)
    assert all(entry["evidence"][0].startswith(str(home)) for entry in entries)


@pytest.mark.parametrize(("client", "scenario"), CASES)
def test_run_and_scan_derive_the_same_id(client, scenario, home):
    _, result = replay_recording(client, scenario, home)
    history_directory = home / "stored"
    restore_history(history_directory, client, scenario)
    run_ids = {label: entry["error_id"] for entry in result.build_entries("run") for label in get_labels([entry])}
    scan_ids = {label: entry["error_id"] for entry in scan_entries(history_directory) for label in get_labels([entry])}
    for label in run_ids.keys() & scan_ids.keys():
        assert run_ids[label] == scan_ids[label]
    assert "Bluebird" not in str(result)


def get_run_and_scan_ids(analyzer, home, **exit_arguments):
    run_entries = analyzer.finish_analysis(**exit_arguments).build_entries("run", receipt_id="RUN-1")
    return [{entry["error_id"] for entry in entries} for entries in (run_entries, scan_entries(home / ".kimi-code"))]


@pytest.mark.parametrize("scenario", ["rate_limit", "empty_reply", "prompt_blocked"])
def test_text_mode_error_matches_history_entry_that_has_error_type(scenario, home):
    analyzer = create_analyzer()
    analyzer.feed_stderr(load_recordings("kimi")[scenario]["stderr"].encode())
    restore_history(home, "kimi", scenario, project=home, timestamp=time.time())
    run_ids, scan_ids = get_run_and_scan_ids(analyzer, home, exit_status=1, command=["kimi"])
    assert run_ids == scan_ids != set()


@pytest.mark.parametrize(
    ("command", "client"),
    [
        (["timeout", "1h", "/opt/bin/claude", "-p", "Fix it"], "claude"),
        (["npx", "-y", "opencode", "run", "Fix it"], "opencode"),
        (["/opt/my tools/kimi", "-p", "Fix it"], "kimi"),
        (["sh", "-c", "claude -p hi > out; make"], ""),
        (["which", "claude"], ""),
    ],
)
def test_text_mode_client_is_detected_behind_launcher(command, client):
    assert create_analyzer().finish_analysis(1, command=command).client == client


def test_run_stopped_before_printing_session_id_is_deduplicated(home):
    analyzer = create_analyzer()
    analyzer.feed_stdout(encode_rows(load_recordings("kimi")["tool_fixed"]["stdout"][:-1]))
    restore_history(home, "kimi", "tool_fixed", project=home, timestamp=time.time())
    run_ids, scan_ids = get_run_and_scan_ids(analyzer, home, exit_status=143, stopped=True)
    assert run_ids == scan_ids != set()


@pytest.mark.parametrize("client", ["claude", "opencode", "gemini", "kimi"])
@pytest.mark.parametrize("mismatch", ["directory", "time"])
def test_session_with_other_directory_or_earlier_time_is_not_matched(client, mismatch, home):
    project = home / "other" if mismatch == "directory" else home
    when = time.time() + (-60 if mismatch == "time" else 60)
    restore_history(home, client, "login_in_text_mode", project=project, timestamp=when)
    assert [finding.session for finding in replay_recording(client, "login_in_text_mode")[1].findings] == [""]


@pytest.mark.parametrize("client", ["claude", "opencode", "gemini", "kimi"])
def test_parallel_runs_with_the_same_error_get_the_ids_of_different_sessions(client, home):
    for scenario in ("login_in_text_mode", "login"):
        restore_history(home, client, scenario, project=home, timestamp=time.time() + 60)
    results = [replay_recording(client, "login_in_text_mode")[1] for _ in range(2)]
    run_ids = {entry["error_id"] for result in results for entry in result.build_entries("run", receipt_id="RUN-1")}
    assert len(run_ids) == 2
    assert run_ids == {entry["error_id"] for entry in scan_entries(home)}


@pytest.mark.parametrize("client", ["claude", "opencode", "gemini", "kimi"])
def test_script_that_calls_a_client_gets_the_id_from_its_history(client, home):
    recording = load_recordings(client)["login_in_text_mode"]
    analyzer = create_analyzer()
    analyzer.feed_stdout(recording["stdout"].encode() if recording["stdout"] else b"")
    analyzer.feed_stderr(recording["stderr"].encode())
    restore_history(home, client, "login_in_text_mode", project=home, timestamp=time.time() + 60)
    result = analyzer.finish_analysis(1, command=["./review.sh"])
    (entry,) = result.build_entries("run", receipt_id="RUN-1")
    assert [entry["error_id"]] == [scanned["error_id"] for scanned in scan_entries(home)]
    assert result.client == ""


@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
def test_hook_and_run_derive_the_same_id_for_failed_call(client):
    ids = set()
    for payload in load_recordings(client)["tool_fixed"]["hooks"]:
        response = payload.get("error") or payload["tool_response"]
        output = response["llmContent"] if client == "gemini" else response
        if finding := classify_tool_failure(
            payload["tool_input"]["command"], output, failed=client == "claude" or None
        ):
            ids.add(derive_finding_id(finding, client, payload["session_id"]))
    assert ids == {entry["error_id"] for entry in replay_recording(client, "tool_fixed")[1].build_entries("run")}


@pytest.mark.parametrize("client", CLIENTS)
def test_steps_before_success_are_stored_as_hint_not_resolution(client, home):
    restore_history(home, client, "tool_fixed")
    (entry,) = scan_entries(home)
    assert entry["hint"] == ["touch reportlib.py", "python3 -c '…'", "# changed: run `touch reportlib.py` first"]
    assert entry["resolution_status"] == "unresolved"
    assert entry.get("resolution") is None


@pytest.mark.parametrize("client", CLIENTS)
def test_findings_do_not_depend_on_chunk_size(client):
    single_chunk_findings, small_chunk_findings = (
        replay_recording(client, "tool_fixed", chunk_size=size)[1].findings for size in (1 << 20, 7)
    )
    assert [finding.key for finding in small_chunk_findings] == [finding.key for finding in single_chunk_findings] != []


@pytest.mark.parametrize("client", CLIENTS)
def test_has_no_reply_is_true_only_when_model_never_replied(client, home):
    rejected_analyzer, _ = replay_recording(client, "login", home)
    assert rejected_analyzer.has_no_reply
    assert rejected_analyzer.session
    for scenario in ("healthy", "killed_in_tool", "max_tokens", "sub_agent_dies"):
        assert not replay_recording(client, scenario)[0].has_no_reply


@pytest.mark.parametrize("client", CLIENTS)
def test_client_is_detected_after_unrelated_json_without_parsing_all_of_it(client, monkeypatch):
    parsed_lines, analyzer = [], create_analyzer()
    monkeypatch.setattr(
        "error_ledger.capture.analysis.stream.parse_row", lambda line: parsed_lines.append(line) or json.loads(line)
    )
    for _ in range(10):
        analyzer.feed_stdout(b'{"level":"info","session_id":"a","message":"starting"}\n' * 1000)
    analyzer.feed_stdout(get_recorded_stdout(client, "tool_loop"))
    assert get_labels(analyzer.finish_analysis(0).build_entries("run")) == ["tool_loop"]
    assert len(parsed_lines) < 300


@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
def test_may_have_side_effects_is_true_after_tool_call(client):
    stalled_analyzer, _ = replay_recording(client, "stall")
    killed_analyzer, _ = replay_recording(client, "killed_in_tool")
    assert stalled_analyzer.may_have_side_effects is False
    assert killed_analyzer.may_have_side_effects is True


@pytest.mark.parametrize(
    ("billed_models", "expected"),
    [(["claude-haiku-4-5"], ["wrong_model"]), (["claude-haiku-4-5", "claude-sonnet-4-6"], [])],
)
def test_fallback_model_is_detected_from_claude_model_usage(billed_models, expected):
    analyzer, result_row = create_analyzer(), load_recordings("claude")["healthy"]["stdout"][-1]
    analyzer.feed_stdout(
        json.dumps(result_row | {"modelUsage": {model: {"inputTokens": 9} for model in billed_models}}).encode()
    )
    result = analyzer.finish_analysis(0, command=["claude", "-p", "--model", "sonnet", "--fallback-model=haiku"])
    assert get_labels(result.build_entries("run")) == expected
