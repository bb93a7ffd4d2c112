"""A PostgreSQL remote: one table of lines, whose ids commit in order (see postgres_v1.sql).

A position is a row's id and arrival time. The time distinguishes rows that reuse an id after a restore.
"""

import socket
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from itertools import groupby
from typing import Any
from urllib.parse import unquote

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict

from error_ledger.exceptions import InvalidInput, StorageError
from error_ledger.exchange.sync.records import ERRORS, RECEIPTS, OutgoingLine
from error_ledger.exchange.sync.remotes.base import IDLE_TIMEOUT_FACTOR, RETRY_ADVICE, RemoteBatch, WriteResult
from error_ledger.exchange.sync.remotes.postgres_rows import build_row
from error_ledger.exchange.sync.remotes.url import RemoteTarget
from error_ledger.store.purge_match import LINE_KEY_PREFIX, RECEIPT_KEY_PREFIX

_SCHEMA_VERSION = 1
_BATCH_BYTES = 2 * 1024 * 1024
# A stricter level would hide from an insert the purge that committed while it waited for the lock.
# It is set for each transaction, because a connection pooler passes session settings on to other clients.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_POSITION_EXPRESSION = "id || ' ' || extract(epoch FROM received_at)::numeric(20, 6)"
_SELECT_LATEST_POSITION = f"SELECT {_POSITION_EXPRESSION} FROM error_ledger.lines ORDER BY id DESC LIMIT 1"
_SELECT_PAGE = f"""
SELECT id, stream, line FROM (
    SELECT id, stream, line, sum(octet_length(line)) OVER (ORDER BY id) - octet_length(line) AS before
    FROM error_ledger.lines WHERE id > %s AND id <= %s ORDER BY id LIMIT 5000
) page WHERE before < {_BATCH_BYTES} ORDER BY id"""
# One statement, so that the writers' lock is never held while the server waits for a client.
_INSERT_LINES = """
WITH added AS (
    INSERT INTO error_ledger.lines (stream, line_id, line, kind, error_id, ts, facts)
    SELECT * FROM json_to_recordset(%s::json)
        AS (stream text, line_id text, line text, kind text, error_id text, ts timestamptz, facts jsonb)
    ON CONFLICT DO NOTHING RETURNING 1
) SELECT count(*) FROM added"""
_COUNT_LINES = (
    "SELECT count(*) FROM (SELECT FROM error_ledger.lines WHERE id > %s AND id <= %s ORDER BY id LIMIT %s) new_rows"
)
_FROM_LISTED_LINES = "FROM error_ledger.lines WHERE stream = %s AND line_id = ANY(%s) AND kind IS DISTINCT FROM 'purge'"


class PostgresRemote:
    batch_bytes = _BATCH_BYTES
    filters_writes = True

    def __init__(self, target: RemoteTarget, timeout: float, *, may_create: bool) -> None:
        self._target, self._may_create = target, may_create
        self._query_timeout = timeout * IDLE_TIMEOUT_FACTOR
        self._latest_position, self._has_schema = "", False
        try:
            url_settings: dict[str, Any] = conninfo_to_dict(target.address.url)
        except psycopg.Error as error:
            raise InvalidInput(target.format_failure("parse the URL", str(error))) from None
        settings: dict[str, Any] = {"connect_timeout": max(round(timeout), 2), "application_name": "error-ledger"}
        settings |= url_settings | {name: unquote(secret) for name, secret in target.secrets.items()}
        settings["client_encoding"] = "utf8"
        try:
            # No prepared statements, which a connection pooler may not keep.
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
        except psycopg.Error as error:
            raise self._build_remote_error("reach", error) from None

    def fetch_position(self) -> str:
        version = self._query_schema_version()
        if version > _SCHEMA_VERSION:
            raise self._target.build_error("use", f"its tables are version {version}", "Upgrade error-ledger.")
        if version < _SCHEMA_VERSION and self._may_create:
            self._migrate_schema()
        self._has_schema = bool(version or self._may_create)
        self._latest_position = self._query_latest_position()
        return self._latest_position

    def has_position(self, position: str) -> bool:
        if position in ("", self._latest_position):
            return True
        query = f"SELECT {_POSITION_EXPRESSION} FROM error_ledger.lines WHERE id = %s"
        return self._has_schema and self._execute_query(query, _get_row_id(position)) == [(position,)]

    def read_batches(self, since: str) -> Iterator[RemoteBatch]:
        start, end = _get_row_id(since), _get_row_id(self._latest_position)
        last_row_id = start
        while last_row_id < end:
            rows = self._execute_query(_SELECT_PAGE, last_row_id, end)
            last_row_id = rows[-1][0] if rows else end
            for stream, group in groupby(sorted(rows, key=lambda row: row[1]), key=lambda row: row[1]):
                yield RemoteBatch(stream, [line.encode() for _, _, line in group], last_row_id - start, end - start)

    def write_lines(self, lines: Sequence[OutgoingLine]) -> WriteResult:
        [(inserted_count,)] = self._execute_query(
            _INSERT_LINES, orjson.dumps([build_row(line) for line in lines]).decode()
        )
        previous_position, self._latest_position = self._latest_position, self._query_latest_position()
        [(new_row_count,)] = self._execute_query(
            _COUNT_LINES, _get_row_id(previous_position), _get_row_id(self._latest_position), inserted_count + 1
        )
        # A purge deletes rows, which invalidates the count. Another writer's purge must be read in any case.
        [(purge_count,)] = self._execute_query(
            "SELECT count(*) FROM error_ledger.lines WHERE kind = 'purge' AND id > %s", _get_row_id(previous_position)
        )
        return WriteResult(
            self._latest_position, inserted_count, is_contiguous=new_row_count == inserted_count and not purge_count
        )

    def remove_purged_lines(
        self, purge_keys: Collection[str], *, has_purged_lines: bool, may_write: bool
    ) -> str | None:
        """Delete the purged aliases and receipts that 0.1.0 inserted without a purge key. A trigger deletes others."""
        remaining_count = 0
        for stream, prefix in ((ERRORS, LINE_KEY_PREFIX), (RECEIPTS, RECEIPT_KEY_PREFIX)):
            line_ids = [key.removeprefix(prefix) for key in purge_keys if key.startswith(prefix) and key.isprintable()]
            if not (line_ids and self._has_schema):
                continue
            [(row_count, may_delete)] = self._execute_query(
                f"SELECT count(*), has_table_privilege('error_ledger.lines', 'DELETE') {_FROM_LISTED_LINES}",
                stream,
                line_ids,
            )
            if row_count and may_write and may_delete:
                self._execute_query(f"DELETE {_FROM_LISTED_LINES}", stream, line_ids)
            else:
                remaining_count += row_count
        if not remaining_count:
            return None
        return (
            f"The remote still contains {remaining_count:,} purged line(s)."
            " A sync that pushes as the database's owner removes them."
        )

    def close(self) -> None:
        self._connection.close()

    def _query_latest_position(self) -> str:
        rows = self._execute_query(_SELECT_LATEST_POSITION) if self._has_schema else []
        return str(rows[0][0]) if rows else ""

    def _query_schema_version(self) -> int:
        if not self._execute_query(
            "SELECT 1 FROM pg_tables WHERE schemaname = 'error_ledger' AND tablename = 'versions'"
        ):
            return 0
        return int(self._execute_query("SELECT coalesce(max(version), 0) FROM error_ledger.versions")[0][0])

    def _migrate_schema(self) -> None:
        self._execute_query(_BEGIN)
        self._execute_query("SELECT pg_advisory_xact_lock(hashtext('error_ledger.versions'))")
        # An administrator may have created the schema for a role that lacks the CREATE privilege.
        if not self._execute_query("SELECT 1 FROM pg_namespace WHERE nspname = 'error_ledger'"):
            self._execute_query("CREATE SCHEMA error_ledger")
        if not (current_version := self._query_schema_version()):
            self._execute_query(
                "CREATE TABLE error_ledger.versions (version int PRIMARY KEY, applied_at timestamptz NOT NULL)"
            )
        for version in range(current_version + 1, _SCHEMA_VERSION + 1):
            self._execute_query(
                files("error_ledger.exchange.sync.remotes").joinpath(f"postgres_v{version}.sql").read_text("utf-8")
            )
            self._execute_query("INSERT INTO error_ledger.versions VALUES (%s, now())", version)
        self._execute_query("COMMIT")

    def _execute_query(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._enforce_timeout() as timed_out:
            try:
                cursor = self._execute_in_transaction(query, parameters)
                return cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                cause = TimeoutError(f"no response for {self._query_timeout:g}s") if timed_out.is_set() else error
                raise self._build_remote_error("sync with", cause) from None

    def _execute_in_transaction(self, query: str, parameters: Sequence[object]) -> psycopg.Cursor[Any]:
        """Execute `query` in the open transaction, or else in a new one."""
        if query == _BEGIN or self._connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            return self._connection.execute(query, parameters or None)
        # Pipelined, so that COMMIT releases the writers' lock without another round trip.
        with self._connection.pipeline():
            self._connection.execute(_BEGIN)
            cursor = self._connection.execute(query, parameters or None)
            self._connection.execute("COMMIT")
        return cursor

    @contextmanager
    def _enforce_timeout(self) -> Iterator[threading.Event]:
        """Shut down the socket on timeout. A frozen server ignores statement_timeout and still answers keepalives."""
        timed_out = threading.Event()

        def shut_down_socket() -> None:
            timed_out.set()
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(self._connection.fileno())) as duplicate_socket,
            ):
                duplicate_socket.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self._query_timeout, shut_down_socket)
        timer.start()
        try:
            yield timed_out
        finally:
            timer.cancel()

    def _build_remote_error(self, operation: str, error: Exception) -> StorageError:
        advice = RETRY_ADVICE
        if "no password supplied" in str(error):
            advice = "Passwords are never stored: pass it in the URL each time, in PGPASSWORD or in ~/.pgpass."
        elif isinstance(error, psycopg.errors.InsufficientPrivilege):
            advice = "The database's owner must sync once, and then grant this role SELECT and INSERT."
        # Later lines of the message may quote a ledger line, or repeat the cause for each address of the host.
        return self._target.build_error(operation, str(error).partition("\n")[0], advice)


def _get_row_id(position: str) -> int:
    return int(position.partition(" ")[0] or 0)
