"""Match a natural-language query, in English or Chinese, against the terms of a problem."""

import re
from collections.abc import Container, Mapping
from functools import lru_cache
from math import sqrt

from error_ledger.fingerprint.masking import mask_variables, parse_word_set
from error_ledger.matching.sentences import normalize_unicode
from error_ledger.matching.tokenizer import COMMON_WEIGHT, DISTINCTIVE_WEIGHT, Term, extract_terms
from error_ledger.utils.named_tuple import NamedTuple

_MAX_QUESTION_LENGTH = 400
_MAX_PROSE_LENGTH = 2000
_QUESTION_BOILERPLATE_WEIGHT = 0.3
# A term that occurs in no problem is more often incidental than the subject of the question.
_UNINDEXED_TERM_FACTOR = 0.5
_SUFFICIENT_COVERAGE, _MIN_SINGLE_WORD_COVERAGE = 0.75, 0.35
# The minimum coverage and matched weight, for prose and for program output.
_PROSE_THRESHOLDS, _ERROR_THRESHOLDS = (0.2, 0.8), (0.5, 1.8)
_PROGRAM_OUTPUT_MARKERS = ("{", "}", "Error:", "error:", "ERROR", "Exception", "://", "\\", "⎿", "]", "fatal:", "\x1b")
_QUESTION_MARKERS = parse_word_set("i my me we our why keeps")
_QUESTION_PREFIXES = ("how ", "what ", "which ", "where ")
_CHINESE_QUESTION_MARKERS = ("怎么", "为什么", "为啥", "如何", "吗", "我", "好像", "一直", "总是")
_ENGLISH_SENTENCE = r"(?:\b[A-Za-z]{1,30}:? ){4}[A-Za-z]"


class Relevance(NamedTuple):
    coverage: float
    """The matched fraction of the question's weight, from 0 to 1."""
    weight: float
    words: list[str]
    has_distinctive_word: bool

    def is_sufficient(self, *, is_error: bool) -> bool:
        """Return whether the match is worth showing. `is_error` selects the stricter thresholds for program output."""
        if is_error and not self.has_distinctive_word:
            return False
        if self.coverage >= _SUFFICIENT_COVERAGE:
            return True
        min_coverage, min_weight = _ERROR_THRESHOLDS if is_error else _PROSE_THRESHOLDS
        has_enough_words = len(self.words) > 1 or self.coverage >= _MIN_SINGLE_WORD_COVERAGE
        return self.coverage >= min_coverage and self.weight >= min_weight and has_enough_words


def is_natural_language(text: str) -> bool:
    """Return whether `text` is short and lacks the syntax of program output."""
    text = text.strip()
    if len(text) > _MAX_QUESTION_LENGTH or text.count("\n") > 1:
        return False
    return is_question(text) or not (any(marker in text for marker in _PROGRAM_OUTPUT_MARKERS) or text.count(": ") > 1)


def is_question(text: str) -> bool:
    """Return whether `text` is phrased as a question or a first-person description instead of an error message."""
    if len(text) > _MAX_QUESTION_LENGTH or "{" in text:
        return False
    lowered = text.lower()
    if lowered.startswith(_QUESTION_PREFIXES) or not _QUESTION_MARKERS.isdisjoint(lowered.split()[:12]):
        return True
    # Chinese around an English sentence comments on a pasted error.
    return any(word in text for word in _CHINESE_QUESTION_MARKERS) and not re.search(_ENGLISH_SENTENCE, text)


def extract_question_terms(text: str) -> list[Term]:
    """Return the distinct terms of `text`. Boilerplate gets a small weight, because a person typed it deliberately."""
    terms = {term.text: term for term in _tokenize_prose(text)}.values()
    return [term if term.weight else term._replace(weight=_QUESTION_BOILERPLATE_WEIGHT) for term in terms]


@lru_cache(4096)
def extract_search_terms(prose: str) -> frozenset[str]:
    """Return the terms and synonym groups of a fix, a recurrence name or other prose."""
    terms = _tokenize_prose(prose[:_MAX_PROSE_LENGTH])
    return frozenset([term.text for term in terms]).union(*[term.synonym_groups for term in terms])


def _tokenize_prose(prose: str) -> list[Term]:
    return extract_terms(
        [f"={word}" if word.isdigit() else word for word in mask_variables(normalize_unicode(prose)).split()]
    )


def compute_relevance(question: list[Term], problem_terms: Container[str], idf: Mapping[str, float]) -> Relevance:
    """Score `question` against `problem_terms`, the terms and synonym groups of one problem."""
    total_weight = matched_weight = 0.0
    words = []
    # The square root flattens the IDF: a description names a problem by combining frequent words.
    for term in question:
        weight = term.weight * sqrt(idf[term.text])
        best_weight = weight if term.text in problem_terms else 0
        for group in term.synonym_groups:
            if group in problem_terms:
                best_weight = max(best_weight, term.weight * sqrt(idf[group]))
        total_weight += max(weight if term.text in idf else _UNINDEXED_TERM_FACTOR * weight, best_weight)
        matched_weight += best_weight
        if best_weight:
            words.append((term.weight, term.word))
    significant_words = [word for weight, word in words if weight >= COMMON_WEIGHT] or [word for _, word in words]
    coverage = matched_weight / total_weight if total_weight else 0
    return Relevance(
        coverage, matched_weight, significant_words, any(weight == DISTINCTIVE_WEIGHT for weight, _ in words)
    )
