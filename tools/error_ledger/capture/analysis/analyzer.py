"""The state machine that applies the detectors and the capture policy to a session's events."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from error_ledger.capture.analysis.detectors import completion, tool_calls, usage
from error_ledger.capture.analysis.result import AnalysisResult, ModelReply
from error_ledger.capture.analysis.state import MAX_OPEN_CALLS, AgentState, ConversationTurn, OpenCall
from error_ledger.capture.findings.factory import create_failure_finding, detect_provider_error
from error_ledger.capture.findings.finding import Finding, normalize_client_timestamp
from error_ledger.capture.findings.policy import classify_tool_failure
from error_ledger.capture.learning.learner import SessionLearner
from error_ledger.capture.learning.results import CallResult
from error_ledger.clients.events import (
    BackgroundFailure,
    Cancelled,
    ContextTruncated,
    Event,
    Failure,
    Position,
    Prompt,
    Reply,
    ReplyStarted,
    ReplyStopped,
    Rerouted,
    Result,
    Retry,
    Route,
    Text,
    ToolCall,
    ToolResult,
    coerce_text,
    format_evidence,
)
from error_ledger.core.providers import is_same_model
from error_ledger.diagnosis.rules.models import Rule
from error_ledger.utils.timestamps import parse_timestamp

MAX_FINDINGS = 1000
# Findings that fail the run may exceed MAX_FINDINGS by this many, so that failed tool calls cannot displace them.
_RESERVED_FATAL_COUNT = 100
_MAX_EARLY_RESULTS = 20
# In a headless session, an interrupt after this much inactivity is a stall and not a cancellation.
STALL_SECONDS = 600
# If a person interrupts or quits after this many consecutive retries, the retried error is recorded.
MIN_ABANDONED_RETRY_COUNT = 3


class _TrackedAgent(AgentState):
    def __init__(self, session: str, agent: str) -> None:
        super().__init__(session, agent)
        self.loop_detector = tool_calls.ToolLoopDetector()
        self.cache_detector = usage.CacheMissDetector()
        self.requests_without_progress = 0
        self.previous_ts = ""  # timestamp of the event before the latest one
        # Results that were written before their calls, with their timestamps and lines, by call id.
        self.early_results: dict[str, tuple[ToolResult, str, int | str]] = {}
        self.last_message_order = 0  # the sequence number at the latest prompt or text output


class SessionAnalyzer:
    def __init__(
        self,
        *,
        model: str = "",
        budget: usage.Budget | None = None,
        rules: Sequence[Rule] = (),
        model_aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.rules = rules
        self._requested_model, self._model_aliases = model, model_aliases
        self.usage_tracker = usage.UsageTracker(budget or usage.Budget())
        self.is_over_budget = False
        self.has_tool_calls = False
        self.has_lost_rows = False  # if True, an apparently missing event may be in a skipped row
        self._has_dropped_findings = False
        self.main_agent = self._current_agent = _TrackedAgent("", "")
        self._agents = {"": self.main_agent}
        self._findings: dict[tuple[str, str], Finding] = {}
        self._write_conflict_detector = tool_calls.WriteConflictDetector()
        self._learner = SessionLearner()
        self._sequence_number = 0
        self._last_reply: ModelReply | None = None
        self._handlers: dict[type, Callable[[_TrackedAgent, Any], None]] = {
            Prompt: self._handle_prompt,
            Route: self._handle_route,
            Rerouted: self._handle_rerouted,
            ReplyStarted: self._handle_reply_started,
            Reply: self._handle_reply,
            ReplyStopped: self._handle_reply_stopped,
            Text: self._handle_text,
            ToolCall: self._handle_tool_call,
            ToolResult: self._handle_tool_result,
            BackgroundFailure: self._handle_background_failure,
            Retry: self._handle_retry,
            Failure: self._handle_failure,
            ContextTruncated: self._handle_context_truncated,
            Cancelled: self._handle_cancelled,
            Result: self._handle_result,
        }

    def process_events(self, events: Iterable[Event], position: Position) -> None:
        for event in events:
            self._learner.root = self._learner.root or coerce_text(position.cwd)
            state = self._current_agent
            if state.agent != position.agent:
                state = self._current_agent = self._agents.get(position.agent) or self._add_agent(position)
            if type(event) is Prompt:
                self.close_turn(state)
            state.previous_ts, state.mode, state.row_id = state.ts, position.mode, position.row_id
            state.session, state.ts = position.session, coerce_text(position.ts)
            state.file, state.line = position.file, position.line
            self._handlers[type(event)](state, event)

    def list_limit_warnings(self, path: str) -> list[str]:
        """Return a warning about the session in `path` if it has more findings than MAX_FINDINGS."""
        message = f"{path}: the session exceeds the limit of {MAX_FINDINGS:,} distinct errors. Later ones were skipped"
        return [message] if self._has_dropped_findings else []

    def add_finding(self, finding: Finding | None, state: AgentState | None = None) -> None:
        """Store `finding` at the location of the agent's latest event, or merge it into one with the same key."""
        state = state or self.main_agent
        if finding is None or not finding.what:
            return
        existing = self._findings.get((state.agent, finding.key))
        if existing is not None:
            # Keep the latest reset time. A repeated failure may also be fatal when the first was not.
            latest_limit = finding if finding.retry_at else existing
            self._findings[state.agent, finding.key] = existing._replace(
                retry_at=latest_limit.retry_at,
                diagnose_for_provider=latest_limit.diagnose_for_provider,
                fails_run=existing.fails_run or finding.fails_run,
                last_ts=finding.ts or state.ts,
            )
            return
        if len(self._findings) >= MAX_FINDINGS + _RESERVED_FATAL_COUNT * finding.fails_run:
            self._has_dropped_findings = True
            return
        self._findings[state.agent, finding.key] = finding._replace(
            session=coerce_text(state.session),
            agent=state.agent,
            ts=finding.ts or state.ts,
            row_id=state.row_id,
            evidence=finding.evidence or format_evidence(state.file, state.line),
            model=(not state.agent and self._requested_model) or state.requested_model,
            answering_model=state.answering_model,
            endpoint=state.endpoint,
        )

    def close_turn(self, state: AgentState, *, headless: bool = False) -> None:
        """Analyze the answer of a turn that completed without an error."""
        turn = state.turn
        is_finished = turn.closed or (turn.stop_reason in ("end", "length") and not turn.awaits_reply)
        if not (is_finished or headless) or turn.failed or turn.cancelled or not (turn.prompted or headless):
            return
        if not turn.tool_call_count and completion.is_error_message(turn.answer):
            error = detect_provider_error(turn.answer, state.ts, self.rules)
            if error:
                self.add_finding(error._replace(detector="masked_error", stage="result"), state)
                return
        finding = completion.detect_unusable_result(turn, headless=headless)
        # A sub-agent may return its result through a tool call, with no text output.
        if not (finding and state.agent and turn.tool_call_count and finding.detector == "empty_output"):
            self.add_finding(finding, state)

    def end_transcript(self, *, ended: bool, shows_stalls: bool) -> None:
        """Finish the analysis of a transcript. Unless `ended` is true, pending replies and results may still arrive."""
        ended = ended and not self.has_lost_rows
        for state in self._agents.values():
            if ended or state.turn.closed:
                self.close_turn(state)
        # Check only the main agent: background sub-agents are routinely terminated when their session closes.
        turn, mode = self.main_agent.turn, self.main_agent.mode
        is_abandoned = ended and shows_stalls and not (turn.failed or turn.cancelled or turn.closed)
        if (
            ended
            and turn.stop_reason == "cut"
            and self.main_agent.requests_without_progress < tool_calls.LOOP_REPEAT_COUNT
        ):
            self.add_finding(None if turn.failed or turn.cancelled else completion.create_truncated_stream_finding())
        if is_abandoned and turn.awaits_reply and not self.main_agent.open_calls:
            if mode == "headless":
                self.add_stall_finding(completion.create_stall_finding(), self.main_agent)
            else:
                self._add_abandoned_retry_finding(self.main_agent)
        # A call without a result matters only if an unattended session stopped during it.
        is_unattended_stop = mode != "interactive" and not turn.closed
        for state in self._agents.values():
            state.open_calls = {
                call_id: open_call
                for call_id, open_call in state.open_calls.items()
                if is_unattended_stop
                and open_call.order > state.last_message_order
                and not tool_calls.is_instant_read(open_call.call)
            }
        self.end_session(ended=ended and not turn.cancelled)

    def end_session(self, *, ended: bool) -> None:
        for writer, conflict in self._write_conflict_detector.find_cross_agent_conflicts():
            self.add_finding(conflict._replace(ts=writer.ts, evidence=format_evidence(writer.file, writer.line)))
        for state in self._agents.values() if ended else ():
            self.add_finding(state.cache_detector.get_finding(), state)
            for open_call in state.open_calls.values():
                evidence = format_evidence(state.file, open_call.line)
                self.add_finding(
                    tool_calls.create_dangling_call_finding(open_call.call)._replace(
                        ts=open_call.ts, evidence=evidence
                    ),
                    state,
                )

    def add_stall_finding(self, stall: Finding, state: AgentState) -> None:
        """Add `stall`, preceded by the error being retried, if any. A client in backoff looks stalled."""
        if state.turn.retried_error:
            self._add_retried_error(state)
        self.add_finding(stall, state)

    def build_result(self, client: str, *, claims_success: bool, exit_status: int | None = None) -> AnalysisResult:
        """Return the findings. If `claims_success`, the run reported success, so its errors are marked as masked."""
        findings = [
            finding._replace(detector="masked_error")
            if claims_success and finding.fails_run and not finding.detector and (finding.agent or exit_status == 0)
            else finding
            for finding in self._findings.values()
        ]
        session_agent = next((state for state in self._agents.values() if state.session), self.main_agent)
        return AnalysisResult(
            client,
            coerce_text(session_agent.session),
            findings,
            session_agent.answering_model,
            session_agent.endpoint,
            calls=list(self._learner.calls),
            last_reply=self._last_reply,
        )

    def _add_abandoned_retry_finding(self, state: AgentState) -> None:
        if state.turn.retry_count >= MIN_ABANDONED_RETRY_COUNT:
            self._add_retried_error(state)

    def _add_retried_error(self, state: AgentState) -> None:
        self.add_finding(create_failure_finding(Failure(state.turn.retried_error), state.ts, self.rules), state)

    def _add_agent(self, position: Position) -> _TrackedAgent:
        state = self._agents[position.agent] = _TrackedAgent(position.session, str(position.agent))
        state.first_ts = coerce_text(position.ts)
        return state

    def _handle_prompt(self, state: _TrackedAgent, _: Prompt) -> None:
        state.turn = ConversationTurn(prompted=True)
        self._learner.observe_prompt(state.agent)
        state.last_message_order = self._sequence_number
        state.loop_detector = tool_calls.ToolLoopDetector()
        state.requests_without_progress = 0

    def _handle_route(self, state: _TrackedAgent, route: Route) -> None:
        state.requested_model = coerce_text(route.model) or state.requested_model
        state.endpoint = coerce_text(route.endpoint) or state.endpoint

    def _handle_rerouted(self, state: _TrackedAgent, event: Rerouted) -> None:
        state.requested_model = state.requested_model or coerce_text(event.requested_model)
        if not is_same_model(event.requested_model, event.answering_model, self._model_aliases):
            self.add_finding(usage.create_wrong_model_finding(event.requested_model, event.answering_model), state)

    def _handle_reply_started(self, state: _TrackedAgent, _: ReplyStarted) -> None:
        self.has_tool_calls = True
        state.turn.closed = False

    def _handle_reply(self, state: _TrackedAgent, reply: Reply) -> None:
        turn, usage_tracker = state.turn, self.usage_tracker
        turn.reply_count += 1
        turn.awaits_reply = turn.closed = False
        turn.retried_error, turn.retry_count = "", 0
        tokens = reply.input_tokens + reply.output_tokens + reply.cache_read + reply.cache_write
        if tokens:
            turn.token_count = (turn.token_count or 0) + tokens
        usage_tracker.turns += 1
        usage_tracker.tokens += tokens
        usage_tracker.cost += reply.cost
        state.cache_detector.observe_reply(reply)
        if reply.model:
            state.answering_model = coerce_text(reply.model)
            self._check_model(state, (reply.model,))
        self._handle_reply_stopped(state, reply)
        self._check_budget()

    def _handle_reply_stopped(self, state: _TrackedAgent, event: ReplyStopped | Reply) -> None:
        state.turn.stop_reason = event.stop_reason
        if event.stop_reason == "length":
            state.turn.is_truncated = True
        elif event.stop_reason == "tool":
            state.turn.awaits_reply = not state.open_calls and state.turn.tool_call_count > 0
        elif event.stop_reason == "cut":
            self._count_request_without_progress(state)

    def _handle_text(self, state: _TrackedAgent, event: Text) -> None:
        turn = state.turn
        if len(turn.answer) <= completion.MAX_MASKED_ERROR_LENGTH and (turn.answer or event.text.strip()):
            turn.answer += event.text[: completion.MAX_MASKED_ERROR_LENGTH + 1]
            turn.has_text_output, turn.awaits_reply = True, False
            self._update_last_reply(state)
            state.last_message_order = self._sequence_number

    def _update_last_reply(self, state: _TrackedAgent) -> None:
        if not state.agent:
            self._last_reply = ModelReply(state.ts, state.endpoint, state.answering_model)

    def _handle_tool_call(self, state: _TrackedAgent, call: ToolCall) -> None:
        turn = state.turn
        self.has_tool_calls = True
        self._update_last_reply(state)
        turn.tool_call_count += 1
        turn.answer = ""
        turn.is_truncated = turn.closed = False
        state.requests_without_progress = 0
        self.usage_tracker.last_tool = call.name
        self._sequence_number += 1
        if len(state.open_calls) >= MAX_OPEN_CALLS:
            del state.open_calls[next(iter(state.open_calls))]
        state.open_calls[call.id] = OpenCall(call, state.ts, state.line, self._sequence_number)
        if early_result := state.early_results.pop(call.id, None):
            result, state.ts, state.line = early_result
            self._handle_tool_result(state, result)

    def _handle_tool_result(self, state: _TrackedAgent, result: ToolResult) -> None:
        open_call = state.open_calls.pop(result.id, None)
        state.turn.awaits_reply = True
        if result.output is None:
            return
        if open_call is None:
            state.early_results[result.id] = (result, state.ts, state.line)
            if len(state.early_results) > _MAX_EARLY_RESULTS:
                del state.early_results[next(iter(state.early_results))]
            return
        call = open_call.call
        self.add_finding(state.loop_detector.observe_call(call, result.output), state)
        finding = classify_tool_failure(
            call.command, result.output, result.exit_status, tool=call.name, failed=result.failed, rules=self.rules
        )
        self.add_finding(finding, state)
        call_result = CallResult(call, result.output, result.failed, finding)
        for key, hint in self._learner.observe_result(state.agent, call_result, state.ts):
            if recovered := self._findings.get((state.agent, key)):
                self._findings[state.agent, key] = recovered._replace(hint=hint)
        if call.written_paths and not (finding or result.failed):
            self._sequence_number += 1
            for conflict in self._write_conflict_detector.observe_write(state, open_call, self._sequence_number):
                self.add_finding(conflict, state)

    def _handle_background_failure(self, state: _TrackedAgent, event: BackgroundFailure) -> None:
        call = event.call
        finding = classify_tool_failure(
            call.command, event.output, event.exit_status, tool=call.name, failed=True, rules=self.rules
        )
        self.add_finding(finding, state)

    def _handle_retry(self, state: _TrackedAgent, event: Retry) -> None:
        state.turn.retry_count += 1
        state.turn.retried_error = coerce_text(event.message)

    def _handle_failure(self, state: _TrackedAgent, failure: Failure) -> None:
        finding = create_failure_finding(failure, state.ts, self.rules)
        state.turn.failed = finding is not None
        state.turn.cancelled = finding is None
        self.add_finding(finding, state)
        if failure.detector == "context_truncated":
            self._count_request_without_progress(state)

    def _handle_context_truncated(self, state: _TrackedAgent, event: ContextTruncated) -> None:
        self.add_finding(usage.create_context_truncated_finding(event.message), state)
        self._count_request_without_progress(state)

    def _handle_cancelled(self, state: _TrackedAgent, _: Cancelled) -> None:
        if state.file and state.previous_ts and state.turn.awaits_reply and not state.open_calls:
            idle_seconds = (
                parse_timestamp(normalize_client_timestamp(state.ts))
                - parse_timestamp(normalize_client_timestamp(state.previous_ts))
            ).total_seconds()
            if idle_seconds >= STALL_SECONDS and state.mode == "headless" and not state.turn.failed:
                self.add_stall_finding(completion.create_stall_finding(round(idle_seconds)), state)
            elif not state.turn.failed:
                self._add_abandoned_retry_finding(state)
        state.turn.cancelled = True
        if state.file:
            state.open_calls.clear()

    def _handle_result(self, state: _TrackedAgent, result: Result) -> None:
        turn, usage_tracker = state.turn, self.usage_tracker
        turn.closed, turn.awaits_reply = True, False
        if result.turns is not None:
            turn.result_turns = (turn.result_turns or 0) + result.turns
            self.has_tool_calls = self.has_tool_calls or result.turns > 1
        if result.tokens is not None:
            turn.token_count = max(turn.token_count or 0, result.tokens)
        usage_tracker.turns = usage_tracker.turns or max(0, result.turns or 0)
        usage_tracker.tokens = max(usage_tracker.tokens, result.tokens or 0)
        usage_tracker.cost = max(usage_tracker.cost, result.cost or 0)
        if result.models and not state.answering_model:
            state.answering_model = result.models[0]
            self._check_model(state, result.models)
        self._check_budget()

    def _check_model(self, state: _TrackedAgent, answering_models: Sequence[str]) -> None:
        requested_model = (not state.agent and self._requested_model) or state.requested_model
        if (
            requested_model
            and requested_model not in answering_models
            and not any(is_same_model(requested_model, model, self._model_aliases) for model in answering_models)
        ):
            self.add_finding(usage.create_wrong_model_finding(requested_model, answering_models[0]), state)

    def _check_budget(self) -> None:
        if not self.is_over_budget and (runaway := self.usage_tracker.detect_runaway_cost()):
            self.is_over_budget = True
            self.add_finding(runaway)

    def _count_request_without_progress(self, state: _TrackedAgent) -> None:
        state.requests_without_progress += 1
        if state.requests_without_progress == tool_calls.LOOP_REPEAT_COUNT:
            self.add_finding(tool_calls.create_request_loop_finding(), state)
