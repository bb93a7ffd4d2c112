"""Index queries for the errors that can block a provider. Times are microseconds since the epoch."""

from collections.abc import Iterable

from error_ledger.schema import Category, ResolutionStatus
from error_ledger.store.index.reader import JSON_LIST_SQL, IndexReader, encode_json_list
from error_ledger.utils.named_tuple import NamedTuple

_BLOCKING_CATEGORIES: tuple[Category, ...] = ("provider_quota", "provider_auth", "provider_unavailable")
_COLUMNS = """errors.id, error_id, ts, retry_at, provider, category, status, undated, earlier_receipts,
    iif(provider = '', 'client ' || coalesce(client, ''), provider)"""


class BlockingErrorRow(NamedTuple):
    id: int
    error_id: str
    ts: int
    retry_at: int | None
    provider: str
    category: Category
    status: ResolutionStatus
    undated: bool
    # A JSON list of receipt ids.
    earlier_receipts: bytes | None
    # The provider, else the client: a run that fails on its first request often shows no provider.
    route: str


type RowsById = dict[int, BlockingErrorRow]


def select_errors_after(reader: IndexReader, micros: int, provider: str | None) -> RowsById:
    """Return the errors whose `ts` is after `micros`."""
    facet_ids = reader.fetch_column(
        f"SELECT id FROM facets WHERE category IN {JSON_LIST_SQL}", encode_json_list(_BLOCKING_CATEGORIES)
    )
    condition = f"facet IN {JSON_LIST_SQL} AND ts > {micros:d}"
    return _select_rows(reader, "errors_by_facet", condition, encode_json_list(facet_ids), provider)


def select_errors_resetting_after(reader: IndexReader, micros: int, provider: str | None, *, max_ts: int) -> RowsById:
    """Return the errors whose `retry_at` is after `micros`, and whose `ts` is at most `max_ts`."""
    return _select_rows(reader, "errors_by_retry_at", f"retry_at > ? AND ts <= {max_ts:d}", micros, provider)


def select_errors_by_id(reader: IndexReader, error_ids: Iterable[str], provider: str | None) -> RowsById:
    return _select_rows(reader, "errors_by_id", f"error_id IN {JSON_LIST_SQL}", encode_json_list(error_ids), provider)


def _select_rows(
    reader: IndexReader, index_name: str, condition: str, parameter: object, provider: str | None
) -> RowsById:
    rows = reader.db.execute(
        f"SELECT {_COLUMNS} FROM errors INDEXED BY {index_name} CROSS JOIN facets ON facets.id = facet"
        f" WHERE {condition} AND category IN {JSON_LIST_SQL} AND provider = coalesce(?, provider)",
        [parameter, encode_json_list(_BLOCKING_CATEGORIES), provider],
    )
    return {row[0]: BlockingErrorRow(*row) for row in rows}
