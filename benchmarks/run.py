"""Time every feature against comparable tools: make bench, or make bench ARGS='--sizes 1000 --kinds typical'."""

import argparse
import compileall
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count, islice
from pathlib import Path

from benchmarks.ledgers import KINDS, MOST_FREQUENT_PROBLEM
from benchmarks.timing import Case, Timing, print_rows, time_interleaved_cases
from error_ledger.diagnosis.rules.loader import PREFIX_INDEX_PATH, encode_prefix_index

ROOT = Path(__file__).parents[1]
CLI, HOOK = (str(Path(sys.executable).with_name(name)) for name in ("error-ledger", "error-ledger-hook"))
IMPORT_BASELINE = "bare imports"
_IMPORT_PROGRAM = "import orjson, re, sqlite3"
_MINIMAL_TYPER_PROGRAM = """\
import re, sqlite3, orjson, typer
def main(name: str = "x"):
    print(orjson.dumps(name))
typer.run(main)
"""
_ORJSON_PROGRAM = "import orjson, sys\nfor line in open(sys.argv[1], 'rb'): orjson.loads(line)"
_DUCKDB_PROGRAM = """\
import duckdb, sys
print(duckdb.execute("SELECT provider, count(*) FROM read_ndjson(?) GROUP BY 1", [sys.argv[1]]).fetchall())
"""
_MAX_HIT_COUNT = 10_000
_TOOL_ERROR = "Error: ENOSPC: no space left on device, write '/var/cache/build/chunk-{}.bin'"
_MAX_IMPORT_ROW_COUNT = 100_000
_MIN_LINES_FOR_TARGETS = 1_000_000


def build_python_command(program: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", program, *map(str, arguments)]


def create_cli_case(name: str, *arguments: object, baseline: str | None = IMPORT_BASELINE, **options) -> Case:
    return Case(name, [CLI, *map(str, arguments)], baseline, **options)


def create_whole_file_cases(path: Path, kind: str) -> list[Case]:
    """Return the cases that read every line. The index build has no target if all messages are distinct."""
    index, remote = Path(f"{path}.index.sqlite"), path.with_name("remote.git")
    baseline_name, max_build_ratio = "orjson parse", None if kind == "distinct" else 20
    baseline = Case(baseline_name, build_python_command(_ORJSON_PROGRAM, path))
    cases = [
        create_cli_case(
            "index build",
            "query",
            baseline=baseline_name,
            max_ratio=max_build_ratio,
            setup=lambda: index.unlink(missing_ok=True),
        ),
        create_cli_case("check", "check", baseline=baseline_name, expected_output="damage: 0"),
        create_cli_case("export csv", "export", "--format", "csv", baseline=baseline_name, max_ratio=25),
        create_cli_case(
            "first sync to git",
            "sync",
            remote,
            baseline=baseline_name,
            max_ratio=30,
            setup=lambda: subprocess.run(["git", "init", "--quiet", "--bare", remote], check=True),
        ),
    ]
    # The baseline is short, so one sample of it would vary much more than the cases do.
    return [baseline, *(item for case in cases for item in (case, baseline))]


def create_read_cases(path: Path, sample: dict) -> list[Case]:
    query_text = f"2027-01-02T09:14:07Z [worker 2] attempt 3/5 failed\n{sample['what']}\nshutting down"
    script = [sys.executable, str(ROOT / "tools/error_ledger/query.py"), "--recurrence", MOST_FREQUENT_PROBLEM]
    return [
        Case(IMPORT_BASELINE, build_python_command(_IMPORT_PROGRAM)),
        Case("a minimal typer program", build_python_command(_MINIMAL_TYPER_PROGRAM), IMPORT_BASELINE),
        create_cli_case(
            "query --recurrence (commonest)",
            "query",
            "--recurrence",
            MOST_FREQUENT_PROBLEM,
            max_ratio=4.6,
            expected_output=MOST_FREQUENT_PROBLEM,
        ),
        create_cli_case(
            "query --recurrence", "query", "--recurrence", sample["recurrence"], max_ratio=4.6, expected_output="fix:"
        ),
        Case("query.py --recurrence", script, IMPORT_BASELINE, 4.6, expected_output=MOST_FREQUENT_PROBLEM),
        create_cli_case("query --category --provider", "query", "--category", "provider_quota", "--provider", "kimi"),
        create_cli_case("query TEXT", "query", query_text, max_ratio=5, expected_output="match:"),
        create_cli_case("query TEXT (a miss)", "query", "the wombat declined to negotiate", max_ratio=5),
        create_cli_case(
            "query - (1 MB paste)",
            "query",
            "-",
            stdin=lambda: b"compiled part in 12ms\n" * 48_000 + query_text.encode(),
        ),
        create_cli_case("show", "show", sample["error_id"], expected_output="category"),
        create_cli_case("diagnose", "diagnose", _TOOL_ERROR, expected_output="environment"),
        create_cli_case("status", "status"),
        create_cli_case("context", "context", max_ratio=5),
        create_cli_case("problems", "problems", "--state", "all", max_ratio=5.5, expected_output=MOST_FREQUENT_PROBLEM),
        create_cli_case("problems review --json", "problems", "review", "--json"),
    ]


def create_keyword_cases(path: Path, sample: dict) -> list[Case]:
    """Return cases for a rare word, the most frequent word with at most 10,000 hits, and a word in most lines."""
    hit_counts = {}
    for word in (f"problem_{number}" for number in (9, 19, 29, 59, 79, 99, 199)):
        hit_counts[word] = int(subprocess.run(["rg", "-ciF", word, path], capture_output=True).stdout or 0)
    frequent_word = max(hit_counts, key=lambda word: hit_counts[word] if hit_counts[word] <= _MAX_HIT_COUNT else 0)
    cases = []
    for label, word, max_ratio in (
        ("rare", sample["evidence"][0], 4),
        (f"{hit_counts[frequent_word]:,} hits", frequent_word, 4),
        ("common", ".log", 8),
    ):
        baseline_name = f"rg ({label})"
        cases += [
            Case(baseline_name, ["rg", "-ciF", word, str(path)]),
            create_cli_case(
                f"query --keyword ({label})",
                "query",
                "--keyword",
                word,
                baseline=baseline_name,
                max_ratio=max_ratio,
                expected_output="fix:",
            ),
        ]
    return cases


def create_provider_retro_cases(path: Path) -> list[Case]:
    return [
        Case("DuckDB", build_python_command(_DUCKDB_PROGRAM, path), expected_output="kimi"),
        create_cli_case(
            "retro --by provider", "retro", "--by", "provider", baseline="DuckDB", max_ratio=0.3, expected_output="kimi"
        ),
    ]


def create_other_retro_cases(path: Path) -> list[Case]:
    flag_sets = [("--by", by) for by in ("provider,category", "recurrence", "chain_step", "run_id", "week")]
    flag_sets += [("--since", "2026-12-01"), ("--category", "provider_quota"), ("--format", "html")]
    return [
        Case("DuckDB", build_python_command(_DUCKDB_PROGRAM, path), expected_output="kimi"),
        *[create_cli_case(f"retro {' '.join(flags)}", "retro", *flags, baseline="DuckDB") for flags in flag_sets],
    ]


def create_jq_cases(path: Path) -> list[Case]:
    return [
        Case(
            "jq",
            ["jq", "-c", f'select(.recurrence == "{MOST_FREQUENT_PROBLEM}")', str(path)],
            expected_output=MOST_FREQUENT_PROBLEM,
        ),
        create_cli_case(
            "query --recurrence, beside jq",
            "query",
            "--recurrence",
            MOST_FREQUENT_PROBLEM,
            baseline="jq",
        ),
    ]


def create_write_cases(sample: dict) -> list[Case]:
    """Return the cases that write. Each also indexes the line that the previous case wrote, as in real use."""
    session_numbers = count()

    def encode_hook_event(name: str, **fields: object) -> bytes:
        call = {"tool_name": "Bash", "tool_input": {"command": "npm run build"}, "tool_use_id": "call"}
        return json.dumps(
            {"hook_event_name": name, "session_id": f"s{next(session_numbers)}", **call, **fields}
        ).encode()

    known_error = _TOOL_ERROR.format(0)
    subprocess.run(
        [CLI, "record", "--what", known_error, "--resolution", "Prune the cache"], check=True, capture_output=True
    )
    record_arguments = [
        "--what",
        sample["what"],
        "--evidence",
        "run.log:1",
        "--provider",
        "kimi",
        "--chain-step",
        "plan",
    ]
    classified_arguments = [
        *record_arguments,
        "--category",
        "provider_quota",
        "--signal-source",
        "http_hard",
        "--recurrence",
        MOST_FREQUENT_PROBLEM,
    ]
    script = [sys.executable, str(ROOT / "tools/error_ledger/record.py"), *classified_arguments]
    return [
        Case(IMPORT_BASELINE, build_python_command(_IMPORT_PROGRAM)),
        create_cli_case("record", "record", *classified_arguments, max_ratio=5, expected_output="Recorded"),
        Case("record.py", script, IMPORT_BASELINE, 5, expected_output="Recorded"),
        create_cli_case(
            "record (diagnosed, with a look-up)",
            "record",
            "--what",
            known_error,
            max_ratio=5,
            expected_output="Prune the cache",
        ),
        create_cli_case(
            "resolve", "resolve", sample["error_id"], "--resolution", "Try the other region", expected_output="Updated"
        ),
        create_cli_case(
            "query --recurrence (after a write)", "query", "--recurrence", MOST_FREQUENT_PROBLEM, max_ratio=4.6
        ),
        Case(
            "hook, on a failure",
            [HOOK, "claude"],
            IMPORT_BASELINE,
            2.2,
            lambda: encode_hook_event(
                "PostToolUseFailure", error="Exit code 1\n" + _TOOL_ERROR.format(next(session_numbers))
            ),
            expected_output="Prune the cache",
        ),
        Case(
            "hook, at session start", [HOOK, "claude"], IMPORT_BASELINE, 2.2, lambda: encode_hook_event("SessionStart")
        ),
        Case(
            "hook, nothing to do",
            [HOOK, "gemini"],
            IMPORT_BASELINE,
            None,
            lambda: encode_hook_event("AfterTool", tool_response={"llmContent": "ok"}),
        ),
        create_cli_case("run -- true", "run", "--", "true"),
    ]


def create_import_cases(directory: Path, row_count: int) -> list[Case]:
    """Return the import cases. Most run into an empty ledger, since their cost depends on the input."""
    source, export, output_directory = directory / "source.jsonl", directory / "export.csv", directory / "output"
    tables, small_table = directory / "tables", directory / "small.csv"
    generate_ledger_in_subprocess(source, row_count, "typical")
    subprocess.run([CLI, "export", "--ledger", source, "--output", export], check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "benchmarks.tables", source, tables], check=True, cwd=ROOT)
    row_numbers = count()

    def create_case(name: str, path: Path, setup: Callable[[], object]) -> Case:
        arguments = ("import", "--ledger", output_directory / "errors.jsonl", path)
        return create_cli_case(name, *arguments, baseline=None, setup=setup, expected_output="Imported")

    def delete_ledger() -> None:
        shutil.rmtree(output_directory, ignore_errors=True)

    def write_small_table() -> None:
        rows = (f"2027-01-02,job {number} stalled,Restart it\n" for number in islice(row_numbers, 10))
        small_table.write_text("Date,Error,Fix\n" + "".join(rows))

    write_small_table()
    return [
        create_case("import, 10 rows", small_table, delete_ledger),
        create_case(f"import, {row_count:,} exported CSV rows", export, delete_ledger),
        *[
            create_case(f"import, {row_count:,} rows of {table.name}", table, delete_ledger)
            for table in sorted(tables.iterdir())
        ],
        # The first of these indexes the imported rows.
        create_case("import, 10 rows into that ledger", small_table, write_small_table),
        create_case("import, 10 more rows", small_table, write_small_table),
    ]


def create_scan_cases(directory: Path) -> list[Case]:
    """Return a case for each client, which scans its transcripts into an empty ledger."""
    transcripts = directory / "transcripts"
    subprocess.run([sys.executable, "-m", "benchmarks.transcripts", transcripts], check=True, cwd=ROOT)
    return [
        create_cli_case(
            f"scan, {client.name}", "scan", "--ledger", directory / f"{client.name}.jsonl", client, baseline=None
        )
        for client in sorted(transcripts.iterdir())
    ]


def generate_ledger_in_subprocess(path: Path, line_count: int, kind: str) -> None:
    # A child inherits its parent's peak memory, so generating here would inflate every later measurement.
    subprocess.run([sys.executable, "-m", "benchmarks.ledgers", path, str(line_count), kind], check=True, cwd=ROOT)


def print_heading(title: str) -> None:
    print(f"\n## {title}\n\n| Case | ms | Peak MB | Ratio | Target |\n|---|--:|--:|---|---|")


def measure_ledger(path: Path, kind: str, rounds: int, groups: list[str]) -> None:
    os.environ["ERROR_LEDGER_PATH"] = str(path)
    with path.open("rb") as file:
        has_targets = sum(1 for _ in file) >= _MIN_LINES_FOR_TARGETS
        file.seek(0)
        sample = next(
            line for line in map(json.loads, islice(file, 500, None)) if {"recurrence", "what"} <= line.keys()
        )

    def measure_cases(cases: list[Case], rounds: int) -> None:
        print_rows(cases, time_interleaved_cases(cases, rounds), show_targets=has_targets)

    if "whole" in groups:
        measure_cases(create_whole_file_cases(path, kind), 1)
    subprocess.run([CLI, "query"], check=True, capture_output=True)
    if "read" in groups:
        measure_cases(create_read_cases(path, sample), rounds)
    if "peers" in groups:
        measure_cases(create_keyword_cases(path, sample), max(rounds // 4, 3))
        measure_cases(create_provider_retro_cases(path), rounds)
        measure_cases(create_other_retro_cases(path), 1)
        measure_cases(create_jq_cases(path), 1)
    if "write" in groups:
        measure_cases(create_write_cases(sample), rounds)
    if "warm" in groups:
        warm_seconds = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.warm", path], cwd=ROOT))
        print_rows(
            [Case(name, []) for name in warm_seconds], {name: Timing(seconds) for name, seconds in warm_seconds.items()}
        )


def main() -> None:
    ledger_groups = ["whole", "read", "peers", "write", "warm"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 1_000_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["typical"])
    parser.add_argument(
        "--groups", nargs="+", choices=[*ledger_groups, "intake", "scan", "sync"], default=ledger_groups
    )
    parser.add_argument("--ledger", type=Path, help="time a copy of this ledger instead of generated ledgers")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if "peers" in options.groups and (missing := [name for name in ("rg", "jq") if not shutil.which(name)]):
        raise SystemExit(f"The comparison tools {' and '.join(missing)} must be on PATH.")
    # An install compiles the bytecode and stores this index.
    Path(PREFIX_INDEX_PATH).write_bytes(encode_prefix_index())
    compileall.compile_dir(ROOT / "tools", quiet=1)
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores")

    ledgers = [(0, "")] if options.ledger else [(size, kind) for size in options.sizes for kind in options.kinds]
    for size, kind in ledgers if set(options.groups) & set(ledger_groups) else []:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["XDG_DATA_HOME"] = directory
            path = Path(directory, "errors.jsonl")
            if options.ledger:
                shutil.copyfile(options.ledger, path)
            else:
                generate_ledger_in_subprocess(path, size, kind)
            name = options.ledger.name if options.ledger else f"{size:,} lines, {kind}"
            print_heading(f"{name} ({path.stat().st_size / 1e6:,.1f} MB)")
            measure_ledger(path, kind, options.rounds, options.groups)
    row_count = min(max(options.sizes), _MAX_IMPORT_ROW_COUNT)
    for group, heading, create_cases in (
        ("intake", "Import", partial(create_import_cases, row_count=row_count)),
        ("scan", "Scan", create_scan_cases),
    ):
        if group in options.groups:
            with tempfile.TemporaryDirectory() as directory:
                os.environ["XDG_DATA_HOME"] = directory
                print_heading(heading)
                cases = create_cases(Path(directory))
                print_rows(cases, time_interleaved_cases(cases, 1))
    if "sync" in options.groups:
        print("\n## Sync\n", flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.sync", *map(str, options.sizes)], check=True, cwd=ROOT)


if __name__ == "__main__":
    main()
