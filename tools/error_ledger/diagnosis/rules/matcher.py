"""Select the best matching rule for a text. Only substring searches are used, so the time is linear."""

from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter

from error_ledger.diagnosis.rules.models import RANKS, Rule

# The maximum distance in characters between the phrases of one term: about seven words in either language.
_MAX_DISTANCE, _MAX_CHINESE_DISTANCE = 40, 12
_MAX_OCCURRENCE_COUNT = 20
# A guess needs more than this many bytes of evidence over a guess of another category.
_GUESS_MARGIN_BYTES = 2
# These names occur next to every message of an API, so "invalid" or "request" in them is no evidence for a `~` term.
# Each mask has the length of its name, so that distances do not change.
_ENVELOPE_MASKS = {
    " error message ": " error _______ ",
    " invalid request error ": " _____________________ ",
    " bad request error ": " _________________ ",
}


class RuleMatch:
    """A rule and the phrases that satisfied its terms."""

    __slots__ = ("evidence", "rule")

    def __init__(self, rule: Rule, evidence: list[str]) -> None:
        self.rule, self.evidence = rule, evidence


def find_best_match(rules: Iterable[Rule], text: str) -> RuleMatch | None:
    """Return the match with the highest rank and, within a rank, a preferred cause and the longest evidence."""
    best, best_score = None, (0, False, 0, "")
    for rule in sorted(rules, key=attrgetter("rank"), reverse=True):
        if rule.rank < best_score[0]:
            break
        if (evidence := match_rule(rule, text)) is not None:
            score = (rule.rank, _is_preferred(rule), len("".join(evidence).encode()), rule.id)
            if score > best_score:
                best, best_score = RuleMatch(rule, evidence), score
    return best


def _is_preferred(rule: Rule) -> bool:
    """An environment error usually causes the other errors in a text. A cancellation can quote any error."""
    return rule.rank >= RANKS["generic"] and (rule.cause.category == "environment" or rule.cause.name == "cancelled")


def find_best_guess(rules: Iterable[Rule], text: str) -> RuleMatch | None:
    """Return the match with the most evidence, or None if a match of another category scores nearly as high."""
    matches = [
        RuleMatch(rule, matched_phrases) for rule in rules if (matched_phrases := match_rule(rule, text)) is not None
    ]
    if not matches:
        return None
    best = max(matches, key=lambda match: (_score_guess(match), match.rule.id))
    rank, phrase_count, byte_count = _score_guess(best)
    competing_scores = [
        _score_guess(other) for other in matches if other.rule.cause.category != best.rule.cause.category
    ]
    return (
        None
        if competing_scores and max(competing_scores) >= (rank, phrase_count, byte_count - _GUESS_MARGIN_BYTES)
        else best
    )


def _score_guess(match: RuleMatch) -> tuple[int, int, int]:
    phrases = set(match.evidence)
    return match.rule.rank, len(phrases), len("".join(phrases).encode())


def match_rule(rule: Rule, text: str) -> list[str] | None:
    """Return the phrases that satisfy the terms of `rule`, or None if a term is not satisfied."""
    evidence = []
    for phrase_groups, is_negated in rule.terms:
        matched_phrases = _find_phrases_in_proximity(phrase_groups, text)
        if bool(matched_phrases) == is_negated:
            return None
        evidence += matched_phrases
    return evidence


@lru_cache(maxsize=1)
def _mask_envelope_names(text: str) -> str:
    for name, mask in _ENVELOPE_MASKS.items():
        text = text.replace(name, mask)
    return text


def _find_phrases_in_proximity(phrase_groups: tuple[tuple[str, ...], ...], text: str) -> list[str]:
    for phrase in phrase_groups[0]:
        if phrase not in text:
            continue
        if len(phrase_groups) == 1:
            return [phrase]
        masked_text = _mask_envelope_names(text)
        max_distance = _MAX_DISTANCE if phrase.isascii() else _MAX_CHINESE_DISTANCE
        end = len(text)
        for _ in range(_MAX_OCCURRENCE_COUNT):
            start = masked_text.rfind(phrase, 0, end)
            if start < 0:
                break
            end = start + len(phrase) - 1
            window = masked_text[max(start - max_distance - 10, 0) : end + max_distance + 10]
            other_phrases = [find_first_phrase(alternatives, window) for alternatives in phrase_groups[1:]]
            if all(other_phrases):
                return [phrase, *other_phrases]
    return []


def find_first_phrase(alternatives: tuple[str, ...], text: str) -> str:
    for phrase in alternatives:
        if phrase in text:
            return phrase
    return ""
