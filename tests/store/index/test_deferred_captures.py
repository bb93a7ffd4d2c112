"""A hook leaves captured errors unindexed for a while. That must not change a fix or duplicate an error."""

import pytest

from error_ledger import Ledger

WHAT = "ModuleNotFoundError: No module named 'wombat'"
FIX = "Install wombat"


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path / "errors.jsonl")
    ledger.record("No space left on device", resolution="Prune the cache", recurrence="disk")
    ledger.update_index()
    return ledger


def capture_error(ledger, number=0, **fields):
    entry = {"error_id": f"ERR-K-{number}", "ts": "2026-01-01T00:00:00Z", "what": WHAT, "source": "hook", **fields}
    classification = {"category": "environment", "signal_source": "http_hard"}
    return Ledger(ledger.path, wait_for_index=False).add_entries([classification | entry])


def find_known_fix(ledger):
    return Ledger(ledger.path, wait_for_index=False).find_known_fix(WHAT, project="shop")


def count_unindexed_bytes(ledger):
    return ledger.store.index.read_stale(lambda reader: reader.snapshot.size - reader.checkpoint.offset)


def test_captures_are_indexed_in_batches_and_by_any_other_read(ledger):
    backlogs = []
    for number in range(60):
        capture_error(ledger, number)
        assert find_known_fix(ledger) is None
        backlogs.append(count_unindexed_bytes(ledger))

    assert backlogs.count(0) in (1, 2, 3)
    assert max(backlogs) <= 8192
    assert ledger.query().total == 61


def test_repeat_of_an_unindexed_error_is_not_a_new_error(ledger):
    assert capture_error(ledger).new_error_ids == ["ERR-K-0"]

    assert capture_error(ledger).written == 0
    assert capture_error(ledger, evidence=["second call"]).new_error_ids == []
    assert count_unindexed_bytes(ledger) > 0
    assert ledger.query().total == 2


def test_update_after_a_capture_supplies_its_fix_at_once(ledger):
    capture_error(ledger)
    ledger.resolve("ERR-K-0", FIX)

    assert find_known_fix(ledger).fixes[0].text == FIX


@pytest.mark.parametrize(
    "fields", [{"resolution": FIX}, {"recurrence": "disk"}, {"hint": ["uv sync"], "project": "shop"}]
)
def test_capture_that_supplies_a_fix_is_indexed_at_once(ledger, fields):
    capture_error(ledger, **fields)

    assert find_known_fix(ledger) is not None


def test_edit_by_another_program_is_indexed_at_once(ledger):
    capture_error(ledger)
    ledger.path.write_text(ledger.path.read_text().replace("Prune the cache", "Empty the cache"))

    problem = Ledger(ledger.path, wait_for_index=False).find_known_fix("No space left on device")

    assert problem.fixes[0].text == "Empty the cache"
