"""Compute the geometry of the HTML report's charts. Widths are relative, so text keeps its size on small screens."""

from datetime import datetime
from math import ceil, floor, log10
from typing import NamedTuple

from error_ledger.reports.formats import labels, layout
from error_ledger.reports.models import Retro
from error_ledger.schema import CATEGORIES
from error_ledger.utils.text import format_single_line

MAX_SERIES_COUNT = 6
_MAX_X_TICK_COUNT = 4
_MAX_HEATMAP_ROWS, _MAX_HEATMAP_COLUMNS = 14, 12


class Bar(NamedTuple):
    bucket_index: int
    series: int
    # Fractions of the chart's height.
    base: float
    height: float
    title: str


class TrendChart(NamedTuple):
    bucket_count: int
    legend: list[tuple[int, str]]
    bars: list[Bar]
    # Axis ticks: a fraction of the height, or a bucket index, and its label.
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[int, str]]


class HeatmapCell(NamedTuple):
    text: str
    intensity: float
    title: str


class Heatmap(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, list[HeatmapCell]]]
    hidden_row_count: int


def build_trend_chart(retro: Retro) -> TrendChart:
    """Build stacked bars for the first groups, with one grey series for all other groups."""
    totals = retro.overall.trend
    groups = layout.get_visible_groups(retro)[:MAX_SERIES_COUNT]
    largest_groups = [group for group in groups if group.count and group.trend]
    series = [
        (series_number, labels.format_group_label(group, 40), group.trend)
        for series_number, group in enumerate(largest_groups, start=1)
    ]
    other_counts = [
        total - sum(group.trend[bucket_index] for group in largest_groups) for bucket_index, total in enumerate(totals)
    ]
    if any(other_counts):
        series.append((0, "others", other_counts) if largest_groups else (1, "errors", other_counts))
    tick_interval = _round_up_tick_interval(max(totals) / 4)
    axis_max = tick_interval * ceil(max(totals) / tick_interval)
    bucket_labels = [_format_bucket_label(start, retro.trend.step) for start in retro.trend.starts]
    bars = []
    for bucket_index, bucket_label in enumerate(bucket_labels):
        base = 0
        for series_number, name, counts in series:
            if count := counts[bucket_index]:
                title = f"{bucket_label}, {name}: {count:,} of {totals[bucket_index]:,}"
                bars.append(Bar(bucket_index, series_number, base / axis_max, count / axis_max, title))
                base += count
    return TrendChart(
        len(totals),
        [(series_number, name) for series_number, name, _ in series],
        bars,
        [(level / axis_max, abbreviate_count(level)) for level in range(0, axis_max + 1, tick_interval)],
        list(enumerate(bucket_labels))[:: ceil(len(bucket_labels) / _MAX_X_TICK_COUNT)],
    )


def build_heatmap(retro: Retro) -> Heatmap:
    rows = sorted(retro.provider_categories.items(), key=lambda row: not row[0])
    table = dict(rows[:_MAX_HEATMAP_ROWS])
    categories = list(dict.fromkeys([*CATEGORIES, *retro.matrix]))[:_MAX_HEATMAP_COLUMNS]
    max_count = max(count for row in table.values() for count in row.values())

    def build_cell(provider: str, category: str) -> HeatmapCell:
        count = table[provider].get(category, 0)
        provider_label = format_single_line(provider or labels.MISSING_LABEL, 60)
        title = f"{provider_label}, {format_single_line(category, 60)}: {count:,}"
        return HeatmapCell(abbreviate_count(count) if count else "", (count / max_count) ** 0.6, title)

    return Heatmap(
        [format_single_line(category.removeprefix("provider_"), 16) for category in categories],
        [
            (
                format_single_line(name or labels.MISSING_LABEL, 40),
                [build_cell(name, category) for category in categories],
            )
            for name in table
        ],
        len(retro.provider_categories) - len(table),
    )


def format_sparkline_points(counts: list[int], width: int, height: int) -> str:
    max_count = max(counts) or 1
    x_step = width / (len(counts) - 1)
    return " ".join(
        f"{index * x_step:.1f},{height * (1 - count / max_count):.1f}" for index, count in enumerate(counts)
    )


def abbreviate_count(count: int) -> str:
    if count < 1000:
        return str(count)
    value, unit = (count / 1e6, "M") if count >= 999_500 else (count / 1e3, "k")
    return f"{round(value, 1 if value < 10 else 0):g}{unit}"


def _round_up_tick_interval(value: float) -> int:
    """Round `value` up to 1, 2 or 5 times a power of ten."""
    power: int = 10 ** max(floor(log10(value)), 0)
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value)


def _format_bucket_label(start: str, bucket_name: str) -> str:
    timestamp = datetime.fromisoformat(start)
    if "minutes" in bucket_name:
        return f"{timestamp:%H:%M}"
    day = f"{timestamp.day} {timestamp:%b}"
    if "hour" in bucket_name:
        return f"{day} {timestamp:%H:%M}"
    return f"{day} {timestamp.year}" if "weeks" in bucket_name else day
