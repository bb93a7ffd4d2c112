"""For each client, the paths and contents of the hooks, the MCP server entry, the skill and the sub-agent."""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomlkit

from error_ledger.agents.install.components import (
    OWNER_MARKER,
    FileComponent,
    HooksComponent,
    InstallComponent,
    JsonServerComponent,
    TomlHooksComponent,
    TomlServerComponent,
)
from error_ledger.agents.install.jsonc import JsonDocument
from error_ledger.clients.quoting import get_hook_shell, quote_command
from error_ledger.clients.specs import CLAUDE, CODEX, GEMINI, KIMI, ClientSpec
from error_ledger.schema import CONTEXT_FIELDS

RECORDER_NAME = "error-recorder"
_RECORDER_DESCRIPTION = (
    "Records one run-time failure in the error ledger and returns its id, its classification and any known fix. "
    "Give it only facts: the verbatim symptom, provider, chain step, evidence, receipt id, any fix tried and what "
    "that printed. Omit your own assessment of success."
)
# Codex starts MCP servers with a minimal environment. These variables let the server find the hooks' ledger.
_FORWARDED_VARIABLES = ["XDG_DATA_HOME", *(f"ERROR_LEDGER_{name.upper()}" for name in ("path", *CONTEXT_FIELDS))]


@dataclass(frozen=True)
class InstallTarget:
    """The scope of an installation, and the commands that start each program. `project` is None for user scope."""

    project: Path | None
    cli_command: list[str]
    hook_program: list[str]

    @property
    def server_command(self) -> list[str]:
        return [self.cli_command[0], "mcp", *self.cli_command[1:]]

    def get_hook_command(self, client: str) -> list[str]:
        return [self.hook_program[0], client, *self.hook_program[1:]]

    def quote_hook_command(self, client: str) -> str:
        return quote_command(self.get_hook_command(client), get_hook_shell(client))

    def get_config_directory(self, spec: ClientSpec) -> Path:
        """Return the client's directory in the project, such as `.claude`, or else its user directory."""
        return self.project / f".{spec.name}" if self.project else Path(spec.get_data_directory()).absolute()


def read_resource(name: str) -> str:
    return (files("error_ledger.agents") / "resources" / name).read_text(encoding="utf-8")


def _build_claude_layout(target: InstallTarget) -> list[InstallComponent]:
    directory = target.get_config_directory(CLAUDE)
    user_servers_path = _get_environment_path(CLAUDE.home_variable, Path.home()) / ".claude.json"
    build_group = partial(_build_hook_group, target.quote_hook_command("claude"))
    return [
        HooksComponent(
            directory / "settings.json",
            {
                "SessionStart": build_group(timeout=5),
                "UserPromptSubmit": build_group(timeout=5),
                # A pipe, `||` or a trailing command can hide a failure from the exit status.
                "PostToolUse": build_group("Bash|PowerShell", timeout=5),
                "PostToolUseFailure": build_group(timeout=5),
                "StopFailure": build_group(timeout=5),
                "SessionEnd": build_group(timeout=5),
            },
        ),
        JsonServerComponent(
            target.project / ".mcp.json" if target.project else user_servers_path,
            "mcpServers",
            _build_server_settings(target),
        ),
        _build_skill(target, directory),
        _build_recorder(target, directory, name=RECORDER_NAME),
    ]


def _build_codex_layout(target: InstallTarget) -> list[InstallComponent]:
    directory = target.get_config_directory(CODEX)
    build_group = partial(_build_hook_group, target.quote_hook_command("codex"))
    recorder = {
        "name": RECORDER_NAME,
        "description": f'{_RECORDER_DESCRIPTION} Spawn it with fork_turns "none".',
        "developer_instructions": tomlkit.string(_render_instructions(target, "recorder.md"), multiline=True),
    }
    return [
        HooksComponent(
            directory / "hooks.json",
            {
                "SessionStart": build_group(timeout=5),
                "UserPromptSubmit": build_group(timeout=5),
                "PostToolUse": build_group("Bash", timeout=5),
                "SessionEnd": build_group(timeout=1),
            },
        ),
        TomlServerComponent(
            directory / "config.toml", _build_server_settings(target), {"env_vars": _FORWARDED_VARIABLES}
        ),
        _build_skill(target),
        FileComponent(
            "sub-agent", directory / f"agents/{RECORDER_NAME}.toml", f"# {OWNER_MARKER}\n{tomlkit.dumps(recorder)}"
        ),
    ]


def _build_opencode_layout(target: InstallTarget) -> list[InstallComponent]:
    user_directory = _get_environment_path("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"
    directory = target.project / ".opencode" if target.project else user_directory
    search_directories = [target.project, directory] if target.project else [directory]
    candidates = [
        search_directory / name
        for search_directory in search_directories
        for name in ("opencode.json", "opencode.jsonc")
    ]
    settings_path = next(filter(Path.exists, candidates), candidates[0])
    plugin = read_resource("opencode-plugin.js").replace(
        '["error-ledger-hook", "opencode"]', json.dumps(target.get_hook_command("opencode"))
    )
    parse_document = partial(JsonDocument, comments=True, trailing_commas=True)
    return [
        FileComponent("plugin", directory / "plugins/error-ledger.js", f"// {OWNER_MARKER}\n{plugin}"),
        JsonServerComponent(settings_path, "mcp", {"type": "local", "command": target.server_command}, parse_document),
        _build_skill(target),
        _build_recorder(target, directory, mode="subagent"),
    ]


def _build_gemini_layout(target: InstallTarget) -> list[InstallComponent]:
    directory = target.get_config_directory(GEMINI)
    # Gemini CLI's timeout is in milliseconds; the other clients use seconds.
    group = _build_hook_group(target.quote_hook_command("gemini"), name="error-ledger", timeout=5000)
    parse_document = partial(JsonDocument, comments=True)
    return [
        HooksComponent(
            directory / "settings.json",
            dict.fromkeys(["SessionStart", "BeforeAgent", "AfterTool", "SessionEnd"], group),
            parse_document,
        ),
        JsonServerComponent(directory / "settings.json", "mcpServers", _build_server_settings(target), parse_document),
        _build_skill(target),
        _build_recorder(target, directory, name=RECORDER_NAME),
    ]


def _build_kimi_layout(target: InstallTarget) -> list[InstallComponent]:
    user_directory = Path(KIMI.get_data_directory()).absolute()
    directory = target.project / ".kimi-code" if target.project else user_directory
    command, scope_option = target.quote_hook_command("kimi"), ""
    # Kimi Code reads hooks only from the user's config.toml, so the hook itself ignores other projects.
    if target.project:
        scope_option = quote_command(["--project", str(target.project)], get_hook_shell("kimi"))
        command += f" {scope_option}"
    hooks = [
        {"event": event, **({"matcher": "^Bash$"} if event == "PostToolUse" else {}), "command": command, "timeout": 5}
        for event in ("SessionStart", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "SessionEnd")
    ]
    return [
        TomlHooksComponent(user_directory / "config.toml", hooks, scope_option),
        JsonServerComponent(directory / "mcp.json", "mcpServers", _build_server_settings(target)),
        _build_skill(target),
        _build_recorder(target, directory, name=RECORDER_NAME),
    ]


# The first component of each layout is the one that runs the hook.
LAYOUTS: dict[str, Callable[[InstallTarget], list[InstallComponent]]] = {
    "claude": _build_claude_layout,
    "codex": _build_codex_layout,
    "opencode": _build_opencode_layout,
    "gemini": _build_gemini_layout,
    "kimi": _build_kimi_layout,
}


def _get_environment_path(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).absolute()


def _build_server_settings(target: InstallTarget) -> dict[str, Any]:
    return {"command": target.server_command[0], "args": target.server_command[1:]}


def _build_hook_group(command: str, matcher: str | None = None, **settings: Any) -> dict[str, Any]:
    hooks = {"hooks": [{"type": "command", "command": command, **settings}]}
    return {"matcher": matcher, **hooks} if matcher else hooks


def _render_instructions(target: InstallTarget, name: str) -> str:
    text = read_resource(name)
    if target.cli_command == ["error-ledger"]:
        return text
    return f"{text}\nOn this machine, run `error-ledger` as `{shlex.join(target.cli_command)}`.\n"


def _build_skill(target: InstallTarget, directory: Path | None = None) -> FileComponent:
    """Build the skill file. All clients except Claude Code share one copy in `.agents`."""
    directory = directory or (target.project or Path.home()) / ".agents"
    content = _render_instructions(target, "SKILL.md").replace("\n---\n", f"\n---\n<!-- {OWNER_MARKER} -->\n", 1)
    return FileComponent("skill", directory / "skills/error-ledger/SKILL.md", content)


def _build_recorder(target: InstallTarget, directory: Path, **settings: str) -> FileComponent:
    fields = settings | {"description": json.dumps(_RECORDER_DESCRIPTION)}
    front_matter = "".join(f"{key}: {value}\n" for key, value in fields.items())
    content = f"---\n{front_matter}---\n<!-- {OWNER_MARKER} -->\n\n{_render_instructions(target, 'recorder.md')}"
    return FileComponent("sub-agent", directory / f"agents/{RECORDER_NAME}.md", content)
