"""Fuzz the parsers with atheris: `make fuzz ARGS="redaction import --seconds 60"`. Exit 1 means a finding.

A target continues after a failure, and saves the shortest input for each failing line. `--replay FILE` reruns one.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from tests.support.commands import ROOT

# CPU time with instrumentation. libFuzzer's own limits are wall-clock time, which a loaded machine exceeds.
MAX_CPU_SECONDS = 10
MODULES = {
    **dict.fromkeys(("redaction", "fingerprint", "diagnosis", "reset-time"), "texts"),
    **dict.fromkeys(("command", "hints"), "commands"),
    "repetition": "repetition",
    "exception": "exceptions",
    **dict.fromkeys(("hook", "settings"), "agents"),
    **dict.fromkeys(("live", "transcript", "opencode"), "clients"),
    **dict.fromkeys(("import", "receipts", "ledger"), "files"),
    "xlsx": "workbooks",
}


def load_target(name):
    return import_module(f"tests.fuzz.{MODULES[name]}").TARGETS[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"Default: {', '.join(MODULES)}")
    parser.add_argument("--seconds", type=int, default=150, help="Duration of each target")
    parser.add_argument("--directory", type=Path, default=ROOT / ".fuzz_cache", help="Stores corpora and findings")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="Check one saved input")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - MODULES.keys():
        parser.error(f"There is no target {min(unknown)}.")
    directory = options.directory.resolve()
    if options.worker:
        return fuzz_target(options.targets[0], directory / options.targets[0], options.seconds)
    if options.replay:
        data, target = options.replay.read_bytes(), load_target(options.replay.resolve().parents[1].name)
        with tempfile.TemporaryDirectory() as temporary_directory:
            os.chdir(temporary_directory)
            os.environ["HOME"] = temporary_directory
            return target.check(data)
    return max([run_worker(name, directory, options.seconds) for name in options.targets or MODULES])


def run_worker(name, directory, seconds):
    """Fuzz one target in a subprocess, because libFuzzer exits its process. Return the exit code."""
    findings = directory / name / "findings"
    findings.mkdir(parents=True, exist_ok=True)
    for previous_finding in findings.iterdir():
        previous_finding.replace(directory / name / "corpus" / previous_finding.name)
    options = ["--worker", f"--directory={directory}", f"--seconds={seconds}"]
    command = [sys.executable, "-m", "tests.fuzz.run", name, *options]
    with tempfile.TemporaryDirectory() as temporary_directory:
        environment = {"PYTHONPATH": str(ROOT), "HOME": temporary_directory, "PATH": os.defpath}
        result = subprocess.run(command, cwd=temporary_directory, env=environment, stderr=subprocess.PIPE)
    log, finding_paths = result.stderr.decode(errors="replace").splitlines(), sorted(findings.iterdir())
    print(f"{name}: {len(finding_paths)} finding(s).", *log[-30 if result.returncode else -1 :], sep="\n  ", flush=True)
    print(*(f"  {path}\n" for path in finding_paths), sep="", end="", flush=True)
    return int(bool(finding_paths or result.returncode))


def fuzz_target(name, directory, seconds):
    import atheris  # noqa: PLC0415

    with atheris.instrument_imports(include=["error_ledger"], enable_loader_override=False):
        target = load_target(name)
        # Many modules are imported on first use, and only those imported in this block report coverage.
        seeds = list(target.seeds())
        for seed in seeds[:20]:
            wrap_check(target.check, directory / "findings")(seed)
    # It imports error_ledger, which must first be imported with instrumentation.
    from tests.fuzz.target import mutate_json_lines  # noqa: PLC0415

    (corpus := directory / "corpus").mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped_words = ("".join(f"\\x{byte:02x}" for byte in word.encode(errors="replace")[:60]) for word in target.words)
    (directory / "words").write_text("".join(f'"{word}"\n' for word in escaped_words if word))

    def mutate_input(data, max_length, seed):
        if random.Random(-seed - 1).random() < target.json_mutation_rate:
            return mutate_json_lines(data, seed, list(target.names), list(target.words))[:max_length]
        return atheris.Mutate(data, max_length)

    flags = {"max_total_time": seconds, "max_len": target.max_length, "len_control": 0}
    flags |= {"timeout": 120, "report_slow_units": 120}
    flags |= {"dict": directory / "words", "artifact_prefix": f"{directory / 'findings'}/"}
    arguments = [name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    # fsync would take most of the time, and no checked property depends on it.
    os.fsync = lambda descriptor: None
    atheris.Setup(arguments, wrap_check(target.check, directory / "findings"), custom_mutator=mutate_input)
    atheris.Fuzz()


def wrap_check(check, directory):
    def check_and_save(data):
        try:
            start_time = time.process_time()
            check(data)
            assert time.process_time() - start_time < MAX_CPU_SECONDS, "the input exceeds the CPU time limit"
        except Exception as error:
            project_frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if str(ROOT) in frame.filename
            ]
            frame = [frame for frame in project_frames if "site-packages" not in frame.filename][-1]
            path = directory / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)

    return check_and_save


if __name__ == "__main__":
    sys.exit(main())
