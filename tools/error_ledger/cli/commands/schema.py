from collections.abc import Mapping
from typing import Annotated, Any

import orjson
import typer

from error_ledger import schema
from error_ledger.cli.options import AsJson
from error_ledger.cli.output import print_cards, print_json
from error_ledger.core.validation import build_json_schema
from error_ledger.presentation.cards import Card, CardRow

_VOCABULARY: dict[str, Mapping[Any, str]] = {
    "category": {name: category.description for name, category in schema.CATEGORIES.items()},
    "signal_source": schema.SIGNAL_SOURCES,
    "resolution_status": schema.RESOLUTION_STATUSES,
    "action": schema.ACTIONS,
    "stage": schema.STAGES,
}


def print_schema(
    kind: Annotated[
        str | None,
        typer.Argument(metavar="[KIND]", help="Print this line's JSON Schema: error, update, alias or purge."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the vocabulary, or a line's JSON Schema.

    \b
    Example:
      error-ledger schema
      error-ledger schema error > error.schema.json
    """
    if kind:
        json_schema = build_json_schema(schema.parse_choice("kind", kind, schema.LINE_SCHEMAS))
        print(orjson.dumps(json_schema, option=orjson.OPT_INDENT_2).decode())
    elif as_json:
        schemas = {name: build_json_schema(name) for name in schema.LINE_SCHEMAS}
        print_json({"version": schema.FORMAT_VERSION, "vocabulary": _VOCABULARY, "schemas": schemas})
    else:
        print_cards(
            [Card(field, [CardRow(*value) for value in values.items()]) for field, values in _VOCABULARY.items()]
        )
