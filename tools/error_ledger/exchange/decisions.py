"""Carry mutes and `--unrelated` decisions through an export. They are stored in updates, which an export omits."""

from typing import cast

from error_ledger.core.entries import JsonObject, LedgerLine
from error_ledger.core.fold import IMPORT_UPDATE_PREFIX, ErrorState, get_line_micros, list_unrelated_problems
from error_ledger.core.ids import compute_digest
from error_ledger.core.jsonl import get_line_identity, normalize_line, serialize_canonical
from error_ledger.core.mutes import NO_EXPIRY, MuteDecision, find_mute_decision
from error_ledger.operations.normalization import create_update_line
from error_ledger.utils.timestamps import format_micros

# The field of an exported error. Its value has the `_DECISION_FIELDS` of an update.
DECISIONS_FIELD = "problem_decisions"
_DECISION_FIELDS = ("ts", "muted", "muted_until", "unrelated")


def encode_decisions(mute: MuteDecision | None, unrelated: list[str]) -> JsonObject:
    decisions: JsonObject = {"unrelated": unrelated} if unrelated else {}
    if mute:
        decisions |= {"ts": format_micros(mute.sort_time), "muted": bool(mute.until)}
        if mute.until not in (0, NO_EXPIRY):
            decisions["muted_until"] = format_micros(mute.until)
    return decisions


def build_decision_update(error: ErrorState, decisions: JsonObject) -> LedgerLine | None:
    """Return the update that adds `decisions` to `error`, or None if it has them or a later mute decision."""
    identity = get_line_identity(error.history[0])
    header = create_update_line(error, identity)
    update = normalize_line({**header, **{name: decisions[name] for name in _DECISION_FIELDS if name in decisions}})
    if not isinstance(update, dict):
        return None
    changes: JsonObject = {}
    stored_references = set(list_unrelated_problems(error.history))
    if references := [reference for reference in update.get("unrelated") or () if reference not in stored_references]:
        changes["unrelated"] = references
    stored_mute = find_mute_decision(error.entry, error.history)
    is_later = not stored_mute or stored_mute.sort_time < get_line_micros(update)
    if isinstance(update.get("muted"), bool) and "ts" in decisions and is_later:
        changes |= {name: update.get(name) for name in ("ts", "muted", "muted_until") if update.get(name) is not None}
    if not changes:
        return None
    # The id is deterministic, so that two machines that import the same export write one update.
    line_id = IMPORT_UPDATE_PREFIX + compute_digest(serialize_canonical(changes | {"of": identity}))
    return cast("LedgerLine", {**header, "line_id": line_id, **changes})
