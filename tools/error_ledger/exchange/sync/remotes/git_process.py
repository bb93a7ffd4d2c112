"""Runs git in a private bare repository, with the user's credentials but without hooks or prompts."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from error_ledger.exceptions import StorageError
from error_ledger.store.sync_cache import remove_cache_directory

type GitSettings = list[tuple[str, str]]

# The connection and committer settings that are copied from the user's repository.
_INHERITED_KEY_PREFIXES = (
    "http.",
    "credential.",
    "url.",
    "ssh.",
    "user.",
    "core.sshcommand",
    "core.askpass",
    "core.gitproxy",
)
# Git sets these for its hooks, which may run `sync`. They would redirect its commands to the user's repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|CONFIG|SHALLOW_FILE|GRAFT_FILE|QUARANTINE_PATH"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|TRACE.*|CURL_VERBOSE)"
)
_NON_INTERACTIVE_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "LC_ALL": "C",
}
_CONFIG_OVERRIDES = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.logAllRefUpdates": "false",
    "protocol.ext.allow": "never",
    "push.gpgSign": "false",
    "push.followTags": "false",
    "push.pushOption": "",
    "push.negotiate": "false",
    "push.recurseSubmodules": "no",
    "fetch.recurseSubmodules": "no",
    "fetch.writeCommitGraph": "false",
    "gc.autoDetach": "false",
    "gc.bigPackThreshold": "32m",
    # Chunks share no lines, so a delta search only costs time and memory.
    "core.bigFileThreshold": "128k",
    "core.compression": "1",
    "core.packedGitWindowSize": "8m",
    "core.packedGitLimit": "32m",
    # A pack is written faster than loose objects, and only then does git print the progress that resets the timeout.
    "fetch.unpackLimit": "1",
    "fastimport.unpackLimit": "12",
}
_IGNORED_STDERR_LINE = re.compile(
    r"hint:|fatal: Could not read from remote|Please make sure you have|and the repository exists"
    r"|(remote: )?((Enumerating|Counting|Delta|Compressing|Writing|Receiving|Resolving|Total) |$)"
)
_POLL_INTERVAL = 0.25


class GitResult(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: str


def read_git_config(directory: str | None) -> GitSettings:
    """Return the settings that git uses in `directory`. A bare repository embedded in a clone is ignored."""
    if not directory or not os.path.isdir(directory):
        return []
    return _list_config(["-C", directory, "-c", "safe.bareRepository=explicit"])


class GitProcess:
    def __init__(self, directory: str, repository: str | None, settings: GitSettings) -> None:
        self.directory = directory
        self._initialize_repository()
        global_settings = _list_config([f"--git-dir={directory}"])
        # Some tools, such as actions/checkout, store their token in the repository's config.
        inherited_settings = [
            pair
            for pair in read_git_config(repository)
            if pair[0].startswith(_INHERITED_KEY_PREFIXES) and pair not in global_settings
        ]
        self.settings = dict(global_settings + inherited_settings)
        # Settings in the environment appear in neither a file nor the process list.
        self._environment = _build_environment() | {"GIT_DIR": directory}
        first_index = int(self._environment.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate([*inherited_settings, *_CONFIG_OVERRIDES.items(), *settings], first_index):
            self._environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
            self._environment["GIT_CONFIG_COUNT"] = str(index + 1)

    def recreate_repository(self) -> None:
        with suppress(FileNotFoundError):
            remove_cache_directory(self.directory)
        self._initialize_repository()

    def run_local_command(self, *arguments: str, stdin: Iterable[bytes] = ()) -> GitResult:
        with tempfile.TemporaryFile() as stderr_file, tempfile.TemporaryFile() as output:
            # Write stdout to a file: git would stop reading stdin once an output pipe was full.
            with suppress(BrokenPipeError), self._start_process(arguments, output, stderr_file) as process:
                assert process.stdin
                process.stdin.writelines(stdin)
            output.seek(0)
            return GitResult(process.wait(), output.read(), _read_stderr(stderr_file))

    def run_remote_command(
        self, *arguments: str, idle_timeout: float, progress: Callable[[int], None] | None = None
    ) -> GitResult:
        """Run git, and terminate it after `idle_timeout` seconds without stderr output. Git has no timeout."""
        with (
            tempfile.TemporaryFile("a+b") as stderr_file,
            self._start_process(arguments, subprocess.PIPE, stderr_file) as process,
        ):
            stderr_offset, last_output_time = 0, time.monotonic()
            try:
                while time.monotonic() - last_output_time < idle_timeout:
                    with suppress(subprocess.TimeoutExpired):
                        output, _ = process.communicate(timeout=_POLL_INTERVAL)
                        return GitResult(process.returncode, output, _read_stderr(stderr_file))
                    stderr_file.seek(stderr_offset)
                    if new_output := stderr_file.read():
                        stderr_offset, last_output_time = stderr_offset + len(new_output), time.monotonic()
                    if progress and (percent := re.findall(rb"Receiving objects: +(\d+)%", new_output)):
                        progress(int(percent[-1]))
                return GitResult(-1, b"", f"no response for {idle_timeout:g}s")
            finally:
                _terminate_process_group(process)

    def _start_process(
        self, arguments: Iterable[str], output: IO[bytes] | int, stderr_file: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        # A new session has no controlling terminal, so ssh cannot prompt.
        return subprocess.Popen(
            [_find_git_executable(), *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=stderr_file,
            cwd=self.directory,
            env=self._environment,
            start_new_session=True,
        )

    def _initialize_repository(self) -> None:
        """Create the repository without `git init`, which applies the user's templates and is not atomic."""
        root = Path(self.directory)
        for name in ("objects", "refs"):
            (root / name).mkdir(parents=True, exist_ok=True)
        (root / "HEAD").write_text("ref: refs/heads/none\n", encoding="utf-8")
        (root / "config").write_text("[core]\nbare = true\n", encoding="utf-8")
        # Only one sync uses this repository at a time, so any lock file was left by a killed process.
        for lock_path in [*root.glob("*.lock"), *root.glob("refs/sync/*.lock")]:
            lock_path.unlink(missing_ok=True)


def _find_git_executable() -> str:
    if program := shutil.which("git"):
        return program
    raise StorageError("This remote needs the git program, which is not on PATH.")


def _build_environment() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(name)
    } | _NON_INTERACTIVE_ENVIRONMENT


def _list_config(git_options: list[str]) -> GitSettings:
    command = [_find_git_executable(), *git_options, "config", "--list", "--null"]
    listing = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, env=_build_environment()).stdout
    entries = [os.fsdecode(entry).partition("\n") for entry in listing.split(b"\0") if entry]
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _read_stderr(stderr_file: IO[bytes]) -> str:
    stderr_file.seek(0)
    lines = stderr_file.read().decode(errors="replace").splitlines()
    return " ".join(line.removeprefix("fatal: ") for line in lines if not _IGNORED_STDERR_LINE.match(line))


def _terminate_process_group(process: subprocess.Popen[bytes]) -> None:
    """Terminate git and its helper processes. SIGTERM lets git remove its lock files."""
    if process.poll() is None:
        if sys.platform == "win32":
            process.terminate()
        else:
            os.killpg(process.pid, signal.SIGTERM)
