"""Find, terminate and reap the descendants of a command.

A process group is not sufficient, because clients start each tool command in a new session.
"""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

GRACE_SECONDS = 5.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> bool:
    """Become a Linux subreaper, so that orphaned descendants can still be found. Return whether that succeeded."""
    if sys.platform != "linux":
        return False
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        # After `server & exec error-ledger run`, this process has an unrelated child, which must not be terminated.
        return False
    import ctypes  # noqa: PLC0415

    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def reap_orphans(excluded_pids: Collection[int]) -> None:
    """Reap adopted processes that have exited, except `excluded_pids`, which their Popen objects wait for."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (
                exited_child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ) and exited_child.si_pid not in excluded_pids:
                os.waitpid(exited_child.si_pid, 0)


def terminate_process_tree(pid: int, *, with_orphans: bool = False, grace_seconds: float = GRACE_SECONDS) -> None:
    """Send SIGTERM to `pid` and its descendants, and SIGKILL to those that remain after `grace_seconds`."""
    import psutil  # noqa: PLC0415

    def find_live_processes(roots: Collection[psutil.Process]) -> list[psutil.Process]:
        live_processes = dict.fromkeys(filter(_is_alive, roots))
        for parent in [psutil.Process()] if with_orphans else list(live_processes):
            with suppress(psutil.Error):
                live_processes |= dict.fromkeys(filter(_is_alive, parent.children(recursive=True)))
        return list(live_processes)

    try:
        process_tree = find_live_processes([psutil.Process(pid)])
    except psutil.Error:
        return
    for process in process_tree:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + grace_seconds
    # The wait is bounded, because some processes cannot be killed, such as another user's.
    while (process_tree := find_live_processes(process_tree)) and time.monotonic() < deadline + 2:
        for process in process_tree if time.monotonic() >= deadline else ():
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    import psutil  # noqa: PLC0415

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
