from error_ledger.exchange.sync import sync
from tests.support.commands import QUOTA_FIELDS

TEXTS = ("the wombat declined to negotiate", "gateway refused the upload", "planner lost its queue")


def test_decisions_on_two_machines_converge(remote, first_ledger, second_ledger):
    def exchange_lines():
        for ledger in (first_ledger, second_ledger, first_ledger):
            sync(ledger, remote.url)
        assert first_ledger.problems(state="all").as_json() == second_ledger.problems(state="all").as_json()

    for index, what in enumerate(TEXTS):
        first_ledger.record(what, **QUOTA_FIELDS, recurrence=f"name_{index}", resolution=f"Fix {index}")
    exchange_lines()
    first_ledger.merge_problems(["name_0", "name_1"])
    second_ledger.mute_problems("name_1")
    second_ledger.retire_fix("name_2")
    exchange_lines()
    assert first_ledger.problems().states == {"open": 1, "fixed": 0, "muted": 1}
    second_ledger.unmerge_problems("name_1")
    exchange_lines()
    assert first_ledger.problems().states == {"open": 1, "fixed": 1, "muted": 1}
