"""Infer who served the model. A client can call any vendor, so its name alone never determines the provider."""

import re
from collections.abc import Mapping

from error_ledger.clients.specs import CLIENT_SPECS
from error_ledger.core.providers import get_host_vendor, get_model_vendor

_OLLAMA_PORT = "11434"


def infer_provider(
    client: str,
    *,
    explicit_provider: str | None = None,
    environ: Mapping[str, str] | None = None,
    endpoint: str = "",
    answering_model: str = "",
    aliases: Mapping[str, str] | None = None,
) -> str:
    """Return the provider's name, or "" if there is no evidence of it.

    Precedence: `explicit_provider`, `ERROR_LEDGER_PROVIDER`, the client's base URL, `endpoint`, `answering_model`.
    Pass `environ` only if the client ran in that environment, so never for stored history.
    """
    environ, aliases = environ or {}, aliases or {}
    name = explicit_provider or environ.get("ERROR_LEDGER_PROVIDER")
    if not name:
        endpoints = [*_read_configured_endpoints(client, environ), endpoint]
        vendor = next(filter(None, [_get_endpoint_vendor(candidate, aliases) for candidate in endpoints]), "")
        vendor = vendor or get_model_vendor(answering_model) or ""
        if vendor in aliases or not client or not vendor:
            name = vendor
        else:
            name = client if vendor == get_client_vendor(client) else f"{client}-{vendor}"
    return aliases.get(name.casefold(), name)


def get_client_vendor(client: str) -> str | None:
    """Return the vendor that `client` calls by default."""
    return CLIENT_SPECS[client].vendor if client in CLIENT_SPECS else None


def _read_configured_endpoints(client: str, environ: Mapping[str, str]) -> list[str]:
    """Return the cloud vendors and the base URL that `environ` selects for `client`."""
    if (spec := CLIENT_SPECS.get(client)) is None:
        return []
    cloud_vendors = [vendor for variable, vendor in spec.cloud_variables if environ.get(variable) in ("1", "true")]
    return [*cloud_vendors, environ.get(spec.base_url_variable, "")]


def _get_endpoint_vendor(endpoint: str, aliases: Mapping[str, str]) -> str:
    """Return the vendor of a URL, or its host if the vendor is unknown. Any other `endpoint` is a vendor's name."""
    if "://" not in endpoint:
        return endpoint.lower()
    address = re.split("[/?#]", endpoint.partition("://")[2], maxsplit=1)[0].rpartition("@")[2].lower()
    host, _, port = address.rpartition(":") if address.rpartition(":")[2].isdigit() else (address, "", "")
    for name in (address, host):
        if name in aliases:
            return name
    if port == _OLLAMA_PORT:
        return "ollama"
    if host in ("localhost", "[::1]", "0.0.0.0") or host.startswith("127."):
        return ""  # a local proxy, whose upstream is unknown
    return get_host_vendor(host) or host
