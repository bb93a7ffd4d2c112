"""Extraction of values from an error text."""
