import csv
import io
import json

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from rich.text import Text

from error_ledger.reports import bug_report
from error_ledger.reports.formats import FORMATS, labels, render, terminal
from error_ledger.reports.retro import retro
from tests.support.commands import run_cli, run_cli_json

MARKDOWN_LIKE_TEXTS = [
    "a | b \\| c \\",
    "<b>bold</b> &amp; <!-- x",
    "**a** _b c_ __init__.py `d` ~~e~~ [a](b) ![c](d)",
    "expected list[str] at [/tmp/x]",
    "1. first",
    "- - -",
    "# 并发数过高 #",
]


def parse_markdown_texts(markdown):
    """Return the text of each cell, paragraph and heading that contains no inline markup."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    assert not {"html_block", "hr", "ordered_list_open"} & {token.type for token in tokens}
    inline = [token.children for token in tokens if token.type == "inline"]
    return [
        "".join(child.content for child in children)
        for children in inline
        if {child.type for child in children} == {"text"}
    ]


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def draw_on_terminal(report, monkeypatch, columns):
    for name, value in {"COLUMNS": str(columns), "LINES": "50", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    terminal.draw_retro(report, screen := FakeTerminal())
    return screen.getvalue()


def test_json_has_documented_keys_and_all_groups(team_ledger):
    report = run_cli_json("retro", "--by", "run_id,provider", "--ledger", team_ledger.path)
    assert len(report["groups"]) > 50
    assert sum(group["count"] for group in report["groups"]) == report["total"] == team_ledger.query().total
    assert {"run_id", "provider", "count", "silent", "unresolved"} <= report["groups"][0].keys()


def test_no_match_prints_json_object_and_exits_1(team_ledger):
    result = run_cli(
        "retro", "--provider", "nobody", "--format", "json", "--ledger", team_ledger.path, expected_status=1
    )
    assert json.loads(result.stdout)["groups"] == []


def test_piped_table_is_plain_text_and_imports_neither_rich_nor_jinja(team_ledger, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run_cli("retro", "--ledger", team_ledger.path)
    assert next(line for line in result.stdout.splitlines() if line.startswith("kimi")).split()[1] == "59"
    assert not {"\x1b", "█"} & set(result.stdout)
    imported_modules = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "orjson" in imported_modules
    assert not {"rich", "jinja2"} & imported_modules


@pytest.mark.parametrize(
    ("name", "expected_prefix"),
    [("r.html", "<!doctype"), ("r.md", "# Retro"), ("r.CSV", "\ufeffprovider,"), ("r.json", "{")],
)
def test_output_suffix_selects_format(team_ledger, tmp_path, name, expected_prefix):
    assert run_cli("retro", "--output", name, "--ledger", team_ledger.path).stdout == ""
    assert (tmp_path / name).read_text("utf-8").startswith(expected_prefix)


@pytest.mark.parametrize("name", ["errors.jsonl", "receipts.jsonl", "errors.jsonl.lock", "link.txt"])
def test_output_never_overwrites_ledger_files(ledger_factory, tmp_path, name):
    ledger = ledger_factory({})
    (tmp_path / "link.txt").hardlink_to(ledger.path)
    original_bytes = ledger.path.read_bytes()
    run_cli("retro", "--output", name, "--ledger", ledger.path, expected_status=2)
    assert ledger.path.read_bytes() == original_bytes


def test_unwritable_output_path_is_named_in_error(team_ledger):
    result = run_cli("retro", "--output", "no/such/directory.html", "--ledger", team_ledger.path, expected_status=4)
    assert "no/such/directory.html" in result.stderr


def test_catalogue_csv_has_same_columns_and_values_as_json(team_ledger):
    report = retro(team_ledger, "recurrence")
    rows = list(csv.DictReader(io.StringIO(render(report, "csv"))))
    assert list(rows[0]) == [key for key in report.as_json()["groups"][0] if key != "trend"]
    for row, group in zip(rows, report.groups, strict=True):
        assert int(row["count"]) == group.count
        assert int(row["change"]) == group.change
        assert row["what"] == group.problem.what
        assert row["failure_rate"] == ""


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1+1", "＝1+1"])
def test_csv_escapes_formulas(ledger_factory, formula):
    ledger = ledger_factory({"what": formula, "resolution": formula, "recurrence": formula, "evidence": [formula]})
    (row,) = csv.DictReader(io.StringIO(render(retro(ledger, "recurrence"), "csv")))
    assert [row[name] for name in ("what", "fix", "recurrence", "evidence")] == ["'" + formula] * 4


@pytest.mark.parametrize("text", MARKDOWN_LIKE_TEXTS)
def test_markdown_escapes_stored_text(ledger_factory, text):
    ledger = ledger_factory({"what": text, "resolution": text, "model": text, "evidence": [text], "ruled_out": ["\n"]})
    assert parse_markdown_texts(render(retro(ledger, "model"), "markdown")).count(text) == 3
    assert parse_markdown_texts(bug_report.render_bug_report(ledger.show("E0"))).count(text) == 4


def test_formats_strip_control_codes_and_injected_lines(ledger_factory, monkeypatch):
    text = "[/tmp/x] list[str] \x1b]0;title\x07\x9b2J\u202e\nNew problems (9)"
    fields = ("what", "resolution", "provider", "recurrence", "category", "signal_source", "error_id", "stage")
    ledger = ledger_factory(
        dict.fromkeys(fields, text) | {"classified_by": "fallback", "resolution_status": "resolved"}
    )
    for by in ("provider", "recurrence"):
        report = retro(ledger, by)
        outputs = [render(report, format) for format in FORMATS if format != "json"] + [
            draw_on_terminal(report, monkeypatch, 120)
        ]
        for output in outputs:
            assert not any(code in output for code in ("\x1b]", "\x07", "\x9b", "\u202e"))
        assert "\nNew problems" not in outputs[0]
        assert "[/tmp/x] list[str]" in outputs[-1]


@pytest.mark.parametrize("columns", [40, 80, 200])
@pytest.mark.parametrize("by", ["provider", "recurrence", "domain,category", "day"])
def test_terminal_output_fits_width_without_truncating_numbers(team_ledger, monkeypatch, columns, by):
    report = retro(team_ledger, by, limit=20)
    lines = Text.from_ansi(draw_on_terminal(report, monkeypatch, columns)).plain.splitlines()
    assert max(map(cell_len, lines)) <= columns
    first_group_row = next(line for line in lines if set(line) & set("█▏▎▍▌▋▊▉"))
    assert f"{report.groups[0].count:,}" in first_group_row.split()
    assert "…" not in first_group_row


def test_rounding_distinguishes_near_zero_and_near_total_values():
    assert [labels.format_percent(share) for share in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
    assert labels.format_sparkline([0, 1, 1000], 10) == "·▁█"


def test_bug_report_contains_context_evidence_receipt_and_fix(ledger_factory):
    what = "429 from the relay\n```\n# not a heading"
    context = {"provider": "glm", "model": "glm-4.6", "run_id": "r3", "task_id": "T-9", "receipt_id": "TR-041"}
    ledger = ledger_factory(
        context | {"what": what, "evidence": ["review.log:88"], "ruled_out": ["a new key"]},
        receipts=[{"receipt_id": "TR-041", "exit_code": 75}],
    )
    ledger.resolve("E0", "wait for the window")
    report = run_cli("show", "E0", "--format", "markdown", "--ledger", ledger.path).stdout
    texts = parse_markdown_texts(report)
    assert {*context.values(), "2026-03-02 10:00:00 UTC", "review.log:88", "a new key", "wait for the window"} <= {
        *texts
    }
    assert "recorded: unresolved" in texts
    symptom, receipt = (token.content for token in MarkdownIt().parse(report) if token.type == "fence")
    assert symptom == what + "\n"
    assert json.loads(receipt)["exit_code"] == 75


@pytest.mark.parametrize(
    "command",
    [
        *[("retro", "--by", "recurrence", "--format", format) for format in FORMATS],
        *[("show", error_id, "--format", "markdown") for error_id in ("E0", "E1")],
        *[("export", "--format", format) for format in ("csv", "jsonl")],
    ],
    ids=" ".join,
)
def test_secret_in_externally_written_line_is_redacted_in_output(ledger_factory, command):
    secret = "https://ci:" + "Wint3rpass@host.example"
    texts = {"what": f"no answer from {secret}", "evidence": [secret], "recurrence": "mirror_down"}
    ledger = ledger_factory(
        texts | {"resolution": f"Use {secret}", "ruled_out": [f"Ping {secret}"], "api_key": "Wint3rpass", secret: "x"},
        texts | {"classified_by": "fallback"},
    )
    output = run_cli(*command, "--ledger", ledger.path).stdout
    assert "REDACTED" in output
    assert "Wint3r" not in output
