"""Buffers valid rows until every row is validated, and diagnoses them when they are read.

The buffer is compressed memory, not a file, because the rows are not yet redacted.
"""

import pickle
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from error_ledger.core.entries import LedgerLine
from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.rules.models import Rule
from error_ledger.schema import Action, Category, SignalSource
from error_ledger.utils.parallel import map_batches
from error_ledger.utils.text import replace_surrogates

_BATCH_ROWS = 1000
_BATCH_BYTES = 4 * 1024 * 1024
# Below this many undiagnosed rows, starting worker processes costs more time than it saves.
_MIN_PARALLEL_ROWS = 2000


class RowOrigin(NamedTuple):
    """The values under which an earlier import may have stored a table row."""

    # The row's time, read as UTC if it has no zone.
    utc_ts: str | None
    # Its id with `same as above` taken literally.
    literal_id: str | None
    # Its id before the Fix cell was filled in.
    unfixed_id: str | None


class StagedRow(NamedTuple):
    """A validated line, with flags for the fields that contain a placeholder until the line is diagnosed."""

    line: LedgerLine
    needs_category: bool = False
    needs_signal_source: bool = False
    # None for a line that has its own `error_id`.
    origin: RowOrigin | None = None
    file_index: int = 0


class _Classification(NamedTuple):
    category: Category | None
    action: Action | None
    signal_source: SignalSource


class StagingBuffer:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._current_batch: list[StagedRow] = []
        self._current_batch_bytes = 0
        self._batches: list[bytes] = []
        self._undiagnosed_count = 0

    def add_row(self, row: StagedRow, size: int) -> None:
        self._current_batch.append(row)
        self._current_batch_bytes += size
        self._undiagnosed_count += row.needs_category or row.needs_signal_source
        if len(self._current_batch) == _BATCH_ROWS or self._current_batch_bytes > _BATCH_BYTES:
            self._compress_current_batch()

    def _compress_current_batch(self) -> None:
        self._batches.append(zlib.compress(pickle.dumps(list(map(tuple, self._current_batch))), 1))
        self._current_batch, self._current_batch_bytes = [], 0

    def iter_rows(self) -> Iterator[StagedRow]:
        """Yield the rows in order, without diagnosis."""
        for compressed_batch in self._batches:
            yield from _decompress_batch(compressed_batch)
        yield from self._current_batch

    def iter_diagnosed_rows(self, inferred_counts: Counter[str]) -> Iterator[StagedRow]:
        """Yield the diagnosed rows in order, and count the inferred values in `inferred_counts`."""
        self._compress_current_batch()
        diagnose_batch = partial(_diagnose_batch, rules=self._rules)
        batch_results = map_batches(
            diagnose_batch, self._batches, parallel=self._undiagnosed_count > _MIN_PARALLEL_ROWS
        )
        for compressed_batch, classifications in zip(self._batches, batch_results, strict=True):
            for row, classification in zip(_decompress_batch(compressed_batch), classifications, strict=True):
                yield (
                    row._replace(line=_apply_classification(row, classification, inferred_counts))
                    if classification
                    else row
                )


def _decompress_batch(compressed_batch: bytes) -> list[StagedRow]:
    return list(map(StagedRow._make, pickle.loads(zlib.decompress(compressed_batch))))


def _diagnose_batch(compressed_batch: bytes, rules: Sequence[Rule]) -> list[_Classification | None]:
    @cache
    def classify_text(what: str, provider: str | None) -> _Classification:
        diagnosis = diagnose(replace_surrogates(what), provider=provider, rules=rules)
        return _Classification(diagnosis.category, diagnosis.action, diagnosis.signal_source)

    return [
        classify_text(row.line["what"], row.line.get("provider"))
        if row.needs_category or row.needs_signal_source
        else None
        for row in _decompress_batch(compressed_batch)
    ]


def _apply_classification(row: StagedRow, classification: _Classification, inferred_counts: Counter[str]) -> LedgerLine:
    line = row.line
    if row.needs_category:
        if classification.category:
            line["category"], line["classified_by"] = classification.category, "rule"
        inferred_counts["category diagnosed" if classification.category else "category by fallback"] += 1
    if row.needs_signal_source:
        line["signal_source"] = classification.signal_source
        inferred_counts["signal diagnosed"] += 1
    if classification.action and classification.category == line["category"]:
        line.setdefault("action", classification.action)
    return line
