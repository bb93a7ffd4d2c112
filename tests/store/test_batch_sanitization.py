"""Sanitizing a batch gives the same result as sanitizing each line."""

import ast
import base64
import json
import random
from pathlib import Path
from urllib.parse import quote

import pytest

from error_ledger import Ledger
from error_ledger.core.line_columns import LineColumns
from error_ledger.diagnosis.redaction import redact
from error_ledger.diagnosis.redaction.environment import redact_values
from error_ledger.diagnosis.redaction.screening import find_suspect_texts
from error_ledger.store.sanitization import SanitizedLine, redact_stored_line, redact_stored_lines
from tests.diagnosis.redaction.test_redaction import VENDOR_KEYS
from tests.support.commands import create_error_line, encode_jsonl

PASSWORD = "Xk29fjq0" + "Lm3vBz81"
ENVIRONMENT_SECRET = "q7 Zr/8" + 'é"w4Tn0p5Vd'
PRIVATE_KEY = "-----BEGIN PRIVATE" + f" KEY-----\n{PASSWORD * 4}\n"
ENCODINGS = (
    lambda text: json.dumps(text)[1:-1],
    lambda text: quote(text, errors="replace"),
    lambda text: base64.b64encode(text.encode(errors="replace")).decode(),
    lambda text: repr(text.split(" ")),
    lambda text: "\n  - ".join(text.split(" ")),
    lambda text: text.replace('"', "&quot;"),
    lambda text: f"{text[:3]}\x1b[0m{text[3:]}",
    lambda text: text[: len(text) * 2 // 3] + " [cut]",
    lambda text: "[cut] " + text[len(text) // 3 :],
    str.upper,
)
CLEAN_LINE = {
    "v": 1,
    "kind": "error",
    "line_id": "L1",
    "what": 'max_tokens is \\"too large\\"',
    "evidence": ["a.log:1"],
    "extra": {},
}


@pytest.fixture(scope="module")
def sample_texts():
    """Return every string in the redactor's tests, so that a new detector's examples are screened too."""
    paths = sorted((Path(__file__).parents[1] / "diagnosis" / "redaction").glob("test_*.py"))
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    literals = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    texts = [text.replace("§", PASSWORD).replace("%s", PASSWORD).replace("{}", PASSWORD) for text in literals]
    prefixes = [text + PASSWORD for text in literals if text.endswith((" ", "=", ":", "-p"))]
    return [*texts, *prefixes, *VENDOR_KEYS.values(), *[ENVIRONMENT_SECRET, PRIVATE_KEY] * 30]


def generate_text(generator, sample_texts):
    text = generator.choice(["", " ", "\n", "\0"]).join(generator.choices(sample_texts, k=generator.choice([1, 1, 2])))
    for encode in generator.choices(ENCODINGS, k=generator.randrange(4)):
        text = encode(text)
    return text


@pytest.mark.parametrize("seed", range(3))
def test_every_text_that_redaction_changes_is_a_suspect(seed, sample_texts):
    generator, values = random.Random(seed), frozenset([ENVIRONMENT_SECRET])
    texts = [*sample_texts, *(generate_text(generator, sample_texts) for _ in range(3000))]
    changed = {text for text in texts if redact(text) != text or redact_values(text, values) != text}
    suspects = find_suspect_texts(texts, values)
    assert len(changed) > 500
    assert changed - suspects == set()
    assert len(suspects) < len(set(texts)) / 2


@pytest.mark.parametrize("seed", range(3))
def test_batch_result_equals_the_result_for_each_line(seed, sample_texts, monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", ENVIRONMENT_SECRET)
    generator = random.Random(seed)
    lines = []
    for _ in range(600):
        text = generate_text(generator, sample_texts)
        value = generator.choice([text, [text], {"detail": [1, None, text]}, {text: 12345678}, (text,)])
        lines.append(CLEAN_LINE | {generator.choice(["what", "error_id", "evidence", "note", "api_key", text]): value})
    results = SanitizedLine.from_clean_lines(lines)
    assert 100 < results.count(None) < 500
    redacted_lines = redact_stored_lines(LineColumns(lines))
    assert [redacted_lines.get(*item) for item in enumerate(lines)] == list(map(redact_stored_line, lines))
    for line, result in zip(lines, results, strict=True):
        if result:
            expected = SanitizedLine(line)
            assert result.line == expected.line
            assert result.data == expected.data


@pytest.mark.parametrize(
    "value",
    ["word " * 4000, "lone \ud800", 2**70, Path("a"), json.loads("[" * 33 + "]" * 33)],
    ids=["oversized", "surrogate", "large integer", "not JSON", "too deep"],
)
def test_line_that_sanitizing_changes_or_rejects_is_not_clean(value):
    *clean_results, result = SanitizedLine.from_clean_lines([*[CLEAN_LINE] * 100, CLEAN_LINE | {"what": value}])
    assert all(clean_results)
    assert result is None


def test_clean_line_has_its_line_separators_escaped():
    results = SanitizedLine.from_clean_lines([{"what": "a\u2028b"}] * 100)
    assert results[0].data == b'{"what":"a\\u2028b"}\n'


def test_secret_among_many_clean_lines_is_in_neither_the_index_nor_a_result(tmp_path):
    lines = [create_error_line(f"E{number}", "the upload timed out") for number in range(100)]
    lines[25] |= {"what": f"login failed: password={PASSWORD}", "resolution": f"export API_KEY={PASSWORD}"}
    lines[25] |= {"resolution_status": "resolved", "recurrence": "login"}
    path = tmp_path / "errors.jsonl"
    path.write_bytes(encode_jsonl(*lines))
    output = json.dumps(Ledger(path).query(recurrence="login").as_json())
    assert "password=[REDACTED]" in output
    assert PASSWORD not in output
    assert PASSWORD.encode() not in (tmp_path / "errors.jsonl.index.sqlite").read_bytes()
