"""`purge --text -` removes every copy of a text, and `purge ID` names the errors that duplicate the purged one."""

import json
from pathlib import Path

import pytest

from error_ledger import Ledger
from error_ledger.agents.hooks.state import log_hook_error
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
from tests.support.remotes import find_uncompressed_files_containing

SECRET = "swordfish99"


def test_text_is_removed_from_every_file(ledger, tmp_path):
    ledger.path.write_bytes(
        encode_jsonl(
            create_error_line("E1", f"login with {SECRET}"),
            create_error_line("E2"),
            create_update_line("E2", 1, resolution=f"use {SECRET}"),
            create_update_line("E2", 2, resolution="replaced"),
            create_error_line("E3", extra={"nested": [SECRET]}, retracted=True),
            create_error_line("E4", "unrelated"),
            {"kind": "alias", "ts": "2027-01-01T00:00:00Z", "old": SECRET, "new": "login"},
        )
    )
    append_bytes(ledger.path, f'{{"what": "{SECRET}\n'.encode())
    receipts_path = Path(ledger.store.receipts.path)
    receipts_path.write_bytes(encode_jsonl({"receipt_id": "R1", "line_id": "L1", "error": f"bad {SECRET}"}))
    log_hook_error("claude", f"cannot parse {SECRET}")
    ledger.query("login")
    result = run_cli("purge", "--text", "-", "--json", stdin=f"\ufeff{SECRET}\r\n".encode())
    assert json.loads(result.stdout)["error_ids"] == ["E1", "E2", "E3"]
    assert json.loads(result.stdout)["removed_lines"] == 7
    assert SECRET not in result.stdout + result.stderr
    assert find_uncompressed_files_containing(SECRET, tmp_path) == []
    assert get_error_texts(ledger) == ["unrelated"]
    assert json.loads(receipts_path.read_text())["error"] == "bad [PURGED]"
    assert ledger.add_entries([create_error_line("E1")]).new_error_ids == []


@pytest.mark.parametrize("text", ['pass"word\\1', "密码是剑鱼九九九", "first line\nsecond line"])
def test_json_escapes_do_not_hide_text(ledger, text):
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1", f"<{text}>"), create_error_line("E2")))
    assert ledger.purge_text(text).error_ids == ["E1"]


def test_colour_codes_do_not_hide_text(ledger):
    coloured_secret = f"{SECRET[:5]}\x1b[01;31m\x1b[K{SECRET[5:7]}\x1b(B\x1b[m{SECRET[7:]}"
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1", coloured_secret), create_error_line("E2", "\x1b[mok")))
    receipts_path = Path(ledger.store.receipts.path)
    receipts_path.write_bytes(encode_jsonl({"receipt_id": "R1", "error": f"bad {coloured_secret}"}))
    append_bytes(ledger.path, json.dumps({"what": coloured_secret}).encode()[:-1] + b"\n")
    assert ledger.purge_text(SECRET).error_ids == ["E1"]
    assert json.loads(receipts_path.read_text())["error"] == "bad [PURGED]"
    assert SECRET[:5] not in ledger.path.read_text()


@pytest.mark.parametrize("encoded", ["sword%40%20%26%2Ffish", "sword%40+%26%2Ffish", "sword@ &amp;/fish"])
def test_url_and_html_encoding_do_not_hide_text(ledger, encoded):
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1", f"GET /login/{encoded}"), create_error_line("E2")))
    assert ledger.purge_text("sword@ &/fish").error_ids == ["E1"]


def test_field_names_do_not_match(ledger):
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1")))
    assert ledger.purge_text("signal_source").error_ids == []


def test_dry_run_reports_and_changes_nothing(ledger):
    ledger.path.write_bytes(
        content := encode_jsonl(
            create_error_line("E1", SECRET), create_update_line("E1", 1, resolution="retry"), create_error_line("E2")
        )
    )
    result = run_cli_json("purge", "--text", "-", "--dry-run", stdin=SECRET.encode())
    assert result["error_ids"] == ["E1"]
    assert result["removed_lines"] == 2
    assert run_cli_json("purge", "E1", "--dry-run")["removed_lines"] == 2
    assert ledger.path.read_bytes() == content


@pytest.mark.parametrize("arguments", [["--text", "-"], ["--text", SECRET], ["E1", "--text", "-"], []])
def test_invalid_arguments_are_rejected(ledger, arguments):
    ledger.path.write_bytes(content := encode_jsonl(create_error_line("E1", SECRET)))
    assert SECRET not in run_cli("purge", *arguments, stdin=b"sword     \n", expected_status=2).stderr
    assert ledger.path.read_bytes() == content


def test_purge_names_every_error_with_same_symptom_or_fix(ledger, notices):
    duplicate_ids = [f"D{number:02}" for number in range(30)]
    duplicates = [create_error_line(error_id, "登录失败") for error_id in duplicate_ids]
    ledger.path.write_bytes(
        encode_jsonl(
            create_error_line("E1", "登录失败", resolution="重试"),
            *duplicates,
            create_error_line("F1", resolution="重试"),
            create_error_line("other"),
        )
    )
    result = ledger.purge("E1")
    assert result.symptom_copied_to == duplicate_ids
    assert result.fix_copied_to == ["F1"]
    assert notices[-1].endswith(" ".join([*duplicate_ids, "F1"]))


def test_purge_clears_receipt_that_lists_the_error(ledger, tmp_path):
    error_id = ledger.record(SECRET, **QUOTA_FIELDS).error_id
    receipt = {"receipt_id": "R2", "line_id": "L2", "error_ids": [error_id], "error": SECRET}
    Path(ledger.store.receipts.path).write_bytes(encode_jsonl(receipt))
    ledger.purge(error_id)
    assert find_uncompressed_files_containing(SECRET, tmp_path) == []


def test_index_is_up_to_date_after_purge(ledger):
    ledger.path.write_bytes(encode_jsonl(*(create_error_line(f"E{number}") for number in range(1000))))
    ledger.purge("E7")
    assert Ledger(wait_for_index=False).show("E999").entry["error_id"] == "E999"


@pytest.mark.parametrize("text", ["swordfish99", "contraseña99"])
def test_text_is_found_at_the_end_of_an_oversized_receipt(ledger, text):
    receipts_path = ledger.path.with_name("receipts.jsonl")
    lines = [
        json.dumps({"id": index, "output": "x" * 3_000_000 + suffix}) + "\n" for index, suffix in enumerate([text, ""])
    ]
    receipts_path.write_text("".join(lines))
    assert ledger.purge_text(text).changed_receipts == 1
    assert receipts_path.read_text() == lines[1]
