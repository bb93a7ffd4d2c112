"""Split masked words into the terms that are indexed and compared.

A term is a word stem, a Chinese character bigram, a code (`=429`), a port (`:5432`) or a file name (`_app_log`).
"""

from functools import cache
from itertools import chain

from error_ledger.fingerprint.masking import MemoCache, is_cjk, parse_word_set
from error_ledger.fingerprint.template import HTTP_STATUSES
from error_ledger.fingerprint.tokens import MODEL_NAMES
from error_ledger.matching import term_weights
from error_ledger.matching.synonyms import ERRNO_WORDS, MAX_CHINESE_WORD_LENGTH, get_synonym_groups_by_word
from error_ledger.utils.named_tuple import NamedTuple

BOILERPLATE_WEIGHT, COMMON_WEIGHT, DISTINCTIVE_WEIGHT = 0.0, 0.5, 1.0
_MAX_WORD_LENGTH = 60
_NEGATIONS = parse_word_set("couldn can't don doesn didn isn wasn won aren hasn haven cannot unable")


class Term(NamedTuple):
    text: str
    weight: float
    synonym_groups: tuple[str, ...] = ()
    """The groups in `synonyms.py` that contain the word."""
    word: str = ""
    """The unstemmed word, for display in a match's reason."""


def extract_terms(words: list[str]) -> list[Term]:
    return list(chain.from_iterable(map(_terms_by_word.__getitem__, words)))


def stem_word(word: str) -> str:
    """Strip inflection suffixes, so that refuse, refuses, refused and refusing have one stem."""
    if len(word) > 4 and word.endswith(("ies", "ied")):
        return word[:-3] + "y"
    if len(word) > 3 and word[-1] == "s" and word[-2] not in "su":
        word = word[:-1]
    for suffix in ("ing", "ed"):
        if word.endswith(suffix) and len(word) > len(suffix) + 2:
            word = word.removesuffix(suffix)
            return word[:-1] if word[-1] == word[-2] and word[-1] not in "lsd" else word
    return word[:-1] if len(word) > 3 and word[-1] == "e" else word


@cache
def _get_word_weights() -> dict[str, float | None]:
    return {
        **dict.fromkeys(term_weights.COMMON_WORDS.split(), COMMON_WEIGHT),
        **dict.fromkeys(
            (term_weights.BOILERPLATE_WORDS + term_weights.CHINESE_BOILERPLATE_WORDS).split(), BOILERPLATE_WEIGHT
        ),
        **dict.fromkeys(term_weights.STOP_WORDS.split()),
    }


def _tokenize_word(word: str) -> list[Term]:
    marker = word[0]
    if marker == "#" or word.isdigit():
        return []
    if marker == "=" and len(word) == 6 and word.startswith("=32"):
        # Servers choose freely among the JSON-RPC codes, so a code neither identifies nor separates errors.
        return []
    if marker == "=":
        return [Term(word, _get_code_weight(word[1:]), (), word[1:])]
    if marker == ":":
        return [Term(word, DISTINCTIVE_WEIGHT, (), f"port {word[1:]}")]
    if is_cjk(marker):
        return _tokenize_chinese(word)
    if word in ERRNO_WORDS:
        return [
            Term(word.lower(), BOILERPLATE_WEIGHT, get_synonym_groups(word.lower()), word),
            *extract_terms(ERRNO_WORDS[word].split()),
        ]
    terms = [term for part in _split_identifier(word[:_MAX_WORD_LENGTH]) if (term := _build_english_term(part))]
    lowered = word.lower()
    is_model = lowered.lstrip("/").startswith(MODEL_NAMES) and not word.isalpha()
    if marker == "/" and terms and not lowered[1:].startswith(MODEL_NAMES):
        terms.append(Term("_" + "_".join([term.word for term in terms]), BOILERPLATE_WEIGHT, (), word[1:]))
    if marker in "@&" or is_model or lowered.rpartition(".")[2] in term_weights.GENERIC_ERROR_NAMES:
        return [term._replace(weight=BOILERPLATE_WEIGHT) for term in terms]
    return terms


def _get_code_weight(code: str) -> float:
    if len(code) > 3:
        return DISTINCTIVE_WEIGHT
    return COMMON_WEIGHT if code in HTTP_STATUSES and code != "400" else BOILERPLATE_WEIGHT


def _split_identifier(word: str) -> list[str]:
    """Split `RateLimitError` or `rate_limit_error` into rate, limit and error."""
    if word.isalpha() and (word[1:].islower() or word.isupper()):
        return [word.lower()]
    characters = []
    for index, char in enumerate(word):
        is_word_start = char.isupper() and index > 1 and word[index + 1 : index + 2].islower()
        if is_word_start and (word[index - 1].islower() or (index > 2 and word[index - 2 : index].isupper())):
            characters.append(" ")
        characters.append(char if char.isalnum() or char == "+" else " ")
    return "".join(characters).lower().split()


def _build_english_term(word: str) -> Term | None:
    if word in _NEGATIONS:
        return Term("not", COMMON_WEIGHT, (), "not")
    weight = _get_word_weights().get(
        word, DISTINCTIVE_WEIGHT if len(word) > 1 and not word.isdigit() else BOILERPLATE_WEIGHT
    )
    return None if weight is None else Term(stem_word(word), weight, get_synonym_groups(word), word)


def get_synonym_groups(word: str) -> tuple[str, ...]:
    groups_by_word, word_stem = get_synonym_groups_by_word(), stem_word(word)
    return groups_by_word.get(word) or groups_by_word.get(word_stem) or groups_by_word.get(word_stem + "e") or ()


def _tokenize_chinese(run: str) -> list[Term]:
    """Return the character bigrams of `run`. A bigram that starts a listed word gets that word's synonym groups."""
    groups_by_word, weights = get_synonym_groups_by_word(), _get_word_weights()
    if len(run) == 1:
        return [Term(run, BOILERPLATE_WEIGHT, (), run)]
    terms, word_end = [], 0
    for index in range(len(run) - 1):
        bigram = run[index : index + 2]
        word = next(
            (
                candidate
                for size in range(MAX_CHINESE_WORD_LENGTH, 1, -1)
                if (candidate := run[index : index + size]) in groups_by_word
            ),
            "",
        )
        if word and index + len(word) > word_end:
            word_end = index + len(word)
            terms.append(
                Term(bigram, BOILERPLATE_WEIGHT if word in weights else DISTINCTIVE_WEIGHT, groups_by_word[word], word)
            )
        else:
            is_filler = bigram in weights or any(char in term_weights.CHINESE_STOP_CHARACTERS for char in bigram)
            terms.append(Term(bigram, BOILERPLATE_WEIGHT if is_filler else COMMON_WEIGHT / 2, (), bigram))
    return terms


_terms_by_word: dict[str, list[Term]] = MemoCache(_tokenize_word, 100_000)
