"""Fuzz targets for the client adapters, on streamed output and on stored transcripts."""

import json
from copy import deepcopy
from pathlib import Path

from error_ledger.capture.analysis.stream import Budget, StreamAnalyzer
from error_ledger.capture.analysis.transcript import analyze_transcript
from error_ledger.capture.history.opencode_db import analyze_session
from error_ledger.config import load_config
from error_ledger.core.validation import is_valid_line
from error_ledger.operations.ingestion import build_error_line
from error_ledger.store.sanitization import SanitizedLine
from tests.fuzz.target import SECRET_MARKER, FuzzTarget, assert_no_secret, decode_text, insert_secret
from tests.recordings.replay import CLIENTS, encode_rows, get_recorded_stdout, load_recordings, restore_database

_MAX_LENGTH = 24_000
_WORDS = ["error", "result", "assistant", "user", "tool_use", "tool_result", "max_tokens", "API Error: 429", "failed"]
_WORDS += [SECRET_MARKER, f"Exit code 1\nError: 401 for {SECRET_MARKER}"]


def validate_findings(result, source):
    """Return each finding's category and text, after asserting that it is a valid ledger line."""
    entries = result.build_entries(source, receipt_id="R")
    lines = [SanitizedLine(build_error_line(entry, load_config("."))).line for entry in entries]
    assert all(map(is_valid_line, lines)), "an entry does not match the schema"
    assert_no_secret(json.dumps(lines))
    result.build_session_log()
    return [(line["category"], line["what"]) for line in lines]


def _check_stream(data):
    data = insert_secret(data)

    def analyze_stream(chunk_size):
        analyzer = StreamAnalyzer(budget=Budget(100, 10**6, 5.0), model="glm-5")
        for start in range(0, len(data), chunk_size):
            analyzer.feed_stdout(data[start : start + chunk_size])
        assert isinstance(analyzer.session, str)
        assert all(isinstance(usage, int | float) for usage in (analyzer.turns, analyzer.tokens, analyzer.cost))
        return validate_findings(analyzer.finish_analysis(len(data) % 2, command=["agent"]), "run"), analyzer.session

    assert analyze_stream(len(data) + 1) == analyze_stream(97), "the result depends on the chunk size"


def _check_transcript(data):
    data = insert_secret(data).lstrip()

    def analyze_file(content):
        Path("session.jsonl").write_bytes(content)
        return validate_findings(analyze_transcript("session.jsonl").result, "scan")

    with_bom_and_crlf = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
    assert analyze_file(data) == analyze_file(with_bom_and_crlf), "a BOM or CRLF changes the result"


def _check_database(data):
    """Store each line of `data` in the `data` column of a row of a recorded OpenCode session."""
    scenario, *lines = insert_secret(data).split(b"\n")
    recordings = load_recordings("opencode")
    tables = deepcopy(recordings.get(decode_text(scenario), recordings["tool_fixed"])["database"])
    for row, line in zip(tables["message"] + tables["part"], lines, strict=False):
        row["data"] = line
    Path("opencode.db").unlink(missing_ok=True)
    path = restore_database(Path("opencode.db").absolute(), tables, 1)
    session_id = next(row["id"] for row in tables["session"] if not row["parent_id"])
    validate_findings(analyze_session(str(path), session_id, load_config("."), since=0, ended=True), "scan")


def _load_database_seeds():
    for scenario, recording in load_recordings("opencode").items():
        if (tables := recording["database"]).keys() >= {"message", "part"}:
            yield "\n".join([scenario, *(row["data"] for row in tables["message"] + tables["part"])]).encode()


def _load_stdout_seeds():
    return [get_recorded_stdout(client, scenario) for client in CLIENTS for scenario in load_recordings(client)]


def _load_transcript_seeds():
    recorded_files = [recording["files"] for client in CLIENTS for recording in load_recordings(client).values()]
    return [encode_rows(rows) for files in recorded_files for rows in files.values()]


TARGETS = {
    "opencode": FuzzTarget(_check_database, _load_database_seeds, _WORDS, _MAX_LENGTH, json_mutation_rate=0.9),
    "live": FuzzTarget(_check_stream, _load_stdout_seeds, _WORDS, _MAX_LENGTH, json_mutation_rate=0.9),
    "transcript": FuzzTarget(_check_transcript, _load_transcript_seeds, _WORDS, _MAX_LENGTH, json_mutation_rate=0.9),
}
