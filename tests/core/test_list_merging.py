import copy

from error_ledger.core.fold import fold_lines
from tests.support.commands import create_error_line, create_update_line


def test_extending_updates_append_only_missing_items_and_do_not_modify_lines():
    lines = [
        create_error_line("E1", "failed", resolution_status="unresolved", evidence=["a"], notes=[{"x": 1, "y": [2]}]),
        create_update_line("E1", 1, extends=True, evidence=["b", "a"], notes=[{"y": [2], "x": 1}, {"x": 2}]),
        create_update_line("E1", 2, evidence=["c"]),
        create_update_line("E1", 3, extends=True, evidence=["a", "c"]),
        create_update_line("E1", 4, extends=True, evidence=["a", "d"]),
    ]
    original_lines = copy.deepcopy(lines)
    [error] = fold_lines(lines)
    assert error.entry["evidence"] == ["c", "a", "d"]
    assert error.entry["notes"] == [{"x": 1, "y": [2]}, {"x": 2}]
    assert lines == original_lines


def test_update_cannot_set_a_list_that_only_an_error_line_may_have():
    [error] = fold_lines([create_error_line("E1"), create_update_line("E1", 1, earlier_receipts={})])
    assert "earlier_receipts" not in error.entry
