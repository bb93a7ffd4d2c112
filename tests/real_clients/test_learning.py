"""The whole loop with each real client, in which nobody runs an error-ledger command after `install`."""

import json

import pytest

from error_ledger import Ledger
from tests.real_clients import mock_model
from tests.real_clients.offline import CLIENTS, install_client
from tests.support.commands import read_stored_receipts
from tests.support.waiting import wait_until

pytestmark = pytest.mark.clients
DONE_REPLY = mock_model.create_text_reply("Done.")
REPORT_COMMAND = "python3 -S report.py"
SETUP_COMMAND = "./scripts/setup.sh"


def open_ledger(sandbox):
    return Ledger(sandbox.project / "contexts/runtime/error_ledger/errors.jsonl")


def run_session(sandbox, client, *commands):
    """Run a session in a checkout that is not set up, wait for its receipt, and return its requests."""
    (sandbox.project / "tabulate.py").unlink(missing_ok=True)
    receipt_count = len(read_stored_receipts(open_ledger(sandbox)))
    sandbox.set_replies(*map(mock_model.create_shell_reply, commands), DONE_REPLY)
    assert sandbox.run_command(*client.build_command("Make the report.")).returncode == 0
    wait_until(lambda: len(read_stored_receipts(open_ledger(sandbox))) > receipt_count, timeout=20)
    return [json.dumps(request) for request in sandbox.read_requests()]


@pytest.mark.parametrize("name", CLIENTS)
def test_third_session_starts_with_the_fix_and_its_success_is_counted(sandbox, name):
    client = install_client(sandbox, name)
    sandbox.write_file("project/report.py", "import tabulate\n")
    sandbox.write_file("project/scripts/setup.sh", "#!/bin/sh\ntouch tabulate.py\n").chmod(0o755)

    requests = run_session(sandbox, client, REPORT_COMMAND, SETUP_COMMAND, REPORT_COMMAND)
    assert "known failures" not in requests[0]
    # The pipe hides the exit status.
    piped_command = f"{REPORT_COMMAND} 2>&1 | tail -5"
    requests = run_session(sandbox, client, piped_command, SETUP_COMMAND, piped_command)
    assert "has an unconfirmed hint for this failure" in requests[1]
    requests = run_session(sandbox, client, SETUP_COMMAND, REPORT_COMMAND)

    assert f"learned fix: {SETUP_COMMAND}" in requests[0]
    ledger = open_ledger(sandbox)
    wait_until(lambda: ledger.problems(state="all").problems[0].fixes[0].worked == 3, timeout=20)
    (problem,) = ledger.problems(state="all").problems
    assert problem.count == 2
    assert [receipt["outcome"] for receipt in read_stored_receipts(open_ledger(sandbox))] == ["ok"] * 3


@pytest.mark.parametrize("name", CLIENTS)
def test_user_is_notified_of_a_block_and_a_reply_ends_it(sandbox, name):
    client = install_client(sandbox, name)
    sandbox.set_replies(mock_model.create_error_reply(401))
    sandbox.run_command(*client.build_command("Make the report."))
    (receipt,) = wait_until(lambda: read_stored_receipts(open_ledger(sandbox)), timeout=20)
    assert receipt["outcome"] == "failed"
    # The session-end hook, `run` and `scan` record the same error.
    sandbox.run_shell_script("error-ledger scan || true")
    (error,) = open_ledger(sandbox).errors()
    assert error["client"] == name
    assert error["category"] == "provider_auth"
    open_ledger(sandbox).resolve(error["error_id"], "Switch to the spare key", resolution_status="workaround")

    sandbox.set_replies(DONE_REPLY)
    result = sandbox.run_command(*client.build_command("Make the report."))

    # `codex exec` prints no hook's message.
    assert ("Workaround: Switch to the spare key" in result.stdout + result.stderr) == (name != "codex")
    assert "Switch to the spare key" in json.dumps(sandbox.read_requests()[0])
    wait_until(lambda: "blocked" not in open_ledger(sandbox).get_context(""), timeout=20)
    assert json.loads(sandbox.run_shell_script(f"error-ledger install {name} --check --json"))["hook_faults"] == []
