"""Retros, bug reports and their renderers."""
