"""Analysis by exit status and output text, for a plain command or a client that failed before its first event."""

import re
import signal
from collections.abc import Sequence
from pathlib import PurePath

from error_ledger.capture.analysis.detectors import completion
from error_ledger.capture.analysis.detectors.expected_files import ExpectedFile
from error_ledger.capture.findings.dedup_keys import (
    compute_message_key,
    compute_output_key,
    find_environment_error_in_tests,
)
from error_ledger.capture.findings.factory import create_failure_finding, detect_provider_error
from error_ledger.capture.findings.finding import Finding, sanitize_error_text
from error_ledger.capture.findings.policy import find_wrapped_command_error
from error_ledger.capture.findings.usage_errors import is_usage_error
from error_ledger.clients.events import Failure
from error_ledger.core.shell import is_code_check
from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.rules.models import Rule
from error_ledger.utils.text import MAX_TEXT_BYTES, format_truncation_marker

# Agent CLIs that have no adapter.
_AGENT_PROGRAMS = ("qwen", "aider", "llm")
_BUFFER_END_BYTES = 256 * 1024
_MAX_ERROR_LINE_COUNT = 40
_MIN_SENTENCE_LENGTH = 12
_CRASH_KEYWORD_PATTERN = r"(?i)error|fatal|panic|fail|abort|killed|illegal|segmentation|cannot|denied|错误|失败"
# Notices that clients print on every run. They must not be recorded as the error.
_STARTUP_NOTICES = (
    "Reading additional input from stdin",
    "Reading prompt from stdin",
    "YOLO mode is enabled",
    "Warning: 256-color",
    "Warning: no stdin data",
    "Loaded cached credentials",
    "Approval mode overridden",
)


class HeadTailBuffer:
    """Keeps both ends of a stream. Each end exceeds the stored text, so a secret split at the gap is never stored."""

    def __init__(self) -> None:
        self._head, self._tail = b"", bytearray()
        self.dropped_byte_count = 0

    def append_chunk(self, chunk: bytes) -> None:
        self._tail += chunk
        if len(self._tail) > 3 * _BUFFER_END_BYTES:
            self.dropped_byte_count += len(self._tail) - _BUFFER_END_BYTES * (1 if self._head else 2)
            self._head = self._head or bytes(self._tail[:_BUFFER_END_BYTES])
            del self._tail[:-_BUFFER_END_BYTES]

    def get_text(self) -> str:
        marker = format_truncation_marker(b"", self.dropped_byte_count).encode() if self.dropped_byte_count else b""
        return (self._head + marker + self._tail).decode("utf-8-sig", "replace")


def is_agent_command(command: Sequence[str]) -> bool:
    return bool(command) and PurePath(command[0]).stem in _AGENT_PROGRAMS


def extract_crash_text(stderr: str) -> str:
    """Return the tail of `stderr`, starting at the first of its last lines that contains an error keyword."""
    lines = sanitize_error_text(stderr, MAX_TEXT_BYTES, use_environment=False).split("\n")[-_MAX_ERROR_LINE_COUNT:]
    error_indexes = [index for index, line in enumerate(lines) if re.search(_CRASH_KEYWORD_PATTERN, line[:300])]
    return "\n".join(lines[error_indexes[0] :]) if error_indexes else ""


def find_provider_error(text: str, rules: Sequence[Rule]) -> Finding | None:
    return detect_provider_error(_extract_error_tail(text), "", rules)


def analyze_successful_exit(stdout: str, stderr: str, expects_answer: bool, rules: Sequence[Rule]) -> Finding | None:
    """Analyze a command that exited with 0. Empty output is a failure only if `expects_answer` is true."""
    if stdout.strip():
        return find_provider_error(stdout, rules) if completion.is_error_message(stdout) else None
    cause = find_provider_error(stderr, rules) if expects_answer or completion.is_error_message(stderr) else None
    return cause or (completion.create_empty_output_finding() if expects_answer else None)


def analyze_failed_exit(
    name: str, script: str, stdout: str, stderr: str, status: int, rules: Sequence[Rule], ts: str = ""
) -> Finding | None:
    """Analyze a command that failed. `script` is its command line, which the policy reads and nothing stores."""
    texts = [_extract_error_tail(find_environment_error_in_tests(text) or text) for text in (stderr, stdout)]
    texts = [text for text in texts if text]
    diagnoses = [(text, diagnose(text, rules=rules, guess_origin=False)) for text in texts]
    classified = [(text, diagnosis) for text, diagnosis in diagnoses if diagnosis.category]
    category = classified[0][1].category if classified else None
    error = None
    if script and not (category or "").startswith("provider_"):
        if not (error := find_wrapped_command_error(script, "\n".join(texts[::-1]), status, category)):
            return None
        has_code_bug = any(diagnosis.code_bug for _, diagnosis in diagnoses)
        if has_code_bug or (is_code_check(script) and category != "environment"):
            return None
    if not texts:
        what = f"{name} {_describe_exit_status(status)} and printed no error"
        return Finding(what, compute_message_key(what), "orchestration", "http_hard", "fallback", stage="exit")
    text = classified[0][0] if classified else texts[0]
    finding = create_failure_finding(Failure(text, category="orchestration"), ts, rules)
    if finding is None:
        return None
    key = finding.key if "\n" not in text else compute_output_key(text)
    if error and is_usage_error(error, (classified or diagnoses)[0][1]):
        finding = finding._replace(what=sanitize_error_text(error.text) or finding.what, provisional=True)
    return finding._replace(key=key, signal_source="http_hard", stage=finding.stage if classified else "exit")


def annotate_existing_outputs(
    expected_files: Sequence[ExpectedFile], findings: list[Finding], succeeded: bool
) -> list[Finding]:
    """Add "output exists" evidence to each failure, for the expected files that a failed run wrote."""
    output_evidence = (
        [] if succeeded else [f"output exists: {file.path}" for file in expected_files if not file.get_violation()]
    )
    return [
        finding._replace(evidence=[*finding.evidence, *output_evidence]) if finding.fails_run else finding
        for finding in findings
    ]


def remove_echoed_arguments(output: str, command: Sequence[str]) -> str:
    """Replace prompt-like arguments in `output`. Usage errors, tracebacks and `set -x` echo the command line."""
    # An argument that equals the entire output is the error message itself.
    for argument in (word for word in command[1:] if word.strip() != output.strip()):
        for line in sorted({line.strip() for line in argument.split("\n")}, key=len, reverse=True):
            if len(line) >= _MIN_SENTENCE_LENGTH and (line.count(" ") > 1 or not line.isascii()):
                output = output.replace(line, "[argument]")
    return output


def _extract_error_tail(text: str) -> str:
    text = sanitize_error_text(text, MAX_TEXT_BYTES, use_environment=False)
    lines = [line for line in text.split("\n") if not line.startswith(_STARTUP_NOTICES)]
    return sanitize_error_text("\n".join(lines[-_MAX_ERROR_LINE_COUNT:]), use_environment=False)


def _describe_exit_status(status: int) -> str:
    if status < 0 and -status in set(signal.Signals):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"
