"""The scan source for failed receipts that have no ledger entry."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from error_ledger.capture.analysis import process_exit
from error_ledger.capture.findings.finding import Finding, convert_to_entry
from error_ledger.capture.history.source import SourceResult
from error_ledger.clients.adapters.base import ROW_SHAPE_ERRORS, format_epoch_ms
from error_ledger.clients.project import get_project
from error_ledger.exceptions import LedgerError
from error_ledger.ledger import Ledger
from error_ledger.schema import CONTEXT_FIELDS
from error_ledger.store.receipts import ReceiptRecord, get_receipt_time, has_failed, read_receipts

# A file is not a receipts file unless one of this many first lines has an `exit_code`.
_MAX_DETECTION_LINES = 200
_RECEIPT_CONTEXT_FIELDS = tuple(name for name in CONTEXT_FIELDS if name not in ("client", "run_id"))


def read_failed_receipts(ledger: Ledger, path: str, is_stored: Callable[[str], bool]) -> SourceResult:
    entries, is_supported, project = [], False, ""
    for receipt in _try_read_receipts(path):
        is_supported = is_supported or "exit_code" in receipt.fields
        if not is_supported and receipt.line_number > _MAX_DETECTION_LINES:
            break
        try:
            finding = _create_receipt_finding(receipt, ledger) if "exit_code" in receipt.fields else None
        except ROW_SHAPE_ERRORS:
            continue
        # `run` lists the error ids that it recorded. An empty list means that the policy ignored the failure.
        error_ids = receipt.fields.get("error_ids")
        is_handled = finding and isinstance(error_ids, list) and (not error_ids or any(map(is_stored, error_ids)))
        if finding and not is_handled and not _is_cited(ledger, receipt):
            # Another tool's receipt ids may restart in each run, so include the run id or the directory name.
            run_name = receipt.run_id or Path(path).parent.name
            entry = convert_to_entry(
                finding._replace(
                    ts=get_receipt_time(receipt.fields) or format_epoch_ms(Path(path).stat().st_mtime * 1000)
                ),
                source="scan",
                client="",
                session=f"{run_name}/{receipt.id}/{get_receipt_time(receipt.fields)}",
                evidence=[receipt.anchor],
                receipt_id=receipt.id,
                run_id=receipt.run_id,
                **{name: str(receipt.fields.get(name) or "") for name in _RECEIPT_CONTEXT_FIELDS},
            )
            entry["project"] = project = project or get_project(str(Path(path).parent))
            if isinstance(error_ids, list) and len(error_ids) == 1:
                entry["error_id"] = str(error_ids[0])
            entries.append(entry)
    return SourceResult(entries, is_supported=is_supported)


def _try_read_receipts(path: str) -> Iterator[ReceiptRecord]:
    """Yield the receipts in `path`, and stop on a read error: `scan` tries every file that is not a transcript."""
    with contextlib.suppress(LedgerError):
        yield from read_receipts(path)


def _create_receipt_finding(receipt: ReceiptRecord, ledger: Ledger) -> Finding | None:
    fields = receipt.fields
    status, error = int(fields["exit_code"] or 0), _format_error(fields.get("error"))
    if not (status or error) or has_failed(fields) is None:
        return None
    command = fields.get("command") or fields.get("program") or "job"
    script = command if isinstance(command, str) else " ".join(command)
    text = error or _format_error(fields.get("stderr"))
    finding = process_exit.analyze_failed_exit(
        "The command", script, "", text, status, ledger.config.rules, ts=get_receipt_time(fields)
    )
    if finding and not status:
        # A null exit code means that the process never exited. Exit code 0 with an error is a masked error.
        detector = "" if fields["exit_code"] is None or "error_ids" in fields else "masked_error"
        return finding._replace(detector=detector, signal_source="router_soft")
    return finding


def _is_cited(ledger: Ledger, receipt: ReceiptRecord) -> bool:
    """Return whether an entry that `scan` did not create already references `receipt`."""
    path_parts = receipt.path.split(os.sep)
    for entry in ledger.errors(receipt_id=receipt.id):
        run_id = entry.get("run_id")
        if entry.get("source") == "scan":
            continue  # deduplicated by its derived id
        if not run_id or run_id == receipt.run_id:
            return True
        has_run_directory = (Path(receipt.path).parent.parent / run_id).is_dir()
        if receipt.run_id is None and (run_id in path_parts or not has_run_directory):
            return True
    return False


def _format_error(error: object) -> str:
    if isinstance(error, dict):
        return " ".join(str(error[name]) for name in ("status", "code", "type", "message") if error.get(name))
    return error if isinstance(error, str) else ""
