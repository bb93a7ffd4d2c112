"""Append entries that have their own ids: captured and imported errors, and lines from another ledger."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from error_ledger.config import Config
from error_ledger.core.entries import JsonObject, LedgerLine, get_kind
from error_ledger.core.fold import adds_information
from error_ledger.core.jsonl import ParseFailure, get_line_identity, normalize_line, parse_line
from error_ledger.exceptions import IndexNotReady, InvalidInput
from error_ledger.operations.normalization import (
    ASSIGNED_FIELDS,
    create_line,
    normalize_fields,
    normalize_timestamp,
    read_ci_context,
    validate_resolution_status,
)
from error_ledger.schema import ERROR_FIELDS
from error_ledger.store.clock_skew import get_receipt_order_fields
from error_ledger.store.index.reader import ALIAS_LINES_KEY, IndexReader
from error_ledger.store.known_secrets import apply_stored_redactions
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import Store
from error_ledger.utils.named_tuple import NamedTuple

if TYPE_CHECKING:
    from error_ledger.operations.linking import NameCache

_BATCH_SIZE = 2000


class _CapturedLine(SanitizedLine):
    """An error line that this call created, and that no other ledger has."""

    __slots__ = ()


class AddResult(NamedTuple):
    written: int
    skipped: int
    # The errors that were not in the index before the call.
    new_error_ids: list[str]
    # By error id, the recurrence of each new error that was linked to a named problem.
    linked_names: dict[str, str]


def build_error_line(entry: Mapping[str, Any], config: Config) -> LedgerLine:
    """Build the line for an entry that has its own `error_id` and `ts`. Raise InvalidInput if it is invalid."""
    fields = normalize_fields({name: value for name, value in entry.items() if name not in ASSIGNED_FIELDS}, config)
    for name in ("error_id", "ts", "what", "category", "signal_source"):
        if not (entry if name in ASSIGNED_FIELDS else fields).get(name):
            raise InvalidInput(f"{name} is missing.")
    fields["resolution_status"] = validate_resolution_status(fields.get("resolution"), fields.get("resolution_status"))
    header = create_line("error", error_id=str(entry["error_id"]), ts=normalize_timestamp("ts", entry["ts"]))
    return cast("LedgerLine", {**header, **{name: fields[name] for name in ERROR_FIELDS if name in fields}, **fields})


def add_entries(
    store: Store, entries: Iterable[Mapping[str, Any]], recalled_names: Mapping[str, str] | None = None
) -> AddResult:
    """Append captured or imported errors, and lines from another ledger, except those that add no information.

    An entry with a `line_id` is a line that a ledger has stored, and keeps its values. Any other is a new error.
    """
    written_count, skipped_count, new_error_ids = 0, 0, []
    linked_names: dict[str, str] = {}
    remaining_entries = iter(entries)
    seen_id_hashes: set[int] = set()
    name_cache: NameCache = {(what,): name for what, name in (recalled_names or {}).items()}
    while batch := _sanitize_entries(islice(remaining_entries, _BATCH_SIZE), store):
        error_ids = {_get_lookup_key(sanitized.line) for sanitized in batch}
        # The lines that this call has written need indexing only if their ids occur again.
        allow_stale = bool(seen_id_hashes) and seen_id_hashes.isdisjoint(map(hash, error_ids))
        lines_by_id = read_stored_lines(store, error_ids, None, allow_stale=allow_stale)
        seen_id_hashes.update(map(hash, error_ids))
        new_lines = _select_new_lines(_link_captured_errors(store, batch, lines_by_id, name_cache), lines_by_id)
        _write_lines(store, new_lines)
        for line in (sanitized.line for sanitized in new_lines):
            if get_kind(line) == "error" and line is lines_by_id[line["error_id"]][0]:
                new_error_ids.append(line["error_id"])
                if line.get("linked_by") and line.get("recurrence"):
                    linked_names[line["error_id"]] = line["recurrence"]
        written_count += len(new_lines)
        skipped_count += len(batch) - len(new_lines)
    return AddResult(written_count, skipped_count, new_error_ids, linked_names)


def _select_new_lines(candidates: list[SanitizedLine], lines_by_id: dict[str, list[LedgerLine]]) -> list[SanitizedLine]:
    """Return the `candidates` that add information, and append each to its list in `lines_by_id`."""
    new_lines = []
    for candidate in candidates:
        earlier_lines = lines_by_id[_get_lookup_key(candidate.line)]
        sanitized = apply_stored_redactions(candidate, earlier_lines)
        if adds_information(sanitized.line, earlier_lines):
            earlier_lines.append(sanitized.line)
            new_lines.append(sanitized)
    return new_lines


def _link_captured_errors(
    store: Store, batch: list[SanitizedLine], lines_by_id: dict[str, list[LedgerLine]], name_cache: NameCache
) -> list[SanitizedLine]:
    """Return `batch` with links on its new captured errors. A line from another ledger must stay unchanged."""
    new_lines = [line for line in batch if isinstance(line, _CapturedLine) and not lines_by_id[line.line["error_id"]]]
    if not new_lines:
        return batch
    from error_ledger.operations.linking import link_new_lines  # noqa: PLC0415

    linked_lines = dict(zip(map(id, new_lines), link_new_lines(store, [*new_lines], name_cache), strict=True))
    return [linked_lines.get(id(line), line) for line in batch]


def _write_lines(store: Store, lines: list[SanitizedLine]) -> None:
    """Append `lines`, and apply the purge lines among them."""
    purge_lines = [sanitized for sanitized in lines if get_kind(sanitized.line) == "purge"]
    purged_ids = {sanitized.line["error_id"] for sanitized in purge_lines}
    if other_lines := [sanitized for sanitized in lines if sanitized.line.get("error_id") not in purged_ids]:
        store.file.append(other_lines)
    if purge_lines:
        from error_ledger.store.purge import purge_errors  # noqa: PLC0415

        purge_errors(store, purged_ids, purge_lines)


def sanitize_lines(lines: Sequence[LedgerLine]) -> list[SanitizedLine]:
    """Return `SanitizedLine(line)` for each of `lines`. Only those that may contain a secret are redacted."""
    clean_lines = SanitizedLine.from_clean_lines(cast("Sequence[JsonObject]", lines))
    return [clean_line or SanitizedLine(line) for line, clean_line in zip(lines, clean_lines, strict=True)]


def _sanitize_entries(entries: Iterable[Mapping[str, Any]], store: Store) -> list[SanitizedLine]:
    lines = [_convert_entry(entry, store) for entry in entries]
    stored_lines = iter(sanitize_lines([line for line in lines if not isinstance(line, SanitizedLine)]))
    return [line if isinstance(line, SanitizedLine) else next(stored_lines) for line in lines]


def _convert_entry(entry: Mapping[str, Any], store: Store) -> SanitizedLine | LedgerLine:
    """Return a new error as a sanitized line, and a line that a ledger has stored as a validated one."""
    if "line_id" not in entry and entry.get("kind", "error") == "error":
        # History and tables describe other runs than this CI job.
        ci_context = read_ci_context(entry) if entry.get("source") in ("run", "hook", "python") else {}
        error_line = build_error_line({**entry, **ci_context}, store.config)
        error_line = {**error_line, **get_receipt_order_fields(store, error_line)}
        return _CapturedLine(error_line)
    line = normalize_line(entry)
    if isinstance(line, ParseFailure):
        raise InvalidInput(f"The line cannot be read: {line.reason}.")
    # The identity is computed first, so that redaction cannot make the line look new.
    return line | {"line_id": get_line_identity(line)}


def _get_lookup_key(line: LedgerLine) -> str:
    """Return the key under which the index stores `line`."""
    return ALIAS_LINES_KEY if get_kind(line) == "alias" else str(line["error_id"])


def read_stored_lines(
    store: Store,
    error_ids: set[str],
    max_backlog: int | None,
    *,
    allow_stale: bool = False,
    scan_if_stale: bool = False,
) -> dict[str, list[LedgerLine]]:
    """Return the stored lines of each id. If the index is not ready, scan the file or return only purge lines."""

    def read_from_index(reader: IndexReader, is_stale: bool = False) -> dict[str, list[LedgerLine]]:
        existing_ids = reader.find_existing_ids(error_ids)
        lines_by_id = {
            error_id: reader.read_lines(error_id) if error_id in existing_ids else [] for error_id in error_ids
        }
        for line in [] if is_stale else reader.read_unindexed_lines():
            lines_by_id.get(_get_lookup_key(line), []).append(line)
        return lines_by_id

    try:
        stale_result = store.index.read_stale(lambda reader: read_from_index(reader, True)) if allow_stale else None
        return stale_result or store.read_index(read_from_index, max_backlog=max_backlog, defer_captures=True)
    except IndexNotReady:
        if scan_if_stale:
            return {error_id: _scan_lines(store, error_id) for error_id in error_ids}
        # Appending a duplicate line is harmless, but a purged error must not be appended again.
        from error_ledger.store.purge import read_purge_lines  # noqa: PLC0415

        purge_lines = read_purge_lines(store)
        return {error_id: [line for line in purge_lines if line["error_id"] == error_id] for error_id in error_ids}


def _scan_lines(store: Store, error_id: str) -> list[LedgerLine]:
    """Return the lines about `error_id` without the index."""
    from error_ledger.store.index.keyword_search import find_lines_containing  # noqa: PLC0415

    with store.file.open_snapshot() as snapshot:
        lines = [parse_line(raw) for _, raw in find_lines_containing(snapshot, error_id.encode(), snapshot.size)]
    return [line for line in lines if isinstance(line, dict) and line.get("error_id") == error_id]
