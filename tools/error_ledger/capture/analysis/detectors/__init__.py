"""Detectors of silent failures."""
