"""Translate Filters to an SQL condition on `errors`."""

from collections.abc import Collection, Sequence

from error_ledger.clients.project import parse_project_argument
from error_ledger.core.filters import Filters, convert_filter_to_text
from error_ledger.schema import CATEGORIES, RESOLUTION_STATUSES, SIGNAL_SOURCES, parse_choice
from error_ledger.store.index.keyword_search import MAX_LISTED_ROW_IDS, find_errors_containing
from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list
from error_ledger.utils.timestamps import convert_to_micros, parse_time_argument

_VOCABULARIES: dict[str, Collection[str]] = {
    "category": CATEGORIES,
    "signal_source": SIGNAL_SOURCES,
    "status": RESOLUTION_STATUSES,
}
_LISTED_SQL = "+facet > 0"
_PROBLEMS_SQL, _FACETS_SQL = f"problem IN {JSON_LIST_SQL}", f"facet IN {JSON_LIST_SQL}"


class FilterClause:
    """A condition on `errors`, in `where` and `parameters`. `source` is that table with the most selective index.

    Hidden provisional errors are selected only with `include_hidden`.
    """

    def __init__(
        self,
        reader: IndexReader,
        filters: Filters,
        problems: Sequence[int] | None = None,
        *,
        include_hidden: bool = False,
    ) -> None:
        self._reader = reader
        texts = {
            name: convert_filter_to_text(name, value) for name, value in filters._asdict().items() if value is not None
        }

        # Each term is a condition, its parameter and its index clause. The most selective is first.
        terms: list[tuple[str, object, str | None]] = []
        row_ids = find_errors_containing(reader, texts["keyword"]) if "keyword" in texts else None
        if row_ids is not None and len(row_ids) <= MAX_LISTED_ROW_IDS:
            terms.append((f"id IN {JSON_LIST_SQL}", encode_json_list(row_ids), "NOT INDEXED"))
        terms += [
            (f"{name} = ?", texts[name], _format_indexed_by(name))
            for name in ("receipt_id", "task_id", "run_id")
            if name in texts
        ]
        if "recurrence" in texts:
            named_key = reader.get_problem_key(texts["recurrence"].strip())
            problems = [named_key] if problems is None or named_key in problems else []
        if problems is not None:
            terms.append((_PROBLEMS_SQL, encode_json_list(problems), _format_indexed_by("problem")))
        terms += self._build_context_terms(texts)
        facet_filters = self._parse_facet_filters(texts)
        # Without another filter, every facet is scanned from its newest error, so `ts` needs no separate index.
        if facet_filters or not terms:
            min_facet = -(2**63) if include_hidden else 0
            conditions = "".join(f" AND {name} = ?" for name in facet_filters)
            facet_ids = reader.fetch_column(
                f"SELECT id FROM facets WHERE id > ?{conditions}", min_facet, *facet_filters.values()
            )
            terms.append((_FACETS_SQL, encode_json_list(facet_ids), _format_indexed_by("facet")))
        elif not include_hidden:
            terms.append((_LISTED_SQL, None, None))
        self._keyword_only_row_ids = None
        if row_ids is not None and len(row_ids) > MAX_LISTED_ROW_IDS:
            if len(texts) == 1 and problems is None and not include_hidden:
                self._keyword_only_row_ids = row_ids
            reader.db.create_function("has_keyword", 1, row_ids.__contains__)
            terms.append(("has_keyword(id)", None, None))
        if "since" in texts:
            terms.append(("ts >= ?", convert_to_micros(parse_time_argument(texts["since"])), None))
        if "until" in texts:
            terms.append(("ts <= ?", convert_to_micros(parse_time_argument(texts["until"], end_of_day=True)), None))

        self.problems = problems
        self._is_in_facet_rollup = all(term[0] in (_PROBLEMS_SQL, _FACETS_SQL, _LISTED_SQL) for term in terms)
        self.source = f"errors {terms[0][2]}"
        self.where = " AND ".join(condition for condition, _, _ in terms)
        self.parameters = [parameter for _, parameter, _ in terms if parameter is not None]

    def _build_context_terms(self, texts: dict[str, str]) -> list[tuple[str, object, str]]:
        """Return a term for each filter on a column that has few distinct values."""
        conditions: dict[str, tuple[str, object]] = {
            name: (f"{name} = ?", texts[name]) for name in ("domain", "chain_step") if name in texts
        }
        if "project" in texts:
            conditions["project"] = ("project = ?", parse_project_argument(texts["project"]))
        if "model" in texts:
            names = encode_json_list(self._reader.config.list_model_names(texts["model"]))
            conditions["model"] = (f"model IS NOT NULL AND model COLLATE NOCASE IN {JSON_LIST_SQL}", names)
        if "client" in texts:
            conditions["client"] = ("client IS NOT NULL AND client = ? COLLATE NOCASE", texts["client"])
        return [(*condition, _format_indexed_by(name)) for name, condition in conditions.items()]

    def _parse_facet_filters(self, texts: dict[str, str]) -> dict[str, str]:
        facet_filters = (
            {"provider": self._reader.config.normalize_provider(texts["provider"])} if "provider" in texts else {}
        )
        for name, vocabulary in _VOCABULARIES.items():
            if name in texts:
                # The vocabulary is closed only for writing: a value that another program stored can be queried.
                stored = self._reader.fetch_value(f"SELECT {name} FROM facets WHERE {name} = ?", texts[name])
                facet_filters[name] = stored or parse_choice(name, texts[name], vocabulary)
        return facet_filters

    def count_errors(self) -> int:
        checkpoint, row_ids = self._reader.checkpoint, self._keyword_only_row_ids
        if row_ids and not (checkpoint.corrupt_line_count or checkpoint.newer_line_count):
            # Each of `row_ids` is a row, so only the hidden rows need reading.
            hidden_ids = self._reader.fetch_column("SELECT id FROM errors INDEXED BY errors_by_facet WHERE facet < 0")
            return len(row_ids) - len(row_ids.intersection(hidden_ids))
        sql = f"SELECT count(*) FROM {self.source} WHERE {self.where}"
        if self.where == _FACETS_SQL:
            sql = f"SELECT sum(count) FROM facet_counts WHERE {_FACETS_SQL}"
        elif self.where == f"{_PROBLEMS_SQL} AND {_LISTED_SQL}":
            sql = f"SELECT sum(listed_count) FROM problem_providers WHERE {_PROBLEMS_SQL}"
        return int(self._reader.fetch_value(sql, *self.parameters) or 0)

    def build_problem_counts_sql(self) -> str:
        """Return a query for each `problem` and its `error_count` among the matching errors. It takes `parameters`."""
        if self._is_in_facet_rollup:
            counts_sql = "SELECT problem, sum(count) AS error_count FROM problem_facets WHERE count"
            return f"{counts_sql} AND {self.where} GROUP BY 1"
        return f"SELECT problem, count(*) AS error_count FROM {self.source} WHERE {self.where} GROUP BY 1"

    def get_newest_row_ids(self, limit: int) -> list[int]:
        """Return up to `limit` matching row ids, newest first."""
        sql = f"SELECT id FROM {self.source} WHERE {self.where} ORDER BY ts DESC, id DESC LIMIT ?"
        return self._reader.fetch_column(sql, *self.parameters, limit)

    def get_newest_problem_keys(self, limit: int) -> list[int]:
        """Return up to `limit` problem keys of the matching errors, most recently seen first."""
        problem_keys: dict[int, None] = {}
        batch_size = max(4 * limit, 100)
        sql = f"SELECT problem FROM {self.source} WHERE {self.where} AND +problem NOT IN {JSON_LIST_SQL}"
        while len(problem_keys) < min(limit, limit if self.problems is None else len(self.problems)):
            problems = self._reader.fetch_column(
                f"{sql} ORDER BY ts DESC, id DESC LIMIT ?", *self.parameters, encode_json_list(problem_keys), batch_size
            )
            problem_keys |= dict.fromkeys(problems)
            if len(problems) < batch_size:
                break
        return list(problem_keys)[:limit]


def _format_indexed_by(column: str) -> str:
    return f"INDEXED BY errors_by_{column}"
