"""Codex adapters, for `exec --json` output and rollout files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from error_ledger.clients.adapters.base import Adapter, SubagentFailure, get_content_text
from error_ledger.clients.adapters.codex_calls import CallTracker, unwrap_shell_command
from error_ledger.clients.events import (
    Cancelled,
    ContextTruncated,
    Event,
    Failure,
    Position,
    Prompt,
    Reply,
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
from error_ledger.clients.specs import CODEX
from error_ledger.core.entries import JsonObject
from error_ledger.schema import Category

_CATEGORIES: dict[str, Category] = {
    "usage_limit_exceeded": "provider_quota",
    "context_window_exceeded": "context_limit",
    "unauthorized": "provider_auth",
    "bad_request": "provider_request",
    "api_key_spend_limit_exceeded": "provider_quota",
    "project_spend_limit_exceeded": "provider_quota",
    "organization_spend_limit_exceeded": "provider_quota",
    "gateway_spend_limit_exceeded": "provider_quota",
    "rate_limit_exceeded": "provider_quota",
    "model_not_found": "provider_request",
    "invalid_prompt": "provider_request",
    "cyber_policy": "provider_request",
    "bio_policy": "provider_request",
    "misalignment_policy_violation": "provider_request",
    "sandbox_error": "environment",
    "session_budget_exceeded": "orchestration",
    "inference_hook_denied": "orchestration",
    "too_many_denials": "orchestration",
}
# These reject one request from the user interface, and the turn continues.
_NON_FATAL_ERROR_KINDS = ("thread_rollback_failed", "active_turn_not_steerable")


def _create_failure(message: str, info: object = None) -> Failure:
    detector = ""
    if "reason: max_output_tokens" in message:
        detector = "output_truncated"
    elif "compact task" in message:
        detector = "context_truncated"
    return Failure(message, category=_CATEGORIES.get(str(info), "provider_unavailable"), detector=detector)


def _parse_warning(message: str) -> Iterator[Event]:
    if rerouted := re.match(r"model rerouted: (\S+) -> (\S+)", message):
        yield Rerouted(rerouted[1], rerouted[2])
    elif message.startswith("Trimmed ") and "context window" in message:
        yield ContextTruncated(message)


def _get_parent_session(metadata: JsonObject) -> str:
    """Return the session from which a rollout was forked or, in a version without `session_id`, spawned."""
    source = metadata.get("source")
    subagent = source.get("subagent") if isinstance(source, dict) else None
    spawn = subagent.get("thread_spawn") if isinstance(subagent, dict) else None
    if metadata.get("session_id") not in (None, metadata.get("id")) and not metadata.get("forked_from_id"):
        return ""
    return coerce_text(metadata.get("forked_from_id") or (spawn or {}).get("parent_thread_id"))


def _parse_item_call(item: JsonObject, kind: str) -> ToolCall | None:
    if kind == "commandexecution":
        return ToolCall(item["id"], "shell", command=unwrap_shell_command(item["command"]))
    if kind == "mcptoolcall":
        return ToolCall(item["id"], f"mcp__{item['server']}__{item['tool']}", item.get("arguments"))
    if kind == "filechange":
        changes = item["changes"]
        paths = list(changes) if isinstance(changes, dict) else [change["path"] for change in changes]
        # Live output omits the patch. Use the id as the input, so that two patches to one file are distinct calls.
        return ToolCall(
            item["id"], "apply_patch", changes if isinstance(changes, dict) else item["id"], written_paths=paths
        )
    return None


def _parse_item_result(item: JsonObject) -> ToolResult:
    if item.get("status") == "declined":
        return ToolResult(item["id"], None)
    output = item.get("aggregated_output") or (item.get("error") or {}).get("message")
    output = output or get_content_text((item.get("result") or {}).get("content"))
    status = item.get("exit_code")
    return ToolResult(item["id"], output, bool(status) or item.get("status") == "failed", status)


class CodexOutputAdapter(Adapter):
    client = CODEX.name

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._open_call_ids: set[str] = set()
        self._is_replying = False
        self._token_count = 0

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        return row.get("type") in ("thread.started", "turn.started", "turn.failed", "turn.completed", "item.completed")

    def parse_events(self, row: JsonObject) -> Iterator[Event]:
        kind = row.get("type")
        if kind == "thread.started":
            self.position.session = row["thread_id"]
            yield Route()
        elif kind in ("item.started", "item.completed"):
            yield from self._parse_item(row["item"], is_completed=kind == "item.completed")
        elif kind == "error" and row["message"].startswith("Reconnecting"):
            yield Retry(row["message"].partition("(")[2].removesuffix(")") or row["message"])
        elif kind == "error":
            if url := re.search(r"\burl:? \(?(https?://[^\s,)]+)", row["message"]):
                yield Route(endpoint=url[1])
            yield _create_failure(row["message"])
        elif kind == "turn.failed":
            yield _create_failure(row["error"]["message"])
            yield Result()
        elif kind == "turn.completed":
            usage = row.get("usage")
            self._token_count += usage.get("input_tokens", 0) + usage.get("output_tokens", 0) if usage else 0
            yield Result(tokens=self._token_count if usage else None)

    def _parse_item(self, item: JsonObject, *, is_completed: bool) -> Iterator[Event]:
        kind = item["type"].replace("_", "")
        if kind == "error":
            yield from _parse_warning(item["message"])
            return
        # The format has no reply event, so the first item after a tool result counts as a reply.
        if not self._is_replying and item["id"] not in self._open_call_ids:
            self._is_replying = True
            yield Reply()
        if kind == "agentmessage" and is_completed:
            yield Text(item["text"])
        call = _parse_item_call(item, kind)
        if kind in ("collabtoolcall", "websearch"):
            call = ToolCall(item["id"], item.get("tool") or kind, item["id"])
        if call and call.id not in self._open_call_ids:
            self._open_call_ids.add(call.id)
            yield call
        if call and is_completed:
            self._open_call_ids.discard(call.id)
            self._is_replying = False
            yield _parse_item_result(item)


class CodexTranscriptAdapter(Adapter):
    client = CODEX.name

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._model = ""
        self._total_usage: object = None
        self._subagent_paths: dict[str, str] = {}  # by sub-agent id
        self._ancestors: list[str] = []  # nearest first
        self._has_items = False
        self._has_called_tool = False
        self._is_in_inherited_rows = False
        self._call_tracker = CallTracker()

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        return row.get("type") in ("session_meta", "response_item", "event_msg", "turn_context") and "payload" in row

    def parse_events(self, row: JsonObject) -> Iterable[Event]:
        kind, position = row.get("type"), self.position
        position.ts = row.get("timestamp") or position.ts
        if kind == "session_meta":
            self._ancestors += filter(None, [_get_parent_session(row["payload"])])
        if self._is_in_inherited_rows and self._is_inherited(row["payload"]):
            return ()
        if kind == "response_item":
            return self._parse_response_item(row["payload"])
        if kind == "event_msg":
            return self._parse_event_message(row["payload"])
        if kind == "turn_context":
            self._model = row["payload"]["model"]
            return [Route(self._model)]
        if kind == "session_meta" and position.session:
            self._is_in_inherited_rows = row["payload"]["id"] != (position.agent or position.session)
        elif kind == "session_meta":
            metadata = row["payload"]
            position.session = metadata.get("session_id") or metadata["id"]
            position.agent = metadata["id"] if metadata["id"] != position.session else ""
            position.row_id = coerce_text(metadata["id"])  # copied rows are skipped, so none needs its own id
            position.cwd = metadata.get("cwd") or ""
            position.remote_url = coerce_text((metadata.get("git") or {}).get("repository_url"))
            is_headless = metadata.get("source") == "exec" or metadata.get("originator") == "codex_exec"
            position.mode = "headless" if is_headless else "interactive"
            return [Route(endpoint=metadata.get("model_provider") or "")]
        return ()

    def _is_inherited(self, payload: JsonObject) -> bool:
        """Return whether `payload` was copied from the parent of a forked session.

        A fork starts with its parent's header and turns. Ids sort by time, so those turn ids precede the fork's id.
        """
        if payload.get("type") == "task_started":
            self._is_in_inherited_rows = payload.get("turn_id", "~") < (self.position.agent or self.position.session)
        return self._is_in_inherited_rows

    def _parse_event_message(self, event: JsonObject) -> Iterator[Event]:
        kind = event["type"]
        if kind == "item_completed":
            yield from self._parse_item(event["item"])
        elif kind == "token_count":
            yield from self._parse_usage(event.get("info"))
        elif kind == "user_message" or (kind == "task_started" and self._is_prompted(event)):
            yield Prompt()
        elif kind == "turn_aborted":
            yield Cancelled()
        elif kind == "mcp_tool_call_end" and ("Err" in event["result"] or event["result"]["Ok"].get("isError")):
            self._call_tracker.mark_failed(event["call_id"])
        elif kind == "error" and not any(name in str(event.get("codex_error_info")) for name in _NON_FATAL_ERROR_KINDS):
            yield _create_failure(event["message"], event.get("codex_error_info"))
        elif kind in ("warning", "background_event"):
            yield from _parse_warning(event["message"])
        elif kind == "task_complete":
            if error := event.get("error"):
                yield _create_failure(error["message"], error.get("codex_error_info"))
            yield Text(event.get("last_agent_message") or "")
            yield Result(tokens=0)

    def _is_prompted(self, task: JsonObject) -> bool:
        """Return whether `task` implies a prompt. A sub-agent's task and a blocked prompt have no user message."""
        return bool(self.position.agent) or (task.get("turn_attribution") or {}).get("turn_trigger") == "exec"

    def _parse_usage(self, info: JsonObject | None) -> Iterator[Event]:
        # The same totals are written again whenever the rate limits change.
        if info and info["total_token_usage"] != self._total_usage:
            self._total_usage, usage = info["total_token_usage"], info["last_token_usage"]
            cache_read, cache_write = usage.get("cached_input_tokens", 0), usage.get("cache_write_input_tokens", 0)
            stop_reason: StopReason = "tool" if self._has_called_tool else ""
            self._has_called_tool = False
            yield Reply(
                self._model,
                stop_reason,
                usage["input_tokens"] - cache_read - cache_write,
                usage["output_tokens"],
                cache_read,
                cache_write,
            )

    def _parse_item(self, item: JsonObject) -> Iterator[Event]:
        kind = item["type"].lower()
        self._has_items |= kind != "plan"  # older versions save only this kind of item
        if kind == "usermessage":
            yield Prompt()
        elif kind == "subagentactivity":
            self._subagent_paths[str(item["agent_thread_id"])] = item.get("agent_path") or ""
        elif call := _parse_item_call(item, kind):
            self._call_tracker.mark_reported(call.id, item.get("process_id"))
            # Outside code mode, the item has the id of the call that is already open.
            if not self._call_tracker.is_open(call.id) or call.written_paths:
                yield call
            yield _parse_item_result(item)

    def _parse_response_item(self, item: JsonObject) -> Iterator[Event]:
        kind = item["type"]
        if kind == "message" and item["role"] == "assistant":
            yield Text(get_content_text(item["content"]))
        elif kind == "agent_message":
            self._record_subagent_failure(item["author"], get_content_text(item["content"]))
        elif kind in ("function_call", "custom_tool_call"):
            self._has_called_tool = True
            yield self._call_tracker.parse_call(item)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            for event in self._call_tracker.parse_output(item):
                yield ToolResult(event.id, None) if self._is_sandbox_refusal(event) else event

    def _record_subagent_failure(self, author: str, message: str) -> None:
        error = message.partition("\nPayload:\nAgent errored: ")[2].partition("\n\nThis agent's turn failed")[0]
        agent_id = next((agent_id for agent_id, path in reversed(self._subagent_paths.items()) if path == author), None)
        if error and agent_id:
            self.subagent_failures.append(
                SubagentFailure(self.position.ts, self.position.line, agent_id, _create_failure(error))
            )

    def _is_sandbox_refusal(self, event: ToolCall | ToolResult) -> bool:
        """Return whether `event` is a refusal. In a rollout with items, only a refused command has no item."""
        output = (isinstance(event, ToolResult) and event.output) or ""
        return self._has_items and any(refusal in output for refusal in CODEX.sandbox_refusals)

    def find_related_sessions(self) -> Sequence[str]:
        return self._ancestors[::-1]

    def find_subagent_files(self) -> Sequence[str]:
        directory = Path(self.position.file).parent
        patterns = [f"rollout-*-{glob.escape(agent_id)}.jsonl*" for agent_id in self._subagent_paths]
        return [str(path) for pattern in patterns if os.sep not in pattern for path in directory.glob(pattern)]
