import asyncio
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest

from error_ledger import Ledger, diagnose
from error_ledger.exceptions import InvalidInput
from error_ledger.reports.retro import retro
from error_ledger.store.lock import FileLock
from tests.support.waiting import wait_until

QUOTA_ERROR = "429 usage limit reached, try again in 3 hours"


def fail_call(ledger, error=None, **fields):
    error = error or RuntimeError(QUOTA_ERROR)
    with pytest.raises(type(error)) as caught, ledger.track_call(**fields):
        raise error
    assert caught.value is error
    return error


def test_exception_is_recorded_and_gets_the_known_fix_as_a_note(ledger, read_receipts):
    assert not hasattr(fail_call(ledger, provider="glm", chain_step="plan"), "__notes__")
    [entry] = ledger.errors()
    assert entry["chain_step"] == "plan"
    assert entry["evidence"][0].startswith(f"{__file__}:")
    [receipt] = read_receipts()
    assert receipt["unit"] == "call"
    assert receipt["error_ids"] == [entry["error_id"]]

    ledger.resolve(entry["error_id"], "Switch to Kimi")
    assert fail_call(ledger, provider="glm").__notes__ == [
        "error-ledger: known fix (worked 1, failed 0): Switch to Kimi"
    ]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), asyncio.CancelledError(), SystemExit(0)])
def test_cancellation_is_not_an_error(ledger, read_receipts, error):
    fail_call(ledger, error)
    assert list(ledger.errors()) == []
    assert [receipt["outcome"] for receipt in read_receipts()] == ["cancelled"]


def test_status_and_failure_rate_follow_the_calls(ledger):
    fail_call(ledger, provider="glm")
    assert ledger.get_status("glm").blocked
    assert not ledger.get_status("kimi").blocked

    with ledger.track_call(provider="glm"):
        pass
    assert not ledger.get_status("glm").blocked
    assert retro(ledger).as_json()["groups"][0]["failure_rate"] == 0.5


def test_call_that_started_before_the_error_does_not_end_the_block(ledger):
    with ledger.track_call(provider="glm"):
        fail_call(ledger)
    assert ledger.get_status("glm").blocked


def test_context_comes_from_arguments_then_enclosing_call_then_environment(ledger, monkeypatch):
    monkeypatch.setenv("ERROR_LEDGER_RUN_ID", "r1")
    monkeypatch.setenv("ERROR_LEDGER_DOMAIN", "billing")
    with ledger.track_call(domain="search", chain_step="outer"):
        fail_call(ledger, chain_step="inner")
    [entry] = ledger.errors()
    assert entry["run_id"] == "r1"
    assert entry["domain"] == "search"
    assert entry["chain_step"] == "inner"


def test_exception_through_nested_calls_is_one_entry(ledger, read_receipts):
    @ledger.track_call(provider="glm")
    def call_model():
        raise RuntimeError(QUOTA_ERROR)

    @ledger.track_call()
    def run_step():
        try:
            call_model()
        except RuntimeError as error:
            raise ValueError("the step failed") from error

    with pytest.raises(ValueError, match="step") as caught, ledger.track_call(), ThreadPoolExecutor() as pool:
        pool.submit(run_step).result()

    assert not ledger.record_exception(caught.value).written
    assert [entry["provider"] for entry in ledger.errors()] == ["glm"]
    assert [receipt["outcome"] for receipt in read_receipts()] == ["failed"] * 3


def test_concurrent_tasks_keep_their_own_context(ledger, read_receipts):
    async def call_model(provider):
        async with ledger.track_call(provider=provider):
            await asyncio.sleep(0)
            raise RuntimeError(QUOTA_ERROR)

    @ledger.track_call(run_id="r1")
    async def run_step():
        errors = await asyncio.gather(call_model("glm"), call_model("kimi"), return_exceptions=True)
        raise ExceptionGroup("calls", errors)

    with pytest.raises(ExceptionGroup):
        asyncio.run(run_step())

    assert sorted(entry["provider"] for entry in ledger.errors(run_id="r1")) == ["glm", "kimi"]
    assert len(read_receipts()) == 3


def test_one_context_manager_can_be_nested_and_reused(ledger, read_receipts):
    tracker = ledger.track_call(provider="glm")
    with pytest.raises(RuntimeError), tracker, tracker:
        raise RuntimeError(QUOTA_ERROR)
    with tracker:
        tracker.check_response({"choices": []})
    with tracker:
        pass
    assert len(list(ledger.errors())) == 2
    assert [receipt["outcome"] for receipt in read_receipts()] == ["failed", "failed", "failed", "ok"]


def test_one_context_manager_can_be_shared_by_tasks(ledger, read_receipts):
    tracker = ledger.track_call(provider="glm")

    async def call_model(text):
        async with tracker as call:
            await asyncio.sleep(0)
            call.check_response({"choices": [{"text": text}]})

    async def call_concurrently():
        await asyncio.gather(*map(call_model, ["", "a", "b"]))

    asyncio.run(call_concurrently())
    outcomes = {receipt["receipt_id"]: receipt["outcome"] for receipt in read_receipts()}
    assert sorted(outcomes.values()) == ["failed", "ok", "ok"]


def test_frozen_exception_is_recorded_and_gets_its_note(ledger):
    @dataclass(frozen=True)
    class QuotaError(Exception):
        message: str

    ledger.resolve(ledger.record_exception(QuotaError(QUOTA_ERROR)).error_id, "Switch the provider")
    assert "Switch the provider" in fail_call(ledger, QuotaError(QUOTA_ERROR)).__notes__[0]
    assert len(list(ledger.errors())) == 2


def test_consumer_of_a_generator_is_outside_its_call(ledger, read_receipts):
    @ledger.track_call(provider="glm")
    def stream_chunks():
        yield (yield ledger.record_exception(OSError("inside")).entry["provider"])

    chunks = stream_chunks()
    assert next(chunks) == "glm"
    assert "provider" not in ledger.record_exception(OSError("outside")).entry
    with ledger.track_call(provider="kimi"):
        assert chunks.send("sent") == "sent"
        chunks.close()
        assert ledger.record_exception(OSError("after")).entry["provider"] == "kimi"
    assert [receipt["outcome"] for receipt in read_receipts()] == ["cancelled", "ok"]


def test_asynchronous_generator_receives_values_and_is_closed(ledger):
    received_values = []

    @ledger.track_call(provider="glm")
    async def stream_chunks():
        try:
            received_values.append((yield))
            yield
        finally:
            received_values.append("closed")

    async def consume_chunks():
        await anext(chunks := stream_chunks())
        assert "provider" not in ledger.record_exception(OSError("outside")).entry
        await chunks.asend("sent")
        await chunks.aclose()
        assert received_values == ["sent", "closed"]

    asyncio.run(consume_chunks())


def test_record_exception_warns_about_a_value_that_is_not_an_exception(ledger, notices):
    assert ledger.record_exception(QUOTA_ERROR) is None
    assert "error must be an exception, not str" in notices[0]


def test_decorator_works_without_parentheses(ledger, read_receipts):
    @ledger.track_call
    def divide(divisor):
        return 6 // divisor

    assert divide(2) == 3
    with pytest.raises(ZeroDivisionError):
        divide(0)
    assert [receipt["outcome"] for receipt in read_receipts()] == ["ok", "failed"]


def test_positional_provider_is_rejected_with_the_keyword_to_use(ledger):
    with pytest.raises(InvalidInput, match="provider="):
        ledger.track_call("glm")


def test_decorated_generators_are_tracked_until_they_end(ledger):
    @ledger.track_call(provider="glm")
    def stream_sync():
        yield "first"
        raise ConnectionResetError(104, "Connection reset by peer")

    @ledger.track_call(provider="kimi")
    async def stream_async():
        yield "first"
        raise ConnectionResetError(104, "Connection reset by peer")

    async def collect_chunks():
        return [chunk async for chunk in stream_async()]

    with pytest.raises(ConnectionResetError):
        list(stream_sync())
    with pytest.raises(ConnectionResetError):
        asyncio.run(collect_chunks())
    assert [entry["provider"] for entry in ledger.errors()] == ["glm", "kimi"]


@pytest.mark.parametrize("shared_error", [None, RuntimeError(QUOTA_ERROR)])
def test_each_failure_of_many_threads_is_counted(ledger, read_receipts, shared_error):
    def call_model(_):
        with suppress(RuntimeError), ledger.track_call(provider="glm"):
            raise shared_error or RuntimeError(QUOTA_ERROR)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call_model, range(200)))

    assert len(read_receipts()) == 200
    assert [problem.count for problem in ledger.query().problems] == [200]


def test_unwritable_ledger_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").write_text("")
    ledger = Ledger(tmp_path / "file/ledger/errors.jsonl")
    for _ in range(3):
        fail_call(ledger)
        ledger.flush()
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_entry_is_written_once_a_busy_lock_is_released(ledger):
    ledger.record("ENOSPC")
    with FileLock(str(ledger.path)).acquire(60):
        fail_call(ledger, provider="glm")
    wait_until(lambda: ledger.query(provider="glm").total == 1)


def test_invalid_field_is_omitted_with_a_warning(ledger, notices):
    fail_call(ledger, stage="sometime")
    assert [entry["category"] for entry in ledger.errors()] == ["provider_quota"]
    assert len(notices) == 1


def test_buffered_receipts_are_written_at_exit_and_once_after_a_fork(read_receipts):
    program = """
import atexit, multiprocessing, error_ledger
def call_model(name):
    with error_ledger.Ledger().track_call(provider=name):
        pass
atexit.register(call_model, "atexit")
call_model("parent")
multiprocessing.get_context("fork").Process(target=call_model, args=["child"]).start()
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True)
    assert sorted(receipt["provider"] for receipt in read_receipts()) == ["atexit", "child", "parent"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, "example.invalid/team/app"), ({"project": "git@example.invalid:team/api.git"}, "example.invalid/team/api")],
)
def test_entries_and_receipts_have_a_project(ledger, read_receipts, tmp_path, monkeypatch, fields, expected):
    checkout = tmp_path / "checkout"
    subprocess.run(["git", "init", "-q", checkout], check=True)
    subprocess.run(["git", "remote", "add", "origin", "https://example.invalid/team/app"], cwd=checkout, check=True)
    monkeypatch.chdir(checkout)

    fail_call(ledger, provider="glm", **fields)
    with ledger.track_call(provider="glm", **fields):
        pass

    assert ledger.query(project=expected).total == 1
    assert [receipt["project"] for receipt in read_receipts()] == [expected, expected]


def test_call_in_a_deleted_directory_is_recorded(ledger, tmp_path, monkeypatch):
    directory = tmp_path / "deleted"
    directory.mkdir()
    monkeypatch.chdir(directory)
    directory.rmdir()

    fail_call(ledger, provider="glm")

    [entry] = ledger.errors()
    assert "project" not in entry


def test_result_of_record_exception_has_the_stored_link(ledger):
    message = "No module named 'tabulate'"
    ledger.record(what=f"ModuleNotFoundError: {message}", recurrence="tabulate_missing")

    result = ledger.record_exception(ModuleNotFoundError(message))

    assert ledger.show(result.error_id).entry["recurrence"] == "tabulate_missing"
    assert result.entry["recurrence"] == "tabulate_missing"
    assert result.entry["linked_by"] == "recall"


def test_note_labels_a_learned_fix(ledger):
    for session in ("first", "second"):
        ledger.record("sh: 1: tsc: not found", hint=["npm ci"], session=session, project=".")
    error = fail_call(ledger, RuntimeError("sh: 1: tsc: not found"))
    assert error.__notes__ == ["error-ledger: learned fix (worked 2, failed 0): npm ci"]


def test_calls_faster_than_the_background_thread_lose_no_receipt(ledger, read_receipts, monkeypatch):
    monkeypatch.setattr("error_ledger.integrations.write_buffer._MAX_PENDING_COUNT", 20)
    for _ in range(200):
        with ledger.track_call(provider="glm"):
            pass
    assert len(read_receipts()) == 200


@pytest.mark.parametrize("provider", [None, "", " "])
def test_get_status_rejects_an_empty_provider(ledger, provider):
    with pytest.raises(InvalidInput, match="provider is empty"):
        ledger.get_status(provider)


@pytest.mark.parametrize("llm_provider", ["\ud83d", "groq with key 1234"])
def test_diagnose_ignores_a_provider_attribute_that_is_not_a_name(llm_provider):
    error = RuntimeError("request failed")
    error.llm_provider = llm_provider
    assert diagnose(error).provider is None
