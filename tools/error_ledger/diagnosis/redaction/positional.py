"""Find secrets by position: in a URL, after `Bearer`, or after a program's short flag."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from error_ledger.diagnosis.redaction import key_names
from error_ledger.diagnosis.redaction.heuristics import is_placeholder, is_random, is_wordlike
from error_ledger.diagnosis.redaction.patterns import LiteralPrefilter, Span, compile_pattern

if TYPE_CHECKING:
    from error_ledger.diagnosis.redaction.text_batch import TextBatch

_ARGUMENT = rb"""["']?((?<=')[^'\n]+|(?<=")[^"\n]+|(?!`)[^\s"'\\]+)"""
# Inside quotes, ; and | do not end the command.
_QUOTED = rb"""(?:"[^"\n]{0,300}+"|'[^'\n]{0,300}+')(?=[ \t])"""
_OTHER_ARGUMENTS = rb"(?:[ \t]++(?>\\\n|" + _QUOTED + rb"|[^\s|;]{1,300}+)){0,24}?[ \t]++"
# The options of a wrapper program end where the wrapped command starts.
_OTHER_OPTIONS = rb"(?: {1,80}+-[ev]){0,4}+ {1,80}+"
_SAME_COMMAND = rb"""["']?""" + _OTHER_ARGUMENTS.replace(rb"(?>", rb"(?!&&)(?>")
_USER_FLAG = rb"""(?:-[a-zA-Z]{0,4}[uU] {0,80}+|--(?:proxy-)?user(?:=| {1,80}+))["']?[^\s:"']{0,200}+:"""
_SHORT_ARGUMENT = _ARGUMENT.replace(b"]+", b"]{1,4000}+")
_P_FLAG = rb"-p {1,80}+(?!-)" + _ARGUMENT
_COOKIE_FLAG = rb"""(?:-[a-zA-Z]{0,4}b {0,4}|--cookie(?:=| {1,4}))["']?"""
# An argument without = is a file name. A single cookie whose value is a variable is not redacted.
_COOKIES = (
    rb"""(?=[\w.-]{1,80}+=(?![$<{][^\s;"']{0,200}+(?!;)))"""
    rb"""((?<=')[^'\n]+|(?<=")(?:[^"\\\n]|\\")+|"""
    rb"""(?:(?<==)(?:'[^'\n]{0,4000}+'|"[^"\n]{0,4000}+")|[^\s"'\\]|(?<=;) (?=[\w.-]{1,80}+=))++)"""
)
_LDAP_TOOL = rb"ldap(?:search|add|modify|modrdn|delete|compare|passwd|whoami)"
# Excludes the next word of a sentence, and a pair such as username=me.
_LOGIN_TOKEN = rb"""["']?(?=[\w.+/-]{0,200}?\d|(?:hv)?[sb]\.)([\w.+/-]{8,}+={0,2}+)(?![\w:$])"""
_VAULT_OPTIONS = (
    rb"(?: {1,4}(?:--?(?:method|path|address|namespace|ns|format|field|ca-cert|ca-path|client-cert|client-key|mfa)"
    rb" {1,4}\S{1,300}+|-\S{1,300}+)){0,8}+ {1,4}"
)
_LOGIN_OPTIONS = rb"(?: {1,4}(?:--(?:host|registry) {1,4}\S{1,300}+|-\S{1,300}+)){0,4}+ {1,4}"
_UPPERCASE_P_FLAG = rb"-P {1,4}(?!-)" + _ARGUMENT
_STDIN_SECRET_COMMAND = (
    rb"(?:sudo -k?S|(?:sudo )?chpasswd|[^\n|;]{0,200}? --(?:password-stdin|with-token|with-api-key))"
)
_CREDENTIAL_PAIR = rb"""\(["'][^"'\n]{0,100}["'], ?(?=["'])""" + _ARGUMENT
# An argument that precedes a call's password, which is redacted only if it is a string literal.
_CALL_ARGUMENT = rb"""(?:"[^"\n]{0,300}+"|'[^'\n]{0,300}+'|[\w.]{1,80}+), ?"""
_PASSWORD_LITERAL = rb"""(?=["'])""" + _ARGUMENT
# OpenWeather and Wolfram. Steam's numeric ids and WeChat's wx ids are public.
_PRIVATE_APP_ID = rb"(?!wx[\da-f]{16}\b|\d++\b)([\w-]{8,})"
# Two literals that the lowercased text must contain, and a pattern whose first group is the secret.
_POSITIONAL_PATTERNS = (
    (b"curl ", b":", rb"curl" + _OTHER_ARGUMENTS + _USER_FLAG + _ARGUMENT),
    (b"curl ", b"=", rb"curl" + _OTHER_ARGUMENTS + _COOKIE_FLAG + _COOKIES),
    (b"ldap", b"w", _LDAP_TOOL + _OTHER_ARGUMENTS + rb"-[xLZv]{0,6}w {0,4}(?!-)" + _ARGUMENT),
    (b"ldappasswd", b" -s", rb"ldappasswd" + _OTHER_ARGUMENTS + rb"-s {0,4}" + _ARGUMENT),
    (b"ldappasswd", b" -a", rb"ldappasswd" + _OTHER_ARGUMENTS + rb"-a {0,4}" + _ARGUMENT),
    (b"vault ", b" ", rb"vault {1,4}(?:login|operator {1,4}unseal)" + _VAULT_OPTIONS + _LOGIN_TOKEN),
    (b"wandb login", b" ", rb"wandb login" + _LOGIN_OPTIONS + _LOGIN_TOKEN),
    (b"cargo login", b" ", rb"cargo login" + _LOGIN_OPTIONS + _LOGIN_TOKEN),
    (b"nuget push", b" -k", rb"nuget push" + _OTHER_ARGUMENTS + rb"-k {1,4}" + _ARGUMENT),
    (b"mysql", b" -p", rb"mysql\w{0,5}" + _OTHER_ARGUMENTS + rb"-p" + _ARGUMENT),
    (b"sshpass", b" -p", rb"sshpass" + _OTHER_OPTIONS + rb"-p {0,80}+" + _ARGUMENT),
    (b" -p", b"mariadb", rb"mariadb[\w-]{0,6}" + _OTHER_ARGUMENTS + rb"-p" + _ARGUMENT),
    (b" -p", b"7z", rb"\b7z[az]?(?= [axetlu] )" + _OTHER_ARGUMENTS + rb"-p" + _ARGUMENT),
    (b" -p", b"rar ", rb"\b(?:un)?rar(?= [axetlu] )" + _OTHER_ARGUMENTS + rb"-p" + _ARGUMENT),
    (b" -p ", b"zip ", rb"\b(?:un)?zip" + _OTHER_ARGUMENTS + _UPPERCASE_P_FLAG),
    (b" -p ", b"ipmitool", rb"ipmitool" + _OTHER_ARGUMENTS + _UPPERCASE_P_FLAG),
    (b" -p ", b"mosquitto_", rb"mosquitto_[ps]ub" + _OTHER_ARGUMENTS + _UPPERCASE_P_FLAG),
    (b" -p ", b"cqlsh", rb"cqlsh" + _OTHER_ARGUMENTS + _P_FLAG),
    (b"ssh-keygen", b" -", rb"ssh-keygen" + _OTHER_ARGUMENTS + rb"""-[NP] {1,4}(?!-|""|'')""" + _ARGUMENT),
    (b"smbclient", b"%", rb"smbclient" + _OTHER_ARGUMENTS + rb"""-U ?["']?[^\s%]{1,100}+%""" + _ARGUMENT),
    (b"sqlplus", b"/", rb"sqlplus(?: -\w{1,10}){0,3} \w{1,100}/([^\s@]{1,400}+)"),
    (b"pass", b"htpasswd", rb"htpasswd -(?=\w{0,4}b)(?:\w{0,4}n\w{0,4}|\w{1,5} \S{1,200}+) \S{1,200}+ " + _ARGUMENT),
    (b"redis-cli", b" -a", rb"redis-cli" + _OTHER_ARGUMENTS + rb"-a {1,80}+" + _ARGUMENT),
    (
        b" -p ",
        b" login",
        rb"(?:docker|podman|buildah|skopeo|nerdctl|oras|crane|cf|az|oc|registry) {1,4}login"
        + _OTHER_ARGUMENTS
        + _P_FLAG,
    ),
    (b" -p ", b"twine", rb"twine {1,4}upload" + _OTHER_ARGUMENTS + _P_FLAG),
    (b" -p ", b"mongo", rb"mongo(?:sh|dump|restore|export|import)" + _OTHER_ARGUMENTS + _P_FLAG),
    (b" -p ", b"sqlcmd", rb"sqlcmd" + _OTHER_ARGUMENTS + rb"-P {1,4}" + _ARGUMENT),
    (b"secret set ", b"-b", rb"gh secret set" + _OTHER_ARGUMENTS + rb"(?:--body[= ]|-b ?)" + _ARGUMENT),
    (b"secret set ", b"--value", rb"secret set" + _OTHER_ARGUMENTS + rb"--value[= ]" + _ARGUMENT),
    (b"securestring", b"--value", rb"put-parameter" + _OTHER_ARGUMENTS + rb"--value[= ]" + _ARGUMENT),
    (
        b"securestring",
        b"-asplaintext",
        rb"(?i)ConvertTo-SecureString(?: {1,4}-(?:String|AsPlainText|Force)){0,3}+ {1,4}(?![-(])" + _ARGUMENT,
    ),
    (b"securestring", b"|", rb"""(?i)["']([^"'\n]{1,400}+)["'] ?\| ?ConvertTo-SecureString"""),
    (b"secret_id", b"-", rb"""(?i)secret_id["']? ?[=: ] {0,20}+["']?([\da-f]{8}-[\da-f-]{27})"""),  # Vault's AppRole
    (b"dsn", b"@", rb"""(?i)dsn["']? ?[=:] ?["']?https?://(\w{16,200}+)@"""),
    (b"pass", b"openssl", rb"-pass(?:in|out|word)? {1,4}pass:" + _ARGUMENT),
    (b"pass", b"keytool", rb"-(?:src|dest)?(?:store|key)pass {1,4}" + _ARGUMENT),
    (b"echo ", b"|", rb"echo (?:-n )?" + _SHORT_ARGUMENT + rb"""["']? ?\| ?""" + _STDIN_SECRET_COMMAND),
    (b"machine ", b"password", rb"machine \S{1,200}\s{1,20}login \S{1,200}\s{1,20}password " + _ARGUMENT),
    (b"identified by", b"'", rb"(?i)identified by '([^'\n]+)"),
    (b"@tcp(", b":", rb":([^\s:]+)@tcp\("),  # Go's MySQL driver
    (b"jdbc:oracle:", b"@", rb"jdbc:oracle:\w{1,8}:\w{1,100}/([^\s@]{1,400}+)@"),
    (b"={", b";", rb"(?i); ?(?:pwd|password)=\{(?!\{|[a-z_.]{0,80}\})([^}\n]{1,4000}+)"),  # ODBC, JDBC
    (b"proxy=", b"@", rb"""(?i)proxy=["']?[\w.\\-]{1,100}+:(?!//)([^\s"']{1,400})@"""),
    (b"auth=", b"(", rb"auth= ?" + _CREDENTIAL_PAIR),
    (b"auth =", b"(", rb"auth = ?" + _CREDENTIAL_PAIR),
    (b"auth(", b",", rb"(?:Basic|Digest)Auth" + _CREDENTIAL_PAIR),
    (b".login(", b",", rb"\.login\(" + _CALL_ARGUMENT + _PASSWORD_LITERAL),  # smtplib, imaplib, ftplib
    (b"getconnection(", b",", rb"getConnection\(" + _CALL_ARGUMENT * 2 + _PASSWORD_LITERAL),  # JDBC
    (b"illegal header value", b"'", rb"Illegal header value b' ?([\w.~+/=-]{20,})"),  # a key with a trailing newline
    (b"signature=", b"?", rb"(?i)[?&](?:x-amz-|x-goog-)?signature=([\w%+/=-]{16,})"),
    (b"appid=", b"=", rb"(?i)[?&]appid=" + _PRIVATE_APP_ID),
    (b"app_id=", b"=", rb"(?i)[?&]app_id=" + _PRIVATE_APP_ID),
    (b"code=", b"?", rb"[?&]code=(?![a-z_]++(?![\w%/.=-]))([\w%/.=-]{20,})"),  # OAuth, Azure Functions
)
_BEARER = rb"(?i)bearer[ :]{1,8}([\w.~+/=-]*[\w=])"
# Passwords often contain unescaped @ and /, so the match extends to the @ that precedes a host. It excludes a port,
# and a nested URL, which is matched separately.
_URL_USER = (
    rb"""://([^\s:/"'<>?]{0,200}?)(?::(?!\d{1,5}[/?,;)\]'\\\x80-\xff]|//[^\s:/"'<>?@]{0,200}+:)"""
    rb"""((?:[^\s"<>:@]|:(?!//))++(?:@(?![\w.-]{1,200}+(?::\d{1,5})?[/?,\\])[^\s"'<>@]{0,200}+(?=@))*+)@"""
    rb"""|@(?![\w.-]{1,200}+:[^\s/@]{1,2000}+@))"""
)
# Kubernetes, HAR files and task definitions store the name and the value in separate fields.
_NAME_THEN_VALUE = rb"""(?:name|key)["']?: ?["']?([\w.-]{1,80}+)["']?,?\s{0,80}+["']?value["']?: ?""" + _ARGUMENT
# pydantic names a field on one line, and quotes its value on the next.
_FIELD_THEN_INPUT = rb"(?m)^([\w.-]{1,80}+)\r?\n [^\n]{0,300}?input_value='([^'\n]+)"
_LITERALS = LiteralPrefilter({*(literal for literal, _, _ in _POSITIONAL_PATTERNS), b"bearer", b"@", b"value"})
# Python and Node.js print a failed command as a list. Replacing these with spaces restores the command line.
_ARGUMENT_SEPARATORS = (b"', '", b'", "', b'","')
_YAML_FLAG_ITEM = b"- -"
_VALUE_FIELDS = (b"value:", b'value":', b"value':")
_INPUT_VALUE_FIELD = b"input_value='"
_LITERAL_PAIRS = (
    *(pattern[:2] for pattern in _POSITIONAL_PATTERNS),
    *((literal, b"") for literal in (b"bearer", _INPUT_VALUE_FIELD, *_VALUE_FIELDS)),
    (b"@", b"://"),
)
_LIST_LITERAL_PAIRS = (*((separator, b"[") for separator in _ARGUMENT_SEPARATORS), (_YAML_FLAG_ITEM, b""))


def select_candidates(lowered: TextBatch) -> set[int]:
    # The separators of an argument list become spaces, which can complete a literal.
    indexes = list(lowered.find_texts_with_pair(_LIST_LITERAL_PAIRS))
    command_lines = type(lowered)([_join_list_items(lowered.get_text(index)) for index in indexes])
    list_candidates = {indexes[index] for index in command_lines.find_texts_with_pair(_LITERAL_PAIRS)}
    return lowered.find_texts_with_pair(_LITERAL_PAIRS) | list_candidates


def _join_list_items(data: bytes) -> bytes:
    """Return `data` with the separators of an argument list replaced by as many spaces."""
    command_line = data
    if data.find(b"[") >= 0:
        for separator in _ARGUMENT_SEPARATORS:
            command_line = command_line.replace(separator, b" " * len(separator))
    if data.find(_YAML_FLAG_ITEM) >= 0:
        command_line = compile_pattern(rb"\r?\n[ \t]{0,80}+- ").sub(
            lambda match: b" ".ljust(len(match[0])), command_line
        )
    return command_line


def find_positional_secrets(data: bytes, lowered: bytes) -> Iterator[Span]:
    command_line = _join_list_items(data)
    if command_line != data:
        yield from _find_pattern_secrets(
            command_line, command_line.lower(), _LITERALS.find_literals(command_line.lower())
        )
    found_literals = _LITERALS.find_literals(lowered)
    if not found_literals:
        return
    yield from _find_pattern_secrets(data, lowered, found_literals)
    if b"bearer" in found_literals:
        yield from (match.span(1) for match in compile_pattern(_BEARER).finditer(data) if _is_credential(match[1]))
    if b"@" in found_literals and b"://" in data:
        yield from _find_url_credentials(data)
    if b"value" in found_literals and any(field in data for field in _VALUE_FIELDS):
        yield from _find_separate_field_values(_NAME_THEN_VALUE, data)
    if b"value" in found_literals and _INPUT_VALUE_FIELD in data:
        yield from _find_separate_field_values(_FIELD_THEN_INPUT, data)


def _find_pattern_secrets(data: bytes, lowered: bytes, found_literals: list[bytes]) -> Iterator[Span]:
    for literal, second_literal, pattern in _POSITIONAL_PATTERNS:
        if literal in found_literals and second_literal in lowered:
            yield from (match.span(1) for match in _iter_matches(pattern, data) if not is_placeholder(match[1]))


def _iter_matches(pattern: bytes, data: bytes) -> Iterator[re.Match[bytes]]:
    """Yield each match, including repeats of the flag in one command, such as curl's proxy user and server user."""
    flag = pattern.partition(_OTHER_ARGUMENTS)[2]
    separator = _SAME_COMMAND
    if _OTHER_OPTIONS in pattern:
        flag, separator = pattern.partition(_OTHER_OPTIONS)[2], rb"""["']?""" + _OTHER_OPTIONS
    match = compile_pattern(pattern).search(data)
    while match:
        yield match
        repeated_flag = compile_pattern(separator + flag).match(data, match.end()) if flag else None
        match = repeated_flag or compile_pattern(pattern).search(data, match.end())


def _find_separate_field_values(pattern: bytes, data: bytes) -> Iterator[Span]:
    for match in compile_pattern(pattern).finditer(data):
        if key_names.classify_name(match[1]) in key_names.ALWAYS_SECRET_KINDS and not is_placeholder(match[2]):
            yield match.span(2)


def _is_credential(word: bytes) -> bool:
    return len(word) >= 8 and not (is_wordlike(word.replace(b"=", b"")) or is_placeholder(word))


def _find_url_credentials(data: bytes) -> Iterator[Span]:
    for match in compile_pattern(_URL_USER).finditer(data):
        if match[2] and not is_placeholder(match[2]):
            yield match.span(2)
        if len(match[1]) >= 20 and is_random(match[1]):
            yield match.span(1)
