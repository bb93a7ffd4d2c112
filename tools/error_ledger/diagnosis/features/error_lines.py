"""Separate the lines that report an error from progress output, warnings, source code and prose."""

from error_ledger.diagnosis.features.error_keywords import EXTENDED_ERROR_KEYWORDS
from error_ledger.diagnosis.features.structure import FEATURE_DESCRIPTIONS, detect_program_prefix

_MAX_SHORT_TEXT_LINES = 12
_MAX_SHORT_TEXT_LENGTH = 4000
_FOLLOWING_LINE_COUNT = 3
_TRAILING_LINE_COUNT = 2
# Labels include punctuation or case, because source code and prose contain the same words without it.
_ERROR_LABELS = (
    *("rror:", "rror]", "rror[", "rror (", 'rror":', "rror':", "xception:", "ailed:", "atal:", "anic:", "panicked"),
    *("ERR", "FATAL", "FAIL", "npm error", "Errno", "os error", "Traceback", "Caused by", '"message"', "message: "),
    *("✕", "✖", "✗", "×", "❌", "■", "⎿", "错误", "失败"),
)
_ERROR_PREFIXES = ("Error", "error ", "Failed", "Unable to", "Could not", "Cannot ", "E  ", "E: ")
_BLOCK_PREFIXES = ("def ", "class ", "if ", "elif ", "for ", "while ", "with ", "except", "async ", "function ", "} ")
_STATEMENT_PREFIXES = ("raise ", "return ", "throw ", "import ", "self.", "const ", "let ", "# ", "// ", ">>> ", '"""')


def has_many_lines(text: str) -> bool:
    return (
        text.count("\n") > _MAX_SHORT_TEXT_LINES
        and sum(map(bool, map(str.strip, text.split("\n")))) > _MAX_SHORT_TEXT_LINES
    )


def remove_non_error_lines(text: str) -> str:
    """Return `text` without warnings, progress output and source code lines."""
    if "\n" not in text:
        return text
    lines = [line for line in text.split("\n") if line.strip() and not _is_non_error_line(line)]
    if len(lines) > 2 and lines[0].startswith("> ") and "@" in lines[0] and lines[1].startswith("> "):
        del lines[:2]  # npm echoes the package name and the script's command.
    return "\n".join(lines)


def _is_non_error_line(line: str) -> bool:
    prefix = line[:48]
    has_log_level = "warn" in prefix.lower() or "INFO" in prefix or "DEBUG" in prefix or "[info]" in prefix
    code = line.strip()
    return (
        (has_log_level and "error" not in line.lower())
        or prefix.startswith(("npm notice", "hint: "))
        or " PASSED " in line
        or (code.startswith(_STATEMENT_PREFIXES) and "rror: " not in code)
        or (code.startswith(_BLOCK_PREFIXES) and code.endswith((":", "{")))
    )


def select_labelled_error_lines(text: str) -> str:
    """Return the lines that have an error label and the last lines, with their context."""
    lines = text.split("\n")
    indexes = [
        index
        for index, line in enumerate(lines)
        if line.lstrip().startswith(_ERROR_PREFIXES)
        or detect_program_prefix(line)
        or any(label in line for label in _ERROR_LABELS)
    ]
    return _select_with_context(lines, [*indexes, len(lines) - _TRAILING_LINE_COUNT + 1])


def select_error_keyword_lines(text: str) -> str:
    """Return the lines that contain an error keyword, with their context."""
    lowered = enumerate(text.lower().split("\n"))
    return _select_with_context(
        text.split("\n"),
        [index for index, line in lowered if any(keyword in line for keyword in EXTENDED_ERROR_KEYWORDS)],
    )


def _select_with_context(lines: list[str], indexes: list[int]) -> str:
    selected_indexes = {
        neighbor for index in indexes for neighbor in range(index - 1, index + _FOLLOWING_LINE_COUNT + 1)
    }
    return "\n".join(
        [line for index, line in enumerate(lines) if index in selected_indexes or line in FEATURE_DESCRIPTIONS]
    )


def join_wrapped_lines(text: str) -> str:
    """Rejoin the lines of a short text that a terminal hard-wrapped. Return "" for any other text."""
    lines = text.strip().split("\n") if len(text) < _MAX_SHORT_TEXT_LENGTH else []
    if not 2 <= len(lines) <= _MAX_SHORT_TEXT_LINES or (width := max(map(len, lines))) < 60:
        return ""
    return "".join(line if len(line) >= width - 2 else line + "\n" for line in lines[:-1]) + lines[-1]
