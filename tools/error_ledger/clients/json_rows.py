"""Tolerant parsing of one line of a client's JSON output."""

import json
from typing import Any

import orjson

from error_ledger.utils.text import replace_surrogates

# Longer lines are skipped to bound memory. They contain images or entire files.
MAX_ROW_BYTES = 16 * 1024 * 1024


def parse_row(line: bytes) -> Any:
    """Return the JSON value of `line`, or None if it is invalid."""
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        pass
    # orjson rejects a byte order mark, and the lone surrogates that clients leave when they truncate output.
    try:
        value = json.loads(line.decode("utf-8-sig", "replace"))
        return json.loads(replace_surrogates(json.dumps(value, ensure_ascii=False)))
    except ValueError, RecursionError:
        return None
