"""Helpers that write short Claude Code sessions, for tests of hints and fix outcomes."""

import json
import os
from typing import NamedTuple

PROJECT_ROOT = "/home/dev/shop"
# Older than the idle time after which a session has ended.
_MODIFIED_TIME = 1_790_000_000


class Call(NamedTuple):
    tool: str
    parameters: dict
    output: str = "ok"
    is_error: bool = False


def run_shell(command, output="ok", **parameters):
    return Call("Bash", {"command": command, **parameters}, output)


def fail_shell(command, output, exit_status=1):
    return Call("Bash", {"command": command}, f"Exit code {exit_status}\n{output}", is_error=True)


def run_tool(tool, **parameters):
    return Call(tool, parameters)


def fail_tool(tool, output, **parameters):
    return Call(tool, parameters, output, is_error=True)


def edit_file(path):
    return run_tool("Edit", file_path=f"{PROJECT_ROOT}/{path}", old_string="private", new_string="content")


def write_session(directory, day, calls):
    """Write a session dated `day` of a month, and return its path. A string in `calls` is a prompt."""
    session, messages = f"session-{day}", [("user", "Tidy up the shop")]
    for index, call in enumerate(calls):
        if isinstance(call, str):
            messages.append(("user", call))
            continue
        call_id = f"toolu_{day}_{index}"
        result = {"type": "tool_result", "tool_use_id": call_id, "content": call.output, "is_error": call.is_error}
        messages.append(
            ("assistant", [{"type": "tool_use", "id": call_id, "name": call.tool, "input": call.parameters}])
        )
        messages.append(("user", [result]))
    messages.append(("assistant", [{"type": "text", "text": "Done."}]))
    rows = [
        {
            "type": role,
            "uuid": f"{session}-{index}",
            "sessionId": session,
            "cwd": PROJECT_ROOT,
            "timestamp": f"2026-03-{day:02}T10:{index // 60:02}:{index % 60:02}.000Z",
            "message": {"role": role, "content": content},
        }
        for index, (role, content) in enumerate(messages)
    ]
    path = directory / f"{session}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    os.utime(path, (_MODIFIED_TIME, _MODIFIED_TIME))
    return path
