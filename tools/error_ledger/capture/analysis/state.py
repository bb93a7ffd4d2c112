"""The state of a main agent or sub-agent at the current event. Detectors only read it."""

from error_ledger.clients.events import SessionMode, StopReason, ToolCall

MAX_OPEN_CALLS = 1000


class ConversationTurn:
    """The state between one prompt and the next."""

    def __init__(self, prompted: bool) -> None:
        self.prompted = prompted
        self.reply_count = 0
        self.tool_call_count = 0
        self.token_count: int | None = None  # None until the client reports any
        self.result_turns: int | None = None
        self.stop_reason: StopReason = ""
        self.is_truncated = False  # the current answer reached the output token limit
        self.answer = ""  # the start of the text output since the last tool call
        self.has_text_output = False
        self.awaits_reply = prompted
        self.retried_error = ""  # the error being retried
        self.retry_count = 0  # since the latest reply
        self.failed = False
        self.cancelled = False
        self.closed = False  # the client reported its final result


class OpenCall:
    __slots__ = ("call", "line", "order", "ts")

    def __init__(self, call: ToolCall, ts: str, line: int | str, order: int) -> None:
        self.call, self.ts, self.line, self.order = call, ts, line, order


class AgentState:
    def __init__(self, session: str, agent: str) -> None:
        self.session, self.agent = session, agent
        self.turn = ConversationTurn(prompted=False)
        self.open_calls: dict[str, OpenCall] = {}
        self.mode: SessionMode = ""
        self.requested_model = ""
        self.answering_model = ""
        self.endpoint = ""
        # The timestamp of the first event, and the timestamp and location of the latest event.
        self.first_ts = ""
        self.ts = ""
        self.row_id = ""
        self.file = ""
        self.line: int | str = 0
