"""`scan`: record the failures in the session history that the clients already store."""

import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

from error_ledger.capture.analysis.transcript import COMPRESSED_SUFFIX
from error_ledger.capture.history.discovery import SourceFinder
from error_ledger.capture.history.receipts import read_failed_receipts
from error_ledger.capture.history.reconciliation import Reconciler, SessionEntries
from error_ledger.capture.history.scan_cache import ScanCache
from error_ledger.capture.history.source import ReadOptions, ScanSource, SourceResult, has_ended
from error_ledger.capture.history.workspace import is_in_workspace
from error_ledger.capture.learning.outcomes import SessionLog
from error_ledger.capture.learning.scoring import score_fixes
from error_ledger.clients.paths import get_default_history_paths, get_running_claude_sessions
from error_ledger.core.entries import ErrorEntry
from error_ledger.core.problems import Problem
from error_ledger.exceptions import InvalidInput
from error_ledger.ledger import Ledger
from error_ledger.operations.ingestion import build_error_line
from error_ledger.operations.learned import list_learned_problems
from error_ledger.store.index.capture_queries import select_listed_provider, select_usage_error_history
from error_ledger.store.index.entry_fingerprint import compute_entry_fingerprint
from error_ledger.utils.parallel import map_batches, split_batches
from error_ledger.utils.progress import ProgressCallback
from error_ledger.utils.timestamps import format_timestamp, parse_time_argument

_WRITE_BATCH_SIZE = 500
# Pending sessions are scored when they hold this many calls, which bounds memory.
_MAX_PENDING_CALLS = 20_000
_MAX_EXAMPLE_COUNT = 20
_JOB_BYTES = 2_000_000
# Below this input size, starting worker processes costs more time than it saves.
_MIN_PARALLEL_BYTES = 30_000_000

type _ReadTask = tuple[ScanSource, ReadOptions]


@dataclass(frozen=True)
class ScanReport:
    """The result of `scan`. A source is a file, a team directory or a session in a database."""

    searched_paths: list[str]  # the paths that were searched
    workspace: str | None  # if set, only this workspace's sessions were included
    read: int  # sources read
    read_bytes: int
    unchanged: int  # sources skipped because an earlier scan read them
    elsewhere: int  # sources skipped because they belong to another workspace
    unrecognized: int  # JSON Lines files skipped because their format is unknown or unsupported
    found: int  # distinct errors, including those already in the ledger
    added: int  # errors that are new to the ledger; a dry run counts them without writing
    provisional: int  # new usage errors that are not listed yet, which `by_provider` and `silent` omit
    hints: int  # new errors that have a hint
    learned: list[Problem]  # the problems that the sources gave a hint or a learned fix; empty in a dry run
    by_provider: dict[str, Counter[str]]  # new errors by provider ("" if unknown), then by category
    clients: list[str]  # the clients of the new errors whose provider is unknown
    silent: Counter[str]  # new silent errors by provider
    examples: list[ErrorEntry]  # the first new errors that differ in their fingerprint
    problems: list[str]  # one message for each unreadable source or rejected entry


class _NewError(NamedTuple):
    error_id: str
    provider: str | None  # None if the error is not listed
    client: str
    category: str
    is_silent: bool
    # In a dry run, the fingerprint of a usage error, which is listed only if it recurs.
    usage_fingerprint: str | None


def scan(
    ledger: Ledger,
    paths: Iterable[str | os.PathLike[str]] = (),
    *,
    since: str | datetime | None = None,
    all_workspaces: bool = False,
    dry_run: bool = False,
    progress: ProgressCallback | None = None,
) -> ScanReport:
    """Record the failures under `paths`, or in the clients' default directories. Repeating a scan adds nothing.

    Without `paths`, a workspace ledger includes only that workspace's sessions, unless `all_workspaces` is true.
    """
    # pathlib has no equivalent of abspath, which removes ".." without resolving symbolic links.
    explicit_paths = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    if missing_paths := [path for path in explicit_paths if not os.path.exists(path)]:
        raise InvalidInput(f"The path {missing_paths[0]} does not exist. Nothing was scanned.")
    workspace = None if explicit_paths or all_workspaces else ledger.store.location.workspace
    scanner = _Scanner(ledger, workspace, None if since is None else parse_time_argument(since), dry_run)
    return scanner.scan_paths(explicit_paths or get_default_history_paths(), set(explicit_paths), progress)


def _read_sources(tasks: list[_ReadTask]) -> dict[str, SourceResult]:
    """Read one batch, possibly in a worker process. Skip a sub-agent transcript that was read with its session."""
    results: dict[str, SourceResult] = {}
    covered_sources: set[str] = set()
    for source, options in tasks:
        if source.name not in covered_sources:
            try:
                results[source.name] = source.read(options)
            except (OSError, sqlite3.Error) as error:
                reason = error.strerror if isinstance(error, OSError) else None
                results[source.name] = SourceResult(read_errors=[f"{source.name}: {reason or error}"])
            covered_sources.update(results[source.name].covered_sources)
    return results


class _Scanner:
    def __init__(self, ledger: Ledger, workspace: str | None, since: datetime | None, dry_run: bool) -> None:
        self._ledger, self._workspace, self._dry_run = ledger, workspace, dry_run
        self._since = format_timestamp(since) if since else ""
        self._min_modified_time = since.timestamp() if since else float("-inf")
        self._cache = ScanCache(ledger.store.location)
        # For each source that was read with its parent session, whether that session had ended.
        self._covered_sources: dict[str, bool] = {}
        self._reconciler = Reconciler(ledger)
        self._pending_sessions: list[SessionEntries] = []
        self._pending_logs: list[SessionLog] = []
        self._pending_call_count = 0
        self._pending_count = self._unrecognized_count = 0
        self._new_errors: list[_NewError] = []
        self._found_ids: set[str] = set()
        self._ids_with_hint: set[str] = set()
        self._read_count = self._read_bytes = self._unchanged_count = self._excluded_count = self._hint_count = 0
        self._examples: dict[str, ErrorEntry] = {}
        self._usage_error_sessions: dict[str, set[str]] = defaultdict(set)
        self._read_errors: list[str] = []

    def scan_paths(self, paths: list[str], explicit_paths: set[str], progress: ProgressCallback | None) -> ScanReport:
        tasks = list(self._iter_read_tasks(paths))
        total_bytes, completed_bytes = sum(source.size for source, _ in tasks), 0
        unread_tasks = (task for task in tasks if task[0].name not in self._covered_sources)
        jobs = split_batches(unread_tasks, lambda task: task[0].size, _JOB_BYTES)
        batches = map_batches(_read_sources, jobs, parallel=total_bytes >= _MIN_PARALLEL_BYTES and len(tasks) > 1)
        results: dict[str, SourceResult] = {}
        for source, options in tasks:
            if progress:
                progress("Scanning", completed_bytes, total_bytes)
            completed_bytes += source.size
            if source.name in self._covered_sources:
                self._mark_read(source, ended=self._covered_sources[source.name])
                continue
            while source.name not in results:
                results = next(batches)
            is_explicit = source.name in explicit_paths
            self._process_result(source, results[source.name], ended=options.ended, is_explicit=is_explicit)
            if self._pending_count >= _WRITE_BATCH_SIZE:
                self._flush_entries()
            if self._pending_call_count >= _MAX_PENDING_CALLS:
                self._flush_sessions()
        if progress:
            progress("Scanning", total_bytes, total_bytes)
        self._flush_sessions()
        if not self._dry_run and self._read_count:
            self._cache.save()
        return self._build_report(paths)

    def _iter_read_tasks(self, paths: list[str]) -> Iterator[_ReadTask]:
        """Yield a task for each source under `paths` that is recent enough and is not in the cache."""
        finder = SourceFinder()
        sources = {source.name: source for path in paths for source in finder.find_sources(path)}
        self._read_errors += finder.read_errors
        should_include = partial(is_in_workspace, self._workspace)
        running_sessions = get_running_claude_sessions()
        for source in sources.values():
            if source.modified_time < self._min_modified_time:
                continue
            ended = has_ended(source.modified_time) and not any(session in source.name for session in running_sessions)
            if self._cache.has_read(source, ended=ended, since=self._since):
                self._unchanged_count += 1
            else:
                yield source, ReadOptions(self._ledger.config, ended, should_include)

    def _process_result(self, source: ScanSource, result: SourceResult, *, ended: bool, is_explicit: bool) -> None:
        if result.unsupported_client:
            self._unrecognized_count += 1
            self._read_errors.append(f"{source.name}: a {result.unsupported_client} transcript, which is not supported")
            return
        if not result.is_supported:
            result = self._read_receipts(source.name)._replace(read_errors=result.read_errors)
        if not result.is_supported:
            is_json_lines = source.name.endswith((".jsonl", COMPRESSED_SUFFIX))
            self._unrecognized_count += is_json_lines
            # A directory may contain unrelated files, so name only an explicit path or a corrupt transcript.
            if is_explicit or (result.read_errors and is_json_lines):
                message = f"{source.name}: not a transcript or a receipts file, which have one JSON object on each line"
                self._read_errors += result.read_errors or [message]
        elif not result.is_included:
            self._excluded_count += 1
        else:
            self._read_errors += result.read_errors
            entries = [entry for entry in result.entries if entry["ts"] >= self._since]
            self._pending_sessions.append(SessionEntries(entries, result.alternative_ids))
            self._pending_count += len(entries)
            if result.log and not self._dry_run:
                self._pending_logs.append(result.log)
                self._pending_call_count += len(result.log.calls)
            ended = ended and not result.is_running
            self._mark_read(source, ended=ended, is_valid=not result.read_errors)
            self._covered_sources |= dict.fromkeys(result.covered_sources, ended)

    def _read_receipts(self, path: str) -> SourceResult:
        self._flush_entries()  # the receipts may reference pending entries
        return read_failed_receipts(self._ledger, path, lambda error_id: bool(self._find_stored_ids([error_id])))

    def _mark_read(self, source: ScanSource, *, ended: bool, is_valid: bool = True) -> None:
        self._read_count += 1
        self._read_bytes += source.size
        if is_valid:
            self._cache.mark_read(source, ended=ended, since=self._since)

    def _flush_sessions(self) -> None:
        """Write the pending entries, then the outcomes of the fixes that their sessions applied."""
        self._flush_entries()
        score_fixes(self._ledger, self._pending_logs)
        self._pending_logs, self._pending_call_count = [], 0

    def _flush_entries(self) -> None:
        """Write the pending entries, unless this is a dry run, and count the new ones."""
        entries = self._reconciler.reconcile_sessions(self._pending_sessions)
        lines = list(filter(None, map(self._validate_entry, entries)))
        self._pending_sessions, self._pending_count = [], 0
        if not lines:
            return
        error_ids = {line["error_id"] for line in lines} - self._found_ids
        if self._dry_run:
            new_ids = error_ids - self._find_stored_ids(error_ids)
        else:
            new_ids = set(self._ledger.add_entries(lines).new_error_ids)
            self._reconciler.write_corrections()
        self._found_ids |= error_ids
        self._ids_with_hint.update(line["error_id"] for line in lines if "hint" in line)
        for line in lines:
            if line["error_id"] in new_ids:
                new_ids.remove(line["error_id"])
                self._count_new_entry(line)

    def _validate_entry(self, entry: ErrorEntry) -> ErrorEntry | None:
        """Return the line for `entry`. Report an invalid entry and return None, so that it does not fail the batch."""
        try:
            return build_error_line(entry, self._ledger.config)
        except InvalidInput as error:
            self._read_errors.append(f"{entry.get('evidence', ['?'])[0]}: {error}")
            return None

    def _find_stored_ids(self, error_ids: Iterable[str]) -> set[str]:
        if not self._ledger.store.file.exists():
            return set()
        return self._ledger.store.read_index(lambda reader: reader.find_existing_ids(map(str, error_ids)))

    def _count_new_entry(self, entry: ErrorEntry) -> None:
        provider = self._ledger.config.normalize_provider(entry.get("provider", ""))
        usage_fingerprint = None
        if self._dry_run and entry.get("provisional"):
            usage_fingerprint = compute_entry_fingerprint(entry, provider)
            self._usage_error_sessions[usage_fingerprint].update(filter(None, [entry.get("session")]))
        self._hint_count += "hint" in entry
        is_silent = entry["signal_source"] == "silent"
        self._new_errors.append(
            _NewError(
                entry["error_id"], provider, entry.get("client", ""), entry["category"], is_silent, usage_fingerprint
            )
        )
        if len(self._examples) < _MAX_EXAMPLE_COUNT:
            self._examples.setdefault(compute_entry_fingerprint(entry, provider), entry)

    def _predict_hidden_fingerprints(self) -> set[str]:
        """Return the fingerprints of the new usage errors that the index would not list."""
        hidden = {key: sessions for key, sessions in self._usage_error_sessions.items() if len(sessions) < 2}
        if not (hidden and self._ledger.exists()):
            return set(hidden)
        history = self._ledger.store.read_index(
            lambda reader: {key: select_usage_error_history(reader, key) for key in hidden}
        )
        return {
            key for key, (is_listed, sessions) in history.items() if not is_listed and len(sessions | hidden[key]) < 2
        }

    def _build_report(self, paths: list[str]) -> ScanReport:
        errors = self._new_errors
        if self._dry_run:
            hidden = self._predict_hidden_fingerprints()
            errors = [error._replace(provider=None) if error.usage_fingerprint in hidden else error for error in errors]
        elif errors:
            # The index decides what `retro` shows: another line may name the provider, or confirm a usage error.
            errors = self._ledger.store.read_index(
                lambda reader: [
                    error._replace(provider=select_listed_provider(reader, error.error_id))
                    for error in self._new_errors
                ]
            )
        category_counts: dict[str, Counter[str]] = defaultdict(Counter)
        silent_counts: Counter[str] = Counter()
        for error in errors:
            if error.provider is not None:
                category_counts[error.provider][error.category] += 1
                silent_counts[error.provider] += error.is_silent
        return ScanReport(
            searched_paths=paths,
            workspace=self._workspace,
            read=self._read_count,
            read_bytes=self._read_bytes,
            unchanged=self._unchanged_count,
            elsewhere=self._excluded_count,
            unrecognized=self._unrecognized_count,
            found=len(self._found_ids),
            added=len(errors),
            provisional=sum(error.provider is None for error in errors),
            hints=self._hint_count,
            learned=[] if self._dry_run else list_learned_problems(self._ledger.store, self._ids_with_hint),
            by_provider=category_counts,
            clients=sorted({error.client for error in errors if error.provider == "" and error.client}),
            silent=silent_counts,
            examples=list(self._examples.values()),
            problems=self._read_errors,
        )
