"""The filters on an error's context, in each interface."""

import json

import pytest

from error_ledger import Ledger
from error_ledger.agents.mcp.schemas import validate_arguments
from error_ledger.agents.mcp.tools import HANDLERS
from error_ledger.clients.project import get_project
from error_ledger.reports.models import RunCounts
from error_ledger.reports.retro import retro
from tests.support.commands import run_cli, run_cli_json

FILTER_NAMES = ("chain_step", "client", "model", "task_id", "project")


@pytest.mark.parametrize("name", FILTER_NAMES)
def test_filter_selects_errors_and_receipts_in_every_interface(ledger_factory, name):
    receipts = [
        {"receipt_id": f"R{number}", name: value, "outcome": outcome}
        for number, (value, outcome) in enumerate([("alpha", "failed"), ("alpha", "ok"), ("beta", "ok")])
    ]
    ledger = ledger_factory({name: "alpha"}, {name: "beta"}, {}, receipts=receipts)
    arguments = ("--" + name.replace("_", "-"), "alpha", "--ledger", ledger.path)
    assert [entry["error_id"] for entry in run_cli_json("query", *arguments)["errors"]] == ["E0"]
    assert run_cli_json("problems", *arguments)["problems"][0]["count"] == 1
    assert json.loads(run_cli("export", *arguments).stdout)["error_id"] == "E0"
    report = retro(ledger, **{name: "alpha"})
    assert report.total == 1
    assert report.filters == {name: "alpha"}
    assert report.overall.runs == RunCounts(total=2, failed=1)
    assert "1 error" in HANDLERS["retro"](ledger, **validate_arguments("retro", {name: "alpha"}))
    assert "No match" in HANDLERS["query"](ledger, **validate_arguments("query", {name: "gamma"}))


def test_model_filter_ignores_case_and_follows_aliases(ledger_factory, tmp_path):
    (tmp_path / "config.toml").write_text('[aliases.models]\n"k3" = "kimi-k3"\n')
    receipts = [{"receipt_id": "R1", "model": "K3", "outcome": "failed"}]
    path = ledger_factory({"model": "K3"}, {"model": "Kimi-K3"}, {"model": "glm"}, receipts=receipts).path
    for model in ("k3", "KIMI-k3"):
        report = retro(Ledger(path), model=model)
        assert report.total == 2
        assert report.overall.runs == RunCounts(total=1, failed=1)


def test_project_filter_accepts_remote_url_and_directory(ledger_factory, tmp_path):
    ledger = ledger_factory({"project": "git.example/team/app"}, {"project": get_project(str(tmp_path))})
    assert [entry["error_id"] for entry in ledger.errors(project="git@git.example:team/app.git")] == ["E0"]
    assert [entry["error_id"] for entry in ledger.errors(project=str(tmp_path))] == ["E1"]
