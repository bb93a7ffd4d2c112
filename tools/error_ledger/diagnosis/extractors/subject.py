"""Extract a cause's subject: the name that determines the fix, such as a missing module or a port in use."""

import re

_QUOTES = r"""[\\'"`‘’“”]{0,4}"""
_NAME = r"([\w.+-]{1,80})"
_PATH = r"""([^\s'"`‘’“”,;()]{1,300})"""
_VARIABLE = r"\b([A-Z][A-Z0-9]{0,30}(?:_[A-Z0-9]{1,30}){1,8})\b"
# In every language, cmd and PowerShell quote the command name before any other quoted text in the line.
_LOCALIZED_COMMAND = r"""(?m)^[^'"«\n]{0,200}['"«] ?([\w.+-]{1,80}) ?['"»]"""
_LOCALIZED_CMD_LITERALS = (
    *("reconhecido", "reconoce", "reconnu", "riconosciuto", "erkannt", "falsch geschrieben", "herkend"),
    *("является", "распознано", "認識され", "내부 또는", "인식되지", "不是內部"),
)

# For each kind: pairs of a lowercase prefilter literal and a pattern. The first pattern that matches is used.
_PATTERNS: dict[str, tuple[tuple[str, str], ...]] = {
    "python_module": (
        ("no module named", rf"(?i)no module named {_QUOTES}(\w{{1,80}})"),
        ("cannot import name", rf"cannot import name {_QUOTES}\w{{1,80}}{_QUOTES} from {_QUOTES}(\w{{1,80}})"),
        ("pip install", rf"pip install {_QUOTES}(\w[\w-]{{0,80}})"),
        ("module", rf"(?i)module {_QUOTES}(\w{{1,80}})['`\"]"),
    ),
    "node_module": (
        ("cannot find", rf"(?i)cannot find (?:module|package) {_QUOTES}((?:@[\w.-]{{1,80}}/)?\w[\w.-]{{0,80}})(?!:)"),
        ("cannot find", rf"(?i)cannot find (?:module|package) {_QUOTES}{_PATH}"),
        ("resolve", rf"(?i)resolve (?:import )?{_QUOTES}((?:@[\w.-]{{1,80}}/)?\w[\w.-]{{0,80}})"),
    ),
    "command": (
        ("command not found: ", rf"command not found: {_NAME}(?!\S)"),
        ("not found", rf"{_NAME}: (?:command )?not found"),
        ("未找到命令", rf"{_NAME}[:：] ?未找到命令"),
        ("spawn", rf"spawn(?:Sync)? {_PATH} ENOENT"),
        ("recognized", rf"['\"]{_PATH}['\"] (?:is|was) not recognized"),
        *((word, _LOCALIZED_COMMAND) for word in _LOCALIZED_CMD_LITERALS),
        ("introuvable", rf"{_NAME} ?: commande introuvable"),
        ("encontrad", rf"{_NAME}: (?:orden no encontrada|comando não encontrado)"),
        ("nicht gefunden", rf"{_NAME}: (?:Befehl|Kommando) nicht gefunden"),
        ("не найдена", rf"{_NAME}: команда не найдена"),
        ("不是内部", rf"{_NAME}{_QUOTES} ?不是内部"),
        ("ⲿ", rf"'{_NAME}' \ufffd"),
        ("无法将", rf"无法将{_QUOTES}{_NAME}"),
        ("env: ", rf"env: {_QUOTES}{_NAME}{_QUOTES}: No such"),
        ("exec: ", rf"exec: {_QUOTES}{_NAME}"),
        ("$path", rf"\$PATH: {_QUOTES}{_NAME}"),
        ("make", rf"make(?:\[\d\])?: {_NAME}: No such"),
        ("no such file", rf"No such file or directory: {_QUOTES}{_NAME}['\"]"),
        ("command", rf"(?i)command ['\"`]{_NAME}['\"`]"),
        ("spawn", rf"spawn:? `{_NAME}`"),
    ),
    "library": (
        ("lib", r"\b(lib[\w+-]{1,60})(?:\.\d{1,4}){0,3}\.(?:so|dylib)"),
        (".dll", r"(?i)\b([\w-]{1,60})\.dll"),
        (" -l", r"(?:find|for) -l([\w+-]{1,60})"),
        (".h", r"([\w+-]{1,60}\.h(?:pp)?)\b'?(?:: No such| file not found)"),
    ),
    "variable": (
        ("keyerror", r"KeyError: '(\w{1,80})'"),
        ("unbound", r"(\w{1,80}): unbound variable"),
        ("_", _VARIABLE),
    ),
    "parameter": (
        ("param", rf"\bparam{_QUOTES}: ?\\{{0,4}}['\"](?!None\b){_NAME}"),
        ("extra inputs", r"(\w{1,80}): Extra inputs"),
        ("", rf"(?i)(?:parameters?|argument|field|name|property|value|supplied)(?: for)?:? \[?\\{{0,4}}['\"`]{_NAME}"),
        (
            "",
            r"\b(temperature|top_[pk]|max_\w{0,20}tokens|reasoning_effort|tool_choice|response_format|budget_tokens)\b",
        ),
    ),
    "option": (("-", r"(?i)(?:option|flag|arguments?|switch|required)(?::? ['\"`]?--?|:? ['\"`])(\w[\w-]{0,60})"),),
    "port": (
        ("port", r"(?i)\bport\W{1,3}(\d{2,5})\b"),
        ("端口", r"端口 ?(\d{2,5})"),
        (":", r"(?:localhost|\d\.\d{1,3}\.\d{1,3}|::1?\]?|tcp ):(\d{2,5})\b"),
        ("', ", r"\('[\w.:]{0,40}', (\d{2,5})"),
    ),
    "file": (
        ("no such file", rf"(?i)no such file or directory[:,] (?:\w{{1,10}} )?{_QUOTES}{_PATH}"),
        ("no such file", rf"(?i){_NAME}{_QUOTES}: (?:\[Errno 2\] )?no such file"),
    ),
    "package": (
        ("distribution", rf"distribution found for {_NAME}"),
        ("requirement", rf"satisfies the requirement {_NAME}"),
        ("matching version", r"version found for (@?[\w./-]{1,100})"),
        ("is not in", r"'(@?[\w./-]{1,100})@[^']{0,40}' is not in"),
        ("locate package", rf"locate package {_NAME}"),
        ("because", rf"Because {_NAME} was not found"),
    ),
}
_FILE_KINDS = ("command", "file")


def find_subject(kind: str, text: str) -> str | None:
    """Return the subject of `kind` in `text`, normalized to lowercase and without a directory or `.exe` suffix."""
    lowered = text.lower()
    for literal, pattern in _PATTERNS[kind]:
        if literal in lowered and (names := re.findall(pattern, text)):
            name: str = names[-1].lower()
            if kind in _FILE_KINDS or name[0] in "./" or ":" in name:
                name = name.replace("\\", "/").rstrip("/").rpartition("/")[2]
            return name.removesuffix(".exe").removesuffix(".cmd").rstrip(".:") or name or None
    return None
