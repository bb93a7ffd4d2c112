"""Analysis of error text without a ledger: classification rules, value extraction and secret redaction."""
