"""Shell completion of problem ids and names."""

import re

import typer

from error_ledger.exceptions import LedgerError
from error_ledger.ledger import Ledger

_MAX_DESCRIPTION_LENGTH = 60


def complete_problem(ctx: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    """Return (value, description) pairs. Shells evaluate them, so stored text is restricted to inert characters."""
    try:
        ledger = Ledger(ctx.params.get("ledger_path"), wait_for_index=False, notify=lambda _: None)
        completions = ledger.complete_problem(incomplete)
    except LedgerError:
        return []
    return [
        (value, re.sub(r"[^\w./-]+", " ", title)[:_MAX_DESCRIPTION_LENGTH].strip())
        for value, title in completions
        if re.fullmatch(r"[\w./-]+", value)
    ]
