"""Measure how accurately the fingerprint groups labelled system logs: python benchmarks/loghub.py DIRECTORY

DIRECTORY is a checkout of https://github.com/logpai/loghub, whose authors labelled each line with its template.
Every `*_structured.csv` under it is read. The data is not part of this project.
"""

import argparse
import csv
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

from error_ledger.fingerprint.digest import compute_fingerprint


def score_grouping(lines: list[tuple[str, str]]) -> tuple[float, float]:
    """Return the grouping accuracy and the fraction of wrongly merged lines, given (text, label) pairs.

    A line is accurate if its group contains exactly the lines with its label. It is wrongly merged if its group
    contains a line with another label.
    """
    label_counts = Counter(label for _, label in lines)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, label in lines:
        groups[compute_fingerprint(text).id][label] += 1
    pure_groups = [next(iter(labels.items())) for labels in groups.values() if len(labels) == 1]
    accurate_count = sum(count for label, count in pure_groups if count == label_counts[label])
    return accurate_count / len(lines), 1 - sum(count for _, count in pure_groups) / len(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    files = sorted(parser.parse_args().directory.rglob("*_structured.csv"))
    if not files:
        parser.error("directory contains no *_structured.csv file")
    print(f"{'log':<14}{'lines':>7}{'accuracy':>10}{'wrongly merged':>16}")
    scores = []
    for path in files:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = [(row["Content"], row["EventId"]) for row in csv.DictReader(file)]
        scores.append(score_grouping(lines))
        print(f"{path.name.partition('_')[0]:<14}{len(lines):>7}{scores[-1][0]:>10.3f}{scores[-1][1]:>16.3f}")
    accuracies, merged_fractions = zip(*scores, strict=True)
    print(f"{'mean':<21}{mean(accuracies):>10.3f}{mean(merged_fractions):>16.3f}")


if __name__ == "__main__":
    main()
