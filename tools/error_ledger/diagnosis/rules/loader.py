"""Load the built-in causes and rules from the `.rules` files. docs/diagnosis.md specifies the format.

The hook loads them on every failed tool call, so a rule is parsed only when a text contains one of its first
phrases. The package's build stores an index of those phrases by prefix. If the rules have changed since, each
process builds it again.
"""

import os
from binascii import crc32
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import cast

from error_ledger.diagnosis.rules.models import RANKS, Cause, RankName, Rule
from error_ledger.schema import Action, Category, Stage

_PREFIX_LENGTH = 5  # The number of leading bytes of a phrase that form its index key.
_INDEX_FORMAT_VERSION = 2  # Increment it with any change to what the stored index contains.
_GUESS_RANK_NAMES = (b"topic", b"hint")
_RULES_DIRECTORY = os.path.dirname(__file__)
PREFIX_INDEX_PATH = os.path.join(os.path.dirname(_RULES_DIRECTORY), "rule_prefixes.bin")
_SECTION_SEPARATOR, _ITEM_SEPARATOR = b"\1", b"\0"


@cache
def _read_data_file(name: str) -> bytes:
    with open(f"{_RULES_DIRECTORY}/{name}", "rb", buffering=0) as file:
        return file.read().replace(b"\r", b"")  # git on Windows may check the files out with CRLF


@cache
def _list_rule_files() -> list[str]:
    return sorted(name for name in os.listdir(_RULES_DIRECTORY) if name.endswith(".rules"))


@cache
def _load_sections() -> dict[str, bytes]:
    """Return the source of each cause, keyed by its name."""
    return {
        section[: section.index(b"]")].decode(): section
        for name in _list_rule_files()
        for section in _read_data_file(name).split(b"\n\n[")[1:]
    }


@cache
def _split_section(cause: str) -> list[bytes]:
    """Return the header of `cause` followed by the source of each of its rules."""
    return _load_sections()[cause].split(b"\n- ")


@cache
def _load_vocabulary() -> dict[str, str]:
    return dict(entry.split(" = ") for entry in _read_data_file("vocabulary.txt").decode().strip().split("\n\n")[1:])


@cache
def _parse_cause(name: str) -> Cause:
    heading, advice, confirm, keywords = _split_section(name)[0].decode().split("\n")
    category, action, stage, *flags = [None if word == "-" else word for word in heading.split()[1:]]
    options = dict(str(flag).partition("=")[::2] for flag in flags)
    advice, confirm, keywords = [line.partition(": ")[2] for line in (advice, confirm, keywords)]
    return Cause(
        name,
        cast("Category | None", category),
        cast("Action | None", action),
        cast("Stage | None", stage),
        advice,
        confirm,
        keywords,
        broad="broad" in options,
        tool_cause=options.get("in_tool"),
        subject=options.get("subject"),
        single_fix="single_fix" in options,
        symptom="symptom" in options,
    )


class _LazyCauses(Mapping[str, Cause]):
    def __getitem__(self, name: str) -> Cause:
        return _parse_cause(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_load_sections())

    def __len__(self) -> int:
        return len(_load_sections())


CAUSES: Mapping[str, Cause] = _LazyCauses()


def _join_continuation_lines(pattern: str) -> str:
    """Join the indented continuation lines of `pattern`, which follow `|`, `&` or `~`."""
    return pattern.replace("|\n  ", "|").replace("\n  ", " ")


@cache
def parse_phrases(alternatives: str) -> tuple[str, ...]:
    """Expand `alternatives`, such as `no credit|expir*|@exhausted|欠费`, to substrings to find in `joined_words`."""
    phrases: list[str] = []
    for phrase in _join_continuation_lines(alternatives).split("|"):
        if phrase[0] == "@":
            phrases += parse_phrases(_load_vocabulary()[phrase])
        else:
            phrases.append(_parse_phrase(phrase))
    return tuple(phrases)


def _parse_phrase(phrase: str) -> str:
    if not phrase.isascii():
        return phrase
    return f" {phrase[:-1]}" if phrase[-1] == "*" else f" {phrase} "


@cache
def _parse_rule(cause: str, rule_index: int) -> Rule:
    section = _split_section(cause)
    label, _, body = section[rule_index].decode().partition(": ")
    pattern, _, example = body.partition("\n  > ")
    rank_name, _, provider = label.partition(" ")
    terms = tuple(
        (tuple(map(parse_phrases, term.removeprefix("!").split(" ~ "))), term[0] == "!")
        for term in _join_continuation_lines(pattern).split(" & ")
    )
    same_label_count = sum(rule.startswith(f"{label}:".encode()) for rule in section[1:rule_index])
    rule_id = f"{cause}.{label.replace(' ', '_')}{same_label_count + 1 if same_label_count else ''}"
    rank = RANKS[cast("RankName", rank_name)]
    return Rule(rule_id, _parse_cause(cause), rank, terms, example.strip().replace("\n  > ", "\n"), provider or None)


def load_cause_rules(cause: str) -> list[Rule]:
    return [_parse_rule(cause, rule_index) for rule_index in range(1, len(_split_section(cause)))]


def load_all_rules() -> list[Rule]:
    return [rule for cause in CAUSES for rule in load_cause_rules(cause)]


def encode_prefix_index() -> bytes:
    """Return the content of PREFIX_INDEX_PATH: a checksum, the index of the other rules, and that of the guesses."""
    data = _SECTION_SEPARATOR.join([_encode_index_section(guessing) for guessing in (False, True)])
    return _compute_checksum(data) + data


def _encode_index_section(guessing: bool) -> bytes:
    """Return alternating items: a prefix, and its `cause:rule_index:phrase` entries, separated by `|`."""
    index: dict[bytes, list[bytes]] = defaultdict(list)
    for cause in CAUSES:
        for rule_index, rule in enumerate(_split_section(cause)[1:], 1):
            # origin.py loads its rules by cause.
            if rule.startswith(_GUESS_RANK_NAMES) == guessing and not rule.startswith(b"origin"):
                first_term = rule.partition(b"\n  > ")[0].partition(b": ")[2].partition(b" &")[0]
                rule_key = f"{cause}:{rule_index}:".encode()
                for phrase in _expand_vocabulary_lists(first_term.partition(b" ~")[0]):
                    index[phrase[:_PREFIX_LENGTH]].append(rule_key + phrase)
    return _ITEM_SEPARATOR.join([item for prefix, entries in index.items() for item in (prefix, b"|".join(entries))])


def _compute_checksum(index_data: bytes) -> bytes:
    """Return four bytes that change with `index_data`, the rule files and the format version."""
    checksum = crc32(index_data, _INDEX_FORMAT_VERSION)
    for name in [*_list_rule_files(), "vocabulary.txt"]:
        checksum = crc32(_read_data_file(name), checksum)
    return checksum.to_bytes(4)


@cache
def _read_stored_index() -> list[bytes] | None:
    """Return the sections of PREFIX_INDEX_PATH, or None if it is missing or out of date."""
    with suppress(OSError), open(PREFIX_INDEX_PATH, "rb", buffering=0) as file:
        checksum, data = file.read(4), file.read()
        if checksum == _compute_checksum(data):
            return data.split(_SECTION_SEPARATOR)
    return None


@cache
def _load_prefix_index(guessing: bool) -> dict[bytes, bytes]:
    sections = _read_stored_index()
    items = (sections[guessing] if sections else _encode_index_section(guessing)).split(_ITEM_SEPARATOR)
    return dict(zip(items[::2], items[1::2], strict=True))


@cache
def _list_phrases(prefix: bytes, guessing: bool) -> list[tuple[str, str, tuple[str, int]]]:
    """Return each first phrase that starts with `prefix`, its last whole word or "", and its rule's cause and index."""
    entries = [entry.split(":", 2) for entry in _load_prefix_index(guessing)[prefix].decode().split("|")]
    return [
        (phrase, phrase.rpartition(" ")[0].rpartition(" ")[2] if phrase[0] == " " else "", (cause, int(rule_index)))
        for cause, rule_index, source in entries
        if (phrase := _parse_phrase(source))
    ]


def _expand_vocabulary_lists(alternatives: bytes) -> list[bytes]:
    parts = alternatives.replace(b"\n  ", b"").split(b"|")
    if b"@" not in alternatives:
        return parts
    lists = [_load_vocabulary()[part.decode()].encode() for part in parts if part.startswith(b"@")]
    return parts + _expand_vocabulary_lists(b"|".join(lists))


def get_candidate_rules(words: list[str], *, guessing: bool = False) -> list[Rule]:
    """Return the rules whose first phrase occurs in `words`: topic and hint rules if `guessing`, else the others."""
    return list(_find_candidate_rules(f" {' '.join(words)} ", guessing))


# The confidence of a diagnosis needs the same candidates again.
@lru_cache(maxsize=4)
def _find_candidate_rules(text: str, guessing: bool) -> list[Rule]:
    encoded = text[1:-1].encode()
    keys = set()
    start = 0
    for word in encoded.split():
        size = len(word)
        keys.add(encoded[start : start + _PREFIX_LENGTH])
        if size < _PREFIX_LENGTH:
            keys.add(word)
        elif word[0] > 127:  # Chinese has no spaces, so a phrase may start at any character
            keys.update([word[offset : offset + _PREFIX_LENGTH] for offset in range(0, size, 3)])
        start += size + 1
    prefixes = keys & _load_prefix_index(guessing).keys()
    words = set(text.split(" "))
    rule_keys = {
        key
        for prefix in prefixes
        for phrase, word, key in _list_phrases(prefix, guessing)
        if word in words and phrase in text
    }
    return [_parse_rule(*rule_key) for rule_key in rule_keys]
