"""Positive and negative cases for each detector, on streams in Claude Code's format."""

import itertools
import json
import tracemalloc

import pytest

from error_ledger.capture.analysis.stream import Budget, StreamAnalyzer
from error_ledger.clients.provider_inference import infer_provider
from error_ledger.core.providers import is_same_model
from error_ledger.exceptions import InvalidInput

MODEL = "claude-sonnet-5-6"
id_counter = itertools.count()


def create_reply_row(*blocks, agent=None, model=MODEL, **usage):
    message = {
        "id": f"m{next(id_counter)}",
        "model": model,
        "content": list(blocks),
        "usage": {"input_tokens": 10} | usage,
    }
    return {"type": "assistant", "session_id": "s", "message": message, "agent_id": agent}


def create_tool_use_block(call_id, name, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def create_tool_result_row(call_id, output="ok", agent=None, failed=False):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": failed}
    return {"type": "user", "session_id": "s", "message": {"content": [block]}, "agent_id": agent}


def create_call_rows(name, output="ok", agent=None, failed=False, **arguments):
    call_id = f"c{next(id_counter)}"
    return [
        create_reply_row(create_tool_use_block(call_id, name, **arguments), agent=agent),
        create_tool_result_row(call_id, output, agent, failed),
    ]


def create_shell_rows(command, output="ok"):
    return create_call_rows("Bash", output, failed=output.startswith("Exit code"), command=command)


def create_answer_rows(text="Done."):
    result = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1, "result": text}
    return [create_reply_row({"type": "text", "text": text}), result]


def feed_rows(rows, **options):
    analyzer = StreamAnalyzer(**options)
    for row in [{"type": "system", "subtype": "init", "session_id": "s", "model": MODEL}, *rows]:
        analyzer.feed_stdout(json.dumps(row).encode() + b"\n")
    return analyzer


def run_detectors(rows, **options):
    return [finding.detector for finding in feed_rows(rows, **options).finish_analysis(0).findings]


def analyze_plain_command(stdout="", stderr="", status=0, command=("job",), **options):
    analyzer = StreamAnalyzer(**options)
    analyzer.feed_stdout(stdout.encode())
    analyzer.feed_stderr(stderr.encode())
    return analyzer.finish_analysis(status, command=command)


def test_tool_loop_requires_four_identical_calls():
    assert run_detectors([*create_shell_rows("make") * 3, *create_answer_rows()]) == []
    assert run_detectors([*create_shell_rows("make") * 4, *create_answer_rows()]) == ["tool_loop"]


def test_tool_loop_detects_cycle_of_calls():
    assert run_detectors(
        [*[*create_shell_rows("make"), *create_shell_rows("make clean")] * 4, *create_answer_rows()]
    ) == ["tool_loop"]


def test_tool_loop_ignores_changing_output_edits_and_polling():
    changing = [row for n in range(6) for row in create_shell_rows("make", f"{n} left")]
    between_edits = [
        row for n in range(6) for row in [*create_call_rows("Edit", file_path="a", new=n), *create_shell_rows("make")]
    ]
    assert (
        run_detectors(
            [*changing, *between_edits, *create_shell_rows("sleep 30; gh run view") * 6, *create_answer_rows()]
        )
        == []
    )


def test_overlapping_writes_conflict_unless_both_are_edits():
    def create_batch_rows(first, second):
        calls = create_reply_row(
            create_tool_use_block("a", first, file_path="x.py", n=1),
            create_tool_use_block("b", second, file_path="x.py", n=2),
        )
        return [calls, create_tool_result_row("a"), create_tool_result_row("b"), *create_answer_rows()]

    assert run_detectors(create_batch_rows("Write", "Write")) == ["write_conflict"]
    assert not feed_rows(create_batch_rows("Write", "Edit")).finish_analysis(0).failures
    assert run_detectors(create_batch_rows("Edit", "Edit")) == []
    assert (
        run_detectors(
            [
                *create_call_rows("Write", file_path="x.py", n=1),
                *create_call_rows("Write", file_path="x.py", n=2),
                *create_answer_rows(),
            ]
        )
        == []
    )


def test_subagent_writes_conflict_only_when_agents_are_concurrent():
    first_rows, second_rows = (create_call_rows("Edit", agent=agent, file_path="x.py") for agent in ("one", "two"))
    assert run_detectors([*first_rows, *second_rows, *create_answer_rows()]) == []
    assert run_detectors(
        [*first_rows, *second_rows, *create_call_rows("Read", agent="one"), *create_answer_rows()]
    ) == ["write_conflict"]


def test_dangling_call_is_advisory_and_omits_payload():
    result = feed_rows(
        [
            create_reply_row(create_tool_use_block("a", "Write", file_path="x.py", content="private words")),
            *create_answer_rows(),
        ]
    ).finish_analysis(0)
    assert [finding.detector for finding in result.findings] == ["dangling_tool_call"]
    assert "x.py" in result.findings[0].what
    assert "private" not in str(result)
    assert not result.failures


def test_context_truncated_requires_failed_compaction():
    failed = {"type": "system", "subtype": "status", "compact_result": "failed", "compact_error": "too long"}
    assert run_detectors([failed, *create_answer_rows()]) == ["context_truncated"]
    assert run_detectors([{"type": "system", "subtype": "compact_boundary"}, *create_answer_rows()]) == []


def test_cache_never_hit_requires_writes_and_no_reads():
    writes = [create_reply_row(cache_creation_input_tokens=30_000) for _ in range(5)]
    assert run_detectors([*writes, *create_answer_rows()]) == ["cache_never_hit"]
    assert run_detectors([*writes, create_reply_row(cache_read_input_tokens=30_000), *create_answer_rows()]) == []
    assert run_detectors([*(create_reply_row(input_tokens=30_000) for _ in range(9)), *create_answer_rows()]) == []


@pytest.mark.parametrize("budget", [Budget(turns=2), Budget(tokens=25)])
def test_runaway_cost_reports_turn_and_last_tool(budget):
    rows = [*create_shell_rows("a"), *create_shell_rows("b")]
    assert not feed_rows(rows, budget=budget).is_over_budget
    analyzer = feed_rows([*rows, create_reply_row()], budget=budget)
    assert analyzer.is_over_budget
    (finding,) = analyzer.finish_analysis(143, stopped=True).findings
    assert finding.detector == "runaway_cost"
    assert "at turn 3, after a call to Bash" in finding.what


def test_idle_timeout_is_missed_completion_after_result_and_stall_before():
    assert [
        finding.detector for finding in feed_rows(create_answer_rows()).finish_analysis(-15, stalled_for=60).findings
    ] == ["missed_completion"]
    assert [
        finding.detector for finding in feed_rows(create_shell_rows("a")).finish_analysis(-15, stalled_for=60).findings
    ] == ["stall"]


def test_stall_during_retry_also_reports_retried_error():
    retry = {"type": "system", "subtype": "api_retry", "error_status": 429, "error": "rate_limit"}
    assert feed_rows([retry]).finish_analysis(143, stalled_for=60).failures[0].category == "provider_quota"
    assert run_detectors([retry, *create_answer_rows()]) == []


def test_stream_without_final_result_is_truncated():
    assert run_detectors(create_answer_rows()[:1]) == ["output_truncated"]


def test_login_prompt_as_answer_is_masked_error():
    notice = "Not logged in · Please run /login"
    for result in (feed_rows(create_answer_rows(notice)).finish_analysis(0), analyze_plain_command(notice)):
        (finding,) = result.failures
        assert finding.detector == "masked_error"
        assert finding.category == "provider_auth"
    assert run_detectors(create_answer_rows("I fixed the 401 Unauthorized and the rate limit handling.")) == []


def test_wrong_model_compares_against_model_argument():
    assert run_detectors(create_answer_rows(), model="sonnet") == []
    assert run_detectors(create_answer_rows(), model="glm-5") == ["wrong_model"]
    assert run_detectors(create_answer_rows(), model="house-model", model_aliases={"house-model": MODEL}) == []


def test_hint_accepts_one_or_two_unrelated_edits():
    def get_hint(step_count):
        edits = [row for n in range(step_count) for row in create_call_rows("Edit", file_path=f"f{n}", new="private")]
        rows = [
            *create_shell_rows("make up", "Exit code 127\nsh: docker: command not found"),
            *edits,
            *create_shell_rows("make up"),
            *create_answer_rows(),
        ]
        return feed_rows(rows).finish_analysis(0).findings[0].hint

    assert get_hint(0) == ()
    assert get_hint(2) == ["edit f0", "edit f1", "make up", "# changed: edit f0 and edit f1 first"]
    assert get_hint(3) == ()


@pytest.mark.parametrize(
    ("before", "after", "violation"),
    [
        (None, None, "is missing"),
        (None, "", "is empty"),
        (None, '{"cut": ', "is not valid JSON"),
        ("{}", None, "was not written by this run"),
        (None, '\ufeff{"a": 1}\r\n', None),
        ("{}", '{"a": 1}', None),
    ],
)
def test_expected_file_must_be_written_by_current_run(tmp_path, before, after, violation):
    path = tmp_path / "out.json"
    if before is not None:
        path.write_text(before)
    analyzer = StreamAnalyzer(expected_paths=[path], provider="kimi")
    if after is not None:
        path.write_text(after)
    assert [finding.what.endswith(violation) for finding in analyzer.finish_analysis(0).failures] == (
        [True] if violation else []
    )


def test_failure_evidence_lists_existing_expected_file(tmp_path):
    analyzer = StreamAnalyzer(expected_paths=[tmp_path / "out.md"])
    (tmp_path / "out.md").write_text("A report")
    assert analyzer.finish_analysis(1).failures[0].evidence == [f"output exists: {tmp_path / 'out.md'}"]


def test_empty_output_fails_only_model_runs():
    assert analyze_plain_command(command=["mkdir", "x"]).findings == []
    assert [finding.detector for finding in analyze_plain_command("\n", command=["claude", "-p", "hi"]).failures] == [
        "empty_output"
    ]
    assert (
        analyze_plain_command(stderr="Error: 429 Too Many Requests", provider="kimi").failures[0].category
        == "provider_quota"
    )


def test_plain_command_is_classified_by_exit_status_and_output():
    assert (
        analyze_plain_command("API Error: 529 Overloaded", "a note", 1).failures[0].category == "provider_unavailable"
    )
    finding = analyze_plain_command(stderr="the flange is out of true", status=7).failures[0]
    assert finding.category == "orchestration"
    assert finding.classified_by == "fallback"
    assert analyze_plain_command(status=-11).failures[0].what.startswith("job was killed by SIGSEGV")
    assert analyze_plain_command("FAILED tests/a.py::t - assert 0", status=1, command=["pytest"]).findings == []
    assert analyze_plain_command(stderr="KeyboardInterrupt", status=130).cancelled


def test_unrelated_json_is_not_detected_as_client():
    result = analyze_plain_command('{"type": "error", "message": "a log line"}\n{"type": "result", "ok": true}\n[1]\n')
    assert result.client == ""
    assert result.findings == []
    with pytest.raises(InvalidInput, match="Did you mean claude"):
        StreamAnalyzer("claud")


def test_malformed_rows_are_skipped():
    malformed_rows = [
        {"type": "assistant", "message": 3},
        {"type": "user", "message": {"content": [7]}},
        {"type": ["x"]},
    ]
    lone_surrogate_rows = create_shell_rows("./job", "Exit code 1\nupload failed \ud83d")
    (finding,) = feed_rows([*malformed_rows, *lone_surrogate_rows, *create_answer_rows()]).finish_analysis(0).findings
    assert finding.what == "upload failed \ufffd"


def test_unterminated_line_uses_bounded_memory():
    analyzer = feed_rows([])
    tracemalloc.start()
    for _ in range(100):
        analyzer.feed_stdout(b'{"x' * 350_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    analyzer.feed_stdout(b"\n" + b"".join(json.dumps(row).encode() + b"\n" for row in create_answer_rows()))
    assert peak < 40_000_000
    assert analyzer.has_final_result


@pytest.mark.parametrize(
    ("requested_model", "answering_model", "expected"),
    [
        ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929", True),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514", True),
        ("claude-opus-4-6[1m]", "claude-opus-4-6", True),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", True),
        ("anthropic/claude-sonnet-4.5", "claude-4.5-sonnet-20250929", True),
        ("GLM-4.6", "glm-4.6:cloud", True),
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("auto-gemini-3", "gemini-3-flash-preview", True),
        ("opus", "claude-opus-5", True),
        ("opus", "claude-sonnet-5", False),
        ("gpt-5", "gpt-5-mini", False),
        ("claude-sonnet-4-5", "claude-sonnet-5-4", False),
        ("glm-4.6", "glm-4.5", False),
        ("gemini-2.5-flash", "gemini-2.5-flash-lite", False),
    ],
)
def test_model_alias_or_dated_name_matches_base_model(requested_model, answering_model, expected):
    assert is_same_model(requested_model, answering_model) is expected


@pytest.mark.parametrize(
    ("arguments", "provider"),
    [
        ({}, ""),
        ({"explicit_provider": "glm", "environ": {"ERROR_LEDGER_PROVIDER": "kimi"}}, "glm"),
        ({"environ": {"ERROR_LEDGER_PROVIDER": "theirs", "ANTHROPIC_BASE_URL": "https://api.z.ai"}}, "theirs"),
        ({"environ": {"ANTHROPIC_BASE_URL": "https://api.z.ai/api/anthropic"}, "answering_model": MODEL}, "claude-zai"),
        ({"environ": {"ANTHROPIC_BASE_URL": "http://localhost:11434"}}, "claude-ollama"),
        ({"environ": {"ANTHROPIC_BASE_URL": "https://me:word@fizz.ai:8443/v1?key=k"}}, "claude-fizz.ai"),
        ({"environ": {"ANTHROPIC_BASE_URL": "https://relay.test"}, "aliases": {"relay.test": "glm"}}, "glm"),
        ({"environ": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:80"}, "answering_model": "kimi-k2.5"}, "claude-kimi"),
        ({"answering_model": MODEL}, "claude"),
        ({"answering_model": "glm-5", "aliases": {"claude-zai": "glm"}}, "glm"),
        ({"answering_model": "house-model"}, ""),
    ],
)
def test_provider_is_inferred_from_environment_and_model(arguments, provider):
    assert infer_provider("claude", **arguments) == provider
