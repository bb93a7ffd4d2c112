"""Index queries that match a captured error to a stored one."""

from error_ledger.store.index.reader import IndexReader

_MAX_SAMPLED_ERRORS = 100


def select_error_ids_between(reader: IndexReader, client: str, start_micros: int, end_micros: int) -> list[str]:
    """Return the ids of the errors of `client` whose `ts` is in the closed interval, hidden ones included."""
    return reader.fetch_column(
        "SELECT error_id FROM errors INDEXED BY errors_by_facet"
        " WHERE facet IN (SELECT id FROM facets) AND ts BETWEEN ? AND ? AND client = ? ORDER BY id",
        start_micros,
        end_micros,
        client,
    )


def select_usage_error_history(reader: IndexReader, fingerprint: str) -> tuple[bool, set[str]]:
    """Return whether a new usage error with `fingerprint` would be listed, else the sessions that already have it."""
    rows = reader.db.execute(
        """SELECT (facet >= 0 AND provisional)
                OR EXISTS (SELECT 1 FROM fixes WHERE problem = errors.problem AND authored_count), session
            FROM errors INDEXED BY errors_by_fingerprint WHERE fingerprint = ? LIMIT ?""",
        [fingerprint, _MAX_SAMPLED_ERRORS],
    ).fetchall()
    return any(is_listed for is_listed, _ in rows), {session for _, session in rows if session}


def select_listed_provider(reader: IndexReader, error_id: str) -> str | None:
    """Return the provider under which `retro` counts the error ("" if it has none), or None if `retro` omits it."""
    provider: str | None = reader.fetch_value(
        "SELECT provider FROM errors CROSS JOIN facets ON facets.id = facet WHERE error_id = ? AND facet >= 0", error_id
    )
    return provider
