"""Reused keys, clock skew, undated rows and a problem's category."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from error_ledger import Ledger
from error_ledger.core.ids import derive_error_id
from tests.support.commands import QUOTA_FIELDS, append_bytes, create_error_line, encode_jsonl, run_cli

DISK_FULL = "ENOSPC no space left on device"
REFUSED = "ECONNREFUSED 127.0.0.1:5432"


def format_future_time(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


def get_resolutions(ledger):
    return {entry["what"]: entry.get("resolution") for entry in ledger.errors()}


@pytest.mark.parametrize("filler_count", [0, 2000])
@pytest.mark.parametrize("difference", [{"what": REFUSED}, {"provider": "kimi"}, {"run_id": "r2"}])
def test_different_errors_with_one_key_get_different_ids(ledger, difference, filler_count):
    ledger.path.write_bytes(encode_jsonl(*[create_error_line(f"E{number}") for number in range(filler_count)]))
    writer = Ledger(wait_for_index=False)
    fields = QUOTA_FIELDS | {"what": DISK_FULL, "provider": "glm", "run_id": "r1", "key": "k"}
    first, second = writer.record(**fields), writer.record(**fields | difference)
    assert first.error_id == derive_error_id("key", "k")
    assert second.error_id != first.error_id
    assert writer.record(**fields).error_id == first.error_id
    assert writer.record(**fields | difference).error_id == second.error_id
    assert ledger.query().total == filler_count + 2


@pytest.mark.parametrize("step", [1, -1])
def test_merged_ledgers_keep_different_errors_with_one_key_separate(ledger, tmp_path, step):
    first, second = Ledger(tmp_path / "first.jsonl"), Ledger(tmp_path / "second.jsonl")
    first.record(DISK_FULL, **QUOTA_FIELDS, key="k")
    second.resolve(second.record(REFUSED, **QUOTA_FIELDS, key="k").error_id, "start postgres")
    lines = (first.path.read_bytes() + second.path.read_bytes()).splitlines(keepends=True)
    ledger.path.write_bytes(b"".join(lines[::step]))
    assert get_resolutions(ledger) == {DISK_FULL: None, REFUSED: "start postgres"}
    assert not ledger.record(REFUSED, **QUOTA_FIELDS, key="k").written


@pytest.mark.parametrize("source", ["scan", "import"])
def test_captured_and_imported_ids_always_fold(ledger, source):
    ledger.add_entries(
        [create_error_line(derive_error_id("event"), what, source=source) for what in (DISK_FULL, REFUSED)]
    )
    assert ledger.query().total == 1


def test_later_fixes_outrank_a_future_dated_fix(ledger):
    ledger.add_entries(
        [
            create_error_line("E1", REFUSED)
            | {
                "ts": format_future_time(hours=8),
                "recurrence": "db",
                "resolution": "old",
                "resolution_status": "resolved",
            }
        ]
    )
    error_id = ledger.record(REFUSED, **QUOTA_FIELDS, recurrence="db", resolution="new").error_id
    assert ledger.query().problems[0].fix == "new"
    for _ in range(2):
        ledger.report(error_id, "failed", resolution="old")
    ledger.resolve(error_id, "newest")
    ledger.path.write_bytes(b"".join(ledger.path.read_bytes().splitlines(keepends=True)[::-1]))
    problem = ledger.query().problems[0]
    assert problem.fix == "newest"
    assert problem.dead_ends == ["old"]
    assert problem.fixes[0].last_at < format_future_time(minutes=1)


@pytest.mark.parametrize("marker", [{"undated": True}, {"source": "import"}])
def test_undated_row_ranks_last_and_blocks_nothing(ledger, marker):
    ledger.record("limit reached", **QUOTA_FIELDS, recurrence="q", resolution="current")
    fields = {"ts": format_future_time(seconds=2)[:19] + ".123456Z", "provider": "glm", "recurrence": "q"}
    fields |= {"resolution": "stale", "resolution_status": "workaround"}
    append_bytes(ledger.path, encode_jsonl(create_error_line("E1", "limit reached") | QUOTA_FIELDS | fields | marker))
    assert [fix.text for fix in ledger.query().problems[0].fixes] == ["current", "stale"]
    assert ledger.get_blocks() == []


@pytest.mark.parametrize("elapsed_seconds", [0, 1200])
def test_future_dated_success_does_not_end_a_block(ledger, elapsed_seconds):
    receipt = {"receipt_id": "R1", "ts": format_future_time(minutes=10), "outcome": "ok", "provider": "glm"}
    ledger.path.with_name("receipts.jsonl").write_text(json.dumps(receipt) + "\n")
    ledger.record("limit reached", **QUOTA_FIELDS, provider="glm", retry_at=format_future_time(hours=3))
    assert len(ledger.get_blocks("glm", now=time.time() + elapsed_seconds)) == 1


def test_success_ends_the_block_of_a_future_dated_error(ledger):
    ledger.add_entries(
        [create_error_line("E1") | QUOTA_FIELDS | {"ts": format_future_time(minutes=10), "provider": "glm"}]
    )
    assert len(ledger.get_blocks("glm")) == 1
    run_cli("run", "--provider", "glm", "--", "echo", "ok")
    assert ledger.get_blocks("glm") == []
    assert ledger.get_blocks("glm", now=time.time() + 1200) == []


def test_problem_category_is_that_of_most_errors(ledger):
    for category in ("provider_quota", "provider_quota", "tool_failure"):
        ledger.record("request failed", category=category, recurrence="q")
    assert ledger.query().problems[0].as_json()["category"] == "provider_quota"
    assert "(provider_quota)" in run_cli("query").stdout


def test_import_update_of_an_undated_row_ranks_last(ledger):
    ledger.record("limit reached", **QUOTA_FIELDS, recurrence="q", resolution="current")
    update = {"kind": "update", "line_id": "IMPORT-1", "error_id": "E1", "ts": format_future_time(), "seq": 1}
    update |= {"resolution": "stale", "resolution_status": "resolved"}
    append_bytes(ledger.path, encode_jsonl(create_error_line("E1", recurrence="q", undated=True), update))
    assert [fix.text for fix in ledger.query().problems[0].fixes] == ["current", "stale"]


def test_imported_time_with_microseconds_is_dated(ledger, tmp_path):
    ts = format_future_time(minutes=-1)[:19] + ".123456Z"
    (tmp_path / "rows.csv").write_text(f"Time,Provider,Error\n{ts},glm,429 code 1308 usage limit reached\n")
    run_cli("import", "rows.csv")
    assert len(ledger.get_blocks("glm")) == 1
