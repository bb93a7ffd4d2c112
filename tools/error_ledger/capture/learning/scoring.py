"""Record the outcomes of known fixes that a session applied. `scan`, the hooks and `run` all call `score_fixes`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import NamedTuple

from error_ledger.capture.findings.finding import normalize_client_timestamp
from error_ledger.capture.learning.error_terms import ErrorTerms
from error_ledger.capture.learning.fix_patterns import FixPattern, parse_fix_pattern
from error_ledger.capture.learning.invocations import Invocation, parse_invocations
from error_ledger.capture.learning.outcomes import LoggedCall, ParsedCall, SessionLog, find_outcome, parse_calls
from error_ledger.clients.events import ToolCall
from error_ledger.core.entries import ErrorEntry, LedgerLine
from error_ledger.core.error_context import ErrorContext
from error_ledger.core.fold import format_hint_text
from error_ledger.core.ids import derive_fix_id, derive_outcome_line_id
from error_ledger.core.problems import Problem
from error_ledger.exceptions import NotFound
from error_ledger.ledger import Ledger
from error_ledger.operations.lookup import locate_error
from error_ledger.operations.normalization import create_update_line
from error_ledger.schema import FixOutcome
from error_ledger.store.index.context_queries import list_recurring_problems
from error_ledger.store.index.fix_queries import (
    has_successful_attempt,
    has_written_fixes,
    list_oldest_attempt_error_ids,
)
from error_ledger.store.index.problem_queries import load_problem
from error_ledger.store.index.reader import IndexReader
from error_ledger.utils.timestamps import parse_timestamp

# A session can apply the fix of a recurring problem before it fails. This many of its project's problems are checked.
_MAX_RECURRING_PROBLEMS = 20
# A fix is learned from the hints of this many sessions. Their success is not an outcome of that fix.
_SOURCE_SESSION_COUNT = 2
_MAX_SEARCHED_ERRORS = 10


class _CandidateProblem(NamedTuple):
    """A problem whose fixes the session may have applied."""

    problem: Problem
    example: ErrorEntry  # an error with the failing command
    # By the session's own error ids, those in the ledger. Empty if the session avoided the problem.
    stored_ids: dict[str, str]


class _StoredSession(NamedTuple):
    """The stored errors of a session, and the recurring problems of its project."""

    log: SessionLog
    errors: dict[str, tuple[Problem, ErrorEntry]]  # by the session's own error ids, the problem and the stored entry
    recurring_candidates: list[_CandidateProblem]
    uses_recall: bool  # the ledger has a written fix, which recall may find


class _ParsedFix(NamedTuple):
    fix_pattern: FixPattern
    failed_step: Invocation
    literal_words: list[list[str]]  # for each step of `fix_pattern`


def score_fixes(ledger: Ledger, logs: Sequence[SessionLog]) -> int:
    """Append an update for each known fix that a session applied, and return the number of new lines.

    Call it after the sessions' errors are stored. Each fix counts once for each session, however often it is scored.
    """
    logs = [log for log in logs if log.session and log.calls]
    if not (logs and ledger.exists()):
        return 0
    # Sessions share problems, so one read serves all of them, and each problem is loaded and parsed once.
    stored_sessions = ledger.store.read_index(partial(_load_sessions, logs))
    find_known_fix, parse_fix = cache(ledger.find_known_fix), cache(_parse_fix)
    attempts = [
        (scorer, attempt)
        for session in stored_sessions
        for scorer in [_SessionScorer(session.log, parse_fix)]
        for candidate in _list_candidates(session, find_known_fix)
        for attempt in scorer.iter_attempts(candidate)
    ]
    if not attempts:
        return 0
    lines = ledger.store.read_index(
        lambda reader: [line for scorer, attempt in attempts if (line := scorer.build_update(reader, *attempt))]
    )
    return ledger.add_entries(lines).written if lines else 0


def _load_sessions(logs: Sequence[SessionLog], reader: IndexReader) -> list[_StoredSession]:
    get_problem, uses_recall = cache(partial(load_problem, reader)), has_written_fixes(reader)

    @cache
    def list_recurring_candidates(project: str) -> list[_CandidateProblem]:
        return [
            _CandidateProblem(get_problem(key), reader.read_entry(row_id), {})
            for key, _, row_id in list_recurring_problems(reader, project, _MAX_RECURRING_PROBLEMS)
            if has_successful_attempt(reader, key)
        ]

    def look_up_errors(log: SessionLog) -> dict[str, tuple[Problem, ErrorEntry]]:
        lookups = {}
        for error_id in sorted({call.error_id for call in log.calls} - {""}):
            for stored_id in sorted(reader.find_existing_ids({error_id, *log.alternative_ids.get(error_id, ())})):
                with suppress(NotFound):  # the error was purged
                    error, problem_key, _ = locate_error(reader, stored_id)
                    if problem_key is not None:
                        lookups[error_id] = get_problem(problem_key), error.entry
        return lookups

    return [
        _StoredSession(log, look_up_errors(log), list_recurring_candidates(log.project), uses_recall) for log in logs
    ]


def _list_candidates(session: _StoredSession, find_known_fix: Callable[..., Problem | None]) -> list[_CandidateProblem]:
    candidates: dict[int, _CandidateProblem] = {}
    for error_id, (stored_problem, entry) in session.errors.items():
        # A fix that someone recorded for another wording of the error is offered too.
        needs_lookup = session.uses_recall and not stored_problem.fixes
        match = find_known_fix(entry["what"], **ErrorContext.from_entry(entry)._asdict()) if needs_lookup else None
        problem = match if match and match.fixes else stored_problem
        candidates.setdefault(problem.key, _CandidateProblem(problem, entry, {})).stored_ids[error_id] = entry[
            "error_id"
        ]
    for candidate in session.recurring_candidates:
        candidates.setdefault(candidate.problem.key, candidate)
    return list(candidates.values())


def _parse_fix(fix_text: str, command: str, what: str, root: str) -> _ParsedFix | None:
    """Return the parsed fix for the error `what` of `command`, or None if a transcript could not show its use."""
    steps = parse_invocations(ToolCall("", "", command=command))
    if not (steps and (fix_pattern := parse_fix_pattern(fix_text, steps[-1], ErrorTerms(what), root))):
        return None
    patterns = [*fix_pattern.setup_steps, *([fix_pattern.retry] if fix_pattern.retry else [])]
    return _ParsedFix(fix_pattern, steps[-1], [pattern.list_literal_words() for pattern in patterns])


class _SessionScorer:
    def __init__(self, log: SessionLog, parse_fix: Callable[[str, str, str, str], _ParsedFix | None]) -> None:
        self._log, self._parse_fix = log, parse_fix

    @cached_property
    def _parsed_calls(self) -> list[ParsedCall]:
        return parse_calls(self._log.calls)

    @cached_property
    def _command_text(self) -> str:
        return "\n".join([call.result.call.command for call in self._log.calls])

    def iter_attempts(
        self, candidate: _CandidateProblem
    ) -> Iterator[tuple[_CandidateProblem, str, FixOutcome, LoggedCall]]:
        """Yield the text and the outcome of each fix that the session applied, and the call that shows the outcome."""
        problem, example, stored_ids = candidate
        fix_texts = [fix.text for fix in problem.fixes]
        if problem.hint and stored_ids and problem.hint.error_id not in stored_ids.values():
            fix_texts.append(format_hint_text(problem.hint.steps))
        if problem.generic or not example.get("command"):
            return
        for text in fix_texts:
            fix = self._parse_fix(text, example["command"], example["what"], self._log.root)
            if not (fix and self._has_literal_words(fix)):
                continue
            if result := find_outcome(fix.fix_pattern, self._parsed_calls, fix.failed_step, stored_ids):
                yield candidate, text, *result

    def _has_literal_words(self, fix: _ParsedFix) -> bool:
        """Return whether some command has the literal words of each step. This avoids parsing most sessions."""
        return all(
            all(map(self._command_text.__contains__, words))
            and any(all(map(call.result.call.command.__contains__, words)) for call in self._log.calls)
            for words in fix.literal_words
        )

    def build_update(
        self, reader: IndexReader, candidate: _CandidateProblem, fix_text: str, outcome: FixOutcome, call: LoggedCall
    ) -> LedgerLine | None:
        """Return the update, or None if the outcome is already counted or precedes the problem."""
        problem, error_ids = candidate.problem, list(candidate.stored_ids.values())
        fix_id, ts = derive_fix_id(fix_text), normalize_client_timestamp(call.ts)
        line_id = derive_outcome_line_id(self._log.session, fix_id)
        oldest_ids = list_oldest_attempt_error_ids(reader, problem.key, fix_id, _MAX_SEARCHED_ERRORS)
        if not oldest_ids or (not error_ids and parse_timestamp(ts) < parse_timestamp(problem.first_seen)):
            return None
        if outcome == "worked" and not set(oldest_ids[:_SOURCE_SESSION_COUNT]).isdisjoint(error_ids):
            return None
        for error_id in dict.fromkeys([*error_ids, *oldest_ids]):
            for line in reader.read_lines(error_id):
                reported_text = line.get("fix") or line.get("resolution")
                is_reported = error_id in error_ids and reported_text and derive_fix_id(reported_text) == fix_id
                if line.get("line_id") == line_id or (is_reported and not line.get("automatic")):
                    return None
        # Unless the session has an error in this problem, use the oldest with the fix, as every machine does.
        lookup = locate_error(reader, (error_ids or oldest_ids)[0])
        if lookup.problem_key != problem.key:
            lookup = locate_error(reader, oldest_ids[0])
        update: LedgerLine = create_update_line(lookup.error, lookup.of) | {
            "line_id": line_id,
            "ts": ts,
            "outcome": outcome,
            "fix_id": fix_id,
            "fix": fix_text,
            "automatic": True,
        }
        # The guards apply to the text of a line that has `learned`.
        is_written = any(fix.id == fix_id and fix.origin != "learned" for fix in problem.fixes)
        return update if is_written else update | {"learned": True}
