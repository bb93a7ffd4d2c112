import pytest

from error_ledger import Ledger
from tests.support.commands import run_git


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    """Create temporary files under `tmp_path`, where tests search for leaked text."""
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "TMPDIR").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "TMPDIR"))


@pytest.fixture
def workspace(tmp_path):
    """A workspace ledger with a backup."""
    run_git("init", "project")
    return Ledger.init(tmp_path / "project", notify=lambda message: None)
