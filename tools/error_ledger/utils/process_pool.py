"""A process pool for CPU-bound jobs.

Workers are new interpreters. multiprocessing and ProcessPoolExecutor would either fork a process that may have
threads or re-run the caller's `__main__`, and neither is acceptable in a library.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from io import BytesIO
from itertools import islice
from typing import IO

# With more workers, the process that consumes the results is the bottleneck.
_MAX_WORKER_COUNT = 3
_PIPE_BYTES = 1024 * 1024
_RETAINED_BLOCK_BYTES = 16 * 1024 * 1024
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_worker; run_worker()"


def map_in_processes[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield `map(function, jobs)` in order. `function` is pickled once per worker, and must have no side effects."""
    cpu_count = os.process_cpu_count() or 1
    jobs = iter(jobs)
    if cpu_count == 1:
        yield from map(function, jobs)
        return
    _retain_freed_memory()
    with ExitStack() as stack:
        busy_workers = deque(
            _Worker(function, stack).submit_job(job) for job in islice(jobs, min(cpu_count, _MAX_WORKER_COUNT))
        )
        while busy_workers:
            worker = busy_workers.popleft()
            result = worker.get_result()
            busy_workers.extend(map(worker.submit_job, islice(jobs, 1)))
            yield result


class _Worker[Job, Result]:
    """A worker process. If it cannot start or exits, its jobs run in this process, which raises their exceptions."""

    def __init__(self, function: Callable[[Job], Result], stack: ExitStack) -> None:
        self._function = function
        self._process: subprocess.Popen[bytes] | None = None
        # -P: the working directory may be an untrusted repository whose modules would shadow imports.
        command = [sys.executable, "-P", "-c", _PROGRAM, *filter(None, sys.path)]
        with suppress(OSError):
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, pipesize=_PIPE_BYTES
            )
        stack.callback(self._stop_process)
        self._send_value(function)

    def submit_job(self, job: Job) -> _Worker[Job, Result]:
        self._job = job
        self._send_value(job)
        return self

    def get_result(self) -> Result:
        if self._process and self._process.stdout:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                result: Result = pickle.load(self._process.stdout)
                return result
        self._stop_process()
        return self._function(self._job)

    def _send_value(self, value: object) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):
                _write_pickle(value, self._process.stdin)

    def _stop_process(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


def run_worker() -> None:
    """Process jobs from stdin. The parent's exit ends the loop with EOFError."""
    gc.set_threshold(100_000)
    _retain_freed_memory()
    function = pickle.load(sys.stdin.buffer)
    while True:
        _write_pickle(function(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def _retain_freed_memory() -> None:
    """Avoid page faults for each job's buffers. glibc retains freed memory up to twice its largest freed block."""
    bytes(_RETAINED_BLOCK_BYTES)


def _write_pickle(value: object, pipe: IO[bytes]) -> None:
    # Pickle into a buffer first, so that the reader never waits for it. Jobs have no cycles, so no memo is needed.
    pickler = pickle.Pickler(data := BytesIO())
    pickler.fast = True
    pickler.dump(value)
    pipe.write(data.getbuffer())
    pipe.flush()
