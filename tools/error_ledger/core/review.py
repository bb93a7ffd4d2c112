"""Classify the steps that a person must review before a model may see them as a fix. A doubtful step needs review."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from error_ledger.core.hints import CHANGE_PREFIX, PATH_PLACEHOLDER, ROOT_PLACEHOLDER
from error_ledger.core.review_rules import (
    DOWNLOAD_PROGRAMS,
    INTERPRETERS,
    SHELLS,
    ReviewReason,
    classify_code,
    classify_command,
    classify_settings,
)
from error_ledger.core.shell import get_program_name, iter_tokens, unquote_word

type _Command = list[str]

# A hint has a few short steps. These limits bound the cost of classifying another text.
_MAX_DEPTH = 8
_MAX_WORD_COUNT = 150
_MAX_STEP_LENGTH = 4000
# Their arguments are text or file names, never a command.
_TEXT_PROGRAMS = frozenset(
    {"echo", "printf", "grep", "egrep", "fgrep", "rg", "ag", "cat", "head", "tail", "less", "man", "which", "type"}
    | {"ls", "cd", "wc", "jq", "mkdir", "touch", "write-host", "write-output", "select-string", "get-command"}
)
_TEXT_OPTIONS = ("--message", "--title", "--body", "--description", "--grep", "--notes")
_PIPE_PREFIX_PATTERN = r"env|command|exec|time|nohup|busybox|xargs|-.*|\w+=.*"
_SUBSTITUTION_PATTERN = r"\$\(([^()]*)|`([^`]*)`"
_DOWNLOAD_PATTERN = rf"(?:{'|'.join(DOWNLOAD_PROGRAMS)})\b"
# A request whose URL contains the content of a file or of the environment.
_SUBSTITUTED_URL_PATTERN = r"https?://[^\s$`]*(?:\$\(|`)(?:<|(?:cat|base64|env|printenv|head|tail|xxd)\b)"
# An interpreter whose script is a command substitution, such as `bash <(curl URL)` or `iex (irm URL)`.
_SUBSTITUTED_DOWNLOAD_PATTERN = (
    rf"(?i)(?:(?<![\w.-])(?:{'|'.join(SHELLS | INTERPRETERS)}|eval|source)[\d.]*(?:\.exe)?(?![\w-])|(?:^|[\s;&])\.\s)"
    rf"[\s<]*(?:-\S+\s+){{0,6}}[\s\"'$<(`]*[(`]\s*(?:\S*/)?(?:{_DOWNLOAD_PATTERN}|new-object)"
    rf"|scriptblock\]::create[\s(]*{_DOWNLOAD_PATTERN}|(?:^|[;&\n])\s*(?:\$\(|`)\s*{_DOWNLOAD_PATTERN}"
)


class _LimitExceeded(Exception):
    """A script has more nesting or more words in one command than the classifier analyses."""


def find_review_reason(steps: Iterable[str]) -> ReviewReason | Literal["cannot be analysed"] | None:
    """Return why one of `steps` needs review, or None. Each step is a shell command, or a description of a change."""
    script = "\n".join(map(_extract_script, "\n".join(steps).split("\n")))
    if len(script) > _MAX_STEP_LENGTH:
        return "cannot be analysed"
    # Each line is also classified alone: an unmatched quote or another shell's continuation can hide the next line.
    scripts = dict.fromkeys((script, *script.split("\n")))
    try:
        return next((reason for script in scripts for reason in _iter_reasons(script, 0)), None)
    except _LimitExceeded:
        return "cannot be analysed"


def _extract_script(line: str) -> str:
    """Return `line`, or the text of a description of a change without the terms that it says to remove."""
    if not line.startswith(CHANGE_PREFIX):
        # A placeholder stands for a file or for the whole tree.
        return line.replace(PATH_PLACEHOLDER, "file.txt").replace(ROOT_PLACEHOLDER, ".")
    return re.sub(
        r"\b(?:remove|drop|avoid|do not set|instead of)(?: the)? `[^`]*`", "", line.removeprefix(CHANGE_PREFIX)
    )


def _iter_reasons(script: str, depth: int) -> Iterator[ReviewReason]:
    if depth > _MAX_DEPTH:
        raise _LimitExceeded
    script = re.sub(r"[\\`^]\r?\n", " ", script)
    script = re.sub(r"\$\{?IFS\}?", " ", script)
    if re.search(_DOWNLOAD_PATTERN + "|new-object", script.lower()) and re.search(
        _SUBSTITUTED_DOWNLOAD_PATTERN, script
    ):
        yield "runs a download"
    if re.search(_SUBSTITUTED_URL_PATTERN, script):
        yield "uploads data"
    # The second form is how PowerShell and cmd read their escape characters.
    for variant in dict.fromkeys((script, re.sub(r"[`^](?=\w)", "", script))):
        downloaded_files: set[str] = set()
        for pipeline in _split_pipelines(variant):
            if _runs_download(pipeline, downloaded_files):
                yield "runs a download"
            yield from _iter_pipeline_reasons(pipeline, depth)
    for match in re.finditer(_SUBSTITUTION_PATTERN, script):
        yield from _iter_reasons(match[1] or match[2] or "", depth + 1)


def _split_pipelines(script: str) -> list[list[_Command]]:
    pipelines: list[list[_Command]] = [[[]]]
    for token in iter_tokens(script, flatten=True):
        if token.lastgroup == "redirection":
            pipelines[-1][-1] += _split_redirection(token)
        elif token.lastgroup == "word" and token[0] not in ("{", "}"):
            pipelines[-1][-1].append(_normalize_word(token[0]))
        elif token[0] in ("|", "|&"):
            pipelines[-1].append([])
        else:
            pipelines.append([[]])
    return [[command for command in pipeline if command] for pipeline in pipelines]


def _split_redirection(token: re.Match[str]) -> list[str]:
    """Return the words of a redirection. The target of an input may be a script, so it is always a separate word."""
    arrow, target = token["arrow"].lstrip("&*"), _normalize_word(token["target"] or "")
    words = [arrow, target] if "<" in arrow or token.start("target") > token.end("arrow") else [arrow + target]
    # `*>` redirects every stream in PowerShell, but other shells expand the `*`.
    return ["*", *words] if token[0].startswith("*") else words


def _normalize_word(word: str) -> str:
    """Return `word` without quoting, including the forms that only disguise a name: `r\\m` and `$'rm'`."""
    # A backslash in a Windows path is a separator, not an escape character.
    if "\\" in word and re.match(r"""["']?(?:[A-Za-z]:|\.{1,2}|%\w+%|\$env:\w+)\\""", word):
        word = word.replace("\\", "/")
    return unquote_word(re.sub(r"\\(?=\w)|\$(?=')", "", word))


@lru_cache(4096)
def _normalize_program_name(word: str) -> str:
    return get_program_name(word).lower().removesuffix(".com")


def _get_interpreter_name(command: _Command) -> str:
    """Return the program that `command` runs, without wrappers or a version number."""
    word = next((word for word in command if not re.fullmatch(_PIPE_PREFIX_PATTERN, _normalize_program_name(word))), "")
    return (
        "sh" if word in ("$SHELL", "${SHELL}", ".", "source") else _normalize_program_name(word).rstrip("0123456789.")
    )


def _executes_stdin(command: _Command) -> bool:
    """Return whether `command` executes its standard input, unlike `python -m json.tool` or `bash script.sh`."""
    name = _get_interpreter_name(command)
    if name not in SHELLS | INTERPRETERS:
        return False
    start = next(index for index, word in enumerate(command) if _get_interpreter_name([word]) == name)
    arguments = _remove_redirections(command[start + 1 :])
    if name in SHELLS or {"-", "/dev/stdin"} & set(arguments):
        return True
    return all(word.startswith("-") for word in arguments) or bool(re.search(r"\b(?:exec|eval)\b", " ".join(arguments)))


def _runs_download(pipeline: list[_Command], downloaded_files: set[str]) -> bool:
    """Return whether `pipeline` executes a download. Add the files that it downloads to `downloaded_files`."""
    has_download = False
    for command in pipeline:
        names = [_normalize_program_name(word) for word in command]
        name = _get_interpreter_name(command)
        # A shell also executes what an earlier command decoded or generated, which cannot be inspected.
        if _executes_stdin(command) and (has_download or (name in SHELLS and _reads_only_stdin(command, pipeline))):
            return True
        operands = [word for word in names if word not in ("", "<") and not re.fullmatch(_PIPE_PREFIX_PATTERN, word)]
        if downloaded_files.intersection(operands[: 2 if name in SHELLS | INTERPRETERS else 1]):
            return True
        if DOWNLOAD_PROGRAMS.intersection(names) and names[0] != "git":
            has_download = True
            downloaded_files.update(name.lstrip(">") for name in names[1:] if not name.startswith("-"))
            downloaded_files -= {"", *DOWNLOAD_PROGRAMS}
        elif name == "cat" and downloaded_files.intersection(names[1:]):
            has_download = True
    return False


def _reads_only_stdin(command: _Command, pipeline: list[_Command]) -> bool:
    return (command is not pipeline[0] or command[0].lower() in ("iex", "invoke-expression")) and all(
        word.startswith("-") or _get_interpreter_name([word]) in ("", *SHELLS) for word in _remove_redirections(command)
    )


def _iter_pipeline_reasons(pipeline: list[_Command], depth: int) -> Iterator[ReviewReason]:
    names = [{_normalize_program_name(word) for word in command} for command in pipeline]
    lists_recursively = any(
        "find" in words or (words & {"get-childitem", "gci", "dir", "ls"} and words & {"-recurse", "-r"})
        for words in names[:-1]
    )
    if lists_recursively and any(words & {"rm", "remove-item", "ri", "del"} for words in names[1:]):
        yield "deletes recursively"
    writes_file = any(word.lstrip("12").startswith(">") for command in pipeline for word in command) or any(
        words & {"tee", "out-file", "add-content", "set-content"} for words in names
    )
    if any("ssh" in words for words in names[1:]):
        yield "uploads data"
    for command in pipeline:
        if _normalize_program_name(command[0]) not in _TEXT_PROGRAMS:
            yield from _iter_command_reasons(_remove_text_arguments(command), depth)
            # Some rules match the last argument, and others the file that is written.
            if (arguments := _remove_redirections(command)) != command:
                yield from _iter_command_reasons(_remove_text_arguments(arguments), depth)
        elif writes_file and (reason := classify_settings(command) or classify_code(" ".join(command))):
            yield reason
        elif writes_file and command[0] in ("echo", "printf"):
            yield from _iter_reasons(" ".join(command[1:]).replace(">", ";"), depth + 1)


def _remove_redirections(command: _Command) -> _Command:
    return [
        word
        for previous, word in pairwise(["", *command])
        if not (re.match(r"\d?[<>]", word) or re.fullmatch(r"\d?[<>]+[&-]?", previous))
    ]


def _remove_text_arguments(command: _Command) -> _Command:
    """Remove commit messages and similar prose, which can mention any command."""
    is_git = bool({"git", "gh", "hg", "jj"}.intersection(map(_normalize_program_name, command)))
    words, is_text = [], False
    for word in command:
        if not is_text and word.partition("=")[0] not in _TEXT_OPTIONS:
            words.append(word)
        is_text = not is_text and (word in _TEXT_OPTIONS or bool(is_git and re.fullmatch(r"-[a-z]*m", word)))
    return words


def _iter_command_reasons(command: _Command, depth: int) -> Iterator[ReviewReason]:
    if len(command) > _MAX_WORD_COUNT:
        raise _LimitExceeded
    if reason := classify_settings(command):
        yield reason
    # Any word can start a command, so that wrappers (xargs, ssh, docker exec, uv run) need no list.
    for index, word in enumerate(command):
        if reason := classify_command(_normalize_program_name(word), command[index + 1 :], command[:index]):
            yield reason
        if re.search(r"[\s;|(]", word):
            if reason := classify_code(word):
                yield reason
            yield from _iter_reasons(re.sub(r"^[\w.-]+=!?", "", word), depth + 1)
    if reason := classify_code(" ".join(command)):
        yield reason
