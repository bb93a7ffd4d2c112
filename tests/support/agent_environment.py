"""An isolated home directory with one project, where the programs run as a user or a client would start them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from error_ledger import Ledger

BIN_DIRECTORY = Path(sys.executable).parent
MISSING_MODULE = (
    'Traceback (most recent call last):\n  File "<string>", line 1, in <module>\n'
    "ModuleNotFoundError: No module named 'tabulate'"
)
PROJECT_ID = "example.com/team/project"
FIX = "Install it with pip install 'tabulate<1' </dev/null"


class AgentEnvironment:
    def __init__(self, directory, monkeypatch):
        self.home = directory / "home"
        self.project = self.home / "project"
        (self.project / ".git").mkdir(parents=True)
        (self.project / ".git/HEAD").write_text("ref: refs/heads/main\n")
        (self.project / ".git/config").write_text(f'[remote "origin"]\n\turl = https://{PROJECT_ID}.git\n')
        # pipx installs the programs as symlinks like these.
        (directory / "bin").mkdir()
        for name in ("error-ledger", "error-ledger-hook"):
            (directory / "bin" / name).symlink_to(BIN_DIRECTORY / name)
        for name in list(os.environ):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("PATH", f"{directory / 'bin'}:/usr/bin:/bin")
        monkeypatch.chdir(self.project)

    @property
    def ledger(self):
        return Ledger()

    def list_entries(self):
        return list(self.ledger.errors())

    def record_fix(self, **fields):
        defaults = {"what": MISSING_MODULE, "resolution": FIX, "recurrence": "tabulate_missing"}
        return self.ledger.record(**defaults | fields).error_id

    def append_line(self, **fields):
        """Append a line without validation or redaction, as git or an editor would."""
        line = {"error_id": "ERR-PULLED", "ts": "2027-01-01T00:00:00Z", "category": "environment"}
        line |= {"signal_source": "http_hard", "what": MISSING_MODULE, "resolution_status": "resolved"}
        self.ledger.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.ledger.path, "a") as file:
            file.write(json.dumps(line | fields) + "\n")

    def run_cli(self, *arguments):
        return subprocess.run(["error-ledger", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def run_hook(self, payload, client="claude", *arguments):
        """Run the hook, and return its message for the model or None."""
        return self.get_hook_reply(payload, client, *arguments).get("hookSpecificOutput", {}).get("additionalContext")

    def get_hook_reply(self, payload, client="claude", *arguments):
        """Run the hook, assert exit status 0 and an empty stderr, and return its reply."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        result = subprocess.run(["error-ledger-hook", client, *arguments], input=data, capture_output=True)
        assert result.returncode == 0
        assert result.stderr == b""
        return json.loads(result.stdout or "{}")

    def get_hook_errors(self):
        return json.loads(self.run_cli("install", "claude", "--check", "--json").stdout)["hook_faults"]

    def read_files(self):
        return {path: path.read_bytes() for path in self.home.rglob("*") if path.is_file()}


def create_failure_event(output=MISSING_MODULE, command="python3 report.py", **fields):
    """Return Claude Code's event for a shell command that exited with status 1."""
    return {
        "hook_event_name": "PostToolUseFailure",
        "session_id": "session-1",
        "transcript_path": "/transcripts/session-1.jsonl",
        "cwd": os.getcwd(),
        "tool_name": "Bash",
        "tool_input": {"command": command},
        "tool_use_id": "toolu_1",
        "error": f"Exit code 1\n{output}",
        "is_interrupt": False,
    } | fields
