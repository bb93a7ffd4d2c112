"""The result of analyzing one run or transcript."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from error_ledger.capture.findings.finding import Finding, convert_to_entry, derive_finding_id
from error_ledger.capture.learning.outcomes import LoggedCall, SessionLog
from error_ledger.clients.project import get_project
from error_ledger.clients.provider_inference import infer_provider
from error_ledger.core.entries import ErrorEntry


class ModelReply(NamedTuple):
    ts: str
    endpoint: str
    model: str


class AnalysisResult(NamedTuple):
    client: str  # "" for a plain command
    session: str
    findings: list[Finding]
    answering_model: str = ""
    endpoint: str = ""
    cancelled: bool = False
    # The arguments of `get_project`, which is called only if there are findings.
    directory: str = ""
    remote_url: str = ""
    last_reply: ModelReply | None = None  # the main agent's latest text or tool call
    # The sessions that share this session's history, with the original first. Empty without findings or calls.
    related_sessions: Sequence[str] = ()
    calls: Sequence[LoggedCall] = ()

    @property
    def failures(self) -> list[Finding]:
        """Return the findings that fail the run, with the main agent's first."""
        return sorted(
            (finding for finding in self.findings if finding.fails_run), key=lambda finding: bool(finding.agent)
        )

    def get_provider(
        self,
        explicit_provider: str | None = None,
        environ: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
        finding: Finding | None = None,
    ) -> str:
        """Return the provider of the run, or of the agent that produced `finding`. See `infer_provider`."""
        return infer_provider(
            self.client,
            explicit_provider=explicit_provider,
            environ=environ,
            endpoint=(finding and finding.endpoint) or self.endpoint,
            answering_model=(finding and finding.answering_model) or self.answering_model,
            aliases=aliases,
        )

    def build_session_log(self) -> SessionLog:
        """Return the input of `score_fixes`."""
        findings = {(finding.agent, finding.key): finding for finding in self.findings}
        calls = [
            call._replace(error_id=derive_finding_id(findings[key], self.client, self.session))
            if call.result.finding and (key := (call.agent, call.result.finding.key)) in findings
            else call
            for call in self.calls
        ]
        project = get_project(self.directory, self.remote_url) if calls else ""
        original_session = next(iter(self.related_sessions), self.session)
        return SessionLog(original_session, project, self.directory, calls, self.derive_alternative_ids())

    def build_entries(
        self,
        source: str,
        *,
        provider: str | None = None,
        environ: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
        **fields: Any,
    ) -> list[ErrorEntry]:
        """Return one entry for each finding, in order. Without a session, the ids derive from `receipt_id`."""
        session = self.session or fields.get("receipt_id") or ""
        if self.findings and not fields.get("project"):
            fields["project"] = get_project(self.directory, self.remote_url)
        entries = [
            convert_to_entry(
                finding,
                source=source,
                client=self.client,
                session=session,
                provider=self.get_provider(provider, environ, aliases, finding),
                **fields,
            )
            for finding in self.findings
        ]
        return (
            [entry | {"session": self.related_sessions[0]} for entry in entries] if self.related_sessions else entries
        )

    def derive_alternative_ids(self) -> dict[str, list[str]]:
        """Return, by each finding's error id, the ids that it has in `related_sessions`."""
        return {
            derive_finding_id(finding, self.client, self.session): [
                derive_finding_id(finding._replace(session=session), self.client) for session in self.related_sessions
            ]
            for finding in self.findings
        }
