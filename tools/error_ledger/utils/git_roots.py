"""Find git working trees without running git. The hook imports this module, so it does not import pathlib."""

import os
from collections.abc import Iterator

from error_ledger.utils.named_tuple import NamedTuple


def iter_ancestors(directory: str) -> Iterator[str]:
    """Yield the absolute path `directory`, then each of its parents."""
    yield directory
    while directory != (directory := os.path.dirname(directory)):
        yield directory


def iter_git_roots(directory: str) -> Iterator[str]:
    """Yield each directory at or above the absolute path `directory` that contains `.git`, nearest first."""
    return (ancestor for ancestor in iter_ancestors(directory) if os.path.exists(os.path.join(ancestor, ".git")))


def find_git_root(directory: str) -> str | None:
    """Return the root of the working tree that contains the absolute path `directory`, or None."""
    return next(iter_git_roots(directory), None)


class Checkout(NamedTuple):
    root: str
    main_root: str
    common_directory: str

    def map_to_main_checkout(self, directory: str) -> str:
        return os.path.normpath(os.path.join(self.main_root, os.path.relpath(directory, self.root)))


def find_checkout(start: str) -> Checkout | None:
    for root in iter_git_roots(start):
        git_directory = os.path.join(root, ".git")
        if os.path.isfile(git_directory):
            git_directory = _read_git_pointer(git_directory)
        if not os.path.isfile(os.path.join(git_directory, "HEAD")):
            continue
        pointer = os.path.join(git_directory, "commondir")
        if not os.path.isfile(pointer):
            return Checkout(root, root, git_directory)
        common_directory = _read_git_pointer(pointer)
        # The worktrees of a bare repository have no main checkout, so they share a directory inside it.
        has_main = os.path.basename(common_directory) == ".git"
        return Checkout(root, os.path.dirname(common_directory) if has_main else common_directory, common_directory)
    return None


def _read_git_pointer(pointer_file: str) -> str:
    with open(pointer_file, "rb") as file:
        target = os.fsdecode(file.read(4096).removeprefix(b"gitdir:").strip(b" \r\n\0"))
    return os.path.realpath(os.path.join(os.path.dirname(pointer_file), target))
