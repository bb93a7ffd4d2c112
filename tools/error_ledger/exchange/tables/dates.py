"""Parses common human and spreadsheet date formats, and rejects ambiguous dates."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from error_ledger.exceptions import InvalidInput, Parameter

DATE_ORDERS = ("dmy", "mdy", "ymd")

_NUMERIC_DATE = re.compile(r"(?<![\d:.])(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})(?![\d:])\.?")
_CHINESE_DATE = re.compile(r"(\d{4}) ?年 ?(\d{1,2}) ?月 ?(\d{1,2}) ?[日号]?")
_CHINESE_TIME = re.compile(r"(\d{1,2})[时点](?:(\d{1,2})分?)?(?:(\d{1,2})秒)?")
_CHINESE_HALF_DAY = re.compile(r"(上午|凌晨|下午|晚上) ?([\d:]+)")
_WEEKDAY_OR_ZONE_NAME = re.compile(r"(?:星期|周)[一二三四五六日天]|\([^()]* Time\)|\([^()]*时间\)")
# dateutil follows POSIX, and reads UTC+8 as eight hours west of UTC.
_UTC_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT) ?(?=[+-]\d)", re.IGNORECASE)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d{1,2})(?::?(\d\d))?", re.IGNORECASE)
_HEADER_ZONE = re.compile(r"(?:UTC|GMT) ?([+-]\d{1,2}(?::?\d\d)?)?", re.IGNORECASE)
_NUMBER = re.compile(r"\d{5,16}(?:[.,]\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_PROBE_DEFAULTS = (datetime(1904, 1, 1), datetime(1908, 3, 2))
_MAX_DATE_LENGTH = 100


class AmbiguousDate(InvalidInput):
    """Day, month and year can be read in more than one order."""


def parse_zone(name: str) -> tzinfo:
    try:
        if offset := _OFFSET.fullmatch(name):
            return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)) * int(f"{offset[1]}1"))
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise InvalidInput(f"{name!r} is not a time zone. Use a value such as Asia/Shanghai or +08:00.") from None


def parse_header_zone(header: str) -> tzinfo | None:
    """Return the zone that a header such as `Time (UTC+8)` names."""
    match = _HEADER_ZONE.search(header)
    return parse_zone(match[1] or "+0") if match else None


def parse_date(text: str, order: str | None = None, zone: tzinfo | None = None, *, local: bool = False) -> datetime:
    """Parse `text` to a UTC datetime. A time without a zone is in `zone`, else local time if `local`, else UTC."""
    try:
        timestamp = _parse_datetime(" ".join(text[:_MAX_DATE_LENGTH].split()), order, zone)
        timestamp = (
            timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=zone or (None if local else UTC))
        ).astimezone(UTC)
    except InvalidInput:
        raise
    except ValueError, OverflowError, OSError:
        timestamp = None
    if timestamp is None or not 1970 <= timestamp.year < 2200:
        raise InvalidInput(
            t"{text!r:.100} is not a complete date. Use a format such as 2027-01-02 or 2027-01-02 09:14."
        )
    return timestamp


def infer_date_order(texts: Iterable[str]) -> str | None:
    """Return the only order that is valid for all `texts`, if any: 25/01/2027 disambiguates 03/02/2027."""
    possible_orders = set(DATE_ORDERS)
    for text in texts:
        if (match := _NUMERIC_DATE.search(text[:_MAX_DATE_LENGTH])) and len(match[1]) <= 2:
            possible_orders &= set(_parse_in_each_order(match)) or possible_orders
    return possible_orders.pop() if len(possible_orders) == 1 else None


def _parse_datetime(text: str, order: str | None, zone: tzinfo | None) -> datetime:
    if text[4:5] == "/" == text[7:8]:
        text = text.replace("/", "-", 2)
    elif _NUMBER.fullmatch(text):
        return _parse_numeric_timestamp(text.replace(",", "."))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    text = _UTC_BEFORE_OFFSET.sub("", _translate_chinese_date(text))
    if match := _NUMERIC_DATE.search(text):
        text = f"{text[: match.start()]}{_resolve_numeric_date(match, order)}{text[match.end() :]}"
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    from dateutil import parser  # noqa: PLC0415 (slow to import, and most tables have numeric dates)

    def resolve_zone(name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name and not zone:
            raise InvalidInput(t"{name} in {text!r} is an ambiguous time zone. Pass {Parameter('timezone')}.")
        return zone

    # dateutil takes missing parts from the default, so different results reveal a missing day or year.
    first_result, second_result = (
        parser.parse(text, default=default, tzinfos=resolve_zone) for default in _PROBE_DEFAULTS
    )
    if first_result != second_result:
        raise ValueError(text)
    return first_result


def _translate_chinese_date(text: str) -> str:
    text = _WEEKDAY_OR_ZONE_NAME.sub("", text.replace("：", ":"))
    if not text.isascii():
        text = _CHINESE_DATE.sub(r"\1-\2-\3 ", text)
        text = _CHINESE_TIME.sub(lambda match: ":".join(part.zfill(2) for part in match.groups("0")), text)
        text = _CHINESE_HALF_DAY.sub(lambda match: f" {match[2]} {'AM' if match[1] in '上午凌晨' else 'PM'}", text)
    return text.strip()


def _parse_numeric_timestamp(text: str) -> datetime:
    digit_count = len(text.partition(".")[0])
    if digit_count == 5:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86400))
    if digit_count in (8, 12, 14):
        return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
    if digit_count in (10, 13, 16):
        return datetime.fromtimestamp(float(text) / 10 ** (digit_count - 10), UTC)
    raise ValueError(text)


def _parse_in_each_order(match: re.Match[str]) -> dict[str, date]:
    dates_by_order = {}
    for order in DATE_ORDERS:
        parts = dict(zip(order, match.group(1, 3, 4), strict=True))
        year = int(parts["y"]) + (2000 if len(parts["y"]) == 2 else 0)
        if len(parts["y"]) in (2, 4) and len(parts["d"]) <= 2 and len(parts["m"]) <= 2:
            with suppress(ValueError):
                dates_by_order[order] = date(year, int(parts["m"]), int(parts["d"]))
    return dates_by_order


def _resolve_numeric_date(match: re.Match[str], order: str | None) -> date:
    dates_by_order = _parse_in_each_order(match)
    if order and len(match[1]) <= 2 and dates_by_order:
        if order not in dates_by_order:
            raise InvalidInput(f"{match[0]!r} is not a date in the order {order}.")
        return dates_by_order[order]
    dates = set(dates_by_order.values())
    if len(dates) > 1:
        choices = " or ".join(f"{order} ({day})" for order, day in dates_by_order.items())
        raise AmbiguousDate(t"{match[0]!r} is ambiguous. Pass {Parameter('date_order')} {choices}.")
    if not dates:
        raise ValueError(match[0])
    return dates.pop()
