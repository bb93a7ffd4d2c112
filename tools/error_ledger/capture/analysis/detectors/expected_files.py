"""The empty_output detector for a file that the run is expected to write."""

import os
import stat
from pathlib import Path

from error_ledger.capture.findings.factory import create_detector_finding
from error_ledger.capture.findings.finding import Finding
from error_ledger.clients.json_rows import MAX_ROW_BYTES, parse_row
from error_ledger.utils.files import get_file_signature


class ExpectedFile:
    """Create the instance before the run starts, so that it can detect a file left by an earlier run."""

    def __init__(self, path: str) -> None:
        self.path = path
        status = self._get_status()
        self._initial_signature = get_file_signature(status) if status else None

    def get_violation(self) -> str:
        """Return a description of how the file violates the expectation, or ""."""
        status = self._get_status()
        if status is None:
            return "is missing"
        if get_file_signature(status) == self._initial_signature:
            return "was not written by this run"
        if not stat.S_ISREG(status.st_mode):
            return ""
        if status.st_size == 0:
            return "is empty"
        return "is not valid JSON" if self._has_invalid_json(status.st_size) else ""

    def get_finding(self) -> Finding | None:
        violation = self.get_violation()
        if not violation:
            return None
        what = f"The run reported success, and the expected file {self.path} {violation}"
        return create_detector_finding("empty_output", what, subject=self.path)._replace(evidence=[self.path])

    def _get_status(self) -> os.stat_result | None:
        try:
            return os.stat(self.path)  # Path would normalize "" and a trailing slash
        except OSError:
            return None

    def _has_invalid_json(self, size: int) -> bool:
        name = self.path.lower()
        if not name.endswith((".json", ".jsonl")):
            return False
        try:
            with Path(self.path).open("rb") as file:
                if name.endswith(".json"):
                    return size <= MAX_ROW_BYTES and not _is_valid_json(file.read())
                lines = iter(lambda: file.readline(MAX_ROW_BYTES), b"")
                return not all(_is_valid_json(line) for line in lines if line.strip())
        except OSError:
            return True


def _is_valid_json(data: bytes) -> bool:
    return parse_row(data) is not None or data.strip() == b"null"
