"""The library's exceptions. Each front end handles `LedgerError` in one place."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from string.templatelib import Interpolation


class Parameter(str):
    """A parameter's Python name inside an error message. Each front end prints it in its own syntax."""


class _Excerpt(str):
    """A text as a message quotes it. A truncated or escaped secret is not recognized, so it retains the original."""

    source: tuple[str, bool, str]

    @classmethod
    def from_text(cls, text: str, is_quoted: bool, format_spec: str) -> _Excerpt:
        truncated = format(text, format_spec)
        excerpt = cls(repr(truncated) if is_quoted else truncated)
        excerpt.source = text, is_quoted, format_spec
        return excerpt

    def redact_source(self, redact_text: Callable[[str], str]) -> str:
        text, is_quoted, format_spec = self.source
        return str(self.from_text(redact_text(text), is_quoted, format_spec))


class LedgerError(Exception):
    """Base class of the library's exceptions. The message states the cause and the next step.

    A message that names a parameter is a template string: t"Pass {Parameter('evidence')}."
    So is one that quotes the start of a caller's value: t"{value!r:.80} is not valid."
    """

    exit_code = 5

    def __init__(self, message: Iterable[str | Interpolation[object]]) -> None:
        self.message_parts = [message] if isinstance(message, str) else [_format_part(part) for part in message]
        super().__init__("".join(self.message_parts))

    @property
    def parameters(self) -> list[str]:
        return [str(part) for part in self.message_parts if isinstance(part, Parameter)]

    def format_message(self, format_parameter: Callable[[str], str]) -> str:
        """Return the message, with `format_parameter` applied to each parameter name."""
        return "".join(format_parameter(part) if isinstance(part, Parameter) else part for part in self.message_parts)

    def redact_parts(self, redact_text: Callable[[str], str]) -> list[str]:
        """Return `message_parts`, with `redact_text` applied to each quoted value before it is truncated."""
        return [part.redact_source(redact_text) if isinstance(part, _Excerpt) else part for part in self.message_parts]


def _format_part(part: str | Interpolation[object]) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part.value, Parameter):
        return part.value
    if isinstance(part.value, str):
        return _Excerpt.from_text(part.value, part.conversion == "r", part.format_spec)
    return format(repr(part.value) if part.conversion == "r" else part.value, part.format_spec)


class NotFound(LedgerError):
    """No stored error has this id."""

    exit_code = 1


class InvalidInput(LedgerError, ValueError):
    """The caller's input is invalid, and nothing was written."""

    exit_code = 2


class InvalidSetting(InvalidInput):
    """A value in config.toml is invalid. `key_path` holds the keys and array indexes that lead to it."""

    def __init__(self, message: str, *key_path: str | int) -> None:
        super().__init__(message)
        self.key_path = key_path


class StorageError(LedgerError):
    """The ledger or a remote could not be read or written."""

    exit_code = 4


class LedgerBusy(StorageError):
    """Another process held the ledger's lock for longer than the lock timeout."""


class IndexNotReady(StorageError):
    """A read needs an index build, and `wait_for_index` is false."""


@contextmanager
def translate_os_errors(operation: str, advice: str = "") -> Iterator[None]:
    """Convert an OSError to a StorageError whose message names `operation`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Could not {operation}: {error.strerror or error}. {advice}".rstrip()) from error
