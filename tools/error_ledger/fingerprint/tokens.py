"""Classify a word as a name, which is retained, or as an id, counter or host, which is masked.

Fingerprints depend on this module, so any change to its output requires a new FINGERPRINT_VERSION.
"""

EDGE_PUNCTUATION = ".:!?-_+~^&%#$"
_DIGITS = "0123456789"
_REMOVE_DIGITS = str.maketrans("", "", _DIGITS)
_WINDOWS_STATUSES = ("0xc000", "0x80004", "0x8007", "0x8009", "0x800f", "0x8013", "0x8024", "0x887a")
_TOP_LEVEL_DOMAINS = ("com", "net", "org", "edu", "gov", "cn")
_AMBIGUOUS_TOP_LEVEL_DOMAINS = ("local", "internal", "test", "dev", "info", "biz", "app", "cloud")
_SHORT_EXTENSIONS = ("py", "js", "ts", "rs", "go", "sh", "md", "so", "db", "gz", "rb", "cs", "cc", "mk")
MODEL_NAMES = (
    "gpt-",
    "claude-",
    "gemini-",
    "glm-",
    "kimi-",
    "qwen",
    "deepseek-",
    "minimax-",
    "llama",
    "grok-",
    "gemma",
)
# Numbers that are common in identifiers: pdf2image, open3d, i18next, float16, sha256sum.
_WORD_SIZES = ("16", "32", "64", "86")
_NUMBERS_IN_NAMES = ("2", "3", "4", "18", "256", "512", *_WORD_SIZES)
_INSTANCE_PREFIXES = ("worker", "host", "server", "job", "task", "shard", "replica", "thread", "runner", "agent", "tmp")


def mask_letters(word: str) -> str:
    return "#" if len(word) >= 8 and not word.strip("abcdefABCDEF") else word


def is_host(name: str) -> bool:
    subdomains, _, domain = name.rpartition(".")
    if "." not in subdomains:
        return bool(subdomains) and domain in _TOP_LEVEL_DOMAINS
    is_country = len(domain) == 2 and domain.isalpha() and domain.islower() and domain not in _SHORT_EXTENSIONS
    return is_country or domain in _TOP_LEVEL_DOMAINS or domain in _AMBIGUOUS_TOP_LEVEL_DOMAINS


def mask_word(token: str) -> str:
    word = token.strip(EDGE_PUNCTUATION).lstrip("@")
    if word.isalpha():
        return word + "++" if token.rstrip(".:!?").endswith("++") else mask_letters(word)
    if word.isdigit():
        return word if len(word) <= 10 and not token.endswith("%") else "#"
    if _is_status_code(word):
        return f"={word.lower()}"
    if not word.strip(EDGE_PUNCTUATION + "@"):
        return ""
    if is_host(word) or _is_email(word):
        return "#" if "@" in word else f"@{word.translate(_REMOVE_DIGITS)}"
    has_digits = len(word.translate(_REMOVE_DIGITS)) < len(word)
    return _mask_digits(word) if has_digits and not _is_name_with_digits(word) else word


def _is_status_code(word: str) -> bool:
    """Return whether `word` is a Windows status code or an SQLSTATE such as 42P01."""
    if len(word) == 5:
        return word[2] in "PS" and (word[:2] + word[3:]).isdigit()
    return len(word) == 10 and word.lower().startswith(_WINDOWS_STATUSES)


def _is_email(word: str) -> bool:
    name, _, domain = word.partition("@")[2].rpartition(".")
    return name[:1].isalpha() and domain.isalpha() and 2 <= len(domain) <= 3


def _is_name_with_digits(word: str) -> bool:
    """Return whether `word` is a model, an exception, a constant such as S3_BUCKET, or a code such as TS2304."""
    if word.lower().startswith(MODEL_NAMES):
        return len(word) < 40
    if not word[0].isalpha():
        return False
    if not word.isupper():
        return word.endswith(("Error", "Exception"))
    if "_" in word and all(
        part[:1].isalpha() and len(part) - len(part.translate(_REMOVE_DIGITS)) <= 3 for part in word.split("_")
    ):
        return word[-1].isalpha()
    letters = word.rstrip(_DIGITS)
    digit_count = len(word) - len(letters)
    return (
        4 <= digit_count <= 7
        if len(letters) == 6 and letters.isalpha()
        else 3 <= digit_count <= 5 and len(letters) <= 5
    )


def _mask_digits(word: str) -> str:
    """Keep names such as cv2 and sqlite3.OperationalError; mask counters, versions and random ids."""
    if word[0].isdigit() or (word.islower() and any(map(str.isdigit, word.split("_")))):
        return "#"
    retained_pieces = []
    pieces = word.replace("_", ".").replace("-", ".").replace("@", ".").split(".")
    for piece in pieces:
        letters = piece.translate(_REMOVE_DIGITS)
        if letters == piece or (len(letters) >= min(len(pieces), 2) and _is_short_name(piece, letters)):
            retained_pieces.append(piece)
        elif len(piece) >= 6:
            return "#"
    return ".".join(filter(None, retained_pieces)) or "#"


def _is_short_name(piece: str, letters: str) -> bool:
    if not piece[0].isalpha() or (len(piece) >= 4 and not letters.strip("abcdefABCDEF")):
        return False
    digit_count = len(piece) - len(letters)
    if piece.startswith(letters):
        is_numbered = digit_count == 2 and letters.islower() and not piece.endswith(_WORD_SIZES)
        return digit_count <= 2 and not is_numbered and letters not in _INSTANCE_PREFIXES
    if len(piece) <= 6:
        return digit_count <= 2
    number = piece.strip(letters)
    return number in _NUMBERS_IN_NAMES and len(piece) <= 14 and letters.islower() and not {*letters}.isdisjoint("aeiou")
