"""Render a retro as compact text, for pipes and agents."""

from collections.abc import Iterator
from unicodedata import east_asian_width

from error_ledger.core.hints import join_steps
from error_ledger.reports.formats import labels, layout
from error_ledger.reports.models import ProblemRow, Retro
from error_ledger.utils.text import format_single_line

_SYMPTOM_WIDTH = 110
_FIX_WIDTH = 300


def render_table(retro: Retro) -> str:
    return "\n".join(line.rstrip() for line in _iter_lines(retro)) + "\n"


def _iter_lines(retro: Retro) -> Iterator[str]:
    yield ": ".join(filter(None, (labels.format_title(retro), labels.format_scope(retro))))
    yield labels.format_headline(retro)
    yield from filter(None, (labels.format_totals(retro), labels.format_comparison(retro)))
    yield from (f"{item.question} {item.answer}" for item in labels.build_summary(retro, include_change=False))
    if groups := layout.get_visible_groups(retro):
        columns = layout.get_visible_columns(retro)
        yield ""
        yield from _align_columns(
            [layout.format_grouping(retro), *(column.heading.replace(" ", "_") for column in columns)],
            *(
                [labels.format_group_label(group), *(column.format_cell(group) or "-" for column in columns)]
                for group in groups
            ),
        )
    yield from layout.build_footnotes(retro)
    if not retro.total:
        return
    signals, matrix = layout.build_matrix(retro)
    yield ""
    yield from _align_columns(
        ["category", *map(format_single_line, signals)],
        *([format_single_line(name, 60), *(f"{count:,}" for count in row)] for name, row in matrix.items()),
    )
    if (problem_section := layout.build_problem_section(retro)).problems:
        yield f"\n{problem_section.title}"
    for problem in problem_section.problems:
        yield from _iter_problem_lines(retro, problem)
    if retro.fallback:
        yield f"\n{layout.format_fallback_title(retro)}"
    for text in retro.fallback_texts:
        symptom = format_single_line(text.title, _SYMPTOM_WIDTH)
        yield f"  {text.count:,}x {format_single_line(text.error_id, 60)}: {symptom}"


def _iter_problem_lines(retro: Retro, problem: ProblemRow) -> Iterator[str]:
    prefix = f"  {problem.count:,}x {labels.format_problem_name(problem)}"
    flags = ", ".join(labels.get_problem_flags(retro, problem))
    yield f"{prefix}{flags and f' [{flags}]'}: {format_single_line(problem.title, _SYMPTOM_WIDTH)}"
    if problem.fix:
        yield f"    {labels.format_fix_label(problem)}: {format_single_line(join_steps(problem.fix), _FIX_WIDTH)}"
    if effect := labels.format_fix_effect(problem):
        yield f"    rate: {effect}"
    if retro.is_catalogue:
        yield "    " + "; ".join(f"{name}: {text}" for name, text in layout.get_problem_details(problem, _FIX_WIDTH))


def _align_columns(*rows: list[str]) -> Iterator[str]:
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]
    for name, *values in rows:
        padded = [value.rjust(width) for value, width in zip(values, widths[1:], strict=True)]
        yield "  ".join([name + " " * (widths[0] - _get_display_width(name)), *padded])


def _get_display_width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(character) in "WF") for character in text)
