"""`Ledger.get_status`: whether a router should avoid a provider."""

from dataclasses import dataclass
from datetime import UTC, datetime

from error_ledger.core.entries import ErrorEntry
from error_ledger.exceptions import InvalidInput, StorageError
from error_ledger.integrations.write_buffer import get_write_buffer
from error_ledger.operations.blocks import find_blocks
from error_ledger.store.store import Store


@dataclass(frozen=True)
class ProviderStatus:
    """`entry` is the provider's active error. An outage with no reset time has an entry, but does not block."""

    provider: str
    blocked: bool = False
    entry: ErrorEntry | None = None
    until: datetime | None = None
    # The same as `until` if the provider stated the reset time, else None.
    retry_at: datetime | None = None
    fix: str | None = None


def get_provider_status(store: Store, provider: str) -> ProviderStatus:
    """Return the status of `provider`, which is not blocked if the ledger cannot be read."""
    if not (provider and provider.strip()):
        raise InvalidInput("provider is empty. Pass the name of one provider.")
    buffer, provider = get_write_buffer(store), store.config.normalize_provider(provider)
    buffer.flush()
    try:
        blocks = find_blocks(store, provider)
    except StorageError as error:
        buffer.warn_once("use the ledger", error)
        blocks = []
    if not blocks:
        return ProviderStatus(provider)
    block = blocks[0]
    until = datetime.fromtimestamp(block.until, UTC)
    fix = block.fix.text if block.fix else None
    return ProviderStatus(provider, block.is_blocking, block.entry, until, until if block.reset_known else None, fix)
