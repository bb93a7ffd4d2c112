"""Load and replay the recordings that record.py made of the real clients."""

import json
import os
import re
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

CLIENTS = ("claude", "codex", "opencode", "gemini", "kimi")
OPENCODE_DATABASE = ".local/share/opencode/opencode.db"
OLD_TIMESTAMP = 1_700_000_000


@cache
def load_recordings(client):
    lines = Path(__file__).with_name(f"{client}.jsonl").read_text().splitlines()
    return {row["scenario"]: row for row in map(json.loads, lines)}


def encode_rows(rows):
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()


def get_recorded_stdout(client, scenario):
    stdout = load_recordings(client)[scenario]["stdout"]
    return stdout.encode() if isinstance(stdout, str) else encode_rows(stdout)


def restore_history(home, client, scenario, *, project="/home/dev/project", timestamp=OLD_TIMESTAMP):
    """Write the client's saved files under `home`, as if it had run in `project` at `when`. Return their paths."""
    recording = json.dumps(load_recordings(client)[scenario]).replace("/home/dev/project", str(project))
    recording = recording.replace("-home-dev-project", re.sub(r"[^A-Za-z0-9]", "-", str(project)))
    recording = json.loads(recording.replace("/home/dev", str(home)))
    paths = []
    for name, rows in recording["files"].items():
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab") as file:
            file.write(encode_rows(rows))
        os.utime(path, (timestamp, timestamp))
        paths.append(path)
    if client == "gemini":
        (home / ".gemini/tmp/project/.project_root").write_text(str(project))
    if recording["database"]:
        paths.append(restore_database(home / OPENCODE_DATABASE, recording["database"], timestamp))
    return paths


def restore_database(path, tables, timestamp):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        for table, rows in tables.items():
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(rows[0])})")
            values = ", ".join(f":{name}" for name in rows[0])
            dated_rows = [row | {"time_updated": timestamp * 1000} for row in rows]
            database.executemany(f"INSERT INTO {table} VALUES ({values})", dated_rows)
    return path
