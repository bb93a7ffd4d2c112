"""The fingerprint under which the index stores an error."""

from error_ledger.core.entries import ErrorEntry
from error_ledger.core.error_context import ErrorContext
from error_ledger.core.problems import GENERIC_PREFIX
from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.fingerprint.tool_errors import compute_tool_error_fingerprint
from error_ledger.matching.origin import extract_origin, is_refusal


def compute_entry_fingerprint(entry: ErrorEntry, provider: str) -> str:
    """Return the key that groups errors without a recurrence. A detector's findings are one problem per provider."""
    detector = entry.get("detector")
    if detector and detector != "masked_error":
        return f"{detector}@{provider}"
    if command := entry.get("command"):
        is_usage_error = bool(entry.get("provisional"))
        fingerprint = compute_tool_error_fingerprint(entry["what"], command, is_usage_error=is_usage_error)
    else:
        fingerprint = compute_fingerprint(entry["what"])
    scope = f"@{provider}" if detector else _get_origin_scope(entry)
    return (GENERIC_PREFIX if fingerprint.generic else "") + fingerprint.id + scope


def _get_origin_scope(entry: ErrorEntry) -> str:
    """Return the suffix that makes a refused tool call one problem per host, else per program."""
    if "tool" not in entry or not is_refusal(entry["what"]):
        return ""
    origin = extract_origin(entry["what"], ErrorContext.from_entry(entry))
    return "".join(f"@{name}" for name in origin.hosts or origin.programs)
