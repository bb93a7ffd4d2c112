"""Literals that are separated from a secret's name by syntax: a type, a wrapper, a default or a list item."""

from error_ledger.diagnosis.redaction import heuristics, key_names
from error_ledger.diagnosis.redaction.patterns import REDACTION_MARKER, Span, compile_pattern

_STRING = rb"""(?:[bfruLN@]{1,2}#?)?(?P<quote>"{3}|'{3}|["'`])"""
_ASSIGNMENT = rb"""["']?[\])]? {0,20}+(?:[=!]==?|=>|<-|(?:[:?]|\|\||\?\?)?=|:) {0,20}+"""
_TYPE_NAME = rb"(?:&(?:'static )?)?[\w.]{1,40}+(?:[\[<(][^\n=]{0,60}?[\]>)])?\??"
_TYPE = (
    rb"(?:\??: ?%b(?: ?\| ?%b){0,3} |: ?[sS]tr(?:ing)?|"
    rb" (?:As )?(?i:string|n?varchar\(\w{1,4}\)) ?|\[\w{0,20}\] ?)"
    % (
        _TYPE_NAME,
        _TYPE_NAME,
    )
)
_WRAPPER = (
    rb"(?:(?:new )?(?:\w{1,30}+(?:\.|::)){0,3}(?:Secret(?:Str|String|Bytes)?|Some|[sS]tr(?:ing)?|bytes|\[\]byte|Field"
    rb"|from|of|new|sensitive|\w{0,30}Credentials?)"
    rb"\(\s{0,40}+(?:default ?= ?)?|ConvertTo-SecureString (?:-String )?){0,3}"
)
_SCHEME = rb"""(?:["'](?:Bearer|Basic|Token) ["'] ?[+.] ?)?"""
_NEXT_ARGUMENT = rb"""["'],\s{0,80}+(?:(?:default\w{0,6}|value) ?[=:] ?)?""" + _WRAPPER + _SCHEME
# Each pattern matches from the end of a name to the opening quote of its value.
_BOUND_VALUE = rb"(?:%b)%b" % (
    b"|".join(
        (
            _TYPE + rb":?=\s{0,40}+" + _WRAPPER,
            rb"""(?=["']?\]? {0,20}+(?:=>?|:=?) {0,20}+[^\s"'`]{3}|[^:\n]{0,22}?(?:[=!?|]=|<-))"""
            + _ASSIGNMENT
            + _WRAPPER
            + _SCHEME,
            rb" = \(\s{0,80}+",
            rb"""["']?[\])]{0,2} ?(?:\|\||\?\?|\?:) ?|(?:["'][\])] | (?=or "))or """,
            rb"""["']\)\.(?:unwrap_or(?:_else)?|orElse|getOrElse)\((?:\|_\| )?""",
            rb"""["'](?:\) ?(?:\{|do) ?|, ?(?:\(\) ?=>|lambda:) ?)""",  # a default in a block
            rb"""["'] ?\{(?:[^{}]{0,400}?\s)?default {0,20}+= {0,20}+""",  # a Terraform variable
            rb"""["']\s{1,80}+(?i:value) {0,20}+= ?""",
        )
    ),
    _STRING,
)
# The callee is unknown, so its argument may be a name or a scope instead of the secret.
_POSSIBLE_VALUE = rb"(?:\(|%b|%b(?:new |await )?[\w.:]{1,80}+(?:[(\[]| (?:or|if|\?\??|\|\|) )%b)%b" % (
    _NEXT_ARGUMENT,
    _ASSIGNMENT,
    rb"""(?:[^\n=:;"'\\]|"[\w.-]{0,60}+"(?=[,)\]])|'[\w.-]{0,60}+'(?=[,)\]])){0,80}?""",
    _STRING + rb"""(?=[^\s"']{0,200}?\d)""",
)
_ACCESSOR = (
    rb"(?i)(?:env(?:iron)?|get|(?:set|add|put)\w{0,30}|append|define|headers?|property|fetch|config|insert|default"
    rb"""|variable)\(\s{0,40}+b?["'][\w.:]{0,40}\Z"""
)
_TOKEN = rb"""["']?((?<=")[^"\n]++|(?<=')[^'\n]++|[^\s"'\\,\]}<]++)"""
_FLAG_VALUE = (
    rb"""(?:["']?\r?\n[ \t]{0,80}+- {1,4}|["'],\r?\n\s{0,80}+"""
    rb"""|, (?=[^\s,\]]{1,4000}+(?:\]|, -)))(?!["']?-)""" + _TOKEN
)
_FIELD_VALUE = (
    rb"""(?:</(?:key|name)>\s{0,80}+<(?:string|value)>"""
    rb"""|["']?,\s{0,80}+"?(?:Parameter)?Value"?[=:] ?)""" + _TOKEN
)
_SHELL_DEFAULT = rb"""(?::[-=]|:(?![?+\d]))([^\s"'}]{1,4000}+)\}"""
_AUTHORIZATION_SCHEME = rb"(?i)(?:bearer|basic|token) "


def find_value(data: bytes, prefix: bytes, name: bytes, kind: key_names.Kind, name_end: int) -> list[Span] | None:
    """Return the span of the secret bound to `name`, no span if it is already redacted, or None if there is none.

    `prefix` is the text that precedes `name`.
    """
    is_certain = kind in key_names.ALWAYS_SECRET_KINDS
    if data[name_end : name_end + 1] in (b"", b".", b";"):
        return None
    for is_applicable, pattern in (
        (prefix.endswith(b"${"), _SHELL_DEFAULT),
        (name.startswith(b"--"), _FLAG_VALUE),
        (data.startswith((b"</", b",", b'",'), name_end), _FIELD_VALUE),
    ):
        if is_applicable and (match := compile_pattern(pattern).match(data, name_end)):
            if data.startswith(REDACTION_MARKER, match.start(1)):
                return []
            return [match.span(1)] if _is_secret_literal(match[1], name, kind, is_certain) else None
    lookahead = data[name_end : name_end + heuristics.SAMPLE_LENGTH]
    if len(lookahead.translate(None, b"\"'`")) == len(lookahead):
        return None
    match = compile_pattern(_BOUND_VALUE).match(data, name_end)
    if not match and lookahead[1:2] == b"," and compile_pattern(_ACCESSOR).search(prefix):
        match = compile_pattern(_NEXT_ARGUMENT + _STRING).match(data, name_end)
    if not match and lookahead.startswith(b"(") and name.lower().startswith((b"set", b"with")):
        match = compile_pattern(rb"\(" + _STRING).match(data, name_end)
    if not match:
        match, is_certain = (is_certain and compile_pattern(_POSSIBLE_VALUE).match(data, name_end)) or None, False
    if not match:
        return None
    scheme = compile_pattern(_AUTHORIZATION_SCHEME).match(data, match.end())
    start = (scheme or match).end()
    if data.startswith(REDACTION_MARKER, start):
        return []
    body = compile_pattern(rb"(?:[^%b\\\r\n]++|\\.)++" % match["quote"][:1])
    sample = body.match(data, start, start + heuristics.SAMPLE_LENGTH)
    if sample and _is_secret_literal(sample[0], name, kind, is_certain) and (literal := body.match(data, start)):
        return [literal.span()]
    return None


def _is_secret_literal(value: bytes, name: bytes, kind: key_names.Kind, is_certain: bool) -> bool:
    if heuristics.is_placeholder(value) or heuristics.is_path(value) or key_names.is_reference(value, kind):
        return False
    if kind == "password" and is_certain:
        return value[:1] not in b" ,)}" and not any(map(heuristics.is_prose, value.split()[:1]))
    if b" " in value or b"://" in value:
        return False
    if is_certain:
        # Parsers compare a variable named `token` with keywords.
        return len(value) >= 6 and not (name.lower() == b"token" and heuristics.is_wordlike(value))
    if kind == "password" or key_names.is_probable_secret(name):
        return heuristics.is_password_like(value)
    return len(value) >= 16 and heuristics.is_random(value)
