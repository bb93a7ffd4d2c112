from typing import Annotated

import typer

from error_ledger.cli.completion import complete_problem
from error_ledger.cli.options import (
    ERROR_OR_PROBLEM_HELP,
    AsJson,
    LedgerPath,
    ReceiptPaths,
    Unreviewed,
    get_cli_command,
    open_ledger,
)
from error_ledger.cli.output import print_cards, print_json, print_output
from error_ledger.exceptions import InvalidInput
from error_ledger.presentation.cards import build_detail_cards
from error_ledger.reports.bug_report import render_bug_report
from error_ledger.schema import parse_choice


def show_error(
    error_id: Annotated[str, typer.Argument(metavar="ID", help=ERROR_OR_PROBLEM_HELP, autocompletion=complete_problem)],
    format: str | None = typer.Option(None, help="table (the default), json, or markdown for a bug report."),
    receipts: ReceiptPaths = None,
    unreviewed: Unreviewed = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Print an error with its history, receipt and problem, or a problem with its newest errors.

    \b
    Example:
      error-ledger show ERR-20270102-7K3M --receipts runs/r003/receipts.jsonl
      error-ledger show ERR-20270102-7K3M --format markdown
      error-ledger show glm_quota_limit
    """
    format = format and parse_choice("format", "markdown" if format == "md" else format, ("table", "json", "markdown"))
    if as_json and format not in (None, "json"):
        raise InvalidInput(f"--json and --format {format} both write to standard output. Omit one.")
    details = open_ledger(ledger_path, unreviewed=unreviewed).show(error_id, receipts=receipts or ())
    if as_json or format == "json":
        print_json(details.as_json())
    elif format == "markdown":
        print_output(render_bug_report(details).rstrip())
    else:
        print_cards(build_detail_cards(details, get_cli_command(ledger_path)))
