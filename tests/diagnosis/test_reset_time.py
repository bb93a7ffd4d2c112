"""Tests of reset time extraction from vendors' formats."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.extractors.reset_time import extract_reset_time
from tests.support.time_zone import set_time_zone

# A Thursday; 09:00 in Chicago, and 22:00 in Beijing.
ERROR_TIME = datetime(2026, 9, 10, 14, 0, tzinfo=UTC)


@pytest.fixture(autouse=True, scope="module")
def berlin_timezone():
    with set_time_zone("Europe/Berlin"):
        yield


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("Rate limit reached. Please try again in 9m38.016s. Need more?", 578.016),
        ("Please try again in 644ms.", 0.644),
        ("You've hit your usage limit. Try again in 4 days 20 hours 9 minutes.", 4 * 86400 + 20 * 3600 + 540),
        ("try again in 1 hour and 5 minutes", 3900),
        ("Your quota will reset after 19h52m39s.", 19 * 3600 + 52 * 60 + 39),
        ("Resets in 5h 12m", 5 * 3600 + 720),
        ("Resets in 3hr 4min.", 3 * 3600 + 240),
        ("Please wait a minute before trying again", 60),
        ("Please retry after 6 seconds.", 6),
        ("HTTP/1.1 429\nRetry-After: 30\nServer: x", 30),
        ("HTTP/1.1 429\nRetry-After: 30\nheaders: x", 30),
        ("{'retry-after': '30'}", 30),
        ("retry-after-ms: 1500", 1.5),
        ('"retryDelay": "41s"', 41),
        ('\\"retryDelay\\": \\"7261.5s\\"', 7261.5),
        ("retry_delay { seconds: 41 }", 41),
        ('"resets_in_seconds":13872', 13872),
        ("x-ratelimit-reset-tokens: 6m0s", 360),
        ("请求过快，请 30 秒后重试", 30),
        ("额度已用完，请在1小时30分钟后再试", 5400),
        ("Retrying in 2 seconds… Your quota will reset\n   after 2h.", 7200),
    ],
)
def test_duration_is_relative_to_error_time(text, seconds):
    assert diagnose(text, at=ERROR_TIME).retry_at == ERROR_TIME + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Limit reached · resets 11am (America/Chicago)", "2026-09-10T16:00"),
        ("Your limit will reset at 8am (America/Chicago).", "2026-09-11T13:00"),
        ("resets 9am (America/Chicago)", "2026-09-10T14:00"),
        ("resets 12am (Asia/Shanghai)", "2026-09-10T16:00"),
        ("resets 12:30pm (UTC)", "2026-09-11T12:30"),
        ("resets Sep 15 at 7pm", "2026-09-15T17:00"),
        ("resets Sep 15, 7pm (America/Argentina/Buenos_Aires)", "2026-09-15T22:00"),
        ("resets Jan 2 at 7pm", "2027-01-02T18:00"),
        ("resets Mon 12:00am", "2026-09-13T22:00"),
        ("or try again at 4:26 PM.", "2026-09-10T14:26"),
        ("or try again at 4:26\u202fPM.", "2026-09-10T14:26"),
        ("try again at Nov 3rd, 2026 4:26 PM.", "2026-11-03T15:26"),
        ("try again tomorrow at 9:00", "2026-09-11T07:00"),
        ("The quota resets at midnight Pacific", "2026-09-11T07:00"),
        ("You will regain access on 2026-10-01 at 00:00 UTC.", "2026-10-01T00:00"),
        ('"quotaResetTimeStamp":"2026-09-11T05:07:25Z"', "2026-09-11T05:07:25"),
        ("resets at 2026-09-11T05:07:25.5+05:30", "2026-09-10T23:37:25.5"),
        ("reset at 2026-09-11 05:00:00 -0700 PDT", "2026-09-11T12:00"),
        ("Retry-After: Fri, 11 Sep 2026 07:28:00 GMT", "2026-09-11T07:28"),
        ("Claude AI usage limit reached|1789056000", "2026-09-10T16:00"),
        ('"resets_at":1789056000', "2026-09-10T16:00"),
        ('"X-RateLimit-Reset":"1789056000000"', "2026-09-10T16:00"),
        ('{"code":"1308","message":"您的限额将在 2026-09-11 18:49:45 重置"}', "2026-09-11T10:49:45"),
        ("已达到 5 小时的使用上限。您的限额将在 2026-09-11 18:49:45 重置", "2026-09-11T10:49:45"),
        ("Usage limit reached for 5 hour. Your limit will reset at 2026-09-11 18:49:45", "2026-09-11T10:49:45"),
        ("额度将于北京时间 9月12日 08:00 恢复", "2026-09-12T00:00"),
    ],
)
def test_absolute_time_is_converted_to_utc(text, expected):
    assert diagnose(text, at=ERROR_TIME).retry_at == datetime.fromisoformat(expected + "Z")


def test_naive_date_uses_vendor_timezone_or_local():
    text = "Limit reached, resets at 2026-09-11 18:00:00"
    assert diagnose(text, at=ERROR_TIME, provider="claude-zai").retry_at == datetime(2026, 9, 11, 10, tzinfo=UTC)
    assert diagnose(text, at=ERROR_TIME, provider="my-relay").retry_at == datetime(2026, 9, 11, 16, tzinfo=UTC)


def test_time_without_date_is_local_for_any_provider():
    diagnosis = diagnose("You've hit your usage limit. Try again at 4:26 PM.", at=ERROR_TIME, provider="codex-kimi")
    assert diagnosis.retry_at == datetime(2026, 9, 10, 14, 26, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "Please try again later.",
        "Connection reset 2026-09-10 13:59:00",
        "Connection reset after 30s",
        "Max retries exceeded; giving up on retry after 3 attempts",
        "Retrying... 3/10",
        "Timed out waiting for 30s",
        "failed again at 10:15",
        "resets 25:61",
        "resets Feb 30 at 1pm",
        "resets 9am (Mars/Olympus)",
        "try again in 999999999 weeks",
        "git reset 1789056000abc",
    ],
)
def test_text_without_valid_reset_time_returns_none(text):
    assert diagnose(text, at=ERROR_TIME).retry_at is None


FRAGMENTS = [
    "resets ",
    "try again in ",
    "重置",
    "Sep ",
    "9",
    "31",
    ":",
    "-",
    "pm",
    " (",
    "/",
    "+",
    "h",
    "年",
    "UTC",
    "..",
    "²",
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_any_text_returns_utc_time_or_none(text):
    reset_time = extract_reset_time(text, ERROR_TIME)
    assert reset_time is None or reset_time.tzinfo is UTC


def test_cue_matches_across_line_break():
    assert extract_reset_time("usage limit\r\nreached|2m", ERROR_TIME) == ERROR_TIME + timedelta(minutes=2)


@pytest.mark.parametrize("unset_time", ["1970-01-01T00:00:00Z", "0001-01-02 00:00:00 +0000", "1736-09-06"])
def test_zero_value_timestamp_is_ignored(unset_time):
    assert extract_reset_time(f"resets at {unset_time}", ERROR_TIME) is None


@pytest.mark.parametrize("provider", [None, "claude-relay.example.com", "anthropic-proxy", "openrouter"])
def test_vendor_code_determines_timezone_behind_relay(provider):
    diagnosis = diagnose("429 [1308][Resets at 2026-09-11 02:00:00]", at=ERROR_TIME, provider=provider)
    assert diagnosis.retry_at == datetime(2026, 9, 10, 18, 0, tzinfo=UTC)
