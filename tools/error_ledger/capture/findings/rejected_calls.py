"""Calls that never ran, because the client or a project's hook rejected their arguments."""

import re

from error_ledger.capture.findings.call_error import CallError
from error_ledger.fingerprint.error_lines import extract_error_lines

_SCHEMA_ERROR_PATTERN = (
    r"InputValidationError|The \w+ tool was called with invalid arguments|params must |failed to parse function argum"
)
_HOOK_PREFIX_PATTERN = r"(?:Error: )?(?:PreToolUse:\S+ hook error: \[.*?\]|Tool execution blocked): "
_REQUIREMENT_PATTERN = r"(?i)\bmust (?!not|never)|\binstead\b"


def find_rejection(output: str) -> CallError | None:
    """Return the usage error of a rejected call. It has no command, since no step ran."""
    requirement = find_hook_requirement(output)
    if not (requirement or is_schema_error(output)):
        return None
    text = extract_error_lines(output).text
    if requirement and not find_hook_requirement(text):
        text = output.partition("\n")[0]
    return CallError("", text, None, False, "usage", text, None)


def is_schema_error(output: str) -> bool:
    return bool(re.match(_SCHEMA_ERROR_PATTERN, output))


def find_hook_requirement(output: str) -> str:
    """Return the first line of a hook's rejection if it states how to make the call, and "" if it only forbids it."""
    first_line = output[:600].partition("\n")[0]
    prefix = re.match(_HOOK_PREFIX_PATTERN, first_line)
    return first_line[prefix.end() :] if prefix and re.search(_REQUIREMENT_PATTERN, first_line[prefix.end() :]) else ""
