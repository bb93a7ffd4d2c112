"""Adapters that convert each client's rows to events."""
