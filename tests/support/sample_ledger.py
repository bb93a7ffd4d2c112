"""Generate a realistic month of a team's runs from a seed: python -m tests.support.sample_ledger DIRECTORY."""

import json
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

END_TIME = datetime(2026, 12, 20, 18, tzinfo=UTC)
DAY_COUNT = 28
# Provider -> (runs per day, model).
PROVIDERS = {
    "claude": (60, "claude-sonnet-4-5"),
    "codex": (42, "gpt-5-codex"),
    "claude-zai": (30, "glm-4.6"),
    "gemini": (18, "gemini-2.5-pro"),
    "kimi": (12, "kimi-k2"),
    "ollama": (7, "qwen3-coder"),
}
# Recurrence, "category signal_source", symptom, "status fix", probability per run by provider, active days.
PROBLEMS = [
    ("glm_quota_limit", "provider_quota http_hard", "429 code 1308: 已达到 5 小时的使用上限，您的限额将在 18:00 重置",
     "workaround Route the repair step to Ollama Cloud until the window resets", {"claude-zai": 0.13},
     range(DAY_COUNT)),
    ("glm_concurrency", "provider_quota http_hard", "429 code 1302: 您当前使用该 API 的并发数过高",
     "workaround 把并行的子代理数降到 3 个", {"claude-zai": 0.14}, range(20, DAY_COUNT)),
    ("anthropic_overloaded", "provider_unavailable http_hard", 'API Error: 529 {"type":"overloaded_error"}',
     "workaround Retry with backoff, then fall back to codex", {"claude": 0.022}, range(DAY_COUNT)),
    ("stream_disconnected", "provider_unavailable router_soft", "stream disconnected before completion",
     None, {"codex": 0.035, "kimi": 0.03}, range(DAY_COUNT)),
    ("kimi_ollama_stall", "provider_unavailable silent", "No output for 600 s after the first tool call",
     None, {"kimi": 0.13, "ollama": 0.1}, range(DAY_COUNT)),
    ("empty_answer", "provider_output silent", "Exit 0 with a blank answer and zero turns",
     "workaround Run the step again in a new session", {"gemini": 0.05, "ollama": 0.07, "kimi": 0.02},
     range(DAY_COUNT)),
    ("prompt_too_long", "context_limit http_hard", "400 prompt is too long: 214802 tokens > 200000 maximum",
     "resolved Pass the diff, not whole files, to the review step", {"claude": 0.02, "codex": 0.01}, range(12)),
    ("codex_login_expired", "provider_auth http_hard", "401 Your refresh token has already been used",
     "resolved Give each worker its own CODEX_HOME", {"codex": 0.07}, [3, 4, 24, 25]),
    ("tool_schema_rejected", "provider_request http_hard", '400 Unknown name "const" at tools[0].function_declarations',
     None, {"gemini": 0.11}, range(23, DAY_COUNT)),
    ("mcp_handshake", "tool_failure router_soft", "MCP server docs failed to start: handshake timed out",
     "resolved Install the server once, so that npx downloads nothing", {"claude": 0.015, "codex": 0.015}, range(9)),
    (None, "environment http_hard", "ENOSPC: no space left on device, write",
     "resolved Prune old worktrees nightly", {"claude": 0.03, "codex": 0.03, "claude-zai": 0.03}, [15]),
    (None, "orchestration router_soft", "worker pool drained before the lease was renewed",
     None, {"claude": 0.005, "claude-zai": 0.008, "gemini": 0.008}, range(DAY_COUNT)),
]  # fmt: skip


def generate_sample(seed=3):
    """Return the ledger's lines and the receipts."""
    rng = random.Random(seed)
    lines, receipts = [], []
    for day in range(DAY_COUNT):
        start = END_TIME - timedelta(days=DAY_COUNT - 1 - day, hours=17)
        for provider, (runs_per_day, model) in PROVIDERS.items():
            for _ in range(round(runs_per_day * (0.55 if start.weekday() > 4 else 1))):
                timestamp = start + timedelta(seconds=rng.uniform(0, 17 * 3600))
                run = {
                    "ts": timestamp.isoformat(),
                    "provider": provider,
                    "model": model,
                    "run_id": f"r{day // 2 + 1:03d}",
                }
                run |= {"chain_step": rng.choice(["plan", "build", "review"]), "domain": rng.choice(["web", "支付"])}
                run["receipt_id"] = f"TR-{len(receipts):04d}"
                problem = next(
                    (
                        candidate
                        for candidate in PROBLEMS
                        if day in candidate[5] and rng.random() < candidate[4].get(provider, 0)
                    ),
                    None,
                )
                outcome = "failed" if problem else "cancelled" if rng.random() < 0.05 else "ok"
                receipts.append(
                    run | {"line_id": f"R{len(receipts)}", "outcome": outcome, "exit_code": int(bool(problem))}
                )
                lines += (
                    _create_error_lines(rng, problem, run, timestamp, f"ERR-{timestamp:%Y%m%d}-{len(receipts):04d}")
                    if problem
                    else []
                )
    return lines, receipts


def _create_error_lines(rng, problem, run, timestamp, error_id):
    name, kind, what, fix, *_ = problem
    category, signal = kind.split()
    error = run | {"error_id": error_id, "category": category, "signal_source": signal, "what": what}
    error |= {"resolution_status": "unresolved", "evidence": [f"runs/{run['run_id']}/agent.log:{rng.randrange(900)}"]}
    error |= {"recurrence": name} if name else {"classified_by": "rule" if fix else "fallback"}
    if not fix or rng.random() < 0.15:
        return [error]
    fix_fields = dict(zip(("resolution_status", "resolution"), fix.split(" ", 1), strict=True))
    if rng.random() < 0.3:
        return [error | fix_fields]
    fix_timestamp = (timestamp + timedelta(minutes=rng.lognormvariate(3.2, 1))).isoformat()
    return [error, {"kind": "update", "error_id": error_id, "ts": fix_timestamp, "seq": 1} | fix_fields]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), encoding="utf-8")
    return path


def write_sample(directory):
    lines, receipts = generate_sample()
    write_lines(directory / "receipts.jsonl", receipts)
    return write_lines(directory / "errors.jsonl", lines)


if __name__ == "__main__":
    print(write_sample(Path(sys.argv[1])))
