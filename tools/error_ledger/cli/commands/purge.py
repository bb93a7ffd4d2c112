import sys
from getpass import getpass
from typing import Annotated

import typer

from error_ledger.cli.options import AsJson, LedgerPath, open_ledger, read_text_argument
from error_ledger.cli.output import print_json, print_message, print_output
from error_ledger.core.entries import JsonObject
from error_ledger.exceptions import InvalidInput


def purge_errors(
    error_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The error's full id.")] = None,
    text: Annotated[
        str | None,
        typer.Option(metavar="-", help="Read a secret from standard input, and purge every error that contains it."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be purged, and change nothing.")] = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Permanently remove an error, such as one with a secret that redaction missed.

    To withdraw a mistaken entry, use `amend --retract`, which can be undone.

    \b
    Examples:
      error-ledger purge ERR-20270102-7K3M9Q2XAB
      error-ledger purge --text - --dry-run < secret.txt
    """
    ledger = open_ledger(ledger_path)
    verb, suffix = ("Would purge", "") if dry_run else ("Purged", " removed")
    fields: JsonObject
    if error_id is not None and text is None:
        result = ledger.purge(error_id, dry_run=dry_run)
        summary = f"{verb} {result.error_id}: {result.removed_lines} line(s){suffix}."
        fields = {
            "error_id": result.error_id,
            "removed_lines": result.removed_lines,
            "fix_copied_to": result.fix_copied_to,
            "symptom_copied_to": result.symptom_copied_to,
        }
    elif error_id is None and text == "-":
        secret = getpass("Text to purge: ") if sys.stdin and sys.stdin.isatty() else read_text_argument(text)
        text_result = ledger.purge_text(secret, dry_run=dry_run)
        counts = f"{len(text_result.error_ids):,} error(s), {text_result.removed_lines:,} line(s)"
        heading = f"{verb} {counts} and the text in {text_result.changed_receipts:,} receipt(s)."
        summary = "\n".join([heading, *text_result.error_ids])
        fields = {
            "error_ids": text_result.error_ids,
            "removed_lines": text_result.removed_lines,
            "changed_receipts": text_result.changed_receipts,
        }
    else:
        raise InvalidInput(
            "Pass either ID or `--text -`. --text reads only standard input, because shell history stores arguments."
        )
    if as_json:
        print_json(fields | {"dry_run": dry_run})
    else:
        print_output(summary)
    if not dry_run:
        print_message(
            "If this ledger has a remote, run `error-ledger sync`."
            " Your own backups, exports and commits may still contain the text. If it was a secret, rotate it."
        )
