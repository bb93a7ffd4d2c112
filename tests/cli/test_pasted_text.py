import json

import pytest

from error_ledger import Ledger
from error_ledger.cli.main import main


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "errors.jsonl")


@pytest.mark.parametrize(
    "text",
    [
        "-bash: jq: command not found",
        "--- FAIL: TestUpload (0.01s)",
        "-32601 Method not found",
        "--target=es5 is not supported",
        "--json is not a valid flag for gh",
    ],
)
def test_query_accepts_text_with_leading_dash(ledger, capsys, text):
    ledger.record(text, category="environment", resolution="upgrade the tool")
    assert main(["query", "--limit", "1", text, "--ledger", str(ledger.path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["problems"][0]["fix"] == "upgrade the tool"


def test_diagnose_accepts_unquoted_text_with_leading_dash(ledger, capsys):
    assert main(["diagnose", "-bash:", "jq:", "command", "not", "found", "--json", "--ledger", str(ledger.path)]) == 0
    assert json.loads(capsys.readouterr().out)["category"] == "environment"


@pytest.mark.parametrize("command", ["query", "diagnose"])
@pytest.mark.parametrize("option", ["--jsno", "-json", "--provder=glm", "--provder=Ollama Cloud", "--provider"])
def test_mistyped_or_incomplete_option_is_usage_error(ledger, capsys, command, option):
    assert main([command, "--ledger", str(ledger.path), "disk full", option]) == 2
    assert "option" in capsys.readouterr().err.lower()
