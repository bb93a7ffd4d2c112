"""Measure how often recall returns the correct fix: python benchmarks/recall.py [--misses]

Each trial stores one message for each of 75% of the problems in recall_cases.toml, then queries with all the other
messages and with the questions. The cases are model-labelled.
"""

import argparse
import random
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from error_ledger import Ledger

TRIAL_COUNT = 10
STORED_FRACTION = 0.75


class Case(NamedTuple):
    name: str
    fix: str
    questions: list[str]
    texts: list[str]


class Outcome(NamedTuple):
    metric: str
    is_met: bool
    text: str


def load_cases() -> list[Case]:
    tables = tomllib.loads(Path(__file__).with_name("recall_cases.toml").read_text(encoding="utf-8"))
    return [Case(name, **table) for name, table in tables.items()]


def run_trial(cases: list[Case], seed: int, directory: Path) -> Iterator[Outcome]:
    rng = random.Random(seed)
    stored_texts = {case.name: rng.choice(case.texts) for case in cases if rng.random() < STORED_FRACTION}
    ledger = Ledger(directory / f"{seed}.jsonl")
    for index, case in enumerate(cases):
        if case.name in stored_texts:
            # `recurrence` is searchable, so it must not contain the case's name.
            ledger.record(
                what=stored_texts[case.name], category="tool_failure", resolution=case.fix, recurrence=f"p{index}"
            )
    for case in cases:
        for text in case.texts:
            if text != stored_texts.get(case.name):
                yield from evaluate_query(ledger, text, case.fix, is_stored=case.name in stored_texts)
        for question in case.questions if case.name in stored_texts else ():
            fixes = [match.fix for match in ledger.recall(question, limit=3)]
            yield Outcome(
                "question, English" if question.isascii() else "question, Chinese", case.fix in fixes, question
            )


def evaluate_query(ledger: Ledger, text: str, fix: str, *, is_stored: bool) -> Iterator[Outcome]:
    matches = ledger.recall(text, limit=3)
    is_correct = [match.fix == fix for match in matches]
    is_confident = bool(matches) and matches[0].verdict == "same"
    yield Outcome("wrong", is_confident and not is_correct[0], text)
    if is_stored:
        yield Outcome("found", is_confident and is_correct[0], text)
        yield Outcome("first", any(is_correct[:1]), text)
        yield Outcome("top3", any(is_correct), text)
    else:
        yield Outcome("quiet", not matches, text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--misses", action="store_true", help="list the query text of each miss")
    arguments = parser.parse_args()
    cases = load_cases()
    with tempfile.TemporaryDirectory() as directory:
        outcomes = [outcome for seed in range(TRIAL_COUNT) for outcome in run_trial(cases, seed, Path(directory))]
    if arguments.misses:
        for metric, _, text in sorted(
            {outcome for outcome in outcomes if outcome.is_met == (outcome.metric == "wrong")}
        ):
            print(f"{metric:<18}{text[-100:]!r}")
    print(f"{len(cases)} problems, {sum(len(case.texts) for case in cases)} messages, {TRIAL_COUNT} trials")
    met_counts = Counter(outcome.metric for outcome in outcomes if outcome.is_met)
    for metric, total in sorted(Counter(outcome.metric for outcome in outcomes).items()):
        print(f"{metric:<18}{met_counts[metric] / total:6.3f} of {total}")


if __name__ == "__main__":
    main()
