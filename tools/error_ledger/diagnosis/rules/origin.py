"""Guess which component reported an error whose cause no rule identifies.

Providers and operating systems use a small set of codes, which the other rules cover. Agent runtimes and tools have
an unbounded number of messages, but each uses the vocabulary of its own domain.
"""

from operator import itemgetter

from error_ledger.diagnosis.features.normalization import TextFeatures
from error_ledger.diagnosis.rules.applicability import has_phrase
from error_ledger.diagnosis.rules.loader import load_cause_rules, parse_phrases
from error_ledger.diagnosis.rules.matcher import RuleMatch

_ORIGIN_CAUSES = ("unidentified_harness_error", "unidentified_tool_error", "unidentified_system_error")
_FAILURE_PHRASES = "@failed|@missing|@invalid|@denied|@unsupported|@unknown|exception|fatal|problem|must|not|no|exited"
_PROVIDER_PHRASES = "model|models|llm|provider|upstream|api|response|completion|tokens|模型|上游|响应"
# The votes for each phrase of a cause's first and second rule.
_VOTES_PER_PHRASE = (2, 1)
_MIN_VOTE_MARGIN = 2
_MAX_EVIDENCE_COUNT = 3


def guess_error_origin(features: TextFeatures) -> RuleMatch | None:
    """Return the `origin` rule of the cause with the most votes, or None if the margin is small or nothing failed."""
    if not has_phrase(features, _FAILURE_PHRASES):
        return None
    results = sorted((_count_votes(cause, features) for cause in _ORIGIN_CAUSES), key=itemgetter(0), reverse=True)
    # A provider's error can have any of six categories, so its vocabulary only counts against the others.
    provider_votes = sum(phrase in features.joined_words for phrase in parse_phrases(_PROVIDER_PHRASES))
    votes, match = results[0]
    return match if votes - max(results[1][0], provider_votes) >= _MIN_VOTE_MARGIN else None


def _count_votes(cause: str, features: TextFeatures) -> tuple[int, RuleMatch | None]:
    votes, first_match = 0, None
    for rule, votes_per_phrase in zip(load_cause_rules(cause), _VOTES_PER_PHRASE, strict=True):
        if phrases := [phrase for phrase in rule.terms[0][0][0] if phrase in features.joined_words]:
            votes += votes_per_phrase * len(phrases)
            first_match = first_match or RuleMatch(rule, phrases[:_MAX_EVIDENCE_COUNT])
    return votes, first_match
