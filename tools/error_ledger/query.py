"""The read side: query and iterate over errors. As a script, this is `error-ledger query`."""

if __name__ == "__main__":
    __import__("_script").run_command("query")

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, BinaryIO

from error_ledger.clients.project import parse_project_argument
from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.core.error_context import ErrorContext
from error_ledger.core.filters import Filters
from error_ledger.core.problems import Problem
from error_ledger.exceptions import InvalidInput, Parameter, translate_os_errors
from error_ledger.operations.recall import (
    load_matched_problem,
    rank_problems,
    sanitize_query_text,
    select_matches,
    validate_limit,
)
from error_ledger.store.index.error_queries import iter_entry_bytes, list_projects, list_providers
from error_ledger.store.index.filter_sql import FilterClause
from error_ledger.store.index.problem_queries import find_similar_names, has_fix, load_problem
from error_ledger.store.index.reader import IndexReader, parse_indexed_line
from error_ledger.store.store import Store
from error_ledger.utils.text import format_single_line, replace_surrogates

if TYPE_CHECKING:
    from error_ledger.diagnosis.engine import Diagnosis

# Constant, so that `total` does not depend on `limit`.
_MAX_MATCH_COUNT = 50
# Problems with a fix are listed first, so this many times `limit` are examined.
_LOOK_AHEAD_FACTOR = 3
_MAX_SUGGESTED_NAMES = 3


@dataclass(frozen=True)
class QueryResult:
    total: int
    problems: list[Problem]
    errors: list[ErrorEntry]
    # The diagnosis of a text that has no known fix. It comes from the rules, not from the ledger.
    general_advice: Diagnosis | None = None
    # Stored names that are similar to a recurrence filter that matched nothing.
    near_names: tuple[str, ...] = ()

    def as_json(self) -> JsonObject:
        result: JsonObject = {
            "total": self.total,
            "problems": [problem.as_json() for problem in self.problems],
            "errors": self.errors,
        }
        if self.general_advice:
            result["general_advice"] = self.general_advice.as_json()
        if self.near_names:
            result["near_names"] = self.near_names
        return result


def query_errors(store: Store, text: str | None, filters: Filters, limit: int, context: ErrorContext) -> QueryResult:
    """Return the problems and errors that match `text` and `filters`, with general advice if no fix is known."""
    limit = validate_limit(limit)
    if text is None:
        if context.tool or context.command:
            raise InvalidInput(
                t"{Parameter('tool')} and {Parameter('command')} describe an error text. Pass the text too."
            )
        return store.read_index(lambda reader: _query_by_filters(reader, filters, limit))
    if not text.strip():
        raise InvalidInput("The text to look up is empty. Pass an error or a question, or omit the text.")
    query_text = sanitize_query_text(text)
    result = store.read_index(lambda reader: _query_by_text(reader, query_text, filters, limit, context))
    if any(problem.verdict == "same" and problem.fixes for problem in result.problems):
        return result
    from error_ledger.diagnosis.engine import diagnose  # noqa: PLC0415

    diagnosis = diagnose(query_text, provider=filters.provider, rules=store.config.rules)
    return replace(result, general_advice=diagnosis if diagnosis.advice else None)


def iter_errors(store: Store, filters: Filters) -> Iterator[ErrorEntry]:
    """Yield the folded errors that match `filters`, oldest first, with every provisional one."""
    with spool_errors(store, filters) as spool:
        yield from map(parse_indexed_line, spool)


def spool_errors(store: Store, filters: Filters) -> BinaryIO:
    """Return a temporary file with the JSON lines for `iter_errors`, so that a slow consumer holds no lock."""
    from tempfile import TemporaryFile  # noqa: PLC0415

    def spool_entries(reader: IndexReader, spool: BinaryIO) -> None:
        spool.seek(0)
        spool.truncate()
        entries = iter_entry_bytes(reader, FilterClause(reader, filters, include_hidden=True))
        spool.writelines(entry.rstrip() + b"\n" for entry in entries)

    with translate_os_errors("write a temporary file"), ExitStack() as stack:
        spool = stack.enter_context(TemporaryFile())
        store.read_index(lambda reader: spool_entries(reader, spool))
        spool.seek(0)
        stack.pop_all()
    return spool


def describe_unknown_provider(store: Store, provider: str) -> str | None:
    """Return a message that lists the most similar stored providers, or None if an error has `provider`."""
    normalized = store.config.normalize_provider(replace_surrogates(provider))
    return _describe_unknown_name("provider", normalized, set(store.read_index(list_providers)))


def describe_unknown_project(store: Store, project: str) -> str | None:
    """Return a message that lists the most similar stored projects, or None if an error has `project`."""
    project_id = parse_project_argument(replace_surrogates(project))
    return _describe_unknown_name("project", project_id, set(store.read_index(list_projects)))


def _describe_unknown_name(field: str, name: str, stored_names: set[str]) -> str | None:
    from difflib import get_close_matches  # noqa: PLC0415

    if name in stored_names:
        return None
    name = name[:100]
    containing_names = [stored_name for stored_name in stored_names if name.lower() in stored_name.lower()]
    closest = get_close_matches(name, containing_names or stored_names, _MAX_SUGGESTED_NAMES, cutoff=0)
    suggestion = f" The nearest that it has: {', '.join(closest)}." if closest else ""
    return format_single_line(f"The ledger has no error from a {field} named {name}.{suggestion}")


def _query_by_filters(reader: IndexReader, filters: Filters, limit: int) -> QueryResult:
    clause = FilterClause(reader, filters)
    total = clause.count_errors()
    if not total:
        near_names = find_similar_names(reader, filters.recurrence) if filters.recurrence else ()
        return QueryResult(0, [], [], near_names=tuple(near_names))
    keys = sorted(clause.get_newest_problem_keys(limit * _LOOK_AHEAD_FACTOR), key=lambda key: not has_fix(reader, key))
    return QueryResult(
        total,
        [load_problem(reader, key) for key in keys[:limit]],
        [*map(reader.read_visible_entry, clause.get_newest_row_ids(limit))],
    )


def _query_by_text(reader: IndexReader, text: str, filters: Filters, limit: int, context: ErrorContext) -> QueryResult:
    has_filters = filters != Filters()
    # Closer matches that fail the filters must not displace one that passes them.
    filtered_keys = (
        FilterClause(reader, filters, include_hidden=True).get_newest_problem_keys(_MAX_MATCH_COUNT)
        if has_filters
        else []
    )
    matches = rank_problems(reader, text, context=context, limit=2 * _MAX_MATCH_COUNT, extra_problems=filtered_keys)
    matched_keys = [match.problem_key for match in matches]
    clause = FilterClause(reader, filters, matched_keys)
    if has_filters:
        filtered_keys = FilterClause(reader, filters, matched_keys, include_hidden=True).get_newest_problem_keys(
            len(matches)
        )
        matches = [match for match in matches if match.problem_key in filtered_keys]
    return QueryResult(
        clause.count_errors(),
        [load_matched_problem(reader, match) for match in select_matches(matches, limit)],
        [*map(reader.read_visible_entry, clause.get_newest_row_ids(limit))],
    )
