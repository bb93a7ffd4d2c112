"""Distinguish a secret value from a placeholder, a reference or a word of prose."""

from error_ledger.diagnosis.redaction.patterns import REDACTION_MARKER, compile_pattern

_DIGITS = b"0123456789"
_LETTERS = b"abcdefghijklmnopqrstuvwxyz"
ALPHANUMERIC = _DIGITS + _LETTERS + _LETTERS.upper()
# Only this many bytes of a value are classified, which keeps the running time linear.
SAMPLE_LENGTH = 200

_NON_ALPHANUMERIC_TO_SPACE = bytes(byte if byte in ALPHANUMERIC else 32 for byte in range(256))
_SETTING_WORDS = frozenset(
    b"""none null nil undefined true false yes no on off ok n/a empty unset set missing required optional invalid valid
    expired revoked failed failure error denied rejected unauthorized forbidden incorrect wrong unknown present absent
    configured enabled disabled hidden masked redacted omitted placeholder dummy str string int bool bytes any
    include omit same-origin inherit write read bearer basic oauth ollama key token
    auto always never trust md5 scram-sha-256 ntlm kerberos negotiate digest oidc oauth2 saml ldap iam""".split()
)
_PROSE_WORDS = _SETTING_WORDS | frozenset(
    b"""a an the this that it its is was has not cannot can't could must should please use try check see run for to in
    and or if you unable permission access authentication command too bad expected field value input sorry
    option options flag argument""".split()
)
_PLACEHOLDER_MARKERS = (
    b"your-",
    b"your_",
    b"your ",
    b"yourapi",
    b"yourkey",
    b"yourpass",
    b"yourtoken",
    *(word.encode() for word in ("你的", "您的", "请", "…")),
)


def is_prose(word: bytes) -> bool:
    return word.lower().rstrip(b".,:;!?") in _PROSE_WORDS


def is_placeholder(value: bytes) -> bool:
    """Return whether `value` is a placeholder: `$VAR`, `<key>`, `your-api-key`, `****`, `null` or `[REDACTED]`."""
    value = value[:SAMPLE_LENGTH]
    lowered = value.lower()
    if value.lstrip(b"[").startswith(REDACTION_MARKER[1:-1]):
        return True
    if value.startswith((b"${", b"$(", b"{{", b"{env:", b"{file:", b"op://", b"os.environ/")):
        return True
    if lowered.rstrip(b".") in _SETTING_WORDS or not lowered.removeprefix(b"sk-").removeprefix(b"ant-").strip(
        b"x*.-_ <>[]{}"
    ):
        return True
    if value.startswith((b"$", b"%")):
        name = value.removeprefix(b"$env:").strip(b"$%")
        return name.replace(b"_", b"").isalnum() and (name.isupper() or name.isalpha() or b"_" in name or len(name) < 2)
    if value.startswith((b"<", b"{")):
        return not is_random(value) and (value.endswith((b">", b"}")) or value[1:].isalpha())
    return (
        lowered.endswith((b"...", b"-here", b"_here", b" here"))
        or any(part in lowered for part in _PLACEHOLDER_MARKERS)
    ) and (not is_random(value))


def is_path(value: bytes) -> bool:
    """Return whether `value` is a file path. A leading slash is insufficient, since base64 can start with one."""
    if value.startswith((b"~/", b"./", b"../")) or value[1:3] in (b":\\", b":/"):
        return True
    if value.startswith((b"$", b"%")):
        return bool(compile_pattern(rb"(?:\$[A-Z_]{3,40}/|%[A-Z_]{3,40}%\\)").match(value))
    first, slash, _ = value[1:].partition(b"/")
    return value.startswith(b"/") and bool(slash) and (first.islower() or first == b"Users") and first.isalpha()


def is_wordlike(value: bytes) -> bool:
    return value.translate(None, b"-_.:/'").isalpha() and not is_random(value)


def is_random(value: bytes) -> bool:
    """Return whether a segment is neither a word nor a number: `9f8Ab2c1`, but not `learn-2024` or `getAccessToken`."""
    for part in value[:SAMPLE_LENGTH].translate(_NON_ALPHANUMERIC_TO_SPACE).split():
        if len(part) < 8:
            continue
        if not part.isalpha():
            if len(part) >= 16 or not (part.isdigit() or part.strip(_DIGITS).isalpha()):
                return True
        elif len(part) >= 16 and part.lower().strip(b"x"):
            uppercase_count = len(part.translate(None, _LETTERS))
            if uppercase_count * 4 > len(part) or (not uppercase_count and len(part) >= 20):
                return True
    return False


def is_password_like(value: bytes) -> bool:
    """Return whether `value` is a single token that mixes letters with digits or symbols, or looks random."""
    value = value[:SAMPLE_LENGTH]
    if len(value) < 6 or not value.isascii() or b" " in value or b"://" in value or is_path(value):
        return False
    if compile_pattern(rb"[\d.:TZ+-]++[a-zA-Z]{0,7}|(?i:n?varchar2?|argon2|sha|pbkdf2|[her]s(?=\d))\S{0,10}").fullmatch(
        value
    ):
        return False  # a quantity, a timestamp, a column type or an algorithm
    words = value.translate(_NON_ALPHANUMERIC_TO_SPACE).split()
    has_mixed_word = any(len(word) >= 6 and not (word.isalpha() or word.isdigit()) for word in words)
    return has_mixed_word or is_random(value) or bool(compile_pattern(rb"\w[!#$%^&*]|@\w*+$").search(value))


def is_error_code(value: bytes) -> bool:
    """Return whether `value` has the format of `AADSTS700016`, `ORA-01017`, `ENOENT` or `invalid_grant`."""
    pattern = (
        rb"[A-Z]{1,8}[-_]?\d{3,7}|0x[\dA-Fa-f]{8}|E[A-Z]{4,14}|[A-Z]{2,20}(?:_[A-Z]{2,20}){1,6}"
        rb"|[A-Za-z\d.]{0,60}(?:Error|Exception)|(?i:(?:invalid|expired|unauthorized|unsupported)[a-z_]{3,40})"
        rb"|[a-z_]{3,40}_(?:denied|required|expired|error|failed|found)"
    )
    return bool(compile_pattern(pattern).fullmatch(value))
