"""Detectors for tool calls: tool_loop, write_conflict and dangling_tool_call."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from error_ledger.capture.analysis.state import AgentState, OpenCall
from error_ledger.capture.findings.factory import create_detector_finding
from error_ledger.capture.findings.finding import Finding, sanitize_error_text
from error_ledger.clients.events import ToolCall, coerce_text
from error_ledger.core.shell import is_read_only, split_steps
from error_ledger.utils.pattern_set import PatternSet
from error_ledger.utils.text import format_single_line

LOOP_REPEAT_COUNT = 4
_MAX_CYCLE_LENGTH = 3
_MAX_TRACKED_PATHS = 10_000
# These tools and commands poll, or act on a user interface, so repeated identical calls are expected.
_POLLING_TOOL_PATTERN = (
    r"(?i)wait|sleep|poll|monitor|status|write_stdin|output|task_?(?:list|get)|list_?agents|inbox|message"
    r"|screenshot|snapshot|press_?key|click|scroll"
)
_POLLING_WORDS = (
    *("sleep", "wait", "watch", "status", "checks", "logs", "ps", "pgrep", "jobs", "capture-pane", "health", "healthz"),
    *("run view", "run list", "pr view", "kubectl get"),
)
_POLLING_COMMANDS = PatternSet(
    patterns={
        # A pattern that starts with a literal is searched several times faster.
        **{word: rf"{word}\b(?<!\w{word})" for word in _POLLING_WORDS},
        "tail": r"(?:^|[;&\n]\s*)tail\b",
        (".log", ".output"): r"\.(?:log|output)\b",
    }
)


def describe_tool_call(call: ToolCall) -> str:
    """Return a one-line description of `call` without its payload."""
    subject = (
        sanitize_error_text(call.command).partition("\n")[0]
        if call.command
        else ", ".join(map(str, call.written_paths))
    )
    return format_single_line(subject if call.command else f"{call.name} {subject}", 160)


def is_instant_read(call: ToolCall) -> bool:
    """Return whether `call` neither changes nor waits for anything, so that a missing result is harmless."""
    if command := coerce_text(call.command):
        return all(map(is_read_only, split_steps(command))) and not _is_polling(call)
    return not (call.written_paths or coerce_text(call.name).startswith("mcp_"))


def _is_polling(call: ToolCall) -> bool:
    if call.command:
        return _POLLING_COMMANDS.matches_text(call.command.lower())
    return bool(re.search(_POLLING_TOOL_PATTERN, call.name))


class ToolLoopDetector:
    """Detects a call, or a cycle of two or three calls, that returns the same results four consecutive times."""

    def __init__(self) -> None:
        self._recent_calls: deque[tuple[int, object]] = deque(maxlen=_MAX_CYCLE_LENGTH)
        self._match_counts = [0] * _MAX_CYCLE_LENGTH

    def observe_call(self, call: ToolCall, output: str) -> Finding | None:
        if _is_polling(call):
            return None
        call_signature = (hash(output), call.command or (call.name, call.input))
        recent_calls, match_counts, is_loop = self._recent_calls, self._match_counts, False
        for index, earlier in enumerate(recent_calls):
            match_counts[index] = match_counts[index] + 1 if earlier == call_signature else 0
            is_loop = is_loop or match_counts[index] == (index + 1) * (LOOP_REPEAT_COUNT - 1)
        recent_calls.appendleft(call_signature)
        if not is_loop:
            return None
        what = f"The same tool call gave the same result {LOOP_REPEAT_COUNT} times running: {describe_tool_call(call)}"
        return create_detector_finding("tool_loop", what, stage="running")


def create_request_loop_finding() -> Finding:
    what = f"The client sent its request {LOOP_REPEAT_COUNT} times running and made no progress"
    return create_detector_finding("tool_loop", what, subject="requests", stage="running")


class _FileWrite(NamedTuple):
    writer: AgentState
    overwrites_file: bool
    ts: str
    order: int


class WriteConflictDetector:
    """Detects concurrent writes to one file. One instance covers all agents of a session."""

    def __init__(self) -> None:
        self._writes: dict[str, dict[str, _FileWrite]] = {}

    def observe_write(self, state: AgentState, open_call: OpenCall, order: int) -> Iterator[Finding]:
        """Yield the conflicts of a successful write. Clients serialize batched edits, so only overwrites lose data."""
        for path in open_call.call.written_paths:
            if len(self._writes) >= _MAX_TRACKED_PATHS and path not in self._writes:
                del self._writes[next(iter(self._writes))]
            writes = self._writes.setdefault(path, {})
            previous_write = writes.get(state.agent)
            overlaps = previous_write and (previous_write.order > open_call.order or previous_write.ts > open_call.ts)
            if previous_write and overlaps and (previous_write.overwrites_file or open_call.call.overwrites_file):
                yield _create_conflict_finding("tool calls", path)
            writes[state.agent] = _FileWrite(state, open_call.call.overwrites_file, state.ts, order)

    def find_cross_agent_conflicts(self) -> Iterator[tuple[AgentState, Finding]]:
        """Yield a conflict for each file that two concurrently active sub-agents wrote."""
        for path, writes in self._writes.items():
            writers = sorted(
                (write.writer for write in writes.values() if write.writer.agent), key=lambda writer: writer.first_ts
            )
            for earlier, later in pairwise(writers):
                if later.first_ts < earlier.ts:
                    yield later, _create_conflict_finding("sub-agents", path)
                    break


def _create_conflict_finding(writers: str, path: str) -> Finding:
    return create_detector_finding(
        "write_conflict", f"Overlapping {writers} wrote one file: {path}", subject=path, stage="running"
    )


def create_dangling_call_finding(call: ToolCall) -> Finding:
    what = f"The session ended before this tool call returned, so its effect is unknown: {describe_tool_call(call)}"
    return create_detector_finding("dangling_tool_call", what, stage="exit")
