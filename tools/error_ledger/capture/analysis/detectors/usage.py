"""Detectors for models and token usage: wrong_model, context_truncated, runaway_cost and cache_never_hit."""

from typing import NamedTuple

from error_ledger.capture.findings.factory import create_detector_finding
from error_ledger.capture.findings.finding import Finding
from error_ledger.clients.events import Reply
from error_ledger.core.detectors import describe_wrong_model

MIN_CACHE_WRITE_COUNT = 5
MIN_CACHED_PROMPT_TOKENS = 8000


def create_wrong_model_finding(requested_model: str, answering_model: str) -> Finding:
    return create_detector_finding("wrong_model", describe_wrong_model(requested_model, answering_model))


def create_context_truncated_finding(message: str) -> Finding:
    return create_detector_finding("context_truncated", message, stage="running")


class CacheMissDetector:
    def __init__(self) -> None:
        self._large_write_count = 0
        self._has_cache_hit = False

    def observe_reply(self, reply: Reply) -> None:
        if reply.cache_read:
            self._has_cache_hit = True
        elif reply.cache_write and reply.cache_write + reply.input_tokens >= MIN_CACHED_PROMPT_TOKENS:
            self._large_write_count += 1

    def get_finding(self) -> Finding | None:
        if self._has_cache_hit or self._large_write_count < MIN_CACHE_WRITE_COUNT:
            return None
        what = f"The prompt cache was written on {self._large_write_count} turns with a large prompt, and never read"
        return create_detector_finding("cache_never_hit", what, stage="running")


class Budget(NamedTuple):
    turns: int | None = None
    tokens: int | None = None
    cost: float | None = None


class UsageTracker:
    """Totals a session's turns, tokens (including cached tokens) and cost in dollars, including its sub-agents."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget if budget != Budget() else None
        self.turns = 0
        self.tokens = 0
        self.cost = 0.0
        self.last_tool = ""

    def detect_runaway_cost(self) -> Finding | None:
        if self._budget is None:
            return None
        totals = (self.turns, self.tokens, self.cost)
        for name, total, limit in zip(Budget._fields, totals, self._budget, strict=True):
            if limit is not None and total > limit:
                suffix = f", after a call to {self.last_tool}" if self.last_tool else ""
                what = f"The budget for {name} was passed at turn {self.turns}{suffix}: {total:.10g} of {limit:.10g}"
                return create_detector_finding("runaway_cost", what, stage="running")
        return None
