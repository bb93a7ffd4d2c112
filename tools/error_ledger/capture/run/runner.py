"""Run one attempt and record it."""

import os
from typing import NamedTuple

from error_ledger.capture.analysis.result import AnalysisResult
from error_ledger.capture.findings.finding import Finding
from error_ledger.capture.run.attempt import Attempt, LaunchSpec, run_attempt
from error_ledger.capture.run.options import RunOptions, RunReporter
from error_ledger.capture.run.process_tree import adopt_orphans
from error_ledger.capture.run.recorder import RunRecorder
from error_ledger.capture.run.signals import SignalQueue
from error_ledger.capture.run.stdin_replay import ReplayableStdin
from error_ledger.core.entries import ErrorEntry


class RecordedAttempt(NamedTuple):
    attempt: Attempt
    provider: str
    failures: list[tuple[Finding, ErrorEntry]]


class Runner:
    def __init__(self, options: RunOptions, reporter: RunReporter, signals: SignalQueue) -> None:
        self.options, self.reporter, self.signals = options, reporter, signals
        self.recorder = RunRecorder(options.ledger_path, options.audience, reporter, signals)
        self.stdin = ReplayableStdin(repeatable=options.recovery is not None)
        self._is_subreaper = options.may_terminate and adopt_orphans()

    def run_and_record(
        self, launch: LaunchSpec, *, default_provider: str = "", excluded_provider: str = ""
    ) -> RecordedAttempt:
        """Run and record one attempt.

        `default_provider` applies if no provider is detected. A detected `excluded_provider` is discarded.
        """
        stdin = self.stdin.open_descriptor() if launch.pass_stdin else os.open(os.devnull, os.O_RDONLY)
        attempt = run_attempt(launch, self.options, self.recorder.config, self.signals, stdin, self._is_subreaper)
        if attempt.process_exit.stderr_mid_line:
            self.reporter.mark_unterminated_line()
        if attempt.process_exit.internal_error:
            self.reporter.report_message(attempt.process_exit.internal_error)
        if names := _find_unmeasured_budgets(launch, attempt):
            parameters = " and ".join(self.reporter.format_parameter(f"max_{name}") for name in names)
            self.reporter.report_message(f"{parameters} had no effect: the command's output did not report that usage.")
        provider = self.recorder.get_provider(attempt) or default_provider
        if provider == excluded_provider and "provider" not in launch.context:
            provider, attempt = "", attempt._replace(analysis=_remove_provider_evidence(attempt))
        return RecordedAttempt(attempt, provider, self.recorder.record_attempt(attempt, provider))


def _find_unmeasured_budgets(launch: LaunchSpec, attempt: Attempt) -> list[str]:
    """Return the budgets whose usage is 0 after a successful attempt, which means that it was not reported."""
    if attempt.outcome != "ok":
        return []
    budgets = zip(launch.budget._fields, launch.budget, attempt.usage, strict=True)
    return [name for name, limit, used in budgets if limit is not None and not used]


def _remove_provider_evidence(attempt: Attempt) -> AnalysisResult:
    findings = [finding._replace(endpoint="", answering_model="") for finding in attempt.analysis.findings]
    return attempt.analysis._replace(findings=findings, endpoint="", answering_model="")
