import pytest

from error_ledger.utils.pattern_set import PatternSet

PATTERNS = PatternSet(
    patterns={"exit": r"exit \d+$", ("lost", "closed"): r"connection (?:lost|closed)"},
    phrases=("no space",),
    prefixes=("fatal: ",),
)


@pytest.mark.parametrize("text", ["exit 3", "connection lost", "connection closed", "has no space", "fatal: bad ref"])
def test_each_kind_of_alternative_matches(text):
    assert PATTERNS.matches_text(text)


@pytest.mark.parametrize("text", ["", "exit now", "lost", "not fatal: retrying"])
def test_a_keyword_alone_does_not_match(text):
    assert not PATTERNS.matches_text(text)
