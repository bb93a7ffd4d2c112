"""Jobs that the sync tests run in separate processes."""

import os
import signal
import sys

from error_ledger import Ledger
from error_ledger.exchange.sync import session, sync
from error_ledger.exchange.sync.remotes.git import GitRemote
from error_ledger.exchange.sync.remotes.git_process import GitProcess
from error_ledger.exchange.sync.state import SyncState
from error_ledger.exchange.sync.transfer import Transfer
from error_ledger.store.append_log import AppendOnlyLog


def record_and_sync(path, url, name):
    ledger = Ledger(path)
    for number in range(3):
        ledger.record(what=f"{name} failed {number}", category="environment", signal_source="silent")
        sync(ledger, url)
        # Every worker resolves the same error, so the ledgers must also agree on the order of updates.
        ledger.resolve(min(entry["error_id"] for entry in ledger.errors()), f"fix {number} of {name}")
    sync(ledger, url)


def sync_and_kill_at_step(path, url, step):
    """Sync in small batches, and SIGKILL this process at call or return number `step` of the I/O functions."""
    step_count = 0
    io_functions = [
        *(GitProcess._start_process, GitProcess.run_remote_command, AppendOnlyLog.append, AppendOnlyLog.rewrite_lines),
        *(Transfer._push_batch, Transfer._scan_local_file, SyncState.commit_changes, session._save_address),
    ]
    GitRemote.batch_bytes = 2000
    if url.startswith("postgres"):
        from error_ledger.exchange.sync.remotes.postgres import PostgresRemote  # noqa: PLC0415 (psycopg is optional)

        PostgresRemote.batch_bytes = 2000
        io_functions.append(PostgresRemote._execute_query)
    io_code_objects = {function.__code__ for function in io_functions}

    def count_step(frame, event, _):
        nonlocal step_count
        if event in ("call", "return") and frame.f_code in io_code_objects:
            step_count += 1
            if step_count == int(step):
                os.kill(os.getpid(), signal.SIGKILL)

    ledger = Ledger(path)
    sys.setprofile(count_step)
    sync(ledger, url)
    print(step_count)


def sync_ledger(path, url):
    sync(Ledger(path), url)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
