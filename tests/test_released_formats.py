"""Files that release 0.1.0 wrote are read completely, with the results that 0.1.0 itself returned.

`released_formats/0.1.0/generate.sh` produced both the files and the expected results.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import run_cli, run_cli_json, run_git

FIXTURE_DIRECTORY = Path(__file__).parent / "released_formats/0.1.0"
DATA_FILE_NAMES = ("errors.jsonl", "receipts.jsonl")


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def read_fixture(name):
    return (FIXTURE_DIRECTORY / name).read_text(encoding="utf-8")


def select_synced_fields(receipt):
    """Return `receipt` without its raw error output, which is never synced."""
    return {name: value for name, value in receipt.items() if name != "error"}


def assert_contains(actual, expected, path="$"):
    """Assert that `actual` equals `expected`, except for object keys that later releases have added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key}"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.fixture
def remote_path(tmp_path):
    path = tmp_path / "remote.git"
    run_git("init", "--bare", path)
    with open(FIXTURE_DIRECTORY / "remote.fast-import", "rb") as stream:
        subprocess.run(["git", "fast-import", "--quiet"], cwd=path, stdin=stream, check=True)
    return path


@pytest.fixture
def copied_ledger(ledger):
    for name in DATA_FILE_NAMES:
        shutil.copy(FIXTURE_DIRECTORY / name, ledger.path.with_name(name))
    return ledger


@pytest.fixture(params=["files", "git remote"])
def released_ledger(request, ledger):
    """A ledger with the released data, either copied from its files or pulled from its remote."""
    if request.param == "files":
        return request.getfixturevalue("copied_ledger")
    run_cli("sync", request.getfixturevalue("remote_path"))
    return ledger


def test_fixture_contains_every_line_kind_and_update_field():
    lines = parse_jsonl(read_fixture("errors.jsonl"))
    updates = [line for line in lines if line.get("kind") == "update"]

    assert {line.get("kind", "error") for line in lines} == {"error", "update", "alias", "purge"}
    assert set().union(*updates) >= {"seq", "of", "fix_id", "fix", "correction", "extends", "automatic"}
    assert {update.get("outcome") for update in updates} == {None, "worked", "failed"}
    assert {update.get("retracted") for update in updates} == {None, True, False}


def test_export_equals_the_released_export(released_ledger):
    assert parse_jsonl(run_cli("export").stdout) == parse_jsonl(read_fixture("expected/export.jsonl"))


def test_query_returns_the_released_fixes(released_ledger):
    expected = json.loads(read_fixture("expected/query.json"))
    (expected_problem,) = expected["problems"]

    result = run_cli_json("query", "ModuleNotFoundError: No module named 'yaml'")

    # Fingerprints and the explanation of a match are derived, and may change between releases.
    del expected_problem["fingerprint"], expected_problem["reason"]
    assert_contains(result, expected)


def test_show_returns_the_released_history_and_receipt(released_ledger):
    expected = json.loads(read_fixture("expected/show.json"))

    result = run_cli_json("show", expected["error"]["error_id"])

    assert result["error"] == expected["error"]
    assert result["history"] == expected["history"]
    assert result["receipt"]["anchor"].endswith(expected["receipt"].pop("anchor"))
    assert_contains(result["receipt"], select_synced_fields(expected["receipt"]))


def test_retro_returns_the_released_counts(released_ledger):
    expected = json.loads(read_fixture("expected/retro.json"))

    result = run_cli_json("retro")

    # The other keys depend on the current date.
    for key in ("total", "unresolved", "runs", "failed_runs", "median_seconds_to_fix", "matrix", "provider_categories"):
        assert result[key] == expected[key], key


def test_every_receipt_is_preserved(released_ledger):
    receipts = parse_jsonl(released_ledger.path.with_name("receipts.jsonl").read_text(encoding="utf-8"))

    expected_receipts = parse_jsonl(read_fixture("receipts.jsonl"))
    assert list(map(select_synced_fields, receipts)) == list(map(select_synced_fields, expected_receipts))


def test_purged_error_is_not_restored(released_ledger):
    assert "purged-text" in read_fixture("remote.fast-import")
    assert "purged-text" not in released_ledger.path.read_text(encoding="utf-8")


def test_removing_purged_lines_from_the_released_remote_preserves_the_others(copied_ledger, remote_path):
    run_cli("sync", remote_path)

    for name in DATA_FILE_NAMES:
        assert copied_ledger.path.with_name(name).read_bytes() == (FIXTURE_DIRECTORY / name).read_bytes()
    assert "purged-text" not in run_git("log", "--all", "--patch", cwd=remote_path)
    run_cli("sync", remote_path, "--ledger", "clone/errors.jsonl")
    exported = run_cli("export", "--ledger", "clone/errors.jsonl").stdout
    assert parse_jsonl(exported) == parse_jsonl(read_fixture("expected/export.jsonl"))
