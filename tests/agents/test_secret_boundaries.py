"""Secrets from the environment are never written, and secrets in other programs' lines are never printed."""

import json
from urllib.parse import quote, quote_plus

import pytest

from error_ledger.agents.hooks.state import get_recent_hook_errors, log_hook_error
from error_ledger.capture.analysis.process_exit import analyze_failed_exit
from tests.support.agent_environment import MISSING_MODULE, create_failure_event
from tests.support.faults import find_files_containing

HEX_KEY = "9f8e7d6c5b4a3928" + "1706f5e4d3c2b1a0"
VENDOR_KEY = "sk-ant-api03-" + "Zq7" * 30
PASSWORD = 'k9/"Tr&x pä😀+Lm%41z'


@pytest.mark.parametrize(
    "encoded",
    [
        PASSWORD,
        json.dumps(PASSWORD)[1:-1],
        json.dumps(PASSWORD, ensure_ascii=False)[1:-1],
        quote(PASSWORD),
        quote_plus(PASSWORD),
    ],
)
def test_record_redacts_encoded_environment_value(agent_environment, monkeypatch, encoded):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    entry = agent_environment.ledger.record(what=f"rejected {encoded} twice", category="provider_auth").entry
    assert entry["what"] == "rejected [REDACTED] twice"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POSTGRES_PASSWORD", "postgres"),
        ("OPENAI_API_KEY", "your-key-here"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/Account1.json"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xy12abCD/agent.123"),
        ("MAX_TOKENS", "10000000"),
        ("COMMIT_SHA", HEX_KEY),
    ],
)
def test_record_keeps_ordinary_environment_value(agent_environment, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    entry = agent_environment.ledger.record(what=f"rejected {value}", category="environment").entry
    assert entry["what"] == f"rejected {value}"


def test_run_stores_no_environment_value_at_a_truncation_point(agent_environment, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", HEX_KEY)
    agent_environment.run_cli(
        "run", "--", "sh", "-c", 'echo "401 Unauthorized: $(yes $SERVICE_TOKEN | head -300 | xargs)" >&2; exit 2'
    )
    assert len(agent_environment.list_entries()) == 1
    assert find_files_containing(HEX_KEY[:8], agent_environment.home) == []
    assert find_files_containing(HEX_KEY[-8:], agent_environment.home) == []


def test_finding_key_is_independent_of_the_environment(monkeypatch):
    arguments = ("deploy", "", "", f"401 Unauthorized: {HEX_KEY} is not valid", 1, ())
    expected_key = analyze_failed_exit(*arguments).key
    monkeypatch.setenv("SERVICE_TOKEN", HEX_KEY)
    assert analyze_failed_exit(*arguments).key == expected_key
    assert HEX_KEY not in analyze_failed_exit(*arguments).what


@pytest.mark.parametrize("value", [HEX_KEY, "Tr0ub4dor&3x"])
def test_later_writer_without_the_variable_does_not_restore_the_value(agent_environment, monkeypatch, value):
    what = f"Error: 401 Unauthorized: {value} is not valid for this workspace"
    monkeypatch.setenv("SERVICE_TOKEN", value)
    agent_environment.run_hook(create_failure_event(what, command="./deploy"))
    monkeypatch.delenv("SERVICE_TOKEN")
    [entry] = agent_environment.list_entries()
    del entry["line_id"], entry["kind"], entry["v"]

    result = agent_environment.ledger.add_entries(
        [entry | {"what": what, "hint": [f"./login {value}"], "evidence": [f"log/{value}"]}]
    )

    assert result.written == 1
    assert agent_environment.list_entries()[0]["hint"] == ["./login [REDACTED]"]
    assert find_files_containing(value, agent_environment.home) == []


def test_reads_and_index_redact_another_programs_lines(agent_environment):
    fields = ("resolution", "recurrence", "provider", "model", "root_cause", "repro", "note")
    agent_environment.append_line(**dict.fromkeys(fields, f"use {VENDOR_KEY}"), what=f"{MISSING_MODULE} {VENDOR_KEY}")
    agent_environment.append_line(error_id="ERR-UPDATED", signal_source=VENDOR_KEY)
    agent_environment.append_line(error_id="ERR-UPDATED", kind="update", resolution=f"try {VENDOR_KEY}", seq=1)
    commands = (
        "query --json",
        "show ERR-PULLED",
        "show ERR-UPDATED --json",
        "export",
        "retro --by note,model",
        "check",
    )
    for command in commands:
        result = agent_environment.run_cli(*command.split())
        assert "[REDACTED]" in result.stdout, command
        assert "zq7zq7" not in (result.stdout + result.stderr).lower(), command
    assert {path.name for path in find_files_containing("Zq7Zq7", agent_environment.home)} <= {
        "errors.jsonl",
        "errors.jsonl.backup",
    }


def test_hook_log_redacts_environment_value(agent_environment, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", HEX_KEY)
    log_hook_error("claude", ValueError(f"cannot parse {HEX_KEY}"))
    assert get_recent_hook_errors()[0].endswith("claude cannot parse [REDACTED]")


def test_keyed_retry_without_the_variable_does_not_restore_the_value(agent_environment, monkeypatch):
    fields = {"what": f"401 Unauthorized: {HEX_KEY} is not valid", "category": "provider_auth", "key": "job-1"}
    monkeypatch.setenv("SERVICE_TOKEN", HEX_KEY)
    agent_environment.ledger.record(**fields)
    monkeypatch.delenv("SERVICE_TOKEN")
    agent_environment.ledger.record(**fields, root_cause=f"{HEX_KEY} expired")
    assert agent_environment.list_entries()[0]["root_cause"] == "[REDACTED] expired"
    assert find_files_containing(HEX_KEY, agent_environment.home) == []


def test_import_redacts_environment_value_and_keeps_the_error_id(agent_environment, monkeypatch):
    (agent_environment.home.parent / "table.csv").write_text(f"error,category\nkey {HEX_KEY} rejected,provider_auth\n")
    monkeypatch.setenv("SERVICE_TOKEN", HEX_KEY)
    agent_environment.run_cli("import", str(agent_environment.home.parent / "table.csv"))
    monkeypatch.delenv("SERVICE_TOKEN")
    agent_environment.run_cli("import", str(agent_environment.home.parent / "table.csv"))
    assert [entry["what"] for entry in agent_environment.list_entries()] == ["key [REDACTED] rejected"]
    assert find_files_containing(HEX_KEY, agent_environment.home) == []
