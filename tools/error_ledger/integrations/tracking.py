"""`track_call` and `record_exception`. A failure of the ledger is logged once, and never reaches the host program."""

import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from types import TracebackType
from typing import Any, cast

from error_ledger.core.detectors import DETECTORS
from error_ledger.core.entries import ErrorEntry, JsonObject
from error_ledger.core.ids import generate_error_id
from error_ledger.core.providers import get_model_vendor
from error_ledger.diagnosis.extractors.exception import (
    is_cancellation,
    iter_group_members,
    list_causes,
    select_primary_error,
)
from error_ledger.exceptions import InvalidInput
from error_ledger.integrations.exceptions import describe_exception, find_fix_note
from error_ledger.integrations.project import get_current_project
from error_ledger.integrations.responses import ResponseFinding, detect_response_failures, get_field
from error_ledger.integrations.write_buffer import WriteBuffer, get_write_buffer
from error_ledger.operations.ingestion import build_error_line
from error_ledger.operations.normalization import normalize_fields, read_environment_context
from error_ledger.operations.receipts import create_receipt_id
from error_ledger.record import RecordResult
from error_ledger.schema import CONTEXT_FIELDS
from error_ledger.store.sanitization import SanitizedLine
from error_ledger.store.store import RECEIPTS_FILE_NAME, Store
from error_ledger.utils.timestamps import get_current_timestamp

# An exception's attribute that maps each ledger's path to its entry for the exception.
_RECORDED_ENTRIES_ATTRIBUTE = "_error_ledger_entries"
# Exceptions keep their frames alive, so a long enclosing call remembers only the latest.
_MAX_REMEMBERED_ERRORS = 1000
_current_call: ContextVar[TrackedCall | None] = ContextVar("error_ledger_call", default=None)


class TrackedCall:
    """A context manager and a decorator, synchronous or asynchronous, that records one call's outcome."""

    def __init__(self, store: Store, fields: Mapping[str, Any], origin: TrackedCall | None = None) -> None:
        self._store = store
        # An instance holds the state of one call. Each later `with` on it creates a copy, whose `origin` it is.
        self._origin = origin
        self._first_entry_lock = threading.Lock()
        self._explicit_fields = fields
        self._fields: JsonObject = {}
        self.context: JsonObject = {}
        self.parent: TrackedCall | None = None
        # The current call of the code that last entered or resumed this one.
        self._caller: TrackedCall | None = None
        # The exceptions that were recorded inside this call.
        self.recorded_errors: list[BaseException] = []
        self._failures: list[Mapping[str, Any]] = []
        self._answering_model = ""
        self.receipt_id = ""

    def __enter__(self) -> TrackedCall:
        if not self._first_entry_lock.acquire(blocking=False):
            return TrackedCall(self._store, self._explicit_fields, self).__enter__()
        self.parent = self._caller = _current_call.get()
        self._fields = _resolve_context(self._explicit_fields)
        self.context = {name: self._fields[name] for name in CONTEXT_FIELDS if name in self._fields}
        _current_call.set(self)
        self.receipt_id = create_receipt_id("call")
        self._start_timestamp, self._start_time = get_current_timestamp(), time.monotonic()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        call = self._find_active_call()
        # `reset` would raise if a generator is closed in another context than the one that entered.
        _current_call.set(call._caller)
        call._finish_call(error)

    async def __aenter__(self) -> TrackedCall:
        return self.__enter__()

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        call = self._find_active_call()
        _current_call.set(call._caller)
        if isinstance(error, Exception) and _is_asyncio_running():
            # Recording waits for an fsync and an index lookup, which must not block the event loop.
            await sys.modules["asyncio"].to_thread(call._finish_call, error)
        else:
            call._finish_call(error)

    @contextmanager
    def _suspend_context(self) -> Iterator[None]:
        """Restore the caller's context while a generator is suspended, so that its consumer is not inside the call."""
        inner_call = _current_call.get()
        _current_call.set(self._caller)
        try:
            yield
        finally:
            self._caller = _current_call.get()
            _current_call.set(inner_call)

    def _find_active_call(self) -> TrackedCall:
        """Return the innermost call in this context that a `with` on this instance started."""
        call = _current_call.get()
        while call and self not in (call, call._origin):
            call = call.parent
        return call or self

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        def create_call() -> TrackedCall:
            return TrackedCall(self._store, self._explicit_fields)

        return cast("Function", wraps(function)(_select_wrapper(function, create_call)))

    def check_response(self, response: object) -> list[ResponseFinding]:
        """Record and return the silent failures in `response`. A finding makes the call's receipt a failure."""
        if (call := self._find_active_call()) is not self:
            return call.check_response(response)
        buffer = get_write_buffer(self._store)
        with _warn_on_error(buffer, "check a response"):
            aliases = self._store.config.model_aliases
            findings = detect_response_failures(response, self._fields.get("model"), aliases)
            self._answering_model = str(get_field(response, "model") or "")
            anchors = [f"{RECEIPTS_FILE_NAME}#{self.receipt_id}", get_field(response, "id")]
            return [self._record_finding(buffer, finding, [*filter(None, anchors)]) for finding in findings]
        return []

    def _record_finding(self, buffer: WriteBuffer, finding: ResponseFinding, evidence: list[str]) -> ResponseFinding:
        detector = DETECTORS[finding.detector]
        fields = _validate_fields(buffer, self._fields)
        entry = _create_entry(
            buffer,
            {"provider": self._infer_provider()}
            | fields
            | {
                "category": detector.category,
                "signal_source": "silent",
                "what": finding.what,
                "evidence": [*fields.get("evidence", ()), *evidence],
                "receipt_id": self.receipt_id,
                "stage": "result",
                "action": detector.action,
                "stop_reason": finding.stop_reason,
                "detector": finding.detector,
                "classified_by": "rule",
            },
        )
        self._failures.append(entry)
        buffer.write_entry(entry, wait=not _is_asyncio_running())
        return ResponseFinding(finding.detector, finding.what, finding.stop_reason, entry["error_id"])

    def _infer_provider(self) -> str | None:
        provider = self._fields.get("provider") or next((entry.get("provider") for entry in self._failures), None)
        return provider or get_model_vendor(str(self._fields.get("model") or self._answering_model))

    def _finish_call(self, error: BaseException | None) -> None:
        seconds = round(time.monotonic() - self._start_time, 3)
        errors = [] if error is None else [item for item in iter_group_members(error) if not is_cancellation(item)]
        if error is not None and errors:
            fields = self._fields | {"receipt_id": self.receipt_id}
            if result := record_exception(self._store, error, fields, call=self):
                self._failures.append(result.entry)
        outcome = "failed" if errors or self._failures else "ok" if error is None else "cancelled"
        buffer = get_write_buffer(self._store)
        with _warn_on_error(buffer, "write a receipt"):
            failure_model = next((entry.get("model") for entry in self._failures), None)
            buffer.add_receipt(
                {
                    "receipt_id": self.receipt_id,
                    "unit": "call",
                    # A success shows that the provider accepted requests when the call started, and not later.
                    "ts": self._start_timestamp if outcome == "ok" else get_current_timestamp(),
                    "outcome": outcome,
                    **{name: str(value) for name, value in self.context.items()},
                    "provider": str(self._infer_provider() or ""),
                    "model": str(self._fields.get("model") or failure_model or self._answering_model),
                    "project": self._fields.get("project"),
                    "seconds": seconds,
                    "error_ids": [entry["error_id"] for entry in self._failures] or None,
                }
            )


def _select_wrapper(function: Callable[..., Any], create_call: Callable[[], TrackedCall]) -> Callable[..., Any]:
    """Return a wrapper of the same kind as `function`, so that a call lasts until its result is complete."""

    async def call_async(*arguments: Any, **keywords: Any) -> Any:
        async with create_call():
            return await function(*arguments, **keywords)

    def call_sync(*arguments: Any, **keywords: Any) -> Any:
        with create_call():
            return function(*arguments, **keywords)

    if inspect.isasyncgenfunction(function):
        return _wrap_async_generator(function, create_call)
    # The SDKs' asynchronous methods are coroutine functions behind synchronous decorators.
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function)):
        return call_async
    return _wrap_generator(function, create_call) if inspect.isgeneratorfunction(function) else call_sync


def _wrap_generator(function: Callable[..., Any], create_call: Callable[[], TrackedCall]) -> Callable[..., Any]:
    def iterate_sync(*arguments: Any, **keywords: Any) -> Any:
        with create_call() as call:
            generator = function(*arguments, **keywords)
            resume, value = generator.send, None
            while True:
                try:
                    item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    with call._suspend_context():
                        resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

    return iterate_sync


def _wrap_async_generator(function: Callable[..., Any], create_call: Callable[[], TrackedCall]) -> Callable[..., Any]:
    async def iterate_async(*arguments: Any, **keywords: Any) -> Any:
        async with create_call() as call:
            generator = function(*arguments, **keywords)
            resume, value = generator.asend, None
            while True:
                try:
                    item = await resume(value)
                except StopAsyncIteration:
                    return
                try:
                    with call._suspend_context():
                        resume, value = generator.asend, (yield item)
                except BaseException as error:
                    resume, value = generator.athrow, error

    return iterate_async


def record_exception(
    store: Store, error: BaseException, fields: Mapping[str, Any], *, call: TrackedCall | None = None
) -> RecordResult | None:
    """Record `error` unless it, or a cause of it, is already recorded. Return None if it cannot be recorded.

    `call` is the tracked call that `error` has ended, whose exception also gets a note with the known fix.
    """
    buffer = get_write_buffer(store)
    with _warn_on_error(buffer, "record an exception"):
        if not isinstance(error, BaseException):
            raise InvalidInput(f"error must be an exception, not {type(error).__name__}. Pass text to `record`.")
        path = store.location.path
        errors = [member for member in iter_group_members(error) if not is_cancellation(member)]
        new_errors = [member for member in errors if not _is_recorded(member, path, call)]
        if not new_errors:
            recorded_entry = _get_recorded_entry(errors[0], path) if errors else None
            return _build_result(recorded_entry, is_written=False) if recorded_entry else None
        primary_error = select_primary_error(new_errors)
        valid_fields = _validate_fields(buffer, fields if call else _resolve_context(fields))
        entry = _create_entry(buffer, describe_exception(primary_error, valid_fields, store.config))
        for member in new_errors:
            vars(member).setdefault(_RECORDED_ENTRIES_ATTRIBUTE, {})[path] = entry
        enclosing_call = _current_call.get()
        while enclosing_call:
            enclosing_call.recorded_errors = [*enclosing_call.recorded_errors[-_MAX_REMEMBERED_ERRORS:], *new_errors]
            enclosing_call = enclosing_call.parent
        note = call and find_fix_note(buffer, store, entry)
        if note and note not in getattr(error, "__notes__", ()):
            # A frozen dataclass rejects the assignment in `add_note`.
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
        is_written = buffer.write_entry(entry)
        return _build_result(entry, is_written=is_written)
    return None


def _build_result(entry: JsonObject, *, is_written: bool) -> RecordResult:
    # A copy, because a later flush in another thread may add a link to `entry`.
    return RecordResult(entry["error_id"], cast("ErrorEntry", entry.copy()), [], written=is_written)


def _is_recorded(error: BaseException, path: str, call: TrackedCall | None) -> bool:
    """Return whether `error` was recorded inside `call`. A program can raise one instance from many separate calls."""
    if _get_recorded_entry(error, path) is None:
        return False
    if call is None or any(cause is recorded for cause in list_causes(error) for recorded in call.recorded_errors):
        return True
    # A pool's worker does not inherit the context, so its calls do not know their parent.
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith(("concurrent.futures", "multiprocessing")) for module in modules)


def build_exception_fields(store: Store, error: BaseException, fields: Mapping[str, Any]) -> JsonObject:
    """Return the entry fields for `error`. Raise InvalidInput if a value in `fields` is invalid."""
    return describe_exception(error, normalize_fields(_resolve_context(fields), store.config), store.config)


def _get_recorded_entry(error: BaseException, path: str) -> JsonObject | None:
    entries = (getattr(cause, _RECORDED_ENTRIES_ATTRIBUTE, {}).get(path) for cause in list_causes(error))
    return next(filter(None, entries), None)


def _resolve_context(fields: Mapping[str, Any]) -> JsonObject:
    """Return `fields` with defaults from the enclosing call, or else from the environment."""
    explicit_fields = {name: value for name, value in fields.items() if value is not None}
    enclosing_call = _current_call.get()
    context: JsonObject = {**(enclosing_call.context if enclosing_call else read_environment_context())}
    if explicit_fields.get("provider", context.get("provider")) != context.get("provider") and "provider" in context:
        # A fallback to another provider does not request the first provider's model.
        context.pop("model", None)
    return context | explicit_fields


def _validate_fields(buffer: WriteBuffer, fields: Mapping[str, Any]) -> JsonObject:
    """Return the valid `fields` in their stored form, so that one invalid value does not lose the entry."""
    valid_fields: JsonObject = {}
    for name, value in fields.items():
        try:
            valid_fields |= normalize_fields({name: value}, buffer.store.config)
        except InvalidInput as error:
            buffer.warn_once(f"store {name}", error)
    return valid_fields


def _create_entry(buffer: WriteBuffer, fields: JsonObject) -> JsonObject:
    """Return a redacted entry. Validating it here keeps an invalid one out of a batch."""
    timestamp = get_current_timestamp()
    header = {"error_id": generate_error_id(timestamp), "ts": timestamp}
    defaults = {"source": "python", "project": get_current_project()}
    line = SanitizedLine(build_error_line(defaults | fields | header, buffer.store.config)).line
    return {name: value for name, value in line.items() if name != "line_id"}


def _is_asyncio_running() -> bool:
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError):
            return bool(asyncio.get_running_loop())
    return False


@contextmanager
def _warn_on_error(buffer: WriteBuffer, operation: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        buffer.warn_once(operation, error)
