"""Retries, session resumption and fallbacks under `--recover`."""

import json
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from error_ledger.clients.resume import CONTINUE_PROMPT
from error_ledger.utils.timestamps import parse_timestamp
from tests.recordings.replay import get_recorded_stdout, load_recordings
from tests.support.cli_environment import NO_BALANCE, RATE_LIMIT, STALL_OPTIONS, get_recorded_output, wait_for_process

RECOVER_OPTIONS = ("--recover", "--backoff", "10ms")
CLAUDE_ARGUMENTS = ("-p", "the task", "--output-format", "stream-json", "--verbose")
RATE_LIMIT_RESPONSE, SUCCESS_RESPONSE = ("", RATE_LIMIT, 1), ("answer", "", 0)


def build_interrupted_response(client="claude", message=None):
    """Return the output of a run that called a tool and then hit a rate limit."""
    tool_call_rows, rate_limit_output = (
        load_recordings(client)[name]["stdout"] for name in ("tool_fixed", "rate_limit")
    )
    markers = {"claude": '"tool_result"', "codex": '"item.completed", "item": {"id": "item_0", "type": "command'}
    last_index = next(
        index
        for index, row in enumerate(tool_call_rows)
        if markers[client] in json.dumps(row) or "exit_code" in str(row)
    )
    rows = tool_call_rows[: last_index + 1] + [
        row | {"session_id": tool_call_rows[last_index].get("session_id")} for row in rate_limit_output[-2:]
    ]
    text = "".join(json.dumps(row) + "\n" for row in rows)
    return text.replace("API Error: Request rejected (429)", message or "API Error: 429"), "", 1


def test_recovery_waits_for_reset_and_resolves_only_current_error(cli_environment):
    earlier_error_id = cli_environment.ledger.record(
        f"{RATE_LIMIT}, retry after 1s", resolution="Ask for a higher tier"
    ).error_id
    command = cli_environment.create_fake_client("job", ("", f"{RATE_LIMIT}, retry after 1s", 1), SUCCESS_RESPONSE)
    result = cli_environment.run_command(*RECOVER_OPTIONS, "--rerun", "--probe", "true private", command, "private")
    assert result.returncode == 0
    assert result.stdout == b"answer"
    earlier_error, error = cli_environment.read_errors()
    assert parse_timestamp(cli_environment.read_receipts()[1]["ts"]) >= parse_timestamp(error["retry_at"])
    assert earlier_error["error_id"] == earlier_error_id
    assert earlier_error["resolution"] == "Ask for a higher tier"
    assert error["resolution_status"] == "resolved"
    assert "stated reset" in error["resolution"]
    assert cli_environment.ledger.recall(error["what"])[0].fix == "Ask for a higher tier"
    assert "private" not in cli_environment.ledger_path.read_text()


def test_plain_command_is_not_restarted_without_rerun(cli_environment):
    result = cli_environment.run_command(
        *RECOVER_OPTIONS, cli_environment.create_fake_client("job", RATE_LIMIT_RESPONSE, SUCCESS_RESPONSE)
    )
    assert result.returncode == 1
    assert cli_environment.attempt_count == 1
    assert b"--rerun" in result.stderr


def test_wrapper_script_is_restarted_only_with_client_option(cli_environment):
    command = cli_environment.create_fake_client(
        "nightly.sh", *[get_recorded_output("claude", "rate_limit")] * 2, get_recorded_output("claude", "healthy")
    )
    assert cli_environment.run_command(*RECOVER_OPTIONS, command).returncode == 1
    assert cli_environment.attempt_count == 1
    assert cli_environment.run_command(*RECOVER_OPTIONS, "--client", "claude", command).returncode == 0
    assert cli_environment.attempt_count == 3


def test_session_with_work_is_resumed_without_prompt_or_input(cli_environment):
    command = cli_environment.create_fake_client(
        "claude", build_interrupted_response(), get_recorded_output("claude", "healthy")
    )
    assert cli_environment.run_command(*RECOVER_OPTIONS, command, *CLAUDE_ARGUMENTS, input=b"a diff").returncode == 0
    resume_arguments = [
        "-p",
        *CLAUDE_ARGUMENTS[2:],
        "--resume",
        cli_environment.read_receipts()[0]["session"],
        CONTINUE_PROMPT,
    ]
    assert cli_environment.read_file("arguments.2").splitlines() == resume_arguments
    assert cli_environment.read_file("input.1") == "a diff"
    assert cli_environment.read_file("input.2") == ""


def test_continue_prompt_is_used_after_later_attempt_without_reply(cli_environment):
    command = cli_environment.create_fake_client(
        "claude",
        build_interrupted_response(),
        get_recorded_output("claude", "rate_limit"),
        get_recorded_output("claude", "healthy"),
    )
    assert cli_environment.run_command(*RECOVER_OPTIONS, command, *CLAUDE_ARGUMENTS).returncode == 0
    assert cli_environment.read_file("arguments.3").splitlines()[-1] == CONTINUE_PROMPT


def test_gemini_is_restarted_after_discarding_unanswered_session(cli_environment):
    stdout, stderr, status = get_recorded_output("gemini", "rate_limit")
    rate_limit_output = (stdout.replace(b"retry after", b"see"), stderr, status)
    command = cli_environment.create_fake_client("gemini", rate_limit_output, get_recorded_output("gemini", "healthy"))
    assert cli_environment.run_command(*RECOVER_OPTIONS, command, "-o", "stream-json", "-p", "task").returncode == 0
    assert cli_environment.read_file("arguments.2") == cli_environment.read_file("arguments.1")


def test_gemini_is_restarted_after_stall_in_first_reply(cli_environment):
    initial_rows = get_recorded_stdout("gemini", "stall").splitlines(keepends=True)[:2]
    partial_reply = b'{"type":"message","role":"assistant","content":"The","delta":true}\n'
    command = cli_environment.create_fake_client(
        "gemini", (b"".join([*initial_rows, partial_reply]), "", 0), get_recorded_output("gemini", "healthy")
    )
    (cli_environment.directory / "response.1.sh").write_text("sleep 60")
    result = cli_environment.run_command(*RECOVER_OPTIONS, *STALL_OPTIONS, command, "-o", "stream-json", "-p", "task")
    assert result.returncode == 0
    assert cli_environment.read_file("arguments.2") == cli_environment.read_file("arguments.1")
    assert [error["detector"] for error in cli_environment.ledger.query().errors] == ["stall"]


def test_gemini_is_not_restarted_after_stall_if_format_omits_tool_calls(cli_environment):
    command = cli_environment.create_fake_client("gemini", ("", "", 0))
    (cli_environment.directory / "response.1.sh").write_text("sleep 60")
    result = cli_environment.run_command(*RECOVER_OPTIONS, *STALL_OPTIONS, command, "-o", "json", "-p", "task")
    assert result.returncode == 124
    assert cli_environment.attempt_count == 1


def test_expected_file_from_earlier_attempt_is_accepted(cli_environment):
    command = cli_environment.create_fake_client(
        "claude", build_interrupted_response(), get_recorded_output("claude", "healthy")
    )
    (cli_environment.directory / "response.1.sh").write_text("echo {} > out.json")
    result = cli_environment.run_command(
        *RECOVER_OPTIONS, "--expect", "out.json", "--expect", "never.json", command, *CLAUDE_ARGUMENTS
    )
    assert result.returncode == 3
    assert [error["evidence"][0] for error in cli_environment.read_errors() if "detector" in error] == ["never.json"]


def test_client_without_session_is_restarted_only_if_model_never_replied(cli_environment):
    command = cli_environment.create_fake_client(
        "claude",
        get_recorded_output("claude", "rate_limit"),
        build_interrupted_response(),
        get_recorded_output("claude", "healthy"),
    )
    result = cli_environment.run_command(*RECOVER_OPTIONS, command, *CLAUDE_ARGUMENTS, "--no-session-persistence")
    assert result.returncode == 1
    assert cli_environment.attempt_count == 2
    assert cli_environment.read_file("arguments.2") == cli_environment.read_file("arguments.1")


@pytest.mark.parametrize("redirect", ["cat prompt | {}", "{} < prompt"])
def test_each_attempt_reads_same_input(cli_environment, redirect):
    (cli_environment.directory / "prompt").write_text("a long prompt\n" * 50_000)
    command = cli_environment.create_fake_client("job", RATE_LIMIT_RESPONSE, RATE_LIMIT_RESPONSE, SUCCESS_RESPONSE)
    result = cli_environment.run_shell(redirect.format(f"RUN {' '.join(RECOVER_OPTIONS)} --rerun {command}"))
    assert result.returncode == 0
    for number in (1, 2, 3):
        assert cli_environment.read_file(f"input.{number}") == cli_environment.read_file("prompt")
    assert len(cli_environment.read_errors()) == 1


def test_oversized_input_is_relayed_once_and_not_replayed(cli_environment):
    result = cli_environment.run_command(
        *RECOVER_OPTIONS,
        "--rerun",
        cli_environment.create_fake_client("job", RATE_LIMIT_RESPONSE, SUCCESS_RESPONSE),
        input=b"x" * 20_000_000,
    )
    assert cli_environment.attempt_count == 1
    assert len(cli_environment.read_file("input.1")) == 20_000_000
    assert b"16 MB" in result.stderr


@pytest.mark.parametrize(
    "message",
    ["API Error: 401 Invalid API key", f"{NO_BALANCE}, retry after 1s", "API Error: 400 prompt is too long", "boom"],
)
def test_non_retryable_error_is_not_retried(cli_environment, message):
    result = cli_environment.run_command(
        *RECOVER_OPTIONS, "--rerun", cli_environment.create_fake_client("job", ("", message, 5), SUCCESS_RESPONSE)
    )
    assert result.returncode == 5
    assert cli_environment.attempt_count == 1


def test_max_attempts_limits_attempts_and_leaves_error_unresolved(cli_environment):
    result = cli_environment.run_command(
        *RECOVER_OPTIONS,
        "--rerun",
        "--max-attempts",
        "3",
        cli_environment.create_fake_client("job", RATE_LIMIT_RESPONSE),
    )
    assert result.returncode == 1
    assert cli_environment.attempt_count == 3
    assert len(cli_environment.read_receipts()) == 3
    assert [error["resolution_status"] for error in cli_environment.read_errors()] == ["unresolved"]


def test_later_reset_updates_entry_and_aborts_if_beyond_max_wait(cli_environment):
    responses = [("", f"{RATE_LIMIT}, retry after {seconds}s", 1) for seconds in (1, 7200)]
    result = cli_environment.run_command(
        *RECOVER_OPTIONS, "--rerun", "--max-wait", "1h", cli_environment.create_fake_client("job", *responses)
    )
    assert result.returncode == 1
    assert cli_environment.attempt_count == 2
    assert b"--max-wait" in result.stderr
    [error] = cli_environment.read_errors()
    assert parse_timestamp(error["retry_at"]).timestamp() > time.time() + 7000


def test_reset_time_repeated_one_day_later_is_treated_as_elapsed(cli_environment):
    reset = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=2)
    responses = [
        ("", f"{RATE_LIMIT}. Resets at {timestamp.isoformat()}", 1) for timestamp in (reset, reset + timedelta(days=1))
    ]
    result = cli_environment.run_command(
        *RECOVER_OPTIONS, "--rerun", cli_environment.create_fake_client("job", *responses, SUCCESS_RESPONSE)
    )
    assert result.returncode == 0


def test_probe_repeats_until_success_with_output_discarded(cli_environment):
    probe = "echo noise; echo . >> probes; [ $(wc -l < probes) = 3 ]"
    result = cli_environment.run_command(
        *RECOVER_OPTIONS,
        "--rerun",
        "--probe",
        probe,
        cli_environment.create_fake_client("job", RATE_LIMIT_RESPONSE, SUCCESS_RESPONSE),
    )
    assert result.stdout == b"answer"
    assert cli_environment.attempt_count == 2
    assert cli_environment.read_file("probes") == ".\n" * 3


@pytest.mark.parametrize(("probe", "reason"), [("false", b"--max-wait"), ("no-such-probe", b"127")])
def test_failing_probe_aborts_recovery(cli_environment, probe, reason):
    result = cli_environment.run_command(
        *RECOVER_OPTIONS,
        "--rerun",
        "--max-wait",
        "1s",
        "--probe",
        probe,
        cli_environment.create_fake_client("job", RATE_LIMIT_RESPONSE),
    )
    assert result.returncode == 1
    assert cli_environment.attempt_count == 1
    assert reason in result.stderr


def test_signal_during_wait_prevents_retry_and_fallback(cli_environment):
    command = cli_environment.create_fake_client("job", ("", f"{RATE_LIMIT}, retry after 600s\n", 1))
    process = cli_environment.start_command("--recover", "--rerun", "--fallback", "touch fallback_ran", command)
    next(line for line in process.stderr if b"Waiting" in line)
    process.send_signal(signal.SIGTERM)
    assert wait_for_process(process).returncode == 143
    assert cli_environment.attempt_count == 1
    assert not (cli_environment.directory / "fallback_ran").exists()


def test_fallback_records_workaround_and_keeps_provider_blocked(cli_environment):
    fallbacks = ["--fallback", f"echo {NO_BALANCE} >&2; exit 1", "--fallback", "cat # private"]
    providers = ["--provider", "zai", "--fallback-provider", "kimi", "--fallback-provider", "ollama"]
    result = cli_environment.run_command(
        *RECOVER_OPTIONS,
        *fallbacks,
        *providers,
        cli_environment.create_fake_client("job", ("", NO_BALANCE, 1)),
        input=b"prompt",
    )
    assert result.returncode == 0
    assert result.stdout == b"prompt"
    receipts, errors = cli_environment.read_receipts(), cli_environment.read_errors()
    assert [receipt["provider"] for receipt in receipts] == ["zai", "kimi", "ollama"]
    assert [receipt["outcome"] for receipt in receipts] == ["failed", "failed", "ok"]
    assert [error["provider"] for error in errors] == ["zai", "kimi"]
    for error in errors:
        assert error["resolution_status"] == "workaround"
        assert error["resolution"] == "Switched to the fallback provider ollama"
    assert cli_environment.run_status("--provider", "zai").returncode == 1


def test_unnamed_fallback_is_not_attributed_to_blocked_provider(cli_environment):
    cli_environment.env |= {"ANTHROPIC_BASE_URL": "https://api.z.ai/api/anthropic", "ERROR_LEDGER_MODEL": "glm-5"}
    (cli_environment.directory / "rows").write_bytes(get_recorded_stdout("claude", "healthy"))
    command = cli_environment.create_fake_client("claude", get_recorded_output("claude", "login"))
    result = cli_environment.run_command(*RECOVER_OPTIONS, "--fallback", "cat rows", command, *CLAUDE_ARGUMENTS)
    assert result.returncode == 0
    assert [receipt.get("provider") for receipt in cli_environment.read_receipts()] == ["claude-zai", None]


def test_invalid_request_does_not_run_fallback(cli_environment):
    command = cli_environment.create_fake_client("job", ("", "API Error: 400 prompt is too long", 1))
    assert cli_environment.run_command(*RECOVER_OPTIONS, "--fallback", "echo fallback", command).stdout == b""


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_fallback_after_work_runs_only_if_it_resumes_session(cli_environment, client):
    fallbacks = ["--fallback", "echo restarted", "--fallback", "echo resumed $ERROR_LEDGER_SESSION"]
    result = cli_environment.run_command(
        *RECOVER_OPTIONS,
        "--max-attempts",
        "1",
        *fallbacks,
        cli_environment.create_fake_client(client, build_interrupted_response(client)),
    )
    assert result.stdout.decode().endswith(f"}}\nresumed {cli_environment.read_receipts()[0]['session']}\n")


def test_budget_accumulates_across_attempts(cli_environment):
    result = cli_environment.run_command(
        *RECOVER_OPTIONS,
        "--max-turns",
        "2",
        cli_environment.create_fake_client("claude", build_interrupted_response()),
        *CLAUDE_ARGUMENTS,
    )
    assert cli_environment.attempt_count == 2
    assert b"budget is exhausted" in result.stderr


def test_stalled_session_is_resumed(cli_environment):
    command = cli_environment.create_fake_client(
        "claude", (*get_recorded_output("claude", "stall")[:2], 0), get_recorded_output("claude", "healthy")
    )
    (cli_environment.directory / "response.1.sh").write_text("sleep 60")
    assert cli_environment.run_command(*RECOVER_OPTIONS, *STALL_OPTIONS, command, *CLAUDE_ARGUMENTS).returncode == 0
    [error] = cli_environment.ledger.query().errors
    assert error["detector"] == "stall"
    assert error["resolution_status"] == "resolved"
    assert "--resume" in cli_environment.read_file("arguments.2")


def test_ledger_text_is_never_executed(cli_environment):
    cli_environment.ledger.record(RATE_LIMIT, resolution="touch ran", repro="touch ran")
    result = cli_environment.run_command(
        *RECOVER_OPTIONS, "--rerun", cli_environment.create_fake_client("job", RATE_LIMIT_RESPONSE, SUCCESS_RESPONSE)
    )
    assert result.returncode == 0
    assert b"touch ran" in result.stderr
    assert not (cli_environment.directory / "ran").exists()


@pytest.mark.parametrize(
    "message", ["ERROR: Flex capacity unavailable.", "Error: You've hit your spend limit · session limit resets in 1s"]
)
def test_capacity_error_and_usage_window_are_retried(cli_environment, message):
    command = cli_environment.create_fake_client("job", ("", message, 1), SUCCESS_RESPONSE)
    assert cli_environment.run_command(*RECOVER_OPTIONS, "--rerun", command).returncode == 0
    assert cli_environment.attempt_count == 2
