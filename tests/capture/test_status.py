"""The conditions that start and end a provider's block."""

import json
import os
import time
from datetime import UTC, datetime

import pytest

from error_ledger.core.ids import generate_token
from error_ledger.store.append_log import Snapshot
from tests.support.cli_environment import PROGRAM, RATE_LIMIT, wait_for_process

HOUR = 3600


def format_relative_time(seconds_from_now):
    return datetime.fromtimestamp(time.time() + seconds_from_now, UTC).isoformat()


def add_provider_error(cli_environment, ago=60, reset=None, **fields):
    entry = {
        "error_id": generate_token(),
        "ts": format_relative_time(-ago),
        "category": "provider_quota",
        "signal_source": "http_hard",
    }
    entry |= {"what": RATE_LIMIT, "provider": "zai", "retry_at": reset and format_relative_time(reset)} | fields
    cli_environment.ledger.add_entries([entry])
    return entry["error_id"]


def append_receipt(cli_environment, ago=0, repeat_count=1, **fields):
    line = {
        "receipt_id": generate_token(),
        "ts": format_relative_time(-ago),
        "provider": "zai",
        "outcome": "ok",
    } | fields
    with open(cli_environment.ledger_path.with_name("receipts.jsonl"), "a") as file:
        file.write((json.dumps(line) + "\n") * repeat_count)


def get_blocked_providers(cli_environment):
    return [block.provider for block in cli_environment.ledger.get_blocks() if block.is_blocking]


@pytest.mark.parametrize(
    ("error", "is_blocked"),
    [
        ({"ago": 72 * HOUR, "reset": 60}, True),
        ({"reset": -1}, False),
        ({"ago": HOUR - 60}, True),
        ({"ago": HOUR + 1}, False),
        ({"category": "provider_auth"}, True),
        ({"category": "provider_unavailable"}, False),
        ({"category": "provider_unavailable", "reset": 60}, True),
        ({"category": "tool_failure", "reset": 60}, False),
        ({"action": "reduce_input"}, False),
    ],
)
def test_block_lasts_until_reset_or_for_one_hour(cli_environment, error, is_blocked):
    add_provider_error(cli_environment, **error)
    assert get_blocked_providers(cli_environment) == ["zai"] * is_blocked


def test_only_later_success_of_same_provider_ends_block(cli_environment):
    add_provider_error(cli_environment, ago=48 * HOUR, reset=HOUR)
    append_receipt(cli_environment, ago=49 * HOUR)
    append_receipt(cli_environment, provider="kimi")
    append_receipt(cli_environment, outcome="cancelled")
    assert get_blocked_providers(cli_environment) == ["zai"]
    append_receipt(cli_environment, ago=47 * HOUR, provider="ZAI")
    append_receipt(cli_environment, ago=46 * HOUR, provider="kimi", repeat_count=5000)
    assert get_blocked_providers(cli_environment) == []


def test_resolution_or_retraction_ends_block_but_workaround_does_not(cli_environment):
    first_id, second_id = add_provider_error(cli_environment), add_provider_error(cli_environment, provider="kimi")
    cli_environment.ledger.resolve(first_id, "Switch provider", resolution_status="workaround")
    assert get_blocked_providers(cli_environment) == ["kimi", "zai"]
    cli_environment.ledger.resolve(first_id, "Top up")
    cli_environment.ledger.amend(second_id, retracted=True)
    assert get_blocked_providers(cli_environment) == []


def test_error_that_recurs_in_session_blocks_again(cli_environment):
    error_id = add_provider_error(cli_environment, ago=5 * HOUR, reset=-4 * HOUR)
    cli_environment.ledger.resolve(error_id, "Waited")
    append_receipt(cli_environment, ago=3 * HOUR)
    append_receipt(cli_environment, outcome="failed", error_ids=[error_id])
    assert get_blocked_providers(cli_environment) == ["zai"]
    cli_environment.ledger.resolve(error_id, "Topped up")
    assert get_blocked_providers(cli_environment) == []


def test_longest_lasting_error_is_reported(cli_environment):
    weekly_error_id = add_provider_error(cli_environment, ago=600, reset=48 * HOUR)
    add_provider_error(cli_environment, reset=30)
    [block] = cli_environment.ledger.get_blocks()
    assert block.entry["error_id"] == weekly_error_id
    assert block.error_count == 2


def test_block_without_provider_ends_at_next_success_of_client(cli_environment):
    add_provider_error(cli_environment, provider=None, client="claude")
    assert get_blocked_providers(cli_environment) == [""]
    assert cli_environment.ledger.get_blocks("claude") == []
    append_receipt(cli_environment, provider="claude", client="claude")
    assert get_blocked_providers(cli_environment) == []


def test_corrupt_and_out_of_order_receipts_do_not_hide_success(cli_environment):
    add_provider_error(cli_environment)
    append_receipt(cli_environment)
    append_receipt(cli_environment, ago=900 * HOUR, repeat_count=500)
    append_receipt(cli_environment, ts=7, error_ids=3, provider=[])
    path = cli_environment.ledger_path.with_name("receipts.jsonl")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b'[]\n\xff\n{"ts": "20')
    assert get_blocked_providers(cli_environment) == []


def test_old_receipts_appended_later_do_not_hide_success(cli_environment):
    add_provider_error(cli_environment, ago=48 * HOUR, reset=HOUR)
    add_provider_error(cli_environment, ago=5 * HOUR, reset=HOUR)
    append_receipt(cli_environment, ago=3 * HOUR)
    append_receipt(cli_environment, ago=900 * HOUR, repeat_count=20_000)
    append_receipt(cli_environment, ago=47 * HOUR)
    assert get_blocked_providers(cli_environment) == []
    # The second call reads the receipts index that the first one wrote.
    assert get_blocked_providers(cli_environment) == []
    for corrupt_text in ("[", '{"epoch": 1}'):
        cli_environment.ledger_path.with_name("receipts.jsonl.times").write_text(corrupt_text)
        assert get_blocked_providers(cli_environment) == []


def test_rewritten_receipts_file_is_read_again(cli_environment):
    add_provider_error(cli_environment)
    append_receipt(cli_environment, ago=900 * HOUR, repeat_count=20_000)
    assert get_blocked_providers(cli_environment) == ["zai"]
    cli_environment.ledger_path.with_name("receipts.jsonl").write_text("")
    append_receipt(cli_environment)
    append_receipt(cli_environment, ago=900 * HOUR, repeat_count=20_000)
    assert get_blocked_providers(cli_environment) == []


def test_old_receipts_are_read_only_once(cli_environment, monkeypatch):
    add_provider_error(cli_environment)
    append_receipt(cli_environment, ago=900 * HOUR, repeat_count=50_000)
    get_blocked_providers(cli_environment)
    cli_environment.run_command("--provider", "zai", "echo", "an answer")
    lengths, read = [], Snapshot.read
    monkeypatch.setattr(
        Snapshot, "read", lambda self, offset, length: lengths.append(length) or read(self, offset, length)
    )
    assert get_blocked_providers(cli_environment) == []
    assert 0 < sum(lengths) < 300_000


def test_resolved_error_that_recurred_blocks_until_new_reset(cli_environment):
    error_id = add_provider_error(cli_environment, ago=9 * HOUR, reset=HOUR)
    fix = {
        "kind": "update",
        "error_id": error_id,
        "seq": 1,
        "ts": format_relative_time(-4 * HOUR),
        "v": 1,
        "line_id": generate_token(),
    }
    with open(cli_environment.ledger_path, "a") as file:
        file.write(json.dumps(fix | {"resolution": "Waited", "resolution_status": "resolved"}) + "\n")
    assert get_blocked_providers(cli_environment) == []
    append_receipt(cli_environment, ago=3 * HOUR, outcome="failed", error_ids=[error_id])
    assert get_blocked_providers(cli_environment) == ["zai"]


def test_exit_1_requires_provider_option_and_block(cli_environment):
    assert json.loads(cli_environment.run_status("--json").stdout) == {"blocked": False, "providers": []}
    assert not cli_environment.ledger_path.parent.exists()
    error_id = add_provider_error(cli_environment, reset=HOUR, what="429 \x1b[2J [red]")
    all_result, provider_result = (
        cli_environment.run_status(),
        cli_environment.run_status("--provider", "Zai", "--json"),
    )
    assert all_result.returncode == 0
    assert provider_result.returncode == 1
    assert cli_environment.run_status("--provider", "kimi").returncode == 0
    assert b"zai is blocked" in all_result.stdout
    assert b"\x1b" not in all_result.stdout
    assert json.loads(provider_result.stdout)["providers"][0]["error_id"] == error_id


def test_unknown_provider_is_not_blocked_and_prints_notice(cli_environment):
    assert b"no ledger" in cli_environment.run_status("--provider", "zai").stderr
    add_provider_error(cli_environment, provider="claude-zai")
    add_provider_error(cli_environment, provider="kimi", ago=2 * HOUR)
    mistyped_result = cli_environment.run_status("--provider", "claud-zai", "--json")
    known_result = cli_environment.run_status("--provider", "Kimi")
    assert mistyped_result.returncode == 0
    assert not json.loads(mistyped_result.stdout)["blocked"]
    assert b"named claud-zai. The nearest that it has: claude-zai, kimi." in mistyped_result.stderr
    assert known_result.returncode == 0
    assert known_result.stderr == b""


def test_wait_sleeps_only_for_known_reset(cli_environment):
    reset = time.time() + 1
    add_provider_error(cli_environment, reset=1)
    add_provider_error(cli_environment, provider="kimi")
    assert cli_environment.run_status("--provider", "zai", "--wait").returncode == 0
    assert time.time() >= reset
    assert cli_environment.run_status("--provider", "kimi", "--wait").returncode == 1


def test_wait_returns_when_block_ends_early(cli_environment):
    add_provider_error(cli_environment, reset=HOUR)
    assert cli_environment.run_status("--provider", "zai", "--wait", "--max-wait", "10m").returncode == 1
    process = cli_environment.start_command("--provider", "zai", "--wait", program=(PROGRAM, "status"))
    process.stderr.readline()
    append_receipt(cli_environment)
    assert wait_for_process(process).returncode == 0


def test_blocked_provider_is_rendered_on_terminal(cli_environment):
    add_provider_error(cli_environment)
    parent_fd, child_fd = os.openpty()
    with open(parent_fd, "rb", buffering=0) as terminal, open(child_fd, "wb") as stdout:
        result = cli_environment.run_command(program=(PROGRAM, "status"), stdout=stdout)
        assert result.returncode == 0, result.stderr
        assert b"zai is blocked" in terminal.read(4096)
