"""Detect structural features that tokenization would lose. Rules refer to each by a synthetic token."""

import re

FEATURE_DESCRIPTIONS = {
    "clientframe": "a stack frame in an agent's client",
    "failedspawn": "a stack frame in Python's subprocess module",
    "carriagereturn": "a carriage return in a command name",
    "garbledmissingcommand": "cmd's Chinese error for a missing command, in the wrong encoding",
    "unsetvariable": "a KeyError for an environment variable",
    "oldsyntax": "a syntax error in an installed Node.js package",
    "scriptframe": "a stack trace of a script or a test run",
    "programline": "an error line with a program name as its prefix",
    "timedout": '"timed out"',
    "gitline": "an error line in git's format",
    "sqlline": "an error line in a database's format",
    "requestpath": "the path of a field in a model request",
    "privilegedport": "a port number below 1024",
    "npmscript": "the header of an npm script",
}
_REQUEST_ARRAYS = ("messages", "tools", "input", "contents", "system")
# Providers cite a field as `messages.3.content` or `'tools[2].function.name'`.
_REQUEST_PATH = (
    rf"(?<![\w/])(?:{'|'.join(_REQUEST_ARRAYS)})"
    r"(?:\.\d{1,4}(?:\.[a-z]|:)|\[\d{1,4}\](?:\.[a-z][\w.?\[\]]{0,99})?\\{0,7}['`:])"
)
_REQUEST_PATH_PREFIXES = tuple(f"{name}{separator}" for name in _REQUEST_ARRAYS for separator in ".[")
_PRIVILEGED_PORT = r"(?:[\d\]:]:|', |[Pp]ort |tcp :)(?:[1-9]\d{1,2}|10[01]\d)\b(?![.:]\d)"
# The directories of agents' clients and frameworks, as a stack frame shows them.
_CLIENT_DIRECTORIES = """
$bunfs/ ~BUN/ claude-code/cli /claude-agent-sdk/ /claude_agent_sdk/ /gemini-cli/ /gemini-cli-core/ /qwen-code/
/kimi_cli/ /aider/ /openhands/ /openclaw/ /crewai/ /langgraph/ /pydantic_ai/ site-packages/agents/ /google/adk/
/smolagents/ /autogen/ /autogen_agentchat/ /autogen_core/ /agent_framework/ /browser_use/ /agno/ /strands/
/letta/ /@mastra/
"""
_FEATURE_LITERALS = (
    ("in _execute_child", "failedspawn"),
    ("$'\\r'", "carriagereturn"),
    ("\\r': No such", "carriagereturn"),
    ("\\r’: No such", "carriagereturn"),
    # cmd's 不是内部或外部命令, encoded as GBK and decoded as UTF-8 or Latin-1.
    ("\ufffdڲ\ufffd\ufffd\ufffd\ufffdⲿ", "garbledmissingcommand"),
    ("ÄÚ²¿»òÍâ²¿", "garbledmissingcommand"),
    *((marker, "scriptframe") for marker in ("/urllib", "/requests/", "short test summary")),
    (" --help' for more", "programline"),
    (": *** ", "programline"),
    *((marker, "sqlline") for marker in ("ERROR:  ", "\nLINE 1: ", "in prepare, ", "stepping, ", "sqlite3.")),
    *((marker, "sqlline") for marker in ("psycopg.errors", "psycopg2.errors", "SQLSTATE", "PostgresError")),
    *((marker, "timedout") for marker in ("timed out", "Timed out", "Timed Out")),
)
_PROGRAMS = """
aws awk az base64 bash bzip2 cat chmod chown cmake cp curl cut dash date dd diff docker du find gcloud gh git go grep
gunzip gzip head helm iconv install jq kill kubectl ln ls make mkdir mktemp mount mv ninja openssl patch pg_dump
pg_restore psql readlink realpath rg rm rmdir rsync scp sed seq sh sha256sum sleep sort ssh ssh-add ssh-keygen stat
tail tar tee touch tr unzip wc wget xargs xz yq zip zsh zstd
"""
_FEATURE_BY_PREFIX = dict.fromkeys(_PROGRAMS.split(), "programline") | {"fatal": "gitline"}
_MODERN_JAVASCRIPT_TOKENS = (".", "?", "??=", "||=", "&&=", "with")
_TRAILING_LINE_COUNT = 12


def extract_structural_features(text: str) -> list[str]:
    features = [feature for literal, feature in _FEATURE_LITERALS if literal in text]
    features += filter(None, map(detect_program_prefix, text.rsplit("\n", _TRAILING_LINE_COUNT)))
    posix_text = text.replace("\\", "/")
    if "/" in posix_text and any(directory in posix_text for directory in _CLIENT_DIRECTORIES.split()):
        features.append("clientframe")
    first_line, _, rest = text.lstrip().partition("\n")
    if first_line.startswith("> ") and "@" in first_line and rest.startswith("> "):
        features.append("npmscript")
    key = text.rpartition("KeyError: '")[2].partition("'")[0] if "KeyError: '" in text else ""
    if key.isupper() and ("_" in key or "environ" in text):
        features.append("unsetvariable")
    if "node_modules" in text and any(
        f"SyntaxError: Unexpected token '{token}'" in text for token in _MODERN_JAVASCRIPT_TOKENS
    ):
        features.append("oldsyntax")
    if any(prefix in text for prefix in _REQUEST_PATH_PREFIXES) and re.search(_REQUEST_PATH, text):
        features.append("requestpath")
    if any(re.search(_PRIVILEGED_PORT, line) for line in _select_bind_lines(text)):
        features.append("privilegedport")
    return list(dict.fromkeys(features))


def _select_bind_lines(text: str) -> list[str]:
    if "denied" not in text and "EACCES" not in text:
        return []
    return [line for line in text.split("\n") if "listen" in line or "bind" in line]


def detect_program_prefix(line: str) -> str | None:
    """Return the feature token for a line that starts with a program name, such as `tar: ...` or `/bin/sh: ...`."""
    name, colon, _ = line[:40].partition(": ")
    return _FEATURE_BY_PREFIX.get(name.strip().rpartition("/")[2]) if colon else None
