"""The handlers for the start of a session and of a turn: the note for the model, and the notice for the person."""

import os
import time

from error_ledger.agents.hooks import messages
from error_ledger.agents.hooks.context import (
    SessionContext,
    claim_message,
    get_cached_project,
    open_ledger,
    read_session_context,
    try_lookup,
)
from error_ledger.agents.hooks.open_sessions import claim_due_sessions, register_session
from error_ledger.agents.hooks.payloads import HookEvent
from error_ledger.clients.provider_inference import infer_provider
from error_ledger.clients.specs import CLAUDE, CLIENT_SPECS, GEMINI, KIMI
from error_ledger.core.audience import Audience
from error_ledger.ledger import Ledger
from error_ledger.operations.blocks import ProviderBlock

_TRANSCRIPT_TAIL_BYTES = 16 * 1024
_FAILED_TURN_WAIT_SECONDS = 2.0


def handle_session_start(event: HookEvent) -> None:
    ledger, project = open_ledger(event), get_cached_project(event.cwd)
    context = read_session_context(event.client, ledger)
    blocks = _find_blocks(event, ledger, project)
    note = try_lookup(event, ledger, lambda: ledger.get_context(project, blocks=blocks))
    # A resumed session still has the note that it received earlier.
    if note and not claim_message(event, ledger, note) and event.get_text("source") == "resume":
        note = None
    # Kimi Code shows a hook's message only for a prompt.
    notice = None if event.client == KIMI.name else _get_provider_notice(event, ledger, context, blocks)
    event.send_reply(note, notice)
    register_session(event, ledger, context)
    for session in claim_due_sessions(event):
        # subprocess and tempfile are slow to import, and rarely needed here.
        from error_ledger.agents.hooks.background import spawn_worker  # noqa: PLC0415

        spawn_worker("session", session.event, session.context)


def handle_prompt(event: HookEvent, message: str | None = None) -> None:
    """Notify the person of a provider error, once for each occurrence. `message` is for the model."""
    ledger = open_ledger(event)
    context = read_session_context(event.client, ledger)
    register_session(event, ledger, context)
    if event.client == KIMI.name:
        from error_ledger.agents.hooks.background import spawn_worker  # noqa: PLC0415

        spawn_worker("turn", HookEvent(event.client, event.ledger_path, _get_identity(event) | {"since": time.time()}))
    elif _has_failed_turn(event):
        _record_failed_turn(event)
    # Kimi Code prints a notice as a model reply, which `run` would count. `run` reports the error itself.
    is_silent = event.client == KIMI.name and context.is_wrapped
    event.send_reply(message, None if is_silent else _get_provider_notice(event, ledger, context))


def handle_provider_failure(event: HookEvent) -> None:
    """Record the error that ended a turn, and notify the person."""
    _record_failed_turn(event)
    ledger = open_ledger(event)
    event.send_reply(None, _get_provider_notice(event, ledger, read_session_context(event.client, ledger)))


def _get_identity(event: HookEvent) -> dict[str, str]:
    """Return the fields that a worker needs. The prompt is omitted, because the worker's input is a file."""
    return {name: event.get_text(name) for name in ("hook_event_name", "session_id", "transcript_path", "cwd")}


def _record_failed_turn(event: HookEvent) -> None:
    from error_ledger.agents.hooks.background import run_session_analysis  # noqa: PLC0415

    payload = event.payload if event.name in ("ProviderError", "StopFailure") else _get_identity(event)
    run_session_analysis(HookEvent(event.client, event.ledger_path, payload), _FAILED_TURN_WAIT_SECONDS)


def _has_failed_turn(event: HookEvent) -> bool:
    """Return whether the transcript's last rows show a failed request. Codex and Gemini CLI send no event for it."""
    marker, path = CLIENT_SPECS[event.client].failed_turn_marker, event.get_text("transcript_path")
    if not (marker and os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - _TRANSCRIPT_TAIL_BYTES))
        return marker in file.read()


def _find_blocks(event: HookEvent, ledger: Ledger, project: str) -> list[ProviderBlock]:
    # Some clients also give a notice to the model, so both guards apply.
    guarded_ledger = ledger.for_audience(Audience.for_model(project))
    return (try_lookup(event, ledger, guarded_ledger.get_blocks) or []) if ledger.exists() else []


def _get_provider_notice(
    event: HookEvent, ledger: Ledger, context: SessionContext, blocks: list[ProviderBlock] | None = None
) -> str | None:
    """Return a notice about the session's provider, once for each occurrence of its error."""
    for block in _find_blocks(event, ledger, get_cached_project(event.cwd)) if blocks is None else blocks:
        if _is_session_provider(event, ledger, context, block):
            # Claude Code turns this event's notice into a desktop notification, so the next prompt repeats it.
            subject = f"notice {event.name == 'StopFailure'} {block.entry['error_id']} {block.until}"
            is_new = claim_message(event, ledger, subject) or event.name == "SessionStart"
            return messages.format_provider_notice(block, event.client) if is_new else None
    return None


def _is_session_provider(event: HookEvent, ledger: Ledger, context: SessionContext, block: ProviderBlock) -> bool:
    spec, is_same_client = CLIENT_SPECS[event.client], block.entry.get("client") == event.client
    if not block.provider:
        return is_same_client
    provider = context.provider or infer_provider(
        event.client, endpoint=event.get_text("provider"), aliases=ledger.config.provider_aliases
    )
    names = [provider] if provider and provider != spec.name else [spec.name, spec.vendor]
    if block.provider in map(ledger.config.normalize_provider, names):
        return True
    # The other clients select their provider in settings files, and a proxy hides it.
    uses_default_provider = spec in (CLAUDE, GEMINI) and not os.environ.get(spec.base_url_variable)
    return is_same_client and not provider and not uses_default_provider
