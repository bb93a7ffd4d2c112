import pytest

from tests.support.commands import run_cli, run_cli_json

ERROR = "listen EADDRINUSE: address already in use :::3000"


def test_text_query_prints_the_symptom_once_and_filter_query_lists_it(ledger):
    error_ids = [ledger.record(ERROR, chain_step="serve").error_id for _ in range(2)]
    output = run_cli("query", ERROR).stdout
    error_list = output.partition("Errors (2)")[2]
    assert output.count(ERROR) == 1
    assert all(error_id in error_list for error_id in error_ids)
    assert error_list.count("serve") == 2
    assert run_cli("query").stdout.partition("Errors (2)")[2].count(ERROR) == 2


@pytest.mark.parametrize("command", ["record", "amend"])
def test_machine_set_fields_are_accepted_but_omitted_from_the_help(ledger, command):
    help_text = run_cli(command, "--help").stdout
    assert "--evidence" in help_text
    assert [
        flag for flag in ("--hint", "--detector", "--source", "--session", "--linked-by") if flag in help_text
    ] == []
    arguments = ["--what", ERROR] if command == "record" else [ledger.record(ERROR).error_id]
    assert run_cli_json(command, *arguments, "--detector", "watchdog")["entry"]["detector"] == "watchdog"
