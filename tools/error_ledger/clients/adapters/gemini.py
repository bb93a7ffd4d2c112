"""Gemini CLI adapters, for `-o stream-json` and `-o json` output and chat files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import orjson

from error_ledger.clients.adapters.base import Adapter, get_content_text
from error_ledger.clients.adapters.gemini_error_reports import find_reported_error
from error_ledger.clients.events import (
    Cancelled,
    Event,
    Failure,
    Position,
    Prompt,
    Reply,
    Result,
    Route,
    Text,
    ToolCall,
    ToolResult,
)
from error_ledger.clients.paths import find_matching_paths
from error_ledger.clients.project import HASHED_DIRECTORY_PREFIX
from error_ledger.clients.specs import GEMINI
from error_ledger.clients.tool_output import unwrap_tool_output
from error_ledger.core.entries import JsonObject
from error_ledger.schema import Category

_DETECTOR_BY_PHRASE = {"empty response": "empty_output", "without a finish reason": "output_truncated"}
# Gemini CLI exits with the HTTP status, which the operating system truncates to eight bits.
_HTTP_STATUS_BY_EXIT_STATUS = {status % 256: status for status in (400, 401, 402, 403, 404, 429, 500, 502, 503, 504)}
_SUBAGENT_FAILURE_PATTERN = r"Subagent '[^'\n]{1,200}' failed[.:] (?:\w{0,40}Error: )?(.+)"
# A sub-agent that reaches a limit is reported as "finished", in a successful call.
_SUBAGENT_LIMIT_PATTERN = r"(Subagent '[^'\n]{1,200}') finished\.\nTermination Reason: (MAX_TURNS|TIMEOUT|ERROR\w*)"


def _parse_error(message: str, status: int | None = None, kind: str = "") -> Failure | Cancelled:
    """Parse an error in any of its forms: `[API Error: ...]` followed by advice, JSON, or plain text."""
    if kind == "FatalCancellationError":
        return Cancelled()
    if message.startswith("[API Error: "):
        message = message.removeprefix("[API Error: ").rpartition("]")[0] or message
    if message.startswith('{"error"'):
        try:
            error = orjson.loads(message)["error"]
            message, status = str(error["message"]), int(error["code"])
        except ValueError, LookupError, TypeError:
            pass
    detector = next((name for phrase, name in _DETECTOR_BY_PHRASE.items() if phrase in message), "")
    category: Category = "orchestration" if kind.startswith("Fatal") else "provider_unavailable"
    # "terminated" is Node's entire message for a connection that closed during a reply.
    was_dropped = message == "terminated" or detector == "output_truncated"
    return Failure(message, status, category, detector, action="retry" if was_dropped else None)


def _parse_tool_call(call_id: str, name: str, arguments: JsonObject) -> ToolCall:
    path = arguments.get("file_path") if name in ("write_file", "replace") else None
    command = arguments.get("command") if name == "run_shell_command" else ""
    return ToolCall(call_id, name, arguments, str(command or ""), [path] if path else (), name == "write_file")


def _parse_subagent_failures(text: str, position: Position, agent: str) -> Iterator[Event]:
    parent = position.agent
    for message in re.findall(_SUBAGENT_FAILURE_PATTERN, text):
        position.agent = agent
        yield _parse_error(message.strip())
    if limit := re.match(_SUBAGENT_LIMIT_PATTERN, text):
        position.agent = agent
        yield Failure(f"{limit[1]} stopped early. Termination Reason: {limit[2]}", category="orchestration")
    position.agent = parent


class GeminiOutputAdapter(Adapter):
    client = GEMINI.name

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._is_replying = False
        self._shell_call_ids: set[str] = set()
        self._error: JsonObject | None = None

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        if row.get("type") == "init":
            return "session_id" in row
        stats = row.get("stats")
        return isinstance(stats, dict) and "models" in stats and ("response" in row or row.get("type") == "result")

    def parse_events(self, row: JsonObject) -> Iterator[Event]:
        position, kind = self.position, row.get("type")
        position.ts = row.get("timestamp") or position.ts
        position.session = row.get("session_id") or position.session
        if not self._is_replying and (kind == "tool_use" or row.get("role") == "assistant"):
            self._is_replying = True
            yield Reply()
        if kind == "init":
            yield Route(row.get("model") or "")
        elif kind == "message" and row["role"] == "assistant":
            yield Text(row["content"])
        elif kind == "tool_use":
            call = _parse_tool_call(row["tool_id"], row["tool_name"], row.get("parameters") or {})
            self._shell_call_ids |= {call.id} if call.command else set()
            yield call
        elif kind == "tool_result":
            yield self._parse_tool_result(row)
        elif kind == "error" and row.get("severity") == "error":
            yield _parse_error(row["message"])
        elif kind == "result" or (kind is None and "stats" in row):
            yield from self._parse_result_row(row)

    def _parse_tool_result(self, row: JsonObject) -> ToolResult:
        self._is_replying = False
        call_id, output = row["tool_id"], get_content_text(row.get("output"))
        is_shell_call = call_id in self._shell_call_ids
        self._shell_call_ids.discard(call_id)
        if row.get("status") == "error":
            output = (row.get("error") or {}).get("message") or output
        # A shell call's status is "success" for any exit status, and "error" if a hook rejects it.
        return ToolResult(call_id, output, None if is_shell_call else row.get("status") == "error")

    def _parse_result_row(self, row: JsonObject) -> Iterator[Event]:
        self._error = row.get("error")
        yield Text(row.get("response") or "")
        stats = row.get("stats") or {}
        tokens_by_model = {
            name: model.get("total_tokens") or (model.get("tokens") or {}).get("total") or 0
            for name, model in (stats.get("models") or {}).items()
        }
        if (stats.get("tools") or {}).get("totalCalls"):
            yield from (ToolCall("", "a tool"), ToolResult("", None), Text(row.get("response") or ""))
        models = sorted(
            filter(tokens_by_model.__getitem__, tokens_by_model), key=tokens_by_model.__getitem__, reverse=True
        )
        yield Result(tokens=sum(tokens_by_model.values()) if stats else None, models=models)

    def finish_stream(self, stderr: str = "", exit_status: int = 0, command: Sequence[str] = ()) -> Iterator[Event]:
        error = self._error
        if error is None and (document := parse_error_document(stderr)):
            self.position.session = self.position.session or document["session_id"]
            error = document["error"]
            yield Result()
        if error:
            yield _parse_error(error["message"], _HTTP_STATUS_BY_EXIT_STATUS.get(exit_status), error.get("type") or "")
        yield from _parse_subagent_failures(stderr, self.position, "unnamed")


def parse_error_document(stderr: str) -> JsonObject | None:
    """Return the JSON error document at the end of `stderr`, or None. A failed `-o json` run has empty stdout."""
    start = stderr.rfind('{\n  "session_id"')
    try:
        document: JsonObject = orjson.loads(stderr[start : stderr.rindex("}") + 1]) if start >= 0 else {}
    except ValueError:
        return None
    return document if isinstance(document.get("error"), dict) else None


def _read_project_root(chat_file: str) -> str:
    project_directory, separator, _ = chat_file.rpartition(f"{os.sep}chats{os.sep}")
    try:
        with Path(project_directory, ".project_root").open("rb") as file:
            return os.fsdecode(file.read(4096).strip()) if separator else ""
    except OSError:
        return ""


class GeminiTranscriptAdapter(Adapter):
    """Parses a chat file. A message is rewritten on every change, so only its new parts produce events."""

    client = GEMINI.name

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._message_id = ""
        self._is_finished_by_call_id: dict[str, bool] = {}
        self._pending_request: tuple[str, str] | None = None  # timestamp and text of the unanswered message
        self._is_rewound = False
        self._model: str | None = None

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        return "sessionId" in row and "projectHash" in row

    def parse_events(self, row: JsonObject) -> Iterable[Event]:
        position, kind = self.position, row.get("type")
        if kind is None:
            return self._parse_metadata_row(row) if self._is_rewound or "$set" not in row else ()
        position.ts = row.get("timestamp") or position.ts
        if kind == "gemini":
            return self._parse_reply_row(row)
        if kind == "user":
            return self._parse_user_row(row)
        if kind == "error":
            return [_parse_error(get_content_text(row["content"]))]
        return [Cancelled()] if kind == "info" and "cancelled" in get_content_text(row["content"]) else ()

    def _parse_metadata_row(self, row: JsonObject) -> Iterator[Event]:
        if "$rewindTo" in row:
            self._is_rewound = True
        elif "$set" in row:
            self._is_rewound = False
            self.position.ts = row["$set"].get("lastUpdated") or self.position.ts
            yield self._classify_removed_request()
        elif "projectHash" in row:
            yield from self._parse_header_row(row)

    def _parse_header_row(self, row: JsonObject) -> Iterator[Event]:
        position = self.position
        position.session = row["sessionId"]
        position.cwd = position.cwd or _read_project_root(position.file) or HASHED_DIRECTORY_PREFIX + row["projectHash"]
        if row.get("kind") == "subagent":
            position.session, position.agent = Path(position.file).parent.name, row["sessionId"]
        # Older versions keep the whole chat in one JSON document.
        for message in row.get("messages") or ():
            position.mode = "interactive"  # such a document is often a snapshot of a running session
            yield from self.parse_events(message)

    def _parse_user_row(self, row: JsonObject) -> Iterator[Event]:
        text = get_content_text(row["content"])
        self._pending_request = (self.position.ts, text)
        if text and not text.startswith(("System: ", "/", "<session_context>")):
            yield Prompt()

    def _parse_reply_row(self, row: JsonObject) -> Iterator[Event]:
        self._pending_request = None
        if row["id"] != self._message_id:
            self._message_id, self._is_finished_by_call_id = row["id"], {}
            tokens, text = row.get("tokens") or {}, get_content_text(row.get("content"))
            cached_tokens = tokens.get("cached", 0)
            if row.get("model") != self._model:
                self._model = row.get("model")
                yield Route(self._model or "")  # the chat file stores the requested model
            yield Reply(
                row.get("model") or "",
                "",
                tokens.get("input", 0) - cached_tokens,
                tokens.get("output", 0),
                cached_tokens,
            )
            if text:
                yield Text(text)
        for call in row.get("toolCalls") or ():
            self.position.ts = call.get("timestamp") or self.position.ts
            if call["id"] not in self._is_finished_by_call_id:
                self._is_finished_by_call_id[call["id"]] = False
                yield _parse_tool_call(call["id"], call["name"], call.get("args") or {})
            if call.get("status") in ("success", "error", "cancelled") and not self._is_finished_by_call_id[call["id"]]:
                self._is_finished_by_call_id[call["id"]] = True
                yield from self._parse_tool_result(call)

    def _parse_tool_result(self, call: JsonObject) -> Iterator[Event]:
        if call["status"] == "cancelled" or call["name"] == "complete_task":
            yield from (ToolResult(call["id"], None), Cancelled())
            return
        responses = [part.get("functionResponse", {}).get("response") for part in call.get("result") or ()]
        response: JsonObject = next(filter(None, responses), {})
        output, status = unwrap_tool_output(get_content_text(response.get("error") or response.get("output")))
        yield ToolResult(call["id"], output, bool(status) or call["status"] == "error", status)
        if output.startswith("Subagent '"):
            yield from _parse_subagent_failures(output, self.position, call.get("agentId") or "unnamed")

    def _classify_removed_request(self) -> Event:
        """Return Failure if an error report matches the removed request, else Cancelled. The chat file omits why."""
        message = (
            self._pending_request
            and not self.position.agent
            and find_reported_error(*self._pending_request, until=self.position.ts)
        )
        return _parse_error(message) if message else Cancelled()

    def find_subagent_files(self) -> Sequence[str]:
        directory = Path(self.position.file).parent / Path(str(self.position.session)).name
        return () if self.position.agent else find_matching_paths(directory, "*.jsonl")
