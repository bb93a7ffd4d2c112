"""Static word lists that weight terms, so that matching also works in a ledger too small for useful IDF."""

from error_ledger.fingerprint.masking import parse_word_set

STOP_WORDS = """
a an the and or but if then than so as at by for from in into of on onto to with within via per is are was were be
been being am do does did done has have had having it its this that these those there here i me my we us our you your
they them their he she s t d ll re ve m will would shall should may might must can could which who whom whose what
when where why how while because although though also just very really still yet even ever some any each every all
both either such own about after before during since until up off get got gets getting keep keeps kept say says said
seem seems tell tells telling like one itself now
"""

# Words of response envelopes, SDK prefixes, retry counters and generic advice, which accompany every kind of error.
BOILERPLATE_WORDS = """
error errors err errno exception exceptions fatal fail failed failure fails failing warning warn info debug trace
traceback stack panic uncaught unhandled caught raise raised throw thrown caused cause occurred encountered unexpected
api http https status code type message msg detail details param null none nil true false undefined object data body
metadata request requests response id ids req uuid timestamp date time utc gmt level stderr stdout log logs logger
retry retrying retries attempt attempts try trying again later shortly moment please sorry second seconds sec ms next
see visit check refer more information further learn docs doc documentation help hint note contact persists issue
problem report link www com org html redacted exit exited return returned returns call calling called line column
litellm httpx httpcore urllib3 urllib aiohttp axios langchain sdk llm ai provider client internal main self async
await anonymous native syscall src lib usr bin py js ts mjs e g eg etc example run running ran job task step
linux darwin win32 x64 x86 arm64 amd64 aarch64
cut bytes x y n ok app application result reason description title value got received
"""

# Frequent error vocabulary. Only a combination of these words identifies a failure.
COMMON_WORDS = """
no not cannot unable without invalid bad unknown missing found find exist exists file files directory path name
command process server service connection connect model models token tokens limit user account key input output use
used using set new open read write create start load install version package module tool tools function argument
parameter field content text string number size length support supported allowed allow required require requires
expected valid available access operation resource system config configuration only too many out over make need needs
must current currently first last other another same work works working go change add send sent sending url host local
remote node python npm pip git bash sh claude codex openai anthropic gemini cli agent session chat completion stream
"""

# Whole words that mark a line as the error instead of surrounding output.
ERROR_KEYWORDS = parse_word_set("""
error err errno exception fatal fail failed failure panic cannot unable not no never denied refused rejected invalid
missing unknown unexpected unsupported undefined unrecognized exceeded exceeds timeout timed conflict killed aborted
expired forbidden unauthorized unavailable insufficient exhausted overloaded corrupt malformed illegal fault crash
already locked too must requires required incompatible message detail reason limit broken bad
""")
CHINESE_ERROR_KEYWORDS = ("错", "失败", "无法", "不", "异常", "超", "拒绝", "未", "没", "无效", "上限")
CHINESE_STOP_CHARACTERS = "的了是在和与或就都也还又把被我你您他它们这那个吗呢吧啊么请说但而很"
CHINESE_BOILERPLATE_WORDS = (
    "错误 失败 异常 报错 出错 请求 调用 重试 稍后 稍候 返回 怎么 什么 如何 问题 提示 总是 以后 之后 时候 当前"
)

# Error names that vendors and runtimes use regardless of the cause.
GENERIC_ERROR_NAMES = parse_word_set(
    "invalid_request_error invalid_request invalidrequesterror badrequesterror invalid_argument bad_request api_error "
    "apierror apistatuserror ai_apicallerror unknown_error runtimeerror valueerror typeerror oserror operationalerror "
    "assertionerror invalid_request_body validationexception calledprocesserror"
)
