"""A temporary local time zone."""

import time
from contextlib import contextmanager

import pytest


@contextmanager
def set_time_zone(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", name)
        time.tzset()
        yield
    time.tzset()
