"""Constructors of findings from provider errors, harness errors and detectors."""

from collections.abc import Sequence
from functools import partial

from error_ledger.capture.findings.dedup_keys import compute_message_key
from error_ledger.capture.findings.finding import Finding, normalize_client_timestamp, sanitize_error_text
from error_ledger.clients.events import Failure
from error_ledger.core.detectors import DETECTORS
from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.rules.models import Rule
from error_ledger.schema import Stage
from error_ledger.utils.timestamps import parse_timestamp

_MAX_DETAIL_BYTES = 500


def create_detector_finding(
    detector: str, what: str, *, subject: str = "", stage: Stage = "result", stop_reason: str = ""
) -> Finding:
    """Create a finding for `detector`. A session has one entry for each pair of `detector` and `subject`."""
    category, action, advisory = DETECTORS[detector]
    return Finding(
        sanitize_error_text(what),
        f"{detector}:{subject}",
        category,
        "silent",
        detector=detector,
        fails_run=not advisory,
        action=action,
        stage=stage,
        stop_reason=stop_reason,
    )


def create_failure_finding(
    failure: Failure, ts: str = "", rules: Sequence[Rule] = (), provider: str = ""
) -> Finding | None:
    """Create the finding for `failure`, which was reported at `ts`. Return None if it is a cancellation.

    `provider` determines the meaning of vendor error codes and the time zone of a reset time. It is optional,
    because `convert_to_entry` repeats the diagnosis with the entry's provider.
    """
    ts = normalize_client_timestamp(ts)
    what = sanitize_error_text(failure.message) or "An error was reported with no message"
    if failure.status and str(failure.status) not in what:
        what += f" (HTTP {failure.status})"
    if failure.detail:
        what += "\n" + sanitize_error_text(failure.detail, _MAX_DETAIL_BYTES)
    diagnosis = diagnose(what, at=parse_timestamp(ts), provider=provider or None, rules=rules, guess_origin=False)
    if diagnosis.cancelled:
        return None
    detector_spec = DETECTORS.get(failure.detector)
    category = detector_spec.category if detector_spec else diagnosis.category or failure.category
    action = detector_spec.action if detector_spec else diagnosis.action
    return Finding(
        what,
        f"{failure.detector}:" if failure.detector else compute_message_key(failure.message),
        category,
        "http_hard" if failure.status else (diagnosis.category and diagnosis.signal_source) or "router_soft",
        "rule" if diagnosis.category or failure.detector else "fallback",
        detector=failure.detector,
        action=failure.action or action or "",
        stage=diagnosis.stage or "running",
        retry_at=failure.retry_at
        or (normalize_client_timestamp(str(diagnosis.retry_at)) if diagnosis.retry_at else ""),
        diagnose_for_provider=partial(create_failure_finding, failure._replace(message=what, detail=""), ts, rules),
    )


def detect_provider_error(message: str, ts: str, rules: Sequence[Rule]) -> Finding | None:
    """Return a finding if a rule classifies `message`, which may be ordinary output, as a provider error."""
    finding = create_failure_finding(Failure(message), ts, rules) if message else None
    if finding and finding.classified_by == "rule" and finding.category.startswith(("provider_", "context_")):
        return finding
    return None
