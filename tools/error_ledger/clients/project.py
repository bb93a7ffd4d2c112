"""The `project` of a directory. The hook imports this module, so git runs only if its files name no usable remote."""

import os
import re

from error_ledger.utils.git_roots import find_checkout

# Gemini CLI may store only this prefix and the hash of a session's directory.
HASHED_DIRECTORY_PREFIX = "sha256:"
_DIGEST_LENGTH = 16
_GIT_TIMEOUT_SECONDS = 2
_MAX_CONFIG_BYTES = 1024 * 1024
_MAX_LOCAL_CLONE_DEPTH = 4


def get_project(directory: str, remote_url: str = "") -> str:
    """Return an id that is equal for all clones and worktrees of the repository that contains `directory`.

    It is the normalized remote, else "commit:" and the root commit, else "path:" and a hash. `directory` need not
    exist. `remote_url`, which a transcript states, takes precedence. Return "" if both arguments are empty.
    """
    if project := normalize_remote(remote_url):
        return project
    if directory.startswith(HASHED_DIRECTORY_PREFIX):
        return "path:" + directory.removeprefix(HASHED_DIRECTORY_PREFIX)[:_DIGEST_LENGTH]
    if not directory:
        return ""
    try:
        # A Windows path in a copied transcript must not resolve against the working directory.
        if os.path.isabs(directory) or os.path.isdir(directory):
            return _get_local_project(os.path.realpath(directory), _MAX_LOCAL_CLONE_DEPTH)
    except OSError, ValueError:
        pass
    return _hash_path(directory)


def parse_project_argument(value: str) -> str:
    """Return the project id for `value`: an id, a remote URL, or a directory (absolute, or starting with a dot)."""
    if (value in (".", "..") or value.startswith(("./", "../")) or os.path.isabs(value)) and os.path.isdir(value):
        return get_project(value)
    is_url = "://" in value or "@" in value
    if not is_url and re.match(r"[\w-]+(?:\.[\w-]+)+/", value):
        # A URL without its scheme, as copied from a browser: the id is lowercase.
        return normalize_remote(f"https://{value}") or value
    return (is_url and normalize_remote(value)) or value


def normalize_remote(url: str) -> str:
    """Return `url` as "host/owner/name", without scheme, credentials or port. Return "" for a local path."""
    scheme, separator, address = url.strip().lower().partition("://")
    if scheme == "file":
        return ""
    # A password may contain any character, so everything before the last "@" is dropped.
    address = (address if separator else scheme).rpartition("@")[2].partition("?")[0].partition("#")[0]
    host, _, path = address.partition("/" if separator else ":")
    if not separator and (len(host) < 2 or "/" in host or "\\" in host):
        return ""
    host = host.partition(":")[0].removeprefix("ssh.").removeprefix("altssh.").removeprefix("www.")
    path = path.strip("/").removesuffix(".git").rstrip("/")
    if host == "dev.azure.com":
        path = path.removeprefix("v3/").replace("/_git/", "/")
    elif host.startswith(("github.com-", "gitlab.com-", "bitbucket.org-")):  # an SSH alias for a second account
        host = host.partition("-")[0]
    if not (host and path.strip("./")):
        return ""
    is_in_home = path.startswith(("~", "home/", "users/", "root/"))
    return f"{host}/{_hash_path(path) if is_in_home else path}"


def _get_local_project(directory: str, remaining_depth: int) -> str:
    checkout = find_checkout(directory)
    is_bare = os.path.isfile(os.path.join(directory, "HEAD")) and os.path.isdir(os.path.join(directory, "objects"))
    if is_bare:
        root = git_directory = directory
    elif checkout:
        root, git_directory = checkout.main_root, checkout.common_directory
    else:
        return _hash_path(directory)
    url = _read_remote_url(git_directory)
    if project := normalize_remote(url):
        if "." not in project.partition("/")[0]:  # the host may be a `url.<base>.insteadOf` abbreviation
            return normalize_remote(_run_git(git_directory, "ls-remote", "--get-url", "--", url)) or project
        return project
    source = os.path.realpath(os.path.join(root, url.removeprefix("file://")))
    if url and remaining_depth and os.path.isdir(source):
        project = _get_local_project(source, remaining_depth - 1)
        if not project.startswith("path:"):
            return project
    for revision in ("HEAD", "--branches"):
        if commits := _run_git(git_directory, "rev-list", "--max-parents=0", "--first-parent", revision, "--").split():
            return "commit:" + commits[-1][:_DIGEST_LENGTH]
    return _hash_path(root)


def _read_remote_url(git_directory: str) -> str:
    """Return the URL of `origin`, else that of the first remote, else ""."""
    try:
        with open(os.path.join(git_directory, "config"), encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(_MAX_CONFIG_BYTES).splitlines()
    except OSError:
        return ""
    urls: dict[str, str] = {}
    section = ""
    for line in map(str.strip, lines):
        name, _, value = line.partition("=")
        if line.startswith("["):
            section = line.partition("]")[0].lower()
        elif section.startswith("[remote ") and name.strip().lower() == "url":
            urls.setdefault(section, re.split(r"\s[#;]", value)[0].strip().strip('"'))
    return urls.get('[remote "origin"') or next(iter(urls.values()), "")


def _run_git(git_directory: str, *arguments: str) -> str:
    """Return git's stdout, or "" if git fails, is missing or times out."""
    import subprocess  # noqa: PLC0415 (rarely needed on the hook's path)

    try:
        return subprocess.run(
            ["git", f"--git-dir={git_directory}", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"GIT_NO_LAZY_FETCH": "1"},
            timeout=_GIT_TIMEOUT_SECONDS,
        ).stdout
    except OSError, subprocess.SubprocessError:
        return ""


def _hash_path(path: str) -> str:
    import hashlib  # noqa: PLC0415 (rarely needed on the hook's path)

    return "path:" + hashlib.sha256(path.encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]
