"""Find the providers that are blocked now."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter

import orjson

from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.core.fold import get_line_micros
from error_ledger.core.problems import Fix
from error_ledger.diagnosis.redaction import redact
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.operations.recall import find_entry_fix
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.status_queries import (
    BlockingErrorRow,
    RowsById,
    select_errors_after,
    select_errors_by_id,
    select_errors_resetting_after,
)
from error_ledger.store.receipts import get_receipt_id, has_failed
from error_ledger.store.receipts_index import iter_recent_receipts, parse_receipt_seconds
from error_ledger.store.store import Store
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.text import replace_surrogates
from error_ledger.utils.timestamps import format_timestamp

# The duration of a block that has no reset time.
BLOCK_EXPIRY_SECONDS = 3600
_MICROS_PER_SECOND = 1_000_000
# An error's provider is redacted, so a receipt's must be too, to match it.
_redact_name = lru_cache(redact)


class ProviderBlock(NamedTuple):
    """A provider's active error. Times are seconds since the epoch."""

    # Empty if the error has no provider.
    provider: str
    entry: ErrorEntry
    # The time of the error's last occurrence.
    since: float
    until: float
    reset_known: bool
    # False for an outage with no stated reset, since the next request may succeed.
    is_blocking: bool
    error_count: int = 1
    # The best fix of the error's problem.
    fix: Fix | None = None

    def as_json(self) -> JsonObject:
        until = format_timestamp(datetime.fromtimestamp(self.until, UTC))
        return {
            "provider": self.provider or None,
            "blocked": self.is_blocking,
            "category": self.entry.get("category"),
            "action": self.entry.get("action"),
            "what": self.entry.get("what"),
            "error_id": self.entry.get("error_id"),
            "client": self.entry.get("client"),
            "model": self.entry.get("model"),
            "since": format_timestamp(datetime.fromtimestamp(self.since, UTC)),
            "until": until,
            "retry_at": until if self.reset_known else None,
            "errors": self.error_count,
            "fix": self.fix and self.fix.text,
            "fix_id": self.fix and self.fix.id,
            "fix_origin": self.fix and self.fix.origin,
        }


class _ReceiptSummary(NamedTuple):
    # By route, the time of the latest successful run.
    success_times: dict[str, float]
    # By error id, the time of the latest run in which the error occurred.
    occurrence_times: dict[str, float]
    # Ids of future-dated errors that were stored before a successful run.
    ended_error_ids: set[str]


def parse_provider_argument(store: Store, provider: str | None) -> str | None:
    """Return the stored form of `provider`. Raise InvalidInput if it is empty."""
    if provider is not None and not provider.strip():
        raise InvalidInput(t"{Parameter('provider')} is empty. Pass a value, or omit it.")
    return provider and store.config.normalize_provider(replace_surrogates(provider))


def find_blocks(store: Store, provider: str | None = None, *, now: float | None = None) -> list[ProviderBlock]:
    """Return the longest-lasting active error of each provider, with blocked providers first."""
    current_time = time.time() if now is None else now
    blocks = store.read_index(lambda reader: _find_blocks(reader, store, provider, current_time))
    return sorted(blocks, key=lambda block: (not block.is_blocking, not block.provider, block.provider))


def _find_blocks(reader: IndexReader, store: Store, provider: str | None, now: float) -> list[ProviderBlock]:
    expiry_micros = int((now - BLOCK_EXPIRY_SECONDS) * _MICROS_PER_SECOND)
    rows = select_errors_after(reader, expiry_micros, provider)
    rows |= select_errors_resetting_after(reader, int(now * _MICROS_PER_SECOND), provider, max_ts=expiry_micros)
    receipts = _summarize_receipts(store, rows, now)
    # When an error recurs in a resumed session, only a receipt is added.
    rows |= select_errors_by_id(reader, receipts.occurrence_times, provider)
    active_errors: dict[str, list[tuple[tuple[bool, float, float], BlockingErrorRow]]] = {}
    for row in rows.values():
        recorded_at = row.ts / _MICROS_PER_SECOND
        # With no stated reset, a time this far ahead gives no evidence that the error is current.
        is_misdated = recorded_at > now + BLOCK_EXPIRY_SECONDS and row.retry_at is None
        if row.undated or is_misdated or row.error_id in receipts.ended_error_ids:
            if row.error_id not in receipts.occurrence_times:
                continue
            recorded_at = 0
        since = max(recorded_at, receipts.occurrence_times.get(row.error_id, 0))
        reset_time = _get_reset_time(row, since)
        until = reset_time or since + BLOCK_EXPIRY_SECONDS
        has_ended = until <= now or receipts.success_times.get(row.route, 0) > since
        if not has_ended and not (row.status == "resolved" and not _has_recurred_after_fix(reader, row, receipts)):
            is_blocking = bool(reset_time) or row.category != "provider_unavailable"
            active_errors.setdefault(row.route, []).append(((is_blocking, until, since), row))
    return [block for errors in active_errors.values() if (block := _build_longest_block(reader, errors))]


def _build_longest_block(
    reader: IndexReader, errors: list[tuple[tuple[bool, float, float], BlockingErrorRow]]
) -> ProviderBlock | None:
    for (is_blocking, until, since), row in sorted(errors, key=lambda error: (error[0], error[1].id), reverse=True):
        entry = reader.read_visible_entry(row.id)
        # One request that exceeds a per-minute token limit does not block smaller requests.
        if entry.get("action") != "reduce_input":
            return ProviderBlock(
                row.provider,
                entry,
                since,
                until,
                bool(_get_reset_time(row, since)),
                is_blocking,
                len(errors),
                find_entry_fix(reader, row.id),
            )
    return None


def _get_reset_time(row: BlockingErrorRow, since: float) -> float | None:
    """Return the error's reset time, or None if it has none or recurred over a minute after it."""
    if row.retry_at is None:
        return None
    reset_time, recorded_at = row.retry_at / _MICROS_PER_SECOND, row.ts / _MICROS_PER_SECOND
    return None if since - max(reset_time, recorded_at) > 60 else reset_time


def _has_recurred_after_fix(reader: IndexReader, row: BlockingErrorRow, receipts: _ReceiptSummary) -> bool:
    if row.error_id not in receipts.occurrence_times:
        return False
    fix_times = [
        get_line_micros(line) for line in reader.read_lines(row.error_id) if line.get("resolution_status") == "resolved"
    ]
    return receipts.occurrence_times[row.error_id] > max(fix_times, default=0) / _MICROS_PER_SECOND


def _summarize_receipts(store: Store, rows: RowsById, now: float) -> _ReceiptSummary:
    """Read receipts back to each route's oldest error or latest success, whichever is later, and at least an hour."""
    summary = _ReceiptSummary({}, {}, set())
    earlier_receipts = {
        name for row in rows.values() if row.earlier_receipts for name in orjson.loads(row.earlier_receipts)
    }
    newest_first = sorted(rows.values(), key=attrgetter("ts"), reverse=True)
    oldest_error_times = {row.route: row.ts / _MICROS_PER_SECOND for row in newest_first}

    def get_earliest_time() -> float:
        return min(
            [
                now - BLOCK_EXPIRY_SECONDS,
                *(
                    max(timestamp, summary.success_times.get(route, 0))
                    for route, timestamp in oldest_error_times.items()
                ),
            ]
        )

    for timestamp, receipt in iter_recent_receipts(store, get_earliest_time):
        if receipt.get("unit") == "session":
            _add_session_receipt(summary, store, receipt, now)
        elif has_failed(receipt) is False:
            if isinstance(errors := receipt.get("earlier_errors"), list):
                summary.ended_error_ids.update(
                    str(error.get("error_id")) for error in errors if isinstance(error, dict)
                )
            # A fast clock dated this receipt, so its time does not prove that it followed an error.
            if timestamp > now or get_receipt_id(receipt) in earlier_receipts:
                continue
            _update_latest_times(summary.success_times, _list_routes(store, receipt), timestamp)
        elif isinstance(error_ids := receipt.get("error_ids"), list):
            _update_latest_times(summary.occurrence_times, map(str, error_ids), timestamp)
    return summary


def _add_session_receipt(summary: _ReceiptSummary, store: Store, receipt: JsonObject, now: float) -> None:
    """Use the times of the session's last reply and errors. Its outcome does not show which came first."""
    reply, errors = receipt.get("last_reply"), receipt.get("last_errors")
    if isinstance(reply, dict) and (replied_at := parse_receipt_seconds(reply.get("ts"))) <= now:
        _update_latest_times(summary.success_times, _list_routes(store, receipt | reply), replied_at)
    for error in errors if isinstance(errors, list) else ():
        if isinstance(error, dict):
            _update_latest_times(
                summary.occurrence_times, [str(error.get("error_id"))], parse_receipt_seconds(error.get("ts"))
            )


def _list_routes(store: Store, receipt: JsonObject) -> list[str]:
    provider = store.config.normalize_provider(_redact_name(str(receipt.get("provider") or "")))
    client = receipt.get("client")
    return [provider, f"client {client or ''}"] if client or not provider else [provider]


def _update_latest_times(times: dict[str, float], keys: Iterable[str], timestamp: float) -> None:
    for key in keys:
        if timestamp > times.get(key, 0):
            times[key] = timestamp
