"""Consistency tests of the built-in rules and causes."""

from importlib.resources import files

import pytest

from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.extractors.subject import find_subject
from error_ledger.diagnosis.features.normalization import tokenize_words
from error_ledger.diagnosis.rules.loader import CAUSES, get_candidate_rules, load_all_rules
from error_ledger.diagnosis.rules.models import RANKS
from error_ledger.schema import ACTIONS, CATEGORIES, STAGES

RULES = load_all_rules()
GUESS_RANKS = (RANKS["hint"], RANKS["topic"])


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_rule_is_selected_for_its_example(rule):
    diagnosis = diagnose(rule.example)
    assert diagnosis.rule == rule.id, diagnosis.reason
    assert diagnosis.cause == rule.cause.name, diagnosis.reason


def test_every_phrase_is_in_normalized_form():
    phrases = {
        phrase
        for rule in RULES
        for phrase_groups, _ in rule.terms
        for alternatives in phrase_groups
        for phrase in alternatives
    }
    assert [phrase for phrase in phrases if " ".join(tokenize_words(phrase)) != phrase.strip()] == []


def test_prefix_index_returns_rule_for_each_first_phrase():
    def build_words_around(phrase):
        is_prefix = phrase[0] == " " != phrase[-1]
        return ["the", *(phrase + "x" * is_prefix).split(), "end"]

    unindexed = [
        (rule.id, phrase)
        for rule in RULES
        if rule.rank != RANKS["origin"]
        for phrase in rule.terms[0][0][0]
        if rule.terms[0][1]
        or rule not in get_candidate_rules(build_words_around(phrase), guessing=rule.rank in GUESS_RANKS)
    ]
    assert unindexed == []


def test_every_cause_has_valid_fields_and_a_rule():
    for cause in CAUSES.values():
        if cause.name not in ("cancelled", "code_bug"):
            assert cause.category in CATEGORIES, cause.name
            assert cause.action in ACTIONS, cause.name
            assert cause.stage in STAGES, cause.name
        assert cause.advice.endswith("."), cause.name
        assert cause.confirm.endswith("."), cause.name
        assert cause.keywords[0].isascii(), cause.name
        assert not cause.keywords.isascii(), f"{cause.name} has no Chinese keywords"
        assert cause.tool_cause is None or CAUSES[cause.tool_cause].category == "tool_failure"
        assert cause.subject is None or find_subject(cause.subject, "") is None
    assert {rule.cause.name for rule in RULES} == set(CAUSES)


def test_no_cause_is_defined_twice():
    texts = [
        file.read_text("utf-8")
        for file in files("error_ledger.diagnosis.rules.loader").iterdir()
        if ".rules" in file.name
    ]
    assert sum(line.startswith("[") for text in texts for line in text.split("\n")) == len(CAUSES)
