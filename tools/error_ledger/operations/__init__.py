"""The use cases of `Ledger`, other than `record` and `query`."""
