"""`ErrorTerms`: which parts of a command an error message names."""

import re

from error_ledger.capture.learning.invocations import is_flag

_MAX_MESSAGE_LENGTH = 2000
_QUOTED_PATTERN = r"""(?<!\w)(?:'([^'\n]{1,200})'|"([^"\n]{1,200})"|`([^`\n]{1,200})`|‘([^’\n]{1,200})’)"""


class ErrorTerms:
    def __init__(self, what: str) -> None:
        # A usage text lists the valid options too.
        self.text = re.split(r"(?i)\n\s*(?:usage|available \w+):", what[:_MAX_MESSAGE_LENGTH])[0]
        self._option_letters = re.findall(r"(?:option|switch):? (?:-- )?[`']?(\w)\b", self.text)
        # The values that the message presents as its subject: in quotes, or after the last colon of a line.
        self.subjects = {"".join(groups) for groups in re.findall(_QUOTED_PATTERN, self.text)}
        self.subjects.update(re.findall(r"(?m): (\S+)$", self.text))
        self._pattern_results: dict[str, bool] = {}

    def has_term(self, value: str) -> bool:
        """Return whether the message contains `value` as a whole word, flag or path."""
        if is_flag(value):
            value = value.partition("=")[0]
            if value[1] != "-" and any(letter in value for letter in self._option_letters):
                return True
            if value.lstrip("-") in self.subjects:
                return True
        value = value.removeprefix("./").rstrip("/")
        return (
            len(value) > 1
            and value in self.text
            and bool(re.search(rf"(?<![\w-]){re.escape(value)}(?![\w-])", self.text))
        )

    def has_pattern(self, pattern: str) -> bool:
        if pattern not in self._pattern_results:
            self._pattern_results[pattern] = bool(re.search(pattern, self.text, re.IGNORECASE))
        return self._pattern_results[pattern]
