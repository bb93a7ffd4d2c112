"""A registry of the sessions that have started and not ended. A client that is killed sends no session-end event."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from error_ledger.agents.hooks.context import SessionContext
from error_ledger.agents.hooks.payloads import HookEvent
from error_ledger.agents.hooks.state import create_state_directory, get_state_path, hash_key
from error_ledger.ledger import Ledger
from error_ledger.utils.files import open_data_file
from error_ledger.utils.named_tuple import NamedTuple

_DIRECTORY_NAME = "sessions"
# A session is unregistered after this much inactivity. Its next prompt registers it again.
_EXPIRY_SECONDS = 3600
_ANALYSIS_INTERVAL_SECONDS = 300


class OpenSession(NamedTuple):
    event: HookEvent
    context: SessionContext


def register_session(event: HookEvent, ledger: Ledger, context: SessionContext) -> None:
    """Store what a later process needs to analyze the session. The file's mtime is the time of the last analysis."""
    if not event.get_text("transcript_path") or os.path.exists(path := _get_path(event)):
        return
    payload = {name: Ledger.sanitize_text(event.get_text(name)) for name in ("session_id", "transcript_path", "cwd")}
    context = context._replace(fields={name: Ledger.sanitize_text(value) for name, value in context.fields.items()})
    with suppress(OSError):
        create_state_directory(_DIRECTORY_NAME)
        with open(path, "x", encoding="utf-8", opener=open_data_file) as file:
            json.dump([event.client, ledger.location.path, payload, context, time.time()], file)
        os.utime(path, (0, 0))


def unregister_session(event: HookEvent) -> None:
    with suppress(OSError):
        os.unlink(_get_path(event))


def claim_due_sessions(current_event: HookEvent) -> Iterator[OpenSession]:
    """Yield the other sessions whose transcripts changed since their last analysis, and delete expired entries."""
    now, current_path = time.time(), _get_path(current_event)
    with suppress(OSError), os.scandir(get_state_path(_DIRECTORY_NAME)) as files:
        for file in files:
            # A concurrent hook may be writing or deleting the file.
            with suppress(OSError, ValueError, TypeError):
                analyzed_at = file.stat().st_mtime
                if file.path == current_path or now - analyzed_at < _ANALYSIS_INTERVAL_SECONDS:
                    continue
                with open(file.path, encoding="utf-8", opener=open_data_file) as stream:
                    client, ledger_path, payload, context, registered_at = json.load(stream)
                transcript_path = payload["transcript_path"]
                modified_at = os.path.getmtime(transcript_path) if os.path.exists(transcript_path) else 0
                if now - max(modified_at, registered_at) > _EXPIRY_SECONDS:
                    os.unlink(file.path)
                elif modified_at > analyzed_at:
                    os.utime(file.path)
                if modified_at > analyzed_at:
                    event = HookEvent(client, ledger_path, payload | {"hook_event_name": "SessionIdle"})
                    yield OpenSession(event, SessionContext(*context))


def _get_path(event: HookEvent) -> str:
    return os.path.join(get_state_path(_DIRECTORY_NAME), hash_key(event.client, event.get_text("transcript_path")))
