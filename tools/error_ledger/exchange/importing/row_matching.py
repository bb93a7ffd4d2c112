"""Finds the stored error that an edited table row describes. Ids cannot be used, since they depend on the cells."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import batched, islice
from typing import NamedTuple

from error_ledger.core.entries import LedgerLine
from error_ledger.core.fold import fold_lines
from error_ledger.core.ids import derive_error_id
from error_ledger.exchange.importing.staging import StagedRow
from error_ledger.exchange.tables.aliases import MUTABLE_COLUMNS, normalize_name
from error_ledger.operations.ingestion import sanitize_lines
from error_ledger.schema import LINE_SCHEMAS
from error_ledger.store.imported_rows import compute_match_key, find_imported_errors
from error_ledger.store.index.exchange_queries import has_indexed_lines
from error_ledger.store.index.reader import IndexReader

# Rows with one match key differ if both have one of these, or the same extra column, with different values.
_CONTEXT_FIELDS = ("provider", "client", "model", "chain_step", "domain", "stage", "stop_reason", "evidence")
_BATCH_ROWS = 2000


class _RowSignature(NamedTuple):
    error_id: str
    keys: list[int]
    resolution: str | None
    context: dict[str, str]


def match_rows(reader: IndexReader, ledger_path: str, staged_rows: Iterable[StagedRow]) -> dict[str, str]:
    """Map the id of each edited row to the id to store it under. Each stored error matches at most one row."""
    if not has_indexed_lines(reader):
        return {}
    matches: dict[str, str] = {}
    claimed_ids: set[str] = set()
    ids_by_key: dict[int, list[str]] = {}
    rows: dict[str, _RowSignature] = {}
    unfixed_ids: dict[str, str] = {}
    # By file index: the stored ids of rows without a fix, and the ids of rows that are not stored.
    stored_unfixed_ids: dict[int, set[str]] = defaultdict(set)
    new_row_ids: dict[int, list[str]] = defaultdict(list)
    for batch in batched(staged_rows, _BATCH_ROWS, strict=False):
        new_batch_rows = []
        for staged_row in batch:
            if not (origin := staged_row.origin):
                continue
            error_id = staged_row.line["error_id"]
            if existing_ids := reader.find_existing_ids({error_id, origin.literal_id or error_id}):
                claimed_ids |= existing_ids
                if error_id not in existing_ids:
                    matches[error_id] = existing_ids.pop()
                elif "resolution" not in staged_row.line:
                    stored_unfixed_ids[staged_row.file_index].add(error_id)
                    # An earlier release may have stored the non-fix as a fix.
                    if "imported_resolution" in staged_row.line and error_id != origin.literal_id:
                        matches[error_id] = error_id
                continue
            new_row_ids[staged_row.file_index].append(error_id)
            new_batch_rows.append((staged_row.line, origin.utc_ts))
            if origin.unfixed_id and reader.find_existing_ids([origin.unfixed_id]):
                unfixed_ids[error_id] = origin.unfixed_id
        if new_batch_rows:
            rows |= _select_candidate_rows(reader, ledger_path, new_batch_rows, ids_by_key)
    stored_rows = list(_read_stored_rows(reader, rows.values(), ids_by_key, claimed_ids))
    # Among equal rows, first match each to the error that already has its fix.
    matches.update(_pair_rows(list(rows.values()), stored_rows, claimed_ids, lambda row: row.resolution))
    for file_index, stored_ids in stored_unfixed_ids.items():
        new_rows = [rows[row_id] for row_id in new_row_ids[file_index] if row_id in rows and row_id not in matches]
        matches |= _reassign_filled_errors(reader, new_rows, stored_ids, ids_by_key, claimed_ids)
    unmatched_rows = [row for row in rows.values() if row.error_id not in matches]
    matches.update(_pair_rows(unmatched_rows, stored_rows, claimed_ids, lambda _: None))
    return matches | _match_by_unfixed_id(unfixed_ids, matches, claimed_ids)


def _match_by_unfixed_id(unfixed_ids: dict[str, str], matches: dict[str, str], claimed_ids: set[str]) -> dict[str, str]:
    """Match rows by `unfixed_ids`. A purged error has no text to compare, and a new Fix cell must not restore it."""
    new_matches = {}
    for error_id, stored_id in unfixed_ids.items():
        if error_id not in matches and stored_id not in claimed_ids:
            new_matches[error_id] = stored_id
            claimed_ids.add(stored_id)
    return new_matches


def _reassign_filled_errors(
    reader: IndexReader,
    new_rows: list[_RowSignature],
    stored_ids: set[str],
    ids_by_key: dict[int, list[str]],
    claimed_ids: set[str],
) -> dict[str, str]:
    """Match each of `stored_ids` to the row that has its fix, and give the unfixed row with that id another id."""
    filled_rows = [row for row in new_rows if row.resolution]
    stored_rows = [
        row for row in _read_stored_rows(reader, filled_rows, ids_by_key, set()) if row.error_id in stored_ids
    ]
    matches = {}
    for row_id, stored_id in _pair_rows(filled_rows, stored_rows, set(), lambda row: row.resolution):
        matches[row_id], matches[stored_id] = stored_id, _claim_alternate_id(stored_id, claimed_ids)
    return matches


def _claim_alternate_id(error_id: str, claimed_ids: set[str]) -> str:
    """Claim the first unclaimed id of a deterministic sequence, so that a repeated import chooses the same one."""
    while error_id in claimed_ids:
        error_id = derive_error_id("import", "alternate", error_id)
    claimed_ids.add(error_id)
    return error_id


def _select_candidate_rows(
    reader: IndexReader,
    ledger_path: str,
    new_rows: list[tuple[LedgerLine, str | None]],
    ids_by_key: dict[int, list[str]],
) -> dict[str, _RowSignature]:
    """Return by id the `new_rows`, pairs of a line and its `utc_ts`, that have the key of a stored error.

    Add the ids of those errors to `ids_by_key`.
    """
    keyed_lines = []
    for sanitized, (_, utc_ts) in zip(sanitize_lines([line for line, _ in new_rows]), new_rows, strict=True):
        line = sanitized.line
        timestamps = [None] if line.get("undated") else dict.fromkeys([line["ts"], utc_ts])
        keyed_lines.append((line, [compute_match_key(line, timestamp) for timestamp in timestamps]))
    ids_by_key |= find_imported_errors(
        reader, ledger_path, {key for _, keys in keyed_lines for key in keys if key not in ids_by_key}
    )
    return {
        line["error_id"]: _RowSignature(line["error_id"], stored_keys, line.get("resolution"), _get_context(line))
        for line, keys in keyed_lines
        if (stored_keys := [key for key in keys if key in ids_by_key])
    }


def _get_context(line: LedgerLine) -> dict[str, str]:
    context = {name: str(value) for name in _CONTEXT_FIELDS if (value := line.get(name))}
    if "evidence" in context:
        context["evidence"] = line["evidence"][0]
    extra_names = line.keys() - LINE_SCHEMAS["error"].fields.keys() - {"undated"}
    return context | {
        normalize_name(name): str(line.get(name)) for name in extra_names if normalize_name(name) not in MUTABLE_COLUMNS
    }


def _read_stored_rows(
    reader: IndexReader, rows: Iterable[_RowSignature], ids_by_key: dict[int, list[str]], claimed_ids: set[str]
) -> Iterator[_RowSignature]:
    for key in dict.fromkeys(key for row in rows for key in row.keys):
        for error_id in ids_by_key[key]:
            if error_id not in claimed_ids:
                for error in islice(fold_lines(reader.read_lines(error_id)), 1):
                    yield _RowSignature(error_id, [key], error.entry.get("resolution"), _get_context(error.history[0]))


def _pair_rows(
    rows: list[_RowSignature],
    stored_rows: list[_RowSignature],
    claimed_ids: set[str],
    get_group: Callable[[_RowSignature], Hashable],
) -> Iterator[tuple[str, str]]:
    """Yield (row id, stored id) for rows of one key and group whose shared context fields are equal."""
    buckets: dict[Hashable, dict[frozenset[str], list[_RowSignature]]] = defaultdict(lambda: defaultdict(list))
    for stored_row in stored_rows:
        buckets[stored_row.keys[0], get_group(stored_row)][frozenset(stored_row.context)].append(stored_row)
    # One hash table for each set of shared fields keeps matching linear when many rows have the same symptom.
    tables: dict[Hashable, dict[Hashable, deque[str]]] = {}

    def pop_candidates(row: _RowSignature) -> Iterator[str]:
        for bucket in ((key, get_group(row)) for key in row.keys):
            for names, members in buckets[bucket].items():
                shared_names = tuple(sorted(names & row.context.keys()))
                if (table := tables.get((bucket, names, shared_names))) is None:
                    table = tables[bucket, names, shared_names] = defaultdict(deque)
                    for member in members:
                        table[tuple(map(member.context.get, shared_names))].append(member.error_id)
                queue = table[tuple(map(row.context.get, shared_names))]
                while queue:
                    yield queue.popleft()

    for row in rows:
        if stored_id := next((error_id for error_id in pop_candidates(row) if error_id not in claimed_ids), None):
            claimed_ids.add(stored_id)
            yield row.error_id, stored_id
