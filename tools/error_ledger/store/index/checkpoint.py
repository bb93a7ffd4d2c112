"""The indexed offset, and the hashes that verify that the indexed bytes have not changed."""

import sqlite3

import orjson
from xxhash import xxh3_64_intdigest

from error_ledger.store.append_log import Snapshot
from error_ledger.utils.named_tuple import NamedTuple

_BLOCK_BYTES = 256 * 1024


class Checkpoint(NamedTuple):
    # A hash of the index's inputs other than the ledger: code versions and settings.
    cache_key: str
    signature: str = ""
    epoch: str | None = None
    offset: int = 0
    # Each block's hash seeds the next, so hashing can resume. These cover the complete blocks, and all indexed bytes.
    complete_blocks_hash: int = 0
    full_hash: int = 0
    corrupt_line_count: int = 0
    newer_line_count: int = 0
    # The last line is incomplete. It is not indexed, because a write may be in progress.
    has_partial_line: bool = False

    @classmethod
    def load(cls, db: sqlite3.Connection) -> Checkpoint | None:
        """Return the stored checkpoint, or None if the index is empty."""
        if not db.execute("PRAGMA schema_version").fetchone()[0]:
            return None
        return cls(*orjson.loads(db.execute("SELECT state FROM checkpoint").fetchone()[0]))

    def save(self, db: sqlite3.Connection) -> None:
        db.execute("REPLACE INTO checkpoint (rowid, state) VALUES (1, ?)", [orjson.dumps(list(self))])

    def is_current(self, snapshot: Snapshot) -> bool:
        # The last block is always hashed: an edit within one clock tick of a write does not change the signature.
        return self.signature == snapshot.signature and self._compute_hashes(snapshot, self.offset)[1] == self.full_hash

    def is_prefix_of(self, snapshot: Snapshot) -> bool:
        if not self.offset:
            return True
        if snapshot.size < self.offset or self._has_last_line_grown(snapshot):
            return False
        is_append_only = snapshot.epoch is not None and snapshot.epoch == self.epoch
        verified = self if is_append_only else Checkpoint(self.cache_key)
        return verified._compute_hashes(snapshot, self.offset)[1] == self.full_hash

    def is_followed_by_appends(self, snapshot: Snapshot, max_bytes: int) -> bool:
        """Return whether error-ledger's own appends, of at most `max_bytes`, are the only change to the file."""
        is_append_only = snapshot.epoch is not None and snapshot.epoch == self.epoch
        return is_append_only and snapshot.size - self.offset <= max_bytes and self.is_prefix_of(snapshot)

    def advance_to(self, snapshot: Snapshot, offset: int) -> Checkpoint:
        complete_blocks_hash, full_hash = self._compute_hashes(snapshot, offset)
        return self._replace(
            signature=snapshot.signature,
            epoch=snapshot.epoch,
            offset=offset,
            complete_blocks_hash=complete_blocks_hash,
            full_hash=full_hash,
            has_partial_line=offset < snapshot.size,
        )

    def _compute_hashes(self, snapshot: Snapshot, end: int) -> tuple[int, int]:
        position, chained_hash = self.offset - self.offset % _BLOCK_BYTES, self.complete_blocks_hash
        while position + _BLOCK_BYTES <= end:
            chained_hash = xxh3_64_intdigest(snapshot.read(position, _BLOCK_BYTES), chained_hash)
            position += _BLOCK_BYTES
        return chained_hash, xxh3_64_intdigest(snapshot.read(position, end - position), chained_hash)

    def _has_last_line_grown(self, snapshot: Snapshot) -> bool:
        """Return whether the last indexed line had no newline, and a byte other than a newline now follows it."""
        return snapshot.size > self.offset and b"\n" not in snapshot.read(self.offset - 1, 2)
