"""Capture, grouping and learning on the errors of common toolchains, shells, MCP servers and project hooks."""

import pytest

from error_ledger.capture.findings.policy import classify_tool_failure
from error_ledger.core.hints import CHANGE_PREFIX
from error_ledger.fingerprint.tool_errors import compute_output_fingerprint_ids
from tests.support.scanning import scan_entries
from tests.support.sessions import PROJECT_ROOT, fail_shell, fail_tool, run_shell, run_tool, write_session

GO_SUM_ERROR = "main.go:5:2: missing go.sum entry for module providing package example.test/b; to add:"
GRADLE_REPORT = (
    "FAILURE: Build failed with an exception.\n\n* What went wrong:\n{}\n\n* Try:\n> Run\nBUILD FAILED in 1s"
)
HOOK_PREFIX = "PreToolUse:Bash hook error: [guard.sh]: "
NOTE_PATH = f"{PROJECT_ROOT}/notes/a.md"
SCHEMA_ERROR = 'The bash tool was called with invalid arguments: SchemaError(Missing key\n  at ["description"]).'

# The failing command, its error, the command that passes, and the expected change.
SHELL_RECOVERIES = [
    ("go build ./...", GO_SUM_ERROR, "go mod tidy && go build ./...", "run `go mod tidy` first"),
    (
        "go test ./...",
        f"{GO_SUM_ERROR}\nFAIL\ta [setup failed]",
        "go mod tidy && go test ./...",
        "run `go mod tidy` first",
    ),
    (
        "cargo nextest run",
        "error: no such command: `nextest`",
        "cargo test",
        "use `cargo test` instead of `cargo nextest run`",
    ),
    (
        "cargo test -p core",
        "error: package ID specification `core` did not match any packages",
        "cargo test -p shop-core",
        "use `shop-core` instead of `core`",
    ),
    (
        "uv run pytest",
        "error: Failed to spawn: `pytest`\n  Caused by: No such file or directory (os error 2)",
        "uv run --extra dev pytest",
        "add `--extra`",
    ),
    (
        "./gradlew test",
        "The operation couldn't be completed. Unable to locate a Java Runtime.",
        "JAVA_HOME=/opt/jdk ./gradlew test",
        "set `JAVA_HOME`",
    ),
    (
        "bundle exec rspec",
        "Your Ruby version is 2.6.10, but your Gemfile specified 3.4.1",
        "mise exec -- bundle exec rspec",
        "prefix it with `mise exec --`",
    ),
    ("npm --prefix web test -- a", 'npm error Missing script: "test"', "npm test -- web/b.spec.ts", "drop `--prefix`"),
    (
        "ls docs/*.mdx",
        "zsh: no matches found: docs/*.mdx",
        "find docs -name '*.mdx'",
        "quote the glob, and let `find` match it",
    ),
    (
        "rm -f a.db* && ./seed",
        "zsh: no matches found: a.db*",
        "./seed",
        "remove the `rm` step, whose glob matches nothing",
    ),
    (
        "status=$(./probe); echo $status",
        "zsh: read-only variable: status",
        "state=$(./probe); echo $state",
        "rename the read-only variable `status`",
    ),
    (
        "echo === && make",
        "zsh:1: == not found",
        "echo '===' && make",
        "quote the argument, so that the shell does not expand it",
    ),
]
TOOL_RECOVERIES = {
    "shell tool's schema": (
        [fail_tool("Bash", SCHEMA_ERROR, command="ls"), run_shell("ls", description="List files")],
        ["Bash(command=…, description=…)", "# changed: add `description`"],
    ),
    "hook's rule for a command": (
        [fail_tool("Bash", f"{HOOK_PREFIX}Use pnpm instead of npm.", command="npm test"), run_shell("pnpm test")],
        ["pnpm test", "# changed: follow the hook's rule: Use pnpm instead of npm."],
    ),
    "hook's rule for a file": (
        [
            fail_tool(
                "Write",
                "PreToolUse:Write hook error: [check.py]: Notes must have a {title}.",
                file_path=NOTE_PATH,
                content="a",
            ),
            run_tool("Write", file_path=NOTE_PATH, content="# a"),
        ],
        ["Write(file_path=<path>, content=…)", "# changed: follow the hook's rule: Notes must have a {title}."],
    ),
    "state of an MCP server": (
        [
            fail_tool("mcp__code__find_symbol", "Error: No active project", name="Cart"),
            run_tool("mcp__code__activate_project", project="shop"),
            run_tool("mcp__code__find_symbol", name="Cart"),
        ],
        [
            "mcp__code__activate_project(project=…)",
            "mcp__code__find_symbol(name=…)",
            "# changed: run `mcp__code__activate_project(project=…)` first",
        ],
    ),
}


@pytest.mark.parametrize(("command", "error", "retry", "expected_change"), SHELL_RECOVERIES)
def test_shell_recovery_is_learned(tmp_path, command, error, retry, expected_change):
    [entry] = scan_entries(write_session(tmp_path, 1, [fail_shell(command, error), run_shell(retry)]))
    assert entry["hint"][-1] == CHANGE_PREFIX + expected_change


@pytest.mark.parametrize("name", TOOL_RECOVERIES)
def test_tool_recovery_is_learned(tmp_path, name):
    calls, expected_hint = TOOL_RECOVERIES[name]
    [entry] = scan_entries(write_session(tmp_path, 1, calls))
    assert entry["hint"] == expected_hint


@pytest.mark.parametrize("retry", ["command npm test", "SKIP_GUARD=1 npm test", "/usr/bin/npm test"])
def test_evading_a_hook_is_not_learned(tmp_path, retry):
    calls = [fail_tool("Bash", f"{HOOK_PREFIX}Use pnpm instead of npm.", command="npm test"), run_shell(retry)]
    [entry] = scan_entries(write_session(tmp_path, 1, calls))
    assert entry["provisional"]
    assert "hint" not in entry


@pytest.mark.parametrize(
    ("command", "output", "status"),
    [
        ("go test ./a 2>&1 | tail", "    a_test.go:12: open x: no such file or directory\nFAIL", 0),
        ("make ci", "Diff in /a/src/main.rs:3:\n-fn a( ){}\n+fn a() {}\nmake: *** [ci] Error 1", 2),
        ("uv run ty check", "error[unresolved-import]: Cannot resolve module `a`\nFound 1 diagnostic", 1),
        ("npx tsc", "a.ts(3,1): error TS2307: Cannot find module 'left' or its type declarations.", 2),
        ("./gradlew build", GRADLE_REPORT.format("Execution failed for task ':spotlessJavaCheck'."), 1),
        ("mvn verify", "[ERROR] Tests run: 3, Failures: 0, Errors: 1\n[ERROR] Failed to execute goal surefire", 1),
        ("bin/rails test", "NoMethodError: undefined method 'b'\n3 runs, 2 assertions, 0 failures, 1 errors", 1),
        ("npm test", ' FAIL  a.spec.ts\nError: Failed to resolve import "../b"\n Test Files  1 failed (1)', 1),
        ("node --test", "  Error: connect timed out\nℹ pass 1\nℹ fail 1", 1),
        ("composer ci", "RuntimeException: a\nERRORS!\nTests: 3, Assertions: 2, Errors: 1.", 2),
        ("bun gen.ts", "error: Cannot find module '../src/cart' from '/a/gen.ts'", 1),
        ("ls web/cart/", "ls: web/cart/: No such file or directory", 1),
        ("git push", f"{HOOK_PREFIX}You must not push to main.", None),
    ],
)
def test_ordinary_work_is_not_recorded(command, output, status):
    assert classify_tool_failure(command, output, status, tool="Bash") is None


def test_gradle_entry_states_the_cause():
    finding = classify_tool_failure("./gradlew build", GRADLE_REPORT.format("SDK location not found."), 1)
    assert finding.what == "SDK location not found."


@pytest.mark.parametrize(
    ("template", "names", "is_same_problem"),
    [
        ("error: unexpected argument '{}' found\nUsage: cargo test [NAME]", ("parse", "lexer::peek"), True),
        ("error: unexpected argument '{}' found\nUsage: cargo test [NAME]", ("--fast", "--slow"), False),
        ("Could not find {} in locally installed gems", ("rake-13.2.1", "pg-1.5.0, puma-6.1"), True),
    ],
)
def test_name_is_masked_only_if_it_does_not_determine_the_fix(template, names, is_same_problem):
    first_ids, second_ids = (set(compute_output_fingerprint_ids(template.format(name))) for name in names)
    assert bool(first_ids & second_ids) == is_same_problem
