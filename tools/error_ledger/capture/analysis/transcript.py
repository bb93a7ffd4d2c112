"""Analysis of a stored session transcript, for `scan` and the session-end hook."""

import contextlib
import os
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from compression import zstd
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import orjson

from error_ledger.capture.analysis.analyzer import SessionAnalyzer
from error_ledger.capture.analysis.result import AnalysisResult
from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS, Adapter, format_epoch_ms
from error_ledger.clients.adapters.registry import OUTPUT_ADAPTERS, TRANSCRIPT_ADAPTERS
from error_ledger.clients.adapters.unsupported import detect_unsupported_client
from error_ledger.clients.events import Position, Prompt, coerce_text
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.clients.specs import CLIENT_SPECS
from error_ledger.core.entries import JsonObject
from error_ledger.core.jsonl import UTF16_BOMS
from error_ledger.diagnosis.rules.models import Rule

# A transcript's format must be detected within this many rows.
_MAX_DETECTION_ROWS = 200
# Codex compresses its older rollouts.
COMPRESSED_SUFFIX = ".jsonl.zst"
_BLOCK_BYTES = 1024 * 1024
# After this many lines that are not rows, the reader searches its buffer for the next row.
_MAX_NON_ROW_LINES = 100


class TranscriptAnalysis(NamedTuple):
    result: AnalysisResult  # `result.client` is "" if the file is not a transcript
    cwd: str  # the session's working directory; for Gemini CLI it may be "sha256:" and the hash of that path
    files: list[str]  # the requested file, then its sub-agent transcripts
    read_errors: list[str]  # formatted as `file:line: reason`
    unsupported_client: str = ""


class _SessionExcluded(Exception):
    """Raised to stop reading when `should_include` rejects the session."""


def analyze_transcript(
    path: str | os.PathLike[str],
    *,
    ended: bool | Callable[[Sequence[str]], bool] = True,
    timeout: float | None = None,
    should_include: Callable[[str], bool] | None = None,
    rules: Sequence[Rule] = (),
    model_aliases: Mapping[str, str] | None = None,
) -> TranscriptAnalysis:
    """Analyze a session of any client, including its sub-agents. Raise OSError if `path` cannot be read.

    Stalls and dangling calls are reported only if `ended` is true; it may be a predicate on the session's files.
    `timeout` is approximate, in seconds: only the end of a longer transcript is analyzed. `should_include(cwd)` can
    exclude the session before it is fully read.
    """
    reader = _TranscriptReader(SessionAnalyzer(rules=rules, model_aliases=model_aliases), timeout, should_include)
    try:
        adapter = reader.read_session_tree(os.path.abspath(path))
    except _SessionExcluded:
        return TranscriptAnalysis(AnalysisResult(reader.client, "", []), reader.cwd, reader.files, [])
    result = finish_transcript_analysis(
        reader.analyzer, reader.client, ended=ended(reader.files) if callable(ended) else ended
    )
    # Saved output may name no directory.
    result = result._replace(directory=reader.cwd or os.path.dirname(reader.files[0]), remote_url=reader.remote_url)
    if adapter and (result.findings or result.calls):
        result = result._replace(related_sessions=adapter.find_related_sessions())
    read_errors = reader.read_errors + reader.analyzer.list_limit_warnings(reader.files[0])
    return TranscriptAnalysis(result, reader.cwd, reader.files, read_errors, reader.unsupported_client)


def finish_transcript_analysis(analyzer: SessionAnalyzer, client: str, *, ended: bool) -> AnalysisResult:
    shows_stalls = client not in CLIENT_SPECS or CLIENT_SPECS[client].transcript_shows_stalls
    analyzer.end_transcript(ended=ended, shows_stalls=shows_stalls)
    last_turn = analyzer.main_agent.turn
    return analyzer.build_result(client, claims_success=last_turn.has_text_output and not last_turn.failed)


def _detect_adapter(row: JsonObject) -> type[Adapter] | None:
    return next((adapter for adapter in TRANSCRIPT_ADAPTERS + OUTPUT_ADAPTERS if adapter.matches_format(row)), None)


def _open_transcript(path: str) -> BinaryIO:
    if path.endswith(COMPRESSED_SUFFIX):
        return cast("BinaryIO", zstd.open(path))
    return Path(path).open("rb", buffering=_BLOCK_BYTES)


class _TranscriptReader:
    # Lower than any measured throughput, so that the time limit also holds under load.
    BYTES_PER_SECOND = 30_000_000

    def __init__(
        self, analyzer: SessionAnalyzer, timeout: float | None, should_include: Callable[[str], bool] | None
    ) -> None:
        self.analyzer, self._should_include = analyzer, should_include
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self.client = self.cwd = self.remote_url = self.unsupported_client = ""
        self.files: list[str] = []
        self.read_errors: list[str] = []
        self._ignored_row_prefixes: tuple[bytes, ...] = ()

    def read_session_tree(self, path: str) -> Adapter | None:
        self.files.append(path)
        adapter = self._read_file(path)
        for subagent_path in adapter.find_subagent_files() if adapter else ():
            if subagent_path not in self.files and not (self._deadline and time.monotonic() > self._deadline):
                try:
                    self.read_session_tree(subagent_path)
                except OSError as error:
                    self.read_errors.append(f"{subagent_path}: {error.strerror}")
        return adapter

    def _read_file(self, path: str) -> Adapter | None:
        position, self._ignored_row_prefixes = Position(path), ()
        with _open_transcript(path) as file:
            rows = self._iter_rows(file, position)
            for row in islice(rows, _MAX_DETECTION_ROWS):
                if client := detect_unsupported_client(row):
                    self.unsupported_client = client
                    return None
                if adapter_class := _detect_adapter(row):
                    break
            else:
                return None
            adapter = adapter_class(position)
            self.client = self.client or adapter.client
            if adapter_class in OUTPUT_ADAPTERS:
                # Saved output contains no prompt, and some clients print no timestamps.
                position.ts = format_epoch_ms(os.fstat(file.fileno()).st_mtime * 1000)
                position.mode = "headless"
                self.analyzer.process_events([Prompt()], position)
            self._analyze_rows(adapter, iter([row]))
            self._skip_to_fit_deadline(file, position)
            self._ignored_row_prefixes = adapter.ignored_row_prefixes
            self._analyze_rows(adapter, rows)
        with contextlib.suppress(*ROW_SHAPE_ERRORS):
            self.analyzer.process_events(adapter.finish_stream(), position)
        return adapter

    def _analyze_rows(self, adapter: Adapter, rows: Iterator[JsonObject]) -> None:
        position, process_events, parse_events = adapter.position, self.analyzer.process_events, adapter.parse_events
        for row in rows:
            try:
                if events := parse_events(row):
                    process_events(events, position)
            except ROW_SHAPE_ERRORS:
                continue
            if not self.cwd and coerce_text(position.cwd):
                self.cwd, self.remote_url = position.cwd, position.remote_url
                if self._should_include and not self._should_include(position.cwd):
                    raise _SessionExcluded

    def _skip_to_fit_deadline(self, file: BinaryIO, position: Position) -> None:
        """Skip the rows that cannot be parsed before the deadline, and count them to keep line numbers correct."""
        if self._deadline is None:
            return
        readable_bytes = int(max(self._deadline - time.monotonic(), 0.01) * self.BYTES_PER_SECOND)
        excess_bytes = os.fstat(file.fileno()).st_size - file.tell() - readable_bytes
        while excess_bytes > 0 and (block := file.read(min(excess_bytes, _BLOCK_BYTES)) + file.readline(MAX_ROW_BYTES)):
            excess_bytes -= len(block)
            position.line = int(position.line) + block.count(b"\n")

    def _iter_rows(self, file: BinaryIO, position: Position) -> Iterator[JsonObject]:
        try:
            yield from self._parse_lines(file, position)
        except (EOFError, zstd.ZstdError) as error:
            self.analyzer.has_lost_rows = True
            self._add_read_error(position, f"not valid Zstandard data ({error})")

    def _parse_lines(self, file: BinaryIO, position: Position) -> Iterator[JsonObject]:
        readline, loads = file.readline, orjson.loads
        non_row_count = 0
        while line := readline(MAX_ROW_BYTES):
            position.line += 1  # type: ignore[operator]
            # A partially written row has unbalanced braces, and the row appended to it may be relevant.
            if (
                line.startswith(self._ignored_row_prefixes)
                and line.count(b"{") == line.count(b"}")
                and line.endswith(b"\n")
            ):
                continue
            try:
                row = loads(line)
            except orjson.JSONDecodeError:
                row = self._parse_invalid_line(line, file, position)
            del line  # with a long row, this is a third of the memory in use
            if type(row) is dict:
                yield row
            elif type(row) is list:  # Claude Code's `--output-format json --verbose`
                yield from (item for item in row if type(item) is dict)
            elif (non_row_count := non_row_count + 1) % _MAX_NON_ROW_LINES == 0:
                self._skip_non_row_lines(file, position)

    def _skip_non_row_lines(self, file: BinaryIO, position: Position) -> None:
        """Skip the buffered lines before the next "{". Each would cost two failed attempts to parse it."""
        buffered_data = cast("BufferedReader", file).peek().partition(b"{")[0]
        # Until a line is reported as invalid, only blank lines are skipped.
        if not self._has_read_error(position):
            buffered_data = buffered_data.removesuffix(buffered_data.lstrip())
        position.line = int(position.line) + file.read(buffered_data.rfind(b"\n") + 1).count(b"\n")

    def _parse_invalid_line(self, line: bytes, file: BinaryIO, position: Position) -> object:
        if len(line) == MAX_ROW_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = file.readline(_BLOCK_BYTES)
            self.analyzer.has_lost_rows = True
            self._add_read_error(position, f"a row over {MAX_ROW_BYTES >> 20} MB was skipped")
            return None
        if position.line == 1 and line.startswith(UTF16_BOMS):
            self._add_read_error(position, "UTF-16, which Windows PowerShell's > operator writes. Save it as UTF-8")
            file.seek(0, os.SEEK_END)
            return None
        if position.line == 1 and line.strip(BOM_UTF8 + b" \r\n") in (b"{", b"["):
            line += file.read(MAX_ROW_BYTES)  # one document, spread over many lines
            if (document := parse_row(line)) is None:
                size_reason = f"a document over {MAX_ROW_BYTES >> 20} MB was skipped"
                self._add_read_error(position, size_reason if len(line) > MAX_ROW_BYTES else "not valid JSON")
                file.seek(0, os.SEEK_END)
            return document
        row = parse_row(line)
        # A last line without a newline may still be being written.
        if row is None and line.removeprefix(BOM_UTF8).strip() and line.endswith(b"\n"):
            self.analyzer.has_lost_rows = True
            self._add_read_error(position, "not valid JSON")
        return row

    def _has_read_error(self, position: Position) -> bool:
        return bool(self.read_errors) and self.read_errors[-1].startswith(f"{position.file}:")

    def _add_read_error(self, position: Position, reason: str) -> None:
        if not self._has_read_error(position):
            self.read_errors.append(f"{position.file}:{position.line}: {reason}")
