import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from error_ledger import InvalidInput
from error_ledger.agents.install.installer import Installer
from error_ledger.agents.install.jsonc import JsonDocument
from error_ledger.agents.install.layouts import LAYOUTS, InstallTarget, read_resource
from error_ledger.schema import CATEGORIES, SIGNAL_SOURCES
from tests.support.agent_environment import BIN_DIRECTORY, create_failure_event

CLAUDE_SETTINGS = """{
\t"permissions": {"allow": ["Bash(make *)"]},
\t"hooks": {
\t\t"SessionEnd": [{"hooks": [{"type": "command", "command": "say 完成"}]}]
\t},
\t"cleanupPeriodDays": 1e2
}"""
CODEX_SETTINGS = """# Mine
model = "gpt-5.5"  # the quick one

[mcp_servers.docs]
command = "docs"

# Fewer prompts
[profiles.quick]
model = "gpt-5.4-mini"
"""
OPENCODE_SETTINGS = """{
  // See https://opencode.ai/docs
  "$schema": "https://opencode.ai/config.json",
  "mcp": {
    "docs": { "type": "local", "command": ["docs", "/* not a comment */"], }, // keep
  },
}
"""
GEMINI_SETTINGS = """/* Mine */
{
    "theme": "dark" // for now
}
"""
KIMI_CONFIG = "../.kimi-code/config.toml"
KIMI_SETTINGS = """default_model = "kimi-k3"

[[hooks]]
event = "Stop"
command = "say done"

# Fewer retries
[loop_control]
max_retries_per_step = 2
"""
EXISTING_SETTINGS = [
    ("kimi", KIMI_CONFIG, KIMI_SETTINGS),
    ("kimi", KIMI_CONFIG, KIMI_SETTINGS.rstrip()),
    ("kimi", KIMI_CONFIG, 'hooks = []\ndefault_model = "kimi-k3"\n'),
    ("claude", ".claude/settings.json", CLAUDE_SETTINGS),
    ("claude", ".mcp.json", '{"mcpServers":{"docs":{"command":"docs"}}}'),
    ("codex", ".codex/config.toml", CODEX_SETTINGS),
    ("opencode", "opencode.jsonc", OPENCODE_SETTINGS),
    ("gemini", ".gemini/settings.json", GEMINI_SETTINGS),
    ("claude", ".claude/settings.json", '{\n  "model": "opus",\n  "hooks": {}\n}\n'),
    ("claude", ".mcp.json", '{\n  "mcpServers": {}\n}\n'),
    ("codex", ".codex/hooks.json", "{}"),
    ("codex", ".codex/config.toml", ""),
    ("codex", ".codex/config.toml", CODEX_SETTINGS.rstrip()),
    ("gemini", ".gemini/settings.json", '{"hooks": {"AfterTool": []}, "mcpServers": {}}'),
    ("gemini", ".gemini/settings.json", "{}\n"),
]


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())
    return Path(name)


@pytest.mark.parametrize("user", [False, True])
@pytest.mark.parametrize("client", LAYOUTS)
def test_install_is_idempotent_and_uninstall_removes_every_file(agent_environment, client, user):
    installer, original_files = Installer(client, user=user), agent_environment.read_files()
    assert installer.check().problems
    installer.install(dry_run=True)
    assert agent_environment.read_files() == original_files

    installer.install()
    assert all(
        path.is_relative_to(agent_environment.project) != user
        for path in agent_environment.read_files().keys() - original_files.keys()
        if path != Path(KIMI_CONFIG).resolve()
    )
    assert {change.action for change in installer.install().changes} == {"keep"}
    assert installer.check().problems == []

    installer.uninstall()
    assert agent_environment.read_files() == original_files


@pytest.mark.parametrize(
    "transform_text",
    [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.replace("\n", "\r\n", 2)],
    ids=["plain", "windows", "mixed"],
)
@pytest.mark.parametrize(("client", "name", "text"), EXISTING_SETTINGS, ids=[case[1] for case in EXISTING_SETTINGS])
def test_uninstall_restores_settings_byte_for_byte(agent_environment, client, name, text, transform_text):
    path = write_file(name, transform_text(text))
    path.chmod(0o600)

    Installer(client).install()
    merged = path.read_bytes().decode()
    assert "error-ledger" in merged
    merged_characters = iter(merged)
    assert all(character in merged_characters for character in transform_text(text)), (
        "Something was removed or reordered."
    )
    assert path.stat().st_mode & 0o777 == 0o600

    Installer(client).uninstall()
    assert path.read_bytes().decode() == transform_text(text)


@pytest.mark.parametrize(
    ("client", "name", "text"),
    [
        ("claude", ".mcp.json", '{"mcpServers": '),
        ("claude", ".claude/settings.json", "// Claude Code would ignore this file\n{}"),
        ("claude", ".claude/settings.json", '{"hooks": {"SessionEnd": "say done"}}'),
        ("gemini", ".gemini/settings.json", "[]"),
        ("codex", ".codex/config.toml", "model = gpt"),
        ("codex", ".codex/config.toml", "mcp_servers = 3"),
        ("kimi", KIMI_CONFIG, "[hooks]\nevent = 'Stop'"),
    ],
)
def test_invalid_settings_are_rejected_before_any_write(agent_environment, client, name, text):
    write_file(name, text)
    original_files = agent_environment.read_files()

    with pytest.raises(InvalidInput, match=name.removeprefix("..")):
        Installer(client).install()
    assert agent_environment.read_files() == original_files


@pytest.mark.parametrize("servers", ['mcp_servers = { docs = { command = "d" } }', 'mcp_servers.docs.command = "d"'])
def test_inline_and_dotted_toml_tables_are_merged(agent_environment, servers):
    path = write_file(".codex/config.toml", servers)

    Installer("codex").install()

    assert list(tomllib.loads(path.read_text())["mcp_servers"]) == ["docs", "error-ledger"]


def test_user_edits_after_install_are_preserved(agent_environment):
    Installer("codex").install()
    appended_text = '\n# Trusted by me\n[projects."/work"]\ntrust_level = "trusted"\n'
    config = write_file(".codex/config.toml", Path(".codex/config.toml").read_text() + appended_text)
    hooks = Path(".codex/hooks.json")
    write_file(hooks, hooks.read_text().replace('"error-ledger-hook', '"ERROR_LEDGER_DOMAIN=web error-ledger-hook'))
    skill = write_file(".agents/skills/error-ledger/SKILL.md", "My own version")

    assert {change.action for change in Installer("codex").install().changes} == {"keep"}
    Installer("codex").uninstall()
    assert config.read_text().strip() == appended_text.strip()
    assert skill.read_text() == "My own version"
    assert not hooks.exists()


def test_shared_skill_is_removed_only_with_its_last_client(agent_environment):
    skill = Path(".agents/skills/error-ledger/SKILL.md")
    Installer("codex").install()
    Installer("gemini").install()

    Installer("codex").uninstall()
    assert skill.exists()
    Installer("gemini").uninstall()
    assert not skill.exists()


def test_install_writes_through_symlinked_settings(agent_environment):
    link_target = write_file(agent_environment.home / "dotfiles/claude.json", "{}")
    (agent_environment.home / ".claude").mkdir()
    (agent_environment.home / ".claude/settings.json").symlink_to(link_target)

    Installer("claude", user=True).install()

    assert list(json.loads(link_target.read_text())) == ["hooks"]


def test_program_found_only_in_a_venv_is_written_as_an_absolute_path(agent_environment, monkeypatch):
    Installer("claude").install()
    monkeypatch.setenv("PATH", f"{BIN_DIRECTORY}:/usr/bin")

    Installer("claude", ledger_path="my ledger.jsonl").install()

    (group,) = json.loads(Path(".claude/settings.json").read_text())["hooks"]["SessionEnd"]
    command = f"{BIN_DIRECTORY}/error-ledger-hook claude --ledger '{agent_environment.project}/my ledger.jsonl'"
    assert group["hooks"][0]["command"] == command


def test_install_command_reports_state_in_its_exit_status(agent_environment):
    assert agent_environment.run_cli("install", "codex", "--check").returncode == 1
    assert "Would create" in agent_environment.run_cli("install", "codex", "--dry-run").stdout
    stdout = agent_environment.run_cli("install", "codex").stdout
    assert "/hooks" in stdout
    assert "writable_roots" in stdout
    assert agent_environment.run_cli("install", "codex", "--check").returncode == 0
    assert agent_environment.run_cli("install", "cursor").returncode == 2


_KEYS = st.text('a"/*,} \\', max_size=4)
_VALUES = st.recursive(
    _KEYS | st.integers(), lambda children: st.lists(children) | st.dictionaries(_KEYS, children), max_leaves=6
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.dictionaries(_KEYS, _VALUES, min_size=1), _VALUES, st.sampled_from([None, 2, "\t"]), st.data())
def test_jsonc_edit_changes_one_value_and_preserves_comments(original, value, indent, data):
    text = json.dumps(original, indent=indent).replace("\n", ' // a "note", }\n')
    document = JsonDocument(text, comments=True, trailing_commas=True)

    document.set_value(("new", "list", 0), value)
    assert document.data == original | {"new": {"list": [value]}}
    assert document.text.count('"note"') == text.count('"note"')

    document.remove_value((removed_key := data.draw(st.sampled_from(list(original))),))
    document.remove_value(("new",))
    assert JsonDocument(document.text, comments=True).data == {
        key: original[key] for key in original if key != removed_key
    }


def test_operation_guide_equals_the_recorder_instructions_and_its_commands_run(agent_environment):
    guide = read_resource("recorder.md")
    assert (Path(__file__).parents[3] / "docs/operation-guide.md").read_text() == guide
    assert all(f"`{word}`" in guide for word in [*CATEGORIES, *SIGNAL_SOURCES])

    for command in (line[2:] for line in guide.splitlines() if line.startswith("$ ")):
        subprocess.run(command, shell=True, check=True, env=os.environ, capture_output=True)

    first, second = agent_environment.list_entries()
    assert first["recurrence"] == "glm_quota_limit"
    assert second["recurrence"] == "glm_quota_limit"
    assert second["chain_step"] == "phase2/repair"
    assert second["resolution_status"] == "workaround"


@pytest.mark.parametrize(
    ("client", "name", "text", "key"),
    [
        ("claude", ".claude/settings.local.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("codex", "../.codex/config.toml", "[features]\nhooks = false\n", "features.hooks"),
        ("gemini", "../.gemini/settings.json", '{"hooksConfig": {"enabled": false}} // off', "hooksConfig.enabled"),
        ("gemini", ".gemini/settings.json", '{"mcp": {"allowed": ["docs"]}}', "mcp.allowed"),
    ],
)
def test_disabling_setting_is_reported_in_next_steps(agent_environment, client, name, text, key):
    assert not any(key in step for step in Installer(client).check().next_steps)
    path = write_file(name, text)

    assert any(f"{key} in {path.resolve()}" in step for step in Installer(client).install().next_steps)


@pytest.mark.parametrize("options", [["--user"], ["--ledger", "my ledger/"]])
def test_suggested_permission_matches_the_command_that_the_hook_prints(agent_environment, options):
    allowed_prefix = re.search(r"Bash\((.*)\*\)", agent_environment.run_cli("install", "claude", *options).stdout)[1]
    hooks = json.loads(next(agent_environment.home.rglob("settings.json")).read_text())["hooks"]
    arguments = shlex.split(hooks["PostToolUseFailure"][0]["hooks"][0]["command"])[1:]

    command = agent_environment.run_hook(create_failure_event(), *arguments).rpartition("fix it: ")[2]

    assert command.startswith(allowed_prefix)
    assert subprocess.run(re.sub("<.*>", "'Install it'", command), shell=True).returncode == 0


@pytest.mark.parametrize(
    ("client", "name", "text"),
    [
        ("claude", ".mcp.json", '{"mcpServers": {"error-ledger": {"command": "uvx", "args": ["error-ledger"]}}}'),
        ("codex", ".codex/config.toml", '[mcp_servers.error-ledger]\ncommand = "docker"\nargs = ["run", "ledger"]\n'),
        ("opencode", "opencode.json", '{"mcp": {"error-ledger": {"type": "local", "command": ["uvx", "ledger"]}}}'),
    ],
)
def test_server_with_a_custom_launch_command_is_preserved(agent_environment, client, name, text):
    path = write_file(name, text)

    for step in (Installer(client).install, Installer(client).uninstall):
        step()
        assert path.read_text() == text


def list_kimi_commands():
    return [hook["command"] for hook in tomllib.loads(Path(KIMI_CONFIG).read_text())["hooks"]]


def test_kimi_scopes_are_installed_and_removed_independently(agent_environment):
    path = write_file(KIMI_CONFIG, KIMI_SETTINGS)
    Installer("kimi").install()
    project_commands = list_kimi_commands()

    Installer("kimi", user=True).install()
    assert len(list_kimi_commands()) == 11
    Installer("kimi", user=True).uninstall()
    assert list_kimi_commands() == project_commands
    Installer("kimi").uninstall()
    assert path.read_text() == KIMI_SETTINGS


def test_kimi_project_hook_ignores_other_directories(agent_environment):
    Installer("kimi").install()
    arguments = shlex.split(list_kimi_commands()[0])[1:]

    agent_environment.run_hook(create_failure_event(cwd=f"{agent_environment.project}-2"), *arguments)
    assert agent_environment.list_entries() == []
    agent_environment.run_hook(create_failure_event(cwd=f"{agent_environment.project}/src"), *arguments)
    assert len(agent_environment.list_entries()) == 1


def test_check_names_the_hooks_that_an_earlier_installation_lacks(agent_environment):
    Installer("claude").install()
    command = "ERROR_LEDGER_DOMAIN=web error-ledger-hook claude"
    groups = [{"hooks": [{"type": "command", "command": command, "timeout": 5}]}]
    path = write_file(
        ".claude/settings.json", json.dumps({"hooks": {"PostToolUseFailure": groups, "SessionEnd": groups}})
    )

    (problem,) = Installer("claude").check().problems
    assert "needs new hooks for SessionStart, UserPromptSubmit, PostToolUse, StopFailure" in problem

    Installer("claude").install()
    hooks = json.loads(path.read_text())["hooks"]
    assert hooks["SessionEnd"] == groups
    assert hooks["SessionStart"] == groups


@pytest.mark.parametrize(
    ("client", "git_bash", "expected"),
    [
        (
            "claude",
            "C:/Git/bash.exe",
            """'C:/Jo O'"'"'Neil/error-ledger-hook.EXE' claude --ledger 'D:\\a&b%\\e.jsonl'""",
        ),
        ("claude", "", r"& 'C:/Jo O''Neil/error-ledger-hook.EXE' claude --ledger 'D:\a&b%\e.jsonl'"),
        ("codex", "", r"& 'C:/Jo O''Neil/error-ledger-hook.EXE' codex --ledger 'D:\a&b%\e.jsonl'"),
        ("gemini", "", r"& 'C:/Jo O''Neil/error-ledger-hook.EXE' gemini --ledger 'D:\a&b%\e.jsonl'"),
        ("kimi", "", r'''"C:/Jo O'Neil/error-ledger-hook.EXE" kimi --ledger "D:\a&b"^%"\e.jsonl"'''),
    ],
)
def test_windows_hook_command_is_quoted_for_the_shell_of_its_client(
    agent_environment, monkeypatch, client, git_bash, expected
):
    monkeypatch.setattr("error_ledger.clients.quoting.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setenv("CLAUDE_CODE_GIT_BASH_PATH", git_bash)
    hook_program = ["C:/Jo O'Neil/error-ledger-hook.EXE", "--ledger", r"D:\a&b%\e.jsonl"]
    hooks = LAYOUTS[client](InstallTarget(None, ["error-ledger"], hook_program))[0]
    plain_hooks = LAYOUTS[client](InstallTarget(None, ["error-ledger"], ["error-ledger-hook"]))[0]

    text = hooks.add_to_text(None)

    if client == "kimi":
        assert tomllib.loads(text)["hooks"][0]["command"] == expected
    else:
        assert json.loads(text)["hooks"]["SessionEnd"][0]["hooks"][0]["command"] == expected
    assert plain_hooks.add_to_text(text) == plain_hooks.add_to_text(None)
    assert hooks.remove_from_text(text, ()) is None
