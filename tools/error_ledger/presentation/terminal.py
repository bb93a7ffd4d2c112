"""Render cards with rich. Stored text is never parsed as markup."""

from typing import TextIO

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from error_ledger.presentation.cards import Card, CardRow
from error_ledger.utils.text import format_single_line, strip_control_codes

_TEXT_STYLES = {"success": "bold green", "error": "red", "warning": "yellow", "dim": "dim", "command": "cyan", "": ""}
_BORDER_STYLES = {"success": "green", "error": "red", "warning": "yellow", "dim": "dim", "": "blue"}
MAX_WIDTH = 120


def draw_cards(cards: list[Card], stream: TextIO) -> None:
    console = Console(file=stream, highlight=False)
    for card in cards:
        rows = [row for row in card.rows if row.style != "command"]
        title = Text(format_single_line(card.title), style="bold")
        width = min(console.width, MAX_WIDTH)
        style = _BORDER_STYLES[card.style]
        console.print(
            Panel(_build_grid(rows), box.ROUNDED, title=title, title_align="left", border_style=style, width=width)
        )
        # Printed outside the frame and wrapped only by the terminal, so that a command can be copied intact.
        for row in card.rows:
            if row.style == "command":
                console.print(Text.assemble((f"  {row.label}: ", "dim"), _build_row_text(row)), soft_wrap=True)


def _build_grid(rows: list[CardRow]) -> Table:
    grid = Table.grid(padding=(0, 2), expand=True)
    has_labels = any(row.label for row in rows)
    if has_labels:
        grid.add_column(style="dim", no_wrap=True, max_width=20)
    grid.add_column(overflow="fold", ratio=1)
    for row in rows:
        grid.add_row(*([Text(format_single_line(row.label))] if has_labels else []), _build_row_text(row))
    return grid


def _build_row_text(row: CardRow) -> Text:
    return Text(strip_control_codes(row.text).strip(), style=_TEXT_STYLES[row.style])
