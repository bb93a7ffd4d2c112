"""Locations of the clients' session history."""

import contextlib
import glob
import os
import re
from pathlib import Path

from error_ledger.clients.json_rows import parse_row
from error_ledger.clients.specs import CLAUDE, CLIENT_SPECS, GEMINI, OPENCODE, ClientSpec

_MAX_PROJECT_NAME_LENGTH = 200


def get_default_history_paths() -> list[str]:
    """Return the existing history directories and databases of all clients."""
    directories = [
        path
        for spec in CLIENT_SPECS.values()
        for pattern in spec.history_patterns
        for path in _find_client_paths(spec, pattern)
    ]
    return directories + find_opencode_databases()


def find_transcripts(client: str, cwd: str) -> list[str]:
    """Return the Claude Code or Gemini CLI transcripts that may belong to a session that ran in `cwd`."""
    if client == CLAUDE.name:
        # Claude Code replaces each UTF-16 code unit, and truncates a long name before it appends a hash.
        name = re.sub(r"[^A-Za-z0-9]", lambda match: "--" if match[0] > "\uffff" else "-", cwd)
        pattern = name if len(name) <= _MAX_PROJECT_NAME_LENGTH else name[:_MAX_PROJECT_NAME_LENGTH] + "-*"
        return _find_client_paths(CLAUDE, "projects", pattern, "*.jsonl")
    patterns = GEMINI.history_patterns if client == GEMINI.name else ()
    return [path for pattern in patterns for path in _find_client_paths(GEMINI, pattern, "*.jsonl")]


def find_opencode_databases() -> list[str]:
    # OPENCODE_DB is absolute, or relative to the data directory.
    configured_paths = (
        _find_client_paths(OPENCODE, glob.escape(name)) if (name := os.environ.get("OPENCODE_DB")) else []
    )
    return list(dict.fromkeys(configured_paths + _find_client_paths(OPENCODE, "opencode*.db")))


def get_running_claude_sessions() -> set[str]:
    """Return the ids of running Claude Code sessions. A session that waits for input can be idle for hours."""
    session_ids = set()
    for path in _find_client_paths(CLAUDE, "sessions", "*.json"):
        with contextlib.suppress(OSError, LookupError, TypeError, OverflowError), Path(path).open("rb") as file:
            session = parse_row(file.read(65536))
            if os.name == "posix":
                os.kill(session["pid"], 0)  # signal 0 only tests whether the process exists
            session_ids.add(str(session["sessionId"]))
    return session_ids


def _find_client_paths(spec: ClientSpec, *pattern: str) -> list[str]:
    # Normalized first, since a pattern that starts with ".." must match even if the data directory is missing.
    return sorted(
        glob.glob(os.path.normpath(os.path.join(glob.escape(os.path.abspath(spec.get_data_directory())), *pattern)))
    )


def find_matching_paths(directory: str | Path, *pattern: str) -> list[str]:
    """Return the sorted paths that match `pattern`, which is absolute or relative to `directory`.

    Unlike in `Path.glob`, `*` does not match hidden files, such as the `._*` metadata files of macOS.
    """
    full_pattern = os.path.join(glob.escape(str(directory)), *pattern)
    # A directory can be named after an id from a transcript, and `glob` raises ValueError for NUL.
    return [] if "\0" in full_pattern else sorted(glob.glob(full_pattern))
