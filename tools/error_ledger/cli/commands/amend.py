from typing import Annotated, Any

import typer

from error_ledger.cli.options import AsJson, LedgerPath, add_field_options, open_ledger, read_text_argument
from error_ledger.cli.output import print_json, print_output, print_update_result
from error_ledger.exceptions import InvalidInput
from error_ledger.schema import ERROR_FIELDS


@add_field_options(ERROR_FIELDS)
def amend_error(
    *,
    error_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The error to correct.")] = None,
    fields: dict[str, Any],
    clear: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="Remove a field. Repeatable.")] = None,
    retracted: Annotated[
        bool | None, typer.Option("--retract/--restore", help="Exclude the error from all results, or undo that.")
    ] = None,
    merge_recurrence: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Merge two recurrences under the name NEW.")
    ] = None,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Correct, regroup or retract an error. Its earlier lines stay in the file.

    \b
    Example:
      error-ledger amend ERR-20270102-7K3M --category provider_auth --recurrence claude_login
      error-ledger amend --merge-recurrence glm_quota glm_quota_limit
    """
    ledger = open_ledger(ledger_path)
    if merge_recurrence:
        if error_id or fields or clear or retracted is not None:
            raise InvalidInput("--merge-recurrence cannot be combined with ID or other changes. Run them separately.")
        old_name, merged_name = merge_recurrence[0], ledger.merge_recurrence(*merge_recurrence)
        if as_json:
            print_json({"old": old_name, "recurrence": merged_name})
        else:
            print_output(f"{old_name} and {merge_recurrence[1]} are one problem, named {merged_name}.")
        return
    if error_id is None:
        raise InvalidInput("Pass the ID of the error to amend, or --merge-recurrence OLD NEW.")
    if "what" in fields:
        fields["what"] = read_text_argument(fields["what"])
    print_update_result(ledger.amend(error_id, clear=clear or (), retracted=retracted, **fields), as_json)
