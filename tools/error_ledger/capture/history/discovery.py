"""Discovery of the scan sources under a path, by file content."""

import os
import sqlite3
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from error_ledger.capture.analysis.transcript import COMPRESSED_SUFFIX
from error_ledger.capture.history import agent_teams, opencode_db
from error_ledger.capture.history.source import ScanSource, create_file_source
from error_ledger.capture.history.transcripts import read_transcript

_IGNORED_DIRECTORIES = frozenset({".git", "node_modules", ".venv", "__pycache__"})
# Credential files that clients keep beside their history. They are never opened.
_CREDENTIAL_FILES = frozenset({"auth.json", ".credentials.json", "oauth_creds.json", "mcp-auth.json", "credentials"})


class SourceFinder:
    def __init__(self) -> None:
        self.read_errors: list[str] = []
        self._visited_directories: set[str] = set()

    def find_sources(self, path: str) -> Iterator[ScanSource]:
        """Yield the sources under `path`. A session precedes its sub-agents, which are read with it."""
        if not Path(path).is_dir():
            yield from self._collect_sources(self._find_file_sources, path, is_explicit=True)
            return
        for directory, subdirectories, file_names in os.walk(path, onerror=self._add_os_error, followlinks=True):
            # A symbolic link may form a cycle, or lead to a directory that was already searched.
            if (real_path := os.path.realpath(directory)) in self._visited_directories:
                subdirectories.clear()
                continue
            self._visited_directories.add(real_path)
            if agent_teams.TEAM_MARKER_FILES.intersection(subdirectories + file_names):
                subdirectories.clear()
                yield from self._collect_sources(lambda team, _: [agent_teams.create_team_source(team)], directory)
                continue
            # Kimi Code stores the main agent's log in `main`, a sibling of the sub-agent directories.
            subdirectories[:] = sorted(
                set(subdirectories) - _IGNORED_DIRECTORIES - _CREDENTIAL_FILES, key=lambda name: (name != "main", name)
            )
            for name in sorted(set(file_names) - _CREDENTIAL_FILES):
                yield from self._collect_sources(self._find_file_sources, os.path.join(directory, name))

    def _find_file_sources(self, path: str, is_explicit: bool) -> list[ScanSource]:
        if not Path(path).is_file():
            if not Path(path).exists() and Path(path).is_symlink():
                self.read_errors.append(f"{path}: a symbolic link whose target does not exist")
            elif is_explicit:
                self.read_errors.append(f"{path}: not a regular file")
            return []
        if team := agent_teams.get_team_directory(path):
            return [agent_teams.create_team_source(team)]
        if not path.endswith((".jsonl", COMPRESSED_SUFFIX)):
            with Path(path).open("rb") as file:
                header = file.read(64)
            if header.startswith(b"SQLite format 3\0") or Path(path).name == "opencode.db":
                return self._find_database_sources(path, is_explicit)
            if not (is_explicit or header.lstrip(BOM_UTF8 + b" \t\r\n").startswith((b"{", b"[{"))):
                return []
        return [create_file_source(path, [path], partial(read_transcript, path))]

    def _find_database_sources(self, path: str, is_explicit: bool) -> list[ScanSource]:
        try:
            return opencode_db.list_session_sources(path)
        except (sqlite3.Error, TypeError) as error:
            if is_explicit or Path(path).name.startswith("opencode"):
                self.read_errors.append(f"{path}: not a valid OpenCode database ({error})")
            return []

    def _collect_sources(
        self, find_sources: Callable[[str, bool], list[ScanSource]], path: str, is_explicit: bool = False
    ) -> list[ScanSource]:
        try:
            return find_sources(path, is_explicit)
        except OSError as error:
            self._add_os_error(error)
            return []

    def _add_os_error(self, error: OSError) -> None:
        self.read_errors.append(f"{error.filename}: {error.strerror}")
