"""Select the lines of a tool's output that state its error.

Capture stores these lines, and recall selects them again from a pasted output, so the selection reads only the text.
"""

import re
from itertools import takewhile
from typing import Literal

from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.pattern_set import PatternSet
from error_ledger.utils.text import strip_control_codes

# missing: a command, package or library is not installed.   usage: arguments were rejected.
# path: a file does not exist.   timeout: a client's notice.   error: a line has the form of an error message.
# keyword: a line only contains an error keyword.   none: the last lines, since no line indicates an error.
type ErrorKind = Literal["missing", "usage", "path", "timeout", "error", "keyword", "none"]


class ErrorLines(NamedTuple):
    kind: ErrorKind
    text: str


_HEAD_LENGTH = 4096
_TAIL_LENGTH = 16384
_MAX_MATCHED_LINE_LENGTH = 500
_MAX_ERROR_LINE_COUNT = 8
_MAX_FALLBACK_LINE_COUNT = 4
_GRADLE_HEADING = "* What went wrong:"

SHELL_PREFIX_PATTERN = r"(?:(?:\S*/|-)?(?:ba|z|da|k)?sh(?:\.exe)?|\(eval\)):"
_SHELL_PREFIX_KEYWORDS = ("sh:", "sh.exe:", "(eval):")
# Only a line with one of these substrings is matched against the patterns below.
_CANDIDATE_KEYWORDS = (
    *("err", "fatal", "fail", "denied", "not ", "no ", "n't", "unable", "refused", "timed out", "timeout", "kill"),
    *("exception", "invalid", "unknown", "unrecogni", "unexpected", "illegal", "missing", "usage", "reject", "panic"),
    *("forbidden", "unauthori", "exceed", "too many", "already", "sig", "segmentation", "abort", "sh:", "(eval):"),
    *("requir", "http 4", "http 5", "eisdir", "is a directory", "accepts ", "unsupported", "must ", "e: ", "✗", "❌"),
    *("sed:", "awk:", "graphql:", "ignored by", "unavailable", "expired", "locked", "refusing"),
    *("错误", "失败", "无法", "找不到", "未找到", "不存在", "拒绝", "超时", "不是内部"),
)
# Search results, numbered or quoted source, diffs, stack frames, warnings, passing tests and echoed commands.
_CONTENT_PATTERN = (
    r"[^\s:]*[./][^\s:]*[:-]\d+[:-](?!in | command not found|\d+: (?:missing go\.sum|no required module))"
    r"|\s*>?\s*\d+(?: ?[|│]|\t|→)|\d+[:-](?!\d)|[-+>$|•] |#+ "
    r"|\S*/\.(?:bash|z|profile)\w*:|│ (?!Error: )|[-+]\t|\s*[\^~]+$|\s+at |\s+File \"|Traceback \("
    r"|\s*(?:throw|raise|return|if|const|let|import|def|await|except|assert)\b.*[(;=:]|\s*(?://|/\*|\* )"
    r"|\s*(?:✓|✔|\(pass\)|ok \d|PASS)|(?i:\W*(?:npm )?(?:warn(?:ing)?|hint|tip|note|notice|info|debug)\b)"
    r"|.*\b\w*Warning: |\[[\w./-]+ (?:\(root-commit\) )?[0-9a-f]{7,}\] |[0-9a-f]{7,40} "
)
# Except for `_ERROR_FORMS`, each `PatternSet` matches lower-case lines.
# Lines in which a client, task runner or runtime only reports that something failed.
_FOOTERS = PatternSet(
    patterns={
        "exit code": r"^(?:error: )?exit code:? -?\d+$|^\W*(?:command )?failed with exit code",
        "exited": r"error: script \".*\" exited|exited with (?:exit )?code \d+\W*$",
        "***": r"^make(?:\[\d+\])?: \*\*\* \[.*\] error",
        "npm ": r"^npm (?:error|err!)(?: a complete log| path | command | lifecycle | workspace | location |\s*$)",
        "node:": r"^node:\S+$",
        "recipe": r"^error: recipe .* failed",
        "error": r"^\W*error\W*$|\b(?:0|no) errors?\b",
        " fail": r"\b(?:0|no) fail",
        "errno: ": r"^\s+errno: ",
        "code: ": r"^\s+code: ",
        "syscall: ": r"^\s+syscall: ",
        "output:": r"^output:$",
    },
    phrases=("elifecycle", "error task failed"),
    prefixes=(
        *("wall time: ", "chunk id: ", "original token count: ", "process group pgid: ", "error command failed"),
        *("husky - ", "during handling of", "the above exception", "emitted 'error' event"),
    ),
)
_MISSING_ERRORS = PatternSet(
    patterns={
        "not found": r"sh: (?:\d+: )?[^\s/]+: not found$|command \"[^\"]+\" not found"
        r"|not found in module \S*/(?:dist|node_modules)/",
        "not recognized": r"is not recognized as (?:an internal|the name|a name)",
        "cannot find": r"cannot find (?:module|package) ['\"](?![./~#]|@/|src/|\w:)",
        "env: ": r"env: \S+: no such file",
    },
    phrases=(
        *("command not found", "no module named", "error while loading shared libraries", "bad interpreter"),
        *("missing go.sum entry", "no required module provides", "unable to locate a java runtime"),
        *("未找到命令", "不是内部或外部命令"),
    ),
)
_REJECTED_ARGUMENT_PATTERN = (
    r"\b(?:unrecogni[sz]ed|unknown|invalid|illegal|unexpected|unsupported|bad|no such) (?:\w+[ -])?(?:options?"
    r"|arguments?|flags?|switch|subcommand|command|choice|skill|tool|predicate|primary|task)\b"
)
_SHELL_SYNTAX_PATTERN = (
    rf"^{SHELL_PREFIX_PATTERN}.*(?:no matches found|parse error|syntax error|unmatched|unexpected eof|bad substitution"
    r"|bad pattern|event not found|read-only variable|bad math|= not found)"
)
_USAGE_ERRORS = PatternSet(
    patterns={
        ("unrecogni", "unknown", "invalid", "illegal", "unexpected", "unsupported", "bad ", "no such"): (
            _REJECTED_ARGUMENT_PATTERN
        ),
        "is not a ": r"is not a \S+ command",
        ("requires a", "needs a"): r"(?:option|flag) .*(?:requires|needs) an? ",
        "arg(s)": r"(?:accepts|requires) .*\barg\(s\)",
        "argument": r"arguments? (?:are|is|were) (?:required|not provided)",
        "missing ": r"missing (?:required )?(?:argument|operand|option|script)",
        "task ": r"task \S+ (?:not found|does not exist)|no task \S+ found",
        "agent type ": r"agent type .* not found",
        ("sed: ", "awk: ", "grep: ", "jq: ", "find: "): (
            r"^(?:sed|awk|grep|jq|find): .*(?:syntax error|unterminated|unmatched|invalid|expression #)|^sed: \d+: \""
        ),
        _SHELL_PREFIX_KEYWORDS: _SHELL_SYNTAX_PATTERN,
    },
    phrases=(
        *("paths are ignored by", "code eusage", "unknown json field", "flag provided but not defined"),
        *("required flag", "required option", "too many arguments", "cannot be used with", "cannot be used together"),
        *("script not found", "no rule to make target", "does not contain recipe", "couldn't find a script"),
        *("regex parse error", "not allowed in a regex", "flags in the group", "parameter cannot be found"),
        *("inputvalidationerror", "unavailable tool", "unsupported call", "not found in registry", "params must"),
        *("invalid param", "invalid tool param", "failed to parse function arguments", "exceeds maximum allowed"),
        "tool was called with invalid arguments",
    ),
    prefixes=("eisdir",),
)
_PATH_ERRORS = PatternSet(
    patterns={'module not found "': r"module not found \"[./\w]"},
    phrases=(
        *("no such file or directory", "path does not exist", "file does not exist", "directory does not exist"),
        *("not a directory", "is a directory", "can't cd to", "did not match any file", "cannot find path '"),
        *("cannot find module '.", "cannot find module '/", "没有那个文件"),
    ),
)
_TIMEOUT_NOTICES = PatternSet(
    patterns={
        ("command timed out", "command killed", "command was"): (
            r"^\W*(?:error: )?command (?:timed out|killed by timeout|was automatically cancelled because it exceeded)"
        )
    },
    phrases=("tool terminated command after exceeding timeout",),
)
_SYNOPSES = PatternSet(patterns={"usage: ": r"^usage: +\S"})
_ERROR_KEYWORDS = PatternSet(
    patterns={
        "error": r"\berror\b",
        "fail": r"\bfail(?:ed|ure|s)?\b",
        "not ": r"not (?:permitted|allowed|set|installed|running|logged|supported|a |available|trusted|configured)",
        "found": r"\bno (?:\w+ ){1,3}found",
        ("cannot", "require", "must", "missing", "locked", "unknown"): (
            r"\b(?:cannot|require[sd]|must|missing|locked|unknown)\b"
        ),
    },
    phrases=(
        *("fatal", "denied", "not found", "no such", "can't", "couldn't", "doesn't", "could not", "unable to"),
        *("refused", "timed out", "invalid", "rejected", "forbidden", "unauthorized", "unauthorised", "exceeded"),
        *("too many", "already exists", "already in use", "no space", "does not exist", "unbound variable"),
        *("unavailable", "expired", "refusing", "错误", "失败", "无法", "找不到", "未找到", "不存在", "拒绝", "超时"),
    ),
)
_ERROR_LABEL_PATTERN = r"\W{0,4}(?:\w+[ :]+)?(?:error|fatal|panic|err!|错误)(?![a-z_./-])"
_ERROR_FORMS = PatternSet(
    patterns={
        _SHELL_PREFIX_KEYWORDS: f"^{SHELL_PREFIX_PATTERN}",
        ("Error", "Exception"): r"^[\w.$]*(?:Error|Exception)\b",
        "ERR_": r"^\W*ERR_",
        ("ERROR", "FATAL", "Killed"): r"\b(?:ERROR|FATAL|Killed)\b",
        "HTTP ": r"\bHTTP [45]\d\d\b",
        "SIG": r"\bSIG(?:ABRT|SEGV|KILL|BUS|ILL)\b",
        ("Failed", "Unable", "Cannot", "Could not"): r"^\W*(?:Failed|Unable|Cannot|Could not)\b",
    },
    phrases=("Segmentation fault",),
    prefixes=("E: ", "GraphQL: ", "! [", " ! ["),
)
_PROGRAM_PREFIX_PATTERN = r"[\w./@][\w./@()-]*: "


def excerpt_output(output: str) -> str:
    """Return both ends of `output` without control codes. A line that is cut is dropped, as it may split a secret."""
    if len(output) > _HEAD_LENGTH + _TAIL_LENGTH:
        output = output.rstrip()
        head, tail = output[:_HEAD_LENGTH].rpartition("\n")[0], output[-_TAIL_LENGTH:].partition("\n")[2]
        if not tail:  # the last line is longer than the tail; its middle is truncated again before it is stored
            line = output.rpartition("\n")[2]
            tail = f"{line[:_TAIL_LENGTH]} {line[-_TAIL_LENGTH:]}" if len(line) > 2 * _TAIL_LENGTH else line
        output = f"{head}\n{tail}"
    return strip_control_codes(output.replace("\r\n", "\n").replace("\r", "\n")).strip("\n").rstrip()


def extract_error_lines(output: str) -> ErrorLines:
    """Return the lines of `output` that state its error, each once, without the output of other steps."""
    lines = [line for line in dict.fromkeys(map(str.rstrip, excerpt_output(output).split("\n"))) if line]
    lowered_text = "\n".join([line[:_MAX_MATCHED_LINE_LENGTH] for line in lines]).lower()
    keywords = [keyword for keyword in _CANDIDATE_KEYWORDS if keyword in lowered_text]
    candidates = {
        index: line[:_MAX_MATCHED_LINE_LENGTH]
        for index, line in enumerate(lines)
        if any(map(line[:_MAX_MATCHED_LINE_LENGTH].lower().__contains__, keywords)) and not _is_noise(line)
    }

    lowered_candidates = {index: line.lower() for index, line in candidates.items()}

    def find_indexes(patterns: PatternSet) -> list[int]:
        return [index for index, line in lowered_candidates.items() if patterns.matches_text(line)]

    # One such line is the whole error. Later lines are its consequences, or help text.
    if indexes := find_indexes(_MISSING_ERRORS):
        return ErrorLines("missing", lines[indexes[0]].removeprefix("E ").strip())
    if indexes := find_indexes(_USAGE_ERRORS):
        synopses = [line for line in lines[indexes[0] + 1 :][:3] if _SYNOPSES.matches_text(line.lower())]
        return ErrorLines("usage", "\n".join([_join_lines(lines, indexes[:1]), *synopses[:1]]))
    if indexes := find_indexes(_TIMEOUT_NOTICES):
        return ErrorLines("timeout", lines[indexes[0]].strip())
    if _GRADLE_HEADING in lines:
        # Gradle's own error line is the same for every cause.
        section = takewhile(
            lambda line: not line.startswith(("* ", "BUILD ")), lines[lines.index(_GRADLE_HEADING) + 1 :]
        )
        return ErrorLines("error", "\n".join(list(section)[:_MAX_ERROR_LINE_COUNT]))
    if not candidates:
        return _get_last_lines(lines)

    path_indexes = find_indexes(_PATH_ERRORS)
    error_indexes = [index for index, line in candidates.items() if _has_error_form(line)]
    if path_indexes and set(error_indexes) <= set(path_indexes):
        return ErrorLines("path", lines[path_indexes[0]].strip())
    keyword_indexes = find_indexes(_ERROR_KEYWORDS)
    if error_indexes:
        adjacent_indexes = [index for index in keyword_indexes if {index - 1, index + 1} & set(error_indexes)]
        return ErrorLines("error", _join_lines(lines, sorted({*error_indexes, *adjacent_indexes})))
    if indexes := find_indexes(_SYNOPSES):
        return ErrorLines("usage", _join_lines(lines, sorted({*keyword_indexes[:1], indexes[0]})))
    return ErrorLines("keyword", _join_lines(lines, keyword_indexes)) if keyword_indexes else _get_last_lines(lines)


def _is_noise(line: str) -> bool:
    line = line[:_MAX_MATCHED_LINE_LENGTH]
    return bool(re.match(_CONTENT_PATTERN, line)) or _FOOTERS.matches_text(line.lower())


def _has_error_form(line: str) -> bool:
    lowered_line = line.lower()
    if re.match(_ERROR_LABEL_PATTERN, lowered_line) or _ERROR_FORMS.matches_text(line):
        return True
    prefix = re.match(_PROGRAM_PREFIX_PATTERN, lowered_line)
    return prefix is not None and _ERROR_KEYWORDS.matches_text(lowered_line[prefix.end() :])


def _get_last_lines(lines: list[str]) -> ErrorLines:
    last_lines = [line for line in lines[-_MAX_FALLBACK_LINE_COUNT:] if not _is_noise(line)]
    return ErrorLines("none", "\n".join(last_lines).strip())


def _is_continued(line: str, next_line: str) -> bool:
    """Return whether `next_line` is the sentence after the colon of `line`, or closes its parenthesis."""
    if line.endswith(":"):
        return len(next_line.split()) > 2 and not _is_noise(next_line)
    return line.count("(") > line.count(")") and next_line.count(")") > next_line.count("(")


def _join_lines(lines: list[str], indexes: list[int]) -> str:
    """Join the lines at `indexes`, each with its continuation or its "Caused by" section."""
    selected = set(indexes)
    for index in indexes:
        next_line = "".join(lines[index + 1 : index + 2])
        if next_line == "Caused by:":
            selected.update(range(index + 1, min(index + 3, len(lines))))
        elif _is_continued(lines[index], next_line):
            selected.add(index + 1)
    ordered = sorted(selected)
    if len(ordered) > _MAX_ERROR_LINE_COUNT:
        ordered = ordered[: _MAX_ERROR_LINE_COUNT // 2] + ordered[-_MAX_ERROR_LINE_COUNT // 2 :]
    return "\n".join([lines[index] for index in ordered]).strip()
