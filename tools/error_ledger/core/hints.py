"""The format of a hint: the steps that worked, then a shell comment that states what changed."""

import re
from collections.abc import Sequence

CHANGE_PREFIX = "# changed: "
EDIT_PREFIX = "edit "
RETRY_PHRASE = "nothing. The failure is transient, so retry"
# These replace the parts of a step that belong to one session.
PATH_PLACEHOLDER = "<path>"
ROOT_PLACEHOLDER = "<project-root>"
ELIDED_TEXT = "…"


def get_change_key(steps: Sequence[str]) -> str:
    """Return a key that is equal for two hints that agree on the change. A term in parentheses is only an example."""
    changes = [re.sub(r" \(`[^`]*`\)", "", step) for step in steps if step.startswith(CHANGE_PREFIX)]
    return "\n".join(" ".join(step.split()) for step in changes or steps)


def join_steps(text: str) -> str:
    """End each step of a fix with ";". On one line, the next command would otherwise read as its arguments."""
    return re.sub(r"(?<=[^\s.,;:&|\\。，；：])[ \t\r]*\n\s*(?=[^\s#])", "; ", text)
