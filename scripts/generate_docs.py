"""Generate the command reference and the JSON Schemas from the code."""

import json
from pathlib import Path

from typer.main import get_command

from error_ledger.cli.main import build_application
from error_ledger.core.validation import build_json_schema
from error_ledger.schema import LINE_SCHEMAS

ROOT = Path(__file__).parents[1]
_INTRODUCTION = """\
# Commands

Generated from `--help` by `make docs`. `error-ledger --install-completion` sets up shell completion.

Data goes to standard output and messages to standard error. `--json` prints one object, on a miss too.

| Exit | Meaning |
|---|---|
| 0 | Success, or a match |
| 1 | No match, or `check` failed |
| 2 | Bad usage or input; nothing was written |
| 4 | The ledger or a remote could not be read or written |
| 5 | A bug in error-ledger |

[`run`](run.md) has its own codes. From a checkout, `python3 tools/error_ledger/record.py`, `query.py` and `schema.py`
are the commands of those names.
"""


def get_help_texts() -> dict[str, str]:
    commands = get_command(build_application()).commands
    return {
        name: command.get_help(command.context_class(command, info_name=f"error-ledger {name}", terminal_width=110))
        for name, command in commands.items()
    }


def generate_files() -> dict[Path, str]:
    sections = [f"\n## {name}\n\n```text\n{text}\n```\n" for name, text in get_help_texts().items()]
    schemas = {
        ROOT / "schema" / f"{kind}.schema.json": json.dumps(build_json_schema(kind), indent=2) + "\n"
        for kind in LINE_SCHEMAS
    }
    return {ROOT / "docs" / "commands.md": _INTRODUCTION + "".join(sections)} | schemas


if __name__ == "__main__":
    for path, text in generate_files().items():
        path.write_text(text, encoding="utf-8")
