"""The types of causes and rules."""

from typing import Literal

from error_ledger.schema import Action, Category, Stage
from error_ledger.utils.named_tuple import NamedTuple

type Confidence = Literal["high", "low"]
type RankName = Literal[
    "origin", "wrapper", "refusal", "hint", "topic", "status", "words", "generic", "message", "code", "detail", "user"
]

# The specificity of a rule's evidence, lowest first. The matching rule with the highest rank is selected.
RANKS: dict[RankName, int] = {
    "origin": 1,  # the vocabulary of the component that reported the error
    "wrapper": 2,  # reports only that a nested operation failed: an exit status, "fetch failed"
    "refusal": 3,  # HTTP 400, 403 and 404, which vendors return for causes of every category
    "hint": 4,  # subject-area keywords, sufficient to guess a category
    "topic": 5,  # a paraphrase built from the shared vocabulary lists, sufficient to guess a cause
    "status": 6,  # a code that several causes share: HTTP 429, HTTP 500
    "words": 7,  # the typical vocabulary of a cause
    "generic": 8,  # an exact message that often accompanies a more specific one: ENOENT, "Request timed out"
    "message": 9,  # the exact message of one program or vendor
    "code": 10,  # a code that identifies the cause
    "detail": 11,  # words that distinguish the causes that share such a code
    "user": 12,  # a rule from config.toml
}


class Cause(NamedTuple):
    """A failure mode, independent of the vendor or program that reports it."""

    name: str
    category: Category | None
    action: Action | None
    stage: Stage | None
    advice: str
    confirm: str
    # Space-separated search keywords, in English and Chinese.
    keywords: str = ""
    # True for a catch-all cause, whose errors can need different fixes.
    broad: bool = False
    # The cause to use instead when a tool, not a provider, reports the error.
    tool_cause: str | None = None
    # The kind of name that determines the fix, such as "command" or "port".
    subject: str | None = None
    # True if all errors with this cause, subject and vendor have the same fix.
    single_fix: bool = False
    # True if the cause states which step failed and not why, so that its category is a guess.
    symptom: bool = False


# (groups of alternative phrases, is_negated). A term matches when one phrase of each group occurs in proximity.
type RuleTerm = tuple[tuple[tuple[str, ...], ...], bool]


class Rule(NamedTuple):
    """Assigns `cause` to a text that satisfies all `terms`."""

    id: str
    cause: Cause
    rank: int
    terms: tuple[RuleTerm, ...]
    example: str | None = None
    # The vendor that emits this code or message. The rule is skipped when the caller names a different vendor.
    provider: str | None = None
