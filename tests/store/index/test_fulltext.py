"""The full-text index finds stored messages, and stays equal to a rebuilt one."""

import os
import random

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from benchmarks.recall import load_cases
from error_ledger import Ledger
from error_ledger.operations import recall as recall_module
from error_ledger.store.index.fulltext import compute_fulltext_version

ARBITRARY_TEXT = st.text(min_size=1) | st.text("ab1:/\\.@#=([]) \n-_&^~+*\"'余额é²u0\x00\x1b", min_size=1)


def get_recall_results(ledger, texts):
    return [[(match.key, match.verdict, match.reason) for match in ledger.recall(text, limit=10)] for text in texts]


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(text=ARBITRARY_TEXT.filter(str.strip))
@example(text='AND OR NOT NEAR( "pre-commit" a/b foo.py don\'t KeyError: x *')
def test_any_stored_message_is_found_by_its_exact_text(ledger, record_error, text):
    record_error(text, text)
    problem = ledger.query(limit=1).problems[0].key
    assert problem in [match.key for match in ledger.recall(text, limit=10)]
    ledger.recall(text + " and more")


@pytest.mark.parametrize("seed", range(3))
def test_incrementally_updated_index_equals_a_rebuilt_index(ledger, record_error, seed):
    rng, cases, ids = random.Random(seed), load_cases(), []
    for _ in range(60):
        case = rng.choice(cases[:15])
        ids.append(
            record_error(rng.choice(case.texts), rng.choice([case.fix, None]), recurrence=rng.choice([case.name, None]))
        )
        target_id, random_value = rng.choice(ids), rng.random()
        if random_value < 0.2:
            ledger.resolve(target_id, resolution=rng.choice(cases).fix)
        elif random_value < 0.3:
            ledger.amend(target_id, recurrence=case.name, root_cause=rng.choice(cases).fix)
        elif random_value < 0.4 and len(ids) > 1:
            ledger.amend(target_id, retracted=True)
            ids.remove(target_id)
        ledger.recall("update the index")
    texts = [text for case in cases[:20] for text in (*case.texts, *case.questions, case.fix)]
    incremental_results = get_recall_results(ledger, texts)
    os.remove(f"{ledger.path}.index.sqlite")
    assert any(incremental_results)
    assert get_recall_results(Ledger(ledger.path), texts) == incremental_results


def test_fulltext_version_changes_when_a_rule_edit_keeps_the_file_size(tmp_path):
    for name, rule in (("original", "action: wait"), ("copy", "action: wait"), ("edited", "action: stop")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "provider.rules").write_text(rule)
    version = compute_fulltext_version(str(tmp_path / "original"))
    assert compute_fulltext_version(str(tmp_path / "copy")) == version
    assert compute_fulltext_version(str(tmp_path / "edited")) != version


def test_retracted_error_is_not_found(ledger, record_error):
    error_id = record_error("shard 9 is sealed")
    assert ledger.recall("sealed shard")
    ledger.amend(error_id, retracted=True)
    assert ledger.recall("sealed shard") == []


def test_a_fix_added_later_is_searched(ledger, record_error):
    error_id = record_error("shard 9 is sealed", None)
    assert ledger.recall("shardctl") == []
    ledger.resolve(error_id, resolution="Rotate with shardctl")
    assert ledger.recall("shardctl")[0].fix == "Rotate with shardctl"


def test_messages_beyond_a_problems_sample_are_found(ledger, record_error):
    messages = [f"probe {first}{second}x is unwell" for first in "ghijkl" for second in "mnopqr"]
    for message in messages:
        record_error(message, recurrence="probes")
    assert {ledger.recall(message)[0].verdict for message in messages} == {"same"}


def test_terms_above_the_posting_limit_still_find_problems(ledger, record_error, monkeypatch):
    monkeypatch.setattr(recall_module, "_MAX_POSTING_COUNT", 2)
    for name in ("red", "green", "blue", "black"):
        record_error(f"{name} shard is sealed")
    assert len(ledger.recall("sealed shard")) == 3
