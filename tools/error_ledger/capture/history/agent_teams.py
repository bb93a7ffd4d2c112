"""The scan source for a team directory of the Agent Teams desktop app: reported and silent launch failures."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from error_ledger.capture.findings.factory import create_detector_finding, create_failure_finding
from error_ledger.capture.findings.finding import Finding, convert_to_entry
from error_ledger.capture.history.source import ReadOptions, ScanSource, SourceResult, create_file_source
from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS, format_epoch_ms
from error_ledger.clients.events import Failure, coerce_text
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.clients.paths import find_matching_paths
from error_ledger.clients.project import get_project
from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.schema import Category

TEAM_MARKER_FILES = frozenset(
    {"launch-state.json", "launch-failure-artifacts", "bootstrap-journal.jsonl", ".opencode-runtime"}
)
_MANIFEST_PATTERN = os.path.join("launch-failure-artifacts", "*", "manifest.json")
_LANE_INDEX_PATH = os.path.join(".opencode-runtime", "lanes.json")
_LANE_MANIFEST_PATTERN = os.path.join(".opencode-runtime", "lanes", "*", "manifest.json")
_CATEGORY_BY_CODE: dict[str, Category] = {
    "workspace_trust_required": "environment",
    "transport_rejected": "orchestration",
    "stdin_missing": "orchestration",
    "provider_quota": "provider_quota",
    "provider_auth": "provider_auth",
    "opencode_runtime_readiness_timeout": "orchestration",
    "process_readiness_timeout": "orchestration",
    "model_no_bootstrap": "provider_output",
    "process_exited": "orchestration",
    "opencode_protocol": "orchestration",
}
_ROOT_CAUSE_BY_LIVENESS = {
    "runtime_process": "The process is alive, and a launch gate failed",
    "stale_metadata": "The saved process or session is gone",
}
_UNCONFIRMED_LAUNCH_STATES = ("starting", "runtime_pending_bootstrap", "confirmed_alive")


def create_team_source(directory: str) -> ScanSource:
    patterns = (
        _MANIFEST_PATTERN,
        "launch-state.json",
        "bootstrap-journal.jsonl",
        _LANE_INDEX_PATH,
        _LANE_MANIFEST_PATTERN,
    )
    return create_file_source(
        directory,
        [path for pattern in patterns for path in _find_files(directory, pattern)],
        partial(_read_team, directory),
    )


def get_team_directory(path: str) -> str | None:
    """Return the team directory if `path` is one of its launch files, else None."""
    parts = path.split(os.sep)
    return next(
        (os.sep.join(parts[:index]) for index in range(len(parts) - 1, 0, -1) if parts[index] in TEAM_MARKER_FILES),
        None,
    )


def _find_files(directory: str, pattern: str) -> list[str]:
    return [path for path in find_matching_paths(directory, pattern) if Path(path).is_file()]


def _read_team(directory: str, options: ReadOptions) -> SourceResult:
    reader = _TeamReader(directory, options)
    reader.read_json_files("config.json", reader.read_config)
    if not options.should_include(reader.cwd):
        return SourceResult(is_included=False)
    # Up to three files report one failure. The manifest has the most detail, so it is read first.
    reader.read_json_files(_MANIFEST_PATTERN, reader.read_manifest)
    reader.read_json_files("launch-state.json", reader.read_state)
    reader.read_json_files(_LANE_INDEX_PATH, reader.read_lanes)
    for path in _find_files(directory, "bootstrap-journal.jsonl"):
        reader.read_journal(path)
    return SourceResult(reader.entries, reader.read_errors)


class _TeamReader:
    def __init__(self, directory: str, options: ReadOptions) -> None:
        self._directory, self._options = directory, options
        self._name = Path(directory).name
        self._is_launching = not options.ended
        self._lane_members: dict[str, JsonObject] = {}
        self._recorded_keys: set[tuple[str, str]] = set()
        self._path, self._content = "", b""
        self.cwd = ""
        self.entries: list[ErrorEntry] = []
        self.read_errors: list[str] = []

    def read_json_files(self, pattern: str, read_document: Callable[[JsonObject], None]) -> None:
        for path in _find_files(self._directory, pattern):
            with Path(path).open("rb") as file:
                self._path, self._content = path, file.read(MAX_ROW_BYTES)
            try:
                read_document(parse_row(self._content))
            except ROW_SHAPE_ERRORS:
                self.read_errors.append(f"{path}: not valid JSON of the expected shape")

    def read_config(self, config: JsonObject) -> None:
        directories = [config.get("projectPath"), *(member.get("cwd") for member in config.get("members") or ())]
        self.cwd = next(filter(None, directories), "")

    def read_manifest(self, manifest: JsonObject) -> None:
        classification = manifest.get("classification") or {}
        code, ts = classification.get("code"), manifest.get("createdAt")
        members = (manifest.get("memberSpawnStatuses") or {}).items()
        reasons = {
            name: text for name, status in members if (text := status.get("hardFailureReason") or status.get("error"))
        }
        messages = dict.fromkeys(filter(None, [manifest.get("reason"), *(classification.get("evidence") or ())]))
        for member, reason in (reasons or {"": "\n".join(messages) or f"The launch failed: {code}"}).items():
            finding = self._create_launch_finding(reason, ts, code)
            self._add_entry(
                finding, member, self._find_line_number(member or "reason"), manifest, run_id=manifest.get("runId")
            )
        self._recorded_keys |= {
            ("", finding.key) for text in messages if (finding := self._create_launch_finding(text, ts))
        }

    def read_state(self, state: JsonObject) -> None:
        self._is_launching = state.get("launchPhase") == "active"
        ts = state.get("updatedAt")
        for name, member in (state.get("members") or {}).items():
            self._lane_members[member.get("laneId")] = member
            if member.get("hardFailure") or member.get("launchState") == "failed_to_start":
                cause = _ROOT_CAUSE_BY_LIVENESS.get(member.get("livenessKind"))
                finding = self._create_launch_finding(
                    member.get("hardFailureReason") or "A team member failed to start", ts
                )
                self._add_entry(finding, name, self._find_line_number(name), member, root_cause=cause)
            elif member.get("launchState") in _UNCONFIRMED_LAUNCH_STATES and not (
                self._is_launching or member.get("bootstrapConfirmed")
            ):
                what = "A team member had not confirmed its bootstrap when the launch finished"
                self._add_entry(_create_silent_finding(what, "stall", ts), name, self._find_line_number(name), member)

    def read_lanes(self, index: JsonObject) -> None:
        for lane_id, lane in index["lanes"].items():
            if lane.get("state") == "active" and not self._is_launching and self._has_no_entries(lane_id):
                what = "An active OpenCode lane has no entries in its manifest: its evidence was never committed"
                finding = _create_silent_finding(what, "empty_output", lane.get("updatedAt"))
                self._add_entry(finding, lane_id, self._find_line_number(lane_id), self._lane_members.get(lane_id, {}))

    def read_journal(self, path: str) -> None:
        self._path = path
        with Path(path).open("rb") as file:
            for line_number, line in enumerate(iter(partial(file.readline, MAX_ROW_BYTES), b""), 1):
                row = parse_row(line)
                if isinstance(row, dict) and "fail" in str(row.get("status") or row.get("action")):
                    reason = row.get("reason") or row.get("detail")
                    if reason and row.get("type") in ("member", "terminal"):
                        self._add_entry(
                            self._create_launch_finding(str(reason), row.get("ts")),
                            str(row.get("name") or ""),
                            line_number,
                            {},
                        )

    def _has_no_entries(self, lane_id: str) -> bool:
        path = Path(self._directory, _LANE_MANIFEST_PATTERN.replace("*", quote(lane_id, safe="!*'()")))
        if not path.is_file():
            return False
        with path.open("rb") as file:
            manifest = parse_row(file.read(MAX_ROW_BYTES))
        return not manifest.get("data", manifest).get("entries")

    def _create_launch_finding(self, reason: str, ts: object, code: str | None = None) -> Finding | None:
        category = _CATEGORY_BY_CODE.get(code or "")
        finding = create_failure_finding(
            Failure(reason, category=category or "orchestration"), _format_timestamp(ts), self._options.config.rules
        )
        if finding is None:
            return None
        return finding._replace(
            ts=_format_timestamp(ts), stage="launch", classified_by="rule" if category else finding.classified_by
        )

    def _find_line_number(self, key: str) -> int:
        return self._content.count(b"\n", 0, max(self._content.find(f'"{key}":'.encode()), 0)) + 1

    def _add_entry(self, finding: Finding | None, member: str, line: int, metadata: JsonObject, **fields: Any) -> None:
        if finding is None or ((member, finding.key) in self._recorded_keys and not fields.get("run_id")):
            return
        self._recorded_keys |= {(member, finding.key), ("", finding.key)}
        provider = metadata.get("providerId")
        entry = convert_to_entry(
            finding,
            source="scan",
            client="agent-teams",
            session=f"{self._name}/{fields.get('run_id') or ''}",
            agent=member,
            project=get_project(coerce_text(self.cwd) or self._directory),
            evidence=[f"{self._path}:{line}"],
            provider=provider and self._options.config.normalize_provider(provider),
            model=metadata.get("model"),
            chain_step="/".join(filter(None, [self._name, member])),
            **fields,
        )
        self.entries.append(entry)


def _create_silent_finding(what: str, detector: str, ts: object) -> Finding:
    """Create an orchestration finding: the app lost a team member, which is not a provider failure."""
    finding = create_detector_finding(detector, what, subject="launch", stage="launch")
    return finding._replace(category="orchestration", action="restart_session", ts=_format_timestamp(ts))


def _format_timestamp(ts: object) -> str:
    return format_epoch_ms(ts) if isinstance(ts, int | float) else str(ts or "")
