"""The outcomes that a scan records for known fixes."""

import json

import pytest

from error_ledger import Ledger
from error_ledger.capture.scan import scan
from tests.support.commands import encode_jsonl, run_cli
from tests.support.scanning import read_ledger_lines
from tests.support.sessions import edit_file, fail_shell, run_shell, write_session

ERROR = "ModuleNotFoundError: No module named 'tabulate'"
FAILURE = fail_shell("python3 report.py", ERROR)
SETUP = run_shell("pip install tabulate")
SUCCESS = run_shell("python3 report.py")


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "errors.jsonl")


def scan_session(ledger, day, calls):
    path = write_session(ledger.path.parent, day, calls)
    scan(ledger, [path])
    return path


def learn_fix(ledger):
    for day in (1, 2):
        scan_session(ledger, day, [FAILURE, SETUP, SUCCESS])


def get_best_fix(ledger):
    return ledger.recall(ERROR)[0].fixes[0]


def list_outcomes(ledger):
    return [line["outcome"] for line in read_ledger_lines(ledger.path) if "outcome" in line]


def test_sessions_from_which_a_fix_is_learned_count_once(ledger):
    learn_fix(ledger)
    assert get_best_fix(ledger).origin == "learned"
    assert get_best_fix(ledger).worked == 2
    assert list_outcomes(ledger) == []


@pytest.mark.parametrize(
    "calls",
    [[FAILURE, SETUP, SUCCESS], [SETUP, SUCCESS], [run_shell("pip install tabulate && python3 report.py")]],
    ids=["after the failure", "before any failure", "on one line"],
)
def test_learned_fix_that_works_counts_once(ledger, calls):
    learn_fix(ledger)
    scan_session(ledger, 3, calls)
    scan_session(ledger, 3, [*calls, *calls])
    assert list_outcomes(ledger) == ["worked"]
    assert get_best_fix(ledger).worked == 3
    assert not any(entry.get("resolution") for entry in ledger.errors())


@pytest.mark.parametrize("calls", [[FAILURE, SETUP, FAILURE], [SETUP, FAILURE]])
def test_same_error_after_fix_counts_as_failed(ledger, calls):
    learn_fix(ledger)
    scan_session(ledger, 3, calls)
    assert get_best_fix(ledger).failed == 1
    assert get_best_fix(ledger).worked == 2


@pytest.mark.parametrize(
    "calls",
    [
        [FAILURE, SETUP],
        [SUCCESS],
        [FAILURE, FAILURE],
        [FAILURE, fail_shell("pip install tabulate", "ERROR: No space left on device"), FAILURE],
        [FAILURE, SETUP, fail_shell("python3 report.py", "PermissionError: [Errno 13] Permission denied: '/srv'")],
        [FAILURE, SETUP, edit_file("report.py"), SUCCESS],
        [FAILURE, run_shell("pip install tabulate2"), FAILURE],
    ],
    ids=["no retry", "no fix", "repeat", "fix failed to run", "other error", "other change", "other command"],
)
def test_ambiguous_session_counts_nothing(ledger, calls):
    learn_fix(ledger)
    scan_session(ledger, 3, calls)
    assert list_outcomes(ledger) == []


@pytest.mark.parametrize(
    ("text", "expected_outcomes"),
    [
        ("pip install tabulate", ["worked"]),
        ("Run `pip install tabulate`, then `python3 report.py` again.", ["worked"]),
        ("The package is missing: run pip install tabulate first.", ["worked"]),
        ("Do not run pip install tabulate. Use uv sync.", []),
        ("python3 -m venv .venv && pip install tabulate", []),
        ("pip install tabulate --user", []),
    ],
)
@pytest.mark.parametrize("source", ["scan", "record"])
def test_authored_fix_counts_if_all_its_commands_ran(ledger, text, expected_outcomes, source):
    if source == "scan":
        scan_session(ledger, 1, [FAILURE])
        ledger.resolve(next(ledger.errors())["error_id"], text)
    else:
        ledger.record(f"report failed: {ERROR}", resolution=text)
    scan_session(ledger, 2, [FAILURE, SETUP, SUCCESS])
    assert list_outcomes(ledger) == expected_outcomes
    assert ledger.find_known_fix(ERROR).fixes[0].worked == 1 + len(expected_outcomes)


def test_changed_command_is_scored(ledger):
    failure = fail_shell("npm install", "npm error ERESOLVE unable to resolve dependency tree")
    scan_session(ledger, 1, [failure])
    ledger.resolve(next(ledger.errors())["error_id"], "Use npm install --legacy-peer-deps")
    scan_session(ledger, 2, [failure, run_shell("npm install --legacy-peer-deps")])
    scan_session(ledger, 3, [failure, failure._replace(parameters={"command": "npm install --legacy-peer-deps"})])
    scan_session(ledger, 4, [failure, failure])
    assert list_outcomes(ledger) == ["worked", "failed"]


def test_fix_that_session_reported_itself_is_not_counted_again(ledger):
    scan_session(ledger, 1, [FAILURE])
    ledger.resolve(next(ledger.errors())["error_id"], "pip install tabulate")
    scan_session(ledger, 1, [FAILURE, SETUP, SUCCESS])
    assert get_best_fix(ledger).worked == 1


@pytest.mark.parametrize("calls", [[FAILURE, SETUP, FAILURE], [SETUP, SUCCESS]])
def test_two_machines_count_one_session_once(tmp_path, ledger, calls):
    (tmp_path / "other").mkdir()
    other_ledger = Ledger(tmp_path / "other" / "errors.jsonl")
    for each_ledger in (ledger, other_ledger):
        learn_fix(each_ledger)
        scan_session(each_ledger, 3, calls)
    ledger.add_entries(read_ledger_lines(other_ledger.path))
    assert len(list_outcomes(ledger)) == 1
    assert get_best_fix(ledger).worked + get_best_fix(ledger).failed == 3


def test_run_and_later_scan_count_one_session_once(tmp_path, ledger):
    learn_fix(ledger)
    transcript_path = write_session(tmp_path, 3, [FAILURE, SETUP, FAILURE])
    rows = map(json.loads, transcript_path.read_text().splitlines()[1:])
    events = [
        {"type": "system", "subtype": "init"},
        *[{"type": row["type"], "message": row["message"]} for row in rows],
        {"type": "result", "subtype": "success", "result": "Done."},
    ]
    (tmp_path / "stdout").write_bytes(encode_jsonl(*[event | {"session_id": "session-3"} for event in events]))
    run_cli("run", "--ledger", ledger.path, "--", "cat", tmp_path / "stdout")
    assert list_outcomes(ledger) == ["failed"]
    scan(ledger, [transcript_path])
    assert list_outcomes(ledger) == ["failed"]


def test_dry_run_records_no_outcome(ledger):
    learn_fix(ledger)
    scan(ledger, [write_session(ledger.path.parent, 3, [SETUP, SUCCESS])], dry_run=True)
    assert list_outcomes(ledger) == []
