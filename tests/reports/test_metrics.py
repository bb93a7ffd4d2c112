"""Every metric matches the reference implementation, whether it is computed from a rollup or from rows."""

import random
from collections import Counter, defaultdict
from datetime import timedelta
from statistics import median

import pytest

from error_ledger import Ledger
from error_ledger.reports.retro import retro
from tests.support import retro_oracle, sample_ledger
from tests.support.retro_oracle import parse_time

FIELDS = [
    *("provider", "category", "signal_source", "status", "recurrence", "model", "chain_step", "stage", "domain"),
    *("run_id", "day", "week", "resolution", "provider,category", "week,provider", "recurrence,model"),
    *("provider,run_id", "action", "source"),
]
FILTERS = [
    {},
    {"provider": "codex"},
    {"category": "provider_unavailable", "signal_source": "silent"},
    {"status": "unresolved", "domain": "支付"},
    {"recurrence": "glm_quota_limit"},
    {"run_id": "r013"},
    {"keyword": "429 code"},
    {"until": parse_time("2026-12-12T09:30:00Z")},
    {"since": parse_time("2026-12-10T12:00:00Z"), "until": parse_time("2026-12-19T12:00:00Z")},
    {
        "since": parse_time("2026-12-10T12:00:00Z"),
        "until": parse_time("2026-12-19T12:00:00Z"),
        "provider": "claude-zai",
    },
]


@pytest.fixture(scope="module")
def errors(team_ledger):
    return retro_oracle.read_errors(team_ledger.path)


def assert_groups_match(ledger, errors, by, filters):
    report = retro(ledger, by, **filters)
    expected = retro_oracle.compute_groups(errors, by.split(","), filters)
    keys = [
        (group.problem.recurrence or group.problem.what,) if group.problem else group.key for group in report.groups
    ]
    assert Counter(keys) == Counter(expected.keys())
    for key, group in zip(keys, report.groups, strict=True):
        assert {name: getattr(group, name) for name in expected[key]} == pytest.approx(expected[key], abs=1e-3)
        assert sum(group.trend) == (0 if {"day", "week"} & set(report.by) else group.count)
    assert report.total == sum(report.overall.trend) == len(retro_oracle.filter_errors(errors, **filters))


def assert_problems_match(ledger, errors, filters):
    report = retro(ledger, problems=100, **filters)
    for name, expected in retro_oracle.compute_rankings(errors, filters).items():
        ranking = getattr(report, name)
        assert ranking.total == len(expected), name
        assert [problem.count for problem in ranking.problems] == sorted(expected.values(), reverse=True)[
            : len(ranking.problems)
        ]
        assert all(expected[problem.recurrence or problem.what] == problem.count for problem in ranking.problems)


@pytest.mark.parametrize("filters", FILTERS, ids=",".join)
def test_groups_match_reference(team_ledger, errors, filters):
    for by in FIELDS:
        assert_groups_match(team_ledger, errors, by, filters)


@pytest.mark.parametrize("filters", FILTERS, ids=",".join)
def test_rankings_match_reference(team_ledger, errors, filters):
    assert_problems_match(team_ledger, errors, filters)


@pytest.mark.parametrize("filters", FILTERS, ids=",".join)
def test_matrices_trend_and_fallbacks_match_reference(team_ledger, errors, filters):
    report, matching_errors = retro(team_ledger, **filters), retro_oracle.filter_errors(errors, **filters)
    for table, fields in ((report.matrix, "category signal_source"), (report.provider_categories, "provider category")):
        cells = {
            (row_name, column_name): count for row_name, row in table.items() for column_name, count in row.items()
        }
        assert cells == Counter(tuple(map(error.get, fields.split())) for error in matching_errors)
    bucket_counts = Counter(
        max(start for start in report.trend.starts if parse_time(start) <= error["timestamp"])
        for error in matching_errors
    )
    assert report.overall.trend == [bucket_counts[start] for start in report.trend.starts]
    fallbacks = Counter(error["what"] for error in matching_errors if error.get("classified_by") == "fallback")
    assert {text.what: text.count for text in report.fallback_texts} == fallbacks
    assert report.fallback == fallbacks.total()


def test_problem_fix_matches_query_result(team_ledger):
    named_problems = [problem for problem in retro(team_ledger, problems=100).top.problems if problem.recurrence]
    assert any(problem.fix for problem in named_problems)
    for problem in named_problems:
        assert problem.fix == team_ledger.query(recurrence=problem.recurrence).problems[0].fix


def test_rollups_match_reference_after_out_of_order_lines_and_updates(tmp_path):
    lines, _ = sample_ledger.generate_sample(seed=8)
    rng = random.Random(0)
    changes = [
        {"retracted": True},
        {"provider": "relay"},
        {"signal_source": "silent"},
        {"recurrence": "renamed", "what": "another symptom altogether"},
        {"resolution_status": "unresolved"},
    ]
    lines += [
        {"kind": "update", "error_id": line["error_id"], "ts": "2026-12-21T00:00:00Z", "seq": 2} | rng.choice(changes)
        for line in rng.sample([line for line in lines if "kind" not in line], 80)
    ]
    rng.shuffle(lines)
    ledger = Ledger(tmp_path / "errors.jsonl")
    for end in (200, 400, len(lines) - 1, len(lines)):
        errors = retro_oracle.read_errors(sample_ledger.write_lines(ledger.path, lines[:end]))
        for by in ("provider", "week", "recurrence"):
            assert_groups_match(ledger, errors, by, {})
        assert_problems_match(ledger, errors, {})
    incremental_report = retro(ledger)
    ledger.store.index.delete_files()
    assert retro(ledger) == incremental_report


def test_median_fix_time_is_exact_across_histogram_bands(ledger_factory):
    rng, start = random.Random(0), parse_time("2026-03-02T10:00:00Z")
    lines, times = [], defaultdict(list)
    for number in range(300):
        provider = rng.choice(["a", "b", "c", None]) if number > 1 else "two_far_apart"
        micros = rng.choice([7, 60_000_000, rng.randrange(6 * 10**7, 7 * 10**7), rng.randrange(1, 10**11)])
        micros = micros if number > 1 else 9 + number * 10**9
        ts = (start + timedelta(microseconds=micros)).isoformat()
        fix = {"kind": "update", "error_id": f"E{number}", "ts": ts, "seq": 1, "resolution_status": "resolved"}
        lines += [{"provider": provider}, fix | {"resolution": "raise the limit"}]
        times[provider,].append(micros / 1e6)
        times[()].append(micros / 1e6)
    report = retro(ledger_factory(*lines))
    medians = {group.key: group.median_seconds_to_fix for group in [report.overall, *report.groups]}
    assert medians == pytest.approx({key: median(durations) for key, durations in times.items()}, abs=1e-3)
