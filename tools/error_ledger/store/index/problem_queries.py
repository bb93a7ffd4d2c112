"""Load a problem with its fixes and counts, and find similar problem names."""

from error_ledger.core.mutes import NO_EXPIRY
from error_ledger.core.problems import Problem
from error_ledger.store.index.error_queries import get_problem_name
from error_ledger.store.index.fix_queries import has_unreviewed_steps, load_best_hint, load_fixes
from error_ledger.store.index.fix_sql import WORKING_FIX_SQL
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import RANK_DEAD_END
from error_ledger.store.index.state_sql import get_mute_expiry
from error_ledger.store.index.tables import normalize_problem_name
from error_ledger.utils.timestamps import convert_from_micros, format_micros, format_timestamp

_NEIGHBOR_COUNT = 6
_MIN_NAME_SIMILARITY = 0.85


def load_problem(reader: IndexReader, key: int) -> Problem:
    """Return the problem whose `errors.problem` value is `key`."""
    latest_row_id, last_seen, fingerprint = reader.db.execute(
        "SELECT id, ts, fingerprint FROM errors WHERE problem = ? ORDER BY ts DESC, id DESC LIMIT 1", [key]
    ).fetchone()
    providers = dict(
        reader.db.execute(
            "SELECT provider, count FROM problem_providers WHERE problem = ? AND count ORDER BY count DESC, provider",
            [key],
        )
    )
    fixes = load_fixes(reader, key, WORKING_FIX_SQL)
    muted_until = get_mute_expiry(reader, key)
    return Problem(
        key=key,
        recurrence=get_problem_name(reader, key),
        fingerprint=fingerprint,
        count=sum(providers.values()),
        first_seen=format_timestamp(
            convert_from_micros(reader.fetch_value("SELECT min(ts) FROM errors WHERE problem = ?", key))
        ),
        last_seen=format_micros(last_seen),
        providers={name: count for name, count in providers.items() if name},
        latest=reader.read_visible_entry(latest_row_id),
        category=get_majority_category(reader, key),
        muted=bool(muted_until),
        muted_until=None if muted_until is None or muted_until == NO_EXPIRY else format_micros(muted_until),
        fixes=fixes,
        failed_fixes=load_fixes(reader, key, f"fix_rank = {RANK_DEAD_END}"),
        hint=None if fixes else load_best_hint(reader, key),
        requires_review=has_unreviewed_steps(reader, key),
    )


def get_majority_category(reader: IndexReader, key: int) -> str:
    """Return the category of most of the problem's errors. A tie goes to the first in alphabetical order."""
    return str(
        reader.fetch_value(
            "SELECT category FROM problem_categories WHERE problem = ? ORDER BY count DESC, category", key
        )
    )


def has_fix(reader: IndexReader, key: int) -> bool:
    return bool(reader.fetch_value(f"SELECT 1 FROM fixes WHERE problem = ? AND {WORKING_FIX_SQL}", key))


def find_similar_names(reader: IndexReader, name: str) -> list[str]:
    """Return up to three other recurrence names that are similar to `name`, most similar first.

    A typo leaves one end of a name intact, so only its neighbors in forward and reverse order are compared.
    """
    # Deferred: the hook imports this module.
    from difflib import SequenceMatcher  # noqa: PLC0415

    normalized_name = normalize_problem_name(name)
    has_errors_sql = "EXISTS (SELECT 1 FROM problem_providers WHERE problem = problems.id AND count)"
    neighbors: set[str] = set()
    for column, value in (("normalized_name", normalized_name), ("reversed_name", normalized_name[::-1])):
        for operator, order in ((">=", "ASC"), ("<", "DESC")):
            sql = f"""SELECT name FROM problems WHERE {column} {operator} ? AND {has_errors_sql}
                ORDER BY {column} {order} LIMIT ?"""
            neighbors.update(reader.fetch_column(sql, value, _NEIGHBOR_COUNT))

    def split_words(text: str) -> set[str]:
        return set("".join(character if character.isalnum() else " " for character in text.casefold()).split())

    def compute_similarity(other_name: str) -> float:
        smaller_set, larger_set = sorted((split_words(name), split_words(other_name)), key=len)
        differs_by_one_word = len(smaller_set) > 1 and smaller_set <= larger_set and len(larger_set - smaller_set) <= 1
        return max(
            SequenceMatcher(None, normalized_name[:100], normalize_problem_name(other_name)[:100]).ratio(),
            _MIN_NAME_SIMILARITY * differs_by_one_word,
        )

    scored = sorted((-compute_similarity(other_name), other_name) for other_name in neighbors - {name})
    return [other_name for score, other_name in scored[:3] if -score >= _MIN_NAME_SIMILARITY]
