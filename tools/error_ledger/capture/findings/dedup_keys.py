"""Deduplication keys. Stored error ids derive from them, so their computation is frozen."""

import re

from error_ledger.utils.pattern_set import PatternSet
from error_ledger.utils.text import strip_control_codes

# Do not change the behaviour of this module. It is separate from the fingerprint so that the fingerprint can change.
_ERROR_KEYWORDS = (
    "err",
    "fail",
    "fatal",
    "exception",
    "denied",
    "not found",
    "no such",
    "cannot",
    "refused",
    "错误",
    "失败",
)
_MAX_KEY_INPUT_LENGTH = 8192
_MAX_REPORT_LENGTH = 16384
# Error ids depend on this set, so it must not grow with the one in ordinary_work.py.
_TEST_REPORTS = PatternSet(
    patterns={
        "FAIL": r"(?m)^(?:--- FAIL|FAIL\s|FAILED |test result: FAILED)",
        "failed": r"(?m)^(?:=+ .{0,200}\b\d+ failed|Tests: .{0,80}failed)",
        "not ok ": r"(?m)^not ok \d",
        "during collection": r"(?m)^!+ Interrupted: \d+ errors? during collection",
    }
)
# Errors that fail tests regardless of their code. A missing submodule or relative import is unwritten code.
_ENVIRONMENT_ERROR_PATTERN = (
    r"(?i)no space left on device|disk quota exceeded|error while loading shared libraries"
    r"|no module named '\w+'|cannot find (?:module|package) '(?![./~#]|@/|src/)"
)
_ENVIRONMENT_ERROR_KEYWORDS = ("no space left", "disk quota", "shared libraries", "no module named", "cannot find ")
# A line of test source or of a comparison, which only quotes the error.
_TEST_SOURCE_PATTERN = r"(?i)assert|expect|raise|throw|mock|side_effect|^(?:E +)?[-+>]|^\s*\d+ \|"


def compute_message_key(message: str) -> str:
    """Return the key of a provider or harness error. It uses the first line, since later lines vary by format."""
    return "error:" + _mask_variable_tokens(message.strip()[:_MAX_KEY_INPUT_LENGTH].partition("\n")[0])


def compute_output_key(output: str) -> str:
    """Return the key of a command's output. It uses the last error lines, since clients truncate output differently."""
    lines = [
        line for line in strip_control_codes(output.rstrip()[-_MAX_KEY_INPUT_LENGTH:]).split("\n")[-30:] if line.strip()
    ]
    # Indented lines are stack frames and quoted source, which differ between repeats of one error.
    error_lines = [
        line for line in lines if not line[0].isspace() and any(keyword in line.lower() for keyword in _ERROR_KEYWORDS)
    ]
    return "output:" + "\n".join([_mask_variable_tokens(line) for line in error_lines[-6:] or lines[-3:]])


def find_environment_error_in_tests(output: str) -> str:
    """Return the last line of a test report that shows an environment error, or "". It replaces the report in a key."""
    tail = output[-_MAX_REPORT_LENGTH:]
    if not any(map(tail.lower().__contains__, _ENVIRONMENT_ERROR_KEYWORDS)):
        return ""
    tail = strip_control_codes(tail)
    lines = find_environment_error_lines(tail) if _TEST_REPORTS.matches_text(tail) else []
    return lines[-1] if lines else ""


def find_environment_error_lines(report: str) -> list[str]:
    """Return the lines of a test report that show a full disk, or a missing package or library."""
    return [
        line.removeprefix("E ").strip()
        for line in report.split("\n")
        if any(map(line.lower().__contains__, _ENVIRONMENT_ERROR_KEYWORDS))
        # A summary line is truncated to the terminal width, and names a test that is not the cause.
        and not line.startswith(("FAILED ", "ERROR "))
        and re.search(_ENVIRONMENT_ERROR_PATTERN, line)
        and not re.search(_TEST_SOURCE_PATTERN, line)
    ]


def _mask_variable_tokens(line: str) -> str:
    """Replace timestamps, counts, ids and temporary paths in `line` with "#". Keep HTTP error statuses."""
    return " ".join(re.sub(r"/tmp/\S+|[\w.]+", _mask_token, line[:500], flags=re.ASCII).split())


def _mask_token(match: re.Match[str]) -> str:
    token = match[0].rstrip(".")
    if token.isalpha() or (len(token) == 3 and token.isdigit() and token[0] in "45"):
        return token
    is_variable = token[:1].isdigit() or token[:1] == "/" or (len(token) > 5 and sum(map(str.isdigit, token)) > 1)
    return "#" if is_variable else token
