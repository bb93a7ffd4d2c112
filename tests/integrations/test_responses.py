"""`check_response` on the objects that the real SDKs return, and on their dicts."""

import re
from importlib import import_module

import pytest

from tests.support.commands import ROOT

MODEL = "kimi-k3"
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": "{}"}}


def build_chat(content, finish_reason="stop", model=MODEL, **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content} | message,
    }
    return {"id": "chat-1", "object": "chat.completion", "model": model, "choices": [choice]}


def build_response(*output, **fields):
    return {"id": "resp-1", "object": "response", "model": MODEL, "status": "completed", "output": output} | fields


def build_output_message(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def build_message(*content, stop_reason="end_turn"):
    return {"id": "msg-1", "type": "message", "model": MODEL, "content": content, "stop_reason": stop_reason}


def request_response(url, body):
    if body.get("type") == "message":
        client = import_module("anthropic").Anthropic(base_url=url, api_key="unused")
        return client.messages.create(model=MODEL, messages=[], max_tokens=5)
    client = import_module("openai").OpenAI(base_url=url, api_key="unused")
    if body["object"] == "response":
        return client.responses.create(model=MODEL, input="Hello")
    return client.chat.completions.create(model=MODEL, messages=[])


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize(
    ("body", "expected_detectors"),
    [
        (build_chat("Done"), []),
        (build_chat("Done", model=f"{MODEL}-20270101"), []),
        (build_chat(None, "tool_calls", tool_calls=[TOOL_CALL]), []),
        (build_chat(" \n", reasoning_content="Thinking"), ["empty_output"]),
        (build_chat(None) | {"choices": None}, ["empty_output"]),
        (build_chat("Half", "length"), ["output_truncated"]),
        (build_chat("", model="glm-5"), ["empty_output", "wrong_model"]),
        (build_response(build_output_message("Done")), []),
        (build_response({"type": "function_call", "name": "search", "arguments": "{}"}), []),
        (build_response(status="queued"), []),
        (build_response({"type": "reasoning", "summary": []}, build_output_message("")), ["empty_output"]),
        (build_response(status="incomplete", incomplete_details={"reason": "max_output_tokens"}), ["output_truncated"]),
        (build_message({"type": "text", "text": "Done"}), []),
        (build_message({"type": "tool_use", "id": "t1", "name": "search", "input": {}}, stop_reason="tool_use"), []),
        (build_message({"type": "thinking", "thinking": "Hmm", "signature": ""}), ["empty_output"]),
        (build_message({"type": "text", "text": "Half"}, stop_reason="max_tokens"), ["output_truncated"]),
    ],
)
def test_findings_are_recorded_and_fail_the_receipt(
    ledger, model_server, read_receipts, body, expected_detectors, as_dict
):
    model_server.set_reply(200, body)
    with ledger.track_call(provider="kimi", model=MODEL) as call:
        response = request_response(model_server.url, body)
        findings = call.check_response(response.to_dict(warnings=False) if as_dict else response)

    assert [finding.detector for finding in findings] == expected_detectors
    assert [entry["detector"] for entry in ledger.errors(provider="kimi")] == expected_detectors
    assert [receipt["outcome"] for receipt in read_receipts()] == ["failed" if expected_detectors else "ok"]


def test_unsupported_object_gives_a_warning_and_no_finding(ledger, notices):
    with ledger.track_call() as call:
        assert call.check_response("plain text") == []
    assert notices == ["error-ledger could not check a response: check_response does not support this str."]


def test_documented_example_routes_around_a_blocked_provider(ledger, model_server, monkeypatch, capsys):
    example = re.search(r"```py\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.DOTALL)[1]
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    ledger.record("429 usage limit reached, try again in 3 hours", provider="kimi")
    model_server.set_reply(200, build_chat("", model="glm-5"))

    exec(example, {})

    assert capsys.readouterr().out == "empty_output\n"
    assert ledger.query(provider="glm").total == 1
