"""Redact the exact values of secret-named environment variables, which covers keys of unknown format."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from error_ledger.diagnosis.redaction import escapes, key_names
from error_ledger.diagnosis.redaction.heuristics import is_random
from error_ledger.diagnosis.redaction.patterns import REDACTION_MARKER, Span, replace_with_markers
from error_ledger.utils.text import count_common_prefix

MIN_VALUE_LENGTH = 8
# A number or a single-case phrase below this length is more likely a setting, such as "postgres" or "disabled".
_MIN_PLAIN_LENGTH = 12
_MIN_RANDOM_LENGTH = 16
_PLACEHOLDER_WORDS = frozenset(
    [
        "your",
        "here",
        "example",
        "placeholder",
        "dummy",
        "fake",
        "changeme",
        "change",
        "replace",
        "not",
        "none",
        "unused",
        "needed",
        "required",
        "redacted",
        "default",
        "development",
        "production",
        "localhost",
    ]
)
_TOKEN_NAME_SUFFIXES = ("SECRET_ID", "_SK", "WEBHOOK", "WEBHOOK_URL", "HOOK_URL", "_SALT", "_PEPPER")
_CREDENTIAL_WORDS = frozenset(["my", "test", "api", "access", "auth", "secret", "key", "token", "password"])

_cached_environment: dict[object, object] = {}
_cached_values: frozenset[str] = frozenset()


def get_environment_secrets() -> frozenset[str]:
    """Return the secret values in `os.environ`, which a library user may change between writes."""
    global _cached_environment, _cached_values
    # Iterating os.environ decodes every item, which costs more than redacting a line. Its backing dict does not.
    current = getattr(os.environ, "_data", os.environ)
    if current != _cached_environment:
        current = dict(current)
        _cached_values = frozenset(_select_secret_values(current.items()))
        _cached_environment = current
    return _cached_values


def _select_secret_values(variables: Iterable[tuple[str | bytes, str | bytes]]) -> Iterator[str]:
    for name, raw_value in variables:
        if len(raw_value) < MIN_VALUE_LENGTH:
            continue
        value = os.fsdecode(raw_value).strip().strip("\"'")
        if "://" in value and "@" in value:
            yield from _find_url_passwords(value)
        if os.fsdecode(name).upper().endswith(_TOKEN_NAME_SUFFIXES):
            # The same names also hold resource names and URLs, of which only a random last segment is secret.
            token = value.rpartition("/")[2]
            if is_random_token(token) and is_random(os.fsencode(token)):
                yield token
        kind = key_names.classify_name(os.fsencode(name)[-key_names.MAX_NAME_LENGTH :])
        if not kind or key_names.is_selector(os.fsencode(value)):
            continue
        if kind == "authorization" or value.lower().startswith(("bearer ", "basic ")):
            value = value.rpartition(" ")[2]
        if is_secret_value(value) and (kind in key_names.ALWAYS_SECRET_KINDS or is_random_token(value)):
            yield value


def _find_url_passwords(url: str) -> Iterator[str]:
    """Yield the password of `url`, also percent-decoded, unless it repeats the user, host or database name."""
    user_info, _, address = url.partition("://")[2].rpartition("@")
    user, _, password = user_info.partition(":")
    if "/" not in user and password not in user + address and not re.match(r"\d+/", password):
        decoded_password = os.fsdecode(escapes.decode_escapes(os.fsencode(password)))
        yield from filter(is_secret_value, (password, decoded_password))


def is_secret_value(value: str) -> bool:
    """Return False for a value too short or ordinary to be a secret: a setting, a placeholder or a path."""
    if len(value) < MIN_VALUE_LENGTH or len(set(value)) < 3 or REDACTION_MARKER.decode() in value:
        return False
    if value.isdigit():
        return len(value) >= _MIN_PLAIN_LENGTH
    if value.isalnum() and not value.isalpha():
        return True
    if re.fullmatch(r"[A-Z]?[a-z _-]+|[A-Z _-]+", value):
        words = set(re.findall("[a-z]+", value.lower()))
        return len(value) >= _MIN_PLAIN_LENGTH and not (words & _PLACEHOLDER_WORDS or words <= _CREDENTIAL_WORDS)
    # A base64 key can start with a slash too, but it has mixed case and no file extension.
    path_pattern = r"(?:~|\.\.?)/.*|[A-Za-z]:\\.*|/[a-z\d_./-]+|[\w /.-]+\.(?:json|pem|key|txt|ya?ml|p12|env)"
    is_reference = re.fullmatch(r"\$\{?[A-Z_]+\}?|<[\w -]+>", value)
    return not (is_reference or re.fullmatch(path_pattern, value) or (os.path.isabs(value) and os.path.exists(value)))


def is_random_token(value: str) -> bool:
    """Return whether `value` is one long token of letters and digits, such as a hexadecimal key or a UUID."""
    return len(value) >= _MIN_RANDOM_LENGTH and bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])\w[\w+/=-]+", value))


def redact_values(text: str, values: frozenset[str]) -> str:
    """Replace each of `values` in `text`, also where it is escaped or percent-encoded."""
    if not values or len(text) < MIN_VALUE_LENGTH:
        return text
    data = text.encode(errors="surrogatepass")
    spans = _find_spans(data, _encode_values(values), escapes.MAX_LAYER_COUNT)
    if not spans:
        return text
    return replace_with_markers(data, spans).decode(errors="replace")


def list_required_fragments(values: frozenset[str]) -> list[bytes]:
    """Return fragments of which a text, or one of its unescaped forms, contains one if `redact_values` changes it."""
    return [part for form in _encode_values(values) for part in (form[:MIN_VALUE_LENGTH], form[-MIN_VALUE_LENGTH:])]


@lru_cache(maxsize=8)
def _encode_values(values: frozenset[str]) -> set[bytes]:
    """Return the byte forms to search for: those that `escapes.decode_escapes` does not convert to the value."""
    forms = set()
    for value in values:
        data = value.encode(errors="surrogatepass")
        forms |= {data, escapes.decode_escapes(data), data.replace(b" ", b"+"), data.replace(b"\n", b"\r\n")}
        if not value.isascii():
            import json  # noqa: PLC0415 (hook start-up)

            forms.add(escapes.decode_escapes(json.dumps(value)[1:-1].encode()))
    return {form for form in forms if len(form) >= MIN_VALUE_LENGTH}


def _find_spans(data: bytes, needles: Collection[bytes], layer_count: int) -> list[Span]:
    spans = [span for needle in needles for span in _find_needle(data, needle)]
    if layer_count and (decoded := escapes.decode_escapes(data)) != data:
        spans += escapes.map_spans_to_source(_find_spans(decoded, needles, layer_count - 1), data)
    return spans


def _find_needle(data: bytes, needle: bytes) -> Iterator[Span]:
    """Yield each occurrence, and each fragment that ends at a bracketed truncation or redaction marker."""
    for start in _find_offsets(data, needle[:MIN_VALUE_LENGTH]):
        end = start + _count_common_bytes(data[start : start + len(needle)], needle)
        if end - start == len(needle) or data[end : end + 3].lstrip().startswith(b"["):
            yield start, end
    for offset in _find_offsets(data, needle[-MIN_VALUE_LENGTH:]):
        end = offset + MIN_VALUE_LENGTH
        start = end - _count_common_bytes(data[max(end - len(needle), 0) : end][::-1], needle[::-1])
        if data[max(start - 3, 0) : start].rstrip().endswith(b"]"):
            yield start, end


def _find_offsets(data: bytes, needle: bytes) -> Iterator[int]:
    offset = -1
    while (offset := data.find(needle, offset + 1)) >= 0:
        yield offset


def _count_common_bytes(first: bytes, second: bytes) -> int:
    return len(first) if first == second else count_common_prefix(first, second)
