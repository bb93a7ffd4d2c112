"""Rank candidate problems against an error text or a question."""

from collections.abc import Iterable, Mapping
from functools import cache
from math import log

from error_ledger.core.error_context import ErrorContext
from error_ledger.diagnosis.rules.loader import CAUSES
from error_ledger.matching.conflicts import find_origin_conflict
from error_ledger.matching.features import MessageFeatures, extract_features
from error_ledger.matching.natural_language import (
    compute_relevance,
    extract_question_terms,
    extract_search_terms,
    is_natural_language,
    is_question,
)
from error_ledger.matching.similarity import SimilarityResult, Verdict, WeightedFeatures, compare_messages
from error_ledger.utils.named_tuple import NamedTuple

# IDF smoothing: assume this many additional unrelated problems, so that weights are stable in a small ledger.
_IDF_SMOOTHING_COUNT = 20
_MAX_COMPARED_SAMPLES = 2
# A candidate that scores below this ratio of the best score is demoted from "same" to "similar".
_MIN_SAME_SCORE_RATIO = 0.75
_PROSE_SIMILARITY_FACTOR = 0.3
_MIN_TERM_COUNT, _TYPICAL_TERM_COUNT = 40, 80
# A question with at least this score quotes the error instead of describing it.
_MIN_QUOTATION_SCORE = 1.4
_SAME_MESSAGE = SimilarityResult("same", 1.8, "the same message")
_SAME_GENERIC_MESSAGE = SimilarityResult("similar", 1.8, "the same message, which many failures share")


class Candidate(NamedTuple):
    """The searchable data of one problem."""

    samples: list[MessageFeatures]
    terms: set[str]
    """The terms of its messages, fixes, recurrence name and cause keywords and advice."""
    has_fix: bool
    has_matching_fingerprint: bool = False
    """True if one of its errors has the fingerprint of the query text."""


def collect_problem_terms(samples: list[MessageFeatures], prose_texts: Iterable[str]) -> set[str]:
    terms = set().union(*map(extract_search_terms, prose_texts))
    for sample in samples:
        terms.update(
            sample.weights, sample.synonym_groups, _build_cause_terms(sample), _get_cause_keywords(sample.cause)
        )
        terms.update(extract_search_terms(sample.vendor or ""))
    return terms


def _build_cause_terms(sample: MessageFeatures) -> list[str]:
    if not sample.cause:
        return []
    subject = "".join(filter(str.isalnum, sample.subject or ""))
    return [f"^{sample.cause}", f"^{sample.cause}^{subject}"] if subject else [f"^{sample.cause}"]


@cache
def _get_cause_keywords(cause: str | None) -> frozenset[str]:
    return extract_search_terms(f"{cause} {CAUSES[cause].keywords} {CAUSES[cause].advice}") if cause else frozenset()


class InverseDocumentFrequency(dict[str, float]):
    """Term weights: 1 for a term in at most one problem, decreasing towards 0 for a term in every problem."""

    def __init__(self, counts: Mapping[str, int], problem_count: int) -> None:
        scale = log(problem_count + _IDF_SMOOTHING_COUNT)
        super().__init__({term: 1 - log(count) / scale for term, count in counts.items() if count})

    def __missing__(self, term: str) -> float:
        return 1.0


class Query:
    """A search text, parsed as an error message and, if it is natural language, also as a question."""

    def __init__(self, text: str, context: ErrorContext) -> None:
        self.features = extract_features(text, context)
        self._provider = context.provider or ""
        self.question = extract_question_terms(text) if is_natural_language(text) else []
        self.is_question = is_question(text)
        # A rule's guess is no evidence here: rules often misclassify a description.
        self._is_error = not self.is_question and (self.features.has_exact_cause or ": " in text)

    def get_term_weights(self) -> dict[str, float]:
        """Return the terms to look up in the index, with their weights."""
        terms = dict.fromkeys(extract_search_terms(self._provider), 0.25)
        terms |= {group: weight / 2 for group, weight in self.features.synonym_groups.items() if weight}
        terms |= {term: weight for term, weight in self.features.weights.items() if weight}
        for term in self.question:
            terms |= dict.fromkeys((term.text, *term.synonym_groups), term.weight)
        return terms | dict.fromkeys(_build_cause_terms(self.features), 4.0 if self.features.is_specific else 1.0)

    def select_closest_samples(self, samples: list[MessageFeatures]) -> list[MessageFeatures]:
        """Return the `samples` with the most overlap with the query, to limit the number of full comparisons."""
        query_features = self.features

        def score_overlap(sample: MessageFeatures) -> tuple[bool, bool, float]:
            shared_count = len(query_features.weights.keys() & sample.weights.keys())
            same_cause = query_features.is_specific and (sample.cause, sample.subject) == (
                query_features.cause,
                query_features.subject,
            )
            return (
                not find_origin_conflict(query_features, sample),
                same_cause,
                shared_count / (len(sample.weights) + 10),
            )

        return sorted(samples, key=score_overlap, reverse=True)[:_MAX_COMPARED_SAMPLES] if len(samples) > 1 else samples

    def rank_candidates(
        self, candidates: Mapping[int, Candidate], idf: InverseDocumentFrequency
    ) -> list[tuple[int, SimilarityResult]]:
        """Return the candidates that have a verdict, best first. Ties keep their order."""
        weighted_query = WeightedFeatures(self.features, idf)
        all_results = {
            key: self._score_candidate(weighted_query, candidate, idf) for key, candidate in candidates.items()
        }
        results = {key: result for key, result in all_results.items() if result.verdict}
        # Only a problem that has a fix can demote other candidates.
        best_score = max([result.score for key, result in results.items() if candidates[key].has_fix], default=0)
        for key, result in results.items():
            if result.score < _MIN_SAME_SCORE_RATIO * best_score:
                results[key] = result._replace(verdict="similar")

        def get_sort_key(key: int) -> tuple[bool, bool, float]:
            is_same, has_fix = results[key].verdict == "same", candidates[key].has_fix
            return is_same, is_same and has_fix, results[key].score + 0.1 * has_fix

        return [(key, results[key]) for key in sorted(results, key=get_sort_key, reverse=True)]

    def _score_candidate(
        self, weighted_query: WeightedFeatures, candidate: Candidate, idf: InverseDocumentFrequency
    ) -> SimilarityResult:
        if candidate.has_matching_fingerprint:
            conflicts = [find_origin_conflict(self.features, sample) for sample in candidate.samples]
            if conflicts and all(conflicts) and (conflict := conflicts[0]):
                return SimilarityResult("similar", 1.0, f"the same message, but {conflict.description}")
            return _SAME_GENERIC_MESSAGE if self.features.generic else _SAME_MESSAGE
        best = max(
            [compare_messages(weighted_query, WeightedFeatures(sample, idf)) for sample in candidate.samples],
            key=lambda result: (result.verdict == "same", result.verdict is not None, result.score),
            default=SimilarityResult(None, 0, ""),
        )
        if not self.question or best.is_vetoed:
            return best
        relevance = compute_relevance(self.question, candidate.terms, idf)
        if best.verdict == "same" and (best.score >= _MIN_QUOTATION_SCORE or not self.is_question):
            return best._replace(score=best.score + relevance.coverage / 2)
        # A problem with many terms matches more of any question by chance.
        coverage = relevance.coverage * (_TYPICAL_TERM_COUNT / max(len(candidate.terms), _MIN_TERM_COUNT)) ** 0.4
        score = best.score + coverage / 2 if self._is_error else _PROSE_SIMILARITY_FACTOR * best.score + coverage
        if best.verdict:
            return SimilarityResult("similar", score, best.reason)
        verdict: Verdict | None = "similar" if relevance.is_sufficient(is_error=self._is_error) else None
        return SimilarityResult(verdict, score, "mentions " + ", ".join(relevance.words[:5]))
