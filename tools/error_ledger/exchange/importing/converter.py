"""Converts one file's rows to ledger lines."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any, cast

import orjson

from error_ledger.config import Config
from error_ledger.core.entries import JsonObject, LedgerLine
from error_ledger.core.fold import is_undated
from error_ledger.core.ids import DERIVED_PREFIX, compute_digest, derive_error_id
from error_ledger.core.jsonl import ParseFailure, get_line_identity, normalize_line
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.exchange.importing.staging import RowOrigin, StagedRow
from error_ledger.exchange.options import ImportOptions
from error_ledger.exchange.tables.aliases import (
    BLANK_VALUES,
    FIXED_FLAG_HEADERS,
    NEGATIVE_VALUES,
    NO_FIX_VALUES,
    VALUE_NAMES,
    WORKAROUND_HEADERS,
    normalize_name,
)
from error_ledger.exchange.tables.cells import OTHER_FIELDS, format_cell, split_items
from error_ledger.exchange.tables.column_mapping import ColumnLayout, ColumnMapper
from error_ledger.exchange.tables.dates import AmbiguousDate, parse_date, parse_header_zone
from error_ledger.exchange.tables.phrases import expand_ditto, is_non_fix, may_contain_ditto
from error_ledger.exchange.tables.rows import Headers, TableRow
from error_ledger.schema import (
    CATEGORIES,
    FIX_STATUSES,
    FORMAT_VERSION,
    LINE_SCHEMAS,
    get_default_status,
    parse_choice,
)
from error_ledger.store.sanitization import sanitize_text
from error_ledger.utils.csv_escaping import unescape_formula
from error_ledger.utils.timestamps import format_timestamp, get_current_timestamp, is_valid_timestamp

_FIELD_SPECS = LINE_SCHEMAS["error"].fields
_MAX_REPORTED_TABLE_COUNT = 100


class NewerFormatError(Exception):
    """The line has a newer format version than this release supports."""


class RowConverter:
    """Converts rows. `get_file_date_order` reads the whole file, so it is called only for an ambiguous date."""

    def __init__(
        self,
        options: ImportOptions,
        column_mapper: ColumnMapper,
        config: Config,
        get_file_date_order: Callable[[], str | None],
    ) -> None:
        self._options = options
        self._column_mapper = column_mapper
        self._config = config
        self._get_file_date_order = get_file_date_order
        self._import_time = get_current_timestamp()
        self._occurrence_counts: Counter[str] = Counter()
        self._layouts: dict[Headers, ColumnLayout] = {}
        self.inferred_counts: Counter[str] = Counter()
        self.previous_row: TableRow | None = None

    def convert_row(self, row: TableRow) -> StagedRow:
        layout = self._column_mapper.get_layout(row.headers)
        if len(self._layouts) < _MAX_REPORTED_TABLE_COUNT:
            self._layouts[row.headers] = layout
        if row.is_json and _is_ledger_line(line := dict(zip(row.headers, row.cells, strict=True)), layout):
            return StagedRow(self._convert_ledger_line(line))
        literal_row = row
        if not layout.is_export:
            row = self._expand_dittos(row, layout)
        mapped_fields = self._read_mapped_fields(row, layout)
        literal_id = None if row is literal_row else self._derive_literal_id(literal_row, layout)
        if "what" not in mapped_fields:
            if "what" in layout.fields:
                raise InvalidInput(f"The row has no symptom: its {row.headers[layout.fields['what']]!r} cell is empty.")
            raise InvalidInput(t"The row has no symptom. Select its key with {Parameter('map')} what=NAME.")
        entry = mapped_fields | _read_extra_fields(row, layout)
        was_stored = "line_id" in entry and "error_id" in entry
        origin = None
        if "error_id" not in entry:
            origin = RowOrigin(entry.get("ts"), literal_id, _derive_unfixed_id(entry))
        if not was_stored:
            self._assign_ids(entry, has_ditto=row is not literal_row)
        # The id is derived first, so that it depends on neither the local time zone nor the list of non-fix phrases.
        if not layout.is_export:
            self._localize_times(entry, row, layout)
            _normalize_resolution(entry, row, layout)
        needs_category, needs_signal_source = "category" not in entry, "signal_source" not in entry
        if status := _infer_status(entry, row, layout):
            entry.setdefault("resolution_status", status)
        self._fill_missing_fields(entry, layout.is_export)
        # Only the provider is not yet normalized. An exported error keeps its exported value.
        if "provider" in entry and not was_stored:
            entry["provider"] = self._config.normalize_provider(entry["provider"])
        entry |= {"v": FORMAT_VERSION, "kind": "error"}
        line = {name: entry[name] for name in _FIELD_SPECS if name in entry} | entry
        return StagedRow(cast("LedgerLine", line), needs_category, needs_signal_source, origin)

    def _expand_dittos(self, row: TableRow, layout: ColumnLayout) -> TableRow:
        """Replace each `same as above` with the cell above it. Return `row` itself if it has none."""
        previous_row, self.previous_row = self.previous_row, row
        if not may_contain_ditto(row.cells):
            return row
        cells_above = (
            dict(zip(previous_row.headers, previous_row.cells, strict=True))
            if previous_row and (row.is_json or previous_row.headers == row.headers)
            else {}
        )
        cells = [
            expand_ditto(cell, cells_above.get(header, "")) for header, cell in zip(row.headers, row.cells, strict=True)
        ]
        if cells != list(row.cells):
            fix_index, status_index = layout.fields.get("resolution"), layout.fields.get("resolution_status")
            if fix_index is not None and status_index is not None and cells[fix_index] != row.cells[fix_index]:
                # Copy the status too, so that a fix that failed in the row above does not become a working fix.
                cells[status_index] = cells[status_index] or cells_above.get(row.headers[status_index], "")
            row = self.previous_row = row._replace(cells=cells)
        return row

    def _derive_literal_id(self, row: TableRow, layout: ColumnLayout) -> str | None:
        """Return the id that 0.1.0 gave a row with `same as above`, or None if it rejected the row."""
        with suppress(InvalidInput):
            entry = self._read_mapped_fields(row, layout) | _read_extra_fields(row, layout)
            self._assign_ids(entry)
            return str(entry["error_id"])
        return None

    def _localize_times(self, entry: JsonObject, row: TableRow, layout: ColumnLayout) -> None:
        """Reparse times that have no zone, in the zone of their header or else the local zone."""
        if self._options.zone:
            return
        for field in ("ts", "retry_at"):
            if field not in entry:
                continue
            text, headers = "", ""
            if (index := layout.fields.get(field)) is not None:
                text = get_date_text(row, layout) if field == "ts" else format_cell(row.cells[index] or "").strip()
                headers = row.headers[index] + (
                    row.headers[layout.time_column] if layout.time_column is not None else ""
                )
            text = self._options.values.get(field, {}).get(text.casefold(), text)
            if text.casefold() in BLANK_VALUES:
                text, headers = self._options.defaults[field], ""
            zone = parse_header_zone(headers)
            try:
                timestamp = parse_date(text, self._options.date_order, zone, local=True)
            except AmbiguousDate:
                timestamp = parse_date(text, self._get_file_date_order(), zone, local=True)
            entry[field] = format_timestamp(timestamp)

    def get_column_mapping(self) -> dict[str, str]:
        """Map each column of the converted rows to its field."""
        mappings = (
            layout.describe_columns(headers).items()
            for headers, layout in self._layouts.items()
            if "what" in layout.fields
        )
        return {sanitize_text(column): sanitize_text(field) for column, field in chain.from_iterable(mappings)}

    def _convert_ledger_line(self, line: JsonObject) -> LedgerLine:
        """Validate a ledger line and preserve its identity, so that importing and syncing it count once."""
        # A line without a line_id comes from another program, and is validated like a new error.
        has_line_id = bool(line.get("line_id"))
        is_error = line.get("kind", "error") == "error"
        try:
            line["line_id"] = get_line_identity(line)
        except orjson.JSONEncodeError:  # The line contains a lone surrogate.
            line["line_id"] = compute_digest(ascii(line).encode())
        if line.get("v", FORMAT_VERSION) == FORMAT_VERSION:
            for field in ("ts", *(() if has_line_id else VALUE_NAMES), *self._options.values):
                if line.get(field) and isinstance(line[field], str | int | float):
                    line[field] = self._parse_cell(field, format_cell(line[field]), is_exact=True)
            if is_error:
                self._add_defaults(line)
        normalized = normalize_line(line)
        if isinstance(normalized, ParseFailure):
            raise (
                NewerFormatError(normalized.reason)
                if normalized.is_newer_format
                else InvalidInput(f"{normalized.reason}.")
            )
        if is_error and not has_line_id:
            _validate_status(cast("JsonObject", normalized))
        return normalized

    def _add_defaults(self, entry: JsonObject) -> None:
        for field, text in self._options.defaults.items():
            if not entry.get(field) and (value := self._parse_cell(field, text, is_exact=False)):
                entry[field] = value

    def _read_mapped_fields(self, row: TableRow, layout: ColumnLayout) -> JsonObject:
        entry = {}
        for field, index in layout.fields.items():
            cell = row.cells[index]
            if type(cell) is not str:
                cell = "" if cell in (None, [], {}) else format_cell(cell)
            elif layout.is_export and not row.is_json:
                # Stripping a formula-escaped blank would leave only its apostrophe.
                is_exact = (
                    field == "what" or cell.strip() == "'" or (field == "error_id" and not _is_padded(row, layout))
                )
                cell = unescape_formula(cell if is_exact else cell.strip())
            if layout.time_column is not None and field == "ts":
                cell = get_date_text(row, layout)
            if field == "resolution_status" and field not in self._options.values and _is_http_status(cell):
                entry["http_status"] = cell.strip()
            elif cell and (value := self._parse_cell(field, cell, layout.is_export)):
                entry[field] = value
        self._add_defaults(entry)
        return entry

    def _parse_cell(self, field: str, cell: str, is_exact: bool) -> Any:
        """Return `cell` as a value of `field`, or None. With `is_exact`, a placeholder such as `n/a` is kept."""
        text = cell.strip()
        folded_text = text.casefold()
        if field in self._options.values and folded_text in self._options.values[field]:
            text = self._options.values[field][folded_text]
        elif is_exact:
            text = cell
        elif folded_text in BLANK_VALUES or (
            field == "resolution" and len(text) < 16 and normalize_name(text) in NO_FIX_VALUES
        ):
            return None
        elif "\r" in text:
            text = text.replace("\r\n", "\n")
        spec = _FIELD_SPECS[field]
        if not text:
            return None
        if spec.type == "flag":
            return folded_text not in NEGATIVE_VALUES
        if spec.choices:
            if (
                field == "resolution_status"
                and normalize_name(text[:80]) not in VALUE_NAMES[field]
                and is_non_fix(text)
                and normalize_name(text)
            ):
                return "unresolved"
            return VALUE_NAMES[field].get(normalize_name(text[:80])) or _parse_unlisted_choice(field, text)
        if spec.type == "time":
            return text if is_exact and "T" in text and is_valid_timestamp(text) else self._parse_timestamp(text)
        return [item for item in split_items(text) if item] if spec.type == "list" else text

    def _parse_timestamp(self, text: str) -> str:
        try:
            return format_timestamp(parse_date(text, self._options.date_order, self._options.zone))
        except AmbiguousDate:
            if not (order := self._get_file_date_order()):
                raise
            self.inferred_counts[f"date read as {order}, like the file's other dates"] += 1
            return format_timestamp(parse_date(text, order, self._options.zone))

    def _assign_ids(self, entry: JsonObject, *, has_ditto: bool = False) -> None:
        """Derive the ids from the row's values and the count of earlier equal rows. Stored ids depend on this."""
        error_id = _derive_row_id(entry)
        if has_ditto:
            # Counted separately, so that the ids of later equal rows do not shift.
            error_id = derive_error_id("import", "ditto", error_id)
        self._occurrence_counts[error_id] += 1
        if (count := self._occurrence_counts[error_id]) > 1 and "error_id" not in entry:
            error_id = derive_error_id("import", error_id, str(count))
        entry.setdefault("error_id", error_id)
        entry["line_id"] = error_id.removeprefix(DERIVED_PREFIX)

    def _fill_missing_fields(self, entry: JsonObject, is_export: bool) -> None:
        _validate_status(entry)
        if "ts" not in entry:
            entry |= {"ts": self._import_time, "undated": True}
            self.inferred_counts["time set to the import's, and marked undated"] += 1
        elif not is_export and is_undated(cast("LedgerLine", {"source": "import"} | entry)):
            # Without the flag, a time with microseconds is read as the time of a 0.1.0 import.
            entry["undated"] = False
        if "category" not in entry:
            # As in capture, an unrecognized error is attributed to the harness, and not to a provider.
            entry |= {"category": "orchestration", "classified_by": "fallback"}
        entry.setdefault("signal_source", "router_soft")
        if not is_export:
            entry.setdefault("source", "import")
            entry.setdefault("classified_by", "user")


def _derive_row_id(entry: JsonObject) -> str:
    return derive_error_id("import", *sorted([f"{normalize_name(name)}={value}" for name, value in entry.items()]))


def _derive_unfixed_id(entry: JsonObject) -> str | None:
    if "resolution" not in entry:
        return None
    unfixed_entry = {name: value for name, value in entry.items() if name != "resolution"}
    return _derive_row_id(unfixed_entry | ({"resolution_status": "unresolved"} if "resolution_status" in entry else {}))


def _normalize_resolution(entry: JsonObject, row: TableRow, layout: ColumnLayout) -> None:
    """Move a non-fix out of `resolution`, and use a status such as `Duplicate` as its own reason."""
    status = entry.get("resolution_status")
    if status in ("waived", "deferred"):
        if (index := layout.fields.get("resolution_status")) is not None and row.cells[index]:
            entry.setdefault("resolution", format_cell(row.cells[index]).strip())
    elif "resolution" in entry and is_non_fix(entry["resolution"]):
        entry["imported_resolution"] = entry.pop("resolution")
        if status in FIX_STATUSES:
            entry["resolution_status"] = "unresolved"


def _is_padded(row: TableRow, layout: ColumnLayout) -> bool:
    """Return whether an export's cells were aligned with spaces. Its `ts` cell is otherwise never padded."""
    cell = row.cells[layout.fields["ts"]] if "ts" in layout.fields else ""
    return isinstance(cell, str) and cell != cell.strip()


def _is_http_status(cell: str) -> bool:
    return len(text := cell.strip()) == 3 and text.isdigit()


def _infer_status(entry: JsonObject, row: TableRow, layout: ColumnLayout) -> str | None:
    """Return the status that a `Resolved?` column or a `Workaround` header implies, if any."""
    if "resolution" not in entry or layout.is_export:
        return None
    if any(
        normalize_name(name) in FIXED_FLAG_HEADERS and str(entry.get(name)).casefold() in NEGATIVE_VALUES
        for name in layout.extra_fields
    ):
        return "unresolved"
    header = row.headers[layout.fields["resolution"]] if "resolution" in layout.fields else ""
    return "workaround" if normalize_name(header) in WORKAROUND_HEADERS else None


def _validate_status(entry: JsonObject) -> None:
    """Set the default status if there is none. Raise InvalidInput if the status requires a missing resolution."""
    status = entry.setdefault("resolution_status", get_default_status(entry.get("resolution")))
    if status != "unresolved" and not entry.get("resolution"):
        raise InvalidInput(
            t"The row is marked {status}, but has no fix."
            t" Add the fix, or select its column with {Parameter('map')} resolution=COLUMN."
        )


def get_date_text(row: TableRow, layout: ColumnLayout) -> str:
    indexes = (layout.fields.get("ts"), layout.time_column)
    return " ".join(
        format_cell(row.cells[index]) for index in indexes if index is not None and row.cells[index]
    ).strip()


def _is_ledger_line(line: JsonObject, layout: ColumnLayout) -> bool:
    if line.get("kind") in ("update", "alias", "purge"):
        return "ts" in line and ("error_id" in line or "old" in line)
    is_complete = layout.is_export and all(
        line.get(name) for name in ("error_id", "ts", "category", "signal_source", "what")
    )
    return is_complete or ("v" in line and "line_id" in line)


def _read_extra_fields(row: TableRow, layout: ColumnLayout) -> JsonObject:
    """Return the non-empty cells of the columns that map to no field."""
    extra_fields: JsonObject = {}
    for name, index in layout.extra_fields.items():
        cell = row.cells[index]
        if not row.is_json:
            name, cell = (
                (unescape_formula(name), unescape_formula(cell.strip())) if layout.is_export else (name, cell.strip())
            )
        if cell not in (None, "", [], {}):
            extra_fields[name] = cell
    if layout.is_export and not row.is_json and OTHER_FIELDS in extra_fields:
        with suppress(ValueError):
            if isinstance(other_fields := orjson.loads(extra_fields[OTHER_FIELDS]), dict):
                del extra_fields[OTHER_FIELDS]
                extra_fields |= {
                    name: value for name, value in other_fields.items() if name not in _FIELD_SPECS or name == "undated"
                }
    return extra_fields


def _parse_unlisted_choice(field: str, text: str) -> str:
    try:
        return parse_choice(field, text, _FIELD_SPECS[field].choices or CATEGORIES)
    except InvalidInput as error:
        advice = (
            t" Translate it with {Parameter('map_value')} '{field}:{text:.40}=NEW',"
            t" or unmap the column with {Parameter('map')} {field}="
        )
        raise InvalidInput([*error.message_parts, *advice]) from None
