"""The interactive loop of `problems review`: it shows each item, reads one key and calls the library."""

import sys
from collections.abc import Callable
from shlex import join

from error_ledger.cli.output import format_flag, print_output
from error_ledger.cli.prompts import read_key, read_line
from error_ledger.core.hints import CHANGE_PREFIX
from error_ledger.exceptions import InvalidInput, NotFound
from error_ledger.ledger import Ledger
from error_ledger.operations.review_queue import ReviewItem
from error_ledger.presentation.cards import describe_problem
from error_ledger.presentation.review import draw_review_item
from error_ledger.utils.text import format_single_line

# An action returns a description of what it saved, or None if the user cancelled it.
type _Action = Callable[[ReviewItem], str | None]
_SKIP_KEY, _QUIT_KEY = "s", "q"


class ReviewSession:
    def __init__(self, ledger: Ledger, cli_command: str) -> None:
        self._ledger = ledger
        self._cli_command = cli_command
        self._decision_count = 0
        # The problem keys of each skipped item. A merge can make two items of the queue equal.
        self._skipped_items: set[tuple[int, int | None]] = set()

    def review_items(self, items: list[ReviewItem]) -> None:
        """Ask for each item's decisions, until the user quits. KeyboardInterrupt propagates after the summary."""
        completed_count = 0
        try:
            for item in items:
                self._review_item(item, f"[{completed_count + 1}/{len(items)}]")
                completed_count += 1
        except EOFError:
            pass
        finally:
            print_output(
                f"\nSaved {self._decision_count:,} decision(s)."
                f" {len(self._skipped_items):,} skipped, {len(items) - completed_count:,} left."
            )

    def _review_item(self, queued_item: ReviewItem, progress: str) -> None:
        """Repeat until the problem needs no decision: a rejected hint leaves its next hint, or an open problem."""
        while item := self._ledger.refresh_review_item(queued_item):
            identity = (item.problem.key, item.duplicate.key if item.duplicate else None)
            if identity in self._skipped_items:
                return
            draw_review_item(item, progress, sys.stdout)
            actions = self._get_actions(item)
            labels = {key: label for key, (label, _) in actions.items()} | {_SKIP_KEY: "skip", _QUIT_KEY: "quit"}
            key = read_key("  ".join(f"[{key}] {label}" for key, label in labels.items()) + " > ", labels)
            print_output(labels[key])
            if key == _QUIT_KEY:
                raise EOFError
            if key == _SKIP_KEY:
                self._skipped_items.add(identity)
            else:
                self._run_action(actions[key][1], item)
            print_output("")

    def _get_actions(self, item: ReviewItem) -> dict[str, tuple[str, _Action]]:
        if item.suggestion:
            return {
                "c": ("confirm", self._confirm_suggestion),
                "e": ("edit", self._edit_suggestion),
                "r": ("reject", self._reject_suggestion),
            }
        if item.duplicate:
            return {"m": ("merge", self._merge_problems), "r": ("reject", self._reject_duplicate)}
        return {"f": ("fix", self._add_fix), "n": ("name", self._name_problem), "m": ("mute", self._mute_problem)}

    def _run_action(self, action: _Action, item: ReviewItem) -> None:
        try:
            message = action(item)
        except (InvalidInput, NotFound) as error:
            print_output(f"Error: {error.format_message(format_flag)}")
            return
        self._decision_count += message is not None
        print_output(message or "Cancelled.")

    def _confirm_suggestion(self, item: ReviewItem) -> str:
        assert item.suggestion
        self._ledger.confirm_suggestion(item.suggestion)
        return "Confirmed."

    def _edit_suggestion(self, item: ReviewItem) -> str | None:
        assert item.suggestion
        steps = (item.suggestion.text or "").split("\n")
        # The description of the change would be wrong after an edit.
        initial_text = "; ".join(step for step in steps if not step.startswith(CHANGE_PREFIX))
        if not (text := read_line("Fix (empty to cancel): ", format_single_line(initial_text))):
            return None
        self._ledger.confirm_suggestion(item.suggestion, text)
        return "Saved the fix."

    def _reject_suggestion(self, item: ReviewItem) -> str:
        assert item.suggestion
        self._ledger.reject_hint(item.suggestion.error_id, fix_id=item.suggestion.fix_id)
        return "Rejected."

    def _merge_problems(self, item: ReviewItem) -> str:
        assert item.duplicate
        result = self._ledger.merge_problems([item.problem.problem_id, item.duplicate.problem_id])
        return self._describe_undo(f"Merged: {describe_problem(result.problem)}", "unmerge", *result.merged)

    def _reject_duplicate(self, item: ReviewItem) -> str:
        assert item.duplicate
        self._ledger.reject_duplicate(item.problem.problem_id, item.duplicate.problem_id)
        return "They stay separate."

    def _add_fix(self, item: ReviewItem) -> str | None:
        problem = item.problem
        if not (text := read_line("Fix (empty to cancel): ")):
            return None
        if not (problem.generic and problem.count > 1):
            self._ledger.resolve(problem.problem_id, text)
            return "Saved the fix."
        print_output("These errors share only an unspecific text. If they have one cause, name it.")
        if not (name := read_line("Name (empty to cancel): ")):
            return None
        self._ledger.resolve(problem.problem_id, text, recurrence=name)
        return "Saved the fix and the name."

    def _name_problem(self, item: ReviewItem) -> str | None:
        if not (name := read_line("Name (empty to cancel): ", format_single_line(item.problem.recurrence or ""))):
            return None
        return f"Named: {describe_problem(self._ledger.merge_problems(item.problem.problem_id, name=name).problem)}"

    def _mute_problem(self, item: ReviewItem) -> str:
        self._ledger.mute_problems(item.problem.problem_id)
        return self._describe_undo("Muted.", "unmute", item.problem.problem_id)

    def _describe_undo(self, message: str, *arguments: str) -> str:
        return f"{message}\n" + format_single_line(f"To undo: {self._cli_command} problems {join(arguments)}")
