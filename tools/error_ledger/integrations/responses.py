"""Detect silent failures in an OpenAI chat or Responses object, an Anthropic message, or the dict of one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from error_ledger.core.detectors import EMPTY_OUTPUT_TEXT, TRUNCATED_OUTPUT_TEXT, describe_wrong_model
from error_ledger.core.providers import is_same_model
from error_ledger.exceptions import InvalidInput

_TOKEN_LIMIT_REASONS = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_REASONING_TYPES = ("reasoning", "thinking", "redacted_thinking")
_TEXT_TYPES = ("text", "output_text")
# The response is not final, so it can still gain an answer.
_PENDING_STATES = ("queued", "in_progress", "cancelled", "pause_turn")


@dataclass(frozen=True)
class ResponseFinding:
    """A silent failure in a response. `error_id` identifies its entry in the ledger."""

    detector: str
    what: str
    stop_reason: str | None = None
    error_id: str | None = None


def get_field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def detect_response_failures(
    response: object, requested_model: str | None, model_aliases: Mapping[str, str]
) -> list[ResponseFinding]:
    """Return the findings for `response`. Raise InvalidInput if it has none of the supported formats."""
    has_answer, stop_reason = _read_response(response)
    findings = []
    if stop_reason in _TOKEN_LIMIT_REASONS:
        findings.append(ResponseFinding("output_truncated", TRUNCATED_OUTPUT_TEXT, stop_reason))
    elif not has_answer and stop_reason not in _PENDING_STATES:
        findings.append(ResponseFinding("empty_output", EMPTY_OUTPUT_TEXT, stop_reason))
    model = get_field(response, "model")
    if requested_model and model and not is_same_model(requested_model, str(model), model_aliases):
        findings.append(ResponseFinding("wrong_model", describe_wrong_model(requested_model, str(model))))
    return findings


def _read_response(response: object) -> tuple[bool, str | None]:
    """Return whether `response` has an answer or a tool call, and its stop reason."""
    if isinstance(choices := get_field(response, "choices"), list):
        if any(get_field(choice, "delta") is not None for choice in choices):
            raise InvalidInput("check_response takes a complete response, and received a chunk of a stream.")
        has_answer = any(_has_chat_answer(get_field(choice, "message") or choice) for choice in choices)
        return has_answer, get_field(choices[0], "finish_reason") if choices else None
    if isinstance(output := get_field(response, "output"), list):
        reason = get_field(get_field(response, "incomplete_details"), "reason")
        return _has_content(output), reason or get_field(response, "status")
    if isinstance(content := get_field(response, "content"), list):
        return _has_content(content), get_field(response, "stop_reason")
    # Some relays answer 200 with a null `choices`, or with nothing.
    if response is None or str(get_field(response, "object")).startswith(("chat.completion", "response")):
        return False, None
    raise InvalidInput(f"check_response does not support this {type(response).__name__}.")


def _has_chat_answer(message: object) -> bool:
    has_other_output = any(get_field(message, name) for name in ("tool_calls", "function_call", "refusal", "audio"))
    return has_other_output or _has_content(get_field(message, "content") or get_field(message, "text"))


def _has_content(content: object) -> bool:
    """Return whether a text or a list of content blocks has anything other than whitespace and reasoning."""
    if not isinstance(content, list):
        return isinstance(content, str) and bool(content.strip())
    return any(map(_is_answer_block, content))


def _is_answer_block(block: object) -> bool:
    block_type = get_field(block, "type")
    if block_type == "message":
        return _has_content(get_field(block, "content"))
    if block_type in _TEXT_TYPES:
        return _has_content(get_field(block, "text"))
    return block_type not in _REASONING_TYPES
