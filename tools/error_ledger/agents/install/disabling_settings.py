"""Detection of user settings that disable the hooks or the MCP server. These settings are never modified."""

import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from error_ledger.agents.install.components import SERVER_NAME
from error_ledger.agents.install.jsonc import JsonDocument
from error_ledger.agents.install.layouts import LAYOUTS, InstallTarget

_HOOKS_DISABLED, _SERVER_DISABLED = "no hook runs", "the MCP server does not start"
_SETTINGS_FILE_NAMES = {
    "claude": ["settings.local.json", "settings.json"],
    "codex": ["config.toml"],
    "gemini": ["settings.json"],
}


def find_disabling_settings(client: str, target: InstallTarget) -> Iterator[str]:
    """Yield an instruction for each setting that disables part of the integration."""
    # The project's files come first, because they override the user's.
    directories = [LAYOUTS[client](scope)[0].path.parent for scope in (target, replace(target, project=None))]
    paths = [directory / name for directory in directories for name in _SETTINGS_FILE_NAMES.get(client, ())]
    for key, is_disabling, effect in _DISABLING_SETTINGS.get(client, ()):
        for path in paths:
            if (value := read_setting(path, *key.split("."))) is not None:
                if is_disabling(value):
                    yield f"Change {key} in {path}: until then, {effect}."
                break


def read_setting(file: Path, *keys: str) -> Any:
    """Return the value at `keys`, or None if the file is missing or invalid or has no such value."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        value: Any = tomllib.loads(text) if file.suffix == ".toml" else JsonDocument(text, comments=True).data
        for key in keys:
            value = value[key]
    except OSError, ValueError, LookupError, TypeError, RecursionError:
        return None
    return value


def _is_false(value: object) -> bool:
    return value is False


def _has_server_name(value: object) -> bool:
    return isinstance(value, list) and SERVER_NAME in value


# For each client: the dotted key, a predicate that is true of a disabling value, and that value's effect.
_DISABLING_SETTINGS: dict[str, list[tuple[str, Callable[[object], bool], str]]] = {
    "claude": [
        ("disableAllHooks", bool, _HOOKS_DISABLED),
        ("disabledMcpjsonServers", _has_server_name, _SERVER_DISABLED),
    ],
    "codex": [
        ("features.hooks", _is_false, _HOOKS_DISABLED),
        (f"mcp_servers.{SERVER_NAME}.enabled", _is_false, _SERVER_DISABLED),
    ],
    "gemini": [
        ("hooksConfig.enabled", _is_false, _HOOKS_DISABLED),
        ("hooksConfig.disabled", _has_server_name, _HOOKS_DISABLED),
        ("mcp.allowed", lambda names: bool(names) and not _has_server_name(names), _SERVER_DISABLED),
        ("mcp.excluded", _has_server_name, _SERVER_DISABLED),
    ],
}
