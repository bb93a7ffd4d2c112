import subprocess
import sys

import pytest

from error_ledger import __version__
from tests.support.commands import QUOTA_FLAGS, create_error_line, encode_jsonl, run_cli


def test_version_and_shell_completion(monkeypatch):
    assert run_cli("--version").stdout == f"error-ledger {__version__}\n"
    monkeypatch.setenv("_ERROR_LEDGER_COMPLETE", "complete_bash")
    for command_line, expected in (("error-ledger ret", "retro"), ("error-ledger query --recu", "--recurrence")):
        monkeypatch.setenv("COMP_WORDS", command_line)
        monkeypatch.setenv("COMP_CWORD", str(command_line.count(" ")))
        assert run_cli().stdout.split() == [expected]


@pytest.mark.parametrize("arguments", [("recrod",), ("query", "--nope"), ("show",), ("record",)])
def test_usage_error_exits_2(ledger, arguments):
    result = run_cli(*arguments, expected_status=2)
    assert result.stdout == ""
    assert "Error" in result.stderr


def test_closed_output_pipe_prints_no_traceback(ledger):
    ledger.path.write_bytes(encode_jsonl(*[create_error_line(f"E{number}") for number in range(3000)]))
    result = run_cli(prefix=("sh", "-c", '"$@" query --limit 3000 | head -1', "sh"))
    assert len(result.stdout.splitlines()) == 1
    assert result.stderr == ""


@pytest.mark.parametrize("arguments", [("record", "--what", "x", *QUOTA_FLAGS), ("query", "x y"), ("retro",)])
def test_piped_commands_import_no_heavy_library(ledger, arguments):
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1")))
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "error_ledger", *arguments], capture_output=True, text=True
    )
    loaded_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "orjson" in loaded_modules
    assert loaded_modules.isdisjoint({"rich", "jsonschema", "jinja2", "mcp", "psycopg"})


def test_missing_ledger_or_empty_path_exits_nonzero(ledger):
    assert "not created yet" in run_cli("check", expected_status=1).stdout
    assert "path is empty" in run_cli("record", "--what", "x", *QUOTA_FLAGS, "--ledger", "", expected_status=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_write_error_exits_4_and_retains_entry(ledger):
    result = run_cli(
        "record", "--what", "x", *QUOTA_FLAGS, prefix=("sh", "-c", '"$@" >/dev/full', "sh"), expected_status=4
    )
    assert "No space left" in result.stderr
    assert ledger.query().total == 1
