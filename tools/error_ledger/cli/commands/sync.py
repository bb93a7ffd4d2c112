import sys
import time
from typing import Annotated

import typer

from error_ledger.cli.options import AsJson, LedgerPath, open_ledger
from error_ledger.cli.output import print_json, print_message, print_output
from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.sync import DEFAULT_TIMEOUT, forget_remote, sync
from error_ledger.utils.timestamps import parse_duration

_LOG_INTERVAL_SECONDS = 3.0


def sync_ledger(
    remote: Annotated[
        str | None,
        typer.Argument(
            metavar="[REMOTE]",
            help="A git URL, path or remote name, or a postgresql:// URL. Default: the last remote used.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the lines to transfer; change nothing.")] = False,
    pull_only: Annotated[bool, typer.Option("--pull-only", help="Do not push to the remote.")] = False,
    push_only: Annotated[bool, typer.Option("--push-only", help="Do not change this ledger.")] = False,
    ref: Annotated[
        str | None, typer.Option("--ref", metavar="REF", help="The git ref to use. Default: refs/error-ledger/lines.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The timeout for a response from the remote. Default: 8s.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Forget the remote and its cache, and exit.")] = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Share this ledger through git or PostgreSQL.

    Sends the lines that the remote lacks, and appends those that this ledger lacks.
    Exit 4 means that the remote could not be reached; the next sync completes the transfer.

    \b
    Examples:
      error-ledger sync origin
      error-ledger sync postgresql://ci@db.example.com/ledger --push-only
      error-ledger sync
    """
    ledger = open_ledger(ledger_path, progress=None if sys.stderr.isatty() else _ProgressLog())
    if forget:
        if remote is not None or dry_run or pull_only or push_only or ref:
            raise InvalidInput("--forget cannot be combined with REMOTE or with transfer options.")
        forgotten_remote = forget_remote(ledger)
        if as_json:
            print_json({"forgotten": forgotten_remote})
        else:
            print_output(f"Forgot {forgotten_remote}." if forgotten_remote else "No remote was saved.")
        return
    timeout_seconds = parse_duration(timeout) if timeout else DEFAULT_TIMEOUT
    result = sync(
        ledger, remote, pull=not push_only, push=not pull_only, dry_run=dry_run, ref=ref, timeout=timeout_seconds
    )
    if as_json:
        print_json(result.as_json() | {"ledger": ledger.location.path})
        return
    pull, push, purge = ("would pull", "would push", "would remove") if dry_run else ("pulled", "pushed", "removed")
    parts = [] if push_only else [f"{pull} {_format_counts(result.pulled, result.pulled_receipts)}"]
    parts += [] if pull_only else [f"{push} {_format_counts(result.pushed, result.pushed_receipts)}"]
    parts += [f"{purge} {result.purged:,} purged error(s), alias(es) or receipt(s)"] if result.purged else []
    print_output(f"{ledger.path} with {result.remote}: {', '.join(parts)}.")


def _format_counts(line_count: int, receipt_count: int) -> str:
    return f"{line_count:,} line(s)" + (f" and {receipt_count:,} receipt(s)" if receipt_count else "")


class _ProgressLog:
    """A `progress` callback that prints a line every few seconds, for logs that cannot show a bar."""

    def __init__(self) -> None:
        self._last_log_time = time.monotonic()

    def __call__(self, description: str, completed: int, total: int) -> None:
        if completed < total and time.monotonic() - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            print_message(f"{description}: {100 * completed // total}%")
