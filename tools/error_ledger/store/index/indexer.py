"""Index the ledger's new lines in one transaction."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter

from error_ledger.core.jsonl import parse_line
from error_ledger.core.line_blocks import LineBlock, split_blocks
from error_ledger.store.index import fulltext, fulltext_indexer, provisional, regrouping, rollups
from error_ledger.store.index.checkpoint import Checkpoint
from error_ledger.store.index.context_queries import rank_project_problems
from error_ledger.store.index.reader import ALIAS_LINES_KEY, IndexReader
from error_ledger.store.index.regrouping import CHANGED_ROWS_SQL
from error_ledger.store.index.rollups import Rollup
from error_ledger.store.index.row_builder import LocatedLine, RowBatch, RowBuilder
from error_ledger.store.index.tables import GROUPING_INDEXES, ID_INDEXES, LOOKUP_INDEXES, TABLES
from error_ledger.utils.parallel import map_batches, split_batches
from error_ledger.utils.progress import ProgressCallback

# Small enough for a parsed batch to fit in the CPU cache.
_BATCH_BYTES = 512 * 1024
_LARGE_UPDATE_BYTES = 4 * 1024 * 1024
# Below these sizes, starting worker processes takes more time than it saves.
_MIN_PARALLEL_BYTES = 16 * 1024 * 1024
_MIN_PARALLEL_ERROR_COUNT = 10_000
# About the time that a worker takes for one batch of a large build.
_SECONDS_PER_FULLTEXT_BATCH = 0.25
_TEMPORARY_TABLES = {
    "changed_rows": "(id INTEGER PRIMARY KEY, problem INT)",
    "facet_groups": "(problem INT, facet INT, error_count INT)",
    "day_groups": "(day INT, facet INT, error_count INT)",
    "dirty_ids": "(error_id TEXT PRIMARY KEY) WITHOUT ROWID",
    # Each problem and fingerprint whose errors or fixes this update changed.
    "dirty_problems": "(problem INT, fingerprint TEXT, PRIMARY KEY (problem, fingerprint)) WITHOUT ROWID",
    "dirty_fixes": "(problem INT, fix TEXT, PRIMARY KEY (problem, fix)) WITHOUT ROWID",
}
# Progress percentages, proportional to the time that each phase of a large build takes.
_AFTER_READING, _AFTER_FOLDING, _AFTER_GROUPING, _DONE = 60, 63, 70, 100


def update_index(reader: IndexReader, progress: ProgressCallback | None, *, is_initial_build: bool) -> Checkpoint:
    db, start = reader.db, reader.checkpoint.offset
    is_large_update = reader.snapshot.size - start > _LARGE_UPDATE_BYTES

    def report_progress(percent: float) -> None:
        if progress and is_large_update:
            progress("Indexing the ledger", int(percent), _DONE)

    # The page cache stays small: it also sets the size of a sort's runs, and larger ones sort three times slower.
    sort_threads_sql = f"PRAGMA threads = {2 if is_large_update else 0}"
    db.execute(sort_threads_sql)
    for name, columns in _TEMPORARY_TABLES.items():
        db.execute(f"DROP TABLE IF EXISTS temp.{name}")
        db.execute(f"CREATE TEMP TABLE {name} {columns}")
    if is_initial_build:
        _execute_statements(reader, TABLES)
        rollups.create_rollup_tables(db)
        fulltext.create_fulltext_tables(db)

    builder = RowBuilder(reader.config, dict(db.execute("SELECT old, new FROM aliases")))
    checkpoint = _index_new_lines(reader, builder, report_progress)
    if is_initial_build:
        _execute_statements(reader, ID_INDEXES)
    has_new_aliases = reader.fetch_value(
        "SELECT 1 FROM lines WHERE error_id = ? AND offset >= ?", ALIAS_LINES_KEY, start
    )
    _refold_dirty_errors(reader, builder, start)
    report_progress(_AFTER_FOLDING)
    if is_initial_build:
        _execute_statements(reader, GROUPING_INDEXES)
    # The first build fills the other rollups when each error is in its final problem.
    filled_rollups = rollups.GROUPING_ROLLUPS if is_initial_build else rollups.ROLLUPS
    rollups.update_rollups(db, f"rows.id >= {start}" if start else rollups.ALL_ROWS_SQL, 1, filled_rollups)
    if is_initial_build:
        _execute_statements(reader, rollups.ROLLUP_INDEXES)
    if has_new_aliases:
        regrouping.apply_aliases(reader, filled_rollups)
    regrouping.assign_unnamed_errors(reader, filled_rollups)
    rollups.rank_fixes(db)
    report_progress(_AFTER_GROUPING)

    # These steps run while the worker processes extract features. The cores are busy, so sorting uses no threads.
    steps = deque(_list_remaining_steps(db, filled_rollups, is_initial_build=is_initial_build))
    db.execute("PRAGMA threads = 0")
    for fraction in fulltext_indexer.update_fulltext_index(reader):
        deadline = time.monotonic() + _SECONDS_PER_FULLTEXT_BATCH
        while steps and time.monotonic() < deadline:
            steps.popleft()()
        report_progress(_AFTER_GROUPING + fraction * (_DONE - 1 - _AFTER_GROUPING))
    db.execute(sort_threads_sql)
    for step in steps:
        step()
    checkpoint.save(db)
    report_progress(_DONE)
    return checkpoint


def _list_remaining_steps(
    db: sqlite3.Connection, filled_rollups: tuple[Rollup, ...], *, is_initial_build: bool
) -> list[Callable[[], object]]:
    """Return, in order, the steps on which the full-text index does not depend."""
    statements = rollups.build_rollup_statements(
        rollups.ALL_ROWS_SQL, 1, [rollup for rollup in rollups.ROLLUPS if rollup not in filled_rollups]
    )
    return [
        *(partial(db.execute, statement) for statement in LOOKUP_INDEXES if is_initial_build),
        partial(provisional.update_visibility, db, filled_rollups),
        *(partial(db.execute, statement) for statement in statements),
        *(partial(step, db) for step in (rollups.refresh_fix_starts, rollups.refresh_spans, rank_project_problems)),
    ]


def _execute_statements(reader: IndexReader, statements: tuple[str, ...]) -> None:
    for statement in statements:
        reader.db.execute(statement)


def _index_new_lines(reader: IndexReader, builder: RowBuilder, report_progress: Callable[[float], None]) -> Checkpoint:
    snapshot, checkpoint = reader.snapshot, reader.checkpoint
    start, end = checkpoint.offset, snapshot.size
    corrupt_count, newer_count = checkpoint.corrupt_line_count, checkpoint.newer_line_count
    is_unterminated = end > start and snapshot.read(end - 1, 1) != b"\n"

    def iter_complete_blocks() -> Iterator[LineBlock]:
        nonlocal end
        for block in split_blocks(snapshot.stream, start, end, _BATCH_BYTES):
            if is_unterminated and block.end == end:
                last_line_start = block.data.rfind(b"\n") + 1
                if not isinstance(parse_line(block.data[last_line_start:]), dict):
                    end = block.offset + last_line_start
                    block = LineBlock(block.offset, end, block.data[:last_line_start])
            report_progress(_AFTER_READING * (block.end - start) / (snapshot.size - start))
            yield block

    is_parallel = end - start > _MIN_PARALLEL_BYTES
    for batch in map_batches(builder.build_line_rows, iter_complete_blocks(), parallel=is_parallel):
        _insert_batch(reader, batch)
        corrupt_count, newer_count = corrupt_count + batch.corrupt_line_count, newer_count + batch.newer_line_count
    return checkpoint.advance_to(snapshot, end)._replace(corrupt_line_count=corrupt_count, newer_line_count=newer_count)


def _insert_batch(reader: IndexReader, batch: RowBatch) -> None:
    insert_sql = "INSERT OR IGNORE INTO {} VALUES (?{})".format
    for target, rows in batch.rows.items():
        if rows:
            reader.db.executemany(insert_sql(target, ", ?" * (len(rows[0]) - 1)), rows)
    columns = batch.error_columns
    reader.db.executemany(
        insert_sql(f"errors ({', '.join(columns)})", ", ?" * (len(columns) - 1)), zip(*columns.values(), strict=True)
    )


def _refold_dirty_errors(reader: IndexReader, builder: RowBuilder, start: int) -> None:
    """Refold each error_id that has a new line and other lines. Rows from offset `start` on are not in the rollups."""
    db = reader.db
    db.execute(
        "INSERT OR IGNORE INTO dirty_ids SELECT error_id FROM lines WHERE offset >= ? AND +error_id > ''", [start]
    )
    if start:
        db.execute(
            """INSERT OR IGNORE INTO dirty_ids SELECT error_id FROM errors AS new WHERE id >= ? AND (
                EXISTS (SELECT 1 FROM errors WHERE error_id = new.error_id AND id != new.id)
                OR EXISTS (SELECT 1 FROM lines WHERE error_id = new.error_id))""",
            [start],
        )
    else:
        db.execute("INSERT OR IGNORE INTO dirty_ids SELECT error_id FROM errors GROUP BY 1 HAVING count(*) > 1")
    if not (dirty_count := reader.fetch_value("SELECT count(*) FROM dirty_ids")):
        return

    db.execute(
        "INSERT INTO changed_rows SELECT id, NULL FROM errors WHERE error_id IN (SELECT error_id FROM dirty_ids)"
    )
    in_rollups_sql = (
        f"rows.id IN (SELECT id FROM errors WHERE error_id IN dirty_ids AND +id < {start})" if start else "0"
    )
    rollups.update_rollups(db, in_rollups_sql, -1)
    db.execute(f"INSERT OR IGNORE INTO lines SELECT id, length, error_id FROM errors AS rows WHERE {CHANGED_ROWS_SQL}")
    for table in ("errors", "states", "fix_attempts"):
        db.execute(f"DELETE FROM {table} AS rows WHERE {CHANGED_ROWS_SQL}")
    history_batches = split_batches(
        _iter_dirty_histories(reader), lambda history: sum(length for _, length, _ in history), _BATCH_BYTES
    )
    for batch in map_batches(
        builder.build_history_rows, history_batches, parallel=dirty_count > _MIN_PARALLEL_ERROR_COUNT
    ):
        _insert_batch(reader, batch)
    rollups.update_rollups(db, in_rollups_sql, 1)


def _iter_dirty_histories(reader: IndexReader) -> Iterator[list[LocatedLine]]:
    rows = reader.db.execute(
        # Sorted by file offset, for locality of reads and inserts.
        """SELECT error_id, offset, length FROM dirty_ids CROSS JOIN lines USING (error_id)
        ORDER BY (SELECT min(offset) FROM lines WHERE error_id = dirty_ids.error_id), offset"""
    )
    for _, history in groupby(rows, itemgetter(0)):
        yield [(offset, length, reader.snapshot.read(offset, length)) for _, offset, length in history]
