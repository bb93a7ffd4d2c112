"""Select the lines that a purge removes from a ledger, its receipts or a remote.

A purge line's `error_id` is a purge key: an error's id, or a prefix and the sync id of a line that belongs to no error.
"""

import re
from collections.abc import Callable, Collection

import orjson

from error_ledger.core.entries import JsonObject
from error_ledger.core.ids import CROCKFORD_ALPHABET, compute_digest
from error_ledger.core.jsonl import get_line_identity, parse_object
from error_ledger.store.sanitization import redact_and_truncate

LINE_KEY_PREFIX, RECEIPT_KEY_PREFIX = "PURGED-LINE-", "PURGED-RECEIPT-"

# This package stores process output only in `error`. Other tools that write receipts use the other keys.
_RAW_OUTPUT_FIELDS = ("error", "output", "stdout", "stderr")
_MAX_SYNC_ID_LENGTH = 200


def get_sync_id(line: JsonObject) -> str:
    """Return the line's identity, or its hash if it is too long to index or redaction would change it."""
    identity = get_line_identity(line)
    if len(identity) <= _MAX_SYNC_ID_LENGTH and (
        not identity.strip(CROCKFORD_ALPHABET) or (identity.isprintable() and redact_and_truncate(identity) == identity)
    ):
        return identity
    return compute_digest(identity.encode(), 20)


def remove_raw_output(receipt: JsonObject) -> JsonObject:
    """Return the fields of `receipt` that are synced."""
    return {name: value for name, value in receipt.items() if name not in _RAW_OUTPUT_FIELDS}


def get_purge_key(line: JsonObject) -> str | None:
    """Return the key that purges a ledger line, or None for a purge line."""
    if line.get("kind") == "purge":
        return None
    return str(line.get("error_id") or LINE_KEY_PREFIX + get_sync_id(line))


def get_receipt_purge_key(receipt: JsonObject) -> str:
    return RECEIPT_KEY_PREFIX + get_sync_id(remove_raw_output(receipt))


def build_purge_matcher(purge_keys: Collection[str]) -> Callable[[bytes], bool]:
    """Return a predicate that is true for each ledger line that has one of `purge_keys`."""
    if not purge_keys:
        return lambda _: False
    key_pattern = re.compile(b"|".join(re.escape(orjson.dumps(key)) for key in purge_keys))

    def matches_line(raw: bytes) -> bool:
        if isinstance(line := parse_object(raw), dict):
            return get_purge_key(line) in purge_keys
        # A truncated copy of a line can contain the secret too.
        return bool(key_pattern.search(raw))

    return matches_line


def build_receipt_purge_matcher(purge_keys: Collection[str]) -> Callable[[bytes], bool]:
    """Return a predicate that is true for each receipt that has one of `purge_keys`."""
    if not any(key.startswith(RECEIPT_KEY_PREFIX) for key in purge_keys):
        return lambda _: False
    return lambda raw: isinstance(receipt := parse_object(raw), dict) and get_receipt_purge_key(receipt) in purge_keys
