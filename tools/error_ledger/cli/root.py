"""The root callback: global options and the top-level help text."""

from typing import Annotated

import typer

from error_ledger import __version__


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"error-ledger {__version__}")
        raise typer.Exit


def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn and record the fixes for AI-agent run failures, and find the fix when a failure recurs.

    \b
    Example:
      error-ledger scan
      error-ledger problems review
      error-ledger install claude
      error-ledger record --what "429 code 1308" --resolution "Switch provider"
      error-ledger query "API Error: 429 code 1308"
    """
