"""Reject a JSON Lines file that an editor or formatter saved in another layout, since it would read as empty."""

import os
import re
from codecs import BOM_UTF8

from error_ledger.core.jsonl import UTF16_BOMS
from error_ledger.exceptions import InvalidInput
from error_ledger.schema import MAX_LINE_BYTES

_SAMPLE_BYTES = 4096
# JSON allows any whitespace between values, so one filter converts every layout, and a mixture of them.
_JQ_COMMAND = """jq -c 'if type == "array" then .[] else . end'"""


def validate_json_lines(path: str, required_key: bytes = b"") -> None:
    """Raise InvalidInput, with a conversion command, if the start of `path` shows another layout or encoding.

    A file whose start lacks `required_key` is another kind of file, and is accepted.
    """
    with open(path, "rb") as stream:
        sample = stream.read(_SAMPLE_BYTES) + stream.readline(MAX_LINE_BYTES)
    if not (cause := _detect_layout(sample)) or required_key not in sample.replace(b"\0", b""):
        return
    # Deferred: the hook imports this module.
    import shlex  # noqa: PLC0415

    converter = "iconv -f UTF-16 -t UTF-8" if sample.startswith(UTF16_BOMS) else _JQ_COMMAND
    source, target = shlex.quote(os.path.abspath(path)), shlex.quote(f"{os.path.abspath(path)}.converted")
    # cp -p gives the converted file the permissions of the original.
    raise InvalidInput(
        f"{path} is not JSON Lines in UTF-8: {cause}. It was not changed. Convert it:"
        f" cp -p {source} {target} && {converter} {source} > {target} && mv {target} {source}"
    )


def _detect_layout(sample: bytes) -> str | None:
    """Return a description of the layout of `sample`, or None if it may be JSON Lines."""
    if sample.startswith(UTF16_BOMS):
        return "it is UTF-16"
    content = sample.lstrip(BOM_UTF8 + b" \t\r\n")
    if content.startswith(b"[") and content[1:].lstrip().startswith(b"{"):
        return "it is a JSON array"
    first_line, _, remainder = content.partition(b"\n")
    # A JSON string cannot contain a raw CR.
    if b"\r" in first_line.rstrip() and re.search(rb"\}[ \t]*\r[\r \t]*\{", first_line):
        return "its lines end in CR without LF"
    if first_line.rstrip() == b"{" and remainder.lstrip().startswith(b'"'):
        return "it is pretty-printed, with each object on several lines"
    return None
