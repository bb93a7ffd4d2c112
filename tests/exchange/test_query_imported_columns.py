from error_ledger import Ledger
from error_ledger.exchange.importing import import_files


def test_query_text_searches_imported_extra_columns(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("Error,Fix,Notes\nblank page,reload,seen after the gateway migration\ndisk full,prune,nightly\n")
    ledger = Ledger(tmp_path / "errors.jsonl")
    import_files(ledger, [table])
    (problem,) = ledger.query("gateway migration").problems
    assert problem.fix == "reload"
    assert problem.verdict == "similar"
