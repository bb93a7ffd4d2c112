"""Secrets whose name is distant or unusual, and the selectors that resemble them."""

import pytest

from error_ledger.agents.mcp.server import _run_tool
from error_ledger.diagnosis.redaction import redact
from error_ledger.store.sanitization import sanitize_text

SECRET = "Xk29fjq0" + "Lm3vBz81"
UUID = "841771dc-11c9-bbc7-bcac-6a3945a69cd9"


@pytest.mark.parametrize(
    "template",
    [
        'ENV.fetch("SECRET_KEY_BASE") { "%s" }',
        'variable "db_password" {\n default = "%s"\n}',
        'variable "api_key" {\n  description = "The key"\n  type = string\n  default     = "%s"\n}',
        "gh secret set API_KEY --body %s",
        "az keyvault secret set --name db --value %s",
        'ConvertTo-SecureString "%s" -AsPlainText',
        "'%s' | ConvertTo-SecureString -AsPlainText -Force",
        "SENTRY_DSN=https://%s@o1.example.com/1",
    ],
)
def test_value_is_redacted(template):
    assert redact(template % SECRET) == template % "[REDACTED]"


@pytest.mark.parametrize(
    ("name", "template", "secret"),
    [
        ("VAULT_SECRET_ID", "%s", UUID),
        ("STRIPE_SK", "%s", UUID.replace("-", "")),
        ("SLACK_WEBHOOK", "https://chat.example.com/hooks/%s", UUID),
        ("DATABASE_URL", "postgres://u:%s@h/db", "Hq7vLm29xx"),
    ],
)
def test_environment_value_is_redacted(monkeypatch, name, template, secret):
    monkeypatch.setenv(name, template % secret)
    assert sanitize_text(f"invalid login {secret}") == "invalid login [REDACTED]"


@pytest.mark.parametrize(
    ("name", "value"),
    [("AWS_SECRET_ID", "prod/db/main2"), ("SSH_KEY", "id_ed25519"), ("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")],
)
def test_selector_is_preserved(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert sanitize_text(f"{name}={value}") == f"{name}={value}"


def test_mcp_error_redacts_the_arguments_that_it_quotes(ledger):
    result = _run_tool(str(ledger.path), f"API_KEY={SECRET}", {})
    assert result.is_error
    assert "API_KEY=[REDACTED]" in result.content[0].text
