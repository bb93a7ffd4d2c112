"""Weight each line of a text by how likely it is to be the error message."""

from itertools import pairwise

from error_ledger.fingerprint.masking import mask_variables, parse_word_set
from error_ledger.fingerprint.template import extract_template_lines
from error_ledger.matching import term_weights
from error_ledger.matching.sentences import FIELD_END, LABEL_END, mark_clauses, split_sentences
from error_ledger.matching.tokenizer import Term, extract_terms
from error_ledger.utils.named_tuple import NamedTuple

ERROR_WEIGHT, CONTEXT_WEIGHT, ADVICE_WEIGHT, WRAPPER_WEIGHT = 1.0, 0.25, 0.08, 0.0
_MAX_TERM_COUNT = 160
_MAX_WORDS_PER_LINE = 120
_CLAUSE_MARKERS = frozenset((LABEL_END, FIELD_END))
# Lines that only report the failure of a subprocess, or echo a command.
_WRAPPER_PHRASES = (
    "returned non-zero exit status",
    "short test summary",
    "test session starts",
    "Background on this error",
    "ELIFECYCLE",
    "Process completed with exit code",
    "error during collection",
    "Command failed with exit code",
    "Error.captureStackTrace",
    "Could not read from remote repository",
    "make sure you have the correct access rights",
    "and the repository exists",
    "failed to push some refs",
    "ld returned",
    "This error originates from a subprocess",
    "subprocess-exited-with-error",
    "The build backend returned an error",
    "triggerUncaughtException",
    "See root cause above",
    "Could not build wheels for",
    "Server transport closed",
    "MCP startup incomplete",
)
_SOURCE_KEYWORDS = ("raise", "throw", "def", "assert", "const", "import", "from", "return", "await", "self")
# The first words of advice. A program prints the same advice under many different errors.
_ADVICE_WORDS = parse_word_set(
    "please try see for if consider note hint help tip visit check make learn read refer contact use run set pass "
    "compile build to ensure verify"
)
_HEDGE_WORDS = parse_word_set("may might can likely probably usually")


class WeightedLine(NamedTuple):
    salience: float
    terms: list[Term]
    is_statement: bool
    """True if the line has an error keyword, and is neither advice nor a wrapper."""
    words: list[str]
    """The masked words, with the markers of `mark_clauses`."""


def compute_line_weights(text: str) -> list[WeightedLine]:
    """Return the salience and terms of each line, in order. Low-salience lines are dropped to bound the size."""
    marked_lines = [
        words[:_MAX_WORDS_PER_LINE]
        for words in extract_template_lines(mask_variables(mark_clauses(split_sentences(text))))
        if not _CLAUSE_MARKERS.issuperset(words)
    ]
    lines = [[word for word in words if word not in _CLAUSE_MARKERS] for words in marked_lines]
    terms = [extract_terms(words) for words in lines]
    saliences = _compute_saliences(lines, terms) if len(lines) > 1 else [ERROR_WEIGHT] * len(lines)
    ranked_indexes = sorted(
        range(len(lines)), key=lambda index: (-saliences[index], min(3 * index, len(lines) - 1 - index))
    )
    selected_indexes, remaining_budget = [], _MAX_TERM_COUNT
    for index in ranked_indexes:
        if remaining_budget <= 0:
            break
        selected_indexes.append(index)
        remaining_budget -= len(terms[index])
    return [
        WeightedLine(
            saliences[index],
            terms[index][:_MAX_TERM_COUNT],
            saliences[index] == ERROR_WEIGHT and _has_error_keyword(terms[index]),
            marked_lines[index],
        )
        for index in sorted(selected_indexes)
    ]


def _compute_saliences(lines: list[list[str]], terms: list[list[Term]]) -> list[float]:
    wrapper_flags = [_is_wrapper_line(words) for words in lines]
    error_flags = [
        not is_wrapper and _has_error_keyword(line) for is_wrapper, line in zip(wrapper_flags, terms, strict=True)
    ]
    if all(wrapper_flags):
        return [ERROR_WEIGHT] * len(lines)
    is_all_message = not any(error_flags) or len(lines) <= 3
    saliences: list[float] = []
    for index, words in enumerate(lines):
        # A terminal wraps a long message, and only one of its lines contains an error keyword.
        is_continuation = (
            index > 0
            and saliences[-1] == ERROR_WEIGHT
            and len(words) > 3
            and len(lines[index - 1]) > 5
            and words[0].islower()
        )
        if wrapper_flags[index]:
            saliences.append(WRAPPER_WEIGHT)
        elif ERROR_WEIGHT in saliences and _is_advice_line(words):
            saliences.append(ADVICE_WEIGHT)
        elif error_flags[index] or is_continuation or is_all_message:
            saliences.append(ERROR_WEIGHT)
        else:
            saliences.append(CONTEXT_WEIGHT)
    return saliences


def _is_advice_line(words: list[str]) -> bool:
    # "Build failed" and "Read timed out" start like advice.
    is_subject = len(words) > 1 and words[1].lower() in term_weights.ERROR_KEYWORDS
    is_hedged = any(word in _HEDGE_WORDS and following not in ("not", "t") for word, following in pairwise(words))
    return is_hedged or (words[0].lower() in _ADVICE_WORDS and not is_subject)


def _is_wrapper_line(words: list[str]) -> bool:
    if not words or (words[0] in _SOURCE_KEYWORDS and any(word.endswith("Error") for word in words)):
        return True
    line = " ".join(words)
    return (line.startswith("make") and " Error =" in line and len(words) < 7) or any(
        phrase in line for phrase in _WRAPPER_PHRASES
    )


def _has_error_keyword(terms: list[Term]) -> bool:
    return any(
        term.word in term_weights.ERROR_KEYWORDS
        or (not term.word.isascii() and any(keyword in term.word for keyword in term_weights.CHINESE_ERROR_KEYWORDS))
        for term in terms
    )
