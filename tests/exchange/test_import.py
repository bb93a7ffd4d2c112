import json
import os

import pytest

from error_ledger import Ledger
from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.importing import import_files
from tests.support.commands import run_cli, run_cli_json

VALID_CSV = """\
Date,Provider,Error,Fix,Owner
2027-01-25,glm,429 code 1308,Switch to Ollama,ops
2027-02-03,kimi,额度不足,,
"""
ROWS = [
    {"Date": "2027-01-25", "Provider": "glm", "Error": "429 code 1308", "Fix": "Switch to Ollama", "Owner": "ops"},
    {"Date": "2027-02-03", "Provider": "kimi", "Error": "额度不足", "Fix": None},
]
MARKDOWN = """\
| Date | Provider | Error | Fix | Owner |
|---|---|---|---|---|
| 2027-01-25 | glm | 429 code 1308 | Switch to Ollama | ops |
| 2027-02-03 | kimi | 额度不足 | | |
"""
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
JSON_DOCUMENT = json.dumps(ROWS, indent=2)


def get_field_values(ledger, field):
    return [entry.get(field) for entry in ledger.errors()]


def test_imported_rows_become_errors_with_recallable_fixes(import_table, ledger):
    import_table(VALID_CSV)
    first_entry, second_entry = ledger.errors()
    expected = {"provider": "glm", "category": "provider_quota", "resolution_status": "resolved", "Owner": "ops"}
    assert expected.items() <= first_entry.items()
    assert first_entry["ts"] == "2027-01-25T00:00:00.000000Z"
    assert first_entry["source"] == "import"
    assert second_entry["resolution_status"] == "unresolved"
    assert ledger.recall("429 code 1308")[0].fix == "Switch to Ollama"


EQUIVALENT_FILES = {
    "again.csv": VALID_CSV,
    "semicolons.csv": "sep=;\n" + VALID_CSV.replace(",", ";"),
    "tabs.tsv": VALID_CSV.replace(",", "\t"),
    "windows.csv": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "old-mac.csv": VALID_CSV.replace("\n", "\r"),
    "title.csv": "Errors\nRun 2, January,,,\n\n" + VALID_CSV,
    "gaps.csv": VALID_CSV.replace("\n", "\n\n,,,,\n"),
    "padded.csv": VALID_CSV.replace(",", " , ").replace("额度不足", '"额度不足"'),
    "case.csv": VALID_CSV.replace("Date,Provider,Error,Fix,Owner", "DATE,provider,ERROR MESSAGE,solution,OWNER"),
    "chinese.csv": VALID_CSV.replace("Date,Provider,Error,Fix", "日期,供应商,现象,解决办法"),
    "notes.csv": VALID_CSV.replace("Date,", "Date (UTC),")
    + "# checked\nTotal,,2,,\nDate (UTC),Provider,Error,Fix,Owner\n",
    "blanks.csv": VALID_CSV.replace("额度不足,,", "额度不足,N/A"),
    "tbd.csv": VALID_CSV.replace("额度不足,,", "额度不足,TBD,"),
    "day-first.csv": VALID_CSV.replace("2027-01-25", "25/01/2027").replace("2027-02-03", "03/02/2027"),
    "month-first.csv": VALID_CSV.replace("2027-01-25", "1/25/2027").replace("2027-02-03", "2/3/2027"),
    "plain.md": MARKDOWN,
    "unnamed": MARKDOWN,
    "quoted.md": "".join(f"> {line}\n" for line in MARKDOWN.splitlines()),
    "gap.md": MARKDOWN.replace("ops |\n", "ops |\n\n"),
    "styled.md": MARKDOWN.replace("Error", "**Error**").replace("429 code 1308", "`429 code 1308`"),
    "document.md": f"# Run\n\n| Task | Description |\n|-|-|\n| 1 | Port it |\n\n```\n{MARKDOWN}```\n\n{MARKDOWN}End\n",
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "list.json": JSON_DOCUMENT,
    "list.jsonl": JSON_DOCUMENT,
    "wrapped.json": json.dumps({"run": {"id": 2}, "message": "ok", "data": {"tags": ["a"], "errors": ROWS}}),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_same_table_in_another_format_adds_nothing(import_table, name):
    import_table(VALID_CSV)
    result = import_table(EQUIVALENT_FILES[name], name)
    assert result.valid == 2
    assert result.added == 0


def test_inferred_category_is_marked_and_does_not_affect_the_id(import_table, ledger):
    table = "error\nAPI Error: 529 Overloaded\nthe wombat left\n"
    import_table(table)
    assert get_field_values(ledger, "category") == ["provider_unavailable", "orchestration"]
    assert get_field_values(ledger, "classified_by") == ["rule", "fallback"]
    assert import_table(table).added == 0


def test_worker_processes_diagnose_large_table_with_user_rules(tmp_path):
    (tmp_path / "config.toml").write_text('[[rules]]\ncontains = ["wombat"]\ncategory = "environment"\n')
    (tmp_path / "long.csv").write_text("error\n" + "API Error: 529 Overloaded\nthe wombat left\n" * 1200)
    ledger = Ledger(tmp_path / "errors.jsonl")
    import_files(ledger, [tmp_path / "long.csv"])
    assert get_field_values(ledger, "category") == ["provider_unavailable", "environment"] * 1200


def test_oversized_row_is_rejected_before_any_write(import_table, ledger):
    oversized_row = {"error": "x"} | {f"note{number}": "y " * 8000 for number in range(80)}
    with pytest.raises(InvalidInput, match=r"line 2501: .*1 MB"):
        import_table('{"error": "x"}\n' * 2500 + json.dumps(oversized_row), "t.jsonl")
    assert not ledger.path.exists()


def test_equal_rows_and_equal_tables_of_different_runs_are_separate_errors(import_table, ledger):
    table = "error\ntimeout\ntimeout\n"
    assert [import_table(table, set=[f"run_id={run}"]).added for run in ("r1", "r2", "r1")] == [2, 2, 0]
    assert import_table(table + "timeout\n", set=["run_id=r1"]).added == 1


def test_options_map_columns_and_values(import_table, ledger):
    import_table(
        "Notes,Type,Status,Run\nslow,流量,503,\nodd,misc,200,r1\n",
        map=["what=notes", "resolution_status="],
        map_value=["category:流量=provider-quota", "category:MISC="],
        set=["run_id=r002"],
    )
    assert get_field_values(ledger, "category") == ["provider_quota", "orchestration"]
    assert get_field_values(ledger, "Status") == ["503", "200"]
    assert get_field_values(ledger, "run_id") == ["r002", "r1"]


def test_mapping_to_missing_column_is_rejected(import_table):
    with pytest.raises(InvalidInput, match=r"No column is named 'Cure'.*Fix"):
        import_table(VALID_CSV, map=["resolution=Cure"])


def test_date_and_time_columns_are_combined(import_table, ledger):
    import_table("Date,Time,Error\n2027/1/25,22:05,x\n", timezone="Asia/Shanghai")
    assert get_field_values(ledger, "ts") == ["2027-01-25T14:05:00.000000Z"]


def test_columns_with_reserved_names_are_prefixed(import_table, ledger):
    import_table("error_id,kind,v,error\nE1,purge,9,x\n")
    (entry,) = ledger.errors()
    assert entry["imported_error_id"] == "E1"
    assert entry["imported_kind"] == "purge"
    assert entry["kind"] == "error"


def test_markdown_cells_keep_their_text(import_table, ledger):
    import_table("error | fix\n-|-\n`a | b` in __init__.py <html> | one<br>a \\| b &lt;c&gt; x\\_y\n", "t.md")
    assert get_field_values(ledger, "what") == ["`a | b` in __init__.py <html>"]
    assert get_field_values(ledger, "resolution") == ["one\na | b <c> x_y"]


@pytest.mark.parametrize("name", ["long.md", "long.json"])
def test_line_numbers_are_correct_in_long_files(import_table, name):
    texts = [f"error {number} " + "x" * 200 for number in range(600)]
    texts[500] = ""
    content = {
        "long.md": "error | n\n-|-\n" + "".join(f"| {text} | 1 |\n" for text in texts) + "\n" + MARKDOWN,
        "long.json": "\n[\n" + ",\n".join(json.dumps({"error": text}) for text in texts) + "]" + JSON_DOCUMENT,
    }
    result = import_table(content[name], name, dry_run=True)
    assert result.valid == 601
    assert [row.line for row in result.invalid] == [503]


INVALID_CSV = """\
when,error,category,status,fix
2027-01-01,"two
lines",,,
2027-01-01,,,,restart
03/02/2027,x,,,
2027-01-01,x,provder_auth,,
2027-01-01,x,,fixed,
2027-01-01,x, y,,,,z
2027-01-01,"never closed,
2027-01-01,last,,,
"""


def test_invalid_rows_are_reported_and_nothing_is_written(import_table, ledger):
    with pytest.raises(InvalidInput) as exception_info:
        import_table(INVALID_CSV)
    causes = ["no symptom", "date_order", "Did you mean provider_auth", "no fix", "7 cells", "quote"]
    for line, (cause, message) in enumerate(zip(causes, str(exception_info.value).splitlines()[1:], strict=True), 4):
        assert f"table.csv, line {line}: " in message
        assert cause in message
    assert not ledger.path.exists()


def test_skip_invalid_imports_valid_rows(import_table, ledger):
    assert import_table(INVALID_CSV, skip_invalid=True).invalid_count == 6
    assert get_field_values(ledger, "what") == ["two\nlines", "last"]


def test_unreadable_file_prevents_import_of_earlier_files(tmp_path, ledger):
    (tmp_path / "good.csv").write_text(VALID_CSV, encoding="utf-8")
    with pytest.raises(InvalidInput, match=r"missing\.csv"):
        import_files(ledger, [tmp_path / "good.csv", tmp_path / "missing.csv"])
    assert not ledger.path.exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "a,b\n1,2\n", r"\(a, b\).* map what=COLUMN"),
        ("t.md", "Just words.\n", "no Markdown table"),
        ("t.md", "| error | fix |\n| x | y |\n", "line 1: The header needs a delimiter row"),
        ("t.md", "error | fix\n-|-\na | b | c\n", "line 3: The row has 3 cells"),
        ("t.json", '[\n{"error": "x"},\n{"error": x}]', "Line 3 is not JSON"),
        ("t.json", '[{"error": "x"}', "the end of the file"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.jsonl", '{"error": "x"}\n{"err', "line 2: The line is not JSON"),
        ("t.xlsx", "PK", "Save the sheet as CSV"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_file_is_rejected_with_its_cause(import_table, name, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        import_table(content, name)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le"])
def test_non_utf8_file_requires_encoding_option(import_table, ledger, encoding):
    with pytest.raises(InvalidInput, match="Pass encoding"):
        import_table(VALID_CSV.encode(encoding))
    import_table(VALID_CSV.encode(encoding), encoding=encoding)
    assert get_field_values(ledger, "what")[1] == "额度不足"


def test_oversized_json_document_is_rejected(tmp_path, ledger):
    path = tmp_path / "huge.json"
    path.write_text(JSON_DOCUMENT)
    os.truncate(path, 257 * 1024 * 1024)
    with pytest.raises(InvalidInput, match="JSON Lines"):
        import_files(ledger, [path])


def test_secrets_are_redacted_in_ledger_and_result(import_table, ledger):
    api_key = "sk-" + "ant-api03-" + "a1B2" * 12
    result = import_table(
        f"error,status,note,Password\n401 {api_key},,{api_key},hunter2go\nx,{api_key},,\n", skip_invalid=True
    )
    stored_bytes = (
        b"".join(path.read_bytes() for path in ledger.path.parent.rglob("*") if path.is_file())
        + repr(result.as_json()).encode()
    )
    assert result.added == 1
    assert b"a1B2a1B2" not in stored_bytes
    assert b"hunter2go" not in stored_bytes


@pytest.mark.parametrize(("column", "padding_length"), [("category", 18), ("date", 78)])
def test_invalid_cell_is_redacted_before_it_is_truncated(import_table, column, padding_length):
    cell = "x" * padding_length + " ghp_" + "Zq7K" * 9
    result = import_table(f"error,{column}\ndisk full,{cell}\n", skip_invalid=True)
    assert "x" * padding_length in repr(result.as_json())
    assert "Zq7K" not in repr(result.as_json())


def test_ledger_import_preserves_updates_aliases_purges_and_line_ids(tmp_path, ledger):
    other_ledger = Ledger(tmp_path / "other" / "errors.jsonl")
    retained_id, _, purged_id = (
        other_ledger.record(name, category="environment", recurrence=name).error_id for name in "abc"
    )
    import_files(ledger, [other_ledger.path])
    other_ledger.resolve(retained_id, "Free some disk")
    other_ledger.merge_recurrence("a", "b")
    other_ledger.purge(purged_id)

    assert import_files(ledger, [other_ledger.path], apply_purges=True).added == 3
    assert sorted(ledger.path.read_bytes().splitlines()) == sorted(other_ledger.path.read_bytes().splitlines())
    assert ledger.query(recurrence="b").total == 2
    assert import_files(ledger, [other_ledger.path]).added == 0


def test_purge_lines_are_ignored_without_apply_purges(import_table, ledger):
    local_id = ledger.record("local", category="environment").error_id
    header = {"ts": "2027-01-01T00:00:00Z", "category": "environment", "signal_source": "silent"}
    lines = [header | {"kind": "purge", "error_id": error_id} for error_id in (local_id, "PURGED")]
    lines += [header | {"error_id": error_id, "what": error_id} for error_id in ("PURGED", "OTHER")]
    result = import_table("\n".join(map(json.dumps, lines)), "l.jsonl")
    assert result.added == 1
    assert result.unapplied_purges == 2
    assert f"permanently delete 1 local error(s) ({local_id})" in result.notices[0]
    assert sorted(get_field_values(ledger, "what")) == ["OTHER", "local"]
    assert b"purge" not in ledger.path.read_bytes()


def test_external_lines_keep_their_ids_and_newer_format_is_reported(import_table, ledger):
    line = {"error_id": "E1", "ts": "2027-01-01T00:00:00Z", "category": "environment", "signal_source": "silent"}
    lines = f"{json.dumps(line | {'what': 'cut ' + chr(0xD83D)})}\n{json.dumps({'v': 2, 'line_id': 'X'})}\n"
    assert "newer format" in import_table(lines, "l.jsonl").notices[0]
    assert import_table(lines, "l.jsonl").added == 0
    assert get_field_values(ledger, "error_id") == ["E1"]


def test_import_command_previews_and_imports_standard_input(ledger):
    arguments = ("import", "-", "--ledger", ledger.path)
    preview = run_cli(*arguments, "--dry-run", stdin=VALID_CSV.encode()).stdout
    assert "Error -> what" in preview
    assert "what: 额度不足" in preview
    run_cli(*arguments, stdin=INVALID_CSV.encode(), expected_status=2)
    assert not ledger.path.parent.exists()
    assert run_cli_json(*arguments, stdin=VALID_CSV.encode())["added"] == 2


def test_import_command_prints_parameters_as_flags(tmp_path, ledger):
    for name in ("first.csv", "second.csv"):
        (tmp_path / name).write_text(INVALID_CSV)
    arguments = ("import", "first.csv", "second.csv", "--ledger", ledger.path)
    error_output = run_cli(*arguments, expected_status=2).stderr
    assert "--skip-invalid" in error_output
    assert "--date-order" in error_output
    result = run_cli(*arguments, "--skip-invalid", "--json")
    assert "--set run_id" in result.stderr
    assert "--date-order" in result.stderr
    assert "--date-order" in json.loads(result.stdout)["invalid"][1]["cause"]


@pytest.mark.parametrize(
    ("table", "statuses"),
    [
        ("Error,Fix,Resolved?\na,restart it,no\nb,restart it,yes\n", ["unresolved", "resolved"]),
        ("错误,解决办法,是否解决\na,重启,否\nb,排查中,\n", ["unresolved", "unresolved"]),
        ("Error,Fix\na,Not fixed\nb,investigating\n", ["unresolved", "unresolved"]),
        ("Error,Workaround\na,use Kimi\nb,\n", ["workaround", "unresolved"]),
        ("Error,Status,Fix\na,429,wait\nb,open,\n", ["resolved", "unresolved"]),
    ],
)
def test_status_is_inferred_from_fix_cells_and_flag_columns(import_table, ledger, table, statuses):
    import_table(table)
    assert get_field_values(ledger, "resolution_status") == statuses
