"""The retry and fallback loop. It runs only commands from the user's options, never text from the ledger."""

from typing import NamedTuple

from error_ledger.capture.analysis.detectors.expected_files import ExpectedFile
from error_ledger.capture.analysis.detectors.usage import Budget
from error_ledger.capture.run.attempt import LaunchSpec
from error_ledger.capture.run.options import Fallback, RecoveryOptions
from error_ledger.capture.run.recovery.backoff import Backoff, RecoveryAborted
from error_ledger.capture.run.recovery.retry_policy import (
    can_use_fallback,
    explain_no_retry,
    find_blocking_error,
    is_retryable,
)
from error_ledger.capture.run.runner import RecordedAttempt, Runner
from error_ledger.clients.resume import build_resume_command, can_resume_unanswered_session, is_client_command
from error_ledger.core.entries import ErrorEntry
from error_ledger.exceptions import Parameter
from error_ledger.schema import ResolutionStatus

SESSION_VARIABLE = "ERROR_LEDGER_SESSION"
# Context fields that describe the primary command, and that a fallback does not inherit.
_ROUTE_FIELDS = ("provider", "model", "client")
_BUDGET_EXHAUSTED = "the budget is exhausted"
_STDIN_TOO_LARGE = "standard input was over 16 MB, and cannot be replayed"


class _RetryPlan(NamedTuple):
    launch: LaunchSpec
    # For the progress message, and for the resolution.
    description: str
    summary: str


class RetryLoop:
    def __init__(self, runner: Runner, recovery: RecoveryOptions) -> None:
        self._runner, self._recovery = runner, recovery
        self._options, self._report_message = runner.options, runner.reporter.report_message
        self._initial_launch = LaunchSpec.from_options(runner.options)
        self._backoff = Backoff(recovery, runner.signals, runner.reporter, self._initial_launch.environ)
        self._budget = runner.options.budget
        self._expected_files = [ExpectedFile(path) for path in runner.options.expected_files]
        self._attempt_count = 0
        self._client = self._session = ""
        # True while every attempt's output proves that the model never replied.
        self._has_never_replied = True
        self._may_have_session_work = False
        # By error id, the last recovery action, which becomes its resolution on success.
        self._resolutions: dict[str, str] = {}

    def run_attempts(self) -> int:
        recorded = self._run_attempt(self._initial_launch)
        while error := self._get_blocking_error(recorded):
            try:
                plan = self._plan_retry(error)
                wait_summary = self._backoff.wait_for_provider(error, plan.description)
            except RecoveryAborted as reason:
                if not self._runner.signals.cancelled_by:
                    message = reason.format_message(self._runner.reporter.format_parameter)
                    self._report_message(f"Not retrying: {message}.")
                return self._run_fallbacks(recorded)
            if self._runner.signals.cancelled_by:
                return 128 + self._runner.signals.cancelled_by
            self._resolutions[error["error_id"]] = f"{wait_summary}, then {plan.summary}"
            recorded = self._run_attempt(plan.launch, default_provider=recorded.provider)
        if recorded.attempt.outcome == "ok":
            self._record_resolutions("resolved")
        return recorded.attempt.exit_code

    def _run_attempt(
        self, launch: LaunchSpec, *, default_provider: str = "", excluded_provider: str = ""
    ) -> RecordedAttempt:
        recorded = self._runner.run_and_record(
            launch._replace(budget=self._budget), default_provider=default_provider, excluded_provider=excluded_provider
        )
        attempt = recorded.attempt
        self._attempt_count += 1
        self._client = attempt.analysis.client or self._client
        # Some clients discard a session that has no complete reply or tool call, so it cannot be resumed.
        is_discarded = not attempt.may_have_side_effects and not can_resume_unanswered_session(self._client)
        is_unanswered = attempt.has_no_reply or is_discarded
        if not is_discarded:
            self._session = attempt.analysis.session or self._session
        is_client = bool(self._options.client) or is_client_command(self._client, self._options.command)
        self._has_never_replied &= is_unanswered and is_client
        was_served = not is_unanswered and bool(attempt.usage.turns or attempt.usage.tokens)
        self._may_have_session_work |= was_served or bool(attempt.analysis.session and not is_unanswered)
        if was_served:
            self._backoff.reset_delay()
        remaining = [
            limit if limit is None else limit - (used or 0)
            for limit, used in zip(self._budget, attempt.usage, strict=True)
        ]
        self._budget = Budget._make(remaining)
        return recorded

    def _get_blocking_error(self, recorded: RecordedAttempt) -> ErrorEntry | None:
        if recorded.attempt.outcome != "failed" or recorded.attempt.process_exit.termination_reason == "budget":
            return None
        return None if recorded.attempt.process_exit.reader_closed else find_blocking_error(recorded.failures)

    def _plan_retry(self, error: ErrorEntry) -> _RetryPlan:
        if not is_retryable(error):
            raise RecoveryAborted(explain_no_retry(error))
        if self._attempt_count >= self._recovery.max_attempts:
            raise RecoveryAborted(t"{Parameter('max_attempts')} is {self._recovery.max_attempts}")
        if self._is_budget_exhausted():
            raise RecoveryAborted(_BUDGET_EXHAUSTED)
        command, can_replay_stdin = self._options.command, self._runner.stdin.can_replay
        # If the model never replied, the client may not have saved the prompt.
        same_prompt = self._has_never_replied
        resume_command = build_resume_command(self._client, command, self._session, same_prompt=same_prompt)
        if resume_command and not self._recovery.rerun and (can_replay_stdin or not same_prompt):
            launch = self._initial_launch._replace(
                command=resume_command, pass_stdin=same_prompt, initial_expected_files=self._expected_files
            )
            return _RetryPlan(launch, "resuming the session", "resumed the session")
        if not (self._has_never_replied or self._recovery.rerun):
            raise RecoveryAborted(
                t"the command may have had side effects and has no session to resume."
                t" {Parameter('rerun')} allows a restart"
            )
        if not can_replay_stdin:
            raise RecoveryAborted(_STDIN_TOO_LARGE)
        return _RetryPlan(self._initial_launch, "restarting the command", "started the command afresh")

    def _is_budget_exhausted(self) -> bool:
        return any(remaining is not None and remaining <= 0 for remaining in self._budget)

    def _run_fallbacks(self, recorded: RecordedAttempt) -> int:
        blocked_provider = recorded.provider
        for fallback in self._recovery.fallbacks:
            error = self._get_blocking_error(recorded)
            if self._runner.signals.cancelled_by or not error or not can_use_fallback(error):
                break
            if skip_reason := self._explain_skipped_fallback(fallback):
                self._report_message(f"Not running the fallback: {skip_reason}.")
                continue
            self._report_message(
                f"Switching to the fallback{f' provider {fallback.provider}' if fallback.provider else ''}."
            )
            self._resolutions[error["error_id"]] = ""
            # A fallback's success must not end the primary provider's block.
            recorded = self._run_attempt(self._build_fallback_launch(fallback), excluded_provider=blocked_provider)
            if recorded.attempt.outcome == "ok":
                resolution = f"Switched to the fallback provider {recorded.provider}".strip()
                self._resolutions = dict.fromkeys(self._resolutions, resolution)
                self._record_resolutions("workaround")
        cancelled_by = self._runner.signals.cancelled_by
        return (
            128 + cancelled_by if cancelled_by and recorded.attempt.outcome == "failed" else recorded.attempt.exit_code
        )

    def _explain_skipped_fallback(self, fallback: Fallback) -> str:
        if self._is_budget_exhausted():
            return _BUDGET_EXHAUSTED
        if not self._runner.stdin.can_replay:
            return _STDIN_TOO_LARGE
        if (
            self._may_have_session_work
            and not self._recovery.rerun
            and not (self._session and SESSION_VARIABLE in fallback.script)
        ):
            rerun = self._runner.reporter.format_parameter("rerun")
            return f"it could repeat the session's work. Have it resume ${SESSION_VARIABLE}, or pass {rerun}"
        return ""

    def _build_fallback_launch(self, fallback: Fallback) -> LaunchSpec:
        context = {name: value for name, value in self._initial_launch.context.items() if name not in _ROUTE_FIELDS}
        environ = {**self._initial_launch.environ, SESSION_VARIABLE: self._session}
        for name in _ROUTE_FIELDS:
            environ.pop(f"ERROR_LEDGER_{name.upper()}", None)
        if fallback.provider:
            context["provider"] = environ["ERROR_LEDGER_PROVIDER"] = fallback.provider
        return LaunchSpec(fallback.script, context, environ, None, self._budget)

    def _record_resolutions(self, status: ResolutionStatus) -> None:
        for error_id, resolution in self._resolutions.items():
            self._runner.recorder.record_resolution(error_id, resolution, status)
        if self._resolutions:
            self._report_message(f"Recovered on attempt {self._attempt_count}.")
