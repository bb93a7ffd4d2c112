"""The interface of a remote: an append-only log of lines. The position "" precedes the first line."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from error_ledger.exchange.sync.records import OutgoingLine

# The idle timeout of a transfer, as a multiple of the connection timeout.
IDLE_TIMEOUT_FACTOR = 8
RETRY_ADVICE = "Nothing is lost: the next sync transfers the remaining lines."


class RemoteBatch(NamedTuple):
    stream: str
    lines: list[bytes]
    # Progress, in a unit that the remote defines.
    completed: int
    total: int


class WriteResult(NamedTuple):
    position: str
    line_count: int
    # True if no other writer's lines precede `position` unread, so the client can advance its cursors to it.
    is_contiguous: bool


class PushConflict(Exception):
    """Another writer updated the remote first, and nothing was written. Read its lines and retry."""


class Remote(Protocol):
    # The target size of one `write_lines` call.
    batch_bytes: int
    # True if the remote discards duplicate and purged lines, so that a client can write without reading first.
    filters_writes: bool

    def fetch_position(self) -> str:
        """Contact the remote, and return its newest position."""

    def has_position(self, position: str) -> bool:
        """Return False if the remote was emptied, re-created or restored to a state before `position`."""

    def read_batches(self, since: str) -> Iterator[RemoteBatch]:
        """Yield the lines after position `since`, up to the result of the last `fetch_position` call."""

    def write_lines(self, lines: Sequence[OutgoingLine]) -> WriteResult:
        """Store `lines` atomically."""

    def remove_purged_lines(
        self, purge_keys: Collection[str], *, has_purged_lines: bool, may_write: bool
    ) -> str | None:
        """Remove the lines of `purge_keys`, and return a notice for the user or None. May raise PushConflict.

        `has_purged_lines` is true if such a line was read from this remote. Only `close` may be called after a notice.
        """

    def close(self) -> None: ...
