"""A table's own `source` column does not prevent an edited row from updating its error."""

from tests.support.commands import run_cli


def test_edited_row_with_python_as_its_source_updates_the_error(ledger, tmp_path):
    table, header = tmp_path / "errors.csv", "date,what,source,fix,provider\n"
    for cells in (",", "Restart it,kimi"):
        table.write_text(f"{header}2027-01-02 09:00,job stalled badly,python,{cells}\n")
        run_cli("import", "--ledger", str(ledger.path), str(table))
    assert [entry.get("resolution") for entry in ledger.errors()] == ["Restart it"]
