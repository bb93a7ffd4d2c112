"""Conversion between field values and spreadsheet cells."""

from contextlib import suppress
from typing import Any

import orjson

# The column that stores, as one JSON object, the unknown fields that a text cell cannot represent exactly.
OTHER_FIELDS = "other_fields"


def format_cell(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def join_items(items: list[str]) -> str:
    """Join `items` with newlines, or encode them as JSON if `split_items` would not restore them."""
    text = "\n".join(items)
    return text if split_items(text) == items else format_cell(items)


def split_items(cell: str) -> list[str]:
    if cell.startswith("["):
        with suppress(ValueError):
            return [format_cell(item) for item in orjson.loads(cell)]
    return [item for line in cell.split("\n") if (item := line.strip())]
