"""The command line with which `--recover` resumes a client's session."""

import pytest

from error_ledger.clients.resume import CONTINUE_PROMPT, build_resume_command


@pytest.mark.parametrize(
    ("client", "command", "expected_command"),
    [
        (
            "claude",
            "claude -p --allowedTools A B --verbose task",
            "claude -p --allowedTools A B --verbose --resume S GO",
        ),
        ("claude", "claude task -c --session-id OLD --model=x -p", "claude --model=x -p --resume S GO"),
        ("claude", "claude -p -r OLD -- --task", "claude -p --resume S GO"),
        (
            "claude",
            "timeout 1h npx -y @anthropic-ai/claude-code task -p --output-format json",
            "timeout 1h npx -y @anthropic-ai/claude-code -p --output-format json --resume S GO",
        ),
        ("claude", "python glm.py -p task --output-format json", "python glm.py -p --output-format json --resume S GO"),
        ("claude", "python job.py --agent claude", None),
        ("claude", "claude -p --input-format stream-json", None),
        ("claude", "claude -p task --worktree", None),
        ("codex", "codex -c a=b exec --json -i a b -s ro task", "codex -c a=b exec --json -s ro resume S GO"),
        ("codex", "codex exec resume --last --json task", "codex exec --json resume S GO"),
        ("codex", "codex e --json task", "codex e --json resume S GO"),
        ("codex", "codex exec --json review", None),
        ("opencode", "opencode run do it -s OLD --format json", "opencode run --format json --session S GO"),
        ("gemini", "gemini -y -p task -o json", "gemini -y -o json --resume S --prompt GO"),
        ("kimi", "kimi -p --file task.md -m k", "kimi -m k --session S --prompt GO"),
    ],
)
def test_resume_command_keeps_options_except_prompt_and_old_session(client, command, expected_command):
    expected = expected_command and [CONTINUE_PROMPT if word == "GO" else word for word in expected_command.split()]
    assert build_resume_command(client, command.split(), "S", same_prompt=False) == expected


def test_session_id_with_leading_dash_is_rejected():
    assert (
        build_resume_command("claude", ["claude", "-p", "task"], "--dangerously-skip-permissions", same_prompt=False)
        is None
    )
