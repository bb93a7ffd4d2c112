"""Find a call's own error in its output, and distinguish it from the content that the call was asked to print."""

import re

from error_ledger.capture.findings import ordinary_work
from error_ledger.core import shell
from error_ledger.fingerprint.error_lines import SHELL_PREFIX_PATTERN, ErrorKind, excerpt_output, extract_error_lines
from error_ledger.utils.named_tuple import NamedTuple

# An output of at most this many distinct lines is a message, and not the content that a command was asked to print.
_MAX_MESSAGE_LINE_COUNT = 4
_SHELL_PREFIXES = ("sh:", "bash:", "zsh:", "(eval):")
# The prefixes of errors from git, gh and docker. A command that prints logs or history can fail with them too.
_CLIENT_ERROR_PREFIXES = ("fatal: ", "HTTP 4", "GraphQL: ", "Unknown JSON", "Error response from", "Cannot connect to")
_TIMEOUT_EXIT_STATUS = 124
_TERMINATION_DESCRIPTIONS = {
    _TIMEOUT_EXIT_STATUS: "timed out (exit status 124)",
    **dict.fromkeys((137, -9), "was killed by SIGKILL (exit status 137), which usually means out of memory"),
}


class CallError(NamedTuple):
    command: str  # "" for a tool that is not a shell
    excerpt: str  # both ends of the output
    status: int | None
    is_hidden: bool  # the client did not report the call as failed
    kind: ErrorKind
    text: str  # the error lines
    step: shell.ShellStep | None

    @property
    def is_message(self) -> bool:
        return len(set(self.excerpt.split("\n")) - {""}) <= _MAX_MESSAGE_LINE_COUNT

    @property
    def starts_output(self) -> bool:
        return self.excerpt.lstrip().startswith(self.text.partition("\n")[0])

    @property
    def ends_output(self) -> bool:
        return any(line.strip() and line.strip() in self.text for line in self.excerpt.split("\n")[-2:])


def find_call_error(command: str, output: str, status: int | None, *, is_hidden: bool = False) -> CallError | None:
    """Return the lines that may be the call's error, or None for a test report, a conflict or requested help."""
    steps, excerpt = shell.split_steps(command), excerpt_output(output)
    if steps and _are_output_steps(steps):
        # Most calls that mention an error are searches and file reads, whose own errors have a prefix.
        if prefixed_lines := _select_prefixed_lines(steps, excerpt):
            excerpt = prefixed_lines
        elif is_hidden and not _may_be_message(excerpt):
            return None
    if ordinary_work.is_test_report(excerpt):
        kind: ErrorKind = "missing"
        if not (text := ordinary_work.find_test_setup_error(excerpt)):
            return None
    else:
        kind, text = extract_error_lines(excerpt)
        # The client's shell put a backslash before a "!", which broke an inline script or query.
        if kind == "error" and "\\!" in excerpt and "!" in command and "\\!" not in command:
            kind = "usage"
        if kind != "usage" and ordinary_work.is_version_control_state(excerpt):
            return None
    step = shell.find_failing_step(command, text, has_succeeded=is_hidden)
    # After output, `timeout` has usually stopped a server or a stream that was working.
    if (
        step
        and kind == "none"
        and status in _TERMINATION_DESCRIPTIONS
        and not (status == _TIMEOUT_EXIT_STATUS and excerpt)
    ):
        kind, text = "timeout", f"{step.argv[0]} {_TERMINATION_DESCRIPTIONS[status]}"
    is_help_request = step and kind == "usage" and not {"--help", "-h", "help"}.isdisjoint(step.argv)
    if is_help_request and (is_hidden or text.lower().startswith("usage:")):
        return None
    return CallError(command, excerpt, status, is_hidden, kind, text, step)


def _are_output_steps(steps: list[shell.Step]) -> bool:
    return all(shell.is_read_only(step) or shell.prints_content(step) for step in steps)


def is_printed_content(error: CallError) -> bool:
    """Return whether the error lines are something that the command was asked to print, and not its own error."""
    steps, first_line = shell.split_steps(error.command), error.text.partition("\n")[0]
    if error.kind == "timeout":
        return any(map(shell.is_expected_to_be_killed, steps))
    has_program_prefix = any(step[0] == shell.get_program_name(first_line.partition(": ")[0]) for step in steps)
    if error.kind == "none":
        # A program that prints content prefixes only its own errors with its name.
        is_program_error = (
            has_program_prefix and ": " in first_line and _are_output_steps(steps) and not error.is_hidden
        )
        return not is_program_error and _is_ordinary_output(error, steps)
    if error.is_hidden and _is_echoed_line(first_line, error.command):
        return True
    if has_program_prefix:
        return False
    if re.match(SHELL_PREFIX_PATTERN, first_line) and _has_word_of_command(first_line, error.command):
        return False
    # A filter after a pipe prints its input, so only the first step of each pipeline is a source of content.
    sources = shell.get_pipeline_sources(error.command)
    if not sources or not (_are_output_steps(steps) or any(map(shell.prints_content, sources))):
        return error.is_hidden and _is_part_of_document(error)
    if error.starts_output and _is_error_of_source(error, sources[0]):
        return False
    if error.is_hidden:
        is_from_last_step = error.ends_output and not shell.prints_content(sources[-1])
        is_from_other_step = error.starts_output or error.is_message or is_from_last_step
        return _are_output_steps(steps) or error.kind == "keyword" or not is_from_other_step
    if _are_output_steps(steps):
        return _has_probe_status(error, steps) or not error.is_message or "\t" in error.text
    return error.kind == "keyword" and not error.is_message


def split_words(text: str) -> set[str]:
    """Return the words of `text` without the quotes and punctuation around them."""
    return {word.rstrip(".") or word for word in re.split(r"""[\s'"`‘’:,]+""", text)}


def _select_prefixed_lines(steps: list[shell.Step], excerpt: str) -> str:
    """Return the lines that the shell or a program of `steps` prefixed with its name, and that program's synopsis."""
    prefixes = (*(f"{step[0]}: " for step in steps), *_SHELL_PREFIXES)
    lines = excerpt.split("\n")
    prefixed_lines = [line for line in lines if line.removeprefix("/usr").removeprefix("/bin/").startswith(prefixes)]
    synopses = [line for line in lines[:_MAX_MESSAGE_LINE_COUNT] if line.lower().startswith("usage: ")]
    return "\n".join(prefixed_lines + synopses) if prefixed_lines else ""


def _may_be_message(excerpt: str) -> bool:
    is_short = excerpt.count("\n") < _MAX_MESSAGE_LINE_COUNT
    return is_short or excerpt.startswith(_CLIENT_ERROR_PREFIXES) or "usage:" in excerpt[:500].lower()


def _is_ordinary_output(error: CallError, steps: list[shell.Step]) -> bool:
    """Return whether last lines without an error keyword come from a step that worked, or from polling."""
    if error.is_hidden or not error.is_message or _are_output_steps(steps) or _has_probe_status(error, steps):
        return True
    is_stderr_discarded = "2>/dev/null" in error.command or "2>$null" in error.command
    if is_stderr_discarded or error.status == _TIMEOUT_EXIT_STATUS or any("wait" in step[:3] for step in steps):
        return True
    has_label = bool(re.match(r"\S+(?: \S+)?: \S", error.text.rpartition("\n")[2]))
    return len(steps) > 1 and _are_output_steps(steps[-1:]) and not has_label


def _is_part_of_document(error: CallError) -> bool:
    """Return whether a call that succeeded printed the error lines as prose, as JSON, or in an issue's text."""
    is_viewer = error.step is not None and "view" in error.step.argv[1:3]
    is_prose = error.kind == "keyword" and not (error.is_message and error.starts_output)
    return is_prose or (is_viewer and not error.starts_output) or error.text.startswith(("{", '"', "[{"))


def _is_error_of_source(error: CallError, source: shell.Step) -> bool:
    """Return whether `source`, which should have printed content, reported the error that starts the output."""
    if error.kind == "usage" and (not error.is_hidden or "usage:" in error.text.lower()):
        return True
    if error.text.startswith(_CLIENT_ERROR_PREFIXES) and source[0] in ("git", "gh", "docker"):
        return True
    names_target = not shell.is_read_only(source) and not split_words(error.text).isdisjoint(source[2:])
    return names_target and error.kind == "error" and error.is_message and not {"grep", "rg"} & set(source)


def _is_echoed_line(line: str, command: str) -> bool:
    printing_steps = [step for step in shell.parse_command(command) if step.argv[:1] in (["echo"], ["printf"])]
    return any(line in step.text and not step.redirections for step in printing_steps)


def _has_probe_status(error: CallError, steps: list[shell.Step]) -> bool:
    return error.status == 1 and any(map(shell.is_probe, steps))


def _has_word_of_command(line: str, command: str) -> bool:
    """Return whether a shell's error `line` is about `command`. A syntax error is, and names no word."""
    names = split_words(line.partition(":")[2]) - {"", "line", "no", "not", "or", "file", "found", "command"}
    return any(name in command for name in names if not name.isdigit()) or "parse error" in line or "unmatched" in line
