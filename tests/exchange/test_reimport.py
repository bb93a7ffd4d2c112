import json
import time
from pathlib import Path

import pytest

from error_ledger import Ledger
from error_ledger.core.fold import fold_lines
from error_ledger.core.jsonl import parse_line
from error_ledger.exchange.exporting import FORMATS, export_to_file
from error_ledger.exchange.importing import import_files
from error_ledger.store import imported_rows
from tests.support.time_zone import set_time_zone


@pytest.fixture
def utc_plus_8():
    with set_time_zone("CST-8"):
        yield


def get_values_by_symptom(ledger, field):
    return [entry.get(field) for entry in sorted(ledger.errors(), key=lambda entry: entry["what"])]


@pytest.mark.parametrize(
    "text",
    [
        *("Still investigating", "Under investigation", "no known fix", "WIP", "???", "Not fixed yet.", "No idea"),
        *("Looking into it, see #12", "root cause unknown", "暂未解决", "无解", "还在排查", "暂无解决方案", "原因不明"),
        *("Restarted, did not help", "重启无效", "TODO: find the cause", "Needs more info", "Blocked on infra team"),
        *("Reinstalling didn't work", "Tried restart; didn't help", "Reported upstream", "Escalated to vendor"),
        *("Asked Bob", "已反馈给厂商", "See row 3", "Cleared the cache, same error", "Opened a support ticket"),
        *("Ticket opened", "Issue #12 filed", "#REF!", "#DIV/0!", "FALSE"),
    ],
)
def test_non_fix_is_unresolved(import_table, ledger, text):
    import_table(f'Error,Fix\na,"{text}"\n')
    assert get_values_by_symptom(ledger, "resolution") == [None]
    assert get_values_by_symptom(ledger, "resolution_status") == ["unresolved"]


@pytest.mark.parametrize(
    "text",
    [
        "No fix yet; restart the router",
        "Delete the WIP branch",
        "retry",
        "无需代理",
        "No fix, retry",
        "Retry did not help; pinned v2",
        "Restart if the error persists",
        "Asked Bob to raise the quota",
        "Pinning v2 worked; retrying did not help",
        "重启无效，改用代理",
        "Opened port 443",
        "联系厂商后恢复",
    ],
)
def test_fix_with_similar_words_is_kept(import_table, ledger, text):
    import_table(f'Error,Fix\na,"{text}"\n')
    assert get_values_by_symptom(ledger, "resolution") == [text]


def test_ditto_copies_the_row_above(import_table, ledger):
    table = "Error,Fix\na,{}\nb,Same as above\nc,同上\n"
    import_table(table.format("WIP"))
    assert get_values_by_symptom(ledger, "resolution") == [None] * 3
    import_table(table.format("restart"))
    assert get_values_by_symptom(ledger, "resolution") == ["restart"] * 3


def test_tracker_statuses_are_accepted(import_table, ledger):
    import_table("Error,Status,Fix\na,In review,patch it\nb,Duplicate,\nc,Verified,patch it\n")
    assert get_values_by_symptom(ledger, "resolution_status") == ["unresolved", "waived", "resolved"]


@pytest.mark.parametrize("date", ["2027-01-02 09:14", ""])
def test_edited_row_updates_and_stale_row_does_not(import_table, ledger, date):
    table = f"Date,Error,Fix\n{date},ECONNREFUSED,{{}}\n"
    import_table(table.format(""))
    assert import_table(table.format("first")).updated == 1
    assert import_table(table.format("second")).updated == 1
    for stale_fix in ("first", "", "WIP"):
        import_table(table.format(stale_fix))
        assert get_values_by_symptom(ledger, "resolution") == ["second"]
    ledger.resolve(get_values_by_symptom(ledger, "error_id")[0], "local")
    import_table(table.format("third"))
    assert get_values_by_symptom(ledger, "resolution") == ["local"]


@pytest.fixture
def import_index_path(monkeypatch, ledger):
    """The index of imported rows, which this fixture enables for a ledger of any size."""
    monkeypatch.setattr(imported_rows, "_MIN_INDEXED_BYTES", 0)
    return Path(f"{ledger.path}{imported_rows.IMPORT_INDEX_SUFFIX}")


def test_import_parses_only_the_rows_added_since_the_last_one(import_table, import_index_path, monkeypatch):
    import_table("Error,Fix\n" + "".join(f"old {number},\n" for number in range(20)))
    import_table("Error,Fix\nrecent,\n")
    parsed_lines = []
    monkeypatch.setattr(imported_rows, "parse_line", lambda raw: parsed_lines.append(raw) or parse_line(raw))
    assert import_table("Error,Fix\nold 3,restart\nrecent,retry\n").updated == 2
    assert [json.loads(raw)["what"] for raw in parsed_lines] == ["recent"]


def test_edited_row_matches_after_an_edit_of_the_ledger_or_the_index(import_table, ledger, import_index_path):
    import_table("Error,Fix\ntimeout,first\n")
    import_table("Error,Fix\nother,\n")
    ledger.path.write_text(ledger.path.read_text().replace("timeout", "stalled"))
    assert import_table("Error,Fix\nstalled,second\n").updated == 1
    import_index_path.write_bytes(b"not a database" * 100)
    assert import_table("Error,Fix\nstalled,third\n").updated == 1
    assert get_values_by_symptom(ledger, "resolution") == [None, "third"]


def test_purge_deletes_the_index_of_imported_rows(import_table, ledger, import_index_path):
    for what in ("timeout", "other"):
        import_table(f"Error,Fix\n{what},\n")
    assert import_index_path.exists()
    ledger.purge(get_values_by_symptom(ledger, "error_id")[0])
    assert not import_index_path.exists()


def test_corrected_fix_cell_replaces_the_fix(import_table, ledger):
    for fix in ("fix A", "fix B"):
        import_table(f"Error,Fix\ntimeout,{fix}\n")
    (error,) = fold_lines(map(json.loads, ledger.path.read_text().splitlines()))
    assert [attempt.text for attempt in error.fix_attempts] == ["fix B"]


def test_reimport_corrects_a_non_fix_that_an_import_stored(import_table, ledger, monkeypatch):
    table = "Error,Fix\ntimeout,Still investigating\n"
    with monkeypatch.context() as patch:
        patch.setattr("error_ledger.exchange.importing.converter.is_non_fix", lambda _: False)
        import_table(table)
    assert import_table(table).updated == 1
    assert get_values_by_symptom(ledger, "resolution") == [None]
    assert get_values_by_symptom(ledger, "resolution_status") == ["unresolved"]
    assert import_table(table).updated == 0


def test_unfixed_row_equal_to_a_filled_in_row_stays_unresolved(import_table, ledger):
    for fixes in ([""], ["a"], ["a", ""], ["", "a"], ["a", "b"], ["a", "b", ""], ["a", "b", ""]):
        import_table("Error,Fix\n" + "".join(f"timeout,{fix}\n" for fix in fixes))
        assert sorted(entry.get("resolution", "") for entry in ledger.errors()) == sorted(fixes)


def test_rows_with_different_context_stay_separate(import_table, ledger):
    import_table("Error,Host,Fix\ntimeout,a,\n")
    assert import_table("Error,Host,Fix\ntimeout,b,restart\n").added == 1


def test_filled_in_row_does_not_restore_a_purged_error(import_table, ledger):
    import_table("Error,Fix\ntimeout,\n")
    ledger.purge(get_values_by_symptom(ledger, "error_id")[0])
    import_table("Error,Fix\ntimeout,restart\n")
    assert list(ledger.errors()) == []


@pytest.mark.parametrize("format", FORMATS)
def test_later_export_updates_and_stale_export_does_not(tmp_path, ledger, format):
    source_ledger = Ledger(tmp_path / "source" / "errors.jsonl")
    error_id = source_ledger.record("ECONNREFUSED", category="environment", resolution="first").error_id
    old_path, new_path = tmp_path / f"old.{format}", tmp_path / f"new.{format}"
    export_to_file(source_ledger, old_path)
    source_ledger.resolve(error_id, "second")
    export_to_file(source_ledger, new_path)
    for path in (old_path, new_path, old_path):
        import_files(ledger, [path])
    assert get_values_by_symptom(ledger, "resolution") == ["second"]


def test_equal_rows_of_two_files_are_reported(tmp_path, ledger):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path in paths:
        path.write_text("Error,Provider\ntimeout,glm\n")
    assert "set run_id" in import_files(ledger, paths).notices[0]
    assert get_values_by_symptom(ledger, "undated") == [True]


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs time.tzset")
@pytest.mark.parametrize(("header", "hour"), [("Time", "01"), ("Time (UTC)", "09")])
def test_time_without_zone_is_local_and_keeps_its_id(import_table, ledger, utc_plus_8, header, hour):
    import_table(f"{header},Error\n2027-01-02 09:14,timeout\n")
    assert get_values_by_symptom(ledger, "ts") == [f"2027-01-02T{hour}:14:00.000000Z"]
    assert import_table("Time,Error\n2027-01-02T09:14Z,timeout\n").added == 0


def test_csv_export_keeps_trailing_spaces_of_an_id(tmp_path, ledger):
    line = {"error_id": "E ", "ts": "2027-01-01T00:00:00Z", "category": "environment", "signal_source": "silent"}
    ledger.add_entries([line | {"what": "disk full", "line_id": "L"}])
    export_to_file(ledger, tmp_path / "export.csv")
    assert import_files(ledger, [tmp_path / "export.csv"]).added == 0


@pytest.mark.parametrize("format", FORMATS)
def test_export_keeps_the_undated_flag(tmp_path, import_table, ledger, format):
    import_table("Error,Fix\ntimeout,\n")
    export_to_file(ledger, tmp_path / f"export.{format}")
    target_ledger = Ledger(tmp_path / "copy" / "errors.jsonl")
    import_files(target_ledger, [tmp_path / f"export.{format}"])
    assert get_values_by_symptom(target_ledger, "undated") == [True]
