"""Decide whether the evidence for a matching rule identifies its cause, only its category, or neither."""

from error_ledger.diagnosis.features.normalization import TextFeatures
from error_ledger.diagnosis.features.status_codes import has_named_code
from error_ledger.diagnosis.rules.applicability import (
    has_known_origin,
    has_phrase,
    resolve_cause_origin,
    select_applicable_rules,
)
from error_ledger.diagnosis.rules.loader import parse_phrases
from error_ledger.diagnosis.rules.matcher import RuleMatch, match_rule
from error_ledger.diagnosis.rules.models import RANKS, Rule
from error_ledger.schema import Category

# Independent evidence of each category: its HTTP statuses, the SDKs' names for them, or a tool's error prefix.
_CONFIRMING_PHRASES: dict[Category | None, str] = {
    "provider_request": "http400|http404|http422|bad request|invalid request error|validation exception|requestpath",
    "provider_auth": "http401|http403|authentication error|permission denied error|check your api key",
    "provider_quota": "http402|http429|rate limit error|resource exhausted",
    "provider_unavailable": "http408|http5xx|internal server error|service unavailable|type server error",
    "context_limit": "http413|tokens",
    "tool_failure": "@tool_only",
}
_CONFIRMABLE_RANKS = (RANKS["refusal"], RANKS["status"], RANKS["words"])
# A program's own error line is a tool failure, unless it reports a failed system call, which can be the environment's.
_PROGRAM_ERROR_PHRASES = "programline|gitline"
_SYSTEM_FAILURE_PHRASES = "@denied|@timeout|@missing|cannot|could not|unable|unavailable|corrupt*|connect*|errno"
# These programs report the failure of another command or of their own set-up, which can have any category.
_TASK_RUNNER_PHRASES = "make|ninja|npm|bash|sh|zsh|docker"
_AGENT_EXIT_PHRASES = "process exited|exited with|exited unexpectedly"
# A longer text has more than the exit status, and its unrecognized part can state a cause of any category.
_MAX_AGENT_EXIT_WORD_COUNT = 30
# A relay returns HTTP 5xx for every failure of its upstream, so the status is unreliable next to these phrases.
_REQUEST_FAULT_PHRASES = (
    "invalid|@missing|unsupported|not support*|must|cannot be|required|unknown provider|unknown model|not allowed"
)


def is_cause_identified(rule: Rule, features: TextFeatures, excerpt: str) -> bool:
    """Return whether `rule` matched exact or confirmed evidence, and no comparable rule names another category."""
    if rule.rank == RANKS["user"]:
        return True
    if rule.rank < RANKS["message"] and not has_known_origin(rule.cause, features, excerpt):
        return False
    if _is_category_unreliable(rule, features):
        return False
    if rule.rank >= RANKS["generic"]:
        competing_rules = [other for other in select_applicable_rules(features) if other.rank == rule.rank]
    elif _is_confirmed(rule, features):
        candidates = select_applicable_rules(features) + select_applicable_rules(features, guessing=True)
        competing_rules = [other for other in candidates if other.rank >= RANKS["topic"]]
    else:
        return False
    category = resolve_cause_origin(rule.cause, features, excerpt).category
    return not any(
        other is not rule
        and match_rule(other, features.joined_words) is not None
        and resolve_cause_origin(other.cause, features, excerpt).category != category
        for other in competing_rules
    )


def _is_category_unreliable(rule: Rule, features: TextFeatures) -> bool:
    """Return whether the category of `rule` is unreliable for a reason other than a competing rule."""
    if rule.cause.symptom:
        return True
    if rule.cause.category in ("environment", "orchestration") and rule.rank <= RANKS["generic"]:
        # A log can have a local error next to a provider's unrelated one.
        return has_phrase(features, "http4xx|http5xx") and has_phrase(features, "@llm_only")
    if not str(rule.cause.category).startswith("provider_"):
        return False
    if rule.rank == RANKS["status"] and "http5xx" in features.codes:
        return has_phrase(features, _REQUEST_FAULT_PHRASES)
    return has_phrase(features, "@argument_check") and not has_phrase(features, "http4xx|http5xx")


def _is_confirmed(rule: Rule, features: TextFeatures) -> bool:
    """Return whether the text's origin or HTTP status supports the category of `rule`."""
    if rule.rank == RANKS["words"] and rule.cause.tool_cause and has_phrase(features, "@llm|@llm_only|@tool_only"):
        return True
    phrases = _CONFIRMING_PHRASES.get(rule.cause.category)
    return bool(phrases and rule.rank in _CONFIRMABLE_RANKS and has_phrase(features, phrases))


def is_category_corroborated(match: RuleMatch, features: TextFeatures, excerpt: str) -> bool:
    """Return whether a second signal supports the category of `match`, and no matching rule contradicts it."""
    rule = match.rule
    if rule.rank == RANKS["origin"] or _is_category_unreliable(rule, features):
        return False
    cause = resolve_cause_origin(rule.cause, features, excerpt)
    matched_words = set(" ".join(match.evidence).split())
    has_agreeing_rule = False
    for other in select_applicable_rules(features) + select_applicable_rules(features, guessing=True):
        if evidence := match_rule(other, features.joined_words):
            if resolve_cause_origin(other.cause, features, excerpt).category == cause.category:
                # A rule that shares a word with `match` is not a second signal.
                has_agreeing_rule |= matched_words.isdisjoint(" ".join(evidence).split())
            elif other.rank >= RANKS["hint"]:
                return False
    confirming_phrases = _CONFIRMING_PHRASES.get(cause.category)
    # A phrase that the rule itself matched is not a second signal.
    is_confirmed = confirming_phrases is not None and any(
        phrase in features.joined_words and (rule.rank >= RANKS["status"] or phrase not in match.evidence)
        for phrase in parse_phrases(confirming_phrases)
    )
    if not has_known_origin(rule.cause, features, excerpt):
        return is_confirmed and rule.rank >= RANKS["words"]
    if rule.rank >= RANKS["hint"] and (is_confirmed or has_agreeing_rule):
        return True
    if rule.rank >= RANKS["words"] and (has_named_code(excerpt) or has_phrase(features, "@program")):
        return True
    if cause.category == "tool_failure":
        return has_phrase(features, _PROGRAM_ERROR_PHRASES) and not (
            has_phrase(features, _SYSTEM_FAILURE_PHRASES) or has_phrase(features, _TASK_RUNNER_PHRASES)
        )
    is_short = len(features.words) <= _MAX_AGENT_EXIT_WORD_COUNT
    return cause.name == "agent_exited" and is_short and has_phrase(features, _AGENT_EXIT_PHRASES)
