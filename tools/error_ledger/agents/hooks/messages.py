"""The messages that a hook adds to the model's context, and its notices for the person."""

import os
import shlex
import sys
import time
from typing import TYPE_CHECKING

from error_ledger.clients.quoting import get_tool_shell, quote_command
from error_ledger.clients.specs import CLIENT_SPECS, KIMI
from error_ledger.core.fold import format_hint_text
from error_ledger.core.hints import join_steps
from error_ledger.core.problems import Problem
from error_ledger.core.titles import extract_title
from error_ledger.diagnosis.escaping import escape_untrusted_line, escape_untrusted_text, quote_untrusted_text
from error_ledger.schema import ACTIONS
from error_ledger.utils.timestamps import format_duration

if TYPE_CHECKING:
    from error_ledger.operations.blocks import ProviderBlock

MAX_MESSAGE_LENGTH = 1200
_MAX_DEAD_END_COUNT = 3
_MAX_DEAD_END_LENGTH = 110
_MAX_WORD_LENGTH = 80
_TRUNCATION_MARKER = " … [truncated; `error-ledger query` shows the full text]"


def format_fix_message(problem: Problem, recorded_id: str | None, program: str, subject: str) -> str:
    """Format the problem's best fix, else its hint. The report command names `recorded_id`, to resolve this failure."""
    lines = []
    if problem.fixes:
        fix = problem.fixes[0]
        fix_id, source_id, text, label = fix.id, fix.error_id, fix.text, "fix"
        heading = f"a {'learned ' * (fix.origin == 'learned')}fix for {subject}"
        status = "learned" if fix.origin == "learned" else fix.status
        lines.append(f"record: {status}, worked {fix.worked}, failed {fix.failed}, last on {fix.last_at[:10]}")
    elif hint := problem.hint:
        fix_id, source_id, text, label = hint.id, hint.error_id, format_hint_text(hint.steps), "unconfirmed hint"
        heading = f"an unconfirmed hint for {subject}, from one earlier session"
    else:
        raise ValueError("problem has neither a fix nor a hint.")
    if problem.recurrence:
        lines.insert(0, f"problem: {escape_untrusted_line(problem.recurrence, 60)}")
    dead_ends = problem.dead_ends[:_MAX_DEAD_END_COUNT]
    lines += [f"dead end: {escape_untrusted_line(text, _MAX_DEAD_END_LENGTH)}" for text in dead_ends]

    error_id = recorded_id or source_id
    if not problem.fixes or problem.fix_origin == "learned":
        # The transcript shows the outcome, and a report would store the text as an authored fix for every project.
        suffix = ""
    elif _is_safe_identifier(error_id) and _is_safe_identifier(fix_id):
        suffix = f"\nIf you try it, report: {program} resolve {error_id} --fix {fix_id} --worked  # or --failed"
    else:
        # An id that another program wrote can be arbitrary text, so it must stay inside the quoted block.
        lines.append(escape_untrusted_line(f"report: error-ledger resolve --worked -- {shlex.quote(error_id)}", 160))
        suffix = ""

    def render_message(fix_text: str) -> str:
        block = quote_untrusted_text("\n".join([f"{label}: {fix_text}", *lines]))
        return f"error-ledger has {heading}. {block}{suffix}"

    # Indent continuation lines, so that none can imitate a label.
    text = escape_untrusted_text(text).strip().replace("\n", "\n  ")
    message = render_message(text)
    while len(message) > MAX_MESSAGE_LENGTH and text:
        text = text[: max(len(text) - (len(message) - MAX_MESSAGE_LENGTH), 0)]
        # Truncate between words, because a prefix of a path or an option can be a different valid one.
        if (space_index := text.rfind(" ", -_MAX_WORD_LENGTH)) > 0:
            text = text[:space_index]
        message = render_message(text + _TRUNCATION_MARKER)
    return message


def format_provider_notice(block: ProviderBlock, client: str) -> str:
    """Format a provider's error for the person, with its reset time and its best fix."""
    name = escape_untrusted_line(block.provider, 40) or "This client's provider"
    status = "is blocked" if block.is_blocking else f"failed {format_duration(max(0, time.time() - block.since))} ago"
    if block.reset_known:
        reset_time = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(block.until))
        status += f" until {reset_time} (in {format_duration(max(0, block.until - time.time()))})"
    lines = [f"Error: {escape_untrusted_line(extract_title(block.entry['what']), 200)}"]
    if block.fix:
        lines.append(f"Workaround: {escape_untrusted_line(join_steps(block.fix.text), 600)}")
    elif (action := block.entry.get("action")) in ACTIONS:
        lines.append(f"Action: {ACTIONS[action]}")
    # Kimi Code also gives the notice to the model.
    if client == KIMI.name:
        return "error-ledger: a provider has failed. " + quote_untrusted_text("\n".join([f"{name} {status}.", *lines]))
    return "\n".join([f"error-ledger: {name} {status}.", *lines])


def format_fix_request(error_id: str, program: str) -> str:
    # The placeholder is a shell syntax error, so the unedited command stores nothing. Single quotes are requested
    # because the shell would execute a fix's backticks inside double quotes.
    command = f"{program} resolve {error_id} --resolution <the steps, in single quotes>"
    return f"error-ledger recorded this failure. If you fix it: {command}"


def format_config_warning(load_error: str) -> str:
    """Format a warning about an invalid config.toml. `load_error` can contain the file's text, so it is quoted."""
    block = quote_untrusted_text(escape_untrusted_line(load_error, 500))
    return f"error-ledger ignored settings in its config.toml and is still recording. Tell the user. {block}"


def get_cli_command(client: str, ledger_path: str | None) -> str:
    """Return the shell command that starts the CLI in the client's shell, with `ledger_path` if it is set."""
    file_name = "error-ledger.exe" if os.name == "nt" else "error-ledger"
    is_on_path = not CLIENT_SPECS[client].uses_login_shell and any(
        os.path.isfile(os.path.join(directory, file_name)) for directory in os.get_exec_path()
    )
    program = "error-ledger" if is_on_path else os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), file_name)
    return quote_command([program, "--ledger", ledger_path] if ledger_path else [program], get_tool_shell(client))


def _is_safe_identifier(identifier: str) -> bool:
    """Return whether `identifier` can appear unquoted in a shell command and outside the quoted block."""
    stripped = identifier.replace("-", "").replace("_", "").replace(".", "")
    return len(identifier) <= 40 and stripped.isalnum() and identifier[0] != "-"
