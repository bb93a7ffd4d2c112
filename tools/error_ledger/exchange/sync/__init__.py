"""Share a ledger between machines through git or PostgreSQL."""

from error_ledger.exchange.sync.session import DEFAULT_TIMEOUT, forget_remote, sync
from error_ledger.exchange.sync.transfer import SyncResult

__all__ = ["DEFAULT_TIMEOUT", "SyncResult", "forget_remote", "sync"]
