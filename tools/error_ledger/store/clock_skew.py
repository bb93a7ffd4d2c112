"""Fields that order a new line after the future-dated lines that its writer can see.

They are stored in the line, so the order is the same on every machine and stays so when the future time arrives.
"""

import re
import time

from error_ledger.core.entries import ErrorEntry, UpdateLine
from error_ledger.core.fold import get_line_micros
from error_ledger.core.jsonl import parse_object
from error_ledger.schema import CATEGORIES
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import RANK_DEAD_END
from error_ledger.store.store import Store
from error_ledger.utils.timestamps import (
    format_micros,
    get_current_micros,
    get_current_timestamp,
    is_valid_timestamp,
    parse_timestamp,
)

_RECEIPTS_TAIL_BYTES = 128 * 1024
# A future-dated receipt may be a real later success for an error that is older than this.
_MAX_ERROR_AGE_SECONDS = 300


def get_fix_order_fields(reader: IndexReader, entry: ErrorEntry) -> UpdateLine:
    """Return `after_ts` if the problem with `entry`'s recurrence or fingerprint has a future-dated fix attempt."""
    # Deferred: a write without a fix does not load the fingerprint's modules.
    from error_ledger.store.index.entry_fingerprint import compute_entry_fingerprint  # noqa: PLC0415

    latest_micros = reader.fetch_value(
        f"""SELECT max((SELECT max(ts) FROM fix_attempts WHERE problem = fixes.problem AND fix = fixes.fix))
        FROM fixes WHERE problem IN (SELECT ? UNION SELECT problem FROM variants WHERE fingerprint = ? AND count)
            AND fix_rank >= {RANK_DEAD_END}""",
        reader.get_problem_key(entry["recurrence"]) if entry.get("recurrence") else None,
        compute_entry_fingerprint(entry, reader.config.normalize_provider(entry.get("provider") or "")),
    )
    if latest_micros and latest_micros > get_current_micros():
        return {"after_ts": format_micros(latest_micros)}
    return {}


def get_receipt_order_fields(store: Store, line: ErrorEntry) -> ErrorEntry:
    """Return `earlier_receipts` if `line` is a new provider error and that provider has future-dated receipts."""
    now, category = time.time(), CATEGORIES.get(line["category"])
    is_recent = get_line_micros(line) / 1_000_000 > now - _MAX_ERROR_AGE_SECONDS
    if not (category and category.group == "provider" and is_recent and store.receipts.exists()):
        return {}
    with store.receipts.open_snapshot() as snapshot:
        length = min(snapshot.size, _RECEIPTS_TAIL_BYTES)
        tail = snapshot.read(snapshot.size - length, length)
    # UTC timestamps sort as text, which rules out future-dated receipts without parsing any line.
    current_timestamp = get_current_timestamp().encode()
    if all(ts <= current_timestamp and ts.endswith(b"Z") for ts in re.findall(rb'"ts"\s*:\s*"([^"]*)', tail)):
        return {}
    from error_ledger.store.receipts import get_receipt_id  # noqa: PLC0415 (rarely needed on the hook's path)

    receipt_ids = [
        receipt_id
        for receipt in map(parse_object, tail.split(b"\n"))
        if isinstance(receipt, dict)
        and is_valid_timestamp(ts := str(receipt.get("ts")))
        and parse_timestamp(ts).timestamp() > now
        and line.get("provider") in (None, store.config.normalize_provider(str(receipt.get("provider") or "")))
        and (receipt_id := get_receipt_id(receipt))
    ]
    return {"earlier_receipts": receipt_ids} if receipt_ids else {}
