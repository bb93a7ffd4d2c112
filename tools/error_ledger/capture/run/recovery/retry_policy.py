"""Select the error that stopped an attempt, and decide whether a retry or a fallback can help."""

from collections.abc import Sequence

from error_ledger.capture.findings.finding import Finding
from error_ledger.core.entries import ErrorEntry
from error_ledger.schema import Action

_NO_RETRY_REASONS: dict[Action | None, str] = {
    "login": "it needs a login or another key",
    "pay": "it needs a payment",
    "switch_model": "it needs another model",
    "reduce_input": "the input is too long",
    "fix_request": "the request is invalid",
}


def find_blocking_error(failures: Sequence[tuple[Finding, ErrorEntry]]) -> ErrorEntry | None:
    """Return the last error that stopped the main agent, or None if the run produced an answer of any quality."""
    fatal_entries = [entry for finding, entry in failures if finding.fails_run and not finding.agent]
    errors = [entry for entry in fatal_entries if entry.get("detector") in (None, "masked_error")]
    stalls = [entry for entry in fatal_entries if entry.get("detector") == "stall"]
    return next(reversed(errors or stalls), None)


def is_retryable(error: ErrorEntry) -> bool:
    action = error.get("action")
    return action == "wait" or (action == "retry" and error["category"] in ("provider_quota", "provider_unavailable"))


def can_use_fallback(error: ErrorEntry) -> bool:
    """Return whether the error is specific to the provider or account, and not to the request or the machine."""
    is_provider_error = error["category"] in ("provider_quota", "provider_auth", "provider_unavailable")
    return is_provider_error or error.get("action") == "switch_model"


def explain_no_retry(error: ErrorEntry) -> str:
    return _NO_RETRY_REASONS.get(error.get("action"), "the error is not known to be transient")
