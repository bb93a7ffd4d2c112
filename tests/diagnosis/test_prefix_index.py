"""The stored prefix index only saves time: it never changes a diagnosis."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import error_ledger

STORE_INDEX = """
from error_ledger.diagnosis.rules.loader import PREFIX_INDEX_PATH, encode_prefix_index
with open(PREFIX_INDEX_PATH, "wb") as file:
    file.write(encode_prefix_index())
"""
NEW_RULE = """
[wombat_strike] tool_failure fix_request running
advice: Negotiate.
confirm: Ask again.
keywords: wombat
- code: wombat declined
  > The wombat declined
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the package, with a current index."""
    package = tmp_path / "error_ledger"
    shutil.copytree(Path(error_ledger.__file__).parent, package)
    run_python(package, STORE_INDEX)
    return package


def run_python(package, program):
    return subprocess.check_output([sys.executable, "-c", program], cwd=package.parent, text=True).strip()


def get_cause(package, text):
    return run_python(package, f"from error_ledger import diagnose; print(diagnose({text!r}).cause)")


def test_current_index_is_used(package):
    program = """
from error_ledger.diagnosis.rules import loader
del loader._encode_index_section
print(*{rule.cause.name for rule in loader.get_candidate_rules(["unrelated", "histories"])})
"""
    assert "git_unrelated_histories" in run_python(package, program).split()


def test_rule_added_after_the_index_was_stored_matches(package):
    with (package / "diagnosis/rules/tool_git.rules").open("a") as file:
        file.write(NEW_RULE)

    assert get_cause(package, "Error: the wombat declined") == "wombat_strike"


@pytest.mark.parametrize("retained_bytes", [0, 1000, None])
def test_truncated_or_missing_index_is_ignored(package, retained_bytes):
    path = package / "diagnosis/rule_prefixes.bin"
    if retained_bytes is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:retained_bytes])

    assert get_cause(package, "fatal: refusing to merge unrelated histories") == "git_unrelated_histories"
