"""Conversion of a client's command line to the command that resumes its session with the same options."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from error_ledger.clients.specs import CLIENT_SPECS, ResumeSyntax

CONTINUE_PROMPT = (
    "The provider interrupted this session. Continue the task from where it stopped, and do not repeat finished steps."
)


def can_resume_unanswered_session(client: str) -> bool:
    """Return whether `client` can resume a session in which no reply completed."""
    return client not in CLIENT_SPECS or CLIENT_SPECS[client].saves_unanswered_session


def is_client_command(client: str, command: Sequence[str]) -> bool:
    """Return whether `command` takes the client's own arguments. A wrapper script may have other side effects."""
    return _find_arguments_start(client, command) is not None


def build_resume_command(client: str, command: Sequence[str], session: str, *, same_prompt: bool) -> list[str] | None:
    """Return the command that resumes `session`, or None if it cannot be resumed.

    The command repeats the original prompt if `same_prompt` is true, and sends `CONTINUE_PROMPT` otherwise.
    """
    start = _find_arguments_start(client, command)
    # `session` comes from the command's output, so reject a value that could be parsed as an option.
    if start is None or not re.fullmatch(r"\w[\w.-]{0,199}", session, re.ASCII):
        return None
    syntax = CLIENT_SPECS[client].resume_syntax
    options, prompt = _parse_arguments(syntax, command[start:])
    non_resumable_options = set(syntax.non_resumable_options.split())
    if any({_get_option_name(option[0]), "=".join(option)} & non_resumable_options for option in options):
        return None
    if prompt and prompt[0] in syntax.non_resumable_subcommands.split():
        return None
    if not syntax.resume_option and prompt[:1] == ["resume"]:
        prompt = prompt[1 if ["--last"] in options else 2 :]
    removed_options = syntax.session_options.split()
    if not same_prompt:
        removed_options += syntax.prompt_options.split() + syntax.attachment_options.split()
    retained_arguments = [
        argument
        for option in options
        if _get_option_name(option[0]) not in removed_options
        for argument in _format_option(syntax, option)
    ]
    prefix = [*command[:start], *retained_arguments, syntax.resume_option or "resume", session]
    if not same_prompt:
        return [*prefix, *(["--prompt"] if "--prompt" in syntax.prompt_options else []), CONTINUE_PROMPT]
    needs_separator = any(argument[:1] == "-" and argument != "-" for argument in prompt)
    return [*prefix, *(["--"] if needs_separator else []), *prompt]


def _find_arguments_start(client: str, command: Sequence[str]) -> int | None:
    """Return the index after any launcher (`npx`, `timeout 1h`), the client's executable and its subcommand."""
    if client not in CLIENT_SPECS:
        return None
    syntax = CLIENT_SPECS[client].resume_syntax
    json_options, subcommands = syntax.json_options.split(), syntax.subcommands.split()
    json_index = next(
        (index for index, word in enumerate(command) if index and _get_option_name(word) in json_options), None
    )
    if json_index is None and PurePath(command[0]).stem != client:
        return None
    leading_words = list(enumerate(command[:json_index]))
    if subcommands:
        program_index = next((index for index, word in leading_words if _is_client_program(word, client)), 0)
        return next((index + 1 for index, word in leading_words if index > program_index and word in subcommands), None)
    # For a wrapper with another name, the arguments start at the first of the client's options.
    option_index = next((index for index, word in leading_words if word in ("-p", "--print", "--prompt")), json_index)
    return next(
        (index + 1 for index, word in leading_words[:option_index] if _is_client_program(word, client)), option_index
    )


def _is_client_program(word: str, client: str) -> bool:
    return PurePath(word).name.startswith(client) and " " not in word and "=" not in word


def _parse_arguments(syntax: ResumeSyntax, arguments: Sequence[str]) -> tuple[list[list[str]], list[str]]:
    """Return the options, each as its name followed by its values, and the positional arguments."""
    options: list[list[str]] = []
    positionals: list[str] = []
    remaining_value_count = 0
    for index, word in enumerate(arguments):
        if word == "--":
            return options, [*positionals, *arguments[index + 1 :]]
        if re.match(r"--?[A-Za-z]", word):
            options.append([word])
            if word in syntax.variadic_options.split():
                remaining_value_count = len(arguments)
            else:
                remaining_value_count = 0 if "=" in word or word in syntax.flags.split() else 1
        elif remaining_value_count:
            options[-1].append(word)
            remaining_value_count -= 1
        else:
            positionals.append(word)
    return options, positionals


def _format_option(syntax: ResumeSyntax, option: list[str]) -> list[str]:
    """Format a variadic option as `name=value` arguments if it would otherwise consume the `resume` subcommand."""
    if not syntax.resume_option and option[0] in syntax.variadic_options.split():
        return [f"{option[0]}={value}" for value in option[1:]]
    return option


def _get_option_name(word: str) -> str:
    return word.partition("=")[0]
