"""Parse and sanitize batches of synced lines. This needs no state or remote, so it can run in worker processes.

Results contain plain tuples, which are several times faster to pickle than named tuples.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.sync.records import SyncRecord, parse_sync_record
from error_ledger.exchange.sync.remotes.base import RemoteBatch
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.utils.parallel import split_batches

# Small enough for a parsed batch to fit in the CPU cache.
PARSE_BATCH_BYTES = 512 * 1024
# The `id`, `purge_key` and `purge_target` of a SyncRecord.
type RecordKeys = tuple[str, str | None, str | None]
# A record's keys, followed by its offset and length.
type LocalRecord = tuple[str, str | None, str | None, int, int]
# The bytes or id of a line that is not transferred, and the reason.
type SkippedLine = tuple[bytes, str]


class ScannedBatch(NamedTuple):
    records: list[LocalRecord]
    # The sanitized bytes of each id's first line, if they were requested and it can be stored.
    data_by_id: dict[str, bytes]
    skipped_lines: list[SkippedLine]
    # The offset after the last complete line.
    end: int


class OutgoingBatch(NamedTuple):
    # The fields of each OutgoingLine.
    lines: list[tuple[str, str, bytes, bool]]
    skipped_lines: list[SkippedLine]


class IncomingBatch(NamedTuple):
    stream: str
    records: list[RecordKeys]
    # The sanitized bytes of each record that can be stored, by its id.
    data_by_id: dict[str, bytes]
    skipped_lines: list[SkippedLine]
    # As in RemoteBatch.
    completed: int
    total: int


class PulledLine(SanitizedLine):
    """A line that `build_incoming_batch` has sanitized. It has no parsed form."""

    __slots__ = ()

    def __init__(self, data: bytes) -> None:
        self.data = data


def scan_lines(
    stream: str,
    file_size: int,
    known_keys: Mapping[bytes, RecordKeys],
    lines: list[tuple[int, int, bytes]],
    *,
    sanitize: bool = False,
) -> ScannedBatch:
    """Identify `lines`, which are the offset, length and bytes of consecutive lines of a local file.

    A line whose bytes are in `known_keys` is not parsed. `data_by_id` is filled only if `sanitize` is true.
    """
    batch = ScannedBatch([], {}, [], lines[-1][0] + lines[-1][1])
    for group in split_batches(lines, itemgetter(1), PARSE_BATCH_BYTES) if sanitize else [lines]:
        parsed_records = []
        for offset, length, raw_line in group:
            if known_keys and (keys := known_keys.get(raw_line)):
                batch.records.append((*keys, offset, length))
            elif isinstance(record := parse_sync_record(stream, raw_line), SyncRecord):
                batch.records.append((record.id, record.purge_key, record.purge_target, offset, length))
                if sanitize:
                    parsed_records.append(record)
            elif offset + length == file_size and not raw_line.endswith(b"\n"):
                # Another process may still be writing this line.
                batch = batch._replace(end=offset)
            elif record:
                batch.skipped_lines.append((raw_line, record.reason))
        for record, data in _sanitize_records(parsed_records, batch.skipped_lines):
            batch.data_by_id.setdefault(record.id, data)
    return batch


def build_outgoing_batch(stream: str, lines: list[tuple[str, bytes]]) -> OutgoingBatch | None:
    """Sanitize `lines`, which are pairs of an id and bytes. Return None if a line does not have its id."""
    batch = OutgoingBatch([], [])
    for group in split_batches(lines, lambda line: len(line[1]), PARSE_BATCH_BYTES):
        records = []
        for line_id, raw_line in group:
            record = parse_sync_record(stream, raw_line, validated_id=line_id)
            if not isinstance(record, SyncRecord) or record.id != line_id:
                return None
            records.append(record)
        batch.lines.extend(
            (stream, record.id, data, bool(record.purge_target))
            for record, data in _sanitize_records(records, batch.skipped_lines)
        )
    return batch


def build_incoming_batch(remote_batch: RemoteBatch, *, sanitize: bool) -> IncomingBatch:
    """Identify the lines of `remote_batch`. Fill the result's `data_by_id` only if `sanitize` is true."""
    batch = IncomingBatch(remote_batch.stream, [], {}, [], remote_batch.completed, remote_batch.total)
    for group in split_batches(remote_batch.lines, len, PARSE_BATCH_BYTES):
        records = []
        for raw_line in group:
            if isinstance(record := parse_sync_record(batch.stream, raw_line), SyncRecord):
                records.append(record)
            elif record:
                batch.skipped_lines.append((raw_line, record.reason))
        batch.records.extend((record.id, record.purge_key, record.purge_target) for record in records)
        if sanitize:
            batch.data_by_id.update(
                (record.id, data) for record, data in _sanitize_records(records, batch.skipped_lines)
            )
    return batch


def _sanitize_records(
    records: Sequence[SyncRecord], skipped_lines: list[SkippedLine]
) -> Iterator[tuple[SyncRecord, bytes]]:
    """Yield each of `records` with its sanitized bytes. Append to `skipped_lines` those that cannot be stored."""
    clean_lines = SanitizedLine.from_clean_lines([record.build_identified_line() for record in records])
    for record, clean_line in zip(records, clean_lines, strict=True):
        try:
            sanitized = clean_line if clean_line and not record.verbatim else record.sanitize_line()
        except InvalidInput as error:
            skipped_lines.append((record.id.encode(), str(error)))
        else:
            # Copy the bytes: orjson's result retains a buffer many times its size.
            yield record, bytes(memoryview(sanitized.data))
