"""Distinguish a ledger, even a corrupt one, from another file that was passed by mistake."""

import os
import re
from contextlib import suppress
from itertools import islice

from error_ledger.core.jsonl import ParseFailure, normalize_line, parse_object, split_lines
from error_ledger.exceptions import InvalidInput
from error_ledger.schema import MAX_LINE_BYTES
from error_ledger.store.json_lines import validate_json_lines
from error_ledger.store.location import LEDGER_NAME, Location
from error_ledger.store.lock import FileLock

_SAMPLE_LINES = 100
_SAMPLE_BYTES = 4 * MAX_LINE_BYTES
# A truncated object, a git conflict marker, or the NUL bytes that a crash leaves.
_CORRUPT_LINE_PATTERN = rb'(\xef\xbb\xbf)?(\{ ?"|\{\s*$|([<>|])\3{6}( |\s*$)|={7}\s*$|\x00+\s*$)'
# An empty file has only its name to identify it. This is a denylist, since `mktemp` generates arbitrary extensions.
_FOREIGN_NAME_PATTERN = (
    r"(?i)(?:.*\.(?:pyi?|typed|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|php|cs|[ch](?:pp)?|sh|sql|html|css|xml|md|rst|[ct]sv"
    r"|toml|ya?ml|ini|cfg|conf|env|lock|db|sqlite3?)|\.(?:\w*(?:keep|ignore|rc)|nojekyll)|(?:make|docker)file)"
)


def validate_ledger_format(location: Location) -> None:
    """Raise InvalidInput if `location.path` holds something other than a ledger."""
    with suppress(OSError):
        if os.path.isfile(location.path):
            validate_json_lines(location.path, required_key=b'"error_id"')
    # A default ledger is accepted whatever overwrote it, so that its backup is restored.
    if location.backup_directory and os.path.basename(location.path) == LEDGER_NAME:
        return
    # The read or write that follows reports an unreadable or special file.
    with suppress(OSError):
        if _is_empty_foreign_file(location.path):
            raise InvalidInput(
                f"{location.path} is not a ledger: it is empty, and its name is that of another file type."
                " It was not changed. Pass the path of a ledger, a directory or a new file."
            )
        if os.path.isfile(location.path) and not _is_ledger(location.path):
            raise InvalidInput(
                f"{location.path} is not a ledger: its lines are not JSON objects with an error_id."
                " It was not changed. Pass the path of a ledger, a directory or a new file."
            )


def _has_lock_file(path: str) -> bool:
    """Return whether `path` is already used as a ledger."""
    return os.path.exists(FileLock(path).path)


def _is_empty_foreign_file(path: str) -> bool:
    is_unused = os.path.isfile(path) and not os.path.getsize(path) and not _has_lock_file(path)
    return is_unused and bool(re.fullmatch(_FOREIGN_NAME_PATTERN, os.path.basename(path)))


def _is_ledger(path: str) -> bool:
    """Return True if the first line is a ledger line, or if the first lines have no majority of foreign ones."""
    ledger_line_count = foreign_line_count = 0
    with open(path, "rb") as stream:
        for offset, _, raw in islice(split_lines(stream, 0, _SAMPLE_BYTES), _SAMPLE_LINES):
            if _is_ledger_line(raw):
                if offset == 0:
                    return True
                ledger_line_count += 1
            elif (line := parse_object(raw)) is not None:
                is_corrupt = (
                    isinstance(line, ParseFailure)
                    # A crash can leave megabytes of NUL bytes, but only in a file that is used as a ledger.
                    and (len(raw) <= MAX_LINE_BYTES or _has_lock_file(path))
                    and re.match(_CORRUPT_LINE_PATTERN, raw)
                )
                foreign_line_count += not is_corrupt
    return ledger_line_count >= foreign_line_count


def _is_ledger_line(raw: bytes) -> bool:
    line = parse_object(raw)
    if not isinstance(line, dict):
        return raw.startswith(b'{"') and b'"error_id"' in raw
    entry = normalize_line(line)
    return "error_id" in line or isinstance(entry, dict) or (entry.is_newer_format and "v" in line)
