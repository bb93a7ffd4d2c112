"""This process's write buffers. A reader flushes them through this module, without importing the write path."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from error_ledger.integrations.write_buffer import WriteBuffer

buffers_by_path: dict[str, WriteBuffer] = {}


def flush_write_buffer(ledger_path: str) -> None:
    if buffer := buffers_by_path.get(ledger_path):
        buffer.flush()


if hasattr(os, "register_at_fork"):
    # The parent writes what it has buffered, and its locks and timers are not usable in the child.
    os.register_at_fork(after_in_child=buffers_by_path.clear)
