"""Discovery of the Claude Code sessions that were forked from one another. `--fork-session` records no parent."""

import os
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS
from error_ledger.clients.events import coerce_text
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.core.entries import JsonObject
from error_ledger.utils.timestamps import parse_timestamp

_MAX_HEADER_ROWS = 50
# In any session, rows up to this much newer may precede the first message.
_MAX_WRITE_DELAY_SECONDS = 1


class _Header(NamedTuple):
    first_message: tuple[str, str]  # its row id and timestamp, which a fork copies
    session: str
    parent: str  # stated only by `/branch`
    copy_delay: float  # seconds from the first message to the creation of the file, if the file shows that


def get_row_id(row: JsonObject) -> str:
    """Return the id that `row` shares with its copies in forked sessions, or ""."""
    return coerce_text((row.get("forkedFrom") or {}).get("messageUuid") or row.get("uuid"))


def find_fork_sessions(path: str) -> list[str]:
    """Return the ids of the sessions beside `path` that start with the same message, with the original first."""
    transcript = Path(path)
    header = _read_header(transcript)
    if header is None:
        return []
    headers = [header]
    with suppress(OSError):
        headers = _group_transcripts(transcript.parent, transcript.parent.stat().st_mtime_ns).get(
            header.first_message, headers
        )
    sessions = [member.session for member in (*headers, header)]
    missing_parents = [member.parent for member in headers if member.parent and member.parent not in sessions]
    return list(dict.fromkeys(missing_parents + sessions))


@lru_cache(maxsize=4)
def _group_transcripts(directory: Path, _modified_ns: int) -> dict[tuple[str, str], list[_Header]]:
    """Group the transcripts in `directory` by first message, oldest first. `_modified_ns` invalidates the cache."""
    members = []
    for path in directory.glob("*.jsonl"):
        with suppress(OSError):
            if path.is_file() and (header := _read_header(path)):
                members.append((bool(header.parent), header.copy_delay, _get_age_key(path.stat()), header))
    groups = defaultdict(list)
    for *_, header in sorted(members):
        groups[header.first_message].append(header)
    return groups


def _get_age_key(stat: os.stat_result) -> tuple[float, int]:
    return getattr(stat, "st_birthtime", stat.st_mtime), stat.st_size


def _read_header(path: Path) -> _Header | None:
    created_ts = ""
    with suppress(OSError, *ROW_SHAPE_ERRORS), path.open("rb") as file:
        for _ in range(_MAX_HEADER_ROWS):
            row = parse_row(file.readline(MAX_ROW_BYTES) or b"[]") or {}
            ts = coerce_text(row.get("timestamp"))
            created_ts = created_ts or ts
            if row.get("type") in ("user", "assistant"):
                if not (row_id := get_row_id(row)) or row.get("isSidechain"):
                    return None
                parent = coerce_text((row.get("forkedFrom") or {}).get("sessionId"))
                # A fork may write a row of its own before the copied history.
                delay = (parse_timestamp(created_ts) - parse_timestamp(ts)).total_seconds()
                delay = delay if delay > _MAX_WRITE_DELAY_SECONDS else 0
                return _Header((row_id, ts), coerce_text(row["sessionId"]), parent, delay)
    return None
