"""Who reads a result, which determines the unconfirmed steps that it may contain."""

from error_ledger.core.entries import ErrorEntry, LedgerLine
from error_ledger.utils.named_tuple import NamedTuple


class Audience(NamedTuple):
    """The default is a person, who sees everything. Authored fixes are visible to every audience."""

    # The review guard: if false, hints and learned fixes that need review are withheld.
    sees_unreviewed: bool = True
    # The project guard: if set, hints and learned fixes from any other project are withheld.
    project: str | None = None

    @classmethod
    def for_model(cls, project: str) -> Audience:
        """Return the audience of hooks, `context` and MCP, to which both guards apply."""
        return cls(sees_unreviewed=False, project=project)

    def can_see(self, steps: list[str], project: str | None) -> bool:
        """Return whether both guards allow the unconfirmed `steps`, which came from `project`."""
        return self.is_in_project(project) and (self.sees_unreviewed or not requires_review(steps))

    def is_in_project(self, project: str | None) -> bool:
        """Return whether the project guard allows unconfirmed steps from `project`."""
        return self.project is None or self.project == project

    def filter_line[Line: (ErrorEntry, LedgerLine)](self, line: Line) -> Line:
        """Return a copy of an entry or a history line without the unconfirmed steps that the guards withhold."""
        filtered = line.copy()
        if line.get("hint") and not self.can_see(line["hint"], line.get("project")):
            del filtered["hint"]
        is_unconfirmed = line.get("fix") and (line.get("learned") or line.get("automatic") or line.get("retired"))
        if is_unconfirmed and not self.can_see([str(line.get("fix"))], None):
            filtered.pop("fix", None)  # type: ignore[typeddict-item]
        return filtered


PERSON = Audience()


def requires_review(steps: list[str]) -> bool:
    # Deferred: most lookups and index updates involve no hint.
    from error_ledger.core.review import find_review_reason  # noqa: PLC0415

    return find_review_reason(steps) is not None
