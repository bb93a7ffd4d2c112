"""Serialize completions and errors in the format of each model API."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple


class Completion(NamedTuple):
    request_number: int
    model: str
    text: str | None
    tool_call: tuple[str, dict | str] | None
    stop: str

    @property
    def token_count(self):
        return 10 if self.text or self.tool_call else 0


class RenderedResponse(NamedTuple):
    """The events of a stream, and the non-streaming `body`. A broken stream omits `closing_events`."""

    opening_events: list
    closing_events: list
    body: dict


def _render_anthropic(completion):
    message = {
        "id": f"msg_{completion.request_number}",
        "type": "message",
        "role": "assistant",
        "model": completion.model,
    }
    usage = {"input_tokens": 100, "output_tokens": completion.token_count}
    stop = {
        "stop_reason": "tool_use"
        if completion.tool_call
        else "end_turn"
        if completion.stop == "done"
        else completion.stop
    }
    opening_events = [
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "usage": usage}}
    ]
    closing_events = [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    if completion.tool_call:
        name, arguments = completion.tool_call
        empty_block = {"type": "tool_use", "id": f"toolu_{completion.request_number}", "name": name, "input": {}}
        block, delta = (
            empty_block | {"input": arguments},
            {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
        )
    elif completion.text:
        empty_block = {"type": "text", "text": ""}
        block, delta = empty_block | {"text": completion.text}, {"type": "text_delta", "text": completion.text}
    else:
        return RenderedResponse(opening_events, closing_events, message | stop | {"content": [], "usage": usage})
    opening_events += [
        {"type": "content_block_start", "index": 0, "content_block": empty_block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
    ]
    closing_events.insert(0, {"type": "content_block_stop", "index": 0})
    return RenderedResponse(opening_events, closing_events, message | stop | {"content": [block], "usage": usage})


def _build_responses_item(completion):
    item = {"id": f"item_{completion.request_number}", "status": "completed"}
    if not completion.tool_call:
        content = [{"type": "output_text", "text": completion.text, "annotations": []}]
        return item | {"type": "message", "role": "assistant", "content": content}
    full_name, arguments = completion.tool_call
    namespace, _, name = full_name.rpartition(".")
    item |= {"call_id": f"call_{completion.request_number}", "name": name} | (
        {"namespace": namespace} if namespace else {}
    )
    if isinstance(arguments, str):
        return item | {"type": "custom_tool_call", "input": arguments}
    return item | {"type": "function_call", "arguments": json.dumps(arguments)}


def _render_responses(completion):
    response = {"id": f"resp_{completion.request_number}", "object": "response", "created_at": int(time.time())}
    response |= {"model": completion.model, "status": "in_progress", "output": []}
    opening_events, closing_events = [{"type": "response.created", "response": response}], []
    usage = {"input_tokens": 100, "output_tokens": completion.token_count, "total_tokens": 100 + completion.token_count}
    final_response = response | {"status": "completed", "usage": usage}
    if completion.token_count:
        item = _build_responses_item(completion)
        final_response["output"] = [item]
        initial_item = item if completion.tool_call else item | {"content": []}
        opening_events.append({"type": "response.output_item.added", "output_index": 0, "item": initial_item})
        if completion.text:
            position = {"item_id": item["id"], "output_index": 0, "content_index": 0}
            opening_events.append({"type": "response.output_text.delta", "delta": completion.text} | position)
        closing_events.append({"type": "response.output_item.done", "output_index": 0, "item": item})
    if completion.stop == "too_long":
        final_response |= {"status": "failed"} | build_error_body("responses", 400, code="context_length_exceeded")
    elif completion.stop != "done":
        reason = "max_output_tokens" if completion.stop == "max_tokens" else "content_filter"
        final_response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return RenderedResponse(
        opening_events,
        [*closing_events, {"type": f"response.{final_response['status']}", "response": final_response}],
        final_response,
    )


def _render_chat(completion):
    header = {"id": f"chatcmpl-{completion.request_number}", "created": int(time.time()), "model": completion.model}
    message = {"role": "assistant", "content": completion.text or ""}
    finish_reason = {"done": "stop", "max_tokens": "length", "refusal": "content_filter"}[completion.stop]
    if completion.tool_call:
        function = {"name": completion.tool_call[0], "arguments": json.dumps(completion.tool_call[1])}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_{completion.request_number}", "type": "function", "function": function}
        ]
        finish_reason = "tool_calls"
    usage = {
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": completion.token_count,
            "total_tokens": 100 + completion.token_count,
        }
    }

    def build_body(kind, **choice):
        return header | {"object": kind, "choices": [{"index": 0, **choice}]}

    return RenderedResponse(
        [build_body("chat.completion.chunk", delta=message, finish_reason=None)],
        [build_body("chat.completion.chunk", delta={}, finish_reason=finish_reason) | usage, "[DONE]"],
        build_body("chat.completion", message=message, finish_reason=finish_reason) | usage,
    )


def _render_gemini(completion):
    parts = [{"text": completion.text}] if completion.text else []
    if completion.tool_call:
        parts = [{"functionCall": {"name": completion.tool_call[0], "args": completion.tool_call[1]}}]
    finish_reason = {"done": "STOP", "max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}[completion.stop]
    usage = {
        "promptTokenCount": 100,
        "candidatesTokenCount": completion.token_count,
        "totalTokenCount": 100 + completion.token_count,
    }

    def build_body(parts, **extra):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **extra}
        return {"candidates": [candidate], "modelVersion": completion.model, "usageMetadata": usage}

    return RenderedResponse(
        [build_body(parts)],
        [build_body([{"text": ""}], finishReason=finish_reason)],
        build_body(parts, finishReason=finish_reason),
    )


class WireFormat(NamedTuple):
    path: str
    render: Callable[[Completion], RenderedResponse]
    has_event_names: bool


APIS = {
    "anthropic": WireFormat("/messages", _render_anthropic, has_event_names=True),
    "responses": WireFormat("/responses", _render_responses, has_event_names=True),
    "chat": WireFormat("/chat/completions", _render_chat, has_event_names=False),
    "gemini": WireFormat("generatecontent", _render_gemini, has_event_names=False),
}

# Each vendor's default error code and message, by HTTP status. The default 400 is a context overflow.
_ANTHROPIC_ERRORS = {
    400: ("invalid_request_error", "prompt is too long: 1100000 tokens > 1000000 maximum"),
    401: ("authentication_error", "invalid x-api-key"),
    403: ("permission_error", "Your API key does not have permission to use the specified resource."),
    404: ("not_found_error", "The requested resource could not be found."),
    429: ("rate_limit_error", "Number of request tokens has exceeded your per-minute rate limit."),
    500: ("api_error", "Internal server error"),
    503: ("overloaded_error", "Overloaded"),
}
_OPENAI_ERRORS = {
    400: ("context_length_exceeded", "Your input exceeds the context window of this model."),
    401: ("invalid_api_key", "Incorrect API key provided."),
    403: ("unsupported_country_region_territory", "Country, region, or territory not supported"),
    404: ("model_not_found", "The model does not exist or you do not have access to it."),
    429: ("rate_limit_exceeded", "Rate limit reached for requests."),
    500: ("server_error", "The server had an error while processing your request."),
    503: ("server_is_overloaded", "The engine is currently overloaded, please try again later."),
}
_GEMINI_ERRORS = {
    400: (
        "INVALID_ARGUMENT",
        "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576).",
    ),
    401: ("UNAUTHENTICATED", "API key not valid. Please pass a valid API key."),
    403: ("PERMISSION_DENIED", "The caller does not have permission."),
    404: ("NOT_FOUND", "Requested entity was not found."),
    429: ("RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."),
    500: ("INTERNAL", "Internal error encountered."),
    503: ("UNAVAILABLE", "The model is overloaded. Please try again later."),
}


def build_error_body(api, status, message=None, code=None, retry_after=None):
    table = {"anthropic": _ANTHROPIC_ERRORS, "gemini": _GEMINI_ERRORS}.get(api, _OPENAI_ERRORS)
    default_code, default_message = table.get(status) or table[503 if status > 500 else 400]
    error = {"message": message or default_message}
    if code in (None, "context_length_exceeded"):
        code = default_code
    if api == "anthropic":
        return {"type": "error", "error": {"type": code} | error}
    if api == "gemini":
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{retry_after}s"}
        return {"error": error | {"code": status, "status": code} | ({"details": [retry]} if retry_after else {})}
    if code == "usage_limit_reached":
        error["resets_at"] = int(time.time()) + int(retry_after or 3600)
    return {"error": error | {"type": code, "code": code}}
