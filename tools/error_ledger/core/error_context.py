"""The optional context that accompanies an error text in a lookup."""

from collections.abc import Mapping
from typing import Any

from error_ledger.utils.named_tuple import NamedTuple


class ErrorContext(NamedTuple):
    """Where an error occurred. None means unknown, and never conflicts with a stored value."""

    provider: str | None = None
    tool: str | None = None
    command: str | None = None

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> ErrorContext:
        # An imported or hand-edited line can have any JSON value under these names.
        return cls(*[value if isinstance(value := entry.get(name), str) else None for name in cls._fields])
