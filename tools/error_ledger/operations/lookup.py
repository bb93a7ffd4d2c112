"""Look up an error or a problem by its id or name."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from error_ledger.core.entries import ErrorEntry, JsonObject, LedgerLine
from error_ledger.core.filters import Filters
from error_ledger.core.fold import ErrorState, fold_lines, is_purged
from error_ledger.core.ids import parse_problem_id
from error_ledger.core.jsonl import get_line_identity
from error_ledger.core.problems import Problem
from error_ledger.exceptions import InvalidInput, NotFound
from error_ledger.store.index.error_queries import find_ids_by_prefix, get_row_error_id, get_row_problem_key, has_errors
from error_ledger.store.index.filter_sql import FilterClause
from error_ledger.store.index.identity_queries import find_keys_in_range
from error_ledger.store.index.problem_queries import find_similar_names, load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.receipts import ReceiptLookup, ReceiptRecord
from error_ledger.store.store import Store
from error_ledger.utils.text import replace_surrogates

_MAX_LISTED_ERRORS = 5


class ErrorLookup(NamedTuple):
    error: ErrorState
    # None for a retracted error.
    problem: Problem | None
    # The `line_id` of the error line, if several errors share the id. An update stores it as `of`.
    of: str | None


class LocatedError(NamedTuple):
    """An `ErrorLookup` whose problem is not loaded."""

    error: ErrorState
    problem_key: int | None
    of: str | None


@dataclass(frozen=True)
class ErrorDetails:
    entry: ErrorEntry
    history: list[LedgerLine]
    retracted: bool
    problem: Problem | None
    # More than one means that the receipt id is ambiguous.
    receipts: list[ReceiptRecord]
    # The problem's newest errors, if a problem was requested. `entry` is then its newest.
    errors: list[ErrorEntry] | None = None

    def as_json(self) -> JsonObject:
        receipts = [{"anchor": receipt.anchor, **receipt.fields} for receipt in self.receipts]
        return {
            "error": self.entry,
            "retracted": self.retracted,
            "history": self.history,
            "problem": self.problem and self.problem.as_json(),
            "receipt": receipts[0] if len(receipts) == 1 else None,
            "ambiguous_receipts": receipts if len(receipts) > 1 else [],
        } | ({} if self.errors is None else {"errors": self.errors})


def get_error_details(store: Store, error_id: str, receipt_paths: Sequence[str]) -> ErrorDetails:
    def read_details(reader: IndexReader) -> tuple[ErrorLookup, list[ErrorEntry] | None]:
        if (key := find_referenced_problem(reader, error_id)) is None:
            return find_error(reader, error_id), None
        row_ids = FilterClause(reader, Filters(), [key], include_hidden=True).get_newest_row_ids(_MAX_LISTED_ERRORS)
        return find_error(reader, get_row_reference(reader, row_ids[0])), [*map(reader.read_visible_entry, row_ids)]

    (error, problem, _), errors = store.read_index(read_details)
    receipts = []
    if receipt_id := error.entry.get("receipt_id"):
        receipt_lookup = ReceiptLookup(list_receipt_paths(store, receipt_paths), keep_fields_of={receipt_id})
        receipts = receipt_lookup.find_cited_receipts(error.entry)
    entry, history = store.audience.filter_line(error.entry), [*map(store.audience.filter_line, error.history)]
    return ErrorDetails(entry, history, error.retracted, problem, receipts, errors)


def list_receipt_paths(store: Store, explicit_paths: Sequence[str]) -> list[str]:
    """Return `explicit_paths`, followed by the ledger's receipts file unless it is missing or empty."""
    with store.receipts.open_snapshot() as snapshot:
        return [*explicit_paths, *([store.receipts.path] if snapshot.size else [])]


def find_error(reader: IndexReader, requested_id: str) -> ErrorLookup:
    """Return the error for `requested_id`, with its problem."""
    error, problem_key, of = locate_error(reader, requested_id)
    return ErrorLookup(error, None if problem_key is None else load_problem(reader, problem_key), of)


def locate_error(reader: IndexReader, requested_id: str) -> LocatedError:
    """Return the error for `requested_id`: an id, a unique id prefix, or `ID@LINE_ID`."""
    error_id, line_id = resolve_error_id(reader, requested_id)
    lines = reader.read_located_lines(error_id)
    if is_purged(lines.values()):
        raise NotFound(f"{error_id} was purged.")
    all_errors = fold_lines(lines.values())
    errors = [error for error in all_errors if line_id is None or get_line_identity(error.history[0]) == line_id]
    if not errors:
        raise NotFound(f"The ledger has no error {requested_id}, although it has lines with that id.")
    if len(errors) > 1:
        choices = "".join(
            f"\n  {error_id}@{get_line_identity(error.history[0])}  {error.entry['what'][:60]!r}" for error in errors
        )
        raise InvalidInput(f"{len(errors)} different errors share the id {error_id}. Pass one of these:{choices}")
    first_line = errors[0].history[0]
    offset = next(offset for (offset, _), line in lines.items() if line is first_line)
    problem_key = get_row_problem_key(reader, offset)
    return LocatedError(errors[0], problem_key, get_line_identity(first_line) if len(all_errors) > 1 else None)


def resolve_error_id(reader: IndexReader, requested_id: str) -> tuple[str, str | None]:
    """Return the stored `error_id` for `requested_id`, and the line id after its `@`, if any."""
    if not isinstance(requested_id, str):
        raise InvalidInput(f"The error id must be text, and is a {type(requested_id).__name__}.")
    requested_id = replace_surrogates(requested_id)
    if not requested_id.strip():
        raise InvalidInput("The error id is empty. Pass an id that `error-ledger query` lists.")
    for prefix in dict.fromkeys((requested_id, requested_id.strip(), requested_id.strip().upper())):
        ids = find_ids_by_prefix(reader, prefix)
        if len(ids) == 1 or prefix in ids:
            return ids[0], None
        if ids:
            raise InvalidInput(f"{requested_id} is ambiguous: several ids have this prefix, such as {', '.join(ids)}.")
    error_id, _, line_id = requested_id.rpartition("@")
    if error_id and error_id in find_ids_by_prefix(reader, error_id):
        return error_id, line_id
    if find_referenced_problem(reader, requested_id) is not None:
        raise NotFound(
            t"{requested_id:.200} is a problem, and this takes an error id. `error-ledger show` lists its errors."
        )
    suggestion = suggest_name(reader, requested_id)
    raise NotFound(t"The ledger has no error {requested_id:.200}.{suggestion} `error-ledger query` lists ids.")


def find_referenced_problem(reader: IndexReader, reference: str) -> int | None:
    """Return the key of the problem whose current or former name or id is `reference`. An error id has priority."""
    if not isinstance(reference, str) or reader.find_existing_ids([replace_surrogates(reference)]):
        return None
    reference = replace_surrogates(reference).strip()
    if has_errors(reader, key := reader.get_problem_key(reference)):
        return key
    keys = find_keys_in_range(reader, key_range) if (key_range := parse_problem_id(reference)) else []
    if len(keys) > 1:
        error_ids = ", ".join(load_problem(reader, key).latest["error_id"] for key in keys)
        raise InvalidInput(f"{len(keys)} problems have the id {reference}. Pass an error of one instead: {error_ids}.")
    return keys[0] if keys else None


def find_problem_key(reader: IndexReader, reference: str) -> int:
    """Return the key for `reference`: a problem's name or id, or the id of one of its errors."""
    if (key := find_referenced_problem(reader, reference)) is not None:
        return key
    with suppress(NotFound):
        if problem := find_error(reader, reference).problem:
            return problem.key
    suggestion = suggest_name(reader, replace_surrogates(reference))
    raise NotFound(
        t"The ledger has no problem {reference:.200}.{suggestion} `error-ledger problems --state all` lists them."
    )


def find_problem_keys(reader: IndexReader, references: Sequence[str]) -> list[int]:
    """Return the distinct keys for `references`, in order."""
    return list(dict.fromkeys(find_problem_key(reader, reference) for reference in references))


def get_row_reference(reader: IndexReader, row_id: int) -> str:
    """Return the id for which `find_error` returns the error at `row_id`."""
    error_id = get_row_error_id(reader, row_id)
    lines = reader.read_located_lines(error_id)
    if len(fold_lines(lines.values())) == 1:
        return error_id
    return next(f"{error_id}@{get_line_identity(line)}" for (offset, _), line in lines.items() if offset == row_id)


def suggest_name(reader: IndexReader, name: str) -> str:
    """Return a sentence, with a leading space, that suggests the most similar recurrence name, or ""."""
    return "".join(f" Did you mean {similar_name}?" for similar_name in find_similar_names(reader, name[:200])[:1])
