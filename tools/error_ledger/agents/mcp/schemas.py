"""The MCP tool definitions and argument validation. Definitions are terse, because every model request has them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from error_ledger.core.entries import JsonObject
from error_ledger.exceptions import InvalidInput
from error_ledger.schema import CATEGORIES, ERROR_FIELDS, OUTCOMES, RESOLUTION_STATUSES, SIGNAL_SOURCES

INSTRUCTIONS = (
    "A ledger of past run-time failures and their fixes. Before you debug a provider, tool or environment failure,"
    " call query with the error. Afterwards call resolve or record. Not for failing tests or compile errors."
)
MAX_LIMIT = 20


def _build_string_properties(*names: str, **descriptions: str) -> JsonObject:
    described = {name: {"type": "string", "description": description} for name, description in descriptions.items()}
    return described | {name: {"type": "string"} for name in names}


def _build_enum_schema(choices: Iterable[str]) -> JsonObject:
    return {"type": "string", "enum": list(choices)}


def _build_list_schema(description: str) -> JsonObject:
    return {"type": "array", "items": {"type": "string"}, "description": description}


def _build_tool(description: str, properties: JsonObject, *required: str, **hints: bool) -> JsonObject:
    schema = {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})
    # Without annotations, a client assumes that a tool is destructive and uses the network, and prompts on each call.
    return {"description": description, "inputSchema": schema, "annotations": hints | {"openWorldHint": False}}


_CLASSIFICATION_PROPERTIES = {
    "category": _build_enum_schema(CATEGORIES),
    "signal_source": _build_enum_schema(SIGNAL_SOURCES),
}
_PERIOD_PROPERTIES = _build_string_properties("until", since="7d, 12h or a date")
_FIX_PROPERTIES = {
    **_build_string_properties("recurrence", "root_cause", resolution="Steps that fixed it"),
    "resolution_status": _build_enum_schema(RESOLUTION_STATUSES),
    "ruled_out": _build_list_schema("Fixes that failed"),
}
_CONTEXT_NAMES = ("tool", "command")
TOOLS = {
    "query": _build_tool(
        "Find how a failure was fixed before. Verdict same: try the fix. similar: check the cause. Filters combine.",
        _build_string_properties(
            "recurrence", "provider", "receipt_id", "run_id", "domain", "keyword", text="The error, a question or an id"
        )
        | _build_string_properties("chain_step", "client", "model", "task_id", "project", *_CONTEXT_NAMES)
        | _CLASSIFICATION_PROPERTIES
        | {
            "status": _build_enum_schema(RESOLUTION_STATUSES),
            **_build_string_properties(state="List problems: open, fixed, muted, all"),
            **_PERIOD_PROPERTIES,
            "limit": {"type": "integer", "maximum": MAX_LIMIT},
        },
        readOnlyHint=True,
    ),
    "record": _build_tool(
        "Store a run-time failure, fixed or not, under the recurrence that query gave. category and signal_source"
        " are diagnosed if left out (http_hard: has a code; router_soft: words only; silent: neither).",
        _build_string_properties(what="The symptom, verbatim", error_id="Complete this entry instead of adding one")
        | _build_string_properties("provider", "chain_step", "receipt_id", "run_id")
        | _CLASSIFICATION_PROPERTIES
        | {"evidence": _build_list_schema("file:line, JSON path or URL"), **_FIX_PROPERTIES},
        destructiveHint=False,
    ),
    "resolve": _build_tool(
        "Add a fix that you saw work to an error or problem, or give the outcome of a fix that you were shown.",
        _build_string_properties("fix_id", error_id="Or a problem's id or name")
        | {"outcome": _build_enum_schema(OUTCOMES), **_FIX_PROPERTIES},
        "error_id",
        destructiveHint=False,
    ),
    "retro": _build_tool(
        "Count failures by provider or another field. Takes any filter of query.",
        _build_string_properties("provider", "run_id", by="A field, or two with a comma")
        | {"category": _CLASSIFICATION_PROPERTIES["category"], **_PERIOD_PROPERTIES},
        readOnlyHint=True,
    ),
}

_QUERY_PROPERTIES = TOOLS["query"]["inputSchema"]["properties"]
# Arguments that are accepted, but omitted from the definitions to save tokens.
_UNLISTED_PROPERTIES: dict[str, JsonObject] = {
    "record": {
        name: _build_list_schema("") if field.type == "list" else {"type": "string"}
        for name, field in ERROR_FIELDS.items()
    }
    | _build_string_properties("key"),
    "query": _build_string_properties("error_id"),
    "resolve": {"evidence": _build_list_schema("")},
    "retro": {
        name: schema for name, schema in _QUERY_PROPERTIES.items() if name not in ("text", "state", *_CONTEXT_NAMES)
    },
}
# The schemas that are enforced, by declared type. They have no enums, because the library validates those values
# and suggests the closest valid one. `limit` is the only integer.
_VALIDATION_SCHEMAS: dict[str, JsonObject] = {
    "string": {"type": "string", "description": "a string"},
    "array": {"type": ["array", "string"], "description": "a list of strings"},
    "integer": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "description": "an integer"},
}


def validate_arguments(tool_name: str, raw_arguments: JsonObject) -> JsonObject:
    """Return the non-empty arguments, coerced to their declared types. Raise InvalidInput if one is invalid."""
    if tool_name not in TOOLS:
        raise InvalidInput(t"There is no tool {tool_name!r:.80}. The tools are {', '.join(TOOLS)}.")
    input_schema = TOOLS[tool_name]["inputSchema"]
    properties = _UNLISTED_PROPERTIES.get(tool_name, {}) | input_schema["properties"]
    # Some models send every argument, with an empty value for those that they do not use.
    arguments = {
        name: _coerce_value(value, properties.get(name, {}).get("type"))
        for name, value in raw_arguments.items()
        if value not in (None, "", [])
    }
    validator = Draft202012Validator(
        {
            "propertyNames": {"enum": list(properties)},
            "properties": {name: _VALIDATION_SCHEMAS[schema["type"]] for name, schema in properties.items()},
            "required": input_schema.get("required", []),
        }
    )
    if error := next(validator.iter_errors(arguments), None):
        raise _convert_validation_error(tool_name, error)
    return arguments


def _convert_validation_error(tool_name: str, error: ValidationError) -> InvalidInput:
    """Describe how to correct the call. jsonschema's own messages repeat the value, which can be large or secret."""
    input_schema = TOOLS[tool_name]["inputSchema"]
    match error.validator:
        case "enum":
            names = ", ".join(input_schema["properties"])
            return InvalidInput(t"{tool_name} has no argument {error.instance!r:.80}. It takes {names}.")
        case "required":
            return InvalidInput(
                f"{tool_name} needs {', '.join(input_schema['required'])}. query shows it for each problem."
            )
        case "minimum" | "maximum":
            return InvalidInput(f"limit must be from 1 to {MAX_LIMIT}. To see other errors, narrow the filters.")
        case _:
            assert isinstance(error.schema, dict)
            return InvalidInput(f"{error.path[0]} must be {error.schema['description']}.")


def _coerce_value(value: Any, expected_type: str | None) -> Any:
    """Decode a number or list that a model sent as JSON text. Convert integral floats, which some clients send."""
    is_json_text = isinstance(value, str) and (
        expected_type == "integer" or (expected_type == "array" and value.startswith('["'))
    )
    if is_json_text:
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
