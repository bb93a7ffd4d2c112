"""Check that the ledger file is valid and that each entry is reusable. The index is not used."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from error_ledger.core.entries import ErrorEntry, JsonObject, LedgerLine, get_kind
from error_ledger.core.fold import fold_lines, is_keyed, is_purged
from error_ledger.core.jsonl import ParseFailure, normalize_line, parse_object
from error_ledger.core.validation import explain_violations, is_valid_line
from error_ledger.operations.lookup import list_receipt_paths
from error_ledger.schema import MAX_LINE_BYTES, find_missing_fields
from error_ledger.store.append_log import Snapshot
from error_ledger.store.index.reader import parse_indexed_line
from error_ledger.store.index.tables import compute_row_key
from error_ledger.store.receipts import ReceiptLookup
from error_ledger.store.sanitization import redact_entry
from error_ledger.store.store import Store

# "damage" fails every check, "gap" fails only a strict check, and "note" fails none.
SEVERITIES: dict[str, Literal["damage", "gap", "note"]] = {
    "damaged": "damage",
    "shared_id": "damage",
    "purged_lines": "damage",
    "invalid": "gap",
    "incomplete": "gap",
    "receipt": "gap",
    "malformed_receipt": "gap",
    "newer": "note",
    "orphan_update": "note",
}
# jsonschema is slow, so only this many invalid lines get a detailed message.
_MAX_EXPLAINED_LINES = 1000
_PROGRESS_INTERVAL_LINES = 50_000
# A position packs a line number above a byte offset, so that a million positions use little memory.
_OFFSET_BITS = 48


@dataclass(frozen=True)
class CheckFinding:
    line: int
    kind: str
    error_id: str | None
    message: str
    # The receipts file that `line` refers to, or None for the ledger.
    path: str | None = None

    @property
    def severity(self) -> str:
        return SEVERITIES[self.kind]

    def as_json(self) -> JsonObject:
        return {
            "line": self.line,
            "kind": self.kind,
            "error_id": self.error_id,
            "message": self.message,
            "path": self.path,
            "severity": self.severity,
        }


@dataclass(frozen=True)
class CheckResult:
    lines: int
    errors: int
    findings: list[CheckFinding]

    def count_by_severity(self) -> Counter[str]:
        return Counter(finding.severity for finding in self.findings)

    def passes(self, *, strict: bool = False) -> bool:
        counts = self.count_by_severity()
        return not counts["damage"] and not (strict and counts["gap"])

    def as_json(self, *, strict: bool = False) -> JsonObject:
        counts = self.count_by_severity()
        return {
            "ok": self.passes(strict=strict),
            "lines": self.lines,
            "errors": self.errors,
            "damage": counts["damage"],
            "gaps": counts["gap"],
            "findings": [finding.as_json() for finding in self.findings],
        }


def check_ledger(store: Store, receipt_paths: Sequence[str]) -> CheckResult:
    """Check every line of the ledger, and the receipts that its entries cite."""
    receipts = ReceiptLookup(list_receipt_paths(store, receipt_paths))
    with store.file.open_snapshot() as snapshot:
        checker = _LineChecker(snapshot, receipts, check_all_receipts=bool(receipt_paths))
        for line_number, (offset, _, raw) in enumerate(snapshot.iter_lines(), 1):
            checker.check_line(line_number, offset, raw)
            if store.progress and line_number % _PROGRESS_INTERVAL_LINES == 0:
                store.progress("Checking the ledger", offset, snapshot.size)
        if store.progress:
            store.progress("Checking the ledger", snapshot.size, snapshot.size)
        result = checker.build_result()
    result.findings.extend(
        CheckFinding(line.line_number, "malformed_receipt", None, f"malformed receipt: {line.reason}", line.path)
        for line in receipts.malformed_lines
        # Another tool may still be writing the last line of its file.
        if line.is_terminated or line.path == store.receipts.path
    )
    return result


class _LineChecker:
    """Collects findings in one pass. Only ids that have several lines are folded, at the end."""

    def __init__(self, snapshot: Snapshot, receipts: ReceiptLookup, *, check_all_receipts: bool) -> None:
        self._snapshot = snapshot
        self._receipts = receipts
        # Without an explicit receipts file, only the ids that `run` issued can be looked up.
        self._check_all_receipts = check_all_receipts
        self._line_count = 0
        self._line_findings: list[CheckFinding] = []
        self._entry_findings: list[CheckFinding] = []
        self._first_positions: dict[int, int] = {}
        self._positions_to_fold: dict[str, list[int]] = {}

    def check_line(self, line_number: int, offset: int, raw: bytes) -> None:
        self._line_count = line_number
        stored = parse_object(raw)
        line = normalize_line(stored) if isinstance(stored, dict) else stored
        if isinstance(line, ParseFailure):
            self._line_findings.append(
                CheckFinding(line_number, "newer" if line.is_newer_format else "damaged", None, line.reason)
            )
        if not isinstance(stored, dict) or not isinstance(line, dict):
            return
        if not is_valid_line(stored):
            violations = (
                explain_violations(redact_entry(stored))
                if len(self._line_findings) < _MAX_EXPLAINED_LINES
                else ["does not fit the JSON Schema"]
            )
            self._line_findings.append(
                CheckFinding(line_number, "invalid", line.get("error_id"), "; ".join(violations)[:500])
            )
        kind = get_kind(line)
        if kind == "alias":
            return
        position = line_number << _OFFSET_BITS | offset
        first_position = self._first_positions.setdefault(compute_row_key(line["error_id"]), position)
        if first_position == position and kind == "error":
            self._entry_findings += self._check_reusability(line_number, line)
        else:
            self._positions_to_fold.setdefault(
                line["error_id"], [] if first_position == position else [first_position]
            ).append(position)

    def build_result(self) -> CheckResult:
        findings = self._line_findings + [
            finding for finding in self._entry_findings if finding.error_id not in self._positions_to_fold
        ]
        errors = len(self._first_positions) - len(self._positions_to_fold)
        for error_id, positions in self._positions_to_fold.items():
            line_numbers = [position >> _OFFSET_BITS for position in positions]
            lines = [self._read_line(position % (1 << _OFFSET_BITS)) for position in positions]
            folded = fold_lines(lines)
            active_entries = [error.entry for error in folded if not error.retracted]
            errors += len(active_entries)
            for entry in active_entries:
                if entry["resolution_status"] != "unresolved" and not entry.get("resolution"):
                    message = f"is {entry['resolution_status']} with no resolution"
                    findings.append(CheckFinding(line_numbers[0], "invalid", error_id, message))
            findings += [
                finding for entry in active_entries for finding in self._check_reusability(line_numbers[0], entry)
            ]
            # Two machines may use one key for different errors, which is not damage.
            if len(folded) > 1 and not is_keyed(folded[0].history[0]):
                message = (
                    f"{len(folded)} different errors share this id (lines {', '.join(map(str, line_numbers[:9]))})"
                )
                findings.append(CheckFinding(line_numbers[0], "shared_id", error_id, message))
            elif not folded and not is_purged(lines):
                findings.append(
                    CheckFinding(line_numbers[0], "orphan_update", error_id, "an update whose error has not arrived")
                )
            elif not folded and any(line.get("kind") != "purge" for line in lines):
                findings.append(
                    CheckFinding(
                        line_numbers[0], "purged_lines", error_id, "purged, and back in the file: purge it again"
                    )
                )
        findings = [*map(_redact_finding, findings)]
        return CheckResult(self._line_count, errors, sorted(findings, key=lambda finding: finding.line))

    def _read_line(self, offset: int) -> LedgerLine:
        self._snapshot.stream.seek(offset)
        return parse_indexed_line(self._snapshot.stream.readline(MAX_LINE_BYTES + 3))

    def _check_reusability(self, line_number: int, entry: ErrorEntry) -> Iterator[CheckFinding]:
        if missing_fields := find_missing_fields(entry):
            yield CheckFinding(line_number, "incomplete", entry["error_id"], f"lacks {', '.join(missing_fields)}")
        receipt_id = entry.get("receipt_id")
        if receipt_id and (self._check_all_receipts or entry.get("source") == "run"):
            matches = self._receipts.find_cited_receipts(entry)
            if not matches:
                yield CheckFinding(line_number, "receipt", entry["error_id"], f"receipt {receipt_id} was not found")
            elif len(matches) > 1:
                anchors = ", ".join(receipt.anchor for receipt in matches[:3])
                yield CheckFinding(
                    line_number, "receipt", entry["error_id"], f"receipt {receipt_id} is ambiguous: {anchors}"
                )


def _redact_finding(finding: CheckFinding) -> CheckFinding:
    """Redact the id and the message, which quote the file and have not passed through the index's redaction."""
    values: JsonObject = {"error_id": finding.error_id, "message": finding.message}
    redacted = redact_entry(values)
    return replace(finding, error_id=redacted["error_id"], message=redacted["message"])
