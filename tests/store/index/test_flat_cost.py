"""Query cost, counted in SQLite VM instructions instead of time, so that a table scan fails deterministically."""

import sqlite3

import pytest

from benchmarks.ledgers import MOST_FREQUENT_PROBLEM, generate_ledger
from error_ledger import Ledger
from error_ledger.store.index.fix_queries import has_written_fixes, list_oldest_attempt_error_ids
from tests.support.commands import QUOTA_FIELDS, append_bytes, create_error_line, encode_jsonl

LEARNED_ERROR = "the quokka linker rejected the manifest"
HINTED_ERROR = "no narwhal profile is configured"


def write_and_query(ledger):
    error_id = ledger.record(
        "gateway refused the upload", **QUOTA_FIELDS, recurrence=MOST_FREQUENT_PROBLEM, key="k"
    ).error_id
    ledger.resolve(error_id, "Resend")
    ledger.report(error_id, "failed")
    ledger.record("gateway refused the upload", **QUOTA_FIELDS)
    ledger.query(recurrence=MOST_FREQUENT_PROBLEM)


def record_hint_and_find_fix(ledger):
    ledger.record(LEARNED_ERROR, **QUOTA_FIELDS, session="new", project="p0", hint=["make", "# changed: added a flag"])
    for project in ("p0", "unrelated"):
        ledger.find_known_fix(LEARNED_ERROR, project=project)


def append_hints(path, count):
    """Append errors of one problem whose hints agree, and of another whose hints all differ."""
    lines = []
    for number in range(count):
        fields = {"ts": f"2026-01-01T00:00:00.{number:06}Z", "session": f"s{number}", "project": f"p{number % 2}"}
        agreeing_hint = [f"make target{number}", "# changed: added a flag"]
        lines.append(create_error_line(f"A{number}", LEARNED_ERROR, hint=agreeing_hint, **fields))
        lines.append(create_error_line(f"B{number}", HINTED_ERROR, hint=[f"make target{number}"], **fields))
    append_bytes(path, encode_jsonl(*lines))


def list_oldest_attempts(ledger):
    problem = ledger.find_known_fix(LEARNED_ERROR)
    ledger.store.read_index(has_written_fixes)
    ledger.store.read_index(lambda reader: list_oldest_attempt_error_ids(reader, problem.key, problem.fixes[0].id, 10))


OPERATIONS = {
    "fix scoring": list_oldest_attempts,
    "learned fix": record_hint_and_find_fix,
    "best hint": lambda ledger: ledger.find_known_fix(HINTED_ERROR, project="p0"),
    "context": lambda ledger: ledger.get_context("p0"),
    "write then query": write_and_query,
    "by recurrence": lambda ledger: ledger.query(recurrence=MOST_FREQUENT_PROBLEM),
    "by category and provider": lambda ledger: ledger.query(category="provider_quota", provider="kimi", limit=1),
    "by run": lambda ledger: ledger.query(run_id="r00003"),
    "by context": lambda ledger: [
        ledger.query(**{name: "absent"}) for name in ("chain_step", "client", "model", "task_id", "project")
    ],
    "by text": lambda ledger: ledger.recall("the wombat declined to negotiate"),
    "problem list": lambda ledger: ledger.problems(state="all", limit=3),
    "review queue": lambda ledger: ledger.get_review_queue(limit=3),
    "mute then show": lambda ledger: ledger.show(ledger.mute_problems(MOST_FREQUENT_PROBLEM)[0].problem_id),
    "similar names": lambda ledger: ledger.query(recurrence="problme_1"),
}


@pytest.fixture(scope="module")
def ledger_paths(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("flat") / "errors.jsonl" for _ in range(2)]
    for path, entry_count in zip(paths, (2000, 16_000), strict=True):
        generate_ledger(path, entry_count, "updates")
        append_hints(path, entry_count // 10)
    return paths


@pytest.mark.parametrize("operation", OPERATIONS)
def test_eight_times_the_entries_cost_less_than_three_times_the_instructions(ledger_paths, monkeypatch, operation):
    connect, instructions = sqlite3.connect, []

    def connect_with_counter(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: instructions.append(1), 1)
        return db

    def count_instructions(path):
        Ledger(path).query()
        instructions.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", connect_with_counter)
            OPERATIONS[operation](Ledger(path))
        return len(instructions)

    small_cost, large_cost = map(count_instructions, ledger_paths)
    assert large_cost < 3 * small_cost
