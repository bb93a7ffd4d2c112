"""Reads Excel workbooks."""

import re
from collections.abc import Iterator
from datetime import date, time
from typing import IO, TYPE_CHECKING, BinaryIO
from zipfile import BadZipFile, ZipFile

from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.tables.grid import MAX_HEADER_LINE, Record, find_header_index, read_grid
from error_ledger.exchange.tables.rows import UNAMBIGUOUS_SYMPTOM, HeaderMatcher, RowIterator, SkippedTable

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MAX_UNCOMPRESSED_BYTES = 256 * 1024 * 1024
MAX_SHEET_CELLS = 10_000_000
# The column and row of a cell that has content.
_CELL_START_TAG = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^<>]*+(?<!/)>')
_READ_BYTES = 1024 * 1024
_MAX_TAG_BYTES = 200


def read_workbook(file: BinaryIO, match_headers: HeaderMatcher) -> RowIterator:
    """Yield the rows of every sheet. A row's `line` is its row number in the sheet."""
    sheets = {}
    for name, records in _load_sheets(file):
        header_index = find_header_index((record.cells for record in records[:MAX_HEADER_LINE]), match_headers)
        sheets[name] = records[header_index:]
    headers = {name: tuple(map(str.strip, records[0].cells)) for name, records in sheets.items()}
    error_sheets = {name for name in sheets if UNAMBIGUOUS_SYMPTOM in match_headers(headers[name])}
    for name, records in sheets.items():
        # If one sheet has an unambiguous symptom header, skip the others.
        if error_sheets and name not in error_sheets:
            yield SkippedTable(records[0].line, headers[name], name)
        else:
            for row in read_grid(records, match_headers, "Add a header for each."):
                yield row._replace(sheet=name)


def _load_sheets(file: BinaryIO) -> Iterator[tuple[str, list[Record]]]:
    from python_calamine import CalamineError, CalamineWorkbook  # noqa: PLC0415 (a large native library)

    try:
        with ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise InvalidInput("The workbook is over 256 MB uncompressed. Save each sheet as CSV (UTF-8).")
            for member_name in archive.namelist():
                if "worksheets/" in member_name:
                    with archive.open(member_name) as sheet_xml:
                        _validate_sheet_size(*_measure_sheet(sheet_xml))
        file.seek(0)
        with CalamineWorkbook.from_filelike(file) as workbook:
            for name in workbook.sheet_names:
                if records := _read_records(workbook.get_sheet_by_name(name, load_merged_cells=True)):
                    yield name, records
    except (BadZipFile, CalamineError) as error:
        raise InvalidInput(
            f"The file cannot be read as an .xlsx workbook ({error}). Save the sheet as CSV (UTF-8)."
        ) from None


def _measure_sheet(sheet_xml: IO[bytes]) -> tuple[int, int]:
    """Return the last row and column. The parser allocates every cell up to them, and aborts if that fails."""
    row_count = column_count = 0
    chunk = b""
    while data := sheet_xml.read(_READ_BYTES):
        chunk = chunk[-_MAX_TAG_BYTES:] + data
        if references := _CELL_START_TAG.findall(chunk):
            columns, rows = map(set, zip(*references, strict=True))
            row_count = max(row_count, *map(int, rows))
            column_count = max(column_count, *map(_parse_column_number, columns))
    return row_count, column_count


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _validate_sheet_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_SHEET_CELLS:
        raise InvalidInput(
            f"A sheet spans over {MAX_SHEET_CELLS:,} cells: {row_count:,} rows and {column_count:,} columns."
            " Delete the cells outside its table, or save it as CSV (UTF-8)."
        )


def _read_records(sheet: CalamineSheet) -> list[Record]:
    # Cell references are optional, so `_measure_sheet` may have missed cells.
    _validate_sheet_size(sheet.height, sheet.width)
    first_row, first_column = sheet.start or (0, 0)
    rows = [[cell if type(cell) is str else _format_cell(cell) for cell in row] for row in sheet.to_python()]
    # A vertically merged cell applies to each of its rows, and only the top one stores the value.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if top >= first_row and 0 <= (column := left - first_column) < sheet.width:
            for row in rows[top - first_row + 1 : bottom - first_row + 1]:
                if any(row):
                    row[column] = rows[top - first_row][column]
    return [Record(line, cells) for line, cells in enumerate(rows, first_row + 1)]


def _format_cell(value: object) -> str:
    """Return the text that a CSV export would contain, so that both formats give the same error ids."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return value.isoformat() if isinstance(value, date | time) else str(value)
