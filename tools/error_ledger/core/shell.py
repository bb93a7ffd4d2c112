"""Parsing and classification of shell commands. Parsing is approximate, which is safe because nothing is executed."""

import re
from collections.abc import Iterator
from functools import lru_cache

from error_ledger.utils.named_tuple import NamedTuple

# A program name and its arguments, without quotes, redirections, variable assignments or wrappers such as `sudo`.
type Step = list[str]


class ShellStep(NamedTuple):
    """One simple command of a script."""

    text: str  # as written, except for here-document bodies
    words: list[str]  # as written, with quotes, assignments and wrappers, and without redirections
    argv: Step  # empty if the step only assigns variables
    redirections: list[str]
    operator: str  # what follows the step: "&&", "||", "|", "&", ";", "" at the end, or "$" for a substitution


_MAX_SCRIPT_LENGTH = 8000
_MAX_SHORT_SCRIPT_LENGTH = 400
_MAX_NESTING_DEPTH = 3
_MAX_SCORED_STEP_COUNT = 100
_SUBSTITUTION_PATTERN = r"\$\((?:[^()]++|\([^()]*+\))*+\)"
_QUOTED_PATTERN = r"""\$'(?:[^'\\]++|\\.)*+'|'[^']*+'|"(?:[^"\\]++|\\.)*+\""""
# zsh reads parentheses inside a path, as in app/(shop)/page.tsx, as part of a pattern.
_NESTED_PATTERN = rf"`[^`]*+`|{_SUBSTITUTION_PATTERN}|(?<=/)\([^\s()]*+\)|`"
_SHELL_KEYWORDS = frozenset({"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac"})
_SHELLS = frozenset({"bash", "sh", "zsh", "dash", "fish", "pwsh", "powershell", "cmd"})
_WRAPPER_PROGRAMS = _SHELLS | (
    {"sudo", "env", "time", "timeout", "nice", "nohup", "exec", "xargs", "command"}
    | {"npx", "bunx", "uvx", "uv", "poetry", "pipenv", "pipx", "pdm", "hatch", "bundle", "run"}
)
_PROBE_PROGRAMS = frozenset(
    {"grep", "egrep", "fgrep", "rg", "ag", "diff", "cmp", "test", "[", "[[", "which", "type", "command", "pgrep"}
    | {"pkill", "lsof", "where", "findstr", "select-string", "test-path", "get-command"}
)
_READ_ONLY_PROGRAMS = _PROBE_PROGRAMS | (
    {"cat", "head", "tail", "sed", "awk", "less", "nl", "ls", "find", "wc", "echo", "printf", "jq", "cut", "tr", "true"}
    | {"cd", "pwd", "sort", "uniq", "stat", "tree", "journalctl", "dmesg", "sleep", "ps", "dir", "get-content"}
    | {"get-childitem", "select-object", "where-object", "write-output", "write-host", "set-location"}
)
# The arguments that make one of those programs change files.
_WRITE_OPTION_PATTERNS = {"sed": r"-[Enrsuz]*[iI]|--in-place", "awk": r"(?:-i)?inplace$", "find": r"-delete$"}
# Read-only programs that never print the text of a file.
_CONTENT_FREE_PROGRAMS = frozenset(
    {"cd", "pwd", "sleep", "true", "echo", "printf", "test", "[", "[[", "set-location"}
    | {"ls", "dir", "which", "command", "wc", "stat", "tree", "lsof", "pgrep", "pkill"}
)
_CONTENT_SUBCOMMANDS = frozenset(
    {"cat", "grep", "rg", "head", "tail", "read", "log", "logs", "diff", "capture", "capture-pane"}
)
_SETUP_PROGRAMS = frozenset({"export", "set", "source", ".", "for", "mkdir", "tee", "exit", "date"})
_CODE_CHECK_PROGRAMS = frozenset(
    {"pytest", "unittest", "tox", "nox", "jest", "vitest", "mocha", "rspec", "phpunit", "ctest", "bats"}
    | {"ruff", "mypy", "pyright", "flake8", "pylint", "black", "isort", "eslint", "prettier", "biome", "stylelint"}
    | {"shellcheck", "rubocop", "golangci-lint", "pre-commit", "py_compile", "compileall", "tsc", "vue-tsc"}
    | {"markdownlint", "markdownlint-cli2", "oxlint", "knip", "lint-staged", "lefthook", "phpstan", "staticcheck"}
    | {"gcc", "g++", "cc", "c++", "clang", "clang++", "rustc", "javac", "kotlinc", "swiftc"}
)
_BUILD_TOOLS = frozenset(
    {"npm", "pnpm", "yarn", "bun", "deno", "cargo", "go", "make", "just", "mvn", "gradle", "gradlew", "dotnet"}
    | {"swift", "mix", "rake", "playwright", "manage.py"}
    | {"mise", "task", "turbo", "nx", "lerna", "moon", "poe", "invoke", "composer", "bazel", "sbt", "flutter", "dart"}
)
_CHECK_SCRIPT_PATTERN = r"(?:^|[/_-])(?:lint|tests?|e2e|smoke|typecheck|checks?|verify)(?:[_-][\w-]+)?\.\w{2,3}$"
_CHECK_TARGETS = ("test", "lint", "check", "typecheck", "type-check", "clippy", "vet", "fmt", "format")


def iter_tokens(script: str, *, flatten: bool = False) -> Iterator[re.Match[str]]:
    """Yield the tokens of `script`. `lastgroup` is "word", "operator", "redirection", or None for a comment.

    With `flatten`, the text of comments and unquoted substitutions is tokenized too, and a backtick is an operator.
    An unmatched quote is an ordinary character.
    """
    nested, comment, backtick = ("", "", "`") if flatten else (f"{_NESTED_PATTERN}|", r"#[^\n]*|", "")
    word = rf"(?:{_QUOTED_PATTERN}|{nested}\\.|[\w./-]++|[^\s;&|()<>`])++"
    return re.finditer(
        rf"(?s)\\\n|{comment}(?P<redirection>(?P<arrow>[\d&*]?(?:>>?|<<?<?)[&-]?)[ \t]*(?P<target>{word})?)"
        rf"|(?P<operator>&&|\|\||\|&?|[;&\n(){backtick}])|(?P<word>{word})",
        script,
    )


@lru_cache(maxsize=16)
def parse_command(command: str) -> tuple[ShellStep, ...]:
    """Split `command` into steps. The scripts of `bash -c`, PowerShell's `-Command` and `cmd /c` are unwrapped."""
    parse = _parse_short_script if len(command) <= _MAX_SHORT_SCRIPT_LENGTH else _parse_script
    return tuple(parse(command, _MAX_NESTING_DEPTH))


# A scan parses each command again when it scores fixes. The length limit bounds this cache's memory.
@lru_cache(maxsize=2048)
def _parse_short_script(script: str, remaining_depth: int) -> list[ShellStep]:
    return _parse_script(script, remaining_depth)


def split_steps(command: str) -> list[Step]:
    """Return the `argv` of each step of `command` that runs a program."""
    return [step.argv for step in parse_command(command) if step.argv]


def unquote_word(word: str) -> str:
    """Remove the shell's quoting. A backslash before a letter stays, since it may be part of a Windows path."""
    if "'" not in word and '"' not in word and "\\" not in word:
        return word
    if word[0] in "'\"" and word.find(word[0], 1) == len(word) - 1 and (word[0] == "'" or "\\" not in word):
        return word[1:-1]
    return re.sub(
        r"""(?s)'([^']*)'|"((?:[^"\\]++|\\.)*+)"|\\(\W)""",
        lambda match: match[1] or match[3] or re.sub(r"""\\(["\\$`])""", r"\1", match[2] or ""),
        word,
    )


@lru_cache(maxsize=512)
def get_program_name(path: str) -> str:
    name = path.replace("\\", "/").rpartition("/")[2]
    return name[:-4] if name.lower().endswith((".exe", ".cmd", ".bat")) else name


def _parse_script(script: str, remaining_depth: int) -> list[ShellStep]:
    script = _remove_here_documents(script)[:_MAX_SCRIPT_LENGTH]
    steps: list[ShellStep] = []
    tokens: list[re.Match[str]] = []
    for token in iter_tokens(script):
        if token.lastgroup == "operator":
            operator = {"\n": ";", "(": ";", ")": ";", "|&": "|"}.get(token[0], token[0])
            if tokens:
                steps += _build_steps(tokens, operator, remaining_depth)
            elif steps and operator in ("&&", "||", "|"):  # after a closing parenthesis
                steps[-1] = steps[-1]._replace(operator=operator)
            tokens = []
        elif token.lastgroup and (tokens or token[0] not in _SHELL_KEYWORDS):
            tokens.append(token)
    return steps + _build_steps(tokens, "", remaining_depth) if tokens else steps


def _remove_here_documents(script: str) -> str:
    if "<<" not in script:
        return script
    retained_lines, delimiter = [], ""
    for line in script.split("\n"):
        if delimiter:
            delimiter = "" if line.strip() == delimiter else delimiter
            continue
        retained_lines.append(line)
        if "<<" in line and (match := re.search(r"""(?<!<)<<-? ?['"\\]?([A-Za-z_][\w-]*)""", line)):
            delimiter = match[1]
    return "\n".join(retained_lines)


def _build_steps(tokens: list[re.Match[str]], operator: str, remaining_depth: int) -> list[ShellStep]:
    """Return the steps of the substitutions in `tokens` and then their own step, or the steps of a wrapped script."""
    words = [token[0] for token in tokens if token.lastgroup == "word"]
    arguments = list(map(unquote_word, words))
    if remaining_depth and (steps := _parse_wrapped_script(arguments, remaining_depth - 1)):
        return [*steps[:-1], steps[-1]._replace(operator=operator)]
    substitutions = [
        step._replace(operator=step.operator or "$")
        for word in words
        if remaining_depth and "$(" in word and word[0] != "'" and "<<" not in word and "$((" not in word
        for substitution in re.findall(_SUBSTITUTION_PATTERN, word)
        for step in _parse_script(substitution[2:-1], remaining_depth - 1)
    ]
    text = tokens[0].string[tokens[0].start() : tokens[-1].end()]
    redirections = [token[0].replace(" ", "") for token in tokens if token.lastgroup == "redirection"]
    return [*substitutions, ShellStep(text, words, _strip_prefixes(arguments), redirections, operator)]


def _parse_wrapped_script(arguments: list[str], remaining_depth: int) -> list[ShellStep]:
    """Return the steps of the script that `arguments` pass to a shell, if they do."""
    shell = ""
    for index, argument in enumerate(arguments[:-1]):
        name = get_program_name(argument).lower()
        if shell in ("pwsh", "powershell", "cmd"):
            if argument.lower() in ("-command", "-c", "/c"):
                return _parse_script(" ".join(arguments[index + 1 :]), remaining_depth)
        elif shell and argument in ("-c", "-lc", "-ic", "-ec", "-lic"):
            return _parse_script(arguments[index + 1], remaining_depth)
        elif name in _SHELLS:
            shell = name
        elif not _is_prefix(argument):
            break
    return []


def _is_prefix(argument: str) -> bool:
    return get_program_name(argument) in _WRAPPER_PROGRAMS or "=" in argument or argument[:1] in "-0123456789"


def _strip_prefixes(arguments: list[str]) -> Step:
    for index, argument in enumerate(arguments):
        program, next_argument = get_program_name(argument), arguments[index + 1 : index + 2]
        is_interpreter = program.startswith("python") and next_argument not in ([], ["-c"], ["-"])
        is_lookup = program == "command" and next_argument in (["-v"], ["-V"])
        if is_lookup or not (is_interpreter or _is_prefix(argument)):
            return [program, *arguments[index + 1 :]]
    return []


def is_probe(step: Step) -> bool:
    """Return whether `step` tests a condition, so that exit status 1 means false and not failure."""
    return step[0].lower() in _PROBE_PROGRAMS or (
        step[0] == "git" and step[1:2] in (["grep"], ["diff"], ["check-ignore"], ["rev-parse"])
    )


def is_read_only(step: Step | ShellStep) -> bool:
    """Return whether `step` only reads. An error message in its output may be content that it was asked to print.

    Only a `ShellStep` shows whether the output is redirected to a file.
    """
    if isinstance(step, ShellStep):
        return not _writes_file(step) and (not step.argv or is_read_only(step.argv))
    if step[0] == "git":
        return step[1:2] in (["status"], ["log"], ["show"], ["diff"], ["grep"], ["blame"])
    return (step[0].lower() in _READ_ONLY_PROGRAMS or "logs" in step[1:3]) and not _has_write_option(step)


def _has_write_option(step: Step) -> bool:
    pattern = _WRITE_OPTION_PATTERNS.get(step[0])
    return pattern is not None and any(re.match(pattern, argument) for argument in step[1:])


def _writes_file(step: ShellStep) -> bool:
    targets = [target for target in step.redirections if target.startswith((">", "1>", "&>"))]
    return any(not target.endswith(("/dev/null", "&2", "$null")) for target in targets)


def prints_content(step: Step) -> bool:
    """Return whether `step` prints files, logs or the results of other jobs, which may contain their errors."""
    if step[0].lower() in _CONTENT_FREE_PROGRAMS or step[:2] == ["git", "status"]:
        return False
    if step[0] == "gh":
        return step[1:3] in (["pr", "checks"], ["pr", "diff"], ["run", "view"], ["run", "watch"])
    if step[0] in ("ssh", "docker", "podman", "kubectl"):
        return not _CONTENT_SUBCOMMANDS.isdisjoint(" ".join(step).split())
    # The second form is a wrapper or a subcommand, as in `proxy cat FILE` and `tmux capture-pane`.
    return is_read_only(step) or not _CONTENT_SUBCOMMANDS.isdisjoint(step[1:3])


def get_pipeline_sources(command: str) -> list[Step]:
    """Return the steps of `command` that read no pipe and write no file."""
    steps = parse_command(command)
    return [
        step.argv
        for index, step in enumerate(steps)
        if step.argv and not (index and steps[index - 1].operator == "|") and not _writes_file(step)
    ]


def can_hide_status(command: str, step: ShellStep | None) -> bool:
    """Return whether `command` can exit with 0 although its `step` fails."""
    steps = parse_command(command)
    if step is None or step not in steps:
        return False
    operators = [following.operator for following in steps[steps.index(step) : -1]]
    return "`" in step.text or any(operator != "&&" for operator in operators)


def is_expected_to_be_killed(step: Step) -> bool:
    """Return whether `step` searches or follows output until it is stopped, or may kill its own shell."""
    is_following = not {"--watch", "--follow", "watch"}.isdisjoint(step) or (prints_content(step) and "-f" in step)
    return is_following or step[0] in ("find", "rg", "kill", "pkill", "killall")


def is_remote_lookup(step: Step) -> bool:
    """Return whether `step` requests a URL or a package name, so that "not found" is an answer."""
    return step[0] in ("curl", "wget", "http") or step[:2] in (["gh", "api"], ["npm", "view"], ["npm", "info"])


def runs_inline_code(step: ShellStep) -> bool:
    is_interpreter = step.argv[0].startswith(("python", "node", "bun", "deno", "ruby", "perl", "tsx"))
    has_here_document = any(redirection.startswith("<<") for redirection in step.redirections)
    return is_interpreter and (has_here_document or not {"-c", "-e", "-p", "--eval"}.isdisjoint(step.argv[1:3]))


def is_code_check(command: str) -> bool:
    """Return whether `command` runs tests, a linter or a compiler, whose failure indicates a bug in the code."""
    return any(
        step[0] in _CODE_CHECK_PROGRAMS
        or (
            step[0] in _BUILD_TOOLS
            and any(word.startswith(_CHECK_TARGETS) or word in _CODE_CHECK_PROGRAMS for word in step[1:4])
        )
        or any(re.search(_CHECK_SCRIPT_PATTERN, word) for word in _get_script_words(step))
        for step in split_steps(command)
    )


def _get_script_words(step: Step) -> list[str]:
    return step[1:3] if step[0] in ("node", "bun", "deno", "tsx", "ts-node", "ruby") else step[:1]


def is_error_ledger_command(step: Step) -> bool:
    return step[0] in ("error-ledger", "error-ledger-hook", "error_ledger", "record.py", "query.py")


def find_failing_step(command: str, error_text: str, *, has_succeeded: bool = False) -> ShellStep | None:
    """Return the step of `command` that `error_text` names, else the last one that does more than read or filter.

    If the command `has_succeeded`, a step whose exit status can be hidden is preferred.
    """
    steps = [step for step in parse_command(command) if step.argv]
    if len(steps) < 2:
        return steps[0] if steps else None
    error_words = {word.rstrip(".") for word in re.split(r"""[\s'"`‘’:,()]+""", error_text[:4000])}
    reporting_programs = {get_program_name(line.partition(":")[0]) for line in error_text.split("\n")[:20]}
    if "ignored by one of your .gitignore files" in error_text:
        error_words.add("add")  # the message names neither the subcommand nor the argument
    # zsh names the word that it could not expand, without the first "=".
    unexpanded_words = {
        pattern or f"={name}" for pattern, name in re.findall(r"no matches found: (\S+)|: (=+) not found", error_text)
    }

    def compute_score(step: ShellStep) -> tuple[int, bool]:
        arguments = {part for word in step.words for part in re.split(r"[,`]", unquote_word(word))} | {step.argv[0]}
        # A plain word such as "run" can occur in any message, so it is weaker evidence than a flag or a path.
        echo_score = sum(1 if word.isalpha() else 2 for word in arguments & error_words if len(word) > 1)
        echo_score += 4 * (not unexpanded_words.isdisjoint(step.words))
        is_active = not is_read_only(step) and step.argv[0] not in _SETUP_PROGRAMS
        program_score = 4 * (step.argv[0] in reporting_programs) + 2 * (step.argv[0] in error_words)
        return program_score + echo_score + 2 * is_active + (
            has_succeeded and can_hide_status(command, step)
        ), is_active

    return max(reversed(steps[-_MAX_SCORED_STEP_COUNT:]), key=compute_score, default=None)
