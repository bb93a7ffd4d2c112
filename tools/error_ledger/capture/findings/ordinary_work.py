"""Recognition of output that is not a run-time failure: reports about the code, conflicts and refusals."""

import re
from collections.abc import Sequence

from error_ledger.capture.findings.dedup_keys import find_environment_error_lines
from error_ledger.utils.pattern_set import PatternSet

# Refusals and cancellations by a user, a permission rule or a hook.
_DENIAL_PHRASES = (
    "user doesn't want to",
    "user rejected",
    "rejected by user",
    "rejected by the user",
    "user denied",
    "user declined",
    "user dismissed",
    "user has specified a rule",
    "require approval",
    "requires approval",
    "requested permissions to",
    "permission to use",
    "permission for this",
    "denied by policy",
    "blocked by policy",
    "blocked by hook",
    "was blocked. for security",
    "hook error",
    "tool execution blocked",
    "interrupted by user",
    "cancelled by user",
    "canceled by user",
    "cancelled by the user",
    "aborted by user",
    "user aborted",
    "user cancelled",
    "tool execution aborted",
    "operation cancelled",
    "permission denied by",
    "has been denied",
    "denied by user",
    "denied by the",
    "hook blocked",
    "blocked by a hook",
    "not allowed in plan mode",
    "approval policy",
    "sibling tool call errored",
    "cancelled: parallel tool call",
)
_TEST_REPORTS = PatternSet(
    patterns={
        " failed": r"(?m)^=+ .{0,200}\b\d+ failed",
        "FAIL": r"(?m)^(?:FAILED |--- FAIL|FAIL(?:\s|$)| FAIL  \S|test result: FAILED|\[\S+\] FAIL\b)",
        ("not ok ", "(fail) ", "# Unhandled"): r"(?m)^(?:not ok \d|\(fail\) |# Unhandled error between tests)",
        "during collection": r"(?m)^!+ Interrupted: \d+ errors? during collection",
        " fail": r"(?m)^ *[1-9]\d* fail(?:ing|ed)?$|^[ℹ#] fail [1-9]",
        "Assertions: ": r"(?m)^Tests: \d+, Assertions: \d+, Errors",
    }
)
# These match lower-case text.
_TEST_SUMMARIES = PatternSet(
    patterns={
        " failed": r"\b[1-9]\d* (?:tests?|specs?|checks?) failed|\b\d+ (?:passed|tests completed)\W{1,4}[1-9]\d* failed"
        r"|\b[1-9]\d* failed\W{1,4}\d+ (?:passed|total)|\btest(?:s?| files| suites):? +[1-9]\d* failed",
        ("failed suites", "failed tests"): r"⎯ failed (?:suites|tests) [1-9]",
        ("failures:", "failures="): r"\bfailures[:=] ?(?:0, errors: )?[1-9]",
        " failure": r"\b\d+ (?:examples?|tests), [1-9]\d* failure|\b0 failures, [1-9]\d* errors",
    }
)
_SUMMARY_LENGTH = 4000
# More errors that fail tests regardless of their code. Those in `dedup_keys` are frozen, so these are separate.
_TEST_SETUP_ERROR_PATTERN = (
    r"(?m)^(?:E +|[\w.: ]{0,60}(?:Error|error|sh): ).{0,200}(?:Executable doesn't exist|EADDRINUSE|command not found"
    r"|port \d+ in use|[Aa]ddress already in use|database is locked|NODE_MODULE_VERSION"
    r"|not found in module '[^']*/(?:dist|node_modules)/|[Dd]ocker (?:daemon|environment)).*"
    # Go prints these before it marks a package as "[setup failed]".
    r"|^(?:open|mkdir) \S+: (?:operation not permitted|permission denied|read-only file system)$|^pattern \S+: .*"
    r"|^\S+\.go:\d+:\d+: (?:missing go\.sum entry|no required module provides) .*"
)
_PASSING_TESTS_PATTERN = r"(?m)\b\d+ (?:tests? )?pass(?:ed|ing)?\b|^Ran \d+ tests?|^ok +\S|^PASS\b|^--- PASS|^\(pass\) "
_CHECK_REPORTS = PatternSet(
    patterns={
        ("error TS", "error CS", "error MD"): r"\berror (?:TS|CS|MD)\d+",
        "error[E": r"(?m)^error\[E\d+\]",
        " problem": r"\b\d+ problems? \([1-9]\d* error",
        "Found ": r"(?m)^\W{0,9}Found \d+ (?:error|diagnostic)s?\b",
        "Diff in ": r"(?m)^Diff in \S+:\d+:",
        "failed for task": r"Execution failed for task '\S*(?i:spotless|lint|detekt|checkstyle)",
        ("issue:", "issues:"): r"(?m)\b\d+ issues?:$",
        ".": r"\.\w{1,6}(?::\d+:\d+:? (?!warning)\S|:\d+: (?:error|[A-Z]\d{3})\b| ?\(\d+[:,]\d+\): )",
        " error ": r"(?m)^ +\d+:\d+ +error ",
        ".....Failed": r"(?m)\.{5}Failed$",
        ("pre-", "commit-msg"): r"(?:pre-commit|pre-push|commit-msg) (?:script|hook) (?:failed|exited)",
        ("ould reformat", "could not compile", "Type error: "): (
            r"(?m)^(?:[Ww]ould reformat|error: could not compile|Type error: )"
        ),
    },
    phrases=("errors were emitted", "COMPILATION ERROR", "Code style issues", "Failed to compile"),
)
_VERSION_CONTROL_STATES = PatternSet(
    patterns={
        ("CONFLICT (", "could not apply "): r"(?m)^(?:CONFLICT \(|error: could not apply )",
        ": needs merge": r"(?m): needs merge$",
        "merge conflict": r"merge conflicts?\b",
        " to commit": r"(?m)^(?:nothing (?:added )?|no changes added )to commit",
    },
    phrases=("unmerged files", "unmerged paths", "is not mergeable"),
)
# A relative import is the code's own mistake, unless a build or a generator writes its target.
_IMPORT_MISTAKES = PatternSet(
    patterns={"module '.": r"Cannot find module '\.\.?/(?![^']*(?:dist|build|generated|\.gen|\.node))[^']*' from "},
    phrases=("error TS2307",),
)
# An exception that indicates a bug, if no specific rule matches.
_CODE_ERROR_PATTERN = (
    r"(?m)^(?:Key|Value|Index|Type|Name|Attribute|Reference|Range|Assertion|ZeroDivision|UnboundLocal|Syntax)Error\b"
)


def is_refusal(output: str) -> bool:
    return output[:8].lower().startswith(("blocked", "rejected", "denied")) or has_any_phrase(
        output[:600], _DENIAL_PHRASES
    )


def is_test_report(excerpt: str) -> bool:
    return _TEST_REPORTS.matches_text(excerpt) or _TEST_SUMMARIES.matches_text(excerpt.lower())


def find_test_setup_error(report: str) -> str:
    """Return the first line of a test report that shows an error of the environment and not of the code, or ""."""
    lines = find_environment_error_lines(report) or [
        line.removeprefix("E ").strip()
        for line in re.findall(_TEST_SETUP_ERROR_PATTERN, report)
        if not has_any_phrase(line, ("assert", "expect", "raise", "mock"))
    ]
    return lines[0] if lines else ""


def has_passing_tests(excerpt: str) -> bool:
    """Return whether tests ran. The errors that passing tests log are the ones that they provoked."""
    has_keyword = has_any_phrase(excerpt, ("pass", "ran ", "ok "))
    return has_keyword and bool(re.search(_PASSING_TESTS_PATTERN, excerpt[-_SUMMARY_LENGTH:]))


def is_check_report(excerpt: str) -> bool:
    """Return whether `excerpt` has the findings of a compiler, linter or commit hook, whatever command ran it."""
    return _CHECK_REPORTS.matches_text(excerpt)


def is_version_control_state(excerpt: str) -> bool:
    """Return whether `excerpt` reports a merge conflict or that there is nothing to commit."""
    return _VERSION_CONTROL_STATES.matches_text(excerpt)


def is_code_error(error_text: str) -> bool:
    # Git prints a reason before this line, unless the pre-push hook failed.
    return error_text.startswith("error: failed to push some refs") or bool(re.search(_CODE_ERROR_PATTERN, error_text))


def is_wrong_import(error_text: str) -> bool:
    """Return whether `error_text` is a type checker's or a runtime's report of an incorrect import path."""
    return _IMPORT_MISTAKES.matches_text(error_text)


def has_any_phrase(text: str, phrases: Sequence[str]) -> bool:
    return any(map(text.lower().__contains__, phrases))
