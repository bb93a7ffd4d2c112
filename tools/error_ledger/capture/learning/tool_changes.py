"""The comparison of two calls of a tool that is not a shell, and of calls that use different programs or tools."""

import re
from collections.abc import Iterator, Sequence

from error_ledger.capture.learning.changes import Change, Evidence, is_corrected_value
from error_ledger.capture.learning.error_terms import ErrorTerms
from error_ledger.capture.learning.invocations import (
    Invocation,
    get_subcommands,
    is_bare_word,
    is_flag,
    is_help_request,
    is_http_request,
    is_inspection,
    is_path,
    is_program_lookup,
)
from error_ledger.core.shell import get_program_name, is_read_only

# These parameters hold prompts or file contents. They are neither compared nor shown.
TEXT_PARAMETERS = frozenset(
    {"prompt", "description", "message", "content", "text", "body", "args", "instructions", "question", "title"}
    | {"summary", "subject", "justification", "chars", "task", "input"}
)
_MAX_EDITS = 3
_JSON_TYPE_NAMES = {str: "a string", list: "an array", dict: "an object", bool: "a boolean"}
_MISSING_PROGRAM_PATTERN = (
    r"not found|not recognized|no such file|unknown|not installed|could not determine executable|missing script"
    r"|no rule to make target|no such command"
)
# Each matches the script names and the programs of one task.
_TASK_PATTERNS = (
    r"type-?check|check[:-]types|tsc(?::\w+)?|vue-tsc|mypy|pyright",
    r"lint(?::\w+)?|eslint|biome|oxlint|golangci-lint|clippy|flake8|pylint",
    r"tests?(?::\w+)?|vitest|jest|mocha|pytest|unittest|rspec|nextest",
    r"fmt|format|prettier|black|gofmt",
)
_UNSUPPORTED_PATTERN = r"deprecated|unknown|unsupported|not supported|no longer|unrecognized"


def compare_tool_calls(old: Invocation, new: Invocation, error: ErrorTerms) -> list[Change] | None:
    """Return what changed in the parameters: nothing for the same call, and None if `new` is not a retry."""
    if old.call.name != new.call.name or old.call.written_paths:
        return None
    old_values, new_values = old.parameters, new.parameters
    added, removed = sorted(new_values.keys() - old_values.keys()), sorted(old_values.keys() - new_values.keys())
    changes, has_other_target = [], False
    for name in sorted(old_values.keys() & new_values.keys()):
        if old_values[name] != new_values[name]:
            change = _compare_parameter(name, old_values[name], new_values[name], error)
            changes += [change] if change else []
            has_other_target = has_other_target or (not change and name != "description")
    if len(added) == len(removed) == 1 and old_values[removed[0]] == new_values[added[0]]:
        changes.append(Change(Evidence.NAMED, "use {} instead of {}", [*added, *removed]))
    else:
        for verb, names in (("drop", removed), ("add", added)):
            for is_named in (True, False):
                if group := [name for name in names if error.has_term(name) == is_named]:
                    evidence = Evidence.NAMED if is_named else Evidence.SEQUENCE
                    changes.append(Change(evidence, f"{verb} {' and '.join(['{}'] * len(group))}", group))
    if any(change.evidence == Evidence.NAMED for change in changes):
        return changes
    return None if has_other_target or len(changes) > _MAX_EDITS else changes


def _compare_parameter(name: str, old: object, new: object, error: ErrorTerms) -> Change | None:
    evidence = Evidence.NAMED if error.has_term(name) else Evidence.SEQUENCE
    if type(old) is not type(new):
        return Change(evidence, f"pass {{}} as {_JSON_TYPE_NAMES.get(type(new), 'a number')}", [name])
    if isinstance(old, bool):
        return Change(evidence, "change {} to {}", [name, str(new).lower()])
    if isinstance(old, int | float) and isinstance(new, int | float):
        is_quantity = evidence == Evidence.NAMED or re.search(r"(?i)limit|max|size|timeout|depth|count", name)
        is_identifier = re.search(r"(?i)id$|number", name)
        phrase = "lower {}" if new < old else "raise {}"
        return Change(evidence, phrase, [name]) if is_quantity and not is_identifier else None
    if name in TEXT_PARAMETERS or not (isinstance(old, str) and isinstance(new, str)) or is_path(old):
        return None
    is_option = evidence == Evidence.NAMED or re.search(r"(?i)type|mode|model|format|method", name)
    if (error.has_term(old) and is_corrected_value(old, new)) or (
        is_option and (error.has_term(old) or error.has_term(new))
    ):
        return Change(Evidence.NAMED, "change {} to {}", [name, new])
    return None


def compare_alternative(old: Invocation, new: Invocation, error: ErrorTerms) -> Change | None:
    """Return a change if `new` does the task of `old` with another program, subcommand or tool."""
    if new.call.written_paths or is_help_request(new) or is_program_lookup(new):
        return None
    old_name, new_name = _get_operation_name(old), _get_operation_name(new)
    if old_name == new_name:
        return None
    is_alternative = _is_shell_alternative(old, new, error) if old.step else _is_tool_alternative(old, new, error)
    return Change(Evidence.ALTERNATIVE, "use {} instead of {}", [new_name, old_name]) if is_alternative else None


def compare_unmatched_glob(
    call_steps: Sequence[Invocation], old: Invocation, new: Invocation, error: ErrorTerms
) -> Change | None:
    """Return a change if `new` avoids the glob of `old` that matched nothing. `call_steps` includes `old`."""
    match = re.search(r"no matches found: (\S*\*\S*)", error.text)
    if not (match and old.step and new.step):
        return None
    name_pattern = re.split("[/=]", match[1])[-1]
    if len(name_pattern) > 2 and any(f"{quote}{name_pattern}{quote}" in new.words for quote in "'\""):
        return Change(Evidence.ALTERNATIVE, "quote the glob, and let {} match it", new.values[:1])
    # The error skipped the next step, which now runs by itself.
    next_steps = call_steps[call_steps.index(old) + 1 :][:1] if old.step.operator == "&&" else ()
    if name_pattern not in new.call.command and any(step.values[:2] == new.values[:2] for step in next_steps):
        return Change(Evidence.ALTERNATIVE, "remove the {} step, whose glob matches nothing", old.values[:1])
    return None


def follows_hook_requirement(old: Invocation, new: Invocation, error: ErrorTerms) -> bool:
    """Return whether `new` is the call that a hook asked for. Any other change may only have evaded the hook."""
    if old.step and new.step:
        added_values = set(new.values) - set(old.values)
        return bool(added_values) and all(map(error.has_term, added_values))
    targets = [[value for value in _iter_string_parameters(step) if is_path(value)][:1] for step in (old, new)]
    return old.call.name == new.call.name and targets[0] == targets[1] and old.parameters != new.parameters


def _get_operation_name(invocation: Invocation) -> str:
    if not invocation.step:
        return invocation.call.name
    values = invocation.values
    subcommands = [] if is_read_only(invocation.step) else get_subcommands(values)
    return " ".join([get_program_name(values[0]), *subcommands])


def _is_shell_alternative(old: Invocation, new: Invocation, error: ErrorTerms) -> bool:
    if not new.step:
        return False
    old_operands = [value for value in old.values[1:] if not is_flag(value) and not is_bare_word(value)]
    new_segments = {segment for value in new.values for segment in (value, *re.split(r"[/=@?]", value))}
    if is_http_request(new) and is_inspection(old) == is_inspection(new):
        # A generic request for the same object, or for the same URL.
        identifiers = [value for value in old_operands if value.isdigit() or "://" in value]
        return error.has_pattern(_UNSUPPORTED_PATTERN) and not new_segments.isdisjoint(identifiers)
    is_missing = error.has_pattern(_MISSING_PROGRAM_PATTERN) and any(map(error.has_term, old.values[:3]))
    if is_missing and (task_pattern := _find_task_pattern(old)) and task_pattern == _find_task_pattern(new):
        return True
    missing_programs = [value for value in old.values[:3] if value in error.subjects or f"{value}: " in error.text]
    if not (missing_programs and error.has_pattern(_MISSING_PROGRAM_PATTERN)):
        return False
    if is_inspection(new) and not is_inspection(old):
        return False
    # The same program through another launcher, or another program with the same operands.
    launched_names = {get_program_name(value).partition(".")[0] for value in new.values[1:3] if "/" in value}
    is_launched = new.values[0] in ("node", "bun", "bash", "sh") and missing_programs[-1] in launched_names
    return is_launched or (
        missing_programs == old.values[:1]
        and is_inspection(old) == is_inspection(new)
        and len(old_operands) > 1 - is_inspection(old)
        and new_segments.issuperset(old_operands)
    )


def _find_task_pattern(invocation: Invocation) -> str | None:
    """Return the pattern of the standard development task that `invocation` runs, if any."""
    names = [get_program_name(value) for value in invocation.values[:4] if not is_flag(value)]
    if is_inspection(invocation) or not {"install", "add", "git", "mkdir", "rm"}.isdisjoint(names):
        return None
    return next(
        (task_pattern for task_pattern in _TASK_PATTERNS if any(re.fullmatch(task_pattern, name) for name in names)),
        None,
    )


def _is_tool_alternative(old: Invocation, new: Invocation, error: ErrorTerms) -> bool:
    old_values = list(_iter_string_parameters(old))
    if new.step and error.has_pattern(_MISSING_PROGRAM_PATTERN) and not is_inspection(new):
        # A missing skill or tool whose name is the subcommand that ran next.
        names = {re.split(r"[:/]", value)[-1] for value in old_values if error.has_term(value)}
        if not names.isdisjoint(new.values[:3]):
            return True
    if old.call.written_paths or error.has_pattern(r"does not exist|no such file|not found|\b404\b"):
        return False
    targets = {value.rstrip("/") for value in old_values if is_path(value)}
    new_values = new.values[1:] if new.step else _iter_string_parameters(new)
    return is_inspection(new) and any(value.rstrip("/*") in targets for value in new_values)


def _iter_string_parameters(invocation: Invocation) -> Iterator[str]:
    for name, value in invocation.parameters.items():
        if isinstance(value, str) and name not in TEXT_PARAMETERS:
            yield value
