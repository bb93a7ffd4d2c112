"""The manual's examples print what it shows, its links resolve, and generated files are current."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from error_ledger import schema
from scripts.generate_docs import generate_files, get_help_texts

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command continues over lines that end in a backslash, and through a here-document.
COMMAND = re.compile(r"^\$ (.*<<'?(\w+)'?.*\n(?:.*\n)*?\2$|(?:.*\\\n)*.*)", re.MULTILINE)
EXIT_STATUS_MARKER = "@@exit status "


def parse_examples(page):
    """Return each example's shell command and the output that the page shows for it."""
    examples = []
    for language, body in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            examples.append((f"python - <<'END_OF_EXAMPLE'\n{body}END_OF_EXAMPLE", ""))
        else:
            parts = COMMAND.split(body)
            examples += zip(parts[1::3], map(str.strip, parts[3::3]), strict=True)
    return examples


def matches_output(expected, actual):
    """Compare without whitespace differences. `...` in `expected` matches any text."""
    fragments = [re.escape(" ".join(fragment.split())) for fragment in expected.split("...")]
    return re.fullmatch(".*?".join(fragments), " ".join(actual.split())) is not None


@pytest.mark.parametrize("page", [page for page in PAGES if parse_examples(page)], ids=lambda page: page.name)
def test_examples_print_the_documented_output(page, tmp_path):
    examples = parse_examples(page)
    (tmp_path / "work").mkdir()
    script = "".join(f'{{ {command}\n}} 2>&1; echo "{EXIT_STATUS_MARKER}$?"\n' for command, _ in examples)
    environment = {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.defpath}", "LANG": "C.UTF-8"}
    result = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path / "work", env=environment, input="", capture_output=True, text=True
    )
    parts = re.split(rf"{EXIT_STATUS_MARKER}(\d+)\n", result.stdout)[:-1]

    for (command, expected), output, exit_status in zip(examples, parts[::2], parts[1::2], strict=True):
        description = f"$ {command}\n{output}"
        if expected:
            assert matches_output(expected, output), description
        else:
            assert exit_status == "0", description


def test_json_reference_names_every_key():
    def collect_keys(value):
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return set(value if isinstance(value, dict) else ()).union(*map(collect_keys, children))

    # `schema` prints JSON Schemas. The other exclusions are data that appears as keys.
    snapshots = [path for path in (ROOT / "tests/cli/snapshots").iterdir() if path.stem != "schema"]
    keys = collect_keys([json.loads(path.read_text())["output"] for path in snapshots])
    data_keys = {"glm", "(none)", "", "table.csv", "Date", "Error", "Fix", "category diagnosed", "signal diagnosed"}
    reference = "".join((ROOT / "docs" / name).read_text() for name in ("json.md", "file-format.md", "vocabulary.md"))
    assert sorted(key for key in keys - data_keys if f"`{key}`" not in reference) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_generated_files_are_current():
    assert [path.name for path, text in generate_files().items() if path.read_text(encoding="utf-8") != text] == [], (
        "make docs"
    )


def test_every_help_has_an_example():
    assert [
        name for name, text in get_help_texts().items() if not re.search(r"Examples?:\n.*error-ledger ", text)
    ] == []


def test_every_value_and_field_is_documented():
    vocabulary, file_format = ((ROOT / "docs" / name).read_text() for name in ("vocabulary.md", "file-format.md"))
    values = [*schema.CATEGORIES, *schema.SIGNAL_SOURCES, *schema.RESOLUTION_STATUSES, *schema.ACTIONS, *schema.STAGES]
    assert [value for value in values if f"`{value}`" not in vocabulary] == []
    fields = {name for line_schema in schema.LINE_SCHEMAS.values() for name in line_schema.fields}
    assert [name for name in fields if f"`{name}`" not in file_format] == []
