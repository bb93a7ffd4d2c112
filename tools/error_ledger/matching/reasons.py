"""Select the clauses of an error text that state why it failed, as opposed to what failed.

Each layer of a program prefixes the error that it caught: "Failed to sync: request failed: the token expired". The
prefixes are labels, and the clause after the last label is the reason.
"""

from collections.abc import Iterator

from error_ledger.fingerprint.masking import parse_word_set
from error_ledger.matching import term_weights
from error_ledger.matching.salience import ERROR_WEIGHT, WeightedLine
from error_ledger.matching.sentences import FIELD_END, LABEL_END
from error_ledger.matching.tokenizer import extract_terms
from error_ledger.utils.named_tuple import NamedTuple

_MAX_REASON_COUNT = 6
_FAILURE_WORDS = parse_word_set("error errors err errno exception fatal fail failed failure failing panic aborted")
_REASON_WORDS = (
    term_weights.ERROR_KEYWORDS - _FAILURE_WORDS - parse_word_set("message detail reason unexpected")
) | parse_word_set("deprecated disabled revoked blocked overflow overflows mismatch duplicate should only maximum")
_NON_ERROR_LEVELS = parse_word_set("WARN WARNING warn warning Warning INFO info DEBUG debug")


class _Clause(NamedTuple):
    words: list[str]
    is_labelled: bool


def extract_reasons(lines: list[WeightedLine]) -> list[list[str]]:
    """Return the terms of each reason. A text that states only what failed has those clauses as its reasons."""
    reasons: list[list[str]] = []
    other_clauses: list[list[str]] = []
    for index, line in enumerate([line for line in lines if line.salience == ERROR_WEIGHT]):
        is_error_level = _NON_ERROR_LEVELS.isdisjoint(line.words[:4])
        # A long line's terms are truncated, and only the retained ones have a weight in its features.
        retained_texts = {term.text for term in line.terms}
        for clause in _split_final_clauses(line.words):
            words = {term.word for term in extract_terms(clause.words)}.union(clause.words)
            has_reason_word = not _REASON_WORDS.isdisjoint(words)
            is_message = clause.is_labelled or (index == 0 and len(clause.words) > 4)
            is_reason = has_reason_word or (is_message and _FAILURE_WORDS.isdisjoint(words))
            texts = [text for text in _select_term_texts(clause.words) if text in retained_texts]
            selected = reasons if is_reason and is_error_level else other_clauses
            if len(texts) > 1 - has_reason_word and texts not in selected:
                selected.append(texts)
    return (reasons or other_clauses)[:_MAX_REASON_COUNT]


def _split_final_clauses(words: list[str]) -> Iterator[_Clause]:
    """Yield the clause after the last label of each field. A value keeps its label."""
    segments: list[list[str]] = [[]]
    for word in [*words, FIELD_END]:
        if word == LABEL_END:
            segments.append([])
        elif word != FIELD_END:
            segments[-1].append(word)
        else:
            *labels, clause = [segment for segment in segments if segment] or [[]]
            if len(clause) == 1 and not clause[0].isalpha() and not (labels and len(labels[-1]) > 1):
                clause = []
            elif labels and len(labels[-1]) > 1 and _is_value(clause):
                clause = labels.pop() + clause
            if clause:
                yield _Clause(clause, bool(labels))
            segments = [[]]


def _is_value(words: list[str]) -> bool:
    """Return whether `words` are one name or number. An exit status is not a value: it follows a wrapper."""
    return (len(words) == 1 and words[0].isascii()) or (len(_select_term_texts(words)) < 2 and "exit" not in words)


def _select_term_texts(words: list[str]) -> list[str]:
    return [term.text for term in extract_terms(words) if term.weight and term.text[0] != "="]
