"""Decide from a session's calls whether a known fix was applied, and whether it worked."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from error_ledger.capture.learning.fix_patterns import FixPattern
from error_ledger.capture.learning.invocations import Invocation, is_inspection, parse_invocations
from error_ledger.capture.learning.results import CallResult, find_failed_invocation, list_passed_invocations
from error_ledger.capture.learning.setup_steps import can_be_setup_step
from error_ledger.schema import FixOutcome


class LoggedCall(NamedTuple):
    """A shell call or an edit. `result.output` is empty."""

    result: CallResult
    ts: str
    agent: str
    error_id: str = ""  # the error that the call produced, if any


class SessionLog(NamedTuple):
    """The calls of one session, which are scored after its errors are stored."""

    session: str
    project: str
    root: str  # the session's first working directory
    calls: Sequence[LoggedCall]
    # By error id, the ids under which a fork or its parent may have stored that error.
    alternative_ids: Mapping[str, Sequence[str]]


class ParsedCall(NamedTuple):
    logged: LoggedCall
    steps: list[Invocation]
    passed_steps: list[Invocation]
    failed_step: Invocation | None


def parse_calls(calls: Iterable[LoggedCall]) -> list[ParsedCall]:
    parsed_calls = []
    for call in calls:
        steps = parse_invocations(call.result.call)
        failed_step = find_failed_invocation(call.result, steps) if call.error_id else None
        parsed_calls.append(ParsedCall(call, steps, list_passed_invocations(call.result, steps), failed_step))
    return parsed_calls


def find_outcome(
    fix_pattern: FixPattern, calls: Iterable[ParsedCall], failed: Invocation, error_ids: Collection[str]
) -> tuple[FixOutcome, LoggedCall] | None:
    """Return the first unambiguous outcome of `fix_pattern`, and the call that shows it.

    `failed` is the problem's failing step, and `error_ids` are this session's errors of that problem.
    """
    remaining_steps = list(fix_pattern.setup_steps)
    has_failed = has_other_change = False
    for call in calls:
        is_same_error = call.logged.error_id in error_ids
        for step in call.steps:
            has_passed = step in call.passed_steps
            is_target = (
                fix_pattern.retry.matches_invocation(step, compares_quotes=True)
                if fix_pattern.retry
                else _is_retry(failed, step)
            )
            if is_target and not remaining_steps:
                if is_same_error and step is call.failed_step:
                    return "failed", call.logged
                # A command that only reads is run all the time, so it shows a fix only after the failure.
                is_deliberate = has_failed or not is_inspection(step)
                if has_passed and is_deliberate and not call.logged.result.failed:
                    return None if has_other_change else ("worked", call.logged)
            elif has_passed and any(pattern.matches_invocation(step) for pattern in fix_pattern.setup_steps):
                remaining_steps = [pattern for pattern in remaining_steps if not pattern.matches_invocation(step)]
            elif is_target and has_passed and has_failed:
                return None
            elif has_failed and has_passed and can_be_setup_step(step, failed) and not _is_in_failed_call(step, failed):
                has_other_change = True
        if is_same_error:
            has_failed, has_other_change = True, False
            failed = call.failed_step or failed
    return None


def _is_retry(failed: Invocation, step: Invocation) -> bool:
    return bool(step.step) and step.values == failed.values


def _is_in_failed_call(step: Invocation, failed: Invocation) -> bool:
    return bool(step.step and step.step.text in failed.call.command)
