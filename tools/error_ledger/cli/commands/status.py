import time
from typing import Annotated

import typer

from error_ledger.cli.options import AsJson, LedgerPath, get_cli_command, open_ledger
from error_ledger.cli.output import print_cards, print_json, print_message, print_output
from error_ledger.cli.run_reporter import ConsoleRunReporter
from error_ledger.exceptions import InvalidInput
from error_ledger.ledger import Ledger
from error_ledger.operations.blocks import ProviderBlock
from error_ledger.presentation.block_card import build_block_card, format_epoch_seconds
from error_ledger.utils.text import format_single_line
from error_ledger.utils.timestamps import format_duration, parse_duration

# Another run's success, or a `resolve`, can end a block early.
_POLL_INTERVAL_SECONDS = 2.0


def show_provider_status(
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this provider. Exit 1 then means that it is blocked.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="With --provider: sleep until a known reset.")] = False,
    max_wait: Annotated[str | None, typer.Option(metavar="TIME", help="The maximum time to wait for a reset.")] = None,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Show which providers are blocked now, by what and until when.

    A block ends at its reset time, at the provider's next successful run, or when its error is resolved. With no
    reset time it expires after an hour.

    \b
    Example:
      error-ledger status --provider claude-zai --wait && ./nightly.sh
    """
    if wait and provider is None:
        raise InvalidInput("--wait needs a --provider to wait for.")
    if max_wait is not None and not wait:
        raise InvalidInput("--max-wait requires --wait.")
    deadline = time.time() + (float("inf") if max_wait is None else parse_duration(max_wait))
    ledger = open_ledger(ledger_path)
    blocks = _wait_for_reset(ledger, provider, deadline) if wait else ledger.get_blocks(provider)
    active_blocks = [block for block in blocks if block.is_blocking]
    if as_json:
        print_json({"blocked": bool(active_blocks), "providers": [block.as_json() for block in blocks]})
    else:
        if not active_blocks:
            print_output(
                "No provider is blocked." if provider is None else f"{format_single_line(provider)} is not blocked."
            )
        print_cards([build_block_card(block, get_cli_command(ledger_path)) for block in blocks])
    if active_blocks and provider is not None:
        raise typer.Exit(1)
    if not ledger.exists():
        print_message(f"There is no ledger at {ledger.path} yet.")
    elif provider is not None and not blocks and (hint := ledger.describe_unknown_provider(provider)):
        print_message(hint)


def _wait_for_reset(ledger: Ledger, provider: str | None, deadline: float) -> list[ProviderBlock]:
    """Sleep until the block ends, unless its reset is unknown or after `deadline`. Return the remaining blocks."""
    reporter, announced_until = ConsoleRunReporter(""), None
    while (blocks := ledger.get_blocks(provider)) and (block := blocks[0]).is_blocking:
        if not block.reset_known or block.until > deadline:
            print_message(
                f"Not waiting: {'the reset is past --max-wait' if block.reset_known else 'no reset time is known'}."
            )
            break
        if block.until != announced_until:
            announced_until = block.until
            duration = format_duration(block.until - time.time())
            print_message(f"Waiting {duration} for {block.provider}, until {format_epoch_seconds(block.until)}.")
        next_poll_time = min(block.until, time.time() + _POLL_INTERVAL_SECONDS)
        try:
            while (now := time.time()) < next_poll_time:
                reporter.report_countdown(block.until - now)
                time.sleep(min(0.25, next_poll_time - now))
        finally:
            reporter.report_countdown(0)
    return blocks
