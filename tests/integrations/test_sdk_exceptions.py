"""Exceptions that the real SDKs raise against a loopback server."""

import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path

import pytest

from error_ledger import diagnose

PROMPT = "Summarise the merger plan for the board, and keep the price confidential"
MESSAGES = [{"role": "user", "content": PROMPT}]
API_KEY = "plain-credential-without-a-shape"
MODEL = "glm-5"
QUOTA_BODY = {"type": "error", "error": {"type": "rate_limit_error", "code": "1308", "message": "Usage limit reached"}}


@pytest.fixture(autouse=True)
def offline_litellm(monkeypatch):
    """LiteLLM downloads these tables unless it is told to use its bundled copies."""
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"):
        monkeypatch.setenv(f"LITELLM_LOCAL_{name}", "True")


def call_openai(url):
    client = import_module("openai").OpenAI(base_url=url, api_key=API_KEY, max_retries=0)
    client.chat.completions.create(model=MODEL, messages=MESSAGES)


def call_anthropic(url):
    client = import_module("anthropic").Anthropic(base_url=url, api_key=API_KEY, max_retries=0)
    client.messages.create(model=MODEL, messages=MESSAGES, max_tokens=5)


def call_litellm_openai(url):
    import_module("litellm").completion(f"openai/{MODEL}", MESSAGES, api_base=url, api_key=API_KEY, max_retries=0)


def call_litellm_anthropic(url):
    import_module("litellm").completion(f"anthropic/{MODEL}", MESSAGES, api_base=url, api_key=API_KEY, max_retries=0)


def post_request(library, url):
    body, headers = {"model": MODEL, "messages": MESSAGES}, {"authorization": f"Bearer {API_KEY}"}
    import_module(library).post(f"{url}/v1?access={API_KEY}", json=body, headers=headers).raise_for_status()


def call_httpx(url):
    post_request("httpx", url)


def call_requests(url):
    post_request("requests", url)


def catch_exception(function, *arguments):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        function(*arguments)
    return caught.value


each_library = pytest.mark.parametrize(
    "call", [call_openai, call_anthropic, call_litellm_openai, call_litellm_anthropic, call_httpx, call_requests]
)


@each_library
def test_entry_has_status_code_reset_time_request_id_model_and_provider(ledger, model_server, call):
    model_server.set_reply(429, QUOTA_BODY, {"retry-after": "900", "x-request-id": "req_7", "request-id": "req_7"})
    error = catch_exception(call, model_server.url)

    entry = ledger.record_exception(error, chain_step="plan").entry

    assert entry["category"] == "provider_quota"
    assert entry["action"] == "wait"
    assert entry["model"] == MODEL
    assert entry["provider"] == "zai"
    assert entry["chain_step"] == "plan"
    assert "HTTP 429" in entry["what"]
    assert '"code":"1308"' in entry["what"]
    assert "request_id:req_7" in entry["evidence"]
    assert datetime.fromisoformat(entry["retry_at"]) - datetime.fromisoformat(entry["ts"]) > timedelta(seconds=800)
    now = datetime(2027, 1, 1, tzinfo=UTC)
    assert diagnose(error, at=now).retry_at == now + timedelta(seconds=900)
    assert ledger.get_status("zai").blocked


@each_library
def test_prompt_and_credential_that_the_server_repeats_are_not_stored(ledger, model_server, call):
    message = f"Key {API_KEY} cannot send '{PROMPT[14:60]}...'"
    model_server.set_reply(400, {"error": {"message": message, "input": MESSAGES}})
    error = catch_exception(call, model_server.url)

    ledger.record_exception(error)

    stored_text = ledger.path.read_text()
    assert "cannot send" in stored_text
    assert "merger" not in stored_text
    assert "confidential" not in stored_text
    if call in (call_httpx, call_requests):
        assert API_KEY not in stored_text


@each_library
def test_connection_error_is_recorded_with_its_cause(ledger, call):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        error = catch_exception(call, f"http://127.0.0.1:{unused_socket.getsockname()[1]}")

    entry = ledger.record_exception(error).entry

    assert "refused" in entry["what"]
    assert "HTTP 500" not in entry["what"]
    assert API_KEY not in entry["what"]
    assert entry["category"] == "environment"


def test_status_is_found_through_a_cause_and_an_exception_group(ledger, model_server):
    model_server.set_reply(401, {"error": {"type": "authentication_error", "message": "invalid x-api-key"}})
    wrapper = RuntimeError("planning failed")
    wrapper.__cause__ = catch_exception(call_anthropic, model_server.url)
    group = ExceptionGroup("tasks", [KeyError("x"), ExceptionGroup("inner", [wrapper])])

    assert diagnose(group).category == "provider_auth"
    assert ledger.record_exception(group).entry["category"] == "provider_auth"


def test_failure_during_a_fallback_does_not_inherit_the_first_failure(ledger, model_server):
    def call_with_fallback():
        try:
            call_litellm_openai(model_server.url)
        except Exception:
            model_server.set_reply(503, {"error": {"message": "Overloaded"}})
            call_litellm_anthropic(model_server.url)

    model_server.set_reply(429, QUOTA_BODY, {"retry-after": "900"})
    entry = ledger.record_exception(catch_exception(call_with_fallback)).entry

    assert entry["category"] == "provider_unavailable"
    assert "retry_at" not in entry


@pytest.mark.parametrize(
    ("headers", "expected_seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ({"retry-after": "Fri, 01 Jan 2027 00:10:00 GMT"}, 600),
        ({"x-ratelimit-reset-tokens": "6m0s", "x-ratelimit-remaining-tokens": "0"}, 360),
        ({"x-ratelimit-reset-requests": "9h", "x-ratelimit-remaining-requests": "7", "x-ratelimit-reset": "20"}, 20),
        ({"anthropic-ratelimit-tokens-reset": "2027-01-01T00:01:00Z"}, 60),
    ],
)
def test_reset_time_comes_from_the_exhausted_limit(model_server, headers, expected_seconds):
    model_server.set_reply(429, QUOTA_BODY, headers)
    now = datetime(2027, 1, 1, tzinfo=UTC)
    diagnosis = diagnose(catch_exception(call_httpx, model_server.url), at=now)
    assert diagnosis.retry_at == now + timedelta(seconds=expected_seconds)


@pytest.mark.parametrize("method", ["record", "record_exception"])
def test_unknown_text_is_recorded_as_a_fallback(ledger, method):
    result = getattr(ledger, method)(LookupError("the frobnicator is sideways"))
    assert result.entry["classified_by"] == "fallback"
    assert [entry["what"] for entry in ledger.errors()] == ["LookupError: the frobnicator is sideways"]


def test_arguments_of_a_failed_subprocess_are_not_stored(ledger):
    error = catch_exception(subprocess.check_call, ["false", PROMPT])
    assert ledger.record_exception(error).entry["what"].startswith("CalledProcessError: Command 'false' returned")


@pytest.mark.parametrize("command", [Path("/bin/deploy"), "TOKEN=abcDEF12/gh34IJKlmn56op deploy now", b"deploy now"])
def test_failed_subprocess_is_named_by_its_program(ledger, command):
    entry = ledger.record_exception(subprocess.CalledProcessError(1, command)).entry
    assert entry["what"] == "CalledProcessError: Command 'deploy' returned non-zero exit status 1."


@pytest.mark.parametrize("following_text", ["\nline" * 388, " word" * 388], ids=["lines", "one line"])
def test_truncating_stderr_does_not_split_a_secret(ledger, following_text):
    key_part = "Zx9Qw7Er5Ty3Ui1Op"
    stderr = "rejected sk-ant-" + key_part * 5 + following_text
    entry = ledger.record_exception(subprocess.CalledProcessError(1, ["deploy"], stderr=stderr)).entry
    assert key_part not in entry["what"]
    assert entry["what"].endswith(following_text[-100:])


def test_error_body_with_an_unpaired_surrogate_is_recorded(ledger):
    class StatusError(Exception):
        status_code, body = 400, {"message": "Invalid character \ud83d"}

    assert "Invalid character" in ledger.record_exception(StatusError()).entry["what"]


def test_exception_whose_message_raises_is_recorded(ledger):
    class UnprintableError(Exception):
        def __str__(self):
            raise AttributeError

    assert ledger.record_exception(UnprintableError()).entry["what"] == "UnprintableError"


def test_library_imports_no_sdk(ledger):
    program = (
        "import sys, error_ledger; error_ledger.Ledger().record_exception(OSError(28, 'No space left on device'));"
        "print({'openai', 'anthropic', 'litellm', 'httpx', 'requests', 'typer'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
    assert ledger.query().total == 1
