"""Builders of small Claude Code transcripts and Codex rollouts."""

import json
import os

from tests.recordings.replay import OLD_TIMESTAMP, encode_rows

MISSING_PROGRAM_OUTPUT = "bash: shopctl: command not found"


def format_time(seconds):
    return f"2026-11-03T{9 + seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.000Z"


def write_transcript(path, rows):
    """Write `rows` with a modification time at which the session counts as ended."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_rows(rows))
    os.utime(path, (OLD_TIMESTAMP, OLD_TIMESTAMP))
    return path


def write_claude_session(path, rows, *, uuid_prefix="row", **fields):
    envelope = {"sessionId": path.stem, "cwd": "/missing/shop", "entrypoint": "cli", **fields}
    return write_transcript(
        path,
        [
            {**envelope, "uuid": f"{uuid_prefix}-{index}", "timestamp": format_time(index), **row}
            for index, row in enumerate(rows)
        ],
    )


def create_user_row(content="Start the shop"):
    return {"type": "user", "message": {"role": "user", "content": content}}


def create_assistant_row(block, stop_reason):
    message = {"model": "claude-opus-4-6", "content": [block], "stop_reason": stop_reason, "usage": {"input_tokens": 9}}
    return {"type": "assistant", "message": message}


def create_answer_row():
    return create_assistant_row({"type": "text", "text": "Done."}, "end_turn")


def create_call_rows(call_id, output, *, name="Bash", is_error=False, **arguments):
    return [
        create_assistant_row({"type": "tool_use", "id": call_id, "name": name, "input": arguments}, "tool_use"),
        create_user_row([{"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": is_error}]),
    ]


def create_failure_rows(program="shopctl"):
    output = f"Exit code 127\nbash: {program}: command not found"
    return create_call_rows(program, output, is_error=True, command=f"{program} up")


def write_codex_rollout(path, calls, **metadata):
    """Write a rollout without items. Each of `calls` is a tool name, its arguments and its output."""
    payloads = [("session_meta", {"id": path.stem, "cwd": "/missing/shop", **metadata})]
    for index, (name, arguments, output) in enumerate(calls):
        kind, field = ("custom_tool_call", "input") if isinstance(arguments, str) else ("function_call", "arguments")
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        payloads.append(("response_item", {"type": kind, "name": name, "call_id": f"call-{index}", field: text}))
        payloads.append(("response_item", {"type": f"{kind}_output", "call_id": f"call-{index}", "output": output}))
    rows = [
        {"timestamp": format_time(index), "type": kind, "payload": payload}
        for index, (kind, payload) in enumerate(payloads)
    ]
    return write_transcript(path, rows)
