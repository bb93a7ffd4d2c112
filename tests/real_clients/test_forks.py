"""A session that a real client forked counts its copied errors once, and has its parent's session id."""

import json

import pytest

from tests.real_clients import mock_model
from tests.real_clients.offline import CLIENTS
from tests.real_clients.sandbox import Sandbox

pytestmark = pytest.mark.clients
FORK_OPTIONS = {"claude": ["--continue", "--fork-session"], "opencode": ["--continue", "--fork"]}


@pytest.mark.parametrize("client", FORK_OPTIONS)
def test_fork_counts_once(tmp_path, client):
    with Sandbox(tmp_path) as sandbox:
        sandbox.env["ERROR_LEDGER_PATH"] = "/home/dev/ledger/errors.jsonl"
        command = CLIENTS[client](sandbox).build_command("Start the shop.")
        for program, options in [("shopctl", []), ("taxctl", FORK_OPTIONS[client])]:
            sandbox.set_replies(mock_model.create_shell_reply(f"{program} up"), mock_model.create_text_reply("Done."))
            assert sandbox.run_command(*command, *options).returncode == 0
        assert json.loads(sandbox.run_command("error-ledger", "scan", "--json").stdout)["read"] == 2
        errors = json.loads(sandbox.run_command("error-ledger", "query", "--json").stdout)["errors"]
    assert sorted(error["command"] for error in errors) == ["shopctl up", "taxctl up"]
    assert len({error["session"] for error in errors}) == 1
