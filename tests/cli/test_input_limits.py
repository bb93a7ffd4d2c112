"""Input at or far above a stated limit, in a memory-limited process. The CPU limit only stops a runaway."""

import os
import resource
import subprocess
import sys

import pytest

from error_ledger.capture.analysis.analyzer import MAX_FINDINGS
from error_ledger.capture.scan import scan
from tests.support.commands import QUOTA_FIELDS, QUOTA_FLAGS, append_bytes
from tests.support.sessions import fail_shell, write_session

MEGABYTE = 1024 * 1024


def run_with_resource_limits(*arguments, stdin="/dev/null"):
    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (250 * MEGABYTE,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [sys.executable, "-m", "error_ledger", *arguments]
    with open(stdin, "rb") as source:
        return subprocess.run(command, stdin=source, capture_output=True, text=True, preexec_fn=set_resource_limits)


def test_maximum_size_text_of_secret_like_tokens_is_recorded(tmp_path):
    (tmp_path / "text").write_text("token=%41 " * (16 * MEGABYTE // 10))
    assert run_with_resource_limits("record", "--what", "-", *QUOTA_FLAGS, stdin="text").returncode == 0


@pytest.mark.parametrize("arguments", [("record", "--what"), ("query",), ("diagnose",), ("import",)], ids=min)
def test_unbounded_input_is_rejected(arguments):
    result = run_with_resource_limits(*arguments, "-", stdin="/dev/zero")
    assert result.returncode == 2
    assert "limit of 16 MB" in result.stderr


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("t.csv", "error,fix\n"), ("t.md", "|error|\n|-|\n|"), ("t.jsonl", '{"error": "'), ("t.json", '[{"error": "')],
)
def test_import_rejects_300_mb_line(tmp_path, name, prefix):
    with open(tmp_path / name, "w") as file:
        file.write(prefix)
        file.truncate(300 * MEGABYTE)
    result = run_with_resource_limits("import", name)
    assert result.returncode == 2, result.stderr
    assert "6 MB" in result.stderr, result.stderr


def test_import_rejects_table_with_unclosed_quote_on_every_line(tmp_path):
    (tmp_path / "t.csv").write_text("error,fix\n" + 'x","y\n' * 100_000)
    result = run_with_resource_limits("import", "t.csv")
    assert result.returncode == 2
    assert "never closed" in result.stderr


def test_long_chain_of_provider_aliases_is_resolved(ledger):
    aliases = "".join(f'p{index}="p{index + 1}"\n' for index in range(50_000))
    ledger.path.with_name("config.toml").write_text(f"[aliases.providers]\n{aliases}")
    assert run_with_resource_limits("record", "--what", "x", "--provider", "p0", *QUOTA_FLAGS).returncode == 0
    assert next(ledger.errors())["provider"] == "p50000"


def test_oversized_client_settings_are_rejected(repository):
    settings_path = repository / ".mcp.json"
    settings_path.touch()
    os.truncate(settings_path, 1024 * MEGABYTE)
    result = run_with_resource_limits("install", "claude")
    assert result.returncode == 2
    assert "over the limit of 64 MB" in result.stderr
    assert not (repository / ".claude").exists()


def test_purge_finds_text_across_blocks_of_a_line_larger_than_memory(ledger, tmp_path):
    ledger.record("disk quota exceeded", **QUOTA_FIELDS)
    os.truncate(ledger.path, ledger.path.stat().st_size + 260 * MEGABYTE - 4)
    append_bytes(ledger.path, b"swordfish-42\n")
    (tmp_path / "text").write_text("swordfish-42")
    result = run_with_resource_limits("purge", "--text", "-", stdin="text")
    assert result.returncode == 0, result.stderr
    assert ledger.path.stat().st_size < MEGABYTE
    assert ledger.query().total == 1


def test_ledger_that_starts_with_megabytes_of_nul_bytes_stays_usable(ledger):
    error_id = ledger.record("disk quota exceeded", **QUOTA_FIELDS).error_id
    os.truncate(ledger.path, 8 * MEGABYTE)
    ledger.record("rate limit reached", **QUOTA_FIELDS)
    assert run_with_resource_limits("purge", error_id).returncode == 0
    assert "rate limit reached" in run_with_resource_limits("query").stdout


@pytest.mark.parametrize("excess_count", [0, 1])
def test_scan_warns_about_session_with_too_many_distinct_errors(ledger, tmp_path, excess_count):
    names = [str(index).translate(str.maketrans("0123456789", "ghijklmnop")) for index in range(MAX_FINDINGS + 1)]
    calls = [fail_shell(f"run{name}", f"sh: 1: run{name}: not found") for name in names[1 - excess_count :]]
    report = scan(ledger, [write_session(tmp_path, 1, calls)], dry_run=True)
    assert report.added == MAX_FINDINGS
    assert len(report.problems) == excess_count
    assert all("limit of 1,000 distinct errors" in problem for problem in report.problems)


@pytest.mark.parametrize(("size", "expected"), [(100, "not valid JSON"), (17 * MEGABYTE, "a document over 16 MB")])
def test_scan_distinguishes_oversized_from_invalid_document(ledger, tmp_path, size, expected):
    path = tmp_path / "export.json"
    path.write_text('{\n"messages": "' + "x" * size)
    [problem] = scan(ledger, [path]).problems
    assert expected in problem


def test_multiline_csv_cell_over_the_limit_is_rejected(ledger, tmp_path):
    (tmp_path / "table.csv").write_text('what,fix\n"' + ("x" * 1000 + ",y\n") * 17_000 + '",retry\n')
    result = run_with_resource_limits("import", "table.csv", "--skip-invalid")
    assert result.returncode == 2
    assert "line 2 is over the limit of 16 MB" in result.stderr
    assert not ledger.exists()
