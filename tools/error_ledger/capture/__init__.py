"""Capture of failures from runs and transcripts, and recovery from them."""
