"""Tests of the `[[rules]]` in config.toml."""

import pytest

from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.rules.user_rules import parse_user_rules
from error_ledger.exceptions import InvalidInput

RULE = {"contains": "pool drained", "category": "provider_quota"}


def test_user_rule_outranks_vendor_code():
    rules = parse_user_rules(
        [RULE | {"id": "pool", "action": "switch-model", "provider": "corp", "advice": "Ask ops."}]
    )
    diagnosis = diagnose('{"code":"1113"} Pool\n  DRAINED', rules=rules)
    assert diagnosis.rule == "pool"
    assert diagnosis.cause == "pool"
    assert diagnosis.action == "switch_model"
    assert diagnosis.provider == "corp"
    assert diagnosis.advice == "Ask ops."
    assert diagnosis.confirm is None


def test_rule_inherits_fields_of_builtin_cause():
    diagnosis = diagnose("E77", rules=parse_user_rules([{"any": ["e77", "e78"], "cause": "empty_balance"}]))
    assert diagnosis.category == "provider_quota"
    assert diagnosis.action == "pay"
    assert diagnose("^C x", rules=parse_user_rules([{"contains": "^C", "cause": "cancelled"}])).cancelled


def test_contains_any_and_unless_combine():
    rules = parse_user_rules([RULE | {"contains": ["a1", "b2"], "any": ["c3", "队列"], "unless": "d4"}])
    assert diagnose("a1 b2 队列", rules=rules).rule == "rule_1"
    assert diagnose("a1 c3", rules=rules).rule is None
    assert diagnose("a1 b2", rules=rules).rule is None
    assert diagnose("a1 b2 c3 d4", rules=rules).rule is None


def test_provider_rule_is_skipped_for_other_providers():
    rules = parse_user_rules([RULE | {"provider": "Corp"}])
    assert diagnose("pool drained", provider="corp", rules=rules).rule == "rule_1"
    assert diagnose("pool drained", provider="kimi", rules=rules).rule is None


def test_phrases_are_literal():
    rules = parse_user_rules([RULE | {"contains": "(a+)+$"}])
    assert diagnose("a" * 50, rules=rules).rule is None
    assert diagnose("bad (a+)+$", rules=rules).rule == "rule_1"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (RULE, r"\[\[rules\]\]"),
        ([RULE] * 201, "limit is 200"),
        ([RULE | {"regex": "a.*"}], "literal phrases"),
        ([RULE, RULE | {"id": "x", "advise": "y"}], r"Rule 2 \(x\): 'advise' is not a key"),
        ([RULE | {"category": "quota"}], "Did you mean provider_quota"),
        ([{"contains": "x"}], "or set a category"),
        ([{"category": "environment", "unless": "x"}], "Set contains"),
        ([RULE | {"contains": 429}], "contains must be a non-empty string"),
        ([RULE | {"contains": " "}], "contains must be a non-empty string"),
        ([RULE | {"contains": "x" * 501}], "longer than 500"),
        ([RULE | {"any": ["x"] * 11}], "limit is 10"),
        ([RULE | {"example": "all is well"}], "its own example"),
        ([RULE | {"id": "a"}] * 2, "earlier rule"),
    ],
)
def test_invalid_rule_raises_with_reason(tables, message):
    with pytest.raises(InvalidInput, match=message):
        parse_user_rules(tables)
