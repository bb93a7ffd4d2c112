"""The components of an installation. Each one adds itself to, or removes itself from, the text of one file."""

import re
import tomllib
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, Protocol

import tomlkit

from error_ledger.agents.install.jsonc import JsonDocument, KeyPath

SERVER_NAME = "error-ledger"
OWNER_MARKER = "Written by `error-ledger install`, which overwrites it. Delete this line to keep your own version."
_HOOK_PROGRAM_PATTERN = r"error-ledger-hook(?i:\.exe)?"


class InstallComponent(Protocol):
    """One edit to one file. A text of None means that the file does not exist.

    Each method raises ValueError if the text has an unexpected structure. `remove_from_text` also removes the objects
    and lists that become empty, except those in `preserved_paths`.
    """

    @property
    def label(self) -> str: ...
    @property
    def path(self) -> Path: ...
    def add_to_text(self, text: str | None) -> str | None: ...
    def remove_from_text(self, text: str, preserved_paths: Container[KeyPath]) -> str | None: ...
    def find_empty_key_paths(self, text: str) -> list[KeyPath]: ...


@dataclass(frozen=True)
class FileComponent:
    """A whole file. It is overwritten or deleted only while it contains OWNER_MARKER."""

    label: str
    path: Path
    content: str

    def add_to_text(self, text: str | None) -> str | None:
        return self.content if text is None or OWNER_MARKER in text else text

    def remove_from_text(self, text: str, preserved_paths: Container[KeyPath]) -> str | None:
        return None if OWNER_MARKER in text else text

    def find_empty_key_paths(self, text: str) -> list[KeyPath]:
        return []


@dataclass(frozen=True)
class HooksComponent:
    """Hook entries. Claude Code, Codex and Gemini CLI share one structure: hooks -> event -> groups -> hooks."""

    path: Path
    groups: dict[str, dict[str, Any]]
    parse_document: Callable[[str], JsonDocument] = JsonDocument
    label: str = "hooks"

    def add_to_text(self, text: str | None) -> str | None:
        document = self.parse_document(text or "")
        # A new hook copies a customized command, whose variables may select the ledger or the provider.
        commands = (command for event in self.groups for _, command in _iter_installed_hooks(document, event))
        custom_command = next(filter(_is_custom_hook, commands), None)
        for event, group in self.groups.items():
            command = group["hooks"][0]["command"]
            installed_hooks = list(_iter_installed_hooks(document, event))
            if not installed_hooks:
                group_count = len(_get_container(document.data, "hooks", event, container_type=list))
                hook = group["hooks"][0] | {"command": custom_command or command}
                document.set_value(("hooks", event, group_count), group | {"hooks": [hook]})
            for path, installed_command in installed_hooks:
                if installed_command != command and not _is_custom_hook(installed_command):
                    document.set_value((*path, "command"), command)
        return document.text

    def remove_from_text(self, text: str, preserved_paths: Container[KeyPath]) -> str | None:
        document = self.parse_document(text)
        has_removed_hook = False
        for event in list(_get_container(document.data, "hooks")):
            for path, _ in reversed(list(_iter_installed_hooks(document, event))):
                is_only_hook = len(document.data["hooks"][event][path[2]]["hooks"]) == 1
                _remove_with_empty_parents(document, path[:3] if is_only_hook else path, preserved_paths)
                has_removed_hook = True
        return text if not has_removed_hook else None if document.is_empty() else document.text

    def find_empty_key_paths(self, text: str) -> list[KeyPath]:
        hooks = self.parse_document(text).data.get("hooks")
        if hooks == {}:
            return [("hooks",)]
        return [("hooks", event) for event in self.groups if hooks and hooks.get(event) == []]

    def list_missing_events(self, text: str) -> list[str]:
        document = self.parse_document(text)
        return [event for event in self.groups if not any(_iter_installed_hooks(document, event))]


@dataclass(frozen=True)
class TomlHooksComponent:
    """The `[[hooks]]` tables in Kimi Code's config.toml, which holds the hooks of every scope."""

    path: Path
    hooks: list[dict[str, Any]]
    # The quoted `--project DIRECTORY` that ends each command of this scope, or "" for user scope.
    scope_option: str
    label: str = "hooks"

    def add_to_text(self, text: str | None) -> str | None:
        document, missing_hooks = tomlkit.parse(text or ""), []
        tables = _get_container(document, "hooks", container_type=list)
        for hook in self.hooks:
            installed_hooks = [
                table for table in tables if self._is_scope_hook(table) and table.get("event") == hook["event"]
            ]
            if not installed_hooks:
                missing_hooks.append(hook)
            for table in installed_hooks:
                if table["command"] != hook["command"] and not _is_custom_hook(table["command"]):
                    table["command"] = hook["command"]
                    text = document.as_string()
        if isinstance(tables, tomlkit.items.Array):
            tables.extend(missing_hooks)
            return document.as_string()
        return _append_toml_tables(text or "", {"hooks": missing_hooks}) if missing_hooks else text

    def remove_from_text(self, text: str, preserved_paths: Container[KeyPath]) -> str | None:
        document = tomlkit.parse(text)
        tables = _get_container(document, "hooks", container_type=list)
        if not (indexes := [index for index, table in enumerate(tables) if self._is_scope_hook(table)]):
            return text
        if isinstance(tables, tomlkit.items.Array):
            for index in reversed(indexes):
                del tables[index]
            return document.as_string()
        return _finish_toml_removal(text, self._remove_tables(text))

    def find_empty_key_paths(self, text: str) -> list[KeyPath]:
        return []

    def _remove_tables(self, text: str) -> str:
        """Remove this scope's tables as text, because tomlkit moves an array's separated tables together."""
        remaining_text = ""
        for section in re.split(r"(?m)^(?=[ \t]*\[)", text):
            is_scope_hook = False
            with suppress(ValueError):
                is_scope_hook = section.lstrip().startswith("[[") and self._is_scope_hook(
                    tomllib.loads(section).get("hooks", [0])[0]
                )
            if not is_scope_hook:
                remaining_text += section
        return remaining_text

    def _is_scope_hook(self, table: object) -> bool:
        command = table.get("command") if isinstance(table, Mapping) else None
        if not (isinstance(command, str) and _is_hook_command(command)):
            return False
        return f" {self.scope_option} " in f"{command} " if self.scope_option else " --project " not in command


@dataclass(frozen=True)
class JsonServerComponent:
    """The MCP server's entry under `section` in a JSON settings file."""

    path: Path
    section: str
    settings: dict[str, Any]
    parse_document: Callable[[str], JsonDocument] = JsonDocument
    label: str = "MCP server"

    def add_to_text(self, text: str | None) -> str | None:
        document = self.parse_document(text or "")
        existing_server = _get_container(document.data, self.section, SERVER_NAME)
        for key, value in self.settings.items():
            if existing_server.get(key) != value and not _is_custom_server(existing_server):
                document.set_value((self.section, SERVER_NAME, key), value)
        return document.text

    def remove_from_text(self, text: str, preserved_paths: Container[KeyPath]) -> str | None:
        document = self.parse_document(text)
        servers = _get_container(document.data, self.section)
        if SERVER_NAME not in servers or _is_custom_server(_get_container(servers, SERVER_NAME)):
            return text
        _remove_with_empty_parents(document, (self.section, SERVER_NAME), preserved_paths)
        return None if document.is_empty() else document.text

    def find_empty_key_paths(self, text: str) -> list[KeyPath]:
        return [(self.section,)] if self.parse_document(text).data.get(self.section) == {} else []


@dataclass(frozen=True)
class TomlServerComponent:
    """The MCP server's table in Codex's config.toml."""

    path: Path
    settings: dict[str, Any]
    # Written only when the table is created, so the user's later changes are preserved.
    defaults: dict[str, Any]
    label: str = "MCP server"

    def add_to_text(self, text: str | None) -> str | None:
        document = tomlkit.parse(text or "")
        if SERVER_NAME in _get_container(document, "mcp_servers"):
            existing_server = _get_container(document, "mcp_servers", SERVER_NAME)
            if not _is_custom_server(existing_server):
                existing_server.update(
                    {key: value for key, value in self.settings.items() if existing_server.get(key) != value}
                )
            return document.as_string()
        server = self.settings | self.defaults
        if isinstance(document.get("mcp_servers"), tomlkit.items.InlineTable):
            _get_container(document, "mcp_servers")[SERVER_NAME] = server
            return document.as_string()
        return _append_toml_tables(text or "", {"mcp_servers": {SERVER_NAME: server}})

    def remove_from_text(self, text: str, preserved_paths: Container[KeyPath]) -> str | None:
        document = tomlkit.parse(text)
        servers = _get_container(document, "mcp_servers")
        if SERVER_NAME not in servers or _is_custom_server(_get_container(servers, SERVER_NAME)):
            return text
        del servers[SERVER_NAME]
        return _finish_toml_removal(text, document.as_string())

    def find_empty_key_paths(self, text: str) -> list[KeyPath]:
        return []


def _append_toml_tables(text: str, tables: dict[str, Any]) -> str:
    """Append `tables`, because an insertion could separate a comment from the setting that it describes."""
    result = tomlkit.dumps(tables)
    if text:
        result = f"{text}\n{result}" if text.endswith("\n") else f"{text}\n\n{result.rstrip()}"
    # Raises if the new tables conflict with an existing key.
    tomllib.loads(result)
    return result


def _finish_toml_removal(original: str, edited: str) -> str | None:
    """Restore the comments and the final newlines of `original`. Return None if no text remains."""
    remaining_text = _restore_comments(original, edited)
    if not original.endswith("\n"):
        remaining_text = remaining_text.rstrip("\n")
    elif not original.endswith("\n\n") and remaining_text.endswith("\n\n"):
        remaining_text = remaining_text[:-1]
    return remaining_text if remaining_text.strip() else None


def _is_hook_command(command: str) -> bool:
    return bool(re.search(rf"""(?<![\w-]){_HOOK_PROGRAM_PATTERN}['"]? """, command))


def _is_custom_hook(command: str) -> bool:
    """Return whether the user has wrapped or prefixed the hook's command, so that it must not be overwritten."""
    first_word = re.match(r"""(?:& )?((?:'[^']*'|"[^"]*"|[^\s'"])*)""", command.lstrip())
    program = first_word[1].strip("'\"") if first_word else ""
    return not re.fullmatch(rf"(?:.*[/\\])?{_HOOK_PROGRAM_PATTERN}", program)


def _is_custom_server(server: Mapping[str, Any]) -> bool:
    """Return whether the user has configured another launch command, such as uvx or docker."""
    command = server.get("command", "")
    program = command[0] if isinstance(command, list) and command else command
    return bool(server) and Path(str(program)).stem != SERVER_NAME


def _restore_comments(original: str, edited: str) -> str:
    """Restore deleted comment lines. tomlkit deletes the comments after a table, which describe the next table."""
    old_lines, new_lines = original.splitlines(keepends=True), edited.splitlines(keepends=True)
    matcher = SequenceMatcher(None, old_lines, new_lines, autojunk=False)
    output_lines = []
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        output_lines += new_lines[new_start:new_end]
        if operation != "equal":
            output_lines += [line for line in old_lines[old_start:old_end] if line.lstrip().startswith("#")]
    return "".join(output_lines)


def _get_container(settings: Mapping[str, Any], *keys: str, container_type: type = Mapping) -> Any:
    """Return the object or list at `keys`, or an empty one if it is missing. Raise ValueError for another type."""
    value: Any = settings
    for key in keys:
        expected_type = container_type if key == keys[-1] else Mapping
        value = value.get(key, [] if expected_type is list else {})
        if not isinstance(value, expected_type):
            raise ValueError(f"{key} is not {'a list' if expected_type is list else 'an object'}")
    return value


def _iter_installed_hooks(document: JsonDocument, event: str) -> Iterator[tuple[KeyPath, str]]:
    """Yield the key path and command of each hook for `event` that runs error-ledger-hook."""
    groups = _get_container(document.data, "hooks").get(event)
    for group_index, group in enumerate(groups if isinstance(groups, list) else []):
        hooks = group.get("hooks") if isinstance(group, dict) else None
        for hook_index, hook in enumerate(hooks if isinstance(hooks, list) else []):
            command = hook.get("command") if isinstance(hook, dict) else None
            if isinstance(command, str) and _is_hook_command(command):
                yield ("hooks", event, group_index, "hooks", hook_index), command


def _remove_with_empty_parents(document: JsonDocument, path: KeyPath, preserved_paths: Container[KeyPath]) -> None:
    document.remove_value(path)
    while (path := path[:-1]) and path not in preserved_paths and document.is_empty(path):
        document.remove_value(path)
