"""The columns and sections that all human-readable formats of a retro share."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from error_ledger.reports.formats import labels
from error_ledger.reports.models import FailureCounts, Group, ProblemRow, Retro
from error_ledger.schema import SIGNAL_SOURCES
from error_ledger.store.aggregates.dimensions import TIME_FIELDS
from error_ledger.utils.text import format_single_line


class Column(NamedTuple):
    heading: str
    format_cell: Callable[[Group], str]


class ProblemSection(NamedTuple):
    heading: str
    problems: list[ProblemRow]
    total: int

    @property
    def title(self) -> str:
        visible_count = len(self.problems)
        return f"{self.heading} ({f'{visible_count:,} of ' if visible_count < self.total else ''}{self.total:,})"


_NO_FAILURES = FailureCounts(0, 0)
# The most open problems to list beyond the top ones.
_MAX_EXTRA_OPEN_COUNT = 5


def get_visible_groups(retro: Retro) -> list[Group]:
    """Return the groups with errors, followed by those without errors unless the first list was truncated.

    By provider, they are ordered by provider failures, and the errors without a provider come last, by client.
    """
    groups = retro.groups
    if retro.by == ("provider",):
        unknown_groups = [group for group in groups if group.key == (None,)]
        if unknown_groups and retro.client_groups:
            unknown_groups = [
                replace(group, key=(group.key[1] and f"{group.key[1]} (client)",))
                for group in sorted(retro.client_groups, key=lambda group: group.key[1] is None)
            ]
        known_groups = [group for group in groups if group.key != (None,)]
        groups = sorted(known_groups, key=lambda group: -(group.failures or _NO_FAILURES).provider) + unknown_groups
    if len(retro.groups) < retro.group_count:
        return groups
    return groups + [group for group in retro.clear_groups if group.key != (None,) or not retro.client_groups]


def get_visible_columns(retro: Retro) -> list[Column]:
    """Return the columns that have a value for at least one visible group."""
    groups = get_visible_groups(retro)
    columns = [
        Column("errors", lambda group: f"{group.count:,}"),
        Column("share", lambda group: labels.format_percent(group.share) if group.count else ""),
        Column("provider fault", lambda group: _format_nonzero((group.failures or _NO_FAILURES).provider)),
        Column("tool or env", lambda group: _format_nonzero((group.failures or _NO_FAILURES).tool_or_environment)),
        Column("other", _format_other_failures),
        Column("silent", lambda group: labels.format_percent(group.silent_share) if retro.overall.silent else ""),
        Column("time to fix", lambda group: labels.format_fix_time(group.median_seconds_to_fix)),
    ]
    # Rows by day or week are compared with each other.
    if labels.has_comparison(retro) or TIME_FIELDS.keys() & retro.by:
        columns.append(Column("change", labels.format_change))
    for unit in retro.overall.receipts:
        columns += _build_receipt_columns(unit, has_other_units=len(retro.overall.receipts) > 1)
    return [column for column in columns if any(map(column.format_cell, groups))]


def _format_nonzero(count: int) -> str:
    return f"{count:,}" if count else ""


def _format_other_failures(group: Group) -> str:
    failures = group.failures
    return _format_nonzero(group.count - failures.provider - failures.tool_or_environment) if failures else ""


def _build_receipt_columns(unit: str, *, has_other_units: bool) -> list[Column]:
    rate_heading = "failure rate" if unit == "run" and not has_other_units else f"failed {unit}s"
    return [
        Column(f"{unit}s", lambda group: f"{group.receipts[unit].total:,}" if unit in group.receipts else ""),
        Column(rate_heading, lambda group: labels.format_rate(group.receipts.get(unit))),
    ]


def format_grouping(retro: Retro) -> str:
    return format_single_line(" / ".join(retro.by))


def build_footnotes(retro: Retro) -> list[str]:
    hidden_count = retro.group_count - len(retro.groups)
    truncation_notes = (
        [f"{labels.format_count(hidden_count, 'more group')} not shown. --limit shows more."] if hidden_count else []
    )
    return [*truncation_notes, *map(format_single_line, retro.notes)]


def build_matrix(retro: Retro) -> tuple[list[str], dict[str, list[int]]]:
    """Return the signal sources, including non-standard ones, and each category's error count for each."""
    signals = list(dict.fromkeys([*SIGNAL_SOURCES, *(signal for row in retro.matrix.values() for signal in row)]))
    return signals, {name: [row.get(signal, 0) for signal in signals] for name, row in retro.matrix.items()}


def build_problem_section(retro: Retro) -> ProblemSection:
    """Return the catalogue, or else the top problems with those that are open, new or came back, by error count."""
    if retro.is_catalogue:
        problems = [group.problem for group in retro.groups if group.problem]
        return ProblemSection("Error catalogue", problems, retro.group_count)
    candidates = [*retro.top.problems, *retro.open.problems[:_MAX_EXTRA_OPEN_COUNT], *retro.came_back.problems]
    if labels.has_known_problems(retro):
        candidates += retro.new.problems
    unique_problems = {problem.problem_id: problem for problem in candidates}.values()
    return ProblemSection("Problems", sorted(unique_problems, key=lambda problem: -problem.count), retro.top.total)


def get_problem_details(problem: ProblemRow, width: int) -> list[tuple[str, str]]:
    """Return (name, value) for each catalogue field other than the symptom and the fix."""
    fields = (
        ("category", problem.category),
        ("stage", problem.stage),
        ("action", problem.action),
        ("evidence", ", ".join(problem.evidence[:3])),
    )
    return [(name, format_single_line(text, width)) for name, text in fields if text]


def format_fallback_title(retro: Retro) -> str:
    share = labels.format_percent(retro.fallback / retro.total, 1)
    return f"Classified by fallback: {retro.fallback:,} ({share})"
