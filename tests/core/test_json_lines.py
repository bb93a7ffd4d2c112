"""Ledgers and receipts that another program saved in a different layout."""

import json
import subprocess

import pytest

from error_ledger.exceptions import InvalidInput
from error_ledger.store.receipts import read_receipts
from tests.support.commands import (
    QUOTA_FLAGS,
    create_error_line,
    create_update_line,
    encode_jsonl,
    run_cli,
    run_cli_json,
)

SERIALIZERS = {
    "CR without LF": lambda rows: encode_jsonl(*rows).replace(b"\n", b"\r"),
    "pretty-printed": lambda rows: "".join(json.dumps(row, indent=2) + "\n" for row in rows).encode(),
    "JSON array": lambda rows: json.dumps(rows, indent=2).encode(),
    "UTF-16": lambda rows: encode_jsonl(*rows).decode().encode("utf-16"),
}


def run_conversion_command(message):
    subprocess.run(["sh", "-c", message.partition("Convert it: ")[2]], check=True)


@pytest.mark.parametrize("cause", SERIALIZERS)
@pytest.mark.parametrize("argument", ["my runs", "my runs/receipts.jsonl"])
def test_reformatted_receipts_are_rejected_with_a_working_command(tmp_path, cause, argument):
    (tmp_path / "my runs").mkdir()
    rows = [{"id": "a", "exit_code": 1}, {"id": "b", "exit_code": 0}]
    (tmp_path / "my runs/receipts.jsonl").write_bytes(SERIALIZERS[cause](rows))
    with pytest.raises(InvalidInput, match=cause) as raised:
        list(read_receipts(argument))
    run_conversion_command(str(raised.value))
    assert [receipt.id for receipt in read_receipts(argument)] == ["a", "b"]


@pytest.mark.parametrize("cause", SERIALIZERS)
def test_reformatted_ledger_is_rejected_with_a_working_command(ledger, cause):
    data = SERIALIZERS[cause](
        [create_error_line("E1"), create_update_line("E1", 1, resolution="free space", resolution_status="resolved")]
    )
    ledger.path.write_bytes(data)
    ledger.path.chmod(0o600)
    assert cause in run_cli("record", "--what", "x", *QUOTA_FLAGS, expected_status=2).stderr
    result = run_cli("query", expected_status=2)
    assert cause in result.stderr
    assert ledger.path.read_bytes() == data
    run_conversion_command(result.stderr)
    assert run_cli_json("query")["problems"][0]["fix"] == "free space"
    assert ledger.path.stat().st_mode & 0o777 == 0o600


def test_receipt_with_id_zero_is_read(tmp_path):
    (tmp_path / "receipts.jsonl").write_bytes(encode_jsonl({"id": 0, "exit_code": 1}, {"id": 1, "exit_code": 0}))
    assert [receipt.id for receipt in read_receipts("receipts.jsonl")] == ["0", "1"]


def test_whole_numbers_written_as_floats_are_read(ledger):
    older = create_update_line("E1", 1.0, "2027-01-03T00:00:00Z", resolution="old", resolution_status="resolved")
    newer = create_update_line("E1", 2.0, resolution="new", resolution_status="resolved")
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1", v=1.0), older, newer))
    assert [entry["resolution"] for entry in ledger.errors()] == ["new"]
    ledger.resolve("E1", "newest")
    assert [entry["resolution"] for entry in ledger.errors()] == ["newest"]
