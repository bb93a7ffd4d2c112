"""The capture policy on the kinds of output that fill real transcripts."""

import subprocess

import pytest

from error_ledger import Ledger
from error_ledger.capture.findings.finding import convert_to_entry
from error_ledger.capture.findings.policy import classify_tool_failure, may_hide_failure
from error_ledger.fingerprint.tool_errors import compute_output_fingerprint_ids, compute_tool_error_fingerprint

CLAP_USAGE = "error: unrecognized subcommand 'deno'\n\nUsage: proxy [OPTIONS] <COMMAND>\n\nFor more, try '--help'."
SSH_ERROR = "ssh: connect to host git.test port 22: Connection timed out\nfatal: Could not read from remote repository."


@pytest.mark.parametrize(
    ("command", "output", "status"),
    [
        ("just verify", "pkg/a.go:3:1: exported func lacks a comment\nerror: Recipe `verify` failed on line 4", 1),
        ("task ci", "  3:7  error  'x' is unused  no-unused-vars\n\n✖ 1 problem (1 error, 0 warnings)", 201),
        ("./scripts/lint.sh", "Checking headers\nERROR: src/a.c lacks a licence header", 1),
        ("node tools/smoke.mjs", "FAIL login: connection refused\n4 passed, 1 failed", 1),
        ("git commit -m x", "ruff.....................Failed\n- hook id: ruff\n- exit code: 1", 1),
        ("git commit -m x", "⧗   input: x\n✖   subject may not be empty\nhusky - commit-msg script failed (code 1)", 1),
        ("git push", "✗ typecheck\n🥊 lint (1.2 seconds)\nerror: failed to push some refs to 'origin'", 1),
        ("npm run build", "Failed to compile.\n\n./app/page.tsx:4:7\nType error: 'a' is possibly 'null'.", 1),
        ("npm run build", 'error during build:\nsrc/a.ts (3:9): "b" is not exported by "src/b.ts"', 1),
        ("./gradlew build", "e: file:///app/A.kt:3:9 Unresolved reference: b\nFAILURE: Build failed", 1),
        ("./gradlew build", "CartTest > adds FAILED\n3 tests completed, 1 failed\nBUILD FAILED in 2s", 1),
        ("dotnet run", "Program.cs(3,1): error CS1002: ; expected", 1),
        ("xcodebuild test", "Test Case '-[A b]' failed (0.1 seconds).\n** TEST FAILED **", 65),
        ("rg -n refused src 2>/dev/null", 'src/a.py:3:    raise OSError("connection refused")', 2),
        ("cat .env; ls gone 2>/dev/null", "MAIL=pat@example.test\nREGION=north", 2),
        ("cat notes.md && ./check", "# Notes\nRetry if the upload failed.\nOne\nTwo\nThree\nFour", 1),
        ("gh pr checks 4", "build\tfail\t1m\thttps://ci.test/1\nlint\tpending\t0\thttps://ci.test/2", 8),
        ("gh pr checks 4", "no checks reported on the 'topic' branch", 1),
        ("gh run watch 7 --exit-status", "X main CI\nJOBS\nX build\n  X Run tests\nX Process completed\nX failed", 1),
        ("git merge topic", "CONFLICT (content): Merge conflict in a.md\nAutomatic merge failed; fix conflicts", 1),
        ("curl -f https://docs.test/v9/guide", "curl: (22) The requested URL returned error: 404", 22),
        ("git push", "Permission to use Bash with command git push has been denied.", None),
        ("sleep 600", "Blocked: sleep 600 followed by a check. Run it in the background.", None),
        ("deploy --help", "Usage: deploy [OPTIONS]\n  --force  Ignore an invalid lock", 2),
        ("timeout 5 npm run dev", "ready on port 3000", 124),
        ("pkill -9 -f server", "", 137),
        ('pwsh -NoProfile -Command "Select-String refused *.log"', "a.log:3:connection refused", 1),
        ("cmd /c findstr refused a.log", "connection refused", 1),
        # Successful calls whose output only mentions an error.
        ("cat build.log | tail -3", "bash: cmake: command not found", 0),
        ("tail -1 app.log | cut -c1-80", "Error: connect ECONNREFUSED 127.0.0.1:5432", 0),
        ("docker logs api 2>&1 | tail -2", "ModuleNotFoundError: No module named 'yaml'", 0),
        ("docker compose -f a.yml logs api | tail -2", "Error: connect ECONNREFUSED 127.0.0.1:5432", 0),
        ("gh run view 7 --log-failed | tail -1", "Error: No space left on device", 0),
        ("gh issue view 7 | head", "title: crash\n--\nModuleNotFoundError: No module named 'yaml'", 0),
        ("ssh web 'tail -1 /var/log/app.log' | cut -c1-80", "Error: connect ECONNREFUSED 127.0.0.1:5432", 0),
        ("npm run build | tail -1; ls app", "built\nerror.tsx\npage.tsx", 0),
        ("git log --format=%s | head -1", "error: unknown option is now reported", 0),
        ("echo 'Error: permission denied'; true", "Error: permission denied", 0),
        ("npm test 2>&1 | tail", "Error: connect ECONNREFUSED 127.0.0.1:1\n  12 passing (1s)", 0),
        ("pytest 2>&1 | tail", "FAILED a.py::test_b - KeyError\n1 failed, 2 passed in 1s", 0),
        ("which helm || echo 'helm not found'", "helm not found", 0),
        ("ls .env 2>&1 || echo absent", "ls: cannot access '.env': No such file or directory\nabsent", 0),
        ("deploy --help | head", "Usage: deploy [OPTIONS]\n  --strict  Fail on an unknown option", 0),
        ("cd app && ./sync", "error: connection refused, retrying\ndone", 0),
    ],
)
def test_ordinary_work_is_ignored(command, output, status):
    assert classify_tool_failure(command, output, status) is None


@pytest.mark.parametrize(
    ("command", "failing_step"),
    [
        ("no-such-program --version 2>&1 | head -5", "no-such-program --version 2>&1"),
        ("no-such-program up || true", "no-such-program up"),
        ('cd . && no-such-program up; echo "status $?"', "no-such-program up"),
        ('echo "$(no-such-program id)"', "no-such-program id"),
    ],
)
def test_failure_that_the_shell_hides_is_recorded(command, failing_step):
    result = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0
    assert may_hide_failure(command, result.stdout)
    finding = classify_tool_failure(command, result.stdout, failed=False)
    assert finding.category == "environment"
    assert finding.command == failing_step
    assert "no-such-program" in finding.what


@pytest.mark.parametrize(
    ("command", "error", "other_output"),
    [
        ("git push 2>&1 | tail -3", SSH_ERROR, ""),
        ("python app.py 2>&1 | tail", "ModuleNotFoundError: No module named 'yaml'", "loading\n"),
        ("npm test 2>&1 | tail", "sh: 1: vitest: not found", "> app@1.0.0 test\n> vitest\n\n"),
        ("docker ps 2>&1 | head", "Cannot connect to the Docker daemon at unix:///var/run/docker.sock.", ""),
        ("curl -sS http://localhost:8000 | jq .", "curl: (7) Failed to connect to localhost port 8000", ""),
        ("gh pr list 2>&1; echo done", "HTTP 401: Bad credentials (https://api.github.com/graphql)", ""),
        ("pip install rich 2>&1 | tail", "error: externally-managed-environment", ""),
        ("cat a.txt; psql -c 'select 1' | head", "(eval):1: command not found: psql", "one\ntwo\n3\n4\n5\n"),
        ("ls; ./seed 2>&1 | tail; ls", "Error: connect ECONNREFUSED 127.0.0.1:5432", "a\nb\nc\nd\ne\n"),
        ("go build ./... 2>&1 | head", "go: go.mod requires go >= 1.30 (running go 1.22.1)", ""),
        ("cargo test 2>&1 | tail", "error: failed to write a.o: No space left on device (os error 28)", ""),
    ],
)
def test_error_under_exit_status_0_is_recorded(command, error, other_output):
    finding = classify_tool_failure(command, other_output + error, 0)
    assert finding.what == error
    assert finding.provisional is False


@pytest.mark.parametrize(
    ("command", "output", "status", "expected"),
    [
        ("timeout 60 ./import.sh", "", 124, "import.sh timed out"),
        ("timeout 1 sleep 5", "", 124, "sleep timed out"),
        ("python train.py", "Exit code 137", None, "train.py was killed by SIGKILL"),
        ("npm test", "", -9, "npm was killed by SIGKILL"),
        ("python train.py", "epoch 1\nKilled", 137, "Killed"),
        ("terraform apply", "Exit code 143\nCommand timed out after 2m 0s", None, "Command timed out"),
    ],
)
def test_killed_command_is_recorded(command, output, status, expected):
    finding = classify_tool_failure(command, output, status)
    assert finding.what.startswith(expected)
    assert finding.provisional is False


@pytest.mark.parametrize(
    ("tool", "command", "output", "status"),
    [
        ("Bash", "proxy deno test | tail", CLAP_USAGE, 0),
        ("Bash", "cat -A a.txt | head", "cat: illegal option -- A\nusage: cat [-belnstuv] [file ...]", 0),
        ("Bash", "grep -P 'a' b | head", "grep: invalid option -- P\nusage: grep [-abc] [pattern]", 0),
        ("Bash", "git add app/[id]/page.tsx", "(eval):1: no matches found: app/[id]/page.tsx", 1),
        ("Bash", "head -n -1 a.txt", "head: illegal line count -- -1", 1),
        ("Bash", "rg --type tsx total", "rg: unrecognized file type: tsx", 2),
        ("Bash", "status=1", "zsh:1: read-only variable: status", 1),
        ("Bash", 'git commit -m "Rename `parse` to load"', "zsh:1: command not found: parse", 0),
        ("Bash", "npm run lint", 'npm error Missing script: "lint"\nnpm error\nnpm error To see a list, run:', 1),
        ("Bash", "mise run fmt", "mise ERROR no task fmt found", 1),
        ("Bash", "pytest --cov", "ERROR: usage: pytest [options]\npytest: error: unrecognized arguments: --cov", 4),
        ("Bash", "sed -i 's/a/b/' c.txt", 'sed: 1: "c.txt": command c expects \\ followed by text', 1),
        ("Bash", "ship run --dry", "error: found 1 error\n\n  ship run --dry\n           ^ Unknown arguments", 1),
        ("Bash", "gh pr create --label x", "must provide `--title` and `--body`\n\nUsage:  gh pr create [flags]", 1),
        ("Bash", "tmux kill-session -t worker-3", "can't find session: worker-3", 1),
        ("Skill", "", "<tool_use_error>Unknown skill: release</tool_use_error>", None),
        ("Search", "", "<tool_use_error>Error: No such tool available: Search</tool_use_error>", None),
        ("Read", "", "File content (40000 tokens) exceeds maximum allowed tokens (25000). Use offset.", None),
        ("Read", "", "EISDIR: illegal operation on a directory, read", None),
        ("Task", "", "Agent type 'reviewer' not found. Available agents: general-purpose", None),
        ("mcp__db__query", "", "MCP error -32602: Invalid arguments for tool query: sql is required", None),
    ],
)
def test_usage_error_is_provisional(tool, command, output, status):
    finding = classify_tool_failure(command, output, status, tool=tool)
    assert finding.provisional is True
    assert finding.tool == tool


@pytest.mark.parametrize(
    "error",
    [
        "open /home/dev/.cache/go-build/a1/b2-d: operation not permitted",
        "pattern ./cmd/...: directory prefix is missing",
    ],
)
def test_go_setup_error_is_recorded(error):
    finding = classify_tool_failure("go test ./cmd/...", f"# shop/cmd\n{error}\nFAIL\tshop/cmd [setup failed]\nFAIL", 1)
    assert finding.what == error


@pytest.mark.parametrize(
    ("first_error", "second_error"),
    [
        ("Cannot find module 'zod' from '/app/cart.ts'", "Cannot find module 'zod' from '/app/lib/pay.tsx'"),
        ('sed: 1: "src/a.ts": unterminated substitute pattern', 'sed: 1: "lib/b.go": extra characters at the end'),
        (
            "SyntaxError: Export named 'pay' not found in module '/app/dist/index.js'.",
            "SyntaxError: Export named 'ship' not found in module '/app/dist/index.js'.",
        ),
    ],
)
def test_errors_with_one_fix_have_one_fingerprint(first_error, second_error):
    fingerprint = compute_tool_error_fingerprint(first_error, "", is_usage_error=False)
    assert fingerprint.id in compute_output_fingerprint_ids(second_error)


def test_what_has_the_error_lines_once_without_earlier_output():
    output = f"Checked 9 files.\n[main 0f3a9c1] Fix the failed upload\n 1 file changed\n{SSH_ERROR}\n\n{SSH_ERROR}"
    finding = classify_tool_failure("git add a && git commit -m x && git push && echo pushed", output, 128)
    assert finding.what == SSH_ERROR
    assert finding.command == "git push"


def test_what_omits_search_results():
    output = "src/a.py:3:    raise KeyError(secret_name)\nrg: lib: No such file or directory (os error 2)\nsrc/b.py:1:x"
    assert classify_tool_failure("rg -n x src lib", output, 2).what == output.split("\n")[1]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd app && curl -fsS https://pay.test/v1/charges | jq .", "curl -fsS https://pay.test/v1/charges"),
        ("deploy --note 'Tell the team that the launch has moved'", "deploy --note '…'"),
        ("deploy --note \"$(cat <<'EOF'\nIt's private.\nEOF\n)\"", 'deploy --note "…"'),
        ("deploy <<EOF\nprivate\nEOF", "deploy <<EOF"),
        ("deploy --password hunter2hunter2", "deploy --password [REDACTED]"),
        ("deploy " + "a " * 200, ("deploy " + "a " * 200)[:299] + "…"),
        ("'C:\\Program Files\\PowerShell\\7\\pwsh.exe' -Command 'cd app; deploy prod'", "deploy prod"),
        ('cmd.exe /d /s /c "cd app && deploy prod"', "deploy prod"),
    ],
)
def test_command_is_the_failing_step_without_text_or_secrets(command, expected):
    assert classify_tool_failure(command, "The requested URL returned error: 401", 22).command == expected


def test_huge_line_with_a_lone_surrogate_is_truncated():
    finding = classify_tool_failure("./job", "error: " + "a_" * 100_000 + "\ud800 rejected", 1)
    assert finding.what.startswith("error: a_")
    assert finding.what.endswith(" rejected")


def test_key_comes_from_the_raw_output_and_not_from_the_selected_lines():
    output = 'sh: 1: biome: not found\nerror: script "lint" exited with code 127'
    finding = classify_tool_failure("bun run lint", output, 127)
    assert finding.what == "sh: 1: biome: not found"
    assert finding.key == 'output:sh: #: biome: not found\nerror: script "lint" exited with code #'


def record_calls(ledger, command_template, output_template, names):
    for name in names:
        finding = classify_tool_failure(command_template.format(name), output_template.format(name), 1, tool="Bash")
        ledger.add_entries([convert_to_entry(finding, source="scan", client="claude", session=name)])


@pytest.mark.parametrize(
    ("command_template", "output_template"),
    [
        ("pool attach {}", "Error: No worker running in slot '{}'"),
        ("gh pr view --json url,{}", 'Unknown JSON field: "{}"\nAvailable fields:\n  url'),
        ("git add app/[id]/{}.tsx", "zsh:1: no matches found: app/[id]/{}.tsx"),
        ("gh api repos/o/{}?ref=main", "zsh:1: no matches found: repos/o/{}?ref=main"),
    ],
)
def test_echoed_argument_neither_splits_a_problem_nor_prevents_recall(tmp_path, command_template, output_template):
    ledger = Ledger(tmp_path / "errors.jsonl")
    record_calls(ledger, command_template, output_template, ["billing", "search"])
    assert [problem.count for problem in ledger.query().problems] == [2]
    pasted_output = "Exit code 1\nFetched 3 branches\n" + output_template.format("checkout")
    assert [problem.verdict for problem in ledger.recall(pasted_output)] == ["same"]


@pytest.mark.parametrize(
    ("command_template", "output_template"),
    [
        ("python -m {}", "/usr/bin/python: No module named '{}'"),
        ("sudo {} up", "zsh:1: command not found: {}"),
        ("deploy --from {}", "Error: environment variable '{}' is not set"),
        ("pip install {}", "ERROR: No matching distribution found for '{}'"),
    ],
)
def test_missing_name_is_its_own_problem(tmp_path, command_template, output_template):
    ledger = Ledger(tmp_path / "errors.jsonl")
    record_calls(ledger, command_template, output_template, ["billing", "search"])
    assert [problem.count for problem in ledger.query().problems] == [1, 1]
    assert "same" not in [problem.verdict for problem in ledger.recall(output_template.format("checkout"))]
