"""The selection of the steps, between a failure and a passing retry, that probably fixed it."""

import re
from collections.abc import Sequence

from error_ledger.capture.learning.changes import Evidence
from error_ledger.capture.learning.error_terms import ErrorTerms
from error_ledger.capture.learning.invocations import Invocation, is_bare_word, is_flag, is_inspection
from error_ledger.core.shell import get_program_name, is_code_check

# With more steps than this, no single step is a likely fix.
MAX_SETUP_STEPS = 3
_MAX_UNRELATED_STEPS = 2
_SETUP_WORDS = frozenset(
    {"install", "i", "ci", "sync", "build", "rebuild", "generate", "gen", "codegen", "setup", "bootstrap", "init"}
    | {"migrate", "seed", "start", "up", "restart", "login", "auth", "trust", "allow", "activate", "source", "venv"}
    | {"pull", "fetch", "stash", "rebase", "prune", "tidy", "download", "upgrade", "clean", "config", "configure"}
    | {"kill", "pkill", "killall", "chmod", "chown", "mkdir", "ln", "unset", "prepare", "submodule"}
    | {"nvm", "fnm", "pyenv", "rbenv", "rustup", "corepack"}
)
_SERVER_STATE_WORDS = frozenset(
    {"activate", "select", "switch", "connect", "open", "close", "start", "restart", "init", "install", "login"}
    | {"authenticate", "navigate"}
)
_INSTALL_WORDS = frozenset({"install", "i", "ci", "sync"})
_MISSING_SOFTWARE_PATTERN = r"command not found|: not found|cannot find (?:module|package)|no module named"
_PACKAGE_MANAGERS = frozenset({"npm", "pnpm", "yarn", "bun", "uv", "poetry", "cargo", "go", "bundle", "composer"})
_CONFIGURATION_PATTERN = (
    r"(?i)^\.|\.(?:json[c5]?|toml|ya?ml|ini|cfg|conf|lock|mod|gradle)$|config|requirements|^(?:docker|make|gem)file"
)


def can_be_setup_step(invocation: Invocation, failed: Invocation) -> bool:
    """Return whether `invocation` changes files, the machine, or the state of the MCP server of `failed`."""
    step = invocation.step
    server, _, tool = invocation.call.name.rpartition("__")
    if server:
        is_same_server = failed.call.name.startswith(f"{server}__") and failed.call.name != invocation.call.name
        return is_same_server and not _SERVER_STATE_WORDS.isdisjoint(re.split(r"[-_]", tool))
    return not is_inspection(invocation) and not (step and is_code_check(step.text) and not _has_setup_word(invocation))


def select_setup_steps(
    candidates: Sequence[Invocation], failed: Invocation, error: ErrorTerms
) -> tuple[list[Invocation], Evidence]:
    """Return the `candidates` that probably fixed `error`, which are none if too many could have."""
    distinct = list({(*step.values, *step.call.written_paths) or step.call.name: step for step in candidates}.values())
    named = [step for step in distinct if _is_named(step, failed, error)]
    selected = [step for step in distinct if step in named or is_typical_setup(step)]
    if named and len(selected) > MAX_SETUP_STEPS:
        selected = named
    if any(step.step for step in selected):
        # An edit beside a set-up command is more likely to be the session's own work.
        selected = [step for step in selected if step.step or step in named]
    if not selected and len(distinct) <= _MAX_UNRELATED_STEPS:
        return distinct, Evidence.ALTERNATIVE
    return selected if len(selected) <= MAX_SETUP_STEPS else [], Evidence.NAMED if named else Evidence.SEQUENCE


def _is_named(step: Invocation, failed: Invocation, error: ErrorTerms) -> bool:
    if not step.step:
        return any(error.has_term(get_program_name(path)) for path in step.call.written_paths)
    installs_project = not _INSTALL_WORDS.isdisjoint(step.values[1:2]) and all(map(is_flag, step.values[2:]))
    if installs_project and error.has_pattern(_MISSING_SOFTWARE_PATTERN):
        return True
    operands = [value for value in step.values[1:] if not is_flag(value) and value not in failed.values]
    targets = [target.lstrip("12&>") for target in step.step.redirections if not target.endswith(("null", "&1"))]
    return (
        len(step.values) > 1 and error.has_term(" ".join(step.values[:2])) and step.values[:2] != failed.values[:2]
    ) or any(
        value in error.subjects if is_bare_word(value) else len(value) > 3 and error.has_term(value)
        for value in [*operands, *targets, *(step.values[:1] if "/" in step.values[0] else ())]
    )


def is_typical_setup(step: Invocation) -> bool:
    """Return whether `step` is a common set-up command, or an edit of a configuration file."""
    if not step.step:
        return any(re.search(_CONFIGURATION_PATTERN, get_program_name(path)) for path in step.call.written_paths)
    return _has_setup_word(step) or (step.values[0] in _PACKAGE_MANAGERS and step.values[1:2] in (["add"], ["get"]))


def _has_setup_word(step: Invocation) -> bool:
    # The operands of these commands are files, which may have any name.
    takes_files = step.values[0] in ("rm", "cp", "mv", "touch", "cat", "sed") or step.values[:2] == ["git", "add"]
    words = step.values[: 1 if takes_files else 4]
    names = [get_program_name(word) for word in words if not is_flag(word) and " " not in word]
    return any(not _SETUP_WORDS.isdisjoint(re.split(r"[-_:.]", name)) for name in names)
