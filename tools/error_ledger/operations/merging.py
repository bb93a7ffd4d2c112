"""Name, merge and separate problems. The appended lines cite only error ids and recurrence names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from error_ledger.core.entries import LedgerLine
from error_ledger.core.fold import select_active_aliases
from error_ledger.core.ids import format_problem_id, parse_problem_id
from error_ledger.core.jsonl import get_line_identity
from error_ledger.core.problems import Problem
from error_ledger.exceptions import InvalidInput, NotFound, Parameter
from error_ledger.operations.linking import link_to_name
from error_ledger.operations.lookup import find_problem_key, find_problem_keys, suggest_name
from error_ledger.operations.normalization import create_line, reject_placeholder
from error_ledger.operations.row_updates import UNLINK_FIELDS, append_lines, build_row_update
from error_ledger.store.index import identity_queries
from error_ledger.store.index.error_queries import get_problem_name, get_row_problem_key, has_errors
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import ALIAS_LINES_KEY, IndexReader
from error_ledger.store.sanitization import sanitize_text
from error_ledger.store.store import Store

_MAX_GENERATED_NAME_LENGTH = 40


class MergeResult(NamedTuple):
    problem: Problem
    # The former name, or else id, of each problem that is now part of `problem`. `unmerge_problems` takes them.
    merged: list[str]
    # The lines that name or merge the problems.
    lines: list[LedgerLine]


def merge_problems(store: Store, references: Sequence[str], name: str | None) -> MergeResult:
    """Make the problems one, named `name`, else as the first that has a name, else after the first one's title."""
    if name is not None:
        reject_placeholder("name", name)
        if not (name := sanitize_text(name).strip()):
            raise InvalidInput(t"{Parameter('name')} is empty. Pass a recurrence name, or omit it.")
    if len(references) < (1 if name else 2):
        raise InvalidInput(t"Pass two or more problems, or one with {Parameter('name')}.")

    def build_lines(reader: IndexReader) -> tuple[str, list[str], list[LedgerLine]]:
        names = {key: get_problem_name(reader, key) for key in find_problem_keys(reader, references)}
        target = name or next(filter(None, names.values()), None) or generate_name(reader, next(iter(names)))
        # A former name stands for its current problem. Of a problem in `names`, it becomes the name again.
        if reader.get_problem_key(target) not in names:
            target = reader.resolve_alias(target)
        sources = {key: old for key, old in names.items() if old != target}
        lines = [line for key, old in sources.items() for line in build_naming_lines(reader, key, old, target)]
        return target, [old or format_problem_id(key) for key, old in sources.items()], lines

    target, merged, lines = store.read_index(build_lines)
    append_lines(store, lines)
    link_to_name(store, target)
    return MergeResult(
        store.read_index(lambda reader: load_problem(reader, reader.get_problem_key(target))), merged, lines
    )


def merge_recurrence(store: Store, old: str, new: str) -> str:
    """Merge the problems named `old` and `new`, and return the name of the result."""
    old, new = sanitize_text(old).strip(), sanitize_text(new).strip()
    if not old or not new:
        raise InvalidInput("A recurrence name is empty. Pass the old name and the new name.")

    def resolve_names(reader: IndexReader) -> tuple[str, str]:
        if not has_errors(reader, reader.get_problem_key(old)):
            raise NotFound(t"No error has the recurrence {old:.200}.{suggest_name(reader, old)}")
        return reader.resolve_alias(old), reader.resolve_alias(new)

    source_name, target_name = store.read_index(resolve_names)
    if source_name == target_name and new not in (old, target_name):
        # They are already merged under another name. This renames the problem, which corrects a mistyped merge.
        old, target_name = source_name, new
    if source_name != target_name:
        append_lines(store, [create_line("alias", old=old, new=new)])
        link_to_name(store, target_name)
    return target_name


def build_naming_lines(reader: IndexReader, key: int, old_name: str | None, name: str) -> list[LedgerLine]:
    """Return the lines that put every error of the problem `key` in the problem `name`."""
    if old_name:
        return [create_line("alias", old=old_name, new=name)]
    # Each error gets its own line, so that the result does not depend on a version's fingerprints.
    return [
        build_row_update(reader, row_id, {"recurrence": name})
        for row_id in identity_queries.list_unnamed_rows(reader, key)
    ]


def generate_name(reader: IndexReader, key: int) -> str:
    """Return an unused recurrence name from the first words of the problem's title."""
    problem = load_problem(reader, key)
    words = "_".join(re.findall(r"[^\W_]+", problem.title.casefold()))
    name = words[:_MAX_GENERATED_NAME_LENGTH]
    if name != words:
        name = name.rpartition("_")[0] or name
    is_unused = name and not has_errors(reader, reader.get_problem_key(name))
    return name if is_unused else f"{name or 'problem'}_{problem.problem_id.lower()}"


def unmerge_problems(store: Store, references: Sequence[str]) -> list[Problem]:
    """Separate the problems whose former names or ids are `references`, and return them."""
    if not references:
        raise InvalidInput("Pass the former name or id of a merged problem.")
    lines = store.read_index(
        lambda reader: [
            line for reference in dict.fromkeys(references) for line in _build_unmerge_lines(reader, reference)
        ]
    )
    append_lines(store, lines)
    return store.read_index(lambda reader: [load_problem(reader, key) for key in find_problem_keys(reader, references)])


def _build_unmerge_lines(reader: IndexReader, reference: str) -> list[LedgerLine]:
    key, reference = find_problem_key(reader, reference), reference.strip()
    current_name, key_range = get_problem_name(reader, key), parse_problem_id(reference)
    if current_name is None:
        raise InvalidInput(f"{reference} is not merged with another problem, so there is nothing to undo.")
    merged_names = identity_queries.list_merged_names(reader, current_name)
    name = (
        reference if reference in merged_names else key_range and identity_queries.find_former_name(reader, key_range)
    )
    if name:
        return _build_alias_undo_lines(reader, key, str(name), current_name)
    rows = identity_queries.list_former_rows(reader, key_range) if key_range else []
    if not rows:
        choices = f" Its former names: {', '.join(merged_names)}." if merged_names else ""
        raise InvalidInput(f"{reference} is a current problem. Pass a name or id from before the merge.{choices}")
    return [
        build_row_update(reader, row_id, UNLINK_FIELDS)
        for row_id in rows
        if get_row_problem_key(reader, row_id) == key and reader.read_entry(row_id).get("recurrence")
    ]


def _build_alias_undo_lines(reader: IndexReader, key: int, name: str, current_name: str) -> list[LedgerLine]:
    line_ids = [
        get_line_identity(line)
        for line in select_active_aliases(reader.read_lines(ALIAS_LINES_KEY))
        if line["old"] == name or (line["old"] == current_name and line["new"] == name)
    ]
    # Errors with its messages that were linked during the merge have the merged name.
    relinks = [
        build_row_update(reader, row_id, {"recurrence": name, "linked_by": "recall"})
        for fingerprint in identity_queries.list_fingerprints(reader, key, name)
        for row_id in identity_queries.list_linked_rows(reader, key, fingerprint)
        if reader.read_entry(row_id)["recurrence"] != name
    ]
    return [create_line("alias", old=name, new=name, undoes=line_ids), *relinks]
