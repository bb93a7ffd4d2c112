"""`RecoveryTracker`: follows an agent's calls after each failure, and derives a hint when the failed step passes."""

import re
from collections.abc import Iterator, Sequence

from error_ledger.capture.findings.finding import Finding
from error_ledger.capture.findings.rejected_calls import find_hook_requirement
from error_ledger.capture.learning.changes import Change, Evidence, compare_steps, is_guessed_path, join_changes
from error_ledger.capture.learning.error_terms import ErrorTerms
from error_ledger.capture.learning.hint_format import HintFormatter
from error_ledger.capture.learning.invocations import (
    Invocation,
    build_tool_invocation,
    find_final_directory,
    is_same_operation,
    parse_invocations,
)
from error_ledger.capture.learning.results import CallResult, find_failed_invocation, list_passed_invocations
from error_ledger.capture.learning.setup_steps import can_be_setup_step, is_typical_setup, select_setup_steps
from error_ledger.capture.learning.tool_changes import (
    compare_alternative,
    compare_tool_calls,
    compare_unmatched_glob,
    follows_hook_requirement,
)
from error_ledger.core.hints import RETRY_PHRASE
from error_ledger.core.shell import is_code_check
from error_ledger.core.titles import extract_title

_MAX_OPEN_FAILURES = 20
# The number of calls after a failure within which each kind of recovery is accepted.
_MAX_CALL_DISTANCES = {Evidence.ALTERNATIVE: 5, Evidence.SEQUENCE: 12, Evidence.NAMED: 40}
_MAX_IMMEDIATE_DISTANCE = 3
_MAX_SETUP_CANDIDATES = 40
_RETRY_CHANGE = Change(Evidence.NAMED, RETRY_PHRASE)
_TRANSIENT_PATTERN = (
    r"connection reset|econnreset|etimedout|eai_again|socket hang up|tls handshake timeout|i/o timeout|temporar"
    r"|\b(?:http|status|error|code)\W{0,3}(?:429|50[0234])\b|bad gateway|service unavailable|rate limit|try again later"
    r"|lock\b.*: file exists|database is locked|error connecting to|could not resolve host"
)
# `find` is a set-up step only with `-delete`.
_REMOVAL_PROGRAMS = ("rm", "unlink", "mv", "find", "remove-item", "del")
# A local server that is down, or a command that needs more time, has a real fix.
_PERSISTENT_PATTERN = r"localhost|127\.0\.0\.1|::1\b|\.sock\b|command timed out|exceeded the timeout"


class _OpenFailure:
    """A failure whose step has not passed yet."""

    def __init__(self, finding: Finding, call_steps: Sequence[Invocation], failed: Invocation) -> None:
        self.finding, self.call_steps, self.failed = finding, call_steps, failed
        self.error = ErrorTerms(finding.what)
        self.title = extract_title(finding.what).removesuffix("…")
        self.hook_requirement = find_hook_requirement(finding.what)
        self.setup_candidates: list[Invocation] = []
        self.directory = ""  # the target of a `cd` since the failure
        self.call_distance = 0
        self.spans_prompt = False
        # Reported only if no retry of the step itself passes.
        self.has_alternative = False
        self.is_check = bool(failed.step and is_code_check(failed.step.text))
        self.is_transient = not self.error.has_pattern(_PERSISTENT_PATTERN) and (
            finding.action in ("retry", "wait") or self.error.has_pattern(_TRANSIENT_PATTERN)
        )

    def is_within_distance(self, evidence: Evidence) -> bool:
        """Return whether a recovery with `evidence` is recent enough. After a prompt, a person may have fixed it."""
        is_near = self.call_distance <= _MAX_CALL_DISTANCES[evidence]
        return is_near and (
            evidence == Evidence.NAMED or not self.spans_prompt or self.call_distance <= _MAX_IMMEDIATE_DISTANCE
        )


class RecoveryTracker:
    def __init__(self) -> None:
        self._open_failures: list[_OpenFailure] = []
        self._recovered_keys: set[str] = set()

    def observe_prompt(self) -> None:
        for failure in self._open_failures:
            failure.spans_prompt = True

    def observe_result(self, result: CallResult, root: str) -> Iterator[tuple[str, list[str]]]:
        """Yield a finding key and a hint for each failure that `result` recovers from. It replaces an earlier hint."""
        finding = result.finding
        if not (finding or self._open_failures):
            return
        steps = parse_invocations(result.call)
        passed_steps = list_passed_invocations(result, steps)
        for failure in self._open_failures[::-1]:
            if failure.finding.key in self._recovered_keys:
                continue
            failure.call_distance += 1
            has_recurred = (finding and finding.key == failure.finding.key) or failure.title in result.output
            hint = None if has_recurred else self._observe_steps(failure, result, passed_steps, root)
            if hint:
                yield failure.finding.key, hint
            if not failure.is_within_distance(Evidence.NAMED) and failure in self._open_failures:
                self._open_failures.remove(failure)
        if finding and finding.key not in self._recovered_keys:
            self._track_failure(finding, result, steps)

    def _track_failure(self, finding: Finding, result: CallResult, steps: list[Invocation]) -> None:
        failed = find_failed_invocation(result, steps)
        if not failed or is_guessed_path(failed, ErrorTerms(finding.what)):
            return
        # The steps that preceded a repeat of the error did not fix it.
        others = [
            other
            for other in self._open_failures
            if other.finding.key != finding.key or other.failed.values != failed.values
        ]
        for other in others:
            if other.finding.key == finding.key:
                other.setup_candidates.clear()
        self._open_failures = [*others[-_MAX_OPEN_FAILURES:], _OpenFailure(finding, steps, failed)]

    def _observe_steps(
        self, failure: _OpenFailure, result: CallResult, passed_steps: list[Invocation], root: str
    ) -> list[str] | None:
        alternative_hint = None
        steps = [step._replace(directory=step.directory or failure.directory) for step in passed_steps]
        if passed_steps and failure.failed.call.command and not failure.failed.step:
            # The client rejected the shell tool's parameters, so those are compared.
            steps = [build_tool_invocation(result.call)]
        if result.failed is False:
            failure.directory = find_final_directory(result.call) or failure.directory
        for step in steps:
            if hint := _build_retry_hint(failure, step, result, root):
                key = failure.finding.key
                self._recovered_keys.add(key)
                self._open_failures = [other for other in self._open_failures if other.finding.key != key]
                return hint
            if _is_same_step(failure.failed, step) and result.shows_success(step):
                # The step passes for a reason that the transcript does not show.
                self._open_failures = [other for other in self._open_failures if other is not failure]
                return None
            alternative_hint = alternative_hint or _build_alternative_hint(failure, step, root)
            is_repeated = step.step and any(step.values == earlier.values for earlier in failure.call_steps)
            is_full = len(failure.setup_candidates) >= _MAX_SETUP_CANDIDATES
            if not (is_repeated or is_full) and can_be_setup_step(step, failure.failed):
                failure.setup_candidates.append(step)
        return alternative_hint


def _is_same_step(old: Invocation, new: Invocation) -> bool:
    return bool(old.step) and old.words == new.words


def _compare_invocations(old: Invocation, new: Invocation, error: ErrorTerms) -> list[Change] | None:
    if old.step and new.step:
        return compare_steps(old, new, error)
    return None if old.step or new.step else compare_tool_calls(old, new, error)


def _build_retry_hint(failure: _OpenFailure, step: Invocation, result: CallResult, root: str) -> list[str] | None:
    """Return a hint if `step`, which passed, is a retry of the failed step."""
    failed = failure.failed
    if failure.hook_requirement:
        return _build_requirement_hint(failure, step, root)
    changes = _compare_invocations(failed, step, failure.error)
    if changes is None and not (failed.step and step.step and failed.values[0] == step.values[0]):
        return None
    change = join_changes(changes) if changes else None
    setup_steps = _find_setup_steps(failure, step, changes)
    if failure.is_transient and not _removes_cause(failure, step, change, setup_steps):
        is_certain = result.shows_success(step) or result.call.command == failed.call.command
        is_retry = changes is not None and is_certain and failure.is_within_distance(Evidence.SEQUENCE)
        return _format_hint(failure, [], failed, _RETRY_CHANGE, root) if is_retry else None
    if change and change.evidence == Evidence.NAMED:
        return _format_hint(failure, [], step, change, root)
    if setup_steps:
        return _format_hint(failure, setup_steps, step, change, root)
    if change:
        # Other flags make a check skip or repair its findings, which does not fix a failure to run.
        narrows_check = failure.is_check and not (failure.finding.provisional or _has_same_arguments(failed, step))
        is_accepted = failure.is_within_distance(change.evidence) and not narrows_check
        return _format_hint(failure, [], step, change, root) if is_accepted else None
    # No rule explains the error and nothing changed, so it was transient.
    is_unexplained = failure.finding.classified_by == "fallback" and not (
        failure.finding.provisional or failure.is_check
    )
    is_immediate = failure.call_distance <= _MAX_IMMEDIATE_DISTANCE and not (
        failure.setup_candidates or failure.spans_prompt
    )
    if changes == [] and is_unexplained and is_immediate and result.shows_success(step):
        return _format_hint(failure, [], step, _RETRY_CHANGE, root)
    return None


def _build_requirement_hint(failure: _OpenFailure, step: Invocation, root: str) -> list[str] | None:
    if not (
        failure.is_within_distance(Evidence.ALTERNATIVE)
        and follows_hook_requirement(failure.failed, step, failure.error)
    ):
        return None
    requirement = failure.hook_requirement.replace("{", "{{").replace("}", "}}")
    return _format_hint(failure, [], step, Change(Evidence.NAMED, f"follow the hook's rule: {requirement}"), root)


def _has_same_arguments(old: Invocation, new: Invocation) -> bool:
    """Return whether only the program or its launcher differs: `uv run pytest`, `uv run --extra dev pytest`."""
    argv = old.step.argv if old.step else []
    return old.values[1:] == new.values[1:] or list(new.values[-len(argv) :]) == argv


def _find_setup_steps(failure: _OpenFailure, retry: Invocation, changes: list[Change] | None) -> list[Invocation]:
    """Return the set-up steps that explain why `retry` passed. The more it differs, the more evidence they need."""
    failed, candidates = failure.failed, failure.setup_candidates
    if changes is None and not is_same_operation(failed.values, retry.values):
        # Another use of the program confirms only a command that the error itself suggests.
        return [step for step in candidates if step.step and failure.error.has_term(" ".join(step.values))][:1]
    if failure.is_check or failed.values[:1] == ["git"]:
        # Editing code until a check or a commit hook passes is ordinary work.
        candidates = [step for step in candidates if step.step or is_typical_setup(step)]
    steps, evidence = select_setup_steps(candidates, failed, failure.error)
    if changes is None or (changes and failure.finding.provisional):
        min_evidence = Evidence.NAMED
    else:
        min_evidence = Evidence.SEQUENCE if changes or failure.is_check else Evidence.ALTERNATIVE
    return steps if evidence >= min_evidence and failure.is_within_distance(max(evidence, Evidence.SEQUENCE)) else []


def _removes_cause(failure: _OpenFailure, retry: Invocation, change: Change | None, setup: list[Invocation]) -> bool:
    """Return whether a failure that looks transient came from a sandbox, a time limit or a stale lock file."""
    return (
        retry.is_sandboxed != failure.failed.is_sandboxed
        or bool(change and re.search(r"(?i)time|background", " ".join([change.phrase, *change.terms])))
        or any(_removes_named_file(step, failure.error) for step in setup)
    )


def _removes_named_file(step: Invocation, error: ErrorTerms) -> bool:
    program, *arguments = (step.step and step.step.argv) or [""]
    return program.lower() in _REMOVAL_PROGRAMS and any(map(error.has_term, arguments))


def _build_alternative_hint(failure: _OpenFailure, step: Invocation, root: str) -> list[str] | None:
    is_excluded = failure.has_alternative or failure.is_transient or failure.hook_requirement
    if is_excluded or not failure.is_within_distance(Evidence.ALTERNATIVE):
        return None
    failed, error = failure.failed, failure.error
    change = compare_unmatched_glob(failure.call_steps, failed, step, error) or compare_alternative(failed, step, error)
    if not change:
        return None
    failure.has_alternative = True
    return _format_hint(failure, [], step, change, root)


def _format_hint(
    failure: _OpenFailure, setup_steps: list[Invocation], retry: Invocation, change: Change | None, root: str
) -> list[str]:
    formatter = HintFormatter([failure.failed, *setup_steps, retry], root)
    setup_lines = list(dict.fromkeys(map(formatter.format_setup_step, setup_steps)))
    retry_line = formatter.format_retry(retry, failure.failed)
    return [*setup_lines, retry_line, formatter.format_change(setup_lines, change)]
