"""The FuzzTarget type, and a mutator that preserves JSON Lines syntax."""

import json
import os
import random
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from error_ledger import Ledger
from error_ledger.schema import LINE_SCHEMAS
from tests.diagnosis.redaction.test_redaction import generate_random_text

# Inputs contain the marker, so that a mutation cannot turn the secret into text that needs no redaction.
SECRET_MARKER = "@KEY@"
_SECRET_BODY = generate_random_text(36)
EDGE_CASE_VALUES = [
    *(None, True, False, 0, -1, 7, 1.5, -1e300, 2**31, 2**63 - 1, 2**63, 2**64 - 1, -(2**63), 10**30),
    *("", " ", "\0", "a\0b", "\n", "\x1b[2J", "\u2028", "\ud83d", "İß", "额度", "=1+1", "'", '"', "%", "x" * 300),
    *("0001-01-01T00:00:00+14:00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "9999-12-31T23:59:59Z"),
    *("1969-12-31T23:59:59Z", "2027-01-02", "2027-01-02T03:04:05", "2027-02-30T00:00:00Z", "2027-W01-1T00"),
    *([], [None], [""], ["odd"], [[1]], [{}], {}, {"type": []}, {"text": 1}),
]
FIELD_NAMES = sorted({name for shape in LINE_SCHEMAS.values() for name in shape.fields})


class FuzzTarget(NamedTuple):
    # Raises an exception if a property is violated. It runs in an empty directory.
    check: Callable[[bytes], None]
    seeds: Callable[[], Iterable[bytes]]
    words: Iterable[str] = ()
    max_length: int = 600
    # The probability of mutating an input as JSON Lines instead of as bytes.
    json_mutation_rate: float = 0.0
    names: Iterable[str] = ()


def decode_text(data):
    return data.decode(errors="replace")


def insert_secret(data):
    return data.replace(SECRET_MARKER.encode(), f" ghp_{_SECRET_BODY} ".encode())


def assert_no_secret(text):
    assert _SECRET_BODY[:16].lower() not in text.lower(), "the output contains the secret"


def create_empty_ledger():
    for name in os.listdir():
        (shutil.rmtree if os.path.isdir(name) else os.unlink)(name)
    return Ledger("errors.jsonl", notify=lambda message: None)


def mutate_json_lines(data, seed, names, words):
    """Duplicate, move or delete a line, or replace a value in one. Lines that are not JSON are not edited."""
    rng, lines = random.Random(seed), data.split(b"\n")
    index = rng.randrange(len(lines))
    if rng.random() < 0.2:
        line = lines[index] if rng.random() < 0.5 else lines.pop(index)
        if rng.random() < 0.7:
            lines.insert(rng.randint(0, len(lines)), line)
        return b"\n".join(lines)
    with suppress(ValueError, IndexError, RecursionError):
        row = json.loads(lines[index])
        slots = list(_iter_slots(row))
        container, key = rng.choice(slots)
        if names and isinstance(container, dict) and rng.random() < 0.4:
            key = rng.choice(names)
        source_container, source_key = rng.choice(slots)
        value = rng.choice(
            [*rng.choices(EDGE_CASE_VALUES, k=2), source_container[source_key], rng.choice(words or [""])]
        )
        container[key] = json.loads(json.dumps(value))
        if rng.random() < 0.1:
            del container[key]
        lines[index] = json.dumps(row).encode()
    return b"\n".join(lines)


def _iter_slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _iter_slots(value[key])
