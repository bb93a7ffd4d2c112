import json
import random

import pytest

from error_ledger import InvalidInput, Ledger, NotFound
from tests.support.commands import (
    QUOTA_FIELDS,
    append_bytes,
    create_error_line,
    create_update_line,
    encode_jsonl,
    run_cli,
    run_cli_json,
)

TEXTS = ("the wombat declined to negotiate", "gateway refused the upload", "planner lost its queue", "证书链不完整")


def create_problem(ledger, what, count=2, **fields):
    """Record `count` errors, and return their problem's id."""
    error_ids = [ledger.record(what, **QUOTA_FIELDS, **fields).error_id for _ in range(count)]
    return ledger.show(error_ids[0]).problem.problem_id


def get_counts(ledger, state="all", **filters):
    return {problem.problem_id: problem.count for problem in ledger.problems(state=state, **filters).problems}


def get_state(ledger, reference):
    state = ledger.show(reference).problem.state
    assert ledger.show(reference).problem.problem_id in get_counts(ledger, state)
    return state


def test_list_sorts_filters_and_limits(ledger):
    frequent = create_problem(ledger, TEXTS[0], 3, provider="kimi")
    create_problem(ledger, TEXTS[0], 1, provider="openai", run_id="r1")
    fixed = create_problem(ledger, TEXTS[1], 1, resolution="Resend")
    recent = create_problem(ledger, TEXTS[2], 2, provider="openai")
    create_problem(ledger, TEXTS[3], 1, provisional=True, session="a")
    assert list(get_counts(ledger, "open")) == [frequent, recent]
    assert list(get_counts(ledger, sort="recent")) == [recent, fixed, frequent]
    assert get_counts(ledger, provider="openai") == {recent: 2, frequent: 1}
    assert get_counts(ledger, run_id="r1", since="1d") == {frequent: 1}
    assert get_counts(ledger, keyword="gateway") == {fixed: 1}
    listing = ledger.problems(limit=1)
    assert listing.total == 2
    assert listing.states == {"open": 2, "fixed": 1, "muted": 0}
    assert sum(listing.trends[frequent]) == 4


def test_problem_id_is_unchanged_by_earlier_and_later_errors(ledger):
    problem_id = create_problem(ledger, TEXTS[0])
    append_bytes(ledger.path, encode_jsonl(create_error_line("old", TEXTS[0], "2020-01-01T00:00:00Z")))
    assert create_problem(ledger, TEXTS[0]) == problem_id
    assert len(problem_id) <= 12


@pytest.mark.parametrize("name", [None, "merged", "second"])
def test_merge_keeps_former_ids_and_can_be_undone(ledger, name):
    problem_ids = [
        create_problem(ledger, TEXTS[0]),
        create_problem(ledger, TEXTS[1], recurrence="first"),
        create_problem(ledger, TEXTS[2], recurrence="second"),
        create_problem(ledger, "Exit code 1"),
    ]
    before = get_counts(ledger)
    result = ledger.merge_problems(problem_ids, name=name)
    assert result.problem.recurrence == (name or "first")
    assert get_counts(ledger) == {result.problem.problem_id: 8}
    assert all(entry["recurrence"] for entry in ledger.errors())
    for reference in (*problem_ids, "first", "second"):
        assert ledger.show(reference).problem.problem_id == result.problem.problem_id
    ledger.unmerge_problems(result.merged)
    assert get_counts(ledger) == before
    assert ledger.merge_problems(problem_ids).problem.count == 8


def test_merge_of_unnamed_problems_takes_a_name_from_the_title(ledger):
    problem_ids = [create_problem(ledger, what) for what in TEXTS[:2]]
    assert ledger.merge_problems(problem_ids).problem.recurrence == "the_wombat_declined_to_negotiate"


def test_unknown_problem_writes_nothing(ledger):
    problem_id = create_problem(ledger, TEXTS[0], recurrence="wombat_refusal")
    content = ledger.path.read_bytes()
    for operation in (ledger.merge_problems, ledger.mute_problems):
        with pytest.raises(NotFound, match="Did you mean wombat_refusal"):
            operation([problem_id, "wombat_refusel"])
    assert ledger.path.read_bytes() == content


def test_muted_problem_keeps_counting_until_it_is_unmuted_or_fixed(ledger):
    problem_id = create_problem(ledger, TEXTS[0])
    ledger.mute_problems(problem_id)
    create_problem(ledger, TEXTS[0])
    assert get_counts(ledger, "muted") == {problem_id: 4}
    assert get_counts(ledger, "open") == {}
    ledger.unmute_problems(problem_id)
    assert get_state(ledger, problem_id) == "open"
    assert ledger.mute_problems(problem_id, until="7d")[0].muted_until
    ledger.resolve(problem_id, "Offer a carrot")
    assert get_state(ledger, problem_id) == "fixed"


def test_mute_expires_and_unmute_follows_a_future_dated_mute(ledger):
    lines = [create_error_line(name, what) for name, what in zip("ABC", (TEXTS[0], TEXTS[1], TEXTS[1]), strict=True)]
    expired = create_update_line("A", 1, muted=True, muted_until="2020-01-01T00:00:00Z")
    append_bytes(
        ledger.path, encode_jsonl(*lines, expired, create_update_line("C", 1, "2999-01-01T00:00Z", muted=True))
    )
    assert get_state(ledger, "A") == "open"
    assert get_state(ledger, "B") == "muted"
    assert ledger.unmute_problems("B")[0].state == "open"
    with pytest.raises(InvalidInput, match="between now and"):
        ledger.mute_problems("A", until="2020-01-01")


@pytest.mark.parametrize("status", ["waived", "deferred"])
def test_waived_or_deferred_problem_is_muted(ledger, status):
    problem_id = create_problem(ledger, TEXTS[0])
    ledger.resolve(problem_id, "Harmless", resolution_status=status)
    create_problem(ledger, TEXTS[0])
    assert get_state(ledger, problem_id) == "muted"
    ledger.unmute_problems(problem_id)
    assert get_state(ledger, problem_id) == "open"


@pytest.mark.parametrize("what", [TEXTS[0], "Exit code 1"])
@pytest.mark.parametrize("fix_options", [(), ("--resolution", "Restart")])
def test_resolve_names_every_error_of_a_problem(ledger, what, fix_options):
    run_cli("resolve", create_problem(ledger, what, 3), "--recurrence", "named", *fix_options)
    assert [entry["recurrence"] for entry in ledger.errors()] == ["named"] * 3
    assert get_state(ledger, "named") == ("fixed" if fix_options else "open")


def test_generic_problem_explains_what_it_cannot_do(ledger, notices):
    problem_id = create_problem(ledger, "Exit code 1", 3)
    with pytest.raises(InvalidInput, match="unspecific"):
        ledger.resolve(problem_id, "Restart")
    ledger.amend(next(ledger.errors())["error_id"], recurrence="named")
    assert "2 other error(s)" in notices[-1]
    assert problem_id in notices[-1]


def test_retired_fix_is_withdrawn_until_it_is_reported_to_work(ledger):
    problem_id = create_problem(ledger, TEXTS[0], resolution="Offer a carrot")
    fix_id = ledger.show(problem_id).problem.fixes[0].id
    run_cli("resolve", "--fix", fix_id, "--retire")
    assert get_state(ledger, problem_id) == "open"
    assert ledger.find_known_fix(TEXTS[0]) is None
    ledger.report(problem_id, "worked", fix_id=fix_id)
    assert ledger.find_known_fix(TEXTS[0]).fixes[0].failed == 0


def test_retire_needs_a_problem_if_several_have_the_fix(ledger):
    first, second = (create_problem(ledger, what, resolution="Restart") for what in TEXTS[:2])
    with pytest.raises(InvalidInput, match="2 problems have the fix"):
        ledger.retire_fix(fix_id=ledger.show(first).problem.fixes[0].id)
    ledger.retire_fix(first)
    assert get_state(ledger, first) == "open"
    assert get_state(ledger, second) == "fixed"


def test_subcommands_accept_the_ledger_option_in_every_position(tmp_path):
    path = str(tmp_path / "other.jsonl")
    problem_id = create_problem(Ledger(path), TEXTS[0])
    assert run_cli_json("--ledger", path, "problems", "mute", problem_id)["problems"][0]["state"] == "muted"
    assert run_cli_json("problems", "--ledger", path, expected_status=1) == {"total": 0, "problems": []}
    assert run_cli_json("problems", "unmute", problem_id, "--ledger", path)["problems"][0]["state"] == "open"


def apply_random_decision(ledger, rng):
    error_id, other_id = (f"E{index}" for index in rng.sample(range(12), 2))
    problem_id = ledger.show(error_id).problem.problem_id
    name = f"name_{rng.randrange(3)}"
    decisions = [
        lambda: ledger.merge_problems([problem_id, other_id], name=rng.choice([None, name])),
        lambda: ledger.merge_problems(problem_id, name=name),
        lambda: ledger.unmerge_problems(name),
        lambda: ledger.mute_problems(problem_id),
        lambda: ledger.unmute_problems(problem_id),
        lambda: ledger.resolve(problem_id, f"Fix {rng.randrange(2)}"),
        lambda: ledger.resolve(problem_id, "Harmless", resolution_status="waived"),
        lambda: ledger.retire_fix(problem_id),
        lambda: ledger.mark_unrelated(error_id, other_id),
    ]
    try:
        rng.choice(decisions)()
    except InvalidInput, NotFound:
        return False
    return True


@pytest.mark.parametrize("seed", range(8))
def test_concurrent_decisions_converge_in_any_order(tmp_path, seed):
    rng, lines = random.Random(seed), set()
    errors = (
        create_error_line(
            f"E{index}",
            TEXTS[index % 4],
            f"2027-01-01T00:{index:02}:00Z",
            source="scan",
            provisional=index % 4 == 0,
            session="a",
        )
        for index in range(12)
    )
    base = encode_jsonl(*(line | {"session": "b"} if line["error_id"] == "E4" else line for line in errors))
    for machine in range(3):
        ledger = Ledger(tmp_path / f"machine{machine}.jsonl", notify=lambda _: None)
        ledger.path.write_bytes(base)
        applied_count = 0
        while applied_count < 5:
            applied_count += apply_random_decision(ledger, rng)
        lines.update(ledger.path.read_bytes().splitlines(keepends=True))
    results = []
    for chunk_size in (len(lines), 7, 2):
        ledger = Ledger(tmp_path / f"chunks{chunk_size}.jsonl")
        shuffled = rng.sample(sorted(lines), len(lines))
        for start in range(0, len(shuffled), chunk_size):
            append_bytes(ledger.path, b"".join(shuffled[start : start + chunk_size]))
            ledger.update_index()
        results.append(ledger.problems(state="all").as_json())
    assert results[1] == results[0]
    assert results[2] == results[0]
    assert all(json.loads(line).get("v", 1) == 1 for line in lines)
    assert not any(problem["fingerprint"].encode() in b"".join(lines) for problem in results[0]["problems"])


def test_problem_name_passed_as_an_error_id_is_reported_as_a_problem(ledger):
    ledger.record(TEXTS[1], category="environment", recurrence="upload_refused")
    fields = {"ts": "2027-01-01T00:00:00Z", "category": "environment", "signal_source": "http_hard", "source": "run"}
    ledger.add_entries([{"error_id": error_id, "what": TEXTS[1], **fields} for error_id in ("E1", "E2")])
    assert ledger.query(recurrence="upload_refused").total == 3
    content = ledger.path.read_bytes()

    with pytest.raises(NotFound, match="upload_refused is a problem"):
        ledger.mark_unrelated("upload_refused", "upload_refused")

    assert ledger.path.read_bytes() == content
