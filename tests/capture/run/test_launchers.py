"""npm's Windows launchers are run without cmd.exe."""

import pytest

from error_ledger.capture.run.launchers import expand_launcher

NODE_LAUNCHER = r"""@ECHO off
IF EXIST "%dp0%\node.exe" (SET "_prog=%dp0%\node.exe") ELSE (SET "_prog=node")
endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%" --no-warnings "%dp0%\node_modules\agent\cli.js" %*
"""
PROMPT = 'Fix "a" & b\nto 100%'


def write_launcher(directory, script):
    (directory / "agent.CMD").write_text(script, newline="\r\n")
    return directory / "agent.CMD"


def test_node_launcher_runs_its_script(tmp_path):
    (tmp_path / "node.exe").touch()
    assert expand_launcher(write_launcher(tmp_path, NODE_LAUNCHER), [PROMPT], {}) == [
        str(tmp_path / "node.exe"),
        "--no-warnings",
        str(tmp_path / "node_modules/agent/cli.js"),
        PROMPT,
    ]


def test_native_launcher_runs_its_executable(tmp_path):
    path = write_launcher(tmp_path, '"%dp0%\\bin\\agent.exe"   %*\n')
    assert expand_launcher(path, [PROMPT], {}) == [str(tmp_path / "bin/agent.exe"), PROMPT]


def test_other_batch_file_rejects_an_argument_that_cmd_would_interpret(tmp_path):
    path = write_launcher(tmp_path, "echo %*\n")
    assert expand_launcher(path, ["build"], {}) == [str(path), "build"]
    with pytest.raises(OSError, match="would interpret"):
        expand_launcher(path, [PROMPT], {})
