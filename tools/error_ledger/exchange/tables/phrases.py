"""Detects table cells that contain no fix, or that refer to the row above."""

import re
from collections.abc import Iterable
from functools import lru_cache

_DITTO = re.compile(
    r"[(（]?(?:(?:the )?same (?:\w+ )?as (?:the )?(?:(?:row |one )?above|previous(?: row| one)?|before)"
    r"|(?:as|see) above|ditto|idem|same|同上(?:一?[条行])?|同前|[如见見]上|〃"
    r"|[\"”″↑^]+)[)）]?(?:[.。]?$|(?P<suffix>\s*[,;，；+(（].+))",
    re.IGNORECASE | re.DOTALL,
)
_CLAUSE_SEPARATOR = re.compile(r"[,;:!?()\[\]，；：。！？（）、…\n—–]|\.(?!\w)| - ")
_FILLER_WORDS = re.compile(
    r"\b(?:still|currently|yet|so far|for now|at the moment|at this time|we are|we're|we|i am|i'm|i|it's|it|is|are"
    r"|there's|there|has|have|been|a|an|the|this|further|more)\b|目前|暂时|暫時|当前|仍然|[仍还還尚暂暫]"
)
_FIX_NOUN = r"(?:fix(?:es)?|solutions?|workarounds?|resolution|remedy|mitigation|(?:root )?cause|repro|answer)"
_ANALYSIS_VERB_ZH = (
    "(?:排查|调查|調查|定位|分析|处理|處理|跟进|跟進|研究|确认|確認|观察|觀察|修复|修復|解决|解決|验证|复现|进行)"
)
_FIX_NOUN_ZH = "(?:(?:已知|有效|好的?)?(?:解决|解決|修复|处理)?(?:方案|办法|辦法|方法|解法)|解|头绪|思路|结论|进展)"
_NO_FIX_CLAUSE = re.compile(
    "|".join(
        [
            r"wip|tb[adc]|to ?do|fixme|n/?a|none|nil|nothing|no|not|nope|unknown|unclear|unsure|idk|dunno|open|ongoing",
            r"pending|blocked|stuck|broken|failing|happening|happens|fails|debugging|researching|looking|triag(?:e|ing)",
            r"un(?:resolved|fixed|solved|diagnosed)|(?:work |fix |investigation )?(?:in[ -]progress|ongoing|pending)",
            r"(?:investigating|looking into|working on|being (?:investigated|looked|worked))\b.*",
            r"(?:under|in|needs?|requires?|pending) (?:investigat\w+|review|analysis|triage|research|debugging|fix\w*)",
            r"(?:needs? )?to (?:be )?(?:determined|decided|done|confirmed|investigated?|fix(?:ed)?)|investigate",
            r"(?:no|none|not|nothing|without)"
            rf"(?: (?:known|good|reliable|clear|real|{_FIX_NOUN}|or|found|available|identified))+",
            rf"{_FIX_NOUN} (?:unknown|unclear|needed|tbd|not (?:known|found|available|identified))|unknown {_FIX_NOUN}",
            r"(?:not|never|\w+n't) (?:fixed|resolved|solved|sure|started|investigated|reproducible|applicable|working)",
            r"no (?:idea|clue|luck|progress)\b.*|(?:do not|don't) know\b.*|nothing (?:worked|works|helped|helps)",
            r"(?:can ?not|can't|could not|couldn't|unable to|won'?t|will not) ?(?:fix|repro(?:duce)?|resolve|solve)",
            r"(?:awaiting|waiting (?:for|on)) (?:\w+ )?(?:fix|patch|reply|response|vendor|upstream|support|triage)\b.*",
            rf"(?:正在|在|继续|持续|有?待|需要?|等待)(?:进一步)?{_ANALYSIS_VERB_ZH}(?:原因|问题)?中?|{_ANALYSIS_VERB_ZH}中",
            rf"(?:问题)?(?:未能?|没有?|沒有?|无法|無法|不能|不){_ANALYSIS_VERB_ZH}(?:到?原因)?",
            rf"(?:无|無|没有?|沒有?|未有|[未没]找到|找不到){_FIX_NOUN_ZH}?",
            r"(?:根因|原因|方案)?(?:未知|不明|不详|不清楚|不知道|待定|待查|待补充|未定)|[未没]找到原因|等待?.{0,6}(?:修复|回复)",
            r"(?:needs?|requires?|awaiting|waiting (?:for|on)) (?:info\w*|details|logs|feedback|repro\w*|input)\b.*",
            r"(?:bug|issue|ticket|case)(?: \S*\d)? (?:filed|opened|raised|submitted|created)",
            # An unchecked box, and a spreadsheet's formula errors.
            r"false|#(?:ref|value|name|div/0|null|num)",
            r"blocked (?:on|by) .*|on hold|(?:see|cf|refer to) (?:row|line|item|issue|ticket|no) ?#?\d+",
            # A referral, unless it also states an action or a result.
            r"(?!.*\b(?:and|then|who|they|fixed|resolved)\b)"
            r"(?:(?:reported|escalated|forwarded|assigned)(?: (?:to|with) .*"
            r"| upstream| bug.*| issue.*)?|(?:asked|contacted|emailed|pinged|notified)(?: (?!to\b|for\b)\S+){1,3}"
            r"|(?:filed|opened|raised|submitted)(?: \w+)? (?:bug|issue|ticket|case)\b.*)",
            r"(?!.*(?:后|後|并|解决|修复|恢复))已?经?(?:反馈|上报|联系|转交|提交?工单|咨询).{0,10}|需要?更多信息|见第.{1,4}[行条]",
        ]
    )
)
# Next to a no-fix clause, these add a reference or a guess, but no action.
_REMARK_CLAUSE = re.compile(
    r"(?:see|asked|cc|assigned|reported|filed|ticket|tracked|maybe|probably|possibly|suspect|might|since|as of|eta)\b.*"
    r"|@[\w-]+|[a-z]*[#-]\d+|[\d/ -]+|(?:可能|怀疑|疑似|详见|已反馈|已上报|已联系).*",
    re.ASCII,
)
# At the end of a cell, these state that the attempt before them failed.
_FAILURE_SUFFIX = re.compile(
    r"(?:(?:n't|\bnot|\bdidnt|\bnever) (?:help|work|fix|solve|resolve)(?:e?d|ing)?"
    r"(?: (?:it|this|that|either|anything|at all"
    r"|the (?:issue|problem|error)))*|\b(?:no|without) (?:effect|luck|success|difference|improvement|avail)"
    r"|(?:[,;:(-] ?|\bbut )(?:no change|same (?:error|result|problem|issue)|(?:it |that )?failed(?: again| too)?)"
    r"|\bstill (?:fails|failing|broken|happens|happening|occurs|crashes|the same)|\b(?:error|problem|issue) persists"
    r"|(?:无效|無效|无效果|没有?用|沒有?用|没有?效果|不管用|不行|不起作用|未能?解决|没有?解决|(?:仍然?|依然|依旧|还是)(?:报错|失败|存在))了?)\W*$"
)
# "Restart if the error persists" and "Pinning v2 worked; retrying did not help" contain a fix.
_CONDITION = re.compile(r"\b(?:if|when|unless|until|because|since|as|otherwise|instead)\b|如果|若|否则|因为")
_CONTRAST = re.compile(r"\b(?:fixed|worked|works|solved|helped)\b.*[,;.(]|[;.(，；（] ?.*\b(?:alone|only)\b")
_TODO_PREFIX = re.compile(r"\W*(?:to ?do|tbd|fixme|待办)\s*[:：-]")
_MAX_NO_FIX_LENGTH = 200


@lru_cache(maxsize=256)
def is_non_fix(text: str) -> bool:
    """Return whether `text` states no fix, or only a failed attempt. `No fix yet; restart the router` has a fix."""
    if len(text) > _MAX_NO_FIX_LENGTH:
        return False
    if not any(map(str.isalnum, text)):
        return True
    text = text.casefold().replace("’", "'")
    if _TODO_PREFIX.match(text) or (
        _FAILURE_SUFFIX.search(text) and not _CONDITION.search(text) and not _CONTRAST.search(text)
    ):
        return True
    clauses = [
        clause
        for part in _CLAUSE_SEPARATOR.split(text)
        if (clause := re.sub(r"^[^\w@#]+|\W+$", "", " ".join(_FILLER_WORDS.sub("", part).split())))
    ]
    other_clauses = [clause for clause in clauses if not _NO_FIX_CLAUSE.fullmatch(clause)]
    return len(other_clauses) < len(clauses) and all(map(_REMARK_CLAUSE.fullmatch, other_clauses))


def may_contain_ditto(cells: Iterable[object]) -> bool:
    """Return False if `expand_ditto` changes none of `cells`."""
    return any(map(_DITTO.match, [cell.strip() for cell in cells if isinstance(cell, str)]))


def expand_ditto(cell: object, cell_above: object) -> object:
    """Return `cell_above` for `same as above`, with any text that follows the phrase. Return other cells unchanged."""
    if not isinstance(cell, str) or not (match := _DITTO.match(cell.strip())):
        return cell
    if not match["suffix"]:
        return cell_above
    # A quotation mark or `same` can also start ordinary text.
    is_reference = cell_above and not re.match(r"\W|same\s*[^\w\s]", cell.strip(), re.IGNORECASE)
    return f"{str(cell_above).strip()}{match['suffix']}" if is_reference else cell
