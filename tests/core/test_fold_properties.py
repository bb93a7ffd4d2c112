import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from error_ledger import Ledger
from error_ledger.core.fold import fold_lines, resolve_alias_lines
from error_ledger.core.jsonl import parse_line
from error_ledger.core.validation import build_json_schema, explain_violations, is_valid_line
from error_ledger.fingerprint.digest import compute_fingerprint
from error_ledger.schema import LINE_SCHEMAS
from tests.support.commands import ROOT, append_bytes, create_error_line, create_update_line, encode_jsonl

property_settings = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
sampled_from = st.sampled_from
ids = sampled_from(["E1", "E2", "E3", "E4", "ERR-K-1", "ERR-K-2"])
times = sampled_from([f"2027-01-0{day}T00:00:00Z" for day in (1, 2, 3)])
names = sampled_from(["red", "green", "blue"])
fixes = sampled_from(["restart", "reinstall", "wait"])
ERROR_TEXTS = ["gateway refused the upload", "worker lost its lease", "Exit code 1"]
changes = {
    "recurrence": names,
    "provider": sampled_from(["glm", "kimi"]),
    "resolution": fixes,
    "what": sampled_from(ERROR_TEXTS),
}
errors = st.builds(
    lambda error_id, ts, fields: create_error_line(error_id, ts=ts, **fields),
    ids,
    times,
    st.fixed_dictionaries(
        {"what": sampled_from(ERROR_TEXTS)}, optional={name: changes[name] for name in list(changes)[:3]}
    ),
)
update_fields = st.one_of(
    st.fixed_dictionaries(
        {}, optional=changes | {"resolution_status": sampled_from(["resolved", "waived", "unresolved"])}
    ),
    st.fixed_dictionaries({"outcome": sampled_from(["worked", "failed"]), "fix": fixes}),
    sampled_from(
        [{"retracted": True}, {"retracted": False}, {"recurrence": None}, {"correction": True, "resolution": "wait"}]
    ),
)
updates = st.builds(
    lambda error_id, seq, ts, fields: create_update_line(error_id, seq, ts, **fields),
    ids,
    st.integers(1, 3),
    times,
    update_fields,
)
aliases = st.fixed_dictionaries({"kind": st.just("alias"), "ts": times, "old": names, "new": names})
purges = st.fixed_dictionaries({"kind": st.just("purge"), "ts": times, "error_id": st.just("E4")})
ledgers = st.lists(
    st.one_of(errors, updates, errors.map(dict), updates.map(dict), aliases, purges), min_size=8, max_size=30
)


def fold_all_errors(lines):
    by_id = defaultdict(list)
    for line in lines:
        if line.get("kind") != "alias":
            by_id[line["error_id"]].append(line)
    return [folded for error_id in sorted(by_id) for folded in fold_lines(by_id[error_id])]


@property_settings
@given(ledgers, st.randoms(use_true_random=False))
def test_fold_ignores_line_order_and_duplicates(lines, rng):
    shuffled_lines = [dict(line) for line in lines + rng.choices(lines, k=10)]
    rng.shuffle(shuffled_lines)
    assert fold_all_errors(shuffled_lines) == fold_all_errors(lines)


def test_field_precedence_is_seq_then_timestamp_then_line_id():
    lines = [
        create_error_line("E1"),
        create_update_line("E1", 1, "2027-01-09T00:00:00Z", line_id="Z", model="low seq", domain="untouched later"),
        create_update_line("E1", 2, "2027-01-02T00:00:00Z", line_id="Y", model="early", task_id="early"),
        create_update_line("E1", 2, "2027-01-03T00:00:00Z", line_id="B", model="winner"),
        create_update_line("E1", 2, "2027-01-03T00:00:00Z", line_id="A", model="low id", task_id="late"),
    ]
    (folded,) = fold_lines(lines)
    assert folded.entry["model"] == "winner"
    assert folded.entry["domain"] == "untouched later"
    assert folded.entry["task_id"] == "late"
    assert folded.next_seq == 3


def summarize_without_index(lines):
    """Return the entries, and each problem's count, providers, fixes and dead ends, computed without the index."""
    active_errors = [folded for folded in fold_all_errors(lines) if not folded.retracted]
    merged = resolve_alias_lines(line for line in lines if line.get("kind") == "alias")

    def get_recurrence(entry):
        return merged.get(entry.get("recurrence"), entry.get("recurrence"))

    problems = defaultdict(list)
    for folded in active_errors:
        what = folded.entry["what"]
        named = {get_recurrence(other.entry) for other in active_errors if other.entry["what"] == what} - {None}
        joined = named.pop() if len(named) == 1 and not compute_fingerprint(what).generic else what
        is_isolated = folded.fix_attempts and compute_fingerprint(what).generic
        problems[get_recurrence(folded.entry) or (folded.entry["error_id"] if is_isolated else joined)].append(folded)
    summaries = {}
    for key, members in problems.items():
        outcomes = defaultdict(list)
        for attempt in sorted(
            (attempt for member in members for attempt in member.fix_attempts),
            key=lambda attempt: (attempt.timestamp, attempt.worked),
        ):
            outcomes[attempt.text].append(attempt.worked)
        summaries[key] = (
            len(members),
            Counter(member.entry["provider"] for member in members if "provider" in member.entry),
            {text: (sum(results), results.count(False)) for text, results in outcomes.items() if any(results[-2:])},
            {text for text, results in outcomes.items() if not any(results[-2:])},
        )
    return sorted(json.dumps(folded.entry, sort_keys=True) for folded in active_errors), summaries


def summarize_from_index(ledger):
    result = ledger.query(limit=100)
    assert result.total == len(result.errors)
    return sorted(json.dumps(entry, sort_keys=True) for entry in result.errors), {
        problem.recurrence
        or problem.latest["error_id" if problem.generic and (problem.fixes or problem.dead_ends) else "what"]: (
            problem.count,
            problem.providers,
            {fix.text: (fix.worked, fix.failed) for fix in problem.fixes},
            set(problem.dead_ends),
        )
        for problem in result.problems
    }


@property_settings
@given(ledgers, st.integers(1, 5))
def test_incremental_index_equals_direct_fold_at_every_step(lines, step):
    with tempfile.TemporaryDirectory() as directory:
        ledger = Ledger(Path(directory) / "errors.jsonl")
        for end in range(step, len(lines) + step, step):
            append_bytes(ledger.path, encode_jsonl(*lines[end - step : end]))
            indexed_entries, indexed_problems = summarize_from_index(ledger)
            expected_entries, expected_problems = summarize_without_index(lines[:end])
            assert indexed_entries == expected_entries
            assert indexed_problems == expected_problems
        incremental_results = [ledger.query(text, limit=100).as_json() for text in (None, *ERROR_TEXTS[:2])]
        ledger.store.index.delete_files()
        assert [ledger.query(text, limit=100).as_json() for text in (None, *ERROR_TEXTS[:2])] == incremental_results
        matching_entries = [entry for entry in ledger.errors() if "re" in f"{entry['what']} {entry.get('resolution')}"]
        assert all(entry in list(ledger.errors(keyword="RE")) for entry in matching_entries)


values = st.one_of(
    sampled_from(
        [None, True, 0, 1, 2, 1.0, 1.5, "", "x", "silent", "worked", "error", "2027-01-02", [], [""], ["x"], [1], {}]
    )
)
field_names = sampled_from(sorted({name for line_schema in LINE_SCHEMAS.values() for name in line_schema.fields}))


@settings(property_settings, max_examples=600)
@given(st.one_of(errors, updates, aliases, purges), st.dictionaries(field_names, values, max_size=2), field_names)
def test_the_fast_check_agrees_with_the_json_schema(line, replaced, dropped):
    line = {name: value for name, value in (line | replaced).items() if name != dropped}
    assert is_valid_line(line) == (explain_violations(line) == [])
    parsed = parse_line(encode_jsonl(line))
    if isinstance(parsed, dict) and parsed.get("kind") != "alias":
        fold_lines([parsed, create_error_line(parsed["error_id"])])


def test_published_schemas_are_current():
    for kind in LINE_SCHEMAS:
        Draft202012Validator.check_schema(build_json_schema(kind))
        assert json.loads((ROOT / "schema" / f"{kind}.schema.json").read_text()) == build_json_schema(kind), (
            "run make docs"
        )


def test_every_written_line_matches_its_schema(ledger):
    error_id = ledger.record("HTTP 429: rate limit, try again in 20s", recurrence="a", resolution="wait").error_id
    ledger.report(error_id, "failed")
    ledger.amend(error_id, clear=["resolution"], retracted=False)
    ledger.merge_recurrence("a", "b")
    ledger.purge(ledger.record("No space left on device").error_id)
    lines = [json.loads(line) for line in ledger.path.read_text().splitlines()]
    assert {line["kind"] for line in lines} == set(LINE_SCHEMAS)
    assert [explain_violations(line) for line in lines] == [[]] * 5
