"""The client-independent events that adapters produce and detectors consume."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from error_ledger.schema import Action, Category

# Why a reply stopped. "cut": the stream closed without a stop reason. "": the format does not report one.
type StopReason = Literal["end", "tool", "length", "filter", "cut", ""]
# Whether a person attends the session. "": the format does not report it.
type SessionMode = Literal["headless", "interactive", ""]


class Position:
    """The source location and context of the current event. An adapter updates it before it yields the event."""

    __slots__ = ("agent", "cwd", "file", "line", "mode", "remote_url", "row_id", "session", "ts")

    def __init__(self, file: str = "") -> None:
        self.file = file
        self.line: int | str = 0  # a line number, or a row's id in a database
        self.row_id = ""  # with `ts`, identifies a stored row and its copies in forked sessions
        self.session = ""
        self.agent = ""  # a sub-agent's id, and "" for the main agent
        self.cwd = ""
        self.remote_url = ""  # the repository's remote, if the transcript states it
        self.mode: SessionMode = ""
        self.ts = ""  # ISO 8601, or "" if the format has no timestamps


def coerce_text(value: object) -> str:
    """Return `value` if it is a string, else "", so that a field of an unexpected type affects only its own row."""
    return value if type(value) is str else ""


def format_evidence(file: str, line: int | str) -> list[str]:
    """Return the evidence anchor for `line` of `file`, or an empty list for a live stream, which has no file."""
    return [f"{file}:{line}" if isinstance(line, int) else f"{file}#{line}"] if file else []


class Prompt(NamedTuple):
    """A user prompt, which ends one turn and starts the next. Its text is never stored."""


class Route(NamedTuple):
    """The requested model, and the endpoint's URL or configured name."""

    model: str = ""
    endpoint: str = ""


class Rerouted(NamedTuple):
    """The client reported a fallback to another model."""

    requested_model: str
    answering_model: str


class ReplyStarted(NamedTuple):
    """A reply started, in a format that prints tool calls only after they finish."""


class Reply(NamedTuple):
    """One model response, which counts as one turn against a budget. The token counts are disjoint."""

    model: str = ""
    stop_reason: StopReason = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float = 0.0


class ReplyStopped(NamedTuple):
    """The latest reply's stop reason, in a format that reports it in a separate row."""

    stop_reason: StopReason


class Text(NamedTuple):
    """Text that the model wrote for the user."""

    text: str


class ToolCall(NamedTuple):
    id: str
    name: str
    input: Any = None
    command: str = ""  # a shell command as the model wrote it, without `bash -lc`
    written_paths: Sequence[str] = ()
    overwrites_file: bool = False


class ToolResult(NamedTuple):
    id: str
    output: str | None  # None closes a call whose outcome another event reports
    failed: bool | None = False  # None if the format does not report the outcome
    exit_status: int | None = None


class BackgroundFailure(NamedTuple):
    """A background command or a hook failed. The model was not waiting for it, so the turn is unaffected."""

    call: ToolCall
    output: str
    exit_status: int | None = None


class Retry(NamedTuple):
    """A request failed and the client is retrying. The error is recorded only if no retry succeeds."""

    message: str


class Failure(NamedTuple):
    """A provider or harness error that ended a turn."""

    message: str
    status: int | None = None
    category: Category = "provider_unavailable"  # the fallback for a message that matches no rule
    detector: str = ""  # set if the client explicitly reports a failure that is silent in other formats
    retry_at: str = ""
    action: Action | None = None  # overrides the diagnosed action, if the message has a client-specific meaning
    detail: str = ""  # stored and diagnosed with `message`, but not part of the error id


class ContextTruncated(NamedTuple):
    """A compaction failed, or input was dropped to fit the context window. A normal compaction emits no event."""

    message: str


class Cancelled(NamedTuple):
    """The turn was interrupted."""


class Result(NamedTuple):
    """The client's final result for a turn. A total is None if the client does not report it."""

    turns: int | None = None
    tokens: int | None = None
    cost: float | None = None
    models: Sequence[str] = ()  # every model that was billed


type Event = (
    Prompt
    | Route
    | Rerouted
    | ReplyStarted
    | Reply
    | ReplyStopped
    | Text
    | ToolCall
    | ToolResult
    | BackgroundFailure
    | Retry
    | Failure
    | ContextTruncated
    | Cancelled
    | Result
)
