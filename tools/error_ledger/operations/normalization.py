"""Validate a caller's values and convert them to their stored form, and construct new lines."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Unpack

from error_ledger.clients.project import parse_project_argument
from error_ledger.config import Config
from error_ledger.core.entries import JsonObject, LedgerLine, LineKind
from error_ledger.core.fold import ErrorState, is_keyed
from error_ledger.core.ids import generate_token
from error_ledger.core.jsonl import get_line_identity
from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.schema import (
    CONTEXT_FIELDS,
    ERROR_FIELDS,
    FORMAT_VERSION,
    Field,
    ResolutionStatus,
    get_default_status,
    parse_choice,
)
from error_ledger.utils.timestamps import format_timestamp, get_current_timestamp, is_valid_timestamp, parse_timestamp

ASSIGNED_FIELDS = ("v", "kind", "line_id", "error_id", "ts")
_CI_VARIABLES = {
    "GITHUB_ACTIONS": {"run_id": "GITHUB_RUN_ID", "chain_step": "GITHUB_JOB"},
    "GITLAB_CI": {"run_id": "CI_PIPELINE_ID", "chain_step": "CI_JOB_NAME"},
}


def read_environment_context() -> dict[str, str]:
    """Return the context fields that `ERROR_LEDGER_*` variables set."""
    return {name: value for name in CONTEXT_FIELDS if (value := os.environ.get(f"ERROR_LEDGER_{name.upper()}"))}


def read_ci_context(fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the values of `run_id` and `chain_step` that `fields` lacks and the CI job's variables provide."""
    context = {}
    for marker_variable, variables in _CI_VARIABLES.items():
        if os.environ.get(marker_variable) == "true":
            values = {name: os.environ.get(variable, "").strip() for name, variable in variables.items()}
            context = {name: value for name, value in values.items() if value and not fields.get(name)}
    return context | ({"run_id_source": "ci"} if "run_id" in context else {})


def create_line(kind: LineKind, /, **fields: Unpack[LedgerLine]) -> LedgerLine:
    """Return a line with a new header, followed by `fields`."""
    line: LedgerLine = {"v": FORMAT_VERSION, "kind": kind, "line_id": generate_token()}
    if "error_id" in fields:
        line["error_id"] = fields["error_id"]
    line["ts"] = get_current_timestamp()
    return line | fields


def create_update_line(error: ErrorState, of: str | None = None) -> LedgerLine:
    """Return the header of the error's next update. `of` is needed only if several errors share the id."""
    if is_keyed(error.history[0]):
        # A later sync may bring another error with the same key.
        of = get_line_identity(error.history[0])
    line = create_line("update", error_id=error.entry["error_id"], seq=error.next_seq)
    if of:
        line["of"] = of
    return line


def normalize_fields(fields: Mapping[str, Any], config: Config) -> JsonObject:
    """Return the schema's fields, normalized and in order, then unknown fields unchanged. Omit empty values."""
    known = {
        name: _normalize_value(name, field, fields[name]) for name, field in ERROR_FIELDS.items() if name in fields
    }
    if known.get("provider"):
        known["provider"] = config.normalize_provider(known["provider"])
    if known.get("project"):
        known["project"] = parse_project_argument(known["project"])
    return {name: value for name, value in {**known, **fields, **known}.items() if value not in (None, "", [], {})}


def validate_resolution_status(resolution: str | None, status: ResolutionStatus | None) -> ResolutionStatus:
    """Return `status` or its default. Raise InvalidInput if it is not "unresolved" and `resolution` is empty."""
    if status and status != "unresolved" and not resolution:
        raise InvalidInput(
            t"The status {status} needs a resolution that states what was done, or why nothing was."
            t" Pass {Parameter('resolution')}, or omit {Parameter('resolution_status')}."
        )
    return status or get_default_status(resolution)


def reject_assigned_fields(fields: Mapping[str, Any], extra_names: Iterable[str] = ()) -> None:
    """Raise InvalidInput if `fields` has a field that the ledger assigns, or one of `extra_names`."""
    for name in (*ASSIGNED_FIELDS, *extra_names):
        if name in fields:
            raise InvalidInput(f"The ledger assigns {name} itself. Omit it.")


def reject_placeholder(name: str, value: object) -> None:
    """Raise InvalidInput if `value` is the `...` that suggested commands contain."""
    if value in ("...", ["..."]):
        raise InvalidInput(t"{Parameter(name)} is the placeholder '...'. Pass the real value.")


def normalize_timestamp(name: str, value: object) -> str:
    text = value.isoformat() if isinstance(value, datetime) else str(value).strip()
    if not is_valid_timestamp(text):
        raise InvalidInput(t"{name} must be an ISO 8601 time such as 2027-01-02T09:14:00Z, and is {text!r:.80}.")
    return format_timestamp(parse_timestamp(text))


def _normalize_value(name: str, field: Field, value: Any) -> Any:
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if field.type == "time":
        return normalize_timestamp(name, value)
    if field.type == "flag":
        return parse_choice(name, str(value), ("true", "false")) == "true" or None
    if field.type == "list":
        items = value if isinstance(value, list | tuple) else [value]
        return list(dict.fromkeys(filter(None, [_convert_to_text(name, item).strip() for item in items])))
    text = _convert_to_text(name, value)
    if field.choices:
        return parse_choice(name, text, field.choices)
    if name == "resolution":
        reject_placeholder(name, text.strip())
    return text if name == "what" else text.strip()


def _convert_to_text(name: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike | BaseException):
        raise InvalidInput(f"{name} must be text, and is a {type(value).__name__}.")
    return str(value)
