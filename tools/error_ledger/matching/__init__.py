"""Similarity search over error texts. No I/O."""
