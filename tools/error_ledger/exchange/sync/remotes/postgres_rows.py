"""Converts a line to a PostgreSQL row. Values are coerced, since one rejected value would block every later push."""

from collections.abc import Mapping

import orjson

from error_ledger.core.entries import JsonObject
from error_ledger.core.ids import compute_digest
from error_ledger.core.jsonl import normalize_line
from error_ledger.exchange.sync.records import RECEIPTS, OutgoingLine
from error_ledger.store.purge_match import get_purge_key, get_receipt_purge_key
from error_ledger.utils.timestamps import format_timestamp, is_valid_timestamp, parse_timestamp

_MAX_KEY_LENGTH = 500
# The keys of the `facts` column, which the views read.
_VIEW_FIELDS = (
    *("provider", "client", "model", "category", "signal_source", "resolution_status", "recurrence", "run_id"),
    *("domain", "seq", "of", "outcome"),
)


def build_row(outgoing: OutgoingLine) -> JsonObject:
    """Return the row's columns. `error_id` is the line's purge key, or the key that a purge line purges."""
    line = orjson.loads(outgoing.data)
    row: JsonObject = {
        "stream": outgoing.stream,
        "line_id": outgoing.id,
        "line": outgoing.data[:-1].decode(),
        "facts": {},
    }
    if outgoing.stream == RECEIPTS:
        facts = _extract_view_fields(line)
        # The view of runs counts every receipt that has an `outcome`, and a rate must not mix units.
        if line.get("unit") in ("session", "call"):
            facts[f"{line['unit']}_outcome"] = facts.pop("outcome", None)
        return row | {
            "kind": "receipt",
            "error_id": get_receipt_purge_key(line),
            "ts": _get_utc_timestamp(line),
            "facts": facts,
        }
    if isinstance(normalized := normalize_line(line), dict):
        kind = line.get("kind", "error")
        return row | {
            "kind": kind,
            "error_id": _convert_to_storable_key(get_purge_key(line) or normalized["error_id"]),
            "ts": _get_utc_timestamp(line),
            "facts": _extract_view_fields(normalized),
        }
    # A line in a newer format is purged with its error, as it is in the ledger file.
    purge_key = get_purge_key(line)
    return row | {"error_id": _convert_to_storable_key(purge_key)} if purge_key else row


def _convert_to_storable_key(key: str) -> str:
    return key if len(key) <= _MAX_KEY_LENGTH and "\0" not in key else compute_digest(key.encode())


def _get_utc_timestamp(line: JsonObject) -> str | None:
    timestamp = line.get("ts")
    return (
        format_timestamp(parse_timestamp(timestamp))
        if isinstance(timestamp, str) and is_valid_timestamp(timestamp)
        else None
    )


def _extract_view_fields(line: Mapping[str, object]) -> JsonObject:
    fields: JsonObject = {name: _coerce_to_jsonb(line[name]) for name in _VIEW_FIELDS if name in line}
    if "retracted" in line:
        fields["retracted"] = bool(line["retracted"])
    if line.get("resolution"):
        fields["has_resolution"] = True
    return fields


def _coerce_to_jsonb(value: object) -> object:
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    return value if type(value) is int else None
