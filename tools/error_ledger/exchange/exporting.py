"""Export the folded state of errors as CSV or JSON Lines, in a form that `import` reads back unchanged."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO, cast

import orjson

from error_ledger.core.entries import JsonObject, LedgerLine
from error_ledger.core.filters import Filters
from error_ledger.core.fold import get_line_micros
from error_ledger.core.jsonl import get_line_identity, parse_object
from error_ledger.core.line_columns import LineColumns
from error_ledger.exceptions import InvalidInput, translate_os_errors
from error_ledger.exchange.decisions import DECISIONS_FIELD, encode_decisions
from error_ledger.exchange.tables.aliases import FIELDS, RESERVED_NAMES, normalize_name
from error_ledger.exchange.tables.cells import OTHER_FIELDS, format_cell, join_items
from error_ledger.ledger import Ledger, StrPath
from error_ledger.query import spool_errors
from error_ledger.schema import LINE_SCHEMAS, parse_choice
from error_ledger.store.index.exchange_queries import (
    iter_problem_decisions,
    read_original_identities,
    read_recurrence_aliases,
)
from error_ledger.store.index.reader import IndexReader, parse_indexed_line
from error_ledger.store.sanitization import redact_entry, screen_lines
from error_ledger.utils.csv_escaping import escape_formula
from error_ledger.utils.files import is_special_file, write_atomically
from error_ledger.utils.parallel import map_batches
from error_ledger.utils.text import escape_json_controls, strip_control_codes

FORMATS = ("csv", "jsonl")

_STANDARD_COLUMNS = (*FIELDS, "line_id")
_SCHEMA_FIELDS = LINE_SCHEMAS["error"].fields.keys() & RESERVED_NAMES
_RESERVED_HEADERS = {normalize_name(name) for name in (*RESERVED_NAMES, OTHER_FIELDS)}
_MAX_EXTRA_COLUMNS = 100
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_BATCH_BYTES = 512 * 1024
# Below this size, starting worker processes takes more time than it saves.
_MIN_PARALLEL_BYTES = 16 * 1024 * 1024


class _EntryLoader(NamedTuple):
    """Converts spooled lines to exported entries. It needs no index, so it can run in worker processes."""

    aliases: dict[str, str]
    identities: dict[str, str]
    # By error id, and then by time, since several errors can share an id.
    decisions: dict[str, dict[int, JsonObject]]

    @classmethod
    def from_reader(cls, reader: IndexReader) -> _EntryLoader:
        aliases = read_recurrence_aliases(reader)
        decisions: dict[str, dict[int, JsonObject]] = {}
        for error_id, timestamp, mute, unrelated in iter_problem_decisions(reader):
            current_names = [aliases.get(reference, reference) for reference in unrelated]
            decisions.setdefault(error_id, {})[timestamp] = encode_decisions(mute, current_names)
        return cls(aliases, read_original_identities(reader), decisions)

    def load_entries(self, lines: list[bytes]) -> list[JsonObject]:
        entries = cast("list[JsonObject]", list(map(parse_indexed_line, lines)))
        for entry in entries:
            if not entry.get("line_id"):
                identity = get_line_identity(entry)
                entry["line_id"] = self.identities.get(identity, identity)
            if entry.get("recurrence") in self.aliases:
                entry["recurrence"] = self.aliases[entry["recurrence"]]
            decisions_by_time = self.decisions.get(entry["error_id"])
            if decisions_by_time and (decisions := decisions_by_time.get(get_line_micros(cast("LedgerLine", entry)))):
                entry[DECISIONS_FIELD] = decisions
        # Reads do not redact ids, so that commands can still address them. An export must.
        ids = [{"error_id": entry["error_id"], "line_id": entry["line_id"]} for entry in entries]
        for entry, entry_ids, is_clean in zip(entries, ids, screen_lines(LineColumns(ids)), strict=True):
            if not is_clean:
                entry.update(redact_entry(entry_ids))
        return entries


def iter_export_entries(ledger: Ledger, **filters: Any) -> Iterator[JsonObject]:
    """Yield the errors that match `filters`, each with its current recurrence name and its `line_id`.

    The `line_id` ensures that importing an export into its source ledger adds nothing.
    """
    loader = ledger.store.read_index(_EntryLoader.from_reader)
    with spool_errors(ledger.store, Filters.from_mapping(filters)) as spool:
        for lines in _read_batches(spool):
            yield from loader.load_entries(lines)


def export_to_stream(ledger: Ledger, stream: TextIO, format: str = "jsonl", **filters: Any) -> int:
    """Write the errors that match `filters`, and return their count. `stream` must be opened with `newline=""`."""
    is_csv = parse_choice("format", format, FORMATS) == "csv"
    loader = ledger.store.read_index(_EntryLoader.from_reader)
    with spool_errors(ledger.store, Filters.from_mapping(filters)) as spool:
        parallel = spool.seek(0, os.SEEK_END) > _MIN_PARALLEL_BYTES
        format_batch = partial(_format_jsonl_batch, loader)
        if is_csv:
            # The header includes the unknown fields, so a first pass collects them.
            columns = [*_STANDARD_COLUMNS, *_find_extra_columns(_read_batches(spool), parallel=parallel)]
            header = [*map(escape_formula, columns), OTHER_FIELDS]
            stream.write(_format_csv_rows([header], is_terminal=stream.isatty()))
            format_batch = partial(_format_csv_batch, loader, columns, is_terminal=stream.isatty())
        entry_count = 0
        for text, batch_entry_count in map_batches(format_batch, _read_batches(spool), parallel=parallel):
            stream.write(text)
            entry_count += batch_entry_count
    return entry_count


def export_to_file(ledger: Ledger, path: StrPath, format: str | None = None, **filters: Any) -> int:
    """Atomically write the errors that match `filters` to `path`, as a new data file. Return their count."""
    target = Path(path).resolve()
    if not format and target.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise InvalidInput(f"Cannot write a workbook to {path}. Export to a .csv file, which spreadsheets open.")
    format = parse_choice("format", format or ("csv" if target.suffix.lower() == ".csv" else "jsonl"), FORMATS)
    with translate_os_errors(f"write {path}"):
        ledger_files = (ledger.path, Path(ledger.store.receipts.path), ledger.path.with_name("config.toml"))
        if any(target == ledger_file.resolve() for ledger_file in ledger_files):
            raise InvalidInput(f"{path} is one of the ledger's own files. Export to another path.")
        if target.exists() and any(Path(f"{target}{suffix}").exists() for suffix in (".lock", ".index.sqlite")):
            raise InvalidInput(f"{path} is a ledger, and would be overwritten. To add errors to it, use `import`.")
        if is_special_file(str(target)):
            raise InvalidInput(f"{path} is not a regular file. Export to a regular file or to standard output.")
        # Without a byte-order mark, Excel reads a CSV file in the local code page.
        encoding = "utf-8-sig" if format == "csv" else "utf-8"
        with write_atomically(str(target), preserve_permissions=False) as file:
            stream = io.TextIOWrapper(file, encoding=encoding, newline="")
            entry_count = export_to_stream(ledger, stream, format, **filters)
            stream.detach()
    return entry_count


def _read_batches(spool: BinaryIO) -> Iterator[list[bytes]]:
    spool.seek(0)
    return iter(partial(spool.readlines, _BATCH_BYTES), [])


def _format_jsonl_batch(loader: _EntryLoader, lines: list[bytes]) -> tuple[str, int]:
    """Return the exported text of `lines`, and their count."""
    texts = [escape_json_controls(orjson.dumps(entry).decode()) + "\n" for entry in loader.load_entries(lines)]
    return "".join(texts), len(lines)


def _format_csv_batch(
    loader: _EntryLoader, columns: list[str], lines: list[bytes], *, is_terminal: bool
) -> tuple[str, int]:
    """Return the exported text of `lines`, and their count."""
    column_indexes = {name: index for index, name in enumerate(columns)}
    rows = (_build_csv_row(entry, column_indexes) for entry in loader.load_entries(lines))
    return _format_csv_rows(rows, is_terminal=is_terminal), len(lines)


def _format_csv_rows(rows: Iterable[list[str]], *, is_terminal: bool) -> str:
    text = io.StringIO(newline="")
    csv.writer(text).writerows((map(strip_control_codes, row) for row in rows) if is_terminal else rows)
    return text.getvalue()


def _build_csv_row(entry: JsonObject, column_indexes: dict[str, int]) -> list[str]:
    row = [""] * (len(column_indexes) + 1)
    other_fields = {}
    for name, value in entry.items():
        if name in _SCHEMA_FIELDS and name != "undated":
            if name in column_indexes and value:
                text = value if type(value) is str else join_items(value) if type(value) is list else format_cell(value)
                row[column_indexes[name]] = escape_formula(text)
        elif name in column_indexes and _is_lossless_cell_value(value):
            row[column_indexes[name]] = escape_formula(value)
        else:
            other_fields[name] = value
    if other_fields:
        row[-1] = format_cell(other_fields)
    return row


def _find_extra_columns(batches: Iterable[list[bytes]], *, parallel: bool) -> list[str]:
    names: dict[str, None] = {}
    for batch_names in map_batches(_list_extra_columns, batches, parallel=parallel):
        names |= dict.fromkeys(batch_names)
        if len(names) >= _MAX_EXTRA_COLUMNS:
            break
    return sorted(list(names)[:_MAX_EXTRA_COLUMNS])


def _list_extra_columns(lines: list[bytes]) -> list[str]:
    """Return the unknown fields of `lines` that can have a column, in order of first occurrence."""
    names: dict[str, None] = {}
    known_names = set(_SCHEMA_FIELDS)
    for raw in lines:
        # Validation takes longer than parsing, and adds no unknown field.
        if isinstance(stored := parse_object(raw), dict) and known_names.issuperset(stored):
            continue
        for name, value in parse_indexed_line(raw).items():
            if name not in known_names and _is_lossless_cell_value(value) and _is_valid_header(name):
                names[name] = None
                known_names.add(name)
    return list(names)


def _is_lossless_cell_value(value: object) -> bool:
    return isinstance(value, str) and value != "" and value == value.strip()


def _is_valid_header(name: str) -> bool:
    return (
        _is_lossless_cell_value(name)
        and name.isprintable()
        and len(name) <= 200
        and normalize_name(name) not in _RESERVED_HEADERS
    )
