"""The receipts index never changes a failure rate."""

import pytest

from error_ledger.reports.retro import retro
from tests.support.commands import append_bytes, encode_jsonl


def count_receipts(ledger):
    result = retro(ledger).as_json()
    return {"runs": result["runs"], "failed_runs": result["failed_runs"]}


@pytest.fixture
def index_path(ledger):
    """The index of 1,000 receipts, of which 100 failed."""
    ledger.record("ENOSPC")
    ledger.add_receipts(
        {"provider": "glm", "task_id": "swordfish99", "outcome": "ok" if number % 10 else "failed"}
        for number in range(1000)
    )
    assert count_receipts(ledger) == {"runs": 1000, "failed_runs": 100}
    path = ledger.path.with_name("receipts.jsonl.index.sqlite")
    assert path.stat().st_size > 0
    return path


def test_appended_receipts_are_added(ledger, index_path):
    ledger.add_receipts([{"provider": "glm", "outcome": "failed"}])
    assert count_receipts(ledger) == {"runs": 1001, "failed_runs": 101}


def test_lines_of_another_program_count_once(ledger, index_path):
    line = encode_jsonl({"receipt_id": "R1", "line_id": "L1", "exit_code": 1})
    append_bytes(ledger.path.with_name("receipts.jsonl"), line * 2)
    assert count_receipts(ledger) == {"runs": 1001, "failed_runs": 101}


def test_edit_of_the_file_rebuilds_the_index(ledger, index_path):
    path = ledger.path.with_name("receipts.jsonl")
    path.write_text(path.read_text().replace('"failed"', '"ok"', 40))
    assert count_receipts(ledger) == {"runs": 1000, "failed_runs": 60}


def test_corrupt_index_is_replaced(ledger, index_path):
    index_path.write_bytes(b"corrupt" * 1000)
    assert count_receipts(ledger) == {"runs": 1000, "failed_runs": 100}
    assert not index_path.exists()


def test_text_purge_deletes_the_index(ledger, index_path):
    ledger.purge_text("swordfish99")
    assert not index_path.exists()
