"""Convert results to cards, the view model of every front end, and render cards as plain text."""

from collections.abc import Iterable, Iterator, Mapping
from shlex import quote
from typing import TYPE_CHECKING, Literal, NamedTuple

from error_ledger.core.entries import ErrorEntry, UpdateLine
from error_ledger.core.fold import IMPORT_UPDATE_PREFIX, format_hint_text, is_update
from error_ledger.core.mutes import MUTING_STATUSES
from error_ledger.core.titles import extract_title
from error_ledger.utils.text import format_single_line, strip_control_codes
from error_ledger.utils.timestamps import format_minute, format_utc_time

if TYPE_CHECKING:
    from error_ledger.core.problems import Fix, Problem
    from error_ledger.diagnosis.engine import Diagnosis
    from error_ledger.operations.lookup import ErrorDetails
    from error_ledger.query import QueryResult

_ERROR_ROW_WIDTH = 100
_MAX_LISTED_PROVIDERS = 6
_HEADER_FIELDS = ("v", "kind", "line_id", "error_id", "ts", "seq", "of")
# A history line does not list these as `name = value`.
_DESCRIBED_UPDATE_FIELDS = {
    *_HEADER_FIELDS,
    *("outcome", "fix", "fix_id", "rejected", "retired", "retracted", "muted"),
    *("correction", "automatic", "learned", "extends"),
}


type CardStyle = Literal["", "success", "error", "warning", "dim"]
type RowStyle = CardStyle | Literal["command"]


class CardRow(NamedTuple):
    label: str
    text: str
    style: RowStyle = ""
    # The entry field whose value the row shows, if any. Front ends select rows by this, never by `label`.
    field: str | None = None


class Card(NamedTuple):
    title: str
    rows: list[CardRow]
    style: CardStyle = ""


def render_text(cards: Iterable[Card]) -> str:
    """Render `cards` without wrapping. Continuation lines are indented, so stored text cannot imitate a label."""
    lines = []
    for card in cards:
        lines.append(format_single_line(card.title))
        for label, text, *_ in card.rows:
            body = strip_control_codes(text).strip().replace("\n", "\n    ")
            lines.append(f"  {format_single_line(label)}: {body}" if label else f"  {body}")
    return "\n".join(lines)


def build_query_cards(result: QueryResult, program: str = "error-ledger") -> list[Card]:
    cards = [build_problem_card(problem, program) for problem in result.problems]
    if result.general_advice:
        cards.append(build_advice_card(result.general_advice))
    if result.total:
        count_text = (
            f"newest {len(result.errors)} of {result.total:,}" if result.total > len(result.errors) else result.total
        )
        # The problems that matched a text already show its symptom.
        build_row = _build_location_row if any(problem.verdict for problem in result.problems) else _build_error_row
        cards.append(Card(f"Errors ({count_text})", [*map(build_row, result.errors)], "dim"))
    return cards


def build_problem_card(problem: Problem, program: str = "error-ledger", error_id: str | None = None) -> Card:
    """Build a problem's card. Its commands name `error_id`, which defaults to the one that has the fix."""
    latest = problem.latest
    rows = list(_build_fix_rows(problem))
    if problem.verdict:
        rows.append(CardRow("match", f"{problem.verdict}: {problem.reason}"))
    rows.append(CardRow("symptom", problem.title, field="what"))
    if latest.get("root_cause"):
        rows.append(CardRow("cause", latest["root_cause"], field="root_cause"))
    rows.append(CardRow("seen", format_occurrences(problem), "dim"))
    rows.append(CardRow("problem", f"{problem.problem_id}, {_format_state(problem)}", "dim"))
    if problem.fixes:
        best = problem.fixes[0]
        command = f"{program} resolve {quote(error_id or best.error_id)} --fix {best.id} --worked  # or --failed"
        rows.append(CardRow("report", command, "command"))
        if best.origin == "learned":
            command = f"{program} resolve {quote(best.error_id)} --fix {best.id} --confirm-hint  # or --reject-hint"
            rows.append(CardRow("confirm", command, "command"))
    elif problem.hint:
        rows.append(
            CardRow(
                "confirm",
                f"{program} resolve {quote(problem.hint.error_id)} --confirm-hint  # or --reject-hint",
                "command",
            )
        )
    else:
        rows.append(
            CardRow(
                "add one", f"{program} resolve {quote(error_id or latest['error_id'])} --resolution '...'", "command"
            )
        )
    title = f"{problem.recurrence or 'Unnamed problem'} ({problem.category})"
    is_confident = problem.fixes and problem.verdict != "similar" and not problem.generic
    return Card(title, rows, "success" if is_confident else "warning")


def build_learned_card(problem: Problem) -> Card:
    """Build a short card with a problem's best fix or hint."""
    rows = [row for row in _build_fix_rows(problem) if row.field in ("resolution", "hint", "requires_review")]
    title = f"{problem.problem_id} ({problem.count:,} error(s)): {format_single_line(problem.title, _ERROR_ROW_WIDTH)}"
    return Card(title, rows, "success" if problem.fixes else "warning")


def build_similar_problem_card(problem: Problem) -> Card:
    """Build the card of a `similar` problem that has a fix. The fix may not apply, so it is labelled as a lead."""
    best = problem.fixes[0]
    rows = [
        CardRow("lead", best.text, "warning"),
        CardRow("record", _format_fix_history(best), "dim"),
        CardRow("symptom", problem.title),
        CardRow("match", f"similar: {problem.reason}"),
    ]
    return Card(
        f"A similar problem has a fix, which may not apply: {problem.recurrence or problem.problem_id}",
        rows,
        "warning",
    )


def build_advice_card(diagnosis: Diagnosis) -> Card:
    rows = [
        CardRow(
            "looks like", f"{diagnosis.cause} ({diagnosis.category})" if diagnosis.category else str(diagnosis.cause)
        )
    ]
    if diagnosis.confidence == "low":
        rows[0] = CardRow("guess", rows[0].text)
    elif diagnosis.broad:
        rows[0] = CardRow("may be", rows[0].text)
    rows += [
        CardRow(label, text) for label, text in (("advice", diagnosis.advice), ("confirm", diagnosis.confirm)) if text
    ]
    if diagnosis.retry_at:
        rows.append(CardRow("resets", format_utc_time(diagnosis.retry_at)))
    return Card("General advice, not from the ledger", rows, "warning")


def build_detail_cards(details: ErrorDetails, program: str = "error-ledger") -> list[Card]:
    entry = details.entry
    rows = [CardRow("ts", entry["ts"]), *_build_field_rows(entry)]
    cards = [Card(entry["error_id"] + (" (retracted)" if details.retracted else ""), rows)]
    if len(details.history) > 1:
        cards.append(
            Card(
                "History",
                [CardRow(format_minute(line["ts"]), describe_history_line(line)) for line in details.history],
                "dim",
            )
        )
    for receipt in details.receipts:
        ambiguous = " (ambiguous: no run_id tells these apart)" if len(details.receipts) > 1 else ""
        cards.append(
            Card(f"Receipt{ambiguous}", [CardRow("at", receipt.anchor), *_build_field_rows(receipt.fields)], "dim")
        )
    if details.problem and details.errors:
        title = f"Errors (newest {len(details.errors)} of {details.problem.count:,})"
        error_list = Card(title, [*map(_build_error_row, details.errors)], "dim")
        return [build_problem_card(details.problem, program), error_list, *cards]
    if details.problem:
        cards.append(build_problem_card(details.problem, program, entry["error_id"]))
    return cards


def describe_problem(problem: Problem) -> str:
    """Return one line with the problem's id, name or title, error count and state."""
    label = format_single_line(problem.recurrence or problem.title, _ERROR_ROW_WIDTH)
    return f"{problem.problem_id} {label}: {problem.count:,} error(s), {_format_state(problem)}"


def _format_state(problem: Problem) -> str:
    return problem.state + (f" until {format_minute(problem.muted_until)} UTC" if problem.muted_until else "")


def describe_history_line(line: UpdateLine) -> str:
    """Return a description of one line of an error's history."""
    if not is_update(line):
        return f"recorded{' by ' + line['source'] if line.get('source') else ''}: {line['resolution_status']}"
    outcome = "rejected" if line.get("rejected") else line.get("outcome")
    changes = [f"fix {outcome}: {line.get('fix') or line.get('fix_id')}"] if outcome else []
    if line.get("retired"):
        changes.append(f"fix {line.get('fix_id')} retired")
    if "muted" in line:
        changes.append("problem muted" if line["muted"] else "problem unmuted")
    if "retracted" in line:
        changes.append("retracted" if line["retracted"] else "restored")
    changes += [
        f"{name} cleared" if value is None else f"{name} = {_format_value(value, ', ')}"
        for name, value in line.items()
        if name not in _DESCRIBED_UPDATE_FIELDS
    ]
    if not changes and str(line.get("line_id")).startswith(IMPORT_UPDATE_PREFIX):
        return "imported from an export"
    return ("automatic: " if line.get("automatic") else "") + "; ".join(changes)


def _build_fix_rows(problem: Problem) -> Iterator[CardRow]:
    if problem.fixes:
        best, *others = problem.fixes
        yield CardRow("learned fix" if best.origin == "learned" else "fix", best.text, "success", field="resolution")
        yield CardRow("record", _format_fix_history(best), "dim")
        yield from (CardRow("other fix", f"{fix.text} [{_format_fix_history(fix)}]") for fix in others)
    else:
        yield CardRow("fix", "none that works" if problem.failed_fixes else "none recorded", "warning")
        if problem.latest.get("resolution") and problem.latest["resolution_status"] in MUTING_STATUSES:
            yield CardRow(problem.latest["resolution_status"], problem.latest["resolution"])
    for fix in problem.failed_fixes:
        yield CardRow("dead end", f"{fix.text} [{_format_fix_history(fix)}]", "error")
    if problem.hint:
        yield CardRow("unconfirmed hint", format_hint_text(problem.hint.steps), "warning", field="hint")
        if problem.hint.project:
            yield CardRow("from project", problem.hint.project, "dim")
    if problem.requires_review:
        yield CardRow("review", _describe_review(problem), "error", field="requires_review")


def _describe_review(problem: Problem) -> str:
    """Return why a step needs review. Only a text that the audience can see is classified, so nothing else leaks."""
    from error_ledger.core.review import find_review_reason  # noqa: PLC0415

    texts = [fix.text for fix in problem.fixes if fix.requires_review] or (problem.hint.steps if problem.hint else [])
    if reason := find_review_reason(texts):
        return f"an unconfirmed step {reason}, so agents do not get it until you confirm it"
    return "an unconfirmed step is withheld until a person confirms it with `problems review` on a terminal"


def _format_fix_history(fix: Fix) -> str:
    parts = [
        fix.status,
        "found by recovery" if fix.origin == "recovery" else None,
        f"learned in {fix.project or 'an unknown project'}" if fix.origin == "learned" else None,
        f"worked {fix.worked:,}",
        f"failed {fix.failed:,}",
    ]
    return f"{', '.join(filter(None, parts))}, {fix.id}"


def format_occurrences(problem: Problem) -> str:
    period = f"once, {format_minute(problem.last_seen)} UTC"
    if problem.count > 1:
        first_seen, last_seen = format_minute(problem.first_seen), format_minute(problem.last_seen)
        period = f"{problem.count:,} times, first {first_seen}, last {last_seen} UTC"
    names = list(problem.providers)
    overflow = f" and {len(names) - _MAX_LISTED_PROVIDERS} more" if len(names) > _MAX_LISTED_PROVIDERS else ""
    return period + (f", on {', '.join(names[:_MAX_LISTED_PROVIDERS])}{overflow}" if names else "")


def _build_error_row(entry: ErrorEntry) -> CardRow:
    title = format_single_line(extract_title(entry["what"]), _ERROR_ROW_WIDTH)
    return CardRow("", f"{_summarize_error(entry)}: {title}")


def _build_location_row(entry: ErrorEntry) -> CardRow:
    details = filter(None, (entry.get("recurrence"), entry.get("chain_step"), entry.get("run_id")))
    return CardRow("", format_single_line(", ".join([_summarize_error(entry), *details]), 2 * _ERROR_ROW_WIDTH))


def _summarize_error(entry: ErrorEntry) -> str:
    attributes = [entry["error_id"], format_minute(entry["ts"]), entry.get("provider"), entry["resolution_status"]]
    return format_single_line(" ".join(filter(None, attributes)))


def _build_field_rows(fields: Mapping[str, object]) -> list[CardRow]:
    visible_fields = {name: value for name, value in fields.items() if name not in _HEADER_FIELDS and value is not None}
    return [
        CardRow(name, _format_value(value, "\n"), "success" if name == "resolution" else "", field=name)
        for name, value in visible_fields.items()
    ]


def _format_value(value: object, separator: str) -> str:
    return separator.join(map(str, value)) if isinstance(value, list) else str(value)
