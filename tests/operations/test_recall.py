import pytest

from error_ledger.exceptions import InvalidInput
from tests.support.commands import create_error_line

ERROR_TEXT = "upload failed: checksum mismatch in the archive"


def test_find_known_fix_returns_same_problem_among_unfixed_ones(ledger):
    ledger.add_entries([create_error_line("fixed", ERROR_TEXT, recurrence="fixed", resolution="resend")])
    ledger.add_entries([create_error_line(f"E{index}", ERROR_TEXT, recurrence=f"p{index}") for index in range(10)])
    assert ledger.find_known_fix(ERROR_TEXT).fix == "resend"
    assert ledger.find_known_fix("No space left on device") is None


def test_find_known_fix_returns_unfixed_problem_only_if_predicate_accepts_it(ledger):
    ledger.add_entries([create_error_line("E1", ERROR_TEXT, recurrence="upload")])
    assert ledger.find_known_fix(ERROR_TEXT) is None
    assert ledger.find_known_fix(ERROR_TEXT, is_usable=lambda problem: problem.count == 1).recurrence == "upload"


@pytest.mark.parametrize(
    ("first_context", "second_context"),
    [
        ({"tool": "Bash", "command": "kubectl get pods"}, {"tool": "Bash", "command": "helm list"}),
        ({"tool": "mcp__linear__search"}, {"tool": "mcp__notion__search"}),
        (
            {"tool": "Bash", "command": "curl -f https://ci.example.test/a"},
            {"tool": "Bash", "command": "curl -f https://wiki.example.test/a"},
        ),
    ],
)
def test_refusal_fix_applies_only_to_its_origin(ledger, first_context, second_context):
    text = "error: 401 Unauthorized"
    ledger.add_entries([create_error_line("E1", text, **first_context)])
    ledger.add_entries([create_error_line("E2", text, resolution="log in", **second_context)])
    assert ledger.find_known_fix(text, **first_context) is None
    assert ledger.find_known_fix(text, **second_context).fix == "log in"
    assert ledger.query(text, **second_context).problems[0].verdict == "same"


def test_credential_fix_applies_only_to_its_provider(ledger):
    text = "401 authentication_error: invalid x-api-key"
    ledger.add_entries([create_error_line("E1", text, provider="kimi", resolution="rotate the key")])
    assert ledger.recall(text, provider="kimi")[0].verdict == "same"
    assert ledger.recall(text, provider="deepseek")[0].verdict == "similar"


def test_similar_problem_with_fix_is_listed_beside_many_unfixed_copies(ledger):
    text = "shard upload to the mirror failed: checksum mismatch in the archive manifest, HTTP {}"
    ledger.add_entries([create_error_line("fixed", text.format(502), resolution="resend")])
    ledger.add_entries([create_error_line(f"E{index}", text.format(409), recurrence=f"p{index}") for index in range(9)])
    assert [problem.fix for problem in ledger.recall(text.format(409))] == [None, None, "resend"]
    assert ledger.query(text.format(409), limit=2).problems[1].fix == "resend"


def test_query_rejects_context_without_text(ledger):
    with pytest.raises(InvalidInput, match="Pass the text"):
        ledger.query(command="helm list")
