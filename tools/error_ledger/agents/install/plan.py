"""Planning of all file changes before any write, and atomic replacement of each file."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tomlkit.exceptions import TOMLKitError

from error_ledger.agents.install.components import InstallComponent
from error_ledger.agents.install.manifest import InstallManifest, load_manifest, save_manifest
from error_ledger.core.entries import JsonObject
from error_ledger.exceptions import InvalidInput, StorageError
from error_ledger.utils.files import create_directory, write_atomically

type FileAction = Literal["keep", "create", "update", "delete"]

_BOM = "\ufeff"
_MAX_SETTINGS_BYTES = 64 * 1024 * 1024


@dataclass
class FileChange:
    """A planned change to one file. A text of None means that the file does not exist."""

    path: Path
    before: str | None
    after: str | None
    labels: list[str] = field(default_factory=list)
    # Saved after the change is applied.
    manifest: InstallManifest = field(default_factory=InstallManifest)

    @property
    def action(self) -> FileAction:
        if self.after == self.before:
            return "keep"
        return "create" if self.before is None else "delete" if self.after is None else "update"

    def as_json(self) -> JsonObject:
        return {"path": str(self.path), "action": self.action, "holds": self.labels}


def plan_changes(components: Iterable[InstallComponent], *, remove: bool = False) -> list[FileChange]:
    """Return the changes that add `components`, or remove them if `remove` is true. Write nothing."""
    changes: dict[Path, FileChange] = {}
    for component in components:
        try:
            if component.path not in changes:
                text = _read_text(component.path)
                changes[component.path] = FileChange(component.path, text, text)
                if text is not None and not remove:
                    changes[component.path].manifest = load_manifest(component.path)
            change = changes[component.path]
            change.after = _edit_text(component, change, remove)
        except (ValueError, RecursionError, TOMLKitError) as error:
            raise InvalidInput(
                f"{component.path} cannot be read as settings: {error}."
                " Nothing was changed; correct the file and try again."
            ) from None
        change.labels.append(component.label)
    return list(changes.values())


def apply_changes(changes: Iterable[FileChange]) -> None:
    for change in changes:
        if change.action == "keep":
            continue
        try:
            # A running client rewrites some of these files.
            if _read_text(change.path) != change.before:
                raise StorageError(f"{change.path} was modified by another process and was not written. Try again.")
            if change.after is not None:
                _write_text(change.path.resolve(), change.after)
            elif change.path.is_symlink():
                _write_text(change.path.resolve(), "{}\n" if ".json" in change.path.suffix else "")
            else:
                _delete_file(change.path)
            save_manifest(change.path, change.manifest)
        except OSError as error:
            raise StorageError(
                f"{change.path} could not be written: {error.strerror}. Correct that and try again."
            ) from None


def _read_text(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SETTINGS_BYTES + 1)
        if len(data) > _MAX_SETTINGS_BYTES:
            raise ValueError(f"it is over the limit of {_MAX_SETTINGS_BYTES >> 20} MB")
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except FileNotFoundError:
        # Following a dangling symlink would let an untrusted repository choose where a file is created.
        if path.is_symlink():
            raise ValueError("it is a symbolic link to a file that does not exist") from None
        return None
    except OSError as error:
        raise StorageError(f"{path} could not be read: {error.strerror}. Nothing was changed.") from None


def _edit_text(component: InstallComponent, change: FileChange, remove: bool) -> str | None:
    """Apply `component` to the normalized text, then restore the file's byte order mark and line endings."""
    if (original := change.after) is None:
        return None if remove else component.add_to_text(None)
    line_ending = "\r\n" if 0 < original.count("\r\n") == original.count("\n") else "\n"
    normalized = original.removeprefix(_BOM).replace(line_ending, "\n")
    manifest = load_manifest(component.path) if remove else change.manifest
    edited = (
        component.remove_from_text(normalized, manifest.empty_key_paths)
        if remove
        else component.add_to_text(normalized)
    )
    if edited == normalized:
        return original
    if edited is None:
        return manifest.blank_file
    if not remove:
        manifest.empty_key_paths.update(component.find_empty_key_paths(normalized))
        if not normalized.strip("{} \t\r\n"):
            manifest.blank_file = original
    bom = _BOM if original.startswith(_BOM) else ""
    return bom + edited.replace("\n", line_ending)


def _write_text(path: Path, text: str) -> None:
    create_directory(str(path.parent), 0o777)
    with write_atomically(str(path), mode=0o666) as file:
        file.write(text.encode())


def _delete_file(path: Path) -> None:
    """Delete `path`, and the directories that installation creates for it if they are now empty."""
    path.unlink()
    with suppress(OSError):
        for directory in path.parents:
            if directory.name not in ("error-ledger", "skills", "agents", "plugins"):
                if directory.name in (".claude", ".codex", ".opencode", ".gemini", ".kimi-code", ".agents"):
                    directory.rmdir()
                break
            directory.rmdir()
