"""Mask the arguments that an error message only echoes, so that one problem has one fingerprint."""

import re
from functools import lru_cache
from itertools import combinations

from error_ledger.fingerprint.masking import parse_word_set

# A word, so that the fingerprint retains it: a masked text never equals a text that merely lacks the argument.
_PLACEHOLDER = "ECHOEDARGUMENT"
# Only the first names are masked, since a query tries each subset of them.
_MAX_NAME_COUNT = 4
_MAX_TEXT_LENGTH = 4096
# In such a line the name determines the fix: a missing module, command, variable, file, package or host.
_SUBJECT_WORDS = parse_word_set(
    "module modules package packages distribution requirement formula crate gem library libraries command subcommand "
    "script variable env skill tool target task recipe choice option flag argument host model image scope scopes "
    "extension role database relation table column registry permission service unit"
)
_SUBJECT_PHRASES = (
    "no such file",
    "not set",
    "not recognized",
    "not installed",
    "cannot find path",
    "path does not exist",
)
# A quoted name, the last word of a line after a colon, or a word with a digit or separator that ordinary words lack.
_ARGUMENT_PATTERN = (
    r"""(?<!\w)['"`‘]([^\s'"`‘’]++)['"`’]|(?<=: )([\w.@/-]+)$"""
    r"|(?<!\S)([^\W_]++(?:[_./-]++[^\W_]++)++)(?=[:,.]?(?:\s|$))"
)
_GLOB_PATTERN = (
    r"(?<=no matches found: )(?:(?P<option>-\S+)|(?P<query>\S*\?\w+=\S*)|(?P<brackets>\S*[\[(]\S*)|(?P<wildcard>\S+))"
)
# BSD sed takes the file after `-i SCRIPT` for the script, so its error message depends on the file's name.
_SED_FILE_PATTERN = r"""(?<=^sed: 1: )"(?!s/)(?:[\w.@-]*/)*[\w.@-]*(?:\.[A-Za-z]\w*| \.{3})": .*"""
# A stale build of one module lacks whichever export was added last.
_MISSING_EXPORT_PATTERN = r"(?<=Export named )'\w+'(?= not found in module)|(?<=does not provide an export named )'\w+'"
# The file that imports a missing package does not determine the fix.
_IMPORTER_PATTERN = r"(Cannot find (?:module|package) '(?![./])[^'\n]+' (?:imported )?from )\S+"
# A surplus operand, unlike a rejected flag, has one fix whatever it is. So do the gems that Bundler has not installed.
_INTERCHANGEABLE_NAME_PATTERNS = {
    "unexpected argument '": r"(?<=unexpected argument )'[^-'\n][^'\n]*'(?= found)",
    " in locally installed gems": r"(?<=Could not find ).+(?= in locally installed gems)",
}
_SUBSTITUTION_ERROR_PATTERN = r"(?<=command not found: )\S+|(?<!\S)\S+(?=: command not found)"


def mask_echoed_arguments(text: str, command: str, *, is_usage_error: bool) -> str:
    """Return `text` with a placeholder for each argument of `command` that it repeats and that is not its subject."""
    if is_usage_error and "`" in command:
        # The shell ran a word between backticks, so the word is not a missing command.
        text = re.sub(_SUBSTITUTION_ERROR_PATTERN, _PLACEHOLDER, text)
    text = _mask_known_forms(text)
    arguments = set(re.split(r"""[\s'",=:]+""", command)[1:])
    return _mask_names(text, {name for name in _find_names(text)[:_MAX_NAME_COUNT] if name in arguments})


def build_masked_variants(text: str) -> list[str]:
    """Return the texts that `mask_echoed_arguments` may produce from `text`, whose command is unknown."""
    text = _mask_known_forms(text[:_MAX_TEXT_LENGTH])
    names = _find_names(text)[:_MAX_NAME_COUNT]
    return [_mask_names(text, set(subset)) for size in range(len(names) + 1) for subset in combinations(names, size)]


def _mask_known_forms(text: str) -> str:
    """Mask the parts that never determine the fix. An argument that zsh failed to expand keeps its kind, which does."""
    if "no matches found: " in text:
        text = re.sub(_GLOB_PATTERN, lambda match: f"{_PLACEHOLDER} {match.lastgroup}", text)
    if "Cannot find " in text:
        text = re.sub(_IMPORTER_PATTERN, rf"\1{_PLACEHOLDER}", text)
    for keyword, pattern in _INTERCHANGEABLE_NAME_PATTERNS.items():
        if keyword in text:
            text = re.sub(pattern, _PLACEHOLDER, text)
    if text.startswith("sed: 1: "):
        text = re.sub(_SED_FILE_PATTERN, f"{_PLACEHOLDER} read as a script", text)
    return re.sub(_MISSING_EXPORT_PATTERN, _PLACEHOLDER, text) if "xport named " in text else text


def _find_names(text: str) -> list[str]:
    names = [name for line in text[:_MAX_TEXT_LENGTH].split("\n") for name in _find_line_names(line)]
    return [name for name in dict.fromkeys(names) if name[0] != "-" and "://" not in name]


# The occurrences of an error share most of their lines.
@lru_cache(maxsize=4096)
def _find_line_names(line: str) -> tuple[str, ...]:
    names = tuple(match[match.lastindex or 0] for match in re.finditer(_ARGUMENT_PATTERN, line))
    return () if names and _has_subject(re.sub(_ARGUMENT_PATTERN, "", line).lower()) else names


def _has_subject(line: str) -> bool:
    has_phrase = line.endswith(": not found") or any(phrase in line for phrase in _SUBJECT_PHRASES)
    return has_phrase or not _SUBJECT_WORDS.isdisjoint(re.findall(r"\w+", line))


def _mask_names(text: str, names: set[str]) -> str:
    for name in sorted(names, key=lambda name: (-len(name), name)):
        pieces = text.split(name)
        text = pieces[0]
        for piece in pieces[1:]:
            is_inside_word = text[-1:].isalnum() or piece[:1].isalnum()
            text += (name if is_inside_word else _PLACEHOLDER) + piece
    return text
