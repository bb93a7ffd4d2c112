"""`ScanSource`, the unit that `scan` reads or skips, and the options and result of reading one."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from error_ledger.capture.learning.outcomes import SessionLog
from error_ledger.config import Config
from error_ledger.core.entries import ErrorEntry
from error_ledger.utils.files import get_file_signature

# A session has ended after this much inactivity. A shorter gap may be a slow tool call.
IDLE_SECONDS = 3600


def has_ended(modified_time: float) -> bool:
    return time.time() - modified_time >= IDLE_SECONDS


class ReadOptions(NamedTuple):
    config: Config
    ended: bool
    # Takes a session's working directory, or "" if it is unknown.
    should_include: Callable[[str], bool]


class SourceResult(NamedTuple):
    entries: Sequence[ErrorEntry] = ()
    read_errors: Sequence[str] = ()
    covered_sources: Sequence[str] = ()  # sub-agent transcripts that were read with this source
    is_supported: bool = True
    is_included: bool = True
    is_running: bool = False  # True if the session is active, even when `ReadOptions.ended` is True
    alternative_ids: Mapping[str, Sequence[str]] = {}  # see `SessionEntries`
    log: SessionLog | None = None
    unsupported_client: str = ""  # the name of the client that wrote an unsupported transcript


class ScanSource(NamedTuple):
    name: str
    size: int
    modified_time: float
    change_token: str  # changes whenever its content does
    read: Callable[[ReadOptions], SourceResult]  # it may be pickled, and called in another process


def create_file_source(name: str, paths: Iterable[str], read: Callable[[ReadOptions], SourceResult]) -> ScanSource:
    """Create a source from `paths`. The change token includes ctime, because size and mtime can be restored."""
    stats = [Path(path).stat() for path in paths]
    change_token = " ".join(map(get_file_signature, stats))
    modified_time = max((stat.st_mtime for stat in stats), default=0)
    return ScanSource(name, sum(stat.st_size for stat in stats), modified_time, change_token, read)
