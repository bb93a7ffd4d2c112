from typing import Annotated, Any

import typer

from error_ledger.cli.options import (
    AsJson,
    LedgerPath,
    Unreviewed,
    add_filter_options,
    get_cli_command,
    open_ledger,
    read_text_argument,
)
from error_ledger.cli.output import print_cards, print_json, print_message, print_no_match
from error_ledger.cli.pasted_text import PastedTextCommand
from error_ledger.presentation.cards import build_query_cards

COMMAND_CLASS = PastedTextCommand


@add_filter_options
def query_errors(
    *,
    text_arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="A pasted error or a question. - reads standard input.")
    ] = None,
    filters: dict[str, Any],
    tool: Annotated[str | None, typer.Option(help="The tool that returned TEXT. Context, not a filter.")] = None,
    command: Annotated[str | None, typer.Option(help="The command that printed TEXT. Context, not a filter.")] = None,
    limit: Annotated[int, typer.Option(help="The maximum number of problems, and of errors, to list.")] = 5,
    unreviewed: Unreviewed = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Find how an error was fixed before.

    The text and the filters combine. Exit 1 means that nothing matched.

    \b
    Example:
      error-ledger query "listen EADDRINUSE: address already in use :::3000"
      error-ledger query --category provider_quota --provider claude-zai
    """
    ledger = open_ledger(ledger_path, unreviewed=unreviewed)
    text = read_text_argument(" ".join(text_arguments)) if text_arguments else None
    result = ledger.query(text, limit=limit, tool=tool, command=command, **filters)
    cli_command = get_cli_command(ledger_path)
    # A text can match a provisional error, which `total` excludes.
    has_match = result.total or result.problems
    if not has_match:
        print_no_match(ledger, filters)
        if result.near_names:
            print_message(f"Did you mean --recurrence {' or '.join(result.near_names)}?")
        print_message(f"Record it: {cli_command} record --what 'the error' --evidence FILE:LINE --resolution 'the fix'")
    if as_json:
        print_json(result.as_json())
    else:
        print_cards(build_query_cards(result, cli_command))
    raise typer.Exit(0 if has_match else 1)
