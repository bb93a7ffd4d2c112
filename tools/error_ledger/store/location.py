"""Locate the ledger, and record whether the user trusts it.

Git's files are read directly, and paths are strings: subprocess, pathlib and platformdirs would each add
substantially to the hook's start-up time.
"""

import os
from collections.abc import Iterator

from error_ledger.core.ids import compute_digest
from error_ledger.exceptions import InvalidInput, translate_os_errors
from error_ledger.utils.files import create_directory, get_user_data_directory, open_data_file, write_atomically
from error_ledger.utils.git_roots import Checkout, find_checkout, iter_ancestors
from error_ledger.utils.named_tuple import NamedTuple

LEDGER_NAME = "errors.jsonl"
_WORKSPACE_DIRECTORY = os.path.join("contexts", "runtime", "error_ledger")
_GITIGNORE = """\
# Git would delete the data files or report merge conflicts in them. Share them with `error-ledger sync`.
*
!.gitignore
!config.toml
"""


class Location(NamedTuple):
    path: str
    # The backups' directory: under .git, else the ledger's own. None for a ledger outside the default locations.
    backup_directory: str | None = None
    # True if found by searching parent directories, where a cloned repository may have created it.
    discovered: bool = False

    @property
    def directory(self) -> str:
        return os.path.dirname(self.path)

    @property
    def workspace(self) -> str | None:
        """The directory that contains `contexts/`, or None if this is not a workspace ledger."""
        suffix = os.sep + _WORKSPACE_DIRECTORY
        return (self.directory.removesuffix(suffix) or os.sep) if self.directory.endswith(suffix) else None

    def get_sibling(self, name: str) -> Location:
        return self._replace(path=os.path.join(self.directory, name))


def locate_ledger(
    path: str | os.PathLike[str] | None = None, *, cwd: str | None = None, trusted_only: bool = False
) -> Location:
    """Return `path`, else ERROR_LEDGER_PATH, else the nearest workspace ledger, else the user's personal ledger."""
    if path == "":
        raise InvalidInput("The ledger's path is empty. Pass a path, or omit it.")
    with translate_os_errors("find the ledger"):
        if explicit_path := path or os.environ.get("ERROR_LEDGER_PATH"):
            return _get_explicit_location(os.path.expanduser(explicit_path))
        for location in _iter_workspace_locations(os.path.realpath(cwd or os.getcwd())):
            if not trusted_only or is_trusted(location):
                return location
        return Location(os.path.join(get_user_data_directory(), LEDGER_NAME), get_user_data_directory())


def get_workspace_location(directory: str) -> Location:
    """Return the location of `directory`'s workspace ledger. A linked worktree uses the main checkout's."""
    directory = os.path.realpath(directory)
    return _build_workspace_location(directory, find_checkout(directory))


def create_ledger_directory(location: Location) -> None:
    create_directory(location.directory)
    ignore_file = os.path.join(location.directory, ".gitignore")
    if location.workspace and not os.path.lexists(ignore_file):
        with write_atomically(ignore_file, mode=0o666) as file:
            file.write(_GITIGNORE.encode())


def is_trusted(location: Location) -> bool:
    return not location.discovered or os.path.exists(_get_trust_marker_path(location))


def mark_trusted(location: Location) -> None:
    """Allow hooks and the MCP server to use a workspace ledger. The marker is stored outside any repository."""
    marker = _get_trust_marker_path(location)
    with translate_os_errors(f"write {marker}"):
        create_directory(get_user_data_directory())
        create_directory(os.path.dirname(marker))
        with open(marker, "wb", opener=open_data_file) as file:
            file.write(os.fsencode(location.directory) + b"\n")


def _get_trust_marker_path(location: Location) -> str:
    return os.path.join(get_user_data_directory(), "trusted", compute_digest(os.fsencode(location.directory)))


def _get_explicit_location(path: str) -> Location:
    if os.path.isdir(path) or path.endswith(("/", os.sep)):
        path = os.path.join(path, LEDGER_NAME)
    location = Location(os.path.realpath(path))
    if location.workspace and (default := get_workspace_location(location.workspace)).directory == location.directory:
        return location._replace(backup_directory=default.backup_directory)
    if location.directory == os.path.realpath(get_user_data_directory()):
        return location._replace(backup_directory=location.directory)
    return location


def _iter_workspace_locations(start: str) -> Iterator[Location]:
    checkout = find_checkout(start)
    for directory in iter_ancestors(start):
        location = _build_workspace_location(directory, checkout)
        # After `git clean -fdx`, only the backup directory may exist.
        candidates = (location.directory, os.path.join(directory, _WORKSPACE_DIRECTORY), location.backup_directory)
        if any(candidate and os.path.isdir(candidate) for candidate in candidates):
            yield location
        if checkout and directory == checkout.root:
            if checkout.main_root != directory:
                yield from _iter_workspace_locations(os.path.dirname(checkout.main_root))
            checkout = find_checkout(os.path.dirname(directory))


def _build_workspace_location(directory: str, checkout: Checkout | None) -> Location:
    backup_directory = os.path.join(directory, _WORKSPACE_DIRECTORY)
    if checkout:
        relative_path = os.path.relpath(directory, checkout.root)
        backup_directory = os.path.normpath(
            os.path.join(checkout.common_directory, "error-ledger", relative_path, _WORKSPACE_DIRECTORY)
        )
        directory = checkout.map_to_main_checkout(directory)
    return Location(os.path.join(directory, _WORKSPACE_DIRECTORY, LEDGER_NAME), backup_directory, discovered=True)
