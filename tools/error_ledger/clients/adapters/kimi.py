"""Kimi Code adapters, for `--output-format stream-json` output and wire logs."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import orjson

from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS, Adapter, format_epoch_ms, get_content_text
from error_ledger.clients.events import (
    Cancelled,
    Event,
    Failure,
    Position,
    Prompt,
    Reply,
    Result,
    Retry,
    Route,
    StopReason,
    Text,
    ToolCall,
    ToolResult,
    coerce_text,
)
from error_ledger.clients.json_rows import parse_row
from error_ledger.clients.paths import find_matching_paths
from error_ledger.clients.specs import KIMI
from error_ledger.clients.tool_output import strip_reminders, unwrap_tool_output
from error_ledger.core.entries import JsonObject
from error_ledger.schema import Category

_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "end",
    "tool_use": "tool",
    "max_tokens": "length",
    "filtered": "filter",
}
_CATEGORIES: dict[str, Category] = {
    "provider.auth_error": "provider_auth",
    "provider.rate_limit": "provider_quota",
    "provider.filtered": "provider_request",
    "context.overflow": "context_limit",
}
_PROMPT_BLOCKED_MESSAGE = "Prompt hook blocked the request."
_TAIL_BYTES = 256 * 1024


def _parse_tool_call(call_id: str, name: str, arguments: JsonObject) -> ToolCall:
    path = arguments.get("path") if name in ("Write", "Edit") else None
    command = arguments.get("command") if name == "Bash" else ""
    overwrites_file = name == "Write" and arguments.get("mode") != "append"
    return ToolCall(call_id, name, arguments, str(command or ""), [path] if path else (), overwrites_file)


def _create_failure(code: str, message: str, status: int | None = None) -> Failure:
    if code == "prompt.blocked" or message == _PROMPT_BLOCKED_MESSAGE:
        return Failure(_PROMPT_BLOCKED_MESSAGE, detector="zero_turns")
    category = _CATEGORIES.get(code, "provider_unavailable" if code.startswith("provider.") else "orchestration")
    detector = "context_truncated" if code.startswith("compaction.") else ""
    return Failure(message, status, category, "empty_output" if "an empty response" in message else detector)


def _read_tail_lines(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return file.read().split(b"\n")


def _read_state(session_directory: Path) -> JsonObject:
    with (session_directory / "state.json").open("rb") as file:
        state: JsonObject = parse_row(file.read(_TAIL_BYTES))
    return state


def find_recent_logs(since: float) -> Iterator[tuple[str, Path]]:
    """Yield the id and wire log path of each session in the working directory that was modified after `since`."""
    try:
        index_lines = _read_tail_lines(Path(KIMI.get_data_directory(), "session_index.jsonl"))
    except OSError:
        return
    for line in index_lines:
        with contextlib.suppress(OSError, *ROW_SHAPE_ERRORS):
            entry = orjson.loads(line)
            log_path = Path(entry["sessionDir"], "agents", "main", "wire.jsonl")
            if entry["workDir"] == str(Path.cwd()) and log_path.stat().st_mtime >= since:
                yield str(entry["sessionId"]), log_path


class KimiOutputAdapter(Adapter):
    client = KIMI.name

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._start_time = time.time()
        self._last_http_status: int | None = None

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        return row.get("role") == "meta" and "." in str(row.get("type"))

    def parse_events(self, row: JsonObject) -> Iterator[Event]:
        role, kind = row.get("role"), row.get("type")
        if role == "assistant":
            yield Reply()
            yield Text(get_content_text(row.get("content")))
            for call in row.get("tool_calls") or ():
                yield _parse_tool_call(
                    call["id"], call["function"]["name"], orjson.loads(call["function"]["arguments"])
                )
        elif role == "tool":
            yield from self._parse_tool_result(row["tool_call_id"], get_content_text(row["content"]))
        elif kind == "turn.step.retrying":
            self._last_http_status = row.get("status_code")
            yield Retry(row["error_message"])
        elif kind == "session.resume_hint":
            self.position.session = row["session_id"]
            yield Result()

    def _parse_tool_result(self, call_id: str, content: str) -> Iterator[Event]:
        output, status = unwrap_tool_output(content)
        yield ToolResult(call_id, output, bool(status), status)
        if content.startswith("agent_id: ") and "\nstatus: failed\n" in content[:300]:
            reason = re.search(r"\nsubagent error: (?:[^\n]{0,100} Reason: )?(.+)", content)
            self.position.agent = content.removeprefix("agent_id: ").partition("\n")[0]
            yield Failure(reason[1] if reason else "A sub-agent failed", category="orchestration")
            self.position.agent = ""

    def finish_stream(self, stderr: str = "", exit_status: int = 0, command: Sequence[str] = ()) -> Iterator[Event]:
        _, marker, error = stderr.rpartition("error: failed to run prompt: ")
        if not (marker and exit_status):
            return
        code, message = "", error.partition("\nSee log: ")[0].strip()
        if code_match := re.match(r"([a-z_]+\.[a-z_.]+): ", message):
            code, message = code_match[1], message[code_match.end() :]
        self.position.session = self.position.session or self._find_failed_session(message)
        yield _create_failure(code, message, self._last_http_status if code == "provider.rate_limit" else None)

    def _find_failed_session(self, message: str) -> str:
        """Return the id of the only recent session that failed with `message`, or "". A failed run prints no id."""
        session_ids = set()
        for session, log_path in find_recent_logs(self._start_time - 1):
            with contextlib.suppress(OSError, *ROW_SHAPE_ERRORS):
                turn_rows = [row for row in _read_tail_lines(log_path) if row.startswith(b'{"type":"turn.')]
                error = orjson.loads(turn_rows[-1])["error"]
                if _create_failure(error["code"], error["message"]).message.strip() == message:
                    session_ids.add(session)
        return session_ids.pop() if len(session_ids) == 1 else ""


class KimiTranscriptAdapter(Adapter):
    """Parses `<session>/agents/<agent>/wire.jsonl`. The session id is only in the directory name."""

    client = KIMI.name
    ignored_row_prefixes = (
        b'{"type":"usage.',
        b'{"type":"context.append_message"',
        b'{"type":"context.append_loop_event","agentId":"main","event":{"type":"step.begin"',
    )

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        return row.get("type") == "metadata" and "protocol_version" in row

    def parse_events(self, row: JsonObject) -> Iterable[Event]:
        position, kind = self.position, row.get("type")
        if kind == "metadata":
            self._read_session_metadata(row)
            position.mode = "interactive"
        elif kind == "permission.set_mode":  # `-p` selects "auto", but so can a person
            position.mode = "" if row["mode"] == "auto" else "interactive"
        if kind not in ("context.append_loop_event", "turn.prompt", "turn.ended"):
            return ()
        position.ts = format_epoch_ms(row["time"])
        position.agent = "" if row.get("agentId", "main") == "main" else row["agentId"]
        if kind == "turn.prompt":
            position.row_id = coerce_text(row.get("promptId"))
            return [Prompt()]
        return self._parse_turn_end(row) if kind == "turn.ended" else self._parse_loop_event(row["event"])

    def _read_session_metadata(self, header: JsonObject) -> None:
        session_directory = Path(self.position.file).parent.parent.parent
        name = session_directory.name
        self.position.session = name if name.startswith("session_") else str(header["created_at"])
        with contextlib.suppress(OSError, *ROW_SHAPE_ERRORS):
            self.position.cwd = str(_read_state(session_directory)["cwd"])

    def _parse_loop_event(self, event: JsonObject) -> Iterator[Event]:
        kind = event["type"]
        if kind == "tool.call":
            yield _parse_tool_call(event["toolCallId"], event["name"], event.get("args") or {})
        elif kind == "tool.result":
            result = event["result"]
            output = strip_reminders(get_content_text(result.get("output")))
            yield ToolResult(event["toolCallId"], output, bool(result.get("isError")))
        elif kind == "content.part" and event["part"]["type"] == "text":
            yield Text(event["part"]["text"])
        elif kind == "step.end":
            yield Route(event.get("model") or "")
            if usage := event.get("usage"):
                counts = [
                    usage.get(name, 0) for name in ("inputOther", "output", "inputCacheRead", "inputCacheCreation")
                ]
                yield Reply(event.get("model") or "", _STOP_REASONS.get(event.get("finishReason") or "", ""), *counts)

    def _parse_turn_end(self, row: JsonObject) -> Iterator[Event]:
        if error := row.get("error"):
            yield _create_failure(
                error.get("code") or "", error["message"], (error.get("details") or {}).get("statusCode")
            )
        elif row["reason"] == "cancelled":
            yield Cancelled()
        yield Result()

    def find_related_sessions(self) -> Sequence[str]:
        """Return the chain of `forkedFrom` in the sessions' state files, which are in sibling directories."""
        directory, ancestors = Path(self.position.file).parent.parent.parent, list[str]()
        with contextlib.suppress(OSError, *ROW_SHAPE_ERRORS):
            while (parent := coerce_text(_read_state(directory)["forkedFrom"])) and parent not in ancestors:
                ancestors.append(parent)
                directory = directory.with_name(parent)
        return ancestors[::-1]

    def find_subagent_files(self) -> Sequence[str]:
        agent_directory = Path(self.position.file).parent
        return find_matching_paths(agent_directory.parent, "*", "wire.jsonl") if agent_directory.name == "main" else ()
