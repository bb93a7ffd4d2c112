"""Lowercase substrings that indicate an error.

The lists in `fingerprint/` and the one behind the deduplication keys are separate, because stored ids depend on them.
"""

# Extend this list for a specific use instead of repeating it.
BASE_ERROR_KEYWORDS = ("error", "fatal", "fail", "denied", "错误", "失败")
EXTENDED_ERROR_KEYWORDS = (
    *BASE_ERROR_KEYWORDS,
    *("err!", "exception", "refused", "rejected", "panic", "cannot", "could not", "unable", "not found", "no such"),
    *("invalid", "timed out", "exceed", "limit", "无法", "不足"),
)
# For long logs, where "error" and "fail" also occur inside identifiers and file names.
STRICT_ERROR_KEYWORDS = ("error:", "error ", '"error"', "fatal", "failed", "denied", "exception", "错误", "失败")
