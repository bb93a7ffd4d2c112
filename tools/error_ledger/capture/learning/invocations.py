"""`Invocation`: one shell step or one call of another tool, in the form that learning compares."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from error_ledger.clients.events import ToolCall
from error_ledger.clients.json_rows import parse_row
from error_ledger.core.shell import ShellStep, get_program_name, is_probe, is_read_only, parse_command, unquote_word

_ASSIGNMENT_PATTERN = r"[A-Za-z_]\w*="
_DIRECTORY_PROGRAMS = ("cd", "pushd", "Set-Location")
_DIRECTORY_PARAMETERS = ("workdir", "cwd", "dir_path", "directory")
_TIMEOUT_PARAMETERS = ("timeout", "timeout_ms")
# These select the directory or the package in which a program runs.
LOCATION_FLAGS = frozenset({"-C", "--cwd", "--prefix", "--filter", "--dir"})
_READ_VERBS = frozenset(
    {"status", "list", "ls", "show", "view", "get", "info", "log", "logs", "diff", "help", "docs", "version", "search"}
    | {"describe", "inspect", "ps", "checks", "why", "whoami", "doctor", "capture", "display", "rev", "cat", "freeze"}
)
_DIAGNOSTIC_PROGRAMS = frozenset(
    {"file", "od", "xxd", "hexdump", "strings", "ldd", "otool", "readelf", "getfacl", "namei", "readlink", "realpath"}
    | {"whereis", "man", "apt-cache", "shellcheck", "df", "du", "id", "whoami", "uname", "printenv", "netstat", "ss"}
)
_HELP_FLAGS = frozenset({"--help", "--version", "--dry-run"})
_DRY_RUN_PATTERN = (
    r"(?:(?:ba|z|da)?sh -n|node (?:-c|--check)|(?:ruby|perl) -c|php -l"
    r"|(?:make|rsync|git (?:push|add|clean)) (?:\S+ )*?-n) "
)
_WRITE_REQUEST_FLAGS = frozenset(
    {"-X", "--method", "--request", "-f", "-F", "-d", "--data", "--field", "--input", "-o"}
)


class Invocation(NamedTuple):
    """A shell step has `words`. A call of another tool has `parameters`."""

    call: ToolCall
    step: ShellStep | None = None
    words: Sequence[str] = ()  # as written, without variable assignments
    values: Sequence[str] = ()  # `words` without quotes
    variables: Sequence[str] = ()  # the assignments that apply to the step, as written
    directory: str = ""  # the target of a preceding `cd`, as written, or the tool's directory parameter
    parameters: Mapping[str, Any] = {}
    source: Invocation | None = None  # the step whose output is piped into this one

    @property
    def is_sandboxed(self) -> bool:
        parameters = self.parameters
        return not (
            parameters.get("sandbox_permissions") == "require_escalated"
            or parameters.get("with_escalated_permissions")
            or parameters.get("dangerouslyDisableSandbox")
        )

    @property
    def is_background(self) -> bool:
        return bool(self.parameters.get("run_in_background") or self.parameters.get("is_background"))

    @property
    def timeout(self) -> float:
        """The tool's timeout parameter in the client's own unit, or 0 if the call has none."""
        values = map(self.parameters.get, _TIMEOUT_PARAMETERS)
        return next((value for value in values if isinstance(value, int | float)), 0)


def parse_invocations(call: ToolCall) -> list[Invocation]:
    """Return the steps of a shell call, except `cd` and assignments, or one invocation for another tool."""
    invocation = build_tool_invocation(call)
    return list(_iter_shell_steps(call, invocation.parameters)) if call.command else [invocation]


def build_tool_invocation(call: ToolCall) -> Invocation:
    """Return `call` as one invocation with parameters, even if it is a shell call."""
    parameters = parse_row(call.input.encode(errors="replace")) if isinstance(call.input, str) else call.input
    return Invocation(call, parameters=parameters if isinstance(parameters, dict) else {})


def _iter_shell_steps(call: ToolCall, parameters: Mapping[str, Any]) -> Iterator[Invocation]:
    directory = next((str(parameters[name]) for name in _DIRECTORY_PARAMETERS if parameters.get(name)), "")
    exported: list[str] = []
    source = None
    for step in parse_command(call.command):
        words, variables = list(step.words), []
        has_env_prefix = len(words) > 1 and words[0] in ("export", "env") and re.match(_ASSIGNMENT_PATTERN, words[1])
        del words[: bool(has_env_prefix)]
        while words and "=" in words[0] and re.match(_ASSIGNMENT_PATTERN, words[0]):
            variables.append(words.pop(0))
        if not words:
            exported += variables if has_env_prefix else []
        elif words[0] in _DIRECTORY_PROGRAMS:
            directory = words[-1] if len(words) > 1 else "~"
        else:
            # An empty argument keeps its quotes, so that it stays visible: sed -i ''
            values = [unquote_word(word) or "''" for word in words]
            invocation = Invocation(call, step, words, values, [*exported, *variables], directory, parameters, source)
            source = invocation if step.operator == "|" else None
            yield invocation


def is_flag(value: str) -> bool:
    return value[:1] == "-" and bool(re.match(r"--?(?:$|[A-Za-z][^\s|=]*(?:=|$))", value)) and value != "-"


@lru_cache(maxsize=512)
def is_bare_word(value: str) -> bool:
    """Return whether `value` has the form of a subcommand or a script name."""
    return bool(re.fullmatch(r"[a-z][a-z:_-]*(?:[23]|2e)?", value))


@lru_cache(maxsize=512)
def is_path(value: str) -> bool:
    has_path_characters = re.fullmatch(r"(?:[/~]|[A-Z]:\\)[^\n|=*?{}]*|[^\s|=*?{}-][^\s|=*?{}]*", value)
    return bool(has_path_characters and re.search(r"/|\.[A-Za-z]\w{0,5}$", value))


def get_subcommands(values: Sequence[str]) -> list[str]:
    """Return up to two bare words that follow the program and its global options: `git -C app stash pop`."""
    index = 1
    while index < len(values) and (values[index] in LOCATION_FLAGS or values[index] == "-c"):
        index += 2
    candidates = values[index : index + 2]
    return list(candidates[: next((i for i, value in enumerate(candidates) if not is_bare_word(value)), 2)])


def is_same_operation(old: Sequence[str], new: Sequence[str]) -> bool:
    """Return whether two commands have the same program and subcommands. A flag may precede the second subcommand."""
    shorter, longer = sorted((get_subcommands(old), get_subcommands(new)), key=len)
    return (
        get_program_name(old[0]) == get_program_name(new[0])
        and longer[: len(shorter)] == shorter
        and (bool(shorter) or not longer or (longer[0] in old and longer[0] in new))
    )


def is_inspection(invocation: Invocation) -> bool:
    """Return whether `invocation` only displays state, so that it cannot be a set-up step."""
    if not invocation.step:
        return not invocation.call.written_paths
    values = invocation.values
    if values[0] == "pkill":
        return False
    if is_read_only(invocation.step) or is_probe(list(values)) or is_help_request(invocation):
        return True
    if values[0] in _DIAGNOSTIC_PROGRAMS:
        return True
    if is_http_request(invocation):
        return _WRITE_REQUEST_FLAGS.isdisjoint(values)
    verbs = {re.split("[-:]", value)[0] for value in values[1:4] if is_bare_word(value)}
    lists_git_state = values[0] == "git" and values[1:2] in (["branch"], ["remote"], ["config"], ["tag"])
    return bool(verbs & _READ_VERBS and "install" not in verbs and values[:2] != ["go", "get"]) or (
        lists_git_state and sum(not is_flag(value) for value in values[2:]) <= (values[1] == "config")
    )


def is_http_request(invocation: Invocation) -> bool:
    return invocation.values[:1] in (["curl"], ["wget"]) or invocation.values[1:2] == ["api"]


def is_program_lookup(invocation: Invocation) -> bool:
    values = invocation.values
    return values[:1] in (["which"], ["type"], ["where"], ["whereis"], ["man"]) or values[:2] == ["command", "-v"]


def find_final_directory(call: ToolCall) -> str:
    """Return the target of a `cd` that ends `call`, which clients keep for later calls, or ""."""
    words = next((step.words for step in parse_command(call.command)[-1:]), [])
    return words[-1] if len(words) > 1 and words[0] in _DIRECTORY_PROGRAMS else ""


def is_help_request(invocation: Invocation) -> bool:
    """Return whether `invocation` prints help, or is a dry run or a syntax check, so that it skips the work."""
    values = invocation.values
    has_help_flag = any(value.partition("=")[0] in _HELP_FLAGS for value in values) or values[-1:] == ["-h"]
    return has_help_flag or bool(re.match(_DRY_RUN_PATTERN, " ".join([*values, ""])))
