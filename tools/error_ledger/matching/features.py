"""Extract the features by which errors are compared: weighted terms and the diagnosis."""

from collections.abc import Iterable
from functools import lru_cache

from error_ledger.core.error_context import ErrorContext
from error_ledger.core.providers import get_provider_vendor
from error_ledger.diagnosis.engine import Diagnosis, diagnose
from error_ledger.diagnosis.features.normalization import extract_excerpt
from error_ledger.diagnosis.rules.loader import CAUSES
from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.fingerprint.masking import parse_word_set
from error_ledger.fingerprint.template import WELL_KNOWN_PORTS
from error_ledger.matching.named_items import extract_named_items
from error_ledger.matching.origin import Origin, extract_origin, is_refusal
from error_ledger.matching.reasons import extract_reasons
from error_ledger.matching.salience import ERROR_WEIGHT, WRAPPER_WEIGHT, WeightedLine, compute_line_weights
from error_ledger.matching.sentences import find_quoted_names, normalize_unicode
from error_ledger.matching.tokenizer import extract_terms
from error_ledger.utils.named_tuple import NamedTuple

LINE_END = "|"
_MAX_QUOTED_NAME_COUNT = 20
# One installation provides both commands.
_BUNDLED_COMMANDS = {"uvx": "uv", "npx": "npm", "bunx": "bun"}
# Every service reports these in the same words, and the fix applies to one service.
_ORIGIN_CAUSES = parse_word_set(
    "tool_credentials tool_permission tool_unpaid tool_rate_limit tool_server_error tool_not_found dns_failure"
)


class MessageFeatures(NamedTuple):
    """The comparable features of one message. The index stores them as JSON, so fields must be JSON types."""

    term_sequence: list[str]
    """The terms with nonzero weight, in order, with LINE_END after each line."""
    weights: dict[str, float]
    """The weight of every term, from 0 for boilerplate to 1 for a distinctive word in an error line."""
    synonym_groups: dict[str, float]
    statement_indexes: list[int]
    """The indexes, among the lines of `term_sequence`, of those that state an error."""
    reasons: list[list[str]]
    """The terms of each clause that states why the operation failed."""
    quoted_terms: list[str]
    named_items: dict[str, list[str]]
    generic: bool
    hosts: list[str]
    programs: list[str]
    """With `hosts`, the origin of an error whose fix depends on its origin. Both are empty for other errors."""
    cause: str | None = None
    broad: bool = False
    has_exact_cause: bool = False
    """False if the cause is a guess, which neither makes nor vetoes a `same` verdict."""
    subject: str | None = None
    """The name that determines the fix. Empty if the cause has a subject but the text omits it."""
    vendor: str | None = None
    """The vendor that returned the error, for provider categories only."""

    @property
    def is_specific(self) -> bool:
        """Whether a rule identified the cause, and the cause is not a catch-all."""
        return self.has_exact_cause and not self.broad

    @property
    def has_single_fix(self) -> bool:
        return self.is_specific and CAUSES[str(self.cause)].single_fix

    @property
    def is_provider_error(self) -> bool:
        return self.cause is not None and str(CAUSES[self.cause].category).startswith("provider_")

    @property
    def is_provider_auth_error(self) -> bool:
        # With a program, the error came from a tool call, and the provider is only that of the calling agent.
        return not self.programs and self.cause is not None and CAUSES[self.cause].category == "provider_auth"

    def sum_weights(self, terms: Iterable[str]) -> float:
        return sum([self.weights[term] for term in terms])

    def get_statements(self) -> list[list[str]]:
        """Return the terms of each line that states an error, except those too short to identify one."""
        lines = self.get_lines()
        return [lines[index] for index in self.statement_indexes if self.sum_weights(set(lines[index])) >= 1]

    def get_lines(self) -> list[list[str]]:
        return [line.split() for line in " ".join(self.term_sequence).split(LINE_END)[:-1]]


# A lookup may repeat its search with a wider limit.
@lru_cache(maxsize=1)
def extract_features(text: str, context: ErrorContext) -> MessageFeatures:
    return extract_batch_features([(text, context)])[0]


def extract_batch_features(messages: list[tuple[str, ErrorContext]]) -> list[MessageFeatures]:
    """Return the features of each message. Running one stage at a time keeps that stage in the CPU cache."""
    texts = [normalize_unicode(extract_excerpt(text)) for text, _ in messages]
    diagnoses = list(map(_diagnose_message, texts, [context for _, context in messages], strict=True))
    line_lists = list(map(compute_line_weights, texts))
    generic_flags = [compute_fingerprint(text).generic for text in texts]
    return list(map(_build_features, texts, diagnoses, line_lists, generic_flags, strict=True))


def _diagnose_message(text: str, context: ErrorContext) -> tuple[Diagnosis, Origin]:
    diagnosis = diagnose(text, provider=context.provider)
    return diagnosis, _get_origin(text, context, diagnosis)


def _build_features(
    text: str, diagnosis_and_origin: tuple[Diagnosis, Origin], lines: list[WeightedLine], is_generic: bool
) -> MessageFeatures:
    diagnosis, origin = diagnosis_and_origin
    quoted_terms = sorted({term.text for term in extract_terms(find_quoted_names(text)[:_MAX_QUOTED_NAME_COUNT])})
    names = quoted_terms, extract_named_items(text, diagnosis.cause)
    text_features = (*_extract_term_features(lines), extract_reasons(lines), *names, is_generic, *origin)
    if not diagnosis.cause:
        return MessageFeatures(*text_features)
    is_provider_error = diagnosis.provider and str(diagnosis.category).startswith("provider_")
    return MessageFeatures(
        *text_features,
        cause=diagnosis.cause,
        # Causes without a category, such as code_bug, only exclude a text from the ledger and imply no fix.
        broad=diagnosis.broad or diagnosis.category is None,
        has_exact_cause=diagnosis.has_exact_cause,
        subject=_get_subject(diagnosis, diagnosis.cause) if diagnosis.has_exact_cause else None,
        vendor=get_provider_vendor(diagnosis.provider or "") if is_provider_error else None,
    )


def _extract_term_features(
    lines: list[WeightedLine],
) -> tuple[list[str], dict[str, float], dict[str, float], list[int]]:
    term_sequence: list[str] = []
    weights: dict[str, float] = {}
    group_weights: dict[str, float] = {}
    statement_flags = []
    for salience, terms, is_statement, _ in lines:
        for term, weight, synonym_groups, _ in terms:
            if (salience == WRAPPER_WEIGHT and term[0] == "=") or (salience != ERROR_WEIGHT and term[0] == "_"):
                continue
            weight *= salience
            if weight > weights.get(term, -1):
                weights[term] = weight
                for group in synonym_groups:
                    group_weights[group] = max(weight, group_weights.get(group, 0))
            if weight:
                term_sequence.append(term)
        if term_sequence and term_sequence[-1] != LINE_END:
            term_sequence.append(LINE_END)
            statement_flags.append(is_statement)
    return term_sequence, weights, group_weights, [index for index, flag in enumerate(statement_flags) if flag]


def _get_origin(text: str, context: ErrorContext, diagnosis: Diagnosis) -> Origin:
    if not ((diagnosis.has_exact_cause and diagnosis.cause in _ORIGIN_CAUSES) or is_refusal(text)):
        return Origin([], [])
    origin = extract_origin(text, context)
    # Any client can report a provider's error, and any program a failed name lookup.
    is_provider_error = str(diagnosis.category).startswith("provider_") and not context.tool
    is_program_irrelevant = diagnosis.has_exact_cause and (is_provider_error or diagnosis.cause == "dns_failure")
    return origin._replace(programs=[]) if is_program_irrelevant else origin


def _get_subject(diagnosis: Diagnosis, cause: str) -> str | None:
    # The port number affects the fix only if it belongs to a well-known service.
    if cause == "port_in_use" and diagnosis.subject not in WELL_KNOWN_PORTS:
        return None
    subject = diagnosis.subject or ""
    return CAUSES[cause].subject and (
        _BUNDLED_COMMANDS.get(subject, subject) if cause == "missing_command" else subject
    )
