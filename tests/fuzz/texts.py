"""Fuzz targets for the pure text functions: redaction, fingerprints, diagnosis and reset times."""

import json
import re
from datetime import UTC, datetime, timedelta

import orjson

from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.extractors.reset_time import extract_reset_time
from error_ledger.diagnosis.redaction import REDACTED, redact
from error_ledger.diagnosis.redaction.key_names import STEMS
from error_ledger.diagnosis.redaction.screening import find_suspect_texts
from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.schema import ACTIONS, CATEGORIES, SIGNAL_SOURCES
from tests.diagnosis.redaction.test_redaction import BODY, FRAGMENTS, NON_SECRETS, VENDOR_KEYS, generate_random_text
from tests.fuzz.target import FuzzTarget, decode_text
from tests.support.commands import ROOT

NOW = datetime(2026, 9, 10, 14, 0, tzinfo=UTC)
_SECRET_SAMPLES = [
    *((key, key) for key in VENDOR_KEYS.values()),
    *(
        (template.replace("§", generate_random_text(24)), generate_random_text(24))
        for template in ("DB_PASSWORD=§", '{"api_key": "§"}', "Authorization: Bearer §", "https://ci:§@example.org/")
    ),
    ("-----BEGIN PRIVATE" + f" KEY-----\n{BODY}\n-----END PRIVATE" + " KEY-----", BODY[:64]),
]


def _iter_string_literals(*test_files):
    """Yield the string literals in `test_files`."""
    for name in test_files:
        yield from re.findall(rb'"([^"\n]{12,})"', (ROOT / "tests" / name).read_bytes())


def _check_redaction(data):
    text = decode_text(data)
    redacted = redact(text)
    assert redact(redacted) == redacted, "a second pass changes the text"
    assert redacted == text or text in find_suspect_texts([text[::-1], text, text[1:]]), "screening misses a secret"
    remaining = iter(text)
    assert all(char in remaining for char in redacted.replace(REDACTED, "")), "text other than a marker was added"
    sample, secret = _SECRET_SAMPLES[len(data) % len(_SECRET_SAMPLES)]
    before, _, after = text.partition("§")
    for encoded in (f"{before}\n{sample}\n{after}", json.dumps(f"{before}\n{sample}\n{after}")):
        assert secret[-12:] not in redact(encoded) or secret[-12:] in text, "the surrounding text prevents redaction"


def _check_fingerprint(data):
    text = decode_text(data)
    fingerprint = compute_fingerprint(text)
    assert re.fullmatch(r"\d+-[0-9a-f]{16}", fingerprint.id)
    # Control characters are removed only beside color codes. An escape such as \u0011 decodes to one.
    if text.replace("\n", "").isprintable() and "\\u" not in text:
        assert compute_fingerprint(text.replace("\n", "\r\n")) == fingerprint, "CRLF changes the fingerprint"
        assert compute_fingerprint(text + "\n") == fingerprint, "a trailing newline changes the fingerprint"
        assert compute_fingerprint(f"\x1b[31m{text}\x1b[0m") == fingerprint, "ANSI colors change the fingerprint"


def _check_diagnosis(data):
    text = decode_text(data)
    diagnosis = diagnose(text, at=NOW, provider=(None, "glm", "kimi")[len(data) % 3])
    orjson.dumps(diagnosis.as_json())
    assert diagnosis.category in (None, *CATEGORIES)
    assert diagnosis.action in (None, *ACTIONS)
    assert diagnosis.signal_source in SIGNAL_SOURCES
    assert not (diagnosis.category and (diagnosis.cancelled or diagnosis.code_bug))
    assert diagnosis.fingerprint == compute_fingerprint(text).id


def _check_reset_time(data):
    text = decode_text(data)
    reset_time = extract_reset_time(text, NOW, (None, 8)[len(data) % 2])
    if reset_time:
        assert reset_time.utcoffset() == timedelta()
        assert datetime(1970, 1, 1, tzinfo=UTC) < reset_time < NOW + timedelta(days=401), "the time is out of range"
    wrapped = text.replace(" ", "\r\n")
    assert extract_reset_time(wrapped, NOW, (None, 8)[len(data) % 2]) == reset_time, "line wrapping changes the time"


_ERROR_WORDS = [
    *("Error: ", "Traceback (most recent call last):\n", '  File "a.py", line 1, in f\n', "\n    at f (a.js:1:2)"),
    *('{"error":{"message":"', '"code":', "HTTP 429", "Exit code 1\n", "ENOENT", "https://", "C:\\", "\\n", "\\u"),
    *("\x1b[", "错误", "：", "İ", "²", "٣", "Caused by: ", "No module named '", "0x", "2027-01-02T03:04:05Z"),
]
_TIME_WORDS = [
    *("resets ", "try again in ", "Retry-After: ", "limit reached|", " at ", "tomorrow ", "midnight", "pm", "Feb 29"),
    *(" (Asia/Shanghai)", " (America/Indiana)", "UTC+", "-23:59", "重置", "后重试", "北京时间", "明天", "点", "年"),
    *("0001-01-01", "9999-12-31", "999999999", "weeks", "İ", "ı", "ſ", "²", "٣"),
]


def _load_error_seeds():
    return _iter_string_literals(
        "diagnosis/test_engine.py", "fingerprint/test_digest.py", "matching/test_similarity.py"
    )


TARGETS = {
    "redaction": FuzzTarget(
        _check_redaction,
        lambda: [
            *_iter_string_literals("diagnosis/redaction/test_redaction.py"),
            *(text.encode(errors="replace") for text in NON_SECRETS),
        ],
        [*STEMS, *FRAGMENTS, *(sample for sample, _ in _SECRET_SAMPLES[-5:-1]), "§", REDACTED, "\\u00", "%5C", "&amp;"],
        max_length=300,
    ),
    "fingerprint": FuzzTarget(_check_fingerprint, _load_error_seeds, _ERROR_WORDS),
    "diagnosis": FuzzTarget(_check_diagnosis, _load_error_seeds, _ERROR_WORDS + _TIME_WORDS),
    "reset-time": FuzzTarget(
        _check_reset_time, lambda: _iter_string_literals("diagnosis/test_reset_time.py"), _TIME_WORDS, max_length=160
    ),
}
