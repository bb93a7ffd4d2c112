"""Tests of `diagnose`, on texts that differ from the rules' examples."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from error_ledger.diagnosis.engine import diagnose
from error_ledger.diagnosis.rules.models import RANKS
from error_ledger.schema import SIGNAL_SOURCES
from tests.support.commands import run_cli

BUILD_LOG = "".join(f"[{step}/30] copying src/rate_limit/overloaded_{step}.py\n" for step in range(30))


@pytest.mark.parametrize(
    ("text", "cause", "action"),
    [
        ("429 Rate limit reached on requests per min (RPM)", "rate_limit", "retry"),
        ("429 You've hit your weekly limit", "usage_window", "wait"),
        ('429 {"error":{"code":"1113","message":"rate limit"}}', "empty_balance", "pay"),
        ("400 invalid_request_error: Your credit balance is too low", "empty_balance", "pay"),
        ("403 You've reached your usage limit for this billing cycle", "usage_window", "wait"),
        ("429 engine_overloaded_error", "overloaded", "retry"),
    ],
)
def test_message_determines_cause_of_shared_http_status(text, cause, action):
    diagnosis = diagnose(text)
    assert diagnosis.cause == cause
    assert diagnosis.action == action


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        ("prompt is too long: 210000 tokens", "context_too_long"),
        ("max_tokens must be at most 8192", "max_tokens_out_of_range"),
        ("blocked by the content filter", "content_filter"),
        ("upstream answered 403 Forbidden", "forbidden"),
        ("Error loading config.toml: duplicate key", "bad_config"),
        ("'node' 不是内部或外部命令，也不是可运行的程序", "missing_command"),
    ],
)
@pytest.mark.parametrize("wrapper", ["API Error: 500 {}", "Claude Code process exited with code 1: {}"])
def test_nested_cause_outranks_wrapper(wrapper, inner, cause):
    nested = json.dumps({"error": {"message": json.dumps({"message": inner})}})
    assert diagnose(wrapper.format(nested)).cause == cause


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("API Error: 401 Unauthorized", "provider_auth"),
        ("httpx.HTTPStatusError: '401 Unauthorized' for url 'https://api.openai.com/v1/responses'", "provider_auth"),
        ("curl: (22) The requested URL returned error: 401", "tool_failure"),
        ("npm error 401 Unauthorized", "tool_failure"),
        ("The github MCP server is not logged in", "tool_failure"),
        ("API Error: 500 credentials are missing", "provider_unavailable"),
    ],
)
def test_credential_error_category_depends_on_origin(text, category):
    assert diagnose(text).category == category


@pytest.mark.parametrize(
    "text",
    [
        "Your account has been suspended. Try again later.",
        "Country, region, or territory not supported",
        "Illegal instruction: 4",
        "The model `x` does not exist",
        "The model `x` was retired",
    ],
)
def test_permanent_error_action_is_not_retry(text):
    assert diagnose(text).action not in ("retry", "wait", None)


def test_cancellation_has_no_category():
    diagnosis = diagnose("Exit code 130\n[Request interrupted by user]")
    assert diagnosis.cancelled is True
    assert diagnosis.category is None
    assert diagnosis.action is None
    assert not diagnose("The request was cancelled after a timeout").cancelled


@pytest.mark.parametrize(
    "text",
    [
        "Exit code 1\nFAILED tests/test_auth.py::test_expired_token - assert 401 == 200",
        "E   AssertionError: assert 'connection refused' in ''\n1 failed in 0.2s",
        "src/quota.ts(3,1): error TS2304: Cannot find name 'rateLimit'.",
        "--- FAIL: TestTimeout (0.00s)\nexit status 1",
    ],
)
def test_test_or_compiler_failure_is_code_bug_regardless_of_keywords(text):
    diagnosis = diagnose(text)
    assert diagnosis.code_bug is True
    assert diagnosis.category is None


def test_environment_error_in_test_run_is_not_code_bug():
    diagnosis = diagnose("E   ModuleNotFoundError: No module named 'yaml'\n=== short test summary info ===\n1 error")
    assert diagnosis.code_bug is False
    assert diagnosis.category == "environment"


@pytest.mark.parametrize("text", ["something odd happened", "Processed 500 files", "Built with 0 errors", "天气很好"])
def test_unrecognized_text_has_no_category(text):
    diagnosis = diagnose(text)
    assert diagnosis.category is None
    assert diagnosis.rule is None
    assert diagnosis.advice is None
    assert diagnosis.reason == "no rule matches this text"


def test_guess_is_labelled_and_broad():
    diagnosis = diagnose("Something is off with your login, please look")
    assert diagnosis.category == "provider_auth"
    assert diagnosis.broad is True
    assert diagnosis.reason.startswith("a guess")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Exit code 2", RANKS["wrapper"]),
        ("HTTP 429", RANKS["status"]),
        ('{"code":"1113"}', RANKS["code"]),
        ("hello", 0),
    ],
)
def test_rank_is_the_rank_of_the_matching_rule(text, expected):
    assert diagnose(text).rank == expected


@pytest.mark.parametrize(
    ("text", "signal"),
    [
        ("HTTP 418", "http_hard"),
        ("[Errno 2] gone", "http_hard"),
        ("write ENOSPC", "http_hard"),
        ("exited with status 3", "http_hard"),
        ('{"code":"odd_thing"}', "http_hard"),
        ("ERROR: EXPECTED more", "router_soft"),
        ("You've hit your session limit", "router_soft"),
        ("No module named 'x', at line 404", "router_soft"),
        (" \n", "silent"),
    ],
)
def test_signal_source_depends_on_presence_of_code(text, signal):
    assert diagnose(text).signal_source == signal


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("ModuleNotFoundError: No module named 'google.protobuf'", "google"),
        ("Error: Cannot find module '@scope/pkg/sub'", "@scope/pkg"),
        ("bash: line 1: jq: command not found", "jq"),
        ("zsh: command not found: jq", "jq"),
        ("Error: spawn C:\\tools\\JQ.exe ENOENT", "jq"),
        ("'jq' is not recognized as an internal or external command", "jq"),
        ("jq : 无法将“jq”项识别为 cmdlet", "jq"),
        ("libGL.so.1: cannot open shared object file", "libgl"),
        ("listen EADDRINUSE: address already in use :::3000", "3000"),
        ("bind on address ('0.0.0.0', 3000): address already in use", "3000"),
        ("Unsupported parameter: 'temperature' is not supported with this model.", "temperature"),
        ("Missing environment variable: `DATABASE_URL`.", "database_url"),
        ("error: unknown option '--colour'", "colour"),
        ("No matching distribution found for reqests==9", "reqests"),
        ("No space left on device", None),
    ],
)
def test_subject_is_normalized_across_programs(text, subject):
    assert diagnose(text).subject == subject


def test_provider_disambiguates_shared_code():
    text = '{"code": 1002}'
    assert diagnose(text, provider="claude-zai").cause == "invalid_key"
    assert diagnose(text, provider="minimax").cause == "rate_limit"
    assert diagnose(text).cause is None
    assert diagnose("429 insufficient_quota", provider="openai").cause == "empty_balance"
    assert diagnose("429 insufficient_quota", provider="qwen").cause == "rate_limit"


def test_provider_is_inferred_only_from_vendor_specific_text():
    assert diagnose("429 from https://openrouter.ai/api for deepseek-v3").provider == "openrouter"
    assert diagnose('{"code":"1308"}').provider == "zai"
    assert diagnose("429", provider="my-relay").provider == "my-relay"
    # These clients, SDKs and codes are used with many vendors, so they do not identify one.
    assert diagnose("Claude Code process exited with code 1").provider is None
    assert diagnose("openai.RateLimitError: insufficient_quota").provider is None


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: f"\x1b[31m{text}\x1b[0m",
        lambda text: "\ufeff" + text.replace(" ", "\r\n", 4),
        lambda text: f"│ {text[:16]} │\n│ {text[16:]} │",
        lambda text: f"WARNING: rate limit is near\n{text}",
        lambda text: f'Traceback:\n  File "a.py", line 1, in f\n    raise RateLimitError("overloaded")\n{text}',
        lambda text: f"{BUILD_LOG}\n\n.\n{text}",
        lambda text: "ok\n" * 200_000 + text + "\nok" * 200_000,
    ],
)
def test_surrounding_output_does_not_change_cause(wrap):
    assert diagnose(wrap("Error: write to a.db: No space left on device")).cause == "disk_full"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Sonnet's reply was blank", "empty_output"),
        ("助手的回答是空白的", "empty_output"),
        ("The history does not fit any more", "context_too_long"),
        ("The worker quit", "agent_exited"),
        ("429 There are no funds here", "empty_balance"),
    ],
)
def test_paraphrase_matches_cause(text, cause):
    assert diagnose(text).cause == cause


def test_guess_is_omitted_when_two_categories_tie():
    assert diagnose("The worker quit").category == "orchestration"
    assert diagnose("The disk is so full").category == "environment"
    assert diagnose("The worker quit. The disk is so full").category is None


def test_guess_does_not_override_status():
    assert diagnose("HTTP 429. The worker quit").category == "provider_quota"


@pytest.mark.parametrize(
    "timestamp", ["", "[09:14:07] ", "2027-01-02 09:14:07,120 [ci] ", "2027-01-02T09:14:07.1204310Z "]
)
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("date: invalid date 'tomorow'", "command_failed"),
        ("fatal: No rebase in progress?", "git_error"),
        ("ERROR:  division by zero", "bad_sql"),
        ("wget: server returned error: HTTP/1.1 401 Unauthorized", "tool_credentials"),
    ],
)
def test_program_prefix_selects_tool_cause(timestamp, line, cause):
    assert diagnose(timestamp + line).cause == cause


def test_keywords_do_not_override_error_origin():
    assert diagnose("API Error: 400 unknown option for reasoning").category == "provider_request"
    assert diagnose("tar: empty response from the remote tape").category == "tool_failure"


def test_reason_reports_ambiguous_origin_of_status():
    assert diagnose("401 Unauthorized").reason.endswith("it can come from a provider or a tool")
    assert not diagnose("API Error: 401 Unauthorized").reason.endswith("it can come from a provider or a tool")


def test_command_failure_inside_test_retains_cause():
    report = (
        ">       assert done.returncode == 0, done.stderr\n"
        "E       AssertionError: error: cannot open .git/FETCH_HEAD: Permission denied\n"
        "E       assert 1 == 0\n=== short test summary info ===\n1 failed"
    )
    assert diagnose(report).cause == "file_permission"


@pytest.mark.parametrize(
    "lines",
    [
        ["def fetch(url):", "    try:", "        get(url)", "    except OSError:", "        raise RateLimitError()"],
        ["The client retries on a bad gateway,", "and logs in again when the login fails.", "See below."],
    ],
    ids=["source", "prose"],
)
def test_source_and_prose_are_not_errors(lines):
    context = "\n".join(lines * 5 + ["one", "two", "three"])
    assert diagnose(context).category is None
    assert diagnose(f"{context}\nError: 503 from the model").category == "provider_unavailable"


def test_misdecoded_gbk_cmd_error_is_recognized():
    garbled = "'codex' 不是内部或外部命令，也不是可运行的程序".encode("gbk").decode("utf-8", "replace")
    assert diagnose(garbled).cause == "missing_command"
    assert diagnose(garbled).subject == "codex"


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(st.characters() | st.sampled_from("\\u\ud83d 429\n²")), st.sampled_from(["", "No module named "]))
def test_diagnosis_of_any_text_is_json_serializable(text, prefix):
    output = json.loads(json.dumps(diagnose(prefix + text).as_json()))
    assert output["signal_source"] in SIGNAL_SOURCES


def run_diagnose(directory, *arguments, **options):
    return run_cli("diagnose", "--ledger", str(directory / "errors.jsonl"), *arguments, **options)


def test_command_prints_the_diagnosis_and_writes_nothing(tmp_path):
    result = run_diagnose(tmp_path, "-", "--json", "--at", "2026-09-10T14:00Z", stdin=b"429: try again in 90s")
    output = json.loads(result.stdout)
    assert result.returncode == 0
    assert output["cause"] == "rate_limit"
    assert output["retry_at"] == "2026-09-10T14:01:30.000000Z"
    assert list(tmp_path.iterdir()) == []


def test_command_exits_1_until_the_config_has_a_rule(tmp_path):
    unmatched_result = run_diagnose(tmp_path, "FROB-7 tripped", expected_status=1)
    assert unmatched_result.returncode == 1
    assert unmatched_result.stdout.splitlines()[0] == "Not recognised"
    rule = '\ufeff[[rules]]\r\nid = "frob"\r\ncontains = "frob-7"\r\ncategory = "environment"\r\n'
    (tmp_path / "config.toml").write_bytes(rule.encode())
    matched_result = run_diagnose(tmp_path, "FROB-7 tripped")
    assert matched_result.returncode == 0
    assert "category: environment" in matched_result.stdout


@pytest.mark.parametrize("text", ["Exit code 2", "Error: Command failed with exit code 1", "退出码 1"])
def test_exit_status_without_message_is_broad(text):
    diagnosis = diagnose(text)
    assert diagnosis.category == "tool_failure"
    assert diagnosis.action == "escalate"
    assert diagnosis.broad is True
    assert diagnosis.reason == "a guess: the text contains only an exit status"


def test_agent_exit_without_cause_is_escalated():
    assert diagnose("gemini exited with code 1").action == "escalate"


@pytest.mark.parametrize(("delay", "action"), [("20 seconds", "retry"), ("5 minutes", "retry"), ("3 hours", "wait")])
def test_rate_limit_action_depends_on_reset_delay(delay, action):
    diagnosis = diagnose(f"429 Rate limit exceeded. Try again in {delay}.")
    assert diagnosis.cause == "rate_limit"
    assert diagnosis.action == action


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("Login failed: connect ETIMEDOUT 203.0.113.9:443", "environment"),
        ("Authentication failed: TypeError: fetch failed", "environment"),
        ("400 Upstream request failed: no such field", "provider_request"),
        ("Something went wrong, try again. HTTP 400", "provider_request"),
    ],
)
def test_underlying_error_outranks_failed_step(text, category):
    assert diagnose(text).category == category


def test_api_error_of_non_model_service_is_tool_failure():
    assert diagnose("Jira API error: 401 Unauthorized").cause == "tool_credentials"
    assert diagnose("Slack bot: OpenAI API error: 401 Unauthorized").category == "provider_auth"


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        ("listen EADDRINUSE :::3000", "high"),
        ("API Error: 503", "high"),
        ("curl: (22) The requested URL returned error: 401", "high"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'", "high"),
        ("401 Unauthorized", "low"),
        ("read ECONNRESET", "low"),
        ("Exit code 1", "low"),
        ("Sonnet's reply was blank", "low"),
        ("API Error: 500 the history does not fit", "low"),
        ("EADDRINUSE, and invalid_api_key", "low"),
        ("something odd happened", None),
    ],
)
def test_confidence_requires_exact_evidence_known_origin_and_no_competing_rule(text, confidence):
    assert diagnose(text).confidence == confidence


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("date: invalid date 'next week-ish'", "tool_failure"),
        ("Codex process exited with code 2", "orchestration"),
        ("429 quota reached", "provider_quota"),
        ("tar: site.tgz: Cannot open: No such file or directory", "environment"),
    ],
)
def test_corroborated_category_has_high_confidence_without_exact_cause(text, category):
    diagnosis = diagnose(text)
    assert diagnosis.category == category
    assert diagnosis.confidence == "high"
    assert not diagnosis.has_exact_cause


@pytest.mark.parametrize("text", ["make: *** [Makefile:4: build] Error 1", "rsync: could not set up the transfer"])
def test_program_prefix_does_not_corroborate_nested_or_system_failure(text):
    diagnosis = diagnose(text)
    assert diagnosis.category == "tool_failure"
    assert diagnosis.confidence == "low"


@pytest.mark.parametrize(
    "fields",
    [
        '"context_length_exceeded": false',
        '"content_filter_results": {"hate": 1}',
        '"x-ratelimit-limit-requests": "60"',
        '"id": "invalid-api-key"',
        "'insufficient_quota': None",
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_field_names_ids_and_unset_flags_are_ignored(fields, is_nested):
    body = f'{{"message": "no details", {fields}}}'
    assert diagnose(f"API Error: 502 {json.dumps(body) if is_nested else body}").cause == "bad_gateway"


def test_true_flag_is_evidence():
    assert diagnose('{"ok": false, "context_length_exceeded": true}').cause == "context_too_long"


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("API Error: 502 Bad Gateway: upstream returned 401", "provider_auth"),
        ("API Error: 500 Internal Server Error: status 422 from the model", "provider_request"),
        ("The model's stream closed: HTTP 400", "provider_request"),
        ("Error executing tool save: No space left on device", "environment"),
    ],
)
def test_innermost_error_is_selected_and_not_retried(text, category):
    diagnosis = diagnose(text)
    assert diagnosis.category == category
    assert diagnosis.action != "retry"


def test_suggested_causes_are_not_evidence():
    assert diagnose("codex exited with code 1. Possible causes:\n- An invalid API key").cause == "agent_exited"


@pytest.mark.parametrize("separator", ["\n", "\n  ⎿  ", " · "])
def test_trailing_cancellation_keeps_preceding_error(separator):
    assert diagnose(f"API Error: 429 rate limit exceeded{separator}Interrupted by user").cause == "rate_limit"


@pytest.mark.parametrize(
    "text",
    [
        "Exit code 137\n[Request interrupted by user for tool use]",
        'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyboardInterrupt',
        "The user rejected this call and said:\nit fails with ENOSPC",
    ],
)
def test_cancellation_without_preceding_error_is_cancelled(text):
    assert diagnose(text).cancelled is True


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("You've hit your spend limit · your weekly limit resets Mon 9am", "wait"),
        ("Spend limit reached. It resets in 3 hours.", "wait"),
        ("Spend limit reached. It resets in 20 days.", "pay"),
        ("Spend limit reached.", "pay"),
    ],
)
def test_spend_limit_action_depends_on_reset(text, action):
    assert diagnose(text).action == action


@pytest.mark.parametrize(
    "text",
    [
        "'rg' n'est pas reconnu en tant que commande interne ou externe",
        'Der Befehl "rg" ist entweder falsch geschrieben oder konnte nicht gefunden werden.',
        '"rg" не является внутренней или внешней командой',
        "'rg' は、内部コマンドまたは外部コマンドとして認識されていません。",
        "bash: rg: comando não encontrado",
    ],
)
def test_localized_missing_command_has_subject(text):
    diagnosis = diagnose(text)
    assert diagnosis.cause == "missing_command"
    assert diagnosis.subject == "rg"


@pytest.mark.parametrize(("port", "cause"), [(443, "privileged_port"), (50060, "port_reserved")])
def test_denied_port_is_not_a_file_permission_error(port, cause):
    assert diagnose(f"Error: listen EACCES: permission denied 127.0.0.1:{port}").cause == cause


def test_command_labels_low_confidence_as_guess(tmp_path):
    assert run_diagnose(tmp_path, "401 Unauthorized").stdout.splitlines()[0] == "Guess: invalid_key"
    assert run_diagnose(tmp_path, "ENOSPC").stdout.splitlines()[0] == "disk_full"


def test_unsuccessful_exit_is_not_missed_completion():
    diagnosis = diagnose("error: process didn't exit successfully: `target/debug/app` (exit status: 3)")
    assert diagnosis.category == "tool_failure"


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("ValueError: the subgraph declares no entrypoint", "orchestration"),
        ("工作流保存失败", "orchestration"),
        ("error: this repository has no default branch", "tool_failure"),
        ("The updater cannot replace the running binary", "environment"),
    ],
)
def test_origin_is_guessed_from_vocabulary_when_no_rule_matches(text, category):
    diagnosis = diagnose(text)
    assert diagnosis.category == category
    assert diagnosis.rank == RANKS["origin"]
    assert diagnosis.confidence == "low"
    assert diagnosis.action == "escalate"
    assert diagnose(text, guess_origin=False).category is None


@pytest.mark.parametrize(
    "text",
    [
        "The supervisor finished its handoff",
        "The supervisor cannot find the worktree",
        "The queue is not empty",
        "The agent has no usable provider model",
    ],
    ids=["no failure", "tied votes", "one vote", "provider vocabulary"],
)
def test_origin_is_not_guessed_without_failure_and_vote_margin(text):
    assert diagnose(text).rank != RANKS["origin"]


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_framework_frame_is_recognized_with_either_path_separator(separator):
    path = "site-packages/smolagents/agents.py".replace("/", separator)
    text = f'Traceback (most recent call last):\n  File "{path}", line 4, in step\nZeroDivisionError'
    assert diagnose(text).category == "orchestration"


def test_rejected_request_inside_http_5xx_is_not_retried():
    diagnosis = diagnose('API Error: 500 {"error":{"message":"item 4 is odd","type":"invalid_request_error"}}')
    assert diagnosis.category == "provider_request"
    assert diagnosis.action == "fix_request"


def test_http_5xx_with_unrecognized_request_fault_has_low_confidence():
    assert diagnose("API Error: 502 the frobnication level must be even").confidence == "low"


def test_argument_name_does_not_select_transient_cause():
    assert diagnose("ValueError: idle_timeout must be a positive number").action != "retry"


def test_http_status_without_message_is_broad():
    assert diagnose("API Error: 429").confidence == "high"
    assert diagnose("API Error: 429").broad is True
    assert diagnose("API Error: 429 over 50 requests per minute").broad is False


@pytest.mark.parametrize(("delay", "action"), [("20 seconds", "retry"), ("45 minutes", "wait")])
def test_long_reset_delay_turns_retry_into_wait(delay, action):
    assert diagnose(f"API Error: 503 The model is overloaded. Try again in {delay}.").action == action


@pytest.mark.parametrize(
    ("prefix", "category", "confidence"),
    [
        ("", "orchestration", "low"),
        ("at /node_modules/@google/gemini-cli/dist/index.js\n", "orchestration", "high"),
        ("> shop@1.0.0 build\n> node render.js\n", "environment", "high"),
    ],
)
def test_heap_exhaustion_category_depends_on_process(prefix, category, confidence):
    diagnosis = diagnose(f"{prefix}FATAL ERROR: JavaScript heap out of memory")
    assert diagnosis.category == category
    assert diagnosis.confidence == confidence


def test_environment_error_is_preferred_to_its_consequence_of_equal_rank():
    assert diagnose("MCP transport channel closed, because the server printed: text file busy").cause == "file_in_use"


def test_symptom_cause_has_low_confidence_for_exact_message():
    diagnosis = diagnose("Codex login: token exchange failed")
    assert diagnosis.cause == "login_failed"
    assert diagnosis.confidence == "low"
    assert not diagnosis.has_exact_cause


def test_local_error_next_to_provider_status_has_low_confidence():
    text = "FileNotFoundError: notes.md"
    assert diagnose(text).confidence == "high"
    assert diagnose(f"{text}\nAPI Error: 503").confidence == "low"


@pytest.mark.parametrize(
    "message",
    ["Credentials cannot be attached to this field", "'stop' is too long", "--fast and --deep are incompatible types"],
)
def test_envelope_words_do_not_combine_with_message_words(message):
    body = json.dumps({"error": {"type": "invalid_request_error", "message": message}})
    assert diagnose(f"Error code: 400 - {body}").category == "provider_request"
