"""The handler for a failed tool call: look up a fix, record the failure and build the message for the model."""

from error_ledger.agents.hooks import messages
from error_ledger.agents.hooks.context import (
    SessionContext,
    claim_message,
    get_cached_project,
    open_ledger,
    read_session_context,
    try_lookup,
)
from error_ledger.agents.hooks.payloads import FailedCall, HookEvent
from error_ledger.agents.hooks.state import defer_error, log_hook_error
from error_ledger.capture.findings.finding import Finding, convert_to_entry, sanitize_error_text
from error_ledger.capture.findings.policy import classify_tool_failure, is_error_ledger_call
from error_ledger.clients.tool_output import unwrap_tool_output
from error_ledger.core.error_context import ErrorContext
from error_ledger.core.problems import Problem
from error_ledger.ledger import Ledger
from error_ledger.utils.text import replace_surrogates


def handle_tool_failure(event: HookEvent, call: FailedCall) -> str | None:
    """Return the message for the model, if any. Failures of error-ledger's own commands and tools are ignored."""
    output = replace_surrogates(call.output)
    text, reported_status = unwrap_tool_output(output)
    if reported_status == 0:
        call = FailedCall(call.output, 0, failed=False)
    if is_error_ledger_call(tool=event.get_text("tool_name"), command=event.command):
        return None
    ledger = open_ledger(event)
    return _append_config_warning(event, ledger, _process_failure(event, call, ledger, output, text))


def _append_config_warning(event: HookEvent, ledger: Ledger, message: str | None) -> str | None:
    """Append the config's `load_error` once per session. If it does not fit, defer it to a later message."""
    if not (load_error := ledger.config.load_error) or not event.accepts_message:
        return message
    combined = "\n".join(filter(None, [message, messages.format_config_warning(load_error)]))
    if len(combined) <= messages.MAX_MESSAGE_LENGTH and claim_message(event, ledger, load_error):
        return combined
    return message


def _process_failure(event: HookEvent, call: FailedCall, ledger: Ledger, output: str, text: str) -> str | None:
    """Look up and record the failure, and return the message. `text` is `output` without the client's wrapper."""
    tool_name, rules = event.get_text("tool_name"), ledger.config.rules
    finding = classify_tool_failure(
        event.command, output, call.exit_status, tool=tool_name, failed=call.failed, rules=rules
    )
    if finding is None and (call.failed is None or call.exit_status == 0 or not text.strip()):
        return None

    context, project = read_session_context(event.client, ledger), get_cached_project(event.cwd)
    # A failure that is not recorded, such as a failing test, can still match a stored fix.
    what, command = (finding.what, finding.command) if finding else (sanitize_error_text(text), None)
    problem = _find_problem(event, ledger, what, ErrorContext(context.provider or None, tool_name, command), project)
    error_id, is_new = _record_finding(event, ledger, finding, context, project, problem) if finding else (None, False)

    if not event.accepts_message:
        if problem and error_id:
            defer_error(error_id, event.get_text("session_id"), event.agent_id)
    elif problem:
        return _claim_fix_message(event, ledger, problem, error_id)
    # A usage error is corrected by the next call, from which the fix is learned.
    elif finding and not finding.provisional and error_id and is_new and claim_message(event, ledger, error_id):
        return messages.format_fix_request(error_id, _get_ledger_command(event, ledger))
    return None


def get_deferred_fix_message(event: HookEvent, error_id: str) -> str | None:
    """Return the message for the stored error `error_id`, whose own event could not deliver one."""
    ledger = open_ledger(event)
    if (details := try_lookup(event, ledger, lambda: ledger.show(error_id))) is None:
        return None
    entry = details.entry
    context = ErrorContext.from_entry(entry)
    problem = _find_problem(event, ledger, entry["what"], context, get_cached_project(event.cwd))
    return problem and _claim_fix_message(event, ledger, problem, error_id, is_deferred=True)


def _claim_fix_message(
    event: HookEvent, ledger: Ledger, problem: Problem, error_id: str | None, *, is_deferred: bool = False
) -> str | None:
    """Return the problem's message once. A fix that arrives after a hint is still sent."""
    if not claim_message(event, ledger, f"{bool(problem.fixes)} {problem.recurrence or problem.fingerprint}"):
        return None
    subject = "an earlier failure" if is_deferred else "this failure"
    return messages.format_fix_message(problem, error_id, _get_ledger_command(event, ledger), subject)


def _get_ledger_command(event: HookEvent, ledger: Ledger) -> str:
    """Return the CLI command for `ledger`. It needs the path where the CLI would use an untrusted ledger instead."""
    requires_path = event.ledger_path or Ledger.locate_untrusted(cwd=event.get_text("cwd") or None)
    return messages.get_cli_command(event.client, ledger.location.path if requires_path else None)


def _find_problem(event: HookEvent, ledger: Ledger, text: str, context: ErrorContext, project: str) -> Problem | None:
    """Return the matching problem that has a fix, else one with a hint, under the guards for a model."""
    return try_lookup(event, ledger, lambda: ledger.find_known_fix(text, **context._asdict(), project=project))


def _record_finding(
    event: HookEvent, ledger: Ledger, finding: Finding, context: SessionContext, project: str, problem: Problem | None
) -> tuple[str | None, bool]:
    """Return the error id if a line was written, and whether the error is new.

    `problem` is the lookup's match. Exceptions are logged, so that the fix is still returned.
    """
    transcript_path, call_id = event.get_text("transcript_path"), event.call_id
    try:
        entry = convert_to_entry(
            finding,
            source="hook",
            client=event.client,
            session=event.get_text("session_id"),
            agent=event.agent_id,
            evidence=["#".join(filter(None, [transcript_path or event.get_text("session_id"), call_id]))],
            provider=context.provider,
            project=project,
            model=event.get_text("model"),
            **context.fields,
        )
        # OpenCode runs a sub-agent as a session of its own.
        if root_session_id := event.get_text("root_session_id"):
            entry["session"] = root_session_id
        recalled_names = {finding.what: problem.recurrence} if problem and problem.recurrence else None
        result = ledger.add_entries([entry], recalled_names=recalled_names)
        return entry["error_id"] if result.written else None, bool(result.new_error_ids)
    except Exception as error:
        log_hook_error(event.client, error)
        return None, False
