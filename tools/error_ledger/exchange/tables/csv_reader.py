"""Reads CSV and TSV files."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TextIO

from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.tables.grid import MAX_HEADER_LINE, Record, find_header_index, read_grid
from error_ledger.exchange.tables.rows import HeaderMatcher, InvalidRow, RowIterator, iter_table_lines
from error_ledger.utils.text import MAX_INPUT_BYTES

_DELIMITERS = ",\t;|，"
_QUOTE_ERROR = "A quote is never closed, or text follows it. Double each quote inside a quoted cell."
_MAX_HEADER_LINE_LENGTH = 64 * 1024
# If every line opens a quote that extends to the end of the file, unlimited rereading would take quadratic time.
_MAX_REREAD_LINE_COUNT = 1_000_000


def read_delimited_rows(file: TextIO, match_headers: HeaderMatcher) -> RowIterator:
    csv.field_size_limit(MAX_INPUT_BYTES)
    delimiter, header_line = _find_header(file, match_headers)
    file.seek(0)
    records = _parse_records(islice(iter_table_lines(file), header_line - 1, None), delimiter, header_line)
    return read_grid(records, match_headers, f"Quote each cell that contains {delimiter!r}.")


def _find_header(file: TextIO, match_headers: HeaderMatcher) -> tuple[str, int]:
    """Return the delimiter and line number of the first header, skipping title rows and `sep=;`."""

    def split_line(line: str) -> tuple[str, list[str]]:
        def score_split(split: tuple[str, list[str]]) -> tuple[bool, int, int]:
            fields = match_headers(tuple(map(str.strip, split[1])))
            return "what" in fields, len(fields), sum(map(bool, split[1]))

        readers = {
            delimiter: csv.reader([line], delimiter=delimiter, skipinitialspace=True) for delimiter in _DELIMITERS
        }
        return max(((delimiter, next(reader, [])) for delimiter, reader in readers.items()), key=score_split)

    splits = [split_line(file.readline(_MAX_HEADER_LINE_LENGTH)) for _ in range(MAX_HEADER_LINE)]
    index = find_header_index((cells for _, cells in splits), match_headers)
    return splits[index][0], index + 1


def _parse_records(source: Iterable[str], delimiter: str, line_number: int) -> Iterator[Record | InvalidRow]:
    """Yield each record that is not a comment. One with malformed quotes must have the header's cell count.

    An unbalanced quote invalidates only its own line: the following lines that it consumed are reread.
    """
    lines = iter(source)
    reread_queue: deque[str] = deque()
    consumed_lines: list[str] = []
    reread_count = column_count = 0

    def iter_input_lines() -> Iterator[str]:
        while text := reread_queue.popleft() if reread_queue else next(lines, ""):
            consumed_lines.append(text)
            yield text

    while True:
        try:
            for cells in csv.reader(iter_input_lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
                column_count = column_count or len(cells)
                if not (len(cells) == 1 < column_count and cells[0].startswith(("#", "```"))):
                    yield Record(line_number, cells)
                line_number += len(consumed_lines)
                consumed_lines.clear()
            return
        except csv.Error as error:
            if "field limit" in str(error):
                # Rereading would import each line of the cell as a row.
                raise InvalidInput(
                    f"The cell that starts on line {line_number} is over the limit of 16 MB, or lacks its end quote."
                ) from None
            if reread_count > _MAX_REREAD_LINE_COUNT + 10 * line_number:
                raise InvalidInput(f"Too many quotes up to line {line_number} are never closed. Close them.") from None
            reread_count += len(consumed_lines) - 1
            cells = [_unquote_cell(cell.strip()) for cell in consumed_lines[0].split(delimiter)]
            column_count = column_count or len(cells)
            yield Record(line_number, cells) if len(cells) == column_count else InvalidRow(line_number, _QUOTE_ERROR)
            line_number += 1
            reread_queue.extendleft(reversed(consumed_lines[1:]))
            consumed_lines.clear()


def _unquote_cell(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
