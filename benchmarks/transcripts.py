"""Write about 100 MB of history per client, for timing `scan`: python -m benchmarks.transcripts DIRECTORY

Sessions repeat the recorded turns. Their rows are small and two in three calls fail, so this is the slow case: in
real history most bytes are long outputs, which are much cheaper to scan.
"""

import os
import sqlite3
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

from tests.recordings.replay import CLIENTS, OLD_TIMESTAMP, encode_rows, load_recordings

MEGABYTES = 100
SESSION_COUNT = 20
# One turn in this many has a failure that `scan` records.
FAILURE_INTERVAL = 50
_SCENARIOS = ("healthy", "tool_fixed")
_SCHEMA = """
    CREATE TABLE session (id TEXT PRIMARY KEY, parent_id, directory, time_created, time_updated);
    CREATE TABLE message (id TEXT PRIMARY KEY, session_id, time_created, time_updated, data);
    CREATE TABLE part (id TEXT PRIMARY KEY, message_id, session_id, time_created, time_updated, data);
    CREATE INDEX message_by_session ON message (session_id, time_created, id);
    CREATE INDEX part_by_message ON part (message_id, id);
"""


def write_history(directory: Path, megabytes: float = MEGABYTES) -> None:
    for client in CLIENTS:
        client_directory = directory / f"{client}-{megabytes:g}MB"
        client_directory.mkdir(parents=True, exist_ok=True)
        size = int(megabytes * 1e6 / SESSION_COUNT)
        if client == "opencode":
            _write_database(client_directory / "opencode.db", size)
        else:
            for session_index in range(SESSION_COUNT):
                _write_session(client_directory / f"session-{session_index:02}.jsonl", client, session_index, size)


def _select_scenario(turn_index: int) -> str:
    return _SCENARIOS[turn_index % FAILURE_INTERVAL == 1]


def _write_session(path: Path, client: str, session_index: int, size: int) -> None:
    turns = {}
    for scenario in _SCENARIOS:
        files = load_recordings(client)[scenario]["files"]
        header, *rows = max(files.values(), key=len)
        recorded_id = str(header.get("sessionId") or header.get("created_at") or header["payload"]["id"]).encode()
        new_id = (
            recorded_id[:-4] + b"%04d" % session_index
            if client == "kimi"
            else b"01a2d750-0000-7000-8000-%012d" % session_index
        )
        turns[scenario] = [encode_rows(part).replace(recorded_id, new_id) for part in ([header], rows)]
    with path.open("wb") as file:
        file.write(turns["healthy"][0])
        for turn_index in count():
            if file.tell() >= size:
                break
            file.write(turns[_select_scenario(turn_index)][1])
    os.utime(path, (OLD_TIMESTAMP, OLD_TIMESTAMP))


def _write_database(path: Path, size: int) -> None:
    """Write an OpenCode database. `size` is the number of file bytes per session, which is what `scan` counts."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_SCHEMA)
        for session_index in range(SESSION_COUNT):
            session, timestamp_ms = f"ses_{session_index:026}", OLD_TIMESTAMP * 1000
            database.execute(
                "INSERT INTO session VALUES (?, NULL, '/home/dev/project', ?, ?)", [session, timestamp_ms, timestamp_ms]
            )
            for turn_index in count():
                page_count, page_size = (
                    database.execute(f"PRAGMA page_{name}").fetchone()[0] for name in ("count", "size")
                )
                if page_count * page_size >= size * (session_index + 1):
                    break
                tables = load_recordings("opencode")[_select_scenario(turn_index)]["database"]
                id_prefix = f"{session_index:02}{turn_index:06}"
                for row in tables["message"]:
                    values = [id_prefix + row["id"], session, turn_index, timestamp_ms, row["data"]]
                    database.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", values)
                for row in tables["part"]:
                    values = [
                        id_prefix + row["id"],
                        id_prefix + row["message_id"],
                        session,
                        turn_index,
                        timestamp_ms,
                        row["data"],
                    ]
                    database.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?, ?)", values)


if __name__ == "__main__":
    write_history(Path(sys.argv[1]))
