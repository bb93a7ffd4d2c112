"""The retro's headline, attribution, payoff of fixes and receipt units."""

import csv
import io

import pytest

from error_ledger import Ledger
from error_ledger.reports.formats import layout, render
from error_ledger.reports.models import FailureCounts, RunCounts
from error_ledger.reports.retro import retro
from tests.support.commands import append_bytes, create_error_line, encode_jsonl, run_cli

READABLE_FORMATS = ("table", "markdown", "html")
FILTER_CASES = [{}, {"since": "2026-01-01"}, {"category": "tool_failure"}]


def format_day(day):
    return f"2026-03-{day:02}T10:00:00Z"


def create_errors(recurrence, *days, **fields):
    return [{"recurrence": recurrence, "ts": format_day(day), **fields} for day in days]


@pytest.mark.parametrize("filters", FILTER_CASES, ids=str)
def test_headline_counts_open_problems_and_excludes_muted_ones(ledger_factory, filters):
    ledger = ledger_factory(*create_errors("a", 1, 2), *create_errors("b", 1, 2, 3), *create_errors("c", 1, 2, 3, 4, 5))
    ledger.resolve("b", "Raise the limit")
    ledger.mute_problems("c")
    report = retro(ledger, **filters)
    for format in READABLE_FORMATS:
        assert "1 of 3 problems has no fix: 20% of 10 errors. 1 problem muted." in render(report, format)
    assert report.as_json()["states"]["muted"] == {"problems": 1, "errors": 5, "share": 0.5}
    assert [problem.recurrence for problem in report.open.problems] == ["a"]
    assert [problem.recurrence for problem in report.no_fix.problems] == ["c", "a"]
    assert "What do we fix first? a has no fix" in render(report)
    assert "5x c [muted]" in render(report)
    assert report.open.problems[0].problem_id == ledger.problems().problems[0].problem_id


@pytest.mark.parametrize("filters", FILTER_CASES, ids=str)
def test_tool_failures_are_not_attributed_to_the_provider(ledger_factory, filters):
    ledger = ledger_factory(
        *[{"provider": "kimi", "client": "codex"}] * 3,
        {"provider": "glm", "category": "provider_quota"},
        *[{"client": "codex"}] * 4,
        {},
    )
    report = retro(ledger, **filters)
    groups = {group.key[0]: group for group in layout.get_visible_groups(report)}
    assert list(groups)[-3:] == ["kimi", "codex (client)", None]
    assert groups["kimi"].failures == FailureCounts(provider=0, tool_or_environment=3)
    assert groups["codex (client)"].count == 4
    assert report.as_json()["groups"][0]["provider"] is None
    assert report.as_json()["groups"][0]["count"] == 5
    expected_answer = "No provider failure" if "category" in filters else "glm had the most provider failures: 1 of 1"
    assert f"Who failed us? {expected_answer}" in render(report)


@pytest.mark.parametrize("filters", FILTER_CASES, ids=str)
def test_repeats_have_a_fix_only_after_it_was_recorded(ledger_factory, filters):
    ledger = ledger_factory(
        *create_errors("a", 1, 2, 2),
        *create_errors("a", 3, resolution="Raise the limit", resolution_status="resolved"),
        *create_errors("b", 1, 13),
    )
    assert retro(ledger, **filters).repeats.with_fix == 0
    append_bytes(
        ledger.path,
        encode_jsonl(create_error_line("E9", "x", recurrence="a", ts=format_day(8), category="tool_failure")),
    )
    report = retro(ledger, **filters)
    assert report.as_json()["repeats"] == {"count": 5, "with_fix": 1, "share": 0.2}
    (problem,) = report.as_json()["fixed"]["problems"]
    assert problem["daily_rate_before_fix"] == 2
    assert problem["daily_rate_after_fix"] == 0.1
    for format in READABLE_FORMATS:
        assert "14 a week before the fix of 2026-03-03, 0.7 a week since" in render(report, format)


def test_repeat_counts_follow_merges_and_equal_those_of_a_rebuilt_index(ledger_factory, tmp_path):
    ledger = ledger_factory(
        *create_errors("a", 2, resolution="Raise the limit", resolution_status="resolved"),
        *create_errors("b", 1, 3, 4, what="the archive is locked"),
    )
    assert retro(ledger).repeats.with_fix == 0
    ledger.merge_problems(["a", "b"], name="a")
    assert retro(ledger).repeats.with_fix == 2
    ledger.amend("E3", recurrence="c")
    copy_path = tmp_path / "copy.jsonl"
    copy_path.write_bytes(ledger.path.read_bytes())
    assert retro(ledger).repeats.with_fix == 1
    assert retro(Ledger(copy_path)).as_json() == retro(ledger).as_json()


def test_learned_fix_is_labelled_and_counts_from_its_second_session(ledger_factory):
    hint = ["make -j1", "# changed: added -j1"]
    hinted_errors = [{"ts": format_day(day), "session": session, "hint": hint} for day, session in enumerate("aab", 1)]
    report = retro(ledger_factory(*hinted_errors, {"ts": format_day(5)}))
    assert report.top.problems[0].fix_origin == "learned"
    assert report.as_json()["repeats"] == {"count": 3, "with_fix": 1, "share": 0.3333}
    for format in READABLE_FORMATS:
        assert "learned fix" in render(report, format).lower()


def test_each_receipt_unit_has_its_own_rate(ledger_factory):
    outcomes = {"run": ["failed"], "session": ["failed", "ok"], "call": ["failed", "ok", "ok", "ok"]}
    receipts = [
        {"receipt_id": f"{unit}{number}", "unit": unit, "provider": "kimi", "outcome": outcome}
        for unit, unit_outcomes in outcomes.items()
        for number, outcome in enumerate(unit_outcomes)
    ]
    report = retro(ledger_factory({"provider": "kimi"}, receipts=receipts))
    assert report.groups[0].runs == RunCounts(total=1, failed=1)
    (row,) = csv.DictReader(io.StringIO(render(report, "csv")))
    assert row["session_failure_rate"] == "0.5"
    assert row["call_failure_rate"] == "0.25"
    for format in READABLE_FORMATS:
        assert all(text in render(report, format) for text in ("100.0%", "50.0%", "25.0%"))


@pytest.mark.parametrize("by", ["provider", "category"])
def test_run_with_receipts_and_no_errors_exits_0(ledger_factory, by):
    ledger = ledger_factory(receipts=[{"receipt_id": "R1", "run_id": "r1", "provider": "kimi", "outcome": "ok"}])
    assert "No errors." in run_cli("retro", "--by", by, "--run-id", "r1", "--ledger", ledger.path).stdout
    run_cli("retro", "--by", by, "--run-id", "r2", "--ledger", ledger.path, expected_status=1)


@pytest.mark.parametrize("format", READABLE_FORMATS)
def test_empty_sections_and_comparison_with_empty_period_are_omitted(ledger_factory, format):
    output = render(retro(ledger_factory({}), since="2026-03-01", until="2026-03-03"), format)
    assert not [text for text in ("Change", ">change", "+1", "by fallback", "earlier period") if text in output]
