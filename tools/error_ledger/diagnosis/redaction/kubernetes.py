"""Find the values of a Kubernetes Secret, regardless of their key names."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from error_ledger.diagnosis.redaction.heuristics import is_placeholder
from error_ledger.diagnosis.redaction.patterns import Span, compile_pattern

if TYPE_CHECKING:
    from error_ledger.diagnosis.redaction.text_batch import TextBatch

_REQUIRED_LITERALS = (b"Secret", b"kind")
_KIND = rb"""kind["']?: ?["']?Secret(?:List)?\b"""
_DOCUMENT = rb"(?:[^\n]++|\n(?!---))++"
_YAML_BLOCK = rb"(?m)^( {0,40}+)(?:- )?(?:data|stringData):[ \r]*+((?:\n\1 [^\n]*+)++)"
_YAML_VALUE = rb"""\n( ++)[\w."'-]++: ++(?:[|>][+-]?\r?\n ++([^\n]*+(?:\n\1 [^\n]*+)*+)|["']?([^\r\n]*[^\s"']))"""
_INLINE_BLOCK = rb"""\b(?:data|stringData)["']?: ?(?:\{([^{}]*+)|map\[((?:[^\[\]]|\[REDACTED\])*+))"""
_INLINE_VALUE = rb""": ?(?:"((?:[^"\\]|\\.)++)"|'([^']++)'|([^\s,"']++))"""


def select_candidates(batch: TextBatch) -> set[int]:
    return batch.find_texts_with_pair((_REQUIRED_LITERALS,))


def find_secrets(data: bytes) -> Iterator[Span]:
    """Yield the span of each `data` and `stringData` value in the documents of kind Secret."""
    if min(map(data.find, _REQUIRED_LITERALS)) < 0:
        return
    for document in compile_pattern(_DOCUMENT).finditer(data):
        if not compile_pattern(_KIND).search(data, *document.span()):
            continue
        for block_pattern, value_pattern in ((_YAML_BLOCK, _YAML_VALUE), (_INLINE_BLOCK, _INLINE_VALUE)):
            for block in compile_pattern(block_pattern).finditer(data, *document.span()):
                for value in compile_pattern(value_pattern).finditer(data, *block.span(block.lastindex or 0)):
                    if not is_placeholder(value[value.lastindex or 0]):
                        yield value.span(value.lastindex or 0)
