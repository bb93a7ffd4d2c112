"""Find secrets by format: vendor API keys, JWTs and webhook URLs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from error_ledger.diagnosis.redaction.heuristics import ALPHANUMERIC, is_random
from error_ledger.diagnosis.redaction.patterns import (
    LiteralPrefilter,
    Span,
    build_run_table,
    compile_pattern,
    find_runs,
)

if TYPE_CHECKING:
    from error_ledger.diagnosis.redaction.text_batch import TextBatch

# Each format is its prefixes and a tail pattern. A tail either fails within a few bytes or consumes its whole run,
# so no byte is read twice. Lengths are minimums, because vendors lengthen their keys and logs truncate them.
_UNAMBIGUOUS_FORMATS = (
    (b"sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1- sk-kimi-", rb"[\w-]{16,}"),
    (b"sk-sp- sk-ws-", rb"[\w.-]{24,}(?<!\.)"),
    (b"ghp_ gho_ ghu_ ghs_ ghr_", rb"\w{20,}"),
    (b"github_pat_", rb"\w{20,}"),
    (b"AIza", rb"[\w-]{30,}"),
    (b"GOCSPX-", rb"[\w-]{20,}"),
    (b"ya29.", rb"[\w.-]{20,}(?<!\.)"),
    (b"xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp-", rb"[A-Za-z0-9-]{15,}"),
    (b"xoxd-", rb"[\w%+/=-]{15,}"),
    (
        b"glpat- gldt- glrt- glptt- glcbt- gloas- glffct- glft- glimt- glagent- glsoat- GR1348941",
        rb"[\w-]{20,}(?:\.[\w-]+)*",
    ),
    (b"pypi-Ag", rb"[\w-]{30,}"),
    (b"AGE-SECRET-KEY-1", rb"\w{30,}"),
    (b"pscale_tkn_ pscale_oauth_ pscale_pw_ duffel_test_ duffel_live_ xoxe.xoxb- xoxe.xoxp-", rb"[\w=.-]{30,}(?<!\.)"),
    (b"FLWSECK_TEST- FLWSECK- sq0atp- sq0csp- xkeysib- xsmtpsib- PMAK- HRKU-", rb"[\w-]{12,}"),
)
# These prefixes also occur in ordinary words, so they require a word boundary and a key-like tail.
_AMBIGUOUS_FORMATS = (
    (b"sk- xai- pplx- nvapi- tvly- csk- dckr_pat_ sb_secret_ tgp_v1_", rb"[\w-]{16,}(?:\.[\w-]{6,})*"),
    (b"sk_ rk_live_ rk_test_ whsec_ gsk_ lsv2_ pcsk_ ntn_ sbp_ lin_api_ dop_v1_ shpat_ glsa_", rb"\w{20,}"),
    (b"hf_ api_org_ npm_ r8_ cr_ dapi", rb"[A-Za-z0-9]{30,}"),
    (b"AQ.A 1//0 hvs. SG. ATATT3", rb"[\w-]{20,}(?:[.=][\w-]+)*"),
    (b"doo_v1_ dor_v1_ shpca_ shppa_ shpss_ shippo_live_ shippo_test_ rk_prod_ rubygems_ rdme_", rb"\w{20,}"),
    (b"sm_aat_ sm_pat_ sm_sat_ sgp_", rb"\w{16,}"),
    (b"p8e- pul- pnu_ ico- dp.pt. dp.st. CLOJARS_ s-s4t2ud- s-s4t2af-", rb"[A-Za-z0-9]{32,}"),
    (b"AKCp cmVmd EZAK EZTK EAAM EAAC", rb"[A-Za-z0-9]{54,}"),
    (b"fo1_ fio-u- tk-us- sha256~ hvb. hvr.", rb"[\w=-]{43,}"),
    (b"ops_eyJ eyJrIjoi glc_ fm1a_ fm1r_ fm2_", rb"[\w+/=]{32,}"),
    (b"dt0c01.", rb"[A-Za-z0-9]{24}\.[A-Za-z0-9]{64}"),
    (b"pat. sat.", rb"[\w-]{22}\.[A-Za-z0-9]{24}\.[A-Za-z0-9]{20}"),
    (b"pat", rb"[A-Za-z0-9]{14}\.[a-f0-9]{64}"),
    (b"v1.0-", rb"[a-f0-9]{24}-[a-f0-9]{146}"),
    (b"EAAA", rb"[\w-]{60}(?![\w+/=-])"),
    (b"4b1d", rb"(?=[a-f\d]{0,37}[g-zG-Z])[A-Za-z0-9]{38}\b"),
    (b"SK", rb"[a-fA-F0-9]{32}\b"),
    (b"API-", rb"[A-Z0-9]{26}\b"),
    (b"A3T", rb"[A-Z0-9][A-Z2-7]{16}\b"),
    (b"ABIA ACCA", rb"[A-Z2-7]{16}\b"),
    (b"ABSK bedrock-api-key- sntrys_ sntryu_", rb"[\w+/=]{40,}"),
)
# A literal that must be present, and a pattern whose first group is the secret.
_PATTERNS = {
    b"AKIA": rb"(AKIA[A-Z0-9]{16})(?![A-Z0-9])",
    b"ASIA": rb"(ASIA[A-Z0-9]{16})(?![A-Z0-9])",
    b"LTAI": rb"(LTAI[A-Za-z0-9]{12,})",
    b"AKID": rb"(AKID[A-Za-z0-9]{32,})",
    b"Q~": rb"([\w~.-]{3}\dQ~[\w~.-]{30,}[\w~-])",  # Microsoft Entra client secret
    b"JQQJ9": rb"([A-Za-z0-9]{52}JQQJ9[A-Za-z0-9]{27,}=*)",  # Azure service key
    b".atlasv1.": rb"([A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,})",  # Terraform Cloud
    b"_mmk": rb"([A-Za-z0-9]{6}_[A-Za-z0-9]{29}_mmk)",  # MaxMind
    b"A3-": rb"\b(A3-[A-Z0-9]{6}-[A-Z0-9-]{11,12}(?:-[A-Z0-9]{5}){3})\b",  # 1Password
    b"-us": rb"\b([a-f0-9]{32}-us\d{1,2})\b",  # Mailchimp
    b".acc": rb"\b((?:sc|ext|scauth|authress)_\w{5,30}\.\w{4,6}\.acc[\w-]{11,33}\.[\w+/=-]{30,})",  # Authress
    b"_gitlab_session=": rb"_gitlab_session=([0-9a-z]{32})",
    b":AA": rb"\d{8}:(AA[\w-]{32,})",  # Telegram bot
    b"hooks.slack.com/": rb"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,})",
    b"/api/webhooks/": rb"/api/webhooks/\d{10,24}/([\w-]{20,})",  # Discord
    b"/bot/v2/hook/": rb"/bot/v2/hook/([\w-]{20,})",  # Feishu and Lark
    b"/IncomingWebhook/": rb"/IncomingWebhook/([\w/-]{20,})",  # Teams
}
_PREFIXES = {
    prefix: (tail, table is _AMBIGUOUS_FORMATS)
    for table in (_UNAMBIGUOUS_FORMATS, _AMBIGUOUS_FORMATS)
    for prefixes, tail in table
    for prefix in prefixes.split()
}
_REQUIRED_LITERALS = (*_PREFIXES, *_PATTERNS, b"eyJ")
_LITERALS = LiteralPrefilter(_REQUIRED_LITERALS)
_JWT = rb"eyJ[\w-]{8,}(\.[\w-]{2,}(?:\.{1,2}[\w-]+){0,3})?"
_GLM = rb"[0-9a-f]{32}\.[A-Za-z0-9]{16}(?![A-Za-z0-9])"

_KEY_BYTE_MASK = bytes(ord("a") if byte in ALPHANUMERIC + b"_-~+/" else byte for byte in range(256))
_KEY_RUN = b"a" * 16
_RUN_TABLE = build_run_table(ALPHANUMERIC + b"_-~+/")
# Every literal is inside a run of key bytes, or at most this many bytes before one.
_MAX_PREFIX_DISTANCE = 48
_DISCORD = rb"\b[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}"
_DISCORD_MASK = _KEY_RUN + b".aaaaaa." + _KEY_RUN
# The remainder of a key that a terminal wrapped: a line that holds one token of mixed case.
_WRAPPED_LINE = rb"""\r?\n {0,40}+(?!req_|msg_)(?=[\w-]*?[a-z])(?=[\w-]*?[A-Z])([\w-]{8,}+)(?![^\r\n"'])"""
_GLM_MASK = _KEY_RUN * 2 + b"." + _KEY_RUN


def select_candidates(batch: TextBatch) -> set[int]:
    return batch.translate_bytes(_KEY_BYTE_MASK).find_texts([_DISCORD_MASK, _GLM_MASK]) | {
        index
        for index, literal in batch.find_literals(_REQUIRED_LITERALS)
        if any(_find_tokens_with_literal(batch.texts[index], literal))
    }


def find_tokens(data: bytes) -> Iterator[Span]:
    mask = data.translate(_KEY_BYTE_MASK)
    if mask.find(_KEY_RUN) < 0:
        return
    runs = [span for span in find_runs(data, _RUN_TABLE, len(_KEY_RUN)) if not _is_plain_path(data[slice(*span)])]
    candidates = b" ".join([data[max(start - _MAX_PREFIX_DISTANCE, 0) : end] for start, end in runs])
    for literal in _LITERALS.find_literals(min(candidates, data, key=len)) if runs else ():
        yield from _find_tokens_with_literal(data, literal)
    if mask.find(_DISCORD_MASK) >= 0:
        yield from (match.span() for match in compile_pattern(_DISCORD).finditer(data) if is_random(match[0]))
    if mask.find(_GLM_MASK) >= 0:
        yield from (match.span() for match in compile_pattern(_GLM).finditer(data))


def _find_tokens_with_literal(data: bytes, literal: bytes) -> Iterator[Span]:
    if literal in _PREFIXES:
        return _find_prefixed_tokens(data, literal, *_PREFIXES[literal])
    if literal in _PATTERNS:
        return (match.span(1) for match in compile_pattern(_PATTERNS[literal]).finditer(data))
    return (match.span() for match in compile_pattern(_JWT).finditer(data) if match[1])


def _is_plain_path(run: bytes) -> bool:
    return run.islower() and run.count(b"/") > 1 and run.replace(b"/", b"").isalpha()


def _is_key_body(body: bytes, is_ambiguous: bool) -> bool:
    return is_random(body) or (body.isalnum() if is_ambiguous else b"your" not in body.lower())


def _find_prefixed_tokens(data: bytes, prefix: bytes, tail: bytes, is_ambiguous: bool) -> Iterator[Span]:
    start = data.find(prefix)
    while start >= 0:
        end = start + len(prefix)
        if not (is_ambiguous and data[start - 1 : start].isalnum()) and (
            match := compile_pattern(tail).match(data, end)
        ):
            end = match.end()
            if _is_key_body(match[0], is_ambiguous):
                while (line := compile_pattern(_WRAPPED_LINE).match(data, end)) and is_random(line[1]):
                    end = line.end()
                yield start, end
        start = data.find(prefix, end)
