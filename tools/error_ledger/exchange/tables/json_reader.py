"""Reads JSON Lines and JSON documents."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, TextIO

import orjson

from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.tables.rows import HeaderMatcher, InvalidRow, RowIterator, TableRow
from error_ledger.utils.text import MAX_INPUT_BYTES

MAX_DOCUMENT_BYTES = 256 * 1024 * 1024
_READ_SIZE = 64 * 1024
_MAX_WRAPPER_DEPTH = 4
_WHITESPACE = re.compile(r"\s*")
# Unlike orjson, this decoder accepts lone surrogates and raw tabs. The write path replaces the surrogates.
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


def read_jsonl_rows(file: TextIO, match_headers: HeaderMatcher) -> RowIterator:
    for line_number, text in enumerate(_iter_bounded_lines(file), 1):
        if text is None:
            yield InvalidRow(line_number, "The line is over 16 MB.")
        elif text := text.strip().lstrip("\ufeff"):
            try:
                yield _create_row(line_number, _parse_json(text))
            except (ValueError, RecursionError) as error:
                yield InvalidRow(line_number, f"The line is not JSON: {getattr(error, 'msg', 'nested too deeply')}.")


def _iter_bounded_lines(file: TextIO) -> Iterator[str | None]:
    """Yield each line, or None for a line longer than MAX_INPUT_BYTES, which is never loaded in full."""
    while line := file.readline(MAX_INPUT_BYTES + 1):
        if len(line) <= MAX_INPUT_BYTES:
            yield line
            continue
        while line and not line.endswith("\n"):
            line = file.readline(MAX_INPUT_BYTES)
        yield None


def _parse_json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        return _DECODER.decode(text)


def _create_row(line: int, value: Any) -> TableRow | InvalidRow:
    if isinstance(value, dict):
        return TableRow(line, tuple(value), list(value.values()), is_json=True)
    return InvalidRow(line, "The value is not a JSON object.")


def read_json_rows(file: TextIO, match_headers: HeaderMatcher) -> RowIterator:
    """Yield the rows of a list of objects, an object that wraps such lists, one object, or a sequence of these."""
    if file.seek(0, os.SEEK_END) > MAX_DOCUMENT_BYTES:
        raise InvalidInput(
            "JSON documents are limited to 256 MB. Convert it to JSON Lines, for example with jq -c '.[]'."
        )
    file.seek(0)
    cursor = _JsonCursor(file)
    while opening := cursor.peek_character():
        if opening == "[":
            yield from _read_array_rows(cursor)
        else:
            yield from _read_object_rows(cursor, match_headers)


def _read_array_rows(cursor: _JsonCursor) -> Iterator[TableRow | InvalidRow]:
    for _ in cursor.iter_members("[", "]"):
        yield _create_row(cursor.line, cursor.read_value())


def _read_object_rows(cursor: _JsonCursor, match_headers: HeaderMatcher) -> RowIterator:
    """Yield the rows of an object's lists of errors. If it has none, yield the object as a row."""
    line = cursor.line
    properties: dict[str, Any] = {}
    is_wrapper = False
    for row in _read_wrapped_rows(cursor, match_headers, properties, _MAX_WRAPPER_DEPTH):
        is_wrapper = True
        yield row
    if not is_wrapper and properties.get("errors") != []:
        yield _create_row(line, properties)


def _read_wrapped_rows(
    cursor: _JsonCursor, match_headers: HeaderMatcher, properties: dict[str, Any], remaining_depth: int
) -> RowIterator:
    """Yield the rows of an object's lists of errors, and store its other members in `properties`."""
    for _ in cursor.iter_members("{", "}"):
        name = str(cursor.read_value())
        cursor.consume_character(":")
        # `query --json` lists its errors a second time, as problems.
        is_summary = name == "problems" and "total" in properties
        if (
            is_summary
            or not remaining_depth
            or "error_id" in properties
            or "what" in properties
            or cursor.peek_character() not in ("{", "[")
        ):
            properties[name] = cursor.read_value()
        elif cursor.peek_character() == "{":
            yield from _read_wrapped_rows(cursor, match_headers, properties.setdefault(name, {}), remaining_depth - 1)
        elif isinstance(first_item := cursor.peek_first_object(), dict) and "what" in match_headers(tuple(first_item)):
            yield from _read_array_rows(cursor)
        else:
            properties[name] = cursor.read_value()


class _JsonCursor:
    """Passes one value at a time to the standard parser, to stream a document and track line numbers."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._buffer = ""
        self._position = 0
        self.line = 1

    def _extend_buffer(self) -> bool:
        chunk = self._file.read(max(_READ_SIZE, len(self._buffer) - self._position))
        self._buffer, self._position = self._buffer[self._position :] + chunk, 0
        return bool(chunk)

    def _advance_to(self, position: int) -> None:
        self.line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _skip_whitespace(self, position: int) -> int:
        match = _WHITESPACE.match(self._buffer, position)
        return match.end() if match else position

    def peek_character(self) -> str:
        self._advance_to(self._skip_whitespace(self._position))
        while self._position == len(self._buffer) and self._extend_buffer():
            self._advance_to(self._skip_whitespace(self._position))
        return self._buffer[self._position : self._position + 1]

    def consume_character(self, expected: str) -> None:
        if (actual := self.peek_character()) != expected:
            description = repr(actual) if actual else "the end of the file"
            raise InvalidInput(f"Line {self.line} is not JSON: expected {expected!r}, found {description}.")
        self._position += 1

    def iter_members(self, opening: str, closing: str) -> Iterator[None]:
        """Yield with the cursor at each member of an array or object. The caller must read the member."""
        self.consume_character(opening)
        while self.peek_character() != closing:
            yield
            if self.peek_character() != closing:
                self.consume_character(",")
        self.consume_character(closing)

    def read_value(self) -> Any:
        self.peek_character()
        value, end = self._decode_value(0)
        self._advance_to(end)
        return value

    def peek_first_object(self) -> Any:
        """Return the first item of the array at the cursor if it is an object, without moving the cursor."""
        if len(self._buffer) - self._position < _READ_SIZE // 2:
            self._extend_buffer()
        start = self._skip_whitespace(self._position + 1)
        return self._decode_value(start - self._position)[0] if self._buffer.startswith("{", start) else None

    def _decode_value(self, offset: int) -> tuple[Any, int]:
        # A number that is truncated by the end of the buffer would still parse.
        if len(self._buffer) - self._position < 1024:
            self._extend_buffer()
        while True:
            try:
                return _DECODER.raw_decode(self._buffer, self._position + offset)
            except json.JSONDecodeError as error:
                line = self.line + self._buffer.count("\n", self._position, error.pos)
                if len(self._buffer) - self._position > MAX_INPUT_BYTES:
                    raise InvalidInput(f"The value on line {self.line} is not JSON, or is over 16 MB.") from None
                if not self._extend_buffer():
                    raise InvalidInput(f"Line {line} is not JSON: {error.msg}.") from None
            except ValueError, RecursionError:
                raise InvalidInput(f"The value on line {self.line} is nested too deeply, or too long.") from None
