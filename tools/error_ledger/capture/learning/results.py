"""`CallResult`, and which steps of a call failed or passed."""

from collections.abc import Sequence
from typing import NamedTuple

from error_ledger.capture.findings.finding import Finding
from error_ledger.capture.findings.rejected_calls import is_schema_error
from error_ledger.capture.learning.invocations import Invocation, build_tool_invocation
from error_ledger.clients.events import ToolCall
from error_ledger.core.shell import find_failing_step, is_code_check, is_error_ledger_command


class CallResult(NamedTuple):
    call: ToolCall
    output: str
    failed: bool | None  # None if the client does not report the outcome
    finding: Finding | None  # None if the capture policy does not record the call

    def shows_success(self, invocation: Invocation) -> bool:
        """Return whether the exit status covers `invocation`. A pipe or a later step can hide its failure."""
        return self.failed is False and (not invocation.step or invocation.step.operator in ("", "&&"))


def find_failed_invocation(result: CallResult, invocations: Sequence[Invocation]) -> Invocation | None:
    """Return the invocation that the finding names. If that is a `cd`, return the step that it prepared."""
    if not (result.call.command and result.finding):
        return invocations[0]
    if is_schema_error(result.finding.what):
        return build_tool_invocation(result.call)
    step = find_failing_step(result.call.command, result.finding.what)
    return next((invocation for invocation in invocations if invocation.step is step), None) or next(
        (invocation for invocation in invocations if invocation.directory), None
    )


def list_passed_invocations(result: CallResult, invocations: list[Invocation]) -> list[Invocation]:
    """Return the invocations that ran without a run-time error. A check that reports findings in the code has run."""
    if result.finding:
        failed = find_failed_invocation(result, invocations)
        invocations = invocations[: invocations.index(failed)] if failed in invocations else []
        return [invocation for invocation in invocations if invocation.step and invocation.step.operator == "&&"]
    if result.failed is None:
        return []
    if result.failed:
        check_indexes = (i for i, item in enumerate(invocations) if item.step and is_code_check(item.step.text))
        invocations = invocations[: next(check_indexes, -1) + 1]
    return [invocation for invocation in invocations if not _hides_errors(invocation)]


def _hides_errors(invocation: Invocation) -> bool:
    """Return whether a failure of `invocation` would leave no trace, or it is a command of this package."""
    step = invocation.step
    if not step or not step.argv:
        return False
    discards_stderr = "2>/dev/null" in step.redirections or "&>/dev/null" in step.redirections
    is_cleanup = step.argv[0] in ("kill", "pkill", "killall", "rm")
    return is_error_ledger_command(step.argv) or (
        discards_stderr and step.operator not in ("", "&&") and not is_cleanup
    )
