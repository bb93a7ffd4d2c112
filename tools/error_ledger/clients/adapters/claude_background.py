"""Claude Code's background commands, whose exit status and output arrive in later, separate rows."""

import re
from collections.abc import Iterator

from error_ledger.clients.events import BackgroundFailure, ToolCall, coerce_text

_OUTPUT_TOOLS = ("TaskOutput", "BashOutput")


def _find_element(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


class BackgroundTracker:
    def __init__(self) -> None:
        self._open_calls: dict[str, ToolCall] = {}
        self._calls_by_task_id: dict[str, ToolCall] = {}
        self._exit_statuses: dict[str, int] = {}  # of the failed tasks whose output has not been read

    def observe_call(self, call: ToolCall) -> None:
        if call.command or call.name in _OUTPUT_TOOLS or (self._exit_statuses and call.name == "Read"):
            self._open_calls[call.id] = call

    def start_task(self, call_id: str, output: str) -> bool:
        """Return whether `output` only reports that the call's command continues in the background."""
        call = self._open_calls.get(call_id)
        if not (call and call.command and output.startswith("Command ")):
            return False
        task = re.match(r"Command [^\n]{0,150}?background(?:ed by user)?(?: with| \()\s?ID: (\w+)", output)
        if task:
            self._calls_by_task_id[task[1]] = self._open_calls.pop(call_id)
        return bool(task)

    def parse_notification(self, text: str) -> Iterator[BackgroundFailure]:
        """Yield a failure without output, which the policy records only if the exit status explains it."""
        task_id = _find_element(text, "task-id")
        status = re.search(r"exit code (\d{1,10})\W*$", _find_element(text, "summary"))
        if status and _find_element(text, "status") == "failed" and task_id in self._calls_by_task_id:
            self._exit_statuses[task_id] = int(status[1])
            yield BackgroundFailure(self._calls_by_task_id[task_id], "", int(status[1]))

    def parse_result(self, call_id: str, output: str) -> Iterator[BackgroundFailure]:
        """Yield a failure if the call read the output of a failed task."""
        call = self._open_calls.pop(call_id, None)
        if call is None or not self._calls_by_task_id:
            return
        if call.name in _OUTPUT_TOOLS:
            task_id = coerce_text(call.input.get("task_id") or call.input.get("bash_id"))
            status = _find_element(output, "exit_code")
            if task_id in self._calls_by_task_id and status.isdecimal() and int(status):
                text = "\n".join(filter(None, (_find_element(output, name) for name in ("output", "stdout", "stderr"))))
                yield BackgroundFailure(self._calls_by_task_id.pop(task_id), text, int(status))
            return
        subject = call.command or coerce_text(call.input.get("file_path"))
        for task_id in list(self._exit_statuses):
            if f"{task_id}.output" in subject and task_id in self._calls_by_task_id:
                text = output if call.command else re.sub(r"(?m)^ *\d+[→\t]", "", output)
                yield BackgroundFailure(self._calls_by_task_id[task_id], text, self._exit_statuses.pop(task_id))
