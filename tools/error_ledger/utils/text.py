"""Truncate and sanitize text for storage and display."""

import re

from error_ledger.exceptions import InvalidInput

MAX_TEXT_BYTES = 16 * 1024
MAX_INPUT_BYTES = 16 * 1024 * 1024

_CONTROL_CODE_POINTS = [
    *range(9),
    *range(11, 32),
    *range(127, 160),
    0x2028,
    0x2029,
    *range(0x202A, 0x202F),
    *range(0x2066, 0x206A),
]


def validate_input_size(text: str) -> str:
    if len(text) > MAX_INPUT_BYTES:
        raise InvalidInput("The text is over the limit of 16 MB. Pass the part that contains the error.")
    return text


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which truncated JSON strings and undecodable arguments produce."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def truncate_middle(text: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Truncate `text` to `limit` bytes by removing its middle. The cause of an error is usually at one end."""
    data = text.encode()
    if len(data) <= limit:
        return text
    half = (limit - 40) // 2
    return (
        data[:half].decode(errors="ignore")
        + format_truncation_marker(data[half:-half])
        + data[-half:].decode(errors="ignore")
    )


def format_truncation_marker(removed: bytes, extra_bytes: int = 0) -> str:
    """Return the marker for `removed` and `extra_bytes` more bytes. Earlier markers in `removed` add their counts."""
    if b" bytes cut ...]\n" in removed:
        extra_bytes += sum(
            int(match[1]) - len(match[0])
            for match in re.finditer(rb"\n\[\.{3} (\d{1,15}) bytes cut \.{3}\]\n", removed)
        )
    return f"\n[... {len(removed) + extra_bytes} bytes cut ...]\n"


def strip_control_codes(text: str) -> str:
    """Remove colour codes, and replace characters that would move a terminal's cursor or reorder its text."""
    if "\x1b" in text:
        text = re.sub(r"\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]", "", text)
    if text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return text.replace("\r\n", "\n").translate(dict.fromkeys(_CONTROL_CODE_POINTS, " "))


def escape_json_controls(text: str) -> str:
    """Escape the control characters that JSON allows raw, because line readers and terminals interpret them."""
    if text.isascii() and "\x7f" not in text:
        return text
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def format_single_line(text: str, width: int | None = None) -> str:
    """Return `text` as one printable line. If it exceeds `width` characters, replace its middle with an ellipsis."""
    line = " ".join(strip_control_codes(text).split())
    if width is None or len(line) <= width:
        return line
    head = (width - 3) // 2
    return f"{line[:head]} … {line[len(line) - (width - 3 - head) :]}"


def count_common_prefix(first: str | bytes, second: str | bytes) -> int:
    """Return the number of leading characters or bytes that are equal in `first` and `second`."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(first), len(second)))
