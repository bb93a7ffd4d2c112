import pytest

from error_ledger import Ledger
from error_ledger.reports.formats import render
from error_ledger.reports.models import RunCounts
from error_ledger.reports.retro import retro
from tests.support import sample_ledger
from tests.support.commands import run_cli
from tests.support.retro_oracle import parse_time


def get_run_counts(report):
    return {group.key: group.runs for group in report.groups + report.clear_groups}


def create_receipt(number, provider, outcome):
    return {"receipt_id": f"R{number}", "line_id": f"L{number}", "provider": provider, "outcome": outcome}


@pytest.mark.parametrize("by", ["provider", "model", "run_id", "day", "provider,chain_step"])
@pytest.mark.parametrize("filters", [{}, {"provider": "kimi"}, {"domain": "web", "since": "2026-12-10"}])
def test_failure_rate_is_failed_receipts_over_finished_receipts(team_ledger, by, filters):
    expected = {}
    for receipt_line in sample_ledger.generate_sample()[1]:
        receipt_line["day"] = f"{parse_time(receipt_line['ts']):%F}"
        matches_filters = all(
            receipt_line["day"] >= value if name == "since" else receipt_line[name] == value
            for name, value in filters.items()
        )
        if matches_filters and receipt_line["outcome"] != "cancelled":
            total, failed = expected.get(key := tuple(map(receipt_line.get, by.split(","))), (0, 0))
            expected[key] = (total + 1, failed + (receipt_line["outcome"] == "failed"))
    assert get_run_counts(retro(team_ledger, by, **filters)) == {
        key: RunCounts(*counts) for key, counts in expected.items()
    }


@pytest.mark.parametrize(
    "arguments",
    [{"by": by} for by in ("category", "signal_source", "recurrence", "stage", "provider,category")]
    + [{"category": "provider_quota"}, {"status": "unresolved"}, {"keyword": "429"}, {"recurrence": "empty_answer"}]
    + [{"signal_source": "silent"}, {"receipt_id": "TR-0001"}],
    ids=str,
)
def test_failure_rate_is_omitted_for_fields_that_receipts_lack(team_ledger, arguments):
    report = retro(team_ledger, **arguments)
    assert report.overall.runs is None
    assert not any(get_run_counts(report).values())
    assert "No failure rate" in report.notes[-1]


def test_duplicate_receipt_counts_once_and_provider_without_receipts_has_no_rate(ledger_factory):
    receipts = [
        create_receipt(1, "a", "failed"),
        create_receipt(1, "a", "failed"),
        create_receipt(2, "A", "ok"),
        create_receipt(3, "c", "ok"),
    ]
    ledger = ledger_factory({"provider": "a"}, {"provider": "a"}, {"provider": "b"}, receipts=receipts)
    report = retro(ledger, receipts=[ledger.path.parent])
    assert get_run_counts(report) == {
        ("a",): RunCounts(total=2, failed=1),
        ("b",): None,
        ("c",): RunCounts(total=1, failed=0),
    }
    assert [group["failure_rate"] for group in report.as_json()["groups"]] == [0.5, None]


def test_external_receipts_with_reused_ids_are_counted_by_exit_code_and_error(ledger_factory, tmp_path):
    for run_id in ("r1", "r2"):
        (tmp_path / "runs" / run_id).mkdir(parents=True)
        outcomes = [{"exit_code": 0, "error": None}, {"exit_code": 2}, {"exit_code": 0, "error": "empty answer"}]
        outcomes += [{"exit_code": 130}, {"exit_code": None}]
        sample_ledger.write_lines(
            tmp_path / "runs" / run_id / "r.jsonl",
            [{"id": f"TR-{index}"} | outcome for index, outcome in enumerate(outcomes)],
        )
    ledger = ledger_factory({"provider": "a", "run_id": "r1"}, {})
    report = retro(ledger, receipts=[tmp_path / "runs"])
    assert report.overall.runs == RunCounts(total=6, failed=4)
    assert get_run_counts(report) == {("a",): None, (None,): None}
    assert retro(ledger, receipts=[tmp_path / "runs"], run_id="r1").overall.runs == RunCounts(total=3, failed=2)
    assert retro(ledger, receipts=[tmp_path / "runs"], since="2026-01-01").overall.runs is None


def test_secret_in_external_receipt_is_redacted(ledger_factory, tmp_path):
    secret = "ghp_" + "Zq8Lm3Xv7Kp2Rt9Wn4Yb6Hc1Jd5Fg0SaE2uT"
    path = sample_ledger.write_lines(
        tmp_path / "other.jsonl", [{"id": 1, "exit_code": 0, "model": f"relay?key={secret}"}]
    )
    report = retro(ledger_factory({}), "model", receipts=[path])
    assert report.clear_groups
    assert secret not in render(report, "json")


def test_truncated_receipt_is_reported_and_bom_and_crlf_are_accepted(ledger_factory, tmp_path):
    path = tmp_path / "other.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"id": 1, "exit_code": 1}\r\n\r\n{"id": 2, "exit_code": 0}\r\n{"id": 3, "exi')
    report = retro(ledger_factory({}), receipts=[path])
    assert report.overall.runs == RunCounts(total=2, failed=1)
    assert report.notes[0].startswith(f"1 line(s) of {path} are not receipts")


def test_failure_rate_uses_receipts_written_by_run(tmp_path):
    ledger = Ledger(tmp_path / "errors.jsonl")
    for provider, *arguments in [
        ("kimi", "--", "echo", "fine"),
        ("kimi", "--expect", "out.json", "--", "true"),
        ("kimi", "--", "sh", "-c", "kill -INT $$"),
        ("codex", "--", "echo", "fine"),
    ]:
        run_cli("run", "--ledger", ledger.path, "--provider", provider, *arguments, expected_status=None)
    assert get_run_counts(retro(ledger, since="1d")) == {
        ("kimi",): RunCounts(total=2, failed=1),
        ("codex",): RunCounts(total=1, failed=0),
    }


def test_csv_format_reports_skipped_receipts_on_stderr(ledger_factory, tmp_path):
    (tmp_path / "other.jsonl").write_text('{"id": 1, "exit_code": 1}\n{"id": 2, "exi')
    result = run_cli("retro", "--format", "csv", "--receipts", "other.jsonl", "--ledger", ledger_factory({}).path)
    assert len(result.stdout.splitlines()) == 2
    assert "1 line(s) of" in result.stderr


def test_failure_rate_does_not_mix_units(tmp_path):
    ledger = Ledger(tmp_path / "errors.jsonl")
    ledger.add_receipts(
        [
            {"provider": "kimi", "outcome": "ok"},
            {"provider": "kimi", "outcome": "failed", "unit": "session"},
            {"provider": "kimi", "outcome": "failed", "unit": "call"},
        ]
    )
    report = retro(ledger)
    assert get_run_counts(report) == {("kimi",): RunCounts(1, 0)}
    assert report.overall.receipts == {"run": RunCounts(1, 0), "session": RunCounts(1, 1), "call": RunCounts(1, 1)}


def test_resumed_session_counts_once_with_its_latest_outcome(tmp_path):
    ledger = Ledger(tmp_path / "errors.jsonl")
    session = {"provider": "kimi", "unit": "session", "receipt_id": "SESSION-1"}
    ledger.add_receipts(
        [
            session | {"outcome": "ok", "ts": "2026-01-02T00:00:00.000Z"},
            session | {"outcome": "failed", "ts": "2026-01-01T00:00:00.000Z"},
        ]
    )
    assert get_run_counts(retro(ledger)) == {("kimi",): RunCounts(1, 0)}
