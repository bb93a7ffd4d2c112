"""Parses a remote's URL, and separates its secrets from the part that may be stored and printed."""

import os
import re
from string.templatelib import Template
from typing import NamedTuple
from urllib.parse import unquote

from error_ledger.diagnosis.redaction import REDACTED, is_secret_name, redact
from error_ledger.exceptions import InvalidInput, Parameter, StorageError
from error_ledger.exchange.sync.remotes.git_process import read_git_config
from error_ledger.utils.git_roots import find_git_root

DEFAULT_REF = "refs/error-ledger/lines"
_MIN_TOKEN_LENGTH = 32
_MAX_REMOTE_LENGTH = 8192
_POSTGRES_SCHEMES = ("postgresql://", "postgres://")


class RemoteAddress(NamedTuple):
    """The part of a remote that is saved in remote.json. It contains no secrets."""

    url: str
    # For git: the ref, the repository whose credential settings apply, and the remote's name there.
    ref: str | None = None
    repository: str | None = None
    remote_name: str | None = None

    @property
    def is_postgres(self) -> bool:
        return self.url.startswith(_POSTGRES_SCHEMES)


class RemoteTarget:
    """An address and its secrets. It is not a tuple, so that no repr or traceback prints them."""

    def __init__(self, url: str, ref: str | None = None, repository: str | None = None, name: str | None = None):
        public_url, self.secrets = split_secrets(url)
        self.address = RemoteAddress(public_url, ref, repository, name)
        self.full_url = url

    def build_error(self, operation: str, cause: str, advice: str | Template = "") -> StorageError:
        message = self.format_failure(operation, cause)
        return StorageError([message, " ", *advice] if advice else message)

    def format_failure(self, operation: str, cause: str) -> str:
        """Return a one-sentence description of a failed `operation`, with all secrets redacted from `cause`."""
        for secret in sorted(filter(None, self.secrets.values()), key=len, reverse=True):
            cause = cause.replace(secret, REDACTED).replace(unquote(secret), REDACTED)
        cause = re.sub(r"://[^/\s]*@", "://", cause)
        cause = " ".join(redact(cause).split())[-600:].rstrip(".")
        return f"Could not {operation} {self.address.url}: {cause}."


def parse_remote(remote: str, ref: str | None) -> RemoteTarget:
    """Parse a PostgreSQL URL, or the name, URL or path of a git remote."""
    remote = remote.strip()
    if not 0 < len(remote) <= _MAX_REMOTE_LENGTH or remote.startswith("-") or not remote.isprintable():
        raise InvalidInput("The remote must be a git URL, path or remote name, or a postgresql:// URL.")
    if remote.startswith(_POSTGRES_SCHEMES):
        if ref:
            raise InvalidInput(t"{Parameter('ref')} applies only to git remotes.")
        return RemoteTarget(remote)
    if re.match(r"(jdbc:)?postgres\w*(\+\w+)?:/|(.* )?(host|dbname|password|service) *=", remote, re.I):
        raise InvalidInput("A database URL must have the form postgresql://USER@HOST:PORT/DATABASE.")
    ref, working_directory = _validate_ref(ref or DEFAULT_REF), os.getcwd()
    if url := _get_configured_url(remote, working_directory):
        return RemoteTarget(url, ref, working_directory, remote)
    return RemoteTarget(_resolve_local_path(remote, working_directory), ref, working_directory)


def resolve_saved_remote(address: RemoteAddress) -> RemoteTarget:
    """Return the target for a saved `address`, with the password from the git config if the URL there still matches.

    A changed URL is ignored, since another clone may now occupy the directory.
    """
    if address.remote_name and (url := _get_configured_url(address.remote_name, address.repository)):
        target = RemoteTarget(url, *address[1:])
        if target.address == address:
            return target
    return RemoteTarget(*address)


def validate_push_url(address: RemoteAddress) -> None:
    """Raise InvalidInput if the named remote's `pushurl` is another repository, such as a fork or "no_push"."""
    if not address.remote_name:
        return
    key, base_directory = f"remote.{address.remote_name}.pushurl", _get_base_directory(address.repository)
    push_targets = {
        _strip_transport(_resolve_local_path(url, base_directory))
        for name, url in read_git_config(address.repository)
        if name == key
    }
    if push_targets and _strip_transport(address.url) not in push_targets:
        raise InvalidInput(
            f"{key} differs from {address.url}, and sync uses one repository for both directions."
            " Nothing was sent. Pass the repository's URL as the remote, or sync without pushing."
        )


def _strip_transport(url: str) -> str:
    """Return the host and path of `url`, which are equal in the HTTPS and SSH URLs of one repository."""
    location = re.sub(r"^([\w+]+://)?([^/]*@)?([^/:]*)(:\d+/|:/?|/)", r"\3/", url)
    return location.rstrip("/").removesuffix(".git").lower()


def _validate_ref(ref: str) -> str:
    if not re.fullmatch(r"refs(/\w[\w-]*){2,}", ref, re.ASCII):
        raise InvalidInput(
            t"{Parameter('ref')} must be a full ref name of letters, digits, - and _, such as refs/heads/error-ledger."
        )
    return ref


def split_secrets(url: str) -> tuple[str, dict[str, str]]:
    """Return `url` without its secrets, and the percent-encoded secrets by name."""
    parts = re.fullmatch(r"(.*?://)([^/?#]*)([^?]*)(?:\?(.*))?", url, re.DOTALL)
    if not parts:
        if re.match(r"[^/@:]*:[^/@]*@|https?:", url):
            raise InvalidInput("A remote with a password must be a full URL: https://USER:PASSWORD@HOST/PATH.")
        return url, {}
    scheme, authority, path, query = parts.groups("")
    if ":" in authority and "@" in path + query:
        # A wrong guess at the end of the password could print the remainder, or send it to a DNS server.
        raise InvalidInput("The URL is ambiguous. In a password or after the host, write @ / ? # as %40 %2F %3F %23.")
    user_info, _, host = authority.rpartition("@")
    user, _, password = user_info.partition(":")
    secrets = {"password": password} if password else {}
    # Git hosts accept a token as the user name.
    if user and scheme.lower().endswith(("http://", "https://")):
        if len(user) >= _MIN_TOKEN_LENGTH or redact(user) != user:
            secrets["token"] = user
        user = ""
    public_parameters = []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if unquote(name).lower().endswith("password") or is_secret_name(unquote(name)):
            secrets[unquote(name)] = value
        else:
            public_parameters.append(pair)
    return (
        f"{scheme}{user}{'@' * bool(user)}{host}{path}{'?' * bool(public_parameters)}{'&'.join(public_parameters)}",
        secrets,
    )


def _get_configured_url(name: str, repository: str | None) -> str | None:
    url = next((value for key, value in read_git_config(repository) if key == f"remote.{name}.url"), None)
    return url and _resolve_local_path(url, _get_base_directory(repository))


def _resolve_local_path(url: str, base_directory: str) -> str:
    """Return `url` as an absolute path if it is a path. To git, a colon before the first slash indicates a URL."""
    if ":" in url.split("/")[0] and not os.path.isabs(url):
        return url
    return os.path.realpath(os.path.join(base_directory, os.path.expanduser(url)))


def _get_base_directory(repository: str | None) -> str:
    """Return the directory against which a relative remote URL in the git config is resolved."""
    return find_git_root(repository or ".") or os.sep
