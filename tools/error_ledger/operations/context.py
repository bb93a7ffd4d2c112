"""The note for the start of a session: a project's recurring problems with their fixes, and blocked providers."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from error_ledger.core.audience import Audience
from error_ledger.core.entries import ErrorEntry
from error_ledger.core.fold import format_hint_text
from error_ledger.core.problems import Fix, Problem
from error_ledger.core.titles import extract_title
from error_ledger.diagnosis.escaping import escape_untrusted_line, escape_untrusted_text, quote_untrusted_text
from error_ledger.operations.blocks import ProviderBlock, find_blocks
from error_ledger.operations.recall import find_entry_fix
from error_ledger.store.index.context_queries import MAX_SESSION_COUNT, list_recurring_problems
from error_ledger.store.index.fix_queries import has_successful_attempt, has_written_fixes
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.store.store import Store
from error_ledger.utils.text import replace_surrogates

MAX_CONTEXT_LENGTH = 1200
_HEADING = "error-ledger: known failures in this project. "
_MAX_CANDIDATE_COUNT = 30
_MAX_BLOCK_COUNT = 2
# Matching by text costs more than the rest of the note, so only the top problems without a fix are matched.
_MAX_RECALL_COUNT = 2
_MAX_TITLE_LENGTH = 110
_MAX_COMMAND_LENGTH = 100
_MAX_FIX_LENGTH = 320
_MAX_WORKAROUND_LENGTH = 140
# With less space than this, no further problem is loaded.
_MIN_ITEM_LENGTH = 70
_FIX_LABELS = {"authored": "fix", "recovery": "fix", "learned": "learned fix"}
_TRUNCATION_MARKER = " … [truncated]"


def build_context(store: Store, project: str, blocks: Sequence[ProviderBlock] | None = None) -> str:
    """Return the note, quoted as data and within MAX_CONTEXT_LENGTH, or "" if there is nothing to report."""
    if not store.file.exists():
        return ""
    project = replace_surrogates(project)
    store = store.for_audience(Audience.for_model(project))
    active_blocks = [block for block in (find_blocks(store) if blocks is None else blocks) if block.is_blocking]

    def build_note(reader: IndexReader) -> str:
        items, note = [*map(_format_block, active_blocks[:_MAX_BLOCK_COUNT])], ""
        for item in _iter_problem_items(reader, project):
            if item not in items and len(candidate := _render_note([*items, item])) <= MAX_CONTEXT_LENGTH:
                items, note = [*items, item], candidate
            if len(note) > MAX_CONTEXT_LENGTH - _MIN_ITEM_LENGTH:
                break
        return note or (_render_note(items) if items else "")

    return store.read_index(build_note)


def _render_note(items: list[str]) -> str:
    return _HEADING + quote_untrusted_text("\n".join(items))


def _iter_problem_items(reader: IndexReader, project: str) -> Iterator[str]:
    recall_count = 0
    for key, session_count, row_id in list_recurring_problems(reader, project, _MAX_CANDIDATE_COUNT):
        # The symptom comes from this project's own error, since the problem's newest one may be another project's.
        problem, entry = load_problem(reader, key), reader.read_entry(row_id)
        if problem.generic:
            continue
        fix = next(iter(problem.fixes), None)
        if not fix and recall_count < _MAX_RECALL_COUNT and has_written_fixes(reader):
            # Someone may have written a fix for another wording of the error.
            fix, recall_count = find_entry_fix(reader, row_id), recall_count + 1
        if advice := _format_advice(reader, problem, fix, entry):
            count_text = f"{session_count}{'+' * (session_count >= MAX_SESSION_COUNT)} sessions"
            yield f"- {_format_symptom(entry)}{f' ({count_text})' * (session_count > 1)}\n  {advice}"


def _format_symptom(entry: ErrorEntry) -> str:
    title, command = escape_untrusted_line(extract_title(entry["what"]), _MAX_TITLE_LENGTH), entry.get("command")
    if not command:
        return title
    return f"`{escape_untrusted_line(command, _MAX_COMMAND_LENGTH)}` failed: {title}"


def _format_advice(reader: IndexReader, problem: Problem, fix: Fix | None, entry: ErrorEntry) -> str | None:
    if fix:
        return f"{_FIX_LABELS[fix.origin]}: {_format_fix(fix.text, _MAX_FIX_LENGTH)}"
    if problem.muted:
        return None
    if problem.hint:
        return f"unconfirmed hint: {_format_fix(format_hint_text(problem.hint.steps), _MAX_FIX_LENGTH)}"
    if entry.get("command") and not has_successful_attempt(reader, problem.key):
        return f"no fix is known, and no retry has passed (last failed on {entry['ts'][:10]})"
    return None


def _format_block(block: ProviderBlock) -> str:
    name = escape_untrusted_line(block.provider or f"of {block.entry.get('client') or 'an unknown client'}", 40)
    until = f" until {datetime.fromtimestamp(block.until, UTC):%Y-%m-%d %H:%M} UTC" if block.reset_known else ""
    item = f"- provider {name} is blocked{until}: {escape_untrusted_line(extract_title(block.entry['what']), 80)}"
    return f"{item}\n  fix: {_format_fix(block.fix.text, _MAX_WORKAROUND_LENGTH)}" if block.fix else item


def _format_fix(text: str, max_length: int) -> str:
    """Indent continuation lines, so that none can imitate an item. A prefix of a word can be another valid word."""
    text = escape_untrusted_text(text).strip().replace("\n", "\n    ")
    return text if len(text) <= max_length else text[:max_length].rsplit(maxsplit=1)[0] + _TRUNCATION_MARKER
