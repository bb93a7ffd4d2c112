"""Convert a provider's block to a card."""

import time
from datetime import UTC, datetime
from shlex import quote

from error_ledger.core.titles import extract_title
from error_ledger.operations.blocks import ProviderBlock
from error_ledger.presentation.cards import Card, CardRow
from error_ledger.schema import ACTIONS
from error_ledger.utils.text import format_single_line
from error_ledger.utils.timestamps import format_duration, format_utc_time


def build_block_card(block: ProviderBlock, cli_command: str) -> Card:
    entry, remaining_time = block.entry, format_duration(block.until - time.time())
    name = block.provider or f"An unnamed provider{f' under {client}' if (client := entry.get('client')) else ''}"
    rows = [CardRow("by", f"{entry['category']}: {format_single_line(extract_title(entry['what']), 200)}")]
    rows.append(
        CardRow(
            "since",
            format_epoch_seconds(block.since) + (f", {block.error_count:,} errors" if block.error_count > 1 else ""),
            "dim",
        )
    )
    if block.is_blocking:
        end_reason = "its reset" if block.reset_known else "when it expires; no reset time is known"
        rows.append(CardRow("until", f"{format_epoch_seconds(block.until)}, in {remaining_time} ({end_reason})"))
    if entry.get("action") in ACTIONS:
        rows.append(CardRow("action", ACTIONS[entry["action"]]))
    if fix := block.fix:
        label = "learned fix" if fix.origin == "learned" else "workaround" if fix.status == "workaround" else "fix"
        rows.append(CardRow(label, fix.text, "success"))
    rows.append(CardRow("more", f"{cli_command} show {quote(entry['error_id'])}", "command"))
    if block.is_blocking:
        return Card(f"{name} is blocked", rows, "error")
    return Card(f"{name} has failed in the last hour", rows, "warning")


def format_epoch_seconds(seconds: float) -> str:
    return format_utc_time(datetime.fromtimestamp(seconds, UTC))
