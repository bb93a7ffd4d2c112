"""Test the definition of each retro metric on small ledgers."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from error_ledger import InvalidInput, Ledger
from error_ledger.reports.formats import FORMATS, render
from error_ledger.reports.retro import retro
from tests.support.commands import run_cli_json


def create_error(day, **fields):
    return {"ts": f"2026-03-{day:02d}T10:00:00Z", **fields}


def get_recurrences(ranking):
    return [problem.recurrence for problem in ranking.problems]


def test_fix_time_excludes_errors_recorded_with_fix(ledger_factory):
    update = {"kind": "update", "error_id": "E1", "ts": "2026-03-02T10:30:00Z", "seq": 1}
    ledger = ledger_factory(
        create_error(2, provider="a", resolution="raise the limit"),
        create_error(2, provider="a"),
        create_error(2, provider="b", resolution="raise the limit"),
        update | {"resolution": "raise the limit", "resolution_status": "resolved"},
    )
    assert [group.median_seconds_to_fix for group in retro(ledger).groups] == [1800, None]


def test_recurrence_after_workaround_is_ranked_separately_from_regression(ledger_factory):
    report = retro(
        ledger_factory(
            create_error(1, recurrence="regressed", resolution="pin it", resolution_status="resolved"),
            create_error(2, recurrence="regressed"),
            create_error(1, recurrence="expected", resolution="retry", resolution_status="workaround"),
            create_error(2, recurrence="expected"),
            create_error(1, recurrence="fixed_at_last"),
            create_error(2, recurrence="fixed_at_last", resolution="pin it", resolution_status="resolved"),
        )
    )
    assert get_recurrences(report.came_back) == ["regressed"]
    assert get_recurrences(report.workaround_returns) == ["expected"]


def test_generic_problem_is_never_ranked_as_regression(ledger_factory):
    ledger = ledger_factory(*(create_error(day, what="Exit code 1", resolution="fix the path") for day in (1, 2, 3)))
    report = retro(ledger, "recurrence")
    assert report.came_back.total == 0
    assert report.groups[0].problem.generic
    assert not report.groups[0].problem.standing_instruction


def test_problem_whose_only_fix_failed_is_ranked_as_no_fix(ledger_factory):
    ledger = ledger_factory(create_error(1, recurrence="flaky", resolution="restart it"))
    assert retro(ledger).no_fix.total == 0
    for _ in range(2):
        ledger.report("E0", "failed")
    assert get_recurrences(retro(ledger).no_fix) == ["flaky"]


def test_standing_instruction_requires_three_errors_two_runs_and_fix(ledger_factory):
    def create_occurrences(name, run_ids, **fields):
        return [create_error(1, recurrence=name, run_id=run_id, **fields) for run_id in run_ids]

    ledger = ledger_factory(
        *create_occurrences("worth_it", "aab", resolution="use the cache"),
        *create_occurrences("one_run", "aaa", resolution="use the cache"),
        *create_occurrences("twice", "ab", resolution="use the cache"),
        *create_occurrences("no_fix", "abc"),
    )
    report = retro(ledger, "recurrence")
    assert [group.key for group in report.groups if group.problem.standing_instruction] == [("worth_it",)]


def test_catalogue_infers_action_only_when_diagnosed_category_matches(ledger_factory):
    what = "prompt is too long: 214802 tokens > 200000 maximum"
    ledger = ledger_factory(
        create_error(1, what=what, recurrence="a", category="context_limit"), create_error(1, what=what, recurrence="b")
    )
    actions = {group.key[0]: group.problem.action for group in retro(ledger, "recurrence").groups}
    assert actions == {"a": "reduce_input", "b": None}


def test_merged_recurrences_and_aliases_form_one_group(ledger_factory, tmp_path):
    (tmp_path / "config.toml").write_text('[aliases.providers]\nzai = "glm"\n[aliases.models]\n"z/glm" = "glm-4"\n')
    ledger = ledger_factory(
        create_error(1, provider="ZAI", model="z/glm", recurrence="old"),
        create_error(1, provider="glm", model="glm-4", recurrence="new"),
    )
    ledger.merge_recurrence("old", "new")
    for by, name in (("provider", "glm"), ("model", "glm-4"), ("recurrence", "new")):
        report = retro(ledger, by)
        (group,) = report.groups
        assert group.key == (name,)
        assert group.count == 2
        assert report.top.total == 1


def test_since_compares_with_preceding_period_of_equal_length(ledger_factory):
    def create_past_error(age_days, provider):
        return {"ts": (datetime.now(UTC) - timedelta(days=age_days)).isoformat(), "provider": provider}

    report = retro(
        ledger_factory(
            create_past_error(1, "a"),
            create_past_error(2, "a"),
            create_past_error(8, "a"),
            create_past_error(9, "gone"),
            create_past_error(15, "a"),
        ),
        since="7d",
    )
    (group,) = report.groups
    assert group.key == ("a",)
    assert group.count == 2
    assert group.change == 1
    (clear_group,) = report.clear_groups
    assert clear_group.key == ("gone",)
    assert clear_group.change == -1


def test_ledger_spanning_under_one_week_has_no_comparison(ledger_factory):
    report = retro(ledger_factory(create_error(1), create_error(3)))
    assert report.comparison is None
    assert report.groups[0].change is None


def test_partially_covered_previous_period_adds_note(ledger_factory):
    assert "The ledger starts on 2026-03-01" in retro(ledger_factory(create_error(1), create_error(10))).notes[0]


def test_compare_uses_baseline_run_and_defaults_to_latest_run(ledger_factory):
    ledger = ledger_factory(
        create_error(1, run_id="r1"),
        create_error(2, run_id="r2"),
        create_error(2, run_id="r2"),
        *[create_error(3, run_id="r3")] * 4,
    )
    assert retro(ledger, run_id="r2", compare="r1").groups[0].change == 1
    latest = retro(ledger, compare="r1")
    assert latest.filters == {"run_id": "r3"}
    assert latest.groups[0].change == 3
    assert "misspelled" in retro(ledger, compare="r9").notes[0]


def test_day_groups_are_chronological_and_compare_with_previous_day(ledger_factory):
    ledger = ledger_factory(
        create_error(1),
        create_error(2),
        create_error(2),
        create_error(2),
        create_error(4),
        {"ts": "2026-03-05T01:00:00+08:00"},
    )
    groups = retro(ledger, "day").groups
    assert [group.key for group in groups] == [("2026-03-01",), ("2026-03-02",), ("2026-03-04",)]
    assert [group.count for group in groups] == [1, 3, 2]
    assert [group.change for group in groups] == [None, 2, 2]
    assert [group.key for group in retro(ledger, "day", limit=1).groups] == [("2026-03-04",)]


def test_grouping_by_custom_field_does_not_overwrite_metric(ledger_factory):
    ledger = ledger_factory(create_error(1, 负责人="甲", count=7), create_error(1, 负责人="甲"), create_error(1))
    groups = retro(ledger, "负责人").groups
    assert [group.key for group in groups] == [("甲",), (None,)]
    assert [group.count for group in groups] == [2, 1]
    json_groups = retro(ledger, "count").as_json()["groups"]
    assert [group["by_count"] for group in json_groups] == [None, "7"]
    assert [group["count"] for group in json_groups] == [2, 1]


@pytest.mark.parametrize("times", [["0002-01-01T00:00:00Z"], ["0002-01-01", "1969-12-31T23:59:59Z", "9998-12-31"]])
def test_extreme_timestamps_render_in_all_formats(ledger_factory, times):
    ledger = ledger_factory(*({"ts": ts} for ts in times))
    for arguments in ({}, {"by": "week"}, {"since": "0001-01-01", "until": "9999-12-31"}):
        report = retro(ledger, **arguments)
        assert report.total == len(times)
        assert all(render(report, format) for format in FORMATS)


def test_missing_ledger_returns_empty_retro_and_creates_no_file(tmp_path):
    ledger = Ledger(tmp_path / "errors.jsonl")
    for filters in ({}, {"since": "7d"}, {"since": "7d"}):
        report = retro(ledger, **filters)
        assert report.total == 0
        assert report.groups == []
        assert all(render(report, format) for format in FORMATS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "provder"}, "Did you mean provider"),
        ({"by": "provider,model,day"}, "one field or two"),
        ({"by": "provider,Provider"}, "two different"),
        ({"by": ""}, "one field or two"),
        ({"since": "lately"}, "not a time"),
        ({"since": "2026-03-05", "until": "2026-03-01"}, "since is later than .*until"),
        ({"compare": "r001", "run_id": "r001"}, "another run"),
        ({"limit": -1}, "0 or more"),
        ({"keyword": ""}, "is empty"),
        ({"receipts": ["nowhere.jsonl"], "by": "category"}, "no receipts file"),
    ],
)
def test_invalid_arguments_raise_invalid_input_with_cause(team_ledger, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        retro(team_ledger, **arguments)


def test_trend_includes_trailing_empty_buckets(ledger_factory):
    report = retro(
        ledger_factory(create_error(1), create_error(2), create_error(2)), since="2026-02-01", until="2026-03-12"
    )
    assert report.trend.step == "day"
    assert report.overall.trend == [1, 2, *[0] * 10]


def test_generic_errors_with_fixes_are_separate_problems_but_not_new(ledger_factory):
    fixed = [create_error(day, what="Exit code 1", resolution=f"fix number {day}") for day in (19, 20)]
    report = retro(
        ledger_factory(create_error(1, what="Exit code 1"), *fixed, create_error(20, recurrence="fresh")), "recurrence"
    )
    assert {group.problem.fix for group in report.groups} == {None, "fix number 19", "fix number 20"}
    assert get_recurrences(report.new) == ["fresh"]
    assert [group.problem.recurrence for group in report.groups if group.problem.new] == ["fresh"]


def test_grouping_accepts_field_name_stored_with_unicode_escapes(ledger_factory):
    ledger = ledger_factory({"模块": "支付"})
    ledger.path.write_text(json.dumps(json.loads(ledger.path.read_bytes())) + "\n")
    assert [group.key for group in retro(ledger, "模块").groups] == [("支付",)]


@pytest.mark.parametrize("arguments", [(), ("--by", "team"), ("--compare", "r1")], ids=str)
def test_missing_ledger_prints_empty_json_object_and_exits_1(tmp_path, arguments):
    report = run_cli_json("retro", *arguments, "--ledger", tmp_path / "errors.jsonl", expected_status=1)
    assert report["total"] == 0
    assert report["groups"] == []


def test_summary_skips_generic_problem_and_reports_missing_providers(ledger_factory):
    ledger = ledger_factory(
        *[{"what": "Exit code 1", "category": "provider_output"}] * 3,
        {"recurrence": "handles", "provider": "kimi", "category": "provider_output"},
    )
    page = render(retro(ledger, "recurrence"), "markdown")
    assert "kimi had the most provider failures: 1 of 4. The provider is unknown for 3 provider failures." in page
    assert "What do we fix first? handles has no fix" in page
    assert "\n| Exit code 1 | 3 | 75% |" in page
