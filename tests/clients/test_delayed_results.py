"""Failures that a client reports apart from their call, and session endings that are not failures."""

import json

import pytest

from error_ledger.capture.findings.factory import create_failure_finding
from error_ledger.clients.adapters.codex_calls import unwrap_shell_command
from error_ledger.clients.adapters.opencode import parse_error_events
from tests.support.scanning import scan_entries
from tests.support.transcript_rows import (
    MISSING_PROGRAM_OUTPUT,
    create_answer_row,
    create_call_rows,
    create_failure_rows,
    create_user_row,
    format_time,
    write_claude_session,
    write_codex_rollout,
    write_transcript,
)

RUNNING_OUTPUT = f"Wall time: 1\nProcess running with session ID 7\nOutput:\n{MISSING_PROGRAM_OUTPUT}\n"
EXITED_OUTPUT = "Wall time: 1\nProcess exited with code 127\nOutput:\n"
START_SCRIPT = 'text(await tools.exec_command({cmd: "shopctl up"}))'
POLL_SCRIPT = 'text(await tools.write_stdin({session_id: 7, chars: ""}))'
FAILED_RESULT = {"exit_code": 127, "output": MISSING_PROGRAM_OUTPUT}
INTERRUPT_ROW = create_user_row("[Request interrupted by user]") | {"timestamp": format_time(4000)}
BACKGROUND_ROWS = create_call_rows("start", "Command running in background with ID: b1.", command="shopctl up")


def format_script_output(*results):
    return "Script completed\nWall time 1\nOutput:\n" + "\n".join(map(json.dumps, results))


@pytest.mark.parametrize(
    "calls",
    [
        [("exec_command", {"cmd": "shopctl up"}, RUNNING_OUTPUT), ("write_stdin", {"session_id": 7}, EXITED_OUTPUT)],
        [("exec", START_SCRIPT, format_script_output(FAILED_RESULT))],
        [
            (
                "exec",
                f"text(await tools.exec_command({{cmd: 'ls'}})); {START_SCRIPT}",
                format_script_output({"exit_code": 0, "output": "a"}, FAILED_RESULT),
            )
        ],
        [
            ("exec", START_SCRIPT, format_script_output({"session_id": 7, "output": ""})),
            ("exec", POLL_SCRIPT, format_script_output(FAILED_RESULT)),
        ],
        [
            ("exec", START_SCRIPT, "Script running with cell ID 3\nWall time 1\nOutput:\n"),
            ("wait", {"cell_id": "3"}, format_script_output(FAILED_RESULT)),
        ],
    ],
)
def test_codex_command_fails_in_a_later_call_or_a_script(tmp_path, calls):
    (entry,) = scan_entries(write_codex_rollout(tmp_path / "rollout.jsonl", calls))
    assert entry["what"] == MISSING_PROGRAM_OUTPUT


@pytest.mark.parametrize(
    "calls",
    [
        [("exec", POLL_SCRIPT, format_script_output())] * 5,
        [("exec_command", {"cmd": "gh pr checks 3"}, "Process exited with code 0\nOutput:\npending")] * 5,
        [
            ("exec_command", {"cmd": "shopctl up"}, RUNNING_OUTPUT),
            ("write_stdin", {"session_id": 7, "chars": "\x03"}, EXITED_OUTPUT),
        ],
    ],
)
def test_polling_and_ctrl_c_are_not_failures(tmp_path, calls):
    assert scan_entries(write_codex_rollout(tmp_path / "rollout.jsonl", calls)) == []


@pytest.mark.parametrize(
    "command",
    [
        [r"C:\Program Files\PowerShell\7\pwsh.exe", "-NoProfile", "-Command", "npm run build"],
        ["cmd.exe", "/c", "npm", "run", "build"],
        r'"C:\\Windows\\powershell.exe" -Command "npm run build"',
    ],
)
def test_windows_shell_is_unwrapped(command):
    assert unwrap_shell_command(command) == "npm run build"


@pytest.mark.parametrize(
    "rows",
    [
        [
            *BACKGROUND_ROWS,
            *create_call_rows(
                "read",
                f"<exit_code>127</exit_code><output>{MISSING_PROGRAM_OUTPUT}</output>",
                name="TaskOutput",
                task_id="b1",
            ),
        ],
        [
            *BACKGROUND_ROWS,
            create_user_row(
                "<task-notification><task-id>b1</task-id><status>failed</status>"
                "<summary>Background command failed with exit code 127</summary></task-notification>"
            ),
            *create_call_rows("read", f"     1\t{MISSING_PROGRAM_OUTPUT}", name="Read", file_path="/tasks/b1.output"),
        ],
        [
            create_answer_row(),
            {
                "type": "system",
                "subtype": "stop_hook_summary",
                "hookErrors": [
                    f"Failed with non-blocking status code: {MISSING_PROGRAM_OUTPUT}",
                    "Run the tests first",
                ],
            },
        ],
        create_failure_rows()[::-1],
    ],
    ids=["task output", "output file", "hook", "result before call"],
)
def test_claude_failure_is_reported_apart_from_its_call(tmp_path, rows):
    (entry,) = scan_entries(write_claude_session(tmp_path / "session.jsonl", [create_user_row(), *rows]))
    assert entry["what"] == MISSING_PROGRAM_OUTPUT


@pytest.mark.parametrize(
    ("rows", "detector"),
    [([], "stall"), ([INTERRUPT_ROW], "stall"), (create_failure_rows()[:1], "dangling_tool_call")],
)
def test_abrupt_end_is_a_failure_only_in_a_headless_session(tmp_path, rows, detector):
    path, rows = tmp_path / "session.jsonl", [create_user_row(), *rows]
    assert scan_entries(write_claude_session(path, rows)) == []
    (entry,) = scan_entries(write_claude_session(path, rows, entrypoint="sdk-cli"))
    assert entry["detector"] == detector


def test_call_without_result_is_not_dangling_if_the_session_continued(tmp_path):
    rows = [create_user_row(), create_failure_rows()[0], create_answer_row()]
    assert scan_entries(write_claude_session(tmp_path / "session.jsonl", rows, entrypoint="sdk-cli")) == []


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [
        ({"cause": {"code": "ConnectionRefused"}}, "ConnectionRefused"),
        ({"status": 529, "error": {"error": {"type": "overloaded_error", "message": "Overloaded"}}}, "529 overloaded"),
    ],
)
def test_cause_of_abandoned_retries_is_recorded(tmp_path, error, expected_text):
    rows = [create_user_row(), *[{"type": "system", "subtype": "api_error", "error": error}] * 3, INTERRUPT_ROW]
    (entry,) = scan_entries(write_claude_session(tmp_path / "session.jsonl", rows))
    assert expected_text in entry["what"]
    assert "detector" not in entry


@pytest.mark.parametrize(("reason", "expected_count"), [("MAX_TURNS", 1), ("GOAL", 0)])
def test_gemini_subagent_at_its_turn_limit_is_recorded(tmp_path, reason, expected_count):
    response = {"output": f"Subagent 'reviewer' finished.\nTermination Reason: {reason}\nResult:\nPartial"}
    call = {
        "id": "1",
        "name": "invoke_agent",
        "status": "success",
        "result": [{"functionResponse": {"response": response}}],
    }
    rows = [{"sessionId": "a", "projectHash": "0"}, {"id": "m", "type": "gemini", "toolCalls": [call]}]
    assert len(scan_entries(write_transcript(tmp_path / "chat.jsonl", rows))) == expected_count


def test_opencode_vendor_code_is_stored_without_changing_the_key():
    data = {"message": "Request rejected", "statusCode": 429}
    body = json.dumps({"error": {"code": "1113", "message": "Request rejected"}, "input": "a prompt"})
    plain, detailed = (
        create_failure_finding(*parse_error_events({"name": "APIError", "data": data | fields}))
        for fields in ({}, {"responseBody": body})
    )
    assert detailed.what == 'Request rejected (HTTP 429)\n{"error":{"code":"1113"}}'
    assert detailed.key == plain.key


def test_invalid_token_count_does_not_discard_the_call(tmp_path):
    rows = create_failure_rows()
    rows[0]["message"]["usage"]["input_tokens"] = "9"
    assert len(scan_entries(write_claude_session(tmp_path / "session.jsonl", rows))) == 1
