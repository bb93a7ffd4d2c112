import io
import os
import subprocess
import sys

import pytest
from rich.cells import cell_len

from error_ledger.presentation.problem_table import draw_problem_table
from tests.support.commands import QUOTA_FIELDS, run_cli

CHINESE_ERROR = "您的账户已达到速率限制，请您控制请求频率，稍后再试" * 3
HOSTILE_ERROR = "[red]refused\t\x1b[2J \\$(touch x) `id` 'quoted'"


@pytest.fixture(autouse=True)
def recorded_errors(ledger):
    for provider in ("claude-zai", "claude-zai", "kimi"):
        ledger.record(
            CHINESE_ERROR, **QUOTA_FIELDS, provider=provider, recurrence="glm_rate", resolution="切换账户" * 20
        )
    ledger.record(HOSTILE_ERROR, **QUOTA_FIELDS)


def test_table_has_one_aligned_line_for_each_problem_at_80_columns(ledger, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    stream = io.StringIO()
    draw_problem_table(ledger.problems(state="all"), stream)
    header, fixed_row, open_row = stream.getvalue().splitlines()
    assert max(map(cell_len, (header, fixed_row, open_row))) <= 80
    assert cell_len(fixed_row.partition("fixed")[0]) == header.index("STATE")
    assert cell_len(open_row.partition("open")[0]) == header.index("STATE")
    assert "[red]refused" in open_row


def test_piped_list_is_tab_separated_and_untruncated():
    output = run_cli("problems", "--state", "all").stdout
    fixed_row, open_row = (line.split("\t") for line in output.splitlines())
    assert fixed_row[1:4] == [CHINESE_ERROR, "3", "0,0,0,3"]
    assert fixed_row[5:] == ["claude-zai,kimi", "fixed", "切换账户" * 20, "glm_rate"]
    assert len(open_row) == len(fixed_row)
    assert "\x1b" not in output


@pytest.mark.parametrize("command", ["show", "resolve", "problems merge", "problems mute", "resolve E1 --unrelated"])
def test_shell_completion_offers_names_and_ids_without_shell_syntax(ledger, command):
    environment = {"_ERROR_LEDGER_COMPLETE": "complete_zsh", "_TYPER_COMPLETE_ARGS": f"error-ledger {command} "}
    output = subprocess.check_output([sys.executable, "-m", "error_ledger"], env=os.environ | environment, text=True)
    assert '"glm_rate"' in output
    assert ledger.problems().problems[0].problem_id in output
    assert not set(output) & set("$`\\")
