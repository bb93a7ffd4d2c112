import os
import signal

import pytest

from error_ledger import Ledger
from tests.support.agent_environment import AgentEnvironment
from tests.support.cli_environment import CliEnvironment
from tests.support.commands import run_git

ISOLATED_VARIABLE_PREFIXES = (
    *("ERROR_LEDGER_", "XDG_", "GIT_", "PG", "SSH_", "GITHUB_", "GITLAB_", "CI_"),
    *("CLAUDE_", "ANTHROPIC_", "CODEX_", "OPENAI_", "OPENCODE_", "GEMINI_", "KIMI_"),
)

# Under nohup or `&` these signals are ignored, and children inherit that. They do not inherit a handler.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Keep every test away from the user's ledgers, agent settings, git configuration and proxies."""
    for name in list(os.environ):
        if name.startswith(ISOLATED_VARIABLE_PREFIXES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def notices():
    return []


@pytest.fixture
def ledger(tmp_path, monkeypatch, notices):
    """The command line uses this ledger too."""
    (tmp_path / "data").mkdir()
    monkeypatch.setenv("ERROR_LEDGER_PATH", str(tmp_path / "data" / "errors.jsonl"))
    return Ledger(notify=notices.append)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    directory = tmp_path / "repository"
    directory.mkdir()
    monkeypatch.chdir(directory)
    run_git("init")
    run_git("commit", "--allow-empty", "-m", "first")
    return directory


@pytest.fixture
def agent_environment(tmp_path, monkeypatch):
    return AgentEnvironment(tmp_path.resolve(), monkeypatch)


@pytest.fixture
def cli_environment(tmp_path):
    return CliEnvironment(tmp_path)


@pytest.fixture
def record_error(ledger):
    """A function that records an error and returns its id. The error has a fix unless `fix` is None."""

    def record_with_fix(what, fix="the fix", **fields):
        fields = {"category": "tool_failure", "resolution": fix} | fields
        return ledger.record(what=what, **{name: value for name, value in fields.items() if value}).error_id

    return record_with_fix
