"""Scripts read `--json`, so its keys and values are compared with snapshots. UPDATE_SNAPSHOTS=1 rewrites them."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
QUOTA_ERROR = 'API Error: 429 {"error":{"code":"1308","message":"usage limit reached"}}'
PORT_ERROR = "listen EADDRINUSE: address already in use :::3000"
QUOTA_FIELDS = {"category": "provider_quota", "provider": "glm", "what": QUOTA_ERROR, "recurrence": "glm_quota"}
LINE_FIELDS = [
    QUOTA_FIELDS | {"resolution": "Switch to the second account", "resolution_status": "workaround"},
    QUOTA_FIELDS | {"resolution": "Raise the plan", "resolution_status": "resolved", "run_id": "r1"},
    QUOTA_FIELDS | {"receipt_id": "RUN-1", "run_id": "r2", "chain_step": "review"},
    {"category": "environment", "what": PORT_ERROR, "hint": ["fuser -k 3000/tcp"], "evidence": []},
    {"category": "orchestration", "what": "The planner lost its queue", "classified_by": "fallback"},
]
RECEIPTS = [
    {"receipt_id": "RUN-1", "ts": "2026-03-03T00:00:00Z", "provider": "glm", "outcome": "failed", "exit_code": 1},
    {"receipt_id": "RUN-2", "ts": "2026-03-04T00:00:00Z", "provider": "glm", "outcome": "ok", "exit_code": 0},
]
TOOL_CALL = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "npm start"}}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "t1", "is_error": True, "content": f"Exit code 1\n{PORT_ERROR}"}
TRANSCRIPT_MESSAGES = [
    {"role": "assistant", "id": "m1", "model": "claude-sonnet-5", "stop_reason": "tool_use", "content": [TOOL_CALL]},
    {"role": "user", "content": [TOOL_RESULT]},
]
COMMANDS = {
    "record": ["record", "--what", PORT_ERROR, "--evidence", "dev.log:2"],
    "record_known": ["record", "--what", QUOTA_ERROR, "--provider", "glm"],
    "query": ["query"],
    "query_text": ["query", QUOTA_ERROR],
    "query_advice": ["query", "ENOSPC: no space left on device"],
    "query_near_name": ["query", "--recurrence", "glm_quot"],
    "problems": ["problems", "--state", "all", "--until", "2026-03-06"],
    "problems_review": ["problems", "review"],
    "resolve": ["resolve", "E4", "--resolution", "Stop the old server"],
    "amend": ["amend", "E4", "--domain", "web"],
    "purge": ["purge", "E1"],
    "show": ["show", "E3"],
    "show_missing": ["show", "E9"],
    "diagnose": ["diagnose", QUOTA_ERROR],
    "retro": ["retro", "--since", "2026-03-03", "--until", "2026-03-06"],
    "retro_catalogue": ["retro", "--by", "recurrence", "--until", "2026-03-06"],
    "check": ["check"],
    "scan": ["scan", "session.jsonl"],
    "status": ["status"],
    "context": ["context", "--project", "app"],
    "init": ["init"],
    "install": ["install", "claude", "--dry-run"],
    "schema": ["schema"],
    "import": ["import", "table.csv", "--dry-run"],
    "sync": ["sync", "remote.git"],
}


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def workspace(tmp_path):
    directory = tmp_path / "workspace"
    directory.mkdir()
    defaults = {"v": 1, "kind": "error", "signal_source": "http_hard", "resolution_status": "unresolved"}
    lines = [
        defaults
        | {"line_id": f"L{day}", "error_id": f"E{day}", "ts": f"2026-03-0{day}T00:00:00Z", "evidence": ["run.log:1"]}
        | fields
        for day, fields in enumerate(LINE_FIELDS, 1)
    ]
    write_jsonl(directory / "errors.jsonl", lines)
    write_jsonl(directory / "receipts.jsonl", RECEIPTS)
    row_fields = {"sessionId": "s1", "timestamp": "2026-03-06T00:00:00Z"}
    write_jsonl(
        directory / "session.jsonl",
        [{"type": message["role"], **row_fields, "message": message} for message in TRANSCRIPT_MESSAGES],
    )
    (directory / "table.csv").write_text("Date,Error,Fix\n2026-03-01T00:00Z,ENOSPC,Prune images\nsoon,EPIPE,\n")
    subprocess.run(["git", "init", "--quiet", "--bare", directory / "remote.git"], check=True)
    return directory


def run_command(workspace, *arguments):
    environment = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "HOME": str(workspace.parent / "home"),
        "TZ": "UTC",
    }
    if arguments[0] not in ("init", "install"):
        environment["ERROR_LEDGER_PATH"] = str(workspace / "errors.jsonl")
    command = [sys.executable, "-m", "error_ledger", *arguments]
    return subprocess.run(command, cwd=workspace, env=environment, capture_output=True, text=True)


def mask_variable_values(output, workspace):
    """Replace scratch paths, random ids and timestamps near the current time."""
    output = output.replace(str(workspace.parent), "<tmp>").replace(sys.prefix, "<prefix>")
    output = re.sub(r"ERR-\d{8}-\w{10}", "<error_id>", output)
    output = re.sub(r'(?<="line_id":")\w{16}', "<line_id>", output)
    recent_days = "|".join(f"{datetime.now(UTC) + timedelta(days=offset):%F}" for offset in (-1, 0, 1))
    return re.sub(rf"(?:{recent_days})T[\d:.]+Z", "<now>", output)


@pytest.mark.parametrize("name", COMMANDS)
def test_json_output_matches_snapshot(workspace, name):
    if name == "status":
        run_command(workspace, "record", "--what", QUOTA_ERROR, "--provider", "glm")
    result = run_command(workspace, *COMMANDS[name], "--json")
    assert result.stdout, result.stderr
    actual = {"exit_code": result.returncode, "output": json.loads(mask_variable_values(result.stdout, workspace))}

    snapshot_path = SNAPSHOT_DIRECTORY / f"{name}.json"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot_path.write_text(json.dumps(actual, indent=1) + "\n")
    assert actual == json.loads(snapshot_path.read_text())
