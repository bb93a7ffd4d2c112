from itertools import count

import pytest

from error_ledger import Ledger
from tests.support import sample_ledger


@pytest.fixture(scope="session")
def team_ledger(tmp_path_factory):
    """The generated sample ledger, with its receipts. Tests share it, and must not modify it."""
    return Ledger(sample_ledger.write_sample(tmp_path_factory.mktemp("team")))


@pytest.fixture
def ledger_factory(tmp_path):
    """A function that writes a ledger from partial error lines, filling in the required fields."""
    error_numbers = count()

    def create_ledger(*errors, receipts=()):
        defaults = {"ts": "2026-03-02T10:00:00Z", "category": "tool_failure", "signal_source": "http_hard"}
        defaults |= {"what": "the linker ran out of file handles"}
        lines = [
            line if "kind" in line else {"error_id": f"E{next(error_numbers)}"} | defaults | line for line in errors
        ]
        if receipts:
            sample_ledger.write_lines(tmp_path / "receipts.jsonl", receipts)
        return Ledger(sample_ledger.write_lines(tmp_path / "errors.jsonl", lines))

    return create_ledger
