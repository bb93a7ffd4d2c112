"""Fuzz targets for shell commands: the parser, the capture policy, the review guard, error lines, titles and hints."""

from pathlib import Path

from error_ledger.capture.analysis.transcript import analyze_transcript
from error_ledger.capture.findings.policy import classify_tool_failure
from error_ledger.core.review import find_review_reason
from error_ledger.core.shell import parse_command
from error_ledger.core.titles import extract_title
from error_ledger.fingerprint.error_lines import excerpt_output, extract_error_lines
from tests.fuzz.clients import validate_findings
from tests.fuzz.target import SECRET_MARKER, FuzzTarget, decode_text, insert_secret
from tests.support.sessions import fail_shell, fail_tool, run_shell, run_tool, write_session

_SEPARATOR = "§"
_SEEDS = [
    "cd app && mysql -e 'select 1' 2>&1 | tail -5§bash: mysql: command not found",
    "cat <<'END' > a.py\nimport yaml\nEND\npython a.py; echo done§ModuleNotFoundError: No module named 'yaml'",
    'A=1 sudo git status --shrot "$(pwd)" || true§error: unknown option `shrot\'\nusage: git status',
    'powershell.exe -Command "ls app/[id]"§zsh:1: no matches found: app/[id]',
]
# The failed command, its output, and the commands that then succeed.
_RECOVERY_SEEDS = [
    "python a.py --x 1§bash: python: command not found§python3 a.py --x 1",
    "git add app/[id]/a.ts§zsh:1: no matches found: app/[id]/a.ts§git add 'app/[id]/a.ts'",
    "npm start§sh: 1: vite: not found§npm install§npm start",
    f"shopctl up --fast§error: unknown option '--fast'§cd /home/dev/shop/api && A={SECRET_MARKER} shopctl up | tail",
    "deploy§Error: TOKEN is not set§source .env && deploy",
]
_WORDS = [
    *("&&", "||", "|", ";", "\n", "$(", "`", "'", '"', "$'", "\\", "<<END\n", "\nEND\n", "2>&1", "(", ")", "{", "#"),
    *("bash -lc ", "cmd /c ", "timeout 5 ", "xargs ", "rm -rf ", "git push -f", "Error: ", "Exit code 1\n", _SEPARATOR),
]


def _check_command(data):
    command, _, output = decode_text(data).partition(_SEPARATOR)
    exit_status = (0, 1, 2, 124, 127)[len(data) % 5]
    if finding := classify_tool_failure(command, output, exit_status, tool="Bash", failed=bool(exit_status)):
        assert finding.what.strip(), "the finding has no text"
        assert len(finding.command) <= 300, "the stored command is over its limit"
    for step in parse_command(command):
        assert all(word in step.text for word in step.words), "a word is not in its step's text"
    excerpt = excerpt_output(output)
    assert all(line in excerpt for line in extract_error_lines(output).text.split("\n")), "a line is not verbatim"
    find_review_reason([command])
    assert find_review_reason([command, "rm -rf build"]), "another step hides a step that needs review"
    assert "\n" not in extract_title(output), "the title has several lines"


def _check_hints(data):
    command, output, *retries = [*decode_text(insert_secret(data)).split(_SEPARATOR), "", ""]
    calls = [fail_shell(command, output), *map(run_shell, retries)]
    calls += [fail_tool("mcp__db__run", output, text=command), run_tool("mcp__db__run", text=retries[0])]
    validate_findings(analyze_transcript(write_session(Path(), 1, calls)).result, "scan")


TARGETS = {
    "command": FuzzTarget(_check_command, lambda: map(str.encode, _SEEDS), _WORDS),
    "hints": FuzzTarget(_check_hints, lambda: map(str.encode, _RECOVERY_SEEDS), [*_WORDS, SECRET_MARKER], 400),
}
