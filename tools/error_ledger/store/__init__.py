"""The ledger's files: location, locking, appending, backup, purging and the index."""
