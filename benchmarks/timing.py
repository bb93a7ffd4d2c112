"""Time whole processes. Cases are interleaved, so that changes in machine load affect all of them equally."""

import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import NamedTuple


class Case(NamedTuple):
    name: str
    command: list[str]
    # The name of the case that this one is compared with, and the maximum acceptable ratio to it.
    baseline: str | None = None
    max_ratio: float | None = None
    stdin: Callable[[], bytes] = bytes
    setup: Callable[[], object] = object
    # Text that the output must contain, so that a fast failure is not reported as a fast run.
    expected_output: str = ""


class Timing(NamedTuple):
    seconds: float
    # The peak memory of the largest single process, or 0 if it was not measured.
    peak_mb: float = 0


def time_case(case: Case) -> Timing:
    case.setup()
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
        stdin.write(case.stdin())
        stdin.seek(0)
        start = time.perf_counter()
        process = subprocess.Popen(case.command, stdin=stdin, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        output_text = output.read(100_000).decode(errors="replace")
    if process.returncode not in (0, 1) or case.expected_output not in output_text:
        raise SystemExit(f"{case.name} exited {process.returncode} and printed: {output_text[:2000]}")
    return Timing(seconds, usage.ru_maxrss / 1024)


def time_interleaved_cases(cases: list[Case], rounds: int) -> dict[str, Timing]:
    """Return each case's median time and peak memory. A case may be listed several times.

    If `rounds` > 1, an extra warm-up round is discarded.
    """
    for case in cases if rounds > 1 else []:
        time_case(case)
    runs_by_name = defaultdict(list)
    for case in cases * rounds:
        runs_by_name[case.name].append(time_case(case))
    return {
        name: Timing(median(run.seconds for run in runs), max(run.peak_mb for run in runs))
        for name, runs in runs_by_name.items()
    }


def print_rows(cases: list[Case], timings: dict[str, Timing], *, show_targets: bool = True) -> None:
    for case in {case.name: case for case in cases}.values():
        seconds, peak_mb = timings[case.name]
        ratio = seconds / timings[case.baseline].seconds if case.baseline else None
        ratio_text = f"{ratio:.3g} × {case.baseline}" if ratio else ""
        max_ratio = case.max_ratio if show_targets else None
        verdict = f"{max_ratio:g}{'' if ratio <= max_ratio else ' MISSED'}" if ratio and max_ratio else ""
        memory = f"{peak_mb:.0f}" if peak_mb else ""
        print(f"| {case.name} | {seconds * 1000:,.1f} | {memory} | {ratio_text} | {verdict} |", flush=True)
