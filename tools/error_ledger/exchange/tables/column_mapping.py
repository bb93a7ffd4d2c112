"""Maps a table's columns to ledger fields."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from error_ledger.exchange.tables.aliases import (
    AMBIGUOUS_SYMPTOM_HEADERS,
    HEADER_FIELDS,
    RESERVED_NAMES,
    normalize_name,
)
from error_ledger.exchange.tables.rows import UNAMBIGUOUS_SYMPTOM, Headers

# A table with these columns is an export. Its headers and cells are read literally, without aliases.
_EXPORT_COLUMNS = frozenset(("error_id", "ts", "category", "signal_source", "what"))
_LINE_HEADER_FIELDS = {normalize_name(name): name for name in ("v", "kind", "line_id")}
_ANNOTATION_START = re.compile(r"[(（\[/]")
_DATE_HEADERS = ("date", "日期")
_TIME_HEADERS = ("time", "时间", "時間")


class ColumnLayout(NamedTuple):
    """The column index of each field. `time_column` is the time of day, if it is separate from the date."""

    fields: dict[str, int]
    extra_fields: dict[str, int]
    time_column: int | None
    is_export: bool

    def describe_columns(self, headers: Headers) -> dict[str, str]:
        """Map each column's header to its field."""
        names = {index: name for name, index in (self.fields | self.extra_fields).items()}
        if self.time_column is not None:
            names[self.time_column] = "ts"
        return {headers[index]: names[index] for index in sorted(names) if headers[index]}


class ColumnMapper:
    """Computes column layouts. `explicit_columns` maps a field to a header, or to "" to leave it unmapped."""

    def __init__(self, explicit_columns: Mapping[str, str]) -> None:
        self._explicit_columns = explicit_columns
        self.get_layout = lru_cache(maxsize=256)(self._build_layout)
        self.unmatched_columns = {column for column in explicit_columns.values() if column}

    def match_headers(self, headers: Headers) -> frozenset[str]:
        # Readers test every row that might be a header, and most have no known name.
        if not self._explicit_columns and not any(map(_match_header_alias, headers)):
            return frozenset()
        fields = self.get_layout(headers).fields
        is_unambiguous = "what" in fields and (
            "what" in self._explicit_columns or normalize_name(headers[fields["what"]]) not in AMBIGUOUS_SYMPTOM_HEADERS
        )
        return frozenset(
            [*fields, UNAMBIGUOUS_SYMPTOM] if is_unambiguous or {"what", "resolution"} <= fields.keys() else fields
        )

    def _build_layout(self, headers: Headers) -> ColumnLayout:
        normalized_headers = [normalize_name(header) for header in headers]
        is_export = {normalize_name(name) for name in _EXPORT_COLUMNS} <= set(normalized_headers)
        fields = self._find_explicit_columns(headers, normalized_headers)
        candidates = sorted(
            (alias_match[1], header != alias_match[0], index, alias_match[0])
            for index, header in enumerate(headers)
            if (alias_match := _match_header_alias(header)) and (alias_match[1] == 1 or not is_export)
        )
        for _, _, index, field in candidates:
            is_assigned = field in fields or field in self._explicit_columns or index in fields.values()
            # A team's own ids often restart in each run, so they cannot be error ids.
            if not is_assigned and (is_export or field != "error_id"):
                fields[field] = index
        time_column = None
        if "ts" in fields and normalized_headers[fields["ts"]] in _DATE_HEADERS:
            time_column = next(
                (
                    index
                    for index, name in enumerate(normalized_headers)
                    if name in _TIME_HEADERS and index not in fields.values()
                ),
                None,
            )
        extra_fields: dict[str, int] = {}
        for index, header in enumerate(headers):
            if index != time_column and index not in fields.values():
                name = header or f"column_{index + 1}"
                if is_export and normalized_headers[index] in _LINE_HEADER_FIELDS:
                    name = _LINE_HEADER_FIELDS[normalized_headers[index]]
                elif name in RESERVED_NAMES:
                    name = f"imported_{name}"
                extra_fields[f"{name}_{index + 1}" if name in extra_fields else name] = index
        return ColumnLayout(fields, extra_fields, time_column, is_export)

    def _find_explicit_columns(self, headers: Headers, normalized_headers: list[str]) -> dict[str, int]:
        fields = {}
        for field, column in self._explicit_columns.items():
            if column and (
                column in headers or (normalize_name(column) and normalize_name(column) in normalized_headers)
            ):
                fields[field] = (
                    headers.index(column) if column in headers else normalized_headers.index(normalize_name(column))
                )
                self.unmatched_columns.discard(column)
        return fields


@lru_cache(maxsize=4096)
def _match_header_alias(header: str) -> tuple[str, float] | None:
    """Return the field and rank of `header`. `Time (UTC)` and `现象 / Symptom` are matched by their first part."""
    if alias_match := HEADER_FIELDS.get(normalize_name(header)):
        return alias_match
    alias_match = HEADER_FIELDS.get(normalize_name(_ANNOTATION_START.split(header, 1)[0]))
    return (alias_match[0], alias_match[1] + 0.5) if alias_match else None
