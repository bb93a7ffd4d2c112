"""Compute failure rates from receipts. Error counts are not used, since a run can record any number of errors."""

from collections import Counter
from collections.abc import Sequence

from error_ledger.clients.project import parse_project_argument
from error_ledger.config import Config
from error_ledger.core.entries import JsonObject
from error_ledger.core.filters import Filters
from error_ledger.reports.models import GroupKey, RunCounts
from error_ledger.store.aggregates.time_buckets import format_day
from error_ledger.store.receipt_counts import RECEIPT_COLUMNS, ReceiptSelection, count_receipts
from error_ledger.store.receipts import RECEIPT_UNITS
from error_ledger.store.sanitization import sanitize_text
from error_ledger.store.store import Store
from error_ledger.utils.text import replace_surrogates
from error_ledger.utils.timestamps import convert_to_micros, parse_time_argument

# The fields and filters that also apply to a successful run, which has no category, status or symptom.
_RECEIPT_FIELDS = {*RECEIPT_COLUMNS, "day", "week", "since", "until"}


def find_non_receipt_fields(by: Sequence[str], filters: Filters) -> list[str]:
    """Return the names in `by` and `filters` that receipts lack, and that therefore prevent a failure rate."""
    filter_names = [name for name, value in filters._asdict().items() if value is not None]
    return [name for name in dict.fromkeys([*by, *filter_names]) if name not in _RECEIPT_FIELDS]


def count_runs(
    store: Store, paths: Sequence[str], by: Sequence[str], filters: Filters
) -> tuple[dict[str, dict[GroupKey, RunCounts]], list[str]]:
    """Return each group's counts by receipt unit, and a note for each file that has malformed lines."""
    since, until = (
        convert_to_micros(parse_time_argument(timestamp)) if timestamp else None
        for timestamp in (filters.since, filters.until)
    )
    config = store.config
    expected_values = _get_expected_values(filters, config)
    columns = list(dict.fromkeys("day" if name == "week" else name for name in [*by, *expected_values]))
    receipt_groups, skipped_counts = count_receipts(
        store, paths, ReceiptSelection(columns, since, until, filters.run_id)
    )
    outcome_counts: Counter[tuple[str, GroupKey, bool]] = Counter()
    for values, unit, failed, receipt_count in receipt_groups:
        if all(
            _normalize_case(name, _get_field_value(values, name, config)) == value
            for name, value in expected_values.items()
        ):
            key = tuple([_get_field_value(values, name, config) for name in by])
            outcome_counts[unit, key, failed] += receipt_count
    notes = [
        f"{count:,} line(s) of {replace_surrogates(path)} are not receipts, and were skipped."
        for path, count in skipped_counts.items()
    ]
    # Group keys appear in the report, so this process's environment secrets are removed too.
    counts_by_unit: dict[str, dict[GroupKey, RunCounts]] = {}
    for (unit, key, failed), count in outcome_counts.items():
        groups = counts_by_unit.setdefault(unit, {})
        sanitized_key = tuple(value and sanitize_text(value) for value in key)
        previous = groups.get(sanitized_key, RunCounts(0, 0))
        groups[sanitized_key] = RunCounts(previous.total + count, previous.failed + failed * count)
    return {unit: counts_by_unit[unit] for unit in RECEIPT_UNITS if unit in counts_by_unit}, notes


def _get_expected_values(filters: Filters, config: Config) -> dict[str, str | None]:
    """Return the value that a receipt must have in each field that `filters` compares for equality."""
    fields = {
        "provider": filters.provider,
        "domain": filters.domain,
        "chain_step": filters.chain_step,
        "client": filters.client,
        "model": filters.model,
        "task_id": filters.task_id,
        "project": filters.project and parse_project_argument(str(filters.project)),
    }
    return {name: _normalize_case(name, _get_field_value(fields, name, config)) for name in fields if fields[name]}


def _normalize_case(name: str, value: str | None) -> str | None:
    return value.casefold() if value and name in ("client", "model") else value


def _get_field_value(fields: JsonObject, name: str, config: Config) -> str | None:
    if name in ("day", "week"):
        day = fields["day"]
        return None if day is None else format_day(day - day % 7 if name == "week" else day)
    value = str(fields.get(name) or "")
    if name == "provider":
        value = config.normalize_provider(value)
    elif name == "model":
        value = config.model_aliases.get(value.casefold(), value)
    return value or None
