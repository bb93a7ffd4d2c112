from typing import Annotated

import typer

from error_ledger.cli.options import AsJson, LedgerPath, ReceiptPaths, open_ledger
from error_ledger.cli.output import print_json, print_output
from error_ledger.operations.integrity import CheckFinding
from error_ledger.utils.text import format_single_line

_MAX_FINDINGS_PER_SEVERITY = 100


def check_ledger(
    strict: Annotated[bool, typer.Option("--strict", help="Also fail on gaps (missing fields).")] = False,
    receipts: ReceiptPaths = None,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Check that the file is valid and that each entry is reusable.

    Exit 1 means damage (a corrupt line), no ledger, or with --strict a gap. Nothing is changed.

    \b
    Example:
      error-ledger check --strict --receipts runs/
    """
    ledger = open_ledger(ledger_path)
    result = ledger.check(receipts=receipts or ())
    path, severity_counts = ledger.location.path, result.count_by_severity()
    passed = result.passes(strict=strict) and ledger.exists()
    if as_json:
        print_json({"ledger": path} | result.as_json(strict=strict) | {"ok": passed})
    else:
        for severity in ("damage", "gap", "note"):
            _print_findings([finding for finding in result.findings if finding.severity == severity])
        summary = f"{result.errors:,} error(s) in {result.lines:,} line(s)"
        summary += f"; damage: {severity_counts['damage']:,}; gaps: {severity_counts['gap']:,}"
        print_output(f"{path}: {summary if ledger.exists() else 'not created yet'}")
    raise typer.Exit(0 if passed else 1)


def _print_findings(findings: list[CheckFinding]) -> None:
    for finding in findings[:_MAX_FINDINGS_PER_SEVERITY]:
        location = f"{finding.path}, line {finding.line}" if finding.path else f"line {finding.line}"
        id_prefix = f"{finding.error_id}: " if finding.error_id else ""
        print_output(format_single_line(f"{location}: {finding.severity}: {id_prefix}{finding.message}"))
    if len(findings) > _MAX_FINDINGS_PER_SEVERITY:
        print_output(f"... and {len(findings) - _MAX_FINDINGS_PER_SEVERITY:,} more; --json lists them all.")
