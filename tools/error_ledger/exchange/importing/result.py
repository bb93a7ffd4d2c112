"""The result of an import."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Template

from error_ledger.core.entries import JsonObject, LedgerLine, LineKind
from error_ledger.exceptions import InvalidInput, LedgerError, Parameter

# Converts a parameter's Python name to a front end's syntax.
type ParameterFormatter = Callable[[str], str]

MAX_REJECTED_ROW_COUNT = 1000
_MAX_ROW_COUNT_IN_MESSAGE = 20


@dataclass(frozen=True)
class RejectedRow:
    file: str
    line: int
    # Its message is redacted, and has one line.
    error: InvalidInput

    def as_json(self, format_parameter: ParameterFormatter = str) -> JsonObject:
        return {"file": self.file, "line": self.line, "cause": self.error.format_message(format_parameter)}


@dataclass(frozen=True)
class ImportResult:
    """The counts and notices of an import. A dry run leaves `added` and `updated` at 0."""

    # The number of valid rows of each kind.
    kinds: Counter[LineKind]
    added: int
    updated: int
    # Rows that equal a row of an earlier file in the same import.
    merged: int
    unapplied_purges: int
    invalid_count: int
    # The first MAX_REJECTED_ROW_COUNT invalid rows.
    invalid: list[RejectedRow]
    # File -> column -> field.
    mappings: dict[str, dict[str, str]]
    # The number of rows for which each kind of missing value was inferred.
    filled: Counter[str]
    sample: list[LedgerLine]
    notice_templates: list[Template]

    @property
    def valid(self) -> int:
        return self.kinds.total()

    @property
    def notices(self) -> list[str]:
        return self.format_notices(str)

    def format_notices(self, format_parameter: ParameterFormatter) -> list[str]:
        return [LedgerError(template).format_message(format_parameter) for template in self.notice_templates]

    def as_json(self, format_parameter: ParameterFormatter = str) -> JsonObject:
        return {
            "kinds": self.kinds,
            "added": self.added,
            "updated": self.updated,
            "merged": self.merged,
            "unapplied_purges": self.unapplied_purges,
            "invalid_count": self.invalid_count,
            "invalid": [row.as_json(format_parameter) for row in self.invalid],
            "mappings": self.mappings,
            "filled": self.filled,
            "sample": self.sample,
            "notices": self.format_notices(format_parameter),
            "valid": self.valid,
        }

    def format_invalid_rows(self, format_parameter: ParameterFormatter = str) -> list[str]:
        return [LedgerError(parts).format_message(format_parameter) for parts in self._iter_invalid_row_messages()]

    def build_invalid_rows_error(self) -> InvalidInput:
        summary = (
            t"{self.invalid_count:,} invalid row(s), so nothing was written."
            t" Correct them, or pass {Parameter('skip_invalid')} to import the valid rows."
        )
        details = (part for parts in self._iter_invalid_row_messages() for part in ("\n  ", *parts))
        return InvalidInput([*summary, *details])

    def _iter_invalid_row_messages(self) -> Iterator[list[str]]:
        """Yield the message parts of each of the first invalid rows, and then a count of the remainder."""
        rows = self.invalid[:_MAX_ROW_COUNT_IN_MESSAGE]
        for row in rows:
            yield [f"{row.file}, line {row.line}: ", *row.error.message_parts]
        if omitted_count := self.invalid_count - len(rows):
            yield [f"... and {omitted_count:,} more."]
