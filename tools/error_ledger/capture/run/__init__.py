"""`error-ledger run`: start a command, relay and analyze its output, and record the outcome."""
