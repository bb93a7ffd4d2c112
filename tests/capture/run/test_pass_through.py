"""The command behaves as it would without `run`."""

import fcntl
import os
import random
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import psutil
import pytest

from error_ledger.capture.run.process_tree import terminate_process_tree
from tests.support.cli_environment import (
    RATE_LIMIT,
    STALL_OPTIONS,
    STALL_TIMEOUT_SECONDS,
    build_python_command,
    is_running,
    wait_for_process,
)
from tests.support.waiting import wait_until

SIGNAL_COUNTER_SOURCE = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen: time.sleep(0.01)
time.sleep(0.3)
print(len(seen))
sys.exit(9)
"""


def start_on_terminal(cli_environment, *arguments):
    parent_fd, child_fd = os.openpty()
    fcntl.ioctl(parent_fd, termios.TIOCSWINSZ, struct.pack("4H", 30, 111, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), child_fd)
    process = cli_environment.start_command(
        *arguments, **streams, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    )
    os.close(child_fd)
    return process, parent_fd


def read_terminal_until(terminal, marker=None):
    screen = b""
    with suppress(OSError):
        while not (marker and marker in screen) and (chunk := os.read(terminal, 4096)):
            screen += chunk
    return screen


def test_arbitrary_bytes_pass_through_all_three_streams(cli_environment):
    data = b"\xef\xbb\xbf{\r\n" + random.Random(1).randbytes(2_000_000)
    result = cli_environment.run_command("--", "sh", "-c", "tee copy; cat copy >&2", input=data)
    assert result.returncode == 0
    assert result.stdout == data
    assert result.stderr == data


def test_partial_line_is_relayed_before_exit(cli_environment):
    process = cli_environment.start_command("sh", "-c", "printf half; read line; echo $line", stdin=subprocess.PIPE)
    assert os.read(process.stdout.fileno(), 10) == b"half"
    assert wait_for_process(process, b"rest\n").stdout == b"rest\n"


def test_memory_is_bounded_for_300_mb_line(cli_environment):
    script = """printf '{"'; head -c 300000000 /dev/zero; echo done >&2; read line"""
    process = cli_environment.start_command("sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    process.stderr.readline()
    assert psutil.Process(process.pid).memory_info().rss < 100e6
    assert wait_for_process(process, b"\n").returncode == 0


def test_closed_reader_cancels_command_without_error_entry(cli_environment):
    assert cli_environment.run_shell("RUN yes | head -1; echo ${PIPESTATUS[0]}").stdout == b"y\n141\n"
    assert cli_environment.read_errors() == []
    assert cli_environment.read_receipts()[0]["outcome"] == "cancelled"


def test_output_write_error_exits_125(cli_environment):
    result = cli_environment.run_shell("RUN echo hello > /dev/full")
    assert result.returncode == 125
    assert b"No space left" in result.stderr


def test_closed_or_broken_streams_preserve_exit_status(cli_environment):
    failing_command = f"sh -c 'echo {RATE_LIMIT}; exit 7'"
    redirections = ("<&- >&- 2>&-", "2>&-", "2>/dev/full")
    script = "; ".join(f"RUN {failing_command} {redirection}; echo $?" for redirection in redirections)
    assert cli_environment.run_shell(script).stdout.decode() == f"7\n{RATE_LIMIT}\n7\n{RATE_LIMIT}\n7\n"
    assert len(cli_environment.read_receipts()) == 3


def test_non_blocking_pipe_receives_all_output(cli_environment):
    parent_fd, child_fd = os.pipe()
    os.set_blocking(child_fd, False)
    process = cli_environment.start_command("head", "-c", "3000000", "/dev/zero", stdout=child_fd)
    os.close(child_fd)
    with open(parent_fd, "rb") as pipe:
        assert len(pipe.read()) == 3_000_000
    assert wait_for_process(process).returncode == 0


def test_inherited_descriptors_and_unread_input_are_preserved(cli_environment):
    assert (
        cli_environment.run_shell("echo unread | { RUN cat <(echo substituted); cat; }").stdout
        == b"substituted\nunread\n"
    )


def test_background_process_does_not_block_exit_or_lose_output(cli_environment):
    os.mkfifo(cli_environment.directory / "go")
    process = cli_environment.start_command("sh", "-c", "(read line < go; echo late) & echo early")
    assert process.wait(30) == 0
    (cli_environment.directory / "go").write_text("\n")
    assert wait_for_process(process).stdout == b"early\nlate\n"


def test_slow_reader_receives_all_output_without_stall(cli_environment):
    process = cli_environment.start_command(*STALL_OPTIONS, "head", "-c", "3000000", "/dev/zero")
    process.stdout.peek(1)
    time.sleep(STALL_TIMEOUT_SECONDS + 1)
    assert len(process.stdout.read()) == 3_000_000
    assert wait_for_process(process).returncode == 0


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signal_reaches_command_once(cli_environment, send_signal, signal_number):
    process = cli_environment.start_command(*build_python_command(SIGNAL_COUNTER_SOURCE), str(int(signal_number)))
    process.stdout.readline()
    send_signal(process.pid, signal_number)
    result = wait_for_process(process)
    assert result.stdout == b"1\n"
    assert result.returncode == 9
    is_cancellation = signal_number != signal.SIGUSR1
    assert (cli_environment.read_receipts()[0]["outcome"] == "cancelled") == is_cancellation
    assert bool(cli_environment.read_errors()) != is_cancellation


def test_sighup_stays_ignored_under_nohup(cli_environment):
    assert cli_environment.run_shell("nohup RUN sh -c 'kill -HUP $$ $PPID; echo alive'").stdout == b"alive\n"


def test_command_gets_terminal_and_ctrl_c_records_no_error(cli_environment):
    source = "import os; print(os.isatty(2), os.get_terminal_size().columns); print(input() * 2); input()"
    process, terminal = start_on_terminal(cli_environment, *build_python_command(source))
    assert read_terminal_until(terminal, b"\n") == b"True 111\r\n"
    os.write(terminal, b"ab\n")
    assert b"abab" in read_terminal_until(terminal, b"abab\r\n")
    os.write(terminal, b"\x03")
    assert read_terminal_until(terminal).count(b"KeyboardInterrupt") == 1
    assert process.wait(30) == -signal.SIGINT
    assert cli_environment.read_errors() == []
    assert cli_environment.read_receipts()[0]["outcome"] == "cancelled"


def test_ctrl_c_cancels_terminal_countdown(cli_environment):
    command = cli_environment.create_fake_client("job", ("", f"{RATE_LIMIT}, retry after 600s", 1))
    process, terminal = start_on_terminal(cli_environment, "--recover", "--rerun", "sh", "-c", f"{command} < /dev/null")
    assert b"left. Ctrl-C cancels" in read_terminal_until(terminal, b"cancels")
    os.write(terminal, b"\x03")
    read_terminal_until(terminal)
    assert process.wait(30) == -signal.SIGINT
    assert cli_environment.attempt_count == 1


def test_stall_terminates_only_descendants_of_command(cli_environment):
    neighbour_process = subprocess.Popen(["sleep", "60"], process_group=0)
    script = "(setsid sleep 60 & echo $!); setsid sleep 60 & echo $!; wait"
    try:
        options = {"start_new_session": False, "process_group": neighbour_process.pid}
        result = cli_environment.run_command(*STALL_OPTIONS, "sh", "-c", script, **options)
        assert result.returncode == 124
        assert [is_running(pid) for pid in result.stdout.split()] == [False, False]
        assert is_running(neighbour_process.pid)
    finally:
        neighbour_process.kill()
        neighbour_process.wait()
    assert [error["detector"] for error in cli_environment.read_errors()] == ["stall"]


def test_child_inherited_through_exec_is_not_terminated(cli_environment):
    result = cli_environment.run_shell("sleep 60 >&- 2>&- & echo $!; exec RUN --stall-after 1s sleep 60")
    assert result.returncode == 124
    assert is_running(result.stdout)
    os.kill(int(result.stdout), signal.SIGKILL)


def test_process_that_ignores_sigterm_is_killed():
    with subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 60 & echo $!; wait"], stdout=subprocess.PIPE) as process:
        grandchild = process.stdout.readline()
        terminate_process_tree(process.pid, grace_seconds=0.1)
    assert process.returncode == -signal.SIGKILL
    wait_until(lambda: not is_running(grandchild))


def test_continuous_stderr_output_prevents_stall(cli_environment):
    script = f"for i in $(seq {STALL_TIMEOUT_SECONDS * 15}); do printf . >&2; sleep 0.1; done"
    assert cli_environment.run_command(*STALL_OPTIONS, "sh", "-c", script).returncode == 0
