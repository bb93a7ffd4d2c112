"""Measure the latency of recall on a ledger: python -m benchmarks.recall_speed LEDGER

Builds the ledger's index if it is missing. Times are this process's CPU time, so other load on the machine has
little effect.
"""

import argparse
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median, quantiles

import orjson

from benchmarks.recall import load_cases
from error_ledger import Ledger
from error_ledger.fingerprint.digest import compute_fingerprint


def measure_cpu_milliseconds(function: Callable[[str], object], text: str) -> float:
    start = time.process_time()
    function(text)
    return 1000 * (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    path = parser.parse_args().ledger
    with path.open("rb") as file:
        stored_texts = [entry["what"] for entry in map(orjson.loads, islice(file, 100_000)) if "what" in entry]
    cases = load_cases()

    start = time.process_time()
    for text in stored_texts:
        compute_fingerprint(text)
    mean_micros = 1e6 * (time.process_time() - start) / len(stored_texts)
    print(f"{'fingerprint':<24}{mean_micros:8.1f} µs, mean of {len(stored_texts):,}")

    ledger = Ledger(path)
    ledger.recall("warm up")
    log = "".join(f"{number} compiled src/part_{number}.ts in {number % 97}ms\n" for number in range(25_000))
    for name, texts in {
        "stored message": stored_texts[:: max(len(stored_texts) // 200, 1)],
        "other message": [text for case in cases for text in case.texts],
        "question": [question for case in cases for question in case.questions],
        "1 MB log": [log + text for text in (stored_texts * 5)[:5]],
    }.items():
        times = [measure_cpu_milliseconds(ledger.recall, text) for text in texts]
        percentile_95 = quantiles(times * 2, n=20, method="inclusive")[-1]
        print(f"{name:<24}{median(times):8.1f} ms median, {percentile_95:.1f} ms at the 95th percentile")


if __name__ == "__main__":
    main()
