import os
from typing import Annotated

import typer

from error_ledger.cli.options import AsJson
from error_ledger.cli.output import print_json, print_message, print_output
from error_ledger.ledger import Ledger


def initialize_workspace(
    directory: Annotated[str, typer.Argument(metavar="[DIRECTORY]", help="The workspace's root directory.")] = ".",
    as_json: AsJson = False,
) -> None:
    """Create a ledger for this workspace, in contexts/runtime/error_ledger/.

    In a cloned workspace that has one, this marks it as trusted by your hooks and MCP server. It is idempotent.

    \b
    Example:
      error-ledger init
    """
    ledger = Ledger.init(directory, notify=print_message)
    if as_json:
        print_json({"ledger": ledger.location.path, "safety_folder": ledger.location.backup_directory})
    else:
        print_output(f"This workspace's ledger is {ledger.path}")
        print_message(
            "Git ignores its data files. Commit the directory's .gitignore, and share entries with `error-ledger sync`."
        )
        print_message(
            "Commands here no longer read your personal ledger. `error-ledger scan` adds this workspace's history."
        )
    if os.environ.get("ERROR_LEDGER_PATH"):
        print_message("Warning: ERROR_LEDGER_PATH is set, and commands will use that ledger until you unset it.")
