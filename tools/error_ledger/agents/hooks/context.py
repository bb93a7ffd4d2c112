"""The ledger and the run context of a hook event."""

import os
from collections.abc import Callable

from error_ledger.agents.hooks.payloads import HookEvent
from error_ledger.agents.hooks.state import claim_marker, log_hook_error, read_marker, write_marker
from error_ledger.clients.project import get_project
from error_ledger.clients.provider_inference import infer_provider
from error_ledger.clients.specs import WRAPPED_VARIABLE
from error_ledger.exceptions import IndexNotReady
from error_ledger.ledger import Ledger
from error_ledger.operations.normalization import read_environment_context
from error_ledger.utils.files import get_file_signature
from error_ledger.utils.git_roots import find_checkout
from error_ledger.utils.named_tuple import NamedTuple


class SessionContext(NamedTuple):
    """The attributes of a session that come from the client's environment."""

    provider: str  # "" if only the transcript can show it
    # The fields set by ERROR_LEDGER_* variables, except those that the client reports itself.
    fields: dict[str, str]
    is_wrapped: bool  # `run` started the client, and writes the receipt


def open_ledger(event: HookEvent, *, wait_for_index: bool = False) -> Ledger:
    """Open the trusted ledger for the event's working directory. Its notices go to the hooks' error log."""
    return Ledger(
        event.ledger_path,
        cwd=event.get_text("cwd") or None,
        trusted_only=True,
        wait_for_index=wait_for_index,
        notify=lambda notice: log_hook_error(event.client, notice),
    )


def read_session_context(client: str, ledger: Ledger) -> SessionContext:
    fields = read_environment_context()
    return SessionContext(
        infer_provider(client, environ=os.environ, aliases=ledger.config.provider_aliases),
        {name: value for name, value in fields.items() if name not in ("provider", "client", "model")},
        bool(os.environ.get(WRAPPED_VARIABLE)),
    )


def get_cached_project(directory: str) -> str:
    """Return `get_project(directory)`. An id that needs git or hashlib is stored, since both are slow to start."""
    try:
        real_path, signature = os.path.realpath(directory), str(os.path.isdir(directory))
        if checkout := find_checkout(real_path):
            # A new remote changes the configuration, and a new root commit changes the reflog.
            paths = [os.path.join(checkout.common_directory, name) for name in ("config", "logs/HEAD")]
            signature = "".join([get_file_signature(os.stat(path)) for path in paths])
    except OSError, ValueError:
        return get_project(directory)
    stored_signature, _, project = (read_marker("project", real_path) or "").partition(" ")
    if stored_signature != signature:
        project = get_project(directory)
        # In a repository, a path id can be the result of a git timeout.
        if project.startswith("commit:" if checkout else "path:"):
            write_marker(f"{signature} {project}", "project", real_path)
    return project


def claim_message(event: HookEvent, ledger: Ledger, subject: str) -> bool:
    """Return True once for each session and `subject`. Always return True if the event identifies no session."""
    session = event.get_text("session_id") or event.get_text("transcript_path")
    # The key includes agent_id, because a sub-agent's context does not contain its parent's messages.
    return not session or claim_marker(event.client, session, event.agent_id, ledger.location.path, subject)


def try_lookup[Result](event: HookEvent, ledger: Ledger, look_up: Callable[[], Result]) -> Result | None:
    """Return the result of `look_up`, or None after logging its exception or starting a missing index build."""
    try:
        return look_up()
    except IndexNotReady:
        # subprocess and tempfile are slow to import, and rarely needed here.
        from error_ledger.agents.hooks.background import start_index_build  # noqa: PLC0415

        start_index_build(event, ledger)
    except Exception as error:
        log_hook_error(event.client, error)
    return None
