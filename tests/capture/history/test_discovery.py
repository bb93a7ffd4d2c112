"""`scan` reads each transcript that it finds, or says why it did not."""

from compression import zstd
from pathlib import Path

import pytest

from error_ledger import Ledger
from error_ledger.capture.scan import scan
from error_ledger.clients.paths import find_transcripts
from tests.recordings.replay import restore_history
from tests.support.transcript_rows import create_failure_rows, write_claude_session, write_transcript


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger/errors.jsonl")


def compress_file(path):
    compressed_path = path.with_name(path.name + ".zst")
    compressed_path.write_bytes(zstd.compress(path.read_bytes()))
    path.unlink()
    return compressed_path


def test_compressed_rollout_is_read_and_does_not_count_again(tmp_path, ledger):
    (path,) = restore_history(Path.home(), "codex", "login")
    scan(ledger)
    compress_file(path)
    report = scan(ledger)
    assert report.found == 1
    assert report.added == 0


@pytest.mark.parametrize("byte_range", [slice(0, -20), slice(20, None)])
def test_corrupt_compressed_rollout_is_reported(ledger, byte_range):
    path = compress_file(*restore_history(Path.home(), "codex", "login"))
    path.write_bytes(path.read_bytes()[byte_range])
    (problem,) = scan(ledger).problems
    assert "not valid Zstandard data" in problem


def test_symbolic_links_are_followed_once_and_a_broken_one_is_reported(tmp_path, ledger):
    path = write_claude_session(tmp_path / "disk/session.jsonl", create_failure_rows())
    projects = Path.home() / ".claude/projects"
    projects.mkdir(parents=True)
    for name, target in {"a": path.parent, "b": path.parent, "cycle": projects, "broken": tmp_path / "missing"}.items():
        (projects / name).symlink_to(target)
    report = scan(ledger)
    assert report.read == 1
    assert report.added == 1
    assert report.problems == [f"{projects / 'broken'}: a symbolic link whose target does not exist"]


def test_gemini_sandbox_directory_is_scanned(ledger):
    restore_history(Path.home() / ".cache", "gemini", "tool_fixed")
    assert scan(ledger).added == 1


@pytest.mark.parametrize(
    ("cwd", "name"), [("/srv/\N{ROCKET}shop", "-srv---shop"), ("/" + "a" * 250, "-" + "a" * 199 + "-1x2y3z")]
)
def test_claude_project_directory_is_found(cwd, name):
    path = write_claude_session(Path.home() / ".claude/projects" / name / "session.jsonl", [])
    assert find_transcripts("claude", cwd) == [str(path)]


@pytest.mark.parametrize(
    ("client", "row"),
    [
        ("Qwen Code", {"uuid": "0", "sessionId": "a", "type": "user", "message": {"parts": [{"text": "Start"}]}}),
        ("Copilot CLI", {"type": "session.start", "id": "0", "data": {"sessionId": "a"}}),
    ],
)
def test_unsupported_client_is_named(tmp_path, ledger, client, row):
    write_transcript(tmp_path / "history/other.jsonl", [{"level": "info"}])
    report = scan(ledger, [write_transcript(tmp_path / "history/session.jsonl", [row]).parent])
    assert report.read == 0
    assert report.unrecognized == 2
    (problem,) = report.problems
    assert client in problem
