"""An error in forked or previously scanned history counts once."""

import json
import shutil
import sqlite3
from contextlib import closing
from itertools import permutations

import pytest

from error_ledger import Ledger
from error_ledger.capture.scan import scan
from tests.recordings.replay import restore_history
from tests.support.scanning import read_ledger_lines, scan_entries
from tests.support.transcript_rows import (
    MISSING_PROGRAM_OUTPUT,
    create_answer_row,
    create_failure_rows,
    create_user_row,
    write_claude_session,
    write_codex_rollout,
)

SHARED_ROWS = [create_user_row(), *create_failure_rows(), create_answer_row()]


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger/errors.jsonl")


def get_sessions(ledger):
    return [entry["session"] for entry in ledger.errors()]


@pytest.mark.parametrize("shares_directory", [True, False])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_forks_count_once_in_any_scan_order(tmp_path, ledger, order, shares_directory):
    own_rows = [[], create_failure_rows("taxctl"), create_failure_rows("mailctl")]
    for index in order:
        directory = tmp_path / ("history" if shares_directory else f"history-{index}")
        scan(ledger, [write_claude_session(directory / f"session-{index}.jsonl", SHARED_ROWS + own_rows[index])])
    assert len(get_sessions(ledger)) == 3
    assert len(set(get_sessions(ledger))) == 1


@pytest.mark.parametrize("dry_run", [True, False])
def test_forks_count_once_in_one_scan(tmp_path, ledger, dry_run):
    for name in ("a/parent", "a/fork", "b/moved"):
        write_claude_session(tmp_path / f"history/{name}.jsonl", SHARED_ROWS)
    assert scan(ledger, [tmp_path / "history"], dry_run=dry_run).added == 1


def test_branch_has_the_session_of_its_missing_parent(tmp_path):
    rows = [row | {"forkedFrom": {"sessionId": "parent"}} for row in SHARED_ROWS]
    (entry,) = scan_entries(write_claude_session(tmp_path / "branch.jsonl", rows))
    assert entry["session"] == "parent"


def test_simultaneous_sessions_count_separately(tmp_path, ledger):
    for name in ("first", "second"):
        scan(ledger, [write_claude_session(tmp_path / f"{name}.jsonl", SHARED_ROWS, uuid_prefix=name)])
    assert sorted(get_sessions(ledger)) == ["first", "second"]


def test_codex_fork_has_its_parents_session_and_stated_remote(tmp_path):
    call = ("exec_command", {"cmd": "shopctl up"}, f"Process exited with code 127\nOutput:\n{MISSING_PROGRAM_OUTPUT}")
    git = {"repository_url": "https://user:secret@example.test/acme/shop.git"}
    (entry,) = scan_entries(write_codex_rollout(tmp_path / "fork.jsonl", [call], forked_from_id="parent", git=git))
    assert entry["session"] == "parent"
    assert entry["project"] == "example.test/acme/shop"


def test_opencode_fork_counts_once(tmp_path, ledger):
    (path,) = restore_history(tmp_path, "opencode", "login")
    with closing(sqlite3.connect(path)) as database, database:
        (parent,) = database.execute("SELECT id FROM session").fetchone()
        for table, changes in {
            "session": "id = 'ses_0', time_created = time_created + 60000",
            "message": "id = id || '-copy', session_id = 'ses_0'",
            "part": "id = id || '-copy', message_id = message_id || '-copy', session_id = 'ses_0'",
        }.items():
            database.executescript(
                f"CREATE TEMP TABLE copy AS SELECT * FROM {table}; UPDATE copy SET {changes};"
                f" INSERT INTO {table} SELECT * FROM copy; DROP TABLE copy"
            )
    scan(ledger, [path])
    assert get_sessions(ledger) == [parent]


def test_kimi_fork_counts_once(tmp_path, ledger):
    restore_history(tmp_path, "kimi", "login")
    (parent,) = tmp_path.glob(".kimi-code/sessions/*/session_*")
    state_path = shutil.copytree(parent, parent.with_name("session_0")) / "state.json"
    state_path.write_text(json.dumps(json.loads(state_path.read_text()) | {"forkedFrom": parent.name}))
    scan(ledger, [parent.parent])
    assert get_sessions(ledger) == [parent.name]


@pytest.mark.parametrize("error_id", [None, "ERR-K-0000000000000000"])
def test_entry_of_the_previous_release_gains_fields_once(tmp_path, ledger, error_id):
    path = write_claude_session(tmp_path / "history/session.jsonl", SHARED_ROWS)
    (line,) = scan_entries(path)
    old_line = {name: line[name] for name in line.keys() - {"session", "project", "event_id", "command", "tool"}}
    old_line |= {"error_id": error_id or line["error_id"], "what": "Starting\n" + line["what"]}
    ledger.add_entries([old_line])
    assert scan(ledger, [path]).added == 0
    (entry,) = ledger.errors()
    assert entry["session"] == "session"
    assert entry["what"] == old_line["what"]
    for _ in range(5):
        path.touch()
        scan(ledger, [path])
    assert len(read_ledger_lines(ledger.path)) == 2


def test_error_that_a_hook_recorded_in_a_fork_gets_the_parents_session(tmp_path, ledger):
    path = write_claude_session(tmp_path / "history/fork.jsonl", SHARED_ROWS + create_failure_rows("taxctl"))
    line = scan_entries(path)[1]
    ledger.add_entries([{name: line[name] for name in line.keys() - {"event_id", "evidence"}} | {"source": "hook"}])
    write_claude_session(tmp_path / "history/parent.jsonl", SHARED_ROWS)
    scan(ledger, [path.parent])
    assert get_sessions(ledger) == ["parent", "parent"]
