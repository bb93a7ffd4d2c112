"""A sandbox for real agent CLIs: loopback only, an empty environment, a scratch home, and the mock model.

    with Sandbox(tmp_path) as sandbox:
        client = Claude(sandbox)
        sandbox.set_replies(create_shell_reply("make"), create_text_reply("Done."))
        result = sandbox.run_command(*client.build_command("Build it."))
        last_request = sandbox.read_requests()[-1]

Commands start in /home/dev/project, with /home/dev as HOME. Outside, these are `sandbox.project` and `sandbox.home`.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from dataclasses import asdict
from pathlib import Path

from tests.real_clients.mock_model import MockModel

CHECKOUT = Path(__file__).resolve().parents[2]
NODE_MODULES = CHECKOUT / ".clients/node_modules"
HOME = "/home/dev"
PROJECT = f"{HOME}/project"
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_NAMESPACES = ["--net", "--mount", "--uts", "--pid"]


class Sandbox:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.home = self.directory / "dev"
        self.project = self.home / "project"
        self.env = {"HOME": HOME, "PATH": f"{HOME}/bin:/usr/bin:/bin", "SHELL": "/bin/bash", "LANG": "C.UTF-8"}

    def __enter__(self):
        (self.directory / "mock").mkdir(parents=True)
        self.write_file("project/README.md", "A sample project.\n")
        self.write_file(".gitconfig", "[user]\nname = dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n")
        self.write_file(".profile", 'PATH="$HOME/bin:$PATH"\n')  # Codex runs commands in a login shell.
        node = Path(shutil.which("node")).resolve()
        self.link_program("node", node)
        for name in ("error-ledger", "error-ledger-hook"):
            self.link_program(name, Path(sys.executable).with_name(name))
        user_options = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = ["unshare", *user_options, *_NAMESPACES, "--fork", "--mount-proc", "--kill-child"]
        self._unshare_process = subprocess.Popen(
            [*unshare, sys.executable, "-m", "tests.real_clients.sandbox", self.directory, node.parent],
            cwd=CHECKOUT,
            env={"PATH": _SYSTEM_PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        if self._unshare_process.stdout.readline() != "ready\n":
            raise RuntimeError("The sandbox did not start. It needs Linux, with `unshare` and `ip`.")
        self._init_pid = (
            Path(f"/proc/{self._unshare_process.pid}/task/{self._unshare_process.pid}/children").read_text().strip()
        )
        self.run_shell_script("git init -q . && git add . && git commit -qm Start")
        return self

    def __exit__(self, *exception):
        # The init process exits when its stdin closes, which terminates every process in the PID namespace.
        self._unshare_process.communicate()

    def write_file(self, name, content):
        """Write text, or a JSON document, to the path `name` relative to the home directory."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def link_program(self, name, program):
        """Put a program on the sandbox's PATH."""
        (self.home / "bin").mkdir(parents=True, exist_ok=True)
        (self.home / "bin" / name).unlink(missing_ok=True)
        (self.home / "bin" / name).symlink_to(program)

    def set_replies(self, *replies, subagent=()):
        """Set the mock model's next replies, and clear its request log."""
        script = {"main": [*map(asdict, replies)], "subagent": [*map(asdict, subagent)]}
        temporary_path = self.directory / "mock" / uuid.uuid4().hex
        temporary_path.write_text(json.dumps(script))
        temporary_path.replace(self.directory / "mock/script.json")
        (self.directory / "mock/requests.jsonl").write_text("")

    def read_requests(self, caller="main"):
        """Return the request bodies sent by `caller`: `main`, `subagent`, or `auxiliary` (titles and summaries)."""
        log_rows = map(json.loads, (self.directory / "mock/requests.jsonl").read_text().splitlines())
        return [request["body"] for request in log_rows if request["caller"] == caller]

    def start_command(self, *command, cwd=PROJECT, stdin=subprocess.DEVNULL):
        user_options = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        nsenter = ["nsenter", "--target", self._init_pid, *user_options, *_NAMESPACES]
        environment = [f"{name}={value}" for name, value in self.env.items()]
        return subprocess.Popen(
            [*nsenter, "env", "-i", "-C", cwd, *environment, *command],
            env={"PATH": _SYSTEM_PATH},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run_command(self, *command, cwd=PROJECT, timeout=120):
        """Run `command` until it exits. After `timeout` seconds, send SIGTERM and return the partial output."""
        process = self.start_command(*command, cwd=cwd)
        try:
            output = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            output = process.communicate(timeout=20)
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def run_shell_script(self, script, cwd=PROJECT):
        """Run a shell script, assert that it succeeds, and return its stdout."""
        result = self.run_command("bash", "-c", script, cwd=cwd)
        assert result.returncode == 0, f"{script} exited {result.returncode}:\n{result.stdout}{result.stderr}"
        return result.stdout


def _isolate_namespace(directory, node_directory):
    """Hide the real home, sockets and the checkout's sibling directories. Keep the programs that the tests run."""
    required_paths = sorted({CHECKOUT, Path(sys.prefix), Path(sys.base_prefix), node_directory})
    hidden_paths = {Path.home(), Path("/tmp"), Path("/run"), Path(*CHECKOUT.parts[:2])} - {Path("/usr")}
    descriptors = {path: os.open(path, os.O_PATH) for path in [directory, *required_paths]}

    def bind_mount(source, target):
        target.mkdir(parents=True, exist_ok=True)
        command = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{descriptors[source]}", target]
        subprocess.run(command, pass_fds=[descriptors[source]], check=True)

    for path in sorted(hidden_paths, reverse=True):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", path], check=True)
    bind_mount(directory, Path("/home"))
    for path in required_paths:
        if not path.exists():
            bind_mount(path, path)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["hostname", "sandbox"], check=True)


if __name__ == "__main__":
    _isolate_namespace(Path(sys.argv[1]), Path(sys.argv[2]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # PID 1 of the namespace must reap orphans.
    threading.Thread(target=MockModel(Path("/home/mock")).serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
    os._exit(0)
