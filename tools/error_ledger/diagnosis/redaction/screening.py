"""Find which of many texts contain a secret, so that the others can skip the redactor.

Each detector runs only on the texts that its `select_candidates` returns, which must include every text in which the
detector can find a span.
"""

from collections.abc import Collection

from error_ledger.diagnosis.redaction import (
    base64_text,
    environment,
    escapes,
    key_values,
    kubernetes,
    positional,
    private_keys,
    token_formats,
)
from error_ledger.diagnosis.redaction.text_batch import TextBatch

_LOWERCASE_TABLE = bytes(range(256)).lower()


def find_suspect_texts(texts: Collection[str], secret_values: frozenset[str] = frozenset()) -> set[str]:
    """Return a superset of the `texts` that `redact`, or `redact_values` with `secret_values`, changes."""
    text_list = list(texts)
    encoded = [text.encode("utf-8", "surrogatepass") for text in text_list]
    fragments = environment.list_required_fragments(secret_values)
    return {text_list[index] for index in _find_suspect_indexes(encoded, fragments, escapes.MAX_LAYER_COUNT)}


def _find_suspect_indexes(texts: list[bytes], fragments: list[bytes], layer_count: int) -> set[int]:
    batch = TextBatch(texts)
    lowered = batch.translate_bytes(_LOWERCASE_TABLE)
    suspects = batch.find_texts(fragments) | private_keys.select_candidates(batch) | kubernetes.select_candidates(batch)
    suspects |= base64_text.select_candidates(batch) | token_formats.select_candidates(batch)
    suspects.update(
        index
        for index, stem in key_values.select_candidates(batch, lowered)
        if any(key_values.find_named_values(texts[index], lowered.get_text(index), [stem]))
    )
    suspects.update(
        index
        for index in positional.select_candidates(lowered)
        if any(positional.find_positional_secrets(texts[index], lowered.get_text(index)))
    )
    if layer_count:
        unescaped = {
            index: decoded
            for index in escapes.select_candidates(batch)
            if (decoded := escapes.decode_escapes(texts[index])) != texts[index]
        }
        if indexes := list(unescaped):
            found = _find_suspect_indexes(list(unescaped.values()), fragments, layer_count - 1)
            suspects.update(indexes[index] for index in found)
    return suspects
