"""Support for each agent CLI: its spec, output formats, history paths and resume command. Start at `specs.py`."""
