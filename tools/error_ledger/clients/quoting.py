"""Quoting of a command for the shell that a client runs it in."""

import os
import re
import shlex
import sys
from collections.abc import Sequence

from error_ledger.clients.specs import CLAUDE, CLIENT_SPECS, Shell

# An argument that means the same, unquoted, in PowerShell and in cmd.exe.
_WINDOWS_UNQUOTED_PATTERN = r"[\w./\\:-]+"


def get_hook_shell(client: str) -> Shell:
    """Return the shell that runs `client`'s hook commands on this machine."""
    return _select_shell(client, CLIENT_SPECS[client].windows_hook_shell)


def get_tool_shell(client: str) -> Shell:
    """Return the shell that runs the model's commands under `client` on this machine."""
    return _select_shell(client, CLIENT_SPECS[client].windows_tool_shell)


def quote_command(arguments: Sequence[str], shell: Shell) -> str:
    if shell == "posix":
        return shlex.join(arguments)
    quote = _quote_for_cmd if shell == "cmd" else _quote_for_powershell
    command = " ".join(word if re.fullmatch(_WINDOWS_UNQUOTED_PATTERN, word) else quote(word) for word in arguments)
    # Without the call operator, PowerShell evaluates a quoted program as a string.
    return f"& {command}" if shell == "powershell" and command.startswith("'") else command


def _select_shell(client: str, windows_shell: Shell) -> Shell:
    if sys.platform != "win32":
        return "posix"
    return "powershell" if client == CLAUDE.name and not _has_git_bash() else windows_shell


def _has_git_bash() -> bool:
    return bool(os.environ.get("CLAUDE_CODE_GIT_BASH_PATH")) or any(
        os.path.isfile(os.path.join(directory, "git.exe")) for directory in os.get_exec_path()
    )


def _quote_for_powershell(word: str) -> str:
    # PowerShell also treats typographic single quotes as delimiters.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def _quote_for_cmd(word: str) -> str:
    """Quote a path, which cannot contain a double quote. cmd.exe expands `%` inside quotes, so it is put outside."""
    # The program's argument parser treats a backslash before a quote as an escape.
    return "^%".join('"' + re.sub(r"\\+$", r"\g<0>\g<0>", part) + '"' for part in word.split("%"))
