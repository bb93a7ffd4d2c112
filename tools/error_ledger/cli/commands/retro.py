import sys
from typing import Any

import typer

from error_ledger.cli.options import AsJson, LedgerPath, ReceiptPaths, add_filter_options, open_ledger
from error_ledger.cli.output import print_json, print_message, print_no_match
from error_ledger.exceptions import InvalidInput
from error_ledger.reports.formats import FORMATS, render, resolve_format, save_report, validate_output_path
from error_ledger.reports.retro import retro

_BY_HELP = (
    "One field or two: provider, category, signal_source, recurrence, model, chain_step, stage, domain, run_id,"
    " day, week or any other."
)


@add_filter_options
def generate_retro(
    *,
    by: str = typer.Option("provider", metavar="FIELD[,FIELD]", help=_BY_HELP),
    filters: dict[str, Any],
    compare: str | None = typer.Option(
        None, metavar="RUN", help="Measure change from this run to --run-id, or else to the latest other run."
    ),
    receipts: ReceiptPaths = None,
    limit: int | None = typer.Option(
        None, help="The maximum number of groups. Default: 20 in a table, all in json and csv."
    ),
    format: str | None = typer.Option(
        None, help="table, json, csv, markdown or html. Default: by the extension of --output, else table."
    ),
    output: str | None = typer.Option(None, "--output", "-o", metavar="PATH", help="Write to this file."),
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Report which providers failed, how, the trend, and what to fix first.

    Exit 1 means that no error and no receipt matched.

    \b
    Example:
      error-ledger retro --by provider --since 7d
      error-ledger retro --by recurrence --output catalogue.md
      error-ledger retro --run-id r004 --compare r003 --output retro.html
    """
    output = None if output == "-" else output
    format = "json" if as_json and not (format or output) else resolve_format(format, output)
    if as_json and not output and format != "json":
        raise InvalidInput(f"--json and --format {format} both write to standard output. Omit one, or add --output.")
    ledger, format_limits = open_ledger(ledger_path), FORMATS[format]
    if output:
        validate_output_path(ledger, output, receipts or [])
    limit = format_limits.groups if limit is None else limit
    report = retro(
        ledger, by, compare=compare, receipts=receipts or (), limit=limit, problems=format_limits.problems, **filters
    )
    if not report.has_matches:
        print_no_match(ledger, filters)
    if format == "csv" and report.total:
        # CSV has no column for notes, and a note may report that receipts were excluded.
        for note in report.notes:
            print_message(note)
    if output:
        save_report(report, output, format)
        print_message(f"Wrote a retro of {report.total:,} error(s) to {output}.")
    if as_json or (format == "json" and not output):
        print_json(report.as_json())
    elif not output and format == "table" and sys.stdout.isatty():
        from error_ledger.reports.formats.terminal import draw_retro  # noqa: PLC0415

        draw_retro(report, sys.stdout)
    elif not output:
        sys.stdout.write(render(report, format))
    raise typer.Exit(0 if report.has_matches else 1)
