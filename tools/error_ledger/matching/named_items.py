"""Extract the names that fill a message's template and determine its fix, such as a missing script."""

import re

_QUOTED_NAME = r"""\\{0,7}['"`‘“]([\w$.:@/-]{1,60})"""
_FIELD_PATH = r"\d[\w.[\]]{0,200}\.(?!content\b)(?:[a-z]{1,20}_)?([a-z_]{2,40})\\{0,7}['`]?:"
# For each kind of item: a prefilter literal and a pattern.
_PATTERNS = (
    ("script", "script", rf"(?:[Mm]issing|[Nn]o) script:? (?:{_QUOTED_NAME}|([\w:-]{{1,60}}))"),
    ("attribute", "attribute", rf"no attribute {_QUOTED_NAME}"),
    ("attribute", "(reading", rf"\(reading {_QUOTED_NAME}"),
    ("type", "object ", rf"{_QUOTED_NAME}\\{{0,7}}['’] object "),
    ("argument", "argument", rf"(?:keyword|positional) argument:? {_QUOTED_NAME}"),
    ("name", "import name", rf"import name {_QUOTED_NAME}"),
    ("name", "is not defined", r"Error: (?:name ')?([\w$]{1,60})'? is not defined"),
    # Python names the first component that it cannot find, so `vllm.utils` implies that `vllm` is installed.
    ("module", "No module named", rf"No module named {_QUOTED_NAME}"),
    # Windows reports a file in use as EPERM from rename or unlink, which no change of permissions fixes.
    ("operation", "EPERM", r"EPERM: operation not permitted, (\w{1,20})"),
    ("variant", "variant", rf"variant {_QUOTED_NAME}"),
    # The last component of a request path, such as `tools[2].function.name` or `messages.3.content.0.text`.
    *[
        ("field", f"{root}{separator}", rf"{root}\{separator}{_FIELD_PATH}")
        for root in ("messages", "tools", "input", "contents", "system")
        for separator in ".["
    ],
)
_MAX_NAME_COUNT = 8


def extract_named_items(text: str, cause: str | None) -> dict[str, list[str]]:
    """Return the names in `text` for each kind of item."""
    items: dict[str, list[str]] = {}
    for kind, literal, pattern in _PATTERNS:
        if literal in text and (names := {match[match.lastindex or 0] for match in re.finditer(pattern, text)}):
            items[kind] = sorted(names.union(items.get(kind, ())))[:_MAX_NAME_COUNT]
    # A stopped local server and a blocked network are reported in the same words.
    if cause == "network_unreachable" and (hosts := re.findall(r"https?://([\w.-]{1,200})", text)):
        items["host"] = sorted({"local" if host in ("localhost", "127.0.0.1") else "remote" for host in hosts})
    return items
