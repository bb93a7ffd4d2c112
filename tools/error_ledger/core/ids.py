"""Identifiers. Stored ledgers depend on the derived ones, so their derivation must never change."""

import os

from xxhash import xxh3_128_intdigest

DERIVED_PREFIX = "ERR-K-"
CROCKFORD_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_PROBLEM_ID_SHIFT = 23


def _encode_base32(number: int, length: int) -> str:
    return "".join([CROCKFORD_ALPHABET[number >> shift & 31] for shift in range(0, 5 * length, 5)])


def generate_token(length: int = 16) -> str:
    """Return `length` random characters of five bits each. 16 are unique across machines without coordination."""
    return _encode_base32(int.from_bytes(os.urandom(length)), length)


def compute_digest(data: bytes, length: int = 16) -> str:
    return _encode_base32(xxh3_128_intdigest(data), length)


def compute_text_digest(*parts: str) -> str:
    """Return the digest of `parts`. Stored ids depend on the result, so it must not change."""
    return compute_digest("\0".join(parts).encode(errors="backslashreplace"))


def generate_error_id(ts: str) -> str:
    return f"ERR-{ts[:10].replace('-', '')}-{generate_token(10)}"


def derive_error_id(*origin: str) -> str:
    """Return the id that every observer of one event computes. Lines that share it fold into one error."""
    return DERIVED_PREFIX + compute_text_digest(*origin)


def format_problem_id(problem_key: int) -> str:
    """Return the id of the problem whose 63-bit key is `problem_key`: `P` and the key's first 40 bits."""
    return "P" + _encode_base32(problem_key >> _PROBLEM_ID_SHIFT, 8)[::-1]


def parse_problem_id(text: str) -> range | None:
    """Return the problem keys that have the id `text`, or None if it is not a problem id. Case is ignored."""
    digits = [CROCKFORD_ALPHABET.find(character) for character in text[1:10].upper()]
    if text[:1] not in ("P", "p") or len(digits) != 8 or -1 in digits:
        return None
    prefix = sum(digit << 5 * index for index, digit in enumerate(reversed(digits)))
    return range(prefix << _PROBLEM_ID_SHIFT, (prefix + 1) << _PROBLEM_ID_SHIFT)


def derive_outcome_line_id(session: str, fix_id: str) -> str:
    """Return the `line_id` of the outcome of a fix in `session`, which is the same for every observer."""
    return "OUTCOME-" + compute_text_digest(session, fix_id)


def derive_fix_id(text: str) -> str:
    """Return the id of a fix. It ignores whitespace, letter case, Unicode normalization and a trailing full stop.

    The text of a hint has the id of its change, which is the same for all hints that agree.
    """
    if "# changed: " in text:
        from error_ledger.core.hints import get_change_key  # noqa: PLC0415

        return "F" + compute_digest(get_change_key(text.split("\n")).encode(), 8)
    if not text.isascii():
        from unicodedata import normalize  # noqa: PLC0415

        text = normalize("NFC", text)
    return "F" + compute_digest(" ".join(text.casefold().split()).rstrip(".。").encode(), 8)
