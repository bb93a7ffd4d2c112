import sys
from pathlib import Path
from typing import Annotated

import typer

from error_ledger.cli.options import AsJson, LedgerPath, open_ledger
from error_ledger.cli.output import print_json, print_message, print_output
from error_ledger.clients.project import get_project, parse_project_argument
from error_ledger.exceptions import InvalidInput
from error_ledger.utils.text import replace_surrogates


def print_context(
    project: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The project's id, remote URL or path. Default: the current directory."),
    ] = None,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Print this project's recurring problems with their fixes, and blocked providers.

    This is the note that the session-start hook gives a model. It has at most 1,200 characters, and is empty if there
    is nothing to report.

    \b
    Example:
      error-ledger context >> prompt.md
    """
    if project is None:
        project_id = get_project(str(Path.cwd()))
    elif not project.strip():
        raise InvalidInput("--project is empty. Pass a name, or omit it.")
    else:
        project_id = parse_project_argument(project)
    ledger = open_ledger(ledger_path)
    note = ledger.get_context(project_id)
    if as_json:
        print_json({"project": replace_surrogates(project_id), "context": note})
    elif note:
        print_output(note)
    elif sys.stderr.isatty():
        # A script may redirect both streams into a prompt, so only a terminal gets the explanation.
        print_message(ledger.describe_unknown_project(project_id) or f"No problem recurs in {project_id}.")
