"""Fault injection at each call that modifies a file, and checks of the invariants that must hold afterwards."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from io import IOBase
from itertools import count
from pathlib import Path

from error_ledger import StorageError
from error_ledger.core.fold import fold_lines
from error_ledger.core.jsonl import parse_line, serialize_canonical

_FILE_METHODS = {"write", "writelines", "flush", "truncate"}
_SYSTEM_CALLS = {os.write, os.fsync, os.replace, os.rename, os.link, os.unlink, os.rmdir, os.chmod, os.utime}


def replay_errors(path):
    """Return the serialized, unretracted errors of the file at `path`, computed without the index."""
    lines_by_id = defaultdict(list)
    for line in map(parse_line, path.read_bytes().split(b"\n") if path.exists() else ()):
        if isinstance(line, dict) and line.get("kind") != "alias":
            lines_by_id[line["error_id"]].append(line)
    return sorted(
        serialize_canonical(error.entry)
        for lines in lines_by_id.values()
        for error in fold_lines(lines)
        if not error.retracted
    )


def get_verified_error_texts(ledger):
    """Assert that the indexed errors equal a replay of the file, and return each error's text."""
    entries = list(ledger.errors())
    assert sorted(map(serialize_canonical, entries)) == replay_errors(ledger.path)
    assert ledger.query().total == len(entries)
    return sorted(entry["what"] for entry in entries)


def find_files_containing(secret, directory):
    """Return the files that contain `secret`, and the git repositories whose objects contain it."""
    paths = list(Path(directory).rglob("*"))
    matches = [path for path in paths if path.is_file() and secret.encode() in path.read_bytes()]
    for repository in (path.parent for path in paths if path.name == "objects"):
        command = ["git", f"--git-dir={repository}", "cat-file", "--batch-all-objects", "--batch"]
        if secret.encode() in subprocess.run(command, capture_output=True).stdout:
            matches.append(repository)
    return matches


def _create_fault_profiler(step, inject_fault):
    """Return a profiler that calls `inject_fault` before file modification number `step`, and its call counter.

    Unlike a monkeypatch, a profiler also intercepts the methods of open files.
    """
    call_counter = count(1)

    def on_profile_event(frame, event, function):
        if event == "c_call" and _is_file_modification(function) and next(call_counter) == step:
            inject_fault()

    return on_profile_event, call_counter


def _is_file_modification(function):
    owner = getattr(function, "__self__", None)
    if function.__name__ in _FILE_METHODS and isinstance(owner, IOBase):
        return hasattr(owner, "name")
    return owner is os.write.__self__ and function in _SYSTEM_CALLS


def _raise_io_error():
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def run_with_failure(action, step):
    """Fail file modification number `step`. Return whether `action` succeeded, and whether it reached that step."""
    profiler, call_counter = _create_fault_profiler(step, _raise_io_error)
    succeeded = False
    sys.setprofile(profiler)
    try:
        with suppress(StorageError):
            action()
            succeeded = True
    finally:
        sys.setprofile(None)
    return succeeded, next(call_counter) > step


def run_with_kill(action, step):
    """Like `run_with_failure`, but run `action` in a child process and kill it before that step."""
    if not (child_pid := os.fork()):
        status = 1
        try:
            sys.setprofile(_create_fault_profiler(step, lambda: os.kill(os.getpid(), signal.SIGKILL))[0])
            action()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return not status, bool(status)


def interrupt_each_step(run_with_fault, action, directory, stride=1):
    """Interrupt `action` at each step until it completes, and yield whether each run succeeded.

    `directory` is restored between runs.
    """
    snapshot = directory.with_name(directory.name + ".saved")
    subprocess.run(["cp", "-a", directory, snapshot], check=True)
    for step in count(1, stride):
        succeeded, was_interrupted = run_with_fault(action, step)
        yield succeeded
        if not was_interrupted:
            assert succeeded
            assert step > 2
            return
        for path in directory.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        subprocess.run(["cp", "-a", f"{snapshot}/.", directory], check=True)
