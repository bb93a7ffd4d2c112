import json

import pytest

from error_ledger import InvalidInput
from tests.support.commands import (
    QUOTA_FIELDS,
    append_bytes,
    create_error_line,
    create_update_line,
    encode_jsonl,
    run_cli,
    run_cli_json,
)

NAME = "glm_quota_limit"
STORED = 'API Error: 429 {"error":{"code":"1308","message":"Usage limit reached for 5 hour"}}'
REWORDED = (
    'openai.RateLimitError: Error code: 429 - {"error":{"code":"1308","message":"Usage limit reached for 5 hour"}}'
)


def capture_error(ledger, error_id, what=REWORDED, source="hook"):
    ledger.add_entries(
        [{"error_id": error_id, "ts": "2027-01-01T00:00Z", "what": what, "source": source, **QUOTA_FIELDS}]
    )


def record_error(ledger, what=STORED, **fields):
    return ledger.record(what, **QUOTA_FIELDS, **fields).error_id


def get_link(ledger, error_id):
    entry = ledger.show(error_id).entry
    return {name: entry[name] for name in ("recurrence", "linked_by") if name in entry}


LINK = {"recurrence": NAME, "linked_by": "recall"}


@pytest.mark.parametrize("source", ["hook", "run", "scan"])
@pytest.mark.parametrize("what", [STORED, REWORDED])
def test_captured_error_joins_the_named_problem_once(ledger, source, what):
    record_error(ledger, recurrence=NAME)
    for _ in range(2):
        capture_error(ledger, "ERR-K-A", what, source)
    assert get_link(ledger, "ERR-K-A") == LINK
    assert ledger.query(recurrence=NAME).total == 2
    assert len(ledger.path.read_text().splitlines()) == 2


NAMING_METHODS = {
    "record": lambda ledger: record_error(ledger, recurrence=NAME),
    "amend": lambda ledger: ledger.amend(record_error(ledger), recurrence=NAME),
    "resolve": lambda ledger: ledger.resolve(record_error(ledger), "Switch provider", recurrence=NAME),
    "merge": lambda ledger: ledger.merge_problems(record_error(ledger), name=NAME),
}


@pytest.mark.parametrize("other_count", [0, 40])
@pytest.mark.parametrize("method", NAMING_METHODS)
def test_naming_links_errors_that_were_captured_earlier(ledger, method, other_count):
    for index in range(other_count):
        capture_error(
            ledger,
            f"other-{index}",
            f"ModuleNotFoundError: No module named 'pkg{chr(97 + index % 26)}{'x' * (index // 26)}'",
        )
    capture_error(ledger, "A")
    capture_error(ledger, "B", STORED)
    NAMING_METHODS[method](ledger)
    assert get_link(ledger, "A") == LINK
    # A merge names each error of its problem directly.
    assert get_link(ledger, "B") == ({"recurrence": NAME} if method == "merge" else LINK)
    assert ledger.query(recurrence=NAME).total == 3


def test_similar_and_generic_errors_do_not_join(ledger):
    record_error(ledger, "ModuleNotFoundError: No module named 'yaml'", recurrence="no_yaml")
    record_error(ledger, "Exit code 1", recurrence="crash")
    capture_error(ledger, "A", "ModuleNotFoundError: No module named 'numpy'")
    capture_error(ledger, "B", "Exit code 1")
    assert get_link(ledger, "A") == {}
    assert get_link(ledger, "B") == {}


@pytest.mark.parametrize("is_name_in_file", [False, True])
def test_imported_rows_join_once(ledger, tmp_path, is_name_in_file):
    rows = [{"what": REWORDED, "ts": f"2027-01-0{day}", "recurrence": ""} for day in (1, 2)]
    if is_name_in_file:
        rows.append({"what": STORED, "ts": "2027-01-03", "recurrence": NAME})
    else:
        record_error(ledger, recurrence=NAME)
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    run_cli("import", "rows.json")
    content = ledger.path.read_bytes()
    run_cli("import", "rows.json")
    assert ledger.path.read_bytes() == content
    assert [entry.get("linked_by") for entry in ledger.errors(recurrence=NAME)] == ["recall", "recall", None]


def test_run_links_the_error_that_it_records(ledger):
    record_error(ledger, recurrence=NAME, resolution="Switch provider")
    run_cli("run", "--", "sh", "-c", 'echo "$0" >&2; exit 1', REWORDED, expected_status=1)
    assert run_cli_json("query", "--recurrence", NAME)["total"] == 2


def test_unrelated_unlinks_the_text_until_it_is_linked_explicitly(ledger):
    record_error(ledger, recurrence=NAME, resolution="Switch provider")
    capture_error(ledger, "A")
    capture_error(ledger, "B")
    run_cli("resolve", "A", "--unrelated", NAME)
    capture_error(ledger, "C")
    ledger.merge_problems(NAME, name="renamed")
    assert [get_link(ledger, error_id) for error_id in "ABC"] == [{}, {}, {}]
    assert ledger.query(recurrence=NAME).total == 1
    assert ledger.find_known_fix(REWORDED) is None
    assert ledger.find_known_fix(STORED).recurrence == "renamed"
    ledger.amend("A", recurrence="renamed")
    assert ledger.query(recurrence=NAME).total == 4


@pytest.mark.parametrize("recurrence", [NAME, None])
def test_unrelated_separates_errors_that_have_one_fingerprint(ledger, recurrence):
    first_text, second_text = (f"upload {number} was refused by the gateway" for number in (123456, 654321))
    first_id = record_error(ledger, first_text, recurrence=recurrence, resolution="Resend")
    capture_error(ledger, "A", second_text)
    assert ledger.show("A").problem.count == 2
    ledger.mark_unrelated("A", ledger.show(first_id).problem.problem_id)
    assert ledger.show("A").problem.count == 1
    assert ledger.find_known_fix(second_text) is None
    assert ledger.find_known_fix(first_text).fix == "Resend"


def test_unrelated_cites_an_unnamed_problem_by_an_error_id(ledger):
    fixed_id = record_error(ledger, resolution="Switch provider")
    capture_error(ledger, "A")
    result = ledger.mark_unrelated("A", ledger.find_known_fix(REWORDED).problem_id)
    assert result.update["unrelated"] == [fixed_id]
    assert ledger.find_known_fix(REWORDED) is None


def test_unrelated_rejects_the_only_error_of_a_problem(ledger):
    with pytest.raises(InvalidInput, match="only error"):
        ledger.mark_unrelated(record_error(ledger, recurrence=NAME), NAME)


@pytest.mark.parametrize(
    ("fields", "changes"),
    [({}, {"recurrence": NAME}), ({"recurrence": NAME}, {"retracted": True})],
    ids=["joins", "leaves"],
)
def test_unrelated_decision_follows_the_error_that_it_refers_to(ledger, fields, changes):
    lines = [
        create_error_line("E1", STORED, recurrence=NAME),
        create_error_line("E2", STORED),
        create_error_line("E3", "No module named 'yaml'", **fields),
        create_update_line("E2", 1, unrelated=["E3"]),
        create_update_line("E3", 1, **changes),
    ]
    for line in lines:
        append_bytes(ledger.path, encode_jsonl(line))
        incremental_result = ledger.query(recurrence=NAME)
    ledger.store.index.delete_files()
    assert ledger.query(recurrence=NAME).as_json() == incremental_result.as_json()
    assert incremental_result.total == 2


def test_mutually_unrelated_errors_stay_out_of_the_problem_after_each_update(ledger):
    texts = [STORED, "No module named 'yaml'"]
    lines = [create_error_line(f"N{index}", text, recurrence=NAME) for index, text in enumerate(texts)]
    lines += [create_error_line(f"E{index}", text) for index, text in enumerate(texts)]
    lines += [create_update_line("E0", 1, unrelated=["E1"]), create_update_line("E1", 1, unrelated=["E0"])]
    append_bytes(ledger.path, encode_jsonl(*lines))
    for index in range(3):
        append_bytes(ledger.path, encode_jsonl(create_error_line(f"X{index}")))
        assert ledger.query(recurrence=NAME).total == 2
