"""Time calls in a running process: python -m benchmarks.warm LEDGER. Prints the median seconds as JSON."""

import asyncio
import json
import sys
import time
from itertools import islice
from pathlib import Path
from statistics import median

from mcp import ClientSession, StdioServerParameters, stdio_client

from benchmarks.ledgers import MOST_FREQUENT_PROBLEM
from error_ledger import Ledger, diagnose

_CALL_COUNT = 100


def measure_api_calls(path: str, texts: list[str]) -> dict[str, float]:
    ledger = Ledger(path)
    calls = {
        "API diagnose": diagnose,
        "API recall": ledger.recall,
        "API query by recurrence": lambda text: ledger.query(recurrence=MOST_FREQUENT_PROBLEM),
        "API record": lambda text: ledger.record(text, category="environment", signal_source="silent"),
    }
    results = {}
    for name, call in calls.items():
        times = []
        for text in texts:
            start = time.perf_counter()
            call(text)
            times.append(time.perf_counter() - start)
        results[name] = median(times)
    return results


async def measure_mcp_calls(path: str, texts: list[str]) -> dict[str, float]:
    server = StdioServerParameters(command=sys.executable, args=["-m", "error_ledger", "mcp", "--ledger", path])
    calls = {
        "query": lambda text: {"text": text},
        "retro": lambda text: {},
        "record": lambda text: {"what": text, "category": "environment", "signal_source": "silent"},
    }
    results = {}
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        for tool, arguments in calls.items():
            times = []
            for text in texts[:20]:
                start = time.perf_counter()
                result = await session.call_tool(tool, arguments(text))
                times.append(time.perf_counter() - start)
                assert not result.is_error, result
            results[f"MCP {tool}"] = median(times)
    return results


if __name__ == "__main__":
    with Path(sys.argv[1]).open("rb") as file:
        stored_texts = [line["what"] for line in map(json.loads, islice(file, _CALL_COUNT * 3)) if "what" in line]
    # Add log lines around each text, so that no query is an exact match.
    query_texts = [f"[worker 2] attempt 3/5 failed\n{what}\nshutting down" for what in stored_texts[:_CALL_COUNT]]
    print(
        json.dumps(
            measure_api_calls(sys.argv[1], query_texts) | asyncio.run(measure_mcp_calls(sys.argv[1], query_texts))
        )
    )
