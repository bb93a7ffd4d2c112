"""Extract the time at which a limit resets from an error text."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo

_PREFILTER_LITERALS = (
    *("reset", "retry", "again", "wait", "until", "resum", "regain", "renew", "refresh", "back", "avail", "cool"),
    *("reached|", "next", "重置", "重试", "恢复", "再试", "刷新"),
)
# A phrase that precedes a time or, in Chinese, follows one.
_CUE = (
    r"(?<!connection )(?<!git )reset|retry|(?:try|check) again|next try|wait(?!ed|ing)"
    r"|(?:limited|blocked|locked|paused|unavailable) until"
    r"|resum|regain|renew|refresh(?:es|ed)|comes? back|available (?=in|at|on|after)|cool(?:ing)?[ -]?down"
    r"|limit reached(?=\|)|重置|重试|恢复|再试|刷新"
)
# The filler allowed between the cue and the time.
_FILLER = (
    r"(?:ing|e[sd]?|s)?(?:[\W_]{0,12}(?:in|at|on(?!e)|after|for|about|around|approximately|again|access|possible|time|delay|date"
    r"|timestamp|stamp|requests|tokens|utc|the|please|least|until|时间|为|于|在)){0,4}[\W_]{0,12}"
)
_SECONDS_BY_UNIT = {
    **dict.fromkeys(("milliseconds", "millisecond", "毫秒", "ms"), 0.001),
    **dict.fromkeys(("seconds", "second", "secs", "sec", "秒钟", "秒", "s"), 1),
    **dict.fromkeys(("minutes", "minute", "mins", "min", "分钟", "分", "m"), 60),
    **dict.fromkeys(("hours", "hour", "hrs", "hr", "个小时", "小时", "h"), 3600),
    **dict.fromkeys(("days", "day", "天", "d"), 86400),
    **dict.fromkeys(("weeks", "week", "周"), 604800),
}
_NUMBER = r"\d{1,9}(?:\.\d{1,12})?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cdt": -5, "est": -5, "edt": -4}
_ZONE_HOURS |= {"cet": 1, "cest": 2, "jst": 9, "kst": 9, "sgt": 8, "hkt": 8, "北京时间": 8}
_ZONE_NAMES = {"pacific": "America/Los_Angeles", "pt": "America/Los_Angeles", "eastern": "America/New_York"}
_WINDOW_LENGTH, _MAX_CUE_COUNT = 100, 40
_MAX_RESET_DELAY = timedelta(days=400)
# Programs print an unset time as the year 1 or 1970.
_MIN_YEAR = 2000


def extract_reset_time(text: str, at: datetime, vendor_offset: int | None = None) -> datetime | None:
    """Return the UTC time at which a retry can succeed according to `text`, or None.

    Durations are relative to `at`. A date without a zone is `vendor_offset` hours east of UTC, or local if that is
    None. The latest of several times is returned, because a client's backoff is shorter than the provider's limit.
    """
    lowered = text.lower()
    if not any(literal in lowered for literal in _PREFILTER_LITERALS):
        return None
    zone = None if vendor_offset is None else timezone(timedelta(hours=vendor_offset))
    text = " ".join(text.replace("\\n", " ").replace("│", " ").split())
    reset_times = []
    for cue in list(re.finditer(_CUE, text, re.IGNORECASE))[-_MAX_CUE_COUNT:]:
        try:
            reset_time = _parse_time_after_cue(text[cue.end() : cue.end() + _WINDOW_LENGTH], at, zone)
            if not reset_time and not cue[0].isascii():
                reset_time = _parse_time_before_cue(text[max(cue.start() - 50, 0) : cue.start()], at, zone)
            if reset_time and reset_time.year >= _MIN_YEAR and reset_time - at < _MAX_RESET_DELAY:
                reset_times.append(reset_time.astimezone(UTC))
        except ValueError, OverflowError, OSError:
            continue  # an invalid time or date, such as 25:61 or February 30
    return max(reset_times, default=None)


def _parse_time_after_cue(text: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    filler = re.match(_FILLER, text, re.IGNORECASE)
    start = filler.end() if filler else 0
    label, remainder = text[:start].lower(), text[start:]
    parsers: tuple[Callable[[], datetime | None], ...] = (
        lambda: _parse_duration(remainder, now),
        lambda: _parse_numeric_time(label, remainder, now),
        lambda: _parse_date_time(remainder, now, zone),
    )
    return next(filter(None, (parse() for parse in parsers)), None)


def _parse_time_before_cue(text: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    """Parse a time that precedes its cue, as in Chinese: 将在 2026-03-26 18:49:45 重置, 请 30 秒后重试."""
    clause = re.split("[，。；,;]", text)[-1]
    start = re.search(r"\d|明[天日]|次日", clause)
    if not start:
        return None
    remainder = clause[start.start() :]
    if "北京时间" in clause:
        remainder = remainder.strip() + " 北京时间"
    return (_parse_duration(remainder, now) if "后" in remainder else None) or _parse_date_time(remainder, now, zone)


def _parse_duration(text: str, now: datetime) -> datetime | None:
    remainder, seconds = text.lower(), None
    for article in ("a ", "an ", "one "):
        remainder = "1 " + remainder[len(article) :] if remainder.startswith(article) else remainder
    while remainder[:1].isdigit() and (part := re.match(rf"({_NUMBER}) ?([a-z]+|\w)", remainder)):
        suffix = remainder[part.start(2) :]
        unit = (
            part[2] if part[2].isascii() else next((unit for unit in _SECONDS_BY_UNIT if suffix.startswith(unit)), "")
        )
        if unit not in _SECONDS_BY_UNIT:
            break
        seconds = (seconds or 0) + float(part[1]) * _SECONDS_BY_UNIT[unit]
        remainder = suffix[len(unit) :].lstrip(" ,").removeprefix("and ")
    return None if seconds is None else now + timedelta(seconds=seconds)


def _parse_numeric_time(label: str, text: str, now: datetime) -> datetime | None:
    """Parse an epoch time, or a number whose label implies the unit: `Retry-After: 30`, `resets_in_seconds: 30`."""
    match = re.match(
        r"(seconds|secs?|ms|)[\W_]{0,12}(\d{1,13}(?:\.\d{1,9})?)(?![\w:/-]| (?:attempts|tries|retries|times|[ap]m))",
        text,
        re.I,
    )
    if not match:
        return None
    unit, number = match[1].lower(), float(match[2])
    if number >= 1e9:
        return datetime.fromtimestamp(number / 1000 if number >= 1e12 else number, UTC)
    if unit or ("after" in label and any(separator in label for separator in ":=-_")):
        return now + timedelta(seconds=number / 1000 if unit == "ms" else number)
    return None


def _parse_date_time(text: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    day = re.match(
        r"(?:(?P<weekday>mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? ?)?(?:(?P<tomorrow>tomorrow|明[天日]|次日)|today"
        r"|(?P<iso>\d{4}[-/年]\d\d?[-/月]\d\d?)日?|(?P<month_first>\d\d?[-/月]\d\d?)(?:日|(?= \d\d?:))"
        r"|(?:(?P<before>\d\d?) )?(?P<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
        r"(?: (?P<after>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? (?P<year>\d{4}))?)?,?(?: at |t| )?",
        text,
        re.IGNORECASE,
    )
    assert day  # every part is optional
    time_of_day, remainder = _parse_time_of_day(text[day.end() :])
    has_date = day["iso"] or day["month_first"] or (day["month"] and (day["before"] or day["after"]))
    if time_of_day is None and not has_date:
        return None
    # Full dates come from the vendor. A time without a date is formatted by the client, in the local zone.
    zone = _parse_timezone(remainder) or (zone if day["iso"] or day["month_first"] else None)
    today = now.astimezone(zone).replace(tzinfo=None, hour=0, minute=0, second=0, microsecond=0)
    # Without a zone, astimezone() applies the local offset of that date, including daylight saving time.
    reset_times = [
        (start + (time_of_day or timedelta())).replace(tzinfo=zone).astimezone(UTC)
        for start in _list_candidate_dates(day, today)
    ]
    # Times are rounded to the minute, so a time less than one minute ago still refers to today.
    return next((reset_time for reset_time in reset_times if reset_time > now - timedelta(minutes=1)), reset_times[-1])


def _list_candidate_dates(day: re.Match[str], today: datetime) -> list[datetime]:
    """Return the dates that `day` can refer to, earliest first."""
    if day["iso"]:
        year, month, date = map(int, re.split(r"\D", day["iso"]))
        return [datetime(year, month, date)]
    if day["month"] or day["month_first"]:
        if day["month"]:
            month, date = _MONTHS.index(day["month"].lower()) + 1, int(day["before"] or day["after"] or 1)
        else:
            month, date = map(int, re.split(r"\D", day["month_first"]))
        # A date up to six months ago indicates an old message, not a date next year.
        year = int(day["year"] or today.year + (month < today.month - 6) - (month > today.month + 6))
        return [datetime(year, month, date)]
    if day["weekday"]:
        day_offset = (_WEEKDAYS.index(day["weekday"].lower()) - today.weekday()) % 7
        return [today + timedelta(days=day_offset), today + timedelta(days=day_offset + 7)]
    return [today + timedelta(days=day_offset) for day_offset in ((1,) if day["tomorrow"] else (0, 1))]


def _parse_time_of_day(text: str) -> tuple[timedelta | None, str]:
    """Return the time of day at the start of `text`, and the remaining text."""
    if text.lower().startswith("midnight"):
        return timedelta(), text[8:]
    match = re.match(r"(\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d{1,9})?))?)? ?(?:([ap])\.?m\b\.?|(点))?", text, re.IGNORECASE)
    if not match or not (match[2] or match[4] or match[5]):
        return None, text
    hour, minute = int(match[1]), int(match[2] or 0)
    if hour > (12 if match[4] else 24) or minute > 59:
        raise ValueError(match[0])
    if match[4]:
        hour = hour % 12 + 12 * (match[4].lower() == "p")
    return timedelta(hours=hour, minutes=minute, seconds=float(match[3] or 0)), text[match.end() :]


def _parse_timezone(text: str) -> tzinfo | None:
    text = text.lstrip(" (（")
    if offset := re.match(r"(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?(?!\d)", text, re.IGNORECASE):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    match = re.match(r"北京时间|[A-Za-z]+(?:/[\w+-]+){0,2}", text)
    name = match[0] if match else ""
    if name.lower() in _ZONE_HOURS:
        return timezone(timedelta(hours=_ZONE_HOURS[name.lower()]))
    name = _ZONE_NAMES.get(name.lower(), name)
    if "/" not in name:
        return None
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError  # noqa: PLC0415 (slow import, rarely needed)

    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError:
        raise ValueError(name) from None  # Report no time instead of a time in the wrong zone.
