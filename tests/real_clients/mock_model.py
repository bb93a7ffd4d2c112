"""A scripted model server on loopback: Anthropic Messages, OpenAI Responses and Chat Completions, and Gemini.

A script is a list of replies, one per request; the last reply repeats. The server reads its script from
`script.json` in its directory, and appends every request to `requests.jsonl` there.
"""

import gzip
import itertools
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.real_clients.wire_formats import APIS, Completion, build_error_body

PORT = 8099
URL = f"http://127.0.0.1:{PORT}"
# A prompt with a line that starts with this marker is answered from the sub-agent's script.
SUBAGENT_MARKER = "DELEGATED:"
PARTIAL_TEXT = "The first half of the"


@dataclass(frozen=True)
class Reply:
    text: str | None = None
    command: str | None = None
    tool: str | None = None
    arguments: dict | str | None = None
    stop: str = "done"  # or max_tokens, refusal
    model: str | None = None
    # One of: complete, dropped, unfinished, stalled, error_event, no_body, no_headers.
    stream: str = "complete"
    status: int = 200
    message: str | None = None
    code: str | None = None
    headers: dict = field(default_factory=dict)


def create_text_reply(content):
    return Reply(text=content)


def create_shell_reply(command):
    """Return a reply that calls the client's shell tool with `command`."""
    return Reply(command=command)


def create_tool_reply(name, arguments):
    """Return a tool call. For Codex, `name` may be `namespace.name`, and a string argument is code for `exec`."""
    return Reply(tool=name, arguments=arguments)


def create_error_reply(status, message=None, *, code=None, headers=None):
    return Reply(status=status, message=message, code=code, headers=headers or {})


def create_rate_limit_reply(seconds):
    """Return a 429 reply whose `retry-after` header is `seconds`."""
    return create_error_reply(429, headers={"retry-after": str(seconds)})


def create_context_overflow_reply():
    return create_error_reply(400, code="context_length_exceeded")


def create_empty_reply():
    return Reply()


def create_empty_body_reply():
    return Reply(stream="no_body")


def create_truncated_reply():
    return Reply(text=PARTIAL_TEXT, stop="max_tokens")


def create_refusal_reply():
    return Reply(text=PARTIAL_TEXT, stop="refusal")


def create_other_model_reply(name):
    return Reply(text="Done.", model=name)


def create_dropped_stream_reply(*, cleanly=False):
    """Return a reply whose connection drops mid-stream. If `cleanly`, the body ends without a stop event instead."""
    return Reply(text=PARTIAL_TEXT, stream="unfinished" if cleanly else "dropped")


def create_error_event_reply():
    return Reply(text=PARTIAL_TEXT, stream="error_event")


def create_stalled_reply(*, before_headers=False):
    return Reply(text=PARTIAL_TEXT, stream="no_headers" if before_headers else "stalled")


class MockModel(ThreadingHTTPServer):
    def __init__(self, directory):
        super().__init__(("127.0.0.1", PORT), _Handler)
        self.directory = directory
        self.lock = threading.Lock()
        self.request_numbers = itertools.count(1)
        self.script = {}

    def get_next_reply(self, caller, path, body):
        with self.lock:
            script_path = self.directory / "script.json"
            if script_path.exists():
                self.script = json.loads(script_path.read_text())
                script_path.unlink()
            pending_replies = self.script.get(caller) or [{"text": "Done."}]
            reply = pending_replies.pop(0) if len(pending_replies) > 1 else pending_replies[0]
            request = {"time": time.time(), "caller": caller, "path": path, "body": body}
            with open(self.directory / "requests.jsonl", "a") as log:
                log.write(json.dumps(request) + "\n")
            return Reply(**reply), next(self.request_numbers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self._send_response(404, b"")

    do_HEAD = do_GET

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(gzip.decompress(data) if self.headers.get("content-encoding") == "gzip" else data)
        if re.search("count_?tokens", self.path, re.IGNORECASE):
            self._send_json(200, {"input_tokens": 100, "totalTokens": 100})
            return
        api = next(name for name, wire_format in APIS.items() if wire_format.path in self.path.lower())
        reply, request_number = self.server.get_next_reply(self._identify_caller(api, body), self.path, body)
        model = reply.model or body.get("model") or re.search("models/([^:]+)", self.path)[1]
        completion = Completion(request_number, model, reply.text, _build_tool_call(api, body, reply), reply.stop)
        if reply.stream == "no_headers":
            threading.Event().wait()
        elif api == "responses" and reply.code == "context_length_exceeded":
            # The Responses API reports a context overflow inside a 200 stream.
            self._send_stream(api, completion._replace(stop="too_long"), reply)
        elif reply.status != 200:
            error_body = build_error_body(
                api, reply.status, reply.message, reply.code, reply.headers.get("retry-after")
            )
            self._send_json(reply.status, error_body, reply.headers)
        elif reply.stream == "no_body":
            self._send_response(200, b"", {"content-type": "text/event-stream"})
        elif body.get("stream") or "streamGenerate" in self.path:
            self._send_stream(api, completion, reply)
        elif reply.stream == "complete":
            self._send_json(200, APIS[api].render(completion).body)
        else:
            # Claude Code retries a broken stream without streaming. That retry must fail too.
            self.close_connection = True

    def _identify_caller(self, api, body):
        """Return `main`, `subagent`, or `auxiliary` for title and summary requests, which offer no tools."""
        if not body.get("tools") and api != "responses":
            return "auxiliary"
        is_delegated = any(re.search(f"^{SUBAGENT_MARKER}", prompt, re.MULTILINE) for prompt in _iter_user_texts(body))
        return "subagent" if is_delegated or self.headers.get("x-openai-subagent") else "main"

    def _send_response(self, status, data, headers=None):
        self.send_response(status)
        for name, value in {"content-length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _send_json(self, status, document, headers=None):
        self._send_response(
            status, json.dumps(document).encode(), {"content-type": "application/json", **(headers or {})}
        )

    def _send_stream(self, api, completion, reply):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        if reply.model:
            self.send_header("openai-model", reply.model)
        self.end_headers()
        rendered = APIS[api].render(completion)
        events = list(rendered.opening_events)
        if reply.stream == "error_event":
            events.append({"type": "error", **build_error_body(api, 503)})
        if reply.stream in ("complete", "error_event"):
            events += rendered.closing_events
        for event in events:
            name = f"event: {event['type']}\n" if APIS[api].has_event_names else ""
            self._send_chunk(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
        if reply.stream == "stalled":
            threading.Event().wait()
        elif reply.stream == "dropped":
            time.sleep(0.3)  # The client must read the partial text before the connection closes.
            self.close_connection = True
        else:
            self._send_chunk(b"")

    def _send_chunk(self, data):
        self.wfile.write(f"{len(data):x}\r\n".encode() + data + b"\r\n")


def _iter_user_texts(body):
    for message in body.get("messages") or body.get("contents") or []:
        if message.get("role") == "user":
            content = message.get("content") or message.get("parts") or []
            yield from [content] if isinstance(content, str) else (part.get("text", "") for part in content)


def _build_tool_call(api, body, reply):
    if reply.command is None:
        return (reply.tool, reply.arguments) if reply.tool else None
    tool_names = {spec.get("function", spec).get("name") for spec in body.get("tools") or []}
    if api != "responses":
        name = "run_shell_command" if api == "gemini" else "Bash" if "Bash" in tool_names else "bash"
        return name, {"command": reply.command, "description": "Run a command"}
    if "exec_command" in tool_names:
        return "exec_command", {"cmd": reply.command}
    # Most Codex models call their tools from JavaScript.
    return "exec", f"text(await tools.exec_command({json.dumps({'cmd': reply.command})}));"
