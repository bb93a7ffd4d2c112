"""The closed vocabulary and the fields of each kind of line. As a script, this is `error-ledger schema`."""

if __name__ == "__main__":
    __import__("_script").run_command("schema")

from collections.abc import Collection, Mapping
from typing import Any, Literal, cast

from error_ledger.exceptions import InvalidInput
from error_ledger.utils.named_tuple import NamedTuple

FORMAT_VERSION = 1
MAX_LINE_BYTES = 1024 * 1024

type Category = Literal[
    "provider_quota",
    "provider_auth",
    "provider_unavailable",
    "provider_request",
    "provider_output",
    "context_limit",
    "orchestration",
    "tool_failure",
    "environment",
]
type SignalSource = Literal["http_hard", "router_soft", "silent"]
type ResolutionStatus = Literal["resolved", "workaround", "waived", "unresolved", "deferred"]
type Action = Literal[
    "retry",
    "wait",
    "login",
    "pay",
    "switch_model",
    "reduce_input",
    "fix_request",
    "fix_environment",
    "restart_session",
    "escalate",
]
type Stage = Literal["preflight", "launch", "running", "exit", "result", "outside_run"]
type Classifier = Literal["user", "rule", "fallback"]
type FixOutcome = Literal["worked", "failed"]


class CategoryInfo(NamedTuple):
    group: str
    description: str


CATEGORIES: dict[Category, CategoryInfo] = {
    "provider_quota": CategoryInfo("provider", "Rate limit, usage window, empty balance, plan concurrency"),
    "provider_auth": CategoryInfo(
        "provider", "Not logged in, bad or expired key, forbidden, region, suspended account"
    ),
    "provider_unavailable": CategoryInfo("provider", "5xx, overload, dropped stream, time-out, stall"),
    "provider_request": CategoryInfo(
        "provider", "Rejected as sent: unknown model, bad parameter or history, bad tool schema, content filter"
    ),
    "provider_output": CategoryInfo(
        "provider", "An unusable response: empty, zero turns, another model, malformed, cut at the output limit"
    ),
    "context_limit": CategoryInfo("orchestration", "Input too long, compaction failed, context cut"),
    "orchestration": CategoryInfo(
        "orchestration",
        "The harness: launch, handshake, resume, loop, turn limit, lost delivery, missed completion, crash",
    ),
    "tool_failure": CategoryInfo(
        "tool", "A tool, MCP server or command that the agent ran failed, its credentials included"
    ),
    "environment": CategoryInfo(
        "environment", "This machine: not installed, PATH, config, disk, permissions, ports, DNS, proxy, TLS, versions"
    ),
}
SIGNAL_SOURCES: dict[SignalSource, str] = {
    "http_hard": "It came with an error code: HTTP status, vendor code, errno, exit status",
    "router_soft": "A router or harness classified it, with no such code",
    "silent": "No code, no message, no useful output",
}
RESOLUTION_STATUSES: dict[ResolutionStatus, str] = {
    "resolved": "The cause is gone",
    "workaround": "Work continued, and the cause remains",
    "waived": "Accepted as it is; the resolution states why",
    "unresolved": "No fix is known",
    "deferred": "Postponed; the resolution states until when",
}
ACTIONS: dict[Action, str] = {
    "retry": "Try again soon",
    "wait": "Wait for the limit to reset",
    "login": "Log in again, or replace the key",
    "pay": "Add credit, or change the plan",
    "switch_model": "Use another model or provider",
    "reduce_input": "Reduce the input size",
    "fix_request": "Change the request",
    "fix_environment": "Change this machine's set-up",
    "restart_session": "Start a new session",
    "escalate": "Escalate to a person",
}
STAGES: dict[Stage, str] = {
    "preflight": "Before the run",
    "launch": "While the run starts",
    "running": "While it runs",
    "exit": "As it exits",
    "result": "In its result",
    "outside_run": "Outside any run",
}
CLASSIFIERS: dict[Classifier, str] = {
    "user": "The caller chose the category",
    "rule": "A diagnosis rule or a detector chose it",
    "fallback": "No rule matched the text; the category comes from its context",
}
OUTCOMES: dict[FixOutcome, str] = {"worked": "The fix worked", "failed": "The fix did not work"}

FIX_STATUSES = ("resolved", "workaround")


class Field(NamedTuple):
    description: str
    type: Literal["text", "time", "list", "flag", "count"] = "text"
    choices: Collection[str] | None = None


# The fields that describe an error, and that an update may change. Lines keep this order.
ERROR_FIELDS = {
    "category": Field("What kind of failure it is", choices=CATEGORIES),
    "signal_source": Field("How the failure was signalled", choices=SIGNAL_SOURCES),
    "provider": Field("The provider that served the model, such as claude-zai"),
    "client": Field("The agent CLI, such as claude or codex"),
    "model": Field("The requested model"),
    "chain_step": Field("The step of the run, such as phase2/review"),
    "what": Field("The symptom, verbatim"),
    "evidence": Field("Where to look: file:line, a JSON path or a URL", "list"),
    "resolution": Field("What fixed it"),
    "resolution_status": Field("The state of its resolution", choices=RESOLUTION_STATUSES),
    "recurrence": Field("The name shared by errors that are one problem"),
    "receipt_id": Field("The run's id in a receipts file, such as TR-041"),
    "run_id": Field("The run that it belongs to"),
    "task_id": Field("The task that it belongs to"),
    "domain": Field("The project or area of work"),
    "stage": Field("When in the run it happened", choices=STAGES),
    "action": Field("The recommended first action", choices=ACTIONS),
    "stop_reason": Field("The stop reason that the provider gave"),
    "retry_at": Field("When the provider's limit resets", "time"),
    "root_cause": Field("The cause, apart from the symptom"),
    "ruled_out": Field("Hypotheses or fixes that failed", "list"),
    "repro": Field("A command that reproduces it; never run by this tool"),
    "hint": Field("Steps seen between a failure and a later success; unconfirmed, and never a fix", "list"),
    "detector": Field("The detector that noticed a silent failure"),
    "classified_by": Field("Who chose the category", choices=CLASSIFIERS),
    "source": Field("What recorded it, such as run, scan, hook or import"),
}
# The fields that capture sets to identify a failure.
CAPTURE_FIELDS = {
    "command": Field("The failing step of an agent's shell call"),
    "tool": Field("The name of the tool that failed"),
    "session": Field("An opaque id of the agent session"),
    "event_id": Field("A digest of the transcript row, which its copies in forked sessions share"),
    "project": Field("The repository, which is the same for all of its clones and worktrees"),
    "provisional": Field("A usage error, which is listed only once it recurs in another session or has a fix", "flag"),
    "linked_by": Field("Set to recall if the recurrence came from a match"),
    "run_id_source": Field("Set to ci if run_id came from a CI job's variables"),
}
ERROR_FIELDS |= CAPTURE_FIELDS
# The fields that describe the run. An orchestrator sets them once, as ERROR_LEDGER_PROVIDER and so on.
CONTEXT_FIELDS = ("provider", "client", "model", "chain_step", "run_id", "task_id", "domain")
_HEADER_FIELDS = {
    "v": Field("The format version", "count"),
    "kind": Field("What the line is"),
    "line_id": Field("Unique to this line, across machines"),
}
_ERROR_REFERENCE_FIELDS = {
    "error_id": Field("The error that the line is about"),
    "ts": Field("When it happened", "time"),
}

_ORDERING_FIELDS = {
    "undated": Field("The source gave no usable time, so ts is not when it happened", "flag"),
    "after_ts": Field(
        "The latest time of a fix attempt that the writer saw, if it was ahead of the writer's clock", "time"
    ),
}
_EARLIER_RECEIPTS = {"earlier_receipts": Field("Future-dated receipts that were stored before this error", "list")}


class LineSchema(NamedTuple):
    description: str
    fields: dict[str, Field]
    required: tuple[str, ...]
    # An update clears a field with null.
    nullable: Collection[str] = ()


_REQUIRED_ERROR_FIELDS = ("category", "signal_source", "what", "resolution_status")
LINE_SCHEMAS = {
    "error": LineSchema(
        "One failure",
        _HEADER_FIELDS | _ERROR_REFERENCE_FIELDS | ERROR_FIELDS | _ORDERING_FIELDS | _EARLIER_RECEIPTS,
        ("error_id", "ts", *_REQUIRED_ERROR_FIELDS),
    ),
    "update": LineSchema(
        "A change to an error",
        _HEADER_FIELDS
        | _ERROR_REFERENCE_FIELDS
        | {
            "seq": Field("One more than the highest that the writer saw for this error", "count"),
            "of": Field("The line_id of the error line, if several errors share the id"),
            "outcome": Field("A report on a fix", choices=OUTCOMES),
            "fix_id": Field("The fix that the report is about"),
            "fix": Field("That fix's text"),
            "correction": Field("The resolution replaces the last one, and is not a further fix", "flag"),
            "extends": Field("Its lists add to the error's, and do not replace them", "flag"),
            "automatic": Field("Recovery recorded the resolution, or a transcript showed the outcome", "flag"),
            "learned": Field("The report is about a hint or a learned fix, and does not confirm it", "flag"),
            "rejected": Field("That hint or learned fix is never offered again for this problem", "flag"),
            "retracted": Field("The error is excluded from every result", "flag"),
            "retired": Field("The fix is withdrawn, until someone records it again or reports that it worked", "flag"),
            "unrelated": Field("Problems that the error is not: a recurrence name, or an error id of each", "list"),
            "muted": Field("Whether the error's problem is muted from now on", "flag"),
            "muted_until": Field("When the mute expires", "time"),
        }
        | _ORDERING_FIELDS
        | ERROR_FIELDS,
        ("kind", "error_id", "ts", "seq"),
        ERROR_FIELDS.keys() - _REQUIRED_ERROR_FIELDS,
    ),
    "alias": LineSchema(
        "Two recurrence names are one problem",
        _HEADER_FIELDS
        | {
            "ts": _ERROR_REFERENCE_FIELDS["ts"],
            "old": Field("The name that is replaced"),
            "new": Field("The name that replaces it"),
            "undoes": Field("The line_id of each alias line that this line cancels", "list"),
        },
        ("kind", "ts", "old", "new"),
    ),
    "purge": LineSchema(
        "Permanently excludes an error's lines", _HEADER_FIELDS | _ERROR_REFERENCE_FIELDS, ("kind", "error_id", "ts")
    ),
}
SCHEMA_FIELD_NAMES = frozenset(name for schema in LINE_SCHEMAS.values() for name in schema.fields)

# Sources whose entries come from a program that has no access to the chain step.
CAPTURE_SOURCES = ("run", "scan", "hook", "python")
# Sources whose errors join a named problem if their text is the same.
LINKED_SOURCES = (*CAPTURE_SOURCES, "import")


def parse_choice[Choice: str](name: str, value: str, choices: Collection[Choice]) -> Choice:
    """Return the member of `choices` for `value`. Raise InvalidInput if there is none."""
    normalized = value.strip().lower().replace("-", "_").replace(" ", "_")
    if normalized in choices:
        return cast("Choice", normalized)
    from difflib import get_close_matches  # noqa: PLC0415

    containing = [choice for choice in choices if normalized and normalized in choice]
    nearest = get_close_matches(normalized[:80], containing or choices, n=1, cutoff=0 if containing else 0.6)
    suggestion = f" Did you mean {nearest[0]}?" if nearest else ""
    raise InvalidInput(t"{value!r:.80} is not a valid {name}.{suggestion} Valid values: {', '.join(choices)}.")


def get_default_status(resolution: str | None) -> ResolutionStatus:
    return "resolved" if resolution else "unresolved"


def find_missing_fields(entry: Mapping[str, Any]) -> list[str]:
    """Return the missing fields that `entry` needs to be reusable in another run."""
    required_fields = ["evidence"]
    category = CATEGORIES.get(entry["category"])
    if (category and category.group == "provider") or (entry.get("run_id") and entry.get("run_id_source") != "ci"):
        required_fields += ["provider"] if entry.get("source") in CAPTURE_SOURCES else ["provider", "chain_step"]
    return [name for name in required_fields if not entry.get(name)]
