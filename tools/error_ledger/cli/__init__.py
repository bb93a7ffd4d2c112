"""The `error-ledger` command line."""
