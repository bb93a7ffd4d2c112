"""Generate a deterministic ledger for benchmarks: python -m benchmarks.ledgers PATH LINE_COUNT [KIND]."""

import random
import sys
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import orjson

KINDS = ("typical", "updates", "distinct", "chinese")
MOST_FREQUENT_PROBLEM = "problem_0"
_END_TIMESTAMP = 1_798_761_600
_ENTRIES_PER_PROBLEM = 50
_ENTRIES_PER_RUN = 200
_PROVIDERS = ["claude", "claude-zai", "codex", "kimi", "glm", "opencode", "gemini", "ollama", "deepseek", "qwen"]
_SIGNAL_SOURCES = ["http_hard"] * 6 + ["router_soft"] * 3 + ["silent"]
_ENGLISH_TEMPLATES = [
    (
        "provider_quota",
        'API Error: 429 {{"type":"error","error":{{"type":"rate_limit_error","message":"{topic} sent more than {n}'
        ' tokens this minute"}},"request_id":"req_{id}"}}',
        "Run {topic} with half the concurrency",
    ),
    (
        "provider_auth",
        "step {topic} ended after {n}ms: Not logged in. Please run /login (session {id}, log {path}/agent.log)",
        "Log in again on the runner that does {topic}",
    ),
    (
        "provider_unavailable",
        "stream disconnected before completion while running {topic}: upstream returned 503 Service Unavailable"
        " after {n}ms, attempt 4/5, cf-ray {id}",
        "Retry {topic} through the second region",
    ),
    (
        "provider_request",
        "BadRequestError: Error code: 400 - {{'error': {{'message': 'Invalid schema for function {topic}: array"
        " schema missing items', 'type': 'invalid_request_error'}}, 'request_id': '{id}'}}",
        "Give the array in {topic} an items schema",
    ),
    (
        "context_limit",
        "prompt is too long for {topic}: {n} tokens > 200000 maximum, after reading {path}/notes.md (trace {id})",
        "Split the input of {topic} by folder",
    ),
    (
        "environment",
        'Traceback (most recent call last):\n  File "{path}/main.py", line {n}, in <module>\n    run(sys.argv)\n'
        '  File "{path}/steps.py", line 88, in run\n    out.write(block)\n'
        "OSError: [Errno 28] No space left on device while saving {topic}",
        "Clear the cache volume before {topic} starts",
    ),
    (
        "tool_failure",
        "MCP error -32001: Request timed out after {n}ms calling {topic} with cwd {path} (call toolu_{id})",
        "Raise the MCP time-out for {topic} to 120 s",
    ),
    (
        "orchestration",
        "worker for {topic} exited before the handshake, pid {n}, socket {path}/ipc.sock, lane {id}",
        "Start the worker for {topic} after its socket exists",
    ),
]
_CHINESE_TEMPLATES = [
    (
        "provider_quota",
        'API Error: 429 {{"error":{{"code":"1308","message":"{topic}任务用完了本时段的额度，请等待重置"}},'
        '"request_id":"{id}"}}',
        "把{topic}任务切换到备用模型，等额度重置",
    ),
    (
        "provider_auth",
        "执行{topic}时鉴权失败：令牌已过期，请重新登录（耗时 {n}ms，请求 {id}）",
        "重新登录后再运行{topic}",
    ),
    (
        "environment",
        "{topic}写入 {path}/out.bin 失败：磁盘空间不足，还需要 {n} MB（任务 {id}）",
        "清理缓存目录后重跑{topic}",
    ),
    (
        "provider_unavailable",
        "{topic}调用超时，上游服务暂时不可用，已等待 {n}ms，追踪号 {id}",
        "稍后重试{topic}，或换一个区域",
    ),
]
_HAN_CHARACTERS = (
    "报表同步索引翻译审核部署备份迁移抽取摘要标注清洗合并压缩检索排序训练评测渲染转码归档监控巡检对账结算推荐"
)


class _LedgerGenerator:
    def __init__(self, line_count: int, kind: str, seed: int) -> None:
        self.rng = rng = random.Random(seed)
        self.kind = kind
        self.words = [
            "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3)) for _ in range(6000)
        ]
        self.problems = [self._create_problem() for _ in range(max(line_count // _ENTRIES_PER_PROBLEM, 10))]
        self.weights = list(accumulate(1 / rank for rank in range(1, len(self.problems) + 1)))

    def _create_problem(self) -> tuple[tuple[str, str, str], str]:
        if self.kind == "chinese" and self.rng.random() < 0.9:
            return self.rng.choice(_CHINESE_TEMPLATES), "".join(self.rng.sample(_HAN_CHARACTERS, 6))
        return self.rng.choice(_ENGLISH_TEMPLATES), " ".join(self.rng.sample(self.words, 3))

    def create_message(self, problem_index: int) -> str:
        """Return a new occurrence of the problem, with random ids, paths and numbers."""
        (_, template, _), topic = self.problems[problem_index]
        rng = self.rng
        if self.kind == "distinct":
            topic += " " + " ".join(rng.sample(self.words, 3))
        path = f"/srv/{rng.choice(self.words)}/job{rng.randrange(999)}"
        return template.format(topic=topic, n=rng.randrange(1000, 900_000), id=f"{rng.getrandbits(96):024x}", path=path)

    def generate_lines(self, line_count: int) -> Iterator[dict]:
        rng, recent_errors = self.rng, []
        for index in range(line_count):
            ts = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(_END_TIMESTAMP - 15 * (line_count - index)))
            header = {"v": 1, "kind": "error", "line_id": f"{rng.getrandbits(64):016X}"}
            if self.kind == "updates" and recent_errors and rng.random() < 0.4:
                target = rng.choice(recent_errors)
                target["seq"] += 1
                change = {"resolution": target["fix"], "resolution_status": "resolved"}
                if target["seq"] > 1:
                    change = {"outcome": rng.choice(["worked", "worked", "failed"]), "fix": target["fix"]}
                yield (
                    header | {"kind": "update", "error_id": target["error_id"], "ts": ts, "seq": target["seq"]} | change
                )
                continue
            problem_index = rng.choices(range(len(self.problems)), cum_weights=self.weights)[0]
            (category, _, fix), topic = self.problems[problem_index]
            run_id = f"r{index // _ENTRIES_PER_RUN:05d}"
            entry = header | {
                "error_id": f"ERR-{ts[:10].replace('-', '')}-{rng.getrandbits(48):012X}",
                "ts": ts,
                "category": category,
                "signal_source": rng.choice(_SIGNAL_SOURCES),
                "provider": rng.choice(_PROVIDERS),
                "chain_step": f"phase{rng.randrange(5)}/{rng.choice(['plan', 'build', 'review', 'repair'])}",
                "what": self.create_message(problem_index),
                "evidence": [f"runs/{run_id}/agent.log:{rng.randrange(9999)}"],
                "resolution_status": "unresolved",
                "receipt_id": f"TR-{index % _ENTRIES_PER_RUN:03d}",
                "run_id": run_id,
            }
            # Captured errors have no `recurrence`, and are grouped by fingerprint.
            if rng.random() < 0.85:
                entry["recurrence"] = f"problem_{problem_index}"
            if rng.random() < (0.2 if self.kind == "updates" else 0.6):
                entry |= {
                    "resolution": fix.format(topic=topic),
                    "resolution_status": rng.choice(["resolved", "workaround"]),
                }
            recent_errors = [
                *recent_errors[-200:],
                {"error_id": entry["error_id"], "seq": 0, "fix": fix.format(topic=topic)},
            ]
            yield entry


def generate_ledger(path: str | Path, line_count: int, kind: str = "typical", seed: int = 0) -> None:
    """Write one problem per 50 lines, with Zipf frequencies. If `kind` is "updates", 40% of the lines are updates."""
    with Path(path).open("wb") as file:
        lines = _LedgerGenerator(line_count, kind, seed).generate_lines(line_count)
        file.writelines(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in lines)


if __name__ == "__main__":
    generate_ledger(sys.argv[1], int(sys.argv[2]), *sys.argv[3:4])
