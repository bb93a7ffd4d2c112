"""Find secrets that follow a key name: `NAME=value`, JSON, YAML, headers, query strings and `--password x`."""

from collections.abc import Callable, Iterator, Sequence
from re import Match
from typing import TYPE_CHECKING

from error_ledger.diagnosis.redaction import expressions, key_names, tables
from error_ledger.diagnosis.redaction.heuristics import (
    ALPHANUMERIC,
    SAMPLE_LENGTH,
    is_error_code,
    is_password_like,
    is_path,
    is_placeholder,
    is_prose,
    is_random,
    is_wordlike,
)
from error_ledger.diagnosis.redaction.patterns import REDACTION_MARKER, LiteralPrefilter, Span, compile_pattern

if TYPE_CHECKING:
    from error_ledger.diagnosis.redaction.text_batch import TextBatch

_ENCODED_STEMS = [stem.encode() for stem in key_names.STEMS]
_STEMS = LiteralPrefilter(_ENCODED_STEMS)
_NAME_BYTES = ALPHANUMERIC + b"_-"
_SEPARATOR_ALIASES = {"：".encode(): b":", "是".encode(): b"is", "为".encode(): b"is", b"?=": b"="}
# The remainder of the name, its closing quote or bracket, and the separator before the value.
_NAME_END_AND_SEPARATOR = (
    r"""([\w-]{0,40}+)"""
    r"""(?:(?: provided)?["'`*\]]{0,3}+( {0,40}+(?:=>|:=|(?<= )\?=|=|:|：|是|为|>|,)| is | )[ \t]{0,40}+)?"""
).encode()
# Stops at Chinese text and symbols (whose UTF-8 begins at E2), an escape, a closing tag and the next `name=`.
_UNQUOTED_VALUE = rb"""(?:[^\0- "'`\\\xe2-\xf4&;,<]++|\\(?![nrtux"'\\])|["'](?=\w)|<(?!/)|[&;,](?![\w.-]{1,40}+=))*+"""
_UNQUOTED_QUERY_VALUE = rb"""[^\0- "'`\\\xe2-\xf4&<]*+"""
_HEADER_FIELDS = (
    rb"(?:[\w-]{1,40} )?[\w.-]{1,80}=(?![=\s]|$)"
    rb"""(?:[^\0- "'\\\x80-\xff]|(?<=[;,]) |(?<==)"[^"\n]{0,4000}")++"""
)
_LIST_ITEM = rb"""[\[,]\s{0,80}(["'])([^"'\n\[]+)\1"""
_MULTILINE_VALUE_PREFIX = rb"""\*\* |[|>][+-]?\r?\n +|\r?\n *(?=["'][^"'\n]{1,4000}["'](?!:))"""
# Placeholders such as 你的密码 contain one of the excluded words.
_CHINESE_PASSWORD = (
    r"(?!\S{0,30}?(?:密码|口令|你|您|请|空))".encode()
    + rb"(?:[\xe4-\xe9][\x80-\xbf]{2}){2}(?:[\xe4-\xe9][\x80-\xbf]{2}|\w)*+"
)
_SCHEMES = (b"bearer ", b"basic ", b"token ", b"apikey ", b"api-key ", b"bot ", b"negotiate ", b"ntlm ")
_TYPE_NAMES = (b"Optional", b"Callable", b"SecretStr", b"Some", b"list", b"dict", b"tuple", b"str")
_CODE_PREFIXES = (b"self.", b"this.", b"os.", b"process.env", b"env.", b"settings.", b"config.", b"args.", b"secrets.")


def select_candidates(batch: TextBatch, lowered: TextBatch) -> Iterator[tuple[int, bytes]]:
    """Yield the index of each text that has a secret's name, paired with each stem of such a name."""
    for stem in _ENCODED_STEMS:
        position = 0
        while secret_name := _find_secret_name(batch.data, lowered.find, stem, position):
            yield (index := batch.get_text_index(secret_name[0].start() - 1)), stem
            position = batch.get_text_end(index)


def find_named_values(data: bytes, lowered: bytes, stems: Sequence[bytes] = ()) -> Iterator[Span]:
    """Yield the span of each secret whose name contains one of `stems`, or by default any stem."""
    has_table = False
    for stem in stems or _STEMS.find_literals(lowered):
        position = 0
        while secret_name := _find_secret_name(data, lowered.find, stem, position):
            match, prefix, name, kind = secret_name
            position = match.end(1)
            has_table = has_table or bool(
                kind != "ambiguous" and compile_pattern(tables.CELL_END).match(data, position)
            )
            spans = expressions.find_value(data, prefix, name, kind, position)
            if spans is None and match[2]:
                closing_delimiter = data[position : match.start(2)].removeprefix(b" provided")
                pair = _KeyValuePair(prefix, name, kind, closing_delimiter, match[2], match.end())
                spans = [*_find_value_spans(data, pair)]
            for span in spans or ():
                position = span[1]
                yield span
    if has_table:
        yield from tables.find_secrets(data)


def _find_secret_name(
    data: bytes, find_in_lowered: Callable[[bytes, int], int], stem: bytes, position: int
) -> tuple[Match[bytes], bytes, bytes, key_names.Kind] | None:
    """Return the next secret name that contains `stem`: the match of its end, its prefix, the name and its kind."""
    while (stem_index := find_in_lowered(stem, position)) >= 0:
        position = stem_index + len(stem)
        if match := compile_pattern(_NAME_END_AND_SEPARATOR).match(data, position):
            position = match.end(1)
            prefix, name, kind = _read_name(data, stem_index, position)
            if kind:
                return match, prefix, name, kind
    return None


def _read_name(data: bytes, stem_index: int, name_end: int) -> tuple[bytes, bytes, key_names.Kind | None]:
    """Return the text before the name that contains the stem at `stem_index`, the name, and its kind."""
    prefix_start = max(0, stem_index - key_names.MAX_NAME_LENGTH)
    prefix = data[prefix_start:stem_index].rstrip(_NAME_BYTES)
    name = lookup_name = data[prefix_start + len(prefix) : name_end]
    if data.startswith(b"(", name_end):
        lookup_name = name.removeprefix(b"with")  # `with_token` is a boolean option, but `withToken(...)` is a setter.
    elif name == b"PWD" and prefix.endswith(b";"):
        lookup_name = name.lower()  # PWD is the working directory, except in a connection string.
    return prefix, name, key_names.classify_name(lookup_name)


class _KeyValuePair:
    """A key name that may have a secret value, and its context."""

    __slots__ = ("closing_delimiter", "is_spaced", "kind", "name", "prefix", "separator", "value_start")

    def __init__(
        self,
        prefix: bytes,
        name: bytes,
        kind: key_names.Kind,
        closing_delimiter: bytes,
        separator: bytes,
        value_start: int,
    ) -> None:
        self.prefix = prefix  # the text before the name
        self.name = name
        self.kind = kind
        self.closing_delimiter = closing_delimiter  # the quote or bracket after the name
        self.separator = _SEPARATOR_ALIASES.get(separator.strip(), separator.strip())
        self.is_spaced = separator.endswith((b" =", b" :=", b" ?="))
        self.value_start = value_start

    @property
    def is_in_query(self) -> bool:
        return self.separator == b"=" and self.prefix.endswith((b"?", b"&"))

    @property
    def is_flag(self) -> bool:
        return self.name.startswith(b"--")

    @property
    def is_in_sequence(self) -> bool:
        """Whether the name is in an argument list, `['--token', 'x']`, or a header tuple, `(b'x-api-key', b'x')`."""
        return bool(self.closing_delimiter) and (
            self.is_flag or self.prefix.rstrip(b"b\"'").endswith((b"[(", b" (", b"Header("))
        )

    @property
    def is_at_line_start(self) -> bool:
        return self.prefix.rstrip(b" \t-")[-1:] in (b"", b"\n")


def _find_value_spans(data: bytes, pair: _KeyValuePair) -> Iterator[Span]:
    start = _find_value_start(data, pair)
    if start is None:
        return
    if (
        data[start : start + 1] == b"["
        and data[start + 1 : start + 2].isalnum()
        and not data.startswith(REDACTION_MARKER, start)
    ):
        start += 1  # Go prints a header as Name:[value].
    if data[start : start + 1] == b"[" and pair.kind in key_names.ALWAYS_SECRET_KINDS:
        while item := compile_pattern(_LIST_ITEM).match(data, start):
            start = item.end()
            if not is_placeholder(item[2]):
                yield item.span(2)
    elif data[start : start + 1] in b"\"'`":
        if span := _find_quoted_secret(data, start, pair):
            yield span
    elif span := _find_header_fields(data, start, pair) or _find_unquoted_secret(data, start, pair):
        yield span


def _find_value_start(data: bytes, pair: _KeyValuePair) -> int | None:
    start = pair.value_start
    if pair.separator == b":" and pair.prefix.endswith(b"/") and not pair.closing_delimiter:
        return None  # a file path, such as /etc/passwd:12
    if pair.separator == b"=" and not pair.is_spaced and data[start - 1 : start] == b" ":
        return None if is_wordlike(_read_unquoted_value(data, start, pair, SAMPLE_LENGTH)) else start  # API_KEY= claude
    if pair.separator == b">" and (not pair.prefix.endswith(b"<") or data[start : start + 1] in b"@"):
        return None
    if pair.separator == b"," and not (pair.is_in_sequence and data.startswith((b"'", b'"', b"b'"), start)):
        return None
    if data.startswith((b"b'", b'b"', b"f'", b'f"', b"u'", b'r"'), start):
        return start + 1
    if data.startswith(b"!!str ", start):  # YAML
        return start + 6
    if data.startswith(b'Some("', start):  # Rust
        return start + 5
    if pair.separator == b":" and data.startswith((b"\n", b"\r", b"|", b">", b"** "), start):
        value_prefix = compile_pattern(_MULTILINE_VALUE_PREFIX).match(data, start)
        return value_prefix.end() if value_prefix else None
    return start if start < len(data) else None


def _skip_scheme(data: bytes, start: int) -> int:
    head = data[start : start + 12].lower()
    return start + head.index(b" ") + 1 if head.startswith(_SCHEMES) else start


def _find_quoted_secret(data: bytes, start: int, pair: _KeyValuePair) -> Span | None:
    quote = data[start : start + 1]
    if quote == pair.prefix[-1:] and not pair.closing_delimiter and not data[start + 1 : start + 2].isalnum():
        return None  # The quote closes a string that ends with the name, as in input("Password: ").
    start = _skip_scheme(data, start + (3 if data.startswith(quote * 3, start) else 1))
    body = rb"(?:[^%b\\\r\n]++|\\.)*+" % quote
    value = data[start : _find_match_end(body, data, start, SAMPLE_LENGTH)]
    if value[:1] in b" ,)}" or is_placeholder(value) or is_path(value) or key_names.is_reference(value, pair.kind):
        return None
    is_in_prose = pair.separator in (b"", b"is") and not pair.is_flag
    if pair.kind == "ambiguous" or (is_in_prose and pair.kind != "password"):
        has_secret = _is_key_like(value) or _is_probable_password(value, pair)
    elif pair.kind == "password":
        has_secret = not (b" " in value and is_prose(value.split()[0]))
    elif pair.name.lower() == b"token" and pair.separator == b":" and not pair.closing_delimiter:
        has_secret = is_random(value)  # Excludes parser errors such as "Unexpected token: 'else'".
    else:
        has_secret = b" " not in value or is_random(value) or not any(map(is_prose, value.split()))
    return (start, _find_match_end(body, data, start)) if has_secret else None


def _find_header_fields(data: bytes, start: int, pair: _KeyValuePair) -> Span | None:
    """Return the span of an entire cookie list, or of an authorization scheme with parameters, such as Digest."""
    if pair.kind not in ("cookie", "authorization") or pair.separator not in (b":", b"="):
        return None
    sample = data[start : _find_match_end(_HEADER_FIELDS, data, start, SAMPLE_LENGTH)]
    if not sample or _skip_scheme(data, start) > start or is_placeholder(sample.partition(b"=")[2]):
        return None
    return start, _find_match_end(_HEADER_FIELDS, data, start)


def _find_unquoted_secret(data: bytes, start: int, pair: _KeyValuePair) -> Span | None:
    after_scheme = _skip_scheme(data, start)
    has_scheme, start = after_scheme > start, after_scheme
    value = _read_unquoted_value(data, start, pair, SAMPLE_LENGTH)
    following = data[start + len(value) : start + len(value) + 1]
    if not value and pair.kind == "password" and pair.separator == b"=":
        password = compile_pattern(_CHINESE_PASSWORD).match(data, start)
        return password.span() if password else None
    if _is_setting_or_error_code(value, pair, data[start + len(value) : start + len(value) + 2]):
        return None
    if not value or not _is_unquoted_secret(value, pair, has_scheme, is_at_line_end=following in b"\r\n,}"):
        return _find_passphrase(data, start, pair)
    if is_placeholder(value) or is_path(value) or _is_source_code(value, pair, following):
        return None
    return _find_passphrase(data, start, pair) or (start, start + len(_read_unquoted_value(data, start, pair)))


def _find_passphrase(data: bytes, start: int, pair: _KeyValuePair) -> Span | None:
    """Return the span of an unquoted multi-word password, which YAML and dotenv files allow."""
    if pair.kind != "password" or pair.separator not in (b":", b"=") or not pair.is_at_line_start:
        return None
    line, _, next_line = data[start : start + SAMPLE_LENGTH].partition(b"\n")
    line = line.rstrip()
    words = line.split()
    if pair.separator == b"=":
        # In a shell, the words after `PASSWORD=x` are a command.
        is_dotenv = bool(compile_pattern(rb"[A-Z_]++=").match(next_line)) and len(words) > 2
        if pair.is_spaced or pair.is_flag or not (is_dotenv or b"phrase" in pair.name.lower()):
            return None
    if len(words) > 1 and len(line) < SAMPLE_LENGTH // 2 and b"".join(words).isalnum() and not is_prose(words[0]):
        return start, start + len(line)
    return None


def _is_unquoted_secret(value: bytes, pair: _KeyValuePair, has_scheme: bool, is_at_line_end: bool) -> bool:
    if pair.is_in_query and pair.name.lower() in (b"key", b"sig", b"auth", b"pass"):
        return True
    if pair.kind == "ambiguous":
        if _is_probable_password(value, pair):
            return True
        return _is_key_like(value) and (pair.separator not in (b"", b"is") or pair.prefix.lower().endswith(b"api "))
    if pair.kind == "cookie" and is_wordlike(value):
        return False
    if value.isdigit() and pair.kind != "password":
        return len(value) >= 8 or (pair.separator == b"=" and pair.name.isupper())
    if pair.separator in (b"=", b":=", b"=>", b">"):
        return True
    if is_prose(value):
        return False
    if pair.is_flag:
        return not value.startswith(b"-") and (pair.kind == "password" or is_at_line_end or not value.isalpha())
    is_word = is_wordlike(value)
    if pair.separator != b":":
        return _is_key_like(value) or (pair.kind == "password" and not is_word and len(value) >= 6)
    if is_word and not (has_scheme and not value.isalpha()):
        if len(value) >= 12 and value.isalpha() and pair.name.lower().startswith(b"x-"):
            return True
        is_setting = pair.is_at_line_start or has_scheme or b"_" in pair.name or pair.kind == "password"
        return is_at_line_end and is_setting and (pair.name.lower() != b"token" or len(value) >= 12)
    return len(value) >= 6 or pair.kind == "password"


def _find_match_end(pattern: bytes, data: bytes, start: int, limit: int | None = None) -> int:
    match = compile_pattern(pattern).match(data, start, start + limit if limit else len(data))
    return match.end() if match else start


def _read_unquoted_value(data: bytes, start: int, pair: _KeyValuePair, limit: int | None = None) -> bytes:
    """Return the unquoted value at `start`, without trailing sentence punctuation."""
    value = data[
        start : _find_match_end(_UNQUOTED_QUERY_VALUE if pair.is_in_query else _UNQUOTED_VALUE, data, start, limit)
    ]
    if value.endswith(b"...") or value[:1] in b"<{":
        return value
    head, marker, tail = value.rpartition(REDACTION_MARKER)
    return head + marker + tail.rstrip(b".,;:)]}>")


def _is_key_like(value: bytes) -> bool:
    return len(value) >= 16 and b" " not in value and b"://" not in value and is_random(value)


def _is_probable_password(value: bytes, pair: _KeyValuePair) -> bool:
    is_assigned = pair.separator in (b"=", b":", b":=", b"=>", b">") or pair.name.startswith(b"-")
    return is_assigned and key_names.is_probable_secret(pair.name) and is_password_like(value)


def _is_setting_or_error_code(value: bytes, pair: _KeyValuePair, suffix: bytes) -> bool:
    """Return whether `value` is a boolean, a reference or an error code. `suffix` is the two bytes after it."""
    if value in (b"0", b"1", b"&str", b"&'static") or key_names.is_reference(value, pair.kind):
        return True
    if pair.separator != b":" or pair.closing_delimiter:
        return False
    is_in_sentence = pair.kind != "password" and pair.prefix.endswith(b" ") and pair.prefix[-2:-1].isalpha()
    return (is_in_sentence or suffix == b": ") and is_error_code(value)


def _is_source_code(value: bytes, pair: _KeyValuePair, following: bytes) -> bool:
    """Return whether `value` is source code in a traceback, as in `Client(api_key=api_key)` or `token = get()`."""
    if value.startswith(_CODE_PREFIXES) or value in (b"await", b"new") or pair.prefix.endswith(_CODE_PREFIXES[:2]):
        return True
    if value.startswith((b"=", b":", b"{", b"(")):
        return not is_random(value)
    head, bracket, _ = value.replace(b"[", b"(").partition(b"(")
    if not (head[:1].isalpha() and head.translate(None, b"._").isalnum()):
        return False
    if bracket:
        return pair.is_spaced or head in _TYPE_NAMES or not (head.isalnum() or is_random(head))
    is_in_expression = pair.is_spaced or following in (b",", b")", b"}")
    return is_in_expression and head.translate(None, b"._").isalpha() and bool(key_names.classify_name(head))
