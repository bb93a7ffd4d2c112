"""The `command` field of an entry: the failing step, without secrets or long text arguments."""

import re

from error_ledger.capture.findings.finding import sanitize_error_text
from error_ledger.core.shell import ShellStep
from error_ledger.utils.text import MAX_TEXT_BYTES

MAX_COMMAND_LENGTH = 300
_MAX_QUOTED_LENGTH = 60
_MAX_QUOTED_WORD_COUNT = 4
_MAX_URL_LENGTH = 120
_QUOTED_PATTERN = r"""(?s)\\.|'[^']*+'|"(?:[^"\\]|\\.)*+\""""


def format_command(step: ShellStep) -> str:
    """Return `step` on one line. Redaction runs first, because a partial secret would not match."""
    text = re.sub(_QUOTED_PATTERN, _elide_quoted_argument, sanitize_error_text(step.text, MAX_TEXT_BYTES))
    text = " ".join(text.replace("\\\n", " ").split())
    return text if len(text) <= MAX_COMMAND_LENGTH else text[: MAX_COMMAND_LENGTH - 1] + "…"


def _elide_quoted_argument(match: re.Match[str]) -> str:
    """Elide a long argument, which is usually a message, a prompt or a script."""
    quote, content = match[0][0], match[0][1:-1]
    word_count = len(content.split())
    if len(content) <= _MAX_QUOTED_LENGTH and word_count <= _MAX_QUOTED_WORD_COUNT and "\n" not in content:
        return match[0]
    if word_count == 1 and "/" in content and "|" not in content:  # a URL or path identifies the service or file
        return match[0] if len(content) <= _MAX_URL_LENGTH else f"{quote}{content[:_MAX_URL_LENGTH]}…{quote}"
    # The shell runs what is between backticks, so its first word may be the cause of the error.
    substitution = re.search(r"(?<!\\)`([^\s`]{1,40})", content) if quote == '"' else None
    return f"{quote}…`{substitution[1]}`…{quote}" if substitution else f"{quote}…{quote}"
