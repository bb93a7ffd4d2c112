"""Reduce masked text to a template: the error lines, with only the details that determine the fix.

Fingerprints depend on this module, so any change to its output requires a new FINGERPRINT_VERSION.
"""

from error_ledger.fingerprint.masking import parse_word_set

HTTP_STATUSES = parse_word_set(
    "400 401 402 403 404 405 406 407 408 409 410 411 412 413 414 415 416 421 422 423 424 426 428 429 431 451 498 499 "
    "500 501 502 503 504 505 507 520 521 522 523 524 525 526 529 530"
)
WELL_KNOWN_PORTS = parse_word_set(
    "21 22 25 53 389 445 587 1080 1234 1433 1521 2181 2375 2376 2379 3128 3306 4317 4318 5432 5672 6333 6379 6443 "
    "7687 7890 7897 8118 8123 9042 9092 9200 9222 10808 10809 11211 11434 19530 26257 27017"
)
# A file name is retained only if the file is missing or inaccessible. Otherwise it is just the error's location.
_FILE_ERROR_WORDS = parse_word_set(
    "such found find enoent eacces eperm enoexec denied exist exists missing spawn locate"
)
_CHINESE_FILE_ERROR_WORDS = ("找不到", "不存在", "未找到", "没有那个", "权限", "拒绝访问")
# Unless the text contains one of these, 404 or 5432 is treated as an ordinary count.
_FAILURE_KEYWORDS = (
    "err", "fail", "exception", "http", "status", "code", "refused", "connect", "respon", "request", "upstream",
    "denied", "unauthorized", "forbidden", "not ", "unavailable", "gateway", "overload", "timeout", "timed", "in use",
    "limit",
)  # fmt: skip
_WORDS_BEFORE_CODE = parse_word_set(
    "code status statuscode status_code httpstatuscode http error err errno errcode error_code errorcode winerror "
    "exit exited exitcode exit_code returncode returned rc signal sqlstate"
)
_WORDS_BEFORE_COUNT = parse_word_set(
    "line column col char after in of limit used requested than pid tid uid id attempt at to position offset index "
    "row size len length total count took"
)
_WORDS_BEFORE_NAME = parse_word_set("named module package")
_WORDS_BEFORE_ADDRESS = parse_word_set("econnrefused etimedout tcp to")
_WORDS_BEFORE_USER = parse_word_set("for invalid illegal")
_MEASUREMENT_UNITS = parse_word_set("ms us s sec secs second seconds milliseconds b bytes kb mb gb kib mib gib")
_LONG_DURATION_UNITS = parse_word_set("min mins minute minutes hour hours day days")
_COUNT_UNITS = parse_word_set("tokens characters chars lines items files times rows records entries messages tests")
_DATE_WORDS = parse_word_set(
    "Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec AM PM Monday Tuesday Wednesday "
    "Thursday Friday Saturday Sunday January February March April June July August September October November December"
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_NOISE_PREFIXES = (
    "Traceback most recent call last",
    "During handling of the above exception",
    "The above exception was the direct cause",
    "npm error A complete log",
    "npm ERR A complete log",
    "Emitted error event on",
    "Require stack",
    "throw er",
)


def extract_template_lines(masked_text: str) -> list[list[str]]:
    """Return the words of each distinct line, without stack frames, passing tests and variable tokens."""
    lines = [words for line in dict.fromkeys(_remove_python_frames(masked_text)) if (words := line.split())]
    lines = [words for words in lines if not _is_noise_line(words)] or lines
    lowered = " ".join([" ".join(words) for words in lines]).lower()
    is_failure = any(keyword in lowered for keyword in _FAILURE_KEYWORDS)
    is_file_error = not _FILE_ERROR_WORDS.isdisjoint(lowered.split()) or any(
        keyword in lowered for keyword in _CHINESE_FILE_ERROR_WORDS
    )
    distinct_lines = {}
    for words in lines:
        if significant_words := _select_significant_words(words, is_failure, is_file_error):
            distinct_lines[" ".join(significant_words)] = significant_words
    return list(distinct_lines.values())


def mask_long_numbers(data: bytes) -> bytes:
    """Replace with 1 each number of four or more digits that `extract_template_lines` always drops."""
    zeroed = data.translate(_DIGITS_TO_ZERO)
    retained_parts, position = [], 0
    index = zeroed.find(b" 0000")
    while index >= 0:
        end = zeroed.find(b" ", index + 1)
        end = len(data) if end < 0 else end
        number, before = data[index + 1 : end].decode(), data[max(index - 80, 0) : index].rsplit(None, 1)
        if (
            before
            and number.isdigit()
            and not _is_significant_number(number, before[-1].decode(errors="ignore").lower())
        ):
            retained_parts.append(data[position:index])
            position = end
        index = zeroed.find(b" 0000", end)
    return b" 1".join([*retained_parts, data[position:]]) if retained_parts else data


def _is_significant_number(number: str, before: str) -> bool:
    return number in WELL_KNOWN_PORTS or bool(_normalize_number(number, before, "", is_failure=True))


def _remove_python_frames(masked_text: str) -> list[str]:
    """Return the lines except Python frames and the source line that follows a frame of a .py file."""
    lines = masked_text.rstrip().split("\n")
    if len(lines) == 1:
        return lines
    retained_lines, expects_source = [], False
    for line in lines[:-1]:
        is_source, filename = expects_source, _parse_frame_filename(line)
        expects_source = filename.endswith(".py")
        if not filename and not (is_source and not _has_exception_name(line)):
            retained_lines.append(line)
    return retained_lines if _parse_frame_filename(lines[-1]) else [*retained_lines, lines[-1]]


def _parse_frame_filename(line: str) -> str:
    """Return the file name if `line` is a Python or pytest traceback frame, else ""."""
    if " line " in line and "File " in line:
        before, _, after = line.rpartition(" line ")
        trailing_words = after.split()
        if (
            before.strip()
            and 0 < len(trailing_words) <= 3
            and trailing_words[0].isdigit()
            and trailing_words[1:2] in ([], ["in"])
        ):
            return before.split()[-1]
    elif ".py in " in line and len(words := line.split()) == 3:
        return words[0]
    return ""


def _has_exception_name(line: str) -> bool:
    for word in line.split()[:6]:
        if word in ("raise", "except", "return"):
            return False
        if word.endswith(("Error", "error", "Exception", "Interrupt", "Exit", "Timeout", "Expired")):
            return True
    return False


def _is_noise_line(words: list[str]) -> bool:
    words = [word for word in words[:16] if word != "#"]
    if " ".join(words).startswith(_NOISE_PREFIXES) or (len(words) <= 6 and "PASSED" in words):
        return True
    if words[:1] == ["at"] and 1 < len(words) <= 10:
        return (
            words[-1][0] == "/" or "." in words[1] or not {"anonymous", "native", "node", "unknown"}.isdisjoint(words)
        )
    return words[:1] == ["Node.js"] and len(words) <= 2


def _select_significant_words(words: list[str], is_failure: bool, is_file_error: bool) -> list[str]:
    significant_words = []
    lowered = ["", "", *map(str.lower, words), "", ""]
    for index, word in enumerate(words):
        marker = word[0]
        if word.isdigit():
            before = "port" if _is_port(word, lowered[index : index + 2]) else lowered[index + 1]
            word = _normalize_number(word, before, lowered[index + 3], is_failure)
        elif marker == ":":
            word = word if is_failure and word[1:] in WELL_KNOWN_PORTS else ""
        elif marker == "/":
            word = word if is_file_error and word not in ("/", "/#") else ""
        elif marker == "@":
            word = word[1:] if lowered[index + 1] in _WORDS_BEFORE_NAME else ""
        elif marker == "#" or word in _DATE_WORDS or _is_variable_word(lowered[index : index + 5]):
            continue
        if word:
            significant_words.append(word)
    return significant_words


def _is_port(number: str, before: list[str]) -> bool:
    """Return whether `number` is a well-known port. A host such as db has no dots, so `before` must indicate it."""
    is_address = before[0] in _WORDS_BEFORE_ADDRESS and before[1] not in _WORDS_BEFORE_CODE
    return is_address and len(number) >= 4 and number in WELL_KNOWN_PORTS


def _is_variable_word(window: list[str]) -> bool:
    """Return whether the middle word of the five-word `window` is a measurement unit or a user name."""
    second_before, before, word, after, second_after = window
    if before == "#" or before.isdigit():
        return word in _MEASUREMENT_UNITS or (
            word in _LONG_DURATION_UNITS and (second_before in ("in", "after") or second_before in _LONG_DURATION_UNITS)
        )
    if before == "user":
        return second_before in _WORDS_BEFORE_USER and after in ("", "from", "by", "preauth") and word != "from"
    return before == "for" and after == "from" and second_after == "#"


def _normalize_number(number: str, before: str, after: str, is_failure: bool) -> str:
    if before == "port":
        return f":{number}" if is_failure and number in WELL_KNOWN_PORTS else ""
    if after in _MEASUREMENT_UNITS or after in _COUNT_UNITS:
        return ""
    if (
        before in _WORDS_BEFORE_CODE
        or before.endswith(("码", "错误"))
        or (is_failure and before == "type" and len(number) == 4)
    ):
        return f"={number}"
    if number in HTTP_STATUSES and before not in _WORDS_BEFORE_COUNT and (is_failure or not before):
        return f"={number}"
    # A limit of 0 needs a different fix than an exhausted limit.
    return "=0" if number == "0" and before == "limit" else ""
