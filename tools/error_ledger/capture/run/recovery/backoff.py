"""Wait for a provider's reset, back off and probe, within `max_wait`."""

import random
import subprocess
import time
from collections.abc import Mapping

from error_ledger.capture.run.options import EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND, RecoveryOptions, RunReporter
from error_ledger.capture.run.process_tree import terminate_process_tree
from error_ledger.capture.run.signals import SignalQueue
from error_ledger.core.entries import ErrorEntry
from error_ledger.exceptions import LedgerError, Parameter
from error_ledger.utils.timestamps import format_duration, parse_timestamp

# Initial and maximum delays, in seconds. A rate limit lasts seconds, and a usage window with no stated reset hours.
_SHORT_DELAYS = (2.0, 900.0)
_LONG_DELAYS = (60.0, 3600.0)
_PROBE_DELAYS = (1.0, 300.0)
_PROBE_TIMEOUT_RANGE = (10.0, 120.0)
_SECONDS_PER_DAY = 86400
_MAX_WAIT = Parameter("max_wait")


class RecoveryAborted(LedgerError):
    """No further attempt is allowed or useful. The message gives the reason."""


class Backoff:
    def __init__(
        self, recovery: RecoveryOptions, signals: SignalQueue, reporter: RunReporter, environ: Mapping[str, str]
    ) -> None:
        self._recovery, self._signals, self._reporter, self._environ = recovery, signals, reporter, environ
        self._remaining_wait_seconds = recovery.max_wait
        self._backoff_count = 0
        self._last_reset_time = 0.0

    def reset_delay(self) -> None:
        """Return to the initial delay. Call it after an attempt that the provider served."""
        self._backoff_count, self._last_reset_time = 0, 0.0

    def wait_for_provider(self, error: ErrorEntry, next_step: str) -> str:
        """Wait until the next attempt is due or the run is cancelled. Return a summary for the resolution."""
        seconds_until_reset = self._get_seconds_until_reset(error)
        if seconds_until_reset > self._remaining_wait_seconds:
            duration = format_duration(seconds_until_reset)
            raise RecoveryAborted(t"the limit resets in {duration}, which exceeds {_MAX_WAIT}")
        if self._remaining_wait_seconds <= 0:
            raise RecoveryAborted(t"{_MAX_WAIT} is exhausted")
        if seconds_until_reset > 0:
            # The margin allows for clock skew, and the jitter keeps parallel runs from retrying simultaneously.
            seconds = seconds_until_reset + random.uniform(0.5, 1) * min(30, 0.5 + seconds_until_reset / 50)
            summary, wait_reason = "Waited for the stated reset", "for the stated reset"
        else:
            is_usage_window = error.get("action") == "wait" and not self._recovery.probe
            seconds = self._compute_delay(_LONG_DELAYS if is_usage_window else _SHORT_DELAYS, self._backoff_count, 3)
            self._backoff_count += 1
            summary, wait_reason = "Backed off", "with no stated reset time"
        seconds = min(seconds, self._remaining_wait_seconds)
        self._reporter.report_message(f"Waiting {format_duration(seconds)} {wait_reason}, then {next_step}.")
        self._wait_with_countdown(seconds)
        if self._recovery.probe:
            self._probe_until_success(self._recovery.probe)
            return f"{summary} until a probe passed" if seconds_until_reset <= 0 else f"{summary} and a passing probe"
        return summary

    def _get_seconds_until_reset(self, error: ErrorEntry) -> float:
        if "retry_at" not in error:
            return 0
        reset_time = parse_timestamp(error["retry_at"]).timestamp()
        # "Resets 4pm", repeated just after 4pm, parses as tomorrow but means that the reset is slightly late.
        if reset_time - self._last_reset_time == _SECONDS_PER_DAY:
            return 0
        self._last_reset_time = reset_time
        return reset_time - time.time()

    def _compute_delay(self, bounds: tuple[float, float], step: int, factor: int) -> float:
        initial_delay = self._recovery.backoff or bounds[0]
        delay = min(initial_delay * float(factor) ** min(step, 30), max(initial_delay, bounds[1]))
        return delay * random.uniform(0.5, 1)

    def _wait_with_countdown(self, seconds: float) -> None:
        # Use the wall clock: the monotonic clock stops during system suspend.
        deadline = time.time() + seconds
        while not self._signals.cancelled_by and (remaining_seconds := deadline - time.time()) > 0:
            self._reporter.report_countdown(remaining_seconds)
            self._signals.wait_for_signal(min(remaining_seconds, 0.25))
        self._reporter.report_countdown(0)
        self._remaining_wait_seconds -= seconds

    def _probe_until_success(self, script: str) -> None:
        failure_count = 0
        while not self._signals.cancelled_by and (status := self._run_probe(script)) != 0:
            if status in (EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND):
                raise RecoveryAborted(f"the probe could not be run (exit status {status})")
            if self._remaining_wait_seconds <= 0:
                raise RecoveryAborted(t"the probe did not pass within {_MAX_WAIT}")
            if not failure_count and not self._signals.cancelled_by:
                self._reporter.report_message("The probe failed. Retrying it until it passes.")
            self._wait_with_countdown(
                min(self._remaining_wait_seconds, self._compute_delay(_PROBE_DELAYS, failure_count, 2))
            )
            failure_count += 1

    def _run_probe(self, script: str) -> int:
        start_time, devnull = time.monotonic(), subprocess.DEVNULL
        deadline = start_time + min(max(self._remaining_wait_seconds, _PROBE_TIMEOUT_RANGE[0]), _PROBE_TIMEOUT_RANGE[1])
        with subprocess.Popen(
            script, shell=True, env=self._environ, stdin=devnull, stdout=devnull, stderr=devnull
        ) as probe:
            while probe.poll() is None and not self._signals.cancelled_by and time.monotonic() < deadline:
                self._signals.wait_for_signal(0.02)
            has_timed_out = probe.poll() is None
            if has_timed_out:
                terminate_process_tree(probe.pid, grace_seconds=1)
        self._remaining_wait_seconds -= time.monotonic() - start_time
        return 1 if has_timed_out else probe.returncode
