"""The filters that select errors."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, NamedTuple, TypedDict

from error_ledger.exceptions import InvalidInput, Parameter
from error_ledger.schema import Category, ResolutionStatus, SignalSource
from error_ledger.utils.text import replace_surrogates
from error_ledger.utils.timestamps import parse_time_argument


class FilterArguments(TypedDict, total=False):
    """The types of `**filters`. None is the same as omitting the filter."""

    recurrence: str | None
    category: Category | None
    provider: str | None
    signal_source: SignalSource | None
    status: ResolutionStatus | None
    receipt_id: str | None
    run_id: str | None
    domain: str | None
    since: str | date | None
    until: str | date | None
    keyword: str | None
    chain_step: str | None
    client: str | None
    model: str | None
    task_id: str | None
    project: str | None


class Filters(NamedTuple):
    """An error is selected if it matches every filter that is not None."""

    recurrence: str | None = None
    category: str | None = None
    provider: str | None = None
    signal_source: str | None = None
    status: str | None = None
    receipt_id: str | None = None
    run_id: str | None = None
    domain: str | None = None
    since: str | datetime | None = None
    until: str | datetime | None = None
    keyword: str | None = None
    chain_step: str | None = None
    client: str | None = None
    model: str | None = None
    task_id: str | None = None
    project: str | None = None

    @classmethod
    def from_mapping(cls, arguments: Mapping[str, Any]) -> Filters:
        """Build the filters. Raise InvalidInput for an unknown name or an empty time range."""
        if unknown_names := arguments.keys() - cls._fields:
            raise InvalidInput(f"There is no filter {min(unknown_names)}. The filters are {', '.join(cls._fields)}.")
        filters = cls(**arguments)
        if filters.since and filters.until:
            since, until = (
                convert_filter_to_text("since", filters.since),
                convert_filter_to_text("until", filters.until),
            )
            if parse_time_argument(since) > parse_time_argument(until, end_of_day=True):
                raise InvalidInput(t"{Parameter('since')} is later than {Parameter('until')}, so no error could match.")
        return filters


def convert_filter_to_text(name: str, value: object) -> str:
    if value == "":
        raise InvalidInput(t"{Parameter(name)} is empty. Pass a value, or omit the filter.")
    if not isinstance(value, str | int | date):
        raise InvalidInput(t"{Parameter(name)} takes one value as text, and was given a {type(value).__name__}.")
    return replace_surrogates(str(value))
