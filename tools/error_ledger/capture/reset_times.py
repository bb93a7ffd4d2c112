"""Keep the reset time of a stored limit current."""

from collections.abc import Iterable
from contextlib import suppress

from error_ledger.core.entries import ErrorEntry
from error_ledger.exceptions import InvalidInput
from error_ledger.ledger import Ledger
from error_ledger.operations.lookup import locate_error
from error_ledger.utils.timestamps import parse_timestamp


def advance_reset_times(ledger: Ledger, entries: Iterable[ErrorEntry]) -> None:
    """Advance `retry_at` on stored errors, since a limit that recurs in a session reuses its error id."""
    for entry in entries:
        if "retry_at" in entry:
            with suppress(InvalidInput):  # the error was purged
                stored_retry_at = _read_entry(ledger, entry["error_id"]).get("retry_at")
                if not stored_retry_at or parse_timestamp(stored_retry_at) < parse_timestamp(entry["retry_at"]):
                    ledger.amend(entry["error_id"], retry_at=entry["retry_at"])


def _read_entry(ledger: Ledger, error_id: str) -> ErrorEntry:
    return ledger.store.read_index(lambda reader: locate_error(reader, error_id)).error.entry
