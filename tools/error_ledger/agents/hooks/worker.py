"""The detached process that `background` spawns. It takes the job name as its argument and the event on stdin."""

import json
import sys
from contextlib import suppress

from error_ledger.agents.hooks.background import start_index_build
from error_ledger.agents.hooks.context import SessionContext, open_ledger, read_session_context
from error_ledger.agents.hooks.kimi import wait_for_turn_end
from error_ledger.agents.hooks.open_sessions import unregister_session
from error_ledger.agents.hooks.payloads import HookEvent
from error_ledger.agents.hooks.session_end import record_session
from error_ledger.agents.hooks.state import create_build_lock_directory, delete_expired_markers, log_hook_error
from error_ledger.exceptions import IndexNotReady, LedgerBusy


def main() -> None:
    client, ledger_path, payload, context = json.load(sys.stdin)
    event, job = HookEvent(client, ledger_path, payload), sys.argv[1]
    try:
        if job == "index":
            _build_index(event)
            return
        if job == "turn":
            wait_for_turn_end(event, payload["since"])
        _record_session(event, context and SessionContext(*context))
    except Exception as error:
        log_hook_error(event.client, error)


def _build_index(event: HookEvent) -> None:
    """Update the index, unless another worker is already doing so."""
    ledger = open_ledger(event, wait_for_index=True)
    with suppress(LedgerBusy), ledger.lock_index_build(create_build_lock_directory(), timeout=1):
        ledger.update_index()


def _record_session(event: HookEvent, context: SessionContext | None) -> None:
    ledger = open_ledger(event)
    record_session(event, ledger, context or read_session_context(event.client, ledger))
    if event.name == "SessionEnd":
        unregister_session(event)
    delete_expired_markers()
    try:
        ledger.update_index()
    except IndexNotReady:
        start_index_build(event, ledger)


if __name__ == "__main__":
    main()
