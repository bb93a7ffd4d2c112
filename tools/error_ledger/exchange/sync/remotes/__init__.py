"""Remote backends for `sync`."""
