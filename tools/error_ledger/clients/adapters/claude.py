"""Claude Code adapters. Its output and transcripts contain the same messages, in snake_case and camelCase."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from error_ledger.clients.adapters.base import Adapter, SubagentFailure, format_epoch_ms, get_content_text
from error_ledger.clients.adapters.claude_background import BackgroundTracker
from error_ledger.clients.adapters.claude_forks import find_fork_sessions, get_row_id
from error_ledger.clients.events import (
    BackgroundFailure,
    Cancelled,
    ContextTruncated,
    Event,
    Failure,
    Position,
    Prompt,
    Reply,
    ReplyStopped,
    Rerouted,
    Result,
    Retry,
    Route,
    StopReason,
    Text,
    ToolCall,
    ToolResult,
    coerce_text,
)
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.clients.specs import CLAUDE
from error_ledger.core.entries import JsonObject
from error_ledger.core.providers import is_same_model
from error_ledger.schema import Category

_STOP_REASONS: dict[str | None, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool",
    "max_tokens": "length",
    "refusal": "filter",
}
_CATEGORIES: dict[str, Category] = {
    "authentication_failed": "provider_auth",
    "rate_limit": "provider_quota",
    "billing_error": "provider_quota",
    "invalid_request": "provider_request",
    "model_not_found": "provider_request",
    "prompt_too_long": "context_limit",
}
_FILE_WRITE_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_VENDOR_BY_ROUTE = {"firstParty": "anthropic", "bedrock": "bedrock", "vertex": "vertex"}
_REPLY_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_BILLED_TOKEN_FIELDS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class _ClaudeAdapter(Adapter):
    client = CLAUDE.name

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._reply_ids: dict[str, str | None] = {}
        self._resets_at = ""
        self._last_error = ""
        self._background_tracker = BackgroundTracker()

    def _parse_assistant_row(self, row: JsonObject) -> Iterator[Event]:
        message = row["message"]
        if message.get("model") == "<synthetic>" or row.get("isApiErrorMessage"):
            if row.get("isApiErrorMessage") or row.get("is_api_error_message") or row.get("error"):
                status = row.get("apiErrorStatus") or row.get("api_error_status")
                kind = "rate_limit" if row.get("api_error") == "usage_limit_reached" else row.get("error")
                yield self._create_failure(get_content_text(message["content"]), status, kind)
            else:
                yield Cancelled()  # the "No response requested." placeholder after an interrupt
            return
        stop_reason = _STOP_REASONS.get(message.get("stop_reason"), "")
        # Each content block of a reply is a separate row.
        reply_id = message.get("id")
        if reply_id is None or self._reply_ids.get(self.position.agent) != reply_id:
            self._reply_ids[self.position.agent] = reply_id
            usage = message.get("usage") or {}
            # A relay may report a count that is not a number, which must not discard the reply's tool calls.
            counts = [count if type(count := usage.get(name)) is int else 0 for name in _REPLY_TOKEN_FIELDS]
            yield Reply(message.get("model") or "", stop_reason, *counts)
        elif stop_reason:
            yield ReplyStopped(stop_reason)
        for block in message["content"]:
            if block["type"] == "text":
                yield Text(block["text"])
            elif block["type"] == "tool_use":
                call = _parse_tool_call(block)
                self._background_tracker.observe_call(call)
                yield call

    def _parse_user_row(self, row: JsonObject) -> Iterator[Event]:
        content = row["message"]["content"]
        if isinstance(content, list) and content and content[0].get("type") == "tool_result":
            for block in content:
                if block["type"] == "tool_result":
                    yield from self._parse_tool_result(block)
            return
        text = get_content_text(content)
        if text.startswith("[Request interrupted"):
            yield Cancelled()
        elif text.startswith("<task-notification>"):
            yield from self._background_tracker.parse_notification(text)
        elif text.startswith("Output token limit hit"):
            yield ReplyStopped("length")
        elif text.startswith("[Your previous response had no visible output"):
            yield Reply(stop_reason="end")  # the empty reply itself is not written
        elif text.startswith("<local-command-stderr>") and "compact" in text[:200]:
            yield ContextTruncated(text.removeprefix("<local-command-stderr>").removesuffix("</local-command-stderr>"))
        elif self.position.file and not (
            text.startswith(("<", "/")) or row.get("isMeta") or row.get("isCompactSummary")
        ):
            yield Prompt()

    def _parse_tool_result(self, block: JsonObject) -> Iterator[Event]:
        call_id, output = block["tool_use_id"], get_content_text(block.get("content"))
        if self._background_tracker.start_task(call_id, output):
            yield ToolResult(call_id, None)
        elif failures := list(self._background_tracker.parse_result(call_id, output)):
            yield ToolResult(call_id, None)
            yield from failures
        else:
            yield ToolResult(call_id, output, bool(block.get("is_error")))

    def _create_failure(self, message: str, status: int | None, kind: str | None) -> Failure:
        self._last_error = message
        return create_failure(message, status, kind, self._resets_at)


def create_failure(message: str, status: int | None, kind: str | None, resets_at: str = "") -> Failure:
    """Return the event for an API error. `kind` is Claude Code's name for its type, such as "rate_limit"."""
    detector = ""
    if "output token maximum" in message:
        detector = "output_truncated"
    elif "Error during compaction" in message:
        detector = "context_truncated"
    category = _CATEGORIES.get(kind or "", "provider_unavailable")
    return Failure(message, status, category, detector, resets_at if kind == "rate_limit" else "")


def _parse_tool_call(block: JsonObject) -> ToolCall:
    name, arguments = block["name"], block.get("input") or {}
    if name in _FILE_WRITE_TOOLS and (path := arguments.get("file_path") or arguments.get("notebook_path")):
        return ToolCall(block["id"], name, arguments, "", (str(path),), name == "Write")
    command = arguments.get("command") if name in ("Bash", "PowerShell") else ""
    return ToolCall(block["id"], name, arguments, command if isinstance(command, str) else "")


def _describe_retried_error(error: JsonObject) -> str:
    """Return the text of a retry row's `error`. Older versions store only the response body or the network cause."""
    if text := error.get("formatted") or error.get("message"):
        return str(text)
    body = error.get("error") or {}
    body, cause = body.get("error") or body, error.get("cause") or {}
    cause = cause.get("cause") or cause
    if error.get("status") or body:
        return " ".join(str(part) for part in (error.get("status"), body.get("type"), body.get("message")) if part)
    details = " ".join(str(cause[name]) for name in ("code", "message", "path") if cause.get(name))
    return f"Connection error ({details})" if details else "Connection error"


def _parse_hook_error(event_name: str, message: str, command: str = "", status: int | None = None) -> Iterator[Event]:
    """Yield the failure of a hook that could not do its work. A hook that blocks an action has not failed."""
    if prefix := re.match(r"Failed (?:with non-blocking status code|to run): ", message):
        yield BackgroundFailure(ToolCall("", f"{event_name} hook", None, command), message[prefix.end() :], status)


def _create_turn_limit_failure(turns: object) -> Failure:
    return Failure(f"Reached maximum number of turns ({turns})", category="orchestration")


class ClaudeOutputAdapter(_ClaudeAdapter):
    """Parses `--output-format stream-json`, and `json`, which contains only the last row."""

    _billed_models: Sequence[str] = ()

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        if row.get("type") == "result":
            return "num_turns" in row or ("subtype" in row and "is_error" in row)
        return "session_id" in row and row.get("type") in ("system", "assistant", "user")

    def parse_events(self, row: JsonObject) -> Iterable[Event]:
        position, kind = self.position, row.get("type")
        position.session = row.get("session_id") or position.session
        position.agent = row.get("agent_id") or row.get("parent_tool_use_id") or ""
        position.ts = row.get("timestamp") or position.ts
        if kind == "assistant":
            return self._parse_assistant_row(row)
        if kind == "user":
            return self._parse_user_row(row)
        if kind == "rate_limit_event" and (limit := row["rate_limit_info"]).get("status") == "rejected":
            self._resets_at = format_epoch_ms(limit["resetsAt"] * 1000)
        if kind == "system":
            return self._parse_system_row(row)
        return self._parse_result_row(row) if kind == "result" else ()

    def _parse_system_row(self, row: JsonObject) -> Iterator[Event]:
        subtype = row.get("subtype")
        if subtype == "init":
            yield Route(row.get("model") or "", "anthropic" if row.get("served_by_anthropic") else "")
        elif subtype == "api_retry":
            yield Retry(f"API Error: {row.get('error_status') or ''} {row['error']}")
        elif subtype == "model_fallback":
            yield Rerouted(row["original_model"], row["fallback_model"])
        elif row.get("compact_result") == "failed":
            yield ContextTruncated(f"Error during compaction: {row.get('compact_error') or 'no reason given'}")
        elif subtype == "task_notification" and row.get("status") == "failed":
            # A failed background shell command produces the same notification.
            summary = row.get("summary") or ""
            if "failure" in row or summary.startswith("Agent"):
                self.position.agent = row["task_id"]
                yield self._create_failure((row.get("failure") or {}).get("message") or summary, None, None)

    def _parse_result_row(self, row: JsonObject) -> Iterator[Event]:
        answer, reason = row.get("result") or "", row.get("terminal_reason") or ""
        is_streamed = bool(self._reply_ids or self._last_error)
        if reason.startswith("aborted"):
            yield Cancelled()
        elif row.get("errors") or str(row.get("subtype")).startswith("error"):
            yield Failure("\n".join(row.get("errors") or [answer or row["subtype"]]), category="orchestration")
        elif row.get("is_error"):
            kind = "rate_limit" if row.get("api_error") == "usage_limit_reached" else reason
            yield self._create_failure(answer or self._last_error or "API Error", row.get("api_error_status"), kind)
        elif row.get("num_turns") != 0:
            # With no turns, the result is a hook's notice that quotes the prompt.
            if row.get("structured_output") is not None:
                yield Text("structured output")
            elif not is_streamed or not self._reply_ids.get(""):
                yield Text(answer)
            if row.get("stop_reason") == "max_tokens":
                yield ReplyStopped("length")
        usage_by_model = row.get("modelUsage") or {}
        tokens = sum(usage.get(name) or 0 for usage in usage_by_model.values() for name in _BILLED_TOKEN_FIELDS)
        tokens = tokens or sum(count for name, count in (row.get("usage") or {}).items() if name.endswith("put_tokens"))
        self._billed_models = list(usage_by_model)
        yield Result(row.get("num_turns"), tokens, row.get("total_cost_usd"), self._billed_models)
        if not is_streamed and (row.get("subagent_stats") or {}).get("failed"):
            self.position.agent = "unnamed"
            yield Failure("A sub-agent failed, and this output format does not say why", category="orchestration")

    def finish_stream(self, stderr: str = "", exit_status: int = 0, command: Sequence[str] = ()) -> Iterator[Event]:
        """Yield `Rerouted` if only a fallback model was billed. The `json` format has no event for a fallback."""
        requested_model = _get_option_value(command, "--model")
        fallback_models = _get_option_value(command, "--fallback-model").split(",")
        if not (requested_model and all(fallback_models) and self._billed_models):
            return
        if all(any(is_same_model(model, billed) for model in fallback_models) for billed in self._billed_models):
            yield Rerouted(requested_model, self._billed_models[0])


def _get_option_value(command: Sequence[str], name: str) -> str:
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return words[words.index(name) + 1] if name in words[:-1] else ""


class ClaudeTranscriptAdapter(_ClaudeAdapter):
    ignored_row_prefixes = (b'{"type":"api-request"', b'{"type":"api-request-shape"', b'{"type":"api-request-blob"')

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._requested_model = ""

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        return "sessionId" in row and "type" in row

    def parse_events(self, row: JsonObject) -> Iterable[Event]:
        position, kind = self.position, row.get("type")
        if kind not in ("assistant", "user", "system", "attachment"):
            return [Route("", _VENDOR_BY_ROUTE.get(row["provider"], ""))] if kind == "api-request-route" else ()
        position.session = row.get("sessionId") or position.session
        position.agent = row.get("agentId") or ("sidechain" if row.get("isSidechain") else "")
        position.row_id = get_row_id(row)
        position.cwd = position.cwd or row.get("cwd") or ""
        position.mode = "headless" if row.get("entrypoint") == "sdk-cli" else "interactive"
        if kind == "assistant" and row["message"].get("model") == "<synthetic>" and not row.get("isApiErrorMessage"):
            # This placeholder has the time at which the session was resumed, which says nothing about a stall.
            return self._parse_assistant_row(row)
        position.ts = row.get("timestamp") or position.ts
        if kind == "assistant":
            requested_model = row.get("requestedModel")
            if requested_model and requested_model != self._requested_model:
                self._requested_model = requested_model
                return [Route(requested_model), *self._parse_assistant_row(row)]
            return self._parse_assistant_row(row)
        if "toolResultRemedy" in row and str(row.get("toolUseResult")).startswith("Error: Agent terminated early"):
            message = str(row["toolResultRemedy"].get("message") or row["toolUseResult"])
            self.subagent_failures.append(SubagentFailure(position.ts, position.line, "unnamed", Failure(message)))
        return self._parse_user_row(row) if kind == "user" else self._parse_notice_row(row)

    def _parse_notice_row(self, row: JsonObject) -> Iterator[Event]:
        kind = row.get("subtype") or row["attachment"]["type"]
        if kind == "max_turns_reached":
            yield _create_turn_limit_failure(row["attachment"]["maxTurns"])
        elif kind == "model_fallback":
            yield Rerouted(row["originalModel"], row["fallbackModel"])
        elif kind == "api_error":
            yield Retry(f"API Error: {_describe_retried_error(row['error'])}")
        elif kind == "hook_non_blocking_error":
            hook = row["attachment"]
            yield from _parse_hook_error(
                hook["hookEvent"], hook["stderr"], coerce_text(hook.get("command")), hook.get("exitCode")
            )
        elif kind == "queued_command":
            yield from self._background_tracker.parse_notification(get_content_text(row["attachment"]["prompt"]))
        elif kind in ("stop_hook_summary", "turn_duration"):
            for message in row.get("hookErrors") or ():
                yield from _parse_hook_error("Stop", coerce_text(message))
            yield Result()
        elif str(row.get("content")).startswith("UserPromptSubmit operation blocked by hook"):
            yield from (Prompt(), Result(turns=0))
        elif kind == "hook_stopped_continuation":
            yield Cancelled()

    def find_related_sessions(self) -> Sequence[str]:
        return find_fork_sessions(self.position.file)

    def find_subagent_files(self) -> Sequence[str]:
        transcript = Path(self.position.file)
        directory = Path(self.position.file.removesuffix(".jsonl"), "subagents")
        paths = [str(parent / name) for parent, _, names in directory.walk() for name in names]
        if paths or not self.subagent_failures:
            return sorted(path for path in paths if path.endswith(".jsonl"))
        # Older versions, and manual copies, have the sub-agent transcripts in the session's directory.
        return sorted(str(path) for path in transcript.parent.iterdir() if self._is_subagent_transcript(path))

    def _is_subagent_transcript(self, path: Path) -> bool:
        if not (path.is_file() and os.access(path, os.R_OK)):
            return False
        with path.open("rb") as file:
            row = parse_row(file.readline(MAX_ROW_BYTES))
        return isinstance(row, dict) and "agentId" in row and row.get("sessionId") == self.position.session
