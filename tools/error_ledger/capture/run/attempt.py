"""Start, monitor and analyze one attempt of a command."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from error_ledger.capture.analysis.detectors.expected_files import ExpectedFile
from error_ledger.capture.analysis.detectors.usage import Budget
from error_ledger.capture.analysis.result import AnalysisResult
from error_ledger.capture.analysis.stream import StreamAnalyzer
from error_ledger.capture.findings.dedup_keys import compute_message_key
from error_ledger.capture.findings.finding import Finding, sanitize_error_text
from error_ledger.capture.history.session_lookup import match_findings_to_history
from error_ledger.capture.run.options import (
    EXIT_CANNOT_EXECUTE,
    EXIT_FAILURE_DETECTED,
    EXIT_INTERNAL_ERROR,
    EXIT_NOT_FOUND,
    EXIT_TERMINATED,
    RunOptions,
)
from error_ledger.capture.run.signals import SignalQueue
from error_ledger.capture.run.supervisor import ProcessExit, ProcessSupervisor, format_analysis_error
from error_ledger.clients.specs import WRAPPED_VARIABLE
from error_ledger.config import Config
from error_ledger.operations.receipts import create_receipt_id
from error_ledger.schema import CONTEXT_FIELDS

# Exported as variables, so that hooks inside the command record the same context.
_EXPORTED_CONTEXT_FIELDS = tuple(name for name in CONTEXT_FIELDS if name not in ("client", "model"))


class LaunchSpec(NamedTuple):
    # A string is a shell script.
    command: Sequence[str] | str
    context: Mapping[str, str]
    environ: Mapping[str, str]
    client: str | None
    budget: Budget
    pass_stdin: bool = True
    # For a resumed session: the state of the expected files before its first attempt.
    initial_expected_files: Sequence[ExpectedFile] = ()

    @classmethod
    def from_options(cls, options: RunOptions) -> LaunchSpec:
        context = options.context
        exported_variables = {
            f"ERROR_LEDGER_{name.upper()}": context[name] for name in _EXPORTED_CONTEXT_FIELDS if name in context
        }
        exported_variables[WRAPPED_VARIABLE] = "1"
        if options.ledger_path:
            exported_variables["ERROR_LEDGER_PATH"] = os.path.abspath(os.path.expanduser(options.ledger_path))
        return cls(options.command, context, {**os.environ, **exported_variables}, options.client, options.budget)

    def parse_command(self) -> tuple[list[str], dict[str, str]]:
        """Return the command's arguments and its environment, after applying a leading `env NAME=VALUE ...`."""
        try:
            arguments = shlex.split(self.command) if isinstance(self.command, str) else list(self.command)
        except ValueError:
            arguments = ["sh"]
        variables = dict(self.environ)
        while (
            len(arguments) > 1
            and (arguments[0] == "env" or re.match(r"\w+=", arguments[0]))
            and arguments[1][:1] != "-"
        ):
            name, is_set, value = arguments.pop(0).partition("=")
            variables |= {name: value} if is_set else {}
        return arguments, variables


class Attempt(NamedTuple):
    receipt_id: str
    program: str
    context: Mapping[str, str]
    # The command's environment, including assignments on its command line.
    environ: Mapping[str, str]
    process_exit: ProcessExit
    analysis: AnalysisResult
    duration_seconds: float
    usage: Budget
    # The client's output shows that the model never replied.
    has_no_reply: bool
    # The output shows a tool call, or its format does not show tool calls.
    may_have_side_effects: bool

    @property
    def child_status(self) -> int:
        """The exit status in shell convention: 128 + N for signal N."""
        return 128 - self.process_exit.status if self.process_exit.status < 0 else self.process_exit.status

    @property
    def exit_code(self) -> int:
        if self.process_exit.termination_reason:
            return EXIT_TERMINATED
        if self.process_exit.internal_error and self.process_exit.status in (0, -13):
            return EXIT_INTERNAL_ERROR
        return self.child_status or (EXIT_FAILURE_DETECTED if self.analysis.failures else 0)

    @property
    def outcome(self) -> Literal["ok", "failed", "cancelled"]:
        return "cancelled" if self.analysis.cancelled else "failed" if self.exit_code else "ok"


def run_attempt(
    launch: LaunchSpec, options: RunOptions, config: Config, signals: SignalQueue, stdin: int, is_subreaper: bool
) -> Attempt:
    """Run the command once and analyze the result. Closes the descriptor `stdin`."""
    analyzer = StreamAnalyzer(
        launch.client,
        model=launch.context.get("model"),
        provider=launch.context.get("provider"),
        budget=launch.budget,
        expected_paths=options.expected_files,
        rules=config.rules,
        model_aliases=config.model_aliases,
        match_to_history=match_findings_to_history,
    )
    arguments, environ = launch.parse_command()
    # If a whole command line was passed as one argument, drop everything after the program: arguments are not stored.
    program = os.path.basename(arguments[0] if os.path.exists(arguments[0]) else arguments[0].strip().partition(" ")[0])
    start_time = time.monotonic()
    supervisor = ProcessSupervisor(analyzer, signals, stall_after=options.stall_after, is_subreaper=is_subreaper)
    try:
        process_exit = supervisor.run_process(launch.command, launch.environ, stdin)
    except OSError as error:
        process_exit = ProcessExit(EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_EXECUTE)
        analysis = AnalysisResult(analyzer.client, "", [_create_launch_failure(program, arguments[0], error)])
    else:
        try:
            analysis = _drop_satisfied_file_findings(
                _analyze_process_exit(analyzer, process_exit, arguments, options, signals),
                launch.initial_expected_files,
            )
        except Exception as error:
            process_exit = process_exit._replace(internal_error=format_analysis_error(error))
            analysis = AnalysisResult(analyzer.client, analyzer.session, [])
    usage = Budget(analyzer.turns, analyzer.tokens, analyzer.cost)
    duration_seconds = time.monotonic() - start_time
    receipt_id = create_receipt_id("run")
    return Attempt(
        receipt_id,
        program,
        launch.context,
        environ,
        process_exit,
        analysis,
        duration_seconds,
        usage,
        analyzer.has_no_reply,
        analyzer.may_have_side_effects,
    )


def _analyze_process_exit(
    analyzer: StreamAnalyzer,
    process_exit: ProcessExit,
    arguments: Sequence[str],
    options: RunOptions,
    signals: SignalQueue,
) -> AnalysisResult:
    # After the reader closes the pipe, as `| head` does, the exit status does not indicate a failure.
    is_truncated_by_reader = process_exit.reader_closed and bool(
        process_exit.status or (analyzer.client and not analyzer.has_final_result)
    )
    return analyzer.finish_analysis(
        process_exit.status,
        command=arguments,
        stalled_for=options.stall_after if process_exit.termination_reason == "stall" else None,
        stopped=bool(process_exit.termination_reason),
        interrupted=bool(process_exit.internal_error)
        or is_truncated_by_reader
        or bool(signals.cancelled_by and not process_exit.termination_reason),
    )


def _drop_satisfied_file_findings(analysis: AnalysisResult, files: Sequence[ExpectedFile]) -> AnalysisResult:
    """Drop the findings about expected files that an earlier attempt of the session wrote."""
    written_paths = {file.path for file in files if not file.get_violation()}
    findings = [
        finding
        for finding in analysis.findings
        if not (finding.detector == "empty_output" and finding.key.partition(":")[2] in written_paths)
    ]
    return analysis._replace(findings=findings)


def _create_launch_failure(program: str, path: str, error: OSError) -> Finding:
    reason = error.strerror
    if isinstance(error, FileNotFoundError):
        # ENOENT is also the error for a script whose `#!` line names a missing program, or ends in CRLF.
        reason = f"bad interpreter: {reason}" if shutil.which(path) else "command not found"
        if " " in path.strip() and not os.path.exists(path):
            reason += " (its name has spaces: pass the arguments apart, or use sh -c)"
    what = sanitize_error_text(f"{program}: {reason}", use_environment=False)
    return Finding(
        sanitize_error_text(what),
        compute_message_key(what),
        "environment",
        "http_hard",
        action="fix_environment",
        stage="launch",
    )
