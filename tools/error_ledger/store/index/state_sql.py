"""A problem's state, shared by lookups and listings."""

from error_ledger.store.index.reader import IndexReader
from error_ledger.store.index.rollups import build_mute_expiry_sql
from error_ledger.utils.timestamps import get_current_micros


def get_mute_expiry(reader: IndexReader, problem_key: int) -> int | None:
    """Return the end of the problem's mute in microseconds, or None if it is not muted now."""
    expiry: int | None = reader.fetch_value(f"SELECT {build_mute_expiry_sql('?1')}", problem_key)
    return expiry if expiry and expiry > get_current_micros() else None


def build_span_state_sql() -> str:
    """Return an expression for the current state of a row of `problem_spans`."""
    return f"CASE WHEN muted_until > {get_current_micros()} THEN 'muted' WHEN has_fix THEN 'fixed' ELSE 'open' END"
