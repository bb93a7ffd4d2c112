"""Tests of error similarity. Most use a one-entry ledger, where term frequencies cannot identify boilerplate."""

import unicodedata

import pytest

from error_ledger.diagnosis.rules.loader import CAUSES
from error_ledger.matching.features import _ORIGIN_CAUSES

BUILD_OUTPUT = "".join(f"copying assets/part_{letter}.css to public\n" for letter in "abcdefghijklmnopqrstuvwxyzABCD")
LEASE = "lease on lane 14 was stolen by worker-7 before the heartbeat could renew it"
ENVELOPE = 'API Error: 400 {{"type":"error","error":{{"type":"invalid_request_error","message":"{}"}}}}'
FRAMES = (
    'Traceback (most recent call last):\n  File "/srv/app/main.py", line 8, in <module>\n    start_pipeline(config)\n'
    '  File "/srv/app/pipeline.py", line 31, in start_pipeline\n    return scheduler.submit(stages)\n'
)
GLM = '429 {{"error":{{"code":"{}","message":"{}"}}}}'

SAME = {
    "in a traceback": (LEASE, FRAMES + "scheduler.LeaseError: " + LEASE),
    "in JSON in JSON": (LEASE, '{"error":"{\\"code\\":500,\\"message\\":\\"' + LEASE + '\\"}"}'),
    "among other output": (LEASE, f"{BUILD_OUTPUT}error: {LEASE}\n{BUILD_OUTPUT}make: *** [Makefile:4: ci] Error 1"),
    "with colours and counters": (LEASE, f"\x1b[31m10:02:11 ERROR\x1b[0m {LEASE} · Retrying in 4s (attempt 3/10)"),
    "stored inside other output": (f"{BUILD_OUTPUT}{FRAMES}RuntimeError: {LEASE}", LEASE),
    "between different wrappers and footers": (
        f"Failed to publish the nightly digest: {LEASE}\nError: mailer shutdown failed",
        f"Could not rotate the archive volumes: {LEASE}\nFATAL: supervisor aborted",
    ),
    "before a router's footer": (
        "shard map is sealed. Received Model Group=drafts\nAvailable Model Group Fallbacks=None",
        "indexer startup failed: shard map is sealed\nERROR: supervisor aborted",
    ),
    "other counts in parentheses": (
        "The model's max seq len (8192) is larger than the number of tokens that can be stored in KV cache (2400)",
        "The model's max seq len (4096) is larger than the number of tokens that can be stored in KV cache (3664)",
    ),
    "a parameter beside a null param field": (
        ENVELOPE.format("trace_depth: Extra inputs are not permitted"),
        '400 {"error":{"message":"trace_depth: Extra inputs are not permitted","param":"None"}}',
    ),
    "a short reason and one cause": (
        "upload step failed: Error code: 400 - Model does not exist.",
        "ranking worker stopped\nAPI Error: 400 Model does not exist.",
    ),
    "one cause and a reason inside a longer one": (
        "planner aborted the nightly batch: digest mailer crashed: drafting is not a valid model ID",
        "ranking worker: gpt-9 is not a valid model ID",
    ),
    "inside a Chinese question": (LEASE, f"我升级之后一直报错：{LEASE}，请问怎么解决"),
    "another taken name": (
        "fatal: a branch named 'draft' already exists",
        "fatal: a branch named 'hotfix' already exists",
    ),
    "a busy port from two programs": (
        "Error: listen EADDRINUSE: address already in use :::3000",
        FRAMES + "OSError: [Errno 98] Address already in use",
    ),
    "one cause and reason behind a relay's status": (
        "API Error: 500 insufficient balance (1008)",
        "Error code: 429 - insufficient balance (1008)",
    ),
    "two commands of one package": ("Error: spawn uvx ENOENT", "bash: line 1: uv: command not found"),
    "a missing command from two programs": ("Error: spawn uvx ENOENT", "bash: line 1: uvx: command not found"),
    "a vendor code in another wrapper and language": (
        GLM.format(1214, "messages 参数非法"),
        "502 all upstreams failed: zai: " + GLM.format(1214, "The messages parameter is illegal"),
    ),
    "another JSON-RPC code": (
        '{"error":{"code":-32600,"message":"the replica rejected the cursor as stale"}}',
        '{"error":{"code":-32000,"message":"the replica rejected the cursor as stale"}}',
    ),
    "another list of names": (
        "a stage must emit one of ['plan', 'draft'] before the barrier",
        "a stage must emit one of ['ticket', 'owner', 'verdict', 'round', 'lookup'] before the barrier",
    ),
    "one host through two clients": (
        "HTTPError: 401 Client Error: Unauthorized for url: https://ci.example.test/v1/jobs",
        "curl -fsS https://ci.example.test/v1/builds\ncurl: (22) The requested URL returned error: 401",
    ),
    "a decomposed form": ("échec: résumé déjà créé", unicodedata.normalize("NFD", "échec: résumé déjà créé")),
    "a decomposed form in a wrapper": (
        unicodedata.normalize("NFD", "le dépôt privé a été déplacé"),
        "deploy failed: le dépôt privé a été déplacé",
    ),
    "across languages": (
        GLM.format(1113, "Insufficient balance or no resource package. Please recharge."),
        "429 余额不足或无可用资源包,请充值。",
    ),
    "an unknown code across languages": (
        GLM.format(7731, "The tenant's table migration is locked"),
        GLM.format(7731, "租户的数据表迁移被锁"),
    ),
}
UNRELATED = {
    "only common words": ("ModuleNotFoundError: No module named 'numpy'", "-h: not found"),
    "another module": ("ModuleNotFoundError: No module named 'cv2'", "ModuleNotFoundError: No module named 'pandas'"),
    "another service": ("connect ECONNREFUSED 127.0.0.1:5432", "connect ECONNREFUSED 127.0.0.1:6379"),
    "the same envelope": (ENVELOPE.format("ledger shard is sealed"), ENVELOPE.format("avatar must be square")),
    "the same frames": (FRAMES + "ValueError: shard is sealed", FRAMES + "ValueError: avatar must be square"),
    "the same surrounding output": (
        BUILD_OUTPUT + "error: shard is sealed",
        BUILD_OUTPUT + "error: avatar must be square",
    ),
}
FOOTER = "\nShard faults might be reported by a later call.\nSet SHARD_TRACE=1 to locate the faulty replica quickly."
NOT_SAME = {
    "a tool name's length and its characters": (
        "API Error: 400 tools.4.custom.name: String should have at most 64 characters",
        "400 Invalid 'tools[4].function.name': string does not match pattern",
    ),
    "a shared footer": ("StoreError: quorum vote was split" + FOOTER, "StoreError: snapshot checksum drifted" + FOOTER),
    "a shared footer that states an error": (
        "avatar must be square\nThe gallery worker cannot continue without a valid manifest entry",
        "shard map is not sealed\nThe gallery worker cannot continue without a valid manifest entry",
    ),
    "a shared first sentence": (
        "Invalid stack descriptor received. Cannot find field.",
        "Invalid stack descriptor received. Tuple field is not nullable.",
    ),
    "another script": ('npm error Missing script: "check"', 'npm error Missing script: "test"'),
    "another inflection of an argument": (
        "TypeError: Session.open() got an unexpected keyword argument 'headers'",
        "TypeError: Session.open() got an unexpected keyword argument 'header'",
    ),
    "another field of a request": (
        "Invalid 'input[3].call_id': string too long. Expected a string with maximum length 64.",
        "Invalid 'input[3].summary': string too long. Expected a string with maximum length 64.",
    ),
    "a package and its submodule": ("No module named 'shardlib'", "No module named 'shardlib.legacy'"),
    "a local and a remote host": (
        "stream disconnected before completion: error sending request for url (http://127.0.0.1:8317/v1/responses)",
        "stream disconnected before completion: error sending request for url (https://llm.example.test/responses)",
    ),
    "an inserted negation": ("commit failed: shard map is sealed", "commit failed: shard map is not sealed"),
    "an inserted period": ("You've hit your limit · resets 5pm", "You've hit your weekly limit · resets 5pm"),
    "a status alone": ("429 Rate limit reached for requests per minute", "API Error: 429"),
    "one errno from two calls": (
        "error running landlock: Operation not permitted",
        "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted",
    ),
    "EPERM from another operation": (
        "Error: EPERM: operation not permitted, rename 'state.tmp' -> 'state'",
        "Error: EPERM: operation not permitted, open 'state'",
    ),
    "the other side of a connection": (
        "client certificate was rejected by the broker",
        "server certificate was rejected by the broker",
    ),
    "a contrasting word": ("the manifest array exceeds the size cap", "the manifest string exceeds the size cap"),
    "a replaced word": (
        "relay handshake rejected: device certificate mismatch, so pairing stopped",
        "relay handshake rejected: relay certificate mismatch, so pairing stopped",
    ),
    "a program and an unrelated host": (
        "gh: HTTP 401: Unauthorized",
        "HTTPError: 401 Client Error: Unauthorized for url: https://wiki.example.test/v1/jobs",
    ),
    "another host": (
        "HTTPError: 401 Client Error: Unauthorized for url: https://ci.example.test/v1/jobs",
        "HTTPError: 401 Client Error: Unauthorized for url: https://wiki.example.test/v1/jobs",
    ),
    "a cause with several fixes": (
        "UnicodeDecodeError: 'gbk' codec can't decode byte 0xad in position 8: illegal multibyte sequence",
        "UnicodeEncodeError: 'gbk' codec can't encode character in position 0: illegal multibyte sequence",
    ),
    "an exit status and a cause": (
        "shard runner process has terminated: exit status 2",
        "shard runner process has terminated: tensor layout assertion tripped",
    ),
    "another vendor code": (GLM.format(1113, "请求被拒绝"), GLM.format(1308, "请求被拒绝")),
    "a rate limit and a balance": ("429 Rate limit reached for requests per minute", "429 Insufficient balance"),
    "another name in an unknown message": (
        "binding 'BILLING_DSN' is referenced by the stack but never declared",
        "binding 'INGEST_QUEUE' is referenced by the stack but never declared",
    ),
    "another cause in one wrapper": (
        "nightly shard rebalance aborted: quorum vote was split",
        "nightly shard rebalance aborted: snapshot checksum drifted",
    ),
    "another status": ("upstream registry mirror answered HTTP 401", "upstream registry mirror answered HTTP 503"),
    "one cause about two files": (
        "Permission denied: '/var/log/app.log'",
        "EACCES: permission denied, open '/a/.npmrc'",
    ),
    "a generic text": ("Exit code 1", "Exit code 1"),
    "a description": ("listen EADDRINUSE: address already in use", "why is my port already in use all the time"),
}


def get_verdicts(matches):
    return [match.verdict for match in matches]


@pytest.mark.parametrize(("stored", "query"), SAME.values(), ids=SAME)
def test_same_problem_matches_in_any_wrapper(ledger, record_error, stored, query):
    record_error(stored)
    assert get_verdicts(ledger.recall(query)) == ["same"]


@pytest.mark.parametrize(("stored", "query"), UNRELATED.values(), ids=UNRELATED)
def test_unrelated_error_returns_no_matches(ledger, record_error, stored, query):
    record_error(stored)
    assert ledger.recall(query) == []


@pytest.mark.parametrize(("stored", "query"), NOT_SAME.values(), ids=NOT_SAME)
def test_similar_but_distinct_error_is_not_same(ledger, record_error, stored, query):
    record_error(stored, recurrence="known")
    assert "same" not in get_verdicts(ledger.recall(query))


def test_match_reason_names_the_evidence(ledger, record_error):
    record_error("bash: jq: command not found")
    record_error(LEASE)
    assert ledger.recall("bash: jq: command not found")[0].reason == "the same message"
    assert ledger.recall("Error: spawn jq ENOENT")[0].reason == "same cause: missing command (jq)"
    assert ledger.recall("review step failed: " + LEASE)[0].reason == "same wording"
    assert ledger.recall("heartbeat")[0].reason == "mentions heartbeat"


def test_match_reason_names_different_provider(ledger, record_error):
    record_error("402 Insufficient Balance", provider="deepseek")
    assert "another provider (deepseek)" in ledger.recall("402 Insufficient Balance", provider="kimi")[0].reason
    assert "another provider" not in ledger.recall("402 Insufficient Balance", provider="deepseek")[0].reason


def test_requested_provider_ranks_first(ledger, record_error):
    for provider in ("kimi", "deepseek", "qwen"):
        record_error(
            "402 Insufficient Balance", f"top up {provider}", provider=provider, recurrence=f"{provider}_balance"
        )
    for provider in ("kimi", "deepseek", "qwen"):
        for text in ("402 Insufficient Balance", "review step failed with 402 Insufficient Balance"):
            assert ledger.recall(text, provider=provider)[0].fix == f"top up {provider}"


def test_detector_findings_are_grouped_by_provider(ledger, record_error):
    stall = "The stream stalled: nothing arrived for 300 seconds"
    for index in range(30):
        record_error(
            stall, f"fix {index}", provider=f"relay{chr(97 + index % 26)}{'x' * (index // 26)}", detector="stall"
        )
    matches = ledger.recall(stall, provider="relayq")
    assert matches[0].fix == "fix 16"
    assert get_verdicts(matches) == ["same", "similar", "similar"]


def test_entry_with_fix_outranks_entries_without_fix(ledger, record_error):
    record_error(LEASE, "raise the lease time", recurrence="lease_lost")
    messages = [f"step {first}{second} failed: {LEASE}" for first in "ghijkl" for second in "mnopqr"]
    for message in messages:
        record_error(message, None)
    best_match = ledger.recall(messages[0], limit=1)[0]
    assert best_match.verdict == "same"
    assert best_match.fix == "raise the lease time"


def test_lower_scoring_match_is_demoted_to_similar(ledger, record_error):
    record_error(LEASE, "exact")
    record_error("lease was stolen before the heartbeat of the standby coordinator", "loose")
    matches = ledger.recall(LEASE)
    assert [match.fix for match in matches] == ["exact", "loose"]
    assert get_verdicts(matches) == ["same", "similar"]


def test_long_query_matches_by_its_tail(ledger, record_error):
    record_error(LEASE)
    assert get_verdicts(ledger.recall(BUILD_OUTPUT * 900 + "error: " + LEASE)) == ["same"]


def test_causes_referenced_by_matching_exist():
    assert {*_ORIGIN_CAUSES, "port_in_use"} <= set(CAUSES)


def test_reason_with_more_terms_than_are_retained_is_compared(ledger):
    what = "Error: request rejected: " + "".join(map(chr, range(0x5000, 0x5000 + 300)))
    ledger.record(what, category="tool_failure", resolution="Shorten the request")
    assert get_verdicts(ledger.recall(f"upload failed: {what}")) == ["same"]


def test_kv_cache_error_is_not_the_same_as_an_oversized_model(ledger, record_error):
    record_error("model requires more system memory (9.1 GiB) than is available (4.0 GiB)")
    assert "same" not in get_verdicts(ledger.recall("RuntimeError: not enough memory available for the KV cache"))
