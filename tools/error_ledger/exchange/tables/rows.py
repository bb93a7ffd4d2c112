"""The row types that all readers yield, and shared row validation."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TextIO

from error_ledger.exceptions import InvalidInput
from error_ledger.utils.text import MAX_INPUT_BYTES

_TOTAL_LABELS = ("total", "totals", "grand total", "合计", "总计")
_MAX_HEADER_LENGTH = 40

type Headers = tuple[str, ...]
# Returns the fields that headers map to. Readers use it to distinguish an error table from a title or another table.
type HeaderMatcher = Callable[[Headers], frozenset[str]]
# A HeaderMatcher includes this when the symptom's header is specific (Error), not generic (Description).
UNAMBIGUOUS_SYMPTOM = "unambiguous symptom"


class TableRow(NamedTuple):
    line: int
    headers: Headers
    cells: Sequence[Any]
    # The cells are typed JSON values, not spreadsheet text.
    is_json: bool = False
    sheet: str = ""


class InvalidRow(NamedTuple):
    line: int
    cause: str
    sheet: str = ""
    # A short row, read as if its missing cells were the trailing ones. An earlier import may have stored it so.
    padded_row: TableRow | None = None


class SkippedTable(NamedTuple):
    """A table that has no column for the symptom."""

    line: int
    headers: Headers
    sheet: str = ""


type RowIterator = Iterator[TableRow | InvalidRow | SkippedTable]


def iter_table_lines(file: TextIO) -> Iterator[str]:
    """Yield each line. An overlong line raises InvalidInput, since it may open a quote or a code block."""
    for number, line in enumerate(iter(partial(file.readline, MAX_INPUT_BYTES + 1), ""), 1):
        if len(line) > MAX_INPUT_BYTES:
            raise InvalidInput(f"Line {number} is over the limit of 16 MB.")
        yield line


def has_data_cell(cells: Sequence[str]) -> bool:
    """Return whether a cell is too long to be a column name, or starts with a digit."""
    for cell in cells:  # noqa: SIM110 (it runs for every row, and a generator takes twice as long)
        if len(cell) > _MAX_HEADER_LENGTH or cell.lstrip()[:1].isdigit():
            return True
    return False


def is_header_row(
    cells: Sequence[str], headers: Headers, match_headers: HeaderMatcher, *, follows_gap: bool = False
) -> bool:
    """Return whether `cells`, found below `headers`, is the header of another table."""
    if has_data_cell(cells):
        return False
    candidate = tuple(map(str.strip, cells))
    names = list(filter(None, candidate))
    fields = match_headers(candidate) - {UNAMBIGUOUS_SYMPTOM}
    # One known name is not enough by itself: "error" and "workaround" are also cell values.
    if len(fields) > 1:
        return follows_gap or 2 * len(fields) > len(names) or {"what", "resolution"} <= fields
    if not fields or len(names) < 2:
        return False
    if set(names) <= set(headers):
        return True
    starts_with_field = bool(match_headers((names[0],)))
    return follows_gap and starts_with_field and ("what" not in fields or len(names) != sum(map(bool, headers)))


def validate_table_row(
    line: int, headers: Headers, cells: list[str], advice: str, *, allow_short: bool = True
) -> RowIterator:
    """Yield the row, or an InvalidRow if it does not fit `headers`. Skip empty rows, totals and repeated headers."""
    first_cell = next(filter(None, map(str.strip, cells)), "")
    if (
        not first_cell
        or first_cell.casefold() in _TOTAL_LABELS
        or (first_cell in headers and tuple(map(str.strip, cells)) == headers)
    ):
        return
    if len(cells) == len(headers):
        yield TableRow(line, headers, cells)
        return
    row = TableRow(line, headers, cells[: len(headers)] + [""] * (len(headers) - len(cells)))
    if any(map(str.strip, cells[len(headers) :])):
        yield InvalidRow(line, f"The row has {len(cells)} cells, and the header has {len(headers)}. {advice}")
    elif len(cells) == 1 and len(headers) > 2:
        yield InvalidRow(line, f"The row has one cell, and the header has {len(headers)}. If it is a note, remove it.")
    elif len(cells) < len(headers) and not allow_short:
        yield InvalidRow(
            line,
            f"The row has {len(cells)} cells, and the header has {len(headers)}."
            " Add the missing cells, or put a wrapped row on one line.",
            padded_row=row,
        )
    else:
        yield row
