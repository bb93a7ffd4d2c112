from typing import Annotated, Any

import typer

from error_ledger.cli.completion import complete_problem
from error_ledger.cli.options import ERROR_OR_PROBLEM_HELP, AsJson, LedgerPath, add_field_options, open_ledger
from error_ledger.cli.output import print_output, print_update_result
from error_ledger.exceptions import InvalidInput
from error_ledger.presentation.cards import describe_problem


@add_field_options(("resolution", "resolution_status", "root_cause", "ruled_out", "evidence", "recurrence"))
def resolve_error(
    *,
    error_id: Annotated[
        str | None, typer.Argument(metavar="ID", help=ERROR_OR_PROBLEM_HELP, autocompletion=complete_problem)
    ] = None,
    fields: dict[str, Any],
    worked: Annotated[bool, typer.Option("--worked", help="The fix that was shown worked.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="The fix that was shown, or --resolution, did not.")] = False,
    fix: Annotated[
        str | None, typer.Option(metavar="FIX_ID", help="Which fix. Default: the error's own, else its problem's best.")
    ] = None,
    confirm_hint: Annotated[
        bool, typer.Option("--confirm-hint", help="Make a hint or a learned fix an authored fix.")
    ] = False,
    reject_hint: Annotated[
        bool, typer.Option("--reject-hint", help="Never offer that hint or learned fix again.")
    ] = False,
    retire: Annotated[bool, typer.Option("--retire", help="Withdraw a stale fix. With --fix, ID is optional.")] = False,
    unrelated: Annotated[
        str | None,
        typer.Option(
            metavar="PROBLEM",
            help="The error is not this problem: unlink it, and never match its text to it again.",
            autocompletion=complete_problem,
        ),
    ] = None,
    unreviewed: Annotated[
        bool,
        typer.Option(
            "--unreviewed", help="Let --confirm-hint confirm a step that needs review. Default: on a terminal."
        ),
    ] = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Add a fix to an error or a problem, or report whether a fix worked.

    \b
    Example:
      error-ledger resolve ERR-20270102-7K3M --resolution "Log in again with claude /login"
      error-ledger resolve ERR-20270102-7K3M --worked
      error-ledger resolve --fix F3T8WQ1ZC --retire
    """
    if worked + failed + confirm_hint + reject_hint + retire + (unrelated is not None) > 1:
        raise InvalidInput(
            "Pass only one of --worked, --failed, --confirm-hint, --reject-hint, --retire and --unrelated."
        )
    if fix and not (worked or failed or confirm_hint or reject_hint or retire):
        raise InvalidInput(
            "--fix requires --worked or --failed, or --confirm-hint, --reject-hint or --retire."
            " To add a fix's text, use --resolution."
        )
    if (reject_hint or retire or unrelated is not None) and fields:
        raise InvalidInput("--reject-hint, --retire and --unrelated take no other changes. Run them separately.")
    ledger = open_ledger(ledger_path, unreviewed=unreviewed)
    if retire:
        result = ledger.retire_fix(error_id, fix_id=fix)
    elif error_id is None:
        raise InvalidInput("Pass ID: an error's id, or a problem's id or name.")
    elif unrelated is not None:
        result = ledger.mark_unrelated(error_id, unrelated)
    elif worked or failed:
        result = ledger.report(error_id, "worked" if worked else "failed", fix_id=fix, **fields)
    elif confirm_hint:
        result = ledger.confirm_hint(error_id, fix_id=fix, **fields)
    elif reject_hint:
        result = ledger.reject_hint(error_id, fix_id=fix)
    else:
        result = ledger.resolve(error_id, **fields)
    if not as_json and "recurrence" in fields and len(fields) == 1 and not (worked or failed or confirm_hint):
        problem = ledger.show(error_id or result.error_id).problem
        assert problem
        print_output(describe_problem(problem))
    else:
        print_update_result(result, as_json)
