"""Reads the tables in a Markdown document."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.tables.rows import (
    UNAMBIGUOUS_SYMPTOM,
    HeaderMatcher,
    Headers,
    InvalidRow,
    RowIterator,
    SkippedTable,
    has_data_cell,
    is_header_row,
    iter_table_lines,
    validate_table_row,
)

_PIPE = re.compile(r"(?<!\\)\|")
_PIPE_OUTSIDE_CODE = re.compile(r"`[^`]*`|(?<!\\)(\|)")
_LINE_BREAK_TAG = re.compile(r" ?<br ?/?> ?", re.IGNORECASE)
_CODE_SPAN = re.compile(r"(`[^`]*`)")
_WHOLE_CELL_MARKUP = re.compile(r"`([^`]+)`|\*\*([^*]+)\*\*")
# A backslash before other punctuation is more often part of a Windows path or of quoted JSON.
_BACKSLASH_ESCAPE = re.compile(r"\\([_*\[\]<>`#~&])")
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&#124;": "|", "&nbsp;": " ", "&amp;": "&"}
# `_unescape_cell` changes only a cell that contains one of these.
_MARKUP_CHARACTERS = "\\`*<&"
_MAX_PARSED_TABLE_ROWS = 50
_MAX_LINES_PER_ROW = 100
_DELIMITER_CELLS = re.compile(r"\s*+:?-++:?\s*+(?:\|\s*+:?-++:?\s*+)*+")
_QUOTE_PREFIX = re.compile(r"(?:\s*>)*")
# A blank line, a heading, a horizontal rule or an HTML block.
_BLOCK_START = re.compile(r"$|#{1,6} |[-=*_]{3,}$|</?\w+>$")
_PIPE_ADVICE = r"Write a | in a cell as \|."


class _Line(NamedTuple):
    number: int
    text: str
    # Inside a code block or an HTML comment.
    is_literal: bool
    is_delimiter_row: bool
    # The result of `_split_cells(text)`.
    cells: list[str]

    def replace_text(self, text: str) -> _Line:
        return self._replace(text=text, cells=_split_cells(text))


class _Table(NamedTuple):
    line: int
    headers: Headers
    header_text: str
    has_delimiter_row: bool


def read_markdown_rows(file: TextIO, match_headers: HeaderMatcher) -> RowIterator:
    literal_ranges = _find_literal_ranges(file)
    required_field = _select_required_field(_parse_tables(file, literal_ranges, match_headers), match_headers)
    headers: Headers = ()
    for item in _parse_tables(file, literal_ranges, match_headers):
        if isinstance(item, _Table):
            headers = ()
            if required_field not in match_headers(item.headers):
                yield SkippedTable(item.line, item.headers)
            elif item.has_delimiter_row:
                headers = item.headers
            else:
                yield InvalidRow(
                    item.line, "The header needs a delimiter row such as |---|---| below it, with one cell per column."
                )
        elif headers and isinstance(item, InvalidRow):
            yield item
        elif headers and isinstance(item, _Line):
            cells = _split_row(item, len(headers))
            yield from validate_table_row(item.number, headers, cells, _PIPE_ADVICE, allow_short=False)


def _select_required_field(items: Iterable[_Table | _Line | InvalidRow], match_headers: HeaderMatcher) -> str:
    """Return UNAMBIGUOUS_SYMPTOM if a table has it, which excludes those with a header such as Description."""
    has_table = False
    for item in items:
        if isinstance(item, _Table):
            has_table = True
            if UNAMBIGUOUS_SYMPTOM in match_headers(item.headers):
                return UNAMBIGUOUS_SYMPTOM
    if not has_table:
        raise InvalidInput("The file contains no Markdown table.")
    return "what"


def _parse_tables(
    file: TextIO, literal_ranges: Sequence[range], match_headers: HeaderMatcher
) -> Iterator[_Table | _Line | InvalidRow]:
    """Yield each header, then its rows. The Markdown parser supports neither adjacent tables nor wrapped rows."""
    lines = _read_lines(file, literal_ranges)
    following = deque(islice(lines, _MAX_LINES_PER_ROW))
    table = None
    follows_blank = follows_paragraph = False
    while following:
        following.extend(islice(lines, _MAX_LINES_PER_ROW + 1 - len(following)))
        line = following.popleft()
        if line.is_literal or "|" not in line.text or line.is_delimiter_row:
            follows_paragraph |= follows_blank and bool(line.text)
        elif new_table := _parse_header(line, following, table, match_headers, follows_paragraph):
            table, follows_paragraph = new_table, False
            yield table
        elif not table or (not line.text.startswith("|") and (follows_blank or follows_paragraph)):
            follows_paragraph = True
        elif follows_paragraph:
            yield InvalidRow(line.number, "The row has no header above it. Repeat the header and its |---|---| line.")
        elif table.header_text.startswith("|") and not line.text.startswith("|") and line.text.endswith("|"):
            yield InvalidRow(line.number, "The line continues a row whose cells do not match the header.")
        elif len(line.cells) == len(table.headers) and _has_closing_pipe(line.text):
            yield line
        else:
            yield _join_wrapped_last_cell(_join_wrapped_row(line, following, table), following, table)
        follows_blank = not line.text


def _parse_header(
    line: _Line, following: Sequence[_Line], table: _Table | None, match_headers: HeaderMatcher, follows_paragraph: bool
) -> _Table | None:
    """Return the table that `line` starts, if any. `table` is the current one."""
    headers = tuple(line.cells)
    if following and following[0].is_delimiter_row:
        is_inside_table = table is not None and not follows_paragraph and len(headers) == len(table.headers)
        # Inside a table, `| - | - |` is an empty row, and `|---|---|` below data is a separator.
        is_data = has_data_cell(headers) or "--" not in following[0].text
        if is_inside_table and is_data and "what" not in match_headers(headers):
            return None
        return _Table(line.number, headers, line.text, len(following[0].cells) == len(headers))
    has_known_names = is_header_row(headers, table.headers if table else (), match_headers)
    if table and not follows_paragraph:
        return _Table(line.number, headers, line.text, True) if has_known_names else None
    is_malformed_table = line.text.startswith("|") and (has_known_names or not table)
    return _Table(line.number, headers, line.text, False) if is_malformed_table else None


def _join_wrapped_row(line: _Line, following: deque[_Line], table: _Table) -> _Line:
    """Consume the lines that complete `line`, if they give exactly one cell for each header."""
    column_count = len(table.headers)

    def is_complete(text: str) -> bool:
        is_terminated = _has_closing_pipe(text) or not _has_closing_pipe(table.header_text)
        return is_terminated and len(_split_cells(text, column_count)) >= column_count

    if not line.text.startswith("|") or is_complete(line.text):
        return line
    text = line.text
    for line_count, fragment in enumerate(following, 1):
        starts_row = fragment.text.startswith("|") and (
            _has_closing_pipe(text.rstrip()) or len(fragment.cells) >= max(column_count, 2)
        )
        precedes_delimiter = line_count < len(following) and following[line_count].is_delimiter_row
        if starts_row or precedes_delimiter:
            break
        text += f"\n{fragment.text}"
        if is_complete(text):
            if len(_split_cells(text, column_count)) > column_count:
                break
            for _ in range(line_count):
                following.popleft()
            return line.replace_text(text)
    return line


def _join_wrapped_last_cell(line: _Line, following: deque[_Line], table: _Table) -> _Line:
    """Consume the lines that continue the last cell of a row that no pipe terminates."""
    if _has_closing_pipe(line.text) or len(_split_row(line, len(table.headers))) != len(table.headers):
        return line
    texts = [line.text]
    while following:
        fragment = following[0]
        is_title = len(following) > 2 and following[2].is_delimiter_row
        if is_title or fragment.is_literal or _PIPE.search(fragment.text) or _BLOCK_START.match(fragment.text):
            break
        texts.append(following.popleft().text)
    return line.replace_text("\n".join(texts)) if len(texts) > 1 else line


def _has_closing_pipe(text: str) -> bool:
    return text.endswith("|") and not text.endswith("\\|")


def _is_delimiter_row(text: str) -> bool:
    return "|" in text and bool(_DELIMITER_CELLS.fullmatch(text.strip("|")))


def _read_lines(file: TextIO, literal_ranges: Sequence[range]) -> Iterator[_Line]:
    file.seek(0)
    ranges = deque(literal_ranges)
    is_quoted, follows_blank = False, True
    for index, text in enumerate(iter_table_lines(file)):
        while ranges and index >= ranges[0].stop:
            ranges.popleft()
        text = text.strip()
        has_quote_prefix = text.startswith(">")
        unquoted = _QUOTE_PREFIX.sub("", text, count=1).strip() if has_quote_prefix else text
        # Outside a block quote, ">" at the start of a wrapped line is text, such as a shell prompt.
        is_quoted = has_quote_prefix and (is_quoted or unquoted.startswith("|") or follows_blank)
        follows_blank = not unquoted
        text = unquoted if is_quoted else text
        is_literal = bool(ranges) and index in ranges[0]
        yield _Line(index + 1, text, is_literal, _is_delimiter_row(text), _split_cells(text))


def _find_literal_ranges(file: TextIO) -> list[range]:
    """Return the zero-based line ranges of code blocks and HTML comments."""
    from markdown_it import MarkdownIt  # noqa: PLC0415 (slow to import, and no other format needs it)

    line_indexes, retained_lines = _truncate_tables(file)
    return [
        range(line_indexes[token.map[0]], line_indexes[token.map[1]])
        for token in MarkdownIt("commonmark").disable("inline").parse("".join(retained_lines))
        if token.map
        and (token.type in ("fence", "code_block") or (token.type == "html_block" and token.content.startswith("<!--")))
    ]


def _truncate_tables(file: TextIO) -> tuple[list[int], list[str]]:
    """Return the original line indexes and the lines, with long tables truncated to limit the parser's memory."""
    line_indexes, retained_lines = [], []
    table_row_count = line_index = 0
    for line_index, text in enumerate(iter_table_lines(file)):
        table_row_count = table_row_count + 1 if "|" in text else 0
        if table_row_count <= _MAX_PARSED_TABLE_ROWS:
            line_indexes.append(line_index)
            retained_lines.append(text)
    return [*line_indexes, line_index + 1], retained_lines


def _split_row(line: _Line, column_count: int) -> list[str]:
    return _split_cells(line.text, column_count) if len(line.cells) > column_count else line.cells


def _split_cells(text: str, column_count: int | None = None) -> list[str]:
    """Split a row into cells. The Markdown parser would silently drop cells past the last column."""
    text = text.strip().lstrip("> ").removeprefix("|")
    if not text.endswith("\\|"):
        text = text.removesuffix("|")
    cells = _PIPE.split(text) if "\\|" in text else text.split("|")
    if column_count and len(cells) > column_count:
        pipes = [match.start() for match in _PIPE_OUTSIDE_CODE.finditer(text) if match[1]]
        cells = [text[left + 1 : right] for left, right in zip([-1, *pipes], [*pipes, len(text)], strict=True)]
    if not any(map(text.__contains__, _MARKUP_CHARACTERS)):
        return list(map(str.strip, cells))
    return [_unescape_cell(cell.strip().replace("\\|", "|")) for cell in cells]


def _unescape_cell(cell: str) -> str:
    """Remove only table-related escaping. Full rendering would turn `__init__.py` into `init.py`."""
    if cell.startswith(("`", "*")) and (match := _WHOLE_CELL_MARKUP.fullmatch(cell)):
        return match[1].strip() if match[1] else _unescape_cell(match[2])
    if "<" not in cell and "\\" not in cell and "&" not in cell:
        return cell
    parts = _CODE_SPAN.split(cell)
    for index in range(0, len(parts), 2):
        parts[index] = _BACKSLASH_ESCAPE.sub(r"\1", _LINE_BREAK_TAG.sub("\n", parts[index]))
        for entity, character in _ENTITIES.items():
            parts[index] = parts[index].replace(entity, character)
    return "".join(parts)
