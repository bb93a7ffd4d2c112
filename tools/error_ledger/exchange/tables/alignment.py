"""Decides whether a record belongs under the current header: it may be another header, or lack a middle cell."""

import re
from collections.abc import Sequence

from error_ledger.core.providers import get_provider_vendor
from error_ledger.exchange.tables.aliases import MUTABLE_COLUMNS, VALUE_NAMES, normalize_name
from error_ledger.exchange.tables.rows import UNAMBIGUOUS_SYMPTOM, HeaderMatcher, Headers, has_data_cell

type Samples = Sequence[Sequence[str]]

_DIGITS = re.compile(r"\d+")
_DATE = re.compile(r"\d{1,4}[-/.年]\d{1,2}[-/.月]\d{1,4}[\dTZ:.+日 -]*")
_HEADER_PHRASE = re.compile(
    r"(?:what|who|when|where|why|how|which)(?: [a-z']+){0,4}\??"
    r"|(?:[a-z]+[ _]){0,2}(?:name|title|id|date|time|count|total|type|status|owner|team|task|item|action|step|note"
    r"|description|detail|summary|result|outcome|impact|reason|cause|value|key|metric|term|meaning|due|deadline|author"
    r"|role|email|version|component|service|host|cost|amount|question|answer|remedy|lesson|symptom|taken|learned)s?"
    r"|.{0,4}(?:名称|姓名|编号|事项|内容|说明|描述|措施|做法|结果|影响|数量|日期|表现|团队)"
)
_VERB_PHRASE = re.compile(
    r"(?:re\w+|start|stop|add|set|fix|check|update|change|rotate|use|no|bad|missing|invalid|unknown|wrong|expired) .*"
)


def mask_digits(cell: str) -> str:
    return _DIGITS.sub("0", cell.strip())


def has_column_names(cells: Sequence[str], samples: Samples, match_headers: HeaderMatcher) -> bool:
    """Return whether most of `cells` are worded like column names, and are not values of their columns."""
    names = {index: cell.strip().casefold() for index, cell in enumerate(cells) if cell.strip()}
    if len(names) < 2 or has_data_cell(cells):
        return False
    name_count = sum(
        not _occurs_in_column(cells[index], index, samples)
        and bool(
            match_headers((name,))
            or normalize_name(name) in MUTABLE_COLUMNS
            or (_HEADER_PHRASE.fullmatch(name) and not _VERB_PHRASE.fullmatch(name))
        )
        for index, name in names.items()
    )
    return 2 * name_count > len(names)


def omits_only_trailing_cells(
    cells: Sequence[str], headers: Headers, samples: Samples, match_headers: HeaderMatcher
) -> bool:
    """Return whether each cell of a short row is certainly in its own column. `samples` are complete rows."""
    last_index = len(cells) - 1
    # A writer that emits an empty cell would not omit another one before the end of the row.
    if not all(map(str.strip, cells)):
        return True
    if any(
        _occurs_in_column(cells[-1], index, samples) for index in range(len(cells), len(headers))
    ) and not _occurs_in_column(cells[-1], last_index, samples):
        return False
    fields = [min(match_headers((header,)) - {UNAMBIGUOUS_SYMPTOM}, default="") for header in headers[: len(cells)]]
    # Cells keep their order, so a cell that fits its column also confirms the cells before it.
    aligned_count = max(
        (index + 1 for index, cell in enumerate(cells) if _fits_column(cell, index, fields[index], samples)), default=0
    )
    unconfirmed_fields = fields[aligned_count:]
    # Every row has a symptom, so that cell cannot be the missing one.
    if unconfirmed_fields[:1] == ["what"]:
        del unconfirmed_fields[0]
    if unconfirmed_fields == ["resolution"]:
        later_cells = [cell for sample in samples for cell in sample[len(cells) :] if cell.strip()]
        return not later_cells or (_is_phrase(cells[-1]) and not any(map(_is_phrase, later_cells)))
    return not unconfirmed_fields


def _fits_column(cell: str, index: int, field: str, samples: Samples) -> bool:
    cell = cell.strip()
    return (
        _occurs_in_column(cell, index, samples)
        or (field == "ts" and bool(_DATE.fullmatch(cell)))
        or (field == "provider" and not _is_phrase(cell) and bool(get_provider_vendor(cell)))
        or normalize_name(cell[:80]) in VALUE_NAMES.get(field, ())
        or (index == 0 and field != "what" and bool(re.fullmatch(r"\d{1,2}|[A-Za-z]{0,4}[#-]\d+", cell)))
    )


def _occurs_in_column(cell: str, index: int, samples: Samples) -> bool:
    value = mask_digits(cell)
    return any(index < len(sample) and mask_digits(sample[index]) == value for sample in samples)


def _is_phrase(cell: str) -> bool:
    return " " in cell.strip() or (not cell.isascii() and len(cell) > 4)
