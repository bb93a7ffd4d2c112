"""Render one error as a Markdown bug report for an issue tracker."""

from collections.abc import Iterator

import orjson

from error_ledger.core.entries import ErrorEntry
from error_ledger.core.problems import Problem
from error_ledger.core.titles import extract_title
from error_ledger.operations.lookup import ErrorDetails
from error_ledger.presentation.cards import describe_history_line
from error_ledger.reports.formats.markdown_escaping import (
    escape_inline,
    format_code_block,
    format_list_item,
    format_table,
)
from error_ledger.schema import LINE_SCHEMAS
from error_ledger.utils.timestamps import format_minute, format_utc_time, parse_timestamp

_TITLE_WIDTH = 100
_FIELD_LABELS = {
    "provider": "Provider",
    "model": "Model",
    "client": "Client",
    "run_id": "Run",
    "task_id": "Task",
    "chain_step": "Chain step",
    "domain": "Domain",
    "stage": "Stage",
    "category": "Category",
    "signal_source": "Signal",
    "detector": "Detector",
    "stop_reason": "Stop reason",
    "retry_at": "Resets at",
    "action": "First action",
    "recurrence": "Problem",
    "receipt_id": "Receipt",
    "resolution_status": "Status",
}


def render_bug_report(details: ErrorDetails) -> str:
    return "\n\n".join(_iter_blocks(details)) + "\n"


def _iter_blocks(details: ErrorDetails) -> Iterator[str]:
    entry, problem = details.entry, details.problem
    heading = ": ".join(filter(None, (entry.get("provider"), extract_title(entry["what"]))))
    yield f"# {escape_inline(heading, _TITLE_WIDTH)}"
    if details.retracted:
        yield "**This error was retracted.**"
    yield format_table(["Field", "Value"], _iter_field_rows(entry))
    yield from ("## Symptom", format_code_block(entry["what"]))
    if entry.get("repro"):
        yield from ("## To reproduce", format_code_block(entry["repro"]))
    yield from _iter_list_blocks("Evidence", entry.get("evidence") or [])
    for receipt in details.receipts:
        yield "## Receipt" + " (ambiguous: several runs use this id)" * (len(details.receipts) > 1)
        yield f"From {escape_inline(receipt.anchor)}:"
        yield format_code_block(orjson.dumps(receipt.fields, option=orjson.OPT_INDENT_2).decode())
    if entry.get("root_cause"):
        yield from ("## Root cause", _format_text_block(entry["root_cause"]))
    ruled_out = [*(entry.get("ruled_out") or []), *(problem.dead_ends if problem and not problem.generic else [])]
    yield from _iter_list_blocks("Ruled out", list(dict.fromkeys(ruled_out)))
    yield from _iter_fix_blocks(entry, problem)
    yield "## History"
    if problem and problem.count > 1 and not problem.generic:
        yield _format_occurrences(problem)
    yield format_table(
        ["Time", "Event"],
        ([_format_time(line["ts"]), escape_inline(describe_history_line(line))] for line in details.history),
    )


def _iter_field_rows(entry: ErrorEntry) -> Iterator[list[str]]:
    yield ["Error", escape_inline(entry["error_id"])]
    yield ["Time", _format_time(entry["ts"])]
    yield from ([label, _format_value(value)] for name, label in _FIELD_LABELS.items() if (value := entry.get(name)))
    for name, value in entry.items():
        if name not in LINE_SCHEMAS["error"].fields and value is not None:
            yield [escape_inline(name), _format_value(value)]


def _format_value(value: object) -> str:
    return escape_inline(value if isinstance(value, str) else orjson.dumps(value).decode())


def _iter_fix_blocks(entry: ErrorEntry, problem: Problem | None) -> Iterator[str]:
    if entry.get("resolution"):
        yield from (
            f"## Resolution ({escape_inline(entry['resolution_status'])})",
            _format_text_block(entry["resolution"]),
        )
    elif problem and problem.fix and not problem.generic:
        yield from ("## Known fix for this problem", _format_text_block(problem.fix))


def _format_occurrences(problem: Problem) -> str:
    providers = ", ".join(f"{escape_inline(name)} ({count:,})" for name, count in list(problem.providers.items())[:10])
    time_range = f"from {format_minute(problem.first_seen)} to {format_minute(problem.last_seen)} UTC"
    return f"This problem was seen {problem.count:,} times, {time_range}{providers and f', on {providers}'}."


def _iter_list_blocks(heading: str, texts: list[str]) -> Iterator[str]:
    if texts:
        yield from (f"## {heading}", "\n".join(map(format_list_item, texts)))


def _format_text_block(text: str) -> str:
    """Format multi-line text as a code block, since it is often a list of commands, and other text as a paragraph."""
    return format_code_block(text) if "\n" in text.strip() else format_list_item(text).removeprefix("- ")


def _format_time(ts: str) -> str:
    return format_utc_time(parse_timestamp(ts))
