import math
import os
import signal
import sys
from itertools import zip_longest
from typing import Annotated, Any

import typer

from error_ledger.capture.analysis.detectors.usage import Budget
from error_ledger.capture.run.main import run_command
from error_ledger.capture.run.options import Fallback, RecoveryOptions, RunOptions
from error_ledger.cli.options import LedgerPath, Unreviewed, add_field_options, get_audience, get_cli_command
from error_ledger.cli.run_reporter import ConsoleRunReporter
from error_ledger.clients.specs import CLIENT_NAMES
from error_ledger.exceptions import InvalidInput
from error_ledger.operations.normalization import read_environment_context
from error_ledger.schema import CONTEXT_FIELDS, parse_choice
from error_ledger.utils.timestamps import parse_duration

# Option parsing ends at the wrapped command's name, so its options pass through even without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def _create_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


@add_field_options(name for name in CONTEXT_FIELDS if name != "client")
def run_wrapped_command(
    command_arguments: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    fields: dict[str, Any],
    client: Annotated[
        str | None,
        _create_option("NAME", "Read the output as claude, codex, opencode, gemini or kimi. Default: by content."),
    ] = None,
    expect: Annotated[list[str] | None, _create_option("FILE", "The run must write this file. Repeatable.")] = None,
    stall_after: Annotated[
        str | None, _create_option("TIME", "Stop the command after this long with no output: 10m.")
    ] = None,
    max_turns: Annotated[int | None, _create_option("N", "Stop a known client after this many turns.")] = None,
    max_tokens: Annotated[
        int | None, _create_option("N", "Stop it after this many tokens, cached ones included.")
    ] = None,
    max_cost: Annotated[
        float | None, _create_option("USD", "Stop it above this cost, as the client reports it.")
    ] = None,
    recover: Annotated[bool, typer.Option("--recover", help="Wait and retry after a limit or an outage.")] = False,
    max_wait: Annotated[str | None, _create_option("TIME", "The maximum total wait time. Default: 6h.")] = None,
    max_attempts: Annotated[int | None, _create_option("N", "The maximum number of attempts. Default: 10.")] = None,
    backoff: Annotated[str | None, _create_option("TIME", "The initial delay, if no reset time is stated.")] = None,
    probe: Annotated[str | None, _create_option("CMD", "After a wait, run this shell command until it passes.")] = None,
    rerun: Annotated[bool, typer.Option("--rerun", help="Restart the command, which must be safe to repeat.")] = False,
    fallback: Annotated[
        list[str] | None, _create_option("CMD", "A shell command to run when waiting cannot help. Repeatable.")
    ] = None,
    fallback_provider: Annotated[
        list[str] | None, _create_option("NAME", "The provider of each --fallback, in order.")
    ] = None,
    unreviewed: Unreviewed = False,
    ledger_path: LedgerPath = None,
) -> None:
    """Run a command, record how it failed, and show the past fix.

    Output, input and signals pass through. Exit: 124 if it was stopped for a stall or a budget; else the command's
    status if that is not 0; else 3 for a silent failure; 125 for an error in run itself.

    \b
    Example:
      error-ledger run --provider claude-zai --stall-after 10m --recover -- \\
        claude -p "Review the diff" --output-format stream-json --verbose
    """
    scripts, providers = fallback or [], fallback_provider or []
    if len(providers) > len(scripts):
        raise InvalidInput("Each --fallback-provider needs a --fallback.")
    for name, texts in {
        "The command": command_arguments[:1],
        "--expect": expect,
        "--probe": [probe],
        "--fallback": scripts,
    }.items():
        if any(text is not None and not text.strip() for text in texts or ()):
            raise InvalidInput(f"{name} is empty. Pass a value.")
    settings: dict[str, Any] = {
        "max_wait": None if max_wait is None else parse_duration(max_wait),
        "max_attempts": _validate_positive("--max-attempts", max_attempts),
        "backoff": _validate_positive("--backoff", None if backoff is None else parse_duration(backoff)),
        "probe": probe,
        "rerun": rerun or None,
        "fallbacks": [Fallback(*pair) for pair in zip_longest(scripts, providers, fillvalue="")] or None,
    }
    explicit_settings = {name: value for name, value in settings.items() if value is not None}
    if explicit_settings and not recover:
        flag = next(iter(explicit_settings)).replace("_", "-").replace("fallbacks", "fallback")
        raise InvalidInput(f"--{flag} is a recovery option. Add --recover.")
    options = RunOptions(
        command_arguments,
        {name: value.strip() for name, value in (read_environment_context() | fields).items() if value.strip()},
        ledger_path,
        parse_choice("client", client, CLIENT_NAMES) if client else None,
        _validate_positive("--stall-after", None if stall_after is None else parse_duration(stall_after)),
        Budget(
            _validate_positive("--max-turns", max_turns),
            _validate_positive("--max-tokens", max_tokens),
            _validate_positive("--max-cost", max_cost),
        ),
        expect or (),
        RecoveryOptions(**explicit_settings) if recover else None,
        get_audience(sys.stderr, unreviewed=unreviewed),
    )
    exit_code, cancelled_by = run_command(options, ConsoleRunReporter(get_cli_command(ledger_path)))
    if cancelled_by == signal.SIGINT and exit_code == 128 + signal.SIGINT and os.name == "posix" and os.isatty(2):
        # A shell breaks out of a loop on Ctrl-C only if the program was terminated by SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(exit_code)


def _validate_positive[Number: float](flag: str, number: Number | None) -> Number | None:
    if number is not None and not 0 < number < math.inf:
        raise InvalidInput(f"{flag} must be more than 0, and is {number:g}.")
    return number
