"""The fields that errors can be grouped by: their names, their SQL, and the decoding of stored values."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import orjson

from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.schema import ERROR_FIELDS, parse_choice
from error_ledger.store.aggregates.time_buckets import WEEK_MICROS, format_day
from error_ledger.store.index.keyword_search import find_lines_containing
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import DAY_MICROS, EPOCH_OFFSET_MICROS
from error_ledger.store.index.tables import DETAIL_COLUMNS
from error_ledger.utils.text import replace_surrogates

# A group's value for each dimension.
type GroupValues = tuple[Any, ...]

CATALOGUE_DIMENSIONS = ("recurrence",)
# The columns of `facets` that the daily rollup has too. `fallback_client` is internal, and not a value of `by`.
ORIGIN_FIELDS = ("provider", "fallback_client")
TIME_FIELDS = {"day": DAY_MICROS, "week": WEEK_MICROS}
_FACET_COLUMNS = {"provider": "provider", "category": "category", "signal_source": "signal_source"} | dict.fromkeys(
    ("status", "resolution_status"), "status"
)
_STANDARD_FIELDS = (*_FACET_COLUMNS, *TIME_FIELDS, *ERROR_FIELDS)


class Dimension(NamedTuple):
    name: str
    # An SQL expression over a row of `errors`, and the function that converts its result to the field's value.
    sql: str
    decode_value: Callable[[Any], Any]

    @property
    def is_facet(self) -> bool:
        return self.sql == "facet"

    @property
    def is_indexed(self) -> bool:
        return self.is_facet or self.name in TIME_FIELDS


def parse_dimension_names(by: str | Sequence[str]) -> tuple[str, ...]:
    """Return one or two field names. Standard names are normalized, and custom names are kept as written."""
    raw_names = [replace_surrogates(name).strip() for name in (by.split(",") if isinstance(by, str) else by)]
    names = tuple(
        normalized if (normalized := name.lower().replace("-", "_")) in _STANDARD_FIELDS else name for name in raw_names
    )
    if not 1 <= len(names) <= 2 or not all(names) or len(set(names)) < len(names):
        raise InvalidInput(t"{Parameter('by')} takes one field or two different ones, such as provider,category.")
    return names


def build_dimensions(reader: IndexReader, names: tuple[str, ...]) -> list[Dimension]:
    if names == CATALOGUE_DIMENSIONS:
        # Group by problem key, so that each problem without a recurrence name is a separate group.
        return [Dimension("recurrence", "problem", int)]
    return [_build_dimension(reader, name) for name in names]


def build_origin_dimensions(reader: IndexReader) -> list[Dimension]:
    """Return dimensions that group by provider, and by client if an error has no provider."""
    return [_build_facet_dimension(reader, name, name) for name in ORIGIN_FIELDS]


def _build_facet_dimension(reader: IndexReader, name: str, column: str) -> Dimension:
    return Dimension(name, "facet", dict(reader.db.execute(f"SELECT id, nullif({column}, '') FROM facets")).get)


def are_origin_dimensions(dimensions: Sequence[Dimension]) -> bool:
    return all(dimension.is_facet and dimension.name in ORIGIN_FIELDS for dimension in dimensions)


def build_column_sql(dimensions: Sequence[Dimension]) -> str:
    return ", ".join(dimension.sql for dimension in dimensions)


def build_key_reader(dimensions: Sequence[Dimension]) -> Callable[[Sequence[Any]], GroupValues]:
    """Return a function that reads the group key from a row that starts with `build_column_sql(dimensions)`."""
    decode_first, decode_second = dimensions[0].decode_value, dimensions[-1].decode_value
    if len(dimensions) == 1:
        return lambda row: (decode_first(row[0]),)
    return lambda row: (decode_first(row[0]), decode_second(row[1]))


def _build_dimension(reader: IndexReader, name: str) -> Dimension:
    if name in _FACET_COLUMNS:
        return _build_facet_dimension(reader, name, _FACET_COLUMNS[name])
    if name in TIME_FIELDS:
        day_count = TIME_FIELDS[name] // DAY_MICROS
        return Dimension(
            name,
            f"(ts + {EPOCH_OFFSET_MICROS}) / {TIME_FIELDS[name]}",
            cache(lambda number: format_day(number * day_count)),
        )
    if name == "recurrence":
        return Dimension(name, "problem", dict(reader.db.execute("SELECT id, name FROM problems")).get)
    if name == "model":
        return Dimension(
            name, name, cache(lambda model: model and reader.config.model_aliases.get(model.casefold(), model))
        )
    if name in DETAIL_COLUMNS:
        return Dimension(name, name, lambda value: value)
    return _build_unindexed_dimension(reader, name)


def _is_name_in_ledger(reader: IndexReader, name: str) -> bool:
    """Return whether the ledger contains `name` as a JSON string, either in UTF-8 or with Unicode escapes."""
    encodings = {orjson.dumps(name), json.dumps(name).encode()}
    return any(
        any(find_lines_containing(reader.snapshot, encoded_name, reader.snapshot.size)) for encoded_name in encodings
    )


def _build_unindexed_dimension(reader: IndexReader, name: str) -> Dimension:
    """Return a dimension for a field without an index column, which is read from each error's line."""
    if name not in _STANDARD_FIELDS and reader.snapshot.size and not _is_name_in_ledger(reader, name):
        parse_choice("field", name, dict.fromkeys(_STANDARD_FIELDS))

    def read_field(offset: int, length: int, folded_entry: bytes | None) -> str | None:
        value = orjson.loads(folded_entry or reader.snapshot.read(offset, length).lstrip(BOM_UTF8)).get(name)
        if value and name == "hint":
            value = reader.read_visible_entry(offset).get(name)
        if value in (None, "", []):
            return None
        return value if isinstance(value, str) else orjson.dumps(value).decode()

    function_name = f"field_{name.encode().hex()[:200]}"
    reader.db.create_function(function_name, 3, read_field, deterministic=True)
    return Dimension(
        name,
        f"{function_name}(id, length, (SELECT entry FROM states WHERE states.id = errors.id))",
        lambda value: value,
    )
