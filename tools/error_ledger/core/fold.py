"""Fold an error's lines into its current state. The result does not depend on line order or duplicates."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal, cast

from error_ledger.core.entries import ErrorEntry, ErrorFields, JsonObject, LedgerLine, LineHeader, get_kind
from error_ledger.core.hints import CHANGE_PREFIX
from error_ledger.core.ids import DERIVED_PREFIX, derive_fix_id, derive_outcome_line_id
from error_ledger.core.jsonl import get_line_identity, serialize_canonical
from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.schema import CAPTURE_SOURCES, ERROR_FIELDS, FIX_STATUSES, LINE_SCHEMAS, ResolutionStatus
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.timestamps import is_valid_timestamp, parse_micros

# An update cannot set these. Those that only an error line may have are not validated in an update.
UPDATE_METADATA_FIELDS = {*LINE_SCHEMAS["update"].fields, *LINE_SCHEMAS["error"].fields} - ERROR_FIELDS.keys()
CLEARABLE_FIELDS = LINE_SCHEMAS["update"].nullable
# Error lines that share an id contribute all their items to these fields.
MERGED_LIST_FIELDS: tuple[Literal["evidence", "ruled_out"], ...] = ("evidence", "ruled_out")
# The `line_id` prefix of an update that an import wrote.
IMPORT_UPDATE_PREFIX = "IMPORT-"
# Subtracted from the sort time of an undated fix attempt, to order it before every dated one.
_UNDATED_OFFSET_MICROS = 10**18


# The values of `FixAttempt.origin`, from least to most trusted. A report alone never makes its text a fix.
ORIGIN_RETIREMENT, ORIGIN_REJECTION, ORIGIN_REPORT, ORIGIN_HINT, ORIGIN_RECOVERY, ORIGIN_AUTHOR = range(-1, 5)


class FixAttempt(NamedTuple):
    """One use of a fix. Recording a fix counts as its first attempt."""

    text: str
    timestamp: int
    # Orders a problem's attempts. It differs from `timestamp` for an undated line, or one with `after_ts`.
    sort_time: int
    worked: bool
    status: ResolutionStatus | None = None
    origin: int = ORIGIN_AUTHOR


class ErrorState(NamedTuple):
    entry: ErrorEntry
    fix_attempts: list[FixAttempt]
    # The error lines, earliest first, then the updates in the order in which they apply.
    history: list[LedgerLine]
    retracted: bool = False

    @property
    def next_seq(self) -> int:
        return 1 + max((line.get("seq") or 0 for line in self.history if is_update(line)), default=0)


def is_update(line: LineHeader) -> bool:
    return get_kind(line) == "update"


def is_purged(lines: Iterable[LedgerLine]) -> bool:
    return any(get_kind(line) == "purge" for line in lines)


def get_line_micros(line: LineHeader) -> int:
    return parse_micros(line["ts"])


def is_undated(line: ErrorEntry) -> bool:
    """Return whether `ts` is only the time of an import."""
    if "undated" in line:
        return bool(line["undated"])
    # Release 0.1.0 wrote no flag. It used the clock's microseconds, which a table's dates rarely have.
    return line.get("source") == "import" and get_line_micros(line) % 1000 != 0


def get_sort_time(line: ErrorEntry, timestamp: int) -> int:
    """Return the sort time of a fix attempt that `line` reports at `timestamp`."""
    if is_undated(line):
        return timestamp - _UNDATED_OFFSET_MICROS
    after_ts = line.get("after_ts")
    return max(timestamp, parse_micros(after_ts) + 1) if after_ts and is_valid_timestamp(after_ts) else timestamp


def is_keyed(line: ErrorEntry) -> bool:
    """Return whether the id comes from a caller's key, which different errors may share."""
    return line["error_id"].startswith(DERIVED_PREFIX) and line.get("source") not in (*CAPTURE_SOURCES, "import")


def is_retry(line: ErrorEntry, history: Iterable[LedgerLine]) -> bool:
    """Return whether `line` has the fingerprint, provider and run of the error lines in `history`.

    A missing provider or run matches any.
    """
    error_lines = [other for other in history if not is_update(other)]
    for name in ("provider", "run_id"):
        if line.get(name) and any(other.get(name) not in (None, line[name]) for other in error_lines):
            return False
    if line["what"] == error_lines[0]["what"]:
        return True
    return compute_fingerprint(line["what"]).id == compute_fingerprint(error_lines[0]["what"]).id


def _fold_keyed_lines(errors: list[LedgerLine], updates: list[LedgerLine]) -> list[ErrorState]:
    groups: list[list[LedgerLine]] = []
    # The first line of each group with each provider and run. `is_retry` gives the same result for the whole group.
    samples: list[dict[tuple[str | None, str | None], LedgerLine]] = []
    group_indexes: dict[str | None, int] = {}
    for line in errors:
        index = next((index for index, sample in enumerate(samples) if is_retry(line, sample.values())), len(groups))
        if index == len(groups):
            groups.append([])
            samples.append({})
        groups[index].append(line)
        samples[index].setdefault((line.get("provider"), line.get("run_id")), line)
        group_indexes[get_line_identity(line)] = index
    # An update with no `of` belongs to the earliest error, which is the one that release 0.1.0 showed.
    return [
        _fold_error(group, [update for update in updates if group_indexes.get(update.get("of"), 0) == index])
        for index, group in enumerate(groups)
    ]


def fold_lines(lines: Iterable[LedgerLine]) -> list[ErrorState]:
    """Return the errors that the lines of one `error_id` describe: several if two writers chose the same id."""
    distinct: dict[str, LedgerLine] = {}
    for line in lines:
        existing = distinct.setdefault(key := get_line_identity(line), line)
        if existing is not line and existing != line:
            # Another machine's redactor may have changed its copy. A deterministic choice keeps machines consistent.
            distinct[key] = min(existing, line, key=serialize_canonical)
    if is_purged(distinct.values()):
        return []
    ordered = sorted(
        (is_update(line) and (line.get("seq") or 0), get_line_micros(line), key, line) for key, line in distinct.items()
    )
    errors = [line for *_, line in ordered if not is_update(line)]
    updates = [line for *_, line in ordered if is_update(line)]
    if errors and errors[0]["error_id"].startswith(DERIVED_PREFIX):
        return _fold_keyed_lines(errors, updates) if all(map(is_keyed, errors)) else [_fold_error(errors, updates)]
    return [
        _fold_error(
            [error], [update for update in updates if not update.get("of") or update["of"] == get_line_identity(error)]
        )
        for error in errors
    ]


def adds_information(line: LedgerLine, stored_lines: list[LedgerLine]) -> bool:
    """Return whether appending `line` changes the state that `stored_lines`, the lines with its id, describe."""
    if not stored_lines:
        return True
    if is_purged(stored_lines) or get_line_identity(line) in map(get_line_identity, stored_lines):
        return False
    if get_kind(line) != "error" or not line["error_id"].startswith(DERIVED_PREFIX):
        return True
    error_lines = [other for other in stored_lines if not is_update(other)]
    # New evidence is the common case, and finding it is much faster than folding twice.
    if set(line.get("evidence") or ()).difference(*(other.get("evidence") or () for other in error_lines)):
        return True
    before, after = (
        [{**error.entry, "line_id": "", "after_ts": "", "earlier_receipts": ""} for error in fold_lines(lines)]
        for lines in (error_lines, [*error_lines, line])
    )
    return before != after


def get_initial_fix_attempts(entry: ErrorEntry, timestamp: int) -> list[FixAttempt]:
    """Return the fix attempts of an error that has no updates."""
    return _reconcile_attempts(entry, [], timestamp, get_sort_time(entry, timestamp))


def format_hint_text(steps: list[str]) -> str:
    """Return a hint's steps as the text of a fix. A comment needs its own line."""
    return ("\n" if any(step.startswith(CHANGE_PREFIX) for step in steps) else "; ").join(steps)


def get_hint_attempt(entry: ErrorEntry, timestamp: int) -> FixAttempt:
    """Return the successful attempt that the entry's `hint` describes."""
    text = format_hint_text(entry["hint"])
    return FixAttempt(text, timestamp, get_sort_time(entry, timestamp), True, "workaround", ORIGIN_HINT)


def _build_reports(entry: ErrorEntry, update: LedgerLine, timestamp: int, sort_time: int) -> list[FixAttempt]:
    """Return the attempt for an outcome that confirms nothing, unless the entry's hint describes the same success."""
    worked = update["outcome"] == "worked"
    if worked and entry.get("hint"):
        hint_id = derive_fix_id(format_hint_text(entry["hint"]))
        if update.get("line_id") == derive_outcome_line_id(entry.get("session", ""), hint_id):
            return []
    origin = ORIGIN_REJECTION if update.get("rejected") else ORIGIN_REPORT
    return [FixAttempt(update["fix"], timestamp, sort_time, worked, "workaround", origin)]


def _merge_error_lines(error_lines: list[LedgerLine]) -> LedgerLine:
    """Merge lines about one event. The earliest value of each field wins, except for lists and the resolution."""
    entry: JsonObject = dict(error_lines[0])
    merger = _ListMerger()
    for line in error_lines[1:]:
        for name, value in line.items():
            if entry.get(name) is None:
                entry[name] = value
            elif value and name in MERGED_LIST_FIELDS:
                merger.extend_field(entry, name, line[name])
        if line.get("resolution"):
            entry |= {"resolution": line["resolution"], "resolution_status": line["resolution_status"]}
    return cast("LedgerLine", entry)


def _fold_error(error_lines: list[LedgerLine], updates: list[LedgerLine]) -> ErrorState:
    entry = _merge_error_lines(error_lines)
    error_timestamp = timestamp = get_line_micros(entry)
    sort_time = get_sort_time(entry, timestamp)
    # The error lines describe one event, so a fix that several of them state counts as one attempt.
    recorded_attempts = [
        _create_successful_attempt(line, get_line_micros(line), get_sort_time(line, get_line_micros(line)))
        for line in error_lines
        if has_fix_text(line)
    ]
    attempts = list({attempt.text: attempt for attempt in recorded_attempts}.values())
    retracted = False
    reports: list[tuple[LedgerLine, int, int]] = []
    merger = _ListMerger()
    for update in updates:
        # Clocks differ between machines, so `seq` determines the order.
        timestamp = max(timestamp + 1, get_line_micros(update))
        sort_time += 1
        # A later import of an undated row is as undated as the row.
        if not (is_undated(error_lines[0]) and get_line_identity(update).startswith(IMPORT_UPDATE_PREFIX)):
            sort_time = max(sort_time, get_sort_time(update, get_line_micros(update)))
        previous_resolution = entry.get("resolution")
        if not _is_overruled_link(entry, update, updates):
            _apply_field_changes(cast("JsonObject", entry), update, merger)
        retracted = bool(update.get("retracted", retracted))
        has_outcome = update.get("fix") and update.get("outcome") in ("worked", "failed")
        if update.get("correction") and previous_resolution:
            attempts = _replace_fix_text(attempts, previous_resolution, entry.get("resolution"))
        elif update.get("resolution") and has_fix_text(entry):
            attempts.append(
                _create_successful_attempt(entry, timestamp, sort_time)._replace(
                    origin=ORIGIN_RECOVERY if update.get("automatic") else ORIGIN_AUTHOR
                )
            )
        elif update.get("retired") and update.get("fix"):
            attempts.append(FixAttempt(update["fix"], timestamp, sort_time, False, None, ORIGIN_RETIREMENT))
        elif has_outcome and (update.get("automatic") or update.get("learned")):
            reports.append((update, timestamp, sort_time))
        elif has_outcome:
            attempts.append(
                FixAttempt(
                    update["fix"], timestamp, sort_time, update["outcome"] == "worked", entry["resolution_status"]
                )
            )
    return ErrorState(
        entry,
        _reconcile_attempts(entry, attempts, timestamp, sort_time, error_timestamp)
        + [attempt for report in reports for attempt in _build_reports(entry, *report)],
        error_lines + updates,
        retracted,
    )


def list_unrelated_problems(history: Iterable[LedgerLine]) -> list[str]:
    """Return the recurrence names and error ids that the updates in `history` declare unrelated."""
    return [reference for line in history if is_update(line) for reference in line.get("unrelated") or ()]


def _is_overruled_link(entry: ErrorEntry, update: LedgerLine, updates: list[LedgerLine]) -> bool:
    """Return whether `update` is a link that someone's concurrent decision contradicts."""
    if not update.get("linked_by") or update.keys() - UPDATE_METADATA_FIELDS != {"recurrence", "linked_by"}:
        return False
    is_named_by_author = bool(entry.get("recurrence")) and not entry.get("linked_by")
    return is_named_by_author or update["recurrence"] in list_unrelated_problems(updates)


def _apply_field_changes(entry: JsonObject, update: LedgerLine, merger: _ListMerger) -> None:
    if "recurrence" in update:
        entry.pop("linked_by", None)
    for name, value in update.items():
        if name in UPDATE_METADATA_FIELDS:
            continue
        if update.get("extends") and isinstance(value, list) and isinstance(entry.get(name), list):
            merger.extend_field(entry, name, value)
        elif value is not None:
            entry[name] = value
        elif name in CLEARABLE_FIELDS or name not in ERROR_FIELDS:
            entry.pop(name, None)


class _ListMerger:
    """Extends the list fields of one entry, in time that is linear in the number of items."""

    def __init__(self) -> None:
        # By field name: this object's copy of the list, and the hashable form of its items.
        self._copies: dict[str, tuple[list[Any], set[Hashable]]] = {}

    def extend_field(self, entry: JsonObject, name: str, new_items: list[Any]) -> None:
        """Append to `entry[name]` the `new_items` that it lacks, without modifying a line's own list."""
        if name not in self._copies or self._copies[name][0] is not entry[name]:
            entry[name] = list(entry[name])
            self._copies[name] = entry[name], set(map(_convert_to_hashable, entry[name]))
        items, keys = self._copies[name]
        items += [item for item in new_items if _convert_to_hashable(item) not in keys]
        keys.update(map(_convert_to_hashable, new_items))


def _convert_to_hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _convert_to_hashable(item)) for name, item in value.items())
    return tuple(map(_convert_to_hashable, value)) if isinstance(value, list) else cast("Hashable", value)


def has_fix_text(entry: ErrorFields) -> bool:
    """Return whether the entry's `resolution` is a fix, which depends on its status."""
    return entry["resolution_status"] in FIX_STATUSES and bool(entry.get("resolution"))


def _create_successful_attempt(entry: ErrorEntry, timestamp: int, sort_time: int) -> FixAttempt:
    return FixAttempt(entry["resolution"], timestamp, sort_time, True, entry["resolution_status"], ORIGIN_AUTHOR)


def _replace_fix_text(attempts: list[FixAttempt], old: str, new: str | None) -> list[FixAttempt]:
    old_id = derive_fix_id(old)
    renamed = [(new if derive_fix_id(attempt.text) == old_id else attempt.text, attempt) for attempt in attempts]
    return [attempt._replace(text=text) for text, attempt in renamed if text]


def _reconcile_attempts(
    entry: ErrorEntry, attempts: list[FixAttempt], timestamp: int, sort_time: int, error_timestamp: int | None = None
) -> list[FixAttempt]:
    """Make `attempts` consistent with the final state. Only a resolved or workaround entry has successful ones."""
    if not has_fix_text(entry):
        attempts = [attempt for attempt in attempts if not attempt.worked]
    elif attempts and any(attempt.worked and attempt.text == entry["resolution"] for attempt in attempts):
        status = entry["resolution_status"]
        attempts = [
            attempt._replace(status=status) if attempt.text == entry["resolution"] else attempt for attempt in attempts
        ]
    else:
        attempts = [*attempts, _create_successful_attempt(entry, timestamp, sort_time)]
    if ruled_out := entry.get("ruled_out"):
        ruled_out_at = timestamp if error_timestamp is None else error_timestamp
        attempts += [FixAttempt(text, ruled_out_at, get_sort_time(entry, ruled_out_at), False) for text in ruled_out]
    return attempts


def select_active_aliases(alias_lines: Iterable[LedgerLine]) -> list[LedgerLine]:
    """Return the merges that no line undoes."""
    lines = list(alias_lines)
    undone_ids = {line_id for line in lines for line_id in line.get("undoes") or ()}
    return [line for line in lines if not line.get("undoes") and get_line_identity(line) not in undone_ids]


def resolve_alias_lines(alias_lines: Iterable[LedgerLine]) -> dict[str, str]:
    """Return a mapping from each merged recurrence name to its problem's current name."""
    sorted_lines = sorted(
        select_active_aliases(alias_lines), key=lambda line: (get_line_micros(line), get_line_identity(line))
    )
    return resolve_renames((line["old"], line["new"]) for line in sorted_lines)


def resolve_renames(renames: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each old name to the end of its chain of renames. A rename back to an earlier name restores that name."""
    parent: dict[str, str] = {}

    def find_root(name: str) -> str:
        while name in parent:
            # Path halving: without it, a long chain of renames takes quadratic time.
            parent[name] = name = parent.get(parent[name], parent[name])
        return name

    for old, new in renames:
        if new in parent and find_root(new) == old:
            del parent[new]
        if find_root(old) != find_root(new):
            parent[find_root(old)] = find_root(new)
    return {name: find_root(name) for name in parent}
