"""Determine whether a text comes from a model provider or a local program, and which rules apply to it."""

from error_ledger.diagnosis.features.normalization import TextFeatures
from error_ledger.diagnosis.rules.loader import CAUSES, get_candidate_rules, parse_phrases
from error_ledger.diagnosis.rules.matcher import find_first_phrase
from error_ledger.diagnosis.rules.models import RANKS, Cause, Rule
from error_ledger.schema import Category

# In a stack trace, these path components indicate that the failed request went to a model provider.
_SDK_DIRECTORIES = ("openai", "anthropic", "litellm", "genai", "gemini", "claude", "ollama", "ai-sdk", "bunfs", "~BUN")
_LOCAL_CATEGORIES: tuple[Category, ...] = ("tool_failure", "environment")
_NON_PROVIDER_CATEGORIES: tuple[Category, ...] = (*_LOCAL_CATEGORIES, "orchestration")
_PERMANENT_FAILURE_PHRASES = "http400|http401|http402|http403|http404|http422|non retryable|not retryable"
_REJECTED_REQUEST_PHRASES = "invalid argument|invalid parameter*|invalid request|bad request"
_TRANSIENT_FAILURE_PHRASES = "http408|http429|http5xx|type server error"


def select_applicable_rules(features: TextFeatures, *, guessing: bool = False) -> list[Rule]:
    """Return the candidate rules, except low-rank rules that contradict the text's origin or HTTP status."""
    rules = get_candidate_rules(features.words, guessing=guessing)
    if has_phrase(features, _PERMANENT_FAILURE_PHRASES) and not has_phrase(features, _TRANSIENT_FAILURE_PHRASES):
        rules = [rule for rule in rules if rule.rank >= RANKS["message"] or rule.cause.action != "retry"]
    if "http5xx" in features.codes and has_phrase(features, _REJECTED_REQUEST_PHRASES):
        # A relay returns HTTP 5xx for a request that its upstream rejected.
        rules = [rule for rule in rules if rule.rank != RANKS["status"] or rule.cause.action != "retry"]
    if has_phrase(features, "@argument_check") and not has_phrase(features, "http4xx|http5xx"):
        # A library rejected an argument, whose name can suggest a transient failure, as `idle_timeout` does.
        rules = [rule for rule in rules if rule.cause.action != "retry"]
    if "requestpath" in features.words and "http4xx" in features.codes:
        rules = [rule for rule in rules if rule.cause.category not in _NON_PROVIDER_CATEGORIES]
    if "http400" in features.codes and has_phrase(features, "invalid request error"):
        rules = [rule for rule in rules if rule.cause.category != "tool_failure" and rule.cause.name != "code_bug"]
    if "requestpath" in features.words or ("http4xx" in features.codes and has_phrase(features, "@llm_only")):
        return [
            rule
            for rule in rules
            if rule.rank >= RANKS["message"] or rule.cause.category not in _NON_PROVIDER_CATEGORIES
        ]
    if has_phrase(features, "@program") and not has_phrase(features, "@llm|@client"):
        return [rule for rule in rules if _is_applicable_to_program(rule)]
    return rules


def _is_applicable_to_program(rule: Rule) -> bool:
    if rule.rank == RANKS["hint"]:
        return False
    return (
        rule.rank >= RANKS["code"]
        or rule.cause.category in (*_LOCAL_CATEGORIES, None)
        or rule.cause.tool_cause is not None
    )


def resolve_cause_origin(cause: Cause, features: TextFeatures, excerpt: str) -> Cause:
    """Return `cause`, or its `tool_cause` if the text mentions a tool and no provider, as for a tool's HTTP 401."""
    if not cause.tool_cause:
        return cause
    # "API error" indicates a provider, unless the text names another service.
    if has_phrase(features, "@other_service") and not has_phrase(features, "@named_llm|invalid request error"):
        return CAUSES[cause.tool_cause]
    if has_phrase(features, "@llm_only"):
        return cause
    if has_phrase(features, "@tool_only") or (
        has_phrase(features, "@tool")
        and not has_phrase(features, "@llm")
        and not find_first_phrase(_SDK_DIRECTORIES, excerpt)
    ):
        return CAUSES[cause.tool_cause]
    return cause


def has_known_origin(cause: Cause, features: TextFeatures, excerpt: str) -> bool:
    """Return False if a provider and a tool can both report `cause`, and the text does not indicate which did."""
    if not cause.tool_cause:
        return True
    if resolve_cause_origin(cause, features, excerpt) is cause:
        return has_phrase(features, "@llm|@llm_only|@provider_envelope")
    return has_phrase(features, "@tool_only|@other_service|@http_client")


def has_phrase(features: TextFeatures, alternatives: str) -> bool:
    return bool(find_first_phrase(parse_phrases(alternatives), features.joined_words))
