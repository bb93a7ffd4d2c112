import json
import os
import pickle
import pty
import random
import re
import subprocess
import sys
from datetime import date

import pytest
from rich.cells import cell_len

from error_ledger import InvalidInput, StorageError
from error_ledger.store.index import filter_sql, keyword_search
from tests.support.commands import (
    QUOTA_FIELDS,
    create_error_line,
    create_update_line,
    encode_jsonl,
    get_error_texts,
    run_cli,
    run_cli_json,
)


@pytest.fixture
def populated_ledger(ledger):
    ledger.path.write_bytes(
        encode_jsonl(
            create_error_line(
                "E1",
                "first",
                "2026-12-01T10:00:00Z",
                provider="GLM",
                recurrence="quota",
                resolution="wait",
                run_id="r1",
            ),
            create_error_line(
                "E2", "second", "2026-12-02T23:59:00Z", provider="kimi", recurrence="quota", receipt_id="TR-1"
            ),
            create_error_line("E3", "third", "2026-12-03T09:00:00+08:00", provider="glm", domain="web", run_id="r1")
            | {"category": "legacy_kind", "signal_source": "silent"},
        )
    )
    return ledger


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "E3 E2 E1"),
        ({"recurrence": "quota"}, "E2 E1"),
        ({"provider": "Glm"}, "E3 E1"),
        ({"provider": "glm", "recurrence": "quota"}, "E1"),
        ({"category": "legacy_kind"}, "E3"),
        ({"signal_source": "silent", "run_id": "r1"}, "E3"),
        ({"status": "unresolved"}, "E3 E2"),
        ({"receipt_id": "TR-1"}, "E2"),
        ({"domain": "web"}, "E3"),
        ({"since": "2026-12-02"}, "E3 E2"),
        ({"until": "2026-12-02"}, "E2 E1"),
        ({"since": "2026-12-03T01:00:01Z"}, ""),
        ({"since": "99999d", "keyword": "IR", "provider": "glm"}, "E3 E1"),
    ],
)
def test_filters_combine_and_list_the_newest_first(populated_ledger, filters, expected):
    result = populated_ledger.query(**filters)
    assert [entry["error_id"] for entry in result.errors] == expected.split()
    assert result.total == len(expected.split())


def test_total_ignores_limit_and_problem_with_fix_is_listed_first(populated_ledger):
    result = run_cli_json("query", "--limit", "1")
    assert result["total"] == 3
    assert len(result["errors"]) == 1
    (problem,) = result["problems"]
    assert problem["recurrence"] == "quota"
    assert problem["fix"] == "wait"
    assert problem["count"] == 2
    assert problem["providers"] == ["glm", "kimi"]
    assert problem["first_seen"][:10] == "2026-12-01"
    assert problem["last_seen"][:10] == "2026-12-02"


def test_frequent_problem_does_not_displace_other_problems(ledger):
    frequent_lines = [
        create_error_line(f"B{number}", ts="2027-01-02T00:00:00Z", recurrence="busy") for number in range(500)
    ]
    ledger.path.write_bytes(encode_jsonl(create_error_line("Q", recurrence="quiet"), *frequent_lines))
    assert [problem.recurrence for problem in ledger.query().problems] == ["busy", "quiet"]


@pytest.mark.parametrize(
    "filters",
    [{"category": "quota"}, {"since": "last week"}, {"keyword": ""}, {"limit": -1}, {"since": "1d", "until": "7d"}],
)
def test_invalid_filter_raises_invalid_input(populated_ledger, filters):
    with pytest.raises(InvalidInput):
        populated_ledger.query(**filters)


def test_empty_result_suggests_record_command_and_creates_no_files(ledger):
    result = run_cli("query", "--recurrence", "x", "--json", expected_status=1)
    assert json.loads(result.stdout) == {"total": 0, "problems": [], "errors": []}
    assert "error-ledger record --what" in result.stderr
    assert list(ledger.path.parent.iterdir()) == []


def test_mistyped_recurrence_suggests_stored_name(populated_ledger):
    assert "Did you mean --recurrence quota?" in run_cli("query", "--recurrence", "Quota", expected_status=1).stderr


def test_general_advice_is_marked_as_not_from_the_ledger(ledger):
    stdout = run_cli("query", "OSError: [Errno 28] No space left on device", expected_status=1).stdout
    assert stdout.startswith("General advice, not from the ledger")


def test_query_text_and_filters_combine(ledger):
    what = "upload of /tmp/{}/a.bin failed: checksum mismatch after {} bytes"
    for provider in ("glm", "kimi"):
        ledger.record(what.format("one", 512), **QUOTA_FIELDS, provider=provider, resolution="resend")
    query_text = what.format("two", 90210)
    result = run_cli_json("query", "-", "--provider", "kimi", stdin=query_text.encode())
    assert result["total"] == 1
    assert result["problems"][0]["verdict"] == "same"
    assert result["problems"][0]["fix"] == "resend"
    result = ledger.query(query_text, run_id="r9")
    assert result.total == 0
    assert result.problems == []
    assert result.errors == []


KEYWORDS = [
    "额度",
    "用户身份",
    "db",
    "C++",
    'a"b',
    "rm -rf",
    "c:\\tmp",
    "a/b",
    "50%_",
    "AND",
    "Été",
    "straße",
    "x\ty",
    "<b>",
]


@pytest.mark.parametrize("is_escaped", [False, True], ids=["unescaped", "escaped by another writer"])
@pytest.mark.parametrize("keyword", KEYWORDS)
def test_keyword_is_case_insensitive_literal(ledger, keyword, is_escaped):
    texts = [f"错误{other}了" for other in KEYWORDS]
    if is_escaped:
        data = encode_jsonl(*[create_error_line(f"E{number}", text) for number, text in enumerate(texts)])
        ledger.path.write_bytes(data.replace(b"/", b"\\/").replace(b"<", b"\\u003c"))
    else:
        ledger.add_entries([create_error_line(f"E{number}", text) for number, text in enumerate(texts)])
    assert get_error_texts(ledger, keyword=keyword.swapcase()) == [f"错误{keyword}了"]


def test_keyword_matches_only_current_values_of_text_fields(ledger):
    ledger.path.write_bytes(
        encode_jsonl(
            create_error_line(
                "DB1", "line\nnext", evidence=["old.log:1"], root_cause="stale token", extra={"note": "deep"}
            ),
            create_update_line("DB1", 1, root_cause="fresh cookie"),
        )
    )
    matching_totals = {
        keyword: ledger.query(keyword=keyword).total for keyword in ("cookie", "old.log", "deep", "e\nn")
    }
    assert matching_totals == dict.fromkeys(matching_totals, 1)
    nonmatching_totals = {
        keyword: ledger.query(keyword=keyword).total for keyword in ("stale", "evidence", "db", "http", "nnext", '","')
    }
    assert nonmatching_totals == dict.fromkeys(nonmatching_totals, 0)


def test_keyword_matches_across_chunks_and_after_corrupt_line(ledger, monkeypatch):
    monkeypatch.setattr(keyword_search, "_CHUNK_BYTES", 300)
    lines = [create_error_line(f"E{number}", "x" * (number * 37 % 700) + " Needle") for number in range(60)]
    ledger.path.write_bytes(
        encode_jsonl(*lines[:30]) + b'{"what": "needle \xe9\xff\n' + encode_jsonl(*lines[30:]).rstrip()
    )
    assert ledger.query(keyword="nEEDLE").total == 60


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_keyword_scan_agrees_with_parsed_text(ledger, separators):
    generator = random.Random(0)
    fragments = ['"', "\\", "\n", "\x1b", ",", ":", "[", "}", "n", "1b", "u", "what", "http", "true", "É", '","what":"']

    def generate_text():
        return "".join(generator.choices(fragments, k=generator.randint(1, 6)))

    lines = [
        create_error_line(f"E{number}", generate_text(), evidence=[generate_text(), generate_text()])
        | {generate_text() + "_": generator.choice([True, generate_text(), {"what": 1, "n": generate_text()}])}
        for number in range(200)
    ]
    ledger.path.write_text(
        "".join(json.dumps(line, separators=separators, ensure_ascii=False) + "\n" for line in lines), "utf-8"
    )
    for keyword in [*fragments, *(generate_text()[:3] for _ in range(60))]:
        expected = sum(keyword.casefold() in keyword_search.get_searchable_text(line) for line in lines)
        if keyword.strip():
            assert ledger.query(keyword=keyword, limit=1).total == expected, keyword


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("has_nested_object", [False, True])
def test_keyword_matches_text_but_not_field_names_or_vocabulary(ledger, separators, has_nested_object):
    lines = [create_error_line("E1", "disk full"), create_error_line("E2", 'got {"kind":"error"} for "error_id":')]
    if has_nested_object:
        lines.append(create_error_line("E3", "disk full") | {"response": {"kind": "error"}})
    ledger.path.write_text(
        "".join(json.dumps({"kind": "error"} | line, separators=separators) + "\n" for line in lines)
    )

    assert ledger.query(keyword="Error").total == 1 + has_nested_object
    assert ledger.query(keyword="error_id").total == 1
    assert ledger.query(keyword="signal").total == 0


@pytest.mark.parametrize("suffix", [b"", b'{"what": "needle\n'])
def test_frequent_keyword_total_omits_hidden_retracted_and_corrupt_lines(ledger, monkeypatch, suffix):
    monkeypatch.setattr(filter_sql, "MAX_LISTED_ROW_IDS", 2)
    lines = [create_error_line(f"E{number}", "needle") for number in range(5)]
    hidden_line = create_error_line("E5", "unknown option --needle") | {"provisional": True, "session": "s1"}
    ledger.path.write_bytes(encode_jsonl(*lines, hidden_line) + suffix)
    ledger.amend("E0", retracted=True)
    ledger.resolve("E1", "Remove the needle")

    assert ledger.query(keyword="needle").total == 4


def test_frequent_keyword_in_worker_processes_gives_the_same_result(ledger, monkeypatch):
    lines = [create_error_line(f"E{number}", f"{'needle' if number % 3 else 'hay'} {number}") for number in range(90)]
    updates = [create_update_line("E1", 1, what="hay"), create_update_line("E3", 1, root_cause="Needle")]
    ledger.path.write_bytes(encode_jsonl(*lines) + b'{"v":1,"what":"needle\n' + encode_jsonl(*updates))
    expected = ledger.query(keyword="needle")
    monkeypatch.setattr(keyword_search, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(keyword_search, "_SPAN_BYTES", 1000)
    monkeypatch.setattr(keyword_search, "MAX_LISTED_ROW_IDS", 5)
    monkeypatch.setattr(filter_sql, "MAX_LISTED_ROW_IDS", 5)
    assert expected.total == 60
    assert ledger.query(keyword="needle") == expected
    assert len(list(ledger.errors(keyword="needle"))) == 60
    assert ledger.query("needle 4", keyword="needle").total > 0


def test_keyword_search_copy_rejects_a_replaced_file(tmp_path):
    path = tmp_path / "errors.jsonl"
    path.write_bytes(b'{"v":1,"what":"needle"}\n')
    with path.open("rb") as stream:
        pickled_search = pickle.dumps(keyword_search._KeywordSearch("needle", stream))
        path.rename(tmp_path / "old.jsonl")
        path.touch()
        with pytest.raises(StorageError, match="was replaced"):
            pickle.loads(pickled_search)


def test_piped_output_is_unwrapped_and_has_no_control_codes(ledger):
    fix = "word " * 60 + "\x1b]0;title\x07 [/tmp/x] list[str]"
    ledger.record("\x1b[31mred\x1b[0m\n  fix: forged", **QUOTA_FIELDS, resolution=fix)
    stdout = run_cli("query").stdout
    assert "word " * 60 in stdout
    assert "[/tmp/x] list[str]" in stdout
    assert not re.search("[\x1b\x07]|^  fix: forged", stdout, re.MULTILINE)


def test_terminal_frames_fit_80_columns(ledger):
    ledger.record(
        "额度已用完，请稍后再试" * 9 + "\x1b[2J",
        **QUOTA_FIELDS,
        resolution="改用 [/tmp/x] list[str]",
        recurrence="[red]额度",
    )
    reader, terminal = pty.openpty()
    environment = os.environ | {"COLUMNS": "80", "TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    child = subprocess.Popen([sys.executable, "-m", "error_ledger", "query"], stdout=terminal, env=environment)
    assert child.wait() == 0
    terminal_output = os.read(reader, 65536).decode()
    os.close(reader), os.close(terminal)
    assert "\x1b[2J" not in terminal_output
    text = re.sub(r"\x1b\[[\d;]*m", "", terminal_output)
    assert "[/tmp/x] list[str]" in text
    assert "[red]额度" in text
    assert {cell_len(line) for line in text.splitlines() if line[0] in "╭│╰"} == {80}


def test_recall_finds_error_in_middle_of_long_text(ledger):
    what = "ModuleNotFoundError: No module named 'cv2'"
    ledger.record(what, resolution="Install opencv-python")
    log_lines = "".join(f"{number} compiled src/part_{number}.ts\n" for number in range(5000))
    assert [match.fix for match in ledger.recall(f"{log_lines}{what}\n{log_lines}")] == ["Install opencv-python"]


def test_filtered_match_is_not_displaced_by_closer_matches(ledger):
    what = "upload failed: checksum mismatch in the archive"
    ledger.add_entries(
        [create_error_line(f"E{number}", what, recurrence=f"p{number}", run_id=f"r{number}") for number in range(30)]
    )
    assert ledger.query(what).total == 30
    assert {ledger.query(f"{what} again", run_id=f"r{number}").total for number in range(30)} == {1}


def test_non_string_filters_are_converted_or_rejected(ledger):
    for run_id in (1, 2):
        ledger.record(OSError("gone"), **QUOTA_FIELDS, run_id=run_id)
    assert ledger.query(run_id=1, since=date(2020, 1, 1)).total == 1
    with pytest.raises(InvalidInput, match="one value"):
        ledger.query(category=["environment"])


def test_unknown_provider_suggests_closest_name(ledger):
    ledger.add_entries([create_error_line("E1", provider="claude-zai")])
    assert "nearest that it has: claude-zai." in run_cli("query", "--provider", "claud-zai", expected_status=1).stderr
    assert "nearest" not in run_cli("query", "--provider", "Claude-ZAI", "--run-id", "r1", expected_status=1).stderr


def test_limit_zero_still_prints_total(ledger):
    ledger.add_entries([create_error_line("E1"), create_error_line("E2")])
    assert run_cli("query", "--limit", "0").stdout == "Errors (newest 0 of 2)\n"
