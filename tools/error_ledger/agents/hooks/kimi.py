"""Workarounds for Kimi Code, which sends no transcript path, and under `-p` no event at the end of a turn."""

import os
import time
from pathlib import Path

from error_ledger.agents.hooks.payloads import HookEvent
from error_ledger.clients.json_rows import parse_row
from error_ledger.clients.specs import KIMI

_TURN_END_PREFIX = b'{"type":"turn.ended"'
_LOG_CREATION_TIMEOUT_SECONDS = 10
# The client may have been killed. A longer tool call is analyzed with a later turn, or by `scan`.
_IDLE_TIMEOUT_SECONDS = 1800
_POLL_INTERVAL_SECONDS = 0.1


def find_wire_log(event: HookEvent) -> Path | None:
    """Return the main agent's log of the event's session, or None if it does not exist."""
    if not (session_id := event.get_text("session_id")).replace("_", "").replace("-", "").isalnum():
        return None
    return next(Path(KIMI.get_data_directory(), "sessions").glob(f"*/{session_id}/agents/main/wire.jsonl"), None)


def wait_for_turn_end(event: HookEvent, since: float) -> None:
    """Follow the session's log until a turn ends after the time `since`, or the log is idle or deleted."""
    deadline = time.monotonic() + _LOG_CREATION_TIMEOUT_SECONDS
    while (path := find_wire_log(event)) is None:
        if time.monotonic() > deadline:
            return
        time.sleep(_POLL_INTERVAL_SECONDS)
    offset, deadline = 0, time.monotonic() + _IDLE_TIMEOUT_SECONDS
    while time.monotonic() < deadline and path.exists():
        with path.open("rb") as file:
            file.seek(min(offset, os.fstat(file.fileno()).st_size))
            while (line := file.readline()).endswith(b"\n"):
                offset, deadline = file.tell(), time.monotonic() + _IDLE_TIMEOUT_SECONDS
                if line.startswith(_TURN_END_PREFIX) and (parse_row(line) or {}).get("time", 0) >= since * 1000:
                    return
        time.sleep(_POLL_INTERVAL_SECONDS)
