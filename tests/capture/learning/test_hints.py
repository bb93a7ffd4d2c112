"""The hints that a scan derives from a failure and the calls after it."""

import pytest

from error_ledger.core.hints import CHANGE_PREFIX, get_change_key
from tests.support.scanning import scan_entries
from tests.support.sessions import PROJECT_ROOT, edit_file, fail_shell, fail_tool, run_shell, run_tool, write_session

MISSING_MODULE = "ModuleNotFoundError: No module named 'tabulate'"
GATEWAY_ERROR = "HTTP 502: Bad Gateway (https://api.example.test/graphql)"
BAD_INTERPRETER = "bash: ./deploy.sh: /bin/bash^M: bad interpreter: No such file or directory"
UNAUTHORIZED = "error: You must be logged in to the server (Unauthorized)"
CURL_401 = "curl: (22) The requested URL returned error: 401"
LARGE_FILE = (
    "File content (41200 tokens) exceeds maximum allowed tokens (25000). Please use offset and limit parameters to"
    " read specific portions of the file."
)

# The failing command, its error, the command that passes, and the expected step and change.
CHANGED_RETRIES = {
    "dropped prefix": (
        "wrap bun run build 2>&1 | tail -5",
        "error: unrecognized subcommand 'bun'\n\nUsage: wrap <COMMAND>",
        "bun run build 2>&1 | tail -40",
        "bun run build",
        "remove the `wrap` prefix",
    ),
    "dropped prefix of a check": (
        "wrap bun test",
        "error: unrecognized subcommand 'bun'\n\nUsage: wrap <COMMAND>",
        "bun test",
        "bun test",
        "remove the `wrap` prefix",
    ),
    "missing prefix program": (
        "timeout 30 ./serve.sh",
        "zsh: command not found: timeout",
        "./serve.sh",
        "./serve.sh",
        "remove the `timeout` prefix",
    ),
    "added prefix": (
        "pytest tests/unit/test_cart.py",
        "bash: pytest: command not found",
        "uv run pytest tests/unit/test_cart.py -q",
        "uv run pytest <path> -q",
        "prefix it with `uv run`",
    ),
    "renamed program": (
        "python tools/report.py",
        "zsh: command not found: python",
        "python3 tools/report.py",
        "python3 tools/report.py",
        "use `python3` instead of `python`",
    ),
    "renamed program with an inline script": (
        "python -c 'import json; print(1)'",
        "zsh: command not found: python",
        "python3 -c 'import json; print(2)'",
        "python3 -c '…'",
        "use `python3` instead of `python`",
    ),
    "other launcher": (
        "pip install tabulate",
        "zsh: command not found: pip",
        "python3 -m pip install tabulate",
        "python3 -m pip install tabulate",
        "prefix it with `python3 -m`",
    ),
    "program path": (
        "deploy --stage test",
        "bash: deploy: command not found",
        "/home/dev/.local/bin/deploy --stage test",
        "~/.local/bin/deploy --stage test",
        "run it as `~/.local/bin/deploy`",
    ),
    "plugin form": (
        "docker-compose up -d",
        "bash: docker-compose: command not found",
        "docker compose up -d",
        "docker compose up -d",
        "use `docker compose` instead of `docker-compose`",
    ),
    "added flag": (
        "npm install",
        "npm error code ERESOLVE\nnpm error ERESOLVE unable to resolve dependency tree",
        "npm install --legacy-peer-deps",
        "npm install --legacy-peer-deps",
        "add `--legacy-peer-deps`",
    ),
    "added flag with operands": (
        "git push",
        "fatal: The current branch cart has no upstream branch.",
        "git push -u origin cart",
        "git push -u origin cart",
        "add `-u`",
    ),
    "dropped flag in a later step": (
        "tracker sync && tracker status --short",
        "Error: unknown flag: --short",
        "tracker status",
        "tracker status",
        "drop `--short`",
    ),
    "replaced option letter": (
        "cat -A src/cart/view.ts | head",
        "cat: illegal option -- A\nusage: cat [-belnstuv] [file ...]",
        "cat -v src/cart/view.ts | head",
        "cat -v <path>",
        "drop `-A` and use `-v`",
    ),
    "quoted brackets": (
        "git add app/[sku]/view.tsx && git status",
        "(eval):1: no matches found: app/[sku]/view.tsx",
        "git add 'app/[sku]/view.tsx'",
        "git add 'app/[sku]/view.tsx'",
        "quote the argument, so that the shell does not expand it",
    ),
    "quoted parentheses": (
        "git add app/(shop)/view.tsx",
        "(eval):1: no matches found: app/(shop)/view.tsx",
        'git add "app/(shop)/view.tsx"',
        'git add "app/(shop)/view.tsx"',
        "quote the argument, so that the shell does not expand it",
    ),
    "quoted flag value": (
        "grep -rn total src --include=*.ts",
        "(eval):1: no matches found: --include=*.ts",
        "grep -rn total src --include='*.ts'",
        "grep -rn total src --include='*.ts'",
        "quote the argument, so that the shell does not expand it",
    ),
    "backticks": (
        'tracker note 7 "Call `sync-cart` before you pay"',
        "zsh:1: command not found: sync-cart",
        "tracker note 7 'Call `sync-cart` before you pay'",
        "tracker note 7 '…'",
        "use single quotes, or escape backticks, in text that the shell must not run",
    ),
    "added directory": (
        "npm run build",
        'npm error Missing script: "build"',
        f"cd {PROJECT_ROOT}/web && npm run build",
        "cd <project-root>/web && npm run build",
        "run it from `<project-root>/web`",
    ),
    "dropped directory": (
        "cd web && npm run build",
        "(eval):cd:1: no such file or directory: web",
        "npm run build",
        "npm run build",
        "remove the `cd`",
    ),
    "added variable": (
        "go build ./...",
        "open /home/dev/.cache/go-build/a1/x-d: operation not permitted",
        "GOCACHE=/tmp/go-cache go build ./...",
        "GOCACHE=/tmp/go-cache go build ./...",
        "set `GOCACHE`",
    ),
    "corrected path": (
        "git add web/src/cart.ts",
        "fatal: pathspec 'web/src/cart.ts' did not match any files",
        "git add src/cart.ts",
        "git add src/cart.ts",
        "correct the path (`src/cart.ts`)",
    ),
    "corrected script name": (
        "npm run bundle-all",
        'npm error Missing script: "bundle-all"',
        "npm run bundle:all",
        "npm run bundle:all",
        "use `bundle:all` instead of `bundle-all`",
    ),
    "dropped field": (
        "gh pr view 7 --json title,merged,url",
        'Unknown JSON field: "merged"\nAvailable fields:\n  title\n  url',
        "gh pr view 7 --json title,url",
        "gh pr view 7 --json title,url",
        "drop the field that the error names from `--json` (`merged`)",
    ),
    "generic request": (
        "gh pr edit 7 --body-file notes.md",
        "GraphQL: Projects (classic) is being deprecated (repository.pullRequest.projectCards)",
        "gh api repos/acme/shop/pulls/7 -X PATCH -F body=@notes.md",
        "gh api repos/acme/shop/pulls/7 -X PATCH -F body=@notes.md",
        "use `gh api` instead of `gh pr edit`",
    ),
    "ignored path": (
        "git add plans/cart.md && git commit -m 'Plan'",
        "The following paths are ignored by one of your .gitignore files:\nplans\nhint: Use -f to add them.",
        "git add -f plans/cart.md && git commit -m 'Plan'",
        "git add -f <path>",
        "add `-f`",
    ),
    "empty argument": (
        "sed -i 's/a/b/' src/cart.ts",
        'sed: 1: "src/cart.ts": unterminated substitute pattern',
        "sed -i '' 's/a/b/' src/cart.ts",
        "sed -i '' 's/a/b/' <path>",
        "add `''` after `-i`",
    ),
    "escaped exclamation mark": (
        'python3 -c "print(1 != 2)"',
        "    print(1 \\!= 2)\nSyntaxError: unexpected character after line continuation character",
        "python3 <<'EOF'\nprint(1 != 2)\nEOF",
        "python3 <<'EOF'",
        "pass the script in a quoted here-document, so that `!` is not escaped",
    ),
    "program of a missing script": (
        "npm run typecheck",
        'npm error Missing script: "typecheck"',
        "npx tsc --noEmit",
        "npx tsc --noEmit",
        "use `npx tsc` instead of `npm run typecheck`",
    ),
    "variant of a program": (
        "timeout 30 ./serve.sh",
        "zsh: command not found: timeout",
        "gtimeout 30 ./serve.sh",
        "gtimeout 30 <path>",
        "use `gtimeout` instead of `timeout`",
    ),
    "substitute with the same operands": (
        "terraform apply",
        "zsh: command not found: terraform",
        "tofu apply",
        "tofu apply",
        "use `tofu` instead of `terraform`",
    ),
    "other search program": (
        "rg -n total src/cart",
        "zsh: command not found: rg",
        "grep -rn total src/cart",
        "grep -rn total src/cart",
        "use `grep` instead of `rg`",
    ),
}
OTHER_RECOVERIES = {
    "set-up step among unrelated calls": (
        [
            fail_shell("python3 report.py", MISSING_MODULE),
            run_shell("pip list"),
            edit_file("notes.py"),
            run_shell("pip install tabulate"),
            run_shell("git add notes.py"),
            run_shell("python3 report.py 2>&1 | tail -5"),
        ],
        ["pip install tabulate", "python3 report.py", "# changed: run `pip install tabulate` first"],
    ),
    "set-up step on the retry's line": (
        [fail_shell("python3 report.py", MISSING_MODULE), run_shell("pip install tabulate && python3 report.py")],
        ["pip install tabulate", "python3 report.py", "# changed: run `pip install tabulate` first"],
    ),
    **{
        f"in-place edit: {command}": (
            [fail_shell("./deploy.sh", BAD_INTERPRETER), run_shell(command), run_shell("./deploy.sh")],
            [command, "./deploy.sh", f"# changed: run `{command}` first"],
        )
        for command in (
            "sed -i 1d ./deploy.sh",
            "sed -i.bak 1d ./deploy.sh",
            "sed -Ei 1d ./deploy.sh",
            "sed --in-place=.bak 1d ./deploy.sh",
            "awk -i inplace -f header.awk ./deploy.sh",
        )
    },
    "inspection of the failing script before its repair": (
        [
            fail_shell("./deploy.sh", BAD_INTERPRETER),
            run_shell("file ./deploy.sh"),
            run_shell("dos2unix ./deploy.sh"),
            run_shell("./deploy.sh"),
        ],
        ["dos2unix ./deploy.sh", "./deploy.sh", "# changed: run `dos2unix ./deploy.sh` first"],
    ),
    **{
        f"launcher: {prefix}": (
            [fail_shell("vite", "bash: vite: command not found"), run_shell(f"{prefix} vite")],
            [f"{prefix} vite", f"# changed: prefix it with `{prefix}`"],
        )
        for prefix in ("npx", "yarn", "pnpm exec", "mise x --", "xvfb-run", "docker compose run web")
    },
    "step before a repeat of the error": (
        [
            fail_shell("python3 report.py", MISSING_MODULE),
            run_shell("pip install --upgrade pip"),
            fail_shell("python3 report.py", MISSING_MODULE),
            run_shell("uv sync"),
            run_shell("python3 report.py"),
        ],
        ["uv sync", "python3 report.py", "# changed: run `uv sync` first"],
    ),
    "directory change in its own call": (
        [
            fail_shell("npm run build", 'npm error Missing script: "build"'),
            run_shell("cd web"),
            run_shell("npm run build"),
        ],
        ["cd web && npm run build", "# changed: run it from `web`"],
    ),
    "edit": (
        [
            fail_shell("pnpm compile", "Invalid package.json in package.json"),
            edit_file("package.json"),
            run_shell("pnpm compile"),
        ],
        ["edit package.json", "pnpm compile", "# changed: edit package.json first"],
    ),
    "transient failure": (
        [fail_shell("gh pr merge 7", GATEWAY_ERROR), run_shell("git fetch"), run_shell("gh pr merge 7 --squash")],
        ["gh pr merge 7", "# changed: nothing. The failure is transient, so retry"],
    ),
    **{
        f"stale lock file: {command}": (
            [
                fail_shell("git stash", f"fatal: Unable to create '{PROJECT_ROOT}/.git/index.lock': File exists."),
                run_shell(f"{command} && git stash"),
            ],
            [command, "git stash", f"# changed: run `{command}` first"],
        )
        for command in (
            "rm .git/index.lock",
            "rm -f .git/index.lock .git/HEAD.lock",
            "unlink .git/index.lock",
            "find .git -name index.lock -delete",
        )
    },
    "pipeline as a set-up step": (
        [
            fail_shell("npm start", "Error: listen EADDRINUSE: address already in use :::3000"),
            run_shell("lsof -ti:3000 | xargs kill"),
            run_shell("npm start"),
        ],
        ["lsof -ti:3000 | xargs kill", "npm start", "# changed: run `lsof -ti:3000 | xargs kill` first"],
    ),
    "escalated permissions": (
        [
            fail_shell(
                "git fetch", "fatal: unable to access 'https://example.test/': Could not resolve host: example.test"
            ),
            run_shell("git fetch", dangerouslyDisableSandbox=True),
        ],
        ["git fetch", "# changed: run it outside the sandbox, with escalated permissions"],
    ),
    "added tool parameters": (
        [
            fail_tool("Read", LARGE_FILE, file_path=f"{PROJECT_ROOT}/orders.log"),
            run_tool("Grep", pattern="total", path=f"{PROJECT_ROOT}/orders.log"),
            run_tool("Read", file_path=f"{PROJECT_ROOT}/orders.log", offset=1, limit=200),
        ],
        ["Read(file_path=<path>, offset=1, limit=200)", "# changed: add `limit` and `offset`"],
    ),
    "changed tool parameter": (
        [
            fail_tool("mcp__tracker__list", "Invalid state 'opened'", state="opened", prompt="private words"),
            run_tool("mcp__tracker__list", state="open", prompt="private words"),
        ],
        ["mcp__tracker__list(state=open, prompt=…)", "# changed: change `state` to `open`"],
    ),
    "unknown sub-agent type": (
        [
            fail_tool(
                "Task",
                "Agent type 'reviewer' not found. Available agents: Explore",
                subagent_type="reviewer",
                prompt="a",
            ),
            run_tool("Task", subagent_type="Explore", prompt="private words"),
        ],
        ["Task(subagent_type=Explore, prompt=…)", "# changed: change `subagent_type` to `Explore`"],
    ),
    "command instead of a missing skill": (
        [
            fail_tool("Skill", "<tool_use_error>Unknown skill: commit</tool_use_error>", skill="commit"),
            run_shell("git status"),
            run_shell("git add cart.ts && git commit -m 'Tidy'"),
        ],
        ["git commit -m '…'", "# changed: use `git commit` instead of `Skill`"],
    ),
}
NON_RECOVERIES = {
    "other object": [
        fail_shell("tmux attach -t build-1", "can't find session: build-1"),
        run_shell("tmux attach -t build-2"),
    ],
    "other subcommand": [
        fail_shell("npm run deploy", 'npm error Missing script: "deploy"'),
        run_shell("npm run build"),
    ],
    "help text": [fail_shell("tracker list --all", "Error: unknown flag: --all"), run_shell("tracker list --help")],
    "lookup of the program": [fail_shell("jq . a.json", "zsh: command not found: jq"), run_shell("which jq")],
    "installation with no retry": [fail_shell("jq", "zsh: command not found: jq"), run_shell("brew install jq")],
    "discarded error": [
        fail_shell("python3 report.py", MISSING_MODULE),
        run_shell("python3 report.py --all 2>/dev/null || true"),
    ],
    "same error under a pipe": [
        fail_shell("python3 report.py", MISSING_MODULE),
        run_shell("python3 -u report.py 2>&1 | tail -1", MISSING_MODULE),
    ],
    "program as the operand of a query": [
        fail_shell("jq .name package.json", "bash: jq: command not found"),
        run_shell("dpkg -l jq"),
    ],
    "script as the operand of an edit": [
        fail_shell("./deploy.sh", BAD_INTERPRETER),
        run_shell("perl -pi -e chomp ./deploy.sh"),
    ],
    **{
        f"skipped work or ignored failure: {retry}": [fail_shell(command, error), run_shell(retry)]
        for command, error, retry in (
            ("python3 report.py", MISSING_MODULE, "python3 -m py_compile report.py"),
            ("python3 report.py", MISSING_MODULE, "python3 -m black report.py"),
            ("node build.js", "Error: Cannot find module 'esbuild'", "node --check build.js"),
            ("node build.js", "Error: Cannot find module 'esbuild'", "npx eslint build.js"),
            ("bash deploy.sh", "deploy.sh: line 3: aws: command not found", "bash -n deploy.sh"),
            ("make deploy", "make: aws: No such file or directory", "make -n deploy"),
            ("make deploy", "make: aws: No such file or directory", "make -i deploy"),
            ("kubectl apply -f a.yml", UNAUTHORIZED, "kubectl apply -f a.yml --dry-run=client"),
            ("curl -fsS https://example.test/a", CURL_401, "curl -sS https://example.test/a"),
        )
    },
    **{
        f"unrelated program: {other_command}": [
            fail_shell(command, f"bash: {command.split()[0]}: command not found"),
            run_shell(other_command),
        ]
        for command, other_command in (
            ("psql -h db -c 'select 1'", "ping -c 1 db"),
            ("terraform apply", "git apply fix.patch"),
            ("pnpm build", "mkdir build"),
            ("go build ./...", "cargo build"),
            ("go version", "mongosh"),
            ("gh pr list", "ghc Main.hs"),
        )
    },
    "local run of a remote command": [
        fail_shell("ssh build-host uptime", "deploy@build-host: Permission denied (publickey)."),
        run_shell("uptime"),
    ],
    "no visible change": [fail_shell("python3 report.py", MISSING_MODULE), run_shell("python3 report.py")],
    "too many candidates": [
        fail_shell("make up", "sh: docker: command not found"),
        *[edit_file(f"module{index}.py") for index in range(4)],
        run_shell("make up"),
    ],
    "guessed file": [
        fail_shell("cat src/cart.ts", "cat: src/cart.ts: No such file or directory"),
        run_shell("cat lib/cart.ts"),
    ],
    "source edit before a check": [
        fail_shell("pytest", MISSING_MODULE),
        edit_file("cart.py"),
        run_shell("pytest"),
    ],
    "failing test": [
        fail_shell("pytest", "FAILED tests/test_cart.py::test_total - assert 1 == 2\n=== 1 failed in 0.1s ==="),
        edit_file("cart.py"),
        run_shell("pytest"),
    ],
    "lint finding": [
        fail_shell("npm run lint", "src/cart.ts:3:1: error Unexpected var\n1 problem (1 error, 0 warnings)"),
        run_shell("npm run lint -- --fix"),
    ],
    "stale edit": [
        fail_tool("Edit", "<tool_use_error>String to replace not found in file.</tool_use_error>", file_path="a.ts"),
        run_tool("Read", file_path="a.ts"),
        edit_file("a.ts"),
    ],
}


def scan_hints(directory, calls, day=1):
    return [entry["hint"] for entry in scan_entries(write_session(directory, day, calls)) if "hint" in entry]


@pytest.mark.parametrize("name", CHANGED_RETRIES)
def test_changed_retry_gives_command_and_change(tmp_path, name):
    command, error, retry, expected_step, expected_change = CHANGED_RETRIES[name]
    hints = scan_hints(tmp_path, [fail_shell(command, error), run_shell("git status"), run_shell(retry)])
    assert hints == [[expected_step, CHANGE_PREFIX + expected_change]]


@pytest.mark.parametrize("name", OTHER_RECOVERIES)
def test_recovery_gives_hint(tmp_path, name):
    calls, expected_hint = OTHER_RECOVERIES[name]
    assert scan_hints(tmp_path, calls) == [expected_hint]


@pytest.mark.parametrize("name", NON_RECOVERIES)
def test_unrelated_success_gives_no_hint(tmp_path, name):
    assert scan_hints(tmp_path, NON_RECOVERIES[name]) == []


def test_hints_agree_if_only_their_operands_differ(tmp_path):
    def get_key(day, path, added_flag):
        calls = [fail_shell(f"cat -A {path}", "cat: illegal option -- A"), run_shell(f"cat {added_flag} {path}")]
        return get_change_key(scan_hints(tmp_path, calls, day)[0])

    assert get_key(1, "a.txt", "-v") == get_key(2, "docs/b.md", "-v")
    assert get_key(3, "a.txt", "-v") != get_key(4, "a.txt", "-n")


@pytest.mark.parametrize(
    "retry",
    [
        "deploy --password tr0ub4dor",
        "deploy --password=tr0ub4dor",
        "DB_PASSWORD=tr0ub4dor deploy --password wrong",
        "export API_TOKEN=tr0ub4dor9xQ2 && deploy --password wrong",
        "login --password tr0ub4dor && deploy --password wrong",
    ],
)
def test_hint_never_contains_secret(tmp_path, retry):
    calls = [fail_shell("deploy --password wrong", "Error: access denied for password 'wrong'"), run_shell(retry)]
    hints = scan_hints(tmp_path, calls)
    assert hints
    assert "tr0ub4dor" not in str(hints)


@pytest.mark.parametrize(
    "argument",
    [
        "'Refund order seven'",
        '"Refund"',
        "Refund",
        "$'Refund the buyer\\'s order'",
        "<<'EOF'\nRefund it\nEOF",
        "'退款 Refund'",
    ],
)
def test_hint_never_contains_prompt(tmp_path, argument):
    error = "error: unknown option '--fast'"
    hints = scan_hints(
        tmp_path, [fail_shell(f"claude --fast -p {argument}", error), run_shell(f"claude -p {argument}")]
    )
    assert hints
    assert "Refund" not in str(hints)
    assert "order" not in str(hints)
