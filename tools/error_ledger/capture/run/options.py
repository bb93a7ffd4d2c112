"""The options, exit codes and reporter interface of `run`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from error_ledger.capture.analysis.detectors.usage import Budget
from error_ledger.core.audience import PERSON, Audience
from error_ledger.core.entries import ErrorEntry

if TYPE_CHECKING:
    from error_ledger.core.problems import Problem

EXIT_FAILURE_DETECTED = 3
EXIT_TERMINATED = 124
EXIT_INTERNAL_ERROR = 125
EXIT_CANNOT_EXECUTE = 126
EXIT_NOT_FOUND = 127


class Fallback(NamedTuple):
    script: str
    provider: str = ""


class RecoveryOptions(NamedTuple):
    max_wait: float = 6 * 3600
    max_attempts: int = 10
    backoff: float | None = None
    rerun: bool = False
    probe: str | None = None
    fallbacks: Sequence[Fallback] = ()


class RunOptions(NamedTuple):
    command: Sequence[str]
    # provider, model, run_id and the other context fields.
    context: Mapping[str, str]
    ledger_path: str | None = None
    client: str | None = None
    stall_after: float | None = None
    budget: Budget = Budget()
    expected_files: Sequence[str] = ()
    recovery: RecoveryOptions | None = None
    audience: Audience = PERSON

    @property
    def may_terminate(self) -> bool:
        return self.stall_after is not None or self.budget != Budget()


class RunReporter(Protocol):
    """Reports a run's progress. No method may raise: a failure to print must not end the run."""

    def format_parameter(self, name: str) -> str:
        """Return the parameter `name` in the front end's syntax."""

    def report_message(self, message: str) -> None: ...

    def report_failure(self, entry: ErrorEntry, problem: Problem | None, *, stored: bool) -> None:
        """Report a failure and, if there is one, the known problem that it matches, which may be only `similar`."""

    def report_countdown(self, seconds_left: float) -> None:
        """Update the countdown. Called several times a second during a wait, and with 0 at its end."""

    def mark_unterminated_line(self) -> None:
        """Note that the command's stderr did not end with a newline."""
