"""The review queue, and `problems review` in a pseudo-terminal."""

import random

import pytest
from rich.cells import cell_len

from error_ledger import Ledger
from error_ledger.agents.mcp.tools import handle_resolve
from error_ledger.core.audience import Audience
from error_ledger.exceptions import InvalidInput
from tests.support.commands import run_cli, run_cli_json
from tests.support.terminal import TerminalProcess

PROJECT = "example.invalid/team/app"
MODULE_ERROR = "ModuleNotFoundError: No module named 'tabulate'"
SAFE_HINT = ["uv run python report.py", "# changed: added `uv run`"]
PERMISSION_ERROR = "mkdir: cannot create directory '/opt/cache': Permission denied"
DANGEROUS_HINT = ["sudo mkdir /opt/cache", "# changed: added `sudo`"]
PORT_ERRORS = ("listen EADDRINUSE: address already in use :::3000", "Error: port 3000: address already in use")
OPEN_ERROR = "The planner lost its queue"
LINE_PROMPT = "cancel): "
CLEAR_LINE = "\x15"


def record_errors(ledger, what, count=1, **fields):
    return [ledger.record(what, session=f"s{index}", project=PROJECT, **fields).error_id for index in range(count)]


def list_kinds(ledger):
    return [item.kind for item in ledger.get_review_queue()]


@pytest.fixture
def backlog(ledger):
    record_errors(ledger, OPEN_ERROR, 9, category="orchestration")
    record_errors(ledger, MODULE_ERROR, 3, hint=SAFE_HINT)
    record_errors(ledger, PERMISSION_ERROR, hint=DANGEROUS_HINT)
    record_errors(ledger, PORT_ERRORS[0], 4)
    record_errors(ledger, PORT_ERRORS[1], 2)


@pytest.mark.usefixtures("backlog")
def test_json_queue_is_ordered_and_withholds_a_step_that_needs_review():
    guarded, unguarded = (run_cli_json("problems", "review", *flags) for flags in ((), ("--unreviewed",)))
    for queue in (guarded, unguarded):
        assert [item["kind"] for item in queue["items"]] == ["hint", "learned_fix", "duplicate", *["open"] * 3]
        assert [item["error_count"] for item in queue["items"]] == [1, 3, 6, 9, 4, 2]
        assert queue["items"][0]["suggestion"]["requires_review"] is True
    assert "sudo" not in str(guarded)
    assert unguarded["items"][0]["suggestion"]["text"] == "\n".join(DANGEROUS_HINT)


@pytest.mark.usefixtures("backlog")
def test_limit_applies_to_each_section(ledger):
    assert [item.error_count for item in ledger.get_review_queue(limit=1)] == [1, 6, 9]


def test_review_without_a_terminal_names_the_json_option():
    assert "--json" in run_cli("problems", "review", expected_status=2).stderr


def test_different_subjects_and_muted_problems_are_not_duplicates(ledger):
    for what in (MODULE_ERROR, MODULE_ERROR.replace("tabulate", "yaml"), PORT_ERRORS[0]):
        record_errors(ledger, what)
    ledger.mute_problems(record_errors(ledger, PORT_ERRORS[1], hint=DANGEROUS_HINT))
    assert list_kinds(ledger) == ["open"] * 3


@pytest.mark.usefixtures("backlog")
def test_one_key_saves_each_decision_at_once(ledger):
    with TerminalProcess("problems", "review") as terminal:
        screen = terminal.answer_prompt("r")
        assert "[1/6] Hint" in screen
        assert DANGEROUS_HINT[0] in screen
        assert "[1/6] Open problem" in terminal.answer_prompt("m")
        assert "[2/6] Learned fix" in terminal.answer_prompt("c")
        screen = terminal.answer_prompt("m")
        assert ledger.recall(MODULE_ERROR)[0].fix_origin == "authored"
        assert any("listen EADDRINUSE" in line and "Error: port" in line for line in screen.splitlines())
        terminal.answer_prompt("n")
        terminal.answer_prompt("planner_queue\n", LINE_PROMPT)
        terminal.answer_prompt("f")
        terminal.answer_prompt("重启 planner\n", LINE_PROMPT)
        assert "[5/6] Open problem, 6 error(s)" in terminal.answer_prompt("s")
        terminal.read_until("Saved 6 decision(s). 1 skipped, 0 left.")
        assert terminal.wait_for_exit() == 0
    assert ledger.show("planner_queue").problem.fix == "重启 planner"
    assert ledger.recall(PERMISSION_ERROR)[0].state == "muted"
    assert list_kinds(ledger) == ["open"]


def test_edited_fix_replaces_the_suggestion(ledger):
    record_errors(ledger, PERMISSION_ERROR, 2, hint=DANGEROUS_HINT)
    with TerminalProcess("problems", "review") as terminal:
        terminal.answer_prompt("e")
        terminal.answer_prompt(f"{CLEAR_LINE}mkdir ~/cache\n", LINE_PROMPT)
        assert terminal.wait_for_exit() == 0
    problem = ledger.recall(PERMISSION_ERROR)[0]
    assert [fix.text for fix in problem.fixes] == ["mkdir ~/cache"]
    assert not problem.requires_review


def test_confirmation_stores_the_text_that_was_shown(ledger):
    record_errors(ledger, MODULE_ERROR, hint=SAFE_HINT)
    (item,) = ledger.get_review_queue()
    ledger.record(MODULE_ERROR, session="later", hint=["uv run python other.py", SAFE_HINT[1]])
    ledger.confirm_suggestion(item.suggestion)
    assert ledger.recall(MODULE_ERROR)[0].fix == "\n".join(SAFE_HINT)


def test_rejections_survive_new_errors_naming_and_another_line_order(ledger, tmp_path):
    record_errors(ledger, MODULE_ERROR, hint=SAFE_HINT)
    for what in PORT_ERRORS:
        record_errors(ledger, what, source="scan")
    with TerminalProcess("problems", "review") as terminal:
        for key in "rsrq":
            terminal.answer_prompt(key)
        assert terminal.wait_for_exit() == 0
    record_errors(ledger, MODULE_ERROR, 3, hint=SAFE_HINT)
    for index, what in enumerate(PORT_ERRORS):
        ledger.merge_problems(record_errors(ledger, what, source="scan"), name=f"port_busy_{index}")
    lines = ledger.path.read_bytes().splitlines(keepends=True)
    random.Random(1).shuffle(lines)
    (tmp_path / "copy.jsonl").write_bytes(b"".join(lines))
    for copy in (ledger, Ledger(tmp_path / "copy.jsonl")):
        assert list_kinds(copy) == ["open"] * 3


@pytest.mark.parametrize(("key", "expected_status"), [("\x03", 130), ("\x04", 0)])
@pytest.mark.parametrize("is_editing", [False, True])
@pytest.mark.usefixtures("backlog")
def test_interrupt_restores_the_terminal_and_keeps_earlier_decisions(ledger, key, expected_status, is_editing):
    with TerminalProcess("problems", "review") as terminal:
        terminal.answer_prompt("r")
        terminal.answer_prompt("f" if is_editing else key)
        if is_editing:
            terminal.answer_prompt(key, LINE_PROMPT)
        terminal.read_until("Saved 1 decision(s).")
        assert terminal.wait_for_exit() == expected_status
        assert terminal.get_attributes() == terminal.initial_attributes
    assert not ledger.recall(PERMISSION_ERROR)[0].requires_review


def test_stored_text_is_literal_and_fits_80_columns(ledger):
    text = "[red]refused[/] \x1b]0;title\x07 \x1b[2J \x9b31m " + "您的账户已达到速率限制" * 9
    record_errors(ledger, text, category="environment", hint=[text], recurrence="[/bold]\x1b[2J")
    with TerminalProcess("problems", "review") as terminal:
        screen = terminal.answer_prompt("e")
        # Without readline the line starts empty, and an empty line cancels.
        terminal.answer_prompt(" again\n", LINE_PROMPT)
        terminal.read_until("Saved 1 decision(s).")
    assert "[red]refused[/]" in screen
    assert max(map(cell_len, screen.splitlines())) <= 80
    assert [code for code in ("\x1b]", "\x1b[2J", "\x9b") if code in terminal.output.decode()] == []


@pytest.mark.parametrize("session_count", [1, 2])
def test_agent_cannot_confirm_a_step_that_needs_review(ledger, session_count):
    error_id = record_errors(ledger, PERMISSION_ERROR, session_count, hint=DANGEROUS_HINT)[0]
    (item,) = ledger.get_review_queue()
    fix_id, model_ledger = item.suggestion.fix_id, ledger.for_audience(Audience.for_model(PROJECT))
    for arguments in ([error_id], [error_id, "--fix", fix_id], [item.problem.problem_id]):
        result = run_cli("resolve", *arguments, "--confirm-hint", expected_status=2)
        assert "needs review" in result.stderr
        assert "sudo" not in result.stderr
    assert "sudo" not in handle_resolve(model_ledger, error_id, "worked", fix_id, resolution_status="unresolved")
    with pytest.raises(InvalidInput, match="needs review"):
        model_ledger.confirm_hint(error_id)
    with pytest.raises(InvalidInput, match="withheld"):
        model_ledger.confirm_suggestion(model_ledger.get_review_queue()[0].suggestion)
    assert ledger.find_known_fix(PERMISSION_ERROR, project=PROJECT) is None


@pytest.mark.parametrize("has_terminal", [False, True])
def test_terminal_or_unreviewed_confirms_a_step_that_needs_review(ledger, has_terminal):
    arguments = ("resolve", *record_errors(ledger, PERMISSION_ERROR, hint=DANGEROUS_HINT), "--confirm-hint")
    if has_terminal:
        with TerminalProcess(*arguments) as terminal:
            assert terminal.wait_for_exit() == 0
    else:
        run_cli(*arguments, "--unreviewed")
    assert ledger.find_known_fix(PERMISSION_ERROR, project="other").fix == "\n".join(DANGEROUS_HINT)
