"""The median time from an error to its fix. Errors recorded with their fix have no such time, and are excluded."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

from error_ledger.store.aggregates.dimensions import (
    Dimension,
    GroupValues,
    are_origin_dimensions,
    build_column_sql,
    build_key_reader,
)
from error_ledger.store.aggregates.scope import Scope
from error_ledger.store.index.reader import IndexReader


def compute_median_fix_times(scope: Scope, dimensions: Sequence[Dimension]) -> dict[GroupValues, float]:
    """Return the median seconds for each group that has one. The key `()` holds the overall median."""
    if scope.is_unfiltered and are_origin_dimensions(dimensions):
        return _compute_origin_medians(scope.reader, [dimension.name for dimension in dimensions])
    read_key = build_key_reader(dimensions)
    durations: dict[GroupValues, list[int]] = defaultdict(list)
    fixed_later_count = scope.reader.fetch_value("SELECT sum(count) FROM fix_times") or 0
    should_scan = not all(dimension.is_indexed for dimension in dimensions) and scope.should_scan(fixed_later_count)
    for row in scope.select_matching_rows(
        None if should_scan else "fixed_later", "fixed_at > ts", f"{build_column_sql(dimensions)}, fixed_at - ts"
    ):
        durations[read_key(row)].append(row[-1])
    for group_durations in durations.values():
        group_durations.sort()
    if durations:
        durations[()] = sorted(chain.from_iterable(durations.values()))
    return {
        key: _average_in_seconds(group_durations[(len(group_durations) - 1) // 2 : len(group_durations) // 2 + 1])
        for key, group_durations in durations.items()
    }


def _compute_origin_medians(reader: IndexReader, columns: list[str]) -> dict[GroupValues, float]:
    """Use the rollup's histogram to find the band that contains each median, and read only that band."""
    histograms: dict[GroupValues, Counter[int]] = defaultdict(Counter)
    for *values, band, count in reader.db.execute(
        f"SELECT {', '.join(columns)}, band, count FROM fix_times WHERE count"
    ):
        histograms[tuple(value or None for value in values)][band] += count
        histograms[()][band] += count
    medians = {}
    for key, counts in histograms.items():
        total = counts.total()
        offset = (total - 1) // 2
        for band in sorted(counts):
            if offset < counts[band]:
                break
            offset -= counts[band]
        column_conditions = "".join(f" AND {column} = ?" for column in columns)
        facet_condition = f"+facet IN (SELECT id FROM facets WHERE id > 0{column_conditions})" if key else "+facet > 0"
        middle_micros = reader.fetch_column(
            "SELECT fixed_at - ts FROM errors INDEXED BY errors_by_time_to_fix WHERE fixed_at > ts"
            f" AND {facet_condition} AND fixed_at - ts >= ? ORDER BY 1 LIMIT ? OFFSET ?",
            *(value or "" for value in key),
            *(band, 2 - total % 2, offset),
        )
        medians[key] = _average_in_seconds(middle_micros)
    return medians


def _average_in_seconds(middle_micros: list[int]) -> float:
    return round(sum(middle_micros) / len(middle_micros) / 1_000_000, 3)
