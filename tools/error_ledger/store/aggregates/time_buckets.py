"""The time buckets of trends."""

from datetime import date
from typing import NamedTuple

from error_ledger.store.index.rollups import DAY_MICROS, EPOCH_OFFSET_MICROS

WEEK_MICROS = 7 * DAY_MICROS


class TimeBuckets(NamedTuple):
    """Consecutive intervals of `width` microseconds. Bucket 0 starts on 0001-01-01, which is a Monday."""

    width: int
    numbers: range

    @property
    def start_times(self) -> list[int]:
        """The start of each bucket, in microseconds since the Unix epoch."""
        return [number * self.width - EPOCH_OFFSET_MICROS for number in self.numbers]


def format_day(day_number: int) -> str:
    """Return the ISO date that is `day_number` days after 0001-01-01."""
    return date.fromordinal(day_number + 1).isoformat()
