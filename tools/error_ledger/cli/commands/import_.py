from collections.abc import Iterator
from typing import Annotated

import typer

from error_ledger.cli.options import AsJson, LedgerPath, open_ledger
from error_ledger.cli.output import format_flag, print_json, print_message, print_output
from error_ledger.exchange.importing import ImportResult, import_files
from error_ledger.exchange.options import parse_options
from error_ledger.utils.text import format_single_line

_FIELDS_HIDDEN_IN_SAMPLE = ("v", "kind", "line_id", "source")


def import_errors(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The files. - reads standard input.")],
    column_mappings: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="FIELD=COLUMN", help="Fill a field from this column. Repeatable."),
    ] = None,
    value_mappings: Annotated[
        list[str] | None, typer.Option("--map-value", metavar="FIELD:OLD=NEW", help="Translate a value. Repeatable.")
    ] = None,
    defaults: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="The default for rows that have no value. Repeatable."),
    ] = None,
    format: Annotated[
        str | None, typer.Option(help="markdown, csv, tsv, json or jsonl. Default: detected from name and content.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="Such as gb18030, utf-16 or cp1252.")] = "utf-8",
    date_order: Annotated[str | None, typer.Option(help="How to read 03/02/2027: dmy, mdy or ymd.")] = None,
    timezone: Annotated[
        str | None, typer.Option(help="The zone of times that have none, such as Asia/Shanghai. Default: local.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the mapping and a sample; write nothing.")] = False,
    skip_invalid: Annotated[bool, typer.Option("--skip-invalid", help="Skip invalid rows; import the rest.")] = False,
    apply_purges: Annotated[
        bool, typer.Option("--apply-purges", help="Apply another ledger's purges here. This cannot be undone.")
    ] = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Backfill from Markdown tables, CSV, TSV, .xlsx, JSON, JSON Lines or another ledger.

    Common English and Chinese headers are mapped automatically. Importing twice adds nothing, and an edited row
    updates its error.

    \b
    Example:
      error-ledger import runs/r002/errors.md --set run_id=r002 --dry-run
      error-ledger import old.csv --map what=Notes --map-value category:429=provider_quota
    """
    options = parse_options(
        map=column_mappings or (),
        map_value=value_mappings or (),
        set=defaults or (),
        format=format,
        encoding=encoding,
        date_order=date_order,
        timezone=timezone,
    )
    ledger = open_ledger(ledger_path)
    result = import_files(ledger, files, options, skip_invalid=skip_invalid, dry_run=dry_run, apply_purges=apply_purges)
    for notice in result.format_notices(format_flag):
        print_message(notice)
    if as_json:
        print_json({"ledger": ledger.location.path, "dry_run": dry_run} | result.as_json(format_flag))
    else:
        print_output("\n".join(_format_preview(result) if dry_run else _format_summary(result, ledger.location.path)))
    if result.invalid_count and not skip_invalid:
        raise result.build_invalid_rows_error()
    for description in result.format_invalid_rows(format_flag):
        print_message(f"Skipped {description}")


def _format_preview(result: ImportResult) -> Iterator[str]:
    for file, mapping in result.mappings.items():
        yield file
        for column, field in mapping.items():
            yield f"  {format_single_line(column)} -> {format_single_line(field)}"
    for number, entry in enumerate(result.sample, 1):
        yield f"Sample {number}"
        for name, value in entry.items():
            if name not in _FIELDS_HIDDEN_IN_SAMPLE:
                value_text = "; ".join(map(str, value)) if isinstance(value, list) else str(value)
                yield f"  {format_single_line(name)}: {format_single_line(value_text, 160)}"
    yield f"Dry run: {result.valid:,} valid row(s), {result.invalid_count:,} invalid. Nothing was written."
    yield from _format_details(result)


def _format_summary(result: ImportResult, path: str) -> Iterator[str]:
    yield f"Imported {result.added:,} of {result.valid + result.invalid_count:,} row(s) into {path}."
    if result.updated:
        yield f"  {result.updated:,} updated an existing error"
    if existing_count := result.valid - result.added - result.updated:
        yield f"  {existing_count:,} already there, or purged. To count them for another run, pass --set run_id=NAME."
    if result.invalid_count:
        yield f"  {result.invalid_count:,} invalid, and skipped"
    if result.added:
        yield from _format_details(result)


def _format_details(result: ImportResult) -> Iterator[str]:
    yield from (f"  {count:,} {kind} line(s)" for kind, count in result.kinds.items() if kind != "error")
    yield from (f"  {count:,} with the {filled_value}" for filled_value, count in result.filled.items())
