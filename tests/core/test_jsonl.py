"""Reading and checking ledger files that other programs, editors and merges have modified."""

import json
import random

import pytest

from tests.support.commands import (
    QUOTA_FIELDS,
    append_bytes,
    create_error_line,
    create_update_line,
    encode_jsonl,
    get_error_texts,
    run_cli,
    run_cli_json,
)

LINES = [
    create_error_line("E1", "one", recurrence="r", resolution="old"),
    create_error_line("E2", "two", "2027-01-01T00:00:01Z", recurrence="r"),
    create_update_line("E2", 1, resolution="new", resolution_status="workaround"),
    create_update_line(
        "E2", 2, "2026-01-01T00:00:00Z", resolution="newer, on a slow clock", resolution_status="resolved"
    ),
]
CANONICAL_CONTENT = encode_jsonl(*LINES)
REUSABLE_FIELDS = {"evidence": ["a.log:1"], "provider": "glm", "chain_step": "plan"}


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + CANONICAL_CONTENT,
        CANONICAL_CONTENT.replace(b"\n", b"\r\n"),
        CANONICAL_CONTENT.rstrip(),
        CANONICAL_CONTENT.replace(b"\n", b" \n\n"),
        CANONICAL_CONTENT * 2,
    ],
    ids=["BOM", "CRLF", "no last newline", "blank lines", "repeated"],
)
def test_file_formatting_variants_give_same_results(ledger, notices, data):
    ledger.path.write_bytes(CANONICAL_CONTENT)
    expected = ledger.query().as_json()
    assert expected["problems"][0]["fix"] == "newer, on a slow clock"
    ledger.path.write_bytes(data)
    assert ledger.query().as_json() == expected
    ledger.record("three", **QUOTA_FIELDS)
    assert get_error_texts(ledger) == ["one", "three", "two"]
    assert ledger.query(keyword="one").total == 1
    assert ledger.check().passes() is True
    assert notices == []


def test_conflict_markers_do_not_change_results(ledger):
    ledger.path.write_bytes(CANONICAL_CONTENT)
    expected = ledger.query().as_json()
    lines = [*CANONICAL_CONTENT.splitlines() * 2, b"<<<<<<< HEAD", b"=======", b">>>>>>> theirs"]
    random.Random(1).shuffle(lines)
    ledger.path.write_bytes(b"\n".join(lines) + b"\n")
    result = run_cli("query", "--json")
    assert json.loads(result.stdout) == expected
    assert "Skipped 3 damaged line(s)" in result.stderr
    assert run_cli("check", expected_status=1).stdout.count("a git conflict marker") == 3


@pytest.mark.parametrize(
    "corrupt_line",
    [
        b"[1]\n",
        b"\0\0\0\n",
        encode_jsonl(create_error_line("E9", "")),
        encode_jsonl(create_error_line("E9", ts="yesterday")),
        encode_jsonl(create_error_line("E9", v="one")),
        encode_jsonl(create_error_line("E9", "x" * 2**21)),
        b'{"deep":' + b"[" * 300 + b"]" * 300 + b"," + encode_jsonl(create_error_line("E9"))[1:],
    ],
    ids=["array", "zeros", "no symptom", "bad time", "bad version", "over 1 MB", "deep"],
)
def test_corrupt_line_is_reported_and_not_modified(ledger, notices, corrupt_line):
    data = encode_jsonl(LINES[0]) + corrupt_line + encode_jsonl(LINES[1])
    ledger.path.write_bytes(data)
    assert get_error_texts(ledger) == ["one", "two"]
    assert "Skipped 1 damaged" in notices[0]
    assert [finding.line for finding in ledger.check().findings if finding.severity == "damage"] == [2]
    assert ledger.path.read_bytes() == data


def test_newer_format_line_is_skipped_with_notice_and_passes_check(ledger):
    ledger.path.write_bytes(
        encode_jsonl(create_error_line("E1", **REUSABLE_FIELDS), create_error_line("E2", v=2), {"v": 1, "kind": "vote"})
    )
    result = run_cli("query", "--json")
    assert json.loads(result.stdout)["total"] == 1
    assert "2 line(s) from a newer format" in result.stderr
    run_cli("check", "--strict")


def test_loosely_typed_lines_stay_queryable_and_check_lists_them(ledger):
    mistyped_line = create_error_line("E1", evidence="a.log:1", run_id=7, provider="", category="old_kind")
    del mistyped_line["resolution_status"]
    ledger.path.write_bytes(encode_jsonl(mistyped_line, mistyped_line))
    (entry,) = ledger.errors(run_id="7", category="old_kind", status="unresolved")
    assert entry["evidence"] == ["a.log:1"]
    assert "category: 'old_kind' is not one of" in run_cli("check").stdout


def test_orphan_update_applies_once_its_error_is_appended(ledger):
    ledger.path.write_bytes(encode_jsonl(LINES[2]))
    assert ledger.query().total == 0
    assert [finding.kind for finding in ledger.check().findings] == ["orphan_update"]
    append_bytes(ledger.path, encode_jsonl(LINES[1]))
    assert ledger.query().problems[0].fix == "new"


def test_missing_fields_fail_only_strict_check_until_amended(ledger):
    ledger.path.write_bytes(
        encode_jsonl(create_error_line("E1", **REUSABLE_FIELDS), create_error_line("E2", provider="glm"))
    )
    assert "line 2: gap: E2: lacks evidence, chain_step" in run_cli("check").stdout
    assert run_cli_json("check", "--strict", expected_status=1)["gaps"] == 1
    ledger.amend("E2", **REUSABLE_FIELDS)
    assert run_cli_json("check", "--strict")["ok"]


def test_receipt_ids_are_qualified_by_run(ledger, tmp_path):
    for run in ("r1", "r2"):
        (tmp_path / "runs" / run).mkdir(parents=True)
        receipt = {"id": "TR-1", "exit_code": 1, "error": f"in {run} with password=" + "hunter2hunter2"}
        (tmp_path / "runs" / run / "receipts.jsonl").write_bytes(b"\xef\xbb\xbf" + encode_jsonl(receipt) + b"torn")
    receipt_references = {
        "E1": {"receipt_id": "TR-1", "run_id": "r2"},
        "E2": {"receipt_id": "TR-1"},
        "E3": {"receipt_id": "TR-9"},
    }
    ledger.path.write_bytes(
        encode_jsonl(
            *[create_error_line(name, **REUSABLE_FIELDS, **fields) for name, fields in receipt_references.items()]
        )
    )
    assert ledger.check().findings == []
    findings = run_cli_json("check", "--strict", "--receipts", "runs", expected_status=1)["findings"]
    assert [finding["error_id"] for finding in findings] == ["E2", "E3"]
    assert "is ambiguous:" in findings[0]["message"]
    assert "TR-9 was not found" in findings[1]["message"]
    assert run_cli_json("show", "E1", "--receipts", "runs")["receipt"]["error"] == "in r2 with password=[REDACTED]"
    run_cli("check", "--receipts", "missing.jsonl", expected_status=2)


def test_json_array_receipts_are_rejected_with_cause(ledger, tmp_path):
    (tmp_path / "receipts.json").write_text('[{"id": "TR-1"}]')
    assert "not JSON Lines" in run_cli("check", "--receipts", "receipts.json", expected_status=2).stderr


def test_utf_16_input_is_rejected_with_cause(ledger, tmp_path):
    secret = ("ENOSPC with API_KEY=" + "hunter2go").encode("utf-16")
    assert (
        "UTF-16"
        in run_cli("record", "--what", "-", "--category", "environment", stdin=secret, expected_status=2).stderr
    )
    assert not ledger.path.exists()
    (tmp_path / "receipts.jsonl").write_text('{"id": "TR-1"}\n', encoding="utf-16")
    assert "UTF-16" in run_cli("check", "--receipts", "receipts.jsonl", expected_status=2).stderr
    ledger.path.write_text(encode_jsonl(create_error_line("E1")).decode(), encoding="utf-16")
    assert "UTF-16" in run_cli("check", expected_status=2).stderr


def test_check_fails_when_ledger_is_missing(ledger):
    assert run_cli_json("check", expected_status=1)["ok"] is False
