"""The receipt of an agent session."""

from collections.abc import Mapping

from error_ledger.agents.hooks.context import SessionContext
from error_ledger.capture.analysis.result import AnalysisResult
from error_ledger.capture.findings.finding import derive_finding_id, normalize_client_timestamp
from error_ledger.clients.project import get_project
from error_ledger.clients.provider_inference import infer_provider
from error_ledger.core.entries import JsonObject
from error_ledger.core.ids import compute_digest
from error_ledger.operations.receipts import create_receipt_id


def build_session_receipt(
    result: AnalysisResult, session_id: str, context: SessionContext, aliases: Mapping[str, str]
) -> JsonObject | None:
    """Return the receipt for the session so far, or None if it has neither a reply nor a failure.

    Every receipt of a session has the same `receipt_id`, and the same `line_id` while the session is unchanged.
    """
    failures, reply = result.failures, result.last_reply
    if not (failures or reply):
        return None
    # A session that changed provider after a failure counts against the provider that failed.
    provider = result.get_provider(context.provider, None, aliases, failures[0] if failures else None)
    errors = [
        {
            "error_id": derive_finding_id(finding, result.client, result.session),
            "ts": normalize_client_timestamp(finding.last_ts or finding.ts),
        }
        for finding in failures
    ]
    last_reply = reply and {
        "ts": normalize_client_timestamp(reply.ts),
        "provider": infer_provider(
            result.client,
            explicit_provider=context.provider,
            endpoint=reply.endpoint or result.endpoint,
            answering_model=reply.model or result.answering_model,
            aliases=aliases,
        ),
    }
    receipt_id = create_receipt_id("session", result.client, session_id)
    return {
        "receipt_id": receipt_id,
        "line_id": compute_digest(ascii([receipt_id, errors, last_reply]).encode()),
        "ts": max(item["ts"] for item in [*errors, last_reply] if item),
        "unit": "session",
        "provider": provider,
        "outcome": "failed" if failures else "ok",
        "client": result.client,
        "model": result.answering_model,
        "session": session_id,
        "project": get_project(result.directory, result.remote_url),
        **context.fields,
        "last_reply": last_reply,
        "last_errors": errors or None,
    }
