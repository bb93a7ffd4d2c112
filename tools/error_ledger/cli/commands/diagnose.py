from typing import Annotated

import typer

from error_ledger.cli.options import AsJson, LedgerPath, open_ledger, read_text_argument
from error_ledger.cli.output import print_cards, print_json
from error_ledger.cli.pasted_text import PastedTextCommand
from error_ledger.diagnosis.engine import diagnose
from error_ledger.presentation.diagnosis_card import build_diagnosis_card
from error_ledger.utils.timestamps import parse_time_argument

COMMAND_CLASS = PastedTextCommand


def diagnose_text(
    text_arguments: Annotated[list[str], typer.Argument(metavar="TEXT", help="The error. - reads standard input.")],
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="The provider. It selects vendor codes and the time zone.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it happened: 2h (ago) or an ISO time. Default: now.")
    ] = None,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Classify an error text, and suggest the first action.

    It reads no entries, only the rules in the ledger's config.toml. Exit 1 means that no rule matches the text.

    \b
    Example:
      error-ledger diagnose "429 Rate limit reached. Please try again in 9m38s."
      npm ci 2>&1 | error-ledger diagnose - --json
    """
    config = open_ledger(ledger_path).config
    diagnosis = diagnose(
        read_text_argument(" ".join(text_arguments)),
        at=parse_time_argument(at) if at else None,
        provider=config.normalize_provider(provider) if provider else None,
        rules=config.rules,
    )
    if as_json:
        print_json(diagnosis.as_json())
    else:
        print_cards([build_diagnosis_card(diagnosis)])
    raise typer.Exit(0 if diagnosis.rule else 1)
