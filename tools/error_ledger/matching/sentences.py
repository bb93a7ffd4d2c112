"""Rewrite an error text so that each line is one sentence, regardless of line wrapping and JSON envelopes."""

import re
import unicodedata

# A line of prose that a terminal wrapped: it has no final punctuation, and the next line continues in lower case.
_WRAPPED_LINE_BREAK = r"\n(?<=[^\n]{50}[\w`, ]\n)[ \t-]{0,12}(?!at |raise |npm )(?=`?[a-z][a-z_`',.]{0,30} [^=(])"
_SENTENCE_END = r" (?:(?<=[a-z0-9)`'\"][.!?] ) *(?=[A-Z][a-z]+\b)|· )"
# The end of a JSON string of several words. The fields after it are not part of its sentence.
_MESSAGE_END = r"""(?<=[\w.!)`])(?=\\{0,3}["'], ?\\{0,3}["'](?:type|code|param|status)\\{0,3}["']:)"""
# A list of quoted names, such as the keys of a state or the supported values, varies between occurrences.
_QUOTED_LIST = r"""[\[(](?:['"][\w.-]{1,60}['"], ?){1,100}['"][\w.-]{1,60}['"][\])]"""
# LiteLLM's router appends its configuration to every error.
_ROUTER_FOOTER = (
    r"(?:Received|Available) Model Group(?: Fallbacks)?=[^\s\\\"]{0,200}"
    r"|LiteLLM (?:Retried|Max Retries): \d+(?: times)?"
)
# Masking removes punctuation, so clause boundaries are marked with two modifier letters, which it keeps.
LABEL_END, FIELD_END = "\u02d0", "\u02d1"
# A colon before a number or a pytest frame's function is not marked, because masking classifies those by adjacency.
_LABEL_SEPARATOR = r"""(?::(?= |\\{0,7}["'{])|：| -(?= ))(?![ "'\\]{0,8}(?:-?\d|in \w{1,80}$))"""
_FIELD_SEPARATOR = r"""(?<=["'}]),(?= ?\\{0,7}["']?\w{1,40}\\{0,7}["']?:)"""


def normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def find_quoted_names(text: str) -> list[str]:
    return re.findall(r"""['"`]([\w./@-]{1,60})\\{0,3}['"`](?!:)""", text)


def split_sentences(text: str) -> str:
    if " Model Group" in text:
        text = re.sub(_ROUTER_FOOTER, "", text)
    if "\n" in text:
        text = re.sub(_WRAPPED_LINE_BREAK, _join_wrapped_line, text.replace("\r\n", "\n"))
    if "'," in text or '",' in text:
        text = re.sub(_MESSAGE_END, "\n", re.sub(_QUOTED_LIST, " ", text))
    return re.sub(_SENTENCE_END, "\n", text)


def mark_clauses(text: str) -> str:
    """Insert LABEL_END after each label, and FIELD_END between the fields of an envelope."""
    if "'," in text or '",' in text or "}," in text:
        text = re.sub(_FIELD_SEPARATOR, f" {FIELD_END} ", text)
    return re.sub(_LABEL_SEPARATOR, rf"\g<0> {LABEL_END} ", text, flags=re.M)


def _join_wrapped_line(line_break: re.Match[str]) -> str:
    """Return a space, unless the previous line is a Python frame, which its source line follows."""
    previous_line = line_break.string[max(line_break.start() - 200, 0) : line_break.start()].rpartition("\n")[2]
    return line_break[0] if ", line " in previous_line or ".py:" in previous_line else " "
