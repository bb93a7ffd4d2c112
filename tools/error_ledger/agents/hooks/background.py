"""Spawning of the detached worker process, for jobs that can exceed a client's hook timeout."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from error_ledger.agents.hooks.payloads import HookEvent
from error_ledger.agents.hooks.state import create_build_lock_directory, log_hook_error
from error_ledger.clients.specs import CLIENT_SPECS
from error_ledger.exceptions import LedgerBusy

if TYPE_CHECKING:
    from error_ledger.agents.hooks.context import SessionContext
    from error_ledger.ledger import Ledger

_WORKER_MODULE = "error_ledger.agents.hooks.worker"


def run_session_analysis(event: HookEvent, timeout: float | None = None) -> None:
    """Start the analysis and wait briefly for it, because a container may stop as soon as its client exits."""
    with suppress(subprocess.TimeoutExpired):
        spawn_worker("session", event).wait(timeout or CLIENT_SPECS[event.client].session_end_wait_seconds)


def start_index_build(event: HookEvent, ledger: Ledger) -> None:
    """Start an index build for later lookups, unless one is running or its result could not be stored."""
    try:
        ledger.require_writable_index()
        # Only test the lock. The worker acquires it for the build.
        with ledger.lock_index_build(create_build_lock_directory(), timeout=0):
            pass
        spawn_worker("index", HookEvent(event.client, event.ledger_path, {"cwd": event.get_text("cwd")}))
    except LedgerBusy:
        return
    except OSError as error:
        log_hook_error(event.client, error)


def spawn_worker(
    job: Literal["session", "turn", "index"], event: HookEvent, context: SessionContext | None = None
) -> subprocess.Popen[bytes]:
    """Start `job`. Pass `context` for a session that ran in another environment than this process."""
    # The event goes in a file, because writing to a pipe can block. The worker inherits none of the hook's pipes,
    # because the client waits until they are closed.
    with tempfile.TemporaryFile() as event_file:
        event_file.write(json.dumps([event.client, event.ledger_path, event.payload, context]).encode())
        event_file.seek(0)
        return subprocess.Popen(
            # -P keeps the working directory off sys.path: an untrusted repository could shadow this package.
            [sys.executable, "-P", "-m", _WORKER_MODULE, job],
            stdin=event_file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
