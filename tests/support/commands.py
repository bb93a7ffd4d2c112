"""Helpers that run the CLI and git as processes, and that build raw ledger lines."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
QUOTA_FIELDS = {"category": "provider_quota", "signal_source": "http_hard"}
QUOTA_FLAGS = ("--category", "provider_quota", "--signal-source", "http_hard")
# Root ignores permission bits unless it drops its capabilities.
UNPRIVILEGED_PREFIX = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()


def run_cli(*arguments, expected_status=0, stdin=b"", prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "error_ledger", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=120, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert expected_status in (None, result.returncode), result.stdout + result.stderr
    return result


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def run_git(*arguments, cwd="."):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "init.defaultBranch=main"]
    return subprocess.run(["git", *identity, *arguments], cwd=cwd, check=True, capture_output=True, text=True).stdout


def create_error_line(error_id, what="disk quota exceeded", ts="2027-01-01T00:00:00Z", **fields):
    status = "resolved" if "resolution" in fields else "unresolved"
    return {"error_id": error_id, "ts": ts, **QUOTA_FIELDS, "what": what, "resolution_status": status, **fields}


def create_update_line(error_id, seq, ts="2027-01-02T00:00:00Z", **fields):
    return {"v": 1, "kind": "update", "error_id": error_id, "ts": ts, "seq": seq, **fields}


def encode_jsonl(*lines):
    return b"".join(json.dumps(line).encode() + b"\n" for line in lines)


def append_bytes(path, data):
    """Append `data` without taking the ledger's lock, as another program would."""
    with open(path, "ab") as file:
        file.write(data)


def get_error_texts(ledger, **filters):
    return sorted(entry["what"] for entry in ledger.errors(**filters))


def read_stored_receipts(ledger):
    path = ledger.path.with_name("receipts.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
