"""Classify key names: `DB_PASSWORD` and `apiKey` have secret values, `max_tokens` and `cache_key` do not."""

from functools import lru_cache
from typing import Literal

from error_ledger.diagnosis.redaction.patterns import compile_pattern

MAX_NAME_LENGTH = 80

# "ambiguous" is for names such as `key`, whose value is redacted only if it has the format of a secret.
type Kind = Literal["password", "key", "authorization", "cookie", "ambiguous"]
ALWAYS_SECRET_KINDS = ("password", "key", "authorization", "cookie")

_CHINESE_NAME_KINDS: dict[str, Kind] = {
    "密码": "password",
    "口令": "password",
    "密钥": "key",
    "秘钥": "key",
    "令牌": "key",
}
# Every name that `classify_name` accepts contains one of these.
STEMS = (
    "key",
    "token",
    "secret",
    "pass",
    "pw",
    "psw",
    "auth",
    "cred",
    "cookie",
    "sig",
    "sess",
    "_pat",
    "contrase",
    *_CHINESE_NAME_KINDS,
)

_PASSWORD_WORDS = (
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "sshpass",
    "requirepass",
    "masterauth",
    "passwort",
    "pswd",
    "contrasena",
)
_PASSWORD_ABBREVIATIONS = ("pass", "pw", "psw")
_PASSWORD_PREFIXES = (
    *("db", "database", "smtp", "imap", "mail", "email", "ftp", "sftp", "ssh", "ldap", "bind", "redis", "mysql", "pg"),
    *("postgres", "mongo", "admin", "root", "user", "login", "auth", "key", "store", "vault", "sudo", "become"),
)
_ABBREVIATED_PASSWORDS = tuple(prefix + suffix for prefix in _PASSWORD_PREFIXES for suffix in _PASSWORD_ABBREVIATIONS)
# The value of `existingSecret` or `imagePullSecret` is the name of a Kubernetes object.
_REFERENCE_WORDS = frozenset(("existing", "pull", "tls"))
_SECRET_KEY_PREFIXES = (
    *("api", "access", "secret", "private", "auth", "account", "subscription", "master", "signing", "encryption"),
    *("license", "app", "admin", "service", "client", "session", "role", "shared", "consumer", "deploy", "functions"),
    *("priv", "db", "database", "hmac", "jwt"),
)
_NON_SECRET_PREFIXES = {
    "key": "public pub primary foreign sort partition cache idempotency object s3 routing unique dedup issue project "
    "host row hash lookup group index map config gpg meta stream",
    "token": "max min per num total input output prompt completion first last next page continuation eos bos pad unk "
    "sep cls mask stop start end special unexpected cancellation progress time",
}
_BOOLEAN_PREFIXES = (
    "has",
    "is",
    "use",
    "no",
    "need",
    "needs",
    "can",
    "require",
    "requires",
    "skip",
    "show",
    "ask",
    "with",
)
# Suffixes that preserve a name's kind, as in `API_KEY_PROD`. An unlisted suffix changes the kind to "ambiguous".
_VARIANTS = ("prod", "production", "dev", "test", "staging", "old", "new", "backup", "base", "value", "data", "b64")
_QUALIFIERS = (
    *_VARIANTS,
    *("admin", "root", "ro", "rw", "readonly", "master", "primary", "secondary", "replica", "local", "live", "ci"),
    *("confirm", "confirmation", "plain", "plaintext", "raw", "str", "string", "qa", "uat", "stage", "sandbox"),
)
_METADATA_SUFFIXES = (
    *("id", "ids", "name", "file", "path", "dir", "url", "uri", "endpoint", "type", "count", "limit", "usage", "env"),
    *("var", "helper", "source", "hash", "sha", "fingerprint", "error", "at", "arn", "ref", "prefix", "method"),
    *("length", "policy", "ttl", "expiry", "timeout", "algorithm", "encoder", "hasher", "version", "field", "header"),
)


def _split_name(name: str) -> list[str]:
    characters = (
        f" {char}" if char.isupper() and previous.islower() else char if char.isalnum() else " "
        for previous, char in zip(f" {name}", name, strict=False)
    )
    return [word for part in "".join(characters).lower().split() if (word := part.rstrip("0123456789"))]


@lru_cache(maxsize=1024)
def classify_name(name: bytes) -> Kind | None:
    decoded_name = name.decode(errors="replace")
    if not any(stem in decoded_name.lower() for stem in STEMS):
        return None
    words = _split_name(decoded_name)
    while words and words[-1] in _QUALIFIERS:
        words.pop()
    if not words or words[0] in _BOOLEAN_PREFIXES or words[-1] in _METADATA_SUFFIXES:
        return None
    if "secret" in words and _REFERENCE_WORDS.intersection(words[: words.index("secret")]):
        return "ambiguous"
    is_uppercase = decoded_name.isupper()
    if kind := _classify_suffix(words, is_uppercase):
        return kind
    return "ambiguous" if any(_classify_suffix(words[:end], is_uppercase) for end in range(1, len(words))) else None


def _classify_suffix(words: list[str], is_uppercase: bool) -> Kind | None:
    last, previous = words[-1], words[-2] if len(words) > 1 else ""
    if previous in _NON_SECRET_PREFIXES.get(last, "").split():
        return None
    if (
        last.endswith(_PASSWORD_WORDS)
        or (last == "pwd" and (previous or not is_uppercase))
        or (last in _PASSWORD_ABBREVIATIONS and is_uppercase and previous)
        or ((previous + last).endswith(_ABBREVIATED_PASSWORDS) and last != "userpass")  # a login method of Vault
    ):
        return "password"
    if last.endswith(("key", "keys")):
        prefix = last.removesuffix("s").removesuffix("key")
        if (prefix or previous).endswith(_SECRET_KEY_PREFIXES) or (last == "key" and is_uppercase and previous):
            return "key"
        return None if prefix else "ambiguous"
    if last.endswith(("token", "secret")) or (last in ("pat", "auth") and is_uppercase and previous):
        return "key"
    return _KIND_BY_LAST_WORD.get(last) or _CHINESE_NAME_KINDS.get(last[-2:])


_KIND_BY_LAST_WORD: dict[str, Kind] = {
    "authorization": "authorization",
    "cookie": "cookie",
    "cookies": "cookie",
    "credentials": "key",
    "credential": "key",
    **dict.fromkeys(
        (
            "auth",
            *_PASSWORD_ABBREVIATIONS,
            "cred",
            "creds",
            "passwords",
            "secrets",
            "sig",
            "sessionid",
            "jsessionid",
            "phpsessid",
        ),
        "ambiguous",
    ),
}


@lru_cache(maxsize=256)
def is_probable_secret(name: bytes) -> bool:
    """Return whether an "ambiguous" name is abbreviated (`pass`) or has an unknown suffix (`DB_PASSWORD_BILLING`)."""
    decoded_name = name.decode(errors="replace")
    words = _split_name(decoded_name)
    if _REFERENCE_WORDS.intersection(words) or name == b"PASS":
        return False
    return any(word in (*_PASSWORD_ABBREVIATIONS, "cred", "creds", "passwords") for word in words[-1:]) or any(
        _classify_suffix(words[:end], decoded_name.isupper()) in ("password", "key") and words[end - 1] != "auth"
        for end in range(1, len(words))
    )


def is_selector(value: bytes) -> bool:
    """Return whether `value` selects a credential: a class such as `AzureCliCredential`, or an SSH key's file name."""
    return value.startswith((b"id_rsa", b"id_dsa", b"id_ecdsa", b"id_ed25519")) or (
        value.endswith((b"Credential", b"CredentialsProvider")) and value.replace(b".", b"").isalpha()
    )


def is_reference(value: bytes, kind: Kind) -> bool:
    """Return whether `value` names the variable, file or resource that stores a secret."""
    if value.isupper() and b"_" in value and value.replace(b"_", b"").isalpha():
        return bool(classify_name(value[-MAX_NAME_LENGTH:]))
    if value.startswith((b"arn:aws", b"projects/", b"id=", b"src=", b"source=", b"type=", b"file://")) or is_selector(
        value
    ):
        return True
    is_file_name = value.endswith(_FILE_EXTENSIONS) and (kind != "password" or b"/" in value)
    return is_file_name and bool(compile_pattern(rb"[\w./\\-]++").fullmatch(value))


_FILE_EXTENSIONS = tuple(b".json .pem .key .p8 .p12 .pfx .jks .crt .yaml .yml .toml .ini .conf .cfg .txt .env".split())
