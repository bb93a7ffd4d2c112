"""The hooks for the start and end of a session, hints, and failures that exit 0."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from error_ledger.reports.models import RunCounts
from error_ledger.reports.retro import retro
from tests.support.agent_environment import FIX, MISSING_MODULE, PROJECT_ID, create_failure_event
from tests.support.commands import create_error_line, read_stored_receipts
from tests.support.waiting import wait_until

QUOTA_ERROR = "API Error: 429 rate limit exceeded"


def get_timestamp(minutes):
    return (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()


def create_event(name, session="session-1", **fields):
    return {"hook_event_name": name, "session_id": session, "cwd": os.getcwd()} | fields


def append_turn(agent_environment, session, minutes, *, fails=False):
    """Append a prompt and its reply to a Claude Code transcript, and return the fields that identify it."""
    row = {"sessionId": session, "cwd": os.getcwd(), "timestamp": get_timestamp(minutes), "entrypoint": "cli"}
    message = {"id": f"m{minutes}", "role": "assistant", "stop_reason": "end_turn"}
    message |= {"model": "<synthetic>" if fails else "claude-sonnet-4-6"}
    message |= {"content": [{"type": "text", "text": QUOTA_ERROR if fails else "Done."}]}
    error_fields = {"isApiErrorMessage": True, "error": "rate_limit", "apiErrorStatus": 429} if fails else {}
    rows = [
        row | {"type": "user", "uuid": f"{session}u{minutes}", "parentUuid": None, "message": {"content": "Go."}},
        row | {"type": "assistant", "uuid": f"{session}a{minutes}", "message": message} | error_fields,
    ]
    path = agent_environment.home / f"{session}.jsonl"
    with path.open("a") as file:
        file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    return {"session": session, "transcript_path": str(path)}


def end_session(agent_environment, identity):
    receipt_count = len(read_stored_receipts(agent_environment.ledger))
    agent_environment.run_hook(create_event("SessionEnd", **identity))
    wait_until(lambda: len(read_stored_receipts(agent_environment.ledger)) > receipt_count, timeout=20)


def record_block(agent_environment, provider="claude", **fields):
    fields |= {"resolution": "Use the spare account", "resolution_status": "workaround"}
    agent_environment.ledger.record(QUOTA_ERROR, provider=provider, category="provider_quota", **fields)


def record_hint(agent_environment, session, step="./setup.sh", project=PROJECT_ID):
    hint = [step, f"# changed: ran `{step}` first"]
    agent_environment.ledger.record(MISSING_MODULE, hint=hint, session=session, project=project)


@pytest.mark.parametrize(
    ("client", "fields"),
    [
        ("claude", {"tool_response": {"stdout": MISSING_MODULE, "stderr": ""}}),
        ("opencode", {"tool_response": MISSING_MODULE, "exit_code": 0}),
        ("kimi", {"tool_output": MISSING_MODULE}),
        (
            "gemini",
            {
                "hook_event_name": "AfterTool",
                "tool_response": {"llmContent": f"Output: {MISSING_MODULE}\nProcess Group PGID: 40"},
            },
        ),
    ],
)
def test_failure_that_exits_0_is_recorded_with_its_identity(agent_environment, client, fields):
    event = create_event("PostToolUse", tool_name="Bash") | fields

    agent_environment.get_hook_reply(event | {"tool_input": {"command": "cat build.log | tail"}}, client)
    assert agent_environment.list_entries() == []
    agent_environment.get_hook_reply(event | {"tool_input": {"command": "python3 report.py 2>&1 | tail"}}, client)

    (entry,) = agent_environment.list_entries()
    assert entry["command"].startswith("python3 report.py")
    assert entry["tool"] == "Bash"
    assert entry["session"] == "session-1"
    assert entry["project"] == PROJECT_ID


def test_hint_is_labelled_unconfirmed_until_a_second_session_agrees(agent_environment):
    record_hint(agent_environment, "first")
    assert "unconfirmed hint: ./setup.sh" in agent_environment.run_hook(create_failure_event())

    record_hint(agent_environment, "second")
    assert "has a learned fix" in agent_environment.run_hook(create_failure_event())
    assert "./setup.sh" in agent_environment.run_hook(create_event("SessionStart"))


@pytest.mark.parametrize("fields", [{"step": "sudo ./setup.sh"}, {"project": "example.com/other/project"}], ids=str)
def test_guards_withhold_a_learned_fix_from_both_hooks(agent_environment, fields):
    for session in ("first", "second"):
        record_hint(agent_environment, session, **fields)

    assert "setup.sh" not in str(agent_environment.get_hook_reply(create_event("SessionStart")))
    assert "setup.sh" not in str(agent_environment.get_hook_reply(create_failure_event()))


def test_session_start_prints_nothing_without_a_recurring_problem(agent_environment):
    assert agent_environment.get_hook_reply(create_event("SessionStart")) == {}
    assert not agent_environment.ledger.exists()


def test_note_is_repeated_after_compaction_and_not_on_resume(agent_environment):
    for session in ("first", "second"):
        record_hint(agent_environment, session)
    note = agent_environment.run_hook(create_event("SessionStart", source="startup"))

    assert note == agent_environment.ledger.get_context(PROJECT_ID)
    assert agent_environment.run_hook(create_event("SessionStart", source="resume")) is None
    assert agent_environment.run_hook(create_event("SessionStart", source="compact")) == note


def test_kimi_fix_is_deferred_to_an_event_that_can_deliver_it(agent_environment):
    agent_environment.record_fix()
    error = {"code": "internal", "message": f"{MISSING_MODULE}\nCommand failed with exit code: 1."}
    success = create_event("PostToolUse", tool_name="Bash", tool_input={"command": "ls"}, agent_id="main")

    assert agent_environment.get_hook_reply(create_failure_event(error=error, agent_id="main"), "kimi") == {}
    assert agent_environment.get_hook_reply(success | {"tool_output": "😀" * 1000}, "kimi") == {}
    reply = agent_environment.get_hook_reply(success | {"tool_output": "report.py"}, "kimi")

    assert reply["hookSpecificOutput"]["updatedToolOutput"].startswith("report.py\n")
    assert FIX in reply["hookSpecificOutput"]["updatedToolOutput"]
    assert agent_environment.get_hook_reply(success | {"tool_output": "report.py"}, "kimi") == {}


def test_user_is_notified_once_that_their_provider_is_blocked(agent_environment):
    record_block(agent_environment, "claude-zai", client="claude")
    assert "systemMessage" not in agent_environment.get_hook_reply(create_event("SessionStart"))

    record_block(agent_environment, retry_at=get_timestamp(90))
    notice = agent_environment.get_hook_reply(create_event("UserPromptSubmit"))["systemMessage"]

    assert "claude is blocked until" in notice
    assert "Workaround: Use the spare account" in notice
    assert agent_environment.get_hook_reply(create_event("UserPromptSubmit")) == {}


def test_failed_turn_without_a_transcript_is_recorded_once_from_its_event(agent_environment):
    fields = {"error": "rate_limit", "last_assistant_message": QUOTA_ERROR}
    missing_path = str(agent_environment.home / "one.jsonl")

    agent_environment.run_hook(create_event("StopFailure", "one", transcript_path=missing_path, **fields))

    [entry] = wait_until(lambda: list(agent_environment.ledger.errors()), 20)
    assert entry["category"] == "provider_quota"
    assert entry["project"] == PROJECT_ID
    assert "429" in agent_environment.get_hook_reply(create_event("UserPromptSubmit", "one"))["systemMessage"]
    assert read_stored_receipts(agent_environment.ledger) == []

    end_session(agent_environment, append_turn(agent_environment, "one", 0, fails=True))

    assert [stored["error_id"] for stored in agent_environment.ledger.errors()] == [entry["error_id"]]


def test_failed_turn_is_recorded_at_the_next_prompt(agent_environment):
    identity = append_turn(agent_environment, "one", -1, fails=True)

    reply = wait_until(lambda: agent_environment.get_hook_reply(create_event("UserPromptSubmit", **identity)), 20)

    assert "429" in reply["systemMessage"]


@pytest.mark.parametrize(("reply_minutes", "is_blocked"), [(-20, True), (-5, False)])
def test_session_receipt_ends_a_block_only_if_its_reply_followed_the_error(
    agent_environment, reply_minutes, is_blocked
):
    end_session(agent_environment, append_turn(agent_environment, "failed", -10, fails=True))

    end_session(agent_environment, append_turn(agent_environment, "one", reply_minutes))

    assert bool(agent_environment.ledger.get_blocks()) == is_blocked


def test_resumed_session_counts_once_and_its_repeated_error_blocks_again(agent_environment):
    append_turn(agent_environment, "one", -30, fails=True)
    end_session(agent_environment, append_turn(agent_environment, "one", -20))
    assert agent_environment.ledger.get_blocks() == []

    end_session(agent_environment, append_turn(agent_environment, "one", -10, fails=True))

    assert len(agent_environment.ledger.get_blocks()) == 1
    assert [group.runs for group in retro(agent_environment.ledger).groups] == [RunCounts(1, 1)]


def test_session_without_an_end_event_is_analyzed_when_the_next_one_starts(agent_environment, monkeypatch):
    monkeypatch.setenv("ERROR_LEDGER_RUN_ID", "first")
    agent_environment.run_hook(create_event("SessionStart", **append_turn(agent_environment, "killed", -1)))
    monkeypatch.setenv("ERROR_LEDGER_RUN_ID", "second")

    agent_environment.run_hook(create_event("SessionStart", "next"))

    (receipt,) = wait_until(lambda: read_stored_receipts(agent_environment.ledger), timeout=20)
    assert receipt["session"] == "killed"
    assert receipt["run_id"] == "first"


def test_error_is_linked_to_the_problem_whose_hint_was_shown(agent_environment):
    what = "connection refused while connecting to postgres database server on localhost port 5432"
    lines = [
        create_error_line("E1", f"{what} retrying today", recurrence="other", hint=["make db"], project="elsewhere"),
        create_error_line("E2", what, recurrence="own", hint=["pg_ctl start"], project=PROJECT_ID),
    ]
    agent_environment.ledger.add_entries(lines)

    assert "pg_ctl start" in agent_environment.run_hook(create_failure_event(what))
    assert agent_environment.list_entries()[-1]["recurrence"] == "own"
