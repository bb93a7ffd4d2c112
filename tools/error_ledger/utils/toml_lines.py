"""Find the line of a key in a TOML document. tomllib reports positions only for syntax errors."""

from collections.abc import Iterator, Sequence

type KeyPath = list[str | int]


def find_key_line(text: str, key_path: Sequence[str | int]) -> int:
    """Return the number of the first line that defines `key_path`, or else the longest prefix of it."""
    best_line, best_length = 1, 0
    for line_number, path in _iter_key_paths(text):
        length = 0
        while length < min(len(path), len(key_path)) and path[length] == key_path[length]:
            length += 1
        if length > best_length:
            best_line, best_length = line_number, length
    return best_line


def _iter_key_paths(text: str) -> Iterator[tuple[int, KeyPath]]:
    """Yield the line number and the full key path of each table header and assignment."""
    table: KeyPath = []
    array_lengths: dict[tuple[str | int, ...], int] = {}
    for line_number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line.startswith("["):
            if "=" in line and (keys := _parse_keys(line.partition("=")[0] + "= 0")):
                yield line_number, table + keys
        elif keys := _parse_keys(line):
            table = keys
            if line.startswith("[["):
                index = array_lengths.get(tuple(keys), 0)
                array_lengths[tuple(keys)] = index + 1
                table = [*keys, index]
            yield line_number, table


def _parse_keys(statement: str) -> KeyPath:
    """Return the parts of the dotted key in `statement`, or [] if it is not valid TOML."""
    # Deferred: the hook imports this module even when there is no config file.
    import tomllib  # noqa: PLC0415

    try:
        value = tomllib.loads(statement)
    except ValueError, RecursionError:
        return []
    keys: KeyPath = []
    while isinstance(value, dict) and value:
        key, value = value.popitem()
        keys.append(key)
    return keys
