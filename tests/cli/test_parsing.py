"""The command classes give the same parameters as typer's own, without importing pydantic."""

import subprocess
import sys
from copy import copy

import pytest
import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup
from typer.main import get_command

from error_ledger.cli.main import COMMANDS, build_application

VALUES = ["text", "", " 7 ", "007", "-1", "٣", "9" * 5000, "caf\udce9"]


def parse_arguments(command, arguments):
    try:
        return repr(sorted(command.make_context("test", list(arguments)).params.items()))
    except typer.TyperException as error:
        return str(error)


def generate_argument_lists(command):
    required = [
        part
        for parameter in command.params
        if parameter.required
        for part in (["x"] if isinstance(parameter, TyperArgument) else [parameter.opts[0], "x"])
    ]
    yield from ([], required, [*required, "a", "b"])
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            yield from (["--", value] for value in VALUES)
        elif parameter.is_flag:
            yield from ([flag, *required] for flag in (*parameter.opts, *parameter.secondary_opts))
        else:
            yield [parameter.opts[0], "1", parameter.opts[0], "2", *required]
            yield from ([parameter.opts[0], value, *required] for value in VALUES)


@pytest.mark.parametrize("name", COMMANDS)
def test_parameters_equal_those_of_typer(name):
    root = get_command(build_application([name]))
    for command in (root, *getattr(root, "commands", {}).values()):
        reference = copy(command)
        reference.__class__ = TyperGroup if isinstance(command, TyperGroup) else TyperCommand
        for arguments in generate_argument_lists(command):
            assert parse_arguments(command, arguments) == parse_arguments(reference, arguments), arguments


@pytest.mark.parametrize(
    "arguments",
    [
        ["record", "--what", "disk full", "--evidence", "run.log:1"],
        ["query", "disk full", "--limit", "3", "--json"],
        ["context"],
        ["problems", "--state", "all"],
    ],
)
def test_common_commands_do_not_import_pydantic(tmp_path, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "error_ledger", *arguments, "--ledger", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, 1)
    assert "Traceback" not in result.stderr
    assert "pydantic" not in result.stderr
