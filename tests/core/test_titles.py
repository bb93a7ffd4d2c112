import pytest

from error_ledger.core.titles import extract_title

FRAME = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    raise Error("x: y")\n'
CASES = {
    FRAME + "KeyError: 'a'": "KeyError: 'a'",
    FRAME + "httpx.ReadTimeout\nExit code 1": "httpx.ReadTimeout",
    f"{FRAME}OSError: first\n\nDuring handling of the above exception, another exception occurred:\n\n{FRAME}"
    "RuntimeError: second": "RuntimeError: second",
    " ".join((FRAME + "KeyError: 'a'").split()): "KeyError: 'a'",
    "node:internal/modules/cjs/loader:12\n  throw err;\n  ^\n\nError: Cannot find module 'x'\n    at load (a.js:1:2)"
    "\n\nNode.js v26.0.0": "Error: Cannot find module 'x'",
    "Exit code 127\n\n> app@1.0.0 dev\n> vite\n\nsh: 1: vite: not found": "sh: 1: vite: not found",
    "npm error code E404\nnpm error 404 Not Found\nnpm error A complete log of this run": "npm error 404 Not Found",
    "thread 'main' panicked at a.rs:2:5:\nindex out of bounds\nnote: run with a backtrace": "index out of bounds",
    'Exception in thread "main" java.io.IOException: closed\n\tat A.main(A.java:3)\n\t... 3 more': (
        'Exception in thread "main" java.io.IOException: closed'
    ),
    "warning: slow disk\nfatal: not a git repository\nhint: run git init": "fatal: not a git repository",
    "Request failed:\n  quota exhausted": "Request failed: quota exhausted",
    "正在连接\n错误：余额不足": "错误：余额不足",
    "\x1b[31mExit code 1\x1b[0m": "Exit code 1",
    "x" * 300: "x" * 199 + "…",
}


@pytest.mark.parametrize(("text", "expected"), CASES.items(), ids=range(len(CASES)))
def test_title_is_the_error_line(text, expected):
    assert extract_title(text) == expected


def test_git_footer_is_the_title_only_without_another_line():
    cause = "ssh: connect to host example.com port 22: Operation timed out"
    footer = "fatal: Could not read from remote repository."
    advice = "Please make sure you have the correct access rights\nand the repository exists."
    assert extract_title(f"{cause}\n{footer}\n\n{advice}") == cause
    assert extract_title(f"{footer}\n\n{advice}") == footer
