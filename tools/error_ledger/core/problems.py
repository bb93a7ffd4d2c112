"""A problem and its fixes, as queries return them."""

from typing import Literal

from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.core.ids import format_problem_id
from error_ledger.core.titles import extract_title
from error_ledger.schema import ResolutionStatus
from error_ledger.utils.named_tuple import NamedTuple

# The fingerprint prefix of a text that is too unspecific to join a named problem.
GENERIC_PREFIX = "~"

type ProblemState = Literal["open", "fixed", "muted"]
PROBLEM_STATES: tuple[ProblemState, ...] = ("open", "fixed", "muted")


type FixOrigin = Literal["authored", "learned", "recovery"]


class Fix(NamedTuple):
    id: str
    text: str
    # resolved or workaround; None for one that never worked.
    status: ResolutionStatus | None
    worked: int
    failed: int
    # The time and the error of its last success, or else of its last failure.
    last_at: str
    error_id: str
    origin: FixOrigin
    # For a learned fix: the project that its text came from, and whether that text needs review.
    project: str | None = None
    requires_review: bool = False

    @property
    def automatic(self) -> bool:
        return self.origin != "authored"

    def as_json(self) -> JsonObject:
        return {
            "id": self.id,
            "text": self.text,
            "status": self.status,
            "worked": self.worked,
            "failed": self.failed,
            "last_at": self.last_at,
            "error_id": self.error_id,
            "automatic": self.automatic,
            "origin": self.origin,
            "project": self.project,
        }


class Hint(NamedTuple):
    """A change that worked in one session. `id` is a fix id, which it keeps when it is learned or confirmed."""

    id: str
    steps: list[str]
    error_id: str
    project: str | None
    requires_review: bool

    def as_json(self) -> JsonObject:
        return {"error_id": self.error_id, "steps": self.steps, "fix_id": self.id, "project": self.project}


class Problem(NamedTuple):
    key: int
    recurrence: str | None
    fingerprint: str
    count: int  # type: ignore[assignment]
    first_seen: str
    last_seen: str
    providers: dict[str, int]
    latest: ErrorEntry
    # The category of most of its errors.
    category: str
    # Best first.
    fixes: list[Fix]
    failed_fixes: list[Fix]
    # The best hint, if no fix is known.
    hint: Hint | None
    # Whether a hint or a learned fix needs review, even if it is withheld from this result.
    requires_review: bool
    muted: bool = False
    # None unless the problem has a mute that expires.
    muted_until: str | None = None
    # Set for a match by text: `same` or `similar`, and the reason.
    verdict: str | None = None
    reason: str | None = None

    @property
    def problem_id(self) -> str:
        return format_problem_id(self.key)

    @property
    def title(self) -> str:
        return extract_title(self.latest["what"])

    @property
    def state(self) -> ProblemState:
        has_usable_fix = any(not fix.requires_review for fix in self.fixes)
        return "muted" if self.muted else "fixed" if has_usable_fix else "open"

    @property
    def fix(self) -> str | None:
        return self.fixes[0].text if self.fixes else None

    @property
    def fix_origin(self) -> FixOrigin | None:
        return self.fixes[0].origin if self.fixes else None

    @property
    def dead_ends(self) -> list[str]:
        return [fix.text for fix in self.failed_fixes]

    @property
    def generic(self) -> bool:
        """Whether only a text such as "Exit code 1" identifies it, so that its fix may not apply to other errors."""
        return self.recurrence is None and self.fingerprint.startswith(GENERIC_PREFIX)

    def as_json(self) -> JsonObject:
        best = self.fixes[0] if self.fixes else None
        return {
            "problem_id": self.problem_id,
            "title": self.title,
            "state": self.state,
            "muted_until": self.muted_until,
            "recurrence": self.recurrence,
            "verdict": self.verdict,
            "reason": self.reason,
            "fix": self.fix,
            "fix_id": best and best.id,
            "fix_origin": self.fix_origin,
            "fix_project": best and best.project,
            "requires_review": self.requires_review,
            "fix_status": best and best.status,
            "fix_error_id": best and best.error_id,
            "worked": best.worked if best else 0,
            "failed": best.failed if best else 0,
            "other_fixes": [fix.as_json() for fix in self.fixes[1:]],
            "dead_ends": self.dead_ends,
            "hint": self.hint and self.hint.as_json(),
            "count": self.count,
            "first_seen": self.first_seen,
            "last_seen": self.last_seen,
            "providers": list(self.providers),
            "category": self.category,
            "what": self.latest["what"],
            "error_id": self.latest["error_id"],
            "fingerprint": self.fingerprint,
            "generic": self.generic,
        }
