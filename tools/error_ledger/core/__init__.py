"""The data model. No I/O."""
