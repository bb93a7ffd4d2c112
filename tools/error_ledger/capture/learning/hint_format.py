"""The text of a hint: redacted, and without prompts or the paths and arguments of one session."""

import re
from collections.abc import Collection, Sequence

from error_ledger.capture.findings.finding import sanitize_error_text
from error_ledger.capture.learning.changes import Change
from error_ledger.capture.learning.invocations import Invocation, is_path
from error_ledger.capture.learning.tool_changes import TEXT_PARAMETERS
from error_ledger.core.hints import CHANGE_PREFIX, EDIT_PREFIX, ELIDED_TEXT, PATH_PLACEHOLDER, ROOT_PLACEHOLDER
from error_ledger.core.shell import get_program_name, unquote_word
from error_ledger.utils.text import format_single_line

_MAX_STEP_LENGTH = 300
_MAX_WORD_LENGTH = 120
_MAX_SPACED_WORD_LENGTH = 50
_MAX_PARAMETER_COUNT = 6
_HOME_PATTERN = r"(?<![\w.~/-])(?:/home|/Users|[A-Za-z]:[\\/]Users)[\\/][^\\/\s'\"]+"
_PROSE_PATTERN = r"(?i)(?:^|\s)[a-z']+[,.]?\s+[a-z']+|[^\x00-\x7f]|\n|<<"
_INTERPRETER_PATTERN = r"python[\d.]*|node|bun|deno|tsx|(?:ba|z)?sh|ruby|perl|php|source|\.|run"
# Not a URL, a package pattern such as ./..., or a two-part name such as origin/main.
_FILE_PATTERN = r"^(?!.*://|.*\.{3}$|@)(?:[/~.]|.*/.*/|.*\.[A-Za-z]\w*$)"
_TEXT_FLAGS = frozenset({"-m", "--message", "--body", "--title", "--prompt", "--description", "--system-prompt"})
_AGENT_PROGRAMS = frozenset({"claude", "codex", "gemini", "kimi", "opencode", "aider", "llm", "ollama", "copilot"})


class HintFormatter:
    """Formats the steps of one hint. `root` is the session's first working directory."""

    def __init__(self, invocations: Sequence[Invocation], root: str) -> None:
        self._root = root.rstrip("/")
        # Some secrets are recognized only by the flag or name before them, which a quoted term does not include.
        texts = {invocation.call.command or _serialize_parameters(invocation) for invocation in invocations}
        self._redactions = [(text, sanitize_error_text(text, limit=len(text) * 4 + 100)) for text in texts]

    def format_change(self, setup_lines: Sequence[str], change: Change | None) -> str:
        """Format the last line of a hint. Two hints agree if these lines do, so set-up steps take precedence."""
        if setup_lines or not change:
            actions = [line if line.startswith(EDIT_PREFIX) else f"run `{line}`" for line in setup_lines]
            return f"{CHANGE_PREFIX}{' and '.join(actions)} first"
        terms = [f"`{self._format_term(term)}`" for term in change.terms]
        phrase = change.phrase.format(*terms).replace(f"`{ROOT_PLACEHOLDER}`", "the project root")
        return CHANGE_PREFIX + _sanitize_step(phrase)

    def format_setup_step(self, invocation: Invocation) -> str:
        if not (invocation.step or invocation.call.written_paths):
            return self._format_tool_call(invocation, invocation)
        if not invocation.step:
            paths = [self._generalize_path(str(path)) for path in invocation.call.written_paths]
            return _sanitize_step(EDIT_PREFIX + ", ".join(path.removeprefix(f"{ROOT_PLACEHOLDER}/") for path in paths))
        targets = [target for target in invocation.step.redirections if re.match(r">>?[^&]", target)]
        targets = [self._format_word(target) for target in targets if not target.endswith("/dev/null")]
        source = f"{self.format_setup_step(invocation.source)} | " if invocation.source else ""
        return _sanitize_step(source + " ".join([self._format_command(invocation, (), invocation.variables), *targets]))

    def format_retry(self, invocation: Invocation, failed: Invocation) -> str:
        """Format the call that passed, with a placeholder for each file operand that did not change."""
        if not invocation.step:
            return self._format_tool_call(invocation, failed)
        unchanged_words = [*failed.words, *failed.parameters.values()]
        variables = [variable for variable in invocation.variables if variable not in failed.variables]
        text = self._format_command(invocation, unchanged_words, variables)
        text = " ".join([text, *[word for word in invocation.step.redirections if re.match(r"<<[^<]", word)]])
        if invocation.directory and invocation.directory != failed.directory and failed.step:
            text = f"cd {self._format_word(invocation.directory)} && {text}"
        return _sanitize_step(text)

    def _format_command(self, step: Invocation, unchanged_words: Collection[object], variables: Sequence[str]) -> str:
        words = [self._format_word(variable) for variable in variables]
        runs_agent = any(get_program_name(value) in _AGENT_PROGRAMS for value in step.values[:3])
        for previous, word, value in zip(["", *step.values], step.words, step.values, strict=False):
            is_program = not previous or re.fullmatch(_INTERPRETER_PATTERN, get_program_name(previous))
            is_file = (
                is_path(value)
                and previous != "api"
                and (word == value or value[0] == "/")
                and re.search(_FILE_PATTERN, value)
            )
            is_prompt = runs_agent and previous and (word != value or previous in ("-p", "exec", "--prompt"))
            if is_prompt or (previous in _TEXT_FLAGS and word != value):
                words.append(_elide_word(word))
            elif is_file and not is_program and word in unchanged_words:
                words.append(PATH_PLACEHOLDER)
            else:
                words.append(self._format_word(word))
        return re.sub(f"(?: {PATH_PLACEHOLDER})+", f" {PATH_PLACEHOLDER}", " ".join(words))

    def _format_tool_call(self, invocation: Invocation, failed: Invocation) -> str:
        parameters = []
        for name, value in list(invocation.parameters.items())[:_MAX_PARAMETER_COUNT]:
            is_unchanged = value in failed.parameters.values()
            if name in TEXT_PARAMETERS or isinstance(value, list | dict):
                text = ELIDED_TEXT
            elif isinstance(value, str) and is_unchanged:
                text = PATH_PLACEHOLDER if is_path(value) else ELIDED_TEXT
            else:
                text = self._format_word(value) if isinstance(value, str) else str(value).lower()
            parameters.append(f"{name}={text}")
        return _sanitize_step(f"{invocation.call.name}({', '.join(parameters)})")

    def _format_term(self, term: str) -> str:
        """Format one word, or the bare words that name a program and its subcommands."""
        is_operation = term.count(" ") < 4 and not any(
            f"{quote}{term}" in text for text, _ in self._redactions for quote in "'\""
        )
        return " ".join(map(self._format_word, term.split(" "))) if is_operation else self._format_word(term)

    def _format_word(self, word: str) -> str:
        value = unquote_word(word)
        is_spaced = " " in value and not value.startswith(("/", "~"))
        max_length = _MAX_SPACED_WORD_LENGTH if is_spaced else _MAX_WORD_LENGTH
        generalized = self._generalize_path(word)
        is_text = re.search(_PROSE_PATTERN, value) and (is_spaced or not is_path(value))
        if len(generalized) > max_length or is_text:
            return _elide_word(word)
        if any(redacted.count(word) < text.count(word) and word not in redacted for text, redacted in self._redactions):
            name = re.match(r"-{0,2}[A-Za-z_][\w-]*=", word)
            return f"{name[0] if name else ''}[REDACTED]"
        return generalized

    def _generalize_path(self, word: str) -> str:
        if self._root.count("/") + self._root.count("\\") > 1 and not re.fullmatch(_HOME_PATTERN, self._root):
            word = re.sub(rf"(?<![\w./-]){re.escape(self._root)}(?![\w.-])", ROOT_PLACEHOLDER, word)
        return re.sub(_HOME_PATTERN, "$HOME" if word.startswith('"') else "~", word)


def _serialize_parameters(invocation: Invocation) -> str:
    parameters = {} if invocation.call.written_paths else invocation.parameters
    return "\n".join(f"{name}={value}" for name, value in parameters.items() if name not in TEXT_PARAMETERS)


def _elide_word(word: str) -> str:
    """Replace the text of `word`. Keep a leading flag or variable name, and the kind of quotes."""
    match = re.match(r"""(-{0,2}[A-Za-z_][\w-]*=)?\$?(['"]?)""", word)
    assert match
    return f"{match[1] or ''}{match[2]}{ELIDED_TEXT}{match[2]}"


def _sanitize_step(text: str) -> str:
    return format_single_line(sanitize_error_text(text), _MAX_STEP_LENGTH)
