"""Write a ledger's errors as a team's table, in each format: python -m benchmarks.tables LEDGER DIRECTORY."""

import csv
import sys
from pathlib import Path

import orjson
from openpyxl import Workbook

_HEADERS = ("Date", "Provider", "Step", "Error", "Fix", "Evidence", "Owner")


def build_row(line: dict) -> list[str]:
    """Return the cells of an error. They have no category, so an import must diagnose the row."""
    date = line["ts"][:19].replace("T", " ")
    fix = line.get("resolution", "")
    return [date, line["provider"], line["chain_step"], line["what"], fix, line["evidence"][0], "ops"]


def format_markdown_row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|").replace("\n", "<br>") for cell in cells) + " |\n"


def write_tables(ledger_path: Path, output_directory: Path) -> None:
    """Write table.csv, table.md, table.jsonl and table.xlsx in `output_directory`."""
    with ledger_path.open("rb") as lines:
        rows = [build_row(line) for line in map(orjson.loads, lines) if line["kind"] == "error"]
    output_directory.mkdir()
    with (output_directory / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([_HEADERS, *rows])
    with (output_directory / "table.md").open("w", encoding="utf-8") as file:
        file.writelines(map(format_markdown_row, [_HEADERS, ["---"] * len(_HEADERS), *rows]))
    with (output_directory / "table.jsonl").open("wb") as file:
        file.writelines(orjson.dumps(dict(zip(_HEADERS, row, strict=True))) + b"\n" for row in rows)
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in [_HEADERS, *rows]:
        sheet.append(row)
    workbook.save(output_directory / "table.xlsx")


if __name__ == "__main__":
    write_tables(*map(Path, sys.argv[1:]))
