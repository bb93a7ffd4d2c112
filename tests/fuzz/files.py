"""Fuzz targets for files that other programs write: imported tables, receipts and the ledger."""

import io
from contextlib import suppress
from pathlib import Path

import orjson

from error_ledger.core.jsonl import parse_line, serialize_canonical
from error_ledger.exceptions import InvalidInput, NotFound
from error_ledger.exchange.exporting import export_to_stream
from error_ledger.exchange.importing import import_files
from error_ledger.reports.formats import FORMATS, render
from error_ledger.reports.retro import retro
from error_ledger.schema import CATEGORIES, RESOLUTION_STATUSES
from tests.fuzz.target import (
    FIELD_NAMES,
    SECRET_MARKER,
    FuzzTarget,
    assert_no_secret,
    create_empty_ledger,
    insert_secret,
)
from tests.support.commands import append_bytes, create_error_line, create_update_line, encode_jsonl
from tests.support.faults import replay_errors

_LINES = [
    create_error_line(
        "E1", "429 usage limit reached", provider="glm", recurrence="quota", resolution="wait", run_id="r1"
    ),
    create_error_line(
        "E2", "No module named 'x'", "2027-01-03T00:00:00Z", evidence=["a.log:1"], receipt_id="R1", run_id="r2"
    ),
    create_error_line("ERR-K-1", "额度不足", line_id="L1", ruled_out=["retry"], retry_at="2027-01-04T00:00:00Z"),
    create_error_line("ERR-K-1", "额度不足", line_id="L2", evidence=["b.log:2"], ruled_out=["login"], detector="stall"),
    create_update_line("E1", 1, outcome="failed", fix="wait", fix_id="F1"),
    create_update_line("E2", 1, resolution="pip install x", resolution_status="resolved", recurrence="module"),
    create_update_line("E2", 2, resolution="pip install y", correction=True, retracted=False),
    {"kind": "alias", "ts": "2027-01-02T00:00:00Z", "old": "module", "new": "quota"},
    {"kind": "purge", "ts": "2027-01-02T00:00:00Z", "error_id": "E3"},
]
_VALUES = ["E1", "E2", "ERR-K-1", "L1", "quota", "error", "update", "alias", "purge", "worked", "wait"]
_VALUES += [*CATEGORIES, *RESOLUTION_STATUSES]
_TABLES = [
    'Date,Time,Provider,Error,Fix,Status\n2027-01-25,14:05,glm,"429, ""code"" 1308",Switch,fixed\n3/25/27,,,a,,\n',
    "sep=;\n日期;现象;解决办法;类别\n2027年1月25日 下午2:05;额度不足;充值;quota\n合计;1;;\n",
    "error\tevidence\tts\tretry_at\nboom\ta.log:1\t1800000000\t46000.5\n",
    "# Log\n\n| Date | Error | Fix |\n|---|---|---|\n| Jan 25, 2027 2:05 PM | `a|b` <br> c | **d** \\| e |\n",
    '{"errors": [{"message": "boom", "when": "25.01.2027 10:00 +08:00", "tags": [1, {"a": null}]}]}',
    '[{"what": "boom", "category": "quota"},\n {"what": "bang", "evidence": ["x"]}]',
    '{"error": "boom", "date": 1800000000000}\n{"error": "bang", "fix": "wait"}\n',
    "error_id,ts,category,signal_source,what,line_id,other_fields\nE1,2027-01-01T00:00:00Z,environment,silent,'=a,L,{}\n",
]
_TABLE_WORDS = [*FIELD_NAMES, *_VALUES, '"', '""', "\r\n", "\r", "|---|", "```", "\ufeff", "UTC", "1e999", "\\ud83d"]
_RECEIPTS = [
    {"receipt_id": "R1", "run_id": "r2", "ts": "2027-01-03T00:00:00Z", "exit_code": 1, "error": SECRET_MARKER},
    {"id": 0, "timestamp": 1800000000000, "status": "cancelled", "provider": "glm", "model": "glm-5"},
    {
        "receipt_id": "R2",
        "unit": "call",
        "outcome": "ok",
        "ts": "2027-01-05T00:00:00Z",
        "provider": "glm",
    },
    {"receipt_id": "R3", "unit": "session", "outcome": "failed", "error_ids": ["E1"], "earlier_errors": ["E1"]},
]
_RECEIPT_FIELDS = sorted({"line_id", "client", "project", "chain_step", "started_at"}.union(*_RECEIPTS))


def _export_bytes(ledger, format_name):
    export_to_stream(ledger, stream := io.StringIO(newline=""), format_name)
    return stream.getvalue().encode()


def check_import(data):
    ledger = create_empty_ledger()
    Path("table").write_bytes(insert_secret(data))
    try:
        added_count = import_files(ledger, ["table"], skip_invalid=True).added
    except InvalidInput:
        assert not ledger.path.exists(), "a rejected import created the ledger"
        return
    if added_count:
        stored = ledger.path.read_bytes()
        assert_no_secret(stored.decode())
        assert all(isinstance(parse_line(raw), dict) for raw in stored.split(b"\n")[:-1]), "a stored line is corrupt"
        assert not import_files(ledger, ["table"], skip_invalid=True).added, "a repeated import added entries"
        Path("export").write_bytes(_export_bytes(ledger, ("csv", "jsonl")[len(data) % 2]))
        assert not import_files(ledger, ["export"], skip_invalid=True).added, "importing the export added entries"


def _check_ledger(data):
    ledger = create_empty_ledger()
    for half in (data[: len(data) // 2], data[len(data) // 2 :]):
        append_bytes(ledger.path, half)
        try:
            entries = list(ledger.errors())
        except InvalidInput:
            # Another kind of file is refused, unless it starts with a ledger line.
            assert not isinstance(parse_line(ledger.path.read_bytes().partition(b"\n")[0]), dict)
            assert data.startswith(ledger.path.read_bytes()), "a refused file was changed"
            return
        assert sorted(map(serialize_canonical, entries)) == replay_errors(ledger.path), (
            "the index differs from a replay"
        )
    check_result = ledger.check()
    orjson.dumps(check_result.as_json())
    # A provisional error is not listed until it recurs.
    listed_count = ledger.query().total
    assert sum(not entry.get("provisional") for entry in entries) <= listed_count <= len(entries)
    for arguments in ({}, {"text": "429 usage limit reached"}, {"keyword": "a"}, {"recurrence": "quota"}):
        orjson.dumps(ledger.query(**arguments).as_json())
    by = ("provider", "recurrence", "day", "run_id", "model")[len(data) % 5]
    report = retro(ledger, by)
    assert report.as_json()["total"] == listed_count
    render(report, list(FORMATS)[len(data) // 5 % len(FORMATS)])
    _export_bytes(ledger, ("csv", "jsonl")[len(data) % 2])
    for entry in entries[:2]:
        with suppress(InvalidInput, NotFound):
            ledger.show(entry["error_id"])
            ledger.resolve(entry["error_id"], "restart")
    assert sorted(map(serialize_canonical, ledger.errors())) == replay_errors(ledger.path), (
        "the index differs after an update"
    )


def _check_receipts(data):
    ledger = create_empty_ledger()
    ledger.path.write_bytes(encode_jsonl(*_LINES[:3]))
    Path("receipts.jsonl").write_bytes(insert_secret(data))
    with suppress(InvalidInput):
        report = retro(ledger, ("provider", "model", "run_id", "client")[len(data) % 4])
        results = [report, ledger.show("E2"), ledger.check(), *ledger.get_blocks()]
        assert_no_secret(orjson.dumps([result.as_json() for result in results]).decode())
        render(report, list(FORMATS)[len(data) // 4 % len(FORMATS)])
        ledger.purge_text(secret := insert_secret(SECRET_MARKER.encode()).decode())
        assert secret.encode() not in Path("receipts.jsonl").read_bytes(), "the text remains after a purge"


TARGETS = {
    "receipts": FuzzTarget(
        _check_receipts,
        lambda: [encode_jsonl(*_RECEIPTS)],
        ["R1", "E1", "ok", "failed", "call", "session", "glm", SECRET_MARKER],
        2000,
        0.9,
        _RECEIPT_FIELDS,
    ),
    "import": FuzzTarget(
        check_import,
        lambda: [*map(str.encode, _TABLES), encode_jsonl(*_LINES[:6])],
        [*_TABLE_WORDS, SECRET_MARKER],
        2000,
        0.3,
        FIELD_NAMES,
    ),
    "ledger": FuzzTarget(
        _check_ledger,
        lambda: [encode_jsonl(*_LINES), encode_jsonl(*_LINES[1::4], _LINES[0])],
        _VALUES,
        4000,
        0.95,
        FIELD_NAMES,
    ),
}
