"""Build and append receipts: one line for each wrapped run, agent session or tracked call."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from error_ledger.core.entries import JsonObject
from error_ledger.core.ids import compute_text_digest, generate_token
from error_ledger.exceptions import InvalidInput, LedgerError
from error_ledger.operations.normalization import read_ci_context
from error_ledger.store.index.status_queries import select_errors_after
from error_ledger.store.receipts import RECEIPT_UNITS, ReceiptUnit
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import MAX_UNINDEXED_BYTES_ON_WRITE, Store
from error_ledger.utils.timestamps import format_micros, get_current_micros, get_current_timestamp

_OUTCOMES = ("ok", "failed", "cancelled")


def create_receipt_id(unit: ReceiptUnit, *origin: str) -> str:
    """Return a random id, or with `origin` the id that every observer of that origin computes."""
    token = compute_text_digest(*origin) if origin else generate_token()
    return f"{unit.upper()}-{token}"


def add_receipts(store: Store, receipts: Iterable[Mapping[str, Any]]) -> None:
    """Complete `receipts`, omit their empty fields, and append them in one write."""
    future_errors: dict[str, list[JsonObject]] = {}
    lines = []
    for fields in receipts:
        receipt = _build_receipt({**fields, **read_ci_context(fields)})
        if provider := receipt.get("provider"):
            receipt["provider"] = provider = store.config.normalize_provider(provider)
            # A session can end long after its last reply, so its receipt does not prove that it followed an error.
            if receipt["outcome"] == "ok" and receipt["unit"] != "session":
                if provider not in future_errors:
                    future_errors[provider] = _list_future_errors(store, provider)
                if future_errors[provider]:
                    receipt["earlier_errors"] = future_errors[provider]
        lines.append(SanitizedLine(receipt))
    if lines:
        store.receipts.append(lines)


def _build_receipt(fields: Mapping[str, Any]) -> JsonObject:
    unit: ReceiptUnit = fields.get("unit") or "run"
    for name, value, choices in (("unit", unit, RECEIPT_UNITS), ("outcome", fields.get("outcome"), _OUTCOMES)):
        if value not in choices:
            raise InvalidInput(f"A receipt's {name} must be one of {', '.join(choices)}, but is {value!r}.")
    defaults = {"receipt_id": create_receipt_id(unit), "line_id": generate_token(), "ts": get_current_timestamp()}
    return defaults | {"unit": unit} | {name: value for name, value in fields.items() if value not in (None, "")}


def _list_future_errors(store: Store, provider: str) -> list[JsonObject]:
    """Return the id and time of each future-dated error of `provider`, or [] if the index is not ready."""
    with suppress(LedgerError):
        if store.file.exists():
            rows = store.read_index(
                lambda reader: select_errors_after(reader, get_current_micros(), provider),
                max_backlog=MAX_UNINDEXED_BYTES_ON_WRITE,
            )
            # The nested `ts` makes `iter_recent_receipts` yield this receipt for as long as the error is recent.
            return [{"error_id": row.error_id, "ts": format_micros(row.ts)} for row in rows.values()]
    return []
