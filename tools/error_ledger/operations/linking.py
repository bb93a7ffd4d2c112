"""Give a captured or imported error the recurrence of the named problem that its text is the `same` as."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from error_ledger.core.entries import ErrorEntry, LedgerLine
from error_ledger.core.error_context import ErrorContext
from error_ledger.core.problems import GENERIC_PREFIX
from error_ledger.exceptions import IndexNotReady, StorageError
from error_ledger.operations.recall import WIDE_MATCH_LIMIT, RecallMatch, iter_same_matches, rank_problems
from error_ledger.operations.row_updates import append_lines, build_row_update
from error_ledger.schema import LINKED_SOURCES
from error_ledger.store.index import link_queries
from error_ledger.store.index.entry_fingerprint import compute_entry_fingerprint
from error_ledger.store.index.error_queries import get_problem_name
from error_ledger.store.index.exclusions import list_exclusions
from error_ledger.store.index.link_queries import Variant
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import MAX_UNINDEXED_BYTES_ON_WRITE, Store

# Up to this many unnamed messages are each looked up. With more, a search by the named messages selects candidates.
_MAX_EXHAUSTIVE_COUNT = 30
# The name, or None, for each fingerprint and context that has been looked up, and for each text that the
# caller has already recalled.
type NameCache = dict[tuple[str | None, ...], str | None]


def link_new_lines(store: Store, lines: list[SanitizedLine], cache: NameCache) -> list[SanitizedLine]:
    """Return the unwritten error `lines`, with links. They are unchanged if the index is unavailable."""

    def add_links(reader: IndexReader) -> list[SanitizedLine]:
        if not link_queries.has_named_problem(reader):
            return lines
        matcher = _NameMatcher(reader, cache)
        names = [_is_linkable(sanitized.line) and matcher.find_name(sanitized.line) for sanitized in lines]
        return [
            SanitizedLine(sanitized.line | _build_link_fields(name)) if name else sanitized
            for sanitized, name in zip(lines, names, strict=True)
        ]

    if any(_is_linkable(sanitized.line) for sanitized in lines):
        # The caller has updated the index. Its own unindexed lines add no name.
        return store.index.read_stale(add_links) or lines
    return lines


def link_to_recorded_error(store: Store, entry: ErrorEntry) -> None:
    """Link earlier errors if the stored `entry` is the first with its message and recurrence.

    The entry is already written, so an unavailable index is not an error.
    """
    name, fingerprint = entry["recurrence"], compute_entry_fingerprint(entry, entry.get("provider") or "")

    def count_variant(reader: IndexReader) -> int:
        return link_queries.count_named_variant(reader, fingerprint, name)

    if not store.index.read_stale(count_variant):
        with suppress(IndexNotReady, StorageError):
            store.read_index(count_variant, max_backlog=MAX_UNINDEXED_BYTES_ON_WRITE)
            link_to_name(store, name)


def link_to_name(store: Store, name: str) -> None:
    """Link the stored errors that are the `same` as the problem `name`."""
    _link_variants(store, lambda reader: _select_candidates(reader, [reader.get_problem_key(name)]))


def link_imported_errors(store: Store, min_offset: int) -> None:
    """Link the errors at or after the file offset `min_offset`, and link earlier errors to the names there."""

    def select_candidates(reader: IndexReader) -> list[Variant]:
        if not link_queries.has_named_problem(reader):
            return []
        variants = link_queries.list_new_variants(reader, min_offset)
        if len(variants) > _MAX_EXHAUSTIVE_COUNT and len(variants) > len(keys := link_queries.list_named_keys(reader)):
            return _select_candidates(reader, keys)
        return variants + _select_candidates(reader, link_queries.list_named_keys(reader, min_offset))

    _link_variants(store, select_candidates)


def _select_candidates(reader: IndexReader, named_keys: Collection[int]) -> list[Variant]:
    """Return the unnamed variants that may match `named_keys`, by whichever method needs fewer lookups."""
    if not named_keys:
        return []
    limit = max(_MAX_EXHAUSTIVE_COUNT, len(named_keys))
    if len(variants := link_queries.list_first_variants(reader, limit + 1)) <= limit:
        return variants
    matched_keys = {
        match.problem_key
        for key in named_keys
        for row_id in link_queries.list_sample_rows(reader, key)
        for match in _rank_for_entry(reader, reader.read_entry(row_id))
    }
    return link_queries.list_problem_variants(reader, matched_keys.union(named_keys))


def _link_variants(store: Store, select_candidates: Callable[[IndexReader], list[Variant]]) -> None:
    """Link the candidates that match. A search returns only its best few, so it repeats until it links nothing."""
    checked_variants: set[Variant] = set()

    def build_links(reader: IndexReader) -> tuple[list[Variant], list[LedgerLine]]:
        variants = [variant for variant in dict.fromkeys(select_candidates(reader)) if variant not in checked_variants]
        matcher = _NameMatcher(reader, {})
        return variants, [line for variant in variants for line in _iter_link_updates(reader, matcher, variant)]

    while True:
        variants, lines = store.read_index(build_links)
        if not lines:
            return
        checked_variants.update(variants)
        append_lines(store, lines)


def _iter_link_updates(reader: IndexReader, matcher: _NameMatcher, variant: Variant) -> Iterator[LedgerLine]:
    unmatched_facets = set()
    for row_id, facet in link_queries.list_linkable_rows(reader, variant):
        if facet in unmatched_facets:
            continue
        if name := matcher.find_name(reader.read_entry(row_id)):
            yield build_row_update(reader, row_id, _build_link_fields(name))
        elif not matcher.has_exclusions:
            unmatched_facets.add(facet)


class _NameMatcher:
    """Finds the named problem for an error, with one lookup for each fingerprint and context."""

    def __init__(self, reader: IndexReader, cache: NameCache) -> None:
        self._reader = reader
        self._names = cache
        # An exclusion can distinguish two texts that have one fingerprint.
        self.has_exclusions = bool(list_exclusions(reader))

    def find_name(self, entry: ErrorEntry) -> str | None:
        fingerprint = compute_entry_fingerprint(entry, entry.get("provider") or "")
        if fingerprint.startswith(GENERIC_PREFIX):
            return None
        if recalled_name := self._names.get((entry["what"],)):
            return recalled_name
        cache_key = (entry["what"] if self.has_exclusions else fingerprint, entry.get("provider"), entry.get("tool"))
        if cache_key not in self._names:
            matches = iter_same_matches(self._reader, entry["what"], ErrorContext.from_entry(entry))
            names = (get_problem_name(self._reader, match.problem_key) for match in matches)
            self._names[cache_key] = next(filter(None, names), None)
        return self._names[cache_key]


def _rank_for_entry(reader: IndexReader, entry: ErrorEntry) -> list[RecallMatch]:
    context = ErrorContext.from_entry(entry)
    return rank_problems(reader, entry["what"], context=context, limit=WIDE_MATCH_LIMIT)


def _is_linkable(entry: ErrorEntry) -> bool:
    return entry.get("source") in LINKED_SOURCES and not entry.get("recurrence")


def _build_link_fields(name: str) -> LedgerLine:
    return {"recurrence": name, "linked_by": "recall"}
