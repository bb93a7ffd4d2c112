"""Run the CLI in a pseudo-terminal, and type into it."""

import os
import pty
import select
import subprocess
import sys
import termios

import psutil
from rich.text import Text

from tests.support.waiting import wait_until

# Makes the pseudo-terminal the controlling terminal, so that Ctrl-C sends SIGINT.
LAUNCHER = """import os, signal, sys
os.login_tty(0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.executable, [sys.executable, "-m", "error_ledger", *sys.argv[1:]])"""
TIMEOUT = 120


class TerminalProcess:
    def __init__(self, *arguments):
        self.primary, self.secondary = pty.openpty()
        termios.tcsetwinsize(self.secondary, (24, 80))
        self.initial_attributes = self.get_attributes()
        self.output = b""
        self.position = 0
        self.process = subprocess.Popen(
            [sys.executable, "-c", LAUNCHER, *arguments],
            stdin=self.secondary,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "80"},
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.primary)
        os.close(self.secondary)

    def get_attributes(self):
        return termios.tcgetattr(self.primary)

    def read_until(self, expected):
        """Return the new output up to and including `expected`, without styles."""
        while (index := self.output.find(expected.encode(), self.position)) < 0:
            assert select.select([self.primary], [], [], TIMEOUT)[0], self.output.decode()
            self.output += os.read(self.primary, 65536)
        start, self.position = self.position, index + len(expected.encode())
        return Text.from_ansi(self.output[start : self.position].decode().replace("\r\n", "\n")).plain

    def answer_prompt(self, text, prompt="quit > "):
        """Wait for `prompt`, type `text`, and return the output that preceded it."""
        output = self.read_until(prompt)
        # `input()` misses a SIGINT that arrives after it prints the prompt and before it blocks.
        wait_until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_SLEEPING)
        os.write(self.primary, text.encode())
        return output

    def wait_for_exit(self):
        return self.process.wait(TIMEOUT)
