"""Fuzz targets for the hooks' payloads and the editors of the clients' settings."""

import io
import json
import sys
import tomllib
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

from error_ledger.agents.hooks.dispatch import run_hook
from error_ledger.agents.hooks.messages import MAX_MESSAGE_LENGTH
from error_ledger.agents.install.components import FileComponent
from error_ledger.agents.install.layouts import LAYOUTS, InstallTarget
from error_ledger.agents.install.plan import plan_changes
from error_ledger.exceptions import InvalidInput
from tests.fuzz.target import SECRET_MARKER, FuzzTarget, assert_no_secret, create_empty_ledger, insert_secret
from tests.recordings.replay import CLIENTS, encode_rows, load_recordings

_HOOK_WORDS = [
    *("SessionStart", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "AfterTool", "StopFailure"),
    *("ProviderError", "Bash", "ls | head", "Exit code 1\nbash: x: command not found", "API Error: 429", *CLIENTS),
    *(SECRET_MARKER, f"Error: 401 for {SECRET_MARKER}"),
]
_HOOK_FIELDS = ["error", "error_details", "exit_code", "tool_output", "agent_id", "model", "root_session_id", "source"]
_SETTINGS_SEEDS = [
    '{\n  "model": "a",\n  "hooks": {"SessionEnd": [{"hooks": [{"type": "command", "command": "true"}]}]}\n}\n',
    '// a\n{\n\t"mcp": {"b": {}, /* c */}, // d\n\t"mcpServers": {},\n\t"hooks": {}\n}',
    '{"mcpServers": {"b": {"command": "c"}}, "hooks": {"SessionStart": []}} // d\n',
    'model = "a" # b\n\n[mcp_servers.c]\ncommand = "d"\n\n# e\n[[hooks]]\nevent = "Stop"\ncommand = """\n[f]\n"""\n',
    'hooks = [{event = "Stop", command = "true"}]\nmcp_servers = {a = {command = "b"}}\n[c]\nd.e = 1\n',
]
_SETTINGS_WORDS = [
    *("hooks", "mcp_servers", "mcpServers", "mcp", "SessionStart", "[[hooks]]\n", "[mcp_servers]\n", "error-ledger"),
    *("//", "/*", "*/", "#", ",", "{}", "[]", '"""', "'''", "\r\n", "\r", "\ufeff", "\u2028", " = ", "\\ud83d"),
]


def _check_hook(data):
    """Handle each line of `data` as an event. The hook's `main` would hide an exception, so this skips it."""
    ledger = create_empty_ledger()
    ledger.record("bash: x: command not found", resolution="Install x")
    for line in insert_secret(data).split(b"\n")[:8]:
        try:
            payload = json.loads(line)
            client, name = payload["client"], payload["hook_event_name"]
        except ValueError, LookupError, TypeError:
            continue
        if client not in CLIENTS or not (name and isinstance(name, str)) or name in ("SessionEnd", "SessionIdle"):
            continue  # The last two start a background process, whose parsers have their own targets.
        with patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(line))), redirect_stdout(io.StringIO()) as stdout:
            run_hook([client, "--ledger", str(ledger.path)])
        message = json.loads(stdout.getvalue() or "{}").get("hookSpecificOutput", {}).get("additionalContext", "")
        assert len(message) <= MAX_MESSAGE_LENGTH, "the message is over its limit"
        assert_no_secret(message)
    assert_no_secret(ledger.path.read_text())
    assert not [finding for finding in ledger.check().findings if finding.severity == "error"], "a line is invalid"


def _load_hook_seeds():
    recordings = [(client, load_recordings(client)[name]) for name in ("tool_fixed", "login") for client in CLIENTS]
    return [
        encode_rows([payload | {"client": client}])
        for client, recording in recordings
        for payload in recording["hooks"]
    ]


@cache
def _list_settings_components():
    target = InstallTarget(Path("project"), ["error-ledger"], ["error-ledger-hook"])
    components = [component for build_layout in LAYOUTS.values() for component in build_layout(target)]
    return [replace(item, path=Path("settings")) for item in components if not isinstance(item, FileComponent)]


def _parse_settings(component, text):
    """Return the values in `text`, without empty containers, which an uninstall may remove."""

    def remove_empty_values(value):
        if not isinstance(value, dict):
            return value
        return {key: pruned for key, item in value.items() if (pruned := remove_empty_values(item)) not in ({}, [])}

    parse_document = getattr(component, "parse_document", None)
    text = (text or "").removeprefix("\ufeff")
    return remove_empty_values(parse_document(text).data if parse_document else tomllib.loads(text))


def _check_settings(data):
    def edit_settings(component, content, *, remove=False):
        component.path.write_bytes(content)
        return plan_changes([component], remove=remove)[0].after

    for component in _list_settings_components():
        with suppress(InvalidInput):
            edit_settings(component, data, remove=True)
        try:
            installed = edit_settings(component, data)
            # repr makes NaN equal to itself.
            original_values = repr(_parse_settings(component, data.decode()))
        except InvalidInput, tomllib.TOMLDecodeError:
            continue
        _parse_settings(component, installed)
        assert edit_settings(component, installed.encode()) == installed, "a second install changes the file"
        uninstalled = edit_settings(component, installed.encode(), remove=True)
        if b"error-ledger" not in data:
            assert repr(_parse_settings(component, uninstalled)) == original_values, "an uninstall changes a setting"


TARGETS = {
    "hook": FuzzTarget(_check_hook, _load_hook_seeds, _HOOK_WORDS, 6000, 0.9, _HOOK_FIELDS),
    "settings": FuzzTarget(_check_settings, lambda: map(str.encode, _SETTINGS_SEEDS), _SETTINGS_WORDS, 400),
}
