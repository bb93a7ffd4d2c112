"""Hook state in the user's data directory: markers that deduplicate messages, build locks and the error log."""

import os
import time
from contextlib import suppress

from error_ledger.core.ids import compute_text_digest
from error_ledger.exceptions import LedgerError
from error_ledger.utils.files import create_directory, get_user_data_directory, open_data_file
from error_ledger.utils.text import MAX_INPUT_BYTES, format_single_line, replace_surrogates, truncate_middle
from error_ledger.utils.timestamps import get_current_timestamp

# These three names are persisted under `hooks/`.
_MARKER_DIRECTORY_NAME = "told"
_BUILD_LOCK_DIRECTORY_NAME = "builds"
_LOG_FILE_NAME = "faults.log"
_MAX_LOG_BYTES = 64 * 1024
_MAX_RECENT_ERROR_COUNT = 10
_MARKER_TTL_SECONDS = 30 * 86400


def get_state_path(name: str) -> str:
    return os.path.join(get_user_data_directory(), "hooks", name)


def create_state_directory(name: str = "") -> str:
    create_directory(get_user_data_directory())
    create_directory(directory := get_state_path(name))
    return directory


def create_build_lock_directory() -> str:
    return create_state_directory(_BUILD_LOCK_DIRECTORY_NAME)


def hash_key(*key_parts: str) -> str:
    return compute_text_digest(*key_parts)


def _get_marker_path(*key_parts: str) -> str:
    return os.path.join(get_state_path(_MARKER_DIRECTORY_NAME), hash_key(*key_parts))


def claim_marker(*key_parts: str) -> bool:
    """Return True exactly once for each key, even across concurrent hooks.

    If the marker cannot be written, return True every time: a repeated message is better than none.
    """
    path = _get_marker_path(*key_parts)
    try:
        create_state_directory(_MARKER_DIRECTORY_NAME)
        os.close(open_data_file(path, os.O_CREAT | os.O_EXCL))
    except OSError:
        return not os.path.exists(path)
    return True


def write_marker(value: str, *key_parts: str) -> None:
    """Store `value` for `read_marker`, replacing an earlier one. A failure to write is ignored."""
    with suppress(OSError):
        create_state_directory(_MARKER_DIRECTORY_NAME)
        with open(_get_marker_path(*key_parts), "w", encoding="utf-8", opener=open_data_file) as file:
            file.write(value)


def read_marker(*key_parts: str) -> str | None:
    with (
        suppress(OSError),
        open(_get_marker_path(*key_parts), encoding="utf-8", errors="replace", opener=open_data_file) as file,
    ):
        return file.read()
    return None


def defer_error(error_id: str, *key_parts: str) -> None:
    """Store `error_id` for `pop_deferred_error`, replacing an earlier one. No ledger text is copied to the file."""
    write_marker(error_id, "deferred", *key_parts)


def pop_deferred_error(*key_parts: str) -> str | None:
    error_id = read_marker("deferred", *key_parts)
    try:
        os.unlink(_get_marker_path("deferred", *key_parts))
    except OSError:
        return None
    return error_id


def delete_expired_markers() -> None:
    """Delete markers by age. They outlive their session, because a resumed session still has the messages."""
    with suppress(OSError), os.scandir(get_state_path(_MARKER_DIRECTORY_NAME)) as markers:
        for marker in markers:
            # A concurrent hook may delete the same file.
            with suppress(FileNotFoundError):
                if time.time() - marker.stat().st_mtime > _MARKER_TTL_SECONDS:
                    os.unlink(marker.path)


def log_hook_error(client: str, error: BaseException | str) -> None:
    """Append one redacted line to the error log, and rotate the log when it exceeds _MAX_LOG_BYTES."""
    # The session-end hook imports this module, and needs neither of these unless it fails.
    from traceback import extract_tb  # noqa: PLC0415

    from error_ledger.ledger import Ledger  # noqa: PLC0415

    message = str(error)
    if isinstance(error, BaseException) and not isinstance(error, LedgerError | ValueError | OSError):
        frames = extract_tb(error.__traceback__)
        location = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
        message = f"{type(error).__name__}{location}: {message}"
    message = Ledger.sanitize_text(truncate_middle(replace_surrogates(f"{client or '-'} {message}"), MAX_INPUT_BYTES))
    line = format_single_line(f"{get_current_timestamp()[:19]}Z {message}", 500)
    with suppress(OSError):
        path = os.path.join(create_state_directory(), _LOG_FILE_NAME)
        with suppress(FileNotFoundError):
            if os.path.getsize(path) > _MAX_LOG_BYTES:
                os.replace(path, f"{path}.old")
        with open(path, "a", encoding="utf-8", opener=open_data_file) as log:
            log.write(line + "\n")


def get_recent_hook_errors() -> list[str]:
    """Return the latest log line of each of the most recent distinct errors, oldest first."""
    line_by_message: dict[str, str] = {}
    for name in (f"{_LOG_FILE_NAME}.old", _LOG_FILE_NAME):
        with suppress(OSError), open(get_state_path(name), encoding="utf-8", errors="replace") as log:
            line_by_message |= {line.partition(" ")[2]: line.rstrip() for line in log}
    return sorted(line_by_message.values())[-_MAX_RECENT_ERROR_COUNT:]
