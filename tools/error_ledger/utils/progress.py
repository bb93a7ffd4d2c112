"""The callback type for progress reports."""

from collections.abc import Callable

# Called during a long job with its description, the completed amount and the total.
type ProgressCallback = Callable[[str, int, int], None]
