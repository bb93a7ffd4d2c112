"""Splits the records of a CSV file or a worksheet into tables, each with its own header."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from error_ledger.exchange.tables.alignment import has_column_names, mask_digits, omits_only_trailing_cells
from error_ledger.exchange.tables.rows import (
    UNAMBIGUOUS_SYMPTOM,
    HeaderMatcher,
    Headers,
    InvalidRow,
    RowIterator,
    SkippedTable,
    has_data_cell,
    is_header_row,
    validate_table_row,
)

MAX_HEADER_LINE = 50
_LOOKAHEAD_RECORDS = 8
_SAMPLE_RECORDS = 20


class Record(NamedTuple):
    line: int
    cells: list[str]
    follows_blank: bool = False


def find_header_index(candidates: Iterable[Sequence[str]], match_headers: HeaderMatcher) -> int:
    """Return the index of the first unambiguous header, or else of the candidate with the most known columns."""
    best_score, best_index = (False, 0, 0), 0
    for index, cells in enumerate(candidates):
        headers = tuple(map(str.strip, cells))
        fields = match_headers(headers)
        score = ("what" in fields, len(fields), sum(map(bool, headers)))
        if score > best_score:
            best_score, best_index = score, index
        # "Problem:,nightly run" is metadata above the table.
        has_symptom_column = UNAMBIGUOUS_SYMPTOM in fields and score[2] > 1 and not headers[0].endswith((":", "："))
        if has_symptom_column or (score[0] and score[1] > 2):
            return index
    return best_index


def read_grid(records: Iterable[Record | InvalidRow], match_headers: HeaderMatcher, advice: str) -> RowIterator:
    """Yield the rows of every table. The first record is a header; `advice` is for rows with too many cells."""
    headers: Headers = ()
    is_error_table = writes_empty_cells = False
    column_count = last_fragment_line = 0
    recent_records: deque[Record] = deque(maxlen=_SAMPLE_RECORDS)
    remaining_records = _drop_blank_records(records)
    following = deque(islice(remaining_records, _LOOKAHEAD_RECORDS))
    for next_record in chain(remaining_records, [None] * len(following)):
        if next_record:
            following.append(next_record)
        if isinstance(record := following.popleft(), InvalidRow):
            yield record
        elif (
            not headers
            or is_header_row(record.cells, headers, match_headers, follows_gap=record.follows_blank)
            or (record.follows_blank and _is_unknown_header(record, following, headers, recent_records, match_headers))
        ):
            headers, writes_empty_cells = tuple(map(str.strip, record.cells)), False
            column_count = _count_columns(headers)
            recent_records.clear()
            if not (is_error_table := "what" in match_headers(headers)):
                yield SkippedTable(record.line, headers)
        elif not is_error_table:
            continue
        elif _is_title(record, following, headers, match_headers):
            if record.follows_blank:
                headers = ()
        elif len(record.cells) >= column_count:
            recent_records.append(record)
            writes_empty_cells |= not record.cells[column_count - 1].strip()
            yield from validate_table_row(record.line, headers, record.cells, advice)
        else:
            last_fragment_line = max(last_fragment_line, _find_last_fragment_line(record, following, column_count))
            samples = [
                sample.cells
                for sample in (*recent_records, *following)
                if isinstance(sample, Record) and len(sample.cells) >= column_count
            ]
            is_ambiguous = (
                writes_empty_cells
                or record.line <= last_fragment_line
                or not omits_only_trailing_cells(record.cells, headers, samples, match_headers)
            )
            yield from validate_table_row(record.line, headers, record.cells, advice, allow_short=not is_ambiguous)


def _count_columns(headers: Sequence[str]) -> int:
    """Return the number of cells up to the last non-empty one."""
    column_count = len(headers)
    while column_count and not headers[column_count - 1].strip():
        column_count -= 1
    return column_count


def _drop_blank_records(records: Iterable[Record | InvalidRow]) -> Iterator[Record | InvalidRow]:
    follows_blank = False
    for record in records:
        is_blank = isinstance(record, Record) and not any(map(str.strip, record.cells))
        if not is_blank:
            yield record._replace(follows_blank=True) if follows_blank and isinstance(record, Record) else record
        follows_blank = is_blank


def _is_unknown_header(
    record: Record,
    following: Sequence[Record | InvalidRow],
    headers: Headers,
    recent_records: Sequence[Record],
    match_headers: HeaderMatcher,
) -> bool:
    """Return whether `record`, which follows a blank line, starts a table although its names are not known aliases."""
    if not recent_records or not following or isinstance(following[0], InvalidRow):
        return False
    if has_column_names(record.cells, [sample.cells for sample in recent_records], match_headers):
        return True
    # Text above a row that has another width than the current table.
    column_count = _count_columns(record.cells)
    is_text = column_count > 1 and all(map(str.strip, record.cells[:column_count])) and not has_data_cell(record.cells)
    return is_text and column_count == _count_columns(following[0].cells) > len(headers)


def _is_title(
    record: Record, following: Sequence[Record | InvalidRow], headers: Headers, match_headers: HeaderMatcher
) -> bool:
    """Return whether `record` is a single cell above the next table's header."""
    if any(map(str.strip, record.cells[1:])) or not following or isinstance(header := following[0], InvalidRow):
        return False
    # Under a header that starts with the symptom, a single cell is also a valid row.
    may_be_row = not record.follows_blank and "what" in match_headers(headers[:1])
    has_unknown_header = record.follows_blank and has_column_names(header.cells, [], match_headers)
    return has_unknown_header or (
        not may_be_row and is_header_row(header.cells, headers, match_headers, follows_gap=header.follows_blank)
    )


def _find_last_fragment_line(record: Record, following: Sequence[Record | InvalidRow], column_count: int) -> int:
    """Return the last line of the records that would complete `record` if a line break split its cell, or 0."""
    cell_count = len(record.cells)
    for fragment in following:
        # First cells that differ only in digits are dates or ids, so each starts a row.
        if isinstance(fragment, InvalidRow) or mask_digits(fragment.cells[0]) == mask_digits(record.cells[0]):
            break
        cell_count += len(fragment.cells) - 1
        if cell_count == column_count and len(fragment.cells) < column_count:
            return fragment.line
    return 0
