"""Classify an error from its text."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import takewhile

from error_ledger.core.entries import JsonObject
from error_ledger.core.providers import GATEWAYS, UTC_OFFSETS, detect_vendor, get_provider_vendor
from error_ledger.diagnosis.features.error_lines import (
    has_many_lines,
    join_wrapped_lines,
    remove_non_error_lines,
    select_error_keyword_lines,
    select_labelled_error_lines,
)
from error_ledger.diagnosis.features.normalization import TextFeatures, extract_excerpt, normalize_excerpt
from error_ledger.diagnosis.features.status_codes import has_named_code
from error_ledger.diagnosis.features.structure import FEATURE_DESCRIPTIONS
from error_ledger.diagnosis.rules.applicability import (
    has_known_origin,
    resolve_cause_origin,
    select_applicable_rules,
)
from error_ledger.diagnosis.rules.confidence import is_category_corroborated, is_cause_identified
from error_ledger.diagnosis.rules.loader import load_cause_rules
from error_ledger.diagnosis.rules.matcher import RuleMatch, find_best_guess, find_best_match, match_rule
from error_ledger.diagnosis.rules.models import RANKS, Cause, Confidence, RankName, Rule
from error_ledger.schema import Action, Category, SignalSource, Stage
from error_ledger.utils.text import replace_surrogates, truncate_middle
from error_ledger.utils.timestamps import format_timestamp

# The features that were matched, the vendor that they indicate, and the selected rule.
type _Classification = tuple[TextFeatures, str | None, RuleMatch | None]

_CODE_LABELS = {"http": "HTTP", "code": "code", "exit": "exit status"}
_EXIT_TOKEN_DESCRIPTIONS = {"exitnonzero": "a non-zero exit status", "exitonly": "only an exit status"}
_MAX_RETRY_DELAY = timedelta(minutes=5)
# A spend limit that resets within this time is a usage window.
_MAX_USAGE_WINDOW = timedelta(days=7)
# Relays and other vendors implement these APIs, so the name of either vendor excludes no rule.
_NON_EXCLUSIVE_VENDORS = (None, "anthropic", "openai")


class Diagnosis:
    """The result of `diagnose`. `category` is None for unrecognized text, a cancellation and a code bug.

    Expensive attributes are computed on first access.
    """

    def __init__(
        self,
        text: str,
        excerpt: str,
        features: TextFeatures,
        match: RuleMatch | None,
        timestamp: datetime,
        provider: str | None,
    ) -> None:
        self._text = text
        self._excerpt = excerpt
        self._features = features
        self._match = match
        self._timestamp = timestamp
        cause = resolve_cause_origin(match.rule.cause, features, excerpt) if match else None
        self._cause = cause
        self.rule = match.rule.id if match else None
        # The matching rule's value in RANKS, or 0 if no rule matches.
        self.rank = _get_rank(match)
        self.cause = cause.name if cause else None
        self.category: Category | None = cause.category if cause else None
        self.stage: Stage | None = cause.stage if cause else None
        self.advice = (cause.advice or None) if cause else None
        self.confirm = (cause.confirm or None) if cause else None
        self.broad = bool(
            cause and match and (cause.broad or self.rank <= RANKS["topic"] or _is_status_only(cause, match))
        )
        self.cancelled = self.cause == "cancelled"
        self.code_bug = self.cause == "code_bug"
        self.provider = provider

    @cached_property
    def confidence(self) -> Confidence | None:
        """Return "high" if the evidence identifies the category, "low" for a guess, and None if no rule matches."""
        if not self._match:
            return None
        is_reliable = self.has_exact_cause or is_category_corroborated(self._match, self._features, self._excerpt)
        return "high" if is_reliable else "low"

    @cached_property
    def has_exact_cause(self) -> bool:
        """Return whether the evidence identifies the cause too, which recall requires to make or veto `same`."""
        return self._match is not None and is_cause_identified(self._match.rule, self._features, self._excerpt)

    @cached_property
    def action(self) -> Action | None:
        action = self._cause.action if self._cause else None
        # The category is tested first, so that a failed tool call does not load the reset time parser.
        if str(self.category).startswith("provider_") and self.retry_at:
            return apply_reset_delay(action, self.cause, self.retry_at - self._timestamp)
        return action

    @cached_property
    def signal_source(self) -> SignalSource:
        rule = self._match.rule if self._match else None
        if (
            (rule and rule.provider and rule.rank == RANKS["code"])
            or self._features.codes
            or has_named_code(self._excerpt)
        ):
            return "http_hard"
        return "router_soft" if self._excerpt.strip() and self.cause != "empty_output" else "silent"

    @cached_property
    def reason(self) -> str:
        if not self._match:
            return "no rule matches this text" if self._excerpt.strip() else "the text is empty"
        descriptions = dict.fromkeys(self._describe_evidence(phrase) for phrase in self._match.evidence)
        is_origin_known = self.provider or has_known_origin(self._match.rule.cause, self._features, self._excerpt)
        return (
            ("a guess: " if self.confidence == "low" else "")
            + f"the text contains {' and '.join(filter(None, descriptions))}"
            + ("" if is_origin_known else "; it can come from a provider or a tool")
        )

    def _describe_evidence(self, phrase: str) -> str:
        word, joined_words = phrase.strip(), self._features.joined_words
        if word == f"vendor{get_provider_vendor(self.provider or '')}":
            return ""
        if word in FEATURE_DESCRIPTIONS:
            return FEATURE_DESCRIPTIONS[word]
        if word in self._features.codes:
            return _EXIT_TOKEN_DESCRIPTIONS.get(word) or f"{_CODE_LABELS[word[:4]]} {word[4:]}"
        if phrase[0] == " " != phrase[-1]:
            word += joined_words.partition(phrase)[2].partition(" ")[0][:20]
        return f'"{word}"'

    @cached_property
    def retry_at(self) -> datetime | None:
        if self.cancelled or self.code_bug:
            return None
        from error_ledger.diagnosis.extractors.reset_time import extract_reset_time  # noqa: PLC0415 (hook start-up)

        # Behind a relay, only the vendor's code or a model name identifies the time zone.
        vendors = (
            self._match.rule.provider if self._match else None,
            get_provider_vendor(self.provider or ""),
            detect_vendor(self._features.joined_words),
        )
        utc_offset = next((UTC_OFFSETS[vendor] for vendor in vendors if vendor in UTC_OFFSETS), None)
        return extract_reset_time(self._excerpt, self._timestamp, utc_offset)

    @cached_property
    def subject(self) -> str | None:
        if not self._cause or not self._cause.subject:
            return None
        from error_ledger.diagnosis.extractors.subject import find_subject  # noqa: PLC0415 (hook start-up)

        return find_subject(self._cause.subject, self._excerpt)

    @cached_property
    def fingerprint(self) -> str:
        from error_ledger.fingerprint.digest import compute_fingerprint  # noqa: PLC0415 (loads xxhash)

        # Normalize and truncate as the ledger does, so that this equals the stored error's fingerprint.
        return compute_fingerprint(truncate_middle(replace_surrogates(self._text))).id

    def as_json(self) -> JsonObject:
        return {
            "category": self.category,
            "confidence": self.confidence,
            "signal_source": self.signal_source,
            "action": self.action,
            "stage": self.stage,
            "provider": self.provider,
            "retry_at": format_timestamp(self.retry_at) if self.retry_at else None,
            "fingerprint": self.fingerprint,
            "cause": self.cause,
            "subject": self.subject,
            "broad": self.broad,
            "rule": self.rule,
            "reason": self.reason,
            "advice": self.advice,
            "confirm": self.confirm,
            "cancelled": self.cancelled,
            "code_bug": self.code_bug,
        }

    def __repr__(self) -> str:
        return f"Diagnosis(category={self.category!r}, action={self.action!r}, rule={self.rule!r})"


def apply_reset_delay(action: Action | None, cause: str | None, reset_delay: timedelta) -> Action | None:
    """Return "wait" if `reset_delay` is too long for a retry, or short enough to avoid a payment. Else `action`."""
    is_long_delay = action == "retry" and reset_delay > _MAX_RETRY_DELAY
    is_usage_window = cause == "spend_cap" and timedelta() < reset_delay <= _MAX_USAGE_WINDOW
    return "wait" if is_long_delay or is_usage_window else action


def diagnose(
    text: str | BaseException,
    *,
    at: datetime | None = None,
    provider: str | None = None,
    rules: Sequence[Rule] = (),
    guess_origin: bool = True,
) -> Diagnosis:
    """Classify an error text or an exception. No ledger is required.

    `at` is the time of the error (default: now; UTC if naive). `provider` is the provider that returned it, if known.
    `rules` are user rules, which take precedence over the built-in rules and are tried in order.
    If `guess_origin` is false, a text that no rule matches gets no category from its vocabulary.
    """
    at = datetime.now(UTC) if at is None else at.replace(tzinfo=at.tzinfo or UTC)
    if isinstance(text, BaseException):
        return _diagnose_exception(text, at, provider, rules, guess_origin)
    excerpt = extract_excerpt(text)
    features, vendor, match = _classify_message(normalize_excerpt(excerpt), provider)
    if match and match.rule.cause.name == "cancelled":
        features, vendor, match = _classify_before_cancellation(excerpt, provider) or (features, vendor, match)
    match = _match_user_rules(rules, excerpt, provider) or match
    if guess_origin and not match and not has_many_lines(excerpt):
        from error_ledger.diagnosis.rules.origin import guess_error_origin  # noqa: PLC0415 (hook start-up)

        match = guess_error_origin(features)
    inferred_provider = provider or vendor or (match.rule.provider if match else None)
    return Diagnosis(text, excerpt, features, match, at, inferred_provider)


def _classify_before_cancellation(excerpt: str, provider: str | None) -> _Classification | None:
    """Classify the lines before the first cancellation. Return None unless they clearly report an error."""
    lines = normalize_excerpt(excerpt).replace("⎿", "\n").replace(" · ", "\n").split("\n")
    cancellation_rules = load_cause_rules("cancelled")
    preceding_lines = takewhile(
        lambda line: not find_best_match(cancellation_rules, TextFeatures(line).joined_words), lines
    )
    features, vendor, match = _classify_message("\n".join(preceding_lines), provider)
    if not match or not match.rule.cause.category or "exitonly" in features.codes:
        return None
    has_http_status = "http4xx" in features.codes or "http5xx" in features.codes
    is_labelled = "error" in features.words and match.rule.rank >= RANKS["status"]
    return (features, vendor, match) if match.rule.rank >= RANKS["generic"] or has_http_status or is_labelled else None


def _classify_message(message: str, provider: str | None) -> _Classification:
    """Match rules against the error lines. While the match is weak, retry on more lines with a minimum rank."""
    filtered_text = remove_non_error_lines(message)
    error_text = select_labelled_error_lines(filtered_text) if has_many_lines(filtered_text) else filtered_text
    features, vendor, match = _match_builtin_rules(error_text, provider)
    if _get_rank(match) < RANKS["words"]:
        match = _apply_guess(match, features)
        seen_views = {"", error_text.strip()}
        for view, min_rank in _build_fallback_views(message, filtered_text, error_text):
            if _get_rank(match) < RANKS["words"] and view.strip() not in seen_views:
                seen_views.add(view.strip())
                wider_features, wider_vendor, wider_match = _match_builtin_rules(view, provider)
                if _get_rank(wider_match) >= max(RANKS[min_rank], _get_rank(match) + 1):
                    features, vendor, match = wider_features, wider_vendor, wider_match
    return features, vendor, match


def _build_fallback_views(message: str, filtered_text: str, error_text: str) -> list[tuple[str, RankName]]:
    """Return larger selections of `message`, each with the minimum rank that a match in it must have."""
    if error_text != filtered_text:
        return [(select_error_keyword_lines(filtered_text), "words"), (filtered_text, "message")]
    has_only_feature_tokens = all(line in FEATURE_DESCRIPTIONS for line in filtered_text.split())
    return [(message, "wrapper" if has_only_feature_tokens else "message"), (join_wrapped_lines(message), "status")]


def _is_status_only(cause: Cause, match: RuleMatch) -> bool:
    """Return whether a provider's HTTP status is the only evidence. HTTP 429, for example, has several fixes."""
    return str(cause.category).startswith("provider_") and all(phrase.startswith(" http4") for phrase in match.evidence)


def _get_rank(match: RuleMatch | None) -> int:
    return match.rule.rank if match else 0


def _apply_guess(match: RuleMatch | None, features: TextFeatures) -> RuleMatch | None:
    """Replace a weaker `match` with a guess. A status match yields only to a guess of the same category."""
    rules = select_applicable_rules(features, guessing=True)
    if match and match.rule.rank == RANKS["status"]:
        cause = match.rule.cause
        rules = [rule for rule in rules if rule.rank == RANKS["topic"] and rule.cause.category == cause.category]
        guess = find_best_guess(rules, features.joined_words)
        return guess if guess and guess.rule.cause.action != cause.action else match
    return find_best_guess(rules, features.joined_words) or match


def _match_builtin_rules(message: str, provider: str | None) -> _Classification:
    features = TextFeatures(message)
    explicit_vendor = get_provider_vendor(provider) if provider else None
    vendor = explicit_vendor or detect_vendor(features.joined_words)
    if vendor:
        features.add_word(f"vendor{vendor}")
    candidates = select_applicable_rules(features)
    if explicit_vendor not in (*_NON_EXCLUSIVE_VENDORS, *GATEWAYS):
        candidates = [rule for rule in candidates if rule.provider in (*_NON_EXCLUSIVE_VENDORS, explicit_vendor)]
    return features, vendor, find_best_match(candidates, features.joined_words)


def _match_user_rules(rules: Sequence[Rule], excerpt: str, provider: str | None) -> RuleMatch | None:
    if rules:
        normalized = " ".join(excerpt.casefold().split())
        for rule in rules:
            is_other_provider = provider and rule.provider and rule.provider != provider.casefold()
            if not is_other_provider and (evidence := match_rule(rule, normalized)) is not None:
                return RuleMatch(rule, evidence)
    return None


def _diagnose_exception(
    error: BaseException, at: datetime, provider: str | None, rules: Sequence[Rule], guess_origin: bool
) -> Diagnosis:
    from error_ledger.diagnosis.extractors.exception import read_exception  # noqa: PLC0415 (hook start-up)

    details = read_exception(error, at)
    diagnosis = diagnose(
        details.text, at=at, provider=provider or details.provider, rules=rules, guess_origin=guess_origin
    )
    if details.retry_at:
        diagnosis.retry_at = details.retry_at
    return diagnosis
