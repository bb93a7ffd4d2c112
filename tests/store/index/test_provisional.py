import pytest

from error_ledger.reports.retro import retro

USAGE_ERROR = "frob: unrecognized option '--colour'"
FIELDS = {"category": "tool_failure", "signal_source": "http_hard", "provider": "kimi", "run_id": "r1"}
FILTERS = [{}, {"provider": "kimi"}, {"run_id": "r1"}, {"since": "1d"}, {"keyword": "r"}]


def record_usage_error(ledger, session):
    return ledger.record(USAGE_ERROR, **FIELDS, session=session, provisional=True).error_id


def assert_listed_count(ledger, expected):
    for filters in FILTERS:
        result = ledger.query(limit=99, **filters)
        assert result.total == expected
        assert len(result.errors) == expected
        for by in ("provider", "model", "recurrence"):
            report = retro(ledger, by, **filters).as_json()
            assert sum(group["count"] for group in report["groups"]) == expected


def test_provisional_error_is_recalled_and_exported_but_not_listed(ledger):
    record_usage_error(ledger, "a")
    ledger.record("write error: no space left on device", **FIELDS, session="a")
    record_usage_error(ledger, "a")
    assert_listed_count(ledger, 1)
    assert ledger.recall(USAGE_ERROR)[0].verdict == "same"
    assert ledger.query(USAGE_ERROR, provider="kimi").problems[0].count == 2
    assert len(list(ledger.errors())) == 3


@pytest.mark.parametrize("read_between_writes", [False, True])
def test_second_session_lists_the_errors_until_it_is_retracted(ledger, read_between_writes):
    record_usage_error(ledger, "a")
    if read_between_writes:
        assert_listed_count(ledger, 0)
    error_id = record_usage_error(ledger, "b")
    assert_listed_count(ledger, 2)
    ledger.amend(error_id, retracted=True)
    assert_listed_count(ledger, 0)


def test_only_an_authored_fix_lists_the_errors(ledger):
    record_usage_error(ledger, "a")
    error_id = record_usage_error(ledger, "a")
    ledger.resolve(error_id, "Retry", automatic=True)
    assert_listed_count(ledger, 0)
    ledger.resolve(error_id, "Use --color")
    assert_listed_count(ledger, 2)
