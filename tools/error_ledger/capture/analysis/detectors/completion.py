"""Detectors for a finished turn: zero_turns, output_truncated, empty_output, masked_error and stall."""

import re

from error_ledger.capture.analysis.state import ConversationTurn
from error_ledger.capture.findings.factory import create_detector_finding
from error_ledger.capture.findings.finding import Finding
from error_ledger.core.detectors import EMPTY_OUTPUT_TEXT, TRUNCATED_OUTPUT_TEXT

MAX_MASKED_ERROR_LENGTH = 400
# Matches the start of a client's error message, but not an answer that discusses errors.
_ERROR_PREFIX_PATTERN = (
    r"(?i)\W{0,3}(?:api error|error\b|failed to authenticate|not logged in|invalid api key|please (?:run /)?log ?in"
    r"|you.{0,3}ve (?:hit|reached|exceeded)|(?:claude ai )?usage limit reached|credit balance|prompt is too long"
    r"|authentication (?:failed|required)|unauthorized|rate limit (?:reached|exceeded)"
    r"|[45]\d\d\W{1,3}(?:[{\"]|unauthorized|payment|forbidden|too many|internal|bad |service|gateway|overloaded)"
    r"|错误|请先?登录|余额不足)"
)


def detect_unusable_result(turn: ConversationTurn, *, headless: bool) -> Finding | None:
    """Return a finding if `turn` has no usable answer. If `headless`, only text after the last tool call counts."""
    has_no_output = not turn.has_text_output and not turn.tool_call_count
    if turn.result_turns == 0 or (has_no_output and turn.token_count == 0 and not turn.stop_reason):
        return create_detector_finding(
            "zero_turns", "The run reported success with no turns and no tokens: the model was never asked"
        )
    if turn.is_truncated:
        return create_detector_finding("output_truncated", TRUNCATED_OUTPUT_TEXT, stop_reason="max_tokens")
    if turn.stop_reason == "cut":
        return create_truncated_stream_finding()
    if not (turn.answer if headless else turn.has_text_output):
        return create_empty_output_finding()
    return None


def create_empty_output_finding() -> Finding:
    return create_detector_finding("empty_output", EMPTY_OUTPUT_TEXT)


def create_truncated_stream_finding() -> Finding:
    return create_detector_finding(
        "output_truncated", "The output stream ended with no stop reason or final result"
    )._replace(action="retry")


def is_error_message(answer: str) -> bool:
    """Return whether `answer` is an error message, such as a login prompt or a rate limit notice."""
    return len(answer) <= MAX_MASKED_ERROR_LENGTH and bool(re.match(_ERROR_PREFIX_PATTERN, answer.strip()))


def create_stall_finding(seconds: float | None = None) -> Finding:
    if seconds is None:
        return create_detector_finding(
            "stall", "The session ended while it was waiting for the model's reply", stage="running"
        )
    return create_detector_finding("stall", f"The run stalled: no output for {seconds:g}s", stage="running")


def create_missed_completion_finding(seconds: float) -> Finding:
    what = f"The final result was printed, and the process had not exited {seconds:g}s later"
    return create_detector_finding("missed_completion", what, stage="exit")
