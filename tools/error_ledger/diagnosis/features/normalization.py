"""Normalize an error text to the lowercase words that rules are written in."""

import re

from error_ledger.diagnosis.features.error_keywords import STRICT_ERROR_KEYWORDS
from error_ledger.diagnosis.features.status_codes import extract_code_tokens
from error_ledger.diagnosis.features.structure import extract_structural_features
from error_ledger.diagnosis.features.structured_fields import remove_non_error_fields
from error_ledger.utils.text import replace_surrogates, strip_control_codes

_HEAD_LENGTH = 4000
_TAIL_LENGTH = 12000
_MAX_MIDDLE_LINE_COUNT = 12
_MAX_LINE_LENGTH = 400
_LOG_PREFIX = (
    r"^\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d[\d.,Z]{0,12}\]? (?:\[(?!err|warn|info|debug|mcp)[a-z]{1,12}\] )?"
)
_PUNCTUATION_TO_SPACE = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_ESCAPES = (("\\\\", "\\"), ("\\r", ""), ("\\n", "\n"), ("\\t", " "), ("’", "'"))
_SUGGESTION_HEADINGS = ("Common causes", "Possible causes", "Possible reasons", "This could be caused by", "可能的原因")
_CONTRACTIONS = (("can't", "cannot"), ("won't", "will not"), ("n't", " not"))
# Rejoins names that camelCase splitting separates, and maps variant spellings to one form.
_CANONICAL_SPELLINGS = (
    ("git hub", "github"),
    ("git lab", "gitlab"),
    ("open ai ", "openai "),
    ("open router", "openrouter"),
    ("open code ", "opencode "),
    ("deep seek", "deepseek"),
    ("mini max", "minimax"),
    ("chat gpt", "chatgpt"),
    ("lite llm", "litellm"),
    ("java script", "javascript"),
    ("power shell", "powershell"),
    ("postgre sql", "postgresql"),
    ("my sql", "mysql"),
    ("sq lite", "sqlite"),
    ("duck duck go", "duckduckgo"),
    ("lang graph", "langgraph"),
    ("lang chain", "langchain"),
    ("open claw", "openclaw"),
    ("graph ql", "graphql"),
    ("web socket", "websocket"),
    ("can not ", "cannot "),
    ("modelcontextprotocol", "mcp"),
    ("model context protocol", "mcp"),
    ("timed out", "timeout"),
    ("ran out of time", "timeout"),
    ("did not work", "failed"),
    ("did not succeed", "failed"),
    ("did not go through", "failed"),
    ("not able to", "unable to"),
    (" absent ", " missing "),
    ("most recent call last", "most recent"),
    ("automatic update", "auto update"),
    ("time out ", "timeout "),
    ("ratelimit", "rate limit"),
    ("maxtokens", "max tokens"),
    ("each minute", "per minute"),
    ("each day", "per day"),
    ("log back in", "log in again"),
    ("sign back in", "sign in again"),
    (" was found", " found"),
    (" were found", " found"),
    (" has to ", " must "),
    (" have to ", " must "),
    ("too big", "too large"),
    ("over length", "too long"),
    ("apikey", "api key"),
    ("connection was refused", "connection refused"),
    ("canceled", "cancelled"),
)


def extract_excerpt(text: str) -> str:
    """Return printable text of bounded length: the head and tail of `text`, and error lines from between them."""
    if len(text) > _HEAD_LENGTH + _TAIL_LENGTH:
        text = "\n".join(
            [
                text[:_HEAD_LENGTH],
                *_find_error_lines(text[_HEAD_LENGTH - _MAX_LINE_LENGTH : _MAX_LINE_LENGTH - _TAIL_LENGTH]),
                text[-_TAIL_LENGTH:],
            ]
        )
    if "\\u" in text:
        text = re.sub(r"\\{1,8}u([0-9a-cA-CeEfF][0-9a-fA-F]{3})", lambda match: chr(int(match[1], 16)), text)
    return strip_control_codes(replace_surrogates(text))


def _find_error_lines(text: str) -> list[str]:
    lowered = text.encode("ascii", "replace").lower().decode()
    starts = set()
    for keyword in STRICT_ERROR_KEYWORDS:
        end = len(text)
        for _ in range(_MAX_MIDDLE_LINE_COUNT // 4):
            end = (lowered if keyword.isascii() else text).rfind(keyword, 0, end)
            if end < 0:
                break
            starts.add(max(text.rfind("\n", 0, end) + 1, end - _MAX_LINE_LENGTH // 2))
    return [text[start : start + _MAX_LINE_LENGTH] for start in sorted(starts)[-_MAX_MIDDLE_LINE_COUNT:]]


def normalize_excerpt(text: str) -> str:
    """Decode JSON escapes, then remove timestamps, field names, stack frames and the source lines that they quote."""
    if _has_timestamp_prefix(text.rstrip().rpartition("\n")[2]) or _has_timestamp_prefix(text):
        text = re.sub(_LOG_PREFIX, "", text, flags=re.MULTILINE)
    text = "\n".join([text, *extract_structural_features(text)])
    if "\\" in text or "’" in text:
        for escape, decoded in (_ESCAPES[0], *_ESCAPES):
            text = text.replace(escape, decoded)
    text = _remove_suggested_causes(remove_non_error_fields(text))
    return _remove_stack_frames(_remove_test_details(text))


def _remove_test_details(text: str) -> str:
    if "returncode" in text and "assert " in text:
        # The test ran a command, and the assertion message is that command's error output.
        text = re.sub(r"^[E>] +assert .*|^E {1,9}|AssertionError(?:: )?", "", text, flags=re.MULTILINE)
        text = "\n".join([text, *extract_structural_features(text)])
    if "ssert" in text or "FAIL" in text:
        # Test names and compared values can mention errors that did not occur.
        text = re.sub(r"(?:AssertionError\b|(?:^E +| - )assert ).*", " assertion error", text, flags=re.MULTILINE)
        text = re.sub(r"\b[Tt]est[_A-Z]\w*|^> +assert .*", "test", text, flags=re.MULTILINE)
    return text


def _remove_stack_frames(text: str) -> str:
    if "\n" not in text:
        return text
    output_lines = []
    column = -1  # Column of the previous line's Python frame, which a log prefix may precede.
    for line in text.split("\n"):
        if column >= 0 and line[column : column + 2] == "  ":
            continue
        column = line.find('File "', 0, 80) if '", line ' in line and len(line) < 300 else -1
        is_frame = ("  at " in line[:60] or line.startswith(("\tat ", " at "))) and _has_line_number_suffix(line)
        if column < 0 and not is_frame:
            output_lines.append(line)
    return "\n".join(output_lines)


def _remove_suggested_causes(text: str) -> str:
    """Remove a program's list of possible causes, up to the next blank line. None of them is known to apply."""
    for heading in _SUGGESTION_HEADINGS:
        before, _, after = text.partition(heading)
        if after and before.strip():
            text = before + "\n" + after.lstrip().partition("\n\n")[2]
    return text


def _has_timestamp_prefix(line: str) -> bool:
    prefix = line[:6].lstrip("[")
    return prefix[:2].isdigit() and (prefix[2:3] == ":" or prefix[4:5] in ("-", "/"))


def _has_line_number_suffix(line: str) -> bool:
    return len(line) < 300 and line.rstrip(") {\r").rpartition(":")[2].isdigit()


def tokenize_words(text: str) -> list[str]:
    """Split `text` into lowercase words, so that `RateLimitError` and `rate_limit_error` give the same result."""
    text = re.sub(r"(?=[A-Z])(?:(?<=[a-z])|(?<=[A-Z][A-Z])(?=.[a-z]))", " ", text).lower()
    if "'t" in text:
        for contraction, expansion in _CONTRACTIONS:
            text = text.replace(contraction, expansion)
    if not text.isascii():
        text = re.sub(r"[^\0-~]+", _isolate_non_ascii_letters, text)
    joined_words = " ".join(text.encode().translate(_PUNCTUATION_TO_SPACE).decode().split()) + " "
    for spelling, canonical in _CANONICAL_SPELLINGS:
        if spelling in joined_words:
            joined_words = joined_words.replace(spelling, canonical)
    return joined_words.split()


def _isolate_non_ascii_letters(run: re.Match[str]) -> str:
    return " " + "".join([letter if letter.isalpha() else " " for letter in run[0]]) + " "


class TextFeatures:
    """The words of a text, followed by a synthetic token for each code in it: `http429`, `code1113`, `exit137`."""

    __slots__ = ("codes", "joined_words", "words")

    def __init__(self, text: str) -> None:
        self.words = tokenize_words(text)
        self.codes = extract_code_tokens(self.words, text)
        self.words += self.codes
        self.joined_words = f" {' '.join(self.words)} "

    def add_word(self, word: str) -> None:
        self.words.append(word)
        self.joined_words += word + " "
