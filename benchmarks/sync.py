"""Check that the cost of `sync` depends on the number of new lines, not on the ledger's size.

    python -m benchmarks.sync 1000 1000000
    python -m benchmarks.sync --remote git small.jsonl large.jsonl

Each ledger, given as a size or a file, is pushed to an empty remote and pulled into an empty ledger. Each round then
pushes and pulls 10 new lines. Times cover the whole command. Memory is the peak of its largest process, including
git. Both remotes are on this machine.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import orjson

from error_ledger import Ledger
from tests.support.postgres_server import PostgresServer

NEW_LINE_COUNT = 10
MAX_RATIO = 2
MAX_MEGABYTES = 300


class LedgerPair:
    """A sending ledger, a receiving ledger and their remote."""

    def __init__(self, source, directory, remote):
        self.directory, self.remote = directory, remote
        self.sender, self.receiver = directory / "sender" / "errors.jsonl", directory / "receiver" / "errors.jsonl"
        self.sender.parent.mkdir(parents=True)
        shutil.copyfile(source, self.sender)
        self.push_times, self.pull_times = [], []

    def run_sync(self, ledger):
        """Return the JSON result, the elapsed seconds and the peak megabytes of one `sync` command."""
        command = [sys.executable, "-m", "error_ledger", "sync", self.remote, "--json", "--ledger", str(ledger)]
        environment = os.environ | {"HOME": str(self.directory), "XDG_DATA_HOME": str(self.directory / "data")}
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, cwd=self.directory) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"sync failed with wait status {status}")
        return (
            orjson.loads(output),
            time.perf_counter() - start_time,
            usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
        )

    def measure_first_transfer(self):
        pushed, push_seconds, push_peak = self.run_sync(self.sender)
        pulled, pull_seconds, pull_peak = self.run_sync(self.receiver)
        assert pushed["pushed"] == pulled["pulled"] > 0
        self.line_count, self.peak_megabytes = pushed["pushed"], max(push_peak, pull_peak)
        self.first_transfer_summary = (
            f"first push {push_seconds:.1f} s, {push_peak:.0f} MB; pull {pull_seconds:.1f} s, {pull_peak:.0f} MB"
        )

    def measure_incremental_transfer(self):
        for number in range(NEW_LINE_COUNT):
            Ledger(self.sender).record(what=f"stalled at {number}", category="orchestration", signal_source="silent")
        for ledger, count_key, times in (
            (self.sender, "pushed", self.push_times),
            (self.receiver, "pulled", self.pull_times),
        ):
            result, seconds, _ = self.run_sync(ledger)
            assert result[count_key] == NEW_LINE_COUNT
            times.append(seconds)


def measure_remote(kind, sources, directory, rounds):
    with ExitStack() as stack:
        server = stack.enter_context(closing(PostgresServer(durable=True))) if kind == "postgres" else None
        pairs = []
        for number, source in enumerate(sources):
            remote = server.create_database() if server else str(directory / f"{number}.git")
            if not server:
                subprocess.run(["git", "init", "--quiet", "--bare", remote], check=True)
            pairs.append(LedgerPair(source, directory / str(number), remote))
            pairs[-1].measure_first_transfer()
        for _ in range(rounds):
            for pair in pairs:
                pair.measure_incremental_transfer()
    are_targets_met = True
    for pair in pairs:
        push, pull = median(pair.push_times), median(pair.pull_times)
        ratios = push / median(pairs[0].push_times), pull / median(pairs[0].pull_times)
        print(
            f"{kind}, {pair.line_count:,} lines: {pair.first_transfer_summary}. {NEW_LINE_COUNT} new lines:"
            f" push {push * 1000:.0f} ms (x{ratios[0]:.2f}), pull {pull * 1000:.0f} ms (x{ratios[1]:.2f})",
            flush=True,
        )
        are_targets_met &= max(ratios) <= MAX_RATIO and pair.peak_megabytes < MAX_MEGABYTES
    return are_targets_met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ledgers", nargs="*", default=["1000", "1000000"], help="sizes or files, the smallest first")
    parser.add_argument("--remote", choices=["git", "postgres"], action="append", help="default: both")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    are_targets_met = True
    with tempfile.TemporaryDirectory() as source_directory:
        sources = [
            Path(source_directory, f"{name}.jsonl") if name.isdigit() else Path(name) for name in options.ledgers
        ]
        for name, source in zip(options.ledgers, sources, strict=True):
            if name.isdigit():
                # A child inherits its parent's peak memory, so generate the ledger in a subprocess.
                subprocess.run([sys.executable, "-m", "benchmarks.ledgers", source, name], check=True)
        for kind in options.remote or ["git", "postgres"]:
            with tempfile.TemporaryDirectory() as directory:
                are_targets_met &= measure_remote(kind, sources, Path(directory), options.rounds)
    sys.exit(0 if are_targets_met else f"Missed the target: ratio <= {MAX_RATIO}, memory < {MAX_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
