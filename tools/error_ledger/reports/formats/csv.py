"""Render a retro's groups as CSV, one per row."""

import csv
from dataclasses import replace
from io import StringIO

from error_ledger.reports.models import Retro
from error_ledger.utils.csv_escaping import escape_formula
from error_ledger.utils.text import strip_control_codes

# The keys of `ProblemRow.as_json` that the catalogue adds to a group's columns.
_PROBLEM_COLUMNS = (
    *("fingerprint", "first_seen", "last_seen", "what", "category", "stage", "action", "evidence", "error_id"),
    *("fix", "fix_status", "generic", "new", "came_back_after", "standing_instruction"),
    *("problem_id", "title", "state", "fix_origin", "fixed_since", "errors_before_fix", "errors_after_fix"),
    *("daily_rate_before_fix", "daily_rate_after_fix"),
)


def render_csv(retro: Retro) -> str:
    # The header must not depend on `retro.groups`, which may be empty.
    group_keys = replace(retro.overall, key=(None,) * len(retro.by)).as_json(retro.by)
    columns = [name for name in group_keys if name != "trend"]
    if retro.is_catalogue:
        breakdown_index = len(columns) - len(retro.overall.serialize_breakdown())
        columns[breakdown_index:breakdown_index] = _PROBLEM_COLUMNS
    buffer = StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_format_cell, columns))
    for group in retro.groups:
        values = group.as_json(retro.by)
        writer.writerow([_format_cell(values[name]) for name in columns])
    return buffer.getvalue()


def _format_cell(value: object) -> object:
    """Escape text that a spreadsheet would evaluate as a formula. Numbers, such as -3, are not escaped."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        value = "\n".join(value)
    return escape_formula(strip_control_codes(value)) if isinstance(value, str) else value
