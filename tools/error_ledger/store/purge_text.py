"""Find a literal text in a ledger's files, for `purge --text`. The text is never written anywhere."""

import html
import json
import os
import re
from glob import escape, glob
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

import orjson

from error_ledger.core.jsonl import get_line_identity, parse_object
from error_ledger.exceptions import InvalidInput, Parameter, translate_os_errors
from error_ledger.schema import SCHEMA_FIELD_NAMES
from error_ledger.store.append_log import AppendOnlyLog, Snapshot
from error_ledger.store.purge_match import get_purge_key, get_receipt_purge_key, remove_raw_output
from error_ledger.utils.files import get_user_data_directory
from error_ledger.utils.text import replace_surrogates

# A purge is irreversible, and a shorter text matches unrelated errors.
MIN_TEXT_LENGTH = 8
_PLACEHOLDER = "[PURGED]"
# grep's highlighting, for example, splits a text. In a corrupt line, the escape character is still escaped for JSON.
_COLOUR_CODE_PATTERN = r"(?:\x1b|\\u001[bB])(?:\[[0-?]{0,64}[@-~]|\(B)"
_BLOCK_BYTES = 4 * 1024 * 1024


class TextMatcher:
    """Match a text case-sensitively, with LF or CRLF line endings, literally or escaped for JSON, a URL or HTML.

    Colour codes inside the text are ignored.
    """

    def __init__(self, text: str) -> None:
        text = replace_surrogates(text).strip().replace("\r\n", "\n")
        if len(text) < MIN_TEXT_LENGTH:
            raise InvalidInput(
                t"{Parameter('text')} must have at least {MIN_TEXT_LENGTH} characters. Purge shorter text by error id."
            )
        literals = (text, text.replace("\n", "\r\n"))
        escaped_literals = (
            json.dumps(literal, ensure_ascii=ensure_ascii)[1:-1]
            for literal in literals
            for ensure_ascii in (False, True)
        )
        encoded_texts = (quote(text), quote(text, safe=""), quote_plus(text), html.escape(text))
        self._variants = list(dict.fromkeys([*literals, *escaped_literals, *encoded_texts]))

    def matches_bytes(self, raw: bytes) -> bool:
        forms = {raw, re.sub(_COLOUR_CODE_PATTERN.encode(), b"", raw)}
        return any(variant.encode() in form for variant in self._variants for form in forms)

    def matches_range(self, snapshot: Snapshot, offset: int, length: int) -> bool:
        """Search `length` bytes of the file in overlapping blocks, since a corrupt line may not fit in memory."""
        overlap, end = max(len(variant.encode()) for variant in self._variants), offset + length
        return any(
            self.matches_bytes(snapshot.read(start, min(_BLOCK_BYTES + overlap, end - start)))
            for start in range(offset, end, _BLOCK_BYTES)
        )

    def matches_value(self, value: Any) -> bool:
        return bool(self.replace_text(value) != value)

    def replace_text(self, value: Any) -> Any:
        """Return the JSON `value` with each match replaced. The schema's field names never match."""
        if isinstance(value, dict):
            return {
                name if name in SCHEMA_FIELD_NAMES else self.replace_text(name): self.replace_text(item)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.replace_text(item) for item in value]
        replaced = self._replace_variants(str(value))
        uncoloured = re.sub(_COLOUR_CODE_PATTERN, "", replaced)
        if uncoloured != replaced and self._replace_variants(uncoloured) != uncoloured:
            replaced = self._replace_variants(uncoloured)
        return value if replaced == str(value) else replaced

    def _replace_variants(self, text: str) -> str:
        for variant in self._variants:
            text = text.replace(variant, _PLACEHOLDER)
        return text


class TextMatches(NamedTuple):
    error_ids: set[str]
    # The purge keys of the matching lines that belong to no error, such as aliases.
    line_keys: set[str]
    # As `AppendOnlyLog.rewrite_lines` passes them.
    corrupt_lines: list[bytes]


class ReceiptMatches(NamedTuple):
    line_count: int
    # The receipts that contain the text in a field that is synced.
    purge_keys: set[str]
    # The start of each oversized line that contains the text, as `AppendOnlyLog.rewrite_lines` passes it.
    oversized_lines: set[bytes]


def find_text(file: AppendOnlyLog, matcher: TextMatcher) -> TextMatches:
    matches = TextMatches(set(), set(), [])
    with file.open_snapshot() as snapshot:
        for offset, length, raw in snapshot.iter_lines():
            if length > len(raw):
                if matcher.matches_range(snapshot, offset, length):
                    matches.corrupt_lines.append(raw)
                continue
            if b"\\" not in raw and not matcher.matches_bytes(raw):
                continue
            line = parse_object(raw)
            if not isinstance(line, dict):
                if matcher.matches_bytes(raw):
                    matches.corrupt_lines.append(raw)
            elif matcher.matches_value(line) and (purge_key := get_purge_key(line)):
                (matches.error_ids if line.get("error_id") else matches.line_keys).add(purge_key)
    return matches


def find_receipt_text(receipts: AppendOnlyLog, matcher: TextMatcher) -> ReceiptMatches:
    line_count, purge_keys, oversized_lines = 0, set(), set()
    with receipts.open_snapshot() as snapshot:
        for offset, length, raw in snapshot.iter_lines():
            if length > len(raw):
                if matcher.matches_range(snapshot, offset, length):
                    line_count += 1
                    oversized_lines.add(raw)
            elif remove_receipt_text(matcher, raw) != raw:
                line_count += 1
                if isinstance(receipt := parse_object(raw), dict) and matcher.matches_value(remove_raw_output(receipt)):
                    purge_keys.add(get_receipt_purge_key(receipt))
    return ReceiptMatches(line_count, purge_keys, oversized_lines)


def remove_receipt_text(matcher: TextMatcher, raw: bytes) -> bytes:
    """Return the receipt `raw` with the text replaced, or b"" for a corrupt line that contains the text."""
    receipt = parse_object(raw)
    if not isinstance(receipt, dict):
        return b"" if matcher.matches_bytes(raw) else raw
    replaced = matcher.replace_text(receipt)
    if replaced == receipt:
        return raw
    if "line_id" in receipt and (synced_fields := remove_raw_output(replaced)) != remove_raw_output(receipt):
        # A purge line excludes the old id. Machines that purge the same text derive the same new one.
        replaced["line_id"] = get_line_identity(
            {name: value for name, value in synced_fields.items() if name != "line_id"}
        )
    return orjson.dumps(replaced, option=orjson.OPT_APPEND_NEWLINE)


def delete_matching_hook_logs(matcher: TextMatcher) -> None:
    """Delete each hook log that contains the text. A logged exception can quote the hook's input."""
    for path in glob(os.path.join(escape(get_user_data_directory()), "hooks", "faults.log*")):
        with translate_os_errors(f"delete {path}", "Delete it yourself."):
            with open(path, "rb") as log:
                content = log.read()
            if matcher.matches_bytes(content):
                os.unlink(path)
