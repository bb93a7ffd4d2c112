"""Parse and format timestamps and durations."""

import re
import time
from datetime import UTC, datetime, timedelta

from error_ledger.exceptions import InvalidInput

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?)(ms|[smhdw])"


def format_timestamp(timestamp: datetime) -> str:
    return timestamp.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def get_current_timestamp() -> str:
    return format_timestamp(datetime.now(UTC))


def parse_timestamp(text: str) -> datetime:
    """Parse a stored ISO 8601 time. One without a zone is UTC, so that the fold is the same on every machine."""
    timestamp = datetime.fromisoformat(text)
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def is_valid_timestamp(text: str) -> bool:
    try:
        # The first and last years can overflow when converted to UTC.
        return 1 < datetime.fromisoformat(text).year < 9999
    except ValueError:
        return False


def parse_duration(text: str) -> float:
    """Return the seconds in `90s`, `10m`, `1h30m` or `7d`. A number without a unit is seconds."""
    normalized = text.strip().lower()
    if normalized[-1:].isdigit() and normalized.replace(".", "", 1).isdigit():
        normalized += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART})+", normalized):
        raise InvalidInput(t"{text!r:.80} is not a duration. Write it like 90s, 10m, 1h30m or 7d.")
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, normalized))


def parse_time_argument(value: str | datetime, *, end_of_day: bool = False) -> datetime:
    """Parse a duration such as `7d` (that long ago), a date or a time. The default zone is UTC.

    With `end_of_day`, a date means its last microsecond, so that an upper bound includes that day.
    """
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    text = value.strip()
    try:
        if text[-1:].lower() in _UNIT_SECONDS:
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        timestamp = parse_timestamp(text)
        return timestamp + timedelta(days=1, microseconds=-1) if end_of_day and len(text) <= 10 else timestamp
    except ValueError, OverflowError:
        raise InvalidInput(
            t"{value!r:.80} is not a time. Write it like 7d, 12h, 2027-01-02 or 2027-01-02T09:00Z."
        ) from None


def convert_to_micros(timestamp: datetime) -> int:
    """Return the microseconds since the epoch, which is how the index stores a time."""
    return round(timestamp.timestamp() * 1_000_000)


def convert_from_micros(micros: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=micros)


def get_current_micros() -> int:
    return time.time_ns() // 1000


def parse_micros(text: str) -> int:
    return convert_to_micros(parse_timestamp(text))


def format_micros(micros: int) -> str:
    return format_timestamp(convert_from_micros(micros))


def format_minute(text: str) -> str:
    """Format the stored time `text` for display, in UTC: 2027-01-02 09:14."""
    return format_timestamp(parse_timestamp(text))[:16].replace("T", " ")


def format_utc_time(timestamp: datetime) -> str:
    """Format `timestamp` for display: 2027-01-02 09:14:07 UTC."""
    return f"{format_timestamp(timestamp)[:19].replace('T', ' ')} UTC"


def format_duration(seconds: float) -> str:
    """Format the two largest units in the syntax of `parse_duration`: 45s, 4m05s, 2h10m, 3d04h."""
    minutes, remainder = divmod(max(1, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{remainder:02}s" if minutes else f"{remainder}s"


def parse_future_time(text: str) -> datetime:
    """Return the time `text`. A duration counts from now, and a date means the end of that day."""
    now, parsed = datetime.now(UTC), parse_time_argument(text, end_of_day=True)
    is_duration = text.strip()[-1:].lower() in _UNIT_SECONDS
    return now + timedelta(seconds=parse_duration(text)) if is_duration else parsed
