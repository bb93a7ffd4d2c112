"""Relay one output stream of the command unchanged, and pass each chunk to a callback."""

import errno
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

if sys.platform != "win32":
    import fcntl
    import termios

_CHUNK_SIZE = 256 * 1024
# How long to keep reading after the command exits, for output from its subprocesses, such as `tee`.
_DRAIN_SECONDS = 0.25
# Exceeds any pipe's capacity, so further output must come from a background process.
_MAX_BYTES_AFTER_EXIT = 2 * 1024 * 1024
_POLL_INTERVAL_SECONDS = 0.05


def write_all(descriptor: int, data: bytes) -> None:
    remainder = memoryview(data)
    while remainder:
        try:
            remainder = remainder[os.write(descriptor, remainder) :]
        except BlockingIOError:
            # Node.js sets O_NONBLOCK on descriptors that it shares.
            select.select([], [descriptor], [])


class OutputRelay:
    """Relays one stream in its own thread, so that a slow reader blocks neither the other stream nor signals."""

    def __init__(self, target_fd: int, on_chunk: Callable[[bytes], None]) -> None:
        self._target_fd, self._on_chunk = target_fd, on_chunk
        self._is_terminal = sys.platform != "win32" and os.isatty(target_fd)
        self._source_fd, self.child_fd = self._open_terminal() if self._is_terminal else _open_pipe()
        self._thread = threading.Thread(target=self._relay_output, daemon=True)
        self._source_lock = threading.Lock()
        self._exited_at: float | None = None
        self._byte_count_at_exit = 0
        self.relayed_byte_count = 0
        self.is_writing = False
        self.ends_mid_line = False
        self.write_error: OSError | None = None

    @property
    def reader_closed(self) -> bool:
        return self.write_error is not None and self.write_error.errno in (errno.EPIPE, errno.ECONNRESET, errno.EIO)

    def start_thread(self) -> None:
        """Start relaying. Call it after the command has inherited `child_fd`, or has failed to start."""
        os.close(self.child_fd)
        self._thread.start()

    def mark_command_exited(self) -> None:
        self._byte_count_at_exit = self.relayed_byte_count
        self._exited_at = time.monotonic()

    def wait_until_drained(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds, and return whether all output has been relayed."""
        initial_byte_count = self.relayed_byte_count
        self._thread.join(timeout)
        # Windows cannot poll a pipe, so an idle thread is abandoned there.
        is_idle = sys.platform == "win32" and initial_byte_count == self.relayed_byte_count and not self.is_writing
        return is_idle or not self._thread.is_alive()

    def copy_window_size(self) -> bool:
        with self._source_lock, suppress(OSError):
            if self._is_terminal and self._source_fd >= 0:
                _copy_window_size(self._target_fd, self._source_fd)
                return True
        return False

    def _open_terminal(self) -> tuple[int, int]:
        """Open a pseudo-terminal, so that the command keeps its line buffering and colours."""
        try:
            parent_fd, child_fd = os.openpty()
        except OSError:
            self._is_terminal = False
            return _open_pipe()
        modes = termios.tcgetattr(child_fd)
        modes[1] &= ~termios.OPOST  # The real terminal already translates LF to CR LF.
        termios.tcsetattr(child_fd, termios.TCSANOW, modes)
        _copy_window_size(self._target_fd, parent_fd)
        return parent_fd, child_fd

    def _relay_output(self) -> None:
        try:
            while not self.write_error and (chunk := self._read_chunk()):
                self.is_writing = True
                try:
                    write_all(self._target_fd, chunk)
                except OSError as error:
                    self.write_error = error
                self._on_chunk(chunk)
                self.relayed_byte_count += len(chunk)
                self.ends_mid_line = not chunk.endswith(b"\n")
                self.is_writing = False
        finally:
            # After a write error, closing the source propagates the broken pipe to the command.
            with self._source_lock:
                os.close(self._source_fd)
                self._source_fd = -1

    def _read_chunk(self) -> bytes:
        while sys.platform != "win32":
            is_drain_expired = self._exited_at is not None and time.monotonic() - self._exited_at > _DRAIN_SECONDS
            is_ready = select.select([self._source_fd], [], [], 0 if is_drain_expired else _POLL_INTERVAL_SECONDS)[0]
            if is_drain_expired and (
                not is_ready or self.relayed_byte_count - self._byte_count_at_exit > _MAX_BYTES_AFTER_EXIT
            ):
                self._delegate_to_background_process()
                return b""
            if is_ready:
                break
        try:
            return os.read(self._source_fd, _CHUNK_SIZE)
        except OSError:
            return b""  # A pseudo-terminal raises EIO when its last writer closes it.

    def _delegate_to_background_process(self) -> None:
        """Relay the rest through a detached `cat`: a background writer may never exit, and SIGPIPE would kill it."""
        with suppress(OSError):
            script = "exec 3<&0; cat <&3 3<&- &"
            subprocess.call(
                script, shell=True, stdin=self._source_fd, stdout=self._target_fd, stderr=subprocess.DEVNULL
            )


def _open_pipe() -> tuple[int, int]:
    parent_fd, child_fd = os.pipe()
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(parent_fd, fcntl.F_SETPIPE_SZ, _CHUNK_SIZE)
    return parent_fd, child_fd


def _copy_window_size(source_fd: int, target_fd: int) -> None:
    fcntl.ioctl(target_fd, termios.TIOCSWINSZ, fcntl.ioctl(source_fd, termios.TIOCGWINSZ, bytes(8)))
