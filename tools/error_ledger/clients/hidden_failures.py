"""The prefilter for failures that exit 0. The hook runs it after every shell call, so it imports nothing."""

_HIDDEN_FAILURE_KEYWORDS = (
    *("error", "fatal", "not found", "no such", "denied", "refused", "sh:", "(eval):", "usage:", "unknown", "cannot"),
    *("not allowed", "unrecognized", "not recognized", "no module", "failed", "http 4", "http 5", "could not"),
    *("requires", "graphql:", "not set", "not permitted", "unable to", "illegal", "timed out", "no space"),
    *("错误", "失败", "未找到"),
)


def may_hide_failure(command: str, output: str) -> bool:
    """Return whether a call that succeeded needs `classify_tool_failure`. This is cheap, and compiles no pattern."""
    can_hide_status = any(map(command.strip().__contains__, ("|", ";", "\n", "`", "$(", " & ")))
    return can_hide_status and (
        "command not found" in output
        or "no matches found: " in output
        or any(map((output[:1000] + output[-3000:]).lower().__contains__, _HIDDEN_FAILURE_KEYWORDS))
    )
