"""Escape stored text, so that Markdown renders it literally."""

import re
from collections.abc import Iterable, Sequence

from error_ledger.utils.text import format_single_line, strip_control_codes

_ESCAPES = {ord(character): f"\\{character}" for character in "\\`*[]|~$#"} | {
    ord("&"): "&amp;",
    ord("<"): "&lt;",
    ord(">"): "&gt;",
}


def escape_inline(text: str, width: int | None = None) -> str:
    """Escape `text` as one line, for a table cell, a heading or the end of a list item."""
    escaped = format_single_line(text, width).translate(_ESCAPES)
    # An underscore inside a word cannot start emphasis. It stays unescaped, so `provider_quota` is searchable.
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", escaped)


def format_list_item(text: str) -> str:
    """Format a list item, escaping leading characters that would start a nested list or a horizontal rule."""
    return "- " + re.sub(r"^(\d*)([-+.)])", r"\1\\\2", escape_inline(text))


def format_code_block(text: str) -> str:
    """Format a code block whose fence is longer than any backtick run in `text`."""
    body = strip_control_codes(text).strip("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}"


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric_columns: range = range(0)) -> str:
    """Format a table from cells that are already escaped. `numeric_columns` are right-aligned."""
    alignment_row = ["--:" if index in numeric_columns else "---" for index in range(len(headings))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, alignment_row, *rows))
