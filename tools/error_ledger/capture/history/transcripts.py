"""The scan source for a transcript or a run's saved output."""

import os
from collections.abc import Sequence
from pathlib import Path

from error_ledger.capture.analysis.transcript import analyze_transcript
from error_ledger.capture.history.source import ReadOptions, SourceResult, has_ended
from error_ledger.core.ids import compute_digest


def read_transcript(path: str, options: ReadOptions) -> SourceResult:
    def has_session_ended(files: Sequence[str]) -> bool:
        return options.ended and all(has_ended(Path(file).stat().st_mtime) for file in files)

    config = options.config
    result, cwd, files, read_errors, unsupported_client = analyze_transcript(
        path,
        ended=has_session_ended,
        should_include=options.should_include,
        rules=config.rules,
        model_aliases=config.model_aliases,
    )
    if not result.client:
        return SourceResult(read_errors=read_errors, is_supported=False, unsupported_client=unsupported_client)
    if not options.should_include(cwd):
        return SourceResult(is_included=False)
    if not result.session:
        # The error ids derive from the path, but the stored session id must be opaque.
        result = result._replace(session=path, related_sessions=[compute_digest(os.fsencode(path))])
    return SourceResult(
        result.build_entries("scan", aliases=config.provider_aliases),
        read_errors,
        files[1:],
        is_running=not has_session_ended(files),
        alternative_ids=result.derive_alternative_ids(),
        log=result.build_session_log(),
    )
