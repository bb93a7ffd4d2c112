"""The Python calls for programs that use a model SDK directly: `track_call` and `record_exception`."""
