"""The sources that `scan` reads, their discovery, and the cache of sources already read."""
