"""Manual steps after installation. The installer never grants trust or permissions; it only lists them."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from error_ledger.agents.hooks.messages import get_cli_command
from error_ledger.agents.install.components import OWNER_MARKER, FileComponent
from error_ledger.agents.install.disabling_settings import find_disabling_settings, read_setting
from error_ledger.agents.install.layouts import LAYOUTS, InstallTarget
from error_ledger.agents.install.plan import FileChange
from error_ledger.clients.specs import CODEX
from error_ledger.ledger import Ledger
from error_ledger.utils.extras import format_install_command


def get_next_steps(client: str, target: InstallTarget, ledger_path: str, changes: list[FileChange]) -> list[str]:
    steps = [] if find_spec("mcp") else [f"Install the MCP server's extra: {format_install_command('mcp')}"]
    steps += find_disabling_settings(client, target)
    if client == "codex":
        steps += _iter_codex_steps(target, Path(ledger_path).parent, changes[0])
    else:
        steps += _iter_client_steps(client, target)
    if target.project is None and (location := Ledger.locate_untrusted()):
        steps.append(f"Hooks ignore {location.path}. If you trust it, run `error-ledger init {location.workspace}`.")
    if target.project and (Path(target.cli_command[0]).is_absolute() or target.cli_command[1:]):
        steps.append("These files contain absolute paths, so do not commit them.")
    generated_paths = {component.path for component in LAYOUTS[client](target) if isinstance(component, FileComponent)}
    steps += [
        f"{change.path} is a custom version and was not changed. Delete it to install the default."
        for change in changes
        if change.path in generated_paths and OWNER_MARKER not in (change.after or "")
    ]
    return steps


def _iter_client_steps(client: str, target: InstallTarget) -> Iterator[str]:
    """Yield the steps for any client except Codex."""
    if client == "claude":
        if target.project:
            yield "Start Claude Code here, trust the directory, and approve the error-ledger MCP server when prompted."
        # Permission rules match by prefix, so the rule must contain the same command as the hook's messages.
        program = get_cli_command(client, target.cli_command[2] if target.cli_command[1:] else None)
        yield f"To skip its prompts, allow `mcp__error-ledger` and `Bash({program} resolve *)` in /permissions."
    elif client == "gemini":
        yield "Start Gemini CLI and trust the project directory: it runs no hooks or MCP servers in an untrusted one."
    elif client == "kimi":
        yield "Restart Kimi Code, and trust the project directory." if target.project else "Restart Kimi Code."
    else:
        yield "Restart OpenCode, which loads plugins at start-up."


def _iter_codex_steps(target: InstallTarget, ledger_directory: Path, hooks_change: FileChange) -> Iterator[str]:
    config_path = Path(CODEX.get_data_directory(), "config.toml").absolute()
    if target.project and read_setting(config_path, "projects", str(target.project), "trust_level") != "trusted":
        yield "Start Codex here and trust the project: it ignores .codex/ until then."
    approved_hooks = read_setting(config_path, "hooks", "state") or ()
    instruction = "Trust"
    if hooks_change.action == "keep" and any(key.startswith(f"{hooks_change.path}:") for key in approved_hooks):
        instruction = "If you have not approved them since they last changed, trust"
    yield f"{instruction} the hooks in Codex's /hooks screen: it skips untrusted hooks silently."

    writable_roots = read_setting(config_path, "sandbox_workspace_write", "writable_roots") or ()
    if not any(ledger_directory.is_relative_to(str(root)) for root in writable_roots):
        is_in_project = target.project and ledger_directory.is_relative_to(target.project)
        condition = " from a linked worktree" if is_in_project else ""
        yield (
            f"Codex's sandbox prevents commands from writing the ledger{condition}. Hooks and MCP tools are not"
            f" affected. To allow `error-ledger resolve` too, add to {config_path}:\n"
            f"[sandbox_workspace_write]\nwritable_roots = [{json.dumps(str(ledger_directory), ensure_ascii=False)}]"
        )
