import pytest

from error_ledger import Ledger
from error_ledger.cli.main import main


@pytest.mark.parametrize("line", ['{"receipt_id":"x", broken\n', "[1]\n", '{"outcome":"ok"}\n', '{"receipt_'])
def test_strict_check_fails_on_malformed_receipt(tmp_path, capsys, line):
    ledger = Ledger(tmp_path / "errors.jsonl")
    ledger.record("disk full", category="environment", evidence=["build.log:1"], resolution="prune")
    (tmp_path / "receipts.jsonl").write_text(f'{{"receipt_id":"a"}}\n\n{line}')
    assert main(["check", "--ledger", str(ledger.path)]) == 0
    assert main(["check", "--strict", "--ledger", str(ledger.path)]) == 1
    assert "receipts.jsonl, line 3: gap: malformed receipt" in capsys.readouterr().out


def test_check_reports_malformed_line_in_receipts_directory(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "r1.jsonl").write_text('{"event":"start"}\n{"id":"TR-1"\n')
    (finding,) = Ledger(tmp_path / "errors.jsonl").check(receipts=tmp_path / "runs").findings
    assert finding.path == str(tmp_path / "runs" / "r1.jsonl")
    assert finding.line == 2
