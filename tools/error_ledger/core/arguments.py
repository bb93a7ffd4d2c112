"""The types of `**fields` in `Ledger` methods. None is the same as omitting the field."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

from error_ledger.schema import Action, Category, Classifier, ResolutionStatus, SignalSource, Stage


class _CommonArguments(TypedDict, total=False):
    category: Category | None
    signal_source: SignalSource | None
    provider: str | None
    client: str | None
    model: str | None
    chain_step: str | None
    evidence: str | Sequence[str] | None
    resolution_status: ResolutionStatus | None
    recurrence: str | None
    receipt_id: str | None
    run_id: str | None
    task_id: str | None
    domain: str | None
    stage: Stage | None
    action: Action | None
    stop_reason: str | None
    retry_at: str | datetime | None
    root_cause: str | None
    ruled_out: str | Sequence[str] | None
    repro: str | None
    hint: str | Sequence[str] | None
    detector: str | None
    classified_by: Classifier | None
    source: str | None
    command: str | None
    tool: str | None
    session: str | None
    project: str | None
    provisional: bool | None
    linked_by: str | None
    event_id: str | None
    run_id_source: str | None


class RecordArguments(_CommonArguments, total=False):
    """Every field except `what`, which is a named parameter of `Ledger.record`."""

    resolution: str | None


class ResolveArguments(_CommonArguments, total=False):
    """Every field except `resolution`, which is a named parameter of `Ledger.resolve`."""

    what: str | None


class FieldArguments(RecordArguments, ResolveArguments, total=False):
    """Every field of `schema.ERROR_FIELDS`."""
