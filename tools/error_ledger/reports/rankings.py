"""Build a retro's problem lists: most frequent, new, recurring after a fix, and without a fix."""

from collections.abc import Sequence

from error_ledger.core.entries import ErrorEntry
from error_ledger.core.ids import format_problem_id
from error_ledger.reports.models import FallbackText, FixEffect, ProblemRow, Ranking
from error_ledger.reports.periods import Periods
from error_ledger.schema import Action, Stage
from error_ledger.store.aggregates.problems import (
    ProblemAggregator,
    ProblemStatistics,
    RankedKeys,
    count_fallback_errors,
)
from error_ledger.store.aggregates.scope import Scope
from error_ledger.store.index.rollups import DAY_MICROS
from error_ledger.utils.timestamps import convert_to_micros, format_micros, parse_time_argument

_MAX_FALLBACK_TEXT_COUNT = 5
# A fix often follows the first errors within hours, which gives no meaningful rate.
_MIN_ERRORS_FOR_RATE = 3


class ProblemRanker:
    """Builds each problem's row once. For the first `diagnosis_limit` rows, rules fill in `stage` and `action`."""

    def __init__(self, scope: Scope, periods: Periods | None, *, diagnosis_limit: int) -> None:
        self.aggregator = ProblemAggregator(scope, _get_new_problem_cutoff(scope, periods))
        self._config = scope.reader.config
        self._ledger_end_micros = scope.ledger_span[1]
        self._diagnosis_limit = diagnosis_limit
        self._rows: dict[int, ProblemRow] = {}

    def build_ranking(self, ranked_keys: RankedKeys) -> Ranking:
        return Ranking(ranked_keys.total, self.build_rows(ranked_keys.problem_keys))

    def build_rows(self, problem_keys: Sequence[int]) -> list[ProblemRow]:
        if missing_keys := [key for key in problem_keys if key not in self._rows]:
            keys_to_diagnose = set(missing_keys[: max(self._diagnosis_limit - len(self._rows), 0)])
            for problem in self.aggregator.read_statistics(missing_keys):
                self._rows[problem.key] = self._build_row(problem, should_diagnose=problem.key in keys_to_diagnose)
        return [self._rows[key] for key in problem_keys]

    def _build_row(self, problem: ProblemStatistics, *, should_diagnose: bool) -> ProblemRow:
        entry = problem.latest_entry
        stage, action = entry.get("stage"), entry.get("action")
        if should_diagnose and not (stage and action):
            stage, action = self._infer_stage_and_action(entry)
        return ProblemRow(
            recurrence=problem.recurrence,
            fingerprint=problem.fingerprint,
            count=problem.error_count,
            first_seen=format_micros(problem.first_seen_micros),
            last_seen=format_micros(problem.last_seen_micros),
            what=entry["what"],
            category=problem.category,
            stage=stage,
            action=action,
            evidence=entry.get("evidence") or [],
            error_id=entry["error_id"],
            fix=problem.fix,
            fix_status=problem.fix_status,
            generic=problem.is_generic,
            new=problem.is_new,
            came_back_after=problem.previous_fix_status,
            standing_instruction=problem.is_recurring_with_fix,
            problem_id=format_problem_id(problem.key),
            state=problem.state,
            fix_origin=problem.fix_origin,
            fix_effect=self._compute_fix_effect(problem),
        )

    def _compute_fix_effect(self, problem: ProblemStatistics) -> FixEffect | None:
        """Return the daily rates from the first error to the fix, and from the fix to the ledger's latest error."""
        if problem.fix_history is None:
            return None
        fixed_since, count_before, count_after = problem.fix_history
        days_before = max((fixed_since - problem.first_seen_micros) / DAY_MICROS, 1)
        days_after = (self._ledger_end_micros - fixed_since) / DAY_MICROS
        return FixEffect(
            fixed_since=format_micros(fixed_since),
            count_before=count_before,
            count_after=count_after,
            rate_before=round(count_before / days_before, 4) if count_before >= _MIN_ERRORS_FOR_RATE else None,
            rate_after=round(count_after / days_after, 4) if days_after >= 1 else None,
        )

    def _infer_stage_and_action(self, entry: ErrorEntry) -> tuple[Stage | None, Action | None]:
        """Return the entry's `stage` and `action`, with missing values taken from its diagnosis."""
        # Only the catalogue needs the diagnosis engine, which is slow to import.
        from error_ledger.diagnosis.engine import diagnose  # noqa: PLC0415

        diagnosis = diagnose(entry["what"], provider=entry.get("provider"), rules=self._config.rules)
        # A diagnosis with another category describes a different failure.
        if diagnosis.category != entry["category"]:
            return entry.get("stage"), entry.get("action")
        return entry.get("stage") or diagnosis.stage, entry.get("action") or diagnosis.action


def _get_new_problem_cutoff(scope: Scope, periods: Periods | None) -> int:
    """Return a time in microseconds. A problem is new if the ledger has no earlier error for it."""
    since = (periods.current if periods else scope).filters.since
    if "run_id" in scope.active_filters or not since:
        return scope.span[0] if scope.span else 0
    return convert_to_micros(parse_time_argument(since))


def count_fallback_texts(scope: Scope) -> tuple[int, list[FallbackText]]:
    """Return the number of errors that matched no rule, and their most frequent texts."""
    total, top_entries = count_fallback_errors(scope, _MAX_FALLBACK_TEXT_COUNT)
    return total, [FallbackText(count, entry["what"], entry["error_id"]) for count, entry in top_entries]
