import sys
from shlex import quote
from typing import Annotated, Any

import typer

from error_ledger.cli.options import (
    AsJson,
    LedgerPath,
    add_field_options,
    get_audience,
    get_cli_command,
    open_ledger,
    read_text_argument,
)
from error_ledger.cli.output import format_flag, print_cards, print_json, print_message, print_output
from error_ledger.presentation.cards import CardRow, build_problem_card
from error_ledger.record import describe_guessed_category, describe_missing_fields
from error_ledger.schema import ERROR_FIELDS, find_missing_fields


@add_field_options(ERROR_FIELDS)
def record_error(
    fields: dict[str, Any],
    key: Annotated[str | None, typer.Option(help="An idempotency key: recording it again counts once.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Reject an entry that is not reusable.")] = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Store an error, with its fix if you have one.

    An omitted category or signal source is diagnosed from the text.

    \b
    Example:
      error-ledger record --provider claude-zai --chain-step phase2/review \\
        --what "429 code 1308" --evidence review.log:88 --recurrence glm_quota_limit \\
        --resolution "Switch to Ollama Cloud" --resolution-status workaround
    """
    ledger = open_ledger(ledger_path)
    result = ledger.record(read_text_argument(fields.pop("what", "")), key=key, strict=strict, **fields)
    entry, path = get_audience(sys.stdout, unreviewed=False).filter_line(result.entry), ledger.location.path
    if not as_json:
        print_output(f"{'Recorded' if result.written else 'Already recorded'} {result.error_id} in {path}")
        sys.stdout.flush()

    suggestions = ledger.get_suggestions(result)
    known_problem = suggestions.known_problem
    cli_command, recurrence = get_cli_command(ledger_path), entry.get("recurrence", "")
    warnings = []
    if missing_fields := find_missing_fields(entry):
        flags = " ".join(f"{format_flag(name)} ..." for name in missing_fields)
        amend_command = f"{cli_command} amend {result.error_id} {flags}"
        warnings.append(f"{describe_missing_fields(missing_fields)} Complete it: {amend_command}")
    if result.category_guessed:
        warnings.append(
            f"{describe_guessed_category(entry['category'])} If it is wrong:"
            f" {cli_command} amend {result.error_id} --category CATEGORY"
        )
    warnings += [
        f"The new recurrence {recurrence} is close to {near_name}. If they are one problem:"
        f" {cli_command} amend --merge-recurrence {quote(recurrence)} {quote(near_name)}"
        for near_name in suggestions.near_names
    ]
    link_command = None
    if known_problem and known_problem.recurrence and not recurrence:
        link_command = f"{cli_command} amend {result.error_id} --recurrence {quote(known_problem.recurrence)}"

    for warning in warnings:
        print_message(f"Warning: {warning}")
    if as_json:
        print_json(
            {
                "error_id": result.error_id,
                "ledger": path,
                "written": result.written,
                "entry": entry,
                "warnings": warnings,
                "known": known_problem and known_problem.as_json(),
                "link_command": link_command,
            }
        )
        return
    if entry["classified_by"] == "rule" and not result.category_guessed:
        print_message(f"Diagnosed as {entry['category']}, {entry['signal_source']}.")
    if known_problem and (link_command or ((known_problem.fixes or known_problem.hint) and "resolution" not in entry)):
        card = build_problem_card(known_problem, cli_command, result.error_id)
        rows = [*card.rows, CardRow("link", link_command, "command")] if link_command else card.rows
        print_cards([card._replace(title=f"Seen before: {card.title}", rows=rows)])
