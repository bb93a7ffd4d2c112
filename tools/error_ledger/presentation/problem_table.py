"""Render a problem list with one line for each problem: fitted to a terminal, or tab-separated."""

import time
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple, TextIO

from error_ledger.core.hints import join_steps
from error_ledger.core.problems import Problem
from error_ledger.utils.text import format_single_line
from error_ledger.utils.timestamps import parse_timestamp

if TYPE_CHECKING:
    from error_ledger.operations.listing import ProblemList

_SPARK_CHARACTERS = "·▁▂▃▄▅▆▇█"
_DAYS_PER_SPARK = 4
_AGE_UNITS = ((365 * 86_400, "y"), (86_400, "d"), (3600, "h"), (60, "m"))
_MAX_PIPED_FIX_LENGTH = 200
# A terminal with at least this many columns also shows names, and has wider gaps.
_WIDE_TERMINAL_WIDTH = 120
_MIN_TITLE_WIDTH = 16


class _Column(NamedTuple):
    header: str
    cells: list[str]
    style: str = ""
    max_width: int = 1000


def render_tab_separated_rows(listing: ProblemList) -> str:
    """Return tab-separated lines: id, title, count, weekly counts, last seen, providers, state, fix and name."""
    rows = (
        (
            problem.problem_id,
            problem.title,
            str(problem.count),
            ",".join(str(sum(week)) for week in batched(listing.trends[problem.problem_id], 7, strict=True)),
            problem.last_seen[:19] + "Z",
            ",".join(problem.providers),
            problem.state,
            format_single_line(_describe_fix(problem), _MAX_PIPED_FIX_LENGTH),
            problem.recurrence or "",
        )
        for problem in listing.problems
    )
    return "\n".join("\t".join(map(format_single_line, row)) for row in rows)


def draw_problem_table(listing: ProblemList, stream: TextIO) -> None:
    # Deferred: piped output does not need rich.
    from rich.cells import cell_len  # noqa: PLC0415
    from rich.console import Console  # noqa: PLC0415
    from rich.text import Text  # noqa: PLC0415

    console = Console(file=stream, highlight=False)
    is_wide = console.width >= _WIDE_TERMINAL_WIDTH
    columns, gap = _build_columns(listing, is_wide=is_wide), "  " if is_wide else " "
    widths = {
        column.header: min(column.max_width, max(map(cell_len, [column.header, *column.cells]))) for column in columns
    }
    # The title and the fix share the width that the other columns leave. The title has priority.
    title_width, fix_width = widths.pop("TITLE"), widths.pop("FIX", 0)
    free_width = console.width - sum(widths.values()) - len(gap) * (len(columns) - 1)
    widths["FIX"] = min(fix_width, max(free_width - title_width, free_width // 3, 3))
    widths["TITLE"] = min(title_width, max(free_width - widths["FIX"], _MIN_TITLE_WIDTH))
    for row_index in range(len(listing.problems) + 1):
        cells = []
        for column in columns:
            value, width = [column.header, *column.cells][row_index], widths[column.header]
            cell = Text(
                value.rjust(width) if column.header == "COUNT" else value, column.style if row_index else "bold"
            )
            cell.truncate(width, overflow="ellipsis", pad=column is not columns[-1])
            cells.append(cell)
        console.print(Text(gap).join(cells), no_wrap=True, overflow="ellipsis")


def _build_columns(listing: ProblemList, *, is_wide: bool) -> list[_Column]:
    """Return the columns that have content. A narrow terminal omits names, and a state that every row has."""
    problems = listing.problems
    trends = [listing.trends[problem.problem_id] for problem in problems]
    states: list[str] = [problem.state for problem in problems]
    columns = [
        _Column("ID", [problem.problem_id for problem in problems], "cyan"),
        _Column("NAME", [problem.recurrence or "" for problem in problems] if is_wide else [], "cyan", 22),
        _Column("TITLE", [problem.title for problem in problems]),
        _Column("COUNT", [f"{problem.count:,}" for problem in problems]),
        _Column("TREND", [*map(_format_sparkline, trends)] if any(map(any, trends)) else [], "blue"),
        _Column("LAST", [_format_age(problem.last_seen) for problem in problems], "dim"),
        _Column("PROVIDER", [_format_providers(problem) for problem in problems], "dim", 18 if is_wide else 12),
        _Column("STATE", states if is_wide or len(set(states)) > 1 else []),
        _Column("FIX", [_describe_fix(problem) for problem in problems], "green"),
    ]
    return [column._replace(cells=[*map(format_single_line, column.cells)]) for column in columns if any(column.cells)]


def _describe_fix(problem: Problem) -> str:
    if problem.fix:
        return "learned: " * (problem.fix_origin == "learned") + join_steps(problem.fix)
    if problem.hint:
        return f"hint: {problem.hint.steps[0]}"
    return "needs review" if problem.requires_review else ""


def _format_providers(problem: Problem) -> str:
    names = list(problem.providers)
    return f"{names[0]}+{len(names) - 1}" if len(names) > 1 else "".join(names)


def _format_sparkline(daily_counts: list[int]) -> str:
    counts = [sum(days) for days in batched(daily_counts, _DAYS_PER_SPARK, strict=True)]
    max_level, max_count = len(_SPARK_CHARACTERS) - 1, max(*counts, 3)
    return "".join(_SPARK_CHARACTERS[-(-count * max_level // max_count)] for count in counts)


def _format_age(timestamp: str) -> str:
    seconds = time.time() - parse_timestamp(timestamp).timestamp()
    return next((f"{int(seconds // length)}{unit}" for length, unit in _AGE_UNITS if seconds >= length), "now")
