"""Usage errors: the shell, a program or a tool rejected the agent's own arguments."""

import re
from typing import TYPE_CHECKING

from error_ledger.capture.findings.call_error import CallError, split_words
from error_ledger.core import shell
from error_ledger.fingerprint.error_lines import SHELL_PREFIX_PATTERN

if TYPE_CHECKING:
    from error_ledger.diagnosis.engine import Diagnosis

_USAGE_ERROR_CAUSES = frozenset(
    {"tool_path_wrong", "tool_output_too_large", "tool_bad_arguments", "unknown_tool", "bad_option", "shell_syntax"}
    | {"bad_pattern", "git_unknown_ref", "git_name_taken", "missing_script", "not_a_repository", "no_project_here"}
)
_EMPTY_LOOKUP_PATTERN = r"(?i)(?:error: )?no (?:[\w-]+ ){1,3}found\b"
# With an echoed argument, these mean that the agent named something that does not exist, or exists already.
_WRONG_NAME_PATTERN = (
    r"(?i)not found|\bno (?:\w+ ){1,3}found|can(?:'t|not) find|could(?:n't| not) find|no such|does not exist"
    r"|already exists|\binvalid\b|\bunknown\b|\bmust\b"
)


def is_specific(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.category) and not diagnosis.broad


def is_usage_error(error: CallError, diagnosis: Diagnosis) -> bool:
    if error.kind in ("missing", "timeout"):
        # The shell runs a word between backticks, even inside double quotes.
        return error.kind == "missing" and _names_word_after_backtick(error)
    if error.kind == "usage" or diagnosis.cause in _USAGE_ERROR_CAUSES:
        return True
    if error.kind == "path":
        return not error.command or bool(re.match(SHELL_PREFIX_PATTERN, error.text)) or _names_path_of_command(error)
    if diagnosis.category == "environment" or not error.step:
        return False
    if is_specific(diagnosis) and diagnosis.cause != "tool_not_found":
        return False
    if shell.is_read_only(error.step.argv) or re.match(_EMPTY_LOOKUP_PATTERN, error.text):
        return True
    # The first argument is usually a subcommand, which any message may mention.
    names = {argument.partition(":")[0] for argument in error.step.argv[2:] if len(argument) > 2}
    return bool(re.search(_WRONG_NAME_PATTERN, error.text)) and not names.isdisjoint(split_words(error.text))


def _names_word_after_backtick(error: CallError) -> bool:
    names = re.findall(r"(?<=command not found: )\S+|\S+(?=: (?:command )?not found$)", error.text)
    return any(f"`{name}" in error.command.replace("\\.", ".") for name in names)


def _names_path_of_command(error: CallError) -> bool:
    """Return whether the missing path is an argument, as opposed to a program, library or socket that a step needs."""
    steps, words = shell.split_steps(error.command), split_words(error.text)
    if any(error.text.startswith(f"{step[0]}: ") or not words.isdisjoint(step[1:]) for step in steps):
        return True
    command_words = re.split(r"[\s'\"(),;]+", error.command[:4000])
    suffixes = tuple(f"/{word.removeprefix('./')}" for word in command_words if "/" in word or "." in word)
    return any(f"/{word}".endswith(suffixes) for word in words)
