import json
import re
import stat
import subprocess
import sys

import pytest

from error_ledger import InvalidInput, Ledger
from error_ledger.core.ids import derive_error_id
from error_ledger.schema import CATEGORIES, ERROR_FIELDS
from tests.support.commands import QUOTA_FIELDS, QUOTA_FLAGS, ROOT, create_error_line, run_cli, run_cli_json

SECRET = "sk-ant-" + "api03-" + "Zq9" * 20


def test_scripts_run_from_checkout(ledger):
    def run_script(name, *arguments):
        command = [sys.executable, ROOT / "tools" / "error_ledger" / name, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    stdout = run_script(
        *("record.py", *QUOTA_FLAGS, "--provider", "claude-zai", "--chain-step", "phase2/review"),
        *("--what", "429 code 1308", "--evidence", "review.log:88", "--resolution", "Switch to Ollama Cloud"),
        *("--resolution-status", "workaround", "--recurrence", "glm_quota_limit", "--receipt-id", "TR-041"),
    )
    assert re.fullmatch(rf"Recorded ERR-\d{{8}}-\w{{10}} in {re.escape(str(ledger.path))}\n", stdout)
    for arguments in (
        ("--category", "provider_quota", "--provider", "claude-zai"),
        ("--recurrence", "glm_quota_limit"),
    ):
        assert run_script("query.py", *arguments).splitlines()[1] == "  fix: Switch to Ollama Cloud"
    assert "router_soft" in run_script("schema.py")


def test_invalid_category_is_rejected_with_closest_value(ledger):
    result = run_cli("record", "--what", "x", "--category", "provider_quote", expected_status=2)
    assert "Did you mean provider_quota?" in result.stderr
    assert all(name in result.stderr for name in CATEGORIES)
    assert not ledger.path.exists()


def test_letter_case_and_hyphens_are_accepted(ledger):
    entry = ledger.record("x", category="Provider-Quota", signal_source="HTTP-hard", provider=" Claude-ZAI ").entry
    assert entry["category"] == "provider_quota"
    assert entry["signal_source"] == "http_hard"
    assert entry["provider"] == "claude-zai"
    assert ledger.query(provider="CLAUDE-zai", category="PROVIDER-QUOTA").total == 1


@pytest.mark.parametrize(
    ("fields", "status"),
    [({}, "unresolved"), ({"resolution": "  "}, "unresolved"), ({"resolution": "wait"}, "resolved")],
)
def test_default_status_depends_on_resolution(ledger, fields, status):
    ledger.record("x", **QUOTA_FIELDS, **fields)
    assert json.loads(ledger.path.read_text())["resolution_status"] == status


@pytest.mark.parametrize("status", ["resolved", "workaround", "waived", "deferred"])
def test_status_other_than_unresolved_requires_resolution(ledger, status):
    with pytest.raises(InvalidInput, match="needs a resolution"):
        ledger.record("x", **QUOTA_FIELDS, resolution_status=status)
    error_id = ledger.record("x", **QUOTA_FIELDS).error_id
    for change in (ledger.resolve, ledger.amend):
        with pytest.raises(InvalidInput, match="needs a resolution"):
            change(error_id, resolution_status=status)


def test_missing_fields_warn_by_default_and_raise_when_strict(ledger):
    assert "lacks evidence, provider, chain_step" in run_cli("record", "--what", "x", *QUOTA_FLAGS).stderr
    run_cli("record", "--what", "y", *QUOTA_FLAGS, "--strict", expected_status=2)
    local = {"category": "environment", "signal_source": "silent", "evidence": "a.log:1", "strict": True}
    assert ledger.record("z", **local).warnings == []
    with pytest.raises(InvalidInput, match="lacks provider, chain_step"):
        ledger.record("z", **local, run_id="r1")
    assert ledger.record("z", **local, run_id="r1", provider="glm", source="run").warnings == []


@pytest.mark.parametrize("name", ["glm_qouta_limit", "GLM-quota-limit", "glm_quota", "xlm_quota_limit"])
def test_recurrence_similar_to_stored_name_gets_suggestion(ledger, name):
    for stored in ("glm_quota_limit", "kimi_stall"):
        ledger.record("x", **QUOTA_FIELDS, recurrence=stored)
    assert ledger.get_suggestions(ledger.record("x", **QUOTA_FIELDS, recurrence=name)).near_names == (
        "glm_quota_limit",
    )


def test_existing_or_dissimilar_recurrence_gets_no_warning(ledger):
    ledger.record("x", **QUOTA_FIELDS, recurrence="glm_quota_limit")
    assert (
        "close to glm_quota_limit" in run_cli("record", "--what", "x", *QUOTA_FLAGS, "--recurrence", "glm_quota").stderr
    )
    for name in ("glm_quota_limit", "codex_login"):
        assert "close to" not in run_cli("record", "--what", "x", *QUOTA_FLAGS, "--recurrence", name).stderr


def test_known_error_prints_fix_without_linking(ledger):
    ledger.record(
        "listen EADDRINUSE: address already in use :::3000", resolution="Stop the old server", recurrence="port"
    )
    stdout = run_cli("record", "--what", "listen EADDRINUSE: address already in use :::3000").stdout
    assert "fix: Stop the old server" in stdout
    assert re.search(r"error-ledger amend ERR-\S+ --recurrence port", stdout)
    assert "recurrence" not in json.loads(ledger.path.read_text().splitlines()[1])


def test_missing_category_is_diagnosed_or_required(ledger):
    entry = ledger.record("OSError: [Errno 28] No space left on device").entry
    assert entry["category"] == "environment"
    assert entry["signal_source"] == "http_hard"
    assert entry["classified_by"] == "rule"
    result = run_cli("record", "--what", "the widget went sideways", expected_status=2)
    assert all(word in result.stderr for word in ("--category", *CATEGORIES))


def test_arguments_override_environment_context(ledger, monkeypatch):
    monkeypatch.setenv("ERROR_LEDGER_PROVIDER", "Kimi")
    monkeypatch.setenv("ERROR_LEDGER_RUN_ID", "r7")
    entry = ledger.record("x", **QUOTA_FIELDS, run_id="r8", provider=None).entry
    assert entry["provider"] == "kimi"
    assert entry["run_id"] == "r8"


def test_provider_aliases_apply_to_old_and_new_entries(ledger):
    ledger.record("old", **QUOTA_FIELDS, provider="zhipu")
    assert ledger.query(provider="glm").total == 0
    (ledger.path.parent / "config.toml").write_bytes(b'\xef\xbb\xbf[aliases.providers]\r\nZhipu = "glm"\r\n')
    assert Ledger().record("new", **QUOTA_FIELDS, provider="ZHIPU").entry["provider"] == "glm"
    assert Ledger().query(provider="glm").total == 2


def test_repeated_key_merges_evidence_into_one_error(ledger):
    first = ledger.record("x", **QUOTA_FIELDS, key="job-7", evidence="a.log:1")
    assert not ledger.record("x", **QUOTA_FIELDS, key="job-7", evidence="a.log:1").written
    ledger.record("x", **QUOTA_FIELDS, key="job-7", evidence="b.log:2", resolution="wait")
    (entry,) = ledger.errors()
    assert entry["ts"] == first.entry["ts"]
    assert entry["evidence"] == ["a.log:1", "b.log:2"]
    assert entry["resolution_status"] == "resolved"


def test_add_entries_is_idempotent(ledger):
    entries = [create_error_line(derive_error_id("row", str(number)), f"row {number}") for number in range(3)]
    assert ledger.add_entries(entries).new_error_ids == [entry["error_id"] for entry in entries]
    result = ledger.add_entries(entries + entries)
    assert result.written == 0
    assert result.skipped == 6
    assert result.new_error_ids == []


def test_derived_ids_never_change():
    assert derive_error_id("key", "job-7") == "ERR-K-AW1GB8JPQK9K6YC0"


def test_unknown_fields_are_kept_and_empty_fields_are_omitted(ledger):
    ledger.record("x", **QUOTA_FIELDS, attempt=0, labels={"team": "infra"}, model="", evidence=[""])
    (entry,) = ledger.errors()
    assert entry["attempt"] == 0
    assert entry["labels"] == {"team": "infra"}
    assert not entry.keys() & {"model", "evidence"}


@pytest.mark.parametrize(
    "fields", [{"error_id": "mine"}, {"ts": "2027-01-01"}, {"retry_at": "soon"}, {"model": {"a": 1}}, {"big": 2**64}]
)
def test_invalid_field_is_rejected_before_writing(ledger, fields):
    with pytest.raises(InvalidInput):
        ledger.record("x", **QUOTA_FIELDS, **fields)
    assert not ledger.path.exists()


def test_a_secret_in_any_field_reaches_no_file_and_no_output(ledger):
    texts = {
        name: f"see {SECRET}"
        for name, field in ERROR_FIELDS.items()
        if not field.choices and field.type in ("text", "list")
    }
    flags = [part for name, text in texts.items() for part in (f"--{name.replace('_', '-')}", text)]
    recorded = run_cli_json("record", *QUOTA_FLAGS, *flags, "--key", SECRET)
    error_id = ledger.record(**texts, **QUOTA_FIELDS, extra={SECRET: [SECRET]}, password="hunter2hunter2").error_id
    ledger.resolve(error_id, f"use {SECRET}", ruled_out=SECRET)
    ledger.report(error_id, "failed", resolution=f"export {SECRET}")
    ledger.merge_recurrence(texts["recurrence"], SECRET)
    ledger.amend(error_id, **texts)
    ledger.add_entries([create_error_line("imported", **texts)])
    outputs = [
        json.dumps(recorded),
        run_cli("query", SECRET, "--json", expected_status=None).stdout,
        run_cli("show", error_id).stdout,
    ]
    files = [path.read_bytes().decode("latin-1") for path in ledger.path.parent.iterdir()]
    assert len(files) >= 3
    assert not any(fragment in text.lower() for text in outputs + files for fragment in ("zq9zq9", "hunter2"))


def test_secret_is_redacted_before_truncation(ledger):
    for padding in range(8130, 8180, 7):
        what = ledger.record("head " + "x" * padding + f" {SECRET} " + "y" * 20_000 + " tail", **QUOTA_FIELDS).entry[
            "what"
        ]
        assert "Zq9" not in what
        assert re.fullmatch(r"head .*\n\[\.\.\. \d+ bytes cut \.\.\.\]\n.* tail", what)
        assert len(what.encode()) <= 16 * 1024


def test_new_files_are_private(ledger):
    ledger.record("x", **QUOTA_FIELDS)
    ledger.query()
    assert {stat.S_IMODE(path.stat().st_mode) for path in ledger.path.parent.iterdir()} == {0o600}


def test_line_separators_round_trip_and_are_written_escaped(ledger):
    text = "a\u2028b\u2029c\x85d"
    ledger.record(text, **QUOTA_FIELDS)
    assert len(ledger.path.read_text().splitlines()) == 1
    stdout = run_cli("query", "--keyword", "b\u2029c", "--json").stdout
    assert len(stdout.splitlines()) == 1
    assert json.loads(stdout)["errors"][0]["what"] == text


def test_invalid_unicode_is_stored_as_replacement_character(ledger):
    assert ledger.record("cut \ud83d", **QUOTA_FIELDS).entry["what"] == "cut \ufffd"
    assert run_cli_json("record", *QUOTA_FLAGS, "--what", "-", stdin=b"bad \xff")["entry"]["what"] == "bad \ufffd"
    assert run_cli_json("record", *QUOTA_FLAGS, "--what", b"arg \xe9")["entry"]["what"] == "arg \ufffd"
    for prefix_length in range(4):
        assert "\ufffd" not in ledger.record("x" * prefix_length + "😀" * 5000, **QUOTA_FIELDS).entry["what"]
    assert len(ledger.path.read_bytes().decode().splitlines()) == 7


def test_oversized_input_is_rejected(ledger):
    assert (
        "16 MB"
        in run_cli("record", *QUOTA_FLAGS, "--what", "-", stdin=b"x" * (16 * 2**20 + 1), expected_status=2).stderr
    )
    with pytest.raises(InvalidInput, match="1 MB"):
        ledger.record("x", **QUOTA_FIELDS, evidence=[f"{number} {'y' * 15_000}" for number in range(100)])
    assert not ledger.path.exists()


def test_unknown_config_key_is_ignored_and_chained_aliases_apply(ledger):
    (ledger.path.parent / "config.toml").write_text('title = "x"\n[aliases.providers]\nzhipu = "glm"\nglm = "zai"\n')
    assert "Ignored 'title'" in run_cli("record", "--what", "x", *QUOTA_FLAGS, "--provider", "zhipu").stderr
    assert run_cli_json("query", "--provider", "zhipu")["errors"][0]["provider"] == "zai"


def test_guessed_category_is_reported(ledger):
    result = ledger.record("401 Unauthorized")
    assert result.category_guessed is True
    assert "The category provider_auth is a guess." in result.warnings
    assert ledger.record("401 Unauthorized", category="tool_failure").category_guessed is False
    assert ledger.record("No space left on device").category_guessed is False
    assert "provider_auth is a guess" in run_cli("record", "--what", "401 Unauthorized").stderr
