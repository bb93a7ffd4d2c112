"""Measure diagnosis on texts that no rule was written for: python benchmarks/diagnosis.py

Each exact rule's example is diagnosed without that rule, which estimates the result for an unknown wording.
Samples of the standard library's source, which contain no error, measure false matches.
"""

import random
import sysconfig
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from error_ledger import diagnose
from error_ledger.diagnosis.rules import applicability
from error_ledger.diagnosis.rules.loader import get_candidate_rules, load_all_rules
from error_ledger.diagnosis.rules.models import RANKS, Rule

SAMPLE_LINE_COUNT = 30


def classify_without_rule(rule: Rule) -> str:
    """Return the outcome of diagnosing the example of `rule` with all other rules."""

    def get_other_rules(words: list[str], *, guessing: bool = False) -> list[Rule]:
        return [other for other in get_candidate_rules(words, guessing=guessing) if other.id != rule.id]

    with patch.object(applicability, "get_candidate_rules", get_other_rules):
        diagnosis = diagnose(rule.example or "")
        if not diagnosis.category:
            return "unrecognized"
        return f"{diagnosis.confidence} confidence, {'right' if diagnosis.category == rule.cause.category else 'wrong'}"


def sample_standard_library() -> list[str]:
    rng = random.Random(0)
    samples = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        lines = path.read_text(encoding="utf-8").splitlines()
        for start in rng.choices(range(len(lines)), k=3):
            samples.append("\n".join(lines[start : start + SAMPLE_LINE_COUNT]))
    return samples


def print_shares(title: str, outcomes: list[str]) -> None:
    print(f"{title}: {len(outcomes)}")
    for outcome, count in sorted(Counter(outcomes).items()):
        print(f"  {outcome}: {count / len(outcomes):.2f}")


def main() -> None:
    rules = [rule for rule in load_all_rules() if rule.rank >= RANKS["generic"] and rule.cause.category]
    print_shares("Examples without their rule", [classify_without_rule(rule) for rule in rules])
    diagnoses = [diagnose(sample) for sample in sample_standard_library()]
    print_shares(
        "Source samples",
        [f"{diagnosis.confidence} confidence" if diagnosis.category else "unrecognized" for diagnosis in diagnoses],
    )


if __name__ == "__main__":
    main()
