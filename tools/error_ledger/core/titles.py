"""Select the line of an error text that states the error."""

import re

from error_ledger.utils.text import format_single_line, strip_control_codes

_MAX_TITLE_LENGTH = 200
# Only this many characters of a line are matched against the patterns.
_MAX_SCANNED_LENGTH = 400
_TRACEBACK_HEADER = "Traceback (most recent call last)"
# Exit statuses, stack frames, source excerpts, warnings, and the footers of runtimes and package managers.
_BOILERPLATE_PATTERN = r"""(?ix)
    \W*$ | traceback\ \(most | file\ ".*",\ line\ \d | at\ .*(?:[:(]\d+|\)|\{)$ | \[?\.{3}\ \d+\ (?:more|bytes|lines)
    | (?:error:\ )?(?:(?:the\ )?(?:command|process)\ )?(?:failed\ with\ |exited\ with\ |completed\ with\ )?
        (?:exit(?:ed)?\ )?(?:code|status):?\ -?\d+\.?$
    | (?:node\.js|bun)\ v\d | node:\S+:\d+$ | (?:throw|raise)\ (?:new\ )?\w+(?:[(;.]|$) | \d+\ +\| | goroutine\ \d
    | during\ handling\ of\ the | the\ above\ exception\ was | (?:stack\ backtrace|require\ stack|output|stderr):$
    | (?:note|hint|help|warn(?:ing)?|info|debug):\  | npm\ (?:warn|notice) | [>$]\ | wall\ time:
    | npm\ (?:error|err!)(?:$|\ (?:code|errno|syscall|path|a\ complete\ log|command)\b)
    | \W*elifecycle | error:?\ (?:script\ ".*"\ exited|command\ failed\ with\ exit) | make(?:\[\d+\])?:\ \*{3}\ \[
    | fatal:\ could\ not\ read\ from\ remote | please\ make\ sure\ you\ have\ the | and\ the\ repository\ exists
    | thread\ .*\ panicked\ at\ \S+:$ | for\ more\ information | (?:error|fatal|failed|错误):?$
"""
# In order of precedence: a labelled error, then any wording of a failure.
_ERROR_PATTERNS = (
    (
        r"(?:Error|Exception)(?: \[\w+\])?[:：]|(?i:\b(?:error|fatal|panic)(?:\[\w+\]| \w+\d)?[:：])"
        r"|\b(?:ERROR|FATAL|ERR!|npm error)\W|^E: |错误[:：]"
    ),
    (
        r"(?i)\b(?:error|failed|cannot|can't|could not|couldn't|unable to|not found|no such|denied|refused|invalid"
        r"|unknown|unrecognized|timed out|exceeded|no matches|does not exist)\b|错误|失败|无法|超时|不足|拒绝"
    ),
)


def extract_title(text: str) -> str:
    """Return the error line of `text`, as one printable line of at most 200 characters."""
    lines = [line for line in strip_control_codes(text).split("\n") if line.strip()]
    if len(lines) > 1:
        text = _find_python_exception(lines) or _find_error_line(lines)
    elif text.lstrip().startswith(_TRACEBACK_HEADER):
        # A table cell or a log collector has joined the traceback's lines.
        exceptions = list(re.finditer(r"(?<= )[\w.]{1,100}(?:Error|Exception): ", text))
        text = text[exceptions[-1].start() :] if exceptions else text
    title = format_single_line(text)
    return title if len(title) <= _MAX_TITLE_LENGTH else title[: _MAX_TITLE_LENGTH - 1] + "…"


def _find_python_exception(lines: list[str]) -> str | None:
    """Return the first line after the last traceback frame that is indented less than that frame."""
    frame_indexes = [index for index, line in enumerate(lines) if re.match(r'[ |]+File ".*", line \d', line)]
    if not frame_indexes:
        return None
    frame_indent = lines[frame_indexes[-1]].index("File")
    for line in lines[frame_indexes[-1] + 1 :]:
        content = line.lstrip(" |")
        if len(line) - len(content) < frame_indent and not _is_boilerplate(content):
            return content
    return None


def _find_error_line(lines: list[str]) -> str:
    lines = [line.strip() for line in lines]
    if lines[0] in ("{", "["):
        return " ".join(lines)
    candidates = [line for line in lines if not _is_boilerplate(line)] or lines
    matching_indexes = (
        index
        for pattern in _ERROR_PATTERNS
        for index, line in enumerate(candidates)
        if re.search(pattern, line[:_MAX_SCANNED_LENGTH])
    )
    index = next(matching_indexes, 0)
    # A line that ends with a colon or a brace only introduces the message.
    line_count = {":": 2, "：": 2, "{": 6}.get(candidates[index][-1], 1)
    return " ".join(candidates[index : index + line_count])


def _is_boilerplate(line: str) -> bool:
    return bool(re.match(_BOILERPLATE_PATTERN, line[:_MAX_SCANNED_LENGTH]))
