"""Compute a short hash of an error text that is equal across machines and occurrences."""

from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from error_ledger.fingerprint.masking import mask_variables, parse_word_set
from error_ledger.fingerprint.template import HTTP_STATUSES, extract_template_lines, mask_long_numbers
from error_ledger.utils.named_tuple import NamedTuple

FINGERPRINT_VERSION = 1

_MAX_CACHE_SIZE = 100_000
# Words that occur in failures of every kind. A text that has no other words is generic.
_GENERIC_WORDS = parse_word_set(
    "a an the is was has have had with of in on to for and or it no non not zero nonzero non-zero error errors err "
    "exception fatal failed failure fail fails exit exited exits exiting code status returned return command process "
    "script task job step run tool call bash sh make npm unknown unexpected occurred something went wrong please try "
    "again later completed finished ended terminated execution executing output stderr stdout message none null "
    "undefined true false type api request redacted elifecycle tool_use_error object sorry empty see above details "
    "错误 失败 出错 未知错误 执行失败 命令执行失败 命令失败 退出码 发生错误 请求失败 任务失败 异常 请重试 请稍后重试"
)


class Fingerprint(NamedTuple):
    id: str
    generic: bool
    """True if the text matches too many failures, as "Exit code 1" does. It is never grouped or reported as `same`."""


_fingerprint_cache: dict[bytes, Fingerprint] = {}


def compute_fingerprint(text: str) -> Fingerprint:
    masked_text = mask_variables(text).encode()
    key = xxh3_128_digest(masked_text)
    if fingerprint := _fingerprint_cache.get(key):
        return fingerprint
    # Process ids and token counts differ in each occurrence, so retry the lookup with long numbers masked.
    masked_text = mask_long_numbers(masked_text)
    normalized_key = xxh3_128_digest(masked_text)
    if fingerprint := _fingerprint_cache.get(normalized_key):
        return fingerprint
    if len(_fingerprint_cache) >= _MAX_CACHE_SIZE:
        _fingerprint_cache.clear()
    fingerprint = _fingerprint_cache[key] = _fingerprint_cache[normalized_key] = _hash_masked_text(masked_text.decode())
    return fingerprint


def _hash_masked_text(masked_text: str) -> Fingerprint:
    message = " ".join([" ".join(words) for words in extract_template_lines(masked_text)]).lower()
    digest = xxh3_64_hexdigest(message.encode())
    return Fingerprint(f"{FINGERPRINT_VERSION}-{digest}", not any(map(_is_specific_word, message.split())))


def _is_specific_word(word: str) -> bool:
    if word[0] == "=":
        return word[1:] in HTTP_STATUSES or len(word) > 4
    return word not in _GENERIC_WORDS and word[0] != "/"
