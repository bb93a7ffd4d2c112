"""Read recent receipts at a cost that does not grow with the file's size.

`sync` appends other machines' receipts late, so the file is not sorted by time. A cache beside it stores the latest
timestamp in each segment of the file, and only recent segments are read.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from math import inf

from error_ledger.core.entries import JsonObject
from error_ledger.core.jsonl import parse_object
from error_ledger.schema import MAX_LINE_BYTES
from error_ledger.store.append_log import Snapshot
from error_ledger.store.json_cache import CORRUPT_CACHE_ERRORS, load_cache, save_cache
from error_ledger.store.store import Store
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import is_valid_timestamp, parse_timestamp

_SEGMENT_BYTES = 128 * 1024
_MAX_CACHED_RECEIPT_COUNT = 20
_MAX_CACHED_SEGMENT_COUNT = 4096
# A router checks the status before each call, so a process reuses the segments that it has read.
_receipts_by_segment: dict[tuple[str | None, int, int], list[tuple[float, JsonObject]]] = {}


class _Segment(NamedTuple):
    latest_timestamp: float
    start: int
    end: int


def iter_recent_receipts(store: Store, get_start_time: Callable[[], float]) -> Iterator[tuple[float, JsonObject]]:
    """Yield (timestamp, receipt) from `get_start_time()` on, roughly newest first. The start time may increase.

    The receipts are not redacted, which would dominate the session-start hook's time. Never show their text.
    """
    if not store.receipts.exists():
        return
    with store.receipts.open_snapshot() as snapshot:
        for segment in sorted(_load_segments(snapshot, f"{store.receipts.path}.times"), reverse=True):
            start_time = get_start_time()
            if segment.latest_timestamp < start_time:
                return
            for timestamp, receipt in _read_segment(snapshot, segment):
                if timestamp >= start_time or "earlier_errors" in receipt:
                    yield timestamp, receipt


def _read_segment(snapshot: Snapshot, segment: _Segment) -> list[tuple[float, JsonObject]]:
    """Return the receipts in `segment` that can affect a block.

    A failed call has an entry with its own time, so of a provider's calls only the latest success matters.
    """
    cache_key = (snapshot.epoch, segment.start, segment.end)
    if (cached_receipts := _receipts_by_segment.get(cache_key)) is not None:
        return cached_receipts
    now, receipts = time.time(), []
    latest_calls: dict[str, tuple[float, JsonObject]] = {}
    for raw in snapshot.read(segment.start, segment.end - segment.start).split(b"\n"):
        if isinstance(receipt := parse_object(raw), dict):
            timestamp = parse_receipt_seconds(receipt.get("ts"))
            if receipt.get("unit") != "call" or "earlier_errors" in receipt or timestamp > now:
                receipts.append((timestamp, receipt))
            elif receipt.get("outcome") == "ok":
                route = str((receipt.get("provider"), receipt.get("client")))
                if timestamp >= latest_calls.get(route, (0.0, receipt))[0]:
                    latest_calls[route] = (timestamp, receipt)
    receipts += latest_calls.values()
    if snapshot.epoch and len(receipts) <= _MAX_CACHED_RECEIPT_COUNT:
        if len(_receipts_by_segment) >= _MAX_CACHED_SEGMENT_COUNT:
            _receipts_by_segment.clear()
        _receipts_by_segment[cache_key] = receipts
    return receipts


def _load_segments(snapshot: Snapshot, cache_path: str) -> list[_Segment]:
    """Return segments that cover the file. The last is still growing, so it is always read."""
    segments: list[_Segment] = []
    with contextlib.suppress(*CORRUPT_CACHE_ERRORS):
        cached = load_cache(cache_path)
        if snapshot.epoch and cached["epoch"] == snapshot.epoch:
            for latest_timestamp, end in cached["segments"]:
                start = segments[-1].end if segments else 0
                if not start < end <= snapshot.size:
                    break
                segments.append(_Segment(float(latest_timestamp), start, int(end)))
    cached_count, start = len(segments), segments[-1].end if segments else 0
    while snapshot.size - start > _SEGMENT_BYTES:
        data = snapshot.read(start, _SEGMENT_BYTES) + snapshot.stream.readline(MAX_LINE_BYTES)
        if len(data) < _SEGMENT_BYTES or start + len(data) >= snapshot.size:
            break
        segments.append(_Segment(_find_latest_timestamp(data), start, start := start + len(data)))
    if snapshot.epoch and len(segments) > cached_count:
        boundaries = [(segment.latest_timestamp, segment.end) for segment in segments]
        save_cache(cache_path, {"epoch": snapshot.epoch, "segments": boundaries})
    return [*segments, _Segment(inf, start, snapshot.size)]


def _find_latest_timestamp(data: bytes) -> float:
    """Return the latest `ts` in `data` without parsing JSON. A nested `ts` can only cause an unnecessary read."""
    return max(
        (parse_receipt_seconds(ts.decode("latin-1")) for ts in re.findall(rb'"ts"\s*:\s*"([^"]{1,40})"', data)),
        default=0,
    )


def parse_receipt_seconds(ts: object) -> float:
    return parse_timestamp(ts).timestamp() if isinstance(ts, str) and is_valid_timestamp(ts) else 0
