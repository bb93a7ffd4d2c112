"""Lookup of a run's failures in its client's history, to deduplicate a run that printed no session id."""

import contextlib
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from error_ledger.capture.analysis.transcript import analyze_transcript
from error_ledger.capture.findings.dedup_keys import compute_message_key
from error_ledger.capture.findings.finding import Finding, derive_finding_id
from error_ledger.capture.history import opencode_db
from error_ledger.capture.history.claims import claim_error_id
from error_ledger.clients import paths
from error_ledger.clients.adapters import kimi, text_mode
from error_ledger.clients.specs import CLIENT_SPECS, KIMI, OPENCODE

_SEARCHABLE_CLIENTS = tuple(spec.name for spec in CLIENT_SPECS.values() if spec.supports_session_lookup)


def match_findings_to_history(client: str, findings: list[Finding], since: float) -> list[Finding]:
    """Give each finding the identity of the same failure in a session in the working directory, written after `since`.

    A match is sufficient for deduplication but not for resuming, because the session may belong to a parallel run.
    If `client` is "", the command may be a wrapper script, so its provider errors are looked up in every client.
    """
    indexes = [index for index, finding in enumerate(findings) if client or _is_provider_error(finding)]
    if not indexes:
        return findings
    clients = (client,) if client else _SEARCHABLE_CLIENTS
    stored_findings: dict[tuple[str, str, str], list[Finding]] = defaultdict(list)
    for name in clients:
        with contextlib.suppress(OSError, sqlite3.Error):
            for finding in list(_iter_recent_findings(name, since)):
                for key in {finding.key, _compute_text_key(finding)}:
                    stored_findings[name, finding.agent, key].append(finding._replace(client=name))
    matched_findings = list(findings)
    for index in indexes:
        finding, candidates = findings[index], []
        for name in clients:
            # A script's output still has the client's prefix before the error.
            fatal_error = finding.what if client else text_mode.detect_text_mode_client(name, (), finding.what).stderr
            text_key = _compute_text_key(finding._replace(what=fatal_error))
            candidates += (
                stored_findings[name, finding.agent, finding.key] or stored_findings[name, finding.agent, text_key]
            )
        if match := _claim_candidate(candidates):
            matched_findings[index] = finding._replace(client=match.client, session=match.session, key=match.key)
    return matched_findings


def _is_provider_error(finding: Finding) -> bool:
    """Exclude detectors' findings: their fixed text, such as a stall's, would match an unrelated session."""
    return finding.category.startswith("provider_") and not finding.detector


def _claim_candidate(candidates: list[Finding]) -> Finding | None:
    """Return the newest candidate that no other run has claimed, so that N runs get the ids of N sessions."""
    candidates = sorted(candidates, key=lambda candidate: candidate.ts, reverse=True)
    try:
        unclaimed = (
            candidate for candidate in candidates if claim_error_id(derive_finding_id(candidate, candidate.client))
        )
        # If all are claimed, this run resumed a session and repeated its error.
        return next(unclaimed, candidates[0] if candidates else None)
    except OSError:
        return candidates[0] if len({candidate.session for candidate in candidates}) == 1 else None


def _compute_text_key(finding: Finding) -> str:
    """Return a key from the error text only. Text mode lacks the error type and HTTP status that history has."""
    if finding.key.startswith("output:") and not finding.fails_run:
        return finding.key  # commands' errors often share a first line
    return re.sub(r" \((?:HTTP|Status:) \S+\)$", "", compute_message_key(finding.what))


def _iter_recent_findings(client: str, since: float) -> Iterator[Finding]:
    cwd = str(Path.cwd())
    if client == OPENCODE.name:
        for path in paths.find_opencode_databases():
            yield from opencode_db.find_recent_findings(path, cwd, since)
    elif client == KIMI.name:
        for _, log_path in kimi.find_recent_logs(since):
            yield from analyze_transcript(log_path, timeout=0.2).result.findings
    else:
        for path in paths.find_transcripts(client, cwd):
            # The client may delete a transcript after it is listed.
            with contextlib.suppress(FileNotFoundError):
                if Path(path).stat().st_mtime >= since:
                    yield from analyze_transcript(path, timeout=0.2, should_include=cwd.__eq__).result.findings
