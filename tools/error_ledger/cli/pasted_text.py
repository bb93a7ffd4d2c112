"""Argument parsing for commands whose positional argument is pasted text, which may start with a dash."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from typer.core import TyperOption

from error_ledger.cli.parsing import Command

_OPTION_NAME = re.compile(r"--?[A-Za-z][A-Za-z0-9_-]*")


class PastedTextCommand(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Move the text behind `--`, so that the parser reads only the remaining arguments as options."""
        takes_value = {
            name: not parameter.is_flag
            for parameter in self.get_params(ctx)
            if isinstance(parameter, TyperOption)
            for name in (*parameter.opts, *parameter.secondary_opts)
        }
        options: list[str] = []
        positionals: list[str] = []
        remaining = iter(args)
        for argument in remaining:
            if argument == "--":
                positionals += remaining
            elif takes_value.get(argument):
                if (value := next(remaining, None)) is None:
                    return super().parse_args(ctx, [argument])  # The parser reports the missing value.
                options += [argument, value]
            else:
                (options if _is_option(argument, takes_value) else positionals).append(argument)
        return super().parse_args(ctx, [*options, "--", *positionals])


def _is_option(argument: str, option_names: Collection[str]) -> bool:
    """Return whether `argument` is an option, including a mistyped one."""
    name, _, value = argument.partition("=")
    if not _OPTION_NAME.fullmatch(name):
        return False
    if len(value.split()) < 2:
        return True
    # `--keywrd="disk full"` is a typo, and `--target=es5 is not supported` is an error message.
    return bool(get_close_matches(name, option_names, cutoff=0.8))
