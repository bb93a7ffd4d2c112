"""Distinguish status and error codes from counts, line numbers and ports."""

import errno

_BEFORE_STATUS = {"http", "status", "code", "error", "err", "returned", "response", "responded", "got", "received"}
_BEFORE_STATUS |= {"exception", "failed", "statuscode", "upstream", "unexpected", "api"}
_BEFORE_STATUS |= {"answered", "replied", "title", "openai", "anthropic", "deepseek", "openrouter"}
_ENDPOINTS = ("messages", "completions", "responses")  # An access log prints the status after the path.
_CHINESE_LABELS = ("状态码", "错误码", "错误代码", "错误", "返回", "失败")
_AFTER_STATUS = {"bad", "unauthorized", "payment", "forbidden", "not", "method", "conflict", "gone", "payload"}
_AFTER_STATUS |= {"request", "unprocessable", "too", "internal", "service", "gateway", "overloaded", "client"}
_AFTER_STATUS |= {"server", "status", "error", "proxy", "from", "response"}
_HTTP_400_NAMES = ("BadRequest", "Bad Request", "invalid_request_error", "ValidationException", "INVALID_ARGUMENT")
_STATUS_RANGES = (("400", "431"), ("451", "451"), ("498", "511"), ("520", "530"))
_CLIENT_ERROR_STATUSES = ("400", "401", "402", "403", "404", "413", "422", "429")
_COUNT_UNITS = {"tokens", "ms", "bytes", "seconds", "s", "files", "lines", "items", "tests", "passed", "requests"}
_EXIT_WORDS = {"exit", "exited", "exitcode", "exiting", "exits", "quit", "returncode"}
_BEFORE_EXIT_STATUS = _EXIT_WORDS | {"code", "status", "with"}
_EXIT_MESSAGE_WORDS = _BEFORE_EXIT_STATUS | {"error", "command", "process", "failed", "completed", "returned", "the"}
_EXIT_MESSAGE_WORDS |= {"non", "zero", "退出码", "退出代码"}
_CODE_MARKERS = (
    *("errno", "winerror", "os error ", "curl: (", "sqlstate", "error -32", "*** ["),
    *("_error", "_exceeded", "_quota", "_not_found", "_exhausted", "_reached", "invalid_api_key", "_denied"),
    *('"code":"', '"code": "', '"code":-', "'code': '", "code: '", "code -32"),
)
_NPM_CODES = {"ENOTFOUND", "ERESOLVE", "ETARGET", "EBADENGINE", "EBADPLATFORM", "EINTEGRITY", "ENEEDAUTH", "EUSAGE"}
_NPM_CODES |= {"ELIFECYCLE", "EJSONPARSE", "EOTP", "ELOCKED"}
_SIGNALS = {"SIGKILL", "SIGTERM", "SIGSEGV", "SIGILL", "SIGABRT", "SIGBUS", "SIGHUP", "SIGTRAP"}
_NAME_BYTES = bytes(byte if byte < 128 and (chr(byte).isalnum() or byte == 95) else 32 for byte in range(256))


def extract_code_tokens(words: list[str], text: str) -> list[str]:
    """Return a token for each HTTP status (`http429`, `http4xx`), vendor code (`code1113`) and exit (`exit137`)."""
    codes: dict[str, None] = {}
    for index in [index for index, word in enumerate(words) if word.isdigit()]:
        number, preceding = words[index], words[max(index - 3, 0) : index]
        last, following = preceding[-1] if preceding else "", words[index + 1] if index + 1 < len(words) else ""
        if (last in _BEFORE_EXIT_STATUS and not _EXIT_WORDS.isdisjoint(preceding)) or last.endswith(
            ("退出码", "退出代码")
        ):
            if number != "0":
                codes |= {f"exit{number}": None, "exitnonzero": None}
        elif len(number) == 3 and any(first <= number <= last for first, last in _STATUS_RANGES):
            if _is_http_status(number, preceding, following, text):
                if number in _CLIENT_ERROR_STATUSES:
                    # A gateway's 5xx precedes the status that its upstream returned, which is the actual error.
                    codes = {code: None for code in codes if not code.startswith("http5")}
                codes |= {f"http{number}": None, f"http{number[0]}xx": None}
        elif (
            len(number) in (4, 5)
            and "errno" not in preceding
            and (last == "code" or last.endswith(_CHINESE_LABELS[:3]) or f"({number})" in text or f"[{number}]" in text)
        ):
            codes[f"code{number}"] = None
    if "exitnonzero" in codes and all(word.isdigit() or word in _EXIT_MESSAGE_WORDS for word in words):
        codes["exitonly"] = None
    if not any(code.startswith("http") for code in codes) and any(name in text for name in _HTTP_400_NAMES):
        codes["http4xx"] = None
    return list(codes)


def _is_http_status(number: str, preceding: list[str], following: str, text: str) -> bool:
    if following in _COUNT_UNITS or preceding[-1:] in (["line"], ["port"], ["column"]) or f":{number}:" in text:
        return False
    return (
        not preceding
        or preceding[-1] in _BEFORE_STATUS
        or (preceding[-1] in _ENDPOINTS and f"/{preceding[-1]} {number}" in text)
        or preceding[-1].endswith(_CHINESE_LABELS)
        or " ".join(preceding).endswith(("http 1 1", "http 1 0", "http 2"))
        or (preceding[-1] == "with" and not _BEFORE_STATUS.isdisjoint(preceding))
        or (following in _AFTER_STATUS and (f" {number}" in text or f"[{number}" in text or f"\n{number}" in text))
        or (f"{number} |" not in text and any(f"{start}{number} " in text for start in ("\n", ': "', ':"')))
        or (f"| {number} |" in text and "[GIN]" in text)
        or (number in _CLIENT_ERROR_STATUSES and _starts_nested_message(number, text))
        or f"({number})" in text
        or f"[{number}]" in text
        or f"<{number}>" in text
        or f"{number} {{" in text
    )


def _starts_nested_message(number: str, text: str) -> bool:
    """Return whether `number` follows a colon and precedes a sentence, as in `Request failed: 400 Invalid value`."""
    first_character = text.partition(f": {number} ")[2][:1]
    return first_character.isupper() or first_character in ("'", '"', "`", "[")


def has_named_code(text: str) -> bool:
    """Return whether `text` contains an errno or a symbolic vendor code."""
    lowered = text.lower()
    if any(marker in lowered for marker in _CODE_MARKERS):
        return True
    names = text.encode().translate(_NAME_BYTES).decode().split()
    return any(name.isupper() and _is_code_name(name) for name in names)


def _is_code_name(name: str) -> bool:
    return (
        (name[0] == "E" and (hasattr(errno, name) or name in _NPM_CODES or (len(name) == 4 and name[1:].isdigit())))
        or name.startswith(("ERR_", "EAI_", "UND_ERR_", "SQLITE_"))
        or name in _SIGNALS
    )
