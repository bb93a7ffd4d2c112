"""The `Ledger` facade. Each method imports its implementation on first use, and delegates to it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

from error_ledger.config import Config
from error_ledger.core.audience import Audience
from error_ledger.core.error_context import ErrorContext
from error_ledger.exceptions import InvalidInput
from error_ledger.store.location import Location, get_workspace_location, is_trusted, locate_ledger, mark_trusted
from error_ledger.store.store import Store
from error_ledger.utils.progress import ProgressCallback
from error_ledger.utils.timestamps import parse_duration

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from datetime import date
    from pathlib import Path

    from error_ledger.core.arguments import FieldArguments, RecordArguments, ResolveArguments
    from error_ledger.core.entries import ErrorEntry
    from error_ledger.core.filters import FilterArguments
    from error_ledger.core.problems import Problem
    from error_ledger.integrations.status import ProviderStatus
    from error_ledger.integrations.tracking import TrackedCall
    from error_ledger.operations.blocks import ProviderBlock
    from error_ledger.operations.ingestion import AddResult
    from error_ledger.operations.integrity import CheckResult
    from error_ledger.operations.listing import Completion, ProblemList
    from error_ledger.operations.lookup import ErrorDetails
    from error_ledger.operations.merging import MergeResult
    from error_ledger.operations.purging import PurgeResult, TextPurgeResult
    from error_ledger.operations.review_queue import ReviewItem, Suggestion
    from error_ledger.operations.suggestions import RecordSuggestions
    from error_ledger.operations.updates import UpdateResult
    from error_ledger.query import QueryResult
    from error_ledger.record import RecordResult
    from error_ledger.schema import FixOutcome

type StrPath = str | os.PathLike[str]
DEFAULT_PROBLEM_LIMIT = 200
DEFAULT_REVIEW_LIMIT = 100
_LOCK_TIMEOUT = 10.0
_NO_WAIT_LOCK_TIMEOUT = 2.0
_NO_WAIT_MAX_UNINDEXED_BYTES = 128 * 1024


def _log_warning(message: str) -> None:
    import logging

    logging.getLogger("error_ledger").warning(message)


class Ledger:
    """One `errors.jsonl`. Without `path`, it is located as the CLI locates it, starting from `cwd`.

    `trusted_only` ignores a workspace ledger until the user has run `init` or `install` there.
    With `wait_for_index=False`, a read raises IndexNotReady instead of waiting for an index build.
    `notify` receives notices about skipped and restored lines, and `progress` receives the progress of long jobs.
    """

    def __init__(
        self,
        path: StrPath | Location | None = None,
        *,
        cwd: str | None = None,
        trusted_only: bool = False,
        wait_for_index: bool = True,
        lock_timeout: float | None = None,
        notify: Callable[[str], None] = _log_warning,
        progress: ProgressCallback | None = None,
    ) -> None:
        if lock_timeout is None:
            setting = os.environ.get("ERROR_LEDGER_LOCK_TIMEOUT")
            lock_timeout = (
                parse_duration(setting) if setting else _LOCK_TIMEOUT if wait_for_index else _NO_WAIT_LOCK_TIMEOUT
            )
        self.store = Store(
            path if isinstance(path, Location) else locate_ledger(path, cwd=cwd, trusted_only=trusted_only),
            lock_timeout=lock_timeout,
            max_backlog=None if wait_for_index else _NO_WAIT_MAX_UNINDEXED_BYTES,
            notify=notify,
            progress=progress,
        )

    @classmethod
    def init(cls, directory: StrPath = ".", *, notify: Callable[[str], None] = _log_warning) -> Ledger:
        """Create the workspace's ledger if it is missing, and allow this user's hooks and MCP server to use it."""
        if not os.path.isdir(directory):
            raise InvalidInput(f"{directory} is not a directory. Pass the workspace's root directory.")
        location = get_workspace_location(os.fspath(directory))
        ledger = cls(location, notify=notify)
        ledger.store.file.append([])
        mark_trusted(location)
        return ledger

    @property
    def path(self) -> Path:
        from pathlib import Path

        return Path(self.store.location.path)

    @property
    def config(self) -> Config:
        return self.store.config

    @property
    def location(self) -> Location:
        """The ledger's paths as strings. Unlike `path`, this does not import pathlib."""
        return self.store.location

    @staticmethod
    def locate(path: StrPath | None = None, *, trusted_only: bool = False) -> Location:
        """Return the location that the constructor would use, without loading its config.toml."""
        return locate_ledger(path, trusted_only=trusted_only)

    @staticmethod
    def locate_untrusted(path: StrPath | None = None, *, cwd: str | None = None) -> Location | None:
        """Return the location that the CLI would use if hooks and the MCP server ignore it, else None."""
        location = locate_ledger(path, cwd=cwd)
        return None if is_trusted(location) else location

    def for_audience(self, audience: Audience) -> Ledger:
        """Return this ledger with the guards of `audience` applied to its results. `errors` is never filtered."""
        ledger = object.__new__(type(self))
        vars(ledger).update(vars(self), store=self.store.for_audience(audience))
        return ledger

    def exists(self) -> bool:
        """Return whether the ledger file has been created."""
        return self.store.file.exists()

    def mark_trusted(self) -> None:
        """Allow this user's hooks and MCP server to use this ledger."""
        if not is_trusted(self.location):
            mark_trusted(self.location)

    def update_index(self) -> None:
        """Index the lines that were appended since the last read."""
        self.store.read_index(lambda reader: None)

    def require_writable_index(self) -> None:
        """Raise OSError if there is no directory in which an index can be stored."""
        self.store.index.require_writable_path()

    def lock_index_build(self, lock_directory: str, timeout: float) -> AbstractContextManager[None]:
        """Lock out other background index builds of this ledger. Raise LedgerBusy after `timeout` seconds."""
        from error_ledger.core.ids import compute_digest
        from error_ledger.store.lock import FileLock

        return FileLock(os.path.join(lock_directory, compute_digest(os.fsencode(self.location.path)))).acquire(timeout)

    @staticmethod
    def sanitize_text(text: str) -> str:
        """Return `text` as a ledger would store it: redacted and truncated."""
        from error_ledger.store.sanitization import sanitize_text

        return sanitize_text(text)

    def __repr__(self) -> str:
        return f"Ledger({self.store.location.path!r})"

    def record(
        self,
        what: str | BaseException | None = None,
        *,
        key: str | None = None,
        strict: bool = False,
        **fields: Unpack[RecordArguments],
    ) -> RecordResult:
        """Store one error. An omitted category or signal source is diagnosed from `what`."""
        from error_ledger.record import record_error

        values: dict[str, Any] = {"what": what, **fields}
        if isinstance(what, BaseException):
            from error_ledger.integrations.tracking import build_exception_fields

            values = build_exception_fields(self.store, what, fields)
        return record_error(self.store, values, key=key, strict=strict)

    def record_exception(self, error: BaseException, **fields: Unpack[RecordArguments]) -> RecordResult | None:
        """Record `error` with its status, vendor code, reset time and model. Return None instead of raising."""
        from error_ledger.integrations.tracking import record_exception

        return record_exception(self.store, error, fields)

    @overload
    def track_call(self, /, **fields: Unpack[RecordArguments]) -> TrackedCall: ...

    @overload
    def track_call[Function: Callable[..., Any]](
        self, function: Function, /, **fields: Unpack[RecordArguments]
    ) -> Function: ...

    def track_call(self, function: object = None, /, **fields: Unpack[RecordArguments]) -> object:
        """Return a context manager and decorator that writes a receipt, records an exception and re-raises it."""
        from error_ledger.integrations.tracking import TrackedCall

        if function is None:
            return TrackedCall(self.store, fields)
        if not callable(function):
            raise InvalidInput('track_call takes its fields as keywords, as in track_call(provider="glm").')
        return TrackedCall(self.store, fields)(function)

    def get_status(self, provider: str) -> ProviderStatus:
        """Return whether `provider` is blocked now, by which error and until when."""
        from error_ledger.integrations.status import get_provider_status

        return get_provider_status(self.store, provider)

    def get_blocks(self, provider: str | None = None, *, now: float | None = None) -> list[ProviderBlock]:
        """Return the longest-lasting active error of each provider, or of `provider`, with blocked providers first."""
        from error_ledger.operations.blocks import find_blocks, parse_provider_argument

        return find_blocks(self.store, parse_provider_argument(self.store, provider), now=now)

    def flush(self) -> None:
        """Write the receipts and entries that `track_call` has buffered in this process."""
        from error_ledger.integrations.buffer_registry import flush_write_buffer

        flush_write_buffer(self.location.path)

    def get_suggestions(self, recorded: RecordResult) -> RecordSuggestions:
        """Return the earlier problem that a recorded error belongs to, or names similar to its new recurrence name."""
        from error_ledger.operations.suggestions import get_suggestions

        return get_suggestions(self.store, recorded.entry)

    def add_entries(
        self, entries: Iterable[Mapping[str, Any]], *, recalled_names: Mapping[str, str] | None = None
    ) -> AddResult:
        """Store entries that have their own `error_id` and `ts`, except those that add no information.

        `recalled_names` maps a `what` to the recurrence of the `same` match that the caller has shown for it.
        """
        from error_ledger.operations.ingestion import add_entries

        return add_entries(self.store, entries, recalled_names)

    def add_receipts(self, receipts: Iterable[Mapping[str, Any]]) -> None:
        """Append receipts in one write. Each needs an `outcome`; `unit`, `receipt_id` and `ts` have defaults."""
        from error_ledger.operations.receipts import add_receipts

        add_receipts(self.store, receipts)

    def resolve(
        self,
        error_id: str,
        resolution: str | None = None,
        *,
        automatic: bool = False,
        **fields: Unpack[ResolveArguments],
    ) -> UpdateResult:
        """Add a fix, or change `resolution_status`. `automatic` ranks the fix below authored fixes."""
        from error_ledger.operations.updates import resolve_error

        return resolve_error(self.store, error_id, {"resolution": resolution, **fields}, automatic=automatic)

    def report(
        self, error_id: str, outcome: FixOutcome, *, fix_id: str | None = None, **fields: Unpack[FieldArguments]
    ) -> UpdateResult:
        """Record the outcome of a fix: `fix_id`, else `resolution`, else the error's own or its problem's best."""
        from error_ledger.operations.fix_outcomes import report_fix_outcome

        return report_fix_outcome(self.store, error_id, outcome, fix_id, fields)

    def reject_hint(self, error_id: str, *, fix_id: str | None = None) -> UpdateResult:
        """Never offer a hint or a learned fix for the error's problem again. `fix_id` is as for `confirm_hint`."""
        from error_ledger.operations.fix_outcomes import reject_hint

        return reject_hint(self.store, error_id, fix_id)

    def confirm_hint(
        self, error_id: str, *, fix_id: str | None = None, **fields: Unpack[ResolveArguments]
    ) -> UpdateResult:
        """Make a hint or a learned fix an authored fix: `fix_id`, else the error's hint, else its problem's best."""
        from error_ledger.operations.fix_outcomes import confirm_hint

        return confirm_hint(self.store, error_id, fix_id, fields)

    def amend(
        self,
        error_id: str,
        *,
        clear: Iterable[str] = (),
        retracted: bool | None = None,
        **fields: Unpack[FieldArguments],
    ) -> UpdateResult:
        """Correct or clear fields, or retract the error from every result."""
        from error_ledger.operations.updates import amend_error

        return amend_error(self.store, error_id, fields, clear=_convert_to_list(clear), retracted=retracted)

    def merge_recurrence(self, old: str, new: str) -> str:
        """Merge the problems named `old` and `new`, and return the name of the result."""
        from error_ledger.operations.merging import merge_recurrence

        return merge_recurrence(self.store, old, new)

    def problems(
        self,
        *,
        state: str = "open",
        sort: str = "count",
        limit: int = DEFAULT_PROBLEM_LIMIT,
        **filters: Unpack[FilterArguments],
    ) -> ProblemList:
        """List problems in `state` (open, fixed, muted, all) that match the filters. `sort` is count or recent."""
        from error_ledger.core.filters import Filters
        from error_ledger.operations.listing import list_problems

        return list_problems(self.store, Filters.from_mapping(filters), state=state, sort=sort, limit=limit)

    def complete_problem(self, prefix: str) -> list[Completion]:
        """Return the problem names and ids that start with `prefix`, with their titles."""
        from error_ledger.operations.listing import complete_problem

        return complete_problem(self.store, prefix)

    def merge_problems(self, problems: Sequence[str] | str, *, name: str | None = None) -> MergeResult:
        """Make `problems`, which are ids or recurrence names, one problem. With one problem, `name` names it."""
        from error_ledger.operations.merging import merge_problems

        return merge_problems(self.store, _convert_to_list(problems), name)

    def unmerge_problems(self, problems: Sequence[str] | str) -> list[Problem]:
        """Undo merges. `problems` are the ids or names from before them, as in `MergeResult.merged`."""
        from error_ledger.operations.merging import unmerge_problems

        return unmerge_problems(self.store, _convert_to_list(problems))

    def mute_problems(self, problems: Sequence[str] | str, *, until: str | date | None = None) -> list[Problem]:
        """Stop listing `problems` as open. `until` is a time, a date, or a duration from now such as "7d"."""
        from error_ledger.operations.triage import mute_problems

        return mute_problems(self.store, _convert_to_list(problems), until)

    def unmute_problems(self, problems: Sequence[str] | str) -> list[Problem]:
        """Undo a mute, including that of a waived or deferred error."""
        from error_ledger.operations.triage import unmute_problems

        return unmute_problems(self.store, _convert_to_list(problems))

    def get_review_queue(self, *, limit: int = DEFAULT_REVIEW_LIMIT) -> list[ReviewItem]:
        """Return hints and learned fixes, then likely duplicates, then open problems: at most `limit` of each."""
        from error_ledger.operations.review_queue import build_review_queue

        return build_review_queue(self.store, limit)

    def refresh_review_item(self, item: ReviewItem) -> ReviewItem | None:
        """Return the decision that the item's problem or pair needs now, or None if it needs none."""
        from error_ledger.operations.review_queue import refresh_review_item

        return refresh_review_item(self.store, item)

    def confirm_suggestion(self, suggestion: Suggestion, edited_text: str | None = None) -> UpdateResult:
        """Make a suggestion from the review queue an authored fix, or replace it with `edited_text`."""
        from error_ledger.operations.review_queue import confirm_suggestion

        return confirm_suggestion(self.store, suggestion, edited_text)

    def reject_duplicate(self, problem: str, other_problem: str) -> None:
        """Never suggest merging the two problems again, and never match the text of one to the other."""
        from error_ledger.operations.duplicates import reject_duplicate

        reject_duplicate(self.store, problem, other_problem)

    def mark_unrelated(self, error_id: str, problem: str) -> UpdateResult:
        """Remove the error from `problem`, and never match its text to that problem again."""
        from error_ledger.operations.triage import mark_unrelated

        return mark_unrelated(self.store, error_id, problem)

    def retire_fix(self, problem: str | None = None, *, fix_id: str | None = None) -> UpdateResult:
        """Withdraw `fix_id`, or the best fix of `problem`. A report that it worked restores it."""
        from error_ledger.operations.fix_outcomes import retire_fix

        return retire_fix(self.store, problem, fix_id)

    def purge(self, error_id: str, *, dry_run: bool = False) -> PurgeResult:
        """Permanently remove an error from the file, its backup and the index."""
        from error_ledger.operations.purging import purge_error

        return purge_error(self.store, error_id, dry_run=dry_run)

    def purge_text(self, text: str, *, dry_run: bool = False) -> TextPurgeResult:
        """Purge every error that contains `text` in any line. Neither `text` nor its hash is stored."""
        from error_ledger.operations.purging import purge_text

        return purge_text(self.store, text, dry_run=dry_run)

    def recall(
        self,
        text: str,
        limit: int = 3,
        *,
        provider: str | None = None,
        tool: str | None = None,
        command: str | None = None,
    ) -> list[Problem]:
        """Return the problems that match an error text or a question, best first.

        `provider`, `tool` and `command` say where the error occurred. They affect verdicts, and are not filters.
        """
        from error_ledger.operations.recall import recall_problems

        return recall_problems(self.store, str(text), context=ErrorContext(provider, tool, command), limit=limit)

    def find_known_fix(
        self,
        text: str,
        *,
        provider: str | None = None,
        tool: str | None = None,
        command: str | None = None,
        project: str | None = None,
        is_usable: Callable[[Problem], bool] | None = None,
    ) -> Problem | None:
        """Return the best `same` match for `text` that has a fix, or None. `is_usable` replaces the test for a fix.

        With `project`, the result is for a model in that project: both guards apply, and if no match has a fix, a match
        with a hint is returned.
        """
        from error_ledger.operations.recall import find_known_fix

        store = self.store if project is None else self.store.for_audience(Audience.for_model(project))
        return find_known_fix(store, str(text), context=ErrorContext(provider, tool, command), is_usable=is_usable)

    def query(
        self,
        text: str | None = None,
        *,
        limit: int = 5,
        tool: str | None = None,
        command: str | None = None,
        **filters: Unpack[FilterArguments],
    ) -> QueryResult:
        """Return the problems and errors that match `text` and every filter. `tool` and `command` are context."""
        from error_ledger.core.filters import Filters
        from error_ledger.query import query_errors

        context = ErrorContext(filters.get("provider"), tool, command)
        return query_errors(
            self.store, None if text is None else str(text), Filters.from_mapping(filters), limit, context
        )

    def get_context(self, project: str, *, blocks: Sequence[ProviderBlock] | None = None) -> str:
        """Return the session-start note for `project`, quoted as data, or "" if there is nothing to report.

        `blocks` saves a lookup for a caller that has already found them, under the guards for a model in `project`.
        """
        from error_ledger.operations.context import build_context

        return build_context(self.store, project, blocks)

    def describe_unknown_provider(self, provider: str) -> str | None:
        """Return a notice with the closest stored provider names, or None if an error has this `provider`."""
        from error_ledger.query import describe_unknown_provider

        return describe_unknown_provider(self.store, provider)

    def describe_unknown_project(self, project: str) -> str | None:
        """Return a notice with the closest stored project ids, or None if an error has this `project`."""
        from error_ledger.query import describe_unknown_project

        return describe_unknown_project(self.store, project)

    def errors(self, **filters: Unpack[FilterArguments]) -> Iterator[ErrorEntry]:
        """Iterate over the folded errors that match every filter, oldest first, in bounded memory."""
        from error_ledger.core.filters import Filters
        from error_ledger.query import iter_errors

        return iter_errors(self.store, Filters.from_mapping(filters))

    def show(self, error_id: str, *, receipts: Sequence[StrPath] | StrPath = ()) -> ErrorDetails:
        """Return an error with its history, problem and receipts. `receipts` names other tools' receipts files."""
        from error_ledger.operations.lookup import get_error_details

        return get_error_details(self.store, error_id, _convert_to_list(receipts))

    def check(self, *, receipts: Sequence[StrPath] | StrPath = ()) -> CheckResult:
        """Report corrupt lines and entries that are not reusable. `receipts` names other tools' receipts files."""
        from error_ledger.operations.integrity import check_ledger

        return check_ledger(self.store, _convert_to_list(receipts))


def _convert_to_list(value: Iterable[StrPath] | StrPath) -> list[str]:
    return [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value)]
