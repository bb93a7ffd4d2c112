"""A record of what was empty in a settings file before installation, so that uninstalling preserves it.

A manifest contains no settings: only the key paths of empty sections, and the text of a blank file.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from error_ledger.agents.hooks.state import create_state_directory, get_state_path
from error_ledger.agents.install.jsonc import KeyPath
from error_ledger.core.ids import compute_digest
from error_ledger.utils.files import write_atomically

_STATE_DIRECTORY_NAME = "installed"


@dataclass
class InstallManifest:
    empty_key_paths: set[KeyPath] = field(default_factory=set)
    blank_file: str | None = None


def load_manifest(settings_path: Path) -> InstallManifest:
    try:
        key_paths, blank_file = json.loads(_get_manifest_path(settings_path).read_bytes())
        return InstallManifest(set(map(tuple, key_paths)), blank_file)
    except OSError, ValueError, TypeError:
        return InstallManifest()


def save_manifest(settings_path: Path, manifest: InstallManifest) -> None:
    """Write or delete the manifest. Errors are ignored: without it, uninstalling only removes empty sections too."""
    with suppress(OSError):
        if manifest == InstallManifest():
            _get_manifest_path(settings_path).unlink(missing_ok=True)
        else:
            create_state_directory(_STATE_DIRECTORY_NAME)
            with write_atomically(str(_get_manifest_path(settings_path))) as file:
                file.write(json.dumps([list(manifest.empty_key_paths), manifest.blank_file]).encode())


def _get_manifest_path(settings_path: Path) -> Path:
    return Path(get_state_path(_STATE_DIRECTORY_NAME), compute_digest(os.fsencode(settings_path)))
