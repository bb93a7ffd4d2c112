"""Match the errors in a session's history to those already stored, so that each event counts once.

An error id includes the session id, so the copy of an error in a forked session has another id than the original.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from error_ledger.core.entries import ErrorEntry, LedgerLine
from error_ledger.core.fold import fold_lines, get_line_micros, is_update
from error_ledger.exceptions import IndexNotReady, InvalidInput
from error_ledger.ledger import Ledger
from error_ledger.store.index.capture_queries import select_error_ids_between
from error_ledger.store.index.reader import IndexReader

# A hook records a failure at most this long before the client writes it to the transcript.
_MAX_HOOK_LEAD_MICROS = 30_000_000


class SessionEntries(NamedTuple):
    """The entries of one session and its sub-agents."""

    entries: Sequence[ErrorEntry]
    # By error id: the ids that the error has in the sessions that share this session's history.
    alternative_ids: Mapping[str, Sequence[str]] = {}


class Reconciler:
    """Remembers the entries that it has returned, which need not be stored before the next call."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._sessions_by_error_id: dict[str, str] = {}
        self._error_ids_by_event_id: dict[str, str] = {}
        self._corrections: dict[str, dict[str, Any]] = {}

    def reconcile_sessions(self, sessions: Sequence[SessionEntries]) -> list[ErrorEntry]:
        """Return the entries of `sessions`. One that is already known has the id and session of the known error."""

        def reconcile_all(reader: IndexReader | None) -> list[ErrorEntry]:
            return [entry for session in sessions for entry in self._reconcile_session(reader, session)]

        store = self._ledger.store
        has_entries = any(session.entries for session in sessions)
        if has_entries and store.file.exists():
            with suppress(IndexNotReady):  # a hook stores its entries unmatched rather than wait for a build
                return store.read_index(reconcile_all)
        return reconcile_all(None)

    def write_corrections(self) -> None:
        """Update the stored values that a second error line cannot replace."""
        while self._corrections:
            error_id, fields = self._corrections.popitem()
            with suppress(InvalidInput, IndexNotReady):  # purged in the meantime, or left to the next scan
                self._ledger.amend(error_id, **fields)

    def _reconcile_session(self, reader: IndexReader | None, session: SessionEntries) -> Iterator[ErrorEntry]:
        session_error_ids = {entry["error_id"] for entry in session.entries}
        error_ids = [self._find_error_id(reader, entry, session, session_error_ids) for entry in session.entries]
        stored_lines = {error_id: reader.read_lines(error_id) if reader else [] for error_id in error_ids}
        # Only a line from history has an event id. A hook cannot know that its session is a fork.
        existing_sessions = [
            *(line.get("session") for lines in stored_lines.values() for line in lines if "event_id" in line),
            *map(self._sessions_by_error_id.get, error_ids),
        ]
        existing_session = next(filter(None, existing_sessions), None)
        for original, error_id in zip(session.entries, error_ids, strict=True):
            entry = original | {"error_id": error_id}
            if "event_id" in entry:
                entry["session"] = existing_session or entry["session"]
                self._error_ids_by_event_id[entry["event_id"]] = error_id
                self._sessions_by_error_id[error_id] = entry["session"]
            yield self._keep_stored_values(entry, stored_lines[error_id])

    def _find_error_id(
        self, reader: IndexReader | None, entry: ErrorEntry, session: SessionEntries, session_error_ids: set[str]
    ) -> str:
        candidates = [entry["error_id"], *session.alternative_ids.get(entry["error_id"], ())]
        stored_ids = reader.find_existing_ids(candidates) if reader else set()
        for error_id in candidates:
            if error_id in stored_ids or error_id in self._sessions_by_error_id:
                return error_id
        if existing_id := self._error_ids_by_event_id.get(entry.get("event_id", "")):
            return existing_id
        if reader and "client" in entry:
            micros = get_line_micros(entry)
            for error_id in select_error_ids_between(reader, entry["client"], micros - _MAX_HOOK_LEAD_MICROS, micros):
                if error_id not in session_error_ids and any(
                    _is_same_event(entry, line) for line in reader.read_lines(error_id)
                ):
                    return error_id
        return entry["error_id"]

    def _keep_stored_values(self, entry: ErrorEntry, lines: list[LedgerLine]) -> ErrorEntry:
        """Return `entry` with the stored value of each field that has one, if the two have the same time.

        The fold breaks a tie in time by the random line id, so a differing value would make a rescan unpredictable.
        """
        error = next(iter(fold_lines(lines)), None)
        if error is None:
            return entry
        first_line, updates = error.history[0], list(filter(is_update, lines))
        # A hook stores a fork's own session id, and release 0.1.0 stored hints that do not say what changed.
        outdated_fields = ["session"] if "event_id" in entry else []
        outdated_fields += [] if "session" in first_line or error.entry.get("resolution") else ["hint"]
        for name in outdated_fields:
            value, stored_value = entry.get(name), error.entry.get(name)
            if value and stored_value not in (None, value) and not any(name in update for update in updates):
                self._corrections.setdefault(entry["error_id"], {})[name] = value
        if get_line_micros(first_line) != get_line_micros(entry):
            return entry
        stored_values = {
            name: value
            for line in reversed(error.history)
            if not is_update(line)
            for name, value in line.items()
            if name in entry and name != "evidence"
        }
        return cast("ErrorEntry", entry | stored_values)


def _is_same_event(entry: ErrorEntry, line: LedgerLine) -> bool:
    if "event_id" in line:
        return line["event_id"] == entry.get("event_id")
    # Release 0.1.0 stored no event id or session, and may have derived the id from other lines of the output.
    if "session" in line or is_update(line) or get_line_micros(line) != get_line_micros(entry):
        return False
    if line.get("detector") != entry.get("detector"):
        return False
    is_copy = "event_id" in entry and entry["what"].partition("\n")[0] in line.get("what", "")
    return is_copy or not _get_anchors(entry).isdisjoint(_get_anchors(line))


def _get_anchors(entry: ErrorEntry) -> set[str]:
    """Return the evidence without directories or a compression suffix, which change when a client archives a file."""
    return {os.path.basename(anchor).replace(".zst:", ":") for anchor in entry.get("evidence") or ()}
