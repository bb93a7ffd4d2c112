"""Find differences that make two similar errors distinct problems: cause, code, name, word or suffix."""

from collections import Counter
from itertools import pairwise
from typing import Literal

from error_ledger.fingerprint.masking import parse_word_set
from error_ledger.fingerprint.template import HTTP_STATUSES
from error_ledger.matching.features import LINE_END, MessageFeatures
from error_ledger.matching.reason_comparison import (
    find_inserted_qualifier,
    has_different_reasons,
    has_same_reasons,
    has_substituted_word,
    is_unique_term,
)
from error_ledger.matching.tokenizer import DISTINCTIVE_WEIGHT, get_synonym_groups, stem_word
from error_ledger.utils.named_tuple import NamedTuple

type IdentifierKind = Literal["port", "file", "status", "code", "exit code"]

_MAX_NAME_TERM_COUNT = 4
# Stems that are adjacent to the name of a missing or rejected item.
_STEMS_BEFORE_NAME = parse_word_set(
    "nam modul packag command variabl key attribut tabl column directory find found miss requir parameter argument "
    "option field deny library fixtur extension plugin spawn import"
)
_STEMS_AFTER_NAME = parse_word_set("not no command miss requir")
# Stems that precede a name that identifies only the context of the error.
_STEMS_BEFORE_CONTEXT_NAME = parse_word_set(
    "model user account branch tool function server mcp group project organization 模型 分组 用户"
)
# Each line lists alternatives that need different fixes. Words joined by a slash are equivalent.
_CONTRASTING_WORDS = """
array/list string/str object/dict number/integer/int boolean/bool
read write
encode decode
input/prompt output
upload download
push pull
import export
minimum/min maximum/max
long/large/big/many short/small/few
minute hour/hourly/session day/daily week/weekly month/monthly
expired revoked
"""
_CONTRAST_BY_STEM = {
    stem_word(word): (line, alternative)
    for line in _CONTRASTING_WORDS.splitlines()
    for alternative in line.split()
    for word in alternative.split("/")
}
# A unique suffix is significant at this absolute weight and this ratio of the shared weight.
_MIN_SUFFIX_WEIGHT, _MIN_SUFFIX_RATIO = 1.0, 0.25


class Conflict(NamedTuple):
    description: str
    is_veto: bool = False
    """True if the stored fix is for a different problem and must not be shown."""
    is_textual: bool = False


def find_conflict(query: MessageFeatures, stored: MessageFeatures, *, is_contained: bool) -> Conflict | None:
    """Return the first difference that determines the fix. `is_contained` is true if one text quotes the other."""
    if query.subject and stored.subject and query.subject != stored.subject:
        return Conflict(f"about {stored.subject}, not {query.subject}", is_veto=True)
    if conflict := find_origin_conflict(query, stored) or _find_item_conflict(query, stored):
        return conflict
    if qualifier := find_inserted_qualifier(query, stored) or find_inserted_qualifier(stored, query):
        return Conflict(f'only one of them says "{qualifier}"', is_textual=True)
    if has_same_reasons(query, stored):
        # Every other difference is in a wrapper, which can also change the diagnosis.
        kinds: list[IdentifierKind] = ["port", "status", "code"]
        if query.is_specific and query.cause == stored.cause:
            # A count in parentheses resembles a vendor code, and a relay changes a provider's status.
            kinds = ["port"] if query.is_provider_error else ["port", "status"]
        return _find_identifier_conflict(query, stored, *kinds) or _find_contrast_conflict(query, stored)
    if query.is_specific and stored.is_specific:
        if query.cause != stored.cause:
            # A wrapper can change the diagnosis of the sentence that it quotes, but it adds no subject.
            if not is_contained or query.subject or stored.subject:
                return Conflict(f"its cause is {str(stored.cause).replace('_', ' ')}")
        elif query.subject and stored.subject:
            return None
        elif is_same_response(query, stored):
            return _find_contrast_conflict(query, stored)
        elif query.has_single_fix and query.subject is None and stored.subject is None:
            # Codes for one cause differ between vendors, but two codes from one vendor are distinct problems.
            is_same_vendor = query.vendor and query.vendor == stored.vendor
            code_conflict = _find_identifier_conflict(query, stored, "code") if is_same_vendor else None
            return code_conflict or _find_contrast_conflict(query, stored)
    return (
        _find_identifier_conflict(query, stored, "port", "code", "status", "exit code", "file")
        or _find_contrast_conflict(query, stored)
        or _find_name_conflict(query, stored)
        or _find_word_conflict(query, stored)
        or _find_suffix_conflict(query, stored)
        or _find_reason_conflict(query, stored)
        or _find_specificity_conflict(query, stored)
        or _find_specificity_conflict(stored, query)
    )


def find_origin_conflict(query: MessageFeatures, stored: MessageFeatures) -> Conflict | None:
    """Return a conflict if both texts have an origin and they share none. Hosts take precedence over programs."""
    if query.hosts and stored.hosts:
        query_names, stored_names = query.hosts, stored.hosts
    else:
        query_names, stored_names = query.programs or query.hosts, stored.programs or stored.hosts
        # A text can name its program without the usual prefix, as "npm error 401" does.
        if any(name in stored.weights for name in query.programs) and not stored.programs:
            return None
        if any(name in query.weights for name in stored.programs) and not query.programs:
            return None
    if query_names and stored_names and set(query_names).isdisjoint(stored_names):
        return Conflict(f"it came from {stored_names[0]}, not {query_names[0]}")
    return None


def _find_item_conflict(query: MessageFeatures, stored: MessageFeatures) -> Conflict | None:
    for kind, names in query.named_items.items():
        if (stored_names := stored.named_items.get(kind)) and set(names).isdisjoint(stored_names):
            return Conflict(f"its {kind} is {stored_names[0]}, not {names[0]}")
    return None


def is_same_response(query: MessageFeatures, stored: MessageFeatures) -> bool:
    """Return whether one host answered both with 401 or 429, which have one fix per host whatever the client."""
    shared_statuses = get_identifiers(query, "status") & get_identifiers(stored, "status")
    return bool(query.hosts) and query.hosts == stored.hosts and not shared_statuses.isdisjoint(("401", "429"))


def _find_specificity_conflict(message: MessageFeatures, other: MessageFeatures) -> Conflict | None:
    """Return a conflict if `message` extends the generic text of `other` with a suffix that identifies a cause."""
    if _is_exit_report(other) and _compute_suffix_weight(message, other) >= 2 * _MIN_SUFFIX_WEIGHT:
        return Conflict("only one of them gives a cause")
    if (
        message.is_specific
        and not (other.is_specific and other.cause == message.cause)
        and _compute_suffix_weight(message, other) >= 2 * _MIN_SUFFIX_WEIGHT
    ):
        return Conflict(f"only one of them shows {str(message.cause).replace('_', ' ')}")
    return None


def _is_exit_report(features: MessageFeatures) -> bool:
    """Return whether the text reports an exit status that no rule explains."""
    return "exit" in features.weights and len(features.get_lines()) == 1 and not features.has_single_fix


def get_identifiers(features: MessageFeatures, kind: IdentifierKind) -> set[str]:
    """Return the identifiers of `kind` in `features`, without their marker characters."""
    return {term[1:] for term in features.weights if term[0] in "=:_" and kind in _classify_identifier(term)}


def _classify_identifier(term: str) -> tuple[IdentifierKind, ...]:
    if term[0] != "=":
        return ("port",) if term[0] == ":" else ("file",)
    if term[1:] in HTTP_STATUSES:
        return ("status",)
    return ("code", "exit code") if len(term) > 4 else () if term in ("=0", "=1") else ("exit code",)


def _find_identifier_conflict(
    query: MessageFeatures, stored: MessageFeatures, *kinds: IdentifierKind
) -> Conflict | None:
    for kind in kinds:
        query_identifiers, stored_identifiers = get_identifiers(query, kind), get_identifiers(stored, kind)
        if query_identifiers and stored_identifiers and query_identifiers.isdisjoint(stored_identifiers):
            return Conflict(f"{kind} {min(stored_identifiers)}, not {min(query_identifiers)}", is_veto=kind == "port")
    return None


def _find_contrast_conflict(query: MessageFeatures, stored: MessageFeatures) -> Conflict | None:
    """Return a conflict if the texts have contrasting words, such as array and string, beside the same term."""
    query_words, stored_words = _find_contrasting_words(query), _find_contrasting_words(stored)
    for (line, alternative), neighbors in query_words.items():
        for (stored_line, stored_alternative), stored_neighbors in stored_words.items():
            if (
                line == stored_line
                and (line, alternative) not in stored_words
                and (line, stored_alternative) not in query_words
                and not neighbors.isdisjoint(stored_neighbors)
            ):
                return Conflict(f"it says {stored_alternative.partition('/')[0]}, not {alternative.partition('/')[0]}")
    return None


def _find_contrasting_words(features: MessageFeatures) -> dict[tuple[str, str], set[tuple[int, str]]]:
    """Return the adjacent terms, with their offsets, of each alternative in _CONTRASTING_WORDS that the text has."""
    neighbors: dict[tuple[str, str], set[tuple[int, str]]] = {}
    terms = features.term_sequence
    for index, term in enumerate(terms):
        if contrast := _CONTRAST_BY_STEM.get(term):
            adjacent = {(offset, terms[index + offset]) for offset in (-1, 1) if terms[index + offset] != LINE_END}
            neighbors.setdefault(contrast, set()).update(adjacent)
    return neighbors


def _find_name_conflict(query: MessageFeatures, stored: MessageFeatures) -> Conflict | None:
    # Where a rule knows the message, a name inside it is a detail, unless it is the missing or rejected item.
    is_known_message = (
        query.is_specific and stored.is_specific and query.cause == stored.cause and query.subject is None
    )
    # A name that is already taken is not a missing item.
    if is_known_message and "already" in query.weights:
        return None
    for before, after in _find_gaps(query, stored) & _find_gaps(stored, query):
        is_inside = (
            not is_known_message and LINE_END not in (before, after) and before not in _STEMS_BEFORE_CONTEXT_NAME
        )
        if is_inside or before in _STEMS_BEFORE_NAME or (before == LINE_END and after in _STEMS_AFTER_NAME):
            return Conflict("a name in it differs", is_textual=True)
    return None


def _find_suffix_conflict(query: MessageFeatures, stored: MessageFeatures) -> Conflict | None:
    """Return a conflict if a shared opening continues differently: a wrapper message precedes its cause."""
    shared_weight = sum([min(weight, stored.weights.get(term, 0)) for term, weight in query.weights.items()])
    suffix_weight = min(_compute_suffix_weight(query, stored), _compute_suffix_weight(stored, query))
    if suffix_weight >= max(_MIN_SUFFIX_WEIGHT, _MIN_SUFFIX_RATIO * shared_weight) or (
        _find_divergence_points(query, stored) & _find_divergence_points(stored, query)
    ):
        return Conflict("it ends differently", is_textual=True)
    return None


def _find_divergence_points(features: MessageFeatures, other: MessageFeatures) -> set[str]:
    """Return, for each sentence that ends in terms that `other` lacks, the last term of its shared opening."""
    other_bigrams, points = Counter(pairwise(other.term_sequence)), set()
    for line in features.get_lines():
        end, counts = 0, Counter[tuple[str, str]]()
        for index, bigram in enumerate(pairwise(line)):
            # A cause can repeat words of its wrapper, so a bigram is shared only as often as `other` has it.
            counts[bigram] += 1
            end = index + 2 if counts[bigram] <= other_bigrams[bigram] else end
        suffix = {term for term in line[end:] if term[0] != "=" and is_unique_term(term, other)}
        if features.is_specific and other.is_specific:
            suffix.difference_update(features.quoted_terms)
        if end and features.sum_weights(suffix) >= _MIN_SUFFIX_WEIGHT:
            points.add(line[end - 1])
    return points


def _find_reason_conflict(query: MessageFeatures, stored: MessageFeatures) -> Conflict | None:
    if has_different_reasons(query, stored) or has_substituted_word(query, stored):
        return Conflict("it gives another reason", is_textual=True)
    return None


def _find_word_conflict(query: MessageFeatures, stored: MessageFeatures) -> Conflict | None:
    """Return a conflict if one word is replaced between shared terms, even if each text has both words elsewhere."""
    query_words, stored_words = _find_replaced_words(query, stored), _find_replaced_words(stored, query)
    for neighbors in query_words.keys() & stored_words.keys():
        if set(get_synonym_groups(query_words[neighbors])).isdisjoint(get_synonym_groups(stored_words[neighbors])):
            return Conflict("a word in it differs", is_textual=True)
    return None


def _find_replaced_words(features: MessageFeatures, other: MessageFeatures) -> dict[tuple[str, str], str]:
    """Return, by its adjacent terms, each distinctive unquoted word that is beside neither of them in `other`."""
    other_bigrams, terms = set(pairwise(other.term_sequence)), features.term_sequence
    return {
        (before, after): word
        for before, word, after in zip(terms, terms[1:], terms[2:], strict=False)
        if LINE_END not in (before, word, after)
        and before not in _STEMS_BEFORE_CONTEXT_NAME
        and features.weights[word] == DISTINCTIVE_WEIGHT
        and word not in features.quoted_terms
        and other_bigrams.isdisjoint([(before, word), (word, after)])
    }


def _find_gaps(features: MessageFeatures, other: MessageFeatures) -> set[tuple[str, str]]:
    """Return the pair of shared terms around each short run of distinctive words that `other` lacks.

    Two texts with the same gap are one template with different names, such as "No module named" cv2 and pandas.
    """
    gaps, before = set(), LINE_END
    run: list[str] = []
    for term in features.term_sequence:
        if term != LINE_END and term not in other.weights:
            run.append(term)
            continue
        if len(run) <= _MAX_NAME_TERM_COUNT and any(
            features.weights[word] == DISTINCTIVE_WEIGHT and is_unique_term(word, other) for word in run
        ):
            gaps.add((before, term))
        before, run = term, []
    return gaps


def _compute_suffix_weight(features: MessageFeatures, other: MessageFeatures) -> float:
    """Return the total weight of the unique terms after the last term shared with `other`."""
    weight = 0.0
    for term in reversed(features.term_sequence):
        if other.weights.get(term):
            break
        if term != LINE_END and term[0] != "=" and is_unique_term(term, other):
            weight += features.weights[term]
    return weight
