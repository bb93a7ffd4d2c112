"""Time `scan` on a directory: python -m benchmarks.scan DIRECTORY [BASELINE_EXECUTABLE]"""

import resource
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.timing import Case, Timing, time_case

ROUND_COUNT = 5
MAX_CPU_RATIO = 2
MAX_PEAK_MB = 200


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_scan(executable: str, directory: str) -> Timing:
    """Return the CPU time of a scan into an empty ledger, workers included, and the largest process's memory."""
    with tempfile.TemporaryDirectory() as ledger_directory:
        command = [executable, "scan", directory, "--ledger", ledger_directory]
        start = get_child_cpu_seconds()
        timing = time_case(Case(executable, command, expected_output="Added"))
        return timing._replace(seconds=get_child_cpu_seconds() - start)


def main(directory: str, *baseline: str) -> int:
    executables = [str(Path(sys.executable).with_name("error-ledger")), *baseline]
    rounds = [[time_scan(executable, directory) for executable in executables] for _ in range(ROUND_COUNT)]
    timings = [
        Timing(median(run.seconds for run in runs), max(run.peak_mb for run in runs))
        for runs in zip(*rounds, strict=True)
    ]
    for executable, timing in zip(executables, timings, strict=True):
        print(f"{executable}: {timing.seconds:.2f} s of CPU time, {timing.peak_mb:.0f} MB")
    ratio = timings[0].seconds / timings[-1].seconds
    if baseline:
        print(f"{ratio:.2f} times the baseline's CPU time (limit {MAX_CPU_RATIO})")
    return int(ratio > MAX_CPU_RATIO or timings[0].peak_mb >= MAX_PEAK_MB)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
