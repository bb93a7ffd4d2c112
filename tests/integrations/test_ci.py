import os
import re
import shutil
import subprocess

import pytest

from tests.support.commands import ROOT, run_cli, run_cli_json

GITHUB_VARIABLES = {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "42", "GITHUB_JOB": "agents"}
GITLAB_VARIABLES = {"GITLAB_CI": "true", "CI_PIPELINE_ID": "42", "CI_JOB_NAME": "agents"}
RECORD_ARGUMENTS = ("record", "--what", "ENOSPC: no space left on device", "--evidence", "build.log:1")


@pytest.fixture(params=[GITHUB_VARIABLES, GITLAB_VARIABLES], ids=["github", "gitlab"])
def ci_job(request, monkeypatch):
    for name, value in request.param.items():
        monkeypatch.setenv(name, value)


def test_job_variables_fill_the_context_and_create_no_gap(ledger, ci_job):
    entry = run_cli_json(*RECORD_ARGUMENTS, "--strict")["entry"]
    assert entry["run_id"] == "42"
    assert entry["chain_step"] == "agents"
    run_cli("check", "--strict")


def test_explicit_values_take_precedence(ledger, ci_job, monkeypatch):
    monkeypatch.setenv("ERROR_LEDGER_CHAIN_STEP", "review")
    entry = run_cli_json(*RECORD_ARGUMENTS, "--run-id", "r1")["entry"]
    assert entry["run_id"] == "r1"
    assert entry["chain_step"] == "review"
    assert "provider" in run_cli("check", "--strict", expected_status=1).stdout


def test_run_fills_its_entry_and_receipt(ledger, ci_job, read_receipts):
    run_cli("run", "--", "sh", "-c", "echo 'ENOSPC: no space left on device' >&2; exit 1", expected_status=1)
    assert [entry["run_id"] for entry in ledger.errors()] == ["42"]
    assert [receipt["chain_step"] for receipt in read_receipts()] == ["agents"]
    run_cli("check", "--strict")


def test_imported_rows_do_not_belong_to_the_job(ledger, ci_job, tmp_path):
    (tmp_path / "table.csv").write_text("Error\nENOSPC\n")
    run_cli("import", "table.csv")
    assert [entry.get("run_id") for entry in ledger.errors()] == [None]


@pytest.mark.skipif(not shutil.which("actionlint") and os.environ.get("CI") != "true", reason="needs actionlint")
def test_documented_workflow_passes_actionlint():
    workflow = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.DOTALL)[1]
    result = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
