"""Parsing of each client's hook payload, and formatting of the reply. The OpenCode plugin uses the same format."""

import json
import os
import sys

from error_ledger.clients.hidden_failures import may_hide_failure

# Most events need no work. For those, importing typing or clients.specs would be a large part of the hook's run time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A test keeps this equal to clients.specs.CLIENT_NAMES.
CLIENT_NAMES = ("claude", "codex", "opencode", "gemini", "kimi")
_MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
# The end of a transcript is searched with each of these sizes in turn.
_TRANSCRIPT_TAIL_BYTES = (256 * 1024, 16 * 1024 * 1024)
# Kimi Code truncates a successful call's output to this many UTF-16 code units in its event.
_KIMI_OUTPUT_LIMIT = 2000
_ERROR_KEYWORDS = ("error", "fatal", "fail", "denied", "not ", "no such", "can't", "unable", "refused", "错误", "失败")


class FailedCall:
    """A tool call that may have failed.

    `failed` is None if the client reports no outcome. It is False for a sandbox refusal, which is only looked up, and
    for a call with `exit_status` 0, whose failure a pipe or a later step may hide.
    """

    __slots__ = ("exit_status", "failed", "output")

    def __init__(self, output: str, exit_status: int | None = None, failed: bool | None = True) -> None:
        self.output, self.exit_status, self.failed = output, exit_status, failed


class HookEvent:
    """One payload from `client`. `ledger_path` is the hook's --ledger argument."""

    def __init__(self, client: str, ledger_path: str | None, payload: dict[str, Any]) -> None:
        self.client, self.ledger_path, self.payload = client, ledger_path, payload
        self.name = self.get_text("hook_event_name")

    def get_text(self, field: str) -> str:
        return _get_string(self.payload, field)

    @property
    def agent_id(self) -> str:
        """The sub-agent's id, or "" for the main agent, which Kimi Code calls `main`."""
        agent_id = self.get_text("agent_id")
        return "" if self.client == "kimi" and agent_id == "main" else agent_id

    @property
    def call_id(self) -> str:
        return self.get_text("tool_use_id") or self.get_text("tool_call_id")

    @property
    def cwd(self) -> str:
        return self.get_text("cwd") or os.getcwd()

    @property
    def is_shell(self) -> bool:
        return self.get_text("tool_name").lower() in ("bash", "powershell", "run_shell_command")

    @property
    def command(self) -> str:
        """The shell command, or "" for any other tool, even one with a `command` argument."""
        return _get_string(self.payload.get("tool_input"), "command") if self.is_shell else ""

    def get_failed_call(self) -> FailedCall | None:
        if self.name == "PostToolUseFailure" and not self.payload.get("is_interrupt"):
            failed = None if self.client == "opencode" and self.is_shell else True
            return FailedCall(
                self.get_text("error") or _get_string(self.payload.get("error"), "message"), failed=failed
            )
        response = self.payload.get("tool_response")
        if self.name == "AfterTool":
            return _parse_gemini_failure(response, self.is_shell) or self._find_hidden_failure(
                _get_string(response, "llmContent")
            )
        if self.name == "PostToolUse" and isinstance(status := self.payload.get("exit_code"), int):
            return self._parse_exit_status(self.get_text("tool_response"), status)
        if self.name == "PostToolUse" and self.is_shell and self.client == "codex":
            return self._parse_codex_failure()
        if self.name == "PostToolUse":
            streams = [_get_string(response, name) for name in ("stdout", "stderr")]
            return self._find_hidden_failure(self.get_text("tool_output") or "\n".join(filter(None, streams)))
        return None

    @property
    def accepts_message(self) -> bool:
        """Whether a reply can reach the model. After a call, Kimi Code only lets a hook replace a successful output."""
        if self.client != "kimi" or self.name in ("SessionStart", "UserPromptSubmit"):
            return True
        output_length = len(self.get_text("tool_output").encode("utf-16-le", "surrogatepass")) // 2
        return self.name == "PostToolUse" and self.is_shell and output_length < _KIMI_OUTPUT_LIMIT

    def send_reply(self, message: str | None, notice: str | None = None) -> None:
        """Print `message` for the model and `notice` for the person, if there is either."""
        # Codex drops the context if the object has a key that it does not know.
        reply: dict[str, Any] = {}
        if message and self.client == "kimi" and self.name == "PostToolUse":
            output = f"{self.get_text('tool_output')}\n<hook_context>\n{message}\n</hook_context>"
            reply["hookSpecificOutput"] = {"hookEventName": self.name, "updatedToolOutput": output}
        elif message:
            reply["hookSpecificOutput"] = {"hookEventName": self.name, "additionalContext": message}
        if notice:
            reply["message" if self.client == "kimi" else "systemMessage"] = notice
        if notice and self.name == "StopFailure":
            reply["terminalSequence"] = f"\x1b]9;{' '.join(notice.split())}\x07"
        if reply:
            print(json.dumps(reply))

    def _parse_exit_status(self, output: str, exit_status: int) -> FailedCall | None:
        return FailedCall(output, exit_status) if exit_status else self._find_hidden_failure(output)

    def _find_hidden_failure(self, output: str) -> FailedCall | None:
        return FailedCall(output, 0, failed=False) if may_hide_failure(self.command, output) else None

    def _parse_codex_failure(self) -> FailedCall | None:
        output = self.get_text("tool_response")
        transcript_path, call_id = self.get_text("transcript_path"), self.get_text("tool_use_id")
        status = _read_codex_exit_status(transcript_path, call_id) if output else 0
        if status is not None:
            return self._parse_exit_status(output, status)
        from error_ledger.clients.specs import CODEX  # noqa: PLC0415

        # The status is unknown: a command that the sandbox refused has no row, and an ephemeral session no transcript.
        output_tail = output[-2000:]
        if any(refusal in output_tail for refusal in CODEX.sandbox_refusals):
            return FailedCall(output, failed=False)
        has_error_keyword = any(keyword in output_tail.lower() for keyword in _ERROR_KEYWORDS)
        return FailedCall(output, failed=None) if has_error_keyword else None


def read_event(client: str, ledger_path: str | None) -> HookEvent:
    data = sys.stdin.buffer.read(_MAX_PAYLOAD_BYTES + 1)
    if len(data) > _MAX_PAYLOAD_BYTES:
        raise ValueError("The event exceeds the limit of 64 MB.")
    try:
        # Unlike orjson, json accepts the lone surrogates that clients produce when they truncate output.
        payload = json.loads(data.decode(errors="replace").removeprefix("\ufeff"))
    except ValueError as error:
        raise ValueError(f"The event is not valid JSON: {error}.") from None
    if not isinstance(payload, dict) or not _get_string(payload, "hook_event_name"):
        raise ValueError("The event has no hook_event_name.")
    return HookEvent(client, ledger_path, payload)


def _get_string(container: object, field: str) -> str:
    value = container.get(field) if isinstance(container, dict) else None
    return value if isinstance(value, str) else ""


def _parse_gemini_failure(response: object, is_shell: bool) -> FailedCall | None:
    content = _get_string(response, "llmContent")
    if is_shell and "\nExit Code: " in content[-400:]:
        return FailedCall(content)
    error = response.get("error") if isinstance(response, dict) else None
    return FailedCall(_get_string(error, "message") or content) if error else None


def _read_codex_exit_status(transcript_path: str, call_id: str) -> int | None:
    """Return the exit status from the command's row near the end of the transcript. Codex's event omits it."""
    if not (call_id and os.path.isfile(transcript_path)):
        return None
    encoded_call_id = json.dumps(call_id).encode()
    try:
        file = open(transcript_path, "rb")  # noqa: SIM115
    except OSError:
        # A deleted or unreadable transcript must not drop the event.
        return None
    with file:
        size = file.seek(0, os.SEEK_END)
        for length in _TRANSCRIPT_TAIL_BYTES:
            file.seek(max(size - length, 0))
            tail = file.read()
            end = len(tail)
            while (match_offset := tail.rfind(encoded_call_id, 0, end)) >= 0:
                end = tail.rfind(b"\n", 0, match_offset) + 1
                row = tail[end:].partition(b"\n")[0]
                # Quotes inside the command's output are escaped, so the output cannot match either quoted key.
                status = row.rpartition(b'"exit_code":')[2][:16].split(b",")[0].strip(b" }\r")
                if b'"CommandExecution"' in row and status.lstrip(b"-").isdigit():
                    return int(status)
    return None
