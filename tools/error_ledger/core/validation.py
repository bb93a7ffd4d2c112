"""Validate lines against the field table: a fast check, and a JSON Schema that explains violations."""

from functools import cache
from typing import TYPE_CHECKING

from error_ledger.core.entries import JsonObject
from error_ledger.schema import FORMAT_VERSION, LINE_SCHEMAS, Field
from error_ledger.utils.timestamps import is_valid_timestamp

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def is_valid_line(line: JsonObject) -> bool:
    """Return whether the schema from `build_json_schema` accepts `line`."""
    kind = line.get("kind", "error")
    line_schema = LINE_SCHEMAS.get(kind) if isinstance(kind, str) else None
    if line_schema is None or line.get("v", FORMAT_VERSION) != FORMAT_VERSION:
        return False
    for name, value in line.items():
        field = line_schema.fields.get(name)
        if field and not _is_valid_value(field, value) and not (value is None and name in line_schema.nullable):
            return False
    if kind == "error" and "resolution" not in line and line.get("resolution_status") != "unresolved":
        return False
    return all(name in line for name in line_schema.required)


def _is_valid_value(field: Field, value: object) -> bool:
    if isinstance(value, str):
        if field.choices:
            return value in field.choices
        return bool(value) if field.type == "text" else field.type == "time" and is_valid_timestamp(value)
    if isinstance(value, list):
        return field.type == "list" and all(isinstance(item, str) and item for item in value)
    if isinstance(value, bool):
        return field.type == "flag"
    return field.type == "count" and isinstance(value, int | float) and value >= 1 and value % 1 == 0


def build_json_schema(kind: str) -> JsonObject:
    line_schema = LINE_SCHEMAS[kind]
    properties = {
        name: _build_property_schema(field, name in line_schema.nullable) for name, field in line_schema.fields.items()
    }
    properties["v"]["const"] = FORMAT_VERSION
    properties["kind"]["const"] = kind
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"error-ledger {kind} line",
        "description": line_schema.description,
        "type": "object",
        "properties": properties,
        "required": list(line_schema.required),
    }
    if kind == "error":
        has_status = {"resolution_status": {"not": {"const": "unresolved"}}}
        schema |= {"if": {"properties": has_status, "required": list(has_status)}, "then": {"required": ["resolution"]}}
    return schema


def _build_property_schema(field: Field, nullable: bool) -> JsonObject:
    text = {"type": "string", "minLength": 1}
    by_type: dict[str, JsonObject] = {
        "text": {"enum": list(field.choices)} if field.choices else text,
        "time": {"type": "string", "format": "date-time"},
        "list": {"type": "array", "items": text},
        "flag": {"type": "boolean"},
        "count": {"type": "integer", "minimum": 1},
    }
    rule = by_type[field.type]
    return {"description": field.description} | ({"anyOf": [rule, {"type": "null"}]} if nullable else rule)


def explain_violations(line: JsonObject) -> list[str]:
    """Return one message for each JSON Schema violation in `line`."""
    kind = line.get("kind")
    validator = _get_validator(kind if isinstance(kind, str) and kind in LINE_SCHEMAS else "error")
    return [
        f"{violation.path[0]}: {violation.message}" if violation.path else violation.message
        for violation in validator.iter_errors(line)
    ]


@cache
def _get_validator(kind: str) -> Validator:
    from jsonschema import Draft202012Validator, FormatChecker  # noqa: PLC0415

    formats = FormatChecker(())
    formats.checks("date-time")(lambda value: not isinstance(value, str) or is_valid_timestamp(value))
    return Draft202012Validator(build_json_schema(kind), format_checker=formats)
