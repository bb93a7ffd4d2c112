"""Run each real client against the mock model, with the integration installed."""

import json
import re

import pytest

from tests.real_clients import mock_model
from tests.real_clients.offline import CLIENTS, Codex, OpenCode, install_client
from tests.real_clients.sandbox import HOME, PROJECT
from tests.support.agent_environment import FIX, MISSING_MODULE
from tests.support.waiting import wait_until

pytestmark = pytest.mark.clients
for_each_client = pytest.mark.parametrize("name", CLIENTS)

FAILING_COMMAND = "python3 -S -c 'import tabulate'"
DONE_REPLY = mock_model.create_text_reply("Done.")
# Gemini CLI escapes the angle brackets in the remainder of FIX.
FIX_PREFIX = FIX.partition("<")[0]


def record_known_fix(sandbox, what=MISSING_MODULE):
    fields = ["--what", what, "--category", "environment", "--resolution", FIX, "--ruled-out", "Reboot the machine"]
    assert sandbox.run_command("error-ledger", "record", *fields, "--recurrence", "tabulate_missing").returncode == 0


def query_errors(sandbox, *filters):
    return json.loads(sandbox.run_command("error-ledger", "query", "--json", "--limit", "50", *filters).stdout)[
        "errors"
    ]


def read_request_texts(sandbox, caller="main"):
    return [json.dumps(request) for request in sandbox.read_requests(caller)]


def create_mcp_reply(name, tool, **arguments):
    """Return a reply that calls the ledger's MCP tool `tool`, by the name that the client gives it."""
    if name == "codex":
        return mock_model.create_tool_reply(
            "exec", f"text(await tools.mcp__error_ledger__{tool}({json.dumps(arguments)}));"
        )
    prefix = {
        "claude": "mcp__error-ledger__",
        "opencode": "error-ledger_",
        "gemini": "mcp_error-ledger_",
        "kimi": "mcp__error-ledger__",
    }[name]
    return mock_model.create_tool_reply(prefix + tool, arguments)


def assert_no_hook_errors(sandbox, name, *options):
    health = json.loads(sandbox.run_shell_script(f"error-ledger install {name} --check --json {' '.join(options)}"))
    assert health["hook_faults"] == []


@for_each_client
@pytest.mark.parametrize("scope", [(), ("--user",)], ids=["project", "user"])
def test_hook_adds_known_fix_to_next_request_once(sandbox, name, scope):
    client = install_client(sandbox, name, *scope)
    record_known_fix(sandbox)
    # Kimi Code ignores the reply to a failure event, so it gets the fix from a failure that exits 0.
    failing_reply = mock_model.create_shell_reply(FAILING_COMMAND + " 2>&1 | cat" * (name == "kimi"))
    sandbox.set_replies(failing_reply, failing_reply, DONE_REPLY)

    assert sandbox.run_command(*client.build_command("Make the report.")).returncode == 0

    assert [request.count(FIX_PREFIX) for request in read_request_texts(sandbox)] == [0, 1, 1]
    assert "Reboot the machine" in read_request_texts(sandbox)[1]
    # The hook, the session-end handler and `scan` all detect the failure, and it is recorded once.
    sandbox.run_shell_script("error-ledger scan || true")
    (captured_error,) = [error for error in query_errors(sandbox) if error.get("source")]
    assert captured_error["client"] == name
    assert captured_error["category"] == "environment"

    sandbox.run_shell_script(
        re.search(r"\S*error-ledger resolve \S+ --fix \S+ --worked", read_request_texts(sandbox)[1])[0]
    )
    assert query_errors(sandbox, "--status", "unresolved") == []
    assert_no_hook_errors(sandbox, name, *scope)


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_silent_failure_is_recorded(sandbox, name):
    client = install_client(sandbox, name)
    sandbox.set_replies(mock_model.create_empty_reply())

    assert sandbox.run_command(*client.build_command("Make the report.")).returncode == 0

    assert [error["detector"] for error in wait_until(lambda: query_errors(sandbox))] == ["empty_output"]


@for_each_client
def test_install_exposes_skill_recorder_and_mcp_tools_to_model(sandbox, name):
    client = install_client(sandbox, name)
    record_known_fix(sandbox)
    sandbox.write_file(".claude/settings.json", {"enabledMcpjsonServers": ["error-ledger"]})
    record_reply = create_mcp_reply(
        name, "record", what="ENOSPC: no space left on device", resolution="Empty the cache"
    )
    sandbox.set_replies(create_mcp_reply(name, "query", text=MISSING_MODULE), record_reply, DONE_REPLY)

    sandbox.run_command(
        *client.build_command("Make the report.", **({"allow": "mcp__error-ledger"} if name == "claude" else {}))
    )

    first, second, _ = read_request_texts(sandbox)
    assert "error-recorder" in first
    assert "skills/error-ledger" in first or "error-ledger/SKILL.md" in first or "Look up how a run-time" in first
    assert FIX_PREFIX in second
    assert [error["resolution"] for error in query_errors(sandbox, "--keyword", "ENOSPC")] == ["Empty the cache"]


def test_recorder_receives_instructions_without_caller_context(sandbox):
    client = install_client(sandbox, "claude")
    task = {
        "description": "Record it",
        "prompt": f"{mock_model.SUBAGENT_MARKER} 429 code 1308",
        "run_in_background": False,
    }
    record_reply = mock_model.create_shell_reply("error-ledger record --what '429 code 1308' --provider claude-zai")
    sandbox.set_replies(
        mock_model.create_tool_reply("Agent", task | {"subagent_type": "error-recorder"}),
        DONE_REPLY,
        subagent=[record_reply, DONE_REPLY],
    )

    sandbox.run_command(*client.build_command("All went splendidly."))

    assert "Record, even after a match" in read_request_texts(sandbox, "subagent")[0]
    assert "splendidly" not in read_request_texts(sandbox, "subagent")[0]
    assert [error["provider"] for error in query_errors(sandbox)] == ["claude-zai"]


def test_install_leaves_codex_hooks_untrusted(sandbox):
    client = Codex(sandbox)
    client.trust_project()

    output = sandbox.run_shell_script("error-ledger install codex")

    assert "/hooks" in output
    assert [hook["trustStatus"] for hook in client.list_hooks()] == ["untrusted"] * 4


def test_cli_in_codex_sandbox_records_from_worktree_only_with_writable_roots(sandbox):
    client = install_client(sandbox, "codex", "--user")
    worktree = f"{HOME}/worktree"
    sandbox.run_shell_script(f"git worktree add -q {worktree}")
    cli_reply = mock_model.create_shell_reply(
        "error-ledger record --what 'EACCES: permission denied, open /var/run/app.pid'"
    )
    mcp_reply = create_mcp_reply("codex", "record", what="ENOSPC: no space left on device")

    sandbox.set_replies(mock_model.create_shell_reply(FAILING_COMMAND), mcp_reply, cli_reply, DONE_REPLY)
    sandbox.run_command(*client.build_command("Make the report."), cwd=worktree)
    assert sorted(error["source"] for error in query_errors(sandbox)) == ["hook", "mcp"]
    assert "Read-only file system" in read_request_texts(sandbox)[-1]

    install_output = sandbox.run_shell_script("error-ledger install codex --user", cwd=worktree)
    client.append_config(*re.search(r"\[sandbox_workspace_write]\n.*", install_output)[0].split("\n"))
    sandbox.set_replies(cli_reply, DONE_REPLY)
    sandbox.run_command(*client.build_command("Make the report."), cwd=worktree)
    assert len(query_errors(sandbox, "--keyword", "EACCES")) == 1
    assert "writable_roots" not in sandbox.run_shell_script("error-ledger install codex --user", cwd=worktree)
    assert not (sandbox.home / "worktree/contexts").exists()


def test_kimi_receives_the_fix_with_the_next_successful_call(sandbox):
    client = install_client(sandbox, "kimi")
    record_known_fix(sandbox)
    # Kimi Code does not wait for the failure hook, so the second call waits for its state file.
    wait_command = "until grep -rqs ERR- ~/.local/share/error-ledger/hooks/told; do sleep 0.1; done"
    sandbox.set_replies(*map(mock_model.create_shell_reply, [FAILING_COMMAND, wait_command, "true"]), DONE_REPLY)

    sandbox.run_command(*client.build_command("Make the report."))

    assert [request.count(FIX_PREFIX) for request in read_request_texts(sandbox)] == [0, 0, 1, 1]
    sandbox.run_shell_script("error-ledger scan || true")
    assert [error["tool"] for error in query_errors(sandbox) if error.get("source")] == ["Bash"]


def test_opencode_tool_exception_receives_known_fix(sandbox):
    client = install_client(sandbox, "opencode", model="mock/chat")
    record_known_fix(sandbox, f"File not found: {PROJECT}/generated/schema.graphql")
    sandbox.set_replies(
        mock_model.create_tool_reply("read", {"filePath": f"{PROJECT}/generated/schema.graphql"}),
        mock_model.create_shell_reply("true"),
        DONE_REPLY,
    )

    sandbox.run_command(*client.build_command("Make the report."))

    assert [request.count(FIX_PREFIX) for request in read_request_texts(sandbox)] == [0, 1, 1]


def test_opencode_rate_limit_is_recorded_during_backoff(sandbox):
    client = install_client(sandbox, "opencode")
    sandbox.set_replies(mock_model.create_rate_limit_reply(3600))

    process = sandbox.start_command(*client.build_command("Make the report."))

    (error,) = wait_until(lambda: query_errors(sandbox), timeout=90)
    assert error["category"] == "provider_quota"
    assert "retry_at" in error
    assert process.poll() is None


def test_opencode_continues_when_hook_executable_is_missing(sandbox):
    client = install_client(sandbox, OpenCode.name)
    (sandbox.home / "bin/error-ledger-hook").unlink()
    sandbox.set_replies(mock_model.create_shell_reply(FAILING_COMMAND), DONE_REPLY)

    assert sandbox.run_command(*client.build_command("Make the report.")).returncode == 0
    assert "No module named" in read_request_texts(sandbox)[1]


def test_recover_resumes_same_claude_session_after_429(sandbox):
    client = install_client(sandbox, "claude")
    sandbox.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    sandbox.set_replies(
        mock_model.create_shell_reply("echo step-one | tee -a steps.txt"),
        mock_model.create_rate_limit_reply(1),
        DONE_REPLY,
    )

    run_result = sandbox.run_command(
        "error-ledger", "run", "--recover", "--backoff", "1s", "--", *client.build_command("Make the report.")
    )

    assert run_result.returncode == 0, run_result.stderr
    results = [row for row in map(json.loads, run_result.stdout.splitlines()) if row["type"] == "result"]
    assert [result["is_error"] for result in results] == [True, False]
    assert results[0]["session_id"] == results[1]["session_id"]
    # The resumed session includes the earlier tool call, and does not repeat it.
    assert "step-one" in read_request_texts(sandbox)[-1]
    assert (sandbox.project / "steps.txt").read_text() == "step-one\n"
    # `run` and both session-end hooks detect the error, and it is recorded once.
    (error,) = query_errors(sandbox)
    assert error["category"] == "provider_quota"
    assert error["resolution_status"] == "resolved"
    receipts = (sandbox.project / "contexts/runtime/error_ledger/receipts.jsonl").read_text().splitlines()
    assert [json.loads(receipt)["unit"] for receipt in receipts] == ["run", "run"]


@pytest.mark.parametrize("name", ["claude", "opencode", "gemini"])
def test_subagent_receives_fix_and_its_failure_is_recorded_once(sandbox, name):
    client = install_client(sandbox, name)
    record_known_fix(sandbox)
    task = {"description": "Report", "prompt": f"{mock_model.SUBAGENT_MARKER} make the report."}
    delegation, final_reply = {
        "claude": (
            mock_model.create_tool_reply(
                "Agent", task | {"subagent_type": "general-purpose", "run_in_background": False}
            ),
            DONE_REPLY,
        ),
        "opencode": (mock_model.create_tool_reply("task", task | {"subagent_type": "general"}), DONE_REPLY),
        "gemini": (
            mock_model.create_tool_reply("invoke_agent", {"agent_name": "generalist", "prompt": task["prompt"]}),
            mock_model.create_tool_reply("complete_task", {"result": {"response": "Done."}}),
        ),
    }[name]
    sandbox.set_replies(delegation, DONE_REPLY, subagent=[mock_model.create_shell_reply(FAILING_COMMAND), final_reply])

    sandbox.run_command(*client.build_command("Make the report."))

    assert FIX_PREFIX in read_request_texts(sandbox, "subagent")[1]
    sandbox.run_shell_script("error-ledger scan || true")
    assert [error["category"] for error in query_errors(sandbox) if error.get("source")] == ["environment"]
