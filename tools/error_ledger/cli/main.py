"""Dispatch a command line to its module in `commands/`, and map exceptions to exit codes."""

import gc
import os
import sys
from collections.abc import Collection
from importlib import import_module
from io import TextIOWrapper

import typer
from typer.main import get_command

from error_ledger.cli.output import format_flag, print_json, print_message
from error_ledger.cli.parsing import Command, CommandGroup
from error_ledger.exceptions import LedgerError, NotFound, StorageError

# For each command: its module in `commands/`, and the function that implements it.
COMMANDS = {
    "record": ("record", "record_error"),
    "query": ("query", "query_errors"),
    "problems": ("problems", "list_problems"),
    "resolve": ("resolve", "resolve_error"),
    "amend": ("amend", "amend_error"),
    "purge": ("purge", "purge_errors"),
    "show": ("show", "show_error"),
    "diagnose": ("diagnose", "diagnose_text"),
    "retro": ("retro", "generate_retro"),
    "check": ("check", "check_ledger"),
    "run": ("run", "run_wrapped_command"),
    "scan": ("scan", "scan_history"),
    "status": ("status", "show_provider_status"),
    "context": ("context", "print_context"),
    "init": ("init", "initialize_workspace"),
    "install": ("install", "install_integration"),
    "mcp": ("mcp", "serve_mcp"),
    "schema": ("schema", "print_schema"),
    "import": ("import_", "import_errors"),
    "export": ("export", "export_errors"),
    "sync": ("sync", "sync_ledger"),
}
_EXIT_BUG = 5
# `run` returns the wrapped command's exit status, so all of its own errors share this exit code.
_EXIT_RUN_ERROR = 125


def main(arguments: list[str] | None = None) -> int:
    # Commands are short-lived, so frequent garbage collection and the collection at exit only cost time.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="replace")
    arguments = _move_command_name_first(sys.argv[1:] if arguments is None else arguments)
    exit_code_override = _EXIT_RUN_ERROR if arguments[:1] == ["run"] else None
    try:
        return _dispatch_command(arguments, exit_code_override)
    except LedgerError as error:
        print_message(f"Error: {error.format_message(format_flag)}")
        if isinstance(error, NotFound) and "--json" in arguments:
            print_json({"error": None, "message": str(error)})
        return exit_code_override or error.exit_code
    except BrokenPipeError:
        # The reader closed the pipe, as `| head` does.
        _discard_stdout()
        return 0
    except OSError as error:
        # The library raises StorageError for its own I/O, so this is a failure to write the output.
        print(f"Error: {error}. Data that the command had already stored is retained.", file=sys.stderr)
        _discard_stdout()
        return exit_code_override or StorageError.exit_code
    except Exception:
        import traceback  # noqa: PLC0415

        traceback.print_exc()
        print("This is a bug in error-ledger. Please report it with the lines above.", file=sys.stderr)
        return exit_code_override or _EXIT_BUG
    finally:
        gc.freeze()


def _discard_stdout() -> None:
    """Redirect stdout to the null device, so that the flush at exit cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def build_application(names: Collection[str] = COMMANDS) -> typer.Typer:
    """Import and register only the commands in `names`, so that start-up does not grow with the command count."""
    is_group = len(names) > 1
    app = typer.Typer(
        add_completion=is_group, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    if is_group:
        app.callback(no_args_is_help=True)(import_module(f"{__package__}.root").handle_global_options)
    for name in names:
        module_name, function_name = COMMANDS[name]
        module = import_module(f"{__package__}.commands.{module_name}")
        settings = {"help_option_names": ["-h", "--help"], **getattr(module, "CONTEXT_SETTINGS", {})}
        function = getattr(module, function_name)
        if subcommands := getattr(module, "SUBCOMMANDS", None):
            group = typer.Typer(rich_markup_mode=None, context_settings=settings) if is_group else app
            group.callback(cls=CommandGroup, invoke_without_command=True)(function)
            for subcommand, handler in subcommands.items():
                group.command(subcommand, cls=Command, short_help=_get_summary(handler))(handler)
            if is_group:
                app.add_typer(group, name=name)
            continue
        command_class = getattr(module, "COMMAND_CLASS", Command)
        app.command(name, cls=command_class, context_settings=settings, short_help=_get_summary(function))(function)
    return app


def _get_summary(function: object) -> str:
    """Return the docstring's first line. typer truncates a summary that it derives itself."""
    return (function.__doc__ or "").partition("\n")[0]


def _print_examples(usage_error: BaseException) -> None:
    """Print the examples from the help of the command that rejected its arguments."""
    context = getattr(usage_error, "ctx", None)
    # Without arguments, the root command has already printed its whole help.
    if context and "Example:" not in str(usage_error) and (examples := context.command.help.partition("\b")[2]):
        print_message(examples)


def _dispatch_command(arguments: list[str], exit_code_override: int | None) -> int:
    names = tuple(arguments[:1]) if arguments and arguments[0] in COMMANDS else ()
    try:
        get_command(build_application(names or COMMANDS)).main(
            arguments[len(names) :], " ".join(("error-ledger", *names))
        )
    except SystemExit as system_exit:
        if sys.stdout:
            sys.stdout.flush()
        if system_exit.code and system_exit.__context__:
            # For a usage error, typer exits from an exception handler.
            _print_examples(system_exit.__context__)
            if exit_code_override:
                return exit_code_override
        return system_exit.code if isinstance(system_exit.code, int) else _EXIT_BUG * (system_exit.code is not None)
    return 0


def _move_command_name_first(arguments: list[str]) -> list[str]:
    """Move a leading `--ledger PATH` after the command name, so that it is accepted in both positions."""
    first_argument = arguments[0] if arguments else ""
    option_length = 2 if first_argument == "--ledger" else first_argument.startswith("--ledger=")
    return [*arguments[option_length : option_length + 1], *arguments[:option_length], *arguments[option_length + 1 :]]
