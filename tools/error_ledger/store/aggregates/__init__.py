"""Aggregate queries on the index, for retros."""
