"""One declarative `ClientSpec` for each agent CLI. The hook imports this module, so it holds only data.

To add a client: declare its spec here, write its adapters in `adapters/` and list them in `adapters/registry.py`.
Then add its layout to `agents/install/layouts.py`.
"""

import os
from typing import Literal

from error_ledger.utils.named_tuple import NamedTuple

# `run` sets this variable for its command, so that the hooks write no second receipt.
WRAPPED_VARIABLE = "ERROR_LEDGER_WRAPPED"

type Shell = Literal["posix", "powershell", "cmd"]


class ResumeSyntax(NamedTuple):
    """A client's command-line syntax. Lists are space-separated. An unlisted option is assumed to take one value."""

    resume_option: str  # the option that takes a session id, or "" if `resume` is a subcommand
    json_options: str
    flags: str  # options that take no value
    subcommands: str = ""
    non_resumable_subcommands: str = ""
    variadic_options: str = ""
    prompt_options: str = ""
    attachment_options: str = ""
    session_options: str = ""  # removed from the resume command, which selects its own session
    non_resumable_options: str = ""  # with these, no session is saved for the working directory


class ClientSpec(NamedTuple):
    name: str  # also the name of its executable
    vendor: str  # the provider that it calls by default
    # The data directory is `$home_variable/home_subdirectory`. If the variable is unset, `default_home` replaces it.
    home_variable: str
    default_home: str
    resume_syntax: ResumeSyntax
    home_subdirectory: str = ""
    history_patterns: tuple[str, ...] = ()  # globs, relative to the data directory
    base_url_variable: str = ""
    # Pairs of a boolean environment variable and the cloud vendor that it selects.
    cloud_variables: tuple[tuple[str, str], ...] = ()
    # Text in a command's output which shows that the client's sandbox denied the command.
    sandbox_refusals: tuple[str, ...] = ()
    # Matches the fatal error in text mode, where stderr also contains the prompt and tool output.
    fatal_error_pattern: str = ""
    # How a sub-agent contributes to an error id. Frozen, because ledgers store these ids.
    subagent_id_mode: Literal["agent", "ignored", "session"] = "agent"
    # False if a stall and a normal stop leave identical transcripts.
    transcript_shows_stalls: bool = True
    # Whether `run` can find the session in the client's history when the output has no session id.
    supports_session_lookup: bool = True
    # False if the client prints a session id, but discards the session unless a reply completes.
    saves_unanswered_session: bool = True
    # The shells that run hook commands and the model's commands on Windows. "posix" is Git Bash.
    windows_hook_shell: Shell = "posix"
    windows_tool_shell: Shell = "posix"
    # Text in a transcript's last rows which shows that a request failed.
    failed_turn_marker: bytes = b""
    # How long the session-end hook waits for its analysis, for a container that stops when its client exits.
    session_end_wait_seconds: float = 1.2
    # True if commands run in a login shell, whose profile may replace the PATH that the hook receives.
    uses_login_shell: bool = False

    def get_data_directory(self) -> str:
        """Return the directory of the client's history, according to the current environment."""
        home = os.environ.get(self.home_variable) or os.path.expanduser(self.default_home)
        return os.path.join(home, self.home_subdirectory) if self.home_subdirectory else home


CLAUDE = ClientSpec(
    name="claude",
    vendor="anthropic",
    home_variable="CLAUDE_CONFIG_DIR",
    default_home="~/.claude",
    history_patterns=("projects", "teams"),
    base_url_variable="ANTHROPIC_BASE_URL",
    failed_turn_marker=b'"isApiErrorMessage":true',
    cloud_variables=(("CLAUDE_CODE_USE_BEDROCK", "bedrock"), ("CLAUDE_CODE_USE_VERTEX", "vertex")),
    resume_syntax=ResumeSyntax(
        resume_option="--resume",
        json_options="--output-format",
        flags="-p --print --verbose -c --continue --fork-session --bare --brief --safe-mode --restricted --ide"
        " --chrome --no-chrome --dangerously-skip-permissions --allow-dangerously-skip-permissions"
        " --allow-account-switch --ax-screen-reader --disable-slash-commands --strict-mcp-config"
        " --exclude-dynamic-system-prompt-sections --forward-subagent-text --include-hook-events"
        " --include-partial-messages --replay-user-messages",
        variadic_options="--add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --betas --file"
        " --mcp-config --tools",
        session_options="-c --continue -r --resume --session-id --fork-session --from-pr",
        non_resumable_options="--no-session-persistence -w --worktree --input-format=stream-json",
    ),
)

CODEX = ClientSpec(
    name="codex",
    vendor="openai",
    home_variable="CODEX_HOME",
    default_home="~/.codex",
    history_patterns=("sessions", "archived_sessions"),
    base_url_variable="OPENAI_BASE_URL",
    sandbox_refusals=("Read-only file system", "Operation not permitted", "Permission denied"),
    fatal_error_pattern=r"(?m)^ERROR: (?!Reconnecting)(.+)",
    supports_session_lookup=False,  # its text-mode banner has the session id
    session_end_wait_seconds=0.6,  # Codex kills a session-end hook after one second
    uses_login_shell=True,
    windows_hook_shell="powershell",
    windows_tool_shell="powershell",
    failed_turn_marker=b'"codex_error_info":',
    resume_syntax=ResumeSyntax(
        subcommands="exec e",
        non_resumable_subcommands="review fork",
        resume_option="",
        json_options="--json",
        flags="--json --oss --full-auto --yolo --search --approve-for-me --strict-config --skip-git-repo-check"
        " --dangerously-bypass-approvals-and-sandbox --dangerously-bypass-hook-trust --trust --ignore-user-config"
        " --ignore-rules --last --all",
        variadic_options="-i --image",
        attachment_options="-i --image",
        session_options="--last --all",
        non_resumable_options="--ephemeral --worktree --cloud",
    ),
)

OPENCODE = ClientSpec(
    name="opencode",
    vendor="opencode",
    home_variable="XDG_DATA_HOME",
    default_home="~/.local/share",
    home_subdirectory="opencode",
    fatal_error_pattern=r"(?m)^Error: (.+)",
    subagent_id_mode="session",  # its plugin receives a sub-agent as a session with no parent
    transcript_shows_stalls=False,  # Ctrl-C in `opencode run` is indistinguishable from a stall
    resume_syntax=ResumeSyntax(
        subcommands="run",
        resume_option="--session",
        json_options="--format",
        flags="--print-logs --pure -c --continue --fork --share --thinking --auto",
        variadic_options="-f --file",
        prompt_options="--command",
        attachment_options="-f --file",
        session_options="-c --continue -s --session --fork",
    ),
)

GEMINI = ClientSpec(
    name="gemini",
    vendor="google",
    home_variable="GEMINI_CLI_HOME",
    default_home="~",
    home_subdirectory=".gemini",
    # Under the macOS sandbox, its data directory is ~/.cache/.gemini.
    history_patterns=(os.path.join("tmp", "*", "chats"), os.path.join("..", ".cache", ".gemini", "tmp", "*", "chats")),
    base_url_variable="GOOGLE_GEMINI_BASE_URL",
    fatal_error_pattern=r"(?m)^An unexpected critical error occurred: ?(.+)",
    subagent_id_mode="ignored",  # its hook payloads do not identify the sub-agent
    transcript_shows_stalls=False,  # its turn limit is indistinguishable from a stall
    saves_unanswered_session=False,
    windows_hook_shell="powershell",
    windows_tool_shell="powershell",
    failed_turn_marker=b'"type":"error"',
    resume_syntax=ResumeSyntax(
        resume_option="--resume",
        json_options="-o --output-format",
        flags="-d --debug --skip-trust -s --sandbox -y --yolo --screen-reader --raw-output --accept-raw-output-risk",
        prompt_options="-p --prompt",
        session_options="-r --resume --session-id --session-file",
        non_resumable_options="-w --worktree",
    ),
)

KIMI = ClientSpec(
    name="kimi",
    vendor="kimi",
    home_variable="KIMI_CODE_HOME",
    default_home="~/.kimi-code",
    history_patterns=("sessions",),
    base_url_variable="KIMI_MODEL_BASE_URL",
    fatal_error_pattern=r"(?m)^error: failed to run prompt: (?:[a-z_]+\.[a-z_.]+: )?(.+)",
    windows_hook_shell="cmd",
    resume_syntax=ResumeSyntax(
        resume_option="--session",
        json_options="--output-format",
        flags="-c --continue -y --yolo --auto --plan --stdin",
        prompt_options="-p --prompt --stdin --file",
        session_options="-S --session -c --continue --agent --agent-file",
    ),
)

CLIENT_SPECS = {spec.name: spec for spec in (CLAUDE, CODEX, OPENCODE, GEMINI, KIMI)}
CLIENT_NAMES = tuple(CLIENT_SPECS)
