"""Mute and unmute problems, and separate an error from a problem that it was wrongly matched to."""

import time
from collections.abc import Sequence
from datetime import date

from error_ledger.core.entries import LedgerLine
from error_ledger.core.problems import Problem
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.operations.lookup import find_error, find_problem_key, find_problem_keys, resolve_error_id
from error_ledger.operations.merging import build_naming_lines, generate_name
from error_ledger.operations.row_updates import UNLINK_FIELDS, append_lines, build_row_update
from error_ledger.operations.updates import UpdateResult, append_updates, find_active_error
from error_ledger.store.index import identity_queries
from error_ledger.store.index.entry_fingerprint import compute_entry_fingerprint
from error_ledger.store.index.error_queries import get_problem_name
from error_ledger.store.index.exclusions import has_authored_variant
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.store import Store
from error_ledger.utils.timestamps import (
    format_micros,
    format_timestamp,
    get_current_micros,
    is_valid_timestamp,
    parse_future_time,
)


def mute_problems(store: Store, references: Sequence[str], until: str | date | None) -> list[Problem]:
    changes: LedgerLine = {"muted": True}
    if until is not None:
        expiry = parse_future_time(str(until))
        if expiry.timestamp() <= time.time() or not is_valid_timestamp(expiry.isoformat()):
            raise InvalidInput(t"{Parameter('until')} must be between now and the year 9999, and is {until}.")
        changes["muted_until"] = format_timestamp(expiry)
    return _append_decisions(store, references, changes)


def unmute_problems(store: Store, references: Sequence[str]) -> list[Problem]:
    return _append_decisions(store, references, {"muted": False})


def _append_decisions(store: Store, references: Sequence[str], changes: LedgerLine) -> list[Problem]:
    if not references:
        raise InvalidInput("Pass the id or name of a problem.")

    def build_line(reader: IndexReader, key: int) -> LedgerLine:
        line = build_row_update(reader, identity_queries.find_anchor_row(reader, key), changes)
        # Another machine's clock may be ahead, and this decision must follow those that its writer saw.
        if (last_micros := identity_queries.get_last_decision_time(reader, key)) > get_current_micros():
            line["after_ts"] = format_micros(last_micros)
        return line

    append_lines(
        store,
        store.read_index(lambda reader: [build_line(reader, key) for key in find_problem_keys(reader, references)]),
    )
    return store.read_index(lambda reader: [load_problem(reader, key) for key in find_problem_keys(reader, references)])


def mark_unrelated(store: Store, error_id: str, reference: str) -> UpdateResult:
    """Remove the error from the problem `reference`, and stop matching its text to that problem."""

    def build_preparation(reader: IndexReader) -> tuple[str, list[LedgerLine]]:
        """Return how the update cites the problem, and the lines that must precede the update."""
        resolve_error_id(reader, error_id)  # find_active_error alone would accept a problem too
        error, own_problem, _ = find_active_error(reader, error_id)
        assert own_problem
        key = find_problem_key(reader, reference)
        name = get_problem_name(reader, key)
        if key != own_problem.key:
            return name or reader.read_entry(identity_queries.find_anchor_row(reader, key))["error_id"], []
        if own_problem.count == 1:
            raise InvalidInput(
                f"{error.entry['error_id']} is the only error of {reference}, so they are not unrelated."
            )
        if name is None:
            # Only a name can distinguish errors that have one fingerprint.
            name = generate_name(reader, key)
            return name, build_naming_lines(reader, key, None, name)
        fingerprint = compute_entry_fingerprint(error.entry, error.entry.get("provider") or "")
        needs_equal_text = has_authored_variant(reader, key, fingerprint)
        return name, [
            build_row_update(reader, row_id, UNLINK_FIELDS)
            for row_id in identity_queries.list_linked_rows(reader, key, fingerprint)
            if (entry := reader.read_entry(row_id))["error_id"] != error.entry["error_id"]
            and (not needs_equal_text or entry["what"] == error.entry["what"])
        ]

    citation, lines = store.read_index(build_preparation)
    append_lines(store, lines)
    lookup = store.read_index(lambda reader: find_error(reader, error_id))
    changes: LedgerLine = {"unrelated": [citation]}
    if lookup.problem and lookup.problem.recurrence == citation:
        changes |= UNLINK_FIELDS
    return append_updates(store, [(lookup, changes)])
