"""Agent Teams directories. The fixtures follow the app's published schemas and are not recordings."""

import json

import pytest

from error_ledger import Ledger
from error_ledger.capture.scan import scan
from tests.support.scanning import scan_entries

TIMESTAMP = "2026-08-10T09:00:00.000Z"
QUOTA_ERROR = "API Error: 429 Too Many Requests"
HEALTHY_MEMBER = {"providerId": "codex", "launchState": "confirmed_alive", "bootstrapConfirmed": True}


@pytest.fixture
def team_directory(tmp_path):
    return tmp_path / "teams/review"


def write_json(team_directory, name, document):
    (team_directory / name).parent.mkdir(parents=True, exist_ok=True)
    (team_directory / name).write_text(json.dumps(document, indent=None if name.endswith("l") else 2))


def write_launch_state(team_directory, phase="finished", **members):
    write_json(
        team_directory,
        "launch-state.json",
        {"version": 2, "updatedAt": TIMESTAMP, "launchPhase": phase, "members": members},
    )


def write_manifest(team_directory, run_id, code, **members):
    statuses = {name: {"status": "error", "error": error} for name, error in members.items()}
    attributes = {
        "createdAt": TIMESTAMP,
        "runId": run_id,
        "reason": "launch_failed",
        "providerId": "codex",
        "model": "gpt-5.5",
    }
    document = attributes | {"classification": {"code": code, "evidence": []}, "memberSpawnStatuses": statuses}
    write_json(team_directory, f"launch-failure-artifacts/{run_id}/manifest.json", document)


def test_failure_reported_in_three_files_is_one_entry(team_directory):
    write_manifest(team_directory, "run-1", "provider_quota", reviewer=QUOTA_ERROR)
    write_launch_state(
        team_directory,
        lead=HEALTHY_MEMBER,
        reviewer={"launchState": "failed_to_start", "hardFailureReason": QUOTA_ERROR},
    )
    write_json(
        team_directory,
        "bootstrap-journal.jsonl",
        {"ts": TIMESTAMP, "type": "terminal", "status": "failed", "reason": QUOTA_ERROR},
    )
    (entry,) = scan_entries(team_directory.parent)
    assert entry["category"] == "provider_quota"
    assert entry["provider"] == "codex"
    assert entry["run_id"] == "run-1"
    assert entry["ts"][:19] == TIMESTAMP[:19]
    assert entry["stage"] == "launch"
    assert entry["chain_step"] == "review/reviewer"


def test_each_failed_launch_is_recorded_and_classified_by_its_code(team_directory):
    write_manifest(team_directory, "run-1", "provider_auth")
    write_manifest(team_directory, "run-2", "provider_auth")
    assert [entry["category"] for entry in scan_entries(team_directory)] == ["provider_auth"] * 2


@pytest.mark.parametrize(("phase", "detectors"), [("active", []), ("finished", ["stall", "empty_output"])])
def test_silent_failures_are_recorded_only_after_launch_finishes(team_directory, phase, detectors):
    pending_member = {"launchState": "runtime_pending_bootstrap", "bootstrapConfirmed": False}
    write_launch_state(
        team_directory, phase, lead=HEALTHY_MEMBER, slow=pending_member, left={"launchState": "skipped_for_launch"}
    )
    states = {"lane:a": "active", "lane:b": "active", "lane:c": "stopped"}
    write_json(
        team_directory,
        ".opencode-runtime/lanes.json",
        {"lanes": {lane: {"state": state} for lane, state in states.items()}},
    )
    for lane, entries in [("a", []), ("b", [{"file": "x"}]), ("c", [])]:
        write_json(team_directory, f".opencode-runtime/lanes/lane%3A{lane}/manifest.json", {"entries": entries})
    entries = scan_entries(team_directory)
    assert [entry["detector"] for entry in entries] == detectors
    assert all(entry["category"] == "orchestration" for entry in entries)
    assert all(entry["signal_source"] == "silent" for entry in entries)


def test_corrupt_team_file_is_reported_and_other_files_are_read(team_directory, tmp_path):
    write_manifest(team_directory, "run-1", "process_exited")
    (team_directory / "launch-state.json").write_text('{"members": ')
    report = scan(Ledger(tmp_path / "errors.jsonl"), [team_directory])
    assert report.added == 1
    assert [problem.partition(": ")[0] for problem in report.problems] == [str(team_directory / "launch-state.json")]
