"""Read receipts files, written by error-ledger or by other tools. Raw output is not copied out of them."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal

from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.core.jsonl import ParseFailure, parse_object, split_lines
from error_ledger.exceptions import InvalidInput, translate_os_errors
from error_ledger.store.json_lines import validate_json_lines
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import RECEIPTS_FILE_NAME
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import format_timestamp

type ReceiptUnit = Literal["run", "session", "call"]

RECEIPT_UNITS: tuple[ReceiptUnit, ...] = ("run", "session", "call")
RECEIPT_INDEX_SUFFIX = ".index.sqlite"
_TIME_FIELDS = ("ts", "timestamp", "ended_at", "finished_at", "completed_at", "started_at", "created_at", "time")
_CANCELLED_STATUSES = ("cancelled", "canceled", "interrupted")
# As a shell and as Python report it.
_SIGINT_EXIT_CODES = ("130", "-2")


class ReceiptRecord(NamedTuple):
    id: str
    run_id: str | None
    path: str
    line_number: int
    # Empty unless the caller requested this receipt's fields.
    fields: JsonObject

    @property
    def anchor(self) -> str:
        return f"{self.path}:{self.line_number}"


class MalformedLine(NamedTuple):
    path: str
    line_number: int
    reason: str
    is_terminated: bool = True


def get_receipt_id(fields: JsonObject) -> str | None:
    # A counter may start at 0.
    values = (fields.get("receipt_id"), fields.get("id"))
    return next((str(value) for value in values if value or type(value) is int), None)


def get_receipt_time(fields: JsonObject) -> str:
    """Return the receipt's timestamp as stored, or "". A Unix time is converted to ISO 8601."""
    value = next(filter(None, map(fields.get, _TIME_FIELDS)), "")
    if isinstance(value, int | float) and 0 < value < 1e14:
        # Seconds since the epoch reach 1e11 in the year 5138, so a larger number is milliseconds.
        return format_timestamp(datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC))
    return str(value)


def has_failed(fields: JsonObject) -> bool | None:
    """Return whether the run failed, or None if it was cancelled or its outcome is unknown."""
    outcome, exit_code = fields.get("outcome"), fields.get("exit_code")
    if outcome in ("ok", "failed"):
        return bool(outcome == "failed")
    if (outcome or fields.get("status")) in _CANCELLED_STATUSES or str(exit_code) in _SIGINT_EXIT_CODES:
        return None
    if fields.get("error"):
        return True
    return None if exit_code is None or exit_code == "" else exit_code not in (0, "0")


def get_receipt_unit(fields: JsonObject) -> str:
    """Return the receipt's unit. Another tool's receipts may use the key `unit` for something else."""
    return unit if (unit := str(fields.get("unit"))) in RECEIPT_UNITS else "run"


def create_receipt_record(fields: object, path: str, line_number: int) -> ReceiptRecord | None:
    """Return the record of a parsed line, or None if it is not a receipt. A ledger line only cites a receipt."""
    if isinstance(fields, dict) and "error_id" not in fields and (receipt_id := get_receipt_id(fields)):
        run_id = str(fields["run_id"]) if fields.get("run_id") else None
        return ReceiptRecord(receipt_id, run_id, path, line_number, fields)
    return None


def read_receipts(path: str, on_malformed: Callable[[MalformedLine], None] | None = None) -> Iterator[ReceiptRecord]:
    """Yield the receipts in a JSON Lines file, or in every such file under a directory. Ignore other lines."""
    if not os.path.exists(path):
        raise InvalidInput(f"There is no receipts file at {path}. Pass an existing file or directory.")
    if os.path.isdir(path):
        for directory, _, names in sorted(os.walk(path)):
            for name in sorted(names):
                if name.endswith(".jsonl"):
                    yield from _read_receipts_file(os.path.join(directory, name), on_malformed)
        return
    with translate_os_errors(f"read {path}"):
        validate_json_lines(path)
    yield from _read_receipts_file(path, on_malformed)


def _read_receipts_file(path: str, on_malformed: Callable[[MalformedLine], None] | None) -> Iterator[ReceiptRecord]:
    with translate_os_errors(f"read {path}"), open(path, "rb") as stream:
        # A directory may also hold JSON files that are not receipts.
        validate_json_lines(path, required_key=b'"exit_code"')
        for line_number, (_, _, raw) in enumerate(split_lines(stream, 0, os.fstat(stream.fileno()).st_size), 1):
            fields = parse_object(raw)
            if receipt := create_receipt_record(fields, path, line_number):
                yield receipt
            elif on_malformed and isinstance(fields, ParseFailure):
                on_malformed(MalformedLine(path, line_number, fields.reason, raw.endswith(b"\n")))
            # Another tool's log may hold other events, but every object in a receipts.jsonl is a receipt.
            elif on_malformed and fields is not None and os.path.basename(path) == RECEIPTS_FILE_NAME:
                on_malformed(MalformedLine(path, line_number, "the object is not a receipt with a receipt_id or id"))


class ReceiptLookup:
    """Redacted receipts by id. Ids may repeat across runs, so an entry's `run_id` selects among them."""

    def __init__(self, paths: Iterable[str], *, keep_fields_of: Collection[str] | None = None) -> None:
        self._by_id: dict[str, list[ReceiptRecord]] = {}
        self.malformed_lines: list[MalformedLine] = []
        for path in dict.fromkeys(map(os.path.abspath, paths)):
            for receipt in read_receipts(path, self.malformed_lines.append):
                if keep_fields_of is None:
                    self._by_id.setdefault(receipt.id, []).append(receipt._replace(fields={}))
                elif receipt.id in keep_fields_of:
                    self._by_id.setdefault(receipt.id, []).append(
                        receipt._replace(fields=dict(SanitizedLine(receipt.fields).line))
                    )

    def find_cited_receipts(self, entry: ErrorEntry) -> list[ReceiptRecord]:
        """Return the receipts that `entry` cites. More than one means that its `receipt_id` is ambiguous."""
        candidates = self._by_id.get(entry.get("receipt_id") or "", [])
        run_id = entry.get("run_id")
        if not run_id:
            return candidates
        without_run_id = [receipt for receipt in candidates if receipt.run_id is None]
        return (
            [receipt for receipt in candidates if receipt.run_id == run_id]
            or [receipt for receipt in without_run_id if run_id in receipt.path.split(os.sep)]
            or without_run_id
        )
