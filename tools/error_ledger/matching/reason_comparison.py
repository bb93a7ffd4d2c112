"""Compare the reasons of two errors, which `reasons.py` has separated from their wrappers."""

from functools import cache
from itertools import product

from error_ledger.fingerprint.masking import parse_word_set
from error_ledger.matching.features import MessageFeatures
from error_ledger.matching.synonyms import ERRNO_WORDS
from error_ledger.matching.tokenizer import extract_terms, get_synonym_groups

# Shorter reasons, such as "not found", end the messages of many problems. A shared cause lowers the minimum.
_MIN_IDENTIFYING_REASON_WEIGHT, _MIN_KNOWN_REASON_WEIGHT = 2.5, 1.5
_MIN_PROGRAM_WRAPPER_WEIGHT = 3.0
_MAX_DIFFERENT_REASON_COVERAGE = 0.6
_QUALIFYING_STEMS = parse_word_set("not daily weekly monthly")
# A reason omits these opposites, which are usually boilerplate, so replacing one resembles an insertion.
_UNWEIGHTED_OPPOSITES = {"server": "client", "dst": "src", "stdin": "stdout"}


def has_same_reasons(query: MessageFeatures, stored: MessageFeatures) -> bool:
    """Return whether one text's reasons are all reasons of the other, and one is long enough to identify an error."""
    shared = [reason for reason in query.reasons if reason in stored.reasons]
    is_known_message = query.is_specific and stored.is_specific and query.cause == stored.cause
    min_weight = _MIN_KNOWN_REASON_WEIGHT if is_known_message else _MIN_IDENTIFYING_REASON_WEIGHT
    if max(map(query.sum_weights, filter(is_program_reason, shared)), default=0) < min_weight:
        return False
    if len(query.reasons) == len(stored.reasons) == len(shared):
        return True
    # An additional reason can be the actual cause.
    return len(shared) == min(len(query.reasons), len(stored.reasons)) and (
        query.cause == stored.cause or not (query.is_specific or stored.is_specific)
    )


def has_shared_reason_trigram(query: MessageFeatures, stored: MessageFeatures) -> bool:
    """Return whether three consecutive terms of a reason in `query` are consecutive in a reason in `stored`."""
    return not _collect_reason_trigrams(query).isdisjoint(_collect_reason_trigrams(stored))


def _collect_reason_trigrams(features: MessageFeatures) -> set[tuple[str, ...]]:
    return {tuple(reason[index : index + 3]) for reason in features.reasons for index in range(len(reason) - 2)}


def is_program_reason(reason: list[str]) -> bool:
    """Return False for one word or the C library's message for an errno, whose label identifies the problem."""
    return len(reason) > 1 and tuple(reason) not in _get_errno_reasons()


@cache
def _get_errno_reasons() -> frozenset[tuple[str, ...]]:
    return frozenset(
        tuple([term.text for term in extract_terms(message.split()) if term.weight]) for message in ERRNO_WORDS.values()
    )


def has_different_reasons(query: MessageFeatures, stored: MessageFeatures) -> bool:
    """Return whether each text states a reason that the other lacks, so that they share only a wrapper or a footer."""
    shared_wrapper_terms = (query.weights.keys() & stored.weights.keys()).difference(*query.reasons, *stored.reasons)
    if query.sum_weights(shared_wrapper_terms) >= _MIN_PROGRAM_WRAPPER_WEIGHT or any(
        reason in stored.reasons for reason in query.reasons
    ):
        # The texts come from one program, which does not paraphrase its reasons.
        return _has_new_reason_term(query, stored) and _has_new_reason_term(stored, query)
    return all(
        min(compute_reason_coverages(features, other), default=1) <= _MAX_DIFFERENT_REASON_COVERAGE
        for features, other in ((query, stored), (stored, query))
    )


def _has_new_reason_term(features: MessageFeatures, other: MessageFeatures) -> bool:
    return bool(set().union(*features.reasons).difference(other.weights, features.quoted_terms))


def compute_reason_coverages(features: MessageFeatures, other: MessageFeatures) -> list[float]:
    """Return, for each reason in `features`, the fraction of its weight that is in `other` or its reasons' synonyms."""
    groups = {group for reason in other.reasons for term in reason for group in get_synonym_groups(term)}
    coverages = []
    for terms in map(set, features.reasons):
        covered = [term for term in terms if term in other.weights or not groups.isdisjoint(get_synonym_groups(term))]
        coverages.append(features.sum_weights(covered) / features.sum_weights(terms))
    return coverages


def is_unique_term(term: str, other: MessageFeatures) -> bool:
    return term not in other.weights and other.synonym_groups.keys().isdisjoint(get_synonym_groups(term))


def has_substituted_word(query: MessageFeatures, stored: MessageFeatures) -> bool:
    """Return whether two reasons are equal except for a few words that are neither names nor synonyms."""
    is_known_message = query.is_specific and stored.is_specific and query.cause == stored.cause
    for reason, stored_reason in product(_list_unshared_reasons(query, stored), _list_unshared_reasons(stored, query)):
        terms, stored_terms = _strip_common_ends(reason, stored_reason)
        # In a message that a rule knows, several words or the last word are a name, which can be an ordinary word.
        if is_known_message and (len(terms + stored_terms) > 2 or reason[-1] != stored_reason[-1]):
            continue
        if (
            len(reason) - len(terms) >= max(2, len(terms), len(stored_terms))
            and _has_deciding_word(terms, query, stored_reason)
            and _has_deciding_word(stored_terms, stored, reason)
        ):
            return True
    return False


def find_inserted_qualifier(features: MessageFeatures, other: MessageFeatures) -> str | None:
    """Return the negation, period or side whose removal turns a reason in `features` into one in `other`."""
    for reason in _list_unshared_reasons(features, other):
        for index, term in enumerate(reason):
            is_qualifier = term in _QUALIFYING_STEMS or _UNWEIGHTED_OPPOSITES.get(term) in other.weights
            if is_qualifier and reason[:index] + reason[index + 1 :] in other.reasons:
                return term
    return None


def _list_unshared_reasons(features: MessageFeatures, other: MessageFeatures) -> list[list[str]]:
    return [reason for reason in features.reasons if reason not in other.reasons]


def _strip_common_ends(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
    start, end, max_length = 0, 0, min(len(first), len(second))
    while start < max_length and first[start] == second[start]:
        start += 1
    while start + end < max_length and first[-1 - end] == second[-1 - end]:
        end += 1
    return first[start : len(first) - end], second[start : len(second) - end]


def _has_deciding_word(terms: list[str], features: MessageFeatures, other_reason: list[str]) -> bool:
    """Return whether `terms` have a negation or a word of the synonym table with no equivalent in `other_reason`."""
    other_groups = {group for term in other_reason for group in get_synonym_groups(term)}
    return any(
        term == "not" or ((groups := get_synonym_groups(term)) and other_groups.isdisjoint(groups))
        for term in terms
        if term not in other_reason and term not in features.quoted_terms
    )
