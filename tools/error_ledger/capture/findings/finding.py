"""`Finding` and its conversion to a ledger entry. The hook imports this module, so keep its imports light."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from error_ledger.clients.specs import CLIENT_SPECS
from error_ledger.core.ids import compute_digest, derive_error_id
from error_ledger.schema import Action, Category, Classifier, SignalSource, Stage
from error_ledger.utils.named_tuple import NamedTuple
from error_ledger.utils.text import MAX_INPUT_BYTES, replace_surrogates, strip_control_codes, truncate_middle
from error_ledger.utils.timestamps import format_timestamp, get_current_timestamp, is_valid_timestamp, parse_timestamp

if TYPE_CHECKING:
    from error_ledger.core.entries import ErrorEntry

MAX_ERROR_TEXT_BYTES = 4096


class Finding(NamedTuple):
    """One distinct failure. Within a session and sub-agent, findings with the same `key` are the same error."""

    what: str
    key: str
    category: Category
    signal_source: SignalSource
    classified_by: Classifier = "rule"
    detector: str = ""
    fails_run: bool = True  # False for an advisory detector and for a failed tool call
    action: Action | Literal[""] = ""
    stage: Stage | Literal[""] = ""
    retry_at: str = ""
    stop_reason: str = ""
    hint: Sequence[str] = ()
    command: str = ""  # the failing step of a shell call
    tool: str = ""
    provisional: bool = False
    project: str = ""
    # The source location. `classify_tool_failure` leaves these fields empty.
    session: str = ""
    agent: str = ""
    ts: str = ""
    row_id: str = ""
    last_ts: str = ""  # of the latest repeat, if there is one
    evidence: Sequence[str] = ()
    model: str = ""  # the requested model
    answering_model: str = ""
    endpoint: str = ""
    # Repeats the diagnosis for a provider, which is often known only after the session ends.
    diagnose_for_provider: Callable[[str], Finding | None] | None = None
    # The client whose history contains the failure. Overrides the caller's client, which is "" for a wrapper script.
    client: str = ""


def derive_finding_id(finding: Finding, client: str, session: str = "", agent: str = "") -> str:
    """Return the error id, which is the same for `run`, hooks and `scan`. Frozen, because ledgers store these ids."""
    client, session, agent = finding.client or client, finding.session or session, finding.agent or agent
    id_mode = CLIENT_SPECS[client].subagent_id_mode if client in CLIENT_SPECS else "agent"
    if id_mode == "ignored":
        agent = ""
    elif id_mode == "session":
        session, agent = agent or session, ""
    return derive_error_id(client, session, agent, finding.key)


def _derive_event_id(finding: Finding) -> str:
    return compute_digest(f"{finding.row_id}\n{finding.ts}\n{finding.key}".encode(errors="replace"))


def convert_to_entry(
    finding: Finding,
    *,
    source: str,
    client: str,
    session: str = "",
    agent: str = "",
    evidence: Iterable[str] = (),
    **fields: Any,
) -> ErrorEntry:
    """Convert `finding` to an entry for `Ledger.add_entries`.

    `session` and `agent` are defaults for a finding that has none: a hook passes the values in its payload, and `run`
    passes its receipt id. `client` is "" for a plain command. `evidence` is appended to the finding's evidence.
    Non-empty `fields` (provider, model, chain_step, receipt_id, ...) override the finding's values.
    """
    if (
        finding.diagnose_for_provider
        and fields.get("provider")
        and (rediagnosed := finding.diagnose_for_provider(fields["provider"]))
    ):
        finding = finding._replace(
            category=rediagnosed.category, action=rediagnosed.action, retry_at=rediagnosed.retry_at
        )
        finding = finding._replace(classified_by="rule") if rediagnosed.classified_by == "rule" else finding
    entry = {
        "error_id": derive_finding_id(finding, client, session, agent),
        "ts": normalize_client_timestamp(finding.ts),
        "category": finding.category,
        "signal_source": finding.signal_source,
        "client": finding.client or client,
        "model": finding.model or finding.answering_model,
        "what": finding.what,
        "evidence": list(dict.fromkeys([*finding.evidence, *evidence])),
        "resolution_status": "unresolved",
        "stage": finding.stage,
        "action": finding.action,
        "stop_reason": finding.stop_reason,
        "retry_at": finding.retry_at,
        "hint": list(finding.hint),
        "detector": finding.detector,
        "classified_by": finding.classified_by,
        "source": source,
        "command": finding.command,
        "tool": finding.tool,
        "session": finding.session or session,
        "event_id": finding.row_id and _derive_event_id(finding),
        "project": finding.project,
        "provisional": finding.provisional,
    }
    return cast("ErrorEntry", {name: value for name, value in [*entry.items(), *fields.items()] if value})


def normalize_client_timestamp(ts: str) -> str:
    """Return `ts` in the ledger's format, or the current time if `ts` is missing or invalid."""
    try:
        normalized = format_timestamp(parse_timestamp(ts))
    except ValueError, OverflowError, TypeError:
        return get_current_timestamp()
    return normalized if is_valid_timestamp(normalized) else get_current_timestamp()


def sanitize_error_text(text: str, limit: int = MAX_ERROR_TEXT_BYTES, *, use_environment: bool = True) -> str:
    """Return `text` redacted and truncated to `limit` bytes. Redaction runs first: a partial secret would not match.

    Pass `use_environment=False` if a key is derived from the result, because ids must not depend on the environment.
    """
    # Deferred because the hook ignores most failed calls before it needs redaction.
    from error_ledger.store.sanitization import redact_and_truncate, sanitize_text  # noqa: PLC0415

    # Oversized output is truncated and not rejected, because automatic capture has no caller to report an error to.
    excerpt = strip_control_codes(truncate_middle(replace_surrogates(text), MAX_INPUT_BYTES))
    redact_text = sanitize_text if use_environment else redact_and_truncate
    return truncate_middle(redact_text(excerpt).strip(), limit)
