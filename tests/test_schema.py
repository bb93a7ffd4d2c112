"""The static types equal the schema's tables, and mypy enforces them."""

import re
import subprocess
import sys
from typing import get_args

import pytest

from error_ledger import schema
from error_ledger.core import entries
from error_ledger.core.arguments import FieldArguments
from error_ledger.core.filters import FilterArguments, Filters


@pytest.mark.parametrize(
    ("alias", "table"),
    [
        (schema.Category, schema.CATEGORIES),
        (schema.SignalSource, schema.SIGNAL_SOURCES),
        (schema.ResolutionStatus, schema.RESOLUTION_STATUSES),
        (schema.Action, schema.ACTIONS),
        (schema.Stage, schema.STAGES),
        (schema.Classifier, schema.CLASSIFIERS),
        (schema.FixOutcome, schema.OUTCOMES),
        (entries.LineKind, schema.LINE_SCHEMAS),
    ],
)
def test_literal_alias_equals_its_table(alias, table):
    assert set(get_args(alias.__value__)) == set(table)


@pytest.mark.parametrize(
    ("typed_dict", "field_names"),
    [
        (entries.ErrorFields, schema.ERROR_FIELDS),
        (FieldArguments, schema.ERROR_FIELDS),
        (FilterArguments, Filters._fields),
        (entries.ErrorEntry, schema.LINE_SCHEMAS["error"].fields),
        # UpdateLine inherits from ErrorEntry, so that an update can be passed where an entry is expected.
        (entries.UpdateLine, [*schema.LINE_SCHEMAS["update"].fields, "earlier_receipts"]),
        (entries.AliasLine, schema.LINE_SCHEMAS["alias"].fields),
        (entries.PurgeLine, schema.LINE_SCHEMAS["purge"].fields),
    ],
)
def test_typed_dict_has_the_fields_of_its_table(typed_dict, field_names):
    assert typed_dict.__optional_keys__ == set(field_names)


def test_mypy_rejects_misspelled_categories_fields_and_filters(tmp_path, pytestconfig, monkeypatch):
    lines = [
        "from error_ledger import Ledger",
        'entry = Ledger().record("x", category="provider_quota", evidence="a.log:1").entry',
        'Ledger().query(category="provider_quota", run_id=entry["run_id"])',
        'Ledger().record("x", category="provider_quote")  # invalid',
        'Ledger().record("x", evidense="a.log:1")  # invalid',
        'Ledger().query(categry="provider_quota")  # invalid',
        'entry["resolutoin"]  # invalid',
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    monkeypatch.setenv("MYPYPATH", str(pytestconfig.rootpath / "tools"))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages", "program.py"]
    stdout = subprocess.run(command, capture_output=True, text=True).stdout
    reported_lines = {lines[int(number) - 1] for number in re.findall(r"^program.py:(\d+): error", stdout, re.M)}
    assert reported_lines == {line for line in lines if line.endswith("# invalid")}, stdout
