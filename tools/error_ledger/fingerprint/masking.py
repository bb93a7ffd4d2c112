"""Mask the tokens that vary between occurrences of one error.

Fingerprints depend on this module, so any change to its output requires a new FINGERPRINT_VERSION.

Masked text consists of space-separated words, with these markers:

    #          an id, time, size, version or address        /name    a path, reduced to its last component
    :5432      a port                                       @host    a host; &host is the host of a URL
    =1308      a number formatted as a code: (1308), [1308] 429      a number to be classified by its context
"""

import re
from collections.abc import Callable
from itertools import compress, count
from operator import itemgetter

from error_ledger.fingerprint.tokens import EDGE_PUNCTUATION, is_host, mask_letters, mask_word
from error_ledger.utils.text import strip_control_codes

_LINE_BREAK = b"\x00"
_IGNORED_BYTES = b"\"'`;={}|*\x00"
_IGNORED_TO_SPACE = bytes.maketrans(_IGNORED_BYTES, b" " * len(_IGNORED_BYTES))
_BRACKETS_TO_SPACE = str.maketrans("()[]<>", "      ")
_SEPARATORS_TO_SPACE = bytes.maketrans(b"-_.:", b"    ")
_ENCLOSING_BYTES = b"()[].,:\\"
_MAX_CACHED_KEY_LENGTH = 400
_HEX_DIGITS = b"0123456789abcdefABCDEF"
_ID_PREFIXES = tuple(b"req_ toolu_ call_ msg_ resp_ ses_ chatcmpl- org- proj_ run_ thread_".split())
# Tokens that accompany the name of a missing module, command or model, with the name's offset from the token.
_NAME_OFFSETS = {
    **dict.fromkeys([b"named", b"module", b"model", b"spawn", b"ImportError:"], 1),
    **dict.fromkeys([b"sh:", b"/bin/sh:"], 2),
    **dict.fromkeys([b"command", b"codec"], -1),
}
_NAME_CONTEXT_TOKENS = frozenset(_NAME_OFFSETS)


class MemoCache[Key: (str, bytes), Value](dict[Key, Value]):
    """Memoizes `function` for up to `max_size` keys. A hit is a dict lookup, which is faster than `lru_cache`."""

    def __init__(self, function: Callable[[Key], Value], max_size: int) -> None:
        self._function: Callable[[Key], Value] = function
        self._max_size = max_size

    def __missing__(self, key: Key) -> Value:
        value = self._function(key)
        if len(key) <= _MAX_CACHED_KEY_LENGTH:
            if len(self) >= self._max_size:
                self.clear()
            self[key] = value
        return value


def mask_variables(text: str) -> str:
    """Return `text` with punctuation removed and variable tokens masked. Line breaks are preserved."""
    if "\\u" in text:
        text = _decode_unicode_escapes(text)
    if "\x1b" in text:
        text = strip_control_codes(text.replace("\r", "\n"))
    tokens = text.encode("utf-8", "replace").translate(_IGNORED_TO_SPACE).replace(b"\n", b" \x00 ").split()
    # itemgetter is faster than map, but returns a tuple only for two or more keys.
    masks = itemgetter(*tokens)(_masked_tokens) if len(tokens) > 1 else map(_masked_tokens.__getitem__, tokens)
    return " ".join(masks if _NAME_CONTEXT_TOKENS.isdisjoint(tokens) else _restore_names(tokens, list(masks)))


def _restore_names(tokens: list[bytes], masks: list[str]) -> list[str]:
    """Unmask the name of a missing command or model: 7z and o3-mini would be masked as a size and a counter."""
    for index in compress(count(), map(_NAME_CONTEXT_TOKENS.__contains__, tokens)):
        if (token := tokens[index]) == b"command" and tokens[index + 1 : index + 2] != [b"not"]:
            continue
        is_zsh = token == b"command" and tokens[index + 2 : index + 3] == [b"found:"]
        name_index = index + (3 if is_zsh else _NAME_OFFSETS[token])
        if 0 <= name_index < len(tokens) and _is_alphanumeric_name(name := tokens[name_index].rstrip(b".,:")):
            masks[name_index] = name.decode()
    return masks


def _is_alphanumeric_name(token: bytes) -> bool:
    """Return whether `token` has both letters and digits, and no part as long as a random id."""
    if token.isalpha():
        return False
    parts = token.translate(_SEPARATORS_TO_SPACE).split()
    joined = b"".join(parts)
    if not (token[:1].isalnum() and joined.isalnum()) or joined.isalpha() or joined.isdigit():
        return False
    return max(map(len, parts)) <= 14 and (len(joined) < 8 or bool(joined.strip(_HEX_DIGITS)))


def _decode_unicode_escapes(text: str) -> str:
    """Decode `\\uXXXX` escapes, which JSON encoders use for Chinese, quotes and color codes."""
    return re.sub(r"\\{1,4}u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)


def parse_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def is_cjk(char: str) -> bool:
    return "\u3040" <= char <= "\u9fff" or "\uac00" <= char <= "\ud7af"


class _MaskedTokens(MemoCache[bytes, str]):
    def __missing__(self, raw: bytes) -> str:
        """Mask numbers and ids without caching them: they rarely recur, and would evict the words."""
        if raw.isdigit():
            return raw.decode() if len(raw) <= 10 else "#"
        stripped = raw.strip(_ENCLOSING_BYTES)
        if len(stripped) > 20 and stripped.startswith(_ID_PREFIXES) and stripped[-16:].isalnum():
            return "#"
        if len(stripped) > 10 and not stripped.strip(_HEX_DIGITS + b"-" if len(stripped) == 36 else _HEX_DIGITS):
            return "#"
        return super().__missing__(raw)


def _mask_cacheable_token(raw: bytes) -> str:
    stripped = raw.strip(_ENCLOSING_BYTES)
    if stripped.endswith(b"ms") and stripped[:-2].isdigit():
        return "#"
    directory, _, name = raw.rpartition(b"/")
    if directory[:1] == b"/" and name[:1].isalnum() and directory.translate(None, b"/-_.").isalnum():
        return _masked_tokens[b"/" + name]
    return _mask_raw_token(raw)


def _mask_raw_token(raw: bytes) -> str:
    if raw == _LINE_BREAK:
        return "\n"
    if b"," in raw:
        return _mask_comma_separated(raw.split(b","))
    token = raw.decode()
    if not token.isascii():
        return _mask_non_ascii_token(token)
    return mask_letters(token) if token.isalpha() else _mask_bracketed_token(token)


def _mask_comma_separated(parts: list[bytes]) -> str:
    """Mask comma-separated `parts`. The last digits of 1,250,429 or 10:11:12,503 must not become an HTTP status."""
    masks: list[str] = []
    is_in_number = False
    for part in parts:
        if is_in_number and part[:3].isdigit() and len(part.rstrip(b").:]")) == 3:
            masks += [masks.pop().rstrip("0123456789"), "#"]
        elif part:
            masks.append(_masked_tokens[part])
        is_in_number = part[-1:].isdigit()
    return " ".join(masks)


def _mask_non_ascii_token(token: str) -> str:
    """Mask a non-ASCII token, splitting it where the script changes, since Chinese has no spaces."""
    if token[0] == "/" or token[1:3] == ":\\":  # A directory name can be Chinese.
        token = "/" + token.replace("\\", "/").rpartition("/")[2]
    runs = "".join(map(_delimited_characters.__getitem__, token)).replace("\0\0", "").replace("\0", " ").split()
    return " ".join(
        [
            run if is_cjk(run[0]) else _masked_tokens[run.encode()] if run.isascii() else _mask_bracketed_token(run)
            for run in runs
        ]
    )


def _delimit_character(char: str) -> str:
    if is_cjk(char):
        return f"\0{char}\0"
    return char if char.isascii() or char.isalpha() else {"（": "(", "）": ")"}.get(char, " ")


def _mask_bracketed_token(token: str) -> str:
    if token[0] in "([" and token[1:2].isdigit():
        inner = token.rstrip(".:")
        if inner[-1] in ")]" and (inner := inner[1:-1].partition("]")[0]).isdigit() and len(inner) <= 4:
            return f"={inner} {_mask_parts(token[len(inner) + 2 :])}"
    return _mask_parts(token)


def _mask_parts(token: str) -> str:
    if "::" in token and (address := _mask_ipv6(token)):
        return address
    return " ".join([_mask_escaped_token(part) for part in token.translate(_BRACKETS_TO_SPACE).split()])


def _mask_ipv6(token: str) -> str:
    address = token.strip("()").rstrip(".:")
    if address.strip("0123456789abcdef:[]") or not address.strip("abcdef:[]"):
        return ""
    host, _, port = address.rpartition(":")
    return f"# :{port}" if port.isdigit() and (host.endswith("]") or host in ("::", "::1")) else "#"


def _mask_escaped_token(token: str) -> str:
    """Mask a token whose backslashes are Windows path separators or the escapes of nested JSON."""
    if "\\" not in token:
        return _mask_token(token)
    if token[1:3] == ":\\" or token.startswith((".\\", "..\\")):
        return _mask_path(token.removesuffix("\\n").replace("\\", "/"))
    lines = token.replace("\\r\\n", "\\n").replace("\\t", " ").split("\\n")
    return " \n ".join([" ".join(map(_mask_token, line.replace("\\", " ").split())) for line in lines])


def _mask_token(token: str) -> str:
    if "://" in token:
        return _mask_url(token)
    if "/" in token:
        if token.startswith(("/", "./", "../", "~/")) or token.count("/") > 1 or _has_extension(token):
            return _mask_path(token)
        return " ".join([_mask_slash_separated_part(part) for part in token.split("/")])
    token = token.strip(".:")
    return _mask_colon_separated(token) if ":" in token else mask_word(token)


def _mask_slash_separated_part(part: str) -> str:
    return "#" if part.strip(EDGE_PUNCTUATION).isdigit() else _mask_token(part)


def _has_extension(path: str) -> bool:
    _, dot, extension = path.partition(":")[0].rstrip(".").rpartition(".")
    return bool(dot) and extension.isalpha() and len(extension) <= 5


def _mask_url(url: str) -> str:
    scheme, _, remainder = url.partition("://")
    if scheme.endswith("file"):
        return _mask_path(remainder)
    address, _, path = remainder.partition("?")[0].partition("/")
    host, _, port = address.rpartition("@")[2].strip(".:").partition(":")
    name = mask_word(host)
    words = [f"&{name[1:]}" if name.startswith("@") else f"&{name}" if "." in name else "#"]
    return " ".join(words + [f":{port}"] * port.isdigit() + [_mask_path(path)] * bool(path))


def _mask_path(path: str) -> str:
    name = path.rstrip("/.:").rpartition("/")[2].partition(":")[0].partition("?")[0]
    return "/" + ("#" if name.isdigit() else mask_word(name))


def _mask_colon_separated(token: str) -> str:
    first, *remainder = parts = token.split(":")
    if len(remainder) == 1 and remainder[0].isdigit() and _is_address(first):
        return f"{'#' if first == 'localhost' else mask_word(first)} :{remainder[0]}"
    if (first[0].isdigit() and remainder[0][:1].isdigit()) or (len(parts) > 4 and max(map(len, parts)) <= 5):
        return "#"
    if _has_extension(first) and remainder[0].isdigit():
        return f"/{mask_word(first)}"
    if len(parts) > 2:  # node:events:502 ends in a line number
        parts = ["#" if part.isdigit() else part for part in parts]
    return " ".join(map(mask_word, parts))


def _is_address(name: str) -> bool:
    return name == "localhost" or is_host(name) or (name.count(".") == 3 and name[-1].isdigit())


_masked_tokens: dict[bytes, str] = _MaskedTokens(_mask_cacheable_token, 200_000)
_delimited_characters: dict[str, str] = MemoCache(_delimit_character, 50_000)
