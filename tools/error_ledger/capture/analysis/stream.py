"""Analysis of a running command's output. This is the interface between `run` and the adapters and detectors."""

import contextlib
import os
import shlex
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath

from error_ledger.capture.analysis import process_exit
from error_ledger.capture.analysis.analyzer import SessionAnalyzer
from error_ledger.capture.analysis.detectors import completion
from error_ledger.capture.analysis.detectors.expected_files import ExpectedFile
from error_ledger.capture.analysis.detectors.usage import Budget
from error_ledger.capture.analysis.result import AnalysisResult
from error_ledger.capture.findings.factory import create_failure_finding
from error_ledger.capture.findings.finding import Finding
from error_ledger.capture.findings.policy import INTERRUPT_EXIT_STATUSES
from error_ledger.clients.adapters import text_mode
from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS, Adapter
from error_ledger.clients.adapters.gemini import GeminiOutputAdapter, parse_error_document
from error_ledger.clients.adapters.registry import OUTPUT_ADAPTERS
from error_ledger.clients.events import Failure, Position, coerce_text
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.clients.specs import CLIENT_NAMES, GEMINI
from error_ledger.core.entries import JsonObject
from error_ledger.diagnosis.rules.models import Rule
from error_ledger.schema import parse_choice
from error_ledger.utils.timestamps import get_current_timestamp

_ADAPTERS = {adapter.client: adapter for adapter in OUTPUT_ADAPTERS}

# After this many unrecognized rows, only rows that contain a client's initial marker are parsed.
_MAX_DETECTION_ROWS = 200
_INITIAL_ROW_MARKERS = (b'"init"', b'"num_turns"', b'"thread.started"', b'"sessionID"', b'"system.version"')


class StreamAnalyzer:
    """Analyzes one attempt of one command in bounded memory.

    `client` selects an adapter; by default the output format is detected. `model` is the requested model. `provider`
    only marks a plain command as a model run, for which blank output is a failure. `expected_paths` are the files that
    the run must write; their initial state is read here. If the output has no session id, `match_to_history` is called
    with the client, the findings and the start time, and returns the findings with their session ids.
    """

    def __init__(
        self,
        client: str | None = None,
        *,
        model: str | None = None,
        provider: str | None = None,
        budget: Budget | None = None,
        expected_paths: Iterable[str | os.PathLike[str]] = (),
        rules: Sequence[Rule] = (),
        model_aliases: Mapping[str, str] | None = None,
        match_to_history: Callable[[str, list[Finding], float], list[Finding]] | None = None,
    ) -> None:
        self._explicit_client = parse_choice("client", client, CLIENT_NAMES) if client else ""
        self._is_model_run = bool(model or provider)
        self._analyzer = SessionAnalyzer(model=model or "", budget=budget, rules=rules, model_aliases=model_aliases)
        self._expected_files = [ExpectedFile(os.fspath(path)) for path in expected_paths]
        self._position = Position()
        self._match_to_history = match_to_history
        self._start_time = time.time() - 1  # file timestamps are coarser than the clock
        self._adapter: Adapter | None = None
        self._partial_line = bytearray()
        self._is_skipping_line = False
        self._unrecognized_row_count = 0
        self._stdout, self._stderr = process_exit.HeadTailBuffer(), process_exit.HeadTailBuffer()

    @property
    def client(self) -> str:
        """Return the client's name, or "" if the output format is not recognized."""
        return self._adapter.client if self._adapter else self._explicit_client

    @property
    def session(self) -> str:
        """Return the session id that the client can resume, or ""."""
        return coerce_text(self._position.session)

    @property
    def turns(self) -> int:
        return self._analyzer.usage_tracker.turns

    @property
    def tokens(self) -> int:
        return self._analyzer.usage_tracker.tokens

    @property
    def cost(self) -> float:
        return self._analyzer.usage_tracker.cost

    @property
    def is_over_budget(self) -> bool:
        """Return whether a budget is exceeded. `finish_analysis` then reports `runaway_cost`."""
        return self._analyzer.is_over_budget

    @property
    def has_final_result(self) -> bool:
        """Return whether the client has printed its final result."""
        return self._analyzer.main_agent.turn.closed

    @property
    def may_have_side_effects(self) -> bool:
        """Return whether the output contains a tool call, or has a format that could omit one."""
        return self._adapter is None or self._analyzer.has_tool_calls or self._analyzer.has_lost_rows

    @property
    def has_no_reply(self) -> bool:
        """Return whether a recognized client exited with no model reply. Valid after `finish_analysis`."""
        turn = self._analyzer.main_agent.turn
        has_reply = self.may_have_side_effects or turn.reply_count or turn.has_text_output or self.tokens
        return (turn.closed or turn.failed) and not has_reply

    def feed_stdout(self, chunk: bytes) -> None:
        """Process the next `chunk` of stdout, which may end mid-line. Malformed content never raises."""
        if self._adapter is None:
            self._stdout.append_chunk(chunk)
            if not self._partial_line and b"{" not in chunk:
                return
        complete_lines, newline, remainder = chunk.rpartition(b"\n")
        if newline:
            self._read_lines(
                complete_lines.partition(b"\n")[2]
                if self._is_skipping_line
                else bytes(self._partial_line) + complete_lines
            )
            self._partial_line.clear()
            self._is_skipping_line = False
        if not self._is_skipping_line:
            self._partial_line += remainder
        if len(self._partial_line) > MAX_ROW_BYTES:
            self._partial_line.clear()
            self._is_skipping_line = self._analyzer.has_lost_rows = True

    def feed_stderr(self, chunk: bytes) -> None:
        self._stderr.append_chunk(chunk)

    def finish_analysis(
        self,
        exit_status: int,
        *,
        command: Sequence[str] = (),
        stalled_for: float | None = None,
        stopped: bool = False,
        interrupted: bool = False,
    ) -> AnalysisResult:
        """Return the result of the run. Call this method once.

        `exit_status` is negative for a signal. `stalled_for` is the idle time, in seconds, after which the caller
        terminated the command. `stopped` means that the caller terminated it for exceeding a budget. `interrupted`
        means that the user cancelled it, which produces no findings.
        """
        stderr = self._stderr.get_text()
        self._read_remaining_output(command, stderr, exit_status)
        if self._adapter is None:
            self._explicit_client, self._position.session, stderr = text_mode.detect_text_mode_client(
                self._explicit_client, command, stderr
            )
        analyzer, main_agent = self._analyzer, self._analyzer.main_agent
        stopped = stopped or stalled_for is not None
        if interrupted or (not stopped and (exit_status in INTERRUPT_EXIT_STATUSES or main_agent.turn.cancelled)):
            return analyzer.build_result(self.client, claims_success=False)._replace(findings=[], cancelled=True)
        main_agent.ts = get_current_timestamp()
        if stalled_for is not None:
            # A client may print a final error in response to termination. That is not a completed result.
            completed = self.has_final_result and not main_agent.turn.cancelled and not main_agent.turn.failed
            finding = (
                completion.create_missed_completion_finding(stalled_for)
                if completed
                else completion.create_stall_finding(stalled_for)
            )
            analyzer.add_stall_finding(finding, main_agent)
        elif not stopped and exit_status == 0:
            self._analyze_success(command, stderr)
        elif not stopped and not main_agent.turn.failed:
            self._analyze_unexplained_failure(exit_status, command, stderr)
        analyzer.end_session(ended=not self._analyzer.has_lost_rows)
        succeeded = exit_status == 0 and not stopped
        result = analyzer.build_result(self.client, claims_success=succeeded, exit_status=exit_status)
        findings = process_exit.annotate_existing_outputs(self._expected_files, result.findings, succeeded)
        if findings and not self.session and self._match_to_history:
            findings = self._match_to_history(self.client, findings, self._start_time)
        return result._replace(session=self.session, findings=findings)

    def _analyze_success(self, command: Sequence[str], stderr: str) -> None:
        analyzer, main_agent = self._analyzer, self._analyzer.main_agent
        if self._adapter is None:
            stdout = self._stdout.get_text()
            # In text mode, clients print an empty answer as a blank line.
            expects_answer = (
                self._is_model_run or bool(self.client) or process_exit.is_agent_command(command) or stdout.isspace()
            )
            analyzer.add_finding(
                process_exit.analyze_successful_exit(
                    stdout, stderr, expects_answer and not self._expected_files, analyzer.rules
                )
            )
        elif not main_agent.turn.failed and not self._analyzer.has_lost_rows:
            cause = None if main_agent.turn.answer else process_exit.find_provider_error(stderr, analyzer.rules)
            if cause:
                analyzer.add_finding(cause)
            elif self.has_final_result or main_agent.turn.stop_reason:
                analyzer.close_turn(main_agent, headless=True)
            else:
                analyzer.add_finding(completion.create_truncated_stream_finding())
        for file in self._expected_files:
            analyzer.add_finding(file.get_finding())

    def _analyze_unexplained_failure(self, exit_status: int, command: Sequence[str], stderr: str) -> None:
        """Add a finding for a non-zero `exit_status` that no Failure event explains."""
        analyzer, retried_error = self._analyzer, self._analyzer.main_agent.turn.retried_error
        if retried_error:
            analyzer.add_finding(create_failure_finding(Failure(retried_error), rules=analyzer.rules))
            return
        # After a client starts emitting events, its stderr also contains notices and tool output.
        stdout, stderr = (
            ("", process_exit.extract_crash_text(stderr)) if self._adapter else (self._stdout.get_text(), stderr)
        )
        stdout, stderr = (process_exit.remove_echoed_arguments(text, command) for text in (stdout, stderr))
        name = self.client or (PurePath(command[0]).name if command else "The command")
        script = "" if self.client or process_exit.is_agent_command(command) else shlex.join(command)
        analyzer.add_finding(
            process_exit.analyze_failed_exit(name, script, stdout, stderr, exit_status, analyzer.rules)
        )

    def _read_lines(self, data: bytes) -> None:
        if not self._may_contain_rows(data):
            return
        now = get_current_timestamp()
        for line in data.split(b"\n"):
            is_json = line.startswith(b'{"') or line[:8].lstrip(BOM_UTF8 + b" \t").startswith((b'{"', b"[{"))
            if is_json and self._may_contain_rows(line):
                value = parse_row(line)
                for row in value if type(value) is list else (value,):
                    if type(row) is dict:
                        self._read_row(row, now)

    def _may_contain_rows(self, data: bytes) -> bool:
        is_marker_required = self._adapter is None and self._unrecognized_row_count >= _MAX_DETECTION_ROWS
        return not is_marker_required or any(marker in data for marker in _INITIAL_ROW_MARKERS)

    def _read_row(self, row: JsonObject, now: str) -> None:
        if self._adapter is None:
            candidates = (self._explicit_client,) if self._explicit_client else CLIENT_NAMES
            match = next((name for name in candidates if _ADAPTERS[name].matches_format(row)), None)
            if match is None and not (self._explicit_client and ("type" in row or "role" in row)):
                self._unrecognized_row_count += 1
                return
            self._adapter = _ADAPTERS[match or self._explicit_client](self._position)
        self._position.ts = now
        try:
            if events := self._adapter.parse_events(row):
                self._analyzer.process_events(events, self._position)
        except ROW_SHAPE_ERRORS:
            return

    def _read_remaining_output(self, command: Sequence[str], stderr: str, exit_status: int) -> None:
        self._read_lines(bytes(self._partial_line))
        self._partial_line.clear()
        if self._adapter is None and not self._stdout.dropped_byte_count:
            document = parse_row(self._stdout.get_text().encode())  # JSON spread over many lines
            if isinstance(document, dict):
                self._read_row(document, get_current_timestamp())
        if self._adapter is None and self._explicit_client in ("", GEMINI.name) and parse_error_document(stderr):
            self._adapter = GeminiOutputAdapter(self._position)
            self._analyzer.has_lost_rows = True  # this output format omits tool calls
        if self._adapter is not None:
            self._position.agent = ""
            with contextlib.suppress(*ROW_SHAPE_ERRORS):
                self._analyzer.process_events(self._adapter.finish_stream(stderr, exit_status, command), self._position)
