"""Start a child process, forward signals to it, and enforce the stall and budget limits."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from error_ledger.capture.analysis.stream import StreamAnalyzer
from error_ledger.capture.run.launchers import resolve_launcher
from error_ledger.capture.run.output_relay import OutputRelay
from error_ledger.capture.run.process_tree import reap_orphans, terminate_process_tree
from error_ledger.capture.run.signals import RESIZE_SIGNALS, ProcessGroupSentinel, SignalQueue

_POLL_INTERVAL_SECONDS = 0.1
# A longer gap between two polls means that this process and the command were suspended.
_MAX_POLL_GAP_SECONDS = 1.0
# A client that exceeded its budget in its final result is about to exit without being terminated.
_EXIT_GRACE_SECONDS = 3.0
# Empty unless the supervisor terminated the process.
type TerminationReason = Literal["", "stall", "budget"]


class ProcessExit(NamedTuple):
    # Negative for a signal.
    status: int
    termination_reason: TerminationReason = ""
    reader_closed: bool = False
    # The message of an error in `run` itself.
    internal_error: str = ""
    stderr_mid_line: bool = False


def format_analysis_error(error: Exception) -> str:
    return f"Could not analyze the output, which is a bug in error-ledger: {error!r}."


class ProcessSupervisor:
    def __init__(
        self, analyzer: StreamAnalyzer, signals: SignalQueue, *, stall_after: float | None, is_subreaper: bool
    ) -> None:
        self._analyzer, self._signals = analyzer, signals
        self._stall_after, self._is_subreaper = stall_after, is_subreaper
        self._internal_error = ""
        self._termination_reason: TerminationReason = ""
        self._idle_seconds = self._over_budget_seconds = 0.0
        self._relayed_byte_count = 0

    def run_process(self, command: Sequence[str] | str, environ: Mapping[str, str], stdin: int) -> ProcessExit:
        """Run `command` (a string is a shell script), and close `stdin`. Raise OSError if it cannot start."""
        self._relays = stdout_relay, stderr_relay = (
            OutputRelay(1, self._wrap_analyzer_feed(self._analyzer.feed_stdout)),
            OutputRelay(2, self._analyzer.feed_stderr),
        )
        self._sentinel = ProcessGroupSentinel()
        try:
            try:
                self._process = subprocess.Popen(
                    command if isinstance(command, str) else resolve_launcher(command, environ),
                    shell=isinstance(command, str),
                    env=environ,
                    stdin=stdin,
                    stdout=stdout_relay.child_fd,
                    stderr=stderr_relay.child_fd,
                    close_fds=False,  # `<(...)` and make's job server need inherited descriptors.
                )
            finally:
                os.close(stdin)
                stdout_relay.start_thread()
                stderr_relay.start_thread()
            self._monitor_process()
        finally:
            self._sentinel.close()
        self._drain_relays()
        for relay in self._relays:
            if relay.write_error and not relay.reader_closed:
                self._internal_error = f"Could not relay the command's output: {relay.write_error.strerror}."
        is_reader_closed = stdout_relay.reader_closed or stderr_relay.reader_closed
        return ProcessExit(
            self._process.wait(),
            self._termination_reason,
            is_reader_closed,
            self._internal_error,
            stderr_relay.ends_mid_line,
        )

    def _wrap_analyzer_feed(self, feed: Callable[[bytes], None]) -> Callable[[bytes], None]:
        def feed_chunk(chunk: bytes) -> None:
            try:
                if not self._internal_error:
                    feed(chunk)
            except Exception as error:
                # An error in the analyzer must not stop the relay.
                self._internal_error = format_analysis_error(error)
            if self._analyzer.is_over_budget and not self._over_budget_seconds:
                self._signals.interrupt_wait()

        return feed_chunk

    def _monitor_process(self) -> None:
        def wait_for_exit() -> None:
            self._process.wait()
            self._signals.interrupt_wait()

        threading.Thread(target=wait_for_exit, daemon=True).start()
        last_poll_time = time.monotonic()
        while self._process.returncode is None:
            if signal_number := self._signals.wait_for_signal(_POLL_INTERVAL_SECONDS):
                self._forward_signal(signal_number)
            now = time.monotonic()
            reason = self._check_limits(min(now - last_poll_time, _MAX_POLL_GAP_SECONDS))
            last_poll_time = now
            if reason and self._process.returncode is None and not self._termination_reason:
                self._termination_reason = reason
                self._sentinel.close()
                terminate_process_tree(self._process.pid, with_orphans=self._is_subreaper)
            if self._is_subreaper:
                reap_orphans([process.pid for process in (self._process, self._sentinel.process) if process])

    def _check_limits(self, elapsed: float) -> TerminationReason:
        """Advance the idle and over-budget timers by `elapsed` seconds, and return the limit that is exceeded."""
        relayed_byte_count = sum(relay.relayed_byte_count for relay in self._relays)
        # A command that is blocked by a slow reader is not stalled.
        is_active = relayed_byte_count != self._relayed_byte_count or any(relay.is_writing for relay in self._relays)
        self._relayed_byte_count = relayed_byte_count
        self._idle_seconds = 0.0 if is_active else self._idle_seconds + elapsed
        if self._analyzer.is_over_budget:
            self._over_budget_seconds += elapsed
            if self._relays[0].is_writing and self._over_budget_seconds < _POLL_INTERVAL_SECONDS:
                return ""  # The final result may be later in the current chunk.
            if not self._analyzer.has_final_result or self._over_budget_seconds > _EXIT_GRACE_SECONDS:
                return "budget"
        return "stall" if self._stall_after is not None and self._idle_seconds >= self._stall_after else ""

    def _forward_signal(self, signal_number: int) -> None:
        with suppress(OSError):
            if signal_number in RESIZE_SIGNALS:
                # The command already received SIGWINCH, but before its pseudo-terminal was resized.
                should_forward = sum(relay.copy_window_size() for relay in self._relays) > 0
            else:
                has_left_group = sys.platform != "win32" and os.getpgid(self._process.pid) != os.getpgrp()
                should_forward = not self._sentinel.has_received_signal() or has_left_group
            if should_forward:
                self._process.send_signal(signal_number)

    def _drain_relays(self) -> None:
        for relay in self._relays:
            relay.mark_command_exited()
        for relay in self._relays:
            waits_since_cancelled = 0
            # After a cancel signal the wait is bounded, in case the reader never reads.
            while not relay.wait_until_drained(0.5) and waits_since_cancelled < 2:
                waits_since_cancelled += bool(self._signals.cancelled_by)
