"""Command classes that skip typer's type conversion when no argument needs it.

typer converts each value with pydantic, whose import takes longer than most commands.
"""

from typing import Any

from typer.core import TyperCommand, TyperGroup

_TEXT_TYPES = frozenset({"str", "list[str]", "bool"})
_MAX_INTEGER_LENGTH = 18


def _parse_simple_parameters(command: TyperCommand | TyperGroup, ctx: Any, args: list[str]) -> dict[str, Any] | None:
    """Return the parameters that typer's parser finds in `args`, or None if typer must convert or reject one."""
    if ctx.default_map or ctx.resilient_parsing:
        return None
    values, extra_arguments, _ = command.make_parser(ctx).parse_args(list(args))
    parameters = {}
    parameter: Any
    for parameter in command.params:
        value = values.pop(parameter.name, None)
        if parameter.callback or parameter.envvar or (value is None and parameter.required):
            return None
        if value is None:
            value = parameter.get_default(ctx)
        elif parameter.bare_type() in _TEXT_TYPES:
            value = list(value) if isinstance(value, tuple) else value
        elif parameter.display_type(ctx) == "<int>" and _is_decimal_integer(value):
            value = int(value)
        else:
            return None
        parameters[parameter.name] = value
    # The only value that can remain is that of `--help`.
    return None if values or extra_arguments else parameters


def _assign_parameters(command: TyperCommand | TyperGroup, ctx: Any, args: list[str]) -> bool:
    """Set `ctx.params` and return True, unless typer must convert or reject a value."""
    parameters = _parse_simple_parameters(command, ctx, args)
    ctx.params.update(parameters or {})
    return parameters is not None


def _is_decimal_integer(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MAX_INTEGER_LENGTH


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return [] if _assign_parameters(self, ctx, args) else super().parse_args(ctx, args)


class CommandGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return [] if _assign_parameters(self, ctx, args) else super().parse_args(ctx, args)
