"""Console output. Data goes to stdout and messages to stderr. rich is imported only for a terminal."""

import atexit
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TextIO

import orjson

from error_ledger.presentation.cards import Card, describe_history_line, render_text
from error_ledger.utils.text import escape_json_controls, strip_control_codes

if TYPE_CHECKING:
    from rich.progress import Progress

    from error_ledger.ledger import Ledger
    from error_ledger.operations.updates import UpdateResult


def print_message(message: str) -> None:
    print(strip_control_codes(message), file=sys.stderr)


def print_output(text: str) -> None:
    print(strip_control_codes(text))


def print_json(value: Any) -> None:
    text = orjson.dumps(value, option=orjson.OPT_INDENT_2 if sys.stdout.isatty() else None).decode()
    print(escape_json_controls(text))


def print_cards(cards: list[Card], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if stream.isatty():
        from error_ledger.presentation.terminal import draw_cards  # noqa: PLC0415

        draw_cards(cards, stream)
    elif cards:
        print(render_text(cards), file=stream)


def print_no_match(ledger: Ledger, filters: Mapping[str, Any]) -> None:
    """Report an empty result, with its cause if that is a missing ledger or an unknown name in `filters`."""
    if not ledger.exists():
        print_message(f"No match: there is no ledger at {ledger.path} yet. `scan` fills it from your agents' history.")
        return
    print_message(f"No match in {ledger.path}.")
    if "provider" in filters and (notice := ledger.describe_unknown_provider(filters["provider"])):
        print_message(notice)
    if "project" in filters and (notice := ledger.describe_unknown_project(filters["project"])):
        print_message(notice)


def print_update_result(result: UpdateResult, as_json: bool) -> None:
    if as_json:
        print_json({"error_id": result.error_id, "entry": result.entry, "update": result.update})
    else:
        print_output(f"Updated {result.error_id}: {describe_history_line(result.update)}")


class ProgressBar:
    """A `progress` callback that shows a bar from an operation's first report until its completion."""

    def __init__(self) -> None:
        self._bar: Progress | None = None

    def __call__(self, description: str, completed: int, total: int) -> None:
        if self._bar is None and completed < total:
            from rich.console import Console  # noqa: PLC0415
            from rich.progress import Progress  # noqa: PLC0415

            self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task(description)
            self._bar.start()
            # Restores the cursor if the operation is interrupted.
            atexit.register(self._bar.stop)
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=description, completed=completed, total=total)
            if completed >= total:
                self._bar.stop()
                self._bar = None


def format_flag(parameter: str) -> str:
    """Return the command-line option for a library parameter."""
    return "--" + parameter.replace("_", "-")
