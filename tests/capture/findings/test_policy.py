"""The capture policy, which selects the failed tool calls to record."""

import subprocess
import sys

import pytest

from error_ledger import Ledger
from error_ledger.capture import analysis
from error_ledger.capture.findings.finding import convert_to_entry, derive_finding_id
from error_ledger.capture.findings.policy import classify_tool_failure
from error_ledger.clients import adapters

MISSING_MODULE = (
    "Traceback (most recent call last):\n  File \"{}\", line {}, in <module>\nModuleNotFoundError: No module named '{}'"
)

IGNORED_FAILURES = [
    ("grep -r needle src", "", 1),
    ("ls && grep needle notes.txt", "notes.txt\nsrc", 1),
    ("cat build.log && rg needle", "error: connection refused", 1),
    ("diff a b", "1c1\n< error: old\n---\n> error: new", 1),
    ("git diff --exit-code", "diff --git a/x b/x\n-raise Error\n+pass", 1),
    ("which terraform", "terraform not found", 1),
    ("exit 3", "", 3),
    ("git commit -m x", "On branch main\nnothing to commit, working tree clean", 1),
    ("pytest -q", "FAILED tests/test_a.py::test_b - assert 1 == 2\n1 failed, 3 passed in 0.12s", 1),
    ("./ci.sh", "FAILED tests/test_db.py::test_up - ConnectionRefusedError: [Errno 111] Connection refused", 1),
    ("uv run python -m unittest", "AssertionError: 1 != 2\n\nRan 4 tests in 0.01s\n\nFAILED (failures=1)", 1),
    ("npm test", "  1 failing\n  1) adds numbers\nnpm error Lifecycle script `test` failed", 1),
    ("go test ./...", "--- FAIL: TestAdd (0.00s)\nFAIL\nFAIL\texample.com/m\t0.002s", 1),
    ("cargo build", "error[E0308]: mismatched types\n --> src/main.rs:2:5\nerror: could not compile `app`", 101),
    ("go build ./...", "# example.com/m\n./main.go:7:2: undefined: foo", 1),
    ("npm run build", "src/a.ts(3,7): error TS2322: Type 'string' is not assignable to type 'number'.", 2),
    ("make", "main.c:4:5: error: expected ';' before 'return'\nmake: *** [Makefile:2: all] Error 1", 2),
    ("mvn package", "[ERROR] COMPILATION ERROR :\n[ERROR] /app/A.java:[3,9] cannot find symbol", 1),
    ("ruff check .", "a.py:1:8: F401 `os` imported but unused\nFound 1 error.", 1),
    (".venv/bin/mypy src", 'a.py:3: error: Name "x" is not defined  [name-defined]', 1),
    ("python a.py", '  File "a.py", line 1\n    def f(:\nSyntaxError: invalid syntax', 1),
    ("python a.py", "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nKeyError: 'name'", 1),
    ("node a.js", "TypeError: Cannot read properties of undefined (reading 'id')\n    at a.js:1:1", 1),
    ("python - <<E\nopen('x.csv')\nE", "FileNotFoundError: [Errno 2] No such file or directory: 'x.csv'", 1),
    ("make; ls dist 2>/dev/null", "built", 2),
    ("sleep 100", "^C", 130),
    ("rm -rf build", "The user doesn't want to proceed with this tool use. The tool use was rejected.", None),
    ("git push", "Claude requested permissions to use Bash, but you haven't granted it yet.", None),
    ("git push", "PreToolUse:Bash hook error: [guard.sh]: pushes are not allowed", None),
    ("make", "[Request interrupted by user for tool use]", None),
    ("error-ledger query 'No space left on device'", "No match.", 1),
    ("python3 tools/error_ledger/record.py --what x", "Error: the disk is full", 4),
]
USAGE_ERRORS = [
    ("cat confg.yaml", "cat: confg.yaml: No such file or directory", 1),
    ("ls src/utils", "ls: cannot access 'src/utils': No such file or directory", 2),
    ("cd backend && make", "/bin/bash: line 1: cd: backend: No such file or directory", 1),
    ("cd backend", "(eval):cd:1: no such file or directory: backend", 1),
    ("python tools/gen.py", "python: can't open file '/app/tools/gen.py': [Errno 2] No such file or directory", 2),
    ("./setup.sh", "bash: ./setup.sh: No such file or directory", 127),
    ("rg needle srcs", "rg: srcs: No such file or directory (os error 2)", 2),
    ("node scripts/biuld.js", "Error: Cannot find module '/app/scripts/biuld.js'\n  code: 'MODULE_NOT_FOUND'", 1),
    ("git add nots.md", "fatal: pathspec 'nots.md' did not match any files", 128),
    ("git log --onelin", "fatal: unrecognized argument: --onelin", 128),
    ("ls --colour", "ls: unrecognized option '--colour'\nTry 'ls --help' for more information.", 2),
    ("echo (", "bash: -c: line 1: syntax error near unexpected token `newline'\nbash: -c: line 1: `echo ('", 2),
    ("make biuld", "make: *** No rule to make target 'biuld'.  Stop.", 2),
]
RECORDED_FAILURES = [
    ("python app.py", MISSING_MODULE.format("app.py", 1, "yaml"), 1, "environment"),
    ("pytest", "bash: pytest: command not found", 127, "environment"),
    ("python -m pytest", "/usr/bin/python: No module named pytest", 1, "environment"),
    ("rg needle", "bash: rg: command not found", 127, "environment"),
    ("./run.sh", "bash: ./run.sh: /bin/bash^M: bad interpreter: No such file or directory", 126, "environment"),
    ("./run.sh", "/usr/bin/env: 'node': No such file or directory", 127, "environment"),
    ("cargo test", "error: failed to write target/x: No space left on device (os error 28)", 101, "environment"),
    ("python app.py", "FileNotFoundError: [Errno 2] No such file or directory: 'ffmpeg'", 1, "environment"),
    ("npm start", "Error: listen EADDRINUSE: address already in use :::3000", 1, "environment"),
    ("pip list | grep x && curl https://a.test", "curl: (6) Could not resolve host: a.test", 6, "environment"),
    ("gh pr list", "HTTP 401: Bad credentials (https://api.github.com/graphql)", 1, "tool_failure"),
    ("./fetch.sh", "429 Too Many Requests: rate limit exceeded", 1, "tool_failure"),
    ("git push", "! [rejected] main -> main (non-fast-forward)\nerror: failed to push some refs", 1, "tool_failure"),
]


@pytest.mark.parametrize(("command", "output", "status"), IGNORED_FAILURES)
def test_empty_searches_code_bugs_and_denials_are_ignored(command, output, status):
    assert classify_tool_failure(command, output, status) is None


@pytest.mark.parametrize(("command", "output", "status"), USAGE_ERRORS)
def test_usage_errors_are_provisional(command, output, status):
    finding = classify_tool_failure(command, output, status)
    assert finding.provisional is True
    assert finding.category == "tool_failure"
    assert finding.what == output.partition("\n")[0]


@pytest.mark.parametrize(("command", "output", "status", "category"), RECORDED_FAILURES)
def test_run_time_failures_are_recorded_and_do_not_fail_the_run(command, output, status, category):
    finding = classify_tool_failure(command, output, status)
    assert finding.category == category
    assert finding.what == output.rpartition("<module>\n")[2]
    assert finding.provisional is False
    assert finding.fails_run is False


@pytest.mark.parametrize(
    ("tool", "output"),
    [
        ("Read", "File does not exist. Note: your current working directory is /app."),
        ("Edit", "<tool_use_error>String to replace not found in file.\nString: x</tool_use_error>"),
        ("mcp__error-ledger__record", "category must be one of ..."),
        ("Agent", "Agent terminated early due to an API error: API Error: 500"),
    ],
)
def test_stale_edits_and_unnamed_paths_of_non_shell_tools_are_ignored(tool, output):
    assert classify_tool_failure("", output, tool=tool) is None


def test_disk_full_error_of_file_tool_is_recorded():
    assert classify_tool_failure("", "ENOSPC: no space left on device, write", tool="Write").category == "environment"


def test_failure_without_matching_rule_is_classified_by_fallback():
    finding = classify_tool_failure("./frob", "the flange is out of true", 7)
    assert finding.category == "tool_failure"
    assert finding.classified_by == "fallback"


def test_output_without_exit_status_requires_trailing_classified_error():
    error = MISSING_MODULE.format("a.py", 1, "yaml")
    assert classify_tool_failure("python a.py", error, failed=None).category == "environment"
    assert classify_tool_failure("tail app.log", error, failed=None) is None
    assert classify_tool_failure("python a.py", f"{error}\nusing json\nall done", failed=None) is None
    assert classify_tool_failure("./frob", "0 errors", failed=None) is None


def test_client_output_wrappers_produce_the_same_finding():
    error = MISSING_MODULE.format("a.py", 1, "yaml")
    wrapped_outputs = [
        f"Exit code 1\n{error}",
        f"Exit code 1\n{error}\n\n<system-reminder>\nAn error of some kind\n</system-reminder>",
        f"<untrusted_context>\nOutput: {error}\nExit Code: 1\nProcess Group PGID: 40\n</untrusted_context>",
        f"{error}\nCommand failed with exit code: 1.",
    ]
    expected = classify_tool_failure("python a.py", error + "\n", 1)
    assert [classify_tool_failure("python a.py", output) for output in wrapped_outputs] == [expected] * 4


def test_repeated_errors_share_an_id_and_distinct_errors_do_not():
    def derive_id(output, session="s"):
        return derive_finding_id(classify_tool_failure("./job", output, 1), "claude", session)

    assert derive_id(MISSING_MODULE.format("a.py", 1, "yaml")) == derive_id(MISSING_MODULE.format("b.py", 9, "yaml"))
    assert derive_id(MISSING_MODULE.format("a.py", 1, "yaml")) != derive_id(MISSING_MODULE.format("a.py", 1, "toml"))
    assert derive_id("upload 8f3a91c2 failed after 12.5s") == derive_id("upload d41e0b77 failed after 3s")
    assert derive_id("server returned error: 404") != derive_id("server returned error: 503")
    assert derive_id("upload failed") != derive_id("upload failed", session="another")


def test_id_derivation_is_stable():
    finding = classify_tool_failure("./job", "step 2\nupload 8f3a91c2 failed: 503 after 12.5s", 1)
    assert (
        convert_to_entry(finding, source="hook", client="claude", session="s", agent="a")["error_id"]
        == "ERR-K-30SQN2GAEGFWCSPJ"
    )


@pytest.mark.parametrize("ts", ["9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z", "9998-12-31T23:59:59-05:00"])
def test_failure_with_out_of_range_timestamp_is_stored(tmp_path, ts):
    finding = classify_tool_failure("./job", "upload failed", 1)._replace(ts=ts)
    assert (
        Ledger(tmp_path / "errors.jsonl")
        .add_entries([convert_to_entry(finding, source="scan", client="gemini")])
        .written
        == 1
    )


def test_secret_at_truncation_point_is_fully_redacted():
    secret = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    for padding in range(1990, 2040, 7):
        finding = classify_tool_failure("./job", f"{'x' * padding} {secret} {'y ' * 4000}\nupload failed", 1)
        assert len(finding.what.encode()) <= 4096
        assert "a1B2" not in finding.what


def test_policy_imports_no_adapter_or_analyzer():
    code = "import sys, error_ledger.capture.findings.policy; print(*sys.modules)"
    loaded_modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    # Take the names from the packages, so that a rename cannot make these assertions vacuous.
    assert adapters.__name__ not in loaded_modules
    assert analysis.__name__ not in loaded_modules


PYTEST_REPORT = "    def test_x():\n>       work()\nE       {0}\n\nFAILED test_a.py::test_x - {0}\n1 failed in 0.02s"
PYTEST_COLLECTION_REPORT = (
    "E   {}\nERROR test_a.py\n!!!!!!!! Interrupted: 1 error during collection !!!!!!!!\n1 error in 0.05s"
)
JEST_REPORT = "FAIL src/a.test.js\n  ● Test suite failed to run\n\n    {}\n\nTests:       1 failed, 1 total"


@pytest.mark.parametrize(
    ("report", "line", "is_recorded"),
    [
        (PYTEST_REPORT, "OSError: [Errno 28] No space left on device", True),
        (PYTEST_REPORT, "ModuleNotFoundError: No module named 'yaml'", True),
        (PYTEST_COLLECTION_REPORT, "ModuleNotFoundError: No module named 'yaml'", True),
        (JEST_REPORT, "Cannot find module 'lodash' from 'src/a.js'", True),
        (PYTEST_REPORT, "AssertionError: assert 'No space left on device' == ''", False),
        (PYTEST_REPORT, "ConnectionRefusedError: [Errno 111] Connection refused", False),
        (PYTEST_COLLECTION_REPORT, "ModuleNotFoundError: No module named 'app.unwritten'", False),
        (PYTEST_COLLECTION_REPORT, "ImportError: cannot import name 'unwritten' from 'app' (/app/app.py)", False),
        (JEST_REPORT, "Cannot find module './unwritten' from 'src/a.js'", False),
    ],
)
def test_test_report_is_recorded_only_for_environment_error_line(report, line, is_recorded):
    finding = classify_tool_failure("make test", report.format(line), 1)
    if is_recorded:
        assert finding.category == "environment"
        assert finding.what == line
    else:
        assert finding is None


def test_mcp_error_contains_server_response_without_call_arguments():
    response = '[{"functionResponse":{"response":{"content":[{"type":"text","text":"lookup failed"}]}}}]'
    gemini_prefix = (
        "MCP tool 'lookup' reported tool error for function call: " + '{"args":{"q":"private"}} with response: '
    )
    claude_output = (
        "lookup failed\n\nThis tool's input schema was not in your prompt when you called it. The input schema is"
    )
    assert {
        classify_tool_failure("", text, tool="lookup").what for text in (gemini_prefix + response, claude_output)
    } == {"lookup failed"}
    assert "private" not in classify_tool_failure("", gemini_prefix + response[:20], tool="lookup").what
