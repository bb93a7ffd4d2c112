"""Detection of a client that printed no events, because it ran in text mode or was stopped before the first one."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from error_ledger.clients.specs import CLIENT_SPECS, CODEX
from error_ledger.core.shell import split_steps
from error_ledger.utils.text import strip_control_codes


class TextModeRun(NamedTuple):
    client: str
    session: str
    stderr: str  # only the part that may be the cause of a failure


def detect_text_mode_client(client: str, command: Sequence[str], stderr: str) -> TextModeRun:
    """Identify the client, unless `client` is given, and extract its session id and fatal error from `stderr`."""
    # Skip launchers such as `timeout 1h` and `npx`. A shell script may run other programs, so it is not a client.
    steps = split_steps(" ".join(takewhile(lambda word: len(word.split()) == 1, command)))
    programs = [*command[:1], *(step[0] for step in steps[:1])]
    program_names = {PurePath(program).stem for program in programs}
    client = client or next((name for name in CLIENT_SPECS if name in program_names), "")
    banner = re.search(r"(?m)^session id: ([\w-]{36})\r?$", stderr) if "OpenAI Codex v" in stderr else None
    client = CODEX.name if banner else client
    pattern = CLIENT_SPECS[client].fatal_error_pattern if client in CLIENT_SPECS else ""
    errors = re.findall(pattern, strip_control_codes(stderr)) if pattern else []
    return TextModeRun(client, banner[1] if banner else "", errors[-1] if errors else "" if banner else stderr)
