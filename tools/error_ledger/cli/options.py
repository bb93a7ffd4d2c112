"""Options that several commands share."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Parameter, signature
from shlex import quote
from typing import Annotated, Any, TextIO

import typer

from error_ledger.cli.output import ProgressBar, format_flag, print_message
from error_ledger.core.audience import Audience
from error_ledger.core.jsonl import UTF16_BOMS
from error_ledger.exceptions import InvalidInput
from error_ledger.ledger import Ledger
from error_ledger.schema import CAPTURE_FIELDS, ERROR_FIELDS
from error_ledger.utils.progress import ProgressCallback
from error_ledger.utils.text import MAX_INPUT_BYTES

type CommandFunction = Callable[..., None]

LedgerPath = Annotated[
    str | None,
    typer.Option(
        "--ledger", metavar="PATH", help="The ledger. Default: ERROR_LEDGER_PATH, else the workspace's, else yours."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Unreviewed = Annotated[
    bool,
    typer.Option("--unreviewed", help="Also print hints and learned fixes that need review. Default: on a terminal."),
]
ERROR_OR_PROBLEM_HELP = "An error's id or a unique prefix of it, or a problem's id or name."
ReceiptPaths = Annotated[
    list[str] | None,
    typer.Option("--receipts", metavar="PATH", help="A receipts file, or a directory of them. Repeatable."),
]

# Capture and diagnosis set these. Their options are accepted, but omitted from the help.
_MACHINE_SET_FIELDS = {"hint", "detector", "classified_by", "source", *CAPTURE_FIELDS}
_FILTER_DESCRIPTIONS = {
    "recurrence": "Only this named problem.",
    "category": "Only this category.",
    "provider": "Only this provider (case-insensitive).",
    "signal_source": "Only this signal source.",
    "status": "Only this resolution status.",
    "receipt_id": "Only errors that cite this receipt.",
    "run_id": "Only this run.",
    "task_id": "Only this task.",
    "chain_step": "Only this chain step.",
    "domain": "Only this domain.",
    "client": "Only this client (case-insensitive).",
    "model": "Only this model (case-insensitive).",
    "project": "Only this project: its id, its remote URL, or a path such as `.` for the current directory.",
    "since": "From this time on: 7d, 12h, 2027-01-02 or an ISO time (UTC unless it has a zone).",
    "until": "Up to this time. A date includes its whole day.",
    "keyword": "Only errors whose text contains this literal string (case-insensitive).",
}


def create_progress_bar() -> ProgressBar | None:
    """Return a progress bar, or None if stderr is not a terminal."""
    return ProgressBar() if sys.stderr.isatty() else None


def get_audience(stream: TextIO | None, *, unreviewed: bool) -> Audience:
    """Return the audience of `stream`. Agents run the CLI too, so only a terminal implies a person."""
    return Audience(sees_unreviewed=unreviewed or bool(stream and stream.isatty()))


def open_ledger(path: str | None, progress: ProgressCallback | None = None, *, unreviewed: bool = False) -> Ledger:
    ledger = Ledger(path, notify=print_message, progress=progress or create_progress_bar())
    return ledger.for_audience(get_audience(sys.stdout, unreviewed=unreviewed))


def get_cli_command(ledger_path: str | None) -> str:
    """Return the prefix for suggested commands, which selects the same ledger."""
    return f"error-ledger --ledger {quote(ledger_path)}" if ledger_path else "error-ledger"


def read_text_argument(value: str) -> str:
    """Return `value`, or the contents of standard input if it is `-`."""
    if value != "-":
        return value
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_INPUT_BYTES:
        raise InvalidInput("Standard input is over the limit of 16 MB. Pass only the part that contains the error.")
    if data.startswith(UTF16_BOMS):
        # Decoded as UTF-8, it would match nothing, and redaction would miss its secrets.
        raise InvalidInput("Standard input is UTF-16. Convert it to UTF-8, as `iconv -f utf-16 -t utf-8` does.")
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip("\n")


def add_filter_options(command: CommandFunction) -> CommandFunction:
    """Replace the `filters` parameter with the filter options. `filters` receives the options that were set."""
    options = {
        name: _create_option_parameter(name, description, str) for name, description in _FILTER_DESCRIPTIONS.items()
    }
    return _expand_parameter(command, "filters", options)


def add_field_options(names: Iterable[str]) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that replaces the `fields` parameter with one option for each entry field in `names`."""
    options = {}
    for name in names:
        field = ERROR_FIELDS[name]
        description = f"{field.description}{': ' + ', '.join(field.choices) if field.choices else ''}."
        usage_hint = {"what": " - reads standard input."}.get(name, " Repeatable." if field.type == "list" else "")
        options[name] = _create_option_parameter(
            name,
            description + usage_hint,
            list[str] if field.type == "list" else str,
            hidden=name in _MACHINE_SET_FIELDS,
        )
    return lambda command: _expand_parameter(command, "fields", options)


def _create_option_parameter(name: str, description: str, annotation: Any, *, hidden: bool = False) -> Parameter:
    # A default value, not Annotated metadata, which typer copies each time that it reads a signature.
    option = typer.Option(None, format_flag(name), metavar="TEXT", help=description, show_default=False, hidden=hidden)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=annotation)


def _expand_parameter(command: CommandFunction, parameter_name: str, options: dict[str, Parameter]) -> CommandFunction:
    @wraps(command)
    def call_with_grouped_options(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in options}
        explicit_values = {name: value for name, value in values.items() if value not in (None, [])}
        command(**arguments, **{parameter_name: explicit_values})

    parameters: list[Parameter] = []
    for parameter in signature(command).parameters.values():
        parameters += (
            options.values() if parameter.name == parameter_name else [parameter.replace(kind=Parameter.KEYWORD_ONLY)]
        )
    call_with_grouped_options.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    return call_with_grouped_options
