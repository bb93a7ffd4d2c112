"""Identify the host or program that refused a request. A 401 from one needs a different fix than a 401 from another."""

import re

from error_ledger.core.error_context import ErrorContext
from error_ledger.core.providers import get_host_vendor
from error_ledger.core.shell import find_failing_step
from error_ledger.matching.term_weights import ERROR_KEYWORDS
from error_ledger.utils.named_tuple import NamedTuple

_REFUSAL_PATTERN = r"(?i)\b(?:40[13]|unauthori[sz]ed|forbidden)\b"
_HOST_PATTERN = (
    r"""(?:https?://(?:[^\s/@]{1,200}@)?|host=['"]|(?:enotfound|eai_again|resolve host(?:name)?:?|tcp: lookup) )"""
    r"((?:[\w-]{1,63}\.){1,8}[\w-]{1,63}|localhost)"
)
_DOCUMENTATION_PREFIXES = ("docs.", "developer.", "developers.", "support.", "help.", "learn.")
# A shell prompt, or the name that a program prints before its message.
_PROGRAM_PATTERN = r"(?m)^(?:\$ ([a-z][\w.-]{1,30})|([a-z][\w-]{1,30}): [A-Z(])"
_MAX_NAME_COUNT = 8


class Origin(NamedTuple):
    hosts: list[str]
    programs: list[str]


def is_refusal(text: str) -> bool:
    lowered = text.lower()
    # The substring tests are much faster than the pattern, and exclude most texts.
    has_candidate = "40" in lowered or "unauthori" in lowered or "forbidden" in lowered
    return has_candidate and bool(re.search(_REFUSAL_PATTERN, text))


def extract_origin(text: str, context: ErrorContext) -> Origin:
    """Return the hosts and programs that `text` names, and those of the failing step or tool in `context`."""
    programs = [prompt or prefix for prompt, prefix in re.findall(_PROGRAM_PATTERN, text)[:_MAX_NAME_COUNT]]
    step = find_failing_step(context.command, text) if context.command else None
    if step:
        programs.append(step.argv[0])
    elif context.tool and context.tool.startswith("mcp__"):
        # All tools of one MCP server share its credentials.
        programs.append(context.tool.split("__")[1].lower())
    hosts = re.findall(_HOST_PATTERN, f"{text} {step.text if step else ''}".lower())[:_MAX_NAME_COUNT]
    return Origin(
        sorted({_normalize_host(host) for host in hosts if not host.startswith(_DOCUMENTATION_PREFIXES)}),
        sorted(set(programs) - ERROR_KEYWORDS),
    )


def _normalize_host(host: str) -> str:
    return get_host_vendor(host) or host.removeprefix("www.").removeprefix("api.").replace("127.0.0.1", "localhost")
