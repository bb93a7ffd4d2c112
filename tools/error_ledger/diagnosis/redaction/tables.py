"""Find secrets in printed tables: the cell after a secret's name, and the cells below it."""

from collections.abc import Iterator

from error_ledger.diagnosis.redaction import heuristics, key_names
from error_ledger.diagnosis.redaction.patterns import Span, compile_pattern

# Matches after a name that fills a cell.
CELL_END = r"""[`*"]{0,2}(?: {0,200}+(?:\||│|┃|\t)|,\S| {2,200}+\w|\r?\n)""".encode()
_BORDER = rb"(?:[-+=:| \r]|\xe2[\x94\x95].)*+\Z"
_CELL_PATTERNS = (
    (b"|", rb"[^|]++"),
    (b"\xe2\x94", rb"(?:\xe2[^\x94].|[\0-\x7f]|[\xc2-\xe1\xe3-\xf4][\x80-\xbf]++)++"),
    (b"\t", rb"[^\t]++"),
    (b"  ", rb"\S++(?: \S++)*+"),
    (b",", rb'(?:"[^"]*+"|[^,])++|(?<=,)(?=,)'),
)
_PADDING = b" \t\r`\"'"


def find_secrets(data: bytes) -> Iterator[Span]:
    """Yield the span of each secret cell in `data`, reading every line once."""
    header: list[bytes] = []
    for line in compile_pattern(rb"[^\n]++").finditer(data):
        if compile_pattern(_BORDER).match(line[0]):
            continue
        delimiter, pattern = next((item for item in _CELL_PATTERNS if item[0] in line[0]), (b"", b""))
        start, end = line.span()
        # Skip the text before a quoted table's first border, or after its last.
        if line[0].rstrip().endswith(b" |") and b'"|' in line[0]:
            start += line[0].index(b'"|') + 1
        elif line[0].startswith(b"|") and b'|"' in line[0]:
            end = start + line[0].rindex(b"|")
        matches = list(compile_pattern(pattern).finditer(data, start, end)) if pattern else []
        cells = [match[0].strip(_PADDING) for match in matches]
        if len(cells) != len(header):
            header = []
        for index, cell in enumerate(cells):
            is_in_column = bool(header) and _is_secret_name(header[index])
            # Commas and spaces also separate prose, so with them only a two-cell line is a name and a value.
            is_row = index > 0 and (len(cells) == 2 or delimiter not in (b",", b"  "))
            if (is_in_column or (is_row and _is_secret_name(cells[index - 1]))) and _is_secret_cell(cell):
                start = matches[index].start() + matches[index][0].index(cell)
                yield start, start + len(cell)
        if not header and any(map(_is_secret_name, cells)) and all(map(_is_heading, filter(None, cells))):
            header = cells


def _is_heading(cell: bytes) -> bool:
    return not cell.isascii() or heuristics.is_wordlike(cell.translate(None, b" *"))


def _is_secret_name(cell: bytes) -> bool:
    is_name = len(cell) <= key_names.MAX_NAME_LENGTH and cell.count(b" ") < 3 and b"=" not in cell
    return is_name and key_names.classify_name(cell) in key_names.ALWAYS_SECRET_KINDS


def _is_secret_cell(cell: bytes) -> bool:
    return heuristics.is_password_like(cell) and not (
        heuristics.is_placeholder(cell) or key_names.is_reference(cell, "key")
    )
