import sys
from io import TextIOWrapper
from typing import Annotated, Any

import typer

from error_ledger.cli.options import AsJson, LedgerPath, add_filter_options, open_ledger
from error_ledger.cli.output import print_json, print_message
from error_ledger.exchange.exporting import export_to_file, export_to_stream, iter_export_entries


@add_filter_options
def export_errors(
    *,
    format: Annotated[
        str | None, typer.Option(help="csv or jsonl. Default: csv for a .csv output, else jsonl.")
    ] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="PATH", help="Write to this file.")] = None,
    as_json: AsJson = False,
    filters: dict[str, Any],
    ledger_path: LedgerPath = None,
) -> None:
    """Write each error's current state as CSV or JSON Lines, oldest first.

    `import` reads either back unchanged. Exit 1 means that nothing matched.

    \b
    Example:
      error-ledger export --format csv --since 30d --output errors.csv
    """
    ledger = open_ledger(ledger_path)
    if output and output != "-":
        error_count = export_to_file(ledger, output, format, **filters)
        print_message(f"Exported {error_count:,} error(s) to {output}.")
        if as_json:
            print_json({"total": error_count, "output": output})
    elif as_json:
        errors = list(iter_export_entries(ledger, **filters))
        print_json({"total": (error_count := len(errors)), "errors": errors})
    else:
        if isinstance(sys.stdout, TextIOWrapper):
            # The csv module writes its own line terminators.
            sys.stdout.reconfigure(newline="")
        if not (error_count := export_to_stream(ledger, sys.stdout, format or "jsonl", **filters)):
            print_message(f"No match in {ledger.path}.")
    raise typer.Exit(0 if error_count else 1)
