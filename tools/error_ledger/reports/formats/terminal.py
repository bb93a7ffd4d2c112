"""Draw a retro on a terminal with rich. Stored text is never parsed as markup."""

from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from error_ledger.core.hints import join_steps
from error_ledger.reports.formats import labels, layout
from error_ledger.reports.models import Group, ProblemRow, Retro
from error_ledger.utils.text import format_single_line

_MAX_WIDTH = 130
_FLAG_COLORS = {
    "new": "magenta",
    "came back": "red",
    "no fix": "yellow",
    "vague": "yellow",
    "standing instruction": "green",
}
# A narrow terminal drops these columns, in this order, before it truncates a group's name.
_OPTIONAL_COLUMNS = (
    *("calls", "sessions", "runs", "share", "time to fix", "silent", "other"),
    *("change", "tool or env", "failed calls", "failed sessions", "provider fault"),
)
_MIN_CHART_WIDTH, _MAX_CHART_WIDTH = 7, 24
_PARTIAL_BLOCKS = " ▏▎▍▌▋▊▉"


def draw_retro(retro: Retro, stream: TextIO) -> None:
    console = Console(file=stream, highlight=False)
    console.width = min(console.width, _MAX_WIDTH)
    console.print(Text.assemble((labels.format_title(retro), "bold cyan"), "  ", (labels.format_scope(retro), "dim")))
    console.print(Text(labels.format_headline(retro), "bold"))
    for line in filter(None, (labels.format_totals(retro), labels.format_comparison(retro))):
        console.print(Text(line))
    for item in labels.build_summary(retro, include_change=False):
        console.print(Text.assemble((item.question, "cyan"), " ", item.answer))
    if layout.get_visible_groups(retro):
        console.print("", _build_group_table(retro, console.width))
    for note in layout.build_footnotes(retro):
        console.print(Text(note, "dim"))
    if not retro.total:
        return
    console.print("", _build_matrix_table(retro, console.width))
    if (problem_section := layout.build_problem_section(retro)).problems:
        _print_heading(console, problem_section.title, "cyan")
        console.print(
            _build_count_grid(
                [(problem.count, _build_problem_lines(retro, problem)) for problem in problem_section.problems]
            )
        )
    if retro.fallback:
        _print_heading(console, layout.format_fallback_title(retro), "yellow")
        console.print(
            _build_count_grid(
                [
                    (text.count, [_truncate_to_one_line(Text(format_single_line(text.title)))])
                    for text in retro.fallback_texts
                ]
            )
        )


def _print_heading(console: Console, title: str, color: str) -> None:
    console.print()
    console.print(Text(title, f"bold {color}"))


def _create_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, header_style="dim", border_style="dim")


def _build_group_table(retro: Retro, width: int) -> Table:
    groups, columns = layout.get_visible_groups(retro), layout.get_visible_columns(retro)
    group_labels = [labels.format_group_label(group) for group in groups]
    chart_count = 2 if any(len(group.trend) > 1 for group in groups) else 1
    label_width = min(max(map(cell_len, [layout.format_grouping(retro), *group_labels])), width * 2 // 5)

    def get_heading(column: layout.Column) -> str:
        return column.heading.replace(" ", "\n", 1)

    def get_remaining_width() -> int:
        cells = ([*get_heading(column).split("\n"), *map(column.format_cell, groups)] for column in columns)
        return width - label_width - sum(1 + max(map(len, texts)) for texts in cells)

    for name in _OPTIONAL_COLUMNS:
        if get_remaining_width() < chart_count * (_MIN_CHART_WIDTH + 1):
            columns = [column for column in columns if column.heading != name]
    chart_width = max(min(get_remaining_width() // chart_count - 1, _MAX_CHART_WIDTH), 1)

    table = _create_table()
    table.add_column(Text(layout.format_grouping(retro)), width=label_width, overflow="fold")
    table.add_column(width=chart_width, no_wrap=True)
    for column in columns:
        table.add_column(get_heading(column), justify="right", no_wrap=True)
    if chart_count == 2:
        table.add_column("trend", no_wrap=True)
    max_count = max(group.count for group in groups)
    for group, label in zip(groups, group_labels, strict=True):
        metric_cells = [Text(column.format_cell(group), _get_metric_style(column, group)) for column in columns]
        trend = [Text(labels.format_sparkline(group.trend, chart_width), "cyan")] if chart_count == 2 else []
        name_style = "bold" if group.count else "dim"
        table.add_row(Text(label, name_style), _build_bar(group.count, max_count, chart_width), *metric_cells, *trend)
    return table


def _get_metric_style(column: layout.Column, group: Group) -> str:
    if column.heading == "change" and group.change:
        return "red" if group.change > 0 else "green"
    return "bold" if column.heading == "errors" or column.heading.startswith("fail") else ""


def _build_bar(count: int, max_count: int, width: int) -> Text:
    full_block_count, eighths = divmod(max(round(8 * width * count / max_count), 1) if count else 0, 8)
    return Text(("█" * full_block_count + _PARTIAL_BLOCKS[eighths]).rstrip(), "blue")


def _build_matrix_table(retro: Retro, width: int) -> Table:
    signals, matrix = layout.build_matrix(retro)
    table = _create_table()
    table.add_column("category", overflow="fold")
    bar_width = max(min(width - 56, _MAX_CHART_WIDTH), 1)
    table.add_column(width=bar_width, no_wrap=True)
    for signal in signals:
        table.add_column(Text(format_single_line(signal, 20)), justify="right")
    max_count = max(map(sum, matrix.values()))
    for name, row in matrix.items():
        counts = [Text(f"{count:,}") if count else Text("·", "dim") for count in row]
        table.add_row(Text(format_single_line(name, 40), "bold"), _build_bar(sum(row), max_count, bar_width), *counts)
    return table


def _build_problem_lines(retro: Retro, problem: ProblemRow) -> list[Text]:
    name = Text.assemble((labels.format_problem_name(problem), "bold"))
    for flag in labels.get_problem_flags(retro, problem):
        name.append(f"  {flag}", _FLAG_COLORS.get(flag, "dim"))
    lines = [name, _truncate_to_one_line(Text(format_single_line(problem.title, 400)))]
    if problem.fix:
        fix_line = format_single_line(join_steps(problem.fix), 400)
        lines.append(Text(f"{labels.format_fix_label(problem)}: {fix_line}", "green"))
    details = [f"{name}: {text}" for name, text in layout.get_problem_details(problem, 200) if retro.is_catalogue]
    evidence = [details.pop()] if details and problem.evidence else []
    detail_lines = (labels.format_fix_effect(problem), "  ".join(details), *evidence)
    return lines + [Text(line, "dim") for line in detail_lines if line]


def _truncate_to_one_line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _build_count_grid(items: list[tuple[int, list[Text]]]) -> Table:
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(justify="right", no_wrap=True, min_width=5)
    grid.add_column(overflow="fold", ratio=1)
    for count, lines in items:
        for index, line in enumerate(lines):
            grid.add_row("" if index else f"{count:,}×", line)
    return grid
