"""Derive from an error's lines whether someone muted its problem."""

from collections.abc import Sequence

from error_ledger.core.entries import ErrorEntry, LedgerLine
from error_ledger.core.fold import get_line_micros, get_sort_time, is_update
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import is_valid_timestamp, parse_micros

MUTING_STATUSES = ("waived", "deferred")
# The `until` of a mute that does not expire.
NO_EXPIRY = 2**62


class MuteDecision(NamedTuple):
    """A mute or an unmute. Among a problem's decisions, the greatest applies. Times are in microseconds."""

    sort_time: int
    # 0 for an unmute.
    until: int


def find_mute_decision(entry: ErrorEntry, history: Sequence[LedgerLine]) -> MuteDecision | None:
    """Return the last decision in `history`, the lines of `entry`. A waived or deferred status is a mute."""
    decision = None
    for line in history:
        if is_update(line) and "muted" in line:
            until = _parse_expiry(line.get("muted_until")) if line["muted"] else 0
        elif entry["resolution_status"] in MUTING_STATUSES and line.get("resolution_status") in MUTING_STATUSES:
            until = NO_EXPIRY
        else:
            continue
        sort_time = get_sort_time(line, get_line_micros(line))
        decision = MuteDecision(max(sort_time, decision.sort_time + 1) if decision else sort_time, until)
    return decision


def _parse_expiry(muted_until: str | None) -> int:
    is_valid = muted_until and is_valid_timestamp(muted_until)
    return parse_micros(muted_until) if muted_until and is_valid else NO_EXPIRY
