"""Gemini CLI's error reports. It writes a failed request's error to the temporary directory, not to the chat file."""

import os
import stat
import tempfile
from datetime import timedelta
from pathlib import Path

import orjson

from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS, get_content_text
from error_ledger.utils.timestamps import format_timestamp, parse_timestamp

_REPORT_PREFIX = "gemini-client-error-Turn.run-sendMessageStream-"
_MAX_REPORT_BYTES = 32 * 1024 * 1024
# The report is written shortly after the request is removed from the chat file.
_MAX_REPORT_DELAY = timedelta(seconds=2)


def find_reported_error(since: str, prompt: str, *, until: str) -> str:
    """Return the error message reported between `since` and `until` for a request that ended in `prompt`, or ""."""
    until = format_timestamp(parse_timestamp(until) + _MAX_REPORT_DELAY)
    earliest, latest = (ts.replace(":", "-").replace(".", "-") for ts in (since, until))
    for path in sorted(Path(tempfile.gettempdir()).glob(f"{_REPORT_PREFIX}*.json"), reverse=True):
        if earliest <= path.stem.removeprefix(_REPORT_PREFIX) <= latest:
            try:
                if message := _read_report_message(path, prompt):
                    return message
            except (OSError, *ROW_SHAPE_ERRORS):
                continue
    return ""


def _read_report_message(path: Path, prompt: str) -> str:
    file_status = path.lstat()
    # The temporary directory is world-writable.
    is_owned_by_user = not hasattr(os, "getuid") or file_status.st_uid == os.getuid()
    if not (is_owned_by_user and stat.S_ISREG(file_status.st_mode) and file_status.st_size <= _MAX_REPORT_BYTES):
        return ""
    report = orjson.loads(path.read_bytes())
    request_texts = [get_content_text(message.get("parts")) for message in report["context"][-2:]]
    return str(report["error"]["message"]) if any(prompt in text for text in request_texts) else ""
