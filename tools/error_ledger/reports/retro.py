"""Build a retro: error counts by group, their change over time, and the problems to fix first."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Unpack

from error_ledger.core.filters import FilterArguments, Filters
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.ledger import Ledger, StrPath
from error_ledger.operations.lookup import list_receipt_paths
from error_ledger.operations.recall import validate_limit
from error_ledger.reports.failure_rates import count_runs, find_non_receipt_fields
from error_ledger.reports.groups import GroupBuilder, ReceiptCounts, build_client_groups
from error_ledger.reports.models import Retro
from error_ledger.reports.periods import (
    build_periods,
    build_trend,
    get_comparison_notes,
    resolve_relative_times,
    select_time_buckets,
)
from error_ledger.reports.rankings import ProblemRanker, count_fallback_texts
from error_ledger.store.aggregates.counts import build_cross_table
from error_ledger.store.aggregates.dimensions import CATALOGUE_DIMENSIONS, build_dimensions, parse_dimension_names
from error_ledger.store.aggregates.scope import Scope, enable_parallel_sort, find_latest_run_id
from error_ledger.store.index.reader import IndexReader
from error_ledger.utils.text import replace_surrogates
from error_ledger.utils.timestamps import format_micros, format_timestamp

# The length of `Retro.open` and `Retro.fixed`, and of the other problem lists except `Retro.top`.
_MAX_STATE_RANKING_LENGTH = 10
_MAX_SECONDARY_RANKING_LENGTH = 5
_MAX_DIAGNOSED_PROBLEM_COUNT = 200


def retro(
    ledger: Ledger,
    by: str | Sequence[str] = "provider",
    *,
    compare: str | None = None,
    receipts: Sequence[StrPath] = (),
    limit: int | None = None,
    problems: int = 10,
    **filters: Unpack[FilterArguments],
) -> Retro:
    """Aggregate the errors that match `filters`, which are those of `Ledger.query`, by one or two fields.

    `limit` is the maximum number of groups, and `problems` the maximum number of top problems. `compare` is the id of
    the baseline run. `receipts` are read in addition to the ledger's own receipts file.
    """
    ledger.flush()
    dimension_names = parse_dimension_names(by)
    resolved_filters = resolve_relative_times(Filters.from_mapping(filters))
    group_limit, problem_limit = limit and validate_limit(limit), validate_limit(problems, "problems")
    if missing_paths := [path for path in receipts if not Path(path).exists()]:
        raise InvalidInput(f"There is no receipts file at {missing_paths[0]}. Pass an existing file or directory.")
    if compare is not None:
        compare = replace_surrogates(compare)
        if not compare or compare == resolved_filters.run_id:
            raise InvalidInput(t"{Parameter('compare')} must be the id of another run than {Parameter('run_id')}.")
        run_id = resolved_filters.run_id or ledger.store.read_index(lambda reader: _select_current_run(reader, compare))
        resolved_filters = resolved_filters._replace(run_id=run_id)
    receipt_paths = [os.fspath(path) for path in receipts]
    receipt_counts, rate_notes = _count_runs_with_notes(ledger, receipt_paths, dimension_names, resolved_filters)
    report = ledger.store.read_index(
        lambda reader: _build_retro(
            Scope(reader, resolved_filters),
            dimension_names,
            baseline_run_id=compare,
            receipt_counts=receipt_counts,
            group_limit=group_limit,
            problem_limit=problem_limit,
        )
    )
    # Grouping by a field that receipts lack prevents a failure rate, but a run without errors is still a match.
    has_matches = report.has_matches or bool(_count_runs_with_notes(ledger, receipt_paths, (), resolved_filters)[0])
    return replace(report, notes=report.notes + rate_notes, has_matches=has_matches)


def _build_retro(
    scope: Scope,
    dimension_names: tuple[str, ...],
    *,
    baseline_run_id: str | None,
    receipt_counts: ReceiptCounts,
    group_limit: int | None,
    problem_limit: int,
) -> Retro:
    enable_parallel_sort(scope.reader)
    dimensions = build_dimensions(scope.reader, dimension_names)
    # An empty ledger has no current run to compare with the baseline.
    periods = build_periods(scope, baseline_run_id if scope.filters.run_id else None)
    buckets = select_time_buckets(scope)
    group_builder = GroupBuilder(scope, dimensions, buckets, periods, receipt_counts)
    is_catalogue = dimension_names == CATALOGUE_DIMENSIONS
    ranker = ProblemRanker(scope, periods, diagnosis_limit=_MAX_DIAGNOSED_PROBLEM_COUNT if is_catalogue else 0)
    catalogue_ranker = ranker if is_catalogue else None
    aggregator, secondary_limit = ranker.aggregator, min(problem_limit, _MAX_SECONDARY_RANKING_LENGTH)
    fallback_count, fallback_texts = count_fallback_texts(scope)
    # The rankings are built before the groups, so that their problems are within the diagnosis limit.
    top = ranker.build_ranking(aggregator.rank_all_problems(problem_limit))
    state_limit = min(problem_limit, _MAX_STATE_RANKING_LENGTH)
    return Retro(
        by=dimension_names,
        filters=_serialize_filters(scope.filters),
        first_seen=format_micros(scope.span[0]) if scope.span else None,
        last_seen=format_micros(scope.span[1]) if scope.span else None,
        top=top,
        open=ranker.build_ranking(aggregator.rank_problems_in_state("open", state_limit)),
        fixed=ranker.build_ranking(aggregator.rank_problems_in_state("fixed", state_limit)),
        states=aggregator.count_by_state(top.total),
        repeats=aggregator.count_repeats(),
        new=ranker.build_ranking(aggregator.rank_new_problems(secondary_limit)),
        came_back=ranker.build_ranking(aggregator.rank_problems_recurring_after("resolved", secondary_limit)),
        workaround_returns=ranker.build_ranking(
            aggregator.rank_problems_recurring_after("workaround", secondary_limit)
        ),
        no_fix=ranker.build_ranking(aggregator.rank_problems_without_fix(secondary_limit)),
        overall=group_builder.build_overall_group(),
        groups=group_builder.build_error_groups(group_limit, catalogue_ranker),
        group_count=group_builder.group_count,
        clear_groups=group_builder.build_clear_groups(group_limit, catalogue_ranker),
        client_groups=build_client_groups(scope, buckets, periods) if dimension_names == ("provider",) else [],
        receipt_unit=next(iter(receipt_counts), None),
        has_matches=bool(scope.total or receipt_counts),
        comparison=periods.comparison if periods else None,
        trend=build_trend(buckets),
        matrix=build_cross_table(scope, "category", "signal_source"),
        provider_categories=build_cross_table(scope, "provider", "category"),
        fallback=fallback_count,
        fallback_texts=fallback_texts,
        notes=get_comparison_notes(scope, periods),
    )


def _serialize_filters(filters: Filters) -> dict[str, str]:
    return {
        name: format_timestamp(value) if isinstance(value, datetime) else replace_surrogates(str(value))
        for name, value in filters._asdict().items()
        if value is not None
    }


def _select_current_run(reader: IndexReader, baseline_run_id: str) -> str | None:
    """Return the id of the latest run other than `baseline_run_id`, or None if the ledger is empty."""
    run_id = find_latest_run_id(reader, excluded_run_id=baseline_run_id)
    if run_id is None and Scope(reader, Filters()).total:
        raise InvalidInput(
            t"The ledger has no other run to compare with {baseline_run_id}. Specify one with {Parameter('run_id')}."
        )
    return run_id


def _count_runs_with_notes(
    ledger: Ledger, receipt_paths: list[str], by: tuple[str, ...], filters: Filters
) -> tuple[ReceiptCounts, list[str]]:
    """Return each group's receipt counts, and notes that explain any missing failure rate."""
    paths = list_receipt_paths(ledger.store, receipt_paths)
    if unsupported_fields := find_non_receipt_fields(by, filters):
        return {}, [f"No failure rate: a successful run has no {' or '.join(unsupported_fields)}."] if paths else []
    if not paths:
        return {}, [
            "No failure rate: there are no receipts. Hooks, run and track_call write them; see also --receipts."
        ]
    counts_by_unit, notes = count_runs(ledger.store, paths, by, filters)
    if not counts_by_unit:
        notes.append("No failure rate: no receipt of a finished run matches the filters.")
    for unit, groups in counts_by_unit.items():
        if ungrouped_count := sum(counts.total for key, counts in groups.items() if None in key):
            notes.append(
                f"{ungrouped_count:,} {unit}(s) have no {' or '.join(by)} in their receipts,"
                " and count only in the total."
            )
    return counts_by_unit, notes
