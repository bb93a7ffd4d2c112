"""Read an exception of openai, anthropic, LiteLLM, httpx or requests by its attributes, without importing them."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from error_ledger.core.providers import get_host_vendor, get_model_vendor
from error_ledger.core.shell import split_steps
from error_ledger.diagnosis.extractors.request_text import remove_request_text
from error_ledger.diagnosis.extractors.reset_time import extract_reset_time

_MAX_CHAIN_LENGTH = 20
_MAX_MESSAGE_LENGTH = 20_000
_MAX_STDERR_LENGTH = 2000
_MAX_BODY_BYTES = 16 * 1024 * 1024
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id", "x-goog-request-id")
# Other keys of an error body, such as `input`, can repeat the request.
_ERROR_BODY_KEYS = ("code", "type", "status", "param", "status_code", "status_msg", "msg", "detail", "message")
# LiteLLM reports these as the provider of every vendor with a compatible API.
_COMPATIBLE_API_NAMES = ("openai", "anthropic", "custom_openai", "openai_like", "text-completion-openai")


class ExceptionDetails(NamedTuple):
    text: str
    status: int | None = None
    provider: str | None = None
    model: str | None = None
    request_id: str | None = None
    url: str | None = None
    retry_at: datetime | None = None


def read_exception(error: BaseException, now: datetime) -> ExceptionDetails:
    """Return the details of `error` and its causes. The text has no request body, header or URL query."""
    chain = list_causes(error)
    requests = [request for link in chain if (request := _get_request(link)) is not None]
    request_body = _parse_request_body(requests[-1]) if requests else None
    url = _remove_url_secrets(str(_get_attribute(requests[-1], "url") or "")) if requests else ""
    model = _find_text_attribute(chain, "model") or _get_text(request_body, "model")
    headers = _collect_response_headers(chain)

    http_error = _find_http_error(chain)
    if http_error is None:
        text = "\nCaused by: ".join(_describe_causes(chain))
    else:
        text = _describe_http_error(chain[chain.index(http_error) :], request_body, url)
    request_headers = _get_attribute(requests[-1], "headers") if requests else None
    return ExceptionDetails(
        _remove_url_secrets(remove_request_text(text, request_body, request_headers)),
        _get_status(http_error),
        _infer_provider(url, model, _find_text_attribute(chain, "llm_provider")),
        model,
        _find_text_attribute(chain, "request_id") or next(filter(None, map(headers.get, _REQUEST_ID_HEADERS)), None),
        url or None,
        _find_reset_time(headers, now),
    )


def list_causes(error: BaseException) -> list[BaseException]:
    """Return `error` and its causes, outermost first. A group is replaced by its most informative member."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and len(chain) < _MAX_CHAIN_LENGTH and not any(link is seen for seen in chain):
        if isinstance(link, BaseExceptionGroup):
            link = select_primary_error(list(iter_group_members(link)))
        chain.append(link)
        link = _get_cause(link)
    return chain


def iter_group_members(error: BaseException) -> Iterator[BaseException]:
    """Yield the leaves of an exception group, or `error` itself if it is not a group."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from iter_group_members(member)
    else:
        yield error


def select_primary_error(errors: list[BaseException]) -> BaseException:
    """Return the first of `errors` that has an HTTP status, else the first that is not a cancellation."""
    return max(errors, key=lambda error: (_has_status(error), not is_cancellation(error)))


def is_cancellation(error: BaseException) -> bool:
    # concurrent.futures.CancelledError, unlike asyncio's, derives from Exception.
    return not isinstance(error, Exception) or type(error).__name__ == "CancelledError"


def _has_status(error: BaseException) -> bool:
    return bool(_get_status(error) or _get_status(error.__cause__))


def _get_cause(error: BaseException) -> BaseException | None:
    """Return `__cause__`, or a `__context__` that the package of `error` caught and converted.

    Any other context is a separate failure, such as the first provider's error during a fallback to the second.
    """
    context = error.__context__
    if error.__cause__ is not None or context is None or context.__traceback__ is None:
        return error.__cause__
    catching_module = str(context.__traceback__.tb_frame.f_globals.get("__name__"))
    is_sdk_conversion = _get_package(error) in ("litellm", "openai", "anthropic", "requests")
    return context if is_sdk_conversion and catching_module.partition(".")[0] == _get_package(error) else None


def _get_package(error: BaseException) -> str:
    return type(error).__module__.partition(".")[0]


def _get_attribute(value: object, name: str) -> Any:
    # httpx raises from `request`, `content` and `text` if they are unset or were streamed.
    with suppress(Exception):
        return getattr(value, name)
    return None


def _get_text(mapping: object, key: str) -> str | None:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if isinstance(value, str) else None


def _find_text_attribute(chain: list[BaseException], name: str) -> str | None:
    return next((value for link in chain if isinstance(value := _get_attribute(link, name), str) and value), None)


def _find_http_error(chain: list[BaseException]) -> BaseException | None:
    """Return the outermost exception that has an HTTP status, if there was a response."""
    http_errors = [link for link in chain if _get_status(link)]
    # LiteLLM gives a status to connection errors and timeouts too. Their causes have none.
    if all(_get_package(link) == "litellm" for link in http_errors) and _get_package(chain[-1]) != "litellm":
        return None
    return http_errors[0] if http_errors else None


def _get_status(error: BaseException | None) -> int | None:
    status = _get_attribute(error, "status_code") or _get_attribute(_get_attribute(error, "response"), "status_code")
    return status if type(status) is int and 400 <= status < 600 else None


def _get_request(error: BaseException) -> Any:
    # LiteLLM attaches placeholder requests, with the URLs of unrelated vendors.
    return None if _get_package(error) == "litellm" else _get_attribute(error, "request")


def _parse_request_body(request: object) -> Any:
    return _parse_json(_get_attribute(request, "content") or _get_attribute(request, "body"))


def _parse_json(data: object) -> Any:
    if isinstance(data, str | bytes) and len(data) <= _MAX_BODY_BYTES:
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(data)
    return None


def _collect_response_headers(chain: list[BaseException]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for link in chain:
        response_headers = _get_attribute(_get_attribute(link, "response"), "headers")
        for source in (_get_attribute(link, "litellm_response_headers"), response_headers):
            if isinstance(source, Mapping):
                headers |= {str(name).lower(): str(value) for name, value in source.items()}
    return headers


def _find_reset_time(headers: dict[str, str], now: datetime) -> datetime | None:
    """Return the time in Retry-After, else the latest reset time of an exhausted limit."""
    for name in ("retry-after-ms", "retry-after"):
        if name in headers and (reset_time := extract_reset_time(f"{name}: {headers[name]}", now, 0)):
            return reset_time
    # Vendors send the reset time of every limit, including those that still have capacity.
    reset_times = [
        extract_reset_time(f"retry-after: {value}", now, 0)
        for name, value in headers.items()
        if "ratelimit" in name and "reset" in name and headers.get(name.replace("reset", "remaining"), "0") == "0"
    ]
    return max(filter(None, reset_times), default=None)


def _infer_provider(url: str, model: str | None, litellm_provider: str | None) -> str | None:
    host = re.split("[/:]", url.partition("://")[2])[0].lower()
    # `diagnose` returns the provider without redaction, so other text in that attribute is ignored.
    if not re.fullmatch(r"[\w.-]{1,32}", litellm_provider or ""):
        litellm_provider = None
    explicit_provider = None if litellm_provider in _COMPATIBLE_API_NAMES else litellm_provider
    return get_host_vendor(host) or explicit_provider or get_model_vendor(model or "") or litellm_provider


def _describe_http_error(chain: list[BaseException], request_body: object, url: str) -> str:
    """Describe `chain[0]` by its status and the vendor's error object, which the SDKs' messages partly omit."""
    error = chain[0]
    heading = f"{type(error).__name__}: HTTP {_get_status(error)}"
    # Without a model in the request, the host is the only evidence of which service failed.
    if url and not _get_text(request_body, "model"):
        heading += f" for url '{url}'"
    for link in reversed(chain):
        response_text = _get_attribute(_get_attribute(link, "response"), "text")
        body = _parse_json(response_text) or _get_attribute(link, "body") or response_text
        if fields := _select_error_fields(body):
            # orjson rejects an unpaired surrogate, which a server sends when it truncates a message inside an emoji.
            return f"{heading} {json.dumps({'error': fields}, ensure_ascii=False, separators=(',', ':'))}"
        if isinstance(body, str) and body.strip():
            return f"{heading} {body.strip()[:_MAX_MESSAGE_LENGTH]}"
        if body:
            return heading
    return f"{heading} {_get_message(error)}"


def _select_error_fields(body: object, depth: int = 0) -> dict[str, Any]:
    """Return the codes and messages of a vendor's error object. Inner objects take precedence."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict) or depth > 4:
        return {}
    fields = {key: body[key] for key in _ERROR_BODY_KEYS if type(body.get(key)) in (str, int)}
    if isinstance(body.get("error"), str):
        fields["error" if "message" in fields else "message"] = body["error"]
    for key in ("error", "errors", "detail", "base_resp"):
        fields |= _select_error_fields(body.get(key), depth + 1)
    # OpenRouter puts the upstream error in `metadata.raw`, and Google puts the delay in `details`.
    if upstream_error := _get_text(body.get("metadata"), "raw"):
        fields["upstream"] = _select_error_fields(_parse_json(upstream_error), depth + 1) or upstream_error
    for detail in body["details"] if isinstance(body.get("details"), list) else ():
        fields |= {key: value for key in ("reason", "retryDelay") if (value := _get_text(detail, key))}
    return fields


def _describe_causes(chain: list[BaseException]) -> Iterator[str]:
    seen_messages = set()
    for link in chain:
        message = _get_message(link)
        if message not in seen_messages:
            seen_messages.add(message)
            yield f"{type(link).__name__}: {message}".removesuffix(": ")


def _get_message(error: BaseException) -> str:
    """Return the message of `error`, without the arguments and input values that some exceptions quote."""
    if _get_package(error) == "subprocess" and (command := _get_attribute(error, "cmd")):
        opening = f"Command {_get_program(command)!r}"
        # Python 3.15 formats the command with repr in some messages.
        message = str(error).replace(f"Command '{command}'", opening).replace(f"Command {command!r}", opening)
        return f"{message}\n{_get_stderr_tail(error)}".strip()
    try:
        message = str(error)[:_MAX_MESSAGE_LENGTH]
    except Exception:
        return ""  # The class's `__str__` is defective, so only its name is recorded.
    # pydantic quotes the invalid value, and LiteLLM appends the request's messages.
    message = re.sub(r", input_value=.*?(?=, input_type=)", "", message)
    return re.split(r"\nMessages: |\nFor more information check: ", message)[0].strip()


def _get_program(command: object) -> str:
    """Return the program of a subprocess's `command`, without the variable assignments that can precede it."""
    if isinstance(command, str | bytes):
        return next((step[0] for step in split_steps(os.fsdecode(command))), "")
    return os.path.basename(str(command[0] if isinstance(command, Sequence) else command))


def _get_stderr_tail(error: BaseException) -> str:
    """Return the last lines of a subprocess's stderr. A line is not cut at its start, which identifies a secret."""
    stderr = _get_attribute(error, "stderr") or ""
    text = (stderr.decode(errors="replace") if isinstance(stderr, bytes) else str(stderr)).rstrip()
    if len(text) <= _MAX_STDERR_LENGTH:
        return text
    return text[-_MAX_STDERR_LENGTH:].partition("\n")[2] or text.rpartition("\n")[2][:_MAX_MESSAGE_LENGTH]


def _remove_url_secrets(text: str) -> str:
    """Remove the user information and the query of each URL in `text`."""
    text = re.sub(r"(?<=://)[^/@\s]+@", "", text)
    return re.sub(r"((?:://|with url: )[^\s?'\"]*)\?[^\s'\"]*", r"\1", text)
