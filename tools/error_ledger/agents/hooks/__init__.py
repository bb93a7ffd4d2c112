"""Handlers for the hook events of agent clients."""
