import pytest

from error_ledger import diagnose
from error_ledger.core.providers import get_provider_vendor


@pytest.mark.parametrize(
    ("provider", "expected_vendor"),
    [
        ("claude-zai", "zai"),
        ("openai-kimi", "kimi"),
        ("google", "gemini"),
        ("gemini-vertex", "gemini"),
        ("relay", None),
    ],
)
def test_provider_name_determines_vendor(provider, expected_vendor):
    assert get_provider_vendor(provider) == expected_vendor


@pytest.mark.parametrize("provider", ["claude-vertex", "claude-bedrock"])
def test_cloud_gateway_keeps_anthropic_rules(provider):
    text = '{"type":"error","error":{"type":"billing_error","message":"Request failed"}}'
    assert diagnose(text, provider=provider).rule == diagnose(text, provider="anthropic").rule
    assert diagnose(text, provider=provider).action == "pay"
