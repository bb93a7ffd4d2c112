"""Tabular input and output."""
