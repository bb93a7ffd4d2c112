"""Build and append one update for each of many errors."""

from itertools import batched
from typing import cast

from error_ledger.core.entries import LedgerLine
from error_ledger.core.fold import fold_lines
from error_ledger.core.jsonl import get_line_identity
from error_ledger.operations.normalization import create_update_line
from error_ledger.store.index.error_queries import get_row_error_id
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import Store

UNLINK_FIELDS = cast("LedgerLine", {"recurrence": None, "linked_by": None})
_BATCH_SIZE = 2000


def build_row_update(reader: IndexReader, row_id: int, changes: LedgerLine) -> LedgerLine:
    """Return the next update of the error at `row_id`."""
    lines = reader.read_located_lines(get_row_error_id(reader, row_id))
    identity = next(get_line_identity(line) for (offset, _), line in lines.items() if offset == row_id)
    errors = fold_lines(lines.values())
    error = next(error for error in errors if get_line_identity(error.history[0]) == identity)
    return create_update_line(error, identity if len(errors) > 1 else None) | changes


def append_lines(store: Store, lines: list[LedgerLine]) -> None:
    for batch in batched(lines, _BATCH_SIZE, strict=False):
        store.file.append([*map(SanitizedLine, batch)])
