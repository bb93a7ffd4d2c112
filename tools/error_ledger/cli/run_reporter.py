"""Messages that `run` and `status --wait` print on stderr, between the wrapped command's lines."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from error_ledger.cli.output import format_flag, print_cards, print_message
from error_ledger.core.entries import ErrorEntry
from error_ledger.core.titles import extract_title
from error_ledger.presentation.cards import CardRow, build_problem_card, build_similar_problem_card
from error_ledger.utils.text import format_single_line
from error_ledger.utils.timestamps import format_duration

if TYPE_CHECKING:
    from error_ledger.core.problems import Problem

_MAX_SYMPTOM_LENGTH = 200
_CLEAR_LINE = "\r\x1b[K"


class ConsoleRunReporter:
    def __init__(self, cli_command: str) -> None:
        self._cli_command = cli_command
        self._is_mid_line = False
        self._countdown_text = ""

    def format_parameter(self, name: str) -> str:
        return format_flag(name)

    def report_message(self, message: str) -> None:
        with self._guard_stderr():
            print_message(f"error-ledger: {message}")

    def report_failure(self, entry: ErrorEntry, problem: Problem | None, *, stored: bool) -> None:
        kind = ", ".join(filter(None, (entry["category"], entry.get("detector"))))
        label = f"recorded {entry['error_id']} ({kind})" if stored else kind
        self.report_message(f"{label}: {format_single_line(extract_title(entry['what']), _MAX_SYMPTOM_LENGTH)}")
        add_command = f"{self._cli_command} resolve {entry['error_id']} --resolution '...'"
        if problem and problem.verdict == "similar":
            card = build_similar_problem_card(problem)
            rows = [*card.rows, CardRow("add yours", add_command, "command")] if stored else card.rows
            with self._guard_stderr():
                print_cards([card._replace(rows=rows)], sys.stderr)
        elif problem:
            card = build_problem_card(problem, self._cli_command, entry["error_id"] if stored else None)
            with self._guard_stderr():
                print_cards([card._replace(title=f"Seen before: {card.title}")], sys.stderr)
        elif stored:
            self.report_message(f"No past fix. Add yours: {add_command}")

    def report_countdown(self, seconds_left: float) -> None:
        countdown_text = f"error-ledger: {format_duration(seconds_left)} left. Ctrl-C cancels." if seconds_left else ""
        if countdown_text != self._countdown_text and os.isatty(2):
            self._countdown_text = countdown_text
            with self._guard_stderr():
                print(_CLEAR_LINE + countdown_text, end="", file=sys.stderr, flush=True)

    def mark_unterminated_line(self) -> None:
        self._is_mid_line = True

    @contextmanager
    def _guard_stderr(self) -> Iterator[None]:
        """Start a new line on stderr, and suppress errors from writing to it."""
        # If sys.stderr is None, `print` writes to stdout.
        sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
        if self._is_mid_line:
            self._is_mid_line = False
            with suppress(OSError):
                os.write(2, b"\n")
        try:
            yield
        except OSError:
            # Otherwise Python would fail to flush the message at exit, and replace the exit status with its own.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
