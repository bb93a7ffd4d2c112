"""Import options, and their parser."""

from collections.abc import Iterable, Mapping
from datetime import tzinfo
from string.templatelib import Template
from typing import NamedTuple

from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.exchange.tables.aliases import FIELDS, HEADER_FIELDS, normalize_name
from error_ledger.exchange.tables.dates import DATE_ORDERS, parse_zone
from error_ledger.exchange.tables.detection import READERS
from error_ledger.schema import ERROR_FIELDS, parse_choice


class ImportOptions(NamedTuple):
    # Field -> the column that fills it.
    columns: Mapping[str, str] = {}
    # Field -> case-folded cell text -> its replacement.
    values: Mapping[str, Mapping[str, str]] = {}
    # Field -> its value in rows that have none.
    defaults: Mapping[str, str] = {}
    format: str | None = None
    encoding: str = "utf-8"
    date_order: str | None = None
    zone: tzinfo | None = None


def parse_options(
    *,
    map: Iterable[str] = (),
    map_value: Iterable[str] = (),
    set: Iterable[str] = (),
    format: str | None = None,
    encoding: str = "utf-8",
    date_order: str | None = None,
    timezone: str | None = None,
) -> ImportOptions:
    """Parse options in their command-line syntax, such as `what=Symptom` and `category:quota=provider_quota`."""
    columns = dict(_split_field(text, "=", t"{Parameter('map')} what=COLUMN") for text in map)
    values: dict[str, dict[str, str]] = {}
    value_syntax = t"{Parameter('map_value')} category:OLD=NEW"
    for text in map_value:
        field, remainder = _split_field(text, ":", value_syntax)
        old_value, separator, new_value = remainder.rpartition("=")
        if not separator:
            raise _build_syntax_error(text, value_syntax)
        values.setdefault(field, {})[old_value.strip().casefold()] = _validate_value(field, new_value.strip())
    defaults = dict(_split_field(text, "=", t"{Parameter('set')} run_id=r002") for text in set)
    return ImportOptions(
        columns,
        values,
        {field: _validate_value(field, value) for field, value in defaults.items() if value},
        format and parse_choice("format", format, READERS),
        encoding,
        date_order and parse_choice("date order", date_order, DATE_ORDERS),
        parse_zone(timezone) if timezone else None,
    )


def _split_field(text: str, separator: str, syntax: Template) -> tuple[str, str]:
    """Return the field that `text` names before `separator`, and the remainder."""
    if separator not in text:
        raise _build_syntax_error(text, syntax)
    name, _, remainder = text.partition(separator)
    alias_match = HEADER_FIELDS.get(normalize_name(name))
    return alias_match[0] if alias_match else parse_choice("field", name, FIELDS), remainder.strip()


def _build_syntax_error(text: str, syntax: Template) -> InvalidInput:
    return InvalidInput(t"{text!r} is not in the form " + syntax + t".")


def _validate_value(field: str, value: str) -> str:
    choices = ERROR_FIELDS[field].choices if field in ERROR_FIELDS else None
    return parse_choice(field, value, choices) if choices and value else value
