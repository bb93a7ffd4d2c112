from difflib import unified_diff
from typing import Annotated

import typer

from error_ledger.agents.install.installer import Installer, InstallResult
from error_ledger.agents.install.plan import FileChange
from error_ledger.cli.options import AsJson, LedgerPath, create_progress_bar
from error_ledger.cli.output import print_json, print_output
from error_ledger.diagnosis.redaction import redact
from error_ledger.exceptions import InvalidInput

_PAST_TENSE_BY_ACTION = {"create": "Created", "update": "Updated", "delete": "Deleted"}


def install_integration(
    client: Annotated[str, typer.Argument(metavar="CLIENT", help="claude, codex, opencode, gemini or kimi.")],
    user: Annotated[bool, typer.Option("--user", help="For all your projects, and not just this one.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and write nothing.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 unless fully installed, and show recent hook errors.")
    ] = False,
    uninstall: Annotated[
        bool, typer.Option("--uninstall", help="Remove what was installed. The ledger stays.")
    ] = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Set up an agent CLI's hooks, MCP server, skill and recorder sub-agent.

    Other settings are preserved, and running it again changes nothing.

    \b
    Example:
      error-ledger install claude
      error-ledger install codex --user --dry-run
    """
    if check and (uninstall or dry_run):
        raise InvalidInput("--check writes nothing, and cannot be combined with --uninstall or --dry-run.")
    installer = Installer(client, user=user, ledger_path=ledger_path)
    if check:
        result = installer.check()
    elif uninstall:
        result = installer.uninstall(dry_run=dry_run)
    else:
        result = installer.install(dry_run=dry_run, progress=create_progress_bar())
    if as_json:
        print_json({"client": installer.client, "written": not (check or dry_run)} | result.as_json())
    else:
        if check:
            _print_check_result(result, installer.client)
        else:
            _print_changes([change for change in result.changes if change.action != "keep"], dry_run, uninstall)
        if result.ledger:
            print_output(f"Ledger: {result.ledger}")
        _print_list("Manual steps:", result.next_steps)
    raise typer.Exit(1 if result.problems else 0)


def _print_changes(changes: list[FileChange], dry_run: bool, uninstall: bool) -> None:
    if not changes:
        print_output("Nothing to remove." if uninstall else "Already installed; nothing changed.")
    for change in changes:
        verb = f"Would {change.action}" if dry_run else _PAST_TENSE_BY_ACTION[change.action]
        print_output(f"{verb} {change.path} ({', '.join(change.labels)})")
        if dry_run and change.before is not None and change.after is not None:
            # Settings files can contain API keys, and users share this output.
            diff_lines = list(unified_diff(change.before.splitlines(), change.after.splitlines(), n=0, lineterm=""))
            print_output(redact("\n".join(f"    {line}" for line in diff_lines[2:] if not line.startswith("@@"))))


def _print_check_result(result: InstallResult, client: str) -> None:
    if result.problems:
        print_output(f"Not fully installed. Run `error-ledger install {client}` with the same options, except --check.")
    else:
        print_output("Installed and up to date.")
    _print_list("Problems:", result.problems)
    _print_list("Recent hook errors:", result.hook_faults)


def _print_list(title: str, items: list[str]) -> None:
    if items:
        print_output("\n".join(["", title, *("- " + item.replace("\n", "\n    ") for item in items)]))
