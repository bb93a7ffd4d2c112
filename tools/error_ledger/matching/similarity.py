"""Determine whether two errors are the same problem, and give the reason.

The evidence is a shared sentence, a vendor code, a subject, or a cause that has a single fix. A conflict in a detail
that determines the fix overrides all of them.
"""

from collections.abc import Mapping
from itertools import pairwise
from math import sqrt
from typing import Literal

from error_ledger.diagnosis.rules.loader import CAUSES
from error_ledger.matching.conflicts import find_conflict, get_identifiers, is_same_response
from error_ledger.matching.features import LINE_END, MessageFeatures
from error_ledger.matching.reason_comparison import (
    compute_reason_coverages,
    has_same_reasons,
    has_shared_reason_trigram,
    is_program_reason,
)
from error_ledger.utils.named_tuple import NamedTuple

type Verdict = Literal["same", "similar"]

_BIGRAM_WEIGHT = 0.6
# Two texts have the same wording at this overlap ratio and weight. The penalty raises the ratio for short texts.
_MIN_SAME_RATIO, _MIN_SAME_WEIGHT, _SHORT_TEXT_PENALTY = 0.45, 1.2, 0.2
# They also have the same wording if one contains the other at this ratio and weight.
_MIN_CONTAINMENT, _MIN_CONTAINED_WEIGHT = 0.8, 3.0
# The text overlap required to confirm a shared cause. A local error needs the least, because each program
# words it differently and one fix applies to all of them.
_MIN_LOCAL_SUPPORT, _MIN_SUPPORT, _MIN_ACCOUNT_SUPPORT = 0.15, 0.25, 0.35
_LOCAL_CATEGORIES = ("environment", "tool_failure")
# The fix refers to one vendor's credentials, plan or limits.
_ACCOUNT_CATEGORIES = ("provider_auth", "provider_quota", "context_limit")
# With a shared cause, this overlap ratio and weight suffice for the same wording.
_MIN_SAME_CAUSE_RATIO, _MIN_SAME_CAUSE_WEIGHT = 0.3, 2.0
# A reason is shared if each text covers this much of one of the other's, or one text covers nearly all of it.
_MIN_MUTUAL_REASON_COVERAGE, _MIN_ONE_SIDED_REASON_COVERAGE = 0.6, 0.8
_MIN_SINGLE_FIX_REASON_COVERAGE = 0.2
_MIN_SHARED_LINE_WEIGHT = 3.0
_TRANSLATION_FACTOR = 0.7
_MIN_CODE_SYNONYM_RATIO = 0.5
_MIN_SIMILAR_SCORE, _MIN_GUESSED_CAUSE_SIMILAR_SCORE = 0.6, 0.4
_MIN_COMPARED_SCORE = 0.22
_CONFLICT_FACTOR = 0.7


class SimilarityResult(NamedTuple):
    verdict: Verdict | None
    """None if the stored error is not relevant."""
    score: float
    reason: str
    is_vetoed: bool = False


class WeightedFeatures:
    """Message features whose terms are weighted by their inverse document frequency in one ledger."""

    __slots__ = ("features", "total", "weights")

    def __init__(self, features: MessageFeatures, idf: Mapping[str, float]) -> None:
        weights = {term: weight * idf[term] for term, weight in features.weights.items() if weight}
        # Bigrams distinguish a shared sentence from shared vocabulary.
        for first, second in pairwise([term for term in features.term_sequence if term != LINE_END]):
            if first != second:
                weights[f"{first} {second}"] = _BIGRAM_WEIGHT * min(weights[first], weights[second])
        self.features, self.weights, self.total = features, weights, sum(weights.values())


class _Overlap(NamedTuple):
    weight: float
    ratio: float
    """The geometric mean of the shared fraction of each text, from 0 to 1."""
    containment: float
    """The larger of the two shared fractions."""
    synonym_ratio: float
    """The overlap of synonym groups, which is independent of language."""

    @property
    def is_contained(self) -> bool:
        return self.containment >= _MIN_CONTAINMENT and self.weight >= _MIN_CONTAINED_WEIGHT

    @property
    def is_same_sentence(self) -> bool:
        if self.is_contained:
            return True
        # The lower the shared weight, the higher the required ratio.
        required_ratio = _MIN_SAME_RATIO + _SHORT_TEXT_PENALTY * max(_MIN_CONTAINED_WEIGHT - self.weight, 0)
        return self.ratio >= required_ratio and self.weight >= _MIN_SAME_WEIGHT


class _ReasonOverlap(NamedTuple):
    """The lower and the higher coverage of each text's best-covered reason by the other text."""

    low: float
    high: float

    @property
    def is_shared(self) -> bool:
        return self.low >= _MIN_MUTUAL_REASON_COVERAGE or self.high >= _MIN_ONE_SIDED_REASON_COVERAGE


def compare_messages(weighted_query: WeightedFeatures, weighted_stored: WeightedFeatures) -> SimilarityResult:
    query, stored = weighted_query.features, weighted_stored.features
    overlap = _compute_overlap(weighted_query, weighted_stored)
    is_same_cause = query.cause is not None and query.cause == stored.cause
    is_same_specific_cause = is_same_cause and query.is_specific and stored.is_specific
    score = 0.7 * overlap.ratio + 0.3 * overlap.containment * min(overlap.weight / _MIN_CONTAINED_WEIGHT, 1)
    score += 0.3 * overlap.synonym_ratio + (0.4 if is_same_specific_cause else 0.1 if is_same_cause else 0)
    score += 0.1 * (query.vendor is not None and query.vendor == stored.vendor)
    code = _find_shared_code(query, stored, overlap)
    if not code and (score < _MIN_COMPARED_SCORE or (overlap.weight < _MIN_SAME_WEIGHT and not is_same_cause)):
        return SimilarityResult(None, score, "")

    reason = _describe_match(query, overlap, is_same_specific_cause, code)
    conflict = find_conflict(query, stored, is_contained=overlap.is_contained)
    is_translation = code and _is_cross_language(query, stored)
    if conflict and not (conflict.is_textual and is_translation):
        score *= _CONFLICT_FACTOR
        verdict: Verdict | None = "similar" if score >= _MIN_SIMILAR_SCORE and not conflict.is_veto else None
        return SimilarityResult(verdict, score, f"{reason}, but {conflict.description}", conflict.is_veto)
    reason_overlap = _compute_reason_overlap(query, stored)
    is_same_wording = overlap.is_same_sentence or _has_shared_line(query, stored, is_same_cause)
    is_same_problem = (
        code
        or has_same_reasons(query, stored)
        or (is_same_wording and reason_overlap.is_shared)
        or (is_same_specific_cause and _is_cause_confirmed(query, stored, overlap, reason_overlap))
    )
    if is_same_problem and not (query.generic or stored.generic):
        return SimilarityResult("same", score, reason)
    is_same_narrow_cause = is_same_cause and not (query.broad and stored.broad)
    min_score = _MIN_GUESSED_CAUSE_SIMILAR_SCORE if is_same_narrow_cause else _MIN_SIMILAR_SCORE
    return SimilarityResult("similar" if is_same_specific_cause or score >= min_score else None, score, reason)


def _has_shared_line(query: MessageFeatures, stored: MessageFeatures, is_same_cause: bool) -> bool:
    """Return whether a whole error line of one text occurs in the other, however much other text surrounds it."""
    min_weight = _MIN_SHARED_LINE_WEIGHT - is_same_cause
    for features, other in ((query, stored), (stored, query)):
        other_text = f" {' '.join([term for term in other.term_sequence if term != LINE_END])} "
        for line in features.get_statements():
            weight = min(features.sum_weights(set(line)), sum([other.weights.get(term, 0) for term in set(line)]))
            if weight >= min_weight and f" {' '.join(line)} " in other_text:
                return True
    return False


def _is_cause_confirmed(
    query: MessageFeatures, stored: MessageFeatures, overlap: _Overlap, reason_overlap: _ReasonOverlap
) -> bool:
    """Return whether two errors with one specific cause have one fix."""
    if query.subject is not None or stored.subject is not None:
        return bool(query.subject) and query.subject == stored.subject
    # A fix for another vendor is relevant, but refers to the wrong account, plan or setting.
    if query.vendor and stored.vendor and query.vendor != stored.vendor:
        return False
    if is_same_response(query, stored):
        return True
    if all(any(map(is_program_reason, features.reasons)) for features in (query, stored)):
        is_overlapping = overlap.ratio >= _MIN_SAME_CAUSE_RATIO and overlap.weight >= _MIN_SAME_CAUSE_WEIGHT
        if reason_overlap.is_shared and (is_overlapping or has_shared_reason_trigram(query, stored)):
            return True
        # One reason can extend the other with a different cause, unless the cause or the vendor limits the fixes.
        is_fix_limited = query.has_single_fix or (query.vendor is not None and query.vendor == stored.vendor)
        if (reason_overlap.high if is_fix_limited else reason_overlap.low) == 1:
            return True
    return query.has_single_fix and _is_single_fix_supported(query, stored, overlap, reason_overlap)


def _is_single_fix_supported(
    query: MessageFeatures, stored: MessageFeatures, overlap: _Overlap, reason_overlap: _ReasonOverlap
) -> bool:
    """Return whether the vendor or the wording supports a shared single-fix cause."""
    # A status alone, such as "API Error: 429", has several causes, whichever one the diagnosis chose.
    if _is_status_only(query) != _is_status_only(stored):
        return False
    if query.vendor and query.vendor == stored.vendor:
        return True
    if reason_overlap.high < _MIN_SINGLE_FIX_REASON_COVERAGE:
        return False
    category, support = CAUSES[str(query.cause)].category, overlap.ratio + overlap.synonym_ratio / 3
    is_translation = _is_cross_language(query, stored)
    if is_translation:
        support = max(support, _TRANSLATION_FACTOR * overlap.synonym_ratio)
    if category in _LOCAL_CATEGORIES:
        return support >= _MIN_LOCAL_SUPPORT
    if category not in _ACCOUNT_CATEGORIES:
        return support >= _MIN_SUPPORT
    return support >= _MIN_ACCOUNT_SUPPORT and (is_translation or category != "provider_auth")


def _is_status_only(features: MessageFeatures) -> bool:
    return all(term == LINE_END or term[0] == "=" for term in features.term_sequence)


def _compute_reason_overlap(query: MessageFeatures, stored: MessageFeatures) -> _ReasonOverlap:
    if not query.reasons or not stored.reasons:
        return _ReasonOverlap(1, 1)
    coverages = max(compute_reason_coverages(query, stored)), max(compute_reason_coverages(stored, query))
    return _ReasonOverlap(min(coverages), max(coverages))


def _is_cross_language(query: MessageFeatures, stored: MessageFeatures) -> bool:
    """Return whether only one of the texts has non-ASCII terms, which are usually Chinese."""
    return "".join(query.term_sequence).isascii() != "".join(stored.term_sequence).isascii()


def _find_shared_code(query: MessageFeatures, stored: MessageFeatures, overlap: _Overlap) -> str | None:
    """Return a vendor code that both messages have. Unless both name the vendor, their synonyms must overlap too."""
    if query.vendor and stored.vendor:
        is_confirmed = query.vendor == stored.vendor
    else:
        is_translation = _is_cross_language(query, stored)
        is_confirmed = overlap.synonym_ratio >= _MIN_CODE_SYNONYM_RATIO or (
            is_translation and overlap.synonym_ratio > 0
        )
    shared_codes = get_identifiers(query, "code") & get_identifiers(stored, "code")
    return min(shared_codes) if shared_codes and is_confirmed else None


def _describe_match(query: MessageFeatures, overlap: _Overlap, is_same_specific_cause: bool, code: str | None) -> str:
    if is_same_specific_cause:
        return f"same cause: {str(query.cause).replace('_', ' ')}" + (f" ({query.subject})" if query.subject else "")
    if overlap.is_same_sentence:
        return "same wording"
    return f"same code {code}" if code else "related wording"


def _compute_overlap(weighted_query: WeightedFeatures, weighted_stored: WeightedFeatures) -> _Overlap:
    synonym_ratio = _compute_synonym_ratio(
        weighted_query.features.synonym_groups, weighted_stored.features.synonym_groups
    )
    shared_terms = [term for term in weighted_query.weights if term in weighted_stored.weights]
    if not shared_terms:
        return _Overlap(0, 0, 0, synonym_ratio)
    query_ratio = sum([weighted_query.weights[term] for term in shared_terms]) / weighted_query.total
    stored_ratio = sum([weighted_stored.weights[term] for term in shared_terms]) / weighted_stored.total
    query_weights, stored_weights = weighted_query.features.weights, weighted_stored.features.weights
    weight = sum([min(query_weights[term], stored_weights[term]) for term in shared_terms if " " not in term])
    return _Overlap(weight, sqrt(query_ratio * stored_ratio), max(query_ratio, stored_ratio), synonym_ratio)


def _compute_synonym_ratio(query: dict[str, float], stored: dict[str, float]) -> float:
    shared_weight = sum([min(weight, stored[group]) for group, weight in query.items() if group in stored])
    # The minimum denominator keeps a single shared group from scoring as a full match.
    return shared_weight / max(sqrt(sum(query.values()) * sum(stored.values())), 2)
