"""Time `track_call`: python -m benchmarks.tracking [LEDGER_SIZE...]"""

import asyncio
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

from benchmarks.ledgers import generate_ledger
from error_ledger import Ledger

CALL_COUNT = 2000
THREAD_COUNT = 32
ERROR_TEXT = "429 usage limit reached, try again in 3 hours"
RESPONSE = {"model": "glm-5", "choices": [{"finish_reason": "stop", "message": {"content": "Done"}}]}


def time_successful_call(ledger: Ledger) -> float:
    start_time = time.perf_counter()
    with ledger.track_call(provider="glm", model="glm-5") as call:
        call.check_response(RESPONSE)
    return time.perf_counter() - start_time


def time_failed_call(ledger: Ledger) -> float:
    start_time = time.perf_counter()
    with suppress(RuntimeError), ledger.track_call(provider="glm"):
        raise RuntimeError(ERROR_TEXT)
    return time.perf_counter() - start_time


def time_status(ledger: Ledger) -> float:
    start_time = time.perf_counter()
    ledger.get_status("glm")
    return time.perf_counter() - start_time


async def measure_event_loop_delay(ledger: Ledger) -> float:
    """Return the 99th percentile of the time that a call adds to a 1 ms sleep, while receipts are being written."""
    delays = []
    for _ in range(CALL_COUNT // 4):
        start_time = time.perf_counter()
        async with ledger.track_call(provider="glm"):
            await asyncio.sleep(0.001)
        delays.append(time.perf_counter() - start_time - 0.001)
    return quantiles(delays, n=100)[-1]


def measure_ledger(ledger: Ledger) -> dict[str, float]:
    timings = {
        "successful call, median": median(time_successful_call(ledger) for _ in range(CALL_COUNT)),
        "event loop delay, 99th percentile": asyncio.run(measure_event_loop_delay(ledger)),
        "failed call, median": median(time_failed_call(ledger) for _ in range(100)),
    }
    initial_count, start_time = ledger.query(limit=1).total, time.perf_counter()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        list(pool.map(time_failed_call, [ledger] * CALL_COUNT))
    ledger.flush()
    timings[f"failure in {THREAD_COUNT} threads, mean"] = (time.perf_counter() - start_time) / CALL_COUNT
    assert ledger.query(limit=1).total == initial_count + CALL_COUNT
    return timings | {"get_status after those calls, median": median(time_status(ledger) for _ in range(9))}


def main() -> None:
    for size in map(int, sys.argv[1:] or ["1000", "100000"]):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "errors.jsonl")
            generate_ledger(path, size)
            ledger = Ledger(path)
            ledger.update_index()
            for name, seconds in measure_ledger(ledger).items():
                print(f"{size:>9,} entries  {name:<40}{seconds * 1000:8.2f} ms")


if __name__ == "__main__":
    main()
