"""Only the head and tail of a very long text are scanned, and no secret that crosses a boundary is stored."""

import base64
import json
import random
import re

import pytest

from error_ledger.capture.analysis.stream import StreamAnalyzer
from error_ledger.capture.findings.finding import sanitize_error_text
from error_ledger.diagnosis import redaction
from error_ledger.diagnosis.redaction import REDACTION_MARGIN, redact
from error_ledger.store.sanitization import sanitize_text
from error_ledger.utils.text import MAX_TEXT_BYTES, truncate_middle
from tests.diagnosis.redaction.test_redaction import VENDOR_KEYS, generate_random_text

HEAD_BYTES = (MAX_TEXT_BYTES - 40) // 2
BEGIN_KEY, END_KEY = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))


def generate_prose(length):
    return ("step done; " * (length // 11 + 1))[: length - 1] + "\n" if length else ""


def generate_key_lines(length):
    return base64.encodebytes(random.Random(length).randbytes(length)).decode()


def generate_secrets(length):
    words = " ".join(re.findall(".{12}", generate_random_text(length)))
    return {
        "key block": f"{BEGIN_KEY}\n{generate_key_lines(length)}{END_KEY}",
        "key block with no end": f"{BEGIN_KEY}\n{generate_key_lines(length)}",
        "key block with no start": f"{generate_key_lines(length)}{END_KEY}",
        "key block in JSON": json.dumps(json.dumps(f"{BEGIN_KEY}\n{generate_key_lines(length)}{END_KEY}")),
        "bare value": f"SECRET={generate_random_text(length)}",
        "quoted value": f'"password": "{words}"',
        "single-quoted value": f"""a "b" password='{words}'""",
        "token": f"{VENDOR_KEYS['jwt']}{generate_random_text(length)}",
    }


@pytest.mark.parametrize("length", [600, 3 * REDACTION_MARGIN])
@pytest.mark.parametrize("kind", generate_secrets(12))
def test_secret_that_crosses_a_truncation_boundary_is_redacted(kind, length):
    secret = generate_secrets(length)[kind] + "\n"
    for offset in (HEAD_BYTES - 300, HEAD_BYTES + REDACTION_MARGIN - 300, 0):
        short_padding, long_padding = generate_prose(offset), generate_prose(3 * REDACTION_MARGIN)
        for text in (short_padding + secret + long_padding, long_padding + secret + short_padding):
            stored = sanitize_text(text)
            assert not [fragment for fragment in re.findall(r"[\w+/]{10}", stored) if fragment in secret]
            assert len(stored.encode()) <= MAX_TEXT_BYTES


def test_head_and_tail_redaction_equals_full_redaction_for_ordinary_text():
    text = f"401 for {VENDOR_KEYS['github']}\n" + 'line "额度" isn\'t there\n' * 20_000 + "Error: disk full"
    without_counts = [
        re.sub(r"\d+ bytes cut", "", stored) for stored in (sanitize_text(text), truncate_middle(redact(text)))
    ]
    assert without_counts[0] == without_counts[1]
    assert sanitize_text(sanitize_text(text)) == sanitize_text(text)


def test_error_text_after_a_long_secret_is_retained():
    assert sanitize_text(f"start\nAPI_KEY={generate_random_text(5 * REDACTION_MARGIN)}\nError: too long").endswith(
        "[REDACTED]\nError: too long"
    )


def test_middle_of_a_long_text_is_not_scanned(monkeypatch):
    sizes, find_spans = [], redaction._find_spans
    monkeypatch.setattr(
        redaction, "_find_spans", lambda data, layers: sizes.append(len(data)) or find_spans(data, layers)
    )
    sanitize_text("token=%41 " * 1_500_000)
    assert 0 < max(sizes) < 2 * REDACTION_MARGIN


def parse_original_size(stored):
    head, omitted_size, tail = re.split(r"\n\[\.{3} (\d+) bytes cut \.{3}\]\n", stored)
    return len(head) + int(omitted_size) + len(tail)


@pytest.mark.parametrize("size", [10_000, 100_000, 2_000_000, 20_000_000])
def test_truncation_marker_counts_all_omitted_bytes(size):
    assert parse_original_size(sanitize_error_text("step done." * (size // 10))) == size


@pytest.mark.parametrize("chunk_size", [4099, 1 << 22])
def test_long_stderr_line_retains_its_prefix_and_original_size(chunk_size):
    output, analyzer = (
        f"Error: upload failed {(VENDOR_KEYS['anthropic'] + ' ') * 20_000}gave up".encode(),
        StreamAnalyzer(),
    )
    for start in range(0, len(output), chunk_size):
        analyzer.feed_stderr(output[start : start + chunk_size])
    (finding,) = analyzer.finish_analysis(1, command=["upload"]).findings
    assert finding.what.startswith("Error: upload failed [REDACTED]")
    assert not re.search(r"\w{10}", finding.what)
    assert parse_original_size(finding.what) == pytest.approx(len(output), rel=0.01)
