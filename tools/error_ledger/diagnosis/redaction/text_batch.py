"""Search many texts for literals at once. One scan of a buffer costs far less than a substring test on each text."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick, Implementation
from stringzilla import Str, translate

# One scan with an automaton takes as long as this many scans for one literal.
_MIN_AUTOMATON_LITERAL_COUNT = 40
type _LiteralPairs = tuple[tuple[bytes, bytes], ...]


@cache
def _group_by_longer_literal(pairs: _LiteralPairs) -> dict[bytes, list[bytes]]:
    """Each match costs a Python step, so only a pair's longer literal, which is usually rarer, is located."""
    shorter_literals = defaultdict(list)
    for pair in pairs:
        longer, shorter = sorted(pair, key=len, reverse=True)
        shorter_literals[longer].append(shorter)
    return shorter_literals


@cache
def _build_automaton(literals: tuple[bytes, ...]) -> BytesAhoCorasick:
    return BytesAhoCorasick(literals, implementation=Implementation.DFA)


class TextBatch:
    """Texts joined into one buffer. A match that crosses a boundary is attributed to the text where it starts."""

    def __init__(self, texts: list[bytes], data: bytes | None = None, ends: list[int] | None = None) -> None:
        self.texts = texts
        self.data = data or b"\0".join(texts)
        # `data.find`, with SIMD instructions.
        self.find = Str(self.data).find
        self._ends = ends or list(accumulate([len(text) + 1 for text in texts]))

    def translate_bytes(self, table: bytes) -> TextBatch:
        """Return a batch with the same `texts`, whose searches run on the bytes translated by `table`."""
        return TextBatch(self.texts, translate(self.data, table), self._ends)

    def get_text(self, index: int) -> bytes:
        """Return text `index` as it is searched, which is after any translation."""
        return self.data[self._ends[index - 1] if index else 0 : self._ends[index] - 1]

    def get_text_index(self, offset: int) -> int:
        return bisect(self._ends, offset)

    def get_text_end(self, index: int) -> int:
        """Return the offset after text `index` and its separator."""
        return self._ends[index]

    def find_texts(self, literals: Iterable[bytes]) -> set[int]:
        """Return the index of each text that contains any of `literals`. Each literal takes one scan."""
        find, ends, indexes = self.find, self._ends, set()
        for literal in literals:
            offset = find(literal)
            while offset >= 0:
                indexes.add(index := bisect(ends, offset))
                offset = find(literal, ends[index])
        return indexes

    def find_literals(self, literals: tuple[bytes, ...]) -> set[tuple[int, bytes]]:
        """Return the index of each text, paired with each of `literals` that it contains."""
        if len(literals) < _MIN_AUTOMATON_LITERAL_COUNT:
            return {(index, literal) for literal in literals for index in self.find_texts([literal])}
        matches = _build_automaton(literals).find_matches_as_indexes(self.data, overlapping=True)
        return {(bisect(self._ends, start), literals[literal_index]) for literal_index, start, _ in matches}

    def find_texts_with_pair(self, pairs: _LiteralPairs) -> set[int]:
        """Return the index of each text that contains both literals of any of `pairs`."""
        shorter_literals = _group_by_longer_literal(pairs)
        return {
            index
            for index, longer in self.find_literals(tuple(shorter_literals))
            if max(map(self.get_text(index).find, shorter_literals[longer])) >= 0
        }
