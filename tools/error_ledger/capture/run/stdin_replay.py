"""Replay standard input, so that each attempt of a command reads the same prompt."""

import os
import select
import stat
import threading
from contextlib import suppress

from error_ledger.capture.run.output_relay import write_all
from error_ledger.utils.text import MAX_INPUT_BYTES


class ReplayableStdin:
    """Rewinds a file, buffers a pipe in memory, and passes a terminal through."""

    def __init__(self, *, repeatable: bool) -> None:
        mode = os.fstat(0).st_mode
        self._start_offset = os.lseek(0, 0, os.SEEK_CUR) if repeatable and stat.S_ISREG(mode) else None
        self._is_buffered = repeatable and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
        self._chunks: list[bytes] = []
        self._buffered_byte_count = 0
        self._read_lock = threading.Lock()

    @property
    def can_replay(self) -> bool:
        return self._buffered_byte_count <= MAX_INPUT_BYTES

    def open_descriptor(self) -> int:
        """Return a descriptor that reads the input from its start. The caller closes it."""
        if self._start_offset is not None:
            os.lseek(0, self._start_offset, os.SEEK_SET)
        if not self._is_buffered:
            return os.dup(0)
        child_fd, parent_fd = os.pipe()
        threading.Thread(target=self._feed_pipe, args=[parent_fd], daemon=True).start()
        return child_fd

    def _feed_pipe(self, pipe_fd: int) -> None:
        chunk_index = 0
        with suppress(OSError):
            while chunk := self._get_chunk(chunk_index):
                write_all(pipe_fd, chunk)
                chunk_index += 1
        os.close(pipe_fd)

    def _get_chunk(self, chunk_index: int) -> bytes:
        if chunk_index >= len(self._chunks):
            # An earlier attempt's thread may still be reading, and its chunk belongs to this attempt too.
            with self._read_lock:
                if chunk_index >= len(self._chunks):
                    if not self.can_replay:
                        return _read_stdin()
                    self._chunks.append(_read_stdin())
                    self._buffered_byte_count += len(self._chunks[-1])
        return self._chunks[chunk_index]


def _read_stdin() -> bytes:
    while True:
        try:
            return os.read(0, 64 * 1024)
        except BlockingIOError:
            select.select([0], [], [])
