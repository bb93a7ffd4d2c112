"""The fuzz target for what an SDK returns: exceptions with their HTTP bodies and headers, and responses."""

import json
from contextlib import suppress
from types import SimpleNamespace

import orjson

from error_ledger import diagnose
from error_ledger.exceptions import InvalidInput
from error_ledger.integrations.responses import detect_response_failures
from tests.fuzz.target import SECRET_MARKER, FuzzTarget, assert_no_secret, create_empty_ledger, insert_secret

_BODIES = [
    {"error": {"code": "1308", "type": "rate_limit_error", "message": f"Limit for {SECRET_MARKER}, resets in 2h"}},
    [{"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "7s"}], "metadata": {"raw": "{}"}}}],
    {"model": "glm-4", "choices": [{"message": {"content": "", "tool_calls": []}, "finish_reason": "length"}]},
    {"output": [{"type": "message", "content": [{"type": "output_text", "text": "a"}]}], "status": "completed"},
    {"content": [{"type": "thinking"}], "stop_reason": "end_turn"},
]
_SEED = {
    "message": "Error code: 429",
    "attributes": {"status_code": 429, "request_id": "req_1", "llm_provider": "openai", "model": "glm-5"},
    "headers": {"retry-after": "900", "x-ratelimit-reset-tokens": "6m0s", "x-request-id": "req_2"},
    "url": "https://api.example.org/v1/chat?key=1",
    "request": {"model": "glm-5", "messages": [{"role": "user", "content": "Summarize the quarterly report"}]},
}
_WORDS = [SECRET_MARKER, "99999999999999999999", "Wed, 21 Oct 2099 07:28:00 GMT", "1e400", "-5", "http://[", "length"]


def _build_exception(fields):
    error = type("APIError", (Exception,), {"__module__": "openai"})(fields.get("message"))
    if isinstance(attributes := fields.get("attributes"), dict):
        vars(error).update(attributes)
    error.request = SimpleNamespace(url=fields.get("url"), content=json.dumps(fields.get("request")), headers={})
    error.response = SimpleNamespace(headers=fields.get("headers"), text=json.dumps(fields.get("body")))
    error.body = fields.get("body")
    return error


def _check_exception(data):
    """Each line of `data` describes an exception, which is the cause of the next."""
    ledger, error = create_empty_ledger(), None
    for line in insert_secret(data).split(b"\n"):
        try:
            fields = dict(json.loads(line))
        except ValueError, TypeError:
            continue
        cause, error = error, _build_exception(fields)
        error.__cause__ = cause
        with suppress(InvalidInput):
            detect_response_failures(fields.get("body"), "glm-5", {})
    if error:
        error = ExceptionGroup("tasks", [error]) if len(data) % 2 else error
        assert_no_secret(orjson.dumps(diagnose(error).as_json()).decode())
        assert ledger.record_exception(error).written, "the exception was not recorded"
        assert_no_secret(ledger.path.read_text())


def _list_seeds():
    return [json.dumps(_SEED | {"body": body}).encode() for body in _BODIES]


TARGETS = {"exception": FuzzTarget(_check_exception, _list_seeds, _WORDS, 2000, 0.7)}
