"""Remove the parts of a request that a server's error message repeats: prompts and credentials."""

from collections.abc import Iterator, Mapping

import orjson

from error_ledger.diagnosis.redaction import REDACTED, is_secret_name
from error_ledger.utils.text import count_common_prefix

_REMOVED_MARKER = "[request text removed]"
_PROMPT_KEYS = ("content", "text", "prompt", "input", "inputs", "system", "instructions", "arguments", "query")
# A shorter text can occur in an error message by chance.
_MIN_TEXT_LENGTH = 8
# A server may quote any part of a prompt, so every run of this many characters is looked up.
_FRAGMENT_LENGTH = 24
_MAX_SEARCHED_LENGTH = 4000


def remove_request_text(text: str, request_body: object, request_headers: object) -> str:
    """Return `text` without the prompts in `request_body` and the credentials in `request_headers`."""
    for name, value in request_headers.items() if isinstance(request_headers, Mapping) else ():
        credential = str(value).rpartition(" ")[2]
        if is_secret_name(str(name)) and len(credential) >= _MIN_TEXT_LENGTH:
            text = text.replace(credential, REDACTED)
    prompts = [prompt for prompt in _iter_prompts(request_body) if len(prompt) >= _MIN_TEXT_LENGTH]
    if not prompts:
        return text
    prompts += [orjson.dumps(prompt).decode()[1:-1] for prompt in prompts if "\n" in prompt or '"' in prompt]
    for prompt in prompts:
        if len(prompt) < _FRAGMENT_LENGTH:
            text = text.replace(prompt, _REMOVED_MARKER)
    return _remove_fragments(text[:_MAX_SEARCHED_LENGTH], "\0".join(prompts))


def _iter_prompts(value: object, is_prompt: bool = False) -> Iterator[str]:
    if isinstance(value, str) and is_prompt:
        yield value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_prompts(child, key in _PROMPT_KEYS)
    elif isinstance(value, list):
        for child in value:
            yield from _iter_prompts(child, is_prompt)


def _remove_fragments(text: str, prompts: str) -> str:
    """Replace each run of `text` that also occurs in `prompts` and is at least `_FRAGMENT_LENGTH` long."""
    parts, kept_start, index = [], 0, 0
    while index <= len(text) - _FRAGMENT_LENGTH:
        offset = prompts.find(text[index : index + _FRAGMENT_LENGTH])
        if offset < 0:
            index += 1
            continue
        parts += [text[kept_start:index], _REMOVED_MARKER]
        index += count_common_prefix(text[index:], prompts[offset : offset + len(text)])
        kept_start = index
    return "".join([*parts, text[kept_start:]])
