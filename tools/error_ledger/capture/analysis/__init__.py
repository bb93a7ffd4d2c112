"""Analysis of a session's events into findings."""
