"""Signal handling during a run.

The command stays in this process group, so signals from the terminal, job control and a group `kill` reach it directly.
Only a signal sent to this process alone is forwarded, because clients treat a second interrupt as a forced exit.
"""

import signal
import subprocess
import sys
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any, Self


def _get_signal_numbers(*names: str) -> list[int]:
    return [getattr(signal, f"SIG{name}") for name in names if hasattr(signal, f"SIG{name}")]


_CANCEL_SIGNALS = _get_signal_numbers("INT", "TERM", "HUP", "QUIT")
_FORWARDED_SIGNALS = _CANCEL_SIGNALS + _get_signal_numbers("USR1", "USR2", "ALRM")
RESIZE_SIGNALS = _get_signal_numbers("WINCH")


class SignalQueue:
    """A context manager that queues signals instead of letting them terminate this process."""

    def __init__(self) -> None:
        self.cancelled_by = 0
        # While true, a cancel signal raises KeyboardInterrupt. Set it only around read-only operations.
        self.interruptible = False
        self._queue: SimpleQueue[int] = SimpleQueue()
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for signal_number in _FORWARDED_SIGNALS + RESIZE_SIGNALS:
            # An ignored signal, as under nohup, must stay ignored for the command.
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                self._previous_handlers[signal_number] = signal.signal(signal_number, self._handle_signal)
        for signal_number in _get_signal_numbers("CHLD"):
            # If SIGCHLD is ignored, the kernel discards the command's exit status.
            self._previous_handlers[signal_number] = signal.signal(signal_number, signal.SIG_DFL)
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def interrupt_wait(self) -> None:
        """Make the current `wait_for_signal` return. Thread-safe."""
        self._queue.put(0)

    def wait_for_signal(self, timeout: float) -> int:
        """Return the next signal's number, or 0 after `timeout` seconds."""
        try:
            return self._queue.get(timeout=timeout)
        except Empty:
            return 0

    def _handle_signal(self, signal_number: int, _: FrameType | None) -> None:
        if signal_number in _CANCEL_SIGNALS:
            self.cancelled_by = signal_number
            if self.interruptible:
                self.interruptible = False
                raise KeyboardInterrupt
        self._queue.put(signal_number)


class ProcessGroupSentinel:
    """An idle shell in this process group. Its exit shows that a signal went to the group; no system call does."""

    def __init__(self) -> None:
        self.process = self._start_process()

    def has_received_signal(self) -> bool:
        if self.process is None:
            return sys.platform == "win32"  # A console sends Ctrl-C to all of its processes.
        try:
            self.process.wait(0.05)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self.process = self._start_process()
        return True

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()

    @staticmethod
    def _start_process() -> subprocess.Popen[bytes] | None:
        if sys.platform != "win32":
            with suppress(OSError):
                devnull = subprocess.DEVNULL
                script = "trap exit INT QUIT; read line"
                return subprocess.Popen(script, shell=True, stdin=subprocess.PIPE, stdout=devnull, stderr=devnull)
        return None
