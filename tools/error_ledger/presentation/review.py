"""Draw the items of the review queue on a terminal. Stored text is never parsed as markup."""

from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from error_ledger.core.problems import Problem
from error_ledger.core.review import find_review_reason
from error_ledger.operations.review_queue import ReviewItem, Suggestion
from error_ledger.presentation.cards import Card, CardRow, format_occurrences
from error_ledger.presentation.terminal import MAX_WIDTH, draw_cards
from error_ledger.utils.text import format_single_line

_HEADINGS = {"hint": "Hint", "learned_fix": "Learned fix", "duplicate": "Likely duplicates", "open": "Open problem"}
_MAX_TEXT_LENGTH = 240


def draw_review_item(item: ReviewItem, progress: str, stream: TextIO) -> None:
    title = f"{progress} {_HEADINGS[item.kind]}, {item.error_count:,} error(s)"
    if item.duplicate:
        _draw_side_by_side(title, item.problem, item.duplicate, item.reason or "", stream)
        return
    rows = [CardRow(label, text) for label, text in _describe_problem(item.problem).items() if text]
    if item.suggestion:
        rows += _build_suggestion_rows(item.suggestion)
    draw_cards([Card(title, rows, "error" if item.suggestion and item.suggestion.requires_review else "")], stream)


def _describe_problem(problem: Problem) -> dict[str, str]:
    """Return one line for each label. An unconfirmed fix is omitted, since it is an item of its own."""
    values = {
        "problem": f"{problem.problem_id} {problem.recurrence or ''} ({problem.category})",
        "error": problem.title,
        "command": problem.latest.get("command"),
        "seen": format_occurrences(problem),
        "fix": problem.fix if problem.fix_origin != "learned" else None,
        "dead ends": "; ".join(problem.dead_ends),
    }
    return {label: format_single_line(value or "", _MAX_TEXT_LENGTH) for label, value in values.items()}


def _build_suggestion_rows(suggestion: Suggestion) -> list[CardRow]:
    # The text is never truncated: the user confirms all of it.
    text = suggestion.text or ""
    history = f"worked {suggestion.worked:,}, failed {suggestion.failed:,}"
    rows = [
        CardRow("suggestion", text, "warning"),
        CardRow("record", f"{history}, in {suggestion.project or 'an unknown project'}", "dim"),
    ]
    if suggestion.requires_review:
        reason = find_review_reason([text]) or "needs review"
        rows.append(CardRow("review", f"a step {reason}. If you confirm it, agents in every project get it", "error"))
    return rows


def _draw_side_by_side(title: str, problem: Problem, other: Problem, reason: str, stream: TextIO) -> None:
    console = Console(file=stream, highlight=False)
    table = Table(
        title=Text(format_single_line(f"{title}: {reason}"), "bold"),
        title_justify="left",
        box=box.ROUNDED,
        border_style="blue",
        show_header=False,
        width=min(console.width, MAX_WIDTH),
    )
    table.add_column(style="dim", no_wrap=True)
    for _ in range(2):
        table.add_column(overflow="fold", ratio=1)
    other_values = _describe_problem(other)
    for label, value in _describe_problem(problem).items():
        if value or other_values[label]:
            table.add_row(Text(label), Text(value), Text(other_values[label]))
    console.print(table)
