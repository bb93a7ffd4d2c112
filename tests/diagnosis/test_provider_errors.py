"""Provider errors whose status or wrapper suggests another cause than the actual one."""

import pytest

from error_ledger.diagnosis.engine import diagnose

NOT_RETRYABLE = {
    "a rejected request with status 500": (
        '{"error":{"code":500,"message":"The field content must be a string","type":"server_error"}}',
        "fix_request",
    ),
    "an unknown model with status 502": (
        '502 {"error":{"message":"unknown provider for model m1","code":"internal_server_error"}}',
        "switch_model",
    ),
    "a relay's own invalid key": ('500 {"error":{"type":"new_api_error","code":"channel:invalid_key"}}', "escalate"),
    "a spend limit with the type of a rate limit": (
        '429 {"error":{"code":"SetLimitExceeded","type":"TooManyRequests"}}',
        "pay",
    ),
    "a fair use restriction": ("API Error: 429 [1313][request frequency is limited]", "escalate"),
    "a usage window that mentions the balance": (
        "429 [1317][Usage limit reached for the past 7 days. Insufficient balance. Resets at 2027-01-10 18:00:00.]",
        "wait",
    ),
    "a 403 that a relay labels as overload": (
        '{"error":{"message":"last attempt: HTTP 403 PERMISSION_DENIED","type":"overloaded_error"}}',
        "login",
    ),
    "an HTML page behind a gateway's 500": (
        """API Error: 500 {"error":{"message":"Unexpected token '<', <!DOCTYPE","code":"internal_error"}}""",
        "fix_environment",
    ),
    "a crash of a local model server": ("ollama: 500 the llama runner terminated", "fix_environment"),
    "a quota behind a gateway's summary": ('all upstreams failed: 429 {"error":{"code":"insufficient_quota"}}', "pay"),
}
SIMILAR_WORDING = {
    "an invalid prompt object": ("AI_InvalidPromptError: Invalid prompt: messages must be an array", "content_filter"),
    "an unknown include value": (
        "400 The parameter include has an unknown type: reasoning.encrypted_content",
        "thinking_modified",
    ),
    "a missing finish reason": ("The model's stream ended without a finish reason", "output_truncated"),
    "a failing key helper": ("apiKeyHelper exited with status 2", "not_logged_in"),
    "a small configured context": ("The context window too small check failed: 2048", "context_too_long"),
}
OTHER_PROGRAMS = (
    "stty: standard input: Inappropriate ioctl for device",
    "There are no candidates for merging",
    "OSError: [Errno 90] Message too long",
    "malloc(): invalid chunk size",
    "MCP error -32601: tools are not supported",
)


@pytest.mark.parametrize(("text", "expected_action"), NOT_RETRYABLE.values(), ids=NOT_RETRYABLE)
def test_permanent_failure_is_not_retried(text, expected_action):
    assert diagnose(text).action == expected_action


@pytest.mark.parametrize(("text", "other_cause"), SIMILAR_WORDING.values(), ids=SIMILAR_WORDING)
def test_error_with_another_fix_is_not_given_a_single_fix_cause(text, other_cause):
    cause = diagnose(text).cause
    assert cause is not None
    assert cause != other_cause


@pytest.mark.parametrize("text", OTHER_PROGRAMS)
def test_other_program_is_not_confidently_attributed_to_a_provider(text):
    diagnosis = diagnose(text)
    assert diagnosis.confidence != "high" or diagnosis.category in ("tool_failure", "environment")
