"""Helpers that scan a temporary directory into a temporary ledger."""

import json
import tempfile
from pathlib import Path

from error_ledger import Ledger
from error_ledger.capture.scan import scan


def read_ledger_lines(ledger_path):
    return [json.loads(line) for line in ledger_path.read_text().splitlines()] if ledger_path.exists() else []


def scan_entries(*paths, **options):
    with tempfile.TemporaryDirectory(dir=Path(paths[0]).parent) as directory:
        ledger_path = Path(directory, "errors.jsonl")
        report = scan(Ledger(ledger_path), paths, **options)
        assert not report.problems
        return [line for line in read_ledger_lines(ledger_path) if "outcome" not in line]
