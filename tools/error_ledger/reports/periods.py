"""The comparison periods and the trend buckets of a retro. All times are UTC."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from error_ledger.core.filters import Filters
from error_ledger.reports.models import Comparison, Trend
from error_ledger.store.aggregates.scope import Scope
from error_ledger.store.aggregates.time_buckets import WEEK_MICROS, TimeBuckets
from error_ledger.store.index.rollups import DAY_MICROS, EPOCH_OFFSET_MICROS
from error_ledger.utils.timestamps import (
    convert_from_micros,
    convert_to_micros,
    format_micros,
    format_timestamp,
    parse_time_argument,
)

_HOUR_MICROS = DAY_MICROS // 24
_BUCKET_NAMES = {
    _HOUR_MICROS // 12: "5 minutes",
    _HOUR_MICROS // 4: "15 minutes",
    _HOUR_MICROS: "hour",
    6 * _HOUR_MICROS: "6 hours",
    DAY_MICROS: "day",
    WEEK_MICROS: "week",
    4 * WEEK_MICROS: "4 weeks",
    13 * WEEK_MICROS: "13 weeks",
    52 * WEEK_MICROS: "52 weeks",
    520 * WEEK_MICROS: "520 weeks",
    15_600 * WEEK_MICROS: "15,600 weeks",
}
_MAX_BUCKET_COUNT = 36
# Above this many errors, buckets finer than the daily rollup would cost more than the rest of the retro.
_MAX_ERRORS_FOR_SUBDAY_BUCKETS = 50_000
_MICROSECOND = timedelta(microseconds=1)
_MIN_TIMESTAMP = datetime(2, 1, 1, tzinfo=UTC)


class Periods(NamedTuple):
    current: Scope
    previous: Scope
    comparison: Comparison


def build_trend(buckets: TimeBuckets) -> Trend:
    return Trend(_BUCKET_NAMES[buckets.width], [format_micros(start) for start in buckets.start_times])


def select_time_buckets(scope: Scope) -> TimeBuckets:
    """Return the narrowest buckets that cover the scope with at most `_MAX_BUCKET_COUNT` of them."""
    if scope.span is None:
        return TimeBuckets(DAY_MICROS, range(0))
    first, last = scope.span
    if since := scope.filters.since:
        # The trend includes intervals without errors at both ends of the period.
        now = datetime.now(UTC)
        first = min(first, max(convert_to_micros(parse_time_argument(since)), scope.ledger_span[0]))
        last = max(last, convert_to_micros(min(parse_time_argument(scope.filters.until or now), now)))
    first, last = first + EPOCH_OFFSET_MICROS, last + EPOCH_OFFSET_MICROS
    min_width = DAY_MICROS if scope.total > _MAX_ERRORS_FOR_SUBDAY_BUCKETS else 0
    width = next(
        width for width in _BUCKET_NAMES if width >= min_width and last // width - first // width < _MAX_BUCKET_COUNT
    )
    return TimeBuckets(width, range(first // width, last // width + 1))


def resolve_relative_times(filters: Filters) -> Filters:
    """Convert relative times such as `7d` to timestamps once, so that every metric covers the same errors."""
    since = None if filters.since is None else _parse_clamped_time(filters.since, end_of_day=False)
    until = None if filters.until is None else _parse_clamped_time(filters.until, end_of_day=True)
    return filters._replace(since=since, until=until)


def _parse_clamped_time(value: str | datetime, *, end_of_day: bool) -> datetime:
    # Date arithmetic overflows in years 1 and 9999, and no stored time is in them.
    timestamp = min(
        max(parse_time_argument(value, end_of_day=end_of_day), _MIN_TIMESTAMP), _MIN_TIMESTAMP.replace(year=9999)
    )
    return timestamp.astimezone(UTC)


def build_periods(scope: Scope, baseline_run_id: str | None) -> Periods | None:
    """Return the periods to compare, or None if no comparison applies.

    With `baseline_run_id`, they are two runs. With a `since` filter, they are the scope and the preceding interval of
    equal length. Otherwise they are the last 7 days and the 7 days before.
    """
    filters = scope.filters
    if baseline_run_id:
        baseline = scope.replace_filters(filters._replace(run_id=baseline_run_id, since=None, until=None))
        return Periods(
            scope, baseline, Comparison(f"run {filters.run_id}", f"run {baseline_run_id}", f"run {baseline_run_id}")
        )
    if scope.active_filters & {"run_id", "receipt_id"}:
        return None
    now = datetime.now(UTC)
    end = parse_time_argument(filters.until) if filters.until else None
    if filters.since:
        start, current = parse_time_argument(filters.since), scope
        end = max(min(end or now, now), start)
    elif scope.span:
        # End at the latest error, because both periods of an idle ledger would otherwise be empty.
        end = min(end or convert_from_micros(scope.ledger_span[1]), now)
        start = _subtract_clamped(end + _MICROSECOND, timedelta(days=7))
        if convert_from_micros(scope.ledger_span[0]) >= start:
            return None
        current = scope.replace_filters(filters._replace(since=start, until=end))
    else:
        return None
    previous_start = _subtract_clamped(start, end + _MICROSECOND - start)
    previous = scope.replace_filters(filters._replace(since=previous_start, until=start - _MICROSECOND))
    is_partial = convert_from_micros(scope.ledger_span[0]) > previous_start
    hours = (start - previous_start) / timedelta(hours=1)
    duration = f"{round(hours / 24, 1):,g} days" if hours >= 48 else f"{round(hours, 1):g} hours"
    comparison = Comparison(
        _format_interval(start, end),
        _format_interval(previous_start, start - _MICROSECOND),
        f"the {duration} before",
        is_partial,
    )
    return Periods(current, previous, comparison)


def get_comparison_notes(scope: Scope, periods: Periods | None) -> list[str]:
    """Return warnings that the previous period's count may be too low."""
    if periods is None:
        return []
    if periods.previous.filters.since is None and not periods.previous.total:
        return [f"No error of {periods.comparison.previous} matches: it had no errors, or its id is misspelled."]
    start = convert_from_micros(scope.ledger_span[0]).date()
    note = f"The ledger starts on {start}, so it may not cover the earlier period in full."
    return [note] if periods.comparison.partial and periods.previous.total else []


def _subtract_clamped(timestamp: datetime, duration: timedelta) -> datetime:
    return timestamp - min(duration, timestamp - _MIN_TIMESTAMP)


def _format_interval(start: datetime, end: datetime) -> str:
    width = 10 if end - start > timedelta(days=2) else 16
    return " to ".join(format_timestamp(timestamp)[:width].replace("T", " ") for timestamp in (start, end))
