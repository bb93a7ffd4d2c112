"""Remove an error's lines from every file that contains them. It is the only exception to append-only."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import orjson

from error_ledger.core.entries import JsonObject, LedgerLine
from error_ledger.core.ids import derive_fix_id
from error_ledger.core.jsonl import parse_line, parse_object
from error_ledger.exceptions import translate_os_errors
from error_ledger.store.imported_rows import IMPORT_INDEX_SUFFIX
from error_ledger.store.index.keyword_search import find_lines_containing
from error_ledger.store.purge_match import build_purge_matcher, build_receipt_purge_matcher
from error_ledger.store.receipts import RECEIPT_INDEX_SUFFIX, get_receipt_id
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import Store
from error_ledger.utils.files import remove_file

# The field of an error-ledger receipt that contains a run's output.
_RAW_OUTPUT_FIELD = "error"


class FilePurgeResult(NamedTuple):
    removed_lines: int
    # Ids of the remaining errors that have the same fix, or the same symptom, as a purged one.
    fix_copied_to: list[str]
    symptom_copied_to: list[str]


def purge_errors(
    store: Store,
    error_ids: Collection[str],
    tombstones: Sequence[SanitizedLine],
    *,
    other_lines: Collection[bytes] = (),
    dry_run: bool = False,
    find_duplicates: bool = True,
) -> FilePurgeResult:
    """Remove the lines of `error_ids` and `other_lines`, and append the purge lines `tombstones`.

    `error_ids` may include the purge keys of aliases and receipts.
    """
    is_error_line = build_purge_matcher(error_ids)
    removed_lines: list[bytes] = []

    def drop_purged_line(raw: bytes) -> bytes:
        if raw in other_lines or is_error_line(raw):
            removed_lines.append(raw)
            return b""
        return raw

    if dry_run:
        with store.file.open_snapshot() as snapshot:
            for _, _, raw in snapshot.iter_lines():
                drop_purged_line(raw)
    else:
        _purge_receipts(store, error_ids)
        # The ledger is rewritten last: if the process is killed, the remaining lines let the purge be repeated.
        store.index.delete_files()
        store.file.rewrite_lines(drop_purged_line, tombstones)
        # A reader may have rebuilt the index during the rewrite.
        store.index.delete_files()
        with translate_os_errors("delete the index of imported rows"):
            remove_file(store.file.path + IMPORT_INDEX_SUFFIX)
    return FilePurgeResult(
        len(removed_lines), *_report_duplicates(store, error_ids, removed_lines if find_duplicates else [])
    )


def _purge_receipts(store: Store, error_ids: Collection[str]) -> None:
    """Replace the raw output of each receipt that one of `error_ids` cites, or that lists one.

    Remove each receipt whose own purge key is in `error_ids`.
    """
    if not store.receipts.exists():
        return
    cited_ids = _find_cited_receipt_ids(store, error_ids)
    is_purged_receipt = build_receipt_purge_matcher(error_ids)

    def edit_line(raw: bytes) -> bytes:
        if is_purged_receipt(raw):
            return b""
        receipt = parse_object(raw)
        # Only error-ledger's receipts have a line_id. Other tools' receipts are read-only, and their ids may repeat.
        if not isinstance(receipt, dict) or "line_id" not in receipt:
            return raw
        listed_ids = receipt.get("error_ids")
        lists_error = isinstance(listed_ids, list) and any(str(error_id) in error_ids for error_id in listed_ids)
        if (lists_error or get_receipt_id(receipt) in cited_ids) and receipt.get(_RAW_OUTPUT_FIELD):
            return orjson.dumps(receipt | {_RAW_OUTPUT_FIELD: "[PURGED]"}, option=orjson.OPT_APPEND_NEWLINE)
        return raw

    with store.receipts.open_snapshot() as snapshot:
        has_changes = any(edit_line(raw) != raw for _, _, raw in snapshot.iter_lines())
    if has_changes:
        rewrite_receipts(store, edit_line)


def rewrite_receipts(store: Store, edit_line: Callable[[bytes], bytes]) -> None:
    store.receipts.rewrite_lines(edit_line)
    with translate_os_errors("delete the receipts' index"):
        remove_file(store.receipts.path + RECEIPT_INDEX_SUFFIX)


def _get_fix_texts(line: JsonObject) -> list[str]:
    return [text for name in ("resolution", "fix") if isinstance(text := line.get(name), str) and text]


def _normalize_symptom(line: JsonObject) -> str:
    return " ".join(str(line.get("what") or "").casefold().split())


def _report_duplicates(
    store: Store, error_ids: Collection[str], removed_lines: list[bytes]
) -> tuple[list[str], list[str]]:
    """Report and return the other errors that share a fix, and those that share a symptom, with `removed_lines`.

    They are not purged: the secret may be in another field, and a purge is irreversible.
    """
    removed_entries = [line for line in map(parse_object, removed_lines) if isinstance(line, dict)]
    fix_ids = {derive_fix_id(text) for line in removed_entries for text in _get_fix_texts(line)}
    symptoms = set(map(_normalize_symptom, removed_entries)) - {""}
    same_fix: set[str] = set()
    same_symptom: set[str] = set()
    with store.file.open_snapshot() as snapshot:
        for _, _, raw in snapshot.iter_lines() if fix_ids or symptoms else ():
            line = parse_object(raw)
            if not isinstance(line, dict) or not line.get("error_id") or str(line["error_id"]) in error_ids:
                continue
            if fix_ids and not fix_ids.isdisjoint(map(derive_fix_id, _get_fix_texts(line))):
                same_fix.add(str(line["error_id"]))
            if _normalize_symptom(line) in symptoms:
                same_symptom.add(str(line["error_id"]))
    if same_fix or same_symptom:
        store.notify(
            "Other errors have the same symptom or fix as a purged one. If it contains the secret,"
            f" use `purge --text -`, or purge each of them too: {' '.join(sorted(same_fix | same_symptom))}"
        )
    return sorted(same_fix), sorted(same_symptom)


def _find_cited_receipt_ids(store: Store, error_ids: Collection[str]) -> set[str]:
    with store.file.open_snapshot() as snapshot:
        lines = (parse_object(raw) for _, _, raw in snapshot.iter_lines() if b"receipt_id" in raw)
        return {
            str(line["receipt_id"])
            for line in lines
            if isinstance(line, dict) and line.get("receipt_id") and str(line.get("error_id")) in error_ids
        }


def read_purge_lines(store: Store) -> list[LedgerLine]:
    """Return every purge line, without using the index."""
    with store.file.open_snapshot() as snapshot:
        lines = [parse_line(raw) for _, raw in find_lines_containing(snapshot, b'"purge"', snapshot.size)]
    return [line for line in lines if isinstance(line, dict) and line.get("kind") == "purge"]
