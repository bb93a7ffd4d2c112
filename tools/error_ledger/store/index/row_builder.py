"""Convert ledger lines to index rows. This needs no database, so it can run in worker processes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, count, islice
from typing import Any

import orjson

from error_ledger.config import Config
from error_ledger.core.audience import requires_review
from error_ledger.core.entries import ErrorEntry, LedgerLine, get_kind
from error_ledger.core.fold import (
    ORIGIN_HINT,
    ORIGIN_RECOVERY,
    ErrorState,
    FixAttempt,
    fold_lines,
    get_hint_attempt,
    get_initial_fix_attempts,
    get_line_micros,
    is_undated,
    list_unrelated_problems,
)
from error_ledger.core.ids import derive_fix_id
from error_ledger.core.line_blocks import LineBlock, parse_block
from error_ledger.core.line_columns import LineColumns
from error_ledger.core.mutes import MUTING_STATUSES, find_mute_decision
from error_ledger.core.problems import GENERIC_PREFIX
from error_ledger.store.index.entry_fingerprint import compute_entry_fingerprint
from error_ledger.store.index.keyword_search import get_searchable_text, has_escaped_text
from error_ledger.store.index.reader import ALIAS_LINES_KEY, parse_indexed_line
from error_ledger.store.index.tables import (
    DETAIL_COLUMNS,
    compute_named_problem_key,
    compute_row_key,
    compute_unnamed_problem_key,
    normalize_problem_name,
)
from error_ledger.store.sanitization import redact_stored_lines
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import is_valid_timestamp, parse_micros

# An attempt from ORIGIN_RECOVERY on needs no guard columns.
_WRITTEN_ATTEMPTS = "fix_attempts (id, ordinal, problem, fix, fix_text, ts, worked, origin, status, reported_at)"
_INSERT_TARGETS = (
    "states",
    "lines",
    "escaped_lines",
    "facets",
    "problems",
    "fix_attempts",
    _WRITTEN_ATTEMPTS,
    "fix_texts",
)
_FACET_FIELDS = ("provider", "category", "signal_source", "resolution_status", "client")
_MAX_PREDICTION_COUNT = 100_000
# SQLite stores NaN as NULL, and Python binds it several times faster than None.
_NULL = float("nan")
# A line's offset, length and bytes.
type LocatedLine = tuple[int, int, bytes]
type _History = list[LedgerLine]


def build_problem_row(name: str | None, problem: int) -> tuple[int, str | None, str | None, str | None]:
    normalized_name = name and normalize_problem_name(name)
    return problem, name, normalized_name, normalized_name and normalized_name[::-1]


def _parse_retry_at(retry_at: object) -> int | None:
    return parse_micros(retry_at) if isinstance(retry_at, str) and is_valid_timestamp(retry_at) else None


@lru_cache(4096)
def _requires_review_cached(text: str) -> bool:
    return requires_review([text])


def _build_hint_guard_columns(entry: ErrorEntry, *, can_agree: bool) -> tuple[float, ...]:
    """Return the `requires_review`, `session` and `project` columns for the entry's hint."""
    values = (entry.get("session") if can_agree else None, entry.get("project"))
    return +_requires_review_cached("\n".join(entry["hint"])), *(
        compute_row_key(value) if value else _NULL for value in values
    )


def _build_optional_columns(columns: LineColumns[LedgerLine], histories: Sequence[_History]) -> dict[str, list[Any]]:
    """Return the columns of `errors` that have defaults. `histories` is empty if each error has one line."""
    entries, names = columns.lines, columns.names
    optional_columns = {name: columns[name] for name in names.intersection(("recurrence", *DETAIL_COLUMNS))}
    if "retry_at" in names:
        optional_columns["retry_at"] = list(map(_parse_retry_at, columns["retry_at"]))
    if "undated" in names or "source" in names:
        optional_columns["undated"] = [+is_undated(entry) for entry in entries]
    if "provisional" in names:
        optional_columns["provisional"] = [1 if value else 0 for value in columns["provisional"]]
    if "earlier_receipts" in names:
        optional_columns["earlier_receipts"] = list(map(_encode_list, columns["earlier_receipts"]))
    if histories:
        optional_columns["unrelated"] = [_encode_list(list_unrelated_problems(history)) for history in histories]
    if histories or not set(columns["resolution_status"]).isdisjoint(MUTING_STATUSES):
        decisions = list(map(find_mute_decision, entries, histories or [[entry] for entry in entries], strict=True))
        optional_columns["decided_at"] = [decision and decision.sort_time for decision in decisions]
        optional_columns["muted_until"] = [decision and decision.until for decision in decisions]
    return {name: [_NULL if value is None else value for value in column] for name, column in optional_columns.items()}


def _encode_list(values: list[str] | None) -> bytes | None:
    return orjson.dumps(values) if values else None


class RowBatch(NamedTuple):
    # Only the columns that the batch uses: most ledgers use few, and binding each one takes time.
    error_columns: dict[str, list[Any]]
    # The rows of the other tables, by the target of their INSERT.
    rows: dict[str, list[tuple[Any, ...]]]
    corrupt_line_count: int = 0
    newer_line_count: int = 0


class RowBuilder:
    def __init__(self, config: Config, aliases: dict[str, str]) -> None:
        self._config = config
        self._aliases = aliases
        self._rows: dict[str, list[tuple[Any, ...]]] = {}
        self._named_problem_by_fingerprint: dict[str, int] = {}
        # Each of these adds its row on a cache miss.
        self._intern_facet = lru_cache(16_384)(self._add_facet)
        self._intern_problem = lru_cache(65_536)(self._add_problem)
        self._intern_fix_text = lru_cache(32_768)(self._add_fix_text)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowBuilder, (self._config, self._aliases)

    def build_line_rows(self, block: LineBlock) -> RowBatch:
        """Build rows for each error line, assuming that it is its error's only line. The indexer refolds the others."""
        rows = self._rows = {target: [] for target in _INSERT_TARGETS}
        offsets, raw_lines, columns, failures = parse_block(block)
        lengths = list(map(len, raw_lines))
        if redacted_lines := redact_stored_lines(columns):
            columns = LineColumns([redacted_lines.get(index, line) for index, line in enumerate(columns.lines)])
        lines = columns.lines
        for index in compress(count(), map(has_escaped_text, raw_lines)):
            rows["escaped_lines"].append((offsets[index], lengths[index], get_searchable_text(lines[index])))
        single_line_flags = [True] * len(lines)
        if set(columns["kind"]) - {"error", None}:
            keys = [ALIAS_LINES_KEY if get_kind(line) == "alias" else line["error_id"] for line in lines]
            updated_keys = {key for key, line in zip(keys, lines, strict=True) if get_kind(line) != "error"}
            single_line_flags = [key not in updated_keys for key in keys]
            rows["lines"] = [row for row in zip(offsets, lengths, keys, strict=True) if row[2] in updated_keys]
        # Readers use a state instead of the ledger's bytes, so they do not need to redact.
        rows["states"] = [
            (offsets[index], orjson.dumps(line)) for index, line in redacted_lines.items() if single_line_flags[index]
        ]
        error_columns = self._add_errors(
            list(compress(offsets, single_line_flags)),
            list(compress(lengths, single_line_flags)),
            columns.select_lines(single_line_flags),
        )
        newer_line_count = sum(failure.is_newer_format for failure in failures)
        return RowBatch(error_columns, rows, len(failures) - newer_line_count, newer_line_count)

    def build_history_rows(self, histories: list[list[LocatedLine]]) -> RowBatch:
        """Fold each of `histories`, the lines of one error_id, and build rows for the resulting errors."""
        rows = self._rows = {target: [] for target in _INSERT_TARGETS}
        stored_lines = [parse_indexed_line(raw) for history in histories for _, _, raw in history]
        redacted_lines = redact_stored_lines(LineColumns(stored_lines))
        remaining_lines = map(redacted_lines.get, count(), stored_lines)
        offsets, lengths, errors = [], [], []
        for history in histories:
            lines = list(islice(remaining_lines, len(history)))
            for error in fold_lines(lines):
                if not error.retracted:
                    offset, length, _ = history[lines.index(error.history[0])]
                    offsets.append(offset)
                    lengths.append(length)
                    errors.append(error)
                    rows["states"].append((offset, orjson.dumps(error.entry)))
        return RowBatch(
            self._add_errors(offsets, lengths, LineColumns([error.entry for error in errors]), errors), rows
        )

    def _add_errors(
        self, offsets: list[int], lengths: list[int], columns: LineColumns[Any], errors: Sequence[ErrorState] = ()
    ) -> dict[str, list[Any]]:
        """Add the rows that the entries refer to, and return their columns. `errors` is empty if each has one line."""
        entries = columns.lines
        timestamps = list(map(parse_micros, columns["ts"]))
        facets = list(map(self._intern_facet, *(columns[name] for name in _FACET_FIELDS), strict=True))
        fingerprints = list(map(compute_entry_fingerprint, entries, [provider for _, provider in facets], strict=True))
        attempts = [error.fix_attempts for error in errors] or list(
            map(get_initial_fix_attempts, entries, timestamps, strict=True)
        )
        problems = list(map(self._assign_problem, entries, fingerprints, attempts, strict=True))
        return {
            "id": offsets,
            "length": lengths,
            "error_id": columns["error_id"],
            "ts": timestamps,
            "facet": [facet for facet, _ in facets],
            "problem": problems,
            "fingerprint": fingerprints,
            "fixed_at": list(map(self._add_attempts, offsets, entries, problems, fingerprints, attempts, strict=True)),
            **_build_optional_columns(columns, [error.history for error in errors]),
        }

    def _assign_problem(self, entry: ErrorEntry, fingerprint: str, attempts: list[FixAttempt]) -> int:
        is_generic = fingerprint[0] == GENERIC_PREFIX
        if name := entry.get("recurrence"):
            problem = self._intern_problem(name)
            if not is_generic and len(self._named_problem_by_fingerprint) < _MAX_PREDICTION_COUNT:
                self._named_problem_by_fingerprint[fingerprint] = problem
            return problem
        # A fix for one "Exit code 1" does not apply to another, so a generic error with a fix is a separate problem.
        is_isolated = is_generic and any(attempt.origin >= ORIGIN_RECOVERY for attempt in attempts)
        problem = self._intern_problem(None, f"{fingerprint} {entry['error_id']}" if is_isolated else fingerprint)
        # A prediction, which `assign_unnamed_errors` verifies. A correct one avoids moving the row.
        return self._named_problem_by_fingerprint.get(fingerprint, problem)

    def _add_attempts(
        self, offset: int, entry: ErrorEntry, problem: int, fingerprint: str, attempts: list[FixAttempt]
    ) -> float:
        """Add the rows of `attempts` and of the entry's hint. Return the time at which a written fix first worked."""
        if entry.get("hint"):
            attempts = [*attempts, get_hint_attempt(entry, get_line_micros(entry))]
        fixed_at: float = _NULL
        for ordinal, (text, reported_at, sort_time, worked, status, origin) in enumerate(attempts):
            fix_id, fix_text_id = self._intern_fix_text(text)
            row = (offset, ordinal, problem, fix_id, fix_text_id, sort_time, +worked, origin, status, reported_at)
            if origin >= ORIGIN_RECOVERY:
                self._rows[_WRITTEN_ATTEMPTS].append(row)
                if worked and fixed_at is _NULL:
                    fixed_at = reported_at
            elif origin == ORIGIN_HINT:
                # Hints for a text such as "Exit code 1" may concern different problems, so they never agree.
                can_agree = bool(entry.get("recurrence")) or fingerprint[0] != GENERIC_PREFIX
                self._rows["fix_attempts"].append(row + _build_hint_guard_columns(entry, can_agree=can_agree))
            else:
                self._rows["fix_attempts"].append((*row, +_requires_review_cached(text), _NULL, _NULL))
        return fixed_at

    def _add_facet(
        self, provider: str | None, category: str, signal_source: str, status: str, client: str | None
    ) -> tuple[int, str]:
        provider = self._config.normalize_provider(provider or "")
        values = (provider, category, signal_source, status, "" if provider else client or "")
        facet = compute_row_key(repr(values))
        self._rows["facets"].append((facet, *values))
        return facet, provider

    def _add_problem(self, name: str | None, fingerprint: str = "") -> int:
        name = name and self._aliases.get(name, name)
        problem = compute_named_problem_key(name) if name else compute_unnamed_problem_key(fingerprint)
        self._rows["problems"].append(build_problem_row(name, problem))
        return problem

    def _add_fix_text(self, text: str) -> tuple[str, int]:
        fix_id, fix_text_id = derive_fix_id(text), compute_row_key(text)
        self._rows["fix_texts"].append((fix_text_id, text))
        return fix_id, fix_text_id
