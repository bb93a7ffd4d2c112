from typing import Annotated

import typer

from error_ledger.capture.scan import ScanReport, scan
from error_ledger.cli.options import AsJson, LedgerPath, Unreviewed, create_progress_bar, get_cli_command, open_ledger
from error_ledger.cli.output import print_cards, print_json, print_message, print_output
from error_ledger.clients.specs import CLIENT_SPECS
from error_ledger.core.entries import JsonObject
from error_ledger.core.titles import extract_title
from error_ledger.presentation.cards import build_learned_card
from error_ledger.utils.text import format_single_line, replace_surrogates

_MAX_LEARNED_COUNT = 8


def scan_history(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Transcripts, saved output, receipts, or directories of them."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only failures since this time: 7d, 2027-01-02.")
    ] = None,
    all_workspaces: Annotated[bool, typer.Option("--all", help="Include other workspaces' sessions.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be added, and write nothing.")] = False,
    unreviewed: Unreviewed = False,
    ledger_path: LedgerPath = None,
    as_json: AsJson = False,
) -> None:
    """Record failures from the session history of your agent CLIs.

    With no path, it reads the default directories of Claude Code, Codex, OpenCode, Gemini CLI, Kimi Code and Agent
    Teams. A workspace ledger then includes only that workspace's sessions. Scanning again adds only new failures.

    \b
    Example:
      error-ledger scan --since 30d
    """
    ledger = open_ledger(ledger_path, unreviewed=unreviewed)
    progress = create_progress_bar()
    report = scan(ledger, paths or (), since=since, all_workspaces=all_workspaces, dry_run=dry_run, progress=progress)
    problems = [format_single_line(replace_surrogates(problem)) for problem in report.problems]
    for problem in problems:
        print_message(f"Warning: {problem}")
    if as_json:
        print_json(
            {"ledger": ledger.location.path, "dry_run": dry_run, **_serialize_report(report), "problems": problems}
        )
    elif not report.searched_paths:
        print_output("No agent history was found in the default directories:")
        for spec in CLIENT_SPECS.values():
            print_output(f"  {spec.name}: {replace_surrogates(str(spec.get_data_directory()))}")
        print_output(f"For history that is stored elsewhere, pass its path: {get_cli_command(ledger_path)} scan PATH")
    else:
        _print_summary(report, dry_run, ledger.location.path)
        _print_learned_problems(report, get_cli_command(ledger_path))
        if report.added and not dry_run:
            _print_next_commands(report, get_cli_command(ledger_path))


def _serialize_report(report: ScanReport) -> JsonObject:
    return {
        "read": report.read,
        "read_bytes": report.read_bytes,
        "unchanged": report.unchanged,
        "elsewhere": report.elsewhere,
        "unrecognized": report.unrecognized,
        "found": report.found,
        "added": report.added,
        "provisional": report.provisional,
        "hints": report.hints,
        "learned": [problem.as_json() for problem in report.learned],
        "providers": _serialize_providers(report),
    }


def _serialize_providers(report: ScanReport) -> list[JsonObject]:
    ranked = sorted(report.by_provider.items(), key=lambda item: (-item[1].total(), item[0]))
    return [
        {
            "provider": provider or None,
            "count": categories.total(),
            "silent": report.silent[provider],
            "categories": dict(categories.most_common()),
        }
        for provider, categories in ranked
    ]


def _print_summary(report: ScanReport, dry_run: bool, ledger_path: str) -> None:
    print_output(
        f"Read {report.read:,} source(s), {report.read_bytes / 1e6:,.1f} MB; skipped {report.unchanged:,} unchanged."
    )
    if report.elsewhere:
        print_output(f"Excluded {report.elsewhere:,} from outside {report.workspace}. --all includes them.")
    if report.unrecognized:
        print_output(f"Skipped {report.unrecognized:,} JSON Lines file(s) of an unknown or unsupported format.")
    existing_note = f" ({report.found - report.added:,} known already)" if report.found > report.added else ""
    print_output(f"{'Would add' if dry_run else 'Added'} {report.added:,} error(s) to {ledger_path}{existing_note}.")
    if not report.added:
        return
    unknown_label = f"{', '.join(report.clients)} (client)" if report.clients else "(none)"
    rows = [(format_single_line(row["provider"] or unknown_label, 40), row) for row in _serialize_providers(report)]
    width = max([len("provider"), *(len(name) for name, _ in rows)])
    if rows:
        print_output(f"\n{'provider':{width}}  errors  silent  mostly")
    for name, row in rows:
        top_categories = ", ".join(f"{category} {count:,}" for category, count in list(row["categories"].items())[:3])
        print_output(f"{name:{width}}  {row['count']:6,}  {row['silent']:6,}  {top_categories}")
    if report.provisional:
        print_output(f"\n{report.provisional:,} usage error(s) are not listed until they recur in another session.")
    if dry_run:
        _print_preview(report)


def _print_preview(report: ScanReport) -> None:
    print_output(f"\n{report.hints:,} error(s) have an unconfirmed hint." if report.hints else "")
    for entry in report.examples:
        print_output(
            f"{entry['ts'][:10]}  {entry['category']:20}  {format_single_line(extract_title(entry['what']), 80)}"
        )
    if report.added > len(report.examples):
        print_output(f"... and {report.added - len(report.examples):,} more.")


def _print_learned_problems(report: ScanReport, cli_command: str) -> None:
    if not report.learned:
        return
    fix_count = sum(bool(problem.fixes) for problem in report.learned)
    hint_count = sum(bool(problem.hint) for problem in report.learned)
    withheld_count = len(report.learned) - fix_count - hint_count
    withheld_note = f" {withheld_count:,} more need review on a terminal." if withheld_count else ""
    print_output(f"\nLearned {fix_count:,} fix(es) and {hint_count:,} unconfirmed hint(s).{withheld_note}")
    print_cards([build_learned_card(problem) for problem in report.learned[:_MAX_LEARNED_COUNT]])
    if len(report.learned) > _MAX_LEARNED_COUNT:
        print_output(f"... and {len(report.learned) - _MAX_LEARNED_COUNT:,} more: {cli_command} problems --state all")


def _print_next_commands(report: ScanReport, cli_command: str) -> None:
    triage_command = "problems review" if report.learned else "problems"
    print_output(f'\nNext: {cli_command} {triage_command}, or {cli_command} query "a pasted error"')
