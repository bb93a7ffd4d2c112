"""Route one hook event to its handler.

Clients run the hook after every shell call, so each handler is imported only when an event needs it.
"""

# ruff: noqa: PLC0415

import os
import sys

from error_ledger.agents.hooks.payloads import CLIENT_NAMES, HookEvent, read_event

_USAGE = f"Usage: error-ledger-hook {'|'.join(CLIENT_NAMES)} [--ledger PATH] [--project DIRECTORY] < EVENT.json"


def run_hook(arguments: list[str]) -> None:
    if "--help" in arguments or "-h" in arguments or sys.stdin.isatty():
        print(f"{_USAGE}\nAgent CLIs run this command. `error-ledger install CLIENT` configures them.")
        return
    client, options = next(iter(arguments), ""), dict(zip(arguments[1::2], arguments[2::2], strict=False))
    if client not in CLIENT_NAMES or len(arguments) % 2 == 0 or options.keys() - {"--ledger", "--project"}:
        raise ValueError(_USAGE)
    event = read_event(client, options.get("--ledger"))
    if "--project" not in options or _is_inside(event.cwd, options["--project"]):
        _handle_event(event)


def _handle_event(event: HookEvent) -> None:
    if event.name in ("SessionEnd", "SessionIdle"):
        from error_ledger.agents.hooks.background import run_session_analysis

        run_session_analysis(event)
    elif event.name == "SessionStart":
        from error_ledger.agents.hooks.session_start import handle_session_start

        handle_session_start(event)
    elif event.name in ("UserPromptSubmit", "BeforeAgent"):
        from error_ledger.agents.hooks.session_start import handle_prompt

        handle_prompt(event, _get_deferred_message(event))
    elif event.name in ("StopFailure", "ProviderError"):
        from error_ledger.agents.hooks.session_start import handle_provider_failure

        handle_provider_failure(event)
    elif call := event.get_failed_call():
        from error_ledger.agents.hooks.tool_failure import handle_tool_failure

        event.send_reply(handle_tool_failure(event, call) or _get_deferred_message(event))
    else:
        event.send_reply(_get_deferred_message(event))


def _get_deferred_message(event: HookEvent) -> str | None:
    """Return the fix for an earlier failure whose reply Kimi Code would have ignored."""
    if event.client != "kimi" or not event.accepts_message:
        return None
    from error_ledger.agents.hooks.state import pop_deferred_error

    if not (error_id := pop_deferred_error(event.get_text("session_id"), event.agent_id)):
        return None
    from error_ledger.agents.hooks.tool_failure import get_deferred_fix_message

    return get_deferred_fix_message(event, error_id)


def _is_inside(path: str, directory: str) -> bool:
    path, directory = (os.path.join(os.path.normcase(os.path.realpath(name)), "") for name in (path, directory))
    return path.startswith(directory)
