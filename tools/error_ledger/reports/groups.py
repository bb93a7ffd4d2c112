"""Build a retro's groups from their error counts, fix times, changes and failure rates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import islice

from error_ledger.reports.models import FailureCounts, Group, GroupKey, RunCounts
from error_ledger.reports.periods import Periods
from error_ledger.reports.rankings import ProblemRanker
from error_ledger.schema import CATEGORIES
from error_ledger.store.aggregates.counts import (
    GroupCounts,
    count_errors_by_category,
    count_errors_by_group,
    count_groups,
    sum_counts,
)
from error_ledger.store.aggregates.dimensions import (
    TIME_FIELDS,
    Dimension,
    GroupValues,
    are_origin_dimensions,
    build_origin_dimensions,
)
from error_ledger.store.aggregates.fix_times import compute_median_fix_times
from error_ledger.store.aggregates.scope import Scope
from error_ledger.store.aggregates.time_buckets import TimeBuckets
from error_ledger.utils.timestamps import convert_from_micros, parse_time_argument

# Receipt unit -> group -> counts. The first unit is that of `Group.runs`.
type ReceiptCounts = dict[str, dict[GroupKey, RunCounts]]


class GroupBuilder:
    def __init__(
        self,
        scope: Scope,
        dimensions: Sequence[Dimension],
        buckets: TimeBuckets,
        periods: Periods | None,
        receipt_counts: ReceiptCounts,
    ) -> None:
        self._scope, self._buckets, self._periods, self._receipt_counts = scope, buckets, periods, receipt_counts
        self._receipt_unit = next(iter(receipt_counts), "")
        self._category_counts = (
            count_errors_by_category(scope, dimensions) if are_origin_dimensions(dimensions) else None
        )
        self._dimension_names = names = [dimension.name for dimension in dimensions]
        self._group_counts = count_groups(scope, dimensions, buckets)
        self._median_fix_times = compute_median_fix_times(scope, dimensions)
        self._time_index = next((index for index, name in enumerate(names) if name in TIME_FIELDS), None)
        self._current_counts: Counter[GroupValues] | None = None
        self._previous_counts: Counter[GroupValues] = Counter()
        # A run or a day belongs to one period, so its count in the other period would always be 0.
        if periods and self._time_index is None and "run_id" not in names:
            self._previous_counts = count_errors_by_group(periods.previous, dimensions)
            self._current_counts = (
                Counter({key: counts.error_count for key, counts in self._group_counts.items()})
                if periods.current is scope
                else count_errors_by_group(periods.current, dimensions)
            )

    @property
    def group_count(self) -> int:
        return len(self._group_counts)

    def build_overall_group(self) -> Group:
        total_counts, periods = sum_counts(self._group_counts.values()), self._periods
        receipts = {
            unit: RunCounts(
                total=sum(counts.total for counts in groups.values()),
                failed=sum(counts.failed for counts in groups.values()),
            )
            for unit, groups in self._receipt_counts.items()
        }
        category_counts = count_errors_by_category(self._scope, build_origin_dimensions(self._scope.reader))
        return Group(
            key=(),
            count=self._scope.total,
            share=1.0,
            silent=total_counts.silent_count,
            unresolved=total_counts.unresolved_count,
            median_seconds_to_fix=self._median_fix_times.get(()),
            current=periods.current.total if periods else None,
            previous=periods.previous.total if periods else None,
            runs=receipts.get(self._receipt_unit),
            receipts=receipts,
            failures=_count_failures(sum(category_counts.values(), Counter())),
            trend=total_counts.compute_trend(self._buckets),
        )

    def build_error_groups(self, limit: int | None, catalogue_ranker: ProblemRanker | None) -> list[Group]:
        """Return the `limit` largest groups or, when grouping by time, the latest in chronological order."""
        min_count = 0
        if limit and self._time_index is None and limit < self.group_count:
            min_count = sorted(counts.error_count for counts in self._group_counts.values())[-limit]
        sorted_keys = _sort_keys_by_count(
            {key: counts.error_count for key, counts in self._group_counts.items() if counts.error_count >= min_count}
        )
        if (time_index := self._time_index) is not None:
            latest_keys = sorted(sorted_keys, key=lambda key: key[time_index], reverse=True)[:limit]
            return [self._build_group(key) for key in sorted(latest_keys, key=lambda key: key[time_index])]
        listed_keys = sorted_keys[:limit]
        if catalogue_ranker:
            problems = catalogue_ranker.build_rows([key[0] for key in listed_keys])
            return [
                replace(self._build_group(key), key=(problem.recurrence,), problem=problem)
                for key, problem in zip(listed_keys, problems, strict=True)
            ]
        return [self._build_group(key) for key in listed_keys]

    def build_clear_groups(self, limit: int | None, catalogue_ranker: ProblemRanker | None) -> list[Group]:
        """Return the groups with no errors that had errors in the previous period or have receipts."""
        receipt_keys = (key for groups in self._receipt_counts.values() for key in groups if None not in key)
        candidates: set[GroupValues] = {*self._previous_counts, *receipt_keys}
        clear_keys = candidates - self._group_counts.keys()
        sorted_keys = _sort_keys_by_count({key: self._previous_counts[key] for key in clear_keys})
        if catalogue_ranker:
            get_recurrence = catalogue_ranker.aggregator.get_recurrence
            named_keys = ((key, recurrence) for key in sorted_keys if (recurrence := get_recurrence(key[0])))
            return [replace(self._build_group(key), key=(recurrence,)) for key, recurrence in islice(named_keys, limit)]
        return [self._build_group(key) for key in sorted_keys[:limit]]

    def _build_group(self, key: GroupValues) -> Group:
        counts = self._group_counts.get(key) or GroupCounts()
        current = previous = None
        if self._time_index is not None:
            current, previous = counts.error_count, self._count_previous_interval(key, self._time_index)
        elif self._current_counts is not None:
            current, previous = self._current_counts[key], self._previous_counts[key]
        # Receipts that lack the field may be unrelated to the errors that lack it.
        receipts = {
            unit: groups[key] for unit, groups in self._receipt_counts.items() if key in groups and None not in key
        }
        return Group(
            key=key,
            count=counts.error_count,
            share=counts.error_count / (self._scope.total or 1),
            silent=counts.silent_count,
            unresolved=counts.unresolved_count,
            median_seconds_to_fix=self._median_fix_times.get(key),
            current=current,
            previous=previous,
            runs=receipts.get(self._receipt_unit),
            receipts=receipts,
            failures=None if self._category_counts is None else _count_failures(self._category_counts[key]),
            trend=counts.compute_trend(self._buckets) if self._time_index is None else [],
        )

    def _count_previous_interval(self, key: GroupValues, time_index: int) -> int | None:
        """Return the group's error count one day or week earlier, or None if the scope does not cover that interval."""
        start, since, span = parse_time_argument(key[time_index]), self._scope.filters.since, self._scope.span
        previous_start = start - timedelta(microseconds=TIME_FIELDS[self._dimension_names[time_index]])
        is_covered = (
            previous_start >= parse_time_argument(since) if since else span and start > convert_from_micros(span[0])
        )
        if not is_covered:
            return None
        previous_key = (*key[:time_index], previous_start.date().isoformat(), *key[time_index + 1 :])
        return self._group_counts.get(previous_key, GroupCounts()).error_count


def build_client_groups(scope: Scope, buckets: TimeBuckets, periods: Periods | None) -> list[Group]:
    """Return a group for each client of the errors that have no provider, or [] if none of them has a client."""
    dimensions = build_origin_dimensions(scope.reader)
    if not any(client for _, client in count_errors_by_group(scope, dimensions)):
        return []
    groups = GroupBuilder(scope, dimensions, buckets, periods, {}).build_error_groups(None, None)
    return [group for group in groups if group.key[0] is None]


def _count_failures(category_counts: Counter[str]) -> FailureCounts:
    def sum_errors(*category_groups: str) -> int:
        return sum(category_counts[name] for name, info in CATEGORIES.items() if info.group in category_groups)

    return FailureCounts(provider=sum_errors("provider"), tool_or_environment=sum_errors("tool", "environment"))


def _sort_keys_by_count(counts: dict[GroupValues, int]) -> list[GroupValues]:
    """Sort by descending count, then by value, with None last."""
    return sorted(counts, key=lambda key: (-counts[key], key[0] is None, key[0], key[-1] is None, key[-1]))
