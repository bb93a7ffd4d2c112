"""Reassign errors to problems after a new recurrence name, alias or retraction."""

from collections.abc import Collection

from error_ledger.core.fold import resolve_alias_lines
from error_ledger.core.problems import GENERIC_PREFIX
from error_ledger.store.index import rollups
from error_ledger.store.index.exclusions import Exclusion, list_exclusions
from error_ledger.store.index.reader import ALIAS_LINES_KEY, IndexReader
from error_ledger.store.index.rollups import Rollup
from error_ledger.store.index.row_builder import build_problem_row
from error_ledger.store.index.tables import compute_named_problem_key, compute_unnamed_problem_key

CHANGED_ROWS_SQL = "rows.id IN (SELECT id FROM changed_rows)"
_EXCLUDED_FINGERPRINTS_SQL = "SELECT fingerprint FROM errors INDEXED BY unrelated_errors WHERE unrelated IS NOT NULL"
# A variant's fingerprint, recurrence and current problem, then its target problem.
type _VariantMove = tuple[str, str, int, int]


def apply_aliases(reader: IndexReader, filled_rollups: Collection[Rollup]) -> None:
    previous_aliases = dict(reader.db.execute("SELECT old, new FROM aliases"))
    aliases = resolve_alias_lines(reader.read_lines(ALIAS_LINES_KEY))
    reader.db.execute("DELETE FROM aliases")
    reader.db.executemany("INSERT INTO aliases VALUES (?, ?)", aliases.items())
    moves: list[_VariantMove] = []
    for name in previous_aliases.keys() | aliases.keys():
        previous_target, new_target = previous_aliases.get(name, name), aliases.get(name, name)
        if previous_target != new_target:
            target = compute_named_problem_key(new_target)
            reader.db.execute(
                "INSERT OR IGNORE INTO problems VALUES (?, ?, ?, ?)", build_problem_row(new_target, target)
            )
            moves += reader.db.execute(
                "SELECT fingerprint, recurrence, problem, ? FROM variants"
                " WHERE problem = ? AND recurrence = ? AND count",
                [target, compute_named_problem_key(previous_target), name],
            )
    _move_variants(reader, moves, filled_rollups)


def assign_unnamed_errors(reader: IndexReader, filled_rollups: Collection[Rollup]) -> None:
    """Assign errors without a recurrence to a named problem if it is the only one with their fingerprint."""
    _assign_variants(
        reader, f"SELECT fingerprint FROM dirty_problems EXCEPT {_EXCLUDED_FINGERPRINTS_SQL}", filled_rollups
    )
    # An exclusion can refer to any error, so it is evaluated on every update, and after the other errors have moved.
    _assign_variants(reader, _EXCLUDED_FINGERPRINTS_SQL, filled_rollups, list_exclusions(reader))


def _assign_variants(
    reader: IndexReader,
    fingerprints_sql: str,
    filled_rollups: Collection[Rollup],
    exclusions: Collection[Exclusion] = (),
) -> None:
    candidates = reader.db.execute(
        f"""SELECT fingerprint, problem, (
                SELECT iif(count(*) = 1, max(problem), NULL) FROM (
                    SELECT DISTINCT problem FROM variants AS named
                    WHERE named.fingerprint = variants.fingerprint AND named.recurrence > '' AND named.count LIMIT 2))
            FROM variants
            WHERE fingerprint IN ({fingerprints_sql}) AND fingerprint NOT LIKE '{GENERIC_PREFIX}%'
                AND recurrence = '' AND count"""
    ).fetchall()
    # An excluded error counts as part of the problem that it would join. Otherwise, two errors that exclude each
    # other would leave and rejoin that problem on alternate updates.
    named_keys = {compute_unnamed_problem_key(fingerprint): key for fingerprint, _, key in candidates if exclusions}
    excluded = {
        (exclusion.fingerprint, named_keys.get(exclusion.excluded_key) or exclusion.excluded_key)
        for exclusion in exclusions
    }
    moves = []
    for fingerprint, problem, named_problem in candidates:
        is_linked = named_problem and (fingerprint, named_problem) not in excluded
        target = named_problem if is_linked else compute_unnamed_problem_key(fingerprint)
        if target != problem:
            moves.append((fingerprint, "", problem, target))
    _move_variants(reader, moves, filled_rollups)


def _move_variants(reader: IndexReader, moves: list[_VariantMove], filled_rollups: Collection[Rollup]) -> None:
    if not moves:
        return
    db, problem_rollups = reader.db, [rollup for rollup in filled_rollups if "problem" in rollup.keys]
    db.execute("DELETE FROM changed_rows")
    db.executemany(
        "INSERT INTO changed_rows SELECT id, ?4 FROM errors INDEXED BY errors_by_fingerprint"
        " WHERE fingerprint = ?1 AND coalesce(recurrence, '') = ?2 AND problem = ?3",
        moves,
    )
    rollups.update_rollups(db, CHANGED_ROWS_SQL, -1, problem_rollups)
    for table in ("errors", "fix_attempts"):
        db.execute(
            f"UPDATE {table} AS rows SET problem = (SELECT problem FROM changed_rows WHERE id = rows.id)"
            f" WHERE {CHANGED_ROWS_SQL}"
        )
    rollups.update_rollups(db, CHANGED_ROWS_SQL, 1, problem_rollups)
