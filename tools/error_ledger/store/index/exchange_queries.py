"""Index queries for import and export."""

from collections.abc import Iterator

import orjson

from error_ledger.core.fold import fold_lines
from error_ledger.core.jsonl import get_line_identity
from error_ledger.core.mutes import MUTING_STATUSES, NO_EXPIRY, MuteDecision
from error_ledger.store.index.reader import IndexReader

# A waived or deferred status is itself a mute without expiry.
_SELECT_DECISIONS = f"""
    SELECT error_id, ts, decided_at, muted_until, unrelated,
        muted_until = {NO_EXPIRY} AND (SELECT status FROM facets WHERE id = facet) IN {MUTING_STATUSES!r}
    FROM errors WHERE id IN (
        SELECT id FROM errors WHERE decided_at IS NOT NULL UNION SELECT id FROM errors WHERE unrelated IS NOT NULL)"""


def has_indexed_lines(reader: IndexReader) -> bool:
    return bool(reader.fetch_value("SELECT 1 FROM errors UNION ALL SELECT 1 FROM lines LIMIT 1"))


def iter_problem_decisions(reader: IndexReader) -> Iterator[tuple[str, int, MuteDecision | None, list[str]]]:
    """Yield the id, time, mute decision and unrelated problems of each error whose folded state omits a decision."""
    for error_id, timestamp, decided_at, until, unrelated, is_implied in reader.db.execute(_SELECT_DECISIONS):
        mute = None if decided_at is None or is_implied else MuteDecision(decided_at, until)
        if mute or unrelated:
            yield error_id, timestamp, mute, orjson.loads(unrelated or "[]")


def read_recurrence_aliases(reader: IndexReader) -> dict[str, str]:
    """Map each merged recurrence name to its current name."""
    return dict(reader.db.execute("SELECT old, new FROM aliases"))


def read_original_identities(reader: IndexReader) -> dict[str, str]:
    """Map the identity of each updated error that has no `line_id` to the identity of its first line.

    Such a line is identified by a hash of its content, which folding changes.
    """
    updated_ids = reader.fetch_column(
        "SELECT DISTINCT error_id FROM states JOIN errors USING (id)"
        " WHERE json_extract(CAST(entry AS TEXT), '$.line_id') IS NULL"
    )
    errors = (error for error_id in updated_ids for error in fold_lines(reader.read_lines(error_id)))
    return {get_line_identity(error.entry): get_line_identity(error.history[0]) for error in errors}
