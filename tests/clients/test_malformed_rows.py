"""Client formats change. A field of an unexpected type may lose its row, but must not abort a run or a scan."""

import json
import random

import pytest

from error_ledger import Ledger
from error_ledger.capture.analysis.stream import Budget, StreamAnalyzer
from error_ledger.capture.history.session_lookup import match_findings_to_history
from error_ledger.capture.scan import scan
from tests.recordings.replay import CLIENTS, encode_rows, load_recordings, restore_history

UNEXPECTED_VALUES = [None, 7, -1.5, True, "", "odd", [], [None], ["odd"], {}, {"type": []}, 10**30]


def corrupt_value(value, rng):
    if rng.random() < 0.015:
        return rng.choice(UNEXPECTED_VALUES)
    if isinstance(value, dict):
        return {name: corrupt_value(item, rng) for name, item in value.items()}
    return [corrupt_value(item, rng) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("client", CLIENTS)
def test_malformed_output_does_not_abort_analysis(client, tmp_path):
    rng, entries = random.Random(1), []
    for recording in [*load_recordings(client).values()] * 30:
        analyzer = StreamAnalyzer(budget=Budget(100, 10**6, 5.0), match_to_history=match_findings_to_history)
        analyzer.feed_stdout(encode_rows(corrupt_value(row, rng) for row in recording["stdout"]))
        analyzer.feed_stderr(recording["stderr"].encode())
        entries += analyzer.finish_analysis(recording["exit_status"]).build_entries("run", receipt_id="R")
        assert isinstance(analyzer.session, str)
    assert Ledger(tmp_path / "errors.jsonl").add_entries(entries).written


@pytest.mark.parametrize("client", ["claude", "codex", "gemini", "kimi"])
def test_malformed_history_does_not_abort_scan(client, tmp_path):
    rng = random.Random(1)
    for index, scenario in enumerate([*load_recordings(client)] * 10):
        for path in restore_history(tmp_path / f"homes/{index}", client, scenario):
            rows = map(json.loads, path.read_text().splitlines())
            path.write_bytes(encode_rows([corrupt_value(row, rng) for row in rows]))
    assert scan(Ledger(tmp_path / "errors.jsonl"), [tmp_path / "homes"]).added
