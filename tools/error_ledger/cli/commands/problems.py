import sys
from shlex import join
from typing import Annotated, Any

import typer

from error_ledger.cli.completion import complete_problem
from error_ledger.cli.options import AsJson, LedgerPath, Unreviewed, add_filter_options, get_cli_command, open_ledger
from error_ledger.cli.output import print_json, print_message, print_no_match, print_output
from error_ledger.core.problems import Problem
from error_ledger.exceptions import InvalidInput
from error_ledger.ledger import DEFAULT_PROBLEM_LIMIT, DEFAULT_REVIEW_LIMIT
from error_ledger.operations.listing import ProblemList
from error_ledger.presentation.cards import describe_problem
from error_ledger.presentation.problem_table import draw_problem_table, render_tab_separated_rows
from error_ledger.utils.text import format_single_line

_TERMINAL_LIMIT = 30
# The options of `problems` that a subcommand inherits.
_SHARED_OPTIONS = ("ledger_path", "as_json", "unreviewed")

ProblemReferences = Annotated[
    list[str],
    typer.Argument(metavar="PROBLEM...", help="A problem's id or recurrence name.", autocompletion=complete_problem),
]


@add_filter_options
def list_problems(
    *,
    context: typer.Context,
    state: Annotated[str | None, typer.Option(help="open (the default), fixed, muted or all.")] = None,
    sort: Annotated[str | None, typer.Option(help="count (the default) or recent.")] = None,
    filters: dict[str, Any],
    limit: Annotated[
        int | None,
        typer.Option(help=f"The most to list. Default: {_TERMINAL_LIMIT} on a terminal, else {DEFAULT_PROBLEM_LIMIT}."),
    ] = None,
    unreviewed: Unreviewed = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """List problems, and review, merge or mute them.

    A problem is the errors that have one cause. It is open until it has a fix or is muted.

    \b
    Example:
      error-ledger problems
      error-ledger problems --state all --sort recent --since 7d
      error-ledger problems review
      error-ledger show P6QW3EZ8A
    """
    if subcommand := context.invoked_subcommand:
        if state or sort or filters or limit is not None:
            raise InvalidInput(f"Options for the list cannot precede `{subcommand}`. Pass its options after it.")
        context.default_map = {subcommand: {name: context.params[name] for name in _SHARED_OPTIONS}}
        return
    is_terminal = sys.stdout.isatty() and not as_json
    if limit is None:
        limit = _TERMINAL_LIMIT if is_terminal else DEFAULT_PROBLEM_LIMIT
    ledger = open_ledger(ledger_path, unreviewed=unreviewed)
    listing = ledger.problems(state=state or "open", sort=sort or "count", limit=limit, **filters)
    if as_json:
        print_json(listing.as_json())
    elif listing.problems and is_terminal:
        draw_problem_table(listing, sys.stdout)
    elif listing.problems:
        print_output(render_tab_separated_rows(listing))
    if not any(listing.states.values()):
        print_no_match(ledger, filters)
    elif is_terminal or not listing.total or listing.total > len(listing.problems):
        print_message(_summarize_list(listing))
    raise typer.Exit(0 if listing.total else 1)


def merge_problems(
    references: ProblemReferences,
    name: Annotated[
        str | None,
        typer.Option(metavar="RECURRENCE", help="The result's name. Default: the first name, else one from the title."),
    ] = None,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Make several problems one, or name one.

    \b
    Example:
      error-ledger problems merge P6QW3EZ8A PJX6A0RFJ --name glm_quota_limit
    """
    result = open_ledger(ledger_path).merge_problems(references, name=name)
    if as_json:
        print_json({"problem": result.problem.as_json(), "merged": result.merged})
        return
    print_output(describe_problem(result.problem))
    if result.merged:
        command = f"{get_cli_command(ledger_path)} problems unmerge {join(result.merged)}"
        print_message(format_single_line(f"To undo: {command}"))


def unmerge_problems(references: ProblemReferences, ledger_path: LedgerPath = None, as_json: AsJson = False) -> None:
    """Undo a merge. Pass the names or ids that the problems had before it.

    \b
    Example:
      error-ledger problems unmerge PJX6A0RFJ
    """
    _print_problems(open_ledger(ledger_path).unmerge_problems(references), as_json)


def mute_problems(
    references: ProblemReferences,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the mute ends: 7d, 12h, 2027-02-01 or an ISO time.")
    ] = None,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Keep counting problems, and stop listing them as open.

    \b
    Example:
      error-ledger problems mute P6QW3EZ8A --until 14d
    """
    _print_problems(open_ledger(ledger_path).mute_problems(references, until=until), as_json)


def unmute_problems(references: ProblemReferences, ledger_path: LedgerPath = None, as_json: AsJson = False) -> None:
    """Undo a mute, or reopen a waived or deferred problem.

    \b
    Example:
      error-ledger problems unmute P6QW3EZ8A
    """
    _print_problems(open_ledger(ledger_path).unmute_problems(references), as_json)


def review_problems(
    limit: Annotated[
        int, typer.Option(help="The maximum number of suggestions, of duplicates, and of open problems.")
    ] = DEFAULT_REVIEW_LIMIT,
    unreviewed: Unreviewed = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Step through what needs a decision, with one key for each.

    It offers hints and learned fixes, then likely duplicates, then open problems. Each decision is saved at once.

    \b
    Example:
      error-ledger problems review
      error-ledger problems review --json
    """
    if not as_json and not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput("`problems review` needs a terminal. Without one, --json prints its queue.")
    ledger = open_ledger(ledger_path, unreviewed=unreviewed)
    items = ledger.get_review_queue(limit=limit)
    if as_json:
        print_json({"total": len(items), "items": [item.as_json() for item in items]})
    elif items:
        # Deferred: only this command needs rich unconditionally.
        from error_ledger.cli.review_session import ReviewSession  # noqa: PLC0415

        ReviewSession(ledger, get_cli_command(ledger_path)).review_items(items)
    else:
        print_message(f"Nothing to review in {ledger.path}.")


SUBCOMMANDS = {
    "review": review_problems,
    "merge": merge_problems,
    "unmerge": unmerge_problems,
    "mute": mute_problems,
    "unmute": unmute_problems,
}


def _print_problems(problems: list[Problem], as_json: bool) -> None:
    if as_json:
        print_json({"problems": [problem.as_json() for problem in problems]})
    else:
        print_output("\n".join(map(describe_problem, problems)))


def _summarize_list(listing: ProblemList) -> str:
    summary = ", ".join(f"{count:,} {state}" for state, count in listing.states.items())
    if listing.total > len(listing.problems):
        return f"Problems: {summary}. Listed {len(listing.problems):,}; --limit lists more."
    return f"Problems: {summary}." + (
        " --state all lists them all." if sum(listing.states.values()) > listing.total else ""
    )
