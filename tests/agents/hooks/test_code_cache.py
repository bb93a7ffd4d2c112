"""The code cache only saves time: the hook always runs the current source of its own installation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import error_ledger

PROGRAM = """
from error_ledger.agents.hooks.code_cache import CodeCache
with CodeCache():
    from error_ledger import sample
print(sample.VALUE, type(sample.__loader__).__name__)
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "original/error_ledger"
    shutil.copytree(Path(error_ledger.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "sample.py").write_text("VALUE = 1")
    return package


def import_sample(package, *options, **variables):
    # -S skips the .pth files, which can change the bytecode setting.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    command = [sys.executable, "-S", *options, "-c", PROGRAM]
    return subprocess.check_output(command, cwd=package.parent, env=environment | variables, text=True).strip()


def test_second_run_uses_the_cache_until_the_source_changes(package):
    assert import_sample(package) == "1 SourceFileLoader"
    assert import_sample(package) == "1 _CachedLoader"

    (package / "sample.py").write_text("VALUE = 22")

    assert import_sample(package) == "22 SourceFileLoader"
    assert import_sample(package) == "22 _CachedLoader"


def test_copied_installation_runs_its_own_source(package, tmp_path):
    import_sample(package)
    copy = shutil.copytree(package, tmp_path / "copy/error_ledger")
    (copy / "sample.py").write_text("VALUE = 22")

    assert import_sample(copy) == "22 SourceFileLoader"


def test_module_that_shadows_the_standard_library_is_not_cached(package, tmp_path):
    (package / "sample.py").write_text("from colorsys import __doc__; VALUE = __doc__.split()[0]")
    (tmp_path / "colorsys.py").write_text('"Shadowing module."')

    assert import_sample(package, PYTHONPATH=str(tmp_path)) == "Shadowing SourceFileLoader"
    assert import_sample(package) == "Conversion _CachedLoader"


@pytest.mark.parametrize("corrupt", [lambda data: b"", lambda data: data[:-9], lambda data: bytes(len(data))])
def test_corrupt_cache_is_replaced(package, corrupt):
    import_sample(package)
    [path] = package.rglob("*.modules")
    path.write_bytes(corrupt(path.read_bytes()))

    assert import_sample(package) == "1 SourceFileLoader"
    assert import_sample(package) == "1 _CachedLoader"


def test_installation_without_bytecode_gets_no_cache(package):
    assert import_sample(package, "-B") == "1 SourceFileLoader"
    assert not list(package.rglob("__pycache__"))
