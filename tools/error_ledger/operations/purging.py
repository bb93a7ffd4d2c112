"""Permanently remove errors, selected by id or by a text that they contain."""

from dataclasses import dataclass

from error_ledger.core.fold import is_purged
from error_ledger.exceptions import InvalidInput
from error_ledger.operations.lookup import resolve_error_id
from error_ledger.operations.normalization import create_line
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.purge import purge_errors, read_purge_lines, rewrite_receipts
from error_ledger.store.purge_text import (
    TextMatcher,
    delete_matching_hook_logs,
    find_receipt_text,
    find_text,
    remove_receipt_text,
)
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import Store
from error_ledger.store.sync_cache import discard_git_caches


@dataclass(frozen=True)
class PurgeResult:
    error_id: str
    removed_lines: int
    # Other errors that have the same fix or symptom, and so still contain its text.
    fix_copied_to: list[str]
    symptom_copied_to: list[str]


@dataclass(frozen=True)
class TextPurgeResult:
    error_ids: list[str]
    # Includes matching lines that belong to no error, such as aliases and corrupt lines.
    removed_lines: int
    changed_receipts: int


def purge_error(store: Store, error_id: str, *, dry_run: bool = False) -> PurgeResult:
    """Remove every line with `error_id`, and append a purge line unless one exists."""

    def has_purge_line(reader: IndexReader) -> bool:
        # A purge is irreversible, so an id prefix is not accepted.
        if (stored_id := resolve_error_id(reader, error_id)[0]) != error_id:
            raise InvalidInput(
                f"Purge takes the whole id, and removes every error that has it. Did you mean {stored_id}?"
            )
        return is_purged(reader.read_lines(error_id))

    new_lines = [] if store.read_index(has_purge_line) else _create_purge_lines({error_id})
    result = purge_errors(store, {error_id}, new_lines, dry_run=dry_run)
    if not dry_run:
        discard_git_caches(store)
        store.update_index()
    return PurgeResult(error_id, *result)


def purge_text(store: Store, text: str, *, dry_run: bool = False) -> TextPurgeResult:
    """Purge every error that contains `text` in any line, and remove `text` from receipts and hook logs."""
    matcher = TextMatcher(text)
    error_ids, line_keys, corrupt_lines = find_text(store.file, matcher)
    receipt_count, receipt_keys, oversized_receipts = find_receipt_text(store.receipts, matcher)
    existing_keys = {line["error_id"] for line in read_purge_lines(store)}
    if receipt_count and not dry_run:
        # The purge lines are written first: the rewrite changes the receipts' keys.
        if receipt_purge_lines := _create_purge_lines(receipt_keys - existing_keys):
            store.file.append(receipt_purge_lines)
        rewrite_receipts(store, lambda raw: b"" if raw in oversized_receipts else remove_receipt_text(matcher, raw))
    removed_count = 0
    # Also without a match: the index and the backup may still contain a line that was edited by hand.
    if store.file.exists():
        purge_keys = error_ids | line_keys
        removed_count = purge_errors(
            store,
            purge_keys,
            _create_purge_lines(purge_keys - existing_keys),
            other_lines=set(corrupt_lines),
            dry_run=dry_run,
            find_duplicates=False,
        ).removed_lines
    if not dry_run:
        delete_matching_hook_logs(matcher)
        discard_git_caches(store)
        store.update_index()
    return TextPurgeResult(sorted(error_ids), removed_count, receipt_count)


def _create_purge_lines(purge_keys: set[str]) -> list[SanitizedLine]:
    return [SanitizedLine(create_line("purge", error_id=key)) for key in sorted(purge_keys)]
