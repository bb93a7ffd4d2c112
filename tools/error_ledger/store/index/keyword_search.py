"""Case-insensitive substring search. Scanning the file is faster than a trigram index, and finds shorter keywords."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from itertools import chain, starmap
from typing import Any, BinaryIO

import orjson

from error_ledger.diagnosis.redaction.patterns import compile_pattern
from error_ledger.exceptions import StorageError
from error_ledger.schema import LINE_SCHEMAS, MAX_LINE_BYTES
from error_ledger.store.append_log import Snapshot
from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list
from error_ledger.utils.files import open_data_file
from error_ledger.utils.parallel import map_batches

# With more matches, scanning an index is faster than passing their ids to SQLite as a list.
MAX_LISTED_ROW_IDS = 30_000
_CHUNK_BYTES = 256 * 1024
_SPAN_BYTES = 16 * 1024 * 1024
# Below this size, starting worker processes takes more time than it saves for a rare keyword.
_MIN_PARALLEL_BYTES = 256 * 1024 * 1024
# With more, masking takes longer than parsing each line.
_MAX_MASK_COUNT = 8
# `in` is several times faster with an int than with bytes.
_BACKSLASH = ord("\\")
# Ids, times and vocabulary are not searched: `db` would match 1% of random ids, and `http` most entries.
_UNSEARCHED_FIELDS = {"kind", "line_id", "error_id", "source"} | {
    name for name, field in LINE_SCHEMAS["error"].fields.items() if field.choices or field.type == "time"
}
# Matches from the name of a searched field to a character boundary in its first string, so the text after it is
# searchable. It starts at `,"` or `, "`, which cannot occur inside a JSON string.
_TEXT_PREFIX_PATTERN = (
    rb', ?"(?:what|evidence|(?!(?:%b)")\w+)": ?\[?"' % "|".join(sorted(_UNSEARCHED_FIELDS)).encode()
    # Each quote follows one or three backslashes.
    + rb'[^"]*+(?:(?:(?<=[^\\]\\)|(?<=[^\\]\\{3}))"[^"]*+)*+'
    # The end is not inside an escape sequence.
    + rb"(?<!\\)(?<!\\u)(?<!\\u.)(?<!\\u..)(?<!\\u...)"
)


def get_searchable_text(entry: Mapping[str, Any]) -> str:
    texts = [
        value if type(value) is str else _join_nested_text(value)
        for name, value in entry.items()
        if name not in _UNSEARCHED_FIELDS
    ]
    return "\x1f".join(texts).casefold()


def _join_nested_text(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\x1f".join([item if type(item) is str else _join_nested_text(item) for item in value])
    return ""


def has_escaped_text(raw: bytes) -> bool:
    """Return whether `raw` may escape a character that orjson does not, which a byte search would miss."""
    return _BACKSLASH in raw and bool(compile_pattern(rb"\\[u/]").search(raw))


def find_errors_containing(reader: IndexReader, keyword: str) -> set[int]:
    """Return the row ids of the errors whose current text contains `keyword`.

    The result can also contain the offsets of corrupt lines and of lines in a newer format.
    """
    if keyword in reader.row_ids_by_keyword:
        return reader.row_ids_by_keyword[keyword]
    search, end = _KeywordSearch(keyword, reader.snapshot.stream), reader.checkpoint.offset
    offsets = set(reader.fetch_column("SELECT offset FROM escaped_lines WHERE instr(text, ?)", keyword.casefold()))
    spans = _split_spans(reader.snapshot, end)
    for span_offsets in map_batches(search.search_span, spans, parallel=end > _MIN_PARALLEL_BYTES):
        offsets.update(span_offsets)
    if len(offsets) > MAX_LISTED_ROW_IDS:
        history_offsets = list(offsets.intersection(reader.fetch_column("SELECT offset FROM lines")))
    else:
        history_offsets = reader.fetch_column(
            f"SELECT offset FROM lines WHERE offset IN {JSON_LIST_SQL}", encode_json_list(offsets)
        )
    # If an error has several lines, a later one may have replaced the matching text.
    states = reader.db.execute(
        f"""SELECT id, entry FROM states WHERE id IN (
            SELECT id FROM errors WHERE error_id IN (SELECT error_id FROM lines WHERE offset IN {JSON_LIST_SQL}))""",
        [encode_json_list(history_offsets)],
    )
    offsets.difference_update(history_offsets)
    offsets.update(row_id for row_id, entry in states if search.search_chunk(0, entry))
    reader.row_ids_by_keyword[keyword] = offsets
    return offsets


def find_lines_containing(snapshot: Snapshot, needle: bytes, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and bytes of each line before offset `end` that contains `needle`, ignoring case."""
    for position, chunk in _read_chunks(snapshot.stream, 0, end):
        for line_start, _, line_end in _find_first_matches(chunk, needle):
            yield position + line_start, chunk[line_start:line_end]


class _KeywordSearch:
    """Finds the lines whose searchable text contains a keyword. A copy in a worker process reopens the file."""

    def __init__(self, keyword: str, stream: BinaryIO) -> None:
        self._keyword, self._stream = keyword, stream
        self._needle = orjson.dumps(keyword)[1:-1]
        self._match_text_prefix = re.compile(_TEXT_PREFIX_PATTERN).fullmatch
        folded_keyword, fields = keyword.casefold(), LINE_SCHEMAS["error"].fields
        self._matching_names = [name.encode() for name in {*fields, *_UNSEARCHED_FIELDS} if folded_keyword in name]
        choices = {name: field.choices or () for name, field in fields.items()} | {"kind": LINE_SCHEMAS}
        self._matching_choices = [
            (name.encode(), value.encode()) for name in choices for value in choices[name] if folded_keyword in value
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_search, (self._keyword, self._stream.name, os.fstat(self._stream.fileno()))

    def search_span(self, span: tuple[int, int]) -> list[int]:
        chunks = _read_chunks(self._stream, *span)
        return list(chain.from_iterable(starmap(self.search_chunk, chunks)))

    def search_chunk(self, position: int, chunk: bytes) -> list[int]:
        """Return the offsets of the matching lines in `chunk`, which starts at offset `position`."""
        # Any separator gives correct results, and the chunk's own gives them fastest.
        space = b" " if b'": ' in chunk[:32] else b""
        match_text_prefix, separator = self._match_text_prefix, b',%b"' % space
        # The byte search also matches field names and escape sequences. If the pattern fails, the line is parsed.
        return [
            position + line_start
            for line_start, match_offset, line_end in _find_first_matches(self._mask_syntax(chunk, space), self._needle)
            if match_text_prefix(chunk, chunk.rfind(separator, line_start, match_offset), match_offset)
            or self._has_keyword(chunk[line_start:line_end])
        ]

    def _mask_syntax(self, chunk: bytes, space: bytes) -> bytes:
        """Overwrite the field names and vocabulary that contain the keyword, since every line can have them."""
        if len(self._matching_names) + len(self._matching_choices) > _MAX_MASK_COUNT:
            return chunk
        # Every value of a nested object is searched.
        is_flat = self._matching_choices and not _has_nested_object(chunk)
        tokens = [b'"%b":%b"%b"' % (name, space, value) for name, value in self._matching_choices if is_flat]
        for token in [*tokens, *(b'"%b":' % name for name in self._matching_names)]:
            chunk = chunk.replace(token, bytes(len(token)))
        return chunk

    def _has_keyword(self, raw: bytes) -> bool:
        try:
            line = orjson.loads(raw.lstrip(BOM_UTF8))
        except orjson.JSONDecodeError:
            return False
        keyword = self._keyword.casefold()
        return isinstance(line, dict) and (
            keyword in str(line.get("what")).casefold() or keyword in get_searchable_text(line)
        )


def _has_nested_object(chunk: bytes) -> bool:
    from stringzilla import Str  # noqa: PLC0415

    return bool(Str(chunk).count('{"') > Str(chunk).count('\n{"') + 1)


def _reopen_search(keyword: str, path: str, status: os.stat_result) -> _KeywordSearch:
    """Raise StorageError if `path` was replaced. The worker then exits, and its parent searches the snapshot."""
    stream = open(path, "rb", opener=open_data_file)  # noqa: SIM115
    if not os.path.samestat(status, os.fstat(stream.fileno())):
        stream.close()
        raise StorageError(f"{path} was replaced during a keyword search.")
    return _KeywordSearch(keyword, stream)


def _split_spans(snapshot: Snapshot, end: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of consecutive groups of lines before offset `end`."""
    start = 0
    while start < end:
        snapshot.stream.seek(start + _SPAN_BYTES)
        span_end = min(start + _SPAN_BYTES + len(snapshot.stream.readline(MAX_LINE_BYTES + 3)), end)
        yield start, span_end
        start = span_end


def _read_chunks(stream: BinaryIO, position: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and bytes of consecutive groups of lines between the offsets `position` and `end`."""
    while position < end:
        # Reading the last line twice is faster than copying the chunk to append the rest of that line.
        stream.seek(position + _CHUNK_BYTES)
        length = min(_CHUNK_BYTES + len(stream.readline(MAX_LINE_BYTES + 3)), end - position)
        stream.seek(position)
        yield position, stream.read(length)
        position += length


def _find_first_matches(chunk: bytes, needle: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the offsets of the start, the first match and the end of each line that contains `needle` in any case."""
    # Deferred: only a keyword search and a sync need it.
    from stringzilla import Str, utf8_uncased_matches  # noqa: PLC0415

    text, line_end, end = Str(chunk), 0, len(chunk)
    # An iterator analyzes the needle once, which takes longer than searching a line.
    while line_end < end:
        for match in utf8_uncased_matches(text[line_end:], needle):
            if (match_offset := match.offset_within(text)) < line_end:
                break  # A new iterator skips the line's other matches.
            line_start = chunk.rfind(b"\n", 0, match_offset) + 1
            line_end = chunk.find(b"\n", match_offset) + 1 or end
            yield line_start, match_offset, line_end
        else:
            return
