"""The scan source for OpenCode's database. It also stores credentials, so access is limited to three tables."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from error_ledger.capture.analysis.analyzer import SessionAnalyzer
from error_ledger.capture.analysis.result import AnalysisResult
from error_ledger.capture.analysis.transcript import finish_transcript_analysis
from error_ledger.capture.findings.finding import Finding
from error_ledger.capture.history.source import ReadOptions, ScanSource, SourceResult
from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS
from error_ledger.clients.adapters.opencode import OpenCodeSessionAdapter
from error_ledger.clients.events import Position
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.config import Config

_MAX_SESSION_DEPTH = 20
_READABLE_TABLES = ("session", "message", "part")
_SESSIONS_SQL = """
    SELECT id, parent_id, directory, max(time_updated,
        coalesce((SELECT max(time_updated) FROM message WHERE session_id = session.id), 0),
        coalesce((SELECT max(time_updated) FROM part WHERE message_id =
            (SELECT id FROM message WHERE session_id = session.id ORDER BY time_created DESC LIMIT 1)), 0))
    FROM session WHERE time_updated >= ? ORDER BY id"""
# A fork records no parent. It was created after its first message, whose time it shares with the original.
_FORK_SESSIONS_SQL = """
    SELECT id FROM session, (
        SELECT directory AS own_directory, time_created AS own_created,
            (SELECT min(time_created) FROM message WHERE session_id = ?1) AS first_message
        FROM session WHERE id = ?1)
    WHERE id = ?1 OR (directory = own_directory AND parent_id IS NULL AND max(time_created, own_created) > first_message
        AND (SELECT min(time_created) FROM message WHERE session_id = session.id) = first_message)
    ORDER BY time_created, id"""
_MESSAGES_SQL = "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS_SQL = f"SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? AND length(data) <= {MAX_ROW_BYTES} ORDER BY id"


class _Session(NamedTuple):
    id: str
    parent_id: str | None
    directory: str
    updated_ms: int


def list_session_sources(path: str) -> list[ScanSource]:
    """Return one source for each session and its sub-agents. Raise sqlite3.Error if `path` has another schema."""
    session_trees = _load_session_trees(path, since=0)
    average_size = Path(path).stat().st_size // max(len(session_trees), 1)
    sources = []
    for root_id, session_tree in session_trees.items():
        updated_ms = max(session.updated_ms for session in session_tree)
        sources.append(
            ScanSource(
                f"{path}#{root_id}",
                average_size,
                updated_ms / 1000,
                str(updated_ms),
                partial(_read_session_tree, path, session_tree),
            )
        )
    return sources


def analyze_session(path: str, session_id: str, config: Config, *, since: float, ended: bool) -> AnalysisResult | None:
    """Analyze a root session and its sub-agents. Return None unless it was updated after `since`."""
    if (session_tree := _load_session_trees(path, since).get(session_id)) is None:
        return None
    analyzer = SessionAnalyzer(rules=config.rules, model_aliases=config.model_aliases)
    return _analyze_session_tree(path, session_tree, analyzer, ended=ended)[0]


def find_recent_findings(path: str, cwd: str, since: float) -> Iterator[Finding]:
    """Yield the findings of the sessions in `cwd` that were updated after `since`."""
    for session_tree in _load_session_trees(path, since).values():
        if session_tree[0].directory == cwd:
            yield from _analyze_session_tree(path, session_tree, SessionAnalyzer(), ended=True)[0].findings


def _load_session_trees(path: str, since: float) -> dict[str, list[_Session]]:
    """Return the sessions updated after `since`, grouped by root session id, with the root first."""
    with _open_database(path) as database:
        sessions = {row[0]: _Session(*row) for row in database.execute(_SESSIONS_SQL, [since * 1000])}
    session_trees: dict[str, list[_Session]] = defaultdict(list)
    for session in sessions.values():
        root = session
        for _ in range(_MAX_SESSION_DEPTH):
            root = sessions.get(root.parent_id or "", root)
        session_trees[root.id].append(session)
    for session_tree in session_trees.values():
        session_tree.sort(key=lambda session: session.parent_id is not None)
    return session_trees


def _read_session_tree(path: str, session_tree: list[_Session], options: ReadOptions) -> SourceResult:
    if not options.should_include(session_tree[0].directory):
        return SourceResult(is_included=False)
    analyzer = SessionAnalyzer(rules=options.config.rules, model_aliases=options.config.model_aliases)
    result, read_errors = _analyze_session_tree(path, session_tree, analyzer, ended=options.ended)
    entries = result.build_entries("scan", aliases=options.config.provider_aliases)
    return SourceResult(
        entries, read_errors[:1], alternative_ids=result.derive_alternative_ids(), log=result.build_session_log()
    )


def _analyze_session_tree(
    path: str, session_tree: list[_Session], analyzer: SessionAnalyzer, *, ended: bool
) -> tuple[AnalysisResult, list[str]]:
    adapter, read_errors = OpenCodeSessionAdapter(Position(path)), []
    with _open_database(path) as database:
        for session_id, parent_id, directory, _ in session_tree:
            adapter.start_session(session_id, parent_id, directory)
            for message_id, data in database.execute(_MESSAGES_SQL, [session_id]):
                adapter.position.line = message_id
                info = parse_row(data)
                if info is None:
                    read_errors.append(f"{path}#{message_id}: not valid JSON")
                parts = filter(None, (parse_row(part) for (part,) in database.execute(_PARTS_SQL, [message_id])))
                with contextlib.suppress(*ROW_SHAPE_ERRORS):
                    analyzer.process_events(adapter.parse_message(info, parts), adapter.position)
        result = finish_transcript_analysis(analyzer, adapter.client, ended=ended)
        fork_rows = database.execute(_FORK_SESSIONS_SQL, [session_tree[0].id]).fetchall() if result.findings else []
    read_errors += analyzer.list_limit_warnings(f"{path}#{session_tree[0].id}")
    related_sessions = [session_id for (session_id,) in fork_rows]
    return result._replace(directory=session_tree[0].directory, related_sessions=related_sessions), read_errors


@contextlib.contextmanager
def _open_database(path: str) -> Iterator[sqlite3.Connection]:
    # Without a WAL or journal, no process has the database open, and a plain read-only connection would create files.
    has_journal = Path(f"{path}-wal").exists() or Path(f"{path}-journal").exists()
    mode = "mode=ro" if has_journal else "mode=ro&immutable=1"
    with contextlib.closing(sqlite3.connect(f"{Path(path).as_uri()}?{mode}", uri=True, timeout=2)) as database:
        database.set_authorizer(_authorize_session_reads)
        yield database


def _authorize_session_reads(action: int, table: str | None, *_: str | None) -> int:
    reads_session_table = action == sqlite3.SQLITE_READ and table in _READABLE_TABLES
    is_allowed = reads_session_table or action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION)
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY
