"""Each test also runs on `typing.NamedTuple`, which type checkers assume."""

import pickle
import typing

import pytest

from error_ledger.utils import named_tuple


class StandardSpan(typing.NamedTuple):
    start: int
    end: int = 10
    owner: UndefinedName | None = None  # noqa: F821


class Span(named_tuple.NamedTuple):
    start: int
    end: int = 10
    owner: UndefinedName | None = None  # noqa: F821


pytestmark = pytest.mark.parametrize("span_type", [StandardSpan, Span])


def test_constructor_takes_positions_names_and_defaults(span_type):
    span = span_type(1, owner="a")

    assert span.start == 1
    assert span.end == 10
    assert span.owner == "a"
    assert span == span_type._make([1, 10, "a"])
    assert repr(span) == f"{span_type.__name__}(start=1, end=10, owner='a')"


@pytest.mark.parametrize(
    ("values", "named_values"), [((), {}), ((1, 2, 3, 4), {}), ((1,), {"start": 2}), ((1, 2, 3), {"size": 2})]
)
def test_constructor_rejects_missing_repeated_and_unknown_fields(span_type, values, named_values):
    with pytest.raises(TypeError):
        span_type(*values, **named_values)


def test_replace_returns_a_changed_copy(span_type):
    span = span_type(1)

    assert span._replace(end=2)._asdict() == {"start": 1, "end": 2, "owner": None}
    assert span.end == 10
    with pytest.raises(TypeError):
        span._replace(size=2)


@pytest.mark.parametrize("name", ["start", "size"])
def test_instance_is_immutable(span_type, name):
    with pytest.raises(AttributeError):
        setattr(span_type(1), name, 2)


def test_instance_survives_pickling(span_type):
    copy = pickle.loads(pickle.dumps(span_type(1, 2)))

    assert type(copy) is span_type
    assert copy == span_type(1, 2)
