"""One sync: compare the ledger with the remote, then pull and push the missing lines."""

import random
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, islice, takewhile
from operator import itemgetter

from error_ledger.core.entries import JsonObject
from error_ledger.exceptions import StorageError
from error_ledger.exchange.sync.batches import (
    PARSE_BATCH_BYTES,
    IncomingBatch,
    LocalRecord,
    PulledLine,
    RecordKeys,
    SkippedLine,
    build_incoming_batch,
    build_outgoing_batch,
    scan_lines,
)
from error_ledger.exchange.sync.records import ERRORS, RECEIPTS, STREAMS, OutgoingLine
from error_ledger.exchange.sync.remotes.base import PushConflict, Remote
from error_ledger.exchange.sync.state import (
    COMPARED_POSITION,
    LAST_VERIFIED_POSITION,
    PULLED_POSITION,
    REMOTE_HAS_PURGED_LINES,
    SyncState,
)
from error_ledger.store.append_log import Snapshot
from error_ledger.store.purge import purge_errors, read_purge_lines
from error_ledger.store.store import Store
from error_ledger.utils.parallel import map_batches, split_batches

_MAX_RETRY_COUNT = 40
_MAX_BACKOFF_SECONDS = 2.0
# Below these sizes, starting worker processes takes more time than it saves.
_MIN_PARALLEL_BYTES = 16 * 1024 * 1024
_MIN_PARALLEL_LINE_COUNT = 20_000


@dataclass(frozen=True)
class SyncResult:
    """The line counts of a sync. In a dry run, they are the counts that a real sync would have."""

    remote: str
    pulled: int
    pushed: int
    pulled_receipts: int
    pushed_receipts: int
    # Errors, aliases and receipts that were removed from this ledger because another ledger purged them.
    purged: int
    # Invalid lines, local or remote, that were not transferred.
    skipped: int
    dry_run: bool

    def as_json(self) -> JsonObject:
        return {
            "remote": self.remote,
            "pulled": self.pulled,
            "pushed": self.pushed,
            "pulled_receipts": self.pulled_receipts,
            "pushed_receipts": self.pushed_receipts,
            "purged": self.purged,
            "skipped": self.skipped,
            "dry_run": self.dry_run,
        }


class _LocalFileReplaced(Exception):
    """A local file was rewritten, so its checkpoint is no longer valid."""


class Transfer:
    def __init__(
        self, store: Store, remote: Remote, state: SyncState, *, pull: bool, push: bool, dry_run: bool
    ) -> None:
        self._store, self._remote, self._state = store, remote, state
        self._files = {ERRORS: store.file, RECEIPTS: store.receipts}
        self._pull, self._push, self._dry_run = pull, push, dry_run
        self._pulled_counts: Counter[str] = Counter()
        self._pushed_counts: Counter[str] = Counter()
        self._purged_count = 0
        self._retry_count = 0
        # Keyed by the hash of each line, since a line may be read more than once.
        self._skip_reasons: dict[str, dict[int, str]] = {"this ledger": {}, "the remote": {}}
        # By stream, the lines of a rejected push. Sanitizing them again would leave time for a new conflict.
        self._pending_lines: dict[str, list[OutgoingLine]] = {}

    def run_with_retries(self, remote_url: str) -> SyncResult:
        while not self._try_transfer():
            self._retry_count += 1
            if self._retry_count >= _MAX_RETRY_COUNT:
                raise StorageError(
                    f"{remote_url} or this ledger changed during every attempt. Nothing is lost; sync again."
                )
        for side, reasons in self._skip_reasons.items():
            if reasons:
                first_reason = next(iter(reasons.values()))
                self._store.notify(f"Skipped {len(reasons):,} corrupt line(s) of {side}. The first: {first_reason}")
        return SyncResult(
            remote=remote_url,
            pulled=self._pulled_counts[ERRORS],
            pushed=self._pushed_counts[ERRORS],
            pulled_receipts=self._pulled_counts[RECEIPTS],
            pushed_receipts=self._pushed_counts[RECEIPTS],
            purged=self._purged_count,
            skipped=sum(map(len, self._skip_reasons.values())),
            dry_run=self._dry_run,
        )

    def _try_transfer(self) -> bool:
        """Run one attempt. Return False if a concurrent change requires a retry."""
        latest_position = self._remote.fetch_position()
        if not self._remote.has_position(self._state[LAST_VERIFIED_POSITION]):
            self._state.clear_tables()
        try:
            if self._push and not self._dry_run and not latest_position and self._push_during_scan():
                latest_position = self._remote.fetch_position()
            for stream in STREAMS:
                self._scan_local_file(stream, {}, show_progress=True)
            self._state[LAST_VERIFIED_POSITION] = latest_position
            if self._pull or self._dry_run or not self._remote.filters_writes:
                self._read_remote(latest_position)
            if self._pull:
                self._apply_pending_purges()
            for stream in STREAMS if self._push else ():
                self._push_stream(stream)
            # After the purge lines are sent: without them, another ledger would push the removed lines again.
            self._remove_purged_from_remote()
        except _LocalFileReplaced:
            self._state.clear_tables()
            return False
        except PushConflict:
            time.sleep(random.uniform(0, min(0.05 * 2**self._retry_count, _MAX_BACKOFF_SECONDS)))
            return False
        self._state.commit_changes()
        return True

    @contextmanager
    def _open_snapshot(self, stream: str) -> Iterator[Snapshot]:
        with self._files[stream].open_snapshot() as snapshot:
            if not self._state.get_checkpoint(stream).is_prefix_of(snapshot):
                raise _LocalFileReplaced
            yield snapshot

    def _scan_local_file(
        self, stream: str, known_keys: Mapping[bytes, RecordKeys], *, show_progress: bool = False
    ) -> None:
        """Add to the state the lines that were appended to the local file since its checkpoint."""
        checkpoint = self._state.get_checkpoint(stream)
        start = end = checkpoint.offset

        def iter_appended_records(snapshot: Snapshot) -> Iterator[LocalRecord]:
            nonlocal end
            for batch in map_batches(
                partial(scan_lines, stream, snapshot.size, known_keys),
                split_batches(snapshot.iter_lines(start), itemgetter(1), PARSE_BATCH_BYTES),
                parallel=snapshot.size - start > _MIN_PARALLEL_BYTES,
            ):
                yield from batch.records
                self._record_skipped_lines("this ledger", batch.skipped_lines)
                end = batch.end
                if show_progress and end < snapshot.size:
                    self._report_progress(f"Reading {stream}", end - start, snapshot.size - start)

        with self._open_snapshot(stream) as snapshot:
            self._state.add_local_records(stream, iter_appended_records(snapshot))
            self._state[stream] = list(checkpoint.advance_to(snapshot, end))
        if show_progress:
            self._report_progress(f"Reading {stream}", 1, 1)

    def _push_during_scan(self) -> bool:
        """Push a large ledger to an empty remote, parsing each line only once. Return False if that is not possible.

        `_push_stream` sends any lines that this leaves unsent.
        """
        with self._open_snapshot(ERRORS) as snapshot:
            checkpoint = self._state.get_checkpoint(ERRORS)
            # A purge line may follow the lines that it excludes.
            if checkpoint.offset or snapshot.size <= _MIN_PARALLEL_BYTES or read_purge_lines(self._store):
                return False
            scan_batch = partial(scan_lines, ERRORS, snapshot.size, {}, sanitize=True)
            # With half a push each, two workers stay busy while the caller pushes.
            jobs = split_batches(snapshot.iter_lines(), itemgetter(1), self._remote.batch_bytes // 2)
            for batches in batched(map_batches(scan_batch, jobs, parallel=True), 2, strict=False):
                data_by_id = batches[-1].data_by_id | batches[0].data_by_id
                for batch in batches:
                    self._state.add_local_records(ERRORS, batch.records)
                    self._record_skipped_lines("this ledger", batch.skipped_lines)
                start, read_offset = checkpoint.offset, snapshot.stream.tell()
                checkpoint = checkpoint.advance_to(snapshot, batches[-1].end)
                # Hashing moved the stream, from which `jobs` is still reading.
                snapshot.stream.seek(read_offset)
                self._state[ERRORS] = list(checkpoint)
                # Opening a snapshot detects a concurrent purge.
                with self._open_snapshot(ERRORS):
                    lines = [
                        OutgoingLine(ERRORS, line_id, data_by_id[line_id], False)
                        for line_id, _, _ in self._state.iter_unsent_lines(ERRORS, start - 1)
                        if line_id in data_by_id
                    ]
                if lines:
                    self._push_batch(ERRORS, lines)
                self._report_progress(f"Pushing {ERRORS}", checkpoint.offset, snapshot.size)
        return True

    def _read_remote(self, latest_position: str) -> None:
        remote_batches = self._remote.read_batches(self._state[PULLED_POSITION if self._pull else COMPARED_POSITION])
        first_batches = list(islice(remote_batches, 1))
        estimated_bytes = sum(
            sum(map(len, batch.lines)) * batch.total / max(batch.completed, 1) for batch in first_batches
        )
        for batch in map_batches(
            partial(build_incoming_batch, sanitize=self._pull),
            chain(first_batches, remote_batches),
            parallel=estimated_bytes > _MIN_PARALLEL_BYTES,
        ):
            self._process_remote_batch(batch)
            self._state.commit_changes(if_due=True)
            self._report_progress("Pulling" if self._pull else "Comparing", batch.completed, batch.total)
        self._state[COMPARED_POSITION] = latest_position
        if self._pull and not self._dry_run:
            self._state[PULLED_POSITION] = latest_position

    def _process_remote_batch(self, batch: IncomingBatch) -> None:
        self._record_skipped_lines("the remote", batch.skipped_lines)
        missing_records = self._state.add_remote_records(batch.stream, batch.records)
        keys_by_data = {data: keys for keys in missing_records if (data := batch.data_by_id.get(keys[0]))}
        self._pulled_counts[batch.stream] += len(keys_by_data)
        if keys_by_data and not self._dry_run:
            self._files[batch.stream].append(list(map(PulledLine, keys_by_data)))
            # Other processes may have appended lines too, so the offsets come from reading the file.
            self._scan_local_file(batch.stream, keys_by_data)

    def _apply_pending_purges(self) -> None:
        if purge_keys := self._state.find_pending_purges():
            self._purged_count += len(purge_keys)
            if not self._dry_run:
                purge_errors(self._store, purge_keys, [])
                raise _LocalFileReplaced

    def _remove_purged_from_remote(self) -> None:
        if notice := self._remote.remove_purged_lines(
            self._state.get_purged_keys(),
            has_purged_lines=bool(self._state[REMOTE_HAS_PURGED_LINES]),
            may_write=self._push and not self._dry_run,
        ):
            self._store.notify(notice)

    def _push_stream(self, stream: str) -> None:
        total, completed = self._state.count_unsent_lines(stream), 0
        if self._dry_run:
            self._pushed_counts[stream] = total
            return
        if retained_lines := self._take_pending_lines(stream):
            self._push_batch(stream, retained_lines)
            completed = len(retained_lines)
        if completed < total:
            with closing(self._iter_outgoing_lines(stream, completed, total)) as outgoing_lines:
                for lines in split_batches(outgoing_lines, lambda line: len(line.data), self._remote.batch_bytes):
                    self._push_batch(stream, lines)
                    # Free this batch before building the next.
                    lines.clear()
        self._report_progress(f"Pushing {stream}", total, total)

    def _take_pending_lines(self, stream: str) -> list[OutgoingLine]:
        """Return the lines of a rejected push that are the next unsent lines of `stream`."""
        pending_lines = {line.id: line for line in self._pending_lines.pop(stream, ())}
        unsent_ids = (line_id for line_id, _, _ in self._state.iter_unsent_lines(stream, -1))
        return [pending_lines[line_id] for line_id in takewhile(pending_lines.__contains__, unsent_ids)]

    def _iter_outgoing_lines(self, stream: str, completed: int, total: int) -> Generator[OutgoingLine]:
        """Yield the sanitized unsent lines."""
        parallel = total - completed > _MIN_PARALLEL_LINE_COUNT
        # With half a push each, two workers stay busy while the caller pushes.
        batch_bytes = self._remote.batch_bytes // 2 if parallel else PARSE_BATCH_BYTES
        unsent_batches = self._iter_unsent_batches(stream, batch_bytes)
        for batch in map_batches(partial(build_outgoing_batch, stream), unsent_batches, parallel=parallel):
            if batch is None:
                raise _LocalFileReplaced
            self._record_skipped_lines("this ledger", batch.skipped_lines)
            yield from map(OutgoingLine._make, batch.lines)
            completed += len(batch.lines)
            if completed < total:
                self._report_progress(f"Pushing {stream}", completed, total)

    def _iter_unsent_batches(self, stream: str, batch_bytes: int) -> Iterator[list[tuple[str, bytes]]]:
        """Yield batches of the unsent lines' ids and bytes. Each uses a new cursor, since a push updates the table."""
        after_offset = -1
        while spans := next(
            split_batches(self._state.iter_unsent_lines(stream, after_offset), itemgetter(2), batch_bytes), None
        ):
            with self._open_snapshot(stream) as snapshot:
                lines = [(line_id, snapshot.read(offset, length)) for line_id, offset, length in spans]
            after_offset = spans[-1][1]
            yield lines

    def _push_batch(self, stream: str, lines: list[OutgoingLine]) -> None:
        self._pending_lines[stream] = lines
        result = self._remote.write_lines(lines)
        del self._pending_lines[stream]
        self._retry_count = 0
        self._pushed_counts[stream] += result.line_count
        self._state.mark_lines_sent(stream, (line.id for line in lines))
        for key in (COMPARED_POSITION, PULLED_POSITION):
            if result.is_contiguous and self._state[key] == self._state[LAST_VERIFIED_POSITION]:
                self._state[key] = result.position
        self._state[LAST_VERIFIED_POSITION] = result.position
        self._state.commit_changes(if_due=True)

    def _record_skipped_lines(self, side: str, skipped_lines: list[SkippedLine]) -> None:
        self._skip_reasons[side] |= {hash(raw_line): reason.rstrip(".") + "." for raw_line, reason in skipped_lines}

    def _report_progress(self, description: str, completed: int, total: int) -> None:
        if self._store.progress:
            self._store.progress(description, completed, total)
