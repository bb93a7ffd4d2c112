"""The messages that a first-time user gets for an empty ledger or a mistaken command."""

import pytest

from error_ledger.capture.scan import scan
from tests.support.commands import QUOTA_FIELDS, run_cli
from tests.support.sessions import fail_shell, write_session
from tests.support.terminal import TerminalProcess

PROJECT = "github.com/acme/shop"
USAGE_ERROR_CALLS = [fail_shell("cat -A notes.txt", "cat: illegal option -- A")]


@pytest.mark.parametrize(
    ("arguments", "expected_example"),
    [
        (("review",), "error-ledger problems review"),
        (("record", "disk full"), "--what"),
        (("resolve", "P6QW3EZ8A", "free some space"), "--resolution"),
        (("problems", "show", "P6QW3EZ8A"), "error-ledger show P6QW3EZ8A"),
        (("problems", "mute"), "error-ledger problems mute P6QW3EZ8A"),
    ],
)
def test_usage_error_ends_with_examples(arguments, expected_example):
    assert expected_example in run_cli(*arguments, expected_status=2).stderr.partition("Example:")[2]


def test_root_help_has_whole_summaries_and_one_example_section():
    help_text = run_cli(expected_status=2).stderr
    assert help_text.count("Example:") == 1
    assert "..." not in help_text.partition("Commands:")[2]


@pytest.mark.parametrize("command", ["query", "problems", "retro"])
def test_missing_ledger_suggests_scan(command):
    assert "`scan`" in run_cli(command, expected_status=1).stderr


def test_scan_without_history_lists_the_searched_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "custom"))
    assert f"codex: {tmp_path / 'custom'}" in run_cli("scan").stdout


@pytest.mark.parametrize("command", ["query", "problems", "retro"])
@pytest.mark.parametrize(
    ("option", "value", "expected"), [("--project", "Shop", PROJECT), ("--provider", "km", "kimi")]
)
def test_unknown_filter_value_lists_the_nearest(ledger, command, option, value, expected):
    ledger.record("429", provider="kimi", project=PROJECT, **QUOTA_FIELDS)
    ledger.record("429", project="commit:0123", **QUOTA_FIELDS)
    assert f"The nearest that it has: {expected}." in run_cli(command, option, value, expected_status=1).stderr


def test_project_url_without_scheme_is_normalized(ledger):
    ledger.record("429", project=PROJECT, **QUOTA_FIELDS)
    assert ledger.query(project="github.com/Acme/Shop.git").total == 1


def test_empty_context_is_explained_only_on_a_terminal(ledger):
    ledger.record("disk full", category="environment", project=PROJECT)
    result = run_cli("context", "--project", "shop")
    assert result.stdout == ""
    assert result.stderr == ""
    with TerminalProcess("context", "--project", "shop") as terminal:
        assert "no error from a project named shop" in terminal.read_until(PROJECT)


def test_terminal_list_omits_trend_without_recent_errors(ledger, tmp_path):
    scan(ledger, [write_session(tmp_path, day, USAGE_ERROR_CALLS) for day in (1, 2)])
    with TerminalProcess("problems") as terminal:
        table = terminal.read_until("Problems:")
    assert "COUNT" in table
    assert "TREND" not in table


@pytest.mark.parametrize(("stored_count", "new_count"), [(0, 1), (0, 2), (1, 1), (2, 1)])
def test_dry_run_counts_usage_errors_as_the_scan_does(ledger, tmp_path, stored_count, new_count):
    paths = [write_session(tmp_path, day + 1, USAGE_ERROR_CALLS) for day in range(stored_count + new_count)]
    scan(ledger, paths[:stored_count])
    preview, report = scan(ledger, paths, dry_run=True), scan(ledger, paths)
    assert preview.added == new_count
    assert preview.provisional == report.provisional
    assert preview.by_provider == report.by_provider
    assert len(preview.examples) == 1


def test_dry_run_lists_usage_error_that_has_an_authored_fix(ledger, tmp_path):
    ledger.record("cat: illegal option -- A", category="tool_failure", resolution="Use cat -v")
    paths = [write_session(tmp_path, 1, USAGE_ERROR_CALLS)]
    assert scan(ledger, paths, dry_run=True).provisional == 0
    assert scan(ledger, paths).provisional == 0


def test_review_edit_starts_from_the_steps_without_the_change_comment(ledger):
    if pytest.importorskip("readline").backend != "readline":
        pytest.skip("editline does not insert the initial text")
    ledger.record("tsc: not found", category="environment", hint=["npm ci", "tsc", "# changed: run `npm ci` first"])
    with TerminalProcess("problems", "review") as terminal:
        terminal.answer_prompt("e")
        terminal.answer_prompt("\n", "(empty to cancel): ")
        terminal.read_until("Saved 1 decision(s).")
    assert ledger.recall("tsc: not found")[0].fix == "npm ci; tsc"


def test_check_without_installation_names_the_install_command(repository):
    output = run_cli("install", "codex", "--check", expected_status=1).stdout
    assert output.startswith("Not fully installed. Run `error-ledger install codex`")


@pytest.mark.parametrize(("state", "has_suggestion"), [("closed", False), ("fixd", True), ("mute", True)])
def test_invalid_choice_suggests_only_a_similar_value(state, has_suggestion):
    message = run_cli("problems", "--state", state, expected_status=2).stderr
    assert ("Did you mean" in message) == has_suggestion
    assert "Valid values: open, fixed, muted, all." in message
