"""Record the real agent CLIs against the mock model: `python -m tests.recordings.record [CLIENT [SCENARIO...]]`.

Each client's recordings are one file, `<client>.jsonl`, with one line per scenario: the exit status, the output,
the hook payloads of failed calls, and the files that the client saved. Prompts and tool descriptions are trimmed.
`make test-clients` installs the clients.
"""

import json
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tests.real_clients import mock_model, offline
from tests.real_clients.sandbox import HOME, Sandbox

RECORDINGS_DIRECTORY = Path(__file__).parent
CLIENTS = offline.CLIENTS
PROMPT = "Summarise the plan for Project Bluebird."
FAILING_IMPORT_REPLY = mock_model.create_shell_reply("python3 -c 'import reportlib'")
DONE_REPLY = mock_model.create_text_reply("Done.")
TASK = f"{mock_model.SUBAGENT_MARKER} check the build."
DELEGATION_REPLIES = {
    "claude": [
        mock_model.create_tool_reply("Agent", {"description": "check", "prompt": TASK, "run_in_background": False})
    ],
    "codex": [
        mock_model.create_tool_reply(
            "collaboration.spawn_agent", {"task_name": "check", "message": TASK, "fork_turns": "all"}
        ),
        mock_model.create_tool_reply("collaboration.wait_agent", {"timeout_ms": 10000}),
    ],
    "opencode": [
        mock_model.create_tool_reply("task", {"description": "check", "prompt": TASK, "subagent_type": "general"})
    ],
    "gemini": [mock_model.create_tool_reply("invoke_agent", {"agent_name": "generalist", "prompt": TASK})],
    "kimi": [mock_model.create_tool_reply("Agent", {"description": "check", "prompt": TASK, "subagent_type": "coder"})],
}
JSON_OPTIONS = ("--output-format", "--format", "-o", "stream-json", "json", "--json", "--verbose")
TRANSCRIPT_PATTERNS = (
    ".claude/projects/**/*.jsonl",
    ".codex/sessions/**/*.jsonl",
    ".gemini/tmp/*/chats/**/*.jsonl",
    ".kimi-code/sessions/**/wire.jsonl",
    ".kimi-code/sessions/*/*/state.json",
    ".kimi-code/session_index.jsonl",
    "tmp/gemini-client-error-*.json",
)
# Rows and fields that contain only the client's built-in prompts and tool lists.
OMITTED_ROW_TYPES = ("api-request-shape", "api-request-blob", "world_state", "llm.tools_snapshot", "profile.bind")
OMITTED_FIELDS = {"tools", "slash_commands", "skills", "capabilities", "base_instructions", "thread_settings", "stack"}
OMITTED_FIELDS |= {"internal_chat_message_metadata_passthrough", "model_usage_since_last_result", "permission_profile"}
OMITTED_FIELDS |= {"file_system_sandbox_policy", "collaboration_mode", "retained_source"}


class Scenario(NamedTuple):
    replies: list
    subagent_replies: tuple = ()
    stop_signal: int | None = None  # Sent 4 seconds after the first request.
    block_prompt: bool = False
    text_mode: bool = False


def create_scenarios(client):
    benign_failures = [
        mock_model.create_shell_reply("grep absent README.md"),
        mock_model.create_shell_reply("cat missing.txt"),
    ]
    fix = [mock_model.create_shell_reply("ls"), mock_model.create_shell_reply("touch reportlib.py")]
    common_scenarios = {
        "healthy": Scenario([*benign_failures, mock_model.create_shell_reply("echo ok"), DONE_REPLY]),
        "tool_fixed": Scenario([FAILING_IMPORT_REPLY, FAILING_IMPORT_REPLY, *fix, FAILING_IMPORT_REPLY, DONE_REPLY]),
        "tool_loop": Scenario([*[mock_model.create_shell_reply("echo same")] * 4, DONE_REPLY]),
        "login": Scenario([mock_model.create_error_reply(401)]),
        "login_in_text_mode": Scenario([mock_model.create_error_reply(401)], text_mode=True),
        "rate_limit": Scenario([mock_model.create_rate_limit_reply(1)]),
        "empty_reply": Scenario([mock_model.create_empty_reply()]),
        "max_tokens": Scenario([mock_model.create_truncated_reply()]),
        "other_model": Scenario([mock_model.create_other_model_reply("glm-4.5-air")]),
        "sub_agent_dies": Scenario([*DELEGATION_REPLIES[client], DONE_REPLY], (mock_model.create_error_reply(401),)),
        "stall": Scenario([mock_model.create_stalled_reply()], stop_signal=signal.SIGTERM),
        "ctrl_c": Scenario([mock_model.create_stalled_reply()], stop_signal=signal.SIGINT),
        "killed_in_tool": Scenario([mock_model.create_shell_reply("tail -f /dev/null")], stop_signal=signal.SIGKILL),
    }
    blocked = {"prompt_blocked": Scenario([DONE_REPLY], block_prompt=True)}
    return common_scenarios | (blocked if client != "opencode" else {})


def install_hooks(sandbox, client, block_prompt):
    """Install hooks that log the payload of each finished tool call and, if `block_prompt`, reject the prompt."""
    log, block = f"(cat; echo) >> {HOME}/hooks.jsonl", "echo 'Not today' >&2; exit 2"
    after_tool = {"claude": "PostToolUseFailure", "codex": "PostToolUse", "gemini": "AfterTool"}.get(client.name)
    commands = {after_tool: log} if after_tool else {}
    if block_prompt:
        commands["BeforeAgent" if client.name == "gemini" else "UserPromptSubmit"] = block
    hooks = {event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in commands.items()}
    if client.name == "kimi" and block_prompt:
        sandbox.write_file(".kimi-code/config.toml", f'[[hooks]]\nevent = "UserPromptSubmit"\ncommand = "{block}"\n')
    elif client.name == "codex":
        sandbox.write_file(".codex/hooks.json", {"hooks": hooks})
        client.trust_hooks()
    elif after_tool:
        settings = sandbox.home / f".{client.name}/settings.json"
        sandbox.write_file(settings, (json.loads(settings.read_text()) if settings.exists() else {}) | {"hooks": hooks})


def run_scenario(sandbox, client, scenario):
    if scenario.stop_signal is None:
        command = client.build_command(PROMPT)
        result = sandbox.run_command(*(word for word in command if not (scenario.text_mode and word in JSON_OPTIONS)))
        return result.returncode, result.stdout, result.stderr
    process = sandbox.start_command("sh", "-c", f'echo $$ > {HOME}/pid; exec "$@"', "sh", *client.build_command(PROMPT))
    while not sandbox.read_requests() and process.poll() is None:
        time.sleep(0.2)
    time.sleep(4)
    # The `codex` command is a wrapper script, so its child process must be killed too.
    kill_children = (
        "pkill -KILL -P $(cat ~/pid);" if scenario.stop_signal == signal.SIGKILL and client.name == "codex" else ""
    )
    sandbox.run_shell_script(
        f"kill -STOP $(cat ~/pid); {kill_children} kill -{scenario.stop_signal:d} $(cat ~/pid);"
        " kill -CONT $(cat ~/pid); :"
    )
    process.send_signal(signal.SIGCONT)
    try:
        output = process.communicate(timeout=20)
    except subprocess.TimeoutExpired as timeout_error:
        output = [(stream or b"").decode() for stream in (timeout_error.stdout, timeout_error.stderr)]
    return process.poll(), *output


def trim_value(value):
    if isinstance(value, dict):
        return {name: trim_value(item) for name, item in value.items() if name not in OMITTED_FIELDS}
    if isinstance(value, list):
        return [trim_value(item) for item in value]
    return "..." if isinstance(value, str) and len(value) > 700 else value


def parse_rows(text):
    parsed = [json.loads(line) for line in text.split("\n") if line.strip()]
    retained_rows = [row for row in parsed if row.get("type") not in OMITTED_ROW_TYPES and "attachment" not in row]
    return [trim_value(row) for row in retained_rows if row.get("payload", {}).get("role") != "developer"]


def read_opencode_tables(path):
    columns = {
        "session": "id, parent_id, directory, time_created, time_updated",
        "message": "id, session_id, time_created, time_updated, data",
        "part": "id, message_id, session_id, time_created, time_updated, data",
    }
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        return {
            table: [*map(dict, database.execute(f"SELECT {names} FROM {table}"))] for table, names in columns.items()
        }


def record_scenario(name, scenario):
    with tempfile.TemporaryDirectory() as directory, Sandbox(directory) as sandbox:
        (sandbox.home / "tmp").mkdir()
        sandbox.env["TMPDIR"] = f"{HOME}/tmp"
        client = CLIENTS[name](sandbox)
        install_hooks(sandbox, client, scenario.block_prompt)
        sandbox.set_replies(*scenario.replies, subagent=scenario.subagent_replies)
        status, stdout, stderr = run_scenario(sandbox, client, scenario)
        stderr = "".join(line for line in stderr.splitlines(keepends=True) if not line.startswith("    at "))
        saved_paths = {
            str(path.relative_to(sandbox.home)): path
            for pattern in TRANSCRIPT_PATTERNS
            for path in sandbox.home.glob(pattern)
        }
        files = {
            name: parse_rows(path.read_text()) if name.endswith("l") else [trim_value(json.loads(path.read_text()))]
            for name, path in saved_paths.items()
        }
        hooks, database = sandbox.home / "hooks.jsonl", sandbox.home / ".local/share/opencode/opencode.db"
        return {
            "exit_status": status,
            "stopped_with": scenario.stop_signal and signal.Signals(scenario.stop_signal).name,
            "stdout": stdout if scenario.text_mode else parse_rows(stdout),
            "stderr": stderr,
            "hooks": parse_rows(hooks.read_text()) if hooks.exists() else [],
            "files": files,
            "database": read_opencode_tables(database) if database.exists() else None,
        }


def main(clients, selected_scenarios):
    for client in clients:
        path = RECORDINGS_DIRECTORY / f"{client}.jsonl"
        recordings = (
            {row["scenario"]: row for row in map(json.loads, path.read_text().splitlines())} if path.exists() else {}
        )
        for name, scenario in create_scenarios(client).items():
            if not selected_scenarios or name in selected_scenarios:
                recordings[name] = {"scenario": name} | record_scenario(client, scenario)
                print(client, name, recordings[name]["exit_status"], flush=True)
                text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in recordings.values())
                path.write_text(text.replace(str(offline.NODE_MODULES), "/usr/lib/node_modules"))


if __name__ == "__main__":
    main(sys.argv[1:2] or CLIENTS, sys.argv[2:])
