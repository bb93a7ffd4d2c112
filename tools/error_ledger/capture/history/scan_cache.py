"""A disposable cache, beside the ledger, of the sources that earlier scans read."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from error_ledger import __version__
from error_ledger.capture.history.source import ScanSource
from error_ledger.core.ids import compute_digest
from error_ledger.store.json_cache import CORRUPT_CACHE_ERRORS, load_cache, save_cache
from error_ledger.store.location import Location, create_ledger_directory
from error_ledger.utils.files import get_file_size


class _CachedSource(NamedTuple):
    change_token: str
    ended: bool
    since: str


class ScanCache:
    def __init__(self, location: Location) -> None:
        self._location, self._ledger_path = location, location.path
        self._path = f"{location.path}.scanned"
        self._sources: dict[str, _CachedSource] = {}
        with contextlib.suppress(*CORRUPT_CACHE_ERRORS):
            cache = load_cache(self._path)
            if cache["ledger_digest"] == self._compute_ledger_digest(cache["size"]):
                self._sources = {
                    os.fsdecode(bytes.fromhex(name)): _CachedSource(*fields) for name, *fields in cache["sources"]
                }

    def has_read(self, source: ScanSource, *, ended: bool, since: str) -> bool:
        cached = self._sources.get(source.name)
        return (
            cached is not None
            and cached.change_token == source.change_token
            and cached.ended >= ended
            and cached.since <= since
        )

    def mark_read(self, source: ScanSource, *, ended: bool, since: str) -> None:
        self._sources[source.name] = _CachedSource(source.change_token, ended, since)

    def save(self) -> None:
        """Save the cache, after the entries are in the ledger. Ignore write errors, which only slow the next scan."""
        with contextlib.suppress(OSError):
            create_ledger_directory(self._location)
            size = get_file_size(self._ledger_path)
            rows = [[os.fsencode(name).hex(), *cached] for name, cached in self._sources.items()]
            save_cache(self._path, {"size": size, "ledger_digest": self._compute_ledger_digest(size), "sources": rows})

    def _compute_ledger_digest(self, size: int) -> str:
        """Return a digest of the package version and the ledger bytes before `size`. A change invalidates the cache."""
        tail = b""
        if size:
            with Path(self._ledger_path).open("rb") as file:
                file.seek(max(0, size - 4096))
                tail = file.read(min(size, 4096))
        return compute_digest(__version__.encode() + tail)
