from datetime import date, datetime, time

import pytest
from openpyxl import Workbook

from error_ledger.exceptions import InvalidInput

HEADER = "| ID | Error | Fix | Source |\n|---|---|---|---|\n"
LAST_ROW = "| 9 | disk full | prune | run 9 |\n"


def get_fixes(ledger):
    return {entry["what"]: entry.get("resolution") for entry in ledger.errors()}


@pytest.mark.parametrize("separator", ["", "\n", ",,\n", "\nRun 2\n", "Run 2,,\n", "\nRun 2\n\n"])
def test_second_csv_table_uses_its_own_header(import_table, ledger, separator):
    import_table(f"Provider,Error,Fix\nglm,429,Switch\n{separator}Error,Fix,Provider\nEPIPE,Retry,kimi\n", "t.csv")
    assert get_fixes(ledger) == {"429": "Switch", "EPIPE": "Retry"}


def test_first_csv_table_is_read_when_second_has_more_known_columns(import_table, ledger):
    import_table("Error,Owner\nEPIPE,ops\n\nProvider,Error,Fix\nglm,429,Switch\n", "t.csv")
    assert get_fixes(ledger) == {"EPIPE": None, "429": "Switch"}


def test_csv_table_without_symptom_column_is_skipped_with_notice(import_table, ledger):
    result = import_table("Error,Fix\nEPIPE,Retry\n\nProvider,Count\nglm,3\n", "t.csv")
    assert get_fixes(ledger) == {"EPIPE": "Retry"}
    assert "Provider, Count" in result.notices[0]


@pytest.mark.parametrize("separator", ["\n", ",,\n", "\nFollow-ups\n"])
@pytest.mark.parametrize("header", ["What we did,What broke", "Owner,Task", "Team name,Due date", "事项,负责人"])
def test_csv_table_with_unknown_header_is_skipped(import_table, ledger, separator, header):
    result = import_table(f"Error,Fix\nENOSPC,prune\n{separator}{header}\nstart db,write docs\n")
    assert get_fixes(ledger) == {"ENOSPC": "prune"}
    assert "skipped the table on line" in result.notices[0]


def test_blank_line_between_rows_does_not_start_table(import_table, ledger):
    import_table("Error,Fix\nENOSPC,prune\n\nbad host,restart service\nEPIPE,Retry\n")
    assert len(get_fixes(ledger)) == 3


@pytest.mark.parametrize(
    "table",
    [
        "Provider,Error,Fix\nglm,e1,f1\nENOSPC disk,prune\n",
        "Date,Provider,Error,Fix\n2027-01-01,glm,e1,f1\n2027-01-02,ENOSPC,prune\n",
        "Error,Cause,Fix\ne1,c1,f1\nENOSPC,prune\n",
        "Error,Fix,Owner\ne1,f1,ann\nENOSPC,bob\n",
    ],
)
def test_ambiguous_short_csv_row_is_rejected(import_table, ledger, table):
    assert [row.line for row in import_table(table, skip_invalid=True).invalid] == [3]
    assert get_fixes(ledger) == {"e1": "f1"}


def test_ambiguous_short_csv_row_that_is_already_stored_adds_nothing(import_table):
    import_table("Host,Error,Fix\nweb,ENOSPC,\n")
    assert import_table("Host,Error,Fix\nweb,ENOSPC\n").added == 0


@pytest.mark.parametrize("prefix", ["", "| "])
def test_wrapped_last_cell_without_closing_pipe_is_joined(import_table, ledger, prefix):
    lines = ["Error | Fix", "--- | ---", "a | stop,\nstart", "b | x\ny"]
    import_table("".join(f"{prefix}{line}\n" for line in lines) + "\nNotes\n", "t.md")
    assert get_fixes(ledger) == {"a": "stop,\nstart", "b": "x\ny"}


def test_cell_equal_to_column_name_does_not_start_table(import_table, ledger):
    import_table("Level,Symptom,Fix\nerror,disk full,prune\n\nerror,EPIPE,Retry\n", "t.csv")
    assert get_fixes(ledger) == {"disk full": "prune", "EPIPE": "Retry"}


def test_csv_rows_may_omit_trailing_cells(import_table, ledger):
    import_table("Date,Provider,Error,Fix,Owner\n2027-01-01,glm,429\n2027-01-02,kimi,EPIPE\n", "t.csv")
    assert get_fixes(ledger) == {"429": None, "EPIPE": None}


def test_csv_row_without_middle_cell_is_rejected(import_table, ledger):
    result = import_table("ID,Error,Fix,Source\nL-1,reload,run 4\nL-2,EPIPE,Retry,run 5\n", "t.csv", skip_invalid=True)
    assert [row.line for row in result.invalid] == [2]
    assert get_fixes(ledger) == {"EPIPE": "Retry"}


def test_csv_row_with_unquoted_line_break_is_rejected(import_table, ledger):
    table = "ID,Error,Fix,Source\nL-1,blank page\nChunkLoadError,reload,run 4\nL-2,EPIPE,Retry,run 5\n"
    result = import_table(table, "t.csv", skip_invalid=True)
    assert [row.line for row in result.invalid] == [2, 3]
    assert get_fixes(ledger) == {"EPIPE": "Retry"}


@pytest.mark.parametrize("separator", ["", "Run failures\n", "## Run failures\n", "\n"])
def test_adjacent_markdown_tables_use_their_own_headers(import_table, ledger, separator):
    tables = ["| Term | Meaning |\n|---|---|\n| ID | A number |\n", HEADER + LAST_ROW]
    tables.append("| Fix | Error |\n|---|---|\n| Retry | EPIPE |\n")
    result = import_table(separator.join(tables), "t.md")
    assert get_fixes(ledger) == {"disk full": "prune", "EPIPE": "Retry"}
    assert "Term, Meaning" in result.notices[0]


@pytest.mark.parametrize(
    ("row", "symptom", "fix"),
    [
        ("| 1 | 白屏\nChunkLoadError | 刷新,\n清缓存 | run 4 |", "白屏\nChunkLoadError", "刷新,\n清缓存"),
        ("| 1 | EPIPE | Run\n> npm ci | run 4 |", "EPIPE", "Run\n> npm ci"),
        ("| 1 | EPIPE |\nRetry | run 4 |", "EPIPE", "Retry"),
        ("| 1 | EPIPE\n| Retry | run 4 |", "EPIPE", "Retry"),
        ("| 1 | EPIPE | Retry | run\n4 |", "EPIPE", "Retry"),
        ("| 1 | EPIPE | Retry | run 4", "EPIPE", "Retry"),
        ("| 1 | EPIPE | Steps:\n\n- stop\n- start | run 4 |", "EPIPE", "Steps:\n\n- stop\n- start"),
        ("| 1 | EPIPE | Retry | run 4 |\n| - | - | - | - |", "EPIPE", "Retry"),
    ],
)
def test_wrapped_markdown_row_is_joined(import_table, ledger, row, symptom, fix):
    import_table(f"{HEADER}{row}\n{LAST_ROW}", "t.md")
    assert get_fixes(ledger) == {symptom: fix, "disk full": "prune"}


@pytest.mark.parametrize(
    "row", ["| 1 | Retry | run 4 |", "| 1 | EPIPE", "| 1 | a\nb | c | d | e |", "| 1 | a |\n| 2 | b |"]
)
def test_markdown_row_that_does_not_fit_header_is_rejected(import_table, ledger, row):
    result = import_table(f"{HEADER}{row}\n{LAST_ROW}", "t.md", skip_invalid=True)
    assert result.invalid[0].line == 3
    assert get_fixes(ledger) == {"disk full": "prune"}


def create_workbook(**sheets):
    workbook = Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def test_workbook_gives_same_errors_as_csv(import_table, ledger):
    workbook = create_workbook(
        tasks=[["Task", "Description"], [1, "Port it"]],
        january=[["Failures"], [], [None, "Date", "Error", "Fix"], [None, datetime(2026, 1, 25, 14, 5), 429, "Switch"]],
        february=[["Error", "Date", "Time"], ["额度不足", date(2026, 2, 3), time(9, 30)]],
    )
    result = import_table(workbook, "t.xlsx")
    assert get_fixes(ledger) == {"429": "Switch", "额度不足": None}
    assert "Task, Description" in result.notices[0]
    table = "Date,Error,Fix\n2026-01-25 14:05,429,Switch\n2026-02-03 09:30,额度不足,\n"
    assert import_table(table, "t.csv").added == 0


def test_vertically_merged_cell_applies_to_each_row(import_table, ledger):
    workbook = create_workbook(errors=[["Error", "Fix"], ["EPIPE", "Retry"], ["ECONNRESET"]])
    workbook["errors"].merge_cells("B2:B3")
    import_table(workbook, "t.xlsx")
    assert get_fixes(ledger) == {"EPIPE": "Retry", "ECONNRESET": "Retry"}


def test_sheet_over_cell_limit_is_rejected(import_table):
    workbook = create_workbook(errors=[["Error"], ["EPIPE"]])
    workbook["errors"]["Z400000"] = "x"
    with pytest.raises(InvalidInput, match="spans over"):
        import_table(workbook, "t.xlsx")


def test_invalid_workbook_row_is_reported_with_sheet_and_row_number(import_table):
    workbook = create_workbook(march=[["Failures"], ["Error", "Fix"], [None, "Retry"]])
    with pytest.raises(InvalidInput, match=r"t\.xlsx \[march\], line 3: The row has no symptom"):
        import_table(workbook, "t.xlsx")
