"""Polling for the results of other processes."""

import time


def wait_until(get_value, timeout=60):
    """Return the first true result of `get_value`. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} seconds."
        time.sleep(0.02)
    return value
