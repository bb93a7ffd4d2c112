"""Reads one input file, validates its rows and stages the valid ones."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import cast

import orjson

from error_ledger.config import Config
from error_ledger.core.entries import JsonObject, LedgerLine, LineKind, get_kind
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.exchange.decisions import DECISIONS_FIELD
from error_ledger.exchange.importing.converter import NewerFormatError, RowConverter, get_date_text
from error_ledger.exchange.importing.result import MAX_REJECTED_ROW_COUNT, RejectedRow
from error_ledger.exchange.importing.staging import StagedRow, StagingBuffer
from error_ledger.exchange.options import ImportOptions
from error_ledger.exchange.tables.column_mapping import ColumnMapper
from error_ledger.exchange.tables.dates import infer_date_order
from error_ledger.exchange.tables.detection import InputFile, read_rows
from error_ledger.exchange.tables.rows import InvalidRow, RowIterator, SkippedTable, TableRow
from error_ledger.schema import MAX_LINE_BYTES
from error_ledger.store.sanitization import SanitizedLine, sanitize_text
from error_ledger.utils.text import format_single_line, strip_control_codes

# A line with fewer opening brackets than this cannot exceed the nesting limit.
_SAFE_BRACKET_COUNT = 30
_WHITESPACE = re.compile(r"\s+")


class FileReport:
    """The counts, invalid rows, notices and decisions of one staged file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_ledger = path.name == "errors.jsonl"
        self.kind_counts: Counter[LineKind] = Counter()
        self.inferred_counts: Counter[str] = Counter()
        self.invalid_count = 0
        self.rejected_rows: list[RejectedRow] = []
        self.column_mapping: dict[str, str] = {}
        self.notices: list[str] = []
        # Each exported error that has decisions, and those decisions.
        self.decisions: list[tuple[LedgerLine, JsonObject]] = []


class FileStager:
    def __init__(
        self,
        path: Path,
        options: ImportOptions,
        column_mapper: ColumnMapper,
        config: Config,
        is_stored: Callable[[str], bool],
    ) -> None:
        self._is_stored = is_stored
        self._file = InputFile(path)
        self._options = options
        self._column_mapper = column_mapper
        self._converter = RowConverter(options, column_mapper, config, cache(self._infer_date_order))
        self._report = FileReport(path)

    def stage_rows(self, staging: StagingBuffer, purge_lines: list[LedgerLine], file_index: int) -> FileReport:
        """Add the file's purge lines to `purge_lines`, and its other valid rows to `staging`."""
        try:
            for row, size in self._iter_valid_rows():
                kind = get_kind(row.line)
                self._report.kind_counts[kind] += 1
                self._report.is_ledger |= kind != "error"
                if kind == "error" and not row.origin and isinstance(row.line.get(DECISIONS_FIELD), dict):
                    self._report.decisions.append((row.line, cast("JsonObject", row.line).pop(DECISIONS_FIELD)))
                if kind == "purge":
                    purge_lines.append(row.line)
                else:
                    staging.add_row(row._replace(file_index=file_index), size)
        except InvalidInput as error:
            parts = [f"Cannot import {self._file.path}. ", *_redact_message(error), " Nothing was written."]
            raise InvalidInput(parts) from None
        self._report.inferred_counts = self._converter.inferred_counts
        self._report.column_mapping = self._converter.get_column_mapping()
        return self._report

    def _read_rows(self) -> RowIterator:
        return read_rows(self._file, self._column_mapper.match_headers, self._options.format, self._options.encoding)

    def _infer_date_order(self) -> str | None:
        rows = (row for row in self._read_rows() if isinstance(row, TableRow))
        return infer_date_order(get_date_text(row, self._column_mapper.get_layout(row.headers)) for row in rows)

    def _iter_valid_rows(self) -> Iterator[tuple[StagedRow, int]]:
        """Yield each valid row and its size in bytes. Add all other rows and tables to the report."""
        skipped_tables: list[SkippedTable] = []
        row_count = newer_format_count = 0
        for row in self._read_rows():
            if isinstance(row, SkippedTable):
                skipped_tables.append(row)
                continue
            row_count += 1
            try:
                yield self._convert_row(row)
            except NewerFormatError:
                newer_format_count += 1
            except InvalidInput as error:
                self._reject_row(row, error)
        self._add_notices(row_count, newer_format_count, skipped_tables)

    def _convert_row(self, row: TableRow | InvalidRow) -> tuple[StagedRow, int]:
        if isinstance(row, InvalidRow):
            with suppress(InvalidInput):
                # A short row that is already stored adds nothing, so it must not fail the import.
                padded_row = row.padded_row and self._converter.convert_row(row.padded_row)
                if padded_row and self._is_stored(padded_row.line["error_id"]):
                    return padded_row, _validate_line_size(padded_row.line)
            self._converter.previous_row = None
            raise InvalidInput(row.cause)
        staged_row = self._converter.convert_row(row)
        return staged_row, _validate_line_size(staged_row.line)

    def _reject_row(self, row: TableRow | InvalidRow, error: InvalidInput) -> None:
        self._report.invalid_count += 1
        if len(self._report.rejected_rows) < MAX_REJECTED_ROW_COUNT:
            file = f"{self._file.path}{_format_sheet(row)}"
            self._report.rejected_rows.append(RejectedRow(file, row.line, InvalidInput(_redact_message(error))))

    def _add_notices(self, row_count: int, newer_format_count: int, skipped_tables: list[SkippedTable]) -> None:
        locations = list(map(_format_table_location, skipped_tables))
        if skipped_tables and not row_count:
            raise InvalidInput(
                t"No column contains the symptom in the table on {' or on '.join(locations[:5])}."
                t" Select it with {Parameter('map')} what=COLUMN."
            )
        notices = [f"skipped the table on {location}, which has no symptom column" for location in locations]
        if newer_format_count:
            notices.append(
                f"skipped {newer_format_count:,} line(s) from a newer format version; upgrade error-ledger to read them"
            )
        if not row_count:
            notices.append("no rows")
        self._report.notices = [f"{self._file.path}: {notice}." for notice in notices]


def _validate_line_size(line: LedgerLine) -> int:
    """Return the line's approximate size. Raise InvalidInput if the write path would reject it."""
    with suppress(orjson.JSONEncodeError):
        data = orjson.dumps(line)
        if len(data) < MAX_LINE_BYTES // 16 and data.count(b"{") + data.count(b"[") < _SAFE_BRACKET_COUNT:
            return len(data)
    # Sanitizing is slow, so only large or deeply nested lines are checked this way.
    SanitizedLine(line)
    return MAX_LINE_BYTES


def _redact_message(error: InvalidInput) -> list[str]:
    """Return the message parts of `error`, which may quote a cell, redacted and without line breaks."""
    parts: list[str] = []
    # Adjacent text parts are redacted together, since a secret may be detected only by the text before it.
    for is_parameter, group in groupby(error.redact_parts(sanitize_text), lambda part: isinstance(part, Parameter)):
        if is_parameter:
            parts += group
        else:
            parts.append(_WHITESPACE.sub(" ", strip_control_codes(sanitize_text("".join(group)))))
    return parts


def _format_sheet(row: TableRow | InvalidRow | SkippedTable) -> str:
    return f" [{format_single_line(sanitize_text(row.sheet))}]" if row.sheet else ""


def _format_table_location(table: SkippedTable) -> str:
    headers = format_single_line(sanitize_text(", ".join(table.headers)), 200)
    return f"line {table.line}{_format_sheet(table)} ({headers})"
