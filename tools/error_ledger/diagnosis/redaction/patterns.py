"""Search primitives shared by the secret detectors."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

REDACTION_MARKER = b"[REDACTED]"

type Span = tuple[int, int]


class LiteralPrefilter:
    """A substring test that runs before any regular expression, to skip patterns that cannot match."""

    __slots__ = ("_literals", "_uppercase_literals")

    def __init__(self, literals: Iterable[bytes]) -> None:
        self._literals = [literal.decode("latin-1") for literal in literals]
        # The only literals that can occur in uppercase text, such as the ledger's ids.
        self._uppercase_literals = [
            literal for literal in self._literals if not literal.isascii() or literal == literal.upper()
        ]

    def find_literals(self, data: bytes) -> list[bytes]:
        # `in` is several times faster on str than on bytes.
        text = data.decode("latin-1")
        candidates = self._uppercase_literals if data.isupper() else self._literals
        return [literal.encode("latin-1") for literal in candidates if literal in text]


@cache
def compile_pattern(pattern: bytes) -> re.Pattern[bytes]:
    """Compile `pattern` on first use. Most texts match no prefilter literal and compile nothing."""
    return re.compile(pattern)


def build_run_table(alphabet: bytes) -> bytes:
    """Return the translation table that `find_runs` needs for runs of `alphabet`."""
    return bytes(ord("a") if byte in alphabet else ord(" ") for byte in range(256))


def find_runs(data: bytes, run_table: bytes, min_length: int) -> Iterator[Span]:
    """Yield each maximal run of at least `min_length` bytes, without compiling a pattern."""
    mask, needle, end = data.translate(run_table) + b" ", b"a" * min_length, 0
    while (start := mask.find(needle, end)) >= 0:
        end = mask.index(b" ", start)
        yield start, end


def replace_with_markers(data: bytes, spans: Iterable[Span]) -> bytes:
    """Replace each of `spans` with REDACTION_MARKER. Overlapping and adjacent spans share one marker."""
    retained_parts: list[bytes] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not retained_parts:
            retained_parts.append(data[position:start])
        position = max(position, end)
    return REDACTION_MARKER.join([*retained_parts, data[position:]])
