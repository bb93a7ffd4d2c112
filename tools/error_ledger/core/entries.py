"""The types of ledger lines and entries. At run time they are plain dicts, which keep unknown fields."""

from typing import Any, Literal, TypedDict

from error_ledger.schema import Action, Category, Classifier, FixOutcome, ResolutionStatus, SignalSource, Stage

# An object whose keys are not known statically: unvalidated input, a client's row, or `--json` output.
type JsonObject = dict[str, Any]
type LineKind = Literal["error", "update", "alias", "purge"]


class ErrorFields(TypedDict, total=False):
    """The fields of `schema.ERROR_FIELDS`: what a caller can set on an error."""

    category: Category
    signal_source: SignalSource
    provider: str
    client: str
    model: str
    chain_step: str
    what: str
    evidence: list[str]
    resolution: str
    resolution_status: ResolutionStatus
    recurrence: str
    receipt_id: str
    run_id: str
    task_id: str
    domain: str
    stage: Stage
    action: Action
    stop_reason: str
    retry_at: str
    root_cause: str
    ruled_out: list[str]
    repro: str
    hint: list[str]
    detector: str
    classified_by: Classifier
    source: str
    command: str
    tool: str
    session: str
    event_id: str
    project: str
    provisional: bool
    linked_by: str
    run_id_source: str


class LineHeader(TypedDict, total=False):
    v: int
    kind: LineKind
    line_id: str
    ts: str


class ErrorEntry(LineHeader, ErrorFields, total=False):
    """An `error` line, or the folded state of an error."""

    error_id: str
    undated: bool
    after_ts: str
    earlier_receipts: list[str]


class UpdateLine(ErrorEntry, total=False):
    seq: int
    of: str
    outcome: FixOutcome
    fix_id: str
    fix: str
    correction: bool
    extends: bool
    automatic: bool
    learned: bool
    rejected: bool
    retracted: bool
    retired: bool
    unrelated: list[str]
    muted: bool
    muted_until: str


class AliasLine(LineHeader, total=False):
    old: str
    new: str
    undoes: list[str]


class PurgeLine(LineHeader, total=False):
    error_id: str


class LedgerLine(UpdateLine, AliasLine, PurgeLine, total=False):
    """A line of any kind. `get_kind` tells which fields apply."""


def get_kind(line: LineHeader) -> LineKind:
    """Return the line's kind. A line that has none is an error line."""
    return line.get("kind", "error")
