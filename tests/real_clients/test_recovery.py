"""Recovery with the real clients: they accept the rewritten command line, and the model receives the earlier turns."""

import json

import pytest

from tests.real_clients import mock_model
from tests.real_clients.offline import CLIENTS
from tests.real_clients.sandbox import Sandbox

pytestmark = pytest.mark.clients
# The number of consecutive 429 replies after which each client exits.
MAX_ATTEMPTS = {"claude": 2, "codex": 4, "opencode": 6, "gemini": 2, "kimi": 2}
PROMPT = "Count the zebras."


def run_with_recovery(sandbox, client, *replies, options=()):
    command = CLIENTS[client](sandbox).build_command(PROMPT)
    sandbox.set_replies(*replies)
    sandbox.env["ERROR_LEDGER_PATH"] = "/home/dev/ledger/errors.jsonl"
    result = sandbox.run_command(
        "error-ledger", "run", "--recover", "--backoff", "1s", "--provider", "mock", *options, "--", *command
    )
    receipts = [*map(json.loads, (sandbox.home / "ledger/receipts.jsonl").read_text().splitlines())]
    assert result.returncode == 0, result.stderr
    assert receipts[0]["outcome"] == "failed"
    assert receipts[-1]["outcome"] == "ok"
    assert '"automatic":true' in (sandbox.home / "ledger/errors.jsonl").read_text()
    return receipts, json.dumps(sandbox.read_requests()[-1])


@pytest.mark.parametrize("client", CLIENTS)
def test_recover_resumes_session_that_failed_after_tool_call(tmp_path, client):
    with Sandbox(tmp_path) as sandbox:
        rate_limit_replies = [mock_model.create_rate_limit_reply(1)] * MAX_ATTEMPTS[client]
        tool_reply = mock_model.create_shell_reply("echo striped | tee -a count")
        receipts, request = run_with_recovery(
            sandbox, client, tool_reply, *rate_limit_replies, mock_model.create_text_reply("Done.")
        )
        assert (sandbox.project / "count").read_text() == "striped\n"
    assert len({receipt["session"] for receipt in receipts}) == 1
    assert request.count(PROMPT) == 1
    assert "striped" in request
    assert "Continue the task" in request


@pytest.mark.parametrize("client", CLIENTS)
def test_recover_resends_prompt_when_first_request_failed(tmp_path, client):
    with Sandbox(tmp_path) as sandbox:
        _, request = run_with_recovery(
            sandbox,
            client,
            *[mock_model.create_rate_limit_reply(1)] * MAX_ATTEMPTS[client],
            mock_model.create_text_reply("Done."),
        )
    assert PROMPT in request
    assert "Continue the task" not in request


@pytest.mark.parametrize("client", [name for name in CLIENTS if name != "kimi"])
def test_recover_keeps_prompt_when_first_reply_stalled(tmp_path, client):
    with Sandbox(tmp_path) as sandbox:
        _, request = run_with_recovery(
            sandbox,
            client,
            mock_model.Reply(text="The", stream="stalled"),
            mock_model.create_text_reply("Done."),
            # On a busy machine, OpenCode prints nothing for over 20 seconds while it starts.
            options=["--stall-after", "45s" if client == "opencode" else "12s"],
        )
    assert PROMPT in request
