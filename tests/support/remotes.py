"""Test fixtures for both remotes, which access them directly through git and SQL."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.commands import QUOTA_FIELDS, ROOT, run_git

REF = "refs/error-ledger/lines"
TOKEN = "ghp_" + "Zq81LmT4vX0aB7cD2eF9gH3iJ6kN5oP1rS8u"


class Repository:
    def __init__(self, path):
        self.path, self.url = path, str(path)
        run_git("init", "--bare", self.url)

    def run_git(self, *arguments):
        return run_git(*arguments, cwd=self.path)

    def read_lines(self):
        if not self.run_git("for-each-ref", REF):
            return []
        return self.run_git("grep", "-h", "", REF, "--", "*.jsonl").split("\n")[:-1]

    def insert_raw_lines(self, *lines):
        """Commit `lines` without validation or redaction."""
        data = b"".join(line + b"\n" for line in lines)
        stream = f"commit {REF}\ncommitter x <x> 0 +0000\ndata 0\nfrom {REF}^0\nM 100644 inline errors/planted.jsonl\n"
        stdin = stream.encode() + b"data %d\n%b\n" % (len(data), data)
        subprocess.run(["git", "fast-import", "--quiet"], input=stdin, cwd=self.path, check=True)

    def delete_all_lines(self):
        shutil.rmtree(self.path)
        run_git("init", "--bare", self.url)

    def create_restore_function(self):
        """Return a function that restores the current state."""
        tip = self.run_git("rev-parse", REF).strip()
        return lambda: self.run_git("update-ref", REF, tip)


class Database:
    def __init__(self, server):
        self.server, self.url = server, server.create_database()

    def open_connection(self, **options):
        import psycopg  # noqa: PLC0415 (optional dependency)

        return psycopg.connect(self.url, **options)

    def execute_sql(self, query, *parameters):
        with self.open_connection(autocommit=True) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def read_lines(self):
        if not self.execute_sql("SELECT to_regclass('error_ledger.lines')")[0][0]:
            return []
        return [line for (line,) in self.execute_sql("SELECT line FROM error_ledger.lines ORDER BY id")]

    def insert_raw_lines(self, *lines):
        for index, line in enumerate(lines):
            statement = "INSERT INTO error_ledger.lines (stream, line_id, line) VALUES ('errors', %s, %s)"
            self.execute_sql(statement, f"planted {index}", line.decode())

    def delete_all_lines(self):
        self.execute_sql("DROP SCHEMA error_ledger CASCADE")

    def create_restore_function(self):
        """Return a function that restores the current state, including the id sequence."""
        [(last_row_id,)] = self.execute_sql("SELECT max(id) FROM error_ledger.lines")
        return lambda: self.execute_sql(
            f"DELETE FROM error_ledger.lines WHERE id > {last_row_id};"
            f" ALTER TABLE error_ledger.lines ALTER id RESTART {last_row_id + 1}"
        )


def record_errors(ledger, *error_texts, **fields):
    return [ledger.record(what=what, **QUOTA_FIELDS | fields).error_id for what in error_texts]


def read_stored_lines(ledger):
    return ledger.path.read_text().split("\n")[:-1] if ledger.path.exists() else []


def get_line_texts(lines):
    """Return the sorted `what` values of `lines`, including the duplicates that folding would merge."""
    return sorted(entry["what"] for entry in map(json.loads, lines) if "what" in entry)


def get_folded_errors(ledger):
    return sorted(ledger.errors(), key=lambda entry: entry["error_id"])


def find_uncompressed_files_containing(text, directory):
    return [path for path in Path(directory).rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def start_worker(*arguments):
    """Start a job of sync_workers.py in a new process."""
    script = ROOT / "tests" / "support" / "sync_workers.py"
    return subprocess.Popen([sys.executable, script, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
