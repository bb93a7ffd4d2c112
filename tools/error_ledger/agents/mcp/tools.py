"""The MCP tool handlers. Each calls the library and formats a short text response."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.core.problems import Problem
from error_ledger.diagnosis.escaping import escape_untrusted_text, quote_untrusted_text
from error_ledger.exceptions import InvalidInput, NotFound
from error_ledger.ledger import Ledger
from error_ledger.operations.listing import ProblemList
from error_ledger.presentation.cards import (
    Card,
    CardRow,
    build_advice_card,
    build_detail_cards,
    build_problem_card,
    build_query_cards,
    render_text,
)
from error_ledger.reports.formats.text import render_table
from error_ledger.reports.retro import retro
from error_ledger.schema import FixOutcome, find_missing_fields
from error_ledger.utils.text import truncate_middle

_MAX_FIX_ROW_BYTES = 2000
_MAX_ROW_BYTES = 400
_DEFAULT_QUERY_LIMIT = 3
_DEFAULT_LIST_LIMIT = 10
_NO_MATCH_MESSAGE = "No match in the ledger."


def handle_query(
    ledger: Ledger,
    text: str | None = None,
    *,
    limit: int | None = None,
    state: str | None = None,
    error_id: str | None = None,
    tool: str | None = None,
    command: str | None = None,
    **filters: Any,
) -> str:
    if text and (
        re.fullmatch(r"ERR-(K|\d{8})-\w+", text.strip()) or (not filters and _is_problem_reference(ledger, text))
    ):
        error_id = text.strip()
    if error_id:
        return _format_error_details(ledger, error_id)
    if state and not text:
        return _format_problem_list(ledger.problems(state=state, limit=limit or _DEFAULT_LIST_LIMIT, **filters))
    run_query = partial(ledger.query, text, limit=limit or _DEFAULT_QUERY_LIMIT, tool=tool, command=command)
    result = run_query(**filters)
    # Models pass their own provider or run as context. That must not hide a fix recorded under another one.
    if text and filters and not result.problems and (problems := run_query().problems):
        block = _quote_cards([_build_tool_problem_card(problem) for problem in problems])
        return f"No match with that {' and '.join(filters)}, but the text alone has one. {block}"
    cards = [_build_tool_problem_card(problem) for problem in result.problems]
    # For a text query, the list of errors would only repeat the problems.
    if text is None:
        cards += build_query_cards(replace(result, problems=[]))
    if result.near_names:
        cards.append(_build_similar_names_card(result.near_names))
    sections = [] if result.total or result.problems else [_NO_MATCH_MESSAGE]
    if cards:
        sections.append(_quote_cards(cards))
    if result.general_advice:
        sections.append(escape_untrusted_text(render_text([build_advice_card(result.general_advice)])))
    return "\n".join(sections)


def handle_record(ledger: Ledger, error_id: str | None = None, **fields: Any) -> str:
    if error_id:
        return _extend_entry(ledger, error_id, fields)
    fields.setdefault("source", "mcp")
    result = ledger.record(**fields)
    lines = [f"{'Recorded' if result.written else 'Already recorded'} {_format_entry_summary(result.entry)}"]
    if missing_fields := find_missing_fields(result.entry):
        lines[0] += f" If you know its {', '.join(missing_fields)}, call record again with this error_id."
    if result.category_guessed:
        lines[0] += " Its category is a guess. If it is wrong, call record with this error_id and the category."
    similar_names, problem = ledger.get_suggestions(result)
    if similar_names:
        lines.append("If one of these is the same problem, call record with this error_id and that recurrence.")
        lines.append(_quote_cards([_build_similar_names_card(similar_names)]))
    should_link = problem and problem.recurrence and "recurrence" not in fields
    if problem and (should_link or (problem.fixes and "resolution" not in fields)):
        instruction = " To link them, call record with this error_id and its recurrence." if should_link else ""
        lines.append(f"Seen before.{instruction} {_quote_cards([_build_tool_problem_card(problem, result.error_id)])}")
    return "\n".join(lines)


def handle_resolve(
    ledger: Ledger, error_id: str, outcome: FixOutcome | None = None, fix_id: str | None = None, **fields: Any
) -> str:
    if outcome:
        result = ledger.report(error_id, outcome, fix_id=fix_id, **fields)
        return f"Noted that the fix {result.update.get('outcome', 'worked')}. {_format_entry_summary(result.entry)}"
    if fix_id or not fields.keys() & {"resolution", "resolution_status", "recurrence"}:
        raise InvalidInput("Pass resolution, with the steps that fixed it, or outcome, for a fix that you were shown.")
    return f"Updated {_format_entry_summary(ledger.resolve(error_id, **fields).entry)}"


def handle_retro(ledger: Ledger, by: str = "provider", limit: int = 10, **filters: Any) -> str:
    report = retro(ledger, by, limit=limit, problems=3, **filters)
    return quote_untrusted_text(render_table(report).rstrip()) if report.has_matches else _NO_MATCH_MESSAGE


HANDLERS: dict[str, Callable[..., str]] = {
    "query": handle_query,
    "record": handle_record,
    "resolve": handle_resolve,
    "retro": handle_retro,
}


def _is_problem_reference(ledger: Ledger, text: str) -> bool:
    """Return whether `text` is one word that is a problem's id or name."""
    reference = text.strip()
    if not re.fullmatch(r"\S{1,200}", reference):
        return False
    try:
        return ledger.show(reference).errors is not None
    except InvalidInput, NotFound:
        return False


def _format_problem_list(listing: ProblemList) -> str:
    if not listing.problems:
        return _NO_MATCH_MESSAGE
    rows = [
        CardRow(
            problem.problem_id,
            ", ".join(filter(None, (problem.state, f"{problem.count:,} error(s)", problem.recurrence, problem.title))),
        )
        for problem in listing.problems
    ]
    block = _quote_cards([Card(f"Problems ({len(rows)} of {listing.total:,})", rows)])
    return f"For a problem's fixes, call query with its id as text. {block}"


def _format_error_details(ledger: Ledger, error_id: str) -> str:
    """Format one error as `show` does, without its history and receipts. Only the problem's card has a hint."""
    details = ledger.show(error_id)
    entry_card = build_detail_cards(details)[0]
    cards = [entry_card._replace(rows=[row for row in entry_card.rows if row.field != "hint"])]
    if details.problem:
        cards.append(_build_tool_problem_card(details.problem, error_id))
    return _quote_cards(cards)


def _extend_entry(ledger: Ledger, error_id: str, fields: JsonObject) -> str:
    """Add `fields` to an existing entry. Lists are appended to, and a resolution is added as a further fix."""
    if "key" in fields:
        raise InvalidInput("Pass error_id or key, not both.")
    if "project" in fields:
        raise InvalidInput("The project of a stored error cannot be changed here: it determines who gets its hint.")
    if not fields:
        raise InvalidInput("Pass the fields to add to the entry, such as chain_step, evidence or recurrence.")
    if "resolution" in fields:
        return f"Updated {_format_entry_summary(ledger.resolve(error_id, **fields).entry)}"
    entry = ledger.show(error_id).entry
    for name, stored_items in (("evidence", entry.get("evidence")), ("ruled_out", entry.get("ruled_out"))):
        if stored_items and (value := fields.get(name)):
            fields[name] = [*stored_items, *([value] if isinstance(value, str) else value)]
    return f"Updated {_format_entry_summary(ledger.amend(error_id, **fields).entry)}"


def _format_entry_summary(entry: ErrorEntry) -> str:
    summary = f"{entry['error_id']}: {entry['category']}, {entry['signal_source']}, {entry['resolution_status']}."
    return escape_untrusted_text(" ".join(summary.split())[:200])


def _build_similar_names_card(names: Iterable[str]) -> Card:
    return Card("Recurrences with similar names", [CardRow("", name) for name in names])


def _build_tool_problem_card(problem: Problem, error_id: str | None = None) -> Card:
    """Build the CLI's problem card, with its commands replaced by the ids that the `resolve` tool takes."""
    card = build_problem_card(problem)
    error_id = error_id or (problem.fixes[0].error_id if problem.fixes else problem.latest["error_id"])
    best = problem.fixes[0] if problem.fixes else problem.hint
    id_rows = [CardRow("error_id", error_id), *([CardRow("fix_id", best.id)] if best else [])]
    rows = [row for row in card.rows if row.style != "command"]
    return card._replace(rows=rows + id_rows)


def _quote_cards(cards: list[Card]) -> str:
    """Render `cards` in one quoted block, with each title and row escaped and truncated."""
    safe_cards = (Card(escape_untrusted_text(card.title)[:200], list(map(_truncate_row, card.rows))) for card in cards)
    return quote_untrusted_text(render_text(safe_cards))


def _truncate_row(row: CardRow) -> CardRow:
    max_bytes = _MAX_FIX_ROW_BYTES if row.field == "resolution" else _MAX_ROW_BYTES
    return row._replace(text=truncate_middle(escape_untrusted_text(row.text), max_bytes))
