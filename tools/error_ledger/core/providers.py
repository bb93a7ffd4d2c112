"""The vendor table, the lookups that derive from it, and model name comparison."""

import re
from collections.abc import Mapping
from functools import lru_cache

from error_ledger.utils.named_tuple import NamedTuple


class Vendor(NamedTuple):
    """One vendor. Keywords are lower-case phrases, compared with the words of an error text or a provider name."""

    name: str
    domains: tuple[str, ...] = ()
    model_prefixes: tuple[str, ...] = ()
    # These identify a hosting service, and take precedence over `keywords`, since a service runs others' models.
    service_keywords: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    # Compared only with provider names. In an error text they may name an SDK, which many vendors share.
    name_keywords: tuple[str, ...] = ()
    # A gateway forwards other vendors' errors, including their codes.
    is_gateway: bool = False
    # Hours east of UTC, for a vendor that prints a reset time without a zone.
    utc_offset: int | None = None
    # The vendor's name in diagnosis rules, if it differs from its name in provider names.
    rule_name: str = ""


# The first match wins, so a more specific vendor comes first.
VENDORS = (
    Vendor("openrouter", ("openrouter.ai",), service_keywords=("openrouter",), is_gateway=True),
    Vendor(
        "bedrock",
        ("amazonaws.com",),
        service_keywords=("bedrock", "invoke model"),
        name_keywords=("aws",),
        is_gateway=True,
    ),
    Vendor(
        "azure",
        ("azure.com",),
        service_keywords=("azure openai", "openai azure", "azure exception", "cognitiveservices"),
        name_keywords=("azure",),
        is_gateway=True,
    ),
    Vendor("groq", ("groq.com",), service_keywords=("groq",)),
    Vendor("ollama", ("ollama.com",), service_keywords=("ollama", "11434"), is_gateway=True),
    Vendor("copilot", ("githubcopilot.com",), service_keywords=("copilot", "githubcopilot"), is_gateway=True),
    Vendor(
        "zai",
        ("z.ai", "bigmodel.cn"),
        ("glm",),
        keywords=("z ai", "zai", "bigmodel", "zhipu", "zhipuai", "glm", "智谱"),
        utc_offset=8,
    ),
    Vendor(
        "kimi",
        ("moonshot.ai", "moonshot.cn", "kimi.com"),
        ("kimi", "moonshot"),
        keywords=("kimi", "moonshot", "moonshotai"),
        utc_offset=8,
    ),
    Vendor("deepseek", ("deepseek.com",), ("deepseek",), keywords=("deepseek",), utc_offset=8),
    Vendor("minimax", ("minimax.io", "minimaxi.com"), ("minimax",), keywords=("minimax", "minimaxi"), utc_offset=8),
    Vendor(
        "qwen",
        ("aliyuncs.com",),
        ("qwen",),
        service_keywords=("dashscope", "aliyuncs", "bailian", "aliyun"),
        keywords=("qwen", "qwen2", "qwen3"),
        is_gateway=True,
        utc_offset=8,
    ),
    Vendor("vertex", ("aiplatform.googleapis.com",), name_keywords=("vertex", "aiplatform"), is_gateway=True),
    Vendor(
        "google",
        ("googleapis.com",),
        ("gemini",),
        keywords=("gemini", "generativelanguage", "cloudcode", "vertex", "aiplatform", "genai", "generative ai"),
        name_keywords=("google",),
        rule_name="gemini",
    ),
    Vendor(
        "anthropic",
        ("anthropic.com",),
        ("claude",),
        keywords=("api anthropic com", "console anthropic com", "status claude com", "claude ai"),
        name_keywords=("anthropic",),
    ),
    Vendor(
        "openai",
        ("openai.com", "chatgpt.com"),
        ("gpt",),
        keywords=("api openai com", "platform openai com", "chatgpt", "gpt"),
        name_keywords=("openai",),
    ),
    Vendor("xai", ("x.ai",), ("grok",)),
    Vendor("mistral", ("mistral.ai",)),
    Vendor("opencode", ("opencode.ai",)),
)
GATEWAYS = tuple(vendor.name for vendor in VENDORS if vendor.is_gateway)
UTC_OFFSETS = {vendor.name: vendor.utc_offset for vendor in VENDORS if vendor.utc_offset is not None}

_TEXT_KEYWORDS = [
    *((keyword, vendor.rule_name or vendor.name) for vendor in VENDORS for keyword in vendor.service_keywords),
    *((keyword, vendor.rule_name or vendor.name) for vendor in VENDORS for keyword in vendor.keywords),
]
_VENDOR_BY_NAME_PART = dict(_TEXT_KEYWORDS) | {
    keyword: vendor.rule_name or vendor.name for vendor in VENDORS for keyword in vendor.name_keywords
}
# Other vendors implement these APIs, so `openai-kimi` is Kimi.
_COMPATIBLE_API_VENDORS = ("anthropic", "openai")
# Names that leave the choice of model to the client.
_AUTOMATIC_MODEL_NAMES = ("auto", "default", "best", "opusplan", "inherit")
_MODEL_SUFFIX_PATTERN = (
    r"\[1m\]|[-@]20\d\d-?\d\d-?\d\d|-v\d:\d$|[-:](?:latest|cloud|free|preview|exp)\b|-\d\d-\d\d$|-0\d{2,3}$"
)


def detect_vendor(joined_words: str) -> str | None:
    """Return the rule name of the vendor that an error text mentions. Its words are delimited by spaces."""
    for keyword, vendor in _TEXT_KEYWORDS:
        if keyword in joined_words and f" {keyword} " in joined_words:
            return vendor
    return None


@lru_cache(256)
def get_provider_vendor(provider: str) -> str | None:
    """Return the rule name of the vendor in a provider name, such as zai for `claude-zai`, or None for a relay."""
    name = provider.lower().replace("z.ai", "zai")
    parts = "".join(character if character.isalnum() else " " for character in name).split()
    vendors = [_VENDOR_BY_NAME_PART[part] for part in parts if part in _VENDOR_BY_NAME_PART]
    return next(
        (vendor for vendor in vendors if vendor not in _COMPATIBLE_API_VENDORS), vendors[0] if vendors else None
    )


def get_host_vendor(host: str) -> str | None:
    """Return the name of the vendor that owns `host`."""
    return next(
        (vendor.name for vendor in VENDORS for domain in vendor.domains if f".{host}".endswith(f".{domain}")), None
    )


def get_model_vendor(model: str) -> str | None:
    """Return the name of the vendor that serves `model`, if the model's name identifies one."""
    name = model.lower()
    if name.endswith((":cloud", "-cloud")):
        return "ollama"
    # Routers and local servers name other vendors' models `vendor/model` and `model:tag`.
    if "/" in name or ":" in name or name.startswith("gpt-oss"):
        return None
    return next((vendor.name for vendor in VENDORS if name.startswith(vendor.model_prefixes)), None)


def is_same_model(requested: str, actual: str, aliases: Mapping[str, str] | None = None) -> bool:
    """Return whether two names denote one model. An alias, a date suffix or a router's prefix is no difference."""
    if requested == actual:
        return True
    aliases = aliases or {}
    requested_tokens = _tokenize_model_name(aliases.get(requested.casefold(), requested))
    actual_tokens = _tokenize_model_name(aliases.get(actual.casefold(), actual))
    if not requested_tokens or not actual_tokens or requested_tokens[0] in _AUTOMATIC_MODEL_NAMES:
        return True
    # Vendors put the version either before or after the family.
    if sorted(requested_tokens, key=str.isdigit) == sorted(actual_tokens, key=str.isdigit):
        return True
    # A family name without a version, such as `sonnet`, matches any of its models.
    return not any(map(str.isdigit, "".join(requested_tokens))) and set(requested_tokens) <= set(actual_tokens)


def _tokenize_model_name(model: str) -> list[str]:
    name = re.sub(_MODEL_SUFFIX_PATTERN, "", model[:200].lower().rpartition("/")[2].rpartition("anthropic.")[2])
    return [token for token in re.split(r"[-_.: ]", name) if token not in ("", "0")]
