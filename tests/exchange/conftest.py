import pytest

from error_ledger import Ledger
from error_ledger.exchange.importing import import_files
from error_ledger.exchange.options import parse_options


@pytest.fixture
def ledger(tmp_path):
    """A ledger whose directory does not exist yet."""
    return Ledger(tmp_path / "ledger" / "errors.jsonl")


@pytest.fixture
def import_table(tmp_path, ledger):
    """A function that saves text, bytes or a workbook as a file, and imports it into `ledger`."""

    def save_and_import(content, name="table.csv", *, skip_invalid=False, dry_run=False, **options):
        path = tmp_path / name
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            content.save(path)
        return import_files(ledger, [path], parse_options(**options), skip_invalid=skip_invalid, dry_run=dry_run)

    return save_and_import
