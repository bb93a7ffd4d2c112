"""`FixPattern`: the commands that the text of a fix asks for, as patterns that a session's steps can match."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from error_ledger.capture.learning.changes import compare_steps
from error_ledger.capture.learning.error_terms import ErrorTerms
from error_ledger.capture.learning.invocations import Invocation, is_inspection, parse_invocations
from error_ledger.clients.events import ToolCall
from error_ledger.core.hints import CHANGE_PREFIX, EDIT_PREFIX, ELIDED_TEXT, PATH_PLACEHOLDER, ROOT_PLACEHOLDER
from error_ledger.core.shell import unquote_word

_MAX_FIX_LENGTH = 2000
# These bound the backtracking of a pattern, whose text comes from the ledger.
_MAX_WILDCARD_COUNT = 2
_MAX_MATCHED_LENGTH = 500
# A private-use character, which the shell parser keeps in a word. It would read "<path>" as a redirection.
_PATH_MARKER = "\ue000"
_CLAUSE_SEPARATOR_PATTERN = r"\n|[.,:;!](?:\s|$)| - |\s(?:and|then|first|before|after|once|again|to|so)\b"
_NEGATION_PATTERN = (
    r"(?i)(?:instead of|rather than|\bnot|n't|never|avoid|without)(?: run| use| running| using)? (?:`[^`]*`|[^.,;\n]*)"
)
_ALTERNATIVE_PATTERN = r"(?i)\s\(?or\s"
_IMPERATIVE_PATTERN = (
    r"(?i)^(?:(?:just|please|always|fixed by|fixed with) )?(?:(?:re-?)?run(?:ning)?|ran|used?|try|execute) "
)
_PROSE_WORDS = frozenset(
    {"the", "a", "an", "is", "are", "was", "it", "its", "your", "this", "that", "of", "has", "not"}
)


class StepPattern(NamedTuple):
    step: Invocation

    def list_literal_words(self) -> list[str]:
        """Return words that occur in the text of every matching step."""
        return [value for value in self.step.values if re.fullmatch(r"[\w:-]+", value)]

    def matches_invocation(self, invocation: Invocation, *, compares_quotes: bool = False) -> bool:
        expected = self.step
        if not invocation.step:
            return False
        words = (expected.words, invocation.words) if compares_quotes else (expected.values, invocation.values)
        variable_names = {variable.partition("=")[0] for variable in invocation.variables}
        return (
            _match_text(" ".join(words[0]), " ".join(words[1]))
            and all(variable.partition("=")[0] in variable_names for variable in expected.variables)
            and (
                not expected.directory
                or _match_text(*(unquote_word(item.directory) for item in (expected, invocation)))
            )
        )


class FixPattern(NamedTuple):
    setup_steps: list[StepPattern]
    # The failing command in its changed form, or None if the fix leaves it unchanged.
    retry: StepPattern | None


def parse_fix_pattern(fix_text: str, failed: Invocation, error: ErrorTerms, root: str) -> FixPattern | None:
    """Return the pattern of a fix for the step `failed`, or None if a transcript could not show that it was applied."""
    text = fix_text[:_MAX_FIX_LENGTH].replace(ROOT_PLACEHOLDER, root or _PATH_MARKER)
    lines = text.replace(PATH_PLACEHOLDER, _PATH_MARKER).split("\n")
    if any(line.startswith(CHANGE_PREFIX) for line in lines):
        return _parse_hint([line for line in lines if not line.startswith(CHANGE_PREFIX)], failed)
    setup_steps, retry = [], None
    for step in _parse_steps(_extract_commands("\n".join(lines))):
        changes = compare_steps(failed, step, error)
        if changes:
            retry = StepPattern(step)
        elif changes is None and not is_inspection(step):
            setup_steps.append(StepPattern(step))
    return FixPattern(setup_steps, retry) if setup_steps or retry else None


def _parse_hint(lines: list[str], failed: Invocation) -> FixPattern | None:
    # An edit's content and an elided argument are unknown, so a matching step may have made another change.
    if len(lines) > 1:
        is_exact = not any(line.startswith(EDIT_PREFIX) or ELIDED_TEXT in line for line in lines[:-1])
        setup_steps = list(map(StepPattern, _parse_steps(lines[:-1])))
        return FixPattern(setup_steps, None) if is_exact and setup_steps else None
    steps = _parse_steps(line for line in lines if ELIDED_TEXT not in line)
    retry = StepPattern(steps[-1]) if steps else None
    # A change of the tool's own parameters, or a plain retry, leaves the command as it was.
    return FixPattern([], retry) if retry and not retry.matches_invocation(failed, compares_quotes=True) else None


def _parse_steps(commands: Iterable[str]) -> list[Invocation]:
    return [step for command in commands if command for step in parse_invocations(ToolCall("", "", command=command))]


def _extract_commands(text: str) -> list[str]:
    """Return the commands in a fix that someone wrote: its code spans, else the clauses that are not prose."""
    text = re.split(_ALTERNATIVE_PATTERN, re.sub(_NEGATION_PATTERN, "", text))[0]
    if not (clauses := re.findall(r"`+([^`]+)`+", text)):
        clauses = [re.sub(_IMPERATIVE_PATTERN, "", part.strip()) for part in re.split(_CLAUSE_SEPARATOR_PATTERN, text)]
    return [
        clause
        for clause in clauses
        if re.match(r"(?:[a-z.~/][^\s]*|[A-Z_]+=\S*) \S|\.{0,2}/|[\w-]+/\S+\.sh$", clause)
        and _PROSE_WORDS.isdisjoint(clause.split())
    ]


def _match_text(expected: str, actual: str) -> bool:
    wildcard_count = sum(map(expected.count, (_PATH_MARKER, "~", "$HOME")))
    if not 0 < wildcard_count <= _MAX_WILDCARD_COUNT or len(actual) > _MAX_MATCHED_LENGTH:
        return expected.removeprefix("./") == actual.removeprefix("./")
    pattern = re.escape(expected).replace(_PATH_MARKER, r"[^-\s]\S*(?: [^-\s]\S*)*")
    return bool(re.fullmatch(re.sub(r"\\~|\\\$HOME", r"\\S+", pattern), actual))
