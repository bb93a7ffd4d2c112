"""Codex's tool calls as the model saw them. They are the only record of a command that has no item in the rollout."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from error_ledger.clients.adapters.base import get_content_text
from error_ledger.clients.events import ToolCall, ToolResult
from error_ledger.clients.json_rows import parse_row
from error_ledger.core.entries import JsonObject

_SHELL_TOOLS = ("exec_command", "shell", "shell_command", "local_shell")
_POWERSHELL_NAMES = ("pwsh", "powershell")
_MAX_PROCESS_OUTPUT_LENGTH = 64 * 1024
_MAX_RUNNING_COUNT = 100
_STRING_LITERAL_PATTERN = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`"""


def unwrap_shell_command(command: str | list[str]) -> str:
    """Return `command` without its `bash -lc`, `-Command` or `cmd /c` wrapper, which is the form that hooks receive."""
    if isinstance(command, str) and command.count("'") == 2 and command.endswith("'"):
        shell, _, script = command[:-1].partition(" -lc '")
        if script and " " not in shell:
            return script  # fast path for the common case: shlex is a hundred times slower
    try:
        words = shlex.split(command) if isinstance(command, str) and len(command) < 20_000 else command
    except ValueError:
        return str(command)
    if isinstance(words, str):
        return words
    if len(words) == 3 and words[1] in ("-lc", "-c"):
        return words[2]
    if len(words) >= 3:
        program = re.split(r"[\\/]", words[0])[-1].lower().removesuffix(".exe")
        options = ("-command", "-c") if program in _POWERSHELL_NAMES else ("/c",) if program == "cmd" else ()
        for index, word in enumerate(words[:-1]):
            if word.lower() in options:
                return " ".join(words[index + 1 :])
    return shlex.join(words)


class _Outcome(NamedTuple):
    output: str
    exit_status: int | None = None
    process_id: str = ""  # set if the process is still running


class _Operation(NamedTuple):
    """A call that starts a command, or that polls the process `process_id`."""

    call: ToolCall
    process_id: str = ""
    interrupts: bool = False


class CallTracker:
    """Pairs calls with their results. A command that outlives its call ends in a later `write_stdin` call."""

    def __init__(self) -> None:
        # By call id: the call and its shell operations. Code mode's `exec` may have several.
        self._open_calls: dict[str, tuple[ToolCall, list[_Operation]]] = {}
        self._reported_ids: set[str] = set()
        self._failed_ids: set[str] = set()
        # By process id: the call that started the process, and its output so far.
        self._processes: dict[str, tuple[ToolCall, str]] = {}
        self._running_scripts: dict[str, list[_Operation]] = {}  # by cell id

    def is_open(self, call_id: str) -> bool:
        return call_id in self._open_calls

    def mark_reported(self, item_id: str, process_id: object) -> None:
        """Ignore the results of the open calls and of `process_id`, since the item `item_id` reports them."""
        self._reported_ids |= {item_id} if item_id in self._open_calls else set(self._open_calls)
        self._processes.pop(str(process_id), None)

    def mark_failed(self, call_id: str) -> None:
        self._failed_ids.add(call_id)

    def parse_call(self, item: JsonObject) -> ToolCall:
        name, arguments = item["name"], item.get("arguments") or item.get("input") or ""
        if str(item.get("namespace")).startswith("mcp__"):
            name = f"{item['namespace'].rstrip('_')}__{name}"
        call, operations = ToolCall(item["call_id"], name, arguments), []
        if name in _SHELL_TOOLS:
            parsed = parse_row(arguments.encode()) or {}
            command = parsed.get("cmd") or parsed.get("command") or ""
            call = call._replace(
                input=parsed, command=command if isinstance(command, str) else unwrap_shell_command(command)
            )
            operations = [_Operation(call)]
        elif name == "write_stdin":
            operations = [_parse_poll(call, arguments)]
        elif name == "exec":
            operations = list(_parse_script(call))
            call = call._replace(command=_join_commands(operations))
            if operations and all(operation.process_id for operation in operations):
                call = call._replace(name="write_stdin")
            elif "tools.apply_patch(" in arguments and not operations:
                call = call._replace(written_paths=_find_patched_paths(arguments))
        elif name == "wait":
            operations = self._running_scripts.pop(str((parse_row(arguments.encode()) or {}).get("cell_id")), [])
        elif name == "apply_patch":
            call = call._replace(written_paths=_find_patched_paths(arguments))
        self._open_calls[call.id] = (call, operations)
        return call

    def parse_output(self, item: JsonObject) -> Iterator[ToolCall | ToolResult]:
        call_id, text = item["call_id"], get_content_text(item["output"])
        call, operations = self._open_calls.pop(call_id, (None, []))
        if call is None or call_id in self._reported_ids:
            yield ToolResult(call_id, None)
        elif call.name in _SHELL_TOOLS:
            yield from self._apply_outcome(operations[0], _parse_outcome(text), is_open=True)
        elif text.startswith("Script "):
            yield from self._parse_script_output(call, operations, text)
        elif operations:
            yield ToolResult(call_id, None)
            yield from self._apply_outcome(operations[0], _parse_outcome(text))
        elif call.written_paths:
            outcome = _parse_outcome(text)
            is_applied = outcome.exit_status == 0 or text.startswith("Success")
            yield ToolResult(call_id, outcome.output if is_applied else None)
        else:
            yield ToolResult(call_id, text, call_id in self._failed_ids)

    def _parse_script_output(
        self, call: ToolCall, operations: list[_Operation], text: str
    ) -> Iterator[ToolCall | ToolResult]:
        header, _, output = text.partition("\nOutput:\n")
        has_failed = not header.startswith(("Script completed", "Script running"))
        if not operations:
            yield ToolResult(call.id, None if has_failed and call.written_paths else output)
            return
        yield ToolResult(call.id, None)
        if cell := re.match(r"Script running with cell ID (\S+)", header):
            self._running_scripts[cell[1]] = operations
            return
        outcomes = list(_parse_printed_outcomes(output))
        if len(outcomes) == len(operations):
            for operation, outcome in zip(operations, outcomes, strict=True):
                yield from self._apply_outcome(operation, outcome)
        elif not (outcomes or has_failed) and (command := _join_commands(operations)):
            # The script printed only the commands' output, so their exit statuses are unknown.
            yield operations[0].call._replace(command=command)
            yield ToolResult(call.id, output.strip("\n"), None)

    def _apply_outcome(
        self, operation: _Operation, outcome: _Outcome, *, is_open: bool = False
    ) -> Iterator[ToolCall | ToolResult]:
        """Yield the result of the operation's command if it has exited. Unless `is_open`, yield its call first."""
        call, output = operation.call, outcome.output
        if operation.process_id:
            process = self._processes.pop(operation.process_id, None)
            if process is None or operation.interrupts:
                return
            call, output = process[0], (process[1] + output)[-_MAX_PROCESS_OUTPUT_LENGTH:]
        if outcome.exit_status is None:
            if outcome.process_id:
                self._processes[outcome.process_id] = (call, output)
                if len(self._processes) > _MAX_RUNNING_COUNT:
                    del self._processes[next(iter(self._processes))]
            if is_open:
                yield ToolResult(call.id, None)
            return
        if not is_open:
            yield call
        yield ToolResult(call.id, output, bool(outcome.exit_status), outcome.exit_status)


def _join_commands(operations: list[_Operation]) -> str:
    return "\n".join(operation.call.command for operation in operations if not operation.process_id)


def _parse_poll(call: ToolCall, arguments: str) -> _Operation:
    process_id = re.search(r"session_id\W{1,4}(\d+)", arguments)
    return _Operation(call, process_id[1] if process_id else "?", "\\u0003" in arguments or "\\x03" in arguments)


def _parse_script(call: ToolCall) -> Iterator[_Operation]:
    """Yield the shell operations in the JavaScript of a code mode call, if their arguments are literals."""
    _, *parts = re.split(r"\btools\.(exec_command|shell_command|write_stdin)\(", call.input)
    for name, source in zip(parts[::2], parts[1::2], strict=True):
        if name == "write_stdin":
            yield _parse_poll(call, source)
        elif literal := re.search(rf"""(?s)\b(?:cmd|command)["']?\s*:\s*({_STRING_LITERAL_PATTERN})""", source):
            command = re.sub(r"(?s)\\(u[0-9a-fA-F]{4}|.)", _decode_escape, literal[1][1:-1])
            yield _Operation(ToolCall(call.id, name, {"cmd": command}, command))


def _decode_escape(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape[1:], 16)) if len(escape) > 1 else {"n": "\n", "t": "\t", "r": "\r"}.get(escape, escape)


def _parse_printed_outcomes(output: str) -> Iterator[_Outcome]:
    """Yield the result objects that a script printed as JSON, alone or in an array."""
    decoder, offset = json.JSONDecoder(), 0
    pattern = re.compile(r'\{\s*"(?:chunk_id|wall_time_seconds|exit_code|session_id|output)"')
    while start := pattern.search(output, offset):
        try:
            result, offset = decoder.raw_decode(output, start.start())
        except ValueError, RecursionError:
            return
        status = result.get("exit_code")
        if isinstance(result.get("output"), str) and (type(status) is int or result.get("session_id")):
            yield _Outcome(result["output"], status if type(status) is int else None, str(result.get("session_id")))


def _parse_outcome(text: str) -> _Outcome:
    if text.startswith('{"output"') and (parsed := parse_row(text.encode())):
        return _Outcome(parsed["output"], parsed["metadata"]["exit_code"])
    header, _, output = text.partition("\nOutput:\n")
    # Some versions start the header with the command, which may be long.
    header = header[-500:]
    if process := re.search(r"Process running with session ID (\d+)", header):
        return _Outcome(output, None, process[1])
    status = re.search(r"(?:exited with code|Exit code:) (-?\d{1,10})", header)
    return _Outcome(output, int(status[1]) if status else None)


def _find_patched_paths(patch: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\*\*\* (?:Add|Update|Delete) File: (.+?)(?=\\n|\r?\n)", patch)))
