"""Convert an exception to an entry, and look up its fix."""

import os
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from error_ledger.clients.provider_inference import infer_provider
from error_ledger.config import Config
from error_ledger.core.audience import Audience
from error_ledger.core.entries import JsonObject
from error_ledger.core.error_context import ErrorContext
from error_ledger.diagnosis.engine import Diagnosis, apply_reset_delay, diagnose
from error_ledger.diagnosis.extractors.exception import ExceptionDetails, read_exception
from error_ledger.diagnosis.rules.models import Rule
from error_ledger.exceptions import IndexNotReady, LedgerError
from error_ledger.integrations.project import get_current_project
from error_ledger.integrations.write_buffer import WriteBuffer
from error_ledger.operations.recall import find_known_fix
from error_ledger.schema import Category
from error_ledger.store.sanitization import sanitize_text
from error_ledger.store.store import Store
from error_ledger.utils.text import strip_control_codes

_index_build_lock = threading.Lock()


def describe_exception(error: BaseException, fields: Mapping[str, Any], config: Config) -> JsonObject:
    """Return the entry fields for `error`. Those in `fields` take precedence."""
    now = datetime.now(UTC)
    details = read_exception(error, now)
    provider = fields.get("provider") or _find_provider(details, config)
    what = sanitize_text(strip_control_codes(details.text))
    # Relative reset times are resolved at this time, so a cached diagnosis is reused only within one second.
    diagnosis = _diagnose_text(what, provider, now.replace(microsecond=0), config.rules)
    entry = _build_classification(diagnosis, provider, details.status)
    if details.retry_at:
        entry["retry_at"] = details.retry_at
        entry["action"] = apply_reset_delay(diagnosis.action, diagnosis.cause, details.retry_at - now)
    if "category" in fields:
        entry |= {"classified_by": "user", "action": None, "stage": None}
    evidence = [find_caller_anchor(error), details.request_id and f"request_id:{details.request_id}"]
    entry |= {"what": what, "provider": provider, "model": details.model} | dict(fields)
    return entry | {"evidence": [*fields.get("evidence", ()), *filter(None, evidence)]}


def _find_provider(details: ExceptionDetails, config: Config) -> str | None:
    """Prefer the vendor or alias of the host, but only for a request to a model."""
    host_provider = details.model and infer_provider("", endpoint=details.url or "", aliases=config.provider_aliases)
    return host_provider or details.provider


@lru_cache(maxsize=256)
def _diagnose_text(what: str, provider: str | None, now: datetime, rules: tuple[Rule, ...]) -> Diagnosis:
    return diagnose(what, at=now, provider=provider, rules=rules, guess_origin=False)


def _build_classification(diagnosis: Diagnosis, provider: str | None, status: int | None) -> JsonObject:
    signal_source = "http_hard" if status else diagnosis.signal_source
    if diagnosis.category is None:
        category = _get_fallback_category(status, provider)
        return {"category": category, "signal_source": signal_source, "classified_by": "fallback"}
    return {
        "category": diagnosis.category,
        "signal_source": signal_source,
        "classified_by": "rule",
        "action": diagnosis.action,
        "stage": diagnosis.stage,
        "retry_at": diagnosis.retry_at,
    }


def _get_fallback_category(status: int | None, provider: str | None) -> Category:
    if not status:
        return "orchestration"
    if not provider:
        return "tool_failure"
    return "provider_unavailable" if status >= 500 else "provider_request"


def find_caller_anchor(error: BaseException) -> str | None:
    """Return `file:line` of the innermost frame of `error` that is outside installed packages."""
    library_directory, package_directory = os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__))
    anchors = [
        f"{path}:{line_number}"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if "site-packages" not in (path := frame.f_code.co_filename)
        and not path.startswith((library_directory, package_directory))
    ]
    return anchors[-1] if anchors else None


def find_fix_note(buffer: WriteBuffer, store: Store, entry: JsonObject) -> str | None:
    """Return the text of the exception note for `entry`'s known fix, or None."""
    what, provider, project = entry["what"], entry.get("provider"), get_current_project()

    def look_up_fix() -> str | None:
        # A traceback can reach a model, so the guards for unconfirmed fixes apply.
        audience = Audience.for_model(project)
        problem = find_known_fix(buffer.store.for_audience(audience), what, context=ErrorContext(provider))
        if problem is None or not problem.fixes:
            return None
        fix = problem.fixes[0]
        label = "learned fix" if fix.origin == "learned" else "known fix"
        return f"error-ledger: {label} (worked {fix.worked}, failed {fix.failed}): {strip_control_codes(fix.text)}"

    with suppress(LedgerError, OSError):
        try:
            return buffer.get_cached_lookup((what, provider, project), look_up_fix)
        except IndexNotReady:
            _start_index_build(store)
    return None


def _start_index_build(store: Store) -> None:
    def build_index() -> None:
        try:
            store.update_index()
        finally:
            _index_build_lock.release()

    if _index_build_lock.acquire(blocking=False):
        # The index is disposable, so the process does not wait for this thread at exit.
        threading.Thread(target=build_index, name="error-ledger-index", daemon=True).start()
