"""Render a retro as a Markdown document."""

from collections.abc import Iterator

from error_ledger.core.hints import join_steps
from error_ledger.reports.formats import labels, layout
from error_ledger.reports.formats.markdown_escaping import escape_inline, format_list_item, format_table
from error_ledger.reports.models import ProblemRow, Retro

_SYMPTOM_WIDTH = 200
_FIX_WIDTH = 600
_TREND_WIDTH = 18
_DETAIL_COLUMNS = ("stage", "action", "evidence")


def render_markdown(retro: Retro) -> str:
    return "\n\n".join(filter(None, _iter_blocks(retro))) + "\n"


def _iter_blocks(retro: Retro) -> Iterator[str]:
    yield f"# {escape_inline(labels.format_title(retro))}"
    yield escape_inline(labels.format_scope(retro))
    yield f"**{escape_inline(labels.format_headline(retro))}**"
    yield escape_inline(f"{labels.format_totals(retro)} {labels.format_comparison(retro)}")
    yield "\n".join(format_list_item(f"{item.question} {item.answer}") for item in labels.build_summary(retro))
    if layout.get_visible_groups(retro):
        yield _format_group_table(retro)
    yield escape_inline(" ".join(layout.build_footnotes(retro)))
    if not retro.total:
        return
    signals, matrix = layout.build_matrix(retro)
    yield "## Category by signal"
    yield format_table(
        ["category", *map(escape_inline, signals)],
        ([escape_inline(name), *(f"{count:,}" for count in row)] for name, row in matrix.items()),
        range(1, len(signals) + 1),
    )
    if (problem_section := layout.build_problem_section(retro)).problems:
        yield f"## {problem_section.title}"
        yield _format_problem_table(retro, problem_section.problems)
    if retro.fallback:
        yield f"## {escape_inline(layout.format_fallback_title(retro))}"
        yield "No rule matched these texts, so their category may be wrong."
        texts = (
            [f"{text.count:,}", escape_inline(text.title, _SYMPTOM_WIDTH), escape_inline(text.error_id)]
            for text in retro.fallback_texts
        )
        yield format_table(["errors", "text", "example"], texts, range(1))


def _format_group_table(retro: Retro) -> str:
    groups, columns = layout.get_visible_groups(retro), layout.get_visible_columns(retro)
    has_trends = any(len(group.trend) > 1 for group in groups)
    return format_table(
        [
            escape_inline(layout.format_grouping(retro)),
            *(column.heading for column in columns),
            *["trend"] * has_trends,
        ],
        (
            [
                escape_inline(labels.format_group_label(group)),
                *(escape_inline(column.format_cell(group)) for column in columns),
                *[labels.format_sparkline(group.trend, _TREND_WIDTH)] * has_trends,
            ]
            for group in groups
        ),
        range(1, len(columns) + 1),
    )


def _format_problem_table(retro: Retro, problems: list[ProblemRow]) -> str:
    rows = [_build_problem_cells(retro, problem) for problem in problems]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return format_table(headings, ([row[heading] for heading in headings] for row in rows), range(1, 2))


def _build_problem_cells(retro: Retro, problem: ProblemRow) -> dict[str, str]:
    details = dict(layout.get_problem_details(problem, _SYMPTOM_WIDTH)) if retro.is_catalogue else {}
    return {
        "problem": escape_inline(labels.format_problem_name(problem)),
        "errors": f"{problem.count:,}",
        "flags": ", ".join(labels.get_problem_flags(retro, problem)),
        "title": escape_inline(problem.title, _SYMPTOM_WIDTH),
        "fix": "*Learned fix:* " * (problem.fix_origin == "learned")
        + escape_inline(join_steps(problem.fix or ""), _FIX_WIDTH),
        "rate": escape_inline(labels.format_fix_effect(problem)),
        **{name: escape_inline(details.get(name, "")) for name in _DETAIL_COLUMNS},
    }
