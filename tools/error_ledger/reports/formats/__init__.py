"""Select a retro's output format, and render or save it. Each renderer is imported on first use."""

import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import orjson

from error_ledger.exceptions import InvalidInput, translate_os_errors
from error_ledger.ledger import Ledger
from error_ledger.reports.models import Retro
from error_ledger.schema import parse_choice
from error_ledger.utils.files import is_special_file, write_atomically

_STANDARD_STREAMS = ("/dev/stdout", "/dev/stderr")


class FormatSpec(NamedTuple):
    # The module in this package that defines `render_<format>`.
    module_name: str | None
    suffixes: tuple[str, ...]
    # The default numbers of groups and top problems. Machine-readable formats list every group.
    groups: int | None
    problems: int = 10


FORMATS = {
    "table": FormatSpec("text", (), 20),
    "json": FormatSpec(None, (".json",), None),
    "csv": FormatSpec("csv", (".csv",), None),
    "markdown": FormatSpec("markdown", (".md", ".markdown"), 50),
    "html": FormatSpec("html", (".html", ".htm"), 50, 500),
}


def resolve_format(format: str | None, output: str | None = None) -> str:
    """Return `format` if it is given, or else the format that the suffix of `output` implies."""
    if format is not None:
        return parse_choice("format", "markdown" if format == "md" else format, FORMATS)
    suffix = Path(output or "").suffix.lower()
    return next((name for name, spec in FORMATS.items() if suffix in spec.suffixes), "table")


def render(retro: Retro, format: str = "table") -> str:
    """Return `retro` as text in `format`: table, json, csv, markdown or html."""
    format = resolve_format(format)
    if (module_name := FORMATS[format].module_name) is None:
        return orjson.dumps(retro.as_json(), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
    return str(getattr(import_module(f"{__package__}.{module_name}"), f"render_{format}")(retro))


def validate_output_path(ledger: Ledger, path: str, receipts: list[str]) -> None:
    """Raise InvalidInput if writing a report to `path` could overwrite one of the report's input files."""
    output_path = os.path.realpath(path)
    input_paths: list[Path | str] = [
        ledger.path,
        ledger.store.receipts.path,
        ledger.path.with_name("config.toml"),
        *receipts,
    ]
    is_sidecar = output_path.startswith(f"{ledger.path.resolve()}.") and output_path.endswith((".lock", ".sqlite"))
    is_input = any(_is_same_file(Path(input_path), Path(output_path)) for input_path in input_paths)
    if is_sidecar or is_input or output_path.lower().endswith(".jsonl"):
        raise InvalidInput(f"{path} is a ledger or receipts file, or is named like one. Choose another output path.")


def _is_same_file(path: Path, resolved_path: Path) -> bool:
    try:
        return path.samefile(resolved_path)
    except OSError:
        return path.resolve() == resolved_path


def save_report(retro: Retro, path: str, format: str | None = None) -> None:
    """Write the report to `path` atomically. A new file gets the permissions of a data file."""
    format = resolve_format(format, path)
    # Without a byte-order mark, Excel reads a CSV file in the local code page.
    data = render(retro, format).encode("utf-8-sig" if format == "csv" else "utf-8")
    with translate_os_errors(f"write {path}"):
        # A device or a pipe, such as /dev/stdout, cannot be replaced.
        is_stream = path.startswith("/dev/fd/") or path in _STANDARD_STREAMS or is_special_file(path)
        with Path(path).open("wb") if is_stream else write_atomically(os.path.realpath(path)) as file:
            file.write(data)
