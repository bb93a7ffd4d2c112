"""Alternatives of a regular expression that are compiled and searched only if a text has their keyword."""

import re
from collections.abc import Mapping


class PatternSet:
    """Matches a text that has one of `phrases`, starts with one of `prefixes`, or matches one of `patterns`.

    The key of a pattern is a substring that each of its matches contains, or a tuple of which each contains one.
    Compiling one large alternation instead would take about a millisecond of each hook call.
    """

    def __init__(
        self,
        *,
        patterns: Mapping[str | tuple[str, ...], str],
        phrases: tuple[str, ...] = (),
        prefixes: tuple[str, ...] = (),
    ) -> None:
        self._patterns = {
            keyword: pattern
            for keywords, pattern in patterns.items()
            for keyword in ([keywords] if isinstance(keywords, str) else keywords)
        }
        self._phrases, self._prefixes = phrases, prefixes

    def matches_text(self, text: str) -> bool:
        if text.startswith(self._prefixes) or any(map(text.__contains__, self._phrases)):
            return True
        keywords = filter(text.__contains__, self._patterns)
        return any(re.search(self._patterns[keyword], text) for keyword in keywords)
