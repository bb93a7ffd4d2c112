"""An invalid config.toml is reported with its line, and the defaults apply."""

import pytest

from error_ledger import Ledger
from tests.support.commands import QUOTA_FIELDS, QUOTA_FLAGS, UNPRIVILEGED_PREFIX, run_cli, run_cli_json

VALID_RULE = b'[[rules]]\nid = "a"\ncontains = [\n  "x = 1",\n]\ncategory = "environment"\n'


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("content", "expected_line"),
    [
        (b"[aliases.providers]\nzhipu = glm\n", 2),
        (b"# comment\n[aliases.providers\n", 2),
        (b"\n\n# caf\xe9\n", 3),
        (b'\xef\xbb\xbf[aliases.providers]\nzhipu = "glm"\n"a.b" = 3\n', 3),
        (b'[aliases.models]\na = "b"\n[aliases.provider]\n', 3),
        (b'[aliases.models]\na = "b"\nglm-4.5 = "glm"\n', 3),
        (b"\naliases = { providers = { a = 1 } }\n", 2),
        (b'\n[alias.providers]\nzhipu = "glm"\n', 2),
        (b'\n[rules]\ncontains = "x"\n', 2),
        (VALID_RULE + b'[[rules]]\ncontains = "y"\ncategory = "zzz"\n', 9),
        (VALID_RULE + b'[[rules]]\ncontians = "y"\n', 8),
        (VALID_RULE + b'[[rules]]\ncategory = "environment"\n', 7),
        (VALID_RULE + VALID_RULE, 8),
    ],
)
def test_invalid_config_is_reported_with_its_line_and_recording_continues(
    ledger, notices, content, expected_line, newline
):
    (ledger.path.parent / "config.toml").write_bytes(content.replace(b"\n", newline))
    entry = Ledger(notify=notices.append).record("quota exceeded", **QUOTA_FIELDS, provider="zhipu").entry
    assert entry["provider"] == "zhipu"
    assert "config.toml" in notices[0]
    assert Ledger(notify=notices.append).config.load_error == notices[0]
    assert f"line {expected_line}:" in notices[0] or f"line {expected_line}." in notices[0]


def test_unreadable_config_is_reported_and_recording_continues(ledger):
    (ledger.path.parent / "config.toml").touch(mode=0)
    result = run_cli("record", "--what", "x", *QUOTA_FLAGS, prefix=UNPRIVILEGED_PREFIX)
    assert "config.toml cannot be used" in result.stderr
    assert run_cli_json("query")["total"] == 1
