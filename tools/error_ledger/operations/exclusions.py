"""Remove the matches that `resolve --unrelated` has ruled out."""

from collections.abc import Sequence

from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.store.index.exclusions import has_authored_variant, list_exclusions
from error_ledger.store.index.reader import IndexReader
from error_ledger.utils.text import truncate_middle


def find_excluded_keys(reader: IndexReader, text: str, verdicts: Sequence[tuple[int, str]]) -> set[int]:
    """Return the problems that `text` must not match. `verdicts` are its (problem key, verdict) pairs, best first."""
    ranks = {key: rank for rank, (key, _) in enumerate(verdicts)}
    same_keys = {key for key, verdict in verdicts if verdict == "same"}
    excluded_keys = set()
    for row_id, fingerprint, problem_key, excluded_key in list_exclusions(reader):
        if excluded_key not in ranks:
            continue
        what = reader.read_entry(row_id)["what"]
        # If the problem has its own error with this fingerprint, only the exact text distinguishes the two.
        if what.strip() == text.strip() or (
            not has_authored_variant(reader, excluded_key, fingerprint)
            and (
                compute_fingerprint(what).id == compute_fingerprint(truncate_middle(text)).id
                or (problem_key in same_keys and ranks[problem_key] < ranks[excluded_key])
            )
        ):
            excluded_keys.add(excluded_key)
    return excluded_keys
