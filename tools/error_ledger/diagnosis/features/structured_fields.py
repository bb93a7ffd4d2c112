"""Remove the parts of a JSON object or a Python dict that do not state the error.

The text is often truncated, hard-wrapped or nested in a string, so it is matched with patterns instead of parsed.
"""

import re

_QUOTE = r"""\\{0,7}["']"""
_UNSET_VALUE = r"false\b|False\b|null\b|None\b|undefined\b|\[\]|\{\}"
_FIELD = (
    rf"(?<=[{{,])\s{{0,40}}{_QUOTE}(?P<name>[\w@.-]{{1,60}}){_QUOTE} ?: ?"
    rf"""(?P<value>{_UNSET_VALUE}|[Tt]rue\b|{_QUOTE}[\w.:-]{{0,80}}{_QUOTE})?"""
)
# Node.js and loggers print names without quotes: `spendLimitHit: false`, `timed_out=False`.
_UNQUOTED_FALSE_FLAG = r"\b[A-Za-z]\w{0,60}(?:: |=)[Ff]alse\b"
# These names give their value its meaning, as in `"finish_reason": "length"`.
_LABEL_SUFFIXES = ("error", "code", "status", "type", "reason", "message", "detail", "details", "data", "raw")
_LABELS = (
    *("baseresp", "retryafter", "jsonrpc", "failedgeneration", "quotavalue", "quotalimitvalue", "limit", "errno"),
    *("signal", "numturns", "model", "modelid", "provider", "providerid", "providername", "errorinfo"),
    *("codexerrorinfo", "suggestions", "cfmitigated", "cfray"),
)
_ID_NAMES = ("id", "requestid", "traceid", "sessionid", "uuid")


def remove_non_error_fields(text: str) -> str:
    """Return `text` without field names, identifiers and fields that are false or empty. A true flag is kept."""
    if '":' in text or "':" in text:
        text = re.sub(_FIELD, _filter_field, text)
    if any(literal in text for literal in (": false", "=false", ": False", "=False")):
        text = re.sub(_UNQUOTED_FALSE_FLAG, "", text)
    return text


def _filter_field(field: re.Match[str]) -> str:
    name = field["name"].lower().replace("_", "").replace("-", "")
    value = field["value"] or ""
    is_unset = value and value[0] not in "tT\\\"'"
    if is_unset or (value and name in _ID_NAMES):
        return " "
    if value[:1] in ("t", "T") or name.endswith(_LABEL_SUFFIXES) or name in _LABELS:
        return field[0]
    return f" {value}"
