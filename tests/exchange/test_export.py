import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from error_ledger import Ledger
from error_ledger.exceptions import InvalidInput
from error_ledger.exchange import exporting
from error_ledger.exchange.exporting import FORMATS, export_to_file, export_to_stream
from error_ledger.exchange.importing import import_files
from tests.support.commands import QUOTA_FIELDS, create_error_line, create_update_line, encode_jsonl, run_cli


def export_and_reimport(format, ledger):
    """Return a new ledger that imported an export of `ledger`."""
    path = ledger.path.with_name(f"export.{format}")
    export_to_file(ledger, path)
    target_ledger = Ledger(ledger.path.parent / format / "errors.jsonl")
    import_files(target_ledger, [path])
    assert import_files(ledger, [path]).added == 0
    return target_ledger


def get_problem_states(ledger):
    problems = ledger.problems(state="all").as_json()["problems"]
    return {
        problem["recurrence"]: (problem["state"], problem["count"], problem.get("muted_until")) for problem in problems
    }


@pytest.mark.parametrize("format", FORMATS)
def test_mutes_survive_export_and_import(ledger, format):
    for name in ("muted", "expiring", "unmuted", "waived", "open"):
        for _ in range(2):
            error_id = ledger.record(f"the {name} job lost its queue", **QUOTA_FIELDS, recurrence=name).error_id
        if name == "waived":
            ledger.resolve(error_id, "Not our service", status="waived")
    ledger.mute_problems(["muted", "unmuted"])
    ledger.mute_problems("expiring", until="7d")
    ledger.unmute_problems(["unmuted", "waived"])
    stored_bytes = ledger.path.read_bytes()
    target_ledger = export_and_reimport(format, ledger)
    assert ledger.path.read_bytes() == stored_bytes
    assert target_ledger.problems().states["muted"] == 2
    assert get_problem_states(target_ledger) == get_problem_states(ledger)
    assert "problem_decisions" not in target_ledger.path.read_text()


@pytest.mark.parametrize("format", FORMATS)
def test_unrelated_decision_survives_export_and_import(ledger, format):
    ledger.record("gateway refused the upload", **QUOTA_FIELDS, recurrence="upload", resolution="Resend")
    error_id = ledger.record("gateway refused the upload", **QUOTA_FIELDS, source="hook").error_id
    ledger.mark_unrelated(error_id, "upload")
    target_ledger = export_and_reimport(format, ledger)
    assert target_ledger.show(error_id).entry.get("recurrence") is None
    assert get_problem_states(target_ledger) == get_problem_states(ledger)
    assert target_ledger.query(recurrence="upload").total == 1


def test_later_export_adds_a_mute_and_stale_export_does_not(ledger, tmp_path):
    target_ledger, path = Ledger(tmp_path / "target" / "errors.jsonl"), tmp_path / "export.jsonl"
    ledger.record("planner lost its queue", **QUOTA_FIELDS, recurrence="queue")
    export_to_file(ledger, path)
    import_files(target_ledger, [path])
    ledger.mute_problems("queue")
    export_to_file(ledger, path)
    assert import_files(target_ledger, [path]).updated == 1
    assert target_ledger.problems().states["muted"] == 1
    target_ledger.unmute_problems("queue")
    assert import_files(target_ledger, [path]).updated == 0
    assert target_ledger.problems().states["muted"] == 0


@pytest.mark.parametrize(
    "decisions", [{"muted": True}, {"muted": 1, "ts": 5}, {"unrelated": [None]}, {"kind": "purge"}]
)
def test_malformed_decisions_are_ignored(ledger, tmp_path, decisions):
    (path := tmp_path / "export.jsonl").write_bytes(encode_jsonl(create_error_line("E1", problem_decisions=decisions)))
    assert import_files(ledger, [path]).added == 1
    assert ledger.problems().states["open"] == 1


SPECIAL_FRAGMENTS = [
    "=1+1",
    "'",
    "-",
    "@",
    "n/a",
    " ",
    "\t",
    "\r",
    "\n",
    ",",
    ";",
    '"',
    "[",
    "]",
    "1",
    "#",
    "额",
    "\u2028",
    "\0",
]
texts = st.lists(st.sampled_from(SPECIAL_FRAGMENTS), max_size=4).map("".join)
names = texts | st.sampled_from(["fix", "error", "Provider", "other_fields", "seq", "Line ID", "note"])
values = st.recursive(
    texts | st.integers(-9, 9) | st.booleans(),
    lambda children: st.lists(children) | st.dictionaries(texts, children),
    max_leaves=3,
)
errors = st.fixed_dictionaries(
    {"what": texts.filter(str.strip), "resolution": texts, "evidence": st.lists(texts, max_size=2), "run_id": texts}
)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(errors, st.dictionaries(names, values, max_size=3)), min_size=4, max_size=8))
def test_export_round_trips_through_import(recorded_errors):
    with tempfile.TemporaryDirectory() as directory:
        ledger = Ledger(Path(directory, "errors.jsonl"))
        for schema_fields, extra_fields in recorded_errors:
            ledger.record(category="environment", signal_source="silent", **schema_fields, **extra_fields)
        for format in FORMATS:
            assert list(export_and_reimport(format, ledger).errors()) == list(ledger.errors())


@pytest.mark.parametrize("format", FORMATS)
def test_export_contains_folded_state(ledger, format):
    external_line = {
        "error_id": "E1",
        "ts": "2027-01-01T00:00:00Z",
        "category": "environment",
        "signal_source": "silent",
    }
    ledger.path.parent.mkdir()
    ledger.path.write_text(json.dumps(external_line | {"what": "disk full", "recurrence": "old"}) + "\n")
    ledger.record("no space", category="environment", recurrence="new")
    ledger.amend(ledger.record("mistake", category="environment").error_id, retracted=True)
    ledger.resolve("E1", "Clear the cache")
    ledger.merge_recurrence("old", "new")

    entries = export_and_reimport(format, ledger).errors()
    resolved_entry, unresolved_entry = sorted(entries, key=lambda entry: entry["what"])
    assert resolved_entry["what"] == "disk full"
    assert resolved_entry["recurrence"] == "new"
    assert resolved_entry["resolution"] == "Clear the cache"
    assert unresolved_entry["what"] == "no space"
    assert unresolved_entry["recurrence"] == "new"
    assert unresolved_entry.get("resolution") is None


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("error_id", ["E\0", " ", " E"])
def test_unusual_error_id_round_trips(ledger, format, error_id):
    external_line = {
        "error_id": error_id,
        "ts": "2027-01-01T00:00:00Z",
        "category": "environment",
        "signal_source": "silent",
    }
    ledger.path.parent.mkdir()
    ledger.path.write_text(json.dumps(external_line | {"what": "disk full"}) + "\n")
    assert [entry["error_id"] for entry in export_and_reimport(format, ledger).errors()] == [error_id]


def test_formulas_in_cells_and_headers_are_escaped(ledger):
    ledger.record("=1+1", category="environment", resolution="@SUM(A1)", evidence=["+cmd"], **{"=x": "-2+3"})
    export_to_stream(ledger, stream := io.StringIO(), "csv")
    (row,) = csv.DictReader(io.StringIO(stream.getvalue()))
    assert row["what"] == "'=1+1"
    assert row["resolution"] == "'@SUM(A1)"
    assert row["evidence"] == "'+cmd"
    assert row["'=x"] == "'-2+3"


@pytest.mark.parametrize("format", FORMATS)
def test_control_codes_are_not_written_to_terminal(ledger, format):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    ledger.record("\x1b]0;title\x07 \x9b2J", category="environment")
    export_to_stream(ledger, stream := Terminal(), format)
    assert not set(stream.getvalue()) & set("\x1b\x07\x9b")


def test_failed_export_leaves_files_unchanged(ledger, tmp_path):
    ledger.record("x", category="environment")
    with pytest.raises(InvalidInput, match="own files"):
        export_to_file(ledger, ledger.path)
    with pytest.raises(InvalidInput, match="own files"):
        export_to_file(ledger, ledger.path.with_name("config.toml"))
    (workbook_path := tmp_path / "catalogue.xlsx").write_text("kept")
    with pytest.raises(InvalidInput, match="workbook"):
        export_to_file(ledger, workbook_path)
    assert workbook_path.read_text() == "kept"
    (existing_path := tmp_path / "old.csv").write_text("kept")
    with pytest.raises(InvalidInput):
        export_to_file(ledger, existing_path, since="someday")
    assert existing_path.read_text() == "kept"
    assert not list(tmp_path.glob(".old.csv*"))


def test_export_command_accepts_query_filters(ledger):
    for provider in ("glm", "kimi"):
        ledger.record(f"{provider} 额度", category="provider_quota", provider=provider)
    assert json.loads(run_cli("export", "--ledger", ledger.path, "--provider", "GLM").stdout)["what"] == "glm 额度"
    result = run_cli("export", "--ledger", ledger.path, "--format", "csv", "--keyword", "absent", expected_status=1)
    assert result.stdout.count("\n") == 1


def test_export_does_not_overwrite_another_ledger(tmp_path):
    source_ledger, other_ledger = (Ledger(tmp_path / name / "errors.jsonl") for name in ("source", "other"))
    for ledger in (source_ledger, other_ledger):
        ledger.record("No space left on device")
    original_content = other_ledger.path.read_bytes()
    with pytest.raises(InvalidInput, match="is a ledger"):
        export_to_file(source_ledger, other_ledger.path)
    assert other_ledger.path.read_bytes() == original_content


@pytest.mark.parametrize("format", FORMATS)
def test_export_in_worker_processes_equals_serial_export_and_redacts_ids(format, ledger, monkeypatch):
    token = "ghp_" + "a1B2c3" * 6
    lines = [create_error_line(f"E{number}", f"=错误\r\n{number}") for number in range(200)]
    lines += [create_error_line(token, "leaky id", late_field="value"), create_update_line("E3", 1, root_cause="dns")]
    ledger.path.parent.mkdir()
    ledger.path.write_bytes(encode_jsonl(*lines))
    serial, parallel = io.StringIO(newline=""), io.StringIO(newline="")
    export_to_stream(ledger, serial, format)
    monkeypatch.setattr(exporting, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(exporting, "_BATCH_BYTES", 5000)
    assert export_to_stream(ledger, parallel, format) == 201
    assert parallel.getvalue() == serial.getvalue()
    assert "late_field" in parallel.getvalue()
    assert token not in serial.getvalue()
