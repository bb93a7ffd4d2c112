"""The backup of a data file. Its lines are restored after the file is deleted, truncated or replaced."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from error_ledger.core.entries import JsonObject
from error_ledger.core.jsonl import get_line_identity, parse_object, split_lines
from error_ledger.store.location import Location
from error_ledger.store.lock import FileLock
from error_ledger.utils.files import create_directory, get_file_size, open_data_file, remove_file, write_atomically

_BLOCK_BYTES = 1024 * 1024
_MASK_PATTERN = rb"(?i)[\[<]?(?:redacted|removed|masked|hidden)[\]>]?|x{3,}|\*{3,}|#{3,}"


class LedgerBackup:
    """A byte-for-byte copy. Its change token has the data file's epoch, so comparing the two reads neither file.

    Change it only under the writers' lock.
    """

    def __init__(self, location: Location) -> None:
        assert location.backup_directory
        self._original_path = location.path
        self._original_lock = FileLock(location.path)
        self._adjacent_path = location.path + ".backup"
        self.path = os.path.join(location.backup_directory, os.path.basename(location.path))
        if self.path == location.path:
            self.path = self._adjacent_path
        self._lock = FileLock(self.path)

    @contextmanager
    def hold_lock(self, timeout: float) -> Iterator[None]:
        """Exclude other writers even if `git clean` deletes the data file's lock while it is held."""
        with ExitStack() as stack:
            # A sandbox may keep .git read-only, and that must not stop a write.
            with suppress(OSError):
                create_directory(os.path.dirname(self.path))
                stack.enter_context(self._lock.acquire(timeout))
            yield

    def is_current(self) -> bool:
        """Return whether there is nothing to restore and nothing that this process can back up."""
        original, copy = _stat_if_readable(self._original_path), _stat_if_readable(self.path)
        if original is None:
            return copy is None
        if (epoch := self._original_lock.read_epoch(original)) is None:
            return False
        if copy and copy.st_size == original.st_size and self._lock.read_epoch(copy) == epoch:
            return True
        # The command that wrote the change token has restored the lines. A read-only backup is updated later.
        return not os.access(self._lock.path, os.W_OK) and not _can_create_file(self._lock.path)

    def is_larger_than_original(self) -> bool:
        return get_file_size(self.path) > get_file_size(self._original_path)

    def is_prefix_of_original(self) -> bool:
        """Return whether the data file starts with the backup's bytes. A missing backup counts as empty."""
        if _stat_if_readable(self.path) is None:
            return True
        with open(self.path, "rb", opener=open_data_file) as copy, open(self._original_path, "rb") as original:
            return all(block == original.read(len(block)) for block in iter(lambda: copy.read(_BLOCK_BYTES), b""))

    def find_reverted_purges(self) -> set[str]:
        """Return the error ids whose purge line is in the backup and not in the data file."""
        return _read_purged_ids(self.path) - _read_purged_ids(self._original_path)

    def find_reverted_redactions(self) -> dict[bytes, bytes]:
        """Map each line of the data file to its backup, where the backup is the same line with some text masked."""
        masked_lines = {
            _get_edit_key(line) or get_line_identity(line): (raw, line)
            for raw, line in _iter_objects(self.path)
            if re.search(_MASK_PATTERN, raw)
        }
        replacements = {}
        for raw, line in _iter_objects(self._original_path) if masked_lines else ():
            masked_raw, masked_line = masked_lines.get(_get_edit_key(line) or get_line_identity(line), (raw, line))
            if masked_raw != raw and _is_masked_copy(masked_line, line):
                replacements[raw] = masked_raw
        if not replacements or any(self.iter_missing_lines()):
            return replacements
        # The file is not older, so the user may have replaced a false positive's marker with the real text.
        return {
            raw: masked_raw
            for raw, masked_raw in replacements.items()
            if masked_raw.count(b"[REDACTED]") <= raw.count(b"[REDACTED]")
        }

    def iter_missing_lines(self) -> Iterator[bytes]:
        """Yield the backup's lines that the data file lacks, except edited lines and those of purged errors."""
        if not get_file_size(self._original_path):
            with open(self.path, "rb", opener=open_data_file) as copy:
                yield from copy
            return
        present_lines = {get_line_identity(line): _get_edit_key(line) for _, line in _iter_objects(self._original_path)}
        backed_up_ids = {get_line_identity(line) for _, line in _iter_objects(self.path)}
        edit_counts = Counter(
            edit_key for line_id, edit_key in present_lines.items() if edit_key and line_id not in backed_up_ids
        )
        purged_ids = _read_purged_ids(self._original_path) | _read_purged_ids(self.path)
        for raw, line in _iter_objects(self.path):
            if get_line_identity(line) in present_lines or is_purged_line(line, purged_ids):
                continue
            present_lines[get_line_identity(line)] = edit_key = _get_edit_key(line)
            if edit_key and edit_counts[edit_key]:
                edit_counts[edit_key] -= 1
            else:
                yield raw if raw.endswith(b"\n") else raw + b"\n"

    def copy_original(self, *, epoch: str | None = None, minimum_size: int = 0) -> None:
        """Replace the backup with a copy of the data file.

        Raise OSError and keep the backup if the file's epoch is not `epoch` or it is smaller than `minimum_size`.
        """
        with (
            open(self._original_path, "rb", opener=open_data_file) as original,
            write_atomically(self.path, temporary_path=self.path + ".new") as copy,
        ):
            copy.writelines(iter(lambda: original.read(_BLOCK_BYTES), b""))
            current_epoch = self._original_lock.read_epoch(os.fstat(original.fileno()))
            if copy.tell() < minimum_size or (epoch and current_epoch != epoch):
                raise OSError(f"{self._original_path} changed while it was copied")
        self._lock.write_change_token(os.stat(self.path), current_epoch)
        if self.path != self._adjacent_path:
            # This backup predates `git init`, and a purge would not rewrite it.
            remove_file(self._adjacent_path)

    def append_data(self, data: bytes, epoch: str | None) -> None:
        """Append the `data` that the data file received in `epoch`. A failure here does not fail that write."""
        with suppress(OSError), open(self.path, "ab", opener=open_data_file) as copy:
            status, original = os.fstat(copy.fileno()), _stat_if_readable(self._original_path)
            if original and os.path.samestat(status, original):
                return
            is_current = epoch is not None and self._lock.read_epoch(status) == epoch
            # An outdated backup may end in a truncated line.
            copy.write(data if is_current or not status.st_size else b"\n" + data)
            copy.flush()
            if is_current:
                self._lock.write_change_token(os.fstat(copy.fileno()), epoch)


def is_purged_line(line: object, purge_keys: set[str]) -> bool:
    """Return whether a purge of `purge_keys` removes the parsed `line`."""
    from error_ledger.store.purge_match import get_purge_key  # noqa: PLC0415 (hook start-up)

    return isinstance(line, dict) and get_purge_key(line) in purge_keys


def _is_masked_copy(masked_line: JsonObject, original_line: JsonObject) -> bool:
    """Return whether `masked_line` has more masks than `original_line`, and equals it outside them."""
    masked, original = (ascii(sorted(line.items())).encode() for line in (masked_line, original_line))
    parts = re.split(_MASK_PATTERN, masked)
    if len(parts) <= len(re.split(_MASK_PATTERN, original)) or not original.startswith(parts[0]):
        return False
    offset = len(parts[0])
    for part in parts[1:-1]:
        if (offset := original.find(part, offset)) < 0:
            return False
        offset += len(part)
    return original.endswith(parts[-1], offset)


def _get_edit_key(line: JsonObject) -> str | None:
    """Return the fields that identify a line after its text is edited, or None if its `line_id` does."""
    return None if line.get("line_id") else repr((line.get("kind", "error"), line.get("error_id"), line.get("ts")))


def _can_create_file(path: str) -> bool:
    """Return whether `path` is absent and its nearest existing ancestor is writable."""
    if os.path.lexists(path):
        return False
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK)


def _read_purged_ids(path: str) -> set[str]:
    return {
        str(line.get("error_id"))
        for _, line in _iter_objects(path, substring=b'"purge"')
        if line.get("kind") == "purge"
    }


def _stat_if_readable(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError, PermissionError:
        return None


def _iter_objects(path: str, substring: bytes = b"") -> Iterator[tuple[bytes, JsonObject]]:
    with suppress(FileNotFoundError), open(path, "rb", opener=open_data_file) as stream:
        for _, _, raw in split_lines(stream, 0, os.fstat(stream.fileno()).st_size):
            if substring in raw and isinstance(line := parse_object(raw), dict):
                yield raw, line
