"""The data of a retro. Every format renders these types, and `Retro.as_json` defines the JSON output."""

from dataclasses import dataclass

from error_ledger.core.entries import JsonObject
from error_ledger.core.problems import FixOrigin, ProblemState
from error_ledger.core.titles import extract_title
from error_ledger.schema import Action, ResolutionStatus, Stage
from error_ledger.store.aggregates.dimensions import CATALOGUE_DIMENSIONS
from error_ledger.store.aggregates.problems import RepeatCounts, StateCounts
from error_ledger.store.receipts import RECEIPT_UNITS

# A group's value for each field in `Retro.by`, or None if its errors lack the field.
type GroupKey = tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class RunCounts:
    """The counts of one unit's receipts, excluding cancelled ones."""

    total: int
    failed: int

    @property
    def rate(self) -> float:
        return self.failed / self.total


@dataclass(frozen=True, slots=True)
class FixEffect:
    """A problem's errors in the whole ledger, up to and after the time that it first had a fix."""

    fixed_since: str
    count_before: int
    count_after: int
    # Errors per day, or None if there is too little data.
    rate_before: float | None
    rate_after: float | None


@dataclass(frozen=True, slots=True)
class FailureCounts:
    """A group's errors by what failed. Errors of other categories are in neither count."""

    provider: int
    tool_or_environment: int


@dataclass(frozen=True, slots=True)
class ProblemRow:
    """A problem. `count`, `last_seen` and the latest error's fields cover only the errors that match the filters."""

    recurrence: str | None
    fingerprint: str
    count: int
    # The first error in the whole ledger, regardless of the filters.
    first_seen: str
    last_seen: str
    what: str
    # Not `Category`: lines written by other programs may use other values.
    category: str
    stage: Stage | None
    action: Action | None
    evidence: list[str]
    error_id: str
    fix: str | None
    fix_status: ResolutionStatus | None
    # Its errors share only a text such as "Exit code 1", so the fix for one may not apply to another.
    generic: bool
    new: bool
    # The status of the last fix that worked before the latest error: resolved, workaround or None.
    came_back_after: ResolutionStatus | None
    # It has a fix, and three or more errors in at least two runs, so it belongs in the agents' instructions.
    standing_instruction: bool
    problem_id: str
    state: ProblemState
    fix_origin: FixOrigin | None
    fix_effect: FixEffect | None

    @property
    def title(self) -> str:
        return extract_title(self.what)

    def as_json(self) -> JsonObject:
        effect = self.fix_effect
        return {
            "recurrence": self.recurrence,
            "fingerprint": self.fingerprint,
            "count": self.count,
            "first_seen": self.first_seen,
            "last_seen": self.last_seen,
            "what": self.what,
            "category": self.category,
            "stage": self.stage,
            "action": self.action,
            "evidence": self.evidence,
            "error_id": self.error_id,
            "fix": self.fix,
            "fix_status": self.fix_status,
            "generic": self.generic,
            "new": self.new,
            "came_back_after": self.came_back_after,
            "standing_instruction": self.standing_instruction,
            "problem_id": self.problem_id,
            "title": self.title,
            "state": self.state,
            "fix_origin": self.fix_origin,
            "fixed_since": effect and effect.fixed_since,
            "errors_before_fix": effect and effect.count_before,
            "errors_after_fix": effect and effect.count_after,
            "daily_rate_before_fix": effect and effect.rate_before,
            "daily_rate_after_fix": effect and effect.rate_after,
        }


@dataclass(frozen=True, slots=True)
class Ranking:
    """The most frequent problems of one kind. `total` includes those beyond the limit."""

    total: int
    problems: list[ProblemRow]

    def as_json(self) -> JsonObject:
        return {"total": self.total, "problems": [problem.as_json() for problem in self.problems]}


@dataclass(frozen=True, slots=True)
class Group:
    """The metrics of the errors that share `key`."""

    key: GroupKey
    count: int
    share: float
    silent: int
    unresolved: int
    # Covers only the errors that were fixed after they were recorded.
    median_seconds_to_fix: float | None
    # The error count in each compared period, or None if no comparison applies.
    current: int | None
    previous: int | None
    # The counts of `Retro.receipt_unit`, and those of each unit that has receipts in this group.
    runs: RunCounts | None
    receipts: dict[str, RunCounts]
    # The error count in each bucket of `Retro.trend`. Empty when grouping by day or week.
    trend: list[int]
    # Set only when grouping by recurrence alone.
    problem: ProblemRow | None = None
    # Set only for the overall group, and when grouping by provider alone.
    failures: FailureCounts | None = None

    @property
    def silent_share(self) -> float | None:
        return self.silent / self.count if self.count else None

    @property
    def change(self) -> int | None:
        return None if self.current is None or self.previous is None else self.current - self.previous

    def serialize_metrics(self) -> JsonObject:
        """Return the JSON keys that a group and the retro's top level have in common."""
        return {
            "silent": self.silent,
            "silent_share": self.silent_share and round(self.silent_share, 4),
            "unresolved": self.unresolved,
            "median_seconds_to_fix": self.median_seconds_to_fix,
            "current": self.current,
            "previous": self.previous,
            "change": self.change,
            "runs": self.runs and self.runs.total,
            "failed_runs": self.runs and self.runs.failed,
            "failure_rate": self.runs and round(self.runs.rate, 4),
        }

    def serialize_breakdown(self) -> JsonObject:
        """Return the errors by what failed, and the failure rates of sessions and calls."""
        breakdown: JsonObject = {
            "provider_failures": self.failures and self.failures.provider,
            "tool_or_environment_failures": self.failures and self.failures.tool_or_environment,
        }
        for unit in RECEIPT_UNITS[1:]:
            counts = self.receipts.get(unit)
            breakdown[f"{unit}s"] = counts and counts.total
            breakdown[f"failed_{unit}s"] = counts and counts.failed
            breakdown[f"{unit}_failure_rate"] = counts and round(counts.rate, 4)
        return breakdown

    def as_json(self, by: tuple[str, ...]) -> JsonObject:
        metrics = {"count": self.count, "share": round(self.share, 4), **self.serialize_metrics(), "trend": self.trend}
        # A custom field may have the name of a metric, such as `count`, and must not overwrite it.
        key_fields = {
            f"by_{name}" if name in metrics else name: value for name, value in zip(by, self.key, strict=True)
        }
        values = key_fields | metrics | (self.problem.as_json() if self.problem else {})
        # The breakdown is last, so that each other CSV column has a stable index.
        return values | {name: value for name, value in self.serialize_breakdown().items() if name not in values}


@dataclass(frozen=True, slots=True)
class Comparison:
    """Descriptions of the two periods that `Group.change` compares."""

    current: str
    previous: str
    # A short description of the previous period, such as "the 7 days before".
    against: str
    # True if the ledger's first error is later than the start of the previous period.
    partial: bool = False

    def as_json(self) -> JsonObject:
        return {"current": self.current, "previous": self.previous, "against": self.against, "partial": self.partial}


@dataclass(frozen=True, slots=True)
class Trend:
    """The time buckets of every group's trend."""

    # The bucket width, such as "day" or "6 hours".
    step: str
    starts: list[str]


@dataclass(frozen=True, slots=True)
class FallbackText:
    """An error text that matched no diagnosis rule."""

    count: int
    what: str
    error_id: str

    @property
    def title(self) -> str:
        return extract_title(self.what)

    def as_json(self) -> JsonObject:
        return {"count": self.count, "what": self.what, "error_id": self.error_id}


@dataclass(frozen=True, slots=True)
class Retro:
    """The result of `retro`."""

    by: tuple[str, ...]
    filters: dict[str, str]
    first_seen: str | None
    last_seen: str | None
    # All errors that match the filters, as one group.
    overall: Group
    # Ordered by error count, or chronologically. `group_count` includes the groups beyond the limit.
    groups: list[Group]
    group_count: int
    # Groups with no errors that had errors in the previous period, or that have runs in the receipts.
    clear_groups: list[Group]
    # When grouping by provider alone: the errors without a provider, by client. Empty if none of them has a client.
    client_groups: list[Group]
    # The unit of `Group.runs`: the first of run, session and call that has receipts.
    receipt_unit: str | None
    comparison: Comparison | None
    trend: Trend
    # Category -> signal source -> count, and provider -> category -> count.
    matrix: dict[str, dict[str, int]]
    provider_categories: dict[str, dict[str, int]]
    top: Ranking
    new: Ranking
    came_back: Ranking
    workaround_returns: Ranking
    # Unlike `open`, `no_fix` includes muted problems.
    no_fix: Ranking
    open: Ranking
    fixed: Ranking
    states: dict[ProblemState, StateCounts]
    repeats: RepeatCounts
    fallback: int
    fallback_texts: list[FallbackText]
    # Caveats on the metrics, such as the reason for a missing failure rate.
    notes: list[str]
    # False if neither an error nor the receipt of a finished run matches the filters.
    has_matches: bool

    @property
    def total(self) -> int:
        return self.overall.count

    @property
    def is_catalogue(self) -> bool:
        return self.by == CATALOGUE_DIMENSIONS

    def as_json(self) -> JsonObject:
        return {
            "total": self.total,
            "by": self.by,
            "filters": self.filters,
            "first_seen": self.first_seen,
            "last_seen": self.last_seen,
            **self.overall.serialize_metrics(),
            **self.overall.serialize_breakdown(),
            "receipt_unit": self.receipt_unit,
            "states": {
                state: {
                    "problems": counts.problem_count,
                    "errors": counts.error_count,
                    "share": _compute_share(counts.error_count, self.total),
                }
                for state, counts in self.states.items()
            },
            "repeats": {
                "count": self.repeats.total,
                "with_fix": self.repeats.with_fix,
                "share": _compute_share(self.repeats.with_fix, self.repeats.total),
            },
            "comparison": self.comparison and self.comparison.as_json(),
            "group_count": self.group_count,
            "groups": [group.as_json(self.by) for group in self.groups],
            "clear_groups": [group.as_json(self.by) for group in self.clear_groups],
            "client_groups": [group.as_json(("provider", "client")) for group in self.client_groups],
            "trend": {"step": self.trend.step, "starts": self.trend.starts, "counts": self.overall.trend},
            "matrix": self.matrix,
            "provider_categories": self.provider_categories,
            "top": self.top.as_json(),
            "new": self.new.as_json(),
            "came_back": self.came_back.as_json(),
            "workaround_returns": self.workaround_returns.as_json(),
            "no_fix": self.no_fix.as_json(),
            "open": self.open.as_json(),
            "fixed": self.fixed.as_json(),
            "fallback": {
                "count": self.fallback,
                "share": _compute_share(self.fallback, self.total),
                "texts": [text.as_json() for text in self.fallback_texts],
            },
            "notes": self.notes,
        }


def _compute_share(count: int, total: int) -> float | None:
    return round(count / total, 4) if total else None
