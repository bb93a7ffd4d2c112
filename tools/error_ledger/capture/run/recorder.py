"""Write a run's receipts, errors and resolutions. A failure here produces a warning and never fails the run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from error_ledger.capture.findings.finding import Finding
from error_ledger.capture.learning.scoring import score_fixes
from error_ledger.capture.reset_times import advance_reset_times
from error_ledger.capture.run.attempt import Attempt
from error_ledger.capture.run.options import RunReporter
from error_ledger.capture.run.signals import SignalQueue
from error_ledger.config import Config
from error_ledger.core.audience import Audience
from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.core.error_context import ErrorContext
from error_ledger.exceptions import LedgerError
from error_ledger.ledger import Ledger
from error_ledger.operations.lookup import ErrorLookup, find_error
from error_ledger.schema import CONTEXT_FIELDS, ResolutionStatus
from error_ledger.store.store import RECEIPTS_FILE_NAME

if TYPE_CHECKING:
    from error_ledger.core.problems import Problem

_MAX_REPORTED_FAILURES = 5
_ENTRY_CONTEXT_FIELDS = tuple(name for name in CONTEXT_FIELDS if name not in ("provider", "client"))


class RunRecorder:
    def __init__(self, path: str | None, audience: Audience, reporter: RunReporter, signals: SignalQueue) -> None:
        self._reporter, self._signals = reporter, signals
        self._ledger: Ledger | None = None
        self._first_receipt_id = ""
        self._first_receipt_ids: dict[tuple[str, str], str] = {}
        self._receipt_count = 0
        self._reported_ids: set[str] = set()
        with self._warn_on_error("This run will not be recorded"):
            self._ledger = Ledger(path, notify=reporter.report_message).for_audience(audience)
        self.config = self._ledger.config if self._ledger else Config({}, {})

    def get_provider(self, attempt: Attempt) -> str:
        explicit_provider, aliases = attempt.context.get("provider"), self.config.provider_aliases
        return self.config.normalize_provider(
            attempt.analysis.get_provider(explicit_provider, attempt.environ, aliases)
        )

    def record_attempt(self, attempt: Attempt, provider: str) -> list[tuple[Finding, ErrorEntry]]:
        """Store and report the attempt's receipt and errors. Return each finding with its entry."""
        self._first_receipt_id = self._first_receipt_id or attempt.receipt_id
        self._receipt_count += 1
        # Without a session id, the first receipt id replaces it, so that a failure in every attempt counts once.
        fallback_session = self._first_receipt_ids.setdefault((provider, attempt.program), attempt.receipt_id)
        analysis = attempt.analysis._replace(session=attempt.analysis.session or fallback_session, directory=".")
        context: JsonObject = {name: attempt.context.get(name) for name in _ENTRY_CONTEXT_FIELDS}
        entries = analysis.build_entries(
            "run",
            provider=provider,
            aliases=self.config.provider_aliases,
            receipt_id=attempt.receipt_id,
            evidence=[f"{RECEIPTS_FILE_NAME}#{attempt.receipt_id}"],
            **context,
        )
        if not analysis.client and "client" in attempt.context:
            entries = [entry | {"client": attempt.context["client"]} for entry in entries]
        stored = False
        if self._ledger:
            with self._warn_on_error("The receipt was not written"):
                self._ledger.add_receipts([self._build_receipt(attempt, provider, entries)])
        if self._ledger and entries:
            with self._warn_on_error("The failure was not recorded"):
                self._ledger.add_entries(entries)
                stored = True
                advance_reset_times(self._ledger, entries)
        if self._ledger and analysis.calls:
            with self._warn_on_error("The outcomes of known fixes were not recorded"):
                score_fixes(self._ledger, [analysis.build_session_log()])
        failures = list(zip(analysis.findings, entries, strict=True))
        self._report_failures([entry for _, entry in sorted(failures, key=lambda pair: not pair[0].fails_run)], stored)
        return failures

    def record_resolution(self, error_id: str, resolution: str, status: ResolutionStatus) -> None:
        if self._ledger:
            with self._warn_on_error("The resolution was not recorded"):
                # A fix that someone wrote during the wait takes precedence.
                error = _look_up_error(self._ledger, error_id).error
                fixes = [line for line in error.history if line.get("resolution")]
                if not fixes or fixes[-1].get("automatic"):
                    self._ledger.resolve(error_id, resolution, resolution_status=status, automatic=True)

    def _build_receipt(self, attempt: Attempt, provider: str, entries: list[ErrorEntry]) -> JsonObject:
        analysis, context = attempt.analysis, attempt.context
        return {
            "receipt_id": attempt.receipt_id,
            "provider": provider,
            "outcome": attempt.outcome,
            "exit_code": attempt.child_status,
            "program": attempt.program,
            "client": analysis.client or context.get("client"),
            **{name: context.get(name) for name in _ENTRY_CONTEXT_FIELDS},
            "model": context.get("model") or analysis.answering_model,
            "session": analysis.session,
            "attempt": self._receipt_count,
            "first_receipt_id": self._first_receipt_id if self._receipt_count > 1 else None,
            "stopped_for": attempt.process_exit.termination_reason,
            "seconds": round(attempt.duration_seconds, 3),
            "turns": attempt.usage.turns or None,
            "total_tokens": attempt.usage.tokens or None,
            "cost": attempt.usage.cost or None,
            # An empty list on a failed receipt means that the capture policy excluded the failure.
            "error_ids": [entry["error_id"] for entry in entries],
            "error": "\n".join(failure.what for failure in analysis.failures),
        }

    def _report_failures(self, entries: list[ErrorEntry], stored: bool) -> None:
        new_entries = [entry for entry in entries if entry["error_id"] not in self._reported_ids]
        self._reported_ids.update(entry["error_id"] for entry in new_entries)
        for entry in new_entries[:_MAX_REPORTED_FAILURES]:
            problem = None
            if self._ledger and not self._signals.cancelled_by:
                with suppress(KeyboardInterrupt), self._warn_on_error("The past fix could not be looked up"):
                    self._signals.interruptible = True
                    problem = _find_known_problem(self._ledger, entry, stored)
                self._signals.interruptible = False
            self._reporter.report_failure(entry, problem, stored=stored)
        if stored and len(new_entries) > _MAX_REPORTED_FAILURES:
            remaining_count = len(new_entries) - _MAX_REPORTED_FAILURES
            self._reporter.report_message(
                f"{remaining_count} more were recorded: error-ledger query --receipt-id {new_entries[0]['receipt_id']}"
            )

    @contextmanager
    def _warn_on_error(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._reporter.report_message(f"{consequence}. {error if isinstance(error, LedgerError) else repr(error)}")


def _look_up_error(ledger: Ledger, error_id: str) -> ErrorLookup:
    return ledger.store.read_index(lambda reader: find_error(reader, error_id))


def _find_known_problem(ledger: Ledger, entry: ErrorEntry, stored: bool) -> Problem | None:
    """Return the entry's problem or a `same` match, preferring one with a fix to one with a hint or a failed fix.

    If there is none, return a `similar` match that has a fix.
    """
    stored_problem = _look_up_error(ledger, entry["error_id"]).problem if stored else None
    text, context = entry["what"], ErrorContext.from_entry(entry)._asdict()
    if stored_problem and _has_fix(stored_problem):
        return stored_problem
    for is_usable in (_has_fix, _has_hint_or_failed_fix):
        if problem := ledger.find_known_fix(text, **context, is_usable=is_usable):
            return problem
    if stored_problem and _has_hint_or_failed_fix(stored_problem):
        return stored_problem
    return next(filter(_has_fix, ledger.recall(text, **context)), None)


def _has_fix(problem: Problem) -> bool:
    return not problem.generic and bool(problem.fixes)


def _has_hint_or_failed_fix(problem: Problem) -> bool:
    return not problem.generic and bool(problem.failed_fixes or problem.hint or problem.requires_review)
