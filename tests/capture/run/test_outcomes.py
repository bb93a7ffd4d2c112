"""Exit statuses, receipts, entries and known fixes."""

import pytest

from error_ledger.capture.scan import scan
from tests.recordings.replay import CLIENTS, get_recorded_stdout
from tests.support.cli_environment import RATE_LIMIT, STALL_OPTIONS, get_recorded_output


def test_successful_run_writes_only_a_receipt_without_arguments(cli_environment):
    cli_environment.env |= {"ERROR_LEDGER_RUN_ID": "r3", "ERROR_LEDGER_PROVIDER": "overridden"}
    result = cli_environment.run_command("--provider", "Claude-Zai", "--", "/bin/echo", "a private prompt", "--help")
    assert result.returncode == 0
    assert result.stdout == b"a private prompt --help\n"
    assert result.stderr == b""
    [receipt] = cli_environment.read_receipts()
    expected = {"program": "echo", "provider": "claude-zai", "run_id": "r3", "outcome": "ok", "exit_code": 0}
    assert expected.items() <= receipt.items()
    assert "private" not in str(receipt)
    assert cli_environment.read_errors() == []


def test_failure_references_receipt_redacts_secrets_and_prints_known_fix(cli_environment):
    secret = "sk-ant-" + "api03-" + "x7Kq" * 12
    cli_environment.ledger.record(f"{RATE_LIMIT} for key {secret}", resolution="Lower the concurrency to 2")
    command = cli_environment.create_fake_client("job", ("", f"{RATE_LIMIT} for key {secret}", 7))
    result = cli_environment.run_command("--chain-step", "phase2/review", command)
    assert result.returncode == 7
    assert result.stdout == b""
    assert b"fix: Lower the concurrency to 2" in result.stderr
    assert f"{secret}\nerror-ledger: recorded".encode() in result.stderr
    error, [receipt] = cli_environment.read_errors()[-1], cli_environment.read_receipts()
    assert error["receipt_id"] == receipt["receipt_id"]
    assert error["chain_step"] == "phase2/review"
    assert cli_environment.ledger.show(error["error_id"]).receipts[0].fields["exit_code"] == 7
    assert not any(
        secret.encode() in path.read_bytes() for path in cli_environment.ledger_path.parent.rglob("*.jsonl*")
    )
    cli_environment.ledger.purge(error["error_id"])
    # These fields can contain the digits 429 by chance.
    variable_fields = dict.fromkeys(("ts", "receipt_id", "line_id", "error_ids", "seconds", "session"))
    assert "429" not in str(cli_environment.read_receipts()[0] | variable_fields)


def test_fix_for_generic_exit_status_is_not_suggested_again(cli_environment):
    cli_environment.run_command("sh", "-c", "echo Exit code 1 >&2; exit 1")
    cli_environment.ledger.resolve(cli_environment.read_errors()[0]["error_id"], "Free some disk space")
    assert b"disk space" not in cli_environment.run_command("sh", "-c", "echo Exit code 1 >&2; exit 1").stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_empty_reply_exits_3(cli_environment, client):
    stdout, stderr, status = get_recorded_output(client, "empty_reply")
    result = cli_environment.run_command(cli_environment.create_fake_client("agent", (stdout, stderr, status)))
    assert result.returncode == (status or 3)
    [error] = cli_environment.read_errors()
    assert error["client"] == client
    assert error["category"] == "provider_output"
    assert cli_environment.read_receipts()[0]["outcome"] == "failed"


def test_recovered_tool_failure_does_not_fail_run(cli_environment):
    result = cli_environment.run_command(
        cli_environment.create_fake_client("agent", get_recorded_output("claude", "tool_fixed"))
    )
    assert result.returncode == 0
    assert len(cli_environment.read_errors()) == 1
    assert cli_environment.read_receipts()[0]["outcome"] == "ok"


def test_failing_tests_produce_receipt_but_no_entry_even_after_scan(cli_environment):
    command = cli_environment.create_fake_client(
        "job", ("FAILED tests/test_a.py::test_b - assert 1 == 2\n1 failed in 0.1s\n", "", 1)
    )
    assert cli_environment.run_command(command).returncode == 1
    assert cli_environment.read_errors() == []
    assert cli_environment.read_receipts()[0]["outcome"] == "failed"
    scan(cli_environment.ledger, [str(cli_environment.ledger_path.with_name("receipts.jsonl"))])
    assert cli_environment.read_errors() == []


def test_expected_files_must_be_written_by_current_run(cli_environment):
    (cli_environment.directory / "old.json").write_text("{}")
    result = cli_environment.run_command(
        "--expect", "new.json", "--expect", "old.json", "sh", "-c", "echo {} > new.json"
    )
    assert result.returncode == 3
    [error] = cli_environment.read_errors()
    assert "old.json" in error["what"]


def test_exceeded_budget_terminates_run(cli_environment):
    rows = get_recorded_stdout("claude", "tool_loop").splitlines(keepends=True)
    (cli_environment.directory / "rows").write_bytes(b"".join(rows[:-1]))
    result = cli_environment.run_command("--max-turns", "1", "--recover", "--rerun", "sh", "-c", "cat rows; sleep 60")
    assert result.returncode == 124
    assert "runaway_cost" in [error["detector"] for error in cli_environment.read_errors() if "detector" in error]
    assert [receipt["stopped_for"] for receipt in cli_environment.read_receipts()] == ["budget"]


def get_listed_detectors(cli_environment):
    return [error["detector"] for error in cli_environment.read_errors() if not error.get("provisional")]


def test_budget_exceeded_in_final_result_keeps_exit_status(cli_environment):
    (cli_environment.directory / "rows").write_bytes(get_recorded_stdout("codex", "healthy"))
    assert cli_environment.run_command("--max-tokens", "1", "sh", "-c", "cat rows; sleep 0.3").returncode == 0
    assert get_listed_detectors(cli_environment) == ["runaway_cost"]


def test_stall_after_final_result_is_missed_completion(cli_environment):
    (cli_environment.directory / "rows").write_bytes(get_recorded_stdout("claude", "healthy"))
    result = cli_environment.run_command(*STALL_OPTIONS, "--recover", "--rerun", "sh", "-c", "cat rows; sleep 60")
    assert result.returncode == 124
    assert get_listed_detectors(cli_environment) == ["missed_completion"]


@pytest.mark.parametrize(
    ("command", "status", "category"),
    [
        (["no-such-program --token private"], 127, "environment"),
        (["/dev/null"], 126, "environment"),
        (["sh", "-c", "kill -KILL $$"], 137, "orchestration"),
        (["sh", "-c", "exit 2"], 2, "orchestration"),
    ],
)
def test_exit_status_follows_shell_convention(cli_environment, command, status, category):
    assert cli_environment.run_command(*command).returncode == status
    assert [error["category"] for error in cli_environment.read_errors()] == [category]
    assert "private" not in str([cli_environment.read_errors(), cli_environment.read_receipts()])


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--unknown"], "--unknown"),
        (["--stall-after", "soon"], "soon"),
        (["--max-cost", "nan"], "--max-cost"),
        (["--client", "claud"], "claude"),
        (["--probe", "true"], "--recover"),
        (["--recover", "--fallback", " "], "--fallback"),
    ],
)
def test_usage_error_exits_125_without_starting_command(cli_environment, options, expected_text):
    result = cli_environment.run_command(*options, "--", "echo", "ran")
    assert result.returncode == 125
    assert result.stdout == b""
    assert expected_text in result.stderr.decode()


def test_unusable_ledger_does_not_affect_command_or_recovery(cli_environment):
    (cli_environment.directory / "ledger").write_text("not a directory")
    command = cli_environment.create_fake_client("job", ("", RATE_LIMIT, 1), ("answer", "", 0))
    result = cli_environment.run_command("--recover", "--rerun", "--backoff", "10ms", command)
    assert result.returncode == 0
    assert result.stdout == b"answer"
    assert b"recorded" in result.stderr
    assert b"Traceback" not in result.stderr


def test_command_inherits_ledger_path_and_context(cli_environment):
    script = "echo $ERROR_LEDGER_PATH $ERROR_LEDGER_RUN_ID"
    result = cli_environment.run_command("--ledger", "other.jsonl", "--run-id", "r7", "sh", "-c", script)
    assert result.stdout.decode() == f"{cli_environment.directory}/other.jsonl r7\n"


@pytest.mark.parametrize(
    ("options", "stdout", "status"),
    [
        ([], "", 0),
        ([], "\n", 3),
        (["--provider", "kimi"], "", 3),
        (["--provider", "kimi"], "500\n", 0),
        (["--provider", "kimi"], "429 Too Many Requests\n", 3),
    ],
)
def test_plain_command_with_exit_0_is_classified_by_output(cli_environment, options, stdout, status):
    result = cli_environment.run_command(*options, cli_environment.create_fake_client("job", (stdout, "", 0)))
    assert result.returncode == status
    assert len(cli_environment.read_errors()) == bool(status)


def test_prompt_quoted_in_error_is_not_stored(cli_environment):
    prompt = "Summarise the private plan\nfor the private project"
    result = cli_environment.run_command("sh", "-c", 'echo "Error: could not send $0" >&2; exit 1', prompt)
    assert result.returncode == 1
    assert [error["what"] for error in cli_environment.read_errors()] == [
        "Error: could not send [argument]\n[argument]"
    ]
    assert "private" not in str(cli_environment.read_receipts())


def test_unmeasured_budget_prints_warning(cli_environment):
    plain_result = cli_environment.run_command("--max-turns", "5", "echo", "done")
    codex_result = cli_environment.run_command(
        "--max-turns",
        "50",
        "--max-cost",
        "1",
        cli_environment.create_fake_client("codex", get_recorded_output("codex", "healthy")),
    )
    assert plain_result.returncode == 0
    assert b"--max-turns had no effect" in plain_result.stderr
    assert b"--max-cost had no effect" in codex_result.stderr
    assert b"--max-turns" not in codex_result.stderr


def test_missing_interpreter_is_reported_as_bad_interpreter(cli_environment):
    (cli_environment.directory / "job").write_bytes(b"#!/bin/sh\r\necho done\r\n")
    (cli_environment.directory / "job").chmod(0o755)
    assert cli_environment.run_command("./job").returncode == 127
    assert [error["what"] for error in cli_environment.read_errors()] == [
        "job: bad interpreter: No such file or directory"
    ]


def test_command_line_in_single_argument_gets_explanation(cli_environment):
    assert cli_environment.run_command("echo private").returncode == 127
    (error,) = cli_environment.read_errors()
    assert error["what"] == "echo: command not found (its name has spaces: pass the arguments apart, or use sh -c)"


def test_failing_tests_caused_by_full_disk_are_recorded(cli_environment):
    report = "E   OSError: [Errno 28] No space left on device\nFAILED test_a.py::test_b - OSError\n1 failed in 0.1s\n"
    assert cli_environment.run_command(cli_environment.create_fake_client("pytest", (report, "", 1))).returncode == 1
    assert [error["category"] for error in cli_environment.read_errors()] == ["environment"]


def test_tool_error_is_recorded_even_if_prompt_contains_it(cli_environment):
    error = "ModuleNotFoundError: No module named 'reportlib'"
    cli_environment.run_command(
        cli_environment.create_fake_client("claude", get_recorded_output("claude", "tool_fixed")),
        "-p",
        f"Fix this:\n{error}",
    )
    assert error in cli_environment.read_errors()[0]["what"]


def test_non_utf8_argument_reaches_command_unchanged(cli_environment):
    assert cli_environment.run_command("echo", b"caf\xe9").stdout == b"caf\xe9\n"
