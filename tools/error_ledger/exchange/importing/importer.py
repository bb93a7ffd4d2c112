"""The two phases of an import: stage every file, then write the staged rows."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from string.templatelib import Template
from typing import cast

from error_ledger.core.entries import JsonObject, LedgerLine, LineKind, get_kind
from error_ledger.core.fold import adds_information, fold_lines, is_purged
from error_ledger.core.ids import DERIVED_PREFIX
from error_ledger.exceptions import InvalidInput, Parameter, StorageError
from error_ledger.exchange.decisions import build_decision_update
from error_ledger.exchange.importing.file_stager import FileReport, FileStager
from error_ledger.exchange.importing.merging import build_import_marker, build_update, find_exported_error
from error_ledger.exchange.importing.result import MAX_REJECTED_ROW_COUNT, ImportResult
from error_ledger.exchange.importing.row_matching import match_rows
from error_ledger.exchange.importing.staging import StagedRow, StagingBuffer
from error_ledger.exchange.options import ImportOptions
from error_ledger.exchange.tables.column_mapping import ColumnMapper
from error_ledger.ledger import Ledger
from error_ledger.operations.linking import link_imported_errors
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.purge_match import get_purge_key
from error_ledger.store.sanitization import SanitizedLine, sanitize_text
from error_ledger.store.sync_cache import discard_git_caches
from error_ledger.utils.text import format_single_line

_SAMPLE_SIZE = 3
_MERGE_BATCH_ROWS = 1000
_PROGRESS_INTERVAL_ROWS = 2000
_MAX_LISTED_ID_COUNT = 5


class Importer:
    def __init__(self, ledger: Ledger, options: ImportOptions) -> None:
        self._ledger, self._options = ledger, options
        self._staging = StagingBuffer(ledger.config.rules)
        # Purges are written first and together, since each batch of them rewrites the ledger.
        self._purge_lines: list[LedgerLine] = []
        self._reports: list[FileReport] = []
        self._kind_counts: Counter[LineKind] = Counter()
        self._inferred_counts: Counter[str] = Counter()
        self._added_count = self._updated_count = self._duplicate_count = self._unapplied_purge_count = 0
        # The errors that `_merge_rows` has counted as added or updated.
        self._merged_ids: set[str] = set()
        self._sample: list[LedgerLine] = []
        self._notices: list[Template] = []

    def stage_files(self, paths: Iterable[Path]) -> None:
        column_mapper = ColumnMapper(self._options.columns)
        for file_index, path in enumerate(paths):
            stager = FileStager(path, self._options, column_mapper, self._ledger.config, self._is_stored)
            report = stager.stage_rows(self._staging, self._purge_lines, file_index)
            self._reports.append(report)
            self._kind_counts += report.kind_counts
            self._inferred_counts += report.inferred_counts
            self._notices += map(Template, report.notices)
        if column_mapper.unmatched_columns:
            columns = dict.fromkeys(column for report in self._reports for column in report.column_mapping)
            raise InvalidInput(
                f"No column is named {min(column_mapper.unmatched_columns)!r}. The columns are: {', '.join(columns)}."
            )

    def _is_stored(self, error_id: str) -> bool:
        return self._ledger.store.read_index(lambda reader: bool(reader.find_existing_ids([error_id])))

    def _is_purged_line(self, line: LedgerLine, purged_ids: set[str]) -> bool:
        """Return whether `purged_ids` or a stored purge excludes `line`. `add_entries` checks only errors' purges."""
        purge_key = get_purge_key(cast("JsonObject", line))
        return purge_key in purged_ids or bool(purge_key and get_kind(line) == "alias" and self._is_stored(purge_key))

    def import_staged_rows(self, *, dry_run: bool, apply_purges: bool) -> None:
        """Diagnose and sample the staged rows, and write them unless `dry_run` is set."""
        purged_ids = {line["error_id"] for line in self._purge_lines}
        if purged_ids and not apply_purges:
            self._discard_purge_lines(purged_ids)
        if len(self._reports) > 1:
            self._count_duplicates_across_files()
        diagnosed_rows = self._staging.iter_diagnosed_rows(self._inferred_counts)
        rows = self._sample_and_report_progress(chain(map(StagedRow, self._purge_lines), diagnosed_rows))
        if dry_run:
            deque(rows, maxlen=0)
            return
        start_offset = self._ledger.store.read_index(lambda reader: reader.checkpoint.offset)
        self._write_rows(row for row in rows if not self._is_purged_line(row.line, purged_ids))
        for report in self._reports:
            self._write_decisions(report.decisions)
        if self._purge_lines:
            discard_git_caches(self._ledger.store)
        self._ledger.store.update_index()
        # A ledger's lines are copied with the links that it made.
        if (self._added_count or self._updated_count) and not all(report.is_ledger for report in self._reports):
            link_imported_errors(self._ledger.store, 0 if self._purge_lines else start_offset)

    def build_result(self) -> ImportResult:
        return ImportResult(
            kinds=self._kind_counts,
            added=self._added_count,
            updated=self._updated_count,
            merged=self._duplicate_count,
            unapplied_purges=self._unapplied_purge_count,
            invalid_count=sum(report.invalid_count for report in self._reports),
            invalid=[row for report in self._reports for row in report.rejected_rows][:MAX_REJECTED_ROW_COUNT],
            mappings={str(report.path): report.column_mapping for report in self._reports},
            filled=self._inferred_counts,
            sample=self._sample,
            notice_templates=self._notices,
        )

    def _write_rows(self, rows: Iterable[StagedRow]) -> None:
        matches = self._ledger.store.read_index(
            lambda reader: match_rows(reader, self._ledger.store.file.path, self._staging.iter_rows())
        )
        merge_batch: list[StagedRow] = []

        def select_new_lines() -> Iterator[LedgerLine]:
            for row in rows:
                if self._should_merge_row(row, matches):
                    merge_batch.append(row)
                    if len(merge_batch) == _MERGE_BATCH_ROWS:
                        self._merge_rows(merge_batch, matches)
                        merge_batch.clear()
                else:
                    yield row.line

        # Not `+=` on the call: `_merge_rows` changes the count while the generator runs.
        written_count = self._append_lines(select_new_lines())
        self._merge_rows(merge_batch, matches)
        self._added_count += written_count

    def _should_merge_row(self, row: StagedRow, matches: dict[str, str]) -> bool:
        if row.origin:
            return row.line["error_id"] in matches
        # A ledger's lines are copied unchanged. An error line of any other file is a snapshot from an export.
        return get_kind(row.line) == "error" and not self._reports[row.file_index].is_ledger

    def _merge_rows(self, rows: list[StagedRow], matches: dict[str, str]) -> None:
        """Write an update for each edited row or later snapshot, and add the snapshots that are new."""
        if not rows:
            return
        error_ids = [matches.get(row.line["error_id"]) or row.line["error_id"] for row in rows]
        histories = self._ledger.store.read_index(
            lambda reader: {error_id: reader.read_lines(error_id) for error_id in error_ids}
        )
        lines: list[LedgerLine] = []
        for error_id, row in zip(error_ids, rows, strict=True):
            history = histories[error_id]
            if is_purged(history) or (row.origin and row.origin.literal_id == error_id):
                continue
            new_lines: list[LedgerLine] = []
            if row.origin and not history:
                new_lines = [{**row.line, "error_id": error_id, "line_id": error_id.removeprefix(DERIVED_PREFIX)}]
                self._added_count += 1
            elif (
                error := next(iter(fold_lines(history)), None) if row.origin else find_exported_error(row.line, history)
            ):
                if update := build_update(row, error):
                    new_lines = [update]
                    self._updated_count += 1
            elif adds_information(row.line, history):
                new_lines = [row.line, build_import_marker(row.line)]
                self._added_count += 1
            if new_lines:
                self._merged_ids.add(error_id)
            history += new_lines
            lines += new_lines
        self._append_lines(lines)

    def _write_decisions(self, decisions: list[tuple[LedgerLine, JsonObject]]) -> None:
        """Write an update for each exported error whose stored form lacks one of its `decisions`."""

        def build_updates(reader: IndexReader) -> list[LedgerLine]:
            return [
                update
                for line, error_decisions in decisions
                if (error := find_exported_error(line, reader.read_lines(line["error_id"])))
                and (update := build_decision_update(error, error_decisions))
            ]

        if decisions:
            updates = self._ledger.store.read_index(build_updates)
            self._append_lines(updates)
            self._updated_count += len({update["error_id"] for update in updates} - self._merged_ids)

    def _append_lines(self, lines: Iterable[LedgerLine]) -> int:
        try:
            return self._ledger.add_entries(lines).written
        except StorageError as error:
            # A write error's own advice describes only the failed batch, so the message is built from its cause.
            if isinstance(cause := error.__cause__, OSError):
                parts = [f"Could not write {self._ledger.path}: {cause.strerror or cause}."]
            else:
                parts = error.message_parts
            raise StorageError([*parts, " Some rows may have been written; import again to add the rest."]) from None

    def _count_duplicates_across_files(self) -> None:
        first_file_indexes: dict[str, int] = {}
        for row in self._staging.iter_rows():
            if row.origin and first_file_indexes.setdefault(row.line["error_id"], row.file_index) != row.file_index:
                self._duplicate_count += 1
        if self._duplicate_count:
            self._notices.append(
                t"{self._duplicate_count:,} row(s) equal a row of another file, and count as the same error."
                t" If the files are different runs, import each with its own {Parameter('set')} run_id=NAME."
            )

    def _discard_purge_lines(self, purged_ids: set[str]) -> None:
        """Exclude the purge lines from the import, and add a notice of the errors that they would delete."""

        def read_purge_states(reader: IndexReader) -> dict[str, bool]:
            stored_ids = reader.find_existing_ids(purged_ids)
            return {error_id: is_purged(reader.read_lines(error_id)) for error_id in stored_ids}

        self._purge_lines.clear()
        del self._kind_counts["purge"]
        purge_states = self._ledger.store.read_index(read_purge_states)
        self._unapplied_purge_count = len(purged_ids) - sum(purge_states.values())
        if self._unapplied_purge_count:
            affected_ids = sorted(error_id for error_id in purge_states if not purge_states[error_id])
            self._notices.append(
                t"Ignored {self._unapplied_purge_count:,} purge(s), which would permanently delete"
                t" {len(affected_ids):,} local error(s){_format_id_list(affected_ids)}."
                t" If you trust the file, import it again with {Parameter('apply_purges')}."
            )

    def _sample_and_report_progress(self, rows: Iterable[StagedRow]) -> Iterator[StagedRow]:
        """Yield `rows` unchanged, keeping the first error lines as the sample."""
        total = self._kind_counts.total()
        progress = self._ledger.store.progress if total > _PROGRESS_INTERVAL_ROWS else None
        for completed, row in enumerate(rows, 1):
            if len(self._sample) < _SAMPLE_SIZE and get_kind(row.line) == "error":
                self._sample.append(SanitizedLine(row.line).line)
            if progress and (completed % _PROGRESS_INTERVAL_ROWS == 0 or completed == total):
                progress("Importing", completed, total)
            yield row


def _format_id_list(error_ids: list[str]) -> str:
    if not error_ids:
        return ""
    listed_ids = format_single_line(sanitize_text(", ".join(error_ids[:_MAX_LISTED_ID_COUNT])), 200)
    return f" ({listed_ids}{', ...' if len(error_ids) > _MAX_LISTED_ID_COUNT else ''})"
