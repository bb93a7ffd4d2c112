"""OpenCode adapters, for `run --format json` output and stored sessions. Both consist of the same message parts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from error_ledger.clients.adapters.base import Adapter, format_epoch_ms
from error_ledger.clients.events import (
    Cancelled,
    ContextTruncated,
    Event,
    Failure,
    Prompt,
    Reply,
    ReplyStarted,
    Result,
    Route,
    StopReason,
    Text,
    ToolCall,
    ToolResult,
    coerce_text,
)
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.clients.specs import OPENCODE
from error_ledger.core.entries import JsonObject
from error_ledger.schema import Category

_STOP_REASONS: dict[str, StopReason] = {
    "stop": "end",
    "tool-calls": "tool",
    "length": "length",
    "content-filter": "filter",
    "unknown": "cut",
}
_CATEGORIES: dict[str, Category] = {
    "APIError": "provider_unavailable",
    "ProviderAuthError": "provider_auth",
    "ContentFilterError": "provider_request",
}
_DETECTORS = {"ContextOverflowError": "context_truncated", "MessageOutputLengthError": "output_truncated"}


def parse_error_events(error: JsonObject, epoch_ms: float | None = None) -> Iterator[Event]:
    """Yield the events for an OpenCode `error` object that was raised at `epoch_ms`."""
    name, data = error["name"], error.get("data") or {}
    if name == "MessageAbortedError":
        yield Cancelled()
        return
    if url := (data.get("metadata") or {}).get("url"):
        yield Route(endpoint=url)
    retry_after = str((data.get("responseHeaders") or {}).get("retry-after", ""))
    retry_at = (
        format_epoch_ms(epoch_ms + 1000 * int(retry_after))
        if epoch_ms and retry_after.isdigit() and len(retry_after) < 9
        else ""
    )
    category = _CATEGORIES.get(name, "orchestration")
    message = data.get("message") or name
    detail = _describe_response_body(coerce_text(data.get("responseBody")), message)
    yield Failure(message, data.get("statusCode"), category, _DETECTORS.get(name, ""), retry_at, detail=detail)


def _describe_response_body(body: str, message: str) -> str:
    """Return, as JSON, the vendor's error fields in `body` that `message` omits. Other fields may echo the request."""
    document = parse_row(body.encode())
    if not isinstance(document, dict):
        return ""
    error = next((document[name] for name in ("error", "base_resp") if isinstance(document.get(name), dict)), document)
    fields = {
        name: value
        for name in ("code", "status_code", "type", "status", "message", "status_msg")
        if (value := error.get(name)) and isinstance(value, str | int) and str(value) not in message
    }
    return orjson.dumps({"error": fields}).decode() if fields else ""


class _OpenCodeAdapter(Adapter):
    client = OPENCODE.name

    def _parse_part(self, part: JsonObject, model: str = "") -> Iterable[Event]:
        kind = part.get("type")
        if kind == "text" and not part.get("synthetic"):
            return [Text(part["text"])]
        if kind == "step-finish":
            tokens, stop_reason = part.get("tokens") or {}, _STOP_REASONS.get(part.get("reason") or "", "")
            cache = tokens.get("cache") or {}
            counts = (tokens.get("input", 0), tokens.get("output", 0), cache.get("read", 0), cache.get("write", 0))
            reply = Reply(model, stop_reason, *counts, part.get("cost") or 0)
            return [reply, Result()] if stop_reason in ("end", "length") else [reply]
        return self._parse_tool_part(part) if kind == "tool" else ()

    def _parse_tool_part(self, part: JsonObject) -> Iterator[Event]:
        position, name, state = self.position, part["tool"], part["state"]
        arguments, metadata, times = state.get("input") or {}, state.get("metadata") or {}, state.get("time") or {}
        path = arguments.get("filePath") if name in ("write", "edit", "multiedit") else None
        command = arguments.get("command") if name == "bash" else ""
        position.ts = format_epoch_ms(times["start"]) if "start" in times else position.ts
        yield ToolCall(part["callID"], name, arguments, str(command or ""), [path] if path else (), name == "write")
        position.ts = format_epoch_ms(times["end"]) if "end" in times else position.ts
        if state["status"] == "completed":
            status = metadata.get("exit")
            # Plugins, including error-ledger's, append to `output`. A shell call's metadata has the unmodified output.
            output = metadata.get("output") if command and status is not None else None
            timed_out = bool(command) and status is None and "exceeding timeout" in state.get("output", "")[-500:]
            yield ToolResult(part["callID"], output or state.get("output") or "", bool(status) or timed_out, status)
        elif state["status"] == "error":
            error = str(state.get("error"))
            # A shell command that ran has the status "completed". "error" usually means that a plugin rejected it.
            yield ToolResult(part["callID"], error, None if command else True)
            if error.startswith("Subagent failed") and metadata.get("sessionId"):
                parent, position.agent = position.agent, metadata["sessionId"]
                yield Failure(error.partition("): ")[2] or error, category="orchestration")
                position.agent = parent
            elif position.file and error.startswith(
                ("The user rejected", "The user dismissed", "Tool execution aborted")
            ):
                yield Cancelled()


class OpenCodeOutputAdapter(_OpenCodeAdapter):
    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        return "sessionID" in row and "type" in row and ("part" in row or "error" in row)

    def parse_events(self, row: JsonObject) -> Iterable[Event]:
        self.position.session = self.position.session or row["sessionID"]
        if "timestamp" in row:
            self.position.ts = format_epoch_ms(row["timestamp"])
        if row["type"] == "error":
            return [*parse_error_events(row["error"], row.get("timestamp")), Result()]
        if row["type"] == "step_start":
            return [ReplyStarted()]
        return self._parse_part({"type": row["type"].replace("_use", "").replace("_", "-")} | row["part"])


class OpenCodeSessionAdapter(_OpenCodeAdapter):
    """Parses a stored session: the session record, then each message as `{"info": ..., "parts": [...]}`."""

    _first_message_ms = 0

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        info = row.get("info")
        return "messages" in row and isinstance(info, dict) and str(info.get("id")).startswith("ses")

    def start_session(self, session_id: str, parent_id: str | None, directory: str) -> None:
        self.position.session, self.position.agent = (parent_id, session_id) if parent_id else (session_id, "")
        self.position.cwd = self.position.cwd or directory

    def parse_events(self, row: JsonObject) -> Iterator[Event]:
        """Yield the events of `row`, which is a complete `opencode export` document."""
        self.start_session(row["info"]["id"], row["info"].get("parentID"), row["info"].get("directory") or "")
        with Path(self.position.file).open("rb") as file:
            text, offset, self.position.line = file.read(MAX_ROW_BYTES), 0, 1
        for message in row["messages"]:
            message_offset = max(text.find(str(message["info"].get("id")).encode(), offset), offset)
            self.position.line += text.count(b"\n", offset, message_offset)
            offset = message_offset
            yield from self.parse_message(message["info"], message["parts"])

    def parse_message(self, info: JsonObject, parts: Iterable[JsonObject]) -> Iterator[Event]:
        times = info["time"]
        self.position.ts = format_epoch_ms(times["created"])
        # A fork gives each copied message a new id, and keeps its times.
        self._first_message_ms = self._first_message_ms or times["created"]
        self.position.row_id = f"{self.position.cwd} {self._first_message_ms} {times['created']}"
        if info["role"] == "user":
            yield from self._parse_user_message(list(parts))
            return
        model = info.get("modelID") or ""
        yield Route(model, info.get("providerID") or "")
        for part in parts:
            yield from self._parse_part(part, model)
        self.position.ts = format_epoch_ms(times.get("completed") or times["created"])
        if info.get("error"):
            yield from parse_error_events(info["error"], times.get("completed"))

    def _parse_user_message(self, parts: list[JsonObject]) -> Iterator[Event]:
        if any(part.get("overflow") for part in parts):
            yield ContextTruncated("The prompt was too long for the model, so the conversation was compacted to fit")
        elif prompts := [part for part in parts if part["type"] == "text" and not part.get("synthetic")]:
            # `opencode run` stores a prompt in literal quotes, which is its only trace.
            text = coerce_text(prompts[0].get("text")).rstrip()
            self.position.mode = "headless" if text.startswith('"') and text.endswith('"') else "interactive"
            yield Prompt()
