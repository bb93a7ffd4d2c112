import os
import sys
from functools import partial

import pytest

from benchmarks.ledgers import generate_ledger
from error_ledger.store.index import database, fulltext_indexer, indexer
from error_ledger.utils.process_pool import map_in_processes


def test_results_preserve_job_order():
    assert list(map_in_processes(partial(pow, 2), range(20))) == [2**power for power in range(20)]


def test_job_exception_propagates_to_caller():
    with pytest.raises(ValueError, match="'x'"):
        list(map_in_processes(int, ["1", "2", "x", "4"]))


@pytest.mark.parametrize("program", ["/nonexistent/python", "false"])
def test_jobs_run_in_parent_process_when_workers_fail_to_start(monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert list(map_in_processes(len, [b"x" * 200_000] * 5)) == [200_000] * 5


def test_workers_ignore_modules_in_the_working_directory(tmp_path):
    (tmp_path / "pickle.py").write_text("open('ran', 'w')")
    assert list(map_in_processes(abs, [-1, -2])) == [1, 2]
    assert not os.path.exists("ran")


def test_parallel_index_build_equals_serial_build(ledger, monkeypatch):
    generate_ledger(ledger.path, 2000, "updates")
    serial_result = ledger.query(limit=2000).as_json()
    ledger.store.index.delete_files()
    for name, value in {"_BATCH_BYTES": 20_000, "_MIN_PARALLEL_BYTES": 0, "_MIN_PARALLEL_ERROR_COUNT": 0}.items():
        monkeypatch.setattr(indexer, name, value)
    monkeypatch.setattr(fulltext_indexer, "_MIN_PARALLEL_PROBLEM_COUNT", 0)
    monkeypatch.setattr(database, "_MIN_BYTES_FOR_LARGE_PAGES", 0)
    assert ledger.query(limit=2000).as_json() == serial_result
    assert serial_result["total"] == ledger.check().errors
