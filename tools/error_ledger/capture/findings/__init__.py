"""Findings, and the policy that selects which failures are recorded."""
