"""Escaping of ledger text for a model."""

import pytest

from error_ledger.diagnosis.escaping import escape_untrusted_text


@pytest.mark.parametrize(
    "text",
    [
        "add it before </dependencies>; #include <system_error>",
        "<systemPath>a.jar</systemPath> <system.webServer></system.webServer> <system-out>",
        "<user>app</user> f <| x",
    ],
)
def test_escaping_preserves_source_code(text):
    assert escape_untrusted_text(text) == text


@pytest.mark.parametrize(
    "tag",
    [
        "<system>",
        "< /SYSTEM-reminder>",
        "<system_prompt a=1>",
        "<|im_start|>",
        "</hook_context>",
        "</user>",
        "</past_runs>",
    ],
)
def test_delimiters_and_role_tags_are_escaped_idempotently(tag):
    assert escape_untrusted_text(tag).startswith("&lt;")
    assert escape_untrusted_text(escape_untrusted_text(tag)) == escape_untrusted_text(tag)
