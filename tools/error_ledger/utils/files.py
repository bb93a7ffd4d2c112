"""Create files and directories with the right owner and mode, and replace files atomically.

New data is private to its owner, except in a setgid, group-writable directory, where the group shares it.
What root creates belongs to the owner of the parent directory, so that `sudo` does not lock that user out.

The hook imports this module, so it imports neither pathlib nor tempfile.
"""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_SHARED_DIRECTORY_BITS = stat.S_ISGID | stat.S_IWGRP
_GROUP_READ_WRITE = stat.S_IRGRP | stat.S_IWGRP

if sys.platform == "win32":
    _OPEN_FLAGS = os.O_BINARY
else:
    import fcntl

    _OPEN_FLAGS = os.O_NOFOLLOW


def open_data_file(path: str, flags: int, mode: int = 0o600) -> int:
    """Open `path` without following a symbolic link, and set the owner and mode of a new file. An `opener`."""
    flags |= _OPEN_FLAGS
    if not flags & os.O_CREAT:
        return os.open(path, flags)
    # Only O_EXCL proves that the file is new. An existing file keeps its owner and mode.
    while True:
        if not flags & os.O_EXCL:
            with suppress(FileNotFoundError):
                return os.open(path, flags & ~os.O_CREAT)
        try:
            descriptor = os.open(path, flags | os.O_EXCL, mode)
        except FileExistsError:
            if flags & os.O_EXCL:
                raise
        else:
            _inherit_permissions(descriptor, path, _GROUP_READ_WRITE)
            return descriptor


def create_directory(path: str, mode: int = 0o700) -> None:
    """Create `path` with `mode` unless it exists. Missing parents get the umask's mode, as with `os.makedirs`."""
    path = os.path.abspath(path)
    if os.path.isdir(path):
        return
    if (parent := os.path.dirname(path)) != path and not os.path.exists(parent):
        create_directory(parent, 0o777)
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
        return
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            _inherit_permissions(descriptor, path, stat.S_IRWXG | stat.S_ISGID)
        finally:
            os.close(descriptor)


@contextmanager
def write_atomically(
    path: str, *, mode: int = 0o600, preserve_permissions: bool = True, temporary_path: str | None = None
) -> Iterator[BinaryIO]:
    """Yield a temporary file that is fsynced and renamed to `path` on exit, or deleted after an exception.

    A new file gets `mode`. With `preserve_permissions`, a replaced file keeps its owner, group and mode. A symbolic
    link at `path` is replaced, not followed. A caller that holds a lock can pass a fixed `temporary_path`, so that
    the next write removes the file that a killed process left.
    """
    directory, name = os.path.split(path)
    if temporary_path is None:
        temporary_path = os.path.join(directory, f".{name[:50]}.{os.urandom(6).hex()}")
    else:
        remove_file(temporary_path)
    previous = _stat_regular_file(path) if preserve_permissions else None
    descriptor = open_data_file(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if previous else mode)
    try:
        with open(descriptor, "wb") as file:
            if previous:
                copy_permissions(previous, descriptor)
            yield file
            file.flush()
            fsync_file(descriptor)
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise
    fsync_directory(directory or os.curdir)


def copy_permissions(source: os.stat_result, descriptor: int) -> None:
    """Give the open file the owner, group and mode of `source`, as far as this user and the file system allow."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.fchown(descriptor, source.st_uid if os.geteuid() == 0 else -1, source.st_gid)
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(source.st_mode))


def is_special_file(path: str) -> bool:
    """Return whether `path` exists and is not a regular file. One stat, so a concurrent delete cannot give True."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return False


def is_root_in_user_directory(path: str) -> bool:
    """Return whether this process runs as root and another user owns the directory `path`."""
    return sys.platform != "win32" and os.geteuid() == 0 and os.stat(path).st_uid != 0


def get_file_size(path: str) -> int:
    """Return the size of `path` in bytes, or 0 if it does not exist."""
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0


def remove_file(path: str) -> None:
    """Delete `path` if it exists."""
    with suppress(FileNotFoundError):
        os.unlink(path)


def fsync_file(descriptor: int) -> None:
    """Flush the open file to permanent storage."""
    if sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC"):
        # On macOS, fsync does not flush the drive's cache. Network file systems reject F_FULLFSYNC.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def fsync_directory(path: str) -> None:
    """Make a creation or rename in `path` durable, unless the directory is unreadable or does not support fsync."""
    if sys.platform != "win32":
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                fsync_file(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EINVAL):
                raise


def _stat_regular_file(path: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode):
            return status
    return None


def _inherit_permissions(descriptor: int, path: str, shared_mode_bits: int) -> None:
    """Apply the module's rules to the new file or directory `path`, which is open as `descriptor`."""
    if sys.platform != "win32":
        # FAT, root-squashed NFS and user namespaces reject these calls, which must not fail the write.
        with suppress(OSError):
            parent = os.stat(os.path.dirname(path) or os.curdir)
            if parent.st_mode & _SHARED_DIRECTORY_BITS == _SHARED_DIRECTORY_BITS:
                os.fchmod(descriptor, stat.S_IMODE(os.fstat(descriptor).st_mode) | shared_mode_bits)
            if os.geteuid() == 0 and parent.st_uid != 0:
                os.fchown(descriptor, parent.st_uid, parent.st_gid)


def get_user_data_directory() -> str:
    return _get_user_directory("~/Library/Application Support", "XDG_DATA_HOME", "~/.local/share")


def get_user_cache_directory() -> str:
    return _get_user_directory("~/Library/Caches", "XDG_CACHE_HOME", "~/.cache")


def _get_user_directory(macos_base: str, xdg_variable: str, xdg_default: str) -> str:
    """Return this tool's directory under the platform's base. platformdirs would add 8 ms to the hook's start-up."""
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = macos_base
    else:
        base = os.environ.get(xdg_variable) or xdg_default
    return os.path.join(os.path.expanduser(base), "error-ledger")


def get_file_signature(status: os.stat_result) -> str:
    """Return a token that changes whenever the file does. Unlike mtime, ctime cannot be reset (except on Windows)."""
    return f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}:{status.st_mtime_ns}"


def is_same_file(path: str, descriptor: int) -> bool:
    """Return whether `path` still refers to the file that is open as `descriptor`."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    except FileNotFoundError:
        return False
