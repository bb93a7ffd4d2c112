"""The adapter base class and shared parsing helpers."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from error_ledger.clients.events import Event, Failure, Position
from error_ledger.core.entries import JsonObject

# Raised when a row has an unexpected shape. Formats change between client versions, so such a row is skipped.
ROW_SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError)


class SubagentFailure(NamedTuple):
    ts: str
    line: int | str
    agent: str
    failure: Failure


class Adapter:
    client: ClassVar[str]
    # Prefixes of frequent, irrelevant rows, which are skipped without parsing.
    ignored_row_prefixes: ClassVar[tuple[bytes, ...]] = ()

    def __init__(self, position: Position) -> None:
        self.position = position
        # Sub-agent failures that the parent transcript reports. Used only if the sub-agents' transcripts are missing.
        self.subagent_failures: list[SubagentFailure] = []

    @staticmethod
    def matches_format(row: JsonObject) -> bool:
        """Return whether `row` occurs only in this adapter's format."""
        raise NotImplementedError

    def parse_events(self, row: JsonObject) -> Iterable[Event]:
        raise NotImplementedError

    def finish_stream(self, stderr: str = "", exit_status: int = 0, command: Sequence[str] = ()) -> Iterable[Event]:
        """Yield the events that are known only after the last row. For a transcript, pass no arguments."""
        if not self.subagent_failures or self.find_subagent_files():
            return
        for ts, line, agent, failure in self.subagent_failures:
            self.position.ts, self.position.line, self.position.agent = ts, line, agent
            yield failure

    def find_related_sessions(self) -> Sequence[str]:
        """Return the known sessions that share history with the transcript that was read, with the original first."""
        return ()

    def find_subagent_files(self) -> Sequence[str]:
        """Return the paths of the sub-agent transcripts of the transcript that was read."""
        return ()


def get_content_text(content: Any) -> str:
    """Return the text of `content`, which is a string or a list of content blocks."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join([text for block in content if isinstance(block, dict) and (text := block.get("text"))])
    return ""


def format_epoch_ms(epoch_ms: float) -> str:
    seconds, milliseconds = divmod(int(epoch_ms), 1000)
    return f"{_format_epoch_seconds(seconds)}.{milliseconds:03}Z"


@lru_cache(maxsize=1)
def _format_epoch_seconds(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()[:19]
