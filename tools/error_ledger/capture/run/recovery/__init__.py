"""Retries and fallbacks for `run --recover`."""
