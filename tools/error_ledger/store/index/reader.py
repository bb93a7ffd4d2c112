"""A consistent view of the index and the ledger, with the lookups that all queries share."""

import sqlite3
from collections.abc import Iterable
from typing import Any

import orjson

from error_ledger.config import Config
from error_ledger.core.audience import PERSON
from error_ledger.core.entries import LedgerLine
from error_ledger.core.fold import ORIGIN_HINT
from error_ledger.core.jsonl import parse_line
from error_ledger.exceptions import StorageError
from error_ledger.store.append_log import Snapshot
from error_ledger.store.index.checkpoint import Checkpoint
from error_ledger.store.index.tables import compute_named_problem_key
from error_ledger.store.sanitization import redact_stored_line

ALIAS_LINES_KEY = ""
# `column IN {JSON_LIST_SQL}` takes a list of any length as one parameter, from `encode_json_list`.
JSON_LIST_SQL = "(SELECT value FROM json_each(?))"


def encode_json_list(values: Iterable[int | str]) -> str:
    return orjson.dumps(list(values)).decode()


class IndexReader:
    def __init__(self, db: sqlite3.Connection, snapshot: Snapshot, config: Config, checkpoint: Checkpoint) -> None:
        self.db = db
        self.snapshot = snapshot
        self.config = config
        self.checkpoint = checkpoint
        # Determines the hints and learned fixes that queries return. `Store.read_index` sets it.
        self.audience = PERSON
        # One query can build several clauses with the same keyword.
        self.row_ids_by_keyword: dict[str, set[int]] = {}

    def fetch_value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None."""
        row = self.db.execute(sql, parameters).fetchone()
        return row[0] if row else None

    def fetch_column(self, sql: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.db.execute(sql, parameters)]

    def read_entry_bytes(self, row_id: int) -> bytes:
        """Return the folded and redacted JSON of one row of `errors`."""
        length, state = self.db.execute(
            "SELECT length, entry FROM errors LEFT JOIN states USING (id) WHERE id = ?", [row_id]
        ).fetchone()
        return state or self.snapshot.read(row_id, length)

    def read_entry(self, row_id: int) -> LedgerLine:
        return parse_indexed_line(self.read_entry_bytes(row_id))

    def read_visible_entry(self, row_id: int) -> LedgerLine:
        """Return the entry without a hint that is withheld from `audience`."""
        entry = self.read_entry(row_id)
        if not entry.get("hint"):
            return entry
        # The indexed classification keeps the classifier off the hook's path.
        sql = f"SELECT requires_review FROM fix_attempts WHERE id = ? AND origin = {ORIGIN_HINT}"
        is_withheld = not self.audience.sees_unreviewed and self.fetch_value(sql, row_id)
        if is_withheld or not self.audience.is_in_project(entry.get("project")):
            del entry["hint"]
        return entry

    def read_located_lines(self, error_id: str) -> dict[tuple[int, int], LedgerLine]:
        """Return every line of `error_id`, keyed by (offset, length), in file order."""
        spans = self.db.execute(
            "SELECT offset, length FROM lines WHERE error_id = ?1"
            " UNION SELECT id, length FROM errors WHERE error_id = ?1 ORDER BY 1",
            [error_id],
        ).fetchall()
        return {span: redact_stored_line(parse_indexed_line(self.snapshot.read(*span))) for span in spans}

    def read_lines(self, error_id: str) -> list[LedgerLine]:
        return list(self.read_located_lines(error_id).values())

    def read_unindexed_lines(self) -> list[LedgerLine]:
        """Return the valid lines after the checkpoint, which only a read with `defer_captures` can have."""
        lines = (parse_line(raw) for _, _, raw in self.snapshot.iter_lines(self.checkpoint.offset))
        return [line for line in lines if isinstance(line, dict)]

    def find_existing_ids(self, error_ids: Iterable[str]) -> set[str]:
        """Return the `error_ids` that have a line. Each is bound separately, because SQLite's JSON truncates at NUL."""
        sql = "SELECT 1 FROM errors WHERE error_id = ?1 UNION ALL SELECT 1 FROM lines WHERE error_id = ?1 LIMIT 1"
        return {error_id for error_id in error_ids if self.fetch_value(sql, error_id)}

    def resolve_alias(self, recurrence: str) -> str:
        return str(self.fetch_value("SELECT new FROM aliases WHERE old = ?", recurrence) or recurrence)

    def get_problem_key(self, recurrence: str) -> int:
        return compute_named_problem_key(self.resolve_alias(recurrence))


def parse_indexed_line(raw: bytes) -> LedgerLine:
    """Parse a line that was valid when it was indexed."""
    line = parse_line(raw)
    if not isinstance(line, dict):
        raise StorageError("The ledger was edited while it was being read. Try again.")
    return line
