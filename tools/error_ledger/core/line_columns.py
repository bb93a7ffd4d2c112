"""Read a batch of lines by field. One pass over a column takes far fewer Python steps than one over each line."""

from collections.abc import Mapping, Sequence
from itertools import chain, compress
from types import NoneType
from typing import Any


class LineColumns[Line: Mapping[str, Any]](dict[str, list[Any]]):
    """Maps a field's name to its value in each of `lines`, or None. The lines must not change while it is used."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines = lines
        self.names: set[str] = set().union(*lines)
        self._types: dict[str, set[type]] = {}

    def __missing__(self, name: str) -> list[Any]:
        column = self[name] = (
            [line.get(name) for line in self.lines] if name in self.names else [None] * len(self.lines)
        )
        return column

    def get_types(self, name: str) -> set[type]:
        """Return the types of the field's values, except that of None."""
        if name not in self._types:
            self._types[name] = set(map(type, self[name])) - {NoneType}
        return self._types[name]

    def list_items(self, name: str) -> list[Any]:
        """Return the items of a field whose values are lists."""
        return list(chain.from_iterable(filter(None, self[name])))

    def select_lines(self, selection_flags: Sequence[bool]) -> LineColumns[Line]:
        return self if all(selection_flags) else LineColumns(list(compress(self.lines, selection_flags)))
