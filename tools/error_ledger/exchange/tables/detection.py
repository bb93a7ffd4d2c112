"""Opens an input file, and selects the reader for its format."""

import codecs
import io
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO, TextIO

import orjson

from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.exchange.tables import csv_reader, json_reader, markdown_reader, workbook_reader
from error_ledger.exchange.tables.rows import HeaderMatcher, RowIterator
from error_ledger.schema import MAX_LINE_BYTES
from error_ledger.utils.text import MAX_INPUT_BYTES

READERS: dict[str, Callable[[TextIO, HeaderMatcher], RowIterator]] = {
    "markdown": markdown_reader.read_markdown_rows,
    "csv": csv_reader.read_delimited_rows,
    "tsv": csv_reader.read_delimited_rows,
    "json": json_reader.read_json_rows,
    "jsonl": json_reader.read_jsonl_rows,
}
_FORMAT_BY_SUFFIX = {".md": "markdown", ".markdown": "markdown", ".mdx": "markdown", ".csv": "csv", ".tsv": "tsv"}
_ZIP_SIGNATURE = b"PK\x03\x04"
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")
_ENCODING_ADVICE = t" Pass {Parameter('encoding')}, such as gb18030, utf-16 or cp1252."


class InputFile:
    """A file that can be opened repeatedly. Standard input (`-`) or a pipe is buffered in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._buffered_content: bytes | None = None

    def open_stream(self) -> BinaryIO:
        if self._buffered_content is None:
            is_stdin = str(self.path) == "-"
            if self.path.is_file() and not is_stdin:
                return self.path.open("rb")
            with nullcontext(sys.stdin.buffer) if is_stdin else self.path.open("rb") as stream:
                self._buffered_content = stream.read(MAX_INPUT_BYTES + 1)
        if len(self._buffered_content) > MAX_INPUT_BYTES:
            raise InvalidInput("Piped input is over the limit of 16 MB. Save it as a file.")
        return io.BytesIO(self._buffered_content)


def read_rows(
    source: InputFile, match_headers: HeaderMatcher, format: str | None = None, encoding: str = "utf-8"
) -> RowIterator:
    path = source.path
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InvalidInput(f"{path.suffix} workbooks are not supported. Save it as .xlsx or as CSV (UTF-8).")
    try:
        with source.open_stream() as stream:
            is_workbook = stream.read(4) == _ZIP_SIGNATURE or (not format and path.suffix.lower() == ".xlsx")
            if is_workbook:
                yield from workbook_reader.read_workbook(stream, match_headers)
                return
        codec = _get_codec_name(encoding)
        with io.TextIOWrapper(source.open_stream(), codec, newline="") as file:
            head = file.read(MAX_LINE_BYTES)
            if "\0" in head[:4]:
                raise InvalidInput(t"The file is not {encoding} text." + _ENCODING_ADVICE)
            file.seek(0)
            yield from READERS[format or _detect_format(path, head)](file, match_headers)
    except UnicodeError:
        raise InvalidInput(t"The file is not {encoding} text." + _ENCODING_ADVICE) from None
    except OSError as error:
        raise InvalidInput(f"The file cannot be read: {error.strerror}.") from None


def _get_codec_name(encoding: str) -> str:
    try:
        name = codecs.lookup(io.TextIOWrapper(io.BytesIO(), encoding).encoding).name
    except LookupError:
        raise InvalidInput(t"{encoding!r} is not an encoding." + _ENCODING_ADVICE) from None
    return "utf-8-sig" if name == "utf-8" else name


def _detect_format(path: Path, head: str) -> str:
    """Return the format by suffix, or else by `head`. JSON and JSON Lines suffixes are often interchanged."""
    suffix = path.suffix.lower()
    if suffix in _FORMAT_BY_SUFFIX:
        return _FORMAT_BY_SUFFIX[suffix]
    first_line, _, remainder = head.strip().partition("\n")
    if first_line.startswith("[") or first_line.strip() == "{":
        return "json"
    if suffix in (".jsonl", ".ndjson") or (remainder and _is_json_object(first_line)):
        return "jsonl"
    if suffix == ".json" or first_line.startswith("{"):
        return "json"
    delimiter_rows = (
        line for line in remainder.split("\n") if "|" in line and "-" in line and not line.strip("|:-> \r")
    )
    return "markdown" if any(delimiter_rows) else "csv"


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(orjson.loads(line), dict)
    except ValueError:
        return False
