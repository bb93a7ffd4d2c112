"""The entry point of `run`. It installs signal handlers, so call it from the main thread."""

import os
from typing import NamedTuple

from error_ledger.capture.run.attempt import LaunchSpec
from error_ledger.capture.run.options import RunOptions, RunReporter
from error_ledger.capture.run.recovery.retry_loop import RetryLoop
from error_ledger.capture.run.runner import Runner
from error_ledger.capture.run.signals import SignalQueue


class RunResult(NamedTuple):
    exit_code: int
    # The signal that cancelled the run, or 0.
    cancelled_by: int


def run_command(options: RunOptions, reporter: RunReporter) -> RunResult:
    _reopen_closed_standard_streams()
    with SignalQueue() as signals:
        runner = Runner(options, reporter, signals)
        if signals.cancelled_by:
            exit_code = 128 + signals.cancelled_by
        elif options.recovery:
            exit_code = RetryLoop(runner, options.recovery).run_attempts()
        else:
            exit_code = runner.run_and_record(LaunchSpec.from_options(options)).attempt.exit_code
        return RunResult(exit_code, signals.cancelled_by)


def _reopen_closed_standard_streams() -> None:
    """Open the null device on closed descriptors 0 to 2, so that no later file becomes a standard stream."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
