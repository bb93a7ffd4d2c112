"""A scratch directory with its own ledger, in which tests run the real `error-ledger` command."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

from error_ledger import Ledger
from tests.recordings.replay import get_recorded_stdout, load_recordings
from tests.support.commands import read_stored_receipts

PROGRAM = str(Path(sys.executable).with_name("error-ledger"))
RATE_LIMIT = "API Error: 429 rate limit exceeded"
NO_BALANCE = "API Error: 402 Insufficient Balance"
# Long enough that a shell script prints its first output in time while all cores are busy.
STALL_TIMEOUT_SECONDS = 2
STALL_OPTIONS = ("--stall-after", f"{STALL_TIMEOUT_SECONDS}s")
# Prints one scripted response for each attempt, and logs each attempt's arguments and input.
_FAKE_CLIENT_SCRIPT = """#!/bin/sh
n=$(($(cat attempt_count 2>/dev/null || echo 0) + 1)); echo $n > attempt_count
printf '%s\\n' "$@" > arguments.$n; cat > input.$n
while [ ! -e response.$n.status ]; do n=$((n - 1)); done
cat response.$n.out; cat response.$n.err >&2
[ -e response.$n.sh ] && . ./response.$n.sh; exit $(cat response.$n.status)
"""


class CliEnvironment:
    def __init__(self, directory):
        self.directory = directory
        self.ledger_path = directory / "ledger/errors.jsonl"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(directory), "ERROR_LEDGER_PATH": str(self.ledger_path)}

    @property
    def ledger(self):
        return Ledger(self.ledger_path)

    @property
    def attempt_count(self):
        return int(self.read_file("attempt_count"))

    def read_errors(self):
        return list(self.ledger.errors())

    def read_receipts(self):
        return read_stored_receipts(self.ledger)

    def read_file(self, name):
        return (self.directory / name).read_text()

    def start_command(self, *arguments, program=(PROGRAM, "run"), **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        settings = streams | {"start_new_session": True} | options
        return subprocess.Popen([*program, *arguments], cwd=self.directory, env=self.env, **settings)

    def run_command(self, *arguments, input=None, **options):
        process = self.start_command(*arguments, **options, **({} if input is None else {"stdin": subprocess.PIPE}))
        return wait_for_process(process, input)

    def run_status(self, *arguments):
        return self.run_command(*arguments, program=(PROGRAM, "status"))

    def run_shell(self, script):
        """Run a bash script in which RUN stands for `error-ledger run`."""
        return self.run_command("-c", script.replace("RUN", f"{PROGRAM} run"), program=("bash",))

    def create_fake_client(self, name, *responses):
        """Create a program that produces each (stdout, stderr, status) in order, then repeats the last one."""
        for number, response in enumerate(responses, 1):
            for suffix, value in zip(("out", "err", "status"), response, strict=True):
                data = value if isinstance(value, bytes) else str(value).encode()
                (self.directory / f"response.{number}.{suffix}").write_bytes(data)
        path = self.directory / name
        path.write_text(_FAKE_CLIENT_SCRIPT)
        path.chmod(0o755)
        return str(path)


def get_recorded_output(client, scenario):
    recording = load_recordings(client)[scenario]
    return get_recorded_stdout(client, scenario), recording["stderr"], recording["exit_status"]


def wait_for_process(process, input=None):
    try:
        output = process.communicate(input, timeout=60)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def build_python_command(source):
    return "--", sys.executable, "-c", source


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
