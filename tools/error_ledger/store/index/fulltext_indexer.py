"""Update the full-text index. A problem's row is built from a bounded sample of its messages and fixes."""

import sqlite3
from collections import Counter
from collections.abc import Iterator

import orjson

from error_ledger.core.entries import ErrorEntry
from error_ledger.core.error_context import ErrorContext
from error_ledger.matching.features import MessageFeatures, extract_batch_features
from error_ledger.matching.ranking import collect_problem_terms
from error_ledger.schema import LINE_SCHEMAS
from error_ledger.store.index.fix_sql import build_best_fixes_sql
from error_ledger.store.index.fulltext import ALL_PROBLEMS_TERM, TABLES
from error_ledger.store.index.keyword_search import get_searchable_text
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.tables import compute_row_key
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.parallel import map_batches, split_batches

_MAX_MESSAGE_COUNT = 12
_MAX_FIX_COUNT = 5
_MAX_EXTRA_COLUMN_CHARACTERS = 2000
# A large update uses larger batches, so that workers stay busy while the caller runs a long SQL statement.
_MIN_BATCH_CHARACTERS, _BATCH_CHARACTERS_PER_PROBLEM, _MAX_BATCH_CHARACTERS = 20_000, 12, 250_000
_MIN_PARALLEL_PROBLEM_COUNT = 600
_MAX_PENDING_TERM_COUNT = 100_000
# A row of `fulltext_documents`: the problem, whether it has a fix, its terms, and its samples' features.
type _FullTextRow = tuple[int, bool, str, bytes]


class _DocumentSource(NamedTuple):
    problem: int
    has_fix: bool
    messages: list[tuple[str, ErrorContext]]
    extra_texts: list[str]
    previous_row: _FullTextRow | None


def update_fulltext_index(reader: IndexReader) -> Iterator[float]:
    """Update the rows of the problems in `dirty_problems`. Call it after `rank_fixes`.

    Yield the completed fraction after each batch, while worker processes compute the next ones.
    """
    # FTS5 takes rows fastest in ascending order.
    dirty_problems = reader.fetch_column("SELECT DISTINCT problem FROM dirty_problems ORDER BY problem")
    sources = (_load_document_source(reader, problem) for problem in dirty_problems)
    batch_size = min(_MIN_BATCH_CHARACTERS + _BATCH_CHARACTERS_PER_PROBLEM * len(dirty_problems), _MAX_BATCH_CHARACTERS)
    batches = split_batches(sources, lambda source: sum(len(what) for what, _ in source.messages), batch_size)
    term_changes: Counter[str] = Counter()
    completed_count = 0
    for source_count, deleted_rows, inserted_rows in map_batches(
        _diff_rows, batches, parallel=len(dirty_problems) > _MIN_PARALLEL_PROBLEM_COUNT
    ):
        _replace_rows(reader.db, deleted_rows, inserted_rows)
        term_changes.update(_list_terms(inserted_rows))
        term_changes.subtract(_list_terms(deleted_rows))
        if len(term_changes) > _MAX_PENDING_TERM_COUNT:
            _flush_term_changes(reader.db, term_changes)
        completed_count += source_count
        yield completed_count / len(dirty_problems)
    _flush_term_changes(reader.db, term_changes)


def _load_document_source(reader: IndexReader, problem: int) -> _DocumentSource:
    fixes = _load_fix_texts(reader, problem)
    messages, extra_texts = [], {reader.fetch_value("SELECT name FROM problems WHERE id = ?", problem), *fixes}
    for row_id, provider in _sample_errors(reader, problem):
        entry = reader.read_entry(row_id)
        messages.append((entry["what"], ErrorContext.from_entry(entry)._replace(provider=provider or None)))
        extra_texts.update([provider, entry.get("root_cause"), entry.get("detector"), _get_extra_column_text(entry)])
    previous_row = reader.db.execute("SELECT * FROM fulltext_documents WHERE problem = ?", [problem]).fetchone()
    return _DocumentSource(problem, bool(fixes), messages, [text for text in extra_texts if text], previous_row)


def _get_extra_column_text(entry: ErrorEntry) -> str:
    """Return the values of an imported row's columns that fill no field."""
    if entry.get("source") != "import":
        return ""
    columns = {name: value for name, value in entry.items() if name not in LINE_SCHEMAS["error"].fields}
    return get_searchable_text(columns)[:_MAX_EXTRA_COLUMN_CHARACTERS].replace("\x1f", "\n")


def _diff_rows(sources: list[_DocumentSource]) -> tuple[int, list[_FullTextRow], list[_FullTextRow]]:
    """Return the number of `sources`, the rows to delete and the rows to insert."""
    rows = map(_build_row, sources, _extract_sample_features(sources), strict=True)
    changes = [
        (source.previous_row, row) for source, row in zip(sources, rows, strict=True) if row != source.previous_row
    ]
    deleted_rows = [previous_row for previous_row, _ in changes if previous_row]
    return len(sources), deleted_rows, [new_row for _, new_row in changes if new_row]


def _extract_sample_features(sources: list[_DocumentSource]) -> list[dict[str, MessageFeatures]]:
    """Return the features of each source's messages, by the message's key."""
    messages = [{_compute_message_key(*message): message for message in source.messages} for source in sources]
    # Reuse the previous rows' features: most samples are unchanged, and diagnosing a message is slow.
    features = {
        key: MessageFeatures(*values)
        for source in sources
        if source.previous_row
        for key, values in orjson.loads(source.previous_row[3]).items()
    }
    new_messages = {
        key: message for source_messages in messages for key, message in source_messages.items() if key not in features
    }
    features.update(zip(new_messages, extract_batch_features(list(new_messages.values())), strict=True))
    return [{key: features[key] for key in source_messages} for source_messages in messages]


def _compute_message_key(what: str, context: ErrorContext) -> str:
    return f"{compute_row_key(repr(tuple(context)) + what):x}"


def _build_row(source: _DocumentSource, samples: dict[str, MessageFeatures]) -> _FullTextRow | None:
    if not samples:
        return None
    terms = collect_problem_terms(list(samples.values()), source.extra_texts)
    return source.problem, source.has_fix, " ".join(sorted(terms)), orjson.dumps(samples, default=tuple)


def _replace_rows(db: sqlite3.Connection, deleted_rows: list[_FullTextRow], inserted_rows: list[_FullTextRow]) -> None:
    db.executemany("DELETE FROM fulltext_documents WHERE problem = ?", [row[:1] for row in deleted_rows])
    db.executemany("INSERT INTO fulltext_documents VALUES (?, ?, ?, ?)", inserted_rows)
    for has_fix, table in TABLES.items():
        delete_sql = f"INSERT INTO {table} ({table}, rowid, terms) VALUES ('delete', ?, ?)"
        db.executemany(delete_sql, [(row[0], row[2]) for row in deleted_rows if row[1] == has_fix])
        insert_sql = f"INSERT INTO {table} (rowid, terms) VALUES (?, ?)"
        db.executemany(insert_sql, [(row[0], row[2]) for row in inserted_rows if row[1] == has_fix])


def _list_terms(rows: list[_FullTextRow]) -> list[str]:
    return " ".join([row[2] for row in rows]).split() + [ALL_PROBLEMS_TERM] * len(rows)


def _flush_term_changes(db: sqlite3.Connection, term_changes: Counter[str]) -> None:
    db.executemany(
        "INSERT INTO term_counts VALUES (?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count",
        sorted(change for change in term_changes.items() if change[1]),
    )
    term_changes.clear()


def _sample_errors(reader: IndexReader, problem: int) -> list[tuple[int, str]]:
    """Return the row id and provider of the first error with each of the problem's most frequent messages."""
    return reader.db.execute(
        f"""SELECT errors.id, provider FROM (
                SELECT fingerprint FROM variants INDEXED BY variants_by_problem WHERE problem = ?1 AND count > 0
                ORDER BY count DESC, fingerprint DESC LIMIT {_MAX_MESSAGE_COUNT}) AS common
            JOIN errors ON errors.id = (
                SELECT min(id) FROM errors INDEXED BY errors_by_fingerprint
                WHERE fingerprint = common.fingerprint AND problem = ?1)
            JOIN facets ON facets.id = facet ORDER BY errors.id""",
        [problem],
    ).fetchall()


def _load_fix_texts(reader: IndexReader, problem: int) -> list[str]:
    return reader.fetch_column(build_best_fixes_sql("text", "?", _MAX_FIX_COUNT), problem)
