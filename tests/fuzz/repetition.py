"""The fuzz target for super-linear time, which a short input cannot show. Its only property is the CPU time limit."""

from error_ledger import diagnose
from error_ledger.capture.findings.policy import classify_tool_failure
from error_ledger.core.hints import get_change_key, join_steps
from error_ledger.core.review import find_review_reason
from error_ledger.core.titles import extract_title
from error_ledger.diagnosis.redaction import redact
from tests.fuzz import commands, texts
from tests.fuzz.target import FuzzTarget, decode_text

_TEXT_LENGTH = 60_000
_SEEDS = ["Error: § §x", "§a", "§a=", "§\n", "cat §<<A\n", '§{"a":', "§://", "§$(", "§'", "§1.", "x§ \t§\n"]


def _check_repetition(data):
    """`data` is a prefix, a part to repeat and a suffix, separated by "§"."""
    prefix, repeated_part, suffix, *_ = [*decode_text(data).split("§"), "", ""]
    text = prefix + repeated_part * (_TEXT_LENGTH // max(len(repeated_part), 1)) + suffix
    redact(text)
    diagnose(RuntimeError(text))
    extract_title(text)
    classify_tool_failure(text, text, 1, tool="Bash", failed=True)
    find_review_reason([text])
    get_change_key([join_steps(text)])


_WORDS = {word for name in ("redaction", "diagnosis") for word in texts.TARGETS[name].words}
TARGETS = {
    "repetition": FuzzTarget(
        _check_repetition, lambda: map(str.encode, _SEEDS), sorted(_WORDS.union(commands.TARGETS["command"].words)), 30
    )
}
