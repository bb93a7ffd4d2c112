"""The capture policy: which failed tool calls are recorded. `run`, the hooks and `scan` share it.

The hook imports this module, so it imports no adapter and runs a diagnosis only after the cheap checks.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from error_ledger.capture.findings import ordinary_work
from error_ledger.capture.findings.call_error import CallError, find_call_error, is_printed_content
from error_ledger.capture.findings.command_text import format_command
from error_ledger.capture.findings.dedup_keys import (
    compute_message_key,
    compute_output_key,
    find_environment_error_in_tests,
)
from error_ledger.capture.findings.finding import Finding, sanitize_error_text
from error_ledger.capture.findings.rejected_calls import find_rejection
from error_ledger.capture.findings.usage_errors import is_specific, is_usage_error
from error_ledger.clients.hidden_failures import may_hide_failure
from error_ledger.clients.tool_output import unwrap_tool_output
from error_ledger.core import shell
from error_ledger.fingerprint.error_lines import SHELL_PREFIX_PATTERN

if TYPE_CHECKING:
    from error_ledger.diagnosis.engine import Diagnosis
    from error_ledger.diagnosis.rules.models import Rule

# A sub-agent failure is recorded from the sub-agent's own events, which include its id and the provider error.
SUB_AGENT_TOOLS = frozenset({"agent", "task", "invoke_agent", "agentswarm"})
_SUB_AGENT_USAGE_PREFIXES = ("Agent type ", "InputValidationError")
# These tools usually fail on a stale string, so only their environment and usage errors are recorded.
_FILE_TOOLS = frozenset(
    {"read", "edit", "multiedit", "write", "notebookedit", "glob", "grep", "ls", "list", "patch", "apply_patch"}
    | {"read_file", "read_many_files", "write_file", "replace", "list_directory", "grep_search", "view_image"}
    | {"todowrite", "exitplanmode", "askuserquestion", "structuredoutput", "exec"}
)
# MCP tools that run the agent's own code.
_INLINE_CODE_TOOL_SUFFIXES = ("_execute", "_execute_file", "_execute_code", "_run_code", "_evaluate")
_FETCH_TOOLS = frozenset({"webfetch", "web_fetch", "fetchurl"})
_STALE_EDIT_PHRASES = ("apply_patch verification failed", "to replace", "has not been read", "no task found")
_IGNORED_CAUSES = frozenset(
    {"edit_before_read", "edit_stale", "edit_no_match", "edit_ambiguous", "jq_wrong_shape", "sandbox_denied"}
    | {"git_nothing_to_do", "git_conflict", "cancelled", "code_bug"}
)
_REMOTE_CAUSES = frozenset({"git_behind_remote", "git_push_declined", "tool_credentials", "tool_permission"})
INTERRUPT_EXIT_STATUSES = (130, -2)
_SIGPIPE_EXIT_STATUSES = (141, -13)


def classify_tool_failure(
    command: str,
    output: str,
    exit_status: int | None = None,
    *,
    tool: str = "",
    failed: bool | None = True,
    rules: Sequence[Rule] = (),
) -> Finding | None:
    """Return the finding for a tool call, or None if it succeeded or the policy ignores its failure.

    `command` is the shell command, or "" for another `tool`. `output` is the client's raw text: this function removes
    the wrappers of Claude Code, Gemini CLI and Kimi Code, and uses their exit status if `exit_status` is None. Pass
    `failed=False` for a call that the client reports as successful, and None if it does not report the outcome.
    """
    output, wrapper_status = unwrap_tool_output(output)
    status = exit_status if exit_status is not None else wrapper_status
    has_succeeded = status == 0 or (status is None and failed is False)
    is_outcome_unknown = status is None and failed is None
    if has_succeeded and not may_hide_failure(command, output):
        return None
    if _is_excluded_tool(tool, output):
        return None
    rejection = find_rejection(output) if status is None and not has_succeeded else None
    error = rejection or _find_reportable_error(command, output, status, has_succeeded, is_outcome_unknown)
    if error is None or not error.text or ordinary_work.is_wrong_import(error.text):
        return None

    what = sanitize_error_text(error.text)
    diagnosis = _diagnose_error(error, what, rules)
    # Codex records no exit status for a command that its sandbox denied.
    if diagnosis is None or (is_outcome_unknown and diagnosis.cause == "read_only_file_system"):
        return None
    is_provisional = is_usage_error(error, diagnosis)
    if _is_session_specific(error, diagnosis, is_provisional):
        return None
    if not (is_provisional or _is_run_time_failure(error, tool.lower(), diagnosis)):
        return None

    # A command's 429 or 401 comes from the service that it called, not from the model's provider.
    is_environment_error = diagnosis.category == "environment" and not is_provisional
    return Finding(
        what,
        # Clients differ in what they report of a call that succeeded, so only its error lines are keyed.
        _compute_key(error.command, error.text if has_succeeded or not output.strip() else output),
        "environment" if is_environment_error else "tool_failure",
        "http_hard" if status else (diagnosis.category and diagnosis.signal_source) or "router_soft",
        "rule" if diagnosis.category else "fallback",
        fails_run=False,
        action=diagnosis.action or "" if is_environment_error or diagnosis.category == "tool_failure" else "",
        stage="running",
        command=format_command(error.step) if error.step else "",
        tool=tool,
        provisional=is_provisional,
    )


def find_wrapped_command_error(command: str, output: str, exit_status: int, category: str | None) -> CallError | None:
    """Return the error of a command that `run` wraps, or None if the policy ignores it.

    That command is the run itself, so it needs no error message. `category` is the diagnosis of `output`.
    """
    error = None if _is_excluded_call(command, output, exit_status) else find_call_error(command, output, exit_status)
    if error is None or (category != "environment" and _is_check_report(error)):
        return None
    steps = shell.split_steps(command)
    is_query = exit_status in (1, 2) and any(map(shell.is_probe, steps))
    return None if is_query and is_printed_content(error) else error


def _find_reportable_error(
    command: str, output: str, status: int | None, has_succeeded: bool, is_outcome_unknown: bool
) -> CallError | None:
    """Return the call's error, or None if the call is excluded, only printed the error, or cannot have failed."""
    if _is_excluded_call(command, output, status):
        return None
    error = find_call_error(command, output, status, is_hidden=has_succeeded or is_outcome_unknown)
    if error is None or not error.text or (command and is_printed_content(error)):
        return None
    return None if error.is_hidden and not _can_have_failed(error, is_outcome_unknown) else error


def is_error_ledger_call(*, tool: str = "", command: str = "") -> bool:
    """Return whether `tool` is one of error-ledger's MCP tools, or `command` runs one of its programs."""
    return "error_ledger" in tool.replace("-", "_") or any(
        map(shell.is_error_ledger_command, shell.split_steps(command))
    )


def _is_excluded_tool(tool: str, output: str) -> bool:
    is_sub_agent_failure = tool.lower() in SUB_AGENT_TOOLS and not output.startswith(_SUB_AGENT_USAGE_PREFIXES)
    return is_sub_agent_failure or is_error_ledger_call(tool=tool)


def _is_excluded_call(command: str, output: str, status: int | None) -> bool:
    """Return True for a cancellation, a refusal, or one of error-ledger's own commands."""
    return (
        status in INTERRUPT_EXIT_STATUSES + _SIGPIPE_EXIT_STATUSES
        or (status is None and ordinary_work.is_refusal(output))
        or is_error_ledger_call(command=command)
    )


def _can_have_failed(error: CallError, is_outcome_unknown: bool) -> bool:
    """Return whether a step can have failed with `error` although the call was not reported as failed."""
    if not (shell.can_hide_status(error.command, error.step) or (is_outcome_unknown and error.ends_output)):
        return False
    if re.match(rf"{SHELL_PREFIX_PATTERN}|fatal: |ssh: | ?! \[", error.text):
        return True
    return not ordinary_work.has_passing_tests(error.excerpt) or ordinary_work.is_test_report(error.excerpt)


def _diagnose_error(error: CallError, what: str, rules: Sequence[Rule]) -> Diagnosis | None:
    """Return the diagnosis of `error`, or None if the output is the report of a compiler, linter or commit hook."""
    # Deferred because loading the rules is slow, and earlier checks reject most of the hook's calls.
    from error_ledger.diagnosis.engine import diagnose  # noqa: PLC0415

    diagnosis = diagnose(what, rules=rules, guess_origin=False)
    # A linter's warnings may precede the failure of a later step.
    if is_specific(diagnosis) and (diagnosis.category == "environment" or diagnosis.cause in _REMOTE_CAUSES):
        return diagnosis
    if _is_check_report(error):
        return None
    is_explained = is_specific(diagnosis) or error.kind not in ("error", "keyword", "none")
    if is_explained or error.is_hidden or error.text == error.excerpt:
        return diagnosis
    # The cause may be in a line that is not itself an error message, such as a stack frame or a hint.
    output_diagnosis = diagnose(sanitize_error_text(error.excerpt), rules=rules, guess_origin=False)
    return output_diagnosis if output_diagnosis.code_bug or is_specific(output_diagnosis) else diagnosis


def _is_check_report(error: CallError) -> bool:
    return error.kind not in ("missing", "usage", "timeout") and ordinary_work.is_check_report(error.excerpt)


def _is_session_specific(error: CallError, diagnosis: Diagnosis, is_provisional: bool) -> bool:
    """Return whether `error` is about one session's code, edit or guess, which no later session will repeat."""
    step = error.step
    if diagnosis.cause in _IGNORED_CAUSES and error.kind not in ("usage", "missing", "timeout"):
        return True
    if step is None:
        # Without the path, the errors of all files would be one problem.
        is_path_error = error.kind == "path" or error.text.startswith("File not found")
        is_unnamed_path = is_path_error and not re.search(r"[/\\]", error.text.partition("Note: ")[0])
        if is_unnamed_path or ordinary_work.has_any_phrase(error.excerpt[:200], _STALE_EDIT_PHRASES):
            return True
    elif error.kind == "path" and _tests_existence(step):
        return True
    elif shell.runs_inline_code(step):
        is_guess = (is_provisional and error.kind == "path") or "require.resolve" in step.text
        return is_guess or (error.kind != "usage" and ordinary_work.is_code_error(error.text))
    return error.kind != "missing" and not is_specific(diagnosis) and ordinary_work.is_code_error(error.text)


def _tests_existence(step: shell.ShellStep) -> bool:
    lists_directory = step.argv[0] == "ls" and step.argv[-1].endswith("/")
    return lists_directory or (step.operator == "||" and shell.is_read_only(step))


def _is_run_time_failure(error: CallError, tool: str, diagnosis: Diagnosis) -> bool:
    """Return False for a guessed URL, a failing check, and an error that a successful call may have only logged."""
    step = error.step
    is_environment_error = diagnosis.category == "environment" and (is_specific(diagnosis) or not error.is_hidden)
    if is_environment_error or error.kind in ("missing", "timeout") or (not step and diagnosis.cause == "tool_timeout"):
        return True
    is_lookup = tool in _FETCH_TOOLS or (step and shell.is_remote_lookup(step.argv))
    if is_lookup and re.search(r"\bE?(?:404|410)\b", error.text):
        return False
    if shell.runs_inline_code(step) if step else tool.endswith(_INLINE_CODE_TOOL_SUFFIXES):
        return is_specific(diagnosis) and not error.is_hidden
    if step is None:
        return tool not in _FILE_TOOLS and not error.is_hidden
    if is_specific(diagnosis):
        return True
    is_first_message = error.kind == "error" and error.starts_output
    if shell.is_code_check(error.command):
        # A check that reports an error before any other output could not start, unless a filter removed that output.
        is_filtered = any(map(shell.is_probe, shell.split_steps(error.command))) or (
            error.is_hidden and "\n" in error.text
        )
        return is_first_message and error.is_message and not is_filtered
    is_last_message = error.text.lower().startswith(("error", "fatal")) and error.ends_output
    return not error.is_hidden or is_first_message or is_last_message or error.text.startswith(f"{step.argv[0]}: ")


def _compute_key(command: str, output: str) -> str:
    keyed_output = find_environment_error_in_tests(output) or output
    return compute_output_key(keyed_output) if command else compute_message_key(keyed_output)
