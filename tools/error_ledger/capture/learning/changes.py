"""`Change`, and the comparison of a failed shell step with a later one."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from enum import IntEnum
from typing import NamedTuple

from error_ledger.capture.learning.error_terms import ErrorTerms
from error_ledger.capture.learning.invocations import (
    LOCATION_FLAGS,
    Invocation,
    get_subcommands,
    is_bare_word,
    is_flag,
    is_help_request,
    is_inspection,
    is_path,
    is_program_lookup,
    is_same_operation,
)
from error_ledger.core.shell import get_program_name, is_code_check, is_read_only, unquote_word
from error_ledger.fingerprint.error_lines import SHELL_PREFIX_PATTERN

_MAX_PREFIX_LENGTH = 4
_MAX_UNNAMED_EDITS = 3
_MAX_COMPARED_LENGTH = 400
_SHELL_ERROR_PATTERN = (
    r"no matches found|no match\b|bad pattern|unmatched|parse error|syntax error|unexpected eof|bad substitution"
    r"|event not found|unknown file attribute|number expected|unknown sort specifier|missing end of string|= not found"
)
_MISSING_PATH_PATTERN = r"no such file|cannot access|can't (?:open|read)|does not exist"
_LOCATION_PATTERN = rf"{_MISSING_PATH_PATTERN}|not f[io]u?nd|missing|enoent|not a git|did not match|\bno \w+|director"
_MISSING_TARGET_PATTERN = r"missing script|script not found|no rule to make target"
_TIMEOUT_PATTERN = r"timed out|timeout|background"
_CURL_FAIL_PATTERN = r"-[A-Za-z]*f[A-Za-z]*$|--fail"
_QUOTE_PHRASE = "quote the argument, so that the shell does not expand it"
_PROGRAM_FAMILIES = (
    r"python[\d.]*|py|pip[\d.]*|pipx|uvx?|poetry|pytest",
    r"npm|pnpm|yarn|bunx?|p?npx|node|tsx|ts-node|deno",
    r"(?:ba|z|da)?sh",
    r"[eg]?grep|rg",
    r"docker(?:-compose)?|podman",
    r"curl|wget",
    r"g?sed|perl",
)
# Without one of these prefixes, a command acts on another machine.
_REMOTE_LAUNCHERS = ("ssh", "docker", "podman", "kubectl")
# These run the program or script that directly follows them.
_INTERPRETER_PATTERN = r"source|\.|py|node|tsx|ts-node|deno|bun|yarn|pnp[mx]|ruby|perl|php|doas|winpty|wsl|caffeinate"
_LAUNCH_WORD_PATTERN = r"(?:.*[-_/])?(?:run|exec)(?:\.sh)?|x|dlx|-m|arch|nix"
# With one of these words, a command acts on a program or a file instead of running it.
_MANAGEMENT_WORDS = frozenset({"install", "i", "add", "remove", "uninstall", "rm", "chmod", "touch", "mv", "cp", "man"})


class Evidence(IntEnum):
    """How strongly a change is tied to the error."""

    ALTERNATIVE = 1  # circumstantial, as when another program or tool did the same job
    SEQUENCE = 2  # it is the only difference between the failure and the success
    NAMED = 3  # the error names what changed


class Change(NamedTuple):
    """What differed in a retry. `phrase` has a `{}` for each item of `terms`, which are not yet redacted."""

    evidence: Evidence
    phrase: str
    terms: Sequence[str] = ()


def join_changes(changes: Sequence[Change]) -> Change:
    """Return one change that has the edits of `changes` with the strongest evidence."""
    evidence = max(change.evidence for change in changes)
    strongest = [change for change in changes if change.evidence == evidence]
    terms = [term for change in strongest for term in change.terms]
    return Change(evidence, " and ".join(change.phrase for change in strongest), terms)


def compare_steps(old: Invocation, new: Invocation, error: ErrorTerms) -> list[Change] | None:
    """Return what changed from `old` to `new`: nothing for the same command, and None if `new` is not a retry."""
    is_unrelated = get_program_name(old.values[0]) not in new.call.command and set(old.values).isdisjoint(new.values)
    if is_unrelated or (is_help_request(new) and not is_help_request(old)):
        return None
    if _ignores_failure(old, new) or _switches_to_check(old, new):
        return None
    if shell_change := _compare_quoting(old, new, error) or _compare_variable_names(old, new, error):
        return [shell_change]
    word_changes = [] if old.values == new.values else _compare_words(old, new, error)
    if word_changes is None:
        return None
    return [*word_changes, *_compare_context(old, new, error)]


def _ignores_failure(old: Invocation, new: Invocation) -> bool:
    """Return whether `new` has options with which the failure of `old` exits with 0."""
    if new.values[0] == "curl":
        old_fails, new_fails = (
            any(re.match(_CURL_FAIL_PATTERN, value) for value in step.values) for step in (old, new)
        )
        return old_fails and not new_fails
    return new.values[0] == "make" and bool({"-i", "--ignore-errors"}.intersection(new.values) - set(old.values))


def _switches_to_check(old: Invocation, new: Invocation) -> bool:
    """Return whether `new` passes to a linter or a compiler what `old` ran, as in `npx eslint build.js`."""
    if not (old.step and new.step and new.step.argv) or new.step.argv[0] in old.values:
        return False
    return is_code_check(new.step.text) and not is_code_check(old.step.text)


def is_guessed_path(failed: Invocation, error: ErrorTerms) -> bool:
    """Return whether `failed` tried to read a file that does not exist, which says nothing about the next guess."""
    if failed.step and not (is_read_only(failed.step) and error.has_pattern(rf"(?m)^{re.escape(failed.values[0])}: ")):
        return False
    return (bool(failed.step) or any(map(is_path, map(str, failed.parameters.values())))) and error.has_pattern(
        _MISSING_PATH_PATTERN
    )


def is_corrected_value(old: str, new: str) -> bool:
    """Return whether `new` is another spelling or location of `old`, and not another object of the same kind."""
    if re.sub(r"\d", "", old) == re.sub(r"\d", "", new):
        return False
    if old.replace("master", "main") == new.replace("master", "main"):
        return True
    if is_path(old) and is_path(new):
        return old.rstrip("/").rpartition("/")[2].lower() == new.rstrip("/").rpartition("/")[2].lower()
    return bool(re.search(rf"[:/@_-]{re.escape(old)}$", new)) or _compute_similarity(old.lower(), new.lower()) >= 0.8


def _compute_similarity(old: Sequence[str], new: Sequence[str]) -> float:
    return SequenceMatcher(None, old[:_MAX_COMPARED_LENGTH], new[:_MAX_COMPARED_LENGTH], autojunk=False).ratio()


def _split_tokens(value: str) -> list[str]:
    return re.findall(r"\\.|[\w-]+|\S", value)


def _compare_context(old: Invocation, new: Invocation, error: ErrorTerms) -> Iterator[Change]:
    if unquote_word(old.directory) != unquote_word(new.directory):
        evidence = Evidence.SEQUENCE if error.has_pattern(_LOCATION_PATTERN) else Evidence.ALTERNATIVE
        evidence = Evidence.NAMED if error.has_pattern(r"\bcd:") else evidence
        if new.directory:
            yield Change(evidence, "run it from {}", [new.directory])
        else:
            yield Change(evidence, "remove the {}", ["cd"])
    old_names, new_names = ({item.partition("=")[0]: item for item in step.variables} for step in (old, new))
    for name in sorted(old_names | new_names):
        if old_names.get(name) != new_names.get(name):
            evidence = Evidence.NAMED if error.has_term(name) else Evidence.SEQUENCE
            yield Change(evidence, "set {}" if name in new_names else "do not set {}", [name])
    if old.is_sandboxed and not new.is_sandboxed:
        yield Change(Evidence.NAMED, "run it outside the sandbox, with escalated permissions")
    if error.has_pattern(_TIMEOUT_PATTERN):
        if new.is_background and not old.is_background:
            yield Change(Evidence.NAMED, "run it in the background")
        elif new.timeout > old.timeout:
            yield Change(Evidence.NAMED, "raise the tool's timeout")


def _compare_quoting(old: Invocation, new: Invocation, error: ErrorTerms) -> Change | None:
    """Return a change if the shell interpreted an argument of `old` that `new` protects."""
    if not is_same_operation(old.values, new.values):
        return None
    old_text, new_text = (step.step.text if step.step else "" for step in (old, new))
    if _has_active_backtick(old_text) and error.has_pattern(rf"not found|no such file|{_SHELL_ERROR_PATTERN}"):
        is_same_text = _compute_similarity(_split_tokens(old_text), _split_tokens(new_text)) >= 0.6
        if "-file" in new_text and "-file" not in old_text:
            return Change(Evidence.NAMED, "pass text that has backticks in a file, so that the shell does not run it")
        if (is_same_text or "<<" in new_text) and not _has_active_backtick(new_text):
            return Change(Evidence.NAMED, "use single quotes, or escape backticks, in text that the shell must not run")
    if "!" in old_text and "<<" in new_text and error.has_pattern(r"\\!|line continuation|unicode escape"):
        return Change(Evidence.NAMED, "pass the script in a quoted here-document, so that {} is not escaped", ["!"])
    is_shell_error = error.has_pattern(rf"(?:{SHELL_PREFIX_PATTERN}|fish:).*(?:{_SHELL_ERROR_PATTERN})")
    for word, value in zip(new.words, new.values, strict=True):
        if word == value or word in old.words:
            continue
        # An unquoted parenthesis or space splits the argument, so it is searched for in the whole command.
        is_newly_quoted = value in old.values or (
            re.search(r"[][()?*&<> ]", value) and f" {value}" in old.call.command and word not in old.call.command
        )
        if is_newly_quoted and (is_shell_error or " ".join(old.values) == " ".join(new.values)):
            quoted_before = any(f"{quote}{value}{quote}" in old.words for quote in "'\"")
            style = "single" if word[0] == "'" else "double"
            return Change(Evidence.NAMED, f"use {style} quotes" if quoted_before else _QUOTE_PHRASE)
        # The retry may use another path or URL that has the same special character.
        special_characters = set(re.findall(r"[][(?*]", value))
        if is_shell_error and special_characters & {c for subject in error.subjects for c in subject if "/" in value}:
            return Change(Evidence.NAMED, _QUOTE_PHRASE)
    return None


def _compare_variable_names(old: Invocation, new: Invocation, error: ErrorTerms) -> Change | None:
    """Return a change if `new` is the script of `old` without the assignment to a read-only variable."""
    match = re.search(r"read-only variable: (\w+)", error.text)
    if not match or re.search(rf"(?<![\w-]){match[1]}=|\bfor {match[1]}\b", new.call.command):
        return None
    is_same_script = _compute_similarity(_split_tokens(old.call.command), _split_tokens(new.call.command)) >= 0.6
    return Change(Evidence.NAMED, "rename the read-only variable {}", [match[1]]) if is_same_script else None


def _has_active_backtick(text: str) -> bool:
    segments = re.findall(r"""(?s)\\.|'[^']*'|("(?:[^"\\]|\\.)*+"|`)""", text)
    return any(re.search(r"(?<!\\)`", segment) for segment in segments)


def _compare_words(old: Invocation, new: Invocation, error: ErrorTerms) -> list[Change] | None:
    old_values, new_values, changes = old.values, new.values, []
    if old_values[0] != new_values[0]:
        if not (alignment := _align_programs(old, new, error)):
            return None
        program_change, old_values, new_values = alignment
        changes.append(program_change)
    if not is_same_operation(old_values, new_values):
        subcommand_change = None if changes else _compare_subcommands(old, new, error)
        return [subcommand_change] if subcommand_change else None
    argument_changes, has_other_operands = _compare_arguments(old_values, new_values, error)
    if any(change.evidence == Evidence.NAMED for change in argument_changes):
        # A program names itself in its messages, which does not make its prefix the cause.
        return argument_changes
    changes += argument_changes
    if any(change.evidence == Evidence.NAMED for change in changes):
        return changes
    return None if has_other_operands or len(changes) > _MAX_UNNAMED_EDITS else changes


def _align_programs(
    old: Invocation, new: Invocation, error: ErrorTerms
) -> tuple[Change, Sequence[str], Sequence[str]] | None:
    """Return the change of the program or its prefix, and both commands with that difference removed."""
    old_values, new_values = old.values, new.values
    old_program, new_program = get_program_name(old_values[0]), get_program_name(new_values[0])
    if is_program_lookup(new):
        return None
    evidence = Evidence.NAMED if error.has_term(old_program) else Evidence.SEQUENCE
    if old_program == new_program:
        return Change(evidence, "run it as {}", new_values[:1]), old_values, [old_values[0], *new_values[1:]]
    if new_values[0] in old_values[1 : _MAX_PREFIX_LENGTH + 1]:
        if old_program in _REMOTE_LAUNCHERS:
            return None
        index = old_values.index(new_values[0])
        evidence = Evidence.NAMED if error.has_term(new_values[0]) else evidence
        return Change(evidence, "remove the {} prefix", [old_program]), old_values[index:], new_values
    if _MANAGEMENT_WORDS.intersection(new_values[:3]) - set(old_values) or is_inspection(new) > is_inspection(old):
        return None
    if old_program in (names := list(map(get_program_name, new_values[: _MAX_PREFIX_LENGTH + 1]))):
        index = names.index(old_program)
        if not _runs_program(new, index, old_values[1:]):
            return None
        return Change(evidence, "prefix it with {}", [" ".join(new_values[:index])]), old_values, new_values[index:]
    # `python3` and `gtimeout` are variants of a program, but `cargo` is not one of `go`.
    is_variant = bool(re.fullmatch(rf"g?{re.escape(old_program)}(?:-?[\d.]+)?", new_program))
    is_related = is_variant or any(
        re.fullmatch(family, old_program) and re.fullmatch(family, new_program) for family in _PROGRAM_FAMILIES
    )
    is_missing = evidence == Evidence.NAMED and error.has_pattern(r"not found|not recognized")
    if not is_related and not (is_missing and _can_substitute(old_values, new_values)):
        return None
    # The programs end at the first word that both commands have: `npx vite`, `pnpm exec vite`.
    for new_index, value in enumerate(new_values[1:_MAX_PREFIX_LENGTH], 1):
        if value in old_values[1:3] and (is_related or value != "run"):
            old_index = old_values.index(value)
            prefixes = (new_values[:new_index], old_values[:old_index])
            programs = [" ".join(word for word in prefix if word == "-m" or not is_flag(word)) for prefix in prefixes]
            change = Change(evidence, "use {} instead of {}", programs)
            return change, ["", *old_values[old_index:]], ["", *new_values[new_index:]]
    if is_related and evidence == Evidence.NAMED and old_program in new_program:
        return Change(evidence, "use {} instead of {}", [new_program, old_program]), [""], [""]
    return None


def _can_substitute(old_values: Sequence[str], new_values: Sequence[str]) -> bool:
    """Return whether an unrelated program may do the same job, unlike `ping db` for `psql -h db -c 'select 1'`."""
    old_operands, new_operands = (
        [value for value in values[1:] if not is_flag(value)] for values in (old_values, new_values)
    )
    # The alternatives to a family's program are known, so one shared word is a coincidence: `pnpm build`, `mkdir build`
    has_family = any(re.fullmatch(family, get_program_name(old_values[0])) for family in _PROGRAM_FAMILIES)
    return old_operands == new_operands[-len(old_operands) :] and len(old_operands) > has_family


def _runs_program(invocation: Invocation, index: int, old_arguments: Sequence[str]) -> bool:
    """Return whether the word at `index` is run, unlike the operand in `file ./deploy.sh` or `dpkg -l jq`."""
    values = invocation.values
    return bool(
        not set(old_arguments).isdisjoint(values[index + 1 :])
        or (invocation.step and invocation.step.argv[:1] == [get_program_name(values[index])])
        or re.fullmatch(_INTERPRETER_PATTERN, get_program_name(values[index - 1]))
        or any(re.fullmatch(_LAUNCH_WORD_PATTERN, value) for value in values[:index])
    )


def _compare_subcommands(old: Invocation, new: Invocation, error: ErrorTerms) -> Change | None:
    """Return a change if `new` inserts a subcommand, or corrects the one that `error` names."""
    edits = [edit for edit in SequenceMatcher(None, old.values, new.values).get_opcodes() if edit[0] != "equal"]
    _, old_start, old_end, new_start, new_end = edits[0]
    removed, added = old.values[old_start:old_end], new.values[new_start:new_end]
    if len(edits) > 1 or max(len(removed), len(added)) > 2 or not all(map(is_bare_word, [*removed, *added])):
        return None
    if not any(map(error.has_term, removed or old.values[old_end : old_end + 1])):
        return None
    if not removed and not _MANAGEMENT_WORDS.intersection(added) and is_inspection(new) <= is_inspection(old):
        return Change(Evidence.NAMED, "add {} after {}", [" ".join(added), old.values[old_start - 1]])
    has_same_operands = any(not is_flag(value) for value in old.values[old_end:])
    is_rejected = error.has_pattern(r"unknown|unrecognized|invalid|not an? |no such|missing|not found|renamed")
    is_similar = _compute_similarity(" ".join(removed), " ".join(added)) >= 0.7
    if removed and is_rejected and (is_similar or (has_same_operands and is_inspection(new) <= is_inspection(old))):
        if not added:
            return Change(Evidence.NAMED, "remove {}", [" ".join(removed)])
        return Change(Evidence.NAMED, "use {} instead of {}", [" ".join(added), " ".join(removed)])
    return None


class _Argument(NamedTuple):
    flag: str  # the flag itself, or the flag that precedes this value
    value: str  # "" for the flag itself


def _split_arguments(values: Sequence[str]) -> list[_Argument]:
    arguments, flag = [], ""
    for value in values[1:]:
        if is_flag(value):
            flag, separator, value = value.partition("=")
            arguments.append(_Argument(flag, ""))
            if not separator:
                continue
        arguments.append(_Argument(flag, value))
        flag = ""
    return arguments


def _compare_arguments(
    old_values: Sequence[str], new_values: Sequence[str], error: ErrorTerms
) -> tuple[list[Change], bool]:
    """Return the changes of flags and of named values, and whether other operands differ."""
    old_arguments, new_arguments = _split_arguments(old_values), _split_arguments(new_values)
    removed_flags, removed_values = _subtract_arguments(old_arguments, new_arguments)
    added_flags, added_values = _subtract_arguments(new_arguments, old_arguments)
    changes = list(_compare_flags(removed_flags, added_flags, error))
    other_values = [argument for argument in removed_values if argument.flag not in removed_flags]
    retains_operand = any(argument.value not in ("", *get_subcommands(old_values)) for argument in new_arguments)
    for argument in other_values.copy():
        if change := _compare_values(argument, added_values, error, retains_operand=retains_operand):
            changes.append(change)
            other_values.remove(argument)
    extra_values = [argument.value for argument in added_values if argument.flag not in added_flags]
    if extra_values and not removed_values and not changes and len(extra_values) <= 2:
        flag = added_values[0].flag
        terms = [" ".join(extra_values), *filter(None, [flag])]
        return [Change(Evidence.SEQUENCE, "add {} after {}" if flag else "add {}", terms)], False
    distinct_changes = [change for index, change in enumerate(changes) if change not in changes[:index]]
    return distinct_changes, bool(other_values or (extra_values and not changes))


def _subtract_arguments(arguments: list[_Argument], others: list[_Argument]) -> tuple[list[str], list[_Argument]]:
    """Return the flags and the values of `arguments` that `others` lacks."""
    other_values = {argument.value for argument in others}
    flags = [argument.flag for argument in arguments if not argument.value and argument not in others]
    values = [argument for argument in arguments if argument.value and argument.value not in other_values]
    return list(dict.fromkeys(flags)), values


def _compare_flags(removed: list[str], added: list[str], error: ErrorTerms) -> Iterator[Change]:
    rejected = list(filter(error.has_term, removed))
    if len(rejected) == 1 and len(added) == 1:
        yield Change(Evidence.NAMED, "drop {} and use {}", [*rejected, *added])
        return
    for verb, flags in (("drop", removed), ("add", added)):
        for flag in flags:
            is_named = error.has_term(flag) or (flag in LOCATION_FLAGS and error.has_pattern(_MISSING_TARGET_PATTERN))
            yield Change(Evidence.NAMED if is_named else Evidence.SEQUENCE, verb + " {}", [flag])


def _compare_values(
    old: _Argument, candidates: list[_Argument], error: ErrorTerms, *, retains_operand: bool
) -> Change | None:
    """Return the change of a value that `error` names in whole or in part, or of a flag's number."""
    if error.has_term(old.value):
        for new in candidates:
            if is_corrected_value(old.value, new.value):
                if is_path(old.value):
                    return Change(Evidence.NAMED, "correct the path ({})", [new.value])
                return Change(Evidence.NAMED, "use {} instead of {}", [new.value, old.value])
            if old.flag.startswith("--") and old.flag == new.flag:
                return Change(Evidence.NAMED, "change {} to {}", [old.flag, new.value])
        if not candidates and retains_operand:
            return Change(Evidence.NAMED, "drop the argument that the error names ({})", [old.value])
        return None
    return next(filter(None, (_compare_parts(old, new, error) for new in candidates)), None)


def _compare_parts(old: _Argument, new: _Argument, error: ErrorTerms) -> Change | None:
    """Return the change inside a list, pattern or query, or of the value of a long flag."""
    old_tokens, new_tokens = _split_tokens(old.value), _split_tokens(new.value)
    is_same_long_flag = len(old.flag) > 4 and old.flag == new.flag
    if is_same_long_flag and old.value.isdigit() and new.value.isdigit():
        return Change(Evidence.SEQUENCE, "change {} ({})", [old.flag, new.value])
    rejected = [token for token in old_tokens if token in error.subjects and token not in new_tokens]
    is_list = "," in old.value
    has_parts = (is_list or len(old_tokens) > 3) and not is_path(old.value)
    if rejected and has_parts and _compute_similarity(old_tokens, new_tokens) >= 0.4:
        if is_list and old.flag.startswith("--"):
            return Change(Evidence.NAMED, "drop the field that the error names from {} ({})", [old.flag, rejected[0]])
        if len(added := set(new_tokens) - set(old_tokens)) == 1:
            return Change(Evidence.NAMED, "use {} instead of {}", [*added, rejected[0]])
        return Change(Evidence.NAMED, "remove {} from the argument", rejected[:1])
    # Some clients' shells put a backslash before every "!".
    if "!" in old.value and "!" not in new.value and error.has_pattern(r"\\!|parse|syntax|unexpected"):
        return Change(Evidence.NAMED, "avoid {} in the argument", ["!"])
    if is_same_long_flag and error.has_term(old.flag.lstrip("-")):
        return Change(Evidence.SEQUENCE, "change {} to {}", [old.flag, new.value])
    return None
