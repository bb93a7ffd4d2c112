"""The SQLite index beside the ledger: a disposable cache that never changes a result."""
