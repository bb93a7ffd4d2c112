"""Retrieve and rank the stored problems that match an error text or a question."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from error_ledger.clients.provider_inference import get_client_vendor
from error_ledger.core.error_context import ErrorContext
from error_ledger.core.problems import GENERIC_PREFIX, Fix, Problem
from error_ledger.core.providers import get_provider_vendor
from error_ledger.diagnosis.redaction import redact
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.operations.exclusions import find_excluded_keys
from error_ledger.store.index import error_queries, fulltext
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.store import Store
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.text import replace_surrogates, truncate_middle, validate_input_size

if TYPE_CHECKING:
    from error_ledger.matching.features import MessageFeatures
    from error_ledger.matching.ranking import InverseDocumentFrequency
    from error_ledger.matching.similarity import SimilarityResult

# These bound the cost of a lookup, whatever the ledger's size.
_MAX_POSTING_COUNT = 2500
_MAX_TERM_COUNT = 40
_CANDIDATE_COUNT_BY_HAS_FIX = {True: 12, False: 5}
_COMMON_TERM_COUNTS = (4, 2, 1)

# The wide limit retrieves more candidates. It is used only if the matches within the narrow one are `same`.
_NARROW_MATCH_LIMIT, WIDE_MATCH_LIMIT = 3, 50
_MAX_LIMIT = 2**40
_MAX_QUERY_BYTES = 2 * 1024 * 1024


class RecallMatch(NamedTuple):
    problem_key: int
    verdict: str
    reason: str
    has_fix: bool


# The arguments and the result of the last `_rank_with_cache` call with each limit.
_last_rankings: dict[int, tuple[object, list[RecallMatch]]] = {}


def recall_problems(
    store: Store,
    text: str,
    *,
    context: ErrorContext,
    limit: int,
    max_backlog: int | None = None,
) -> list[Problem]:
    """Return at most `limit` problems that match `text`, best first."""
    query_text, limit = sanitize_query_text(text), validate_limit(limit)

    def load_matches(reader: IndexReader) -> list[Problem]:
        matches = rank_problems(reader, query_text, context=context, limit=limit)
        return [load_matched_problem(reader, match) for match in matches]

    return store.read_index(load_matches, max_backlog=max_backlog)


def find_known_fix(
    store: Store,
    text: str,
    *,
    context: ErrorContext,
    is_usable: Callable[[Problem], bool] | None = None,
    max_backlog: int | None = None,
) -> Problem | None:
    """Return the best `same` match for `text` that satisfies `is_usable`, which defaults to having a fix.

    If no match does and the audience is a model, return the best one that has a hint.
    """
    query_text = sanitize_query_text(text)

    def load_same_problems(reader: IndexReader, max_count: int | None) -> list[Problem]:
        matches = islice(iter_same_matches(reader, query_text, context), max_count)
        return [load_matched_problem(reader, match) for match in matches]

    # The first match is usually usable. `is_usable` is the caller's code, so it runs after the index is released.
    for max_count in (1, None):
        load_problems = partial(load_same_problems, max_count=max_count)
        if not (same_problems := store.read_index(load_problems, max_backlog=max_backlog, defer_captures=True)):
            return None
        for problem in same_problems:
            if is_usable(problem) if is_usable else problem.fixes:
                return problem
    accepts_hint = is_usable is None and store.audience.project is not None
    return next((problem for problem in same_problems if accepts_hint and problem.hint and not problem.generic), None)


def iter_same_matches(reader: IndexReader, text: str, context: ErrorContext) -> Iterator[RecallMatch]:
    """Yield the `same` matches for `text`, best first. A wider search runs only if the first may have omitted some."""
    yielded_keys: set[int] = set()
    for limit in (_NARROW_MATCH_LIMIT, WIDE_MATCH_LIMIT):
        matches = [match for match in _rank_with_cache(reader, text, context, limit) if match.verdict == "same"]
        yield from (match for match in matches if match.problem_key not in yielded_keys)
        yielded_keys.update(match.problem_key for match in matches)
        # `select_matches` can fill the last position with a `similar` match.
        if len(matches) < limit - 1:
            return


def _rank_with_cache(reader: IndexReader, text: str, context: ErrorContext, limit: int) -> list[RecallMatch]:
    """Rank once for each state of the ledger. A captured error is looked up twice: for a fix, and for a link."""
    key = reader.checkpoint, text, context
    cached_key, matches = _last_rankings.get(limit, (None, []))
    if cached_key != key:
        matches = rank_problems(reader, text, context=context, limit=limit)
        _last_rankings[limit] = key, matches
    return matches


def find_entry_fix(reader: IndexReader, row_id: int) -> Fix | None:
    """Return the best fix of the problem of the error at `row_id`, else of a `same` match for its text."""
    entry, key = reader.read_entry(row_id), error_queries.get_row_problem_key(reader, row_id)
    if key is not None and (fixes := load_problem(reader, key).fixes):
        return fixes[0]
    matches = rank_problems(reader, entry["what"], context=ErrorContext.from_entry(entry), limit=_NARROW_MATCH_LIMIT)
    problems = (load_problem(reader, match.problem_key) for match in matches if match.verdict == "same")
    return next((problem.fixes[0] for problem in problems if problem.fixes), None)


def load_matched_problem(reader: IndexReader, match: RecallMatch) -> Problem:
    return load_problem(reader, match.problem_key)._replace(verdict=match.verdict, reason=match.reason)


def sanitize_query_text(text: str) -> str:
    """Redact `text` like stored text, but truncate it far less: a pasted log can have its error in the middle."""
    return redact(truncate_middle(replace_surrogates(validate_input_size(text)), _MAX_QUERY_BYTES))


def validate_limit(limit: int, name: str = "limit") -> int:
    """Return `limit`, capped to fit an SQLite integer. Raise InvalidInput unless it is a non-negative integer."""
    if not isinstance(limit, int) or limit < 0:
        raise InvalidInput(t"{Parameter(name)} must be 0 or more, and is {limit}.")
    return min(limit, _MAX_LIMIT)


def rank_problems(
    reader: IndexReader, text: str, *, context: ErrorContext, limit: int, extra_problems: Sequence[int] = ()
) -> list[RecallMatch]:
    """Return the matches for `text`, which `sanitize_query_text` has processed, best first.

    The keys in `extra_problems` are compared even if no search retrieves them.
    """
    problem_count = fulltext.get_problem_count(reader)
    if not problem_count or not limit:
        return []
    # Deferred: most importers rank no text, and the matcher loads the diagnosis engine.
    from error_ledger.matching.ranking import Candidate, InverseDocumentFrequency, Query  # noqa: PLC0415

    context = ErrorContext(*[value and replace_surrogates(str(value)) for value in context])
    provider = context.provider and reader.config.normalize_provider(context.provider)
    query = Query(text, context._replace(provider=provider))
    term_weights = query.get_term_weights()
    term_counts = fulltext.get_term_counts(reader, term_weights)
    exact_keys = _find_by_fingerprint(reader, text, provider, max(limit, _CANDIDATE_COUNT_BY_HAS_FIX[True]))
    idf = InverseDocumentFrequency(term_counts, problem_count)
    term_keys = _find_by_terms(reader, term_weights, term_counts, idf, limit)
    keys = list(dict.fromkeys([*exact_keys, *term_keys, *extra_problems]))

    rows = fulltext.load_candidates(reader, keys)
    candidates = {
        key: Candidate(query.select_closest_samples(rows[key][0]), *rows[key][1:], key in exact_keys) for key in keys
    }
    candidate_terms = {
        term for candidate in candidates.values() for sample in candidate.samples for term in sample.term_sequence
    }
    term_counts |= fulltext.get_term_counts(reader, candidate_terms - term_weights.keys())
    ranking = query.rank_candidates(candidates, InverseDocumentFrequency(term_counts, problem_count))
    matches = [
        RecallMatch(key, *_apply_provider(reader, key, similarity, provider, query.features), candidates[key].has_fix)
        for key, similarity in ranking
    ]
    matches.sort(key=lambda match: match.verdict != "same")
    excluded_keys = find_excluded_keys(reader, text, [(match.problem_key, match.verdict) for match in matches])
    return select_matches([match for match in matches if match.problem_key not in excluded_keys], limit)


def select_matches(matches: list[RecallMatch], limit: int) -> list[RecallMatch]:
    """Return the first `limit` matches. If none has a fix, the last is replaced with the best match that has one."""
    selected = matches[:limit]
    if limit > 1 and not any(match.has_fix for match in selected):
        return [*selected[:-1], fixed] if (fixed := next((m for m in matches if m.has_fix), None)) else selected
    return selected


def _find_by_fingerprint(reader: IndexReader, text: str, provider: str | None, limit: int) -> list[int]:
    from error_ledger.fingerprint.tool_errors import compute_output_fingerprint_ids  # noqa: PLC0415

    fingerprint = compute_fingerprint(truncate_middle(text))
    prefix = GENERIC_PREFIX if fingerprint.generic else ""
    fingerprint_ids = dict.fromkeys([prefix + fingerprint.id, *compute_output_fingerprint_ids(text)])
    # The fingerprint depends on the Unicode normal form, and macOS decomposes file names.
    for form in () if text.isascii() else ("NFC", "NFD"):
        fingerprint_ids[prefix + compute_fingerprint(truncate_middle(unicodedata.normalize(form, text))).id] = None
    return [
        key
        for fingerprint_id in fingerprint_ids
        for key in error_queries.find_problems_by_fingerprint(reader, fingerprint_id, provider, limit)
    ]


def _find_by_terms(
    reader: IndexReader,
    term_weights: dict[str, float],
    term_counts: dict[str, int],
    idf: InverseDocumentFrequency,
    limit: int,
) -> list[int]:
    """Search by the highest-weighted terms that fit the posting budget, and by a conjunction of the other terms."""
    selected_weights: dict[str, int] = {}
    common_terms, remaining_budget = [], _MAX_POSTING_COUNT
    for term in sorted(term_counts, key=lambda term: (-term_weights[term] * idf[term], term))[:_MAX_TERM_COUNT]:
        if term_counts[term] <= remaining_budget:
            remaining_budget -= term_counts[term]
            # Integer sums do not depend on the order of addition, so every index breaks ties identically.
            selected_weights[term] = round(1000 * term_weights[term] * idf[term])
        else:
            common_terms.append(term)
    keys = []
    for has_fix, default_count in _CANDIDATE_COUNT_BY_HAS_FIX.items():
        max_count = max(default_count, min(limit, 2 * default_count))
        keys += fulltext.find_by_weighted_terms(reader, selected_weights, has_fix=has_fix, limit=max_count)
        for term_count in _COMMON_TERM_COUNTS if common_terms else ():
            if common_keys := fulltext.find_by_all_terms(
                reader,
                common_terms[:term_count],
                has_fix=has_fix,
                limit=max_count // 3 if selected_weights else max_count,
            ):
                keys += common_keys
                break
    return keys


def _apply_provider(
    reader: IndexReader, problem_key: int, similarity: SimilarityResult, provider: str | None, features: MessageFeatures
) -> tuple[str, str]:
    """Return the verdict and the reason, adjusted if only other providers had the problem."""
    verdict, reason, text_vendor = str(similarity.verdict), similarity.reason, features.vendor
    if not provider and not text_vendor:
        return verdict, reason
    providers = error_queries.list_problem_providers(reader, problem_key)
    vendors = (get_provider_vendor(name) or get_client_vendor(name) for name in providers)
    if not providers or provider in providers or (not provider and text_vendor in vendors):
        return verdict, reason
    # A detector's findings form one problem per provider, and each provider has its own credentials.
    if provider and (features.is_provider_auth_error or error_queries.is_detector_problem(reader, problem_key)):
        verdict = "similar"
    return verdict, f"{reason}; from another provider ({providers[0]})"
