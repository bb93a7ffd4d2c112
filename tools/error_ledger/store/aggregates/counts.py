"""Count a scope's errors by group.

Each error is encoded as one byte: the low six bits are its time bucket, and the high two are flags. Bytes methods
then count a group's errors without a Python loop.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from error_ledger.store.aggregates.dimensions import (
    TIME_FIELDS,
    Dimension,
    GroupValues,
    are_origin_dimensions,
    build_column_sql,
    build_key_reader,
)
from error_ledger.store.aggregates.scope import Scope
from error_ledger.store.aggregates.time_buckets import TimeBuckets
from error_ledger.store.index.rollups import DAY_MICROS, EPOCH_OFFSET_MICROS

_BUCKET_MASK, _SILENT_FLAG, _UNRESOLVED_FLAG = 63, 64, 128
_NON_SILENT_BYTES = bytes(code for code in range(256) if not code & _SILENT_FLAG)
_NON_UNRESOLVED_BYTES = bytes(code for code in range(256) if not code & _UNRESOLVED_FLAG)

type FacetColumn = Literal["provider", "category", "signal_source"]
# The undecoded value of each dimension's SQL, and the encoded errors that have those values.
type _EncodedGroups = Iterator[tuple[GroupValues, bytes | bytearray]]


class GroupCounts(NamedTuple):
    error_count: int = 0
    silent_count: int = 0
    unresolved_count: int = 0
    # One byte per error. The trend is decoded on demand, since most groups are not listed.
    encoded_errors: bytes | bytearray = b""
    # Set instead of `encoded_errors` when the counts come from a rollup.
    bucket_counts: Sequence[int] = ()

    def compute_trend(self, buckets: TimeBuckets) -> list[int]:
        """Return the number of errors in each of `buckets`."""
        bucket_counts = list(self.bucket_counts) or [0] * len(buckets.numbers)
        for code in self.encoded_errors:
            bucket_counts[code & _BUCKET_MASK] += 1
        return bucket_counts


def count_groups(scope: Scope, dimensions: Sequence[Dimension], buckets: TimeBuckets) -> dict[GroupValues, GroupCounts]:
    """Return the counts of each group, from the daily rollup if it has enough detail."""
    are_in_rollup = are_origin_dimensions([dimension for dimension in dimensions if dimension.name not in TIME_FIELDS])
    if scope.is_unfiltered and buckets.width >= DAY_MICROS and are_in_rollup:
        return _count_from_rollup(scope, [_convert_to_rollup_dimension(dimension) for dimension in dimensions], buckets)
    bucket_sql = f"(ts + {EPOCH_OFFSET_MICROS}) / {buckets.width} - {buckets.numbers.start}"
    return {
        key: GroupCounts(
            error_count=len(encoded_errors),
            silent_count=len(encoded_errors.translate(None, _NON_SILENT_BYTES)),
            unresolved_count=len(encoded_errors.translate(None, _NON_UNRESOLVED_BYTES)),
            encoded_errors=encoded_errors,
        )
        for key, encoded_errors in _encode_groups(scope, dimensions, bucket_sql).items()
    }


def count_errors_by_group(scope: Scope, dimensions: Sequence[Dimension]) -> Counter[GroupValues]:
    """Return only the number of errors in each group, which is cheaper than `count_groups`."""
    if not all(dimension.is_facet for dimension in dimensions):
        return Counter({key: len(encoded) for key, encoded in _encode_groups(scope, dimensions, "0").items()})
    read_key = build_key_reader(dimensions)
    error_counts: Counter[GroupValues] = Counter()
    for facet, count in scope.facet_counts.items():
        error_counts[read_key((facet, facet))] += count
    return error_counts


def count_errors_by_category(scope: Scope, dimensions: Sequence[Dimension]) -> dict[GroupValues, Counter[str]]:
    """Return each group's error count by category. Every dimension must be a facet."""
    read_key = build_key_reader(dimensions)
    counts: dict[GroupValues, Counter[str]] = defaultdict(Counter)
    for facet, category in scope.reader.db.execute("SELECT id, category FROM facets"):
        if facet in scope.facet_counts:
            counts[read_key((facet, facet))][category] += scope.facet_counts[facet]
    return counts


def build_cross_table(scope: Scope, row_field: FacetColumn, column_field: FacetColumn) -> dict[str, dict[str, int]]:
    """Return error counts by `row_field` and then `column_field`, with the largest row first."""
    table: dict[str, Counter[str]] = defaultdict(Counter)
    facets = scope.reader.db.execute(f"SELECT id, {row_field}, {column_field} FROM facets ORDER BY 2, 3")
    for facet, row, column in facets:
        if facet in scope.facet_counts:
            table[row][column] += scope.facet_counts[facet]
    return {row: dict(table[row]) for row in sorted(table, key=lambda row: -table[row].total())}


def sum_counts(group_counts: Collection[GroupCounts]) -> GroupCounts:
    if not group_counts:
        return GroupCounts()
    error_counts, silent_counts, unresolved_counts, encoded_errors, bucket_counts = zip(*group_counts, strict=True)
    return GroupCounts(
        error_count=sum(error_counts),
        silent_count=sum(silent_counts),
        unresolved_count=sum(unresolved_counts),
        encoded_errors=b"".join(encoded_errors),
        bucket_counts=[*map(sum, zip(*bucket_counts, strict=True))] if bucket_counts[0] else (),
    )


def _encode_groups(scope: Scope, dimensions: Sequence[Dimension], bucket_sql: str) -> dict[GroupValues, bytearray]:
    """Return the errors of each group, encoded as one byte each."""
    flags_sql = f"(signal_source = 'silent') * {_SILENT_FLAG} + (status = 'unresolved') * {_UNRESOLVED_FLAG}"
    facet_flags = dict(scope.reader.db.execute(f"SELECT id, {flags_sql} FROM facets"))
    if all(dimension.is_facet for dimension in dimensions):
        encoded_groups = _encode_by_facet(scope, bucket_sql, facet_flags)
    else:
        encoded_groups = _encode_by_row(scope, dimensions, bucket_sql, facet_flags)
    read_key = build_key_reader(dimensions)
    errors_by_group: dict[GroupValues, bytearray] = defaultdict(bytearray)
    for raw_values, encoded_errors in encoded_groups:
        errors_by_group[read_key(raw_values)] += encoded_errors
    return errors_by_group


def _encode_by_facet(scope: Scope, bucket_sql: str, facet_flags: dict[int, int]) -> _EncodedGroups:
    """Group in SQL, which needs no sort because an index is ordered by facet."""
    # Adding 64 avoids NUL characters. The translation table replaces it with the facet's flags.
    rows = scope.select_rows(f"facet, group_concat(char(64 + {bucket_sql}), '')", "GROUP BY 1", is_covered=True)
    for facet, characters in rows:
        translation_table = bytes(range(facet_flags[facet], facet_flags[facet] + 64)) * 4
        yield (facet, facet), characters.encode().translate(translation_table)


def _encode_by_row(
    scope: Scope, dimensions: Sequence[Dimension], bucket_sql: str, facet_flags: dict[int, int]
) -> _EncodedGroups:
    """Group in Python dicts. SQLite would group by sorting, which takes twice as long."""
    row_dimensions = [dimension for dimension in dimensions if not dimension.is_facet]
    rows = scope.select_rows(
        f"{build_column_sql(row_dimensions)}, facet, {bucket_sql}",
        is_covered=all(dimension.is_indexed for dimension in dimensions),
    )
    tables: dict[Any, dict[Any, bytearray]] = defaultdict(lambda: defaultdict(bytearray))
    if len(row_dimensions) == 2:
        for outer_value, inner_value, facet, bucket in rows:
            tables[outer_value][inner_value].append(facet_flags[facet] + bucket)
    else:
        # Facets with the same value in the facet dimension, if there is one, share the first such facet's table.
        decode_facet = next((dimension.decode_value for dimension in dimensions if dimension.is_facet), lambda _: None)
        first_facets: dict[object, int] = {}
        table_and_flags_by_facet = {
            facet: (tables[first_facets.setdefault(decode_facet(facet), facet)], flags)
            for facet, flags in facet_flags.items()
        }
        for inner_value, facet, bucket in rows:
            table, flags = table_and_flags_by_facet[facet]
            table[inner_value].append(flags + bucket)
    is_inner_first = dimensions[0] is row_dimensions[-1]
    while tables:
        outer_value, table = tables.popitem()
        for inner_value, encoded_errors in table.items():
            yield (inner_value, outer_value) if is_inner_first else (outer_value, inner_value), encoded_errors


def _count_from_rollup(
    scope: Scope, dimensions: Sequence[Dimension], buckets: TimeBuckets
) -> dict[GroupValues, GroupCounts]:
    group_columns = ", ".join(str(index + 1) for index in range(len(dimensions) + 1))
    rows = scope.reader.db.execute(
        f"SELECT {build_column_sql(dimensions)}, day / {buckets.width // DAY_MICROS} - {buckets.numbers.start},"
        f" sum(count), sum(silent), sum(unresolved) FROM provider_days WHERE count GROUP BY {group_columns}"
    )
    read_key = build_key_reader(dimensions)
    partial_counts = defaultdict(list)
    for *raw_values, bucket, error_count, silent_count, unresolved_count in rows:
        bucket_counts = [0] * len(buckets.numbers)
        bucket_counts[bucket] = error_count
        partial_counts[read_key(raw_values)].append(
            GroupCounts(error_count, silent_count, unresolved_count, bucket_counts=bucket_counts)
        )
    return {key: sum_counts(counts) for key, counts in partial_counts.items()}


def _convert_to_rollup_dimension(dimension: Dimension) -> Dimension:
    """Return `dimension` as an expression over the `provider_days` table."""
    if dimension.is_facet:
        return dimension._replace(sql=dimension.name, decode_value=lambda name: name or None)
    return dimension._replace(sql=f"day / {TIME_FIELDS[dimension.name] // DAY_MICROS}")
