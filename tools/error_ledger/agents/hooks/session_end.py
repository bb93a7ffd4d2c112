"""Analysis of a client's saved session, for provider errors, silent failures, hints and fix outcomes.

Clients have no hook for these failures, or have one that races with the client's exit.
"""

import os
import time

from error_ledger.agents.hooks.context import SessionContext, open_ledger
from error_ledger.agents.hooks.kimi import find_wire_log
from error_ledger.agents.hooks.payloads import HookEvent
from error_ledger.agents.hooks.session_receipt import build_session_receipt
from error_ledger.agents.hooks.state import claim_marker
from error_ledger.capture.analysis.analyzer import SessionAnalyzer
from error_ledger.capture.analysis.result import AnalysisResult
from error_ledger.capture.analysis.transcript import analyze_transcript
from error_ledger.capture.history.opencode_db import analyze_session
from error_ledger.capture.history.reconciliation import Reconciler, SessionEntries
from error_ledger.capture.learning.scoring import score_fixes
from error_ledger.capture.reset_times import advance_reset_times
from error_ledger.clients.adapters.claude import create_failure
from error_ledger.clients.adapters.opencode import parse_error_events
from error_ledger.clients.events import Position, Route
from error_ledger.clients.paths import find_opencode_databases
from error_ledger.clients.specs import KIMI, OPENCODE
from error_ledger.config import Config
from error_ledger.ledger import Ledger


def record_session(event: HookEvent, ledger: Ledger, context: SessionContext) -> None:
    """Store the session's errors, hints and fix outcomes, and its receipt."""
    saved_result = None if event.name == "ProviderError" else _analyze_session(event, ledger.config)
    if (result := saved_result or _analyze_unsaved_error(event, ledger.config, context)) is None:
        return
    aliases, session_id = ledger.config.provider_aliases, event.get_text("session_id") or result.session
    entries = result.build_entries("hook", provider=context.provider, environ=None, aliases=aliases, **context.fields)
    reconciler = Reconciler(ledger)
    entries = reconciler.reconcile_sessions([SessionEntries(entries, result.derive_alternative_ids())])
    ledger.add_entries(entries)
    reconciler.write_corrections()
    if saved_result and session_id and not context.is_wrapped:
        receipt = build_session_receipt(result, session_id, context, aliases)
        if receipt and claim_marker("receipt", ledger.location.path, receipt["line_id"]):
            ledger.add_receipts([receipt])
    # The rest needs the index. The errors are stored, so this process can now wait for a build.
    ledger = open_ledger(event, wait_for_index=True)
    advance_reset_times(ledger, entries)
    score_fixes(ledger, [result.build_session_log()])


def _analyze_session(event: HookEvent, config: Config) -> AnalysisResult | None:
    if event.client == OPENCODE.name:
        return _analyze_opencode_session(event, config)
    path = event.get_text("transcript_path") or (event.client == KIMI.name and find_wire_log(event))
    # A session has no transcript if it received no prompt or persistence was disabled.
    if not (path and os.path.isfile(path)):
        return None
    ended = event.name == "SessionEnd"
    return analyze_transcript(path, ended=ended, rules=config.rules, model_aliases=config.model_aliases).result


def _analyze_unsaved_error(event: HookEvent, config: Config, context: SessionContext) -> AnalysisResult | None:
    """Analyze a provider error that only the event's payload has. Return None if the payload has none."""
    if event.name == "ProviderError":
        # OpenCode never saves some errors, such as a usage limit during a retry.
        events = [*parse_error_events(event.payload["error"], time.time() * 1000)]
    elif event.name == "StopFailure" and event.get_text("last_assistant_message") and not context.is_wrapped:
        # Claude Code's session persistence is disabled. `run` reads the same error from the client's output.
        events = [create_failure(event.get_text("last_assistant_message"), None, event.get_text("error"))]
    else:
        return None
    analyzer, position = SessionAnalyzer(rules=config.rules), Position()
    position.session, position.agent = event.get_text("session_id"), event.agent_id
    route = Route(event.get_text("model"), event.get_text("provider"))
    analyzer.process_events([route, *events], position)
    result = analyzer.build_result(event.client, claims_success=False)
    findings = [finding._replace(evidence=[position.session]) for finding in result.findings]
    return result._replace(findings=findings, directory=event.cwd)


def _analyze_opencode_session(event: HookEvent, config: Config) -> AnalysisResult | None:
    # Listing the full history on every idle event is slow, so first search the sessions changed since start-up.
    started_at = event.payload.get("started_at")
    for since in (started_at, 0) if isinstance(started_at, int | float) else (0,):
        for database in find_opencode_databases():
            session_id, ended = event.get_text("session_id"), event.name == "SessionEnd"
            if result := analyze_session(database, session_id, config, since=since, ended=ended):
                return result
    return None
